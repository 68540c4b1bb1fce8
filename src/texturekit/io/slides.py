"""Tell a microscope slide from other images, its tissue from its blank glass, and how to read it at a spacing.

The slide is shrunk to cells of about 8 µm. A cell is blank if it is featureless and has the background's colour.
Only wide patches of blank cells are glass, so fat cells and the lumens of glands stay part of the tissue. In doubt,
a place is tissue.
"""

import logging
import math
import os
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map
from texturekit.image.grid import Box, part_mapping, take_mapped, whole_box
from texturekit.image.image import in_any_band
from texturekit.image.tiling import tiles
from texturekit.io.images.failures import naming
from texturekit.io.images.opening import is_path
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import Raster, open_raster
from texturekit.io.sources import MaskValue

log = logging.getLogger("texturekit")

GLASS_NOTICE = "on a slide, blank glass is not measured; give --mask to choose the pixels yourself"

_LEAST_PIXELS = 2**18  # a smaller file is a cutting, and is not worth opening twice
_LEAST_UNEVEN_STEP = 4  # a step that is not whole cuts one pixel in each step, which from here on blurs little
_CELL_MICROMETRES = 8  # about one nucleus, so that tissue is never featureless
_CELL_PIXELS = 16  # the same at the usual 20× magnification, for a slide that gives no pixel size
_MOST_CELLS = 2**22
_BLOCK = 2048  # the side of the pixels that are shrunk at once
_LEAST_GLASS = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (17, 17))  # in cells: wider than a fat cell
_NEIGHBOURS = np.ones((3, 3), np.uint8)

# Bright field, as shares of white.
_LIT = 1 / 3  # the median cell of a fluorescence slide is darker
_LEAST_BRIGHTNESS = 0.7  # of glass, in each colour
_PADDING = 0.99  # scanners fill what they did not scan with white, which is brighter than glass
_MOST_TINT = 0.05  # between the colours of glass
_MOST_RIPPLE = 0.016  # between neighbouring cells of glass: JPEG's blocks give up to 4 levels in 255
_MOST_SHADING = 0.03  # across the glass, from uneven light

# Fluorescence, as shares of a channel's brightest cells.
_MOST_BACKGROUND = 0.2
_LEAST_SIGNAL = 0.02


def is_slide(item: Any, raster: Raster) -> bool:
    """Return whether an opened file is a slide scanner's."""
    if not (raster.is_tiff and is_path(item) and len(raster.shape) == 2 and math.prod(raster.shape) >= _LEAST_PIXELS):
        return False
    from texturekit.io.images.tiff_boxes import holds_slide

    return os.path.isfile(item) and holds_slide(os.fspath(item))


class Scaling(NamedTuple):
    """How to read an image at a spacing: from which level, and how many of its pixels to average, down and across.

    Steps of 1 take the level as it is. With no `steps`, it is interpolated.
    """

    level: int = 0
    steps: tuple[float, ...] | None = None


def choose_scaling(item: Any, raster: Raster, spacing: tuple[float, ...] | None) -> Scaling:
    """Choose the coarsest level that serves for `spacing`, and how to go the rest of the way."""
    if spacing is None or raster.grid.spacing is None or raster.rules.stored_values:
        return Scaling()
    from texturekit.image.resampling import averaging_steps, resampled_spacing

    scale = np.divide(resampled_spacing(raster.grid.spacing, spacing), raster.grid.spacing)
    level = raster.coarsest_level(scale.tolist())
    steps = [averaging_steps((scale * shape / raster.shape).tolist()) for shape in raster.levels]
    if steps[level] == (1, 1) and len(steps) > 1:
        return Scaling(level, steps[level])
    if not is_slide(item, raster):
        return Scaling(level)
    while level and _blurs(steps[level]):
        level -= 1
    return Scaling(level, steps[level])


def _blurs(steps: tuple[float, ...] | None) -> bool:
    """Return whether many pixels would be shared between two new ones, which blurs what a finer level keeps sharp."""
    return steps is None or any(step % 1 and step < _LEAST_UNEVEN_STEP for step in steps)


def hides_glass(item: Any, raster: Raster) -> bool:
    """Return whether an image's blank glass is left out, if the user does not choose its pixels."""
    return not raster.rules.stored_values and is_slide(item, raster)


def open_tissue(item: Any, reading: Reading, mask: Any = None, mask_value: MaskValue = None) -> Raster:
    """Open a flat image with its mask. A slide that has none is masked by its tissue, and a notice says so."""
    raster = open_raster(item, reading, mask, mask_value)
    with naming(raster.name):
        if mask is None and hides_glass(item, raster):
            raster.mask = partial(tissue_in, tissue_cells(item), raster.shape)
            log.warning(GLASS_NOTICE)
    return raster


def tissue_cells(path: str | os.PathLike[str]) -> np.ndarray:
    """Return a small picture of a slide, in which tissue is True. All its channels are looked at.

    Refuse a slide that has no tissue.
    """
    status = os.stat(path)
    cells = _tissue_cells(os.path.abspath(path), (status.st_mtime_ns, status.st_ctime_ns, status.st_size))
    if not cells.any():
        raise InputError("this slide shows only blank glass; give --mask to measure it all the same")
    return cells


def tissue_in(cells: np.ndarray, shape: tuple[int, ...], box: Box) -> np.ndarray:
    """Return which pixels are tissue, in a box of a level that has this shape."""
    mapping = part_mapping(whole_box(shape), np.divide(cells.shape, shape).tolist())
    return take_mapped(cells.__getitem__, cells.shape, mapping, box)


@lru_cache(maxsize=8)  # a job can open a slide several times. The stamp notices a changed file
def _tissue_cells(path: str, stamp: tuple[int, ...]) -> np.ndarray:
    raster = Raster(path, Reading())
    cells = _shrunk(raster)
    dtype = raster.read((slice(0, 1), slice(0, 1))).pixels.dtype
    cells /= np.iinfo(dtype).max if dtype.kind == "u" else max(cells.max(), 1)
    scanned = in_any_band(cells != 0)  # scanners leave out empty tiles, which are read as black
    is_bright = raster.channels.kind != "bands" and scanned.any() and np.median(cells[scanned]) > _LIT
    blank = _blank_bright_field(cells) if is_bright else _blank_fluorescence(cells, scanned)
    blank |= cv2.dilate((~scanned).view(np.uint8), _NEIGHBOURS) > 0
    return cv2.morphologyEx(blank.view(np.uint8), cv2.MORPH_OPEN, _LEAST_GLASS) == 0


def _shrunk(raster: Raster) -> np.ndarray:
    """Return the mean of each channel in each cell, from the coarsest level that resolves the cells."""
    spacing = raster.grid.spacing
    side = _CELL_MICROMETRES / spacing[0] if spacing else _CELL_PIXELS
    side = min(max(side, math.sqrt(math.prod(raster.shape) / _MOST_CELLS), 1), min(raster.shape))
    level = raster.coarsest_level((side, side))
    shape = raster.levels[level]
    step = max(round(side * shape[0] / raster.shape[0]), 1)
    count = 3 if raster.channels.kind == "rgb" else max(len(raster.channels.numbers), 1)
    cells = np.empty((shape[0] // step, shape[1] // step, count), np.float32)

    def fill(block: Box) -> None:
        box = tuple(slice(span.start * step, span.stop * step) for span in block)
        pixels = np.atleast_3d(raster.read(box, level).numbers)
        size = cells[block].shape[1::-1]
        cells[block] = np.nan_to_num(np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)))

    list(ordered_map(fill, [tile.core for tile in tiles(cells.shape[:2], max(_BLOCK // step, 1))]))
    return cells


def _ripple(channel: np.ndarray) -> np.ndarray:
    """Return the range of values about each cell."""
    return cv2.morphologyEx(np.ascontiguousarray(channel), cv2.MORPH_GRADIENT, _NEIGHBOURS)


def _blank_bright_field(cells: np.ndarray) -> np.ndarray:
    """Mark the cells that are featureless, colourless, and as bright as the brightest such cells."""
    darkest = cells.min(axis=-1)
    plain = (darkest > _LEAST_BRIGHTNESS) & (cells.max(axis=-1) - darkest < _MOST_TINT)
    unsaturated = darkest[plain & (_ripple(darkest) < _MOST_RIPPLE) & (darkest < _PADDING)]
    glass = np.percentile(unsaturated, 90) if unsaturated.size else 1
    featureless = _ripple(np.minimum(darkest, glass)) < _MOST_RIPPLE  # the step from glass to padding is no feature
    return plain & featureless & (darkest > glass - _MOST_SHADING)


def _blank_fluorescence(cells: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    """Mark the cells that no channel lifts above its background. If no channel has a dark background, mark none."""
    blank = np.ones(scanned.shape, bool)
    has_background = False
    for channel in np.moveaxis(cells, -1, 0) if scanned.any() else ():
        floor, top = np.percentile(channel[scanned], [5, 99.9])
        noise = np.median(_ripple(channel)[scanned & (channel <= floor)])
        limit = floor + max(_LEAST_SIGNAL * (top - floor), 2 * noise)
        blank &= channel <= limit
        has_background |= bool(limit <= _MOST_BACKGROUND * top)
    return blank & has_background
