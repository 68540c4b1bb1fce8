"""Rotation-invariant local binary patterns (Ojala et al., 2002), of signs and of magnitudes.

Each scale compares a pixel with eight points on a circle, on a copy blurred to suit the radius.
"""

import numpy as np

from texturekit._jit import kernel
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
    codes = np.empty(tile.levels.shape[2], np.uint32)
    _count(tile.levels, tile.weights, _PATTERN_OF_CODE, codes, shares)
    return shares


@kernel
def _count(
    levels: np.ndarray, weights: np.ndarray, patterns: np.ndarray, codes: np.ndarray, shares: np.ndarray
) -> None:
    height, width = levels.shape[1] - 2 * MARGIN, levels.shape[2] - 2 * MARGIN
    # Bilinear weights of a diagonal point on the circle.
    corner, side, tie = f32(0.5), f32(0.5**0.5 - 0.5), f32(TOLERANCE)
    for k in range(len(levels) - 1):
        step = 1 << k
        for y in range(height):
            above, here = levels[k, y + MARGIN - step], levels[k, y + MARGIN]
            below = levels[k, y + MARGIN + step]
            surround = levels[k + 2 if k + 2 < len(levels) else k + 1, y + MARGIN]
            for x in range(width):
                left, middle, right = at(x + MARGIN - step), at(x + MARGIN), at(x + MARGIN + step)
                centre = here[middle]
                e, n = here[right] - centre, above[middle] - centre
                w, s = here[left] - centre, below[middle] - centre
                ne = corner * (above[right] - centre) + side * (n + e)
                nw = corner * (above[left] - centre) + side * (n + w)
                sw = corner * (below[left] - centre) + side * (s + w)
                se = corner * (below[right] - centre) + side * (s + e)
                code = (e > tie) | (ne > tie) << 1 | (n > tie) << 2 | (nw > tie) << 3
                code |= (w > tie) << 4 | (sw > tie) << 5 | (s > tie) << 6 | (se > tie) << 7
                e, ne, n, nw, w, sw, s, se = (
                    abs(e),
                    abs(ne),
                    abs(n),
                    abs(nw),
                    abs(w),
                    abs(sw),
                    abs(s),
                    abs(se),
                )
                mean = (((e + w) + (n + s)) + ((ne + sw) + (nw + se))) * f32(0.125) + tie
                code |= (e > mean) << 8 | (ne > mean) << 9 | (n > mean) << 10 | (nw > mean) << 11
                code |= (w > mean) << 12 | (sw > mean) << 13 | (s > mean) << 14 | (se > mean) << 15
                codes[x] = code | (centre - surround[middle] > tie) << 16
            for x in range(width):
                first, weight = 40 * k + 10 * (codes[x] >> 16), weights[at(y * width + x)]
                shares[at(first + patterns[at(codes[x] & 255)])] += weight
                shares[at(first + 20 + patterns[at(codes[x] >> 8 & 255)])] += weight
    for i in range(shares.size):
        shares[i] = np.sqrt(shares[i])
