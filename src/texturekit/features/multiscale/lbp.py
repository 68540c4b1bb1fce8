"""Rotation-invariant uniform local binary patterns [1]_, of signs and of magnitudes (completed LBP [2]_).

Each scale compares a pixel with eight points on a circle, on a copy blurred to suit the radius.

References
----------
.. [1] T. Ojala, M. Pietikäinen and T. Mäenpää, "Multiresolution Gray-Scale and Rotation Invariant Texture
   Classification with Local Binary Patterns", IEEE TPAMI 24(7), 2002.
.. [2] Z. Guo, L. Zhang and D. Zhang, "A Completed Modeling of Local Binary Pattern Operator for Texture
   Classification", IEEE Transactions on Image Processing 19(6), 2010.
"""

from collections.abc import Sequence

import numpy as np

from texturekit._core.jit import lean_kernel, unsigned
from texturekit.features.multiscale.scalespace import MARGIN, STEPS, ScaleSpace, f32, scale_space
from texturekit.features.multiscale.tiling import Stack, Workspace, mean_over_tiles
from texturekit.image.image import Image

# In standard deviations of the tile. A smaller difference is a tie, whatever rounding made of it.
TOLERANCE = 1e-3

_MIXED = 9  # patterns 0 to 8 are the length of the circle's one arc of set bits; this one has several arcs
_N_PATTERNS = 10
_PATTERNS = {
    "arc0": "none of the 8 points",
    **{f"arc{length}": f"one arc of {length} of the 8 points" for length in range(1, 8)},
    "arc8": "all 8 points",
    "mixed": "several arcs of points",
}
_KINDS = {"sign": "brighter", "magnitude": "strongly different"}
COLUMNS = {
    f"lbp_r{radius}_{kind}_{centre}_{pattern}": f"the share of {centre} pixels with {points} {radius} px away {how}"
    for radius in STEPS
    for kind, how in _KINDS.items()
    for centre in ("dark", "bright")
    for pattern, points in _PATTERNS.items()
}


def _pattern(bits: int) -> int:
    """Return the length of the one arc of set bits in a circle of eight, or `_MIXED`."""
    turned = bits >> 1 | (bits & 1) << 7
    return bits.bit_count() if (bits ^ turned).bit_count() <= 2 else _MIXED


# What a code's two halves add to its place in the joint histogram, whose axes are centre, sign and magnitude.
_MAGNITUDE_BINS = np.array([_pattern(bits) for bits in range(256)], np.uint8)
_SIGN_BINS = np.concatenate([_MAGNITUDE_BINS, _MAGNITUDE_BINS + _N_PATTERNS]) * _N_PATTERNS


def measure(images: Sequence[Image]) -> np.ndarray:
    """Return the square root of each pattern's share of the pixels, for each image."""

    def measure_stack(stack: Stack, workspace: Workspace) -> np.ndarray:
        return patterns(scale_space(stack, workspace), workspace)

    return mean_over_tiles(images, measure_stack, len(COLUMNS))


def patterns(space: ScaleSpace, workspace: Workspace) -> np.ndarray:
    n_tiles, _, width = space.planes.shape
    shares = np.zeros((n_tiles, len(STEPS), len(_KINDS), 2, _N_PATTERNS))
    codes = workspace.array(space.weights.shape[1]).view(np.uint32)
    joint = np.zeros(2 * _N_PATTERNS**2)
    _count(space.levels, MARGIN, space.weights, _SIGN_BINS, _MAGNITUDE_BINS, np.zeros(width, f32), codes, joint, shares)
    return np.sqrt(shares).reshape(n_tiles, -1)


@lean_kernel
def _count(
    levels: np.ndarray,
    margin: int,
    weights: np.ndarray,
    sign_bins: np.ndarray,
    magnitude_bins: np.ndarray,
    column_sums: np.ndarray,
    codes: np.ndarray,
    joint: np.ndarray,
    shares: np.ndarray,
) -> None:
    """With d = point − centre, a sign's bit is d > 0. A magnitude's is |d| > the tile's mean |d| along the axes.

    Counting is the slow step, as it cannot be vectorised. So each pixel is counted once, in the `joint` histogram of
    its centre and both its patterns, and the shares are that histogram's marginals.
    """
    n_tiles, n_scales = levels.shape[0], levels.shape[1]
    height = levels.shape[2] - 2 * margin
    width = len(column_sums)
    # The bilinear weights of a diagonal point on the circle.
    corner = f32(0.5)
    side = f32(0.5**0.5 - 0.5)
    tie = f32(TOLERANCE)
    for job in range(n_tiles * n_scales):
        tile, k = divmod(job, n_scales)
        level = levels[tile, k]
        step = 1 << k
        left, middle, right = unsigned(margin - step), unsigned(margin), unsigned(margin + step)

        for y in range(height):
            above, here, below = unsigned(y + margin - step), unsigned(y + margin), unsigned(y + margin + step)
            start = unsigned(y * width)
            for x in range(unsigned(width)):
                centre = level[here, middle + x]
                across = abs(level[here, left + x] - centre) + abs(level[here, right + x] - centre)
                down = abs(level[above, middle + x] - centre) + abs(level[below, middle + x] - centre)
                column_sums[x] += weights[tile, start + x] * (across + down)
        total = 0.0
        for x in range(width):
            total += column_sums[x]
            column_sums[x] = 0
        threshold = f32(total / 4) + tie

        for y in range(height):
            above, here, below = unsigned(y + margin - step), unsigned(y + margin), unsigned(y + margin + step)
            start = unsigned(y * width)
            for x in range(unsigned(width)):
                centre = level[here, middle + x]
                e = level[here, right + x] - centre
                n = level[above, middle + x] - centre
                w = level[here, left + x] - centre
                s = level[below, middle + x] - centre
                ne = corner * (level[above, right + x] - centre) + side * (n + e)
                nw = corner * (level[above, left + x] - centre) + side * (n + w)
                sw = corner * (level[below, left + x] - centre) + side * (s + w)
                se = corner * (level[below, right + x] - centre) + side * (s + e)
                # The signs end in bits 0 to 7, the centre in bit 8, and the magnitudes in bits 16 to 23.
                code = np.uint32(centre > tie)
                for difference in (e, ne, n, nw, w, sw, s, se):
                    code = np.uint32(code << 1 | (difference > tie) | (abs(difference) > threshold) << 16)
                codes[start + x] = code

        for i in range(codes.size):
            code = codes[i]
            joint[unsigned(sign_bins[code & 511] + magnitude_bins[code >> 16])] += weights[tile, i]

        position = 0
        for bright in range(2):
            for sign in range(_N_PATTERNS):
                for magnitude in range(_N_PATTERNS):
                    shares[tile, k, 0, bright, sign] += joint[position]
                    shares[tile, k, 1, bright, magnitude] += joint[position]
                    joint[position] = 0
                    position += 1
