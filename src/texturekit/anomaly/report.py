"""The page and the charts of a defect detector's scores, and the ROC curves behind them."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import spans
from texturekit.anomaly.model import THRESHOLD, DefectModel
from texturekit.anomaly.outlines import find_defects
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

    from texturekit.report.gallery import Card

_NEAREST = 24  # pictures of right answers next to the threshold, which a small move turns into mistakes
_FOUND = 12  # pictures of defects, from the faintest that was found to the clearest
_MAP_SIDE = 128  # the most cells a side that the page draws outlines from
_FINEST_STEP = 0.1  # of an outline, in those cells
_MOST_OUTLINES = 100  # on one picture, from the highest score
_TOP_LEVEL = 255  # of a map in the page: the level that stands for the part's score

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
    def path(self) -> str:
        return source_name(self.source, self.row)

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

    kinds = _kinds(tested)
    axes = figure.subplots()
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(tested))
    rows = np.array([kinds.index(each.kind) for each in tested]) + jitter
    colours = ["C3" if each.margin < 0 else "C0" for each in tested]
    axes.scatter([each.score for each in tested], rows, s=10, c=colours, alpha=0.7, linewidths=0)
    axes.axvline(THRESHOLD, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(kinds)), [short(kind, 20) for kind in kinds])
    axes.invert_yaxis()
    axes.set_xlabel("Score; above 1 is defective")
    figure.suptitle("Each test image, with mistakes in red")


class PartView(NamedTuple):
    """All that the page needs of a detector to draw on a part. Each array covers the whole part."""

    picture: np.ndarray  # RGB in 0 to 1
    anomaly_map: np.ndarray  # of any size, in the units of the score, which is its peak. Invalid places are 0
    true_mask: np.ndarray | None  # of the picture's size
    outlines: Sequence[np.ndarray]  # its defects' polygons, with x and y as shares of the width and the height


def view_part(model: DefectModel, request: Request, source: Source) -> PartView:
    """Scan a part again to show it, so that a result holds no pixels."""
    from texturekit.report.figures import displayable
    from texturekit.report.gallery import PICTURE_SIDE

    raster = open_for_scanning(source, request)
    zoom = min(PICTURE_SIDE / max(raster.shape), 1)
    height, width = (max(round(side * zoom), 1) for side in raster.shape)
    picture = cv2.resize(displayable(overview(raster, WHOLE_SIDE)), (width, height), interpolation=cv2.INTER_AREA)
    anomalies = model.anomaly_map(raster)
    mask = None if source.defect_mask is None else _small_mask(source.defect_mask, raster, (width, height))
    outlines = [defect.polygon / raster.shape[::-1] for defect in find_defects(anomalies, raster, THRESHOLD)]
    return PartView(picture, np.where(anomalies.valid, anomalies.cells, 0), mask, outlines[:_MOST_OUTLINES])


def _small_mask(truth: Any, raster: Raster, size: tuple[int, int]) -> np.ndarray:
    """Shrink a mask, to 1 wherever any pixel is marked."""
    mask = Mask(truth, raster)
    height, width = raster.shape
    small = np.zeros(size[::-1], np.uint8)
    for rows in spans(height, WHOLE_SIDE):
        y, x = np.nonzero(mask.read((rows, slice(0, width))))
        small[(y + rows.start) * size[1] // height, x * size[0] // width] = 1
    return small


def page_parts(
    tested: Sequence[Judged], pixel_counts: np.ndarray, view_of: Callable[[Source], PartView]
) -> dict[str, Any]:
    """Return the values that defects.html shows: the charts, every part's score, and pictures of some."""
    from texturekit.report.figures import drawing, svg_url
    from texturekit.report.gallery import captions_of

    parts = sorted(tested, key=lambda each: each.score)
    kinds = _kinds(parts)
    cards, overlays = _pictures(parts, view_of)
    data = {
        "threshold": THRESHOLD,
        "good": GOOD,
        "kinds": kinds,
        "parts": [[each.path, kinds.index(each.kind), each.score] for each in parts],
        "overlays": overlays,
    }
    with drawing(4, 4) as figure:
        draw_roc(figure, tested, pixel_counts)
        roc = svg_url(figure)
    with drawing(4.4, max(4, 0.25 * len(kinds))) as figure:
        draw_scores(figure, tested)
        scores = svg_url(figure)
    return {"roc": roc, "scores": scores, "cards": cards, "captions": captions_of(cards), "data": data}


def _kinds(tested: Sequence[Judged]) -> list[str]:
    return sorted({each.kind for each in tested}, key=lambda kind: (kind != GOOD, kind))


def _worth_a_picture(parts: Sequence[Judged]) -> list[int]:
    """Return positions in `parts`: some defects found, the mistakes from the worst, and then the near misses."""
    from texturekit.report.gallery import MOST_PICTURES

    worst_first = sorted(range(len(parts)), key=lambda position: parts[position].margin)
    wrong = [position for position in worst_first if parts[position].margin < 0]
    right = worst_first[len(wrong) :]
    found = [position for position in right if parts[position].kind != GOOD]
    spread = found[:: max(math.ceil(len(found) / _FOUND), 1)]
    return list(dict.fromkeys([*spread, *wrong[:MOST_PICTURES], *right[:_NEAREST]]))


def _pictures(
    parts: Sequence[Judged], view_of: Callable[[Source], PartView]
) -> tuple[list[Card], list[dict[str, Any]]]:
    """Return the cards that the page has room for, and what it draws over each."""
    from texturekit.report.figures import rgb_url
    from texturekit.report.gallery import PICTURE_SIDE, Card, cards_that_fit

    overlays = {}

    def make(position: int) -> Card:
        part = parts[position]
        try:
            view = view_of(part.source)
        except InputError:  # a result can outlive its images
            return Card(None, part.path)
        overlays[position] = {"part": position, **_overlay(view)}
        return Card(rgb_url(view.picture, PICTURE_SIDE), part.path, f"{part.kind}, score {part.score:.2f}")

    chosen = _worth_a_picture(parts)
    cards = zip(chosen, cards_that_fit(make, chosen), strict=False)
    pictured = {position: card for position, card in cards if card.image}
    return list(pictured.values()), [overlays[position] for position in pictured]


def _overlay(view: PartView) -> dict[str, Any]:
    """Return a part's anomaly map as a byte for each cell, and its defects and its true mask as SVG paths."""
    cells = _shrunk_keeping_peaks(view.anomaly_map)
    levels = np.rint(_TOP_LEVEL * cells / (cells.max() or 1)).astype(np.uint8)
    return {
        "size": view.picture.shape[1::-1],
        "rows": levels.shape[0],
        "columns": levels.shape[1],
        "levels": base64.b64encode(levels.tobytes()).decode(),
        "defects": "".join(_svg_polygon(outline * levels.shape[::-1]) for outline in view.outlines),
        "truth": "" if view.true_mask is None else _svg_outline(view.true_mask),
    }


def _shrunk_keeping_peaks(values: np.ndarray) -> np.ndarray:
    """Shrink a map by the maximum, as a mean would hide a small defect in a large image."""
    for axis, length in enumerate(values.shape):
        count = min(length, _MAP_SIDE)
        values = np.maximum.reduceat(values, np.arange(count) * length // count, axis)
    return values


def _svg_polygon(corners: np.ndarray) -> str:
    """Return an SVG path of a polygon in a map's cells, without the steps that are too small to see."""
    kept = cv2.approxPolyDP(corners.astype(np.float32), _FINEST_STEP, closed=True)
    return "M" + " ".join(f"{place:.2f}" for place in (kept if len(kept) > 2 else corners).ravel()) + "Z"


def _svg_outline(mask: np.ndarray) -> str:
    """Return an SVG path through the pixels just outside a mask, so that it hides none of a thin defect."""
    grown = cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(grown, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return "".join("M" + " ".join(map(str, (contour.ravel() + 0.5).tolist())) + "Z" for contour in contours)


def area_under_roc(good: np.ndarray, defective: np.ndarray) -> float:
    """Return the chance that a defective one outscores a good one, with a tie as a half; NaN if a kind is missing."""
    if not good.any() or not defective.any():
        return math.nan
    false_alarms, detections = roc_curve(good, defective)
    return float(np.trapezoid(detections, false_alarms))


def counts_by_level(heat: np.ndarray) -> np.ndarray:
    """Count the values by level. Levels are equal steps of heat / (1 + heat), which keeps the order and has no top."""
    return np.bincount((heat / (1 + heat) * (N_LEVELS - 1)).astype(np.intp), minlength=N_LEVELS)
