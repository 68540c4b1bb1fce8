"""The page and the charts of a defect detector's scores, and the ROC curves behind them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, spans
from texturekit.anomaly.model import THRESHOLD, DefectModel
from texturekit.anomaly.scanning import WHOLE_SIDE, open_for_scanning, overview
from texturekit.dataset.dataset import GOOD
from texturekit.dataset.running.runner import source_name
from texturekit.features.request import Request
from texturekit.io.labels.masks import Mask
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.learn.intervals import counts_by_rank, roc_curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from texturekit.report.figures import Card

_SHOWN = 12  # images in each gallery
_SIDE = 180  # pixels of each half of a card
_LEAST_TOP = 2.0  # the colour scale ends here or at the image's score, so that a clear defect still shows its peak
_COLOUR_SCALE = "inferno"
_OUTLINE = (0.2, 1.0, 0.4)
_GAP = 4

N_LEVELS = 2**14  # pixels are counted by level, so that memory does not grow with them. Ties then cost under 0.0001
N_COARSE_LEVELS = 2**8  # enough for the width of an interval, which needs each image's own counts


class Judged(NamedTuple):
    """A test image. `kind` is `GOOD` or its kind of defect, and `row` is its place in the data."""

    row: int
    source: Source
    score: float
    pixels: np.ndarray | None = None  # its sound and its defective pixels at `N_COARSE_LEVELS`, if they are known

    @property
    def kind(self) -> str:
        return self.source.label

    @property
    def flagged(self) -> bool:
        return self.score > THRESHOLD

    @property
    def margin(self) -> float:
        """How far it lies on its right side of the threshold, as a logarithm. It is below 0 for a mistake."""
        above = math.log(max(self.score, 1e-9) / THRESHOLD)
        return -above if self.kind == GOOD else above


def share_flagged(tested: Sequence[Judged]) -> float:
    return sum(each.flagged for each in tested) / len(tested) if tested else math.nan


def counts_of(tested: Sequence[Judged]) -> tuple[np.ndarray, np.ndarray]:
    scores = np.array([each.score for each in tested])
    is_good = np.array([each.kind == GOOD for each in tested])
    return counts_by_rank(scores[is_good], scores[~is_good])


def draw_roc(figure: Figure, tested: Sequence[Judged], pixel_counts: np.ndarray) -> None:
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], color="0.8", linewidth=1)
    for name, counts in (("images", counts_of(tested)), ("pixels", tuple(pixel_counts))):
        area = area_under_roc(*counts)
        if not math.isnan(area):
            false_alarms, detections = roc_curve(*counts)
            axes.plot(100 * false_alarms, 100 * detections, label=f"{name}: AUROC {100 * area:.1f}")
    good = share_flagged([each for each in tested if each.kind == GOOD])
    found = share_flagged([each for each in tested if each.kind != GOOD])
    axes.plot(100 * good, 100 * found, "o", color="black", label="the threshold")
    axes.set(xlabel="False alarms, %", ylabel="Defects found, %", title="ROC curve", aspect="equal")
    axes.legend(loc="lower right", frameon=False)


def draw_scores(figure: Figure, tested: Sequence[Judged]) -> None:
    """Draw a row of dots for each kind."""
    from texturekit.report.figures import short

    kinds = sorted({each.kind for each in tested}, key=lambda kind: (kind != GOOD, kind))
    axes = figure.subplots()
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(tested))
    rows = np.array([kinds.index(each.kind) for each in tested]) + jitter
    colours = ["C3" if each.margin < 0 else "C0" for each in tested]
    axes.scatter([each.score for each in tested], rows, s=10, c=colours, alpha=0.7, linewidths=0)
    axes.axvline(THRESHOLD, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(kinds)), [short(kind) for kind in kinds])
    axes.invert_yaxis()
    axes.set(xlabel="Score; above 1 is defective", title="Each test image, with mistakes in red")


class Gallery(NamedTuple):
    """Scans an image again to show it, so that a result holds no pixels."""

    model: DefectModel
    request: Request

    def card(self, tested: Judged) -> Card:
        from texturekit.report.figures import Card, rgb_url

        try:
            url = rgb_url(self._beside_its_heat(tested), 2 * _SIDE + _GAP)
        except InputError:  # a result can outlive its images
            url = None
        return Card(url, source_name(tested.source, tested.row), f"{tested.kind}, score {tested.score:.2f}")

    def _beside_its_heat(self, tested: Judged) -> np.ndarray:
        from matplotlib import colormaps

        from texturekit.report.figures import displayable

        raster = open_for_scanning(tested.source, self.request)
        zoom = _SIDE / max(raster.shape)
        height, width = (max(round(side * zoom), 1) for side in raster.shape)
        image = cv2.resize(displayable(overview(raster, WHOLE_SIDE)), (width, height), interpolation=cv2.INTER_AREA)
        heat = self.model.anomaly_map(raster)
        cells = _resized_keeping_peaks(np.where(heat.valid, heat.cells, 0), (width, height))
        shades = np.interp(cells, [0, THRESHOLD, max(tested.score, _LEAST_TOP)], [0, 0.5, 1])
        coloured = colormaps[_COLOUR_SCALE](shades)[..., :3].astype(np.float32)
        if tested.source.defect_mask is not None:
            marked = _small_mask(tested.source.defect_mask, raster, (width, height))
            around = cv2.dilate(marked, np.ones((5, 5), np.uint8))
            coloured[cv2.dilate(around, np.ones((3, 3), np.uint8)) > around] = _OUTLINE
        return np.clip(np.hstack([image, np.ones((height, _GAP, 3), np.float32), coloured]), 0, 1)


def _resized_keeping_peaks(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize by the maximum, as a mean would hide a small defect in a large image."""
    reach = [math.ceil(old / new) for old, new in zip(values.shape, size[::-1], strict=True)]
    return cv2.resize(cv2.dilate(values, np.ones(reach, np.uint8)), size, interpolation=cv2.INTER_LINEAR)


def _small_mask(truth: Any, raster: Raster, size: tuple[int, int]) -> np.ndarray:
    """Shrink a mask, to 1 wherever any pixel is marked."""
    mask = Mask(truth, raster)
    height, width = raster.shape
    small = np.zeros(size[::-1], np.uint8)
    for rows in spans(height, WHOLE_SIDE):
        y, x = np.nonzero(mask.read((rows, slice(0, width))))
        small[(y + rows.start) * size[1] // height, x * size[0] // width] = 1
    return small


def page_parts(tested: Sequence[Judged], pixel_counts: np.ndarray, gallery: Gallery) -> dict[str, Any]:
    """Return the charts and the galleries that the page's template takes."""
    from matplotlib import colormaps, colors

    from texturekit.report.figures import drawing, svg_url

    with drawing(4, 4) as figure:
        draw_roc(figure, tested, pixel_counts)
        roc = svg_url(figure)
    with drawing(6, max(4, 0.25 * len({each.kind for each in tested}))) as figure:
        draw_scores(figure, tested)
        scores = svg_url(figure)
    worst_first = sorted(tested, key=lambda each: each.margin)
    found = [each for each in worst_first if each.kind != GOOD and each.flagged]
    groups = {
        "Worst misses": [each for each in worst_first if each.kind != GOOD and not each.flagged],
        "Worst false alarms": [each for each in worst_first if each.kind == GOOD and each.flagged],
        "Found, from the faintest to the clearest": found,
    }
    galleries = []
    for heading, members in groups.items():
        step = max(len(members) / _SHOWN, 1) if members is found else 1
        shown = [members[int(index * step)] for index in range(min(len(members), _SHOWN))]
        galleries.append((heading, list(ordered_map(gallery.card, shown)), len(members)))
    scale = [colors.to_hex(colour) for colour in colormaps[_COLOUR_SCALE](np.linspace(0, 1, 9))]
    return {"roc": roc, "scores": scores, "galleries": galleries, "scale": scale}


def area_under_roc(good: np.ndarray, defective: np.ndarray) -> float:
    """Return the chance that a defective one outscores a good one, with a tie as a half; NaN if a kind is missing."""
    if not good.any() or not defective.any():
        return math.nan
    false_alarms, detections = roc_curve(good, defective)
    return float(np.trapezoid(detections, false_alarms))


def counts_by_level(heat: np.ndarray) -> np.ndarray:
    """Count the values by level. Levels are equal steps of heat / (1 + heat), which keeps the order and has no top."""
    return np.bincount((heat / (1 + heat) * (N_LEVELS - 1)).astype(np.intp), minlength=N_LEVELS)
