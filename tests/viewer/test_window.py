"""The real napari window under Xvfb, painted with the mouse."""

import importlib.util
import os
import shutil
import subprocess
import time
import tracemalloc
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile

import texturekit
from texturekit.io.labels.class_names import read_class_names
from texturekit.segment.painted import PaintedOptions
from texturekit.segment.painter.session import open_session

if not importlib.util.find_spec("napari"):
    pytest.skip("the painter's window needs the paint extra", allow_module_level=True)
if not shutil.which("Xvfb"):
    pytest.skip("the painter's window is tested on the virtual display Xvfb; install it", allow_module_level=True)

from qtpy.QtCore import QPoint, Qt, QThread, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QLabel

LEFT = Qt.MouseButton.LeftButton
STROKES = {1: [(50, 20), (50, 100)], 2: [(20, 180), (80, 180)]}  # on the scene's weave and pores


@pytest.fixture(scope="module", autouse=True)
def display(tmp_path_factory):
    """Qt cannot outlive its display, so the server ends only when this process lets go of it."""
    command = ["Xvfb", "-displayfd", "1", "-terminate", "5", "-nolisten", "tcp", "-screen", "0", "1280x900x24"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        patch.setenv("QT_QPA_PLATFORM", "xcb")
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        from napari.qt import get_qapp

        yield get_qapp()


@pytest.fixture
def window(tmp_path, monkeypatch):
    from texturekit.viewer.plugin import open_window

    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def opened(images, **options):
            session = stack.enter_context(open_session(images, "labels", PaintedOptions.of(**options)))
            panel = open_window(session, "painted.tkm")
            stack.callback(panel.viewer.close)
            stack.callback(panel.finish)
            panel.viewer.window.resize(1200, 800)
            pause()
            panel.viewer.reset_view()
            pause()
            return panel

        yield opened


def pause(seconds=0.15):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        QApplication.processEvents()
        time.sleep(0.005)


def wait(panel, is_done):
    end = time.monotonic() + 120  # the first run compiles kernels
    pause(0.1)
    while not is_done():
        assert time.monotonic() < end, (panel.status.text(), panel.message.text())
        pause(0.02)


def drag(panel, points):
    """Drag the mouse through some pixels of a flat image, or of the slice in view."""
    viewer = panel.viewer
    canvas = getattr(viewer, "__wrapped__", viewer).window._qt_viewer.canvas.native
    middle = np.array([canvas.height(), canvas.width()]) / 2
    world = np.array(points) * panel.layers.strokes.scale[-2:]
    on_canvas = np.rint(middle + (world - viewer.scene.camera.center[-2:]) * viewer.scene.camera.zoom)
    places = [QPoint(int(x), int(y)) for y, x in on_canvas]
    QTest.mousePress(canvas, LEFT, pos=places[0])
    for place in places[1:]:
        pause(0.03)  # napari drops moves that come too fast
        QTest.mouseMove(canvas, place)
    pause(0.03)
    QTest.mouseRelease(canvas, LEFT, pos=places[-1])


def paint(panel, number, points):
    row = panel.classes.visualItemRect(panel.classes.topLevelItem(number - 1))
    QTest.mouseClick(panel.classes.viewport(), LEFT, pos=row.center())
    drag(panel, points)


def photograph(panel, name):
    if folder := os.environ.get("TEXTUREKIT_SCREENSHOTS"):
        pause()
        panel.viewer.window.screenshot(f"{folder}/{name}.png", flash=False)


def test_a_folder_from_first_stroke_to_saved_model(window, scene, cli):
    image, truth, _ = scene
    Path("images").mkdir()
    tifffile.imwrite("images/<b>a.tif", image)
    tifffile.imwrite("images/b.tif", image[:, ::-1])
    Path("images/c.tif").write_text("not an image")
    panel = window("images")
    wait(panel, lambda: "paint a stroke" in panel.status.text())
    paint(panel, 1, STROKES[1])
    assert (tifffile.imread("labels/<b>a_labels.tif")[50, 22:98] == 1).all()
    panel.classes.topLevelItem(0).setText(0, "<i>weave</i>")
    wait(panel, lambda: "only the class <i>weave</i>" in panel.status.text())
    assert {label.textFormat() for label in panel.findChildren(QLabel)} == {Qt.TextFormat.PlainText}
    photograph(panel, "one_class")

    paint(panel, 2, STROKES[2])
    QTest.mouseClick(panel.add, LEFT)
    drag(panel, [(150, 20), (150, 100)])
    wait(panel, lambda: panel.preview and len(panel.preview.shares) == 3)
    assert (panel.layers.classes.data == truth + 1).mean() > 0.8
    assert panel.classes.topLevelItem(0).text(1) == f"{(panel.layers.classes.data == 1).mean():.1%}"
    panel.doubt.click()
    assert panel.layers.doubt.visible
    photograph(panel, "doubt")

    panel.layers.strokes.undo()
    wait(panel, lambda: len(panel.preview.shares) == 2)
    assert tifffile.imread("labels/<b>a_labels.tif").max() == 2
    panel.layers.strokes.mode = "fill"
    drag(panel, [(50, 50)])
    assert tifffile.imread("labels/<b>a_labels.tif")[50, 90] == 3
    panel.layers.strokes.undo()
    panel.layers.strokes.mode = "erase"
    drag(panel, [(40, 60), (60, 60)])
    assert tifffile.imread("labels/<b>a_labels.tif")[50, [30, 60]].tolist() == [1, 0]

    QTest.mouseClick(panel.following, LEFT)
    assert panel.preview is None and not panel.layers.classes.data.any()
    paint(panel, 3, [(150, 140), (150, 220)])
    wait(panel, lambda: panel.preview and len(panel.preview.shares) == 3)
    assert (panel.layers.classes.data == truth[:, ::-1] + 1).mean() > 0.8
    QTest.mouseClick(panel.save, LEFT)
    wait(panel, lambda: panel.message.text() == "Wrote painted.tkm")
    assert cli("train", "images", "--labels", "labels", "-o", "trained.tkm")[0] == 0
    assert Path("painted.tkm").read_bytes() == Path("trained.tkm").read_bytes()
    assert read_class_names("labels")[1] == "<i>weave</i>"

    QTest.mouseClick(panel.following, LEFT)
    assert "c.tif" in panel.status.text() and [layer.name for layer in panel.viewer.layers] == ["no image"]
    QTest.mouseClick(panel.previous, LEFT)
    assert panel.layers.strokes.data[150, 180] == 3
    assert "no image" not in panel.viewer.layers
    panel.viewer.layers.remove("strokes")
    paint(panel, 2, [(100, 20), (100, 60)])
    assert tifffile.imread("labels/b_labels.tif")[100, 40] == 2


def test_only_the_slice_in_view_of_a_volume_with_bands(window, scene):
    image, truth, _ = scene
    volume = np.stack([np.stack([image, 255 - image]).astype(np.uint16) * 9] * 6)
    metadata = {"axes": "ZCYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite("scan.tif", volume, imagej=True, resolution=(2, 2), metadata=metadata)
    panel = window("scan.tif")
    assert panel.layers.strokes.scale.tolist() == [2, 0.5, 0.5]
    panel.viewer.dims.set_current_step(0, 1)
    for number, points in STROKES.items():
        paint(panel, number, points)
    assert np.flatnonzero(tifffile.imread("labels/scan_labels.tif").any(axis=(1, 2))).tolist() == [1]
    panel.viewer.dims.set_current_step(0, 4)
    wait(panel, lambda: panel.preview and panel.preview.box[0] == slice(4, 5))
    assert panel.preview.numbers.shape == (1, *truth.shape)
    assert panel.layers.classes.get_value((8, 25, 90), world=True) == 2
    photograph(panel, "volume")
    panel.viewer.dims.roll()
    wait(panel, lambda: "Go back to the slices" in panel.status.text())
    assert panel.preview is None


def test_a_slide_is_painted_and_classified_in_parts(window, scene):
    side = 16_384
    tile = np.pad(scene[0], [(0, 56), (0, 16)], "symmetric")[..., None] // np.uint8([1, 2, 1])
    with tifffile.TiffWriter("slide.tif") as tiff:
        for step in (1, 4, 16):
            tiles = iter([zlib.compress((tile // 32 * 32).tobytes())] * (side // step // 256) ** 2)
            layout = {"subifds": 2} if step == 1 else {"subfiletype": 1}
            shape = (side // step, side // step, 3)
            tiff.write(tiles, shape=shape, dtype="u1", tile=(256, 256), compression="zlib", photometric="rgb", **layout)
    panel = window("slide.tif")
    wait(panel, lambda: "Zoom in" in panel.status.text())
    photograph(panel, "slide_far")
    top, left = 50 * 256, 40 * 256
    tracemalloc.start()
    panel.viewer.scene.camera.center = (top + 100, left + 120)
    panel.viewer.scene.camera.zoom = 2
    wait(panel, lambda: "paint a stroke" in panel.status.text())
    for number, points in STROKES.items():
        paint(panel, number, np.add(points, (top, left)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < side**2 / 2
    wait(panel, lambda: panel.preview)
    assert panel.preview.numbers.size < 500**2
    assert panel.layers.classes.get_value((top + 50, left + 180), world=True) == 2
    labels = panel.session.labels(0, (side, side))
    assert labels.read(np.s_[top + 50 : top + 51, left + 25 : left + 95]).min() == 1
    photograph(panel, "slide_near")

    version = labels.version
    panel.viewer.scene.camera.center = (1000, 1000)
    wait(panel, lambda: panel.preview and panel.preview.box[0].start < 1000)
    panel.layers.strokes.undo()  # it must not land on this other part
    assert labels.version == version


def test_the_plugin_paints_on_open_layers(scene):
    import napari
    from npe2 import PluginManager

    image, truth, painted = scene
    viewer = napari.Viewer()
    if "texturekit" not in PluginManager.instance():
        PluginManager.instance().register(str(Path(texturekit.__file__).parent / "viewer" / "napari.yaml"))
    _, widget = viewer.window.add_plugin_dock_widget("texturekit", "Paint classes")
    widget.start.click()
    assert "select an image layer" in widget.hint.text()
    place = {"scale": (2, 2), "translate": (30, 40)}
    layers = viewer.add_image(image, **place), viewer.add_labels(painted.copy(), **place)
    viewer.layers.selection.update(layers)
    layers[1].translate = (30, 45)
    widget.start.click()
    assert "does not lie on" in widget.hint.text() and widget.panel is None
    layers[1].translate = place["translate"]
    widget.start.click()
    panel = widget.panel
    wait(panel, lambda: panel.preview)
    assert (panel.preview.numbers == np.take([1, 5, 7], truth)).mean() > 0.8
    assert panel.layers.classes.translate.tolist() == [30, 40]
    drag(panel, [(165, 170), (165, 230)])
    assert panel.layers.strokes.data[150, 180] == 1
    assert np.array_equal(layers[1].data, painted)
    photograph(panel, "plugin")
    panel.finish()
    viewer.close()


def test_the_command_runs_until_its_window_is_closed(scene, cli):
    import napari

    tifffile.imwrite("a.tif", scene[0])

    def paint_and_close():
        viewer = napari.current_viewer()
        if viewer and "strokes" in viewer.layers and QThread.currentThread().loopLevel():
            timer.stop()
            viewer.layers["strokes"].paint((50, 50), 1)
            viewer.close()
            QApplication.exit()

    timer = QTimer(interval=100, timeout=paint_and_close)
    timer.start()
    assert cli("paint", "a.tif")[:2] == (0, "Strokes are saved in .a_labels\n")
    assert tifffile.imread(".a_labels/a_labels.tif")[50, 50] == 1


def test_no_display_is_one_line(cli, monkeypatch):
    monkeypatch.delenv("DISPLAY")
    status, _, errors = cli("paint", "a.tif")
    assert status == 2 and len(errors) == 1 and "cannot open a window" in errors[0]
