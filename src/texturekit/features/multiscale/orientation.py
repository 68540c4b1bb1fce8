"""How orderly the edges' directions are, within square windows of several sizes."""

from math import ceil, sqrt

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale.scalespace import DERIVATIVE_STEPS, FLAT, ScaleSpace, f32

CELL = 4  # pixels; windows are squares of cells
WINDOWS = (4, 8, 16, 32, 64)
_WIDEST_SPREAD = 16  # a small tile holds too few wider windows to show how they differ
_LEAST_AREA = 1e-9  # below this share of a tile, a table's rounding would pass for pixels

_STATISTICS = {
    "parallel": "how parallel the edges of {step} px are within {window} px",
    "parallel_spread": "how much places of {window} px differ in how parallel their edges of {step} px are",
    "square": "how parallel or square the edges of {step} px are within {window} px",
}
_POOLED = [
    (step, window, name)
    for step in DERIVATIVE_STEPS
    for window in WINDOWS
    if window >= CELL * step
    for name in _STATISTICS
]
_KEPT = np.flatnonzero([window <= _WIDEST_SPREAD or name != "parallel_spread" for _, window, name in _POOLED])
COLUMNS = {
    f"step{step}_window{window}_{name}": _STATISTICS[name].format(step=step, window=window)
    for step, window, name in (_POOLED[position] for position in _KEPT)
}

_AREA, _SLOPE, _COS2, _SIN2, _COS4, _SIN4 = range(6)
_N_SUMS = 6


def measure(space: ScaleSpace, derivatives: np.ndarray) -> np.ndarray:
    """`parallel` is 1 where a window's edges share one direction; `square` also admits right angles."""
    n_tiles, height, width = space.planes.shape
    n_rows = ceil(height / CELL)
    n_columns = ceil(width / CELL)
    tables = np.zeros((n_tiles, len(DERIVATIVE_STEPS), _N_SUMS, n_rows + 1, n_columns + 1))
    _tabulate(derivatives, FLAT, space.weights, height, width, np.zeros((_N_SUMS, CELL * n_columns), f32), tables)
    out = np.empty((n_tiles, len(_POOLED)))
    _pool(tables, np.empty(_N_SUMS), out.reshape(-1))
    return out[:, _KEPT]


@kernel
def _tabulate(
    derivatives: np.ndarray,
    flat: np.float32,
    weights: np.ndarray,
    height: int,
    width: int,
    column_sums: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Summed-area tables, over cells, of 1, |∇L|, |∇L| e^(2iθ) and |∇L| e^(4iθ), where θ is the gradient's angle."""
    for tile in range(len(derivatives)):
        for k in range(derivatives.shape[1]):
            table = tables[tile, k]
            row = 0
            for y in range(height):
                for x in range(width):
                    i = unsigned(y * width + x)
                    dx = derivatives[tile, k, 0, i]
                    dy = derivatives[tile, k, 1, i]
                    weight = weights[tile, i]
                    slope_squared = dx * dx + dy * dy + flat
                    slope = weight * sqrt(slope_squared)
                    inverse = f32(1) / slope_squared
                    cos = (dx * dx - dy * dy) * inverse
                    sin = f32(2) * dx * dy * inverse
                    column_sums[_AREA, x] += weight
                    column_sums[_SLOPE, x] += slope
                    column_sums[_COS2, x] += slope * cos
                    column_sums[_SIN2, x] += slope * sin
                    column_sums[_COS4, x] += slope * (cos * cos - sin * sin)
                    column_sums[_SIN4, x] += slope * f32(2) * cos * sin
                if y + 1 < CELL * (row + 1) and y + 1 < height:
                    continue
                # This row of cells is complete.
                for j in range(_N_SUMS):
                    running = 0.0
                    for column in range(table.shape[2] - 1):
                        cell = 0.0
                        for x in range(CELL):
                            cell += column_sums[j, unsigned(CELL * column + x)]
                            column_sums[j, unsigned(CELL * column + x)] = 0
                        running += cell
                        above = table[j, unsigned(row), unsigned(column + 1)]
                        table[j, unsigned(row + 1), unsigned(column + 1)] = above + running
                row += 1


@kernel
def _pool(tables: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """In each window, parallel = |Σ |∇L| e^(2iθ)| / Σ |∇L|, and square is the same with 4θ.

    Windows overlap by half, and count by their valid area.
    """
    n_tiles, n_scales = tables.shape[0], tables.shape[1]
    n_rows = tables.shape[3] - 1
    n_columns = tables.shape[4] - 1
    position = 0
    for job in range(n_tiles * n_scales):
        tile, k = divmod(job, n_scales)
        table = tables[tile, k]
        for octave in range(k, len(WINDOWS)):
            cells = 1 << octave
            tall = cells if cells < n_rows else n_rows
            wide = cells if cells < n_columns else n_columns
            stride = (cells + 1) >> 1
            total_area = total_parallel = total_parallel_squared = total_square = 0.0
            # The last window of a row or column ends at the border, so that none of the tile is left out.
            for y in range(tall, n_rows + stride, stride):
                last_row = y if y < n_rows else n_rows
                top, bottom = unsigned(last_row - tall), unsigned(last_row)
                for x in range(wide, n_columns + stride, stride):
                    last_column = x if x < n_columns else n_columns
                    left, right = unsigned(last_column - wide), unsigned(last_column)
                    for j in range(_N_SUMS):
                        up_to_right = table[j, bottom, right] - table[j, top, right]
                        sums[j] = up_to_right - table[j, bottom, left] + table[j, top, left]
                    area = sums[_AREA]
                    if area > _LEAST_AREA:
                        inverse = 1 / sums[_SLOPE]
                        parallel = sqrt(sums[_COS2] * sums[_COS2] + sums[_SIN2] * sums[_SIN2]) * inverse
                        total_area += area
                        total_parallel += area * parallel
                        total_parallel_squared += area * parallel * parallel
                        total_square += area * sqrt(sums[_COS4] * sums[_COS4] + sums[_SIN4] * sums[_SIN4]) * inverse
            mean = total_parallel / total_area
            out[position] = mean
            out[position + 1] = sqrt(abs(total_parallel_squared / total_area - mean * mean))
            out[position + 2] = total_square / total_area
            position += 3
