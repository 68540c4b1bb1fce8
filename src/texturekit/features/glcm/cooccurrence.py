"""Grey-level co-occurrence counts of images and volumes."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.docstrings import shared_parameters
from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit._core.parallel import job_count, ordered_map, spans, using_jobs
from texturekit.features.glcm.counts import tally
from texturekit.features.glcm.offsets import PLANE, VOLUME, Offsets, resolve_offsets
from texturekit.image.image import THREAD_PIXELS, Image
from texturekit.image.levels import Levels, Range, Real, choose_levels, quantise_framed
from texturekit.io.images.reading import Reading
from texturekit.io.labels.masks import load_mask
from texturekit.io.rasters import load_image

MAX_CELLS = 2**28  # 1 GB of counters
_STRIP_PIXELS = 2**22  # bounds the scratch memory, and keeps 32-bit counters far from overflow
_READINGS = {False: Reading(), True: Reading(volume=True)}

PAIR_PARAMETERS = """
image : array_like, Pillow image or path
    A grey or RGB image. Of an image with separate bands, pass one band.
levels : int, default 64
    The number of grey levels. A value v has level ``floor(levels * (v - low) / (high - low))``.
value_range : (float, float), optional
    The low and high of that formula. By default, they are the least and greatest valid value.
offsets : array_like of int, optional
    Steps of (row, column), or (slice, row, column). The default is 0°, 45°, 90° and 135°, or the 13 directions
    of a volume.
distances : list of int, optional
    Repeat the offsets at each of these multiples.
symmetric : bool, default True
    Count each pair both ways.
mask : array_like or path, optional
    A pair counts when both its pixels are finite, and not 0 in the mask.
volume : bool, default False
    Take an array of three axes as slices, rows and columns.
"""


@shared_parameters(PAIR_PARAMETERS)
def cooccurrence(
    image: ArrayLike,
    *,
    levels: int = 64,
    value_range: Range | None = None,
    offsets: ArrayLike | None = None,
    distances: Sequence[int] | None = None,
    symmetric: bool = True,
    mask: ArrayLike | None = None,
    volume: bool = False,
    jobs: int | None = None,
) -> np.ndarray:
    """Count how often each grey level lies one offset away from each other level.

    These are the grey-level co-occurrence matrices of Haralick et al. [1]_.

    Returns
    -------
    numpy.ndarray of shape (offsets, levels, levels)
        At ``[k, i, j]``, the number of pixels of level i whose neighbour at offset k has level j.

    See Also
    --------
    haralick : The statistics of these matrices.

    References
    ----------
    .. [1] R. M. Haralick, K. Shanmugam and I. Dinstein, "Textural Features for Image Classification", IEEE
       Transactions on Systems, Man, and Cybernetics 3(6), 1973.

    Examples
    --------
    >>> image = [[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]]
    >>> cooccurrence(image, levels=4, offsets=[(0, 1)])[0]
    array([[4, 2, 1, 0],
           [2, 4, 0, 0],
           [1, 0, 6, 1],
           [0, 0, 1, 2]])
    """
    grey = load_grey(image, mask, volume)
    steps = resolve_offsets(offsets, distances, default_offsets(grey))
    with using_jobs(jobs):
        return count_pairs(grey, choose_levels(grey, levels, value_range), steps, symmetric).astype(np.int64)


def load_grey(image: Any, mask: Any, volume: bool) -> Image:
    """Return what a user passed as one grey image."""
    loaded = load_image(image, _READINGS[bool(volume)])
    if loaded.channels.kind == "bands":
        raise InputError(
            f"the image has {loaded.channels.describe()}; pass one of them, or use extract, which measures each"
        )
    return loaded.grey if mask is None else loaded.within(load_mask(mask, loaded)).grey


def default_offsets(grey: Image) -> Offsets:
    return VOLUME if grey.pixels.ndim == 3 else PLANE


def count_pairs(grey: Image, levels: Levels, offsets: Offsets, symmetric: bool) -> np.ndarray:
    """Return a co-occurrence matrix for each offset."""
    counts = pair_tables(grey, levels, offsets, folded=False)[:, 1:, 1:]
    return counts + counts.swapaxes(1, 2) if symmetric else counts.copy()


def pair_tables(grey: Image, levels: Levels, offsets: Offsets, folded: bool) -> np.ndarray:
    """Return the tables of `tally`, whose row and column 0 hold the pairs that have an invalid pixel.

    A large image is counted in strips, on threads.
    """
    if len(offsets) * levels.number**2 > MAX_CELLS:
        raise InputError(f"the matrices would pass the limit of {MAX_CELLS:,} cells; use fewer levels or offsets")
    size = grey.pixels.size
    length = len(grey.pixels)
    if size < 2 * THREAD_PIXELS:
        return _count_strip(grey, levels, offsets, folded, slice(0, length))
    n_strips = max(min(job_count(), size // THREAD_PIXELS), -(-size // _STRIP_PIXELS))
    strips = spans(length, -(-length // n_strips))
    counted = ordered_map(partial(_count_strip, grey, levels, offsets, folded), strips)
    total = next(counted).astype(np.int64)
    for counts in counted:
        total += counts
    return total


class _Steps(NamedTuple):
    shape: tuple[int, ...]  # of three axes: a flat image's rows are slices of one row
    reach: np.ndarray  # the longest step along each axis
    steps: np.ndarray  # each offset, as a step along the framed array


@lru_cache(maxsize=4096)
def _steps(shape: tuple[int, ...], offsets: Offsets) -> _Steps:
    if len(shape) == 2:
        shape = (shape[0], 1, shape[1])
        offsets = tuple((row, 0, column) for row, column in offsets)
    # A step as long as the image already finds no pair.
    clipped = [[max(-n, min(n, part)) for part, n in zip(step, shape, strict=True)] for step in offsets]
    reach = [max(map(abs, parts)) for parts in zip(*clipped, strict=True)]
    height = shape[1] + reach[1]
    width = shape[2] + reach[2]
    return _Steps(shape, np.array(reach), np.array([(z * height + y) * width + x for z, y, x in clipped]))


def _count_strip(grey: Image, levels: Levels, offsets: Offsets, folded: bool, strip: slice) -> np.ndarray:
    """Count the pairs whose first pixel lies in a strip of the first axis."""
    shape, reach, steps = _steps(grey.pixels.shape, offsets)
    values = grey.numbers.reshape(shape)
    valid = None if grey.valid is None else grey.valid.reshape(shape)
    tables = np.zeros((len(offsets), levels.number + 1, levels.number + 1), np.uint32)
    _count(values, valid, *levels, strip.start, strip.stop, reach, steps, bool(folded), tables)
    return tables


@kernel
def _count(
    values: np.ndarray,
    valid: np.ndarray | None,
    number: int,
    low: Real,
    scale: Real,
    guard: Real,
    start: int,
    stop: int,
    reach: np.ndarray,
    steps: np.ndarray,
    folded: bool,
    tables: np.ndarray,
) -> None:
    """Frame the slices from `start` to `stop`, with those within reach of them, and tally their pairs."""
    margin = reach[0] + 1  # in slices; a step along the other axes can cross into one more
    height = values.shape[1] + reach[1]
    width = values.shape[2] + reach[2]
    framed = np.empty((stop - start + 2 * margin, height, width), np.uint16)
    quantise_framed(values, valid, number, low, scale, guard, start - margin, framed)
    margin_size = margin * height * width
    tally(framed.reshape(-1), margin_size, framed.size - margin_size, steps, folded, tables)
