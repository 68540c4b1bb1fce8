"""Rotation-invariant local binary patterns (Ojala et al., 2002), of signs and of magnitudes.

Each scale compares a pixel with eight points on a circle, on a copy blurred to suit the radius.
"""

import numpy as np

from texturekit._jit import kernel, summing_kernel
from texturekit.features.scalespace import MARGIN, STEPS, Tile, at, f32, mean_over_tiles
from texturekit.image.picture import Picture

# In standard deviations of the tile. A smaller difference is a tie, whatever rounding made of it.
TOLERANCE = 1e-3

_PATTERNS = (*(f"arc{ones}" for ones in range(9)), "mixed")
COLUMNS = tuple(
    f"lbp_r{step}_{kind}_{centre}_{pattern}"
    for step in STEPS
    for kind in ("sign", "magnitude")
    for centre in ("dark", "bright")
    for pattern in _PATTERNS
)


def _pattern(code: int) -> int:
    """The length of a code's one arc of set bits, or 9 if it has several."""
    changes = code ^ (code >> 1 | (code & 1) << 7)
    return code.bit_count() if changes.bit_count() <= 2 else 9


_PATTERN_OF_CODE = np.array([_pattern(code) for code in range(256)], np.uint8)


def measure(picture: Picture) -> np.ndarray:
    """The square root of each pattern's share of the pixels."""
    return mean_over_tiles(picture, measure_tile)


def measure_tile(tile: Tile) -> np.ndarray:
    shares = np.zeros(len(COLUMNS))
    thresholds = np.empty(len(STEPS), f32)
    _mean_differences(tile.levels, tile.weights, thresholds)
    codes = np.empty(tile.levels.shape[2], np.uint32)
    _count(tile.levels, tile.weights, thresholds, _PATTERN_OF_CODE, codes, shares)
    return shares


@summing_kernel
def _mean_differences(levels: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """At each scale, the mean absolute difference between a pixel and its four nearest points."""
    height, width = levels.shape[1] - 2 * MARGIN, levels.shape[2] - 2 * MARGIN
    for k in range(len(out)):
        step, total = 1 << k, 0.0
        for y in range(MARGIN, MARGIN + height):
            row = f32(0)
            for x in range(MARGIN, MARGIN + width):
                centre = levels[k, y, at(x)]
                across = abs(levels[k, y, at(x - step)] - centre) + abs(levels[k, y, at(x + step)] - centre)
                down = abs(levels[k, y - step, at(x)] - centre) + abs(levels[k, y + step, at(x)] - centre)
                row += weights[at((y - MARGIN) * width + x - MARGIN)] * (across + down)
            total += row
        out[k] = total / 4


@kernel
def _count(
    levels: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    patterns: np.ndarray,
    codes: np.ndarray,
    shares: np.ndarray,
) -> None:
    height, width = levels.shape[1] - 2 * MARGIN, levels.shape[2] - 2 * MARGIN
    # Bilinear weights of a diagonal point on the circle.
    corner, side, tie = f32(0.5), f32(0.5**0.5 - 0.5), f32(TOLERANCE)
    for k in range(len(thresholds)):
        step, mean = 1 << k, thresholds[k] + tie
        for y in range(height):
            above, here, below = y + MARGIN - step, y + MARGIN, y + MARGIN + step
            for x in range(width):
                left, middle, right = at(x + MARGIN - step), at(x + MARGIN), at(x + MARGIN + step)
                centre = levels[k, here, middle]
                e, n = levels[k, here, right] - centre, levels[k, above, middle] - centre
                w, s = levels[k, here, left] - centre, levels[k, below, middle] - centre
                ne = corner * (levels[k, above, right] - centre) + side * (n + e)
                nw = corner * (levels[k, above, left] - centre) + side * (n + w)
                sw = corner * (levels[k, below, left] - centre) + side * (s + w)
                se = corner * (levels[k, below, right] - centre) + side * (s + e)
                code = int(centre > tie)
                for difference in (e, ne, n, nw, w, sw, s, se):
                    code = np.uint32(code << 1 | (difference > tie) | (abs(difference) > mean) << 16)
                codes[x] = code
            for x in range(width):
                first, weight = 40 * k + 10 * (codes[x] >> 8 & 1), weights[at(y * width + x)]
                shares[at(first + patterns[at(codes[x] & 255)])] += weight
                shares[at(first + 20 + patterns[at(codes[x] >> 16)])] += weight
    for i in range(shares.size):
        shares[i] = np.sqrt(shares[i])
