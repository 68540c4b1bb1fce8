"""A Lyapunov-like exponent: how fast nearby grey levels drift apart along the rows."""

import numpy as np

from texturekit._jit import kernel
from texturekit.image.levels import Levels, choose_levels, quantise
from texturekit.image.picture import Picture

_LEVELS = 256
_LEAST_GAP = 4
_LOGS = np.log(np.maximum(np.arange(_LEVELS), 1))


def lyapunov_exponent(grey: Picture) -> float:
    """The mean of ln(max(d1, 1) / d0) over the pixels that have a right-hand neighbour, on 256 levels.

    A pixel's partner is the latest pixel before it, in reading order and wrapping round, of the nearest
    level at least 4 away (the lower on a tie). d0 is the pair's distance, and d1 that of their neighbours.
    """
    binary = grey.pixels.dtype == bool
    levels = Levels(_LEVELS, 0.0, _LEVELS, 0.0) if binary else choose_levels(grey, _LEVELS)
    return _mean_divergence(quantise(grey, levels), _LOGS)


@kernel
def _mean_divergence(levels: np.ndarray, logs: np.ndarray) -> float:
    # What follows the latest pixel of each level.
    follower = np.full(_LEVELS + 1, _LEVELS, np.uint16)
    for row in levels:
        for x in range(row.size - 1):
            if row[x + 1] != _LEVELS:
                follower[row[x]] = row[x + 1]
    partner = np.full(_LEVELS + 1, _LEVELS, np.uint16)
    start_log = np.zeros(_LEVELS + 1)
    for level in range(_LEVELS):
        for gap in range(_LEAST_GAP, _LEVELS if follower[level] != _LEVELS else 0):
            below = level >= gap and follower[level - gap] != _LEVELS
            if below or (level + gap < _LEVELS and follower[level + gap] != _LEVELS):
                partner[level], start_log[level] = level - gap if below else level + gap, logs[gap]
                break
    total, count = 0.0, 0
    for row in levels:
        for x in range(row.size - 1):
            level, after = row[x], row[x + 1]
            if after != _LEVELS:
                if partner[level] != _LEVELS:
                    distance = abs(np.int64(after) - np.int64(follower[partner[level]]))
                    total += logs[np.uint64(distance)] - start_log[level]
                    count += 1
                follower[level] = after
    return total / count if count else 0.0
