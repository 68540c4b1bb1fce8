"""Convolve a box of a volume with separable kernels, one axis after another.

Each pass weighs the differences from the centre voxel, not the voxels themselves. So a kernel that sums to zero gives
exactly 0 on a flat region, and a large offset in the values costs no precision. A voxel's response has the same bits
whichever box it is computed in.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit.image.filters.padding import read_padded, tiles
from texturekit.image.grid import Box, box_shape, box_within

_GROUP = 4  # taps that one loop applies, so that the sum is loaded and stored less often
_RUN = 512  # voxels whose sums stay in the fastest cache while all the taps are applied
_TILE = (32, 32, 512)  # slices, rows and columns of a tile whose passes stay in the processor's cache
_SUM, _MAX, _MAX_SIZE = range(3)
_POOLINGS = {"sum": _SUM, "max": _MAX, "max size": _MAX_SIZE}
_ROUNDING = 1e-9  # taps whose sum is below this share of their size are meant to sum to zero


class Separable(NamedTuple):
    """Separable kernels whose responses are pooled into one, and then divided by `divisor`.

    For each kernel and axis, `shifts` and `weights` hold the taps beside the centre, and `totals` the sum of all taps.
    `counts` says how many taps there are, in whole groups.
    """

    shifts: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    counts: np.ndarray
    pooling: int
    divisor: float
    radii: tuple[int, ...]


def separable(kernels: Sequence[Sequence[np.ndarray]], divisor: float = 1.0, pooling: str = "sum") -> Separable:
    """Prepare kernels for `convolve`. Each is an odd number of taps for each of the last array axes.

    `pooling` is "sum", "max", or "max size" for the greatest absolute value.
    """
    longest = max(len(taps) for axes in kernels for taps in axes)
    shifts = np.zeros((len(kernels), 3, longest + _GROUP), np.int64)
    weights = np.zeros(shifts.shape)
    totals = np.ones((len(kernels), 3))
    counts = np.zeros((len(kernels), 3), np.int64)
    for number, axes in enumerate(kernels):
        for axis, taps in enumerate(axes, start=3 - len(axes)):
            centre = len(taps) // 2
            places = np.flatnonzero(taps)
            places = places[places != centre]
            shifts[number, axis, : len(places)] = centre - places  # a convolution reverses its kernel
            weights[number, axis, : len(places)] = taps[places]
            totals[number, axis] = taps.sum() if abs(taps.sum()) > _ROUNDING * np.abs(taps).sum() else 0.0
            counts[number, axis] = len(places) + -len(places) % _GROUP
    radii = tuple(np.abs(shifts).max(axis=(0, 2)).tolist())
    return Separable(shifts, weights, totals, counts, _POOLINGS[pooling], float(divisor), radii)


def convolve(volume: np.ndarray, kernels: Separable, box: Box, padding: str) -> np.ndarray:
    """Return the pooled response in a box of a volume."""
    response = np.empty(box_shape(box))
    for tile in tiles(box, kernels.radii, _TILE):
        block = read_padded(volume, tile, kernels.radii, padding)
        corner = tuple(span.start for span in box_within(box, tile))
        _convolve_block(block, *kernels, corner, response)
    return response


@kernel
def _convolve_block(
    block: np.ndarray,
    shifts: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
    pooling: int,
    divisor: float,
    radii: tuple[int, int, int],
    corner: tuple[int, int, int],
    response: np.ndarray,
) -> None:
    """Write the response of a padded block at `corner`, slice by slice.

    A slice is treated as one long row, so that the loops vectorise even in a narrow box. What this computes in the
    margins between the rows is not used.
    """
    depth, height, width = block.shape
    rows = height - 2 * radii[1]
    columns = width - 2 * radii[2]
    area = height * width
    length = rows * width - 2 * radii[2]
    voxels = block.reshape(-1)
    after_z = np.empty(area)
    after_y = np.empty(rows * width)
    after_x = np.empty(length)
    pooled = np.empty(length)
    for z in range(depth - 2 * radii[0]):
        for k in range(len(shifts)):
            taps = (shifts[k], weights[k], totals[k], counts[k])
            _pass(voxels, (z + radii[0]) * area, area, taps, signed(0), after_z)
            _pass(after_z, radii[1] * width, width, taps, signed(1), after_y)
            _pass(after_y, radii[2], signed(1), taps, signed(2), after_x if k else pooled)
            if k == 0 and pooling == _MAX_SIZE:
                for i in range(length):
                    pooled[i] = abs(pooled[i])
            if k > 0:
                _pool(after_x, pooling, pooled)
        for y in range(rows):
            source = pooled[y * width :]
            target = response[corner[0] + z, corner[1] + y, corner[2] :]
            for x in range(columns):
                target[x] = source[x] / divisor


@inner_kernel
def _pool(values: np.ndarray, pooling: int, pooled: np.ndarray) -> None:
    for i in range(len(values)):
        value = abs(values[i]) if pooling == _MAX_SIZE else values[i]
        greater = value if value > pooled[i] else pooled[i]
        pooled[i] = pooled[i] + value if pooling == _SUM else greater


@inner_kernel
def _pass(source: np.ndarray, first: int, stride: int, taps: tuple, axis: int, out: np.ndarray) -> None:
    """Convolve along the axis whose neighbours are `stride` apart. out[0] is the response at source[first]."""
    shifts, weights, totals, counts = taps
    total = totals[axis]
    for start in range(0, len(out), _RUN):
        run = unsigned(min(_RUN, len(out) - start))
        here = unsigned(first + start)
        to = unsigned(start)
        for i in range(run):
            out[to + i] = total * source[here + i]
        for tap in range(0, counts[axis], _GROUP):
            a = unsigned(first + start + stride * shifts[axis, tap])
            b = unsigned(first + start + stride * shifts[axis, tap + 1])
            c = unsigned(first + start + stride * shifts[axis, tap + 2])
            d = unsigned(first + start + stride * shifts[axis, tap + 3])
            weight_a = weights[axis, tap]
            weight_b = weights[axis, tap + 1]
            weight_c = weights[axis, tap + 2]
            weight_d = weights[axis, tap + 3]
            for i in range(run):
                centre = source[here + i]
                near = weight_a * (source[a + i] - centre) + weight_b * (source[b + i] - centre)
                far = weight_c * (source[c + i] - centre) + weight_d * (source[d + i] - centre)
                out[to + i] += near + far
