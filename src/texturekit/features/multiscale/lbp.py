"""Rotation-invariant local binary patterns (Ojala et al., 2002), of signs and of magnitudes.

Each scale compares a pixel with eight points on a circle, on a copy blurred to suit the radius.
"""

from collections.abc import Sequence

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale.scalespace import MARGIN, STEPS, ScaleSpace, f32, scale_space
from texturekit.features.multiscale.tiling import mean_over_tiles
from texturekit.image.image import Image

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


def measure(pictures: Sequence[Image]) -> np.ndarray:
    """The square root of each pattern's share of the pixels."""
    return mean_over_tiles(pictures, lambda stack: patterns(scale_space(stack)), len(COLUMNS))


def patterns(space: ScaleSpace) -> np.ndarray:
    n_tiles, _, _, padded_width = space.levels.shape
    width = padded_width - 2 * MARGIN
    shares = np.zeros((n_tiles, len(STEPS), len(COLUMNS) // len(STEPS)))
    sums, codes = np.zeros(width, f32), np.empty(width, np.uint32)
    _count(space.levels, MARGIN, space.weights, _PATTERN_OF_CODE, sums, codes, shares)
    return np.sqrt(shares).reshape(n_tiles, -1)


@kernel
def _count(
    levels: np.ndarray,
    margin: int,
    weights: np.ndarray,
    pattern_of: np.ndarray,
    sums: np.ndarray,
    codes: np.ndarray,
    shares: np.ndarray,
) -> None:
    """A magnitude's bit is set where a difference exceeds the tile's mean one along rows and columns."""
    n_tiles, scales = levels.shape[0], levels.shape[1]
    height, width = levels.shape[2] - 2 * margin, len(codes)
    corner, side = f32(0.5), f32(0.5**0.5 - 0.5)  # bilinear weights of a diagonal point on the circle
    tie = f32(TOLERANCE)
    for job in range(n_tiles * scales):
        t, k = divmod(job, scales)
        level, counts, step = levels[t, k], shares[t, k], 1 << k
        for y in range(height):
            above, here, below = unsigned(y + margin - step), unsigned(y + margin), unsigned(y + margin + step)
            for x in range(width):
                left, middle, right = unsigned(x + margin - step), unsigned(x + margin), unsigned(x + margin + step)
                centre = level[here, middle]
                across = abs(level[here, left] - centre) + abs(level[here, right] - centre)
                down = abs(level[above, middle] - centre) + abs(level[below, middle] - centre)
                sums[x] += weights[t, unsigned(y * width + x)] * (across + down)
        total = 0.0
        for x in range(width):
            total += sums[x]
            sums[x] = 0
        mean = f32(total / 4) + tie
        for y in range(height):
            above, here, below = unsigned(y + margin - step), unsigned(y + margin), unsigned(y + margin + step)
            for x in range(width):
                left, middle, right = unsigned(x + margin - step), unsigned(x + margin), unsigned(x + margin + step)
                centre = level[here, middle]
                e, n = level[here, right] - centre, level[above, middle] - centre
                w, s = level[here, left] - centre, level[below, middle] - centre
                ne = corner * (level[above, right] - centre) + side * (n + e)
                nw = corner * (level[above, left] - centre) + side * (n + w)
                sw = corner * (level[below, left] - centre) + side * (s + w)
                se = corner * (level[below, right] - centre) + side * (s + e)
                # Signs end in bits 0 to 7, the centre in bit 8, and magnitudes in bits 16 to 23.
                code = np.uint32(centre > tie)
                for difference in (e, ne, n, nw, w, sw, s, se):
                    code = np.uint32(code << 1 | (difference > tie) | (abs(difference) > mean) << 16)
                codes[x] = code
            for x in range(width):
                code, weight = codes[x], weights[t, unsigned(y * width + x)]
                first = 10 * (code >> 8 & 1)
                counts[unsigned(first + pattern_of[unsigned(code & 255)])] += weight
                counts[unsigned(first + 20 + pattern_of[unsigned(code >> 16)])] += weight
