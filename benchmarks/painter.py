"""How soon the painter's overlay follows a stroke. It opens napari, so give it a display, as with xvfb-run."""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import tifffile

import texturekit as tk
from harness import data, duration, heading, row
from texturekit.segment.painted import PaintedOptions
from texturekit.segment.painter.session import open_session

PAUSES = (0, 0, 0.5, 1.1, 1.4, 1.7)  # seconds before each stroke, so that some come while it tunes
CASES = {"One image": (1, None), "Four painted images": (4, None), "One image, `deep`": (1, "deep")}


def mosaic(kind):
    """Return four training images of `superalloy`, or their strokes, as one of 1024×1024."""
    a, b, c, d = map(tk.read_image, sorted((data("painted") / "superalloy/train" / kind).iterdir())[:4])
    return np.block([[a, b], [c, d]])


def until_overlay(panel):
    from qtpy.QtWidgets import QApplication

    earlier = panel.preview
    while panel.preview is earlier:
        QApplication.processEvents()
        time.sleep(0.005)
        if panel.status.text().startswith("No segmentation"):
            raise RuntimeError(panel.status.text())
    QApplication.processEvents()  # draws it


def timed_stroke(panel, points, pause):
    """Return the seconds from the end of a stroke, through its saving, to the new overlay."""
    time.sleep(pause)
    layer = panel.layers.strokes
    with layer.block_history():
        for point in points:
            layer.paint(point, 1)
        start = time.perf_counter()
    until_overlay(panel)
    return time.perf_counter() - start


def latency(cases=CASES):
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ):
        print("\nThe painter is not timed, as there is no display; run this with xvfb-run")
        return
    from texturekit.viewer.plugin import open_window

    image, painted = mosaic("images"), mosaic("painted")
    heading("From a stroke to the overlay, at 1024×1024", "Case", "First", "Median", "Longest", "Choices")
    for position, (case, (count, features)) in enumerate(cases.items()):
        folder = Path(f"images_{position}")
        folder.mkdir()
        for turns in range(count):
            tifffile.imwrite(folder / f"{turns}.tif", np.rot90(image, turns))
        with open_session(str(folder), None, PaintedOptions.of(features)) as session:
            for turns in range(count):
                session.labels(turns, image.shape).write(np.s_[0:1024, 0:1024], np.rot90(painted, turns))
            panel = open_window(session)
            # Each stroke widens a part of the data set's own.
            strokes = np.array_split(np.argwhere(painted == 1), len(PAUSES))
            first, *times = [
                timed_stroke(panel, points[:30], pause) for points, pause in zip(strokes, PAUSES, strict=True)
            ]
            row(case, *map(duration, (first, statistics.median(times), max(times))), panel.preview.description)
            panel.finish()
            panel.viewer.close()
