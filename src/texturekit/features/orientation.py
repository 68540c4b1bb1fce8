"""How orderly the edges' directions are, within square windows of several sizes."""

from math import sqrt

import numpy as np

from texturekit._jit import kernel
from texturekit.features.scalespace import FLAT, STEPS, Tile, at, f32

CELL = 4  # pixels; windows are squares of cells
WINDOWS = (4, 8, 16, 32, 64)

COLUMNS = tuple(
    f"step{step}_window{window}_{name}"
    for step in STEPS
    for window in WINDOWS
    if window >= CELL * step
    for name in ("parallel", "parallel_spread", "square")
)

_SUMS = 6  # area, slope, and the slope times the cosine and sine of twice and four times its direction


def measure(tile: Tile, jets: np.ndarray) -> np.ndarray:
    """`parallel` is 1 where a window's edges share one direction; `square` also admits right angles."""
    height, width = tile.picture.shape
    rows, columns = -(-height // CELL), -(-width // CELL)
    out = np.empty(len(COLUMNS))
    tables = np.zeros((len(STEPS), _SUMS, rows + 1, columns + 1))
    _tabulate(jets, tile.weights, width, np.zeros((_SUMS, CELL * columns), f32), tables)
    _pool(tables, np.empty(_SUMS), out)
    return out


@kernel
def _tabulate(
    jets: np.ndarray, weights: np.ndarray, width: int, band: np.ndarray, tables: np.ndarray
) -> None:
    """Summed-area tables over cells."""
    height = weights.size // width
    for k in range(len(jets)):
        for y in range(height):
            for x in range(width):
                i = at(y * width + x)
                dx, dy, weight = jets[k, 0, i], jets[k, 1, i], weights[i]
                steepness = dx * dx + dy * dy + FLAT
                slope, inverse = weight * sqrt(steepness), f32(1) / steepness
                cos, sin = (dx * dx - dy * dy) * inverse, f32(2) * dx * dy * inverse
                band[0, x] += weight
                band[1, x] += slope
                band[2, x] += slope * cos
                band[3, x] += slope * sin
                band[4, x] += slope * (cos * cos - sin * sin)
                band[5, x] += slope * f32(2) * cos * sin
            if y % CELL == CELL - 1 or y == height - 1:
                for j in range(_SUMS):
                    running = 0.0
                    for column in range(tables.shape[3] - 1):
                        cell = f32(0)
                        for x in range(CELL):
                            cell += band[j, at(CELL * column + x)]
                            band[j, at(CELL * column + x)] = 0
                        running += cell
                        right = at(column + 1)
                        tables[k, j, y // CELL + 1, right] = tables[k, j, y // CELL, right] + running


@kernel
def _pool(tables: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    rows, columns = tables.shape[2] - 1, tables.shape[3] - 1
    column = 0
    for k in range(len(tables)):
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
                    a, b, c, d = at(bottom - tall), at(bottom), at(right - wide), at(right)
                    for j in range(_SUMS):
                        sums[j] = (
                            tables[k, j, b, d] - tables[k, j, a, d] - tables[k, j, b, c] + tables[k, j, a, c]
                        )
                    area = sums[0]
                    if area > 1e-9:  # below this, the tables' rounding would pass for pixels
                        inverse = 1 / sums[1]
                        share = sqrt(sums[2] * sums[2] + sums[3] * sums[3]) * inverse
                        total += area
                        parallel += area * share
                        squared += area * share * share
                        square += area * sqrt(sums[4] * sums[4] + sums[5] * sums[5]) * inverse
            mean = parallel / total
            out[column], out[column + 1] = mean, sqrt(abs(squared / total - mean * mean))
            out[column + 2] = square / total
            column += 3
