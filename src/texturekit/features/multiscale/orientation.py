"""How orderly the edges' directions are, within square windows of several sizes."""

from math import sqrt

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale.scalespace import FLAT, JET_STEPS, ScaleSpace, f32

CELL = 4  # pixels; windows are squares of cells
WINDOWS = (4, 8, 16, 32, 64)

_POOLED = [
    (step, window, name)
    for step in JET_STEPS
    for window in WINDOWS
    if window >= CELL * step
    for name in ("parallel", "parallel_spread", "square")
]
# A small tile holds too few large windows to show how they differ.
_KEPT = np.flatnonzero([window <= 16 or name != "parallel_spread" for _, window, name in _POOLED])
COLUMNS = tuple("step{}_window{}_{}".format(*_POOLED[i]) for i in _KEPT)

_SUMS = 6  # area, slope, and the slope times the cosine and sine of twice and four times its direction


def measure(space: ScaleSpace, jets: np.ndarray) -> np.ndarray:
    """`parallel` is 1 where a window's edges share one direction; `square` also admits right angles."""
    n_tiles, height, width = space.pixels.shape[:3]
    rows, columns = -(-height // CELL), -(-width // CELL)
    out = np.empty((n_tiles, len(_POOLED)))
    tables = np.zeros((n_tiles, len(JET_STEPS), _SUMS, rows + 1, columns + 1))
    _tabulate(jets, FLAT, space.weights, height, width, np.zeros((_SUMS, CELL * columns), f32), tables)
    _pool(tables, np.empty(_SUMS), out.reshape(-1))
    return out[:, _KEPT]


@kernel
def _tabulate(
    jets: np.ndarray,
    flat: np.float32,
    weights: np.ndarray,
    height: int,
    width: int,
    band: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Summed-area tables over cells."""
    for t in range(len(jets)):
        for k in range(jets.shape[1]):
            table, row = tables[t, k], 0
            for y in range(height):
                for x in range(width):
                    i = unsigned(y * width + x)
                    dx, dy, weight = jets[t, k, 0, i], jets[t, k, 1, i], weights[t, i]
                    steepness = dx * dx + dy * dy + flat
                    slope, inverse = weight * sqrt(steepness), f32(1) / steepness
                    cos, sin = (dx * dx - dy * dy) * inverse, f32(2) * dx * dy * inverse
                    band[0, x] += weight
                    band[1, x] += slope
                    band[2, x] += slope * cos
                    band[3, x] += slope * sin
                    band[4, x] += slope * (cos * cos - sin * sin)
                    band[5, x] += slope * f32(2) * cos * sin
                if y + 1 < CELL * (row + 1) and y + 1 < height:
                    continue
                for j in range(len(band)):
                    running = 0.0
                    for column in range(table.shape[2] - 1):
                        cell = 0.0
                        for x in range(CELL):
                            cell += band[j, unsigned(CELL * column + x)]
                            band[j, unsigned(CELL * column + x)] = 0
                        running += cell
                        table[j, unsigned(row + 1), unsigned(column + 1)] = (
                            table[j, unsigned(row), unsigned(column + 1)] + running
                        )
                row += 1


@kernel
def _pool(tables: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    n_tiles, scales, _, rows, columns = tables.shape
    rows, columns, place = rows - 1, columns - 1, 0
    for job in range(n_tiles * scales):
        t, k = divmod(job, scales)
        table = tables[t, k]
        for size in range(k, len(WINDOWS)):
            cells = 1 << size
            tall, wide = cells if cells < rows else rows, cells if cells < columns else columns
            stride = (cells + 1) >> 1
            total = parallel = squared = square = 0.0
            # The last window of a row or column ends at the border, so that none of the tile is left out.
            for y in range(tall, rows + stride, stride):
                bottom = y if y < rows else rows
                for x in range(wide, columns + stride, stride):
                    right = x if x < columns else columns
                    a, b, c, d = unsigned(bottom - tall), unsigned(bottom), unsigned(right - wide), unsigned(right)
                    for j in range(_SUMS):
                        sums[j] = table[j, b, d] - table[j, a, d] - table[j, b, c] + table[j, a, c]
                    area = sums[0]
                    if area > 1e-9:  # below this, the table's rounding would pass for pixels
                        inverse = 1 / sums[1]
                        share = sqrt(sums[2] * sums[2] + sums[3] * sums[3]) * inverse
                        total += area
                        parallel += area * share
                        squared += area * share * share
                        square += area * sqrt(sums[4] * sums[4] + sums[5] * sums[5]) * inverse
            mean = parallel / total
            out[place], out[place + 1] = mean, sqrt(abs(squared / total - mean * mean))
            out[place + 2] = square / total
            place += 3
