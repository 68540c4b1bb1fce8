"""How soon the painter's overlay follows a stroke. It opens napari, so give it a display, as with xvfb-run."""

import statistics
import time
from pathlib import Path

import numpy as np
import tifffile

from harness import duration, heading, row
from texturekit.segment.painted import PaintedOptions
from texturekit.segment.painter.session import open_session
from texturekit.studies.synthetic import texture

SIDE = 1024
N_STROKES = 5
CASES = {
    "One image": (1, None),
    "Four painted images": (4, None),
    "One image, `deep`": (1, "deep"),
}


def write_scenes(folder, count):
    """Write images with a texture in each third."""
    rng = np.random.default_rng(5)
    thirds = np.arange(SIDE) * 3 // SIDE
    folder.mkdir()
    for number in range(count):
        textures = [texture(name, (SIDE, SIDE), rng) for name in ("weave", "pores", "fibres")]
        tifffile.imwrite(folder / f"{number}.tif", np.choose(thirds, textures))


def stroke(panel, number, top):
    """Paint down the middle of a third."""
    layer = panel.layers.strokes
    with layer.block_history():
        for y in range(top, top + 120, 4):
            layer.paint((y, (2 * number - 1) * SIDE // 6), number)


def until_overlay(panel):
    from qtpy.QtWidgets import QApplication

    start = time.perf_counter()
    earlier = panel.preview
    while panel.preview is earlier:
        QApplication.processEvents()
        time.sleep(0.005)
    QApplication.processEvents()  # draws it
    if panel.preview is None:
        raise RuntimeError(panel.status.text())
    return time.perf_counter() - start


def latency(cases=CASES):
    from texturekit.viewer.plugin import open_window

    heading(f"From a stroke's end to the overlay, {SIDE}×{SIDE}", "Case", "First", "Median", "Longest", "Choices")
    for position, (case, (count, features)) in enumerate(cases.items()):
        folder = Path(f"images_{position}")
        write_scenes(folder, count)
        with open_session(str(folder), None, PaintedOptions.of(features)) as session:
            panel = open_window(session)
            for index in range(count):
                panel.chooser.setCurrentIndex(index)
                for number in (1, 2, 3):
                    stroke(panel, number, 50)
            first = until_overlay(panel)
            times = []
            for turn in range(N_STROKES):
                stroke(panel, turn % 3 + 1, 200 + 150 * turn)
                times.append(until_overlay(panel))
            row(case, *map(duration, (first, statistics.median(times), max(times))), panel.preview.description)
            panel.finish()
            panel.viewer.close()
