"""Convolve a box of a volume with separable kernels, one axis after another.

Taps that sum to zero weigh the differences from the centre voxel, not the voxels themselves, so they give exactly 0 on
a flat region. A voxel's response has the same bits whichever box it is computed in.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit.image.filters.lanes import LANES, weigh_differences, weigh_values
from texturekit.image.filters.padding import TILE_RADII, read_slice
from texturekit.image.filters.spec import PADDINGS
from texturekit.image.grid import Box, box_shape

_TILE_ROWS = 48  # with the columns, few enough for the slices in a kernel's reach to stay in the processor's cache
_TILE_COLUMNS = 512
_LINE = 8  # float64 numbers in a cache line
_SHARED = -1  # as a count of taps: the pass is the same as the last kernel's
_SUM, _MAX, _MAX_SIZE = range(3)
_POOLINGS = {"sum": _SUM, "max": _MAX, "max size": _MAX_SIZE}
_ROUNDING = 1e-9  # taps whose sum is below this share of their size are meant to sum to zero


class Separable(NamedTuple):
    """Separable kernels whose responses are pooled into one, and then divided by `divisor`.

    For each kernel and axis, `shifts` and `weights` hold the taps, `counts` says how many there are, and `balanced`
    whether they sum to zero.
    """

    shifts: np.ndarray
    weights: np.ndarray
    balanced: np.ndarray
    counts: np.ndarray
    pooling: int
    divisor: float
    radii: tuple[int, int, int]


def separable(kernels: Sequence[Sequence[np.ndarray]], divisor: float = 1.0, pooling: str = "sum") -> Separable:
    """Prepare kernels for `convolve`. Each is an odd number of taps for each of the last array axes.

    `pooling` is "sum", "max", or "max size" for the greatest absolute value.
    """
    kernels = sorted(kernels, key=lambda axes: axes[0].tolist())  # so that neighbours can share their first pass
    longest = max(len(taps) for axes in kernels for taps in axes)
    shifts = np.zeros((len(kernels), 3, longest), np.int64)
    weights = np.zeros(shifts.shape)
    weights[..., 0] = 1  # an axis that is not filtered has this one tap
    balanced = np.zeros((len(kernels), 3), bool)
    counts = np.ones((len(kernels), 3), np.int64)
    for number, axes in enumerate(kernels):
        for axis, taps in enumerate(axes, start=3 - len(axes)):
            centre = len(taps) // 2
            places = np.flatnonzero(taps)
            if abs(taps.sum()) < _ROUNDING * np.abs(taps).sum():
                balanced[number, axis] = True
                places = places[places != centre]
            shifts[number, axis, : len(places)] = centre - places  # a convolution reverses its kernel
            weights[number, axis, : len(places)] = taps[places]
            counts[number, axis] = len(places)
    for number in range(1, len(kernels)):
        if len(kernels[number]) == 3 and np.array_equal(kernels[number][0], kernels[number - 1][0]):
            counts[number, 0] = _SHARED
    radii = tuple(np.abs(shifts).max(axis=(0, 2)).tolist())
    return Separable(shifts, weights, balanced, counts, _POOLINGS[pooling], float(divisor), radii)


def convolve(volume: np.ndarray, kernels: Separable, box: Box, padding: str) -> np.ndarray:
    """Return the pooled response in a box of a volume."""
    response = np.empty(box_shape(box))
    corner = (box[0].start, box[1].start, box[2].start)
    _convolve(volume, corner, PADDINGS.index(padding), *kernels, response)
    return response


@kernel
def _convolve(
    volume: np.ndarray,
    corner: tuple[int, int, int],
    padding: int,
    shifts: np.ndarray,
    weights: np.ndarray,
    balanced: np.ndarray,
    counts: np.ndarray,
    pooling: int,
    divisor: float,
    radii: tuple[int, int, int],
    response: np.ndarray,
) -> None:
    """Fill the response of the box at `corner`, one tile at a time, and slice by slice in a tile.

    A ring holds the padded slices that are in the kernels' reach, so each is read once.
    """
    depth, height, width = response.shape
    rows = _tile_length(height, radii[1], signed(_TILE_ROWS))
    columns = _tile_length(width, radii[2], signed(_TILE_COLUMNS))
    padded_rows = rows + 2 * radii[1]
    pitch = _in_lines(columns + 2 * radii[2])
    area = padded_rows * pitch
    slots = 2 * radii[0] + 1
    # The last run of a pass may go past the end of its slice, and past the radius along x as well.
    ring = _aligned_zeros(slots * area + LANES)
    work = _aligned_zeros(4 * (area + pitch + LANES)).reshape(4, -1)
    offsets = np.empty(shifts.shape[2], np.int64)
    taps = (shifts, weights, balanced, counts)
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            first_row = corner[1] + top - radii[1]
            first_column = corner[2] + left - radii[2]
            for read in range(depth + slots - 1):
                slot = ring[read % slots * area :][:area].reshape(padded_rows, pitch)
                read_slice(volume, corner[0] + read - radii[0], first_row, first_column, padding, slot)
                z = read - (slots - 1)
                if z >= 0:
                    _convolve_slice(ring, (z + radii[0]) % slots, radii, rows, pitch, taps, pooling, offsets, work)
                    _write_slice(work[3], pitch, divisor, response[z], top, left, rows, columns)


@inner_kernel
def _tile_length(length: int, radius: int, least: int) -> int:
    count = max(length // max(least, TILE_RADII * radius), 1)
    return (length + count - 1) // count


@inner_kernel
def _in_lines(count: int) -> int:
    return count + -count % _LINE


@kernel
def _aligned_zeros(count: int) -> np.ndarray:
    """Return zeros that start on a cache line. A vector that straddles two lines takes twice as long to load."""
    zeros = np.zeros(count + _LINE)
    start = -signed(zeros.ctypes.data) // zeros.itemsize % _LINE
    return zeros[start : start + count]


@inner_kernel
def _convolve_slice(
    ring: np.ndarray,
    slot: int,
    radii: tuple[int, int, int],
    rows: int,
    pitch: int,
    taps: tuple,
    pooling: int,
    offsets: np.ndarray,
    work: np.ndarray,
) -> None:
    """Put the pooled response of the slice in `slot` into work[3], with its rows `pitch` apart.

    A slice is treated as one long row, so that vectors are full even in a narrow box. What this computes between the
    rows and after the last is not used.
    """
    shifts, weights, balanced, counts = taps
    area = (rows + 2 * radii[1]) * pitch
    slots = 2 * radii[0] + 1
    for k in range(len(shifts)):
        for axis in range(3):
            count = counts[k, axis]
            if count == _SHARED:
                continue
            for tap in range(count):
                shift = shifts[k, axis, tap]
                if axis == 0:
                    offsets[tap] = ((slot + shift) % slots - slot) * area
                else:
                    offsets[tap] = shift * pitch if axis == 1 else shift
            source = ring if axis == 0 else work[axis - 1]
            first = (slot * area, radii[1] * pitch, radii[2])[axis]
            out = work[3] if axis == 2 and k == 0 else work[axis]
            along = weights[k, axis, :count]
            length = area if axis == 0 else rows * pitch
            if balanced[k, axis]:
                for start in range(0, length, LANES // 2):
                    weigh_differences(source, first + start, offsets, along, out, start)
            else:
                for start in range(0, length, LANES):
                    weigh_values(source, first + start, offsets, along, out, start)
        pooled = work[3]
        if k == 0 and pooling == _MAX_SIZE:
            for i in range(rows * pitch):
                pooled[i] = abs(pooled[i])
        if k > 0:
            _pool(work[2, : rows * pitch], pooling, pooled)


@inner_kernel
def _pool(values: np.ndarray, pooling: int, pooled: np.ndarray) -> None:
    for i in range(len(values)):
        value = abs(values[i]) if pooling == _MAX_SIZE else values[i]
        greater = value if value > pooled[i] else pooled[i]
        pooled[i] = pooled[i] + value if pooling == _SUM else greater


@inner_kernel
def _write_slice(
    pooled: np.ndarray, pitch: int, divisor: float, out: np.ndarray, top: int, left: int, rows: int, columns: int
) -> None:
    count = unsigned(min(columns, out.shape[1] - left))
    for y in range(min(rows, len(out) - top)):
        row = pooled[y * pitch :]
        target = out[top + y, left:]
        if divisor == 1:  # a division takes as long as several taps
            for x in range(count):
                target[x] = row[x]
        else:
            for x in range(count):
                target[x] = row[x] / divisor
