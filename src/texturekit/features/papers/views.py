"""The 104 features of one filtered view [1]_: Haralick's statistics, a fractal dimension and a Lyapunov exponent.

References
----------
.. [1] M. Blanco Valentín et al., "Texture Classification based on Spectral Analysis and Haralick Features", 2016.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.jit import kernel, unsigned
from texturekit._core.parallel import ordered_map
from texturekit.features.glcm.cooccurrence import pair_tables
from texturekit.features.glcm.haralick import with_mean_and_range
from texturekit.features.glcm.offsets import ANGLES, PLANE
from texturekit.features.glcm.statistics import HARALICK_NAMES, from_sums, matrix_sums
from texturekit.image.image import THREAD_PIXELS, Image
from texturekit.image.levels import Levels, Range, choose_levels, quantise
from texturekit.image.views import valid_mean

_DIRECTIONS = {
    **{str(angle): f"at {angle}°" for angle in ANGLES},
    "mean": "averaged over the directions",
    "range": "as its spread over the directions",
}

# The Lyapunov exponent
_LEVELS = 256
_LEAST_GAP = 4  # levels; nearer pairs differ mostly by rounding
_UNIT = 2.0**-32  # logarithms are added as integers, which is quicker
_LOGS = np.rint(np.log(np.maximum(np.arange(_LEVELS + 1), 1)) / _UNIT).astype(np.int64)


def view_columns(view: str, subject: str) -> list[Column]:
    statistics = [
        Column(f"{view}_{name}_{direction}", meaning=f"co-occurrence {name.replace('_', ' ')} of {subject}, {words}")
        for name in HARALICK_NAMES
        for direction, words in _DIRECTIONS.items()
    ]
    return [
        *statistics,
        Column(f"{view}_fractal_dimension", meaning=f"how fully the bright parts of {subject} fill it"),
        Column(f"{view}_lyapunov_exponent", meaning=f"how unpredictable the next pixel of {subject} is"),
    ]


def measure_view(images: Sequence[Image], q: float, levels: int, value_range: Range | None = None) -> np.ndarray:
    """Return a row of `view_columns` for each image, which the filter stage has filtered."""
    steps: tuple[Callable[[Image], Any], ...] = (
        lyapunov_exponent,
        partial(cooccurrence_sums, q=q, levels=levels, value_range=value_range),
        fractal_dimension,
    )

    def measure(image: Image) -> list[Any]:
        grey = image.grey
        if grey.pixels.size < THREAD_PIXELS:
            return [step(grey) for step in steps]
        return list(ordered_map(lambda step: step(grey), steps))

    exponents, sums, dimensions = zip(*map(measure, images), strict=True)
    return view_rows(sums, dimensions, exponents, q)


def cooccurrence_sums(grey: Image, q: float, levels: int, value_range: Range | None) -> np.ndarray:
    """Return the sums of the four directions' matrices, which in the paper are not symmetric."""
    tables = pair_tables(grey, choose_levels(grey, levels, value_range), PLANE, folded=False)
    return matrix_sums(tables, q, first=1)


def view_rows(
    sums: Sequence[np.ndarray], dimensions: Sequence[float], exponents: Sequence[float], q: float
) -> np.ndarray:
    """Assemble the images' rows. The formulas run once over all their sums, which spares small images a call each."""
    statistics = from_sums(np.hstack(sums), HARALICK_NAMES, q)
    by_direction = with_mean_and_range(statistics.reshape(-1, len(PLANE)))
    by_statistic = by_direction.reshape(len(HARALICK_NAMES), len(sums), -1)
    return np.hstack([*by_statistic, np.transpose([dimensions, exponents])])


def fractal_dimension(grey: Image) -> float:
    """Return the box-counting dimension: the slope of log(boxes with a pixel above the mean) on log(1 / box size).

    Sizes are the powers of two up to half the longer side. No pixel of a constant image is above its
    mean, so it counts as filled, or as empty (dimension 0) if it is black.
    """
    mean = valid_mean(grey)
    # A pixel that equals the mean must not pass it through rounding.
    threshold = mean + abs(mean) * max(grey.precision, 1e-12)
    whole = grey.pixels.dtype.kind in "bu"
    dimension = _box_slope(grey.numbers, grey.valid, math.floor(threshold) if whole else threshold)
    if math.isnan(dimension) and mean:
        dimension = _box_slope(grey.numbers, grey.valid, -1 if whole else -math.inf)
    return 0.0 if math.isnan(dimension) else dimension


@kernel
def _box_slope(values: np.ndarray, valid: np.ndarray | None, threshold: float) -> float:
    """−12 Σ (k − mean k) · log2(boxes of side 2^k) / (n (n² − 1)), over n sizes; NaN if no value is above."""
    marked: np.ndarray = np.empty(values.shape, np.uint8)
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            above = values[y, x] > threshold
            if valid is not None:
                above &= valid[y, x]
            marked[y, x] = above
    longer = max(marked.shape[0], marked.shape[1])
    sizes = 0
    total = 0.0
    moment = 0.0
    while sizes < 2 or 2 << sizes <= longer:
        if sizes:
            marked = _halved(marked)
        boxes = 0
        for box in marked.reshape(-1):
            boxes += box
        if not boxes:
            return np.nan
        total += math.log2(boxes)
        moment += sizes * math.log2(boxes)
        sizes += 1
    return (total * (sizes - 1) / 2 - moment) * 12 / (sizes * (sizes * sizes - 1))


@kernel
def _halved(marked: np.ndarray) -> np.ndarray:
    height, width = marked.shape
    out = np.empty(((height + 1) // 2, (width + 1) // 2), np.uint8)
    for y in range(len(out)):
        upper = marked[2 * y]
        lower = marked[min(2 * y + 1, height - 1)]
        row = out[y]
        for x in range(width // 2):
            row[x] = upper[2 * x] | upper[2 * x + 1] | lower[2 * x] | lower[2 * x + 1]
        if width % 2:
            row[-1] = upper[-1] | lower[-1]
    return out


def lyapunov_exponent(grey: Image) -> float:
    """Return a Lyapunov-like exponent: how fast nearby grey levels drift apart along the rows.

    It is the mean of ln(max(d1, 1) / d0) over the pixels that have a right-hand neighbour, on 256 levels.
    A pixel's partner is the latest pixel before it, in reading order and wrapping round, of the nearest
    level at least 4 away (the lower on a tie). d0 is the pair's distance, and d1 that of their neighbours.
    """
    binary = grey.pixels.dtype == bool
    levels = Levels(_LEVELS, 0.0, _LEVELS, 0.0) if binary else choose_levels(grey, _LEVELS)
    return _mean_divergence(quantise(grey, levels), _LOGS)


@kernel
def _mean_divergence(levels: np.ndarray, logs: np.ndarray) -> float:
    """Return the mean of ln d1 − ln d0. Level `_LEVELS` marks an invalid pixel."""
    height, width = levels.shape
    follower = np.full(_LEVELS + 1, _LEVELS, np.uint16)  # what follows the latest pixel of each level
    for y in range(height):
        for x in range(width - 1):
            if levels[y, x + 1] != _LEVELS:
                follower[levels[y, x]] = levels[y, x + 1]
    partner = np.full(_LEVELS + 1, _LEVELS, np.uint16)
    start_log = np.zeros(_LEVELS + 1, np.int64)
    for level in range(_LEVELS):
        for gap in range(_LEAST_GAP, _LEVELS if follower[level] != _LEVELS else 0):
            below = level >= gap and follower[level - gap] != _LEVELS
            if below or (level + gap < _LEVELS and follower[level + gap] != _LEVELS):
                partner[level] = level - gap if below else level + gap
                start_log[level] = logs[gap]
                break
    total = 0.0
    count = 0
    for y in range(height):
        in_row = 0
        for x in range(width - 1):
            own = levels[y, x]
            after = levels[y, x + 1]
            other = partner[own]
            if (after | other) < _LEVELS:
                in_row += logs[unsigned(abs(np.int64(after) - np.int64(follower[other])))] - start_log[own]
                count += 1
            if after != _LEVELS:
                follower[own] = after
        total += in_row
    return total * _UNIT / count if count else 0.0
