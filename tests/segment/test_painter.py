"""The painter without its window: label files, resuming, previews and the saved model."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import texturekit as tk
from texturekit.image.grid import whole_box
from texturekit.segment import sparse_labels
from texturekit.segment.painted import PaintedOptions
from texturekit.segment.painter.previews import Previewer, preview_box
from texturekit.segment.painter.session import open_session
from texturekit.segment.sparse_labels import SparseLabels


@pytest.fixture(autouse=True)
def images(scene, cli):
    Path("images/more").mkdir(parents=True)
    tifffile.imwrite("images/a.tif", scene[0])
    tifffile.imwrite("images/more/b.tif", scene[0][::-1])


def opened(images="images", labels="labels", **options):
    return open_session(images, labels, PaintedOptions.of(**options))


def paint(session, index, painted):
    session.labels(index, painted.shape).write(whole_box(painted.shape), painted)
    session.save_strokes()


def strokes(session, index, shape):
    return session.labels(index, shape).read(whole_box(shape))


def answer(previewer):
    end = time.monotonic() + 120
    while (found := previewer.take()) is None:
        assert time.monotonic() < end
        time.sleep(0.01)
    return found


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@settings(max_examples=25)
@given(st.sampled_from([(700, 1100), (3, 520, 600)]), st.integers(0, 999), st.integers(1, 9))
def test_sparse_labels_act_as_an_array(shape, seed, step):
    rng = np.random.default_rng(seed)

    def box():
        return tuple(slice(*sorted(rng.choice(length + 1, 2, replace=False).tolist())) for length in shape)

    labels, dense = SparseLabels(shape), np.zeros(shape, np.uint8)
    for _ in range(4):
        before, copy, part = dense.copy(), labels.copy(), box()
        dense[part] = rng.integers(0, rng.integers(1, 4), dense[part].shape, np.uint8)
        labels.write(part, dense[part])
    part = box()
    assert np.array_equal(labels.read(part, step), dense[part][..., ::step, ::step])
    assert np.array_equal(copy.read(whole_box(shape)), before)
    assert labels.is_blank == (not dense.any())


@pytest.mark.parametrize(
    "form", ["folder", "manifest", "split", "tiled", "rgb", "volume", "tiled volume", "slices", "deep"]
)
def test_it_resumes_and_saves_the_model_of_train(form, scene, cli, monkeypatch):
    image, _, painted = scene
    data, options, painting = "images", {}, [painted, painted[::-1]]
    flags = []
    if "tiled" in form:
        monkeypatch.setattr(sparse_labels, "_MOST_UNTILED", 0)
        monkeypatch.setattr(sparse_labels, "_TILE_SIDE", 64)
    if form in ("manifest", "split"):
        data = "list.csv"
        sides = ("train", "test" if form == "split" else "train")
        Path(data).write_text("path,split\nimages/a.tif,{}\nimages/more/b.tif,{}\n".format(*sides))
    elif form == "rgb":
        data, painting = "grey.png", [painted]
        PIL.Image.fromarray(image).convert("RGB").save(data)
    elif "volume" in form:
        data, painting = "scan.tif", [np.stack([0 * painted] * 4 + [painted])]
        tifffile.imwrite(data, np.stack([image] * 5), imagej=True, metadata={"axes": "ZYX"})
    elif form == "deep":
        painting, flags = [painted], ["--features", "deep"]
    elif form == "slices":
        flags = ["--volume"]
        data, options, painting = "slices", {"volume": True}, [np.stack([painted, 0 * painted, 0 * painted])]
        Path(data).mkdir()
        for number in range(3):
            tifffile.imwrite(f"slices/z{number}.tif", image)
    with opened(data, **options) as session:
        session.name_class(1, '=1+1, "é"')
        session.name_class(7, "ignore")
        for index, own in enumerate(painting):
            paint(session, index, own)
    with opened(data, **options) as session:
        assert np.array_equal(strokes(session, 0, painting[0].shape), painting[0])
        assert session.names[1] == '=1+1, "é"'
        session.use_deep(form == "deep")
        previewer = Previewer(session)
        previewer.save_model("painted.tkm").result()
        previewer.close()
    status, _, errors = cli("train", data, "--labels", "labels", "-o", "trained.tkm", *flags)
    assert status == 0, errors
    assert Path("painted.tkm").read_bytes() == Path("trained.tkm").read_bytes()


def test_previews_answer_only_the_latest_request_and_end_as_the_saved_model(scene):
    image, truth, painted = scene
    whole = whole_box(image.shape)
    with opened() as session:
        previewer = Previewer(session)
        paint(session, 0, painted * (painted == 1))
        previewer.request(0, whole)
        assert "only the class" in answer(previewer)
        paint(session, 0, painted * (painted < 7))
        previewer.request(0, whole)
        assert set(answer(previewer).shares) == {1, 5}
        previewer.request(0, whole)
        session.name_class(7, "Ignore")
        paint(session, 0, painted)
        previewer.request(1, whole)
        quick, final = answer(previewer), answer(previewer)
        previewer.save_model("model.tkm").result()
        previewer.close()
    assert (quick.image_index, quick.is_final, final.image_index, final.is_final) == (1, False, 1, True)
    assert (quick.numbers == np.take([1, 5, 7], truth[::-1])).mean() > 0.8
    assert set(final.shares) == {1, 5} and sum(final.shares.values()) == pytest.approx(1)
    assert np.array_equal(final.numbers, np.take([1, 5, 7], tk.load_model("model.tkm").segment(image[::-1])[0]))


def test_only_a_bounded_part_is_previewed():
    view = np.s_[100:900, 200:700]
    assert preview_box((1024, 1024), view) == whole_box((1024, 1024))
    assert preview_box((90_000, 90_000), view) == view
    assert preview_box((90_000, 90_000), np.s_[0:5000, 0:5000]) is None
    assert preview_box((50, 999, 999), (slice(7, 8), *view)) == np.s_[7:8, 0:999, 0:999]


@pytest.mark.parametrize("in_colour", [False, True])
def test_labels_from_elsewhere_are_the_start_and_stay_untouched(in_colour, scene, caplog):
    painted = scene[2]
    Path("labels").mkdir()
    PIL.Image.fromarray(painted[..., None] * np.uint8([30, 0, 0]) if in_colour else painted).save("labels/a.png")
    Path("labels/classes.csv").write_text(f"value,class\n{'#1e0000' if in_colour else 1},weave\n")
    theirs = contents("labels")
    with opened() as session:
        copy = strokes(session, 0, painted.shape)
        assert np.array_equal(copy > 0, painted > 0) and len(np.unique(copy)) == 4
        assert session.names[copy[50, 50]] == "weave"
        paint(session, 0, 0 * painted)
    assert "labels_painted" in caplog.text
    with opened() as session:
        assert not strokes(session, 0, painted.shape).any()
    assert contents("labels") == theirs
    assert "not used" not in caplog.text
    PIL.Image.fromarray(painted).save("labels/b.png")
    with opened() as session:
        assert "b.png" in session.notice and "a.png" not in session.notice and session.notice in caplog.text


def test_it_replaces_no_file_of_another_program(scene):
    Path("theirs.tkm").write_text("mine")
    with opened() as session:
        with pytest.raises(tk.InputError, match="paint did not write it"):
            session.check_model_path("theirs.tkm")
        paint(session, 0, scene[2])
        tifffile.imwrite("labels/a_labels.tif", scene[2] * 2, software="texturekit")
        theirs = contents("labels")
        with pytest.raises(tk.InputError, match=r"has changed since.*kept in labels/\.rescued/1/a_labels"):
            paint(session, 0, scene[2] * 3)
        rescued = Path("labels/.rescued/1/a_labels.tif")
        assert contents("labels") == theirs | {rescued: rescued.read_bytes()}
        assert np.array_equal(tifffile.imread(rescued), scene[2] * 3)
        assert session.folder.label_files(session.sources) == ["labels/a_labels.tif"]
        with pytest.raises(tk.InputError, match="has changed since"):
            paint(session, 1, scene[2])
        assert Path("labels/more/b_labels.tif").exists()
        Path("labels/a_labels.tif").unlink()  # the strokes are then saved on closing
    assert tifffile.imread("labels/a_labels.tif").max() == 21


def test_bad_input_is_refused(scene):
    Path("bad.png").write_text("text")
    with pytest.raises(tk.InputError, match=r"bad\.png"), opened("bad.png"):
        pass
    assert not Path("labels").exists()
    with opened() as session:
        paint(session, 0, scene[2])
        with pytest.raises(tk.InputError, match="another command is writing"), opened():
            pass
        with pytest.raises(tk.InputError, match="another class is named"):
            session.name_class(2, "class 1")
    tifffile.imwrite("images/a.tif", scene[0][:99])
    with pytest.raises(tk.InputError, match="another size"), opened():
        pass
    PIL.Image.fromarray(scene[0]).save("images/a.png")
    with pytest.raises(tk.InputError, match="would share the label file"), opened():
        pass


@pytest.mark.parametrize("data, labels", [("images", None), ("images/a.tif", None), ("images", "images/strokes")])
def test_labels_are_not_taken_for_images(data, labels, scene, cli):
    with opened(data, labels) as session:
        paint(session, 0, scene[2])
    assert cli("train", data, "--labels", session.folder.path, "-o", "model.tkm")[0] == 0
    with opened("images", labels) as session:
        assert [source.name for source in session.sources] == ["a.tif", "more/b.tif"]
    assert labels or len(tk.extract("images")) == 2


PAINT_FOR_EVER = """
import numpy as np
from texturekit.segment.painted import PaintedOptions
from texturekit.segment.painter.session import open_session

with open_session("images", "labels", PaintedOptions.of()) as session:
    for stroke in range(200 * 240):
        row, column = divmod(stroke, 240)
        session.labels(0, (200, 240)).write(np.s_[row : row + 1, column : column + 1], np.ones((1, 1)))
        session.save_strokes()
        print(stroke + 1, flush=True)
"""


def test_a_kill_loses_at_most_the_last_stroke():
    with subprocess.Popen([sys.executable, "-c", PAINT_FOR_EVER], stdout=subprocess.PIPE, text=True) as painter:
        lines = [painter.stdout.readline() for _ in range(20)]
        time.sleep(0.05)
        painter.send_signal(signal.SIGKILL)
        n_saved = int([*lines, *painter.stdout][-1])
    with opened() as session:
        assert session.folder.path == Path("labels")
        assert strokes(session, 0, (200, 240)).sum() in (n_saved, n_saved + 1)
    assert not list(Path("labels").glob("*.part"))


def test_without_the_extra_one_line_says_what_to_do(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "napari", None)
    status, _, errors = cli("paint", "images")
    assert status == 2 and len(errors) == 1 and '".[paint]"' in errors[0]
