"""The reports, as a reader uses them in Chromium."""

import base64
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

import texturekit as tk
from texturekit.anomaly import report as defect_report
from texturekit.classification import report as class_report
from texturekit.cli.main import run
from texturekit.io.sources import Source
from texturekit.report import gallery
from texturekit.report.page import render
from texturekit.report.tables import TextTable
from texturekit.studies.synthetic import write_parts

MARKUP = "\"'><i id=x>&amp;{{1}}<!--<script>"
QUICK = {"features": "glcm", "classifier": "bayes"}


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def paths_in(tab, selector):
    return tab.locator(selector).evaluate_all("figures => figures.map(figure => figure.title)")


def written(html, folder):
    (folder / "page.html").write_text(html, encoding="utf-8")
    return folder / "page.html"


def assert_fits_a_phone(tab):
    """The page does not scroll sideways, and the smallest text of its charts is at least 9 pixels high."""
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    charts = tab.locator("img[src^='data:image/svg']:visible").all()
    assert charts
    for chart in charts:
        svg = base64.b64decode(chart.get_attribute("src").partition(",")[2]).decode()
        zoom = chart.bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        assert zoom * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 9


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Paths of images that nothing tells apart. Each file name is in both folders."""
    folder = tmp_path_factory.mktemp("noise")
    rng = np.random.default_rng(0)
    paths = [folder / slab / f"{MARKUP}{number}.png" for slab in ("slab_1", "slab_3") for number in range(60)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), rng.integers(0, 256, (24, 24), np.uint8))
    return list(map(str, paths))


@pytest.fixture(scope="module")
def confused(noise):
    return tk.evaluate(noise, [f"</script>{MARKUP}", "long_" * 20, "plain"] * 40, **QUICK)


def test_each_mistake_is_shown_or_listed_once(confused, open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(class_report, "MOST_PICTURES", 30)
    tab = open_page(written(confused.to_html(), tmp_path), width=390)
    tab.get_by_text("The other mistakes").click()
    pictured = paths_in(tab, ".gallery:not(.small) figure")
    listed = texts(tab, "#other-mistakes .path")
    wrong = confused.to_frame().query("label != prediction")
    assert listed and sorted(pictured + listed) == sorted(wrong["path"])
    assert len(set(texts(tab, ".gallery:not(.small) .name"))) == len(pictured)
    assert tab.locator("i").count() == 0 and f"● </script>{MARKUP}" in texts(tab, ".legend li")
    assert_fits_a_phone(tab)


def test_mistakes_beyond_the_page_s_room_are_counted(confused, monkeypatch):
    monkeypatch.setattr(gallery, "_PICTURE_BYTES", 0)
    monkeypatch.setattr(class_report, "MOST_LISTED", 5)
    page = confused.to_html()
    n_suspects = page.split("Surest mistakes")[0].count("<figure")
    n_wrong = len(confused.to_frame().query("label != prediction"))
    assert page.count('<td class="path">') == 5
    assert f"And {n_wrong - n_suspects - 5} more. <code>evaluate --predictions</code>" in page


def test_an_image_is_enlarged_and_its_path_copied_by_keyboard(confused, open_page, tmp_path):
    tab = open_page(written(confused.to_html(), tmp_path), width=390)
    first, second = paths_in(tab, ".gallery figure")[:2]
    thumbnails = tab.locator(".gallery button")
    thumbnails.first.press("Enter")
    assert texts(tab, "#enlarged-path") == [first]
    assert tab.locator("#enlarged img").bounding_box()["width"] > 1.9 * thumbnails.first.bounding_box()["width"]
    tab.keyboard.press("ArrowRight")
    tab.keyboard.press("Enter")
    tab.get_by_text("Copied").wait_for()
    assert tab.evaluate("navigator.clipboard.readText()") == second
    tab.keyboard.press("Escape")
    tab.wait_for_function("path => document.activeElement.parentNode.title === path", arg=second)
    assert not tab.locator("#enlarged").is_visible() and tab.locator("i").count() == 0


def test_only_suspects_are_called_suspect():
    values = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([0, 12], 30)[:, None]
    labels = ["a"] * 30 + ["b"] * 30
    labels[4] = "b"
    suspects, mistakes = tk.evaluate(values, labels).to_html().split("Surest mistakes")
    assert re.findall('<figure title="(.*?)"', suspects) == ["row 5"]
    assert "row 5" not in mistakes


def test_the_numbers_page_shows_only_values_outside_their_intervals(noise, open_page, tmp_path):
    table = pd.DataFrame({"path": noise[:60], "size": np.random.default_rng(0).normal(size=60)})
    result = tk.evaluate(table, target="size", features="glcm")
    outside = result.to_frame().query("label < low or label > high")
    tab = open_page(written(result.to_html(), tmp_path), width=390)
    assert 0 < len(outside) < 12 and paths_in(tab, ".gallery figure") == list(outside["path"])
    assert_fits_a_phone(tab)
    tab.locator(".gallery button").first.click()
    assert texts(tab, "#enlarged-path") == [outside["path"].iloc[0]]


def test_a_wide_chart_stays_readable_on_a_phone(open_page, tmp_path):
    selection = tk.select(np.random.default_rng(0).normal(size=(20, 4)), ["a", "b"] * 10, size=2)
    assert_fits_a_phone(open_page(written(selection.to_html(), tmp_path), width=390))


def test_both_panels_of_the_number_chart_fit_a_phone(open_page, tmp_path):
    values = np.random.default_rng(0).random((40, 3))
    result = tk.evaluate(pd.DataFrame(values, columns=list("abc")).assign(size=values.sum(axis=1)), target="size")
    tab = open_page(written(result.to_html(), tmp_path), width=390)
    assert_fits_a_phone(tab)
    upper, lower = (panel.bounding_box() for panel in tab.locator(".panels div").all())
    assert upper["x"] == lower["x"] and lower["y"] > upper["y"]


def test_the_threshold_sorts_and_counts_every_part(open_page, tmp_path):
    write_parts(tmp_path / "parts", np.random.default_rng(0), n_good=10, n_each=2)
    shutil.move(tmp_path / "parts/test/blot", tmp_path / "parts/test" / MARKUP)
    broken = tmp_path / "parts/test/crack" / f"{MARKUP}.png"
    broken.write_text("not an image")
    page, table = tmp_path / "page.html", tmp_path / "scores.csv"
    run(["evaluate", str(tmp_path / "parts"), "--defects", "--report", str(page), "--predictions", str(table)])
    scores = pd.read_csv(table)["score"]
    tab = open_page(page, width=390)
    assert [Path(path).name for path in texts(tab, ".path")] == [broken.name]
    assert MARKUP in texts(tab, "#kinds td") and tab.locator("i").count() == 0
    assert_fits_a_phone(tab)

    def outlined():
        return tab.locator("#parts .outline:not([d=''])").count()

    assert outlined() == tab.locator("#found figure, #false-alarms figure").count() == (scores > 1).sum()
    tab.locator("#slider").press("End")
    assert texts(tab, "#parts summary span") == ["6", "0", "0", "5"] and outlined() == 0
    tab.locator("#slider").press("Home")
    assert texts(tab, "#parts summary span") == ["0", "5", "6", "0"] and outlined() == 11
    tab.fill("#threshold", "-1")
    assert texts(tab, "#counts") == ["Type a threshold of 0 or more."] and not tab.is_visible("#kinds")
    tab.get_by_role("button", name="Reset").press("Enter")
    assert tab.is_visible("#kinds")
    assert tab.input_value("#threshold") == "1" and outlined() == (scores > 1).sum()


def test_outlines_follow_the_threshold_and_no_miss_is_absent(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_PICTURES", 12)
    y, x = np.mgrid[:300, :400] + 0.5
    cone = np.maximum(1 - np.hypot(x - 300, y - 100) / 80, 0)
    scores = {f"</script>{MARKUP}{n}": 0.5 + n / 100 for n in range(20)} | {"clear": 4.0, "fine": 0.2, "odd": 1.5}
    kinds = {"fine": "good", "odd": "good", "clear": "dent"}
    tested = [
        defect_report.Judged(row, Source(path, label=kinds.get(path, "crack")), score)
        for row, (path, score) in enumerate(scores.items())
    ]

    def view_of(source):
        outlines = [np.array([(270, 70), (330, 70), (330, 130), (270, 130)]) / (400, 300)] * (scores[source.image] > 1)
        return defect_report.PartView(np.zeros((300, 400, 3)), scores[source.image] * cone, cone > 0.5, outlines)

    parts = defect_report.page_parts(tested, np.zeros((2, 4)), view_of)
    tab = open_page(written(render("defects.html", tables=[TextTable("")], **parts), tmp_path))
    pictured = paths_in(tab, "#missed figure")
    listed = [line.split("  ")[2] for line in texts(tab, "#missed pre")[0].splitlines()]
    assert len(pictured) == 12 and pictured + listed == list(scores)[:20]

    def box(name):
        """The left, top, right and bottom of a line on the clear defect, in the picture's pixels."""
        script = """line => {
            const { x, y, width, height } = line.getBBox();
            const { a, d } = line.transform.baseVal.consolidate()?.matrix ?? { a: 1, d: 1 };
            return [a * x, d * y, a * (x + width), d * (y + height)];
        }"""
        return tab.locator(f"figure[title=clear] .{name}").evaluate(script)

    assert box("truth") == pytest.approx([260, 60, 340, 140], abs=1)
    assert box("outline") == pytest.approx([270, 70, 330, 130], abs=1)
    tab.fill("#threshold", "1.001")
    assert box("outline") == pytest.approx([240, 40, 360, 160], abs=3)
    assert texts(tab, "#counts") == ["Defects found: 1 of 21 (4.8\xa0%). False alarms: 1 of 2 (50.0\xa0%)."]
    tab.fill("#threshold", "3")
    assert box("outline") == pytest.approx([280, 80, 320, 120], abs=3)
    assert texts(tab, "#false-alarms span") == ["0"]
    tab.fill("#threshold", "0.645")
    assert texts(tab, "#kinds td") == ["good", "2", "1", "50.0", "crack", "20", "5", "25.0", "dent", "1", "1", "100.0"]


def test_a_file_that_cannot_be_read_is_listed(noise, tmp_path):
    paths = [*noise[:20], str(tmp_path / "broken.png")]
    Path(paths[-1]).write_text("not an image")
    page = tk.evaluate(paths, np.arange(21) % 2, on_failure=lambda path, reason: None, **QUICK).to_html()
    assert "broken.png</td>" in page.split("Files that could not be used: 1<")[1]
