"""Where to put training windows on a painted image.

A stroke is one polygon, or one connected patch of a class in a label image. The image is cut into cells of a quarter
window, and each cell offers one of its pixels for each class, so that a thin stroke counts like a broad one.
"""

import logging
from math import ceil, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit.image.tiling import strips
from texturekit.io.labels.regions import Labels
from texturekit.io.rasters import Raster

log = logging.getLogger("texturekit")

MOST_CLASSES = 100  # a label image with more has been blurred by a soft brush or by compression
MOST_PER_CLASS = 400  # windows overlap, so more would slow training and add little
_MOST_CELLS = 2**24  # past this, cells grow, so that memory does not
_STRIP_VALUES = 2**22  # a strip's ids then take 32 MB at most
_BROAD = 0.5  # a stroke that can cover this much of a window is an area, and may be drawn right up to its border
_INTERIOR = 0.9  # of the most that an area covers of any window; windows that it covers less reach over its border


class Places(NamedTuple):
    """An entry for each training window."""

    middles: np.ndarray  # (window, 2): row and column
    classes: np.ndarray  # numbers, or names
    strokes: np.ndarray


class _Offers(NamedTuple):
    """An entry for each cell and each id that is painted in it."""

    middles: np.ndarray  # (offer, 2): the pixel that it offers
    ids: np.ndarray
    counts: np.ndarray  # how many of the cell's pixels have this id

    def take(self, chosen: np.ndarray) -> "_Offers":
        return _Offers(self.middles[chosen], self.ids[chosen], self.counts[chosen])


def choose_places(raster: Raster, labels: Labels, window: int, rng: np.random.Generator) -> Places:
    """Return up to `MOST_PER_CLASS` painted pixels of each class, shared evenly among its strokes."""
    height, width = raster.shape
    cell = max(window // 4, ceil(sqrt(height * width / _MOST_CELLS)))
    offers, painted_ids = _read_offers(raster, labels, cell, rng)
    class_of = {number: _class_name(number, labels) for number in painted_ids}
    if not class_of:
        raise InputError("nothing is painted: the label image is 0 everywhere over the image")
    usable = {class_of[number] for number in np.unique(offers.ids).tolist() if number in class_of}
    check_classes_remain(set(class_of.values()).union(labels.elsewhere) - usable)
    if len(usable) < 2:
        raise InputError(f"only the class {usable.pop()} is painted; paint at least two, each in a value of its own")

    middles, classes, strokes = [], [], []
    for name in sorted(usable):
        own = offers.take(np.isin(offers.ids, [number for number in class_of if class_of[number] == name]))
        cells = own.middles // cell
        cells -= cells.min(axis=0)
        own_strokes = own.ids if labels.names else _connected_strokes(cells)
        own_strokes = np.unique(own_strokes, return_inverse=True)[1]
        inside = np.flatnonzero(_is_interior(cells, own.counts / cell**2, own_strokes, window / cell))
        chosen = inside[_in_turns(own_strokes[inside], rng)[:MOST_PER_CLASS]]
        middles.append(own.middles[chosen])
        classes += [name] * len(chosen)
        strokes += [(name, stroke) for stroke in own_strokes[chosen].tolist()]
    numbers = {stroke: number for number, stroke in enumerate(dict.fromkeys(strokes))}
    return Places(np.concatenate(middles).astype(np.int64), np.array(classes), np.array([numbers[s] for s in strokes]))


def check_classes_remain(lost: set) -> None:
    if lost:
        raise InputError(
            f"no window can be measured for the painted class {listed(sorted(map(str, lost)))}: "
            "it lies off the image, or where too few pixels count; paint it elsewhere, or leave it out"
        )


def _class_name(number: int, labels: Labels) -> int | str:
    if labels.names:
        return labels.names[number]
    return f"#{number:06x}" if labels.in_colour else number


def _read_offers(raster: Raster, labels: Labels, cell: int, rng: np.random.Generator) -> tuple[_Offers, set[int]]:
    """Return the offers where the image has data, and the ids that are painted anywhere."""
    height, width = raster.shape
    white = 0xFFFFFF if labels.in_colour else 255
    n_white = n_painted = 0
    painted_ids = set(labels.names)
    ranks = rng.permutation(cell * cell)
    parts = []
    cells_a_strip = max(_STRIP_VALUES // (width * max(len(raster.channels.numbers), 1) * cell), 1)
    for strip in strips(raster.shape, cells_a_strip * cell):
        ids = labels.read(strip.box).astype(np.int64)
        offers = _offers_in(ids, cell, ranks)
        if not len(offers.ids):
            continue
        n_painted += int(offers.counts.sum())
        n_white += int(offers.counts[offers.ids == white].sum())
        painted_ids.update(np.unique(offers.ids).tolist())
        if not labels.names and len(painted_ids - {white}) > MOST_CLASSES:
            raise InputError(
                f"the label image has at least {len(painted_ids)} different values, past the limit of {MOST_CLASSES}; "
                "paint with a hard brush on an empty layer, and save it as PNG or TIFF"
            )
        valid = raster.read(strip.box).valid
        if valid is not None:
            offers = _offers_in(ids * valid, cell, ranks)
        offers.middles[:, 0] += strip.box[0].start
        parts.append(offers)
    if not labels.names and n_painted == height * width and n_white > n_painted / 2:
        log.warning("the label image is mostly white, so white counts as not painted")
        painted_ids.remove(white)
    parts = parts or [offers]
    return _Offers(*map(np.concatenate, zip(*parts, strict=True))), painted_ids


def _offers_in(ids: np.ndarray, cell: int, ranks: np.ndarray) -> _Offers:
    most = np.count_nonzero(ids)
    offers = _Offers(np.empty((most, 2), np.int32), np.empty(most, np.int64), np.empty(most, np.int32))
    count = _find_offers(ids, cell, ranks, *offers) if most else 0
    return offers.take(np.arange(count))


@kernel
def _find_offers(
    ids: np.ndarray, cell: int, ranks: np.ndarray, middles: np.ndarray, found_ids: np.ndarray, counts: np.ndarray
) -> int:
    """Pick one pixel of each id in each cell, and return how many were picked.

    In each cell, each id offers its pixel of lowest rank. The ranks shift from cell to cell, so no grid shows.
    """
    height, width = ids.shape
    lowest = np.empty(cell * cell, np.int64)
    n_found = shift = 0
    for top in range(0, height, cell):
        for left in range(0, width, cell):
            first = n_found
            shift = ranks[shift]
            for y in range(top, min(top + cell, height)):
                for x in range(left, min(left + cell, width)):
                    if not ids[y, x]:
                        continue
                    offer = first
                    while offer < n_found and found_ids[offer] != ids[y, x]:
                        offer += 1
                    if offer == n_found:
                        found_ids[offer] = ids[y, x]
                        counts[offer] = 0
                        lowest[offer - first] = ranks.size
                        n_found += 1
                    counts[offer] += 1
                    rank = ranks[(y - top) * cell + x - left] - shift
                    rank += ranks.size if rank < 0 else 0
                    if rank < lowest[offer - first]:
                        lowest[offer - first] = rank
                        middles[offer, 0] = y
                        middles[offer, 1] = x
    return n_found


def _connected_strokes(cells: np.ndarray) -> np.ndarray:
    """Return a number for each cell, which touching cells share."""
    marks = np.zeros(cells.max(axis=0) + 1, np.uint8)
    marks[tuple(cells.T)] = 1
    return np.asarray(cv2.connectedComponents(marks)[1])[tuple(cells.T)]


def _is_interior(cells: np.ndarray, shares: np.ndarray, strokes: np.ndarray, window_cells: float) -> np.ndarray:
    """Return whether each offer is well inside its stroke.

    All of a thin stroke is, as it keeps clear of other classes.
    """
    painted = np.zeros(cells.max(axis=0) + 1, np.float32)
    np.add.at(painted, tuple(cells.T), shares)
    side = int(window_cells) // 2 * 2 + 1  # the cells that a window about any pixel of the middle one can touch
    covered = cv2.blur(painted, (side, side), borderType=cv2.BORDER_CONSTANT)[tuple(cells.T)]
    most_covered = np.zeros(strokes.max() + 1, np.float32)
    np.maximum.at(most_covered, strokes, covered)
    return (most_covered[strokes] < _BROAD) | (covered >= _INTERIOR * most_covered[strokes])


def _in_turns(strokes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random order of positions in which the strokes take turns."""
    shuffled = rng.permutation(len(strokes))
    by_stroke = shuffled[np.argsort(strokes[shuffled], kind="stable")]
    turns = np.empty(len(strokes), np.int64)
    turns[by_stroke] = np.arange(len(strokes)) - np.searchsorted(strokes[by_stroke], strokes[by_stroke])
    return shuffled[np.argsort(turns[shuffled], kind="stable")]
