"""The outline of each defect: a hill of the anomaly map, cut at half its height and sharpened by the pixels under it.

A strong defect warms its surroundings, so the area over the threshold would be far too large.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from texturekit.anomaly.energies import CELL
from texturekit.anomaly.scanning import WHOLE_SIDE, AnomalyMap
from texturekit.image.grid import Box, box_shape, clipped_box
from texturekit.image.image import Image
from texturekit.io.rasters import Raster

_HALF = 0.5  # of a peak's height over the background. A blurred edge lies where it has half its height
_SURROUND = 3  # cells round a hill, which show what the sound surface is like
_GRAIN = 1.0  # pixels: the deviation of the Gaussian that calms the noise, and still keeps a thin crack
_EXTREME = 95  # the percentile of a hill's pixels that stands for the flaw's own brightness
_LEAST_CONTRAST = 2.0  # of that, in deviations of the surround. Noise gives 1.6, and so does a change of texture
_GAP = 5  # pixels. Pieces of a flaw that are nearer than this are joined
_MOST_PIXELS = WHOLE_SIDE**2  # a larger hill is outlined by its cells, so that memory is bounded
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Defect:
    """One defect. Places are in pixels from the image's top left corner.

    Attributes
    ----------
    x, y, width, height : int
        Its box: it lies in ``image[y : y + height, x : x + width]``.
    area : int
        The number of pixels inside its polygon.
    score : float
        The heat of its hottest place.
    polygon : numpy.ndarray
        A row of x and y for each corner. It runs along the edges of pixels, and has no holes.
    """

    x: int
    y: int
    width: int
    height: int
    area: int
    score: float
    polygon: np.ndarray = field(repr=False)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Its x, y, width and height."""
        return self.x, self.y, self.width, self.height


class _Hill(NamedTuple):
    """The cells round a peak that are above `level`. They are marked in a box of cells that takes in the surround."""

    peak: float
    level: float
    box: Box
    marks: np.ndarray


def find_defects(anomalies: AnomalyMap, raster: Raster, threshold: float) -> list[Defect]:
    """Return the defects from the highest score. There is one at least if the map's peak is above `threshold`."""
    if anomalies.peak <= threshold:
        return []
    background = min(float(np.median(anomalies.cells[anomalies.valid])), threshold)
    heat = np.where(anomalies.valid, anomalies.cells, np.float32(min(background, 0)))
    return [_outlined(hill, heat, raster) for hill in _hills(heat, background, threshold)]


def _hills(heat: np.ndarray, background: float, threshold: float) -> Iterator[_Hill]:
    """Yield a hill for each peak over the threshold, from the highest, unless it is a shoulder of a higher one."""
    rows, columns = np.nonzero((heat > np.float64(threshold)) & (heat == cv2.dilate(heat, _NEIGHBOURS)))
    bordered = np.zeros(np.add(heat.shape, 2), np.uint8)  # OpenCV's flood needs a border, and stops at what is marked
    taken = bordered[1:-1, 1:-1]
    earlier, newest = 1, 2
    flags = 8 | cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY | newest << 8
    for index in np.argsort(-heat[rows, columns], kind="stable"):
        row, column = int(rows[index]), int(columns[index])
        if taken[row, column]:
            continue
        peak = float(heat[row, column])
        drop = _HALF * (peak - background)
        x, y, width, height = cv2.floodFill(heat, bordered, (column, row), (0,), (drop,), (math.inf,), flags)[3]
        down = slice(max(y - _SURROUND, 0), y + height + _SURROUND)
        across = slice(max(x - _SURROUND, 0), x + width + _SURROUND)
        box = clipped_box((down, across), heat.shape)
        marks = taken[box] == newest
        is_shoulder = (taken[box][_grown(marks)] == earlier).any()
        taken[box][marks] = earlier
        if not is_shoulder:
            yield _Hill(peak, peak - drop, box, marks)


def _grown(marks: np.ndarray) -> np.ndarray:
    return cv2.dilate(marks.view(np.uint8), _NEIGHBOURS).view(bool)


def _bridged(marks: np.ndarray) -> np.ndarray:
    """Add a cell wherever two touch only at a corner, so that a slanting line is one piece."""
    bridged = marks.copy()
    bridged[1:, :-1] |= marks[:-1, :-1] & marks[1:, 1:]
    bridged[1:, 1:] |= marks[:-1, 1:] & marks[1:, :-1]
    return bridged


def _outlined(hill: _Hill, heat: np.ndarray, raster: Raster) -> Defect:
    box = clipped_box(tuple(slice(span.start * CELL, span.stop * CELL) for span in hill.box), raster.shape)
    if math.prod(box_shape(box)) > _MOST_PIXELS:
        corners = CELL * _traced(_bridged(hill.marks), heat[hill.box])
    else:
        corners = _traced(*_pixels_of(hill, heat[hill.box], raster.read(box)))
    polygon = np.minimum(np.add(corners, (box[1].start, box[0].start)), raster.shape[::-1])
    x, y = polygon.min(axis=0).tolist()
    width, height = np.ptp(polygon, axis=0).tolist()
    area = round(cv2.contourArea(polygon.astype(np.int32)))
    return Defect(x, y, width, height, area, hill.peak, polygon)


def _pixels_of(hill: _Hill, cells: np.ndarray, image: Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels that are flawed, and a weight for each that says how surely it belongs to the hill."""
    height, width = image.shape

    def enlarged(values: np.ndarray, interpolation: int) -> np.ndarray:
        return cv2.resize(values, None, fx=CELL, fy=CELL, interpolation=interpolation)[:height, :width]

    valid = np.ones(image.shape, bool) if image.valid is None else image.valid
    heat = enlarged(cells, cv2.INTER_LINEAR)
    near = valid & enlarged(_grown(hill.marks).view(np.uint8), cv2.INTER_NEAREST).view(bool)
    warm = near & (heat >= min(hill.level, heat[near].max()))
    around = valid & ~near
    if not around.any():
        return warm, heat
    contrast = max(_contrasts(image, valid, around), key=lambda each: np.percentile(each[warm], _EXTREME))
    extreme = np.percentile(contrast[warm], _EXTREME)
    if extreme < _LEAST_CONTRAST:
        return warm, heat
    flawed = near & (contrast >= _HALF * extreme)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_GAP, _GAP))
    return valid & cv2.morphologyEx(flawed.view(np.uint8), cv2.MORPH_CLOSE, disc).view(bool), heat * warm


def _contrasts(image: Image, valid: np.ndarray, around: np.ndarray) -> Iterator[np.ndarray]:
    """Yield how much brighter, and then darker, each channel is than the pixels `around`, in their deviations."""
    for channel in np.moveaxis(np.atleast_3d(image.numbers), -1, 0):
        differences = np.where(valid, channel - np.median(channel[around]).astype(float), 0)
        smooth = cv2.GaussianBlur(differences, (0, 0), _GRAIN)
        contrast = smooth / max(smooth[around].std(), np.finfo(np.float32).tiny)
        yield contrast
        yield -contrast


def _traced(marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the corners of the connected piece of `marks` that has the most weight."""
    _, pieces = cv2.connectedComponents(marks.view(np.uint8), connectivity=4)
    totals = np.bincount(pieces[marks], weights[marks])
    piece = pieces == 1 + totals[1:].argmax()
    # OpenCV traces the centres of pixels. At twice the size, each of those lies beside one corner of a pixel.
    doubled = cv2.resize(piece.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    [contour], _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = (contour[:, 0] + 1) // 2
    return corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)]
