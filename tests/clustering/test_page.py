"""The page of `explore`, as a user works with it in a browser."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import texturekit as tk
from texturekit.clustering import report
from texturekit.clustering.training import train_command
from texturekit.studies.synthetic import examples

KINDS = ("pores", "weave", "fibres")
HOSTILE = "pores_<img src=x onerror=document.title='run'>\",=1 #%.png"
LONG = "weave_" + "long_" * 12 + "{}" + "_name" * 12 + ".png"
CLASS = '=pores, <b>"open"'
N_IMAGES = 39


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three kinds, with awkward names, a black frame, a broken file, and a TIFF, which a browser cannot show."""
    folder = tmp_path_factory.mktemp("page") / "set"
    images, labels = examples(KINDS, 12, 96)
    names = [f"{label}_{number}.png" for number, label in enumerate(labels)]
    names[0], names[1] = HOSTILE, "pores_1.tif"
    names[12:16] = "slab_1/weave.png", "slab_3/weave.png", LONG.format("A"), LONG.format("B")
    extras = {"black.png": 0 * images[0], "fibres_copy.png": images[30][::-1], "fibres_turned.png": images[30].T}
    for name, image in (dict(zip(names, images, strict=True)) | extras).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    (folder / "broken.png").write_text("no image")
    return folder


def explored(folder, **options):
    return tk.explore(folder, clusters=3, on_failure=lambda path, reason: None, **options)


@pytest.fixture(scope="module")
def page(folder):
    explored(folder).report(folder.parent / "page.html")
    return folder.parent / "page.html"


@pytest.fixture
def tab(browser):
    """A tab with empty storage. Its page must raise no error, use no network and run no user's text."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    tab = context.new_page()
    tab.set_default_timeout(15_000)
    problems = []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
    yield tab
    assert not problems and tab.title() != "run"
    context.close()


def visit(tab, path):
    tab.goto(Path(path).resolve().as_uri())


def captions(tab, selector):
    return tab.locator(f"{selector} .caption").all_text_contents()


def cluster_of(tab, kind):
    return tab.locator(".cluster").filter(has=tab.locator(f".tile:first-child img[alt*={kind}]"))


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def saved(tab):
    """Save the manifest in a folder of its own, and return each file's label by its name."""
    with tab.expect_download() as saving:
        tab.press("#save", "Enter")
    saving.value.save_as("downloads/labels.csv")
    with open("downloads/labels.csv", encoding="utf-8-sig", newline="") as file:
        return {row["path"].rpartition("/set/")[2]: row["label"] for row in csv.DictReader(file)}


def test_named_clusters_train_and_resume_without_the_black_frame(tab, page, folder, cli):
    visit(tab, page)
    tab.click("#save")
    assert tab.inner_text("#status") == "Name a cluster first."
    cluster_of(tab, "pores").get_by_placeholder("Name it").fill(CLASS)
    cluster_of(tab, "weave").get_by_placeholder("Name it").fill("weave")
    assert {label for name, label in saved(tab).items() if "fibres" in name} == set()
    cluster_of(tab, "fibres").get_by_placeholder("Name it").fill("fibres")
    labels = saved(tab)
    assert "black.png" not in labels and labels[HOSTILE] == "'" + CLASS
    assert captions(tab, "#outliers .out")[0] == "black.png"

    assert cli("train", "downloads/labels.csv", "-o", "m.tkm", "--no-zoom")[0] == 0
    assert tk.load_model("m.tkm").predict([folder / "pores_3.png", folder / "weave_20.png"]).tolist() == [
        CLASS,
        "weave",
    ]
    explored(folder, labels="downloads/labels.csv").report("again.html")
    visit(tab, "again.html")
    assert saved(tab) == labels


def test_an_image_is_found_by_name_and_shown_large_with_its_path(tab, page, folder):
    visit(tab, page)
    tab.fill("#search", "WEAVE.png")
    assert sorted(captions(tab, "#found")) == ["slab_1/weave.png", "slab_3/weave.png"]
    tab.fill("#search", "long_")
    assert sorted(re.search("[AB]", caption)[0] for caption in captions(tab, "#found")) == ["A", "B"]
    for name, origin in ((HOSTILE, "the file itself"), ("pores_1.tif", "own copy")):
        tab.fill("#search", name)
        tab.click("#found .tile button")
        tab.locator("#origin", has_text=origin).wait_for()
        assert tab.locator("#stage img").bounding_box()["height"] > 500
        tab.click("#copy-path")
        assert tab.evaluate("navigator.clipboard.readText()") == str(folder / name)
        press(tab, "Escape")


@pytest.mark.parametrize("largest", [1024, 96])
def test_a_file_that_has_gone_is_shown_from_the_page(tab, cli, monkeypatch, largest):
    monkeypatch.setattr(report, "_LARGEST_SIDE", largest)
    Path("set").mkdir()
    for number, image in enumerate(examples(KINDS, 1, 200)[0]):
        Image.fromarray(image).save(f"set/{number}.png")
    tk.explore("set").report("p.html")
    shutil.rmtree("set")
    visit(tab, "p.html")
    with tab.expect_event("requestfailed"):
        tab.click("#chosen button")
    width = tab.eval_on_selector("#stage img", "image => image.decode().then(() => image.naturalWidth)")
    assert width == min(200, largest)


def test_a_cluster_is_corrected_by_keyboard_and_the_work_survives(tab, page, folder, cli):
    visit(tab, page)
    weave = cluster_of(tab, "weave")
    typical = weave.locator(".caption").all_text_contents()
    weave.get_by_placeholder("Name it").press_sequentially("weave")
    press(tab, "Tab", "Enter")
    assert captions(tab, "#found")[::-1][:10] == typical
    press(tab, "Shift+Tab", *"weave", "Tab")  # the search hides the black frame, which may be in any cluster
    members = captions(tab, "#found")
    assert len(members) == 12

    press(tab, "Enter", "x", "x", "z", "Escape")  # leave out two, and take one back
    press(tab, "ArrowRight", "Space", "ArrowRight", "ArrowRight", "Shift+Space")
    assert tab.inner_text("#n-selected") == "3 selected"
    press(tab, "m", "End", "Tab", "o", "d", "d", "Enter")
    states = ["left out", "odd", "odd", "odd", "weave"]
    assert tab.locator("#found b").all_text_contents()[:5] == states
    press(tab, "Control+z")
    assert tab.locator("#found b").all_text_contents()[:2] == ["left out", "weave"]

    steps = 2 if tab.input_value("#filter") == "0" else 1
    press(tab, "Space", "m", *["ArrowDown"] * steps, "Tab", "Enter")  # to the first other cluster
    assert captions(tab, "#found") == members[:3] + members[4:]
    before = saved(tab)
    assert sorted(before.values()) == ["", *["weave"] * 10]
    tab.reload()
    assert saved(tab) == before

    explored(folder, seed=1, features="glcm").report(page.with_name("other.html"))
    visit(tab, page.with_name("other.html"))
    assert tab.inner_text("#status").startswith("0 labelled")


def test_a_browser_that_refuses_storage_is_named(tab, page):
    visit(tab, page)
    assert tab.is_hidden("#no-storage")
    tab.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('refused'); }})")
    tab.reload()
    cluster_of(tab, "weave").get_by_placeholder("Name it").fill("weave")
    assert tab.is_visible("#no-storage") and tab.inner_text("#status").startswith("12 labelled")


def test_proposals_come_in_order_and_are_saved_only_when_accepted(tab, folder, cli):
    given = {f"{kind}_{12 * at + number}.png": kind for at, kind in enumerate(KINDS) for number in (4, 5)}
    given["pores_6.png"] = ""
    Path("given.csv").write_text("path,label\n" + "".join(f"{folder / name},{given[name]}\n" for name in given))
    found = explored(folder, labels="given.csv")
    found.report("p.html")
    visit(tab, "p.html")
    paths = found.to_frame()["path"][found.review_order].tolist()
    assert tab.eval_on_selector_all("#queue img", "all => all.map(image => image.title)") == paths[:30]
    assert saved(tab) == given

    tab.press("#label-each", "Enter")
    press(tab, "a", "3", "x", "Escape")
    names = [path.rpartition("/set/")[2] for path in paths]
    given |= {names[0]: found.proposals[found.review_order[0]], names[1]: "weave", names[2]: ""}
    assert saved(tab) == given

    tab.click("#queue .all")
    tab.click("#accept-selected")
    rest = {name: found.proposals[row] for name, row in zip(names, found.review_order, strict=True)}
    outliers = {name for name, row in zip(names, found.review_order, strict=True) if found.is_outlier[row]}
    assert "black.png" in outliers
    assert saved(tab) == {name: label for name, label in rest.items() if name not in outliers} | given


def test_the_map_works_by_mouse_and_keyboard(tab, page):
    visit(tab, page)
    tab.locator("#map img[alt^=fibres]").first.click()
    before = captions(tab, "#chosen")
    assert all(name.startswith("fibres") for name in before + captions(tab, "#neighbours")[:5])
    seen = set()
    for key in ("ArrowLeft", "ArrowUp", "ArrowRight", "ArrowDown", "+"):
        tab.press("#map", key)
        seen.update(captions(tab, "#chosen"))
    press(tab, "Enter")
    assert len(seen) > 1 and [tab.inner_text("#viewer-name")] == captions(tab, "#chosen")


def test_a_narrow_window_has_no_overflow_and_scrolls_over_the_map(tab, page):
    tab.set_viewport_size({"width": 390, "height": 800})
    visit(tab, page)
    cluster_of(tab, "weave").get_by_placeholder("Name it").fill("w" * 100)
    tab.click("#found .all")
    tab.hover("#map")
    top = tab.evaluate("scrollY")
    tab.mouse.wheel(0, 200)
    tab.wait_for_function(f"scrollY > {top}")
    assert tab.eval_on_selector("#map", "map => getComputedStyle(map).touchAction") == "auto"
    tab.click("#found .tile button")
    for part in ("html", "#bar", "#viewer", "#facts"):
        assert tab.eval_on_selector(part, "part => part.scrollWidth <= part.clientWidth"), part


def test_unreadable_files_and_every_copy_can_be_seen(tab, page, cli):
    visit(tab, page)
    assert "broken.png" in tab.inner_text(".files")
    images = examples(KINDS, 8, 48)[0]
    tk.explore(images * 2 + images[:1] * 10).report("p.html")
    visit(tab, "p.html")
    tab.click("#more-copies")
    tab.click("#copies .more")
    assert tab.locator(".copies").count() == 24 and len(captions(tab, "#copies")) == 58
    assert tab.is_disabled("#save")


def test_the_shown_command_keeps_every_option_and_runs(tab, cli):
    Path("set").mkdir()
    Path("my masks").mkdir()
    images, labels = examples(KINDS[:2], 4, 48)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        np.save(f"set/{label}_{number}.npy", np.stack([image] * 5, axis=-1))
        Image.fromarray(np.pad(np.full((40, 40), 2, np.uint8), 4)).save(f"my masks/{label}_{number}.png")
    options = ["--features", "glcm,lbp", "--band", "4,3,2", "--channel-axis", "-1", "--mask-value", "2", "--seed", "3"]
    assert cli("explore", "set", "-o", "p.html", "--clusters", 2, "--mask", "my masks", *options)[0] == 0
    visit(tab, "p.html")
    for number in range(2):
        tab.get_by_placeholder("Name it").nth(number).fill(f"class {number}")
    saved(tab)
    command = shlex.split(tab.inner_text("#command"))
    assert dict(zip(command[5::2], command[6::2], strict=True)) == dict(zip(options[::2], options[1::2], strict=True))
    assert str(Path("my masks/pores_0.png").resolve()) in Path("downloads/labels.csv").read_text()
    assert cli("train", "downloads/labels.csv", *command[3:], "--no-zoom")[0] == 0


def test_the_manifest_keeps_groups_and_channels(tab, folder, cli):
    rows = [f"{folder}/weave_{number}.png,{folder}/pores_{number - 14}.png,{number // 2}" for number in range(16, 22)]
    Path("set.csv").write_text("\n".join(["path:A,path:B,group", *rows]))
    tk.explore("set.csv", "glcm", clusters=1).report("p.html")
    visit(tab, "p.html")
    tab.get_by_placeholder("Name it").fill("mixed")
    saved(tab)
    with open("downloads/labels.csv", encoding="utf-8-sig", newline="") as file:
        assert [f"{row['path:A']},{row['path:B']},{row['group']}" for row in csv.DictReader(file)] == rows


def test_the_command_quotes_names():
    options = {"mask_value": "Lung's, $left", "volume": True}
    command = train_command(tk.explore(np.eye(4))._samples, options, 0)
    assert shlex.split(command)[5:] == ["--mask-value", "Lung's, $left", "--volume"]


@pytest.mark.parametrize("list_bytes", [1e6, 0])
def test_a_full_page_shows_a_sample_and_says_so(tab, folder, cli, monkeypatch, list_bytes):
    monkeypatch.setattr(report, "_PICTURE_BYTES", 0)
    monkeypatch.setattr(report, "_LIST_BYTES", list_bytes)
    monkeypatch.setattr(report, "_TYPICAL", 2)
    given = {f"pores_{number}.png": "pores" for number in range(2, 12)}
    Path("given.csv").write_text("path,label\n" + "".join(f"{folder / name},pores\n" for name in given))
    explored(folder, labels="given.csv", features="glcm").report("p.html")
    visit(tab, "p.html")
    assert ("hold all images" if list_bytes else "hold only") in tab.inner_text("#sampled")
    assert tab.inner_text("#found .count").endswith(f"{N_IMAGES} images") == bool(list_bytes)
    assert saved(tab) == given


def test_saving_keeps_the_groups_and_notes_of_the_labels(tab, folder, cli):
    rows = [[folder / "pores_2.png", "pores", "007", "=a, b", 1], [folder / "weave_20.png", "weave", "s2", "", 0]]
    with open("given.csv", "w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "Group", "note, mine", "cluster"], *rows])
    table = "given.csv"
    for _ in range(2):
        explored(folder, labels=table).report("page.html")
        visit(tab, "page.html")
        saved(tab)
        table = "downloads/labels.csv"
        with open(table, encoding="utf-8-sig", newline="") as file:
            header, *cells = csv.reader(file)
        assert header == ["path", "label", "group", "note, mine"]
        assert [row[1:] for row in cells] == [["pores", "007", "'=a, b"], ["weave", "s2", ""]]


def test_m_works_after_a_tick_with_the_mouse(tab, page):
    visit(tab, page)
    tab.locator("#found input").first.click()
    press(tab, "m")
    assert tab.locator("#selection select:focus").count() == 1


def test_a_broken_file_is_listed_once_and_a_black_frame_is_not_faded(tab, page):
    visit(tab, page)
    assert tab.inner_text("body").count("Files that could not be used") == 0
    assert "broken.png" in tab.inner_text("#unreadable + ul")
    assert tab.locator("#outliers .out img").first.evaluate("image => getComputedStyle(image).opacity") == "1"
