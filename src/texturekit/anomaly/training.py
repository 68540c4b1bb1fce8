"""Fitting a scanner to good images, and its threshold to the same images, each held out in turn."""

import logging
from dataclasses import replace

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.anomaly.cells import N_ZONES
from texturekit.anomaly.describer import Describer
from texturekit.anomaly.drawing import draw_patches
from texturekit.anomaly.heat import Heat, Scanner
from texturekit.anomaly.memory import fit_memory
from texturekit.anomaly.spotter import fit_spotter
from texturekit.anomaly.survey import Piece, Survey
from texturekit.anomaly.threshold import Threshold, units_needed
from texturekit.anomaly.tiles import with_progress

log = logging.getLogger("texturekit")

_BANKS = {"grain": (512, None), "pattern": (512, None), "tokens": (4096, 256)}  # patches kept, and their axes
_HELD_OUT_IMAGES = 1000  # or more, where that many would give under `_ALARMS` false alarms to place the threshold by
_ALARMS = 20
_BLOCK = 8  # cells a side of the blocks whose peaks show the tail
_MOST_BLOCKS = 256  # of one image


def fit_scanners(survey: Survey, describer: Describer, seed: int) -> tuple[Scanner, list[Scanner]]:
    """The scanner; and for each fold, one that has learnt nothing from that fold."""
    patches = draw_patches(survey, describer, seed)
    with serial_libraries:
        spotter, spotters = fit_spotter(patches.pop("detail"), patches.pop("flawed"), patches.pop("beside"), seed)
        fitted = {name: fit_memory(good, N_ZONES, *_BANKS[name]) for name, good in patches.items()}
    heights, widths = zip(*(piece.look.shape for piece in survey.pieces), strict=True)
    memories = {name: memory for name, (memory, _) in fitted.items()}
    scanner = Scanner(describer, memories, spotter, (max(heights), max(widths)))
    held_out = []
    for fold in range(len(spotters)):
        memories = {name: by_fold[fold] for name, (_, by_fold) in fitted.items()}
        held_out.append(replace(scanner, memories=memories, spotter=spotters[fold]))
    return scanner, held_out


def fit_threshold(survey: Survey, held_out: list[Scanner], false_alarms: float) -> Threshold:
    pieces = survey.pieces[: max(_HELD_OUT_IMAGES, round(_ALARMS / false_alarms))]

    def scan(piece: Piece) -> tuple[float, float, np.ndarray]:
        heat = held_out[piece.fold].scan(survey.opener.open(piece.source), piece.look.tiles)
        if piece.quarter is not None:
            area = round(heat.area * np.count_nonzero(piece.quarter) / np.count_nonzero(heat.valid))
            heat = Heat(heat.cells, piece.quarter, area)
        return heat.peak, heat.area, _block_peaks(heat)

    peaks, areas, blocks = zip(*with_progress("Setting the threshold", scan, pieces, len(pieces)), strict=True)
    n_units = 1 if pieces[0].quarter is not None else len({piece.unit for piece in pieces})
    if n_units < units_needed(false_alarms):
        log.warning(
            "it takes %s independent good images to measure %g %% of false alarms, and there %s; the threshold is "
            "extrapolated, so check it on more",
            f"{units_needed(false_alarms):,}",
            100 * false_alarms,
            "is 1" if n_units == 1 else f"are {n_units:,}",
        )
    return Threshold.fit(np.array(peaks), np.array(areas), n_units, np.concatenate(blocks), false_alarms)


def _block_peaks(heat: Heat) -> np.ndarray:
    peaks = np.where(heat.valid, heat.cells, 0)
    for axis in (0, 1):
        peaks = np.maximum.reduceat(peaks, np.arange(0, peaks.shape[axis], _BLOCK), axis)
    peaks = peaks[peaks > 0]
    return peaks[:: 1 + len(peaks) // _MOST_BLOCKS].copy()
