"""A Lyapunov-like exponent: how fast nearby grey levels drift apart along the rows."""

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.image.image import Image
from texturekit.image.levels import Levels, choose_levels, quantise

_LEVELS = 256
_LEAST_GAP = 4  # levels; nearer pairs differ mostly by rounding
_UNIT = 2.0**-32  # logarithms are added as integers, which is quicker
_LOGS = np.rint(np.log(np.maximum(np.arange(_LEVELS + 1), 1)) / _UNIT).astype(np.int64)


def lyapunov_exponent(grey: Image) -> float:
    """The mean of ln(max(d1, 1) / d0) over the pixels that have a right-hand neighbour, on 256 levels.

    A pixel's partner is the latest pixel before it, in reading order and wrapping round, of the nearest
    level at least 4 away (the lower on a tie). d0 is the pair's distance, and d1 that of their neighbours.
    """
    binary = grey.pixels.dtype == bool
    levels = Levels(_LEVELS, 0.0, _LEVELS, 0.0) if binary else choose_levels(grey, _LEVELS)
    return _mean_divergence(quantise(grey, levels), _LOGS)


@kernel
def _mean_divergence(levels: np.ndarray, logs: np.ndarray) -> float:
    """The mean of ln d1 − ln d0. Level `_LEVELS` marks a pixel that does not count."""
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
