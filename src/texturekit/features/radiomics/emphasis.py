"""The formulas that run length, size zone, distance zone and dependence matrices share.

Each counts things of a grey level i and a size j: runs by length, zones by voxels or by distance, and voxels by their
dependence. With p(i, j) the share of the n things in a cell, and E the mean under p, the features are, in order:

    E[1/j²]   E[j²]   E[1/i²]   E[i²]   E[1/(i²j²)]   E[i²/j²]   E[j²/i²]   E[i²j²]
    n·Σ p(i)²   Σ p(i)²   n·Σ p(j)²   Σ p(j)²   n / voxels   var(i)   var(j)   -Σ p·log2(p)   Σ p²
"""

import math

import numpy as np

from texturekit._core.jit import kernel, signed, summing_kernel, unsigned
from texturekit.features.glcm.counts import COLUMN_BITS, COLUMN_MASK, SparseCounts, increment, move_row
from texturekit.features.glcm.statistics import TABULATED, count_log, count_terms, entropy_of

N_FEATURES = 17
SIZES_A_ROUND = 62  # nearly all things are smaller; and one number has a bit for each, and one for the larger


def emphases(cells: SparseCounts, levels: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Return a row for each feature and a column for each matrix; NaN for an empty one.

    A cell's row is its size, and cells of one size lie together. Each part has so many `levels` and `voxels`, and
    all parts have equally many matrices.
    """
    values = np.empty((N_FEATURES, len(cells.starts) - 1))
    _apply_formulas(cells, levels, max(levels.tolist()), voxels, count_terms(TABULATED, 1.0), values)
    return values


@kernel
def tabulate(
    levels: np.ndarray, sizes: np.ndarray, side: int, table: np.ndarray, cells: SparseCounts, found: int
) -> int:
    """Append the matrix of things that have these levels and sizes. Returns the new number of cells.

    A size can be many millions, so each round counts a window of sizes, and leaves the larger ones in `levels` and
    `sizes` for the next. `table` has room for a row for each size of a window and one more, and is left clear.
    """
    codes = np.empty(levels.size, np.uint32)
    waiting = levels.size
    least = 1
    while waiting:
        used = 0
        for k in range(waiting):
            row = min(sizes[k] - least, SIZES_A_ROUND)
            codes[k] = row * side + levels[k]
            used |= 1 << row
        increment(codes, waiting, table, signed(0))
        for row in range(SIZES_A_ROUND):
            if used >> row & 1:
                found = move_row(table[row * side : (row + 1) * side], least + row, cells, found)
        if not used >> SIZES_A_ROUND:
            break
        for level in range(side):
            table[SIZES_A_ROUND * side + level] = 0
        kept = 0
        for k in range(waiting):
            if sizes[k] - least >= SIZES_A_ROUND:
                levels[kept] = levels[k]
                sizes[kept] = sizes[k]
                kept += 1
        waiting = kept
        least = signed(sizes[0])
        for k in range(waiting):
            least = min(least, sizes[k])
    return found


@kernel
def _apply_formulas(
    cells: SparseCounts, levels: np.ndarray, most_levels: int, voxels: np.ndarray, terms: np.ndarray, out: np.ndarray
) -> None:
    keys = cells.keys
    counts = cells.counts
    by_level = np.zeros(most_levels + 1)
    inverse_squares = np.empty(most_levels + 1)
    for level in range(1, most_levels + 1):
        inverse_squares[level] = 1 / (level * level)
    for m in range(out.shape[1]):
        part = m // (out.shape[1] // voxels.size)
        k = cells.starts[m]
        end = cells.starts[m + 1]
        for feature in range(N_FEATURES):
            out[feature, m] = np.nan if k == end else 0.0
        if k == end:
            continue
        n = mean_size = size_scatter = size_squares = logs = squares = 0.0
        while k < end:
            # Σc, Σc/i² and Σc·i² over the cells of one size
            size = keys[unsigned(k)] >> COLUMN_BITS
            total = low = high = 0.0
            while k < end and keys[unsigned(k)] >> COLUMN_BITS == size:
                i = keys[unsigned(k)] & COLUMN_MASK
                c = float(counts[unsigned(k)])
                by_level[unsigned(i)] += c
                total += c
                low += c * inverse_squares[unsigned(i)]
                high += c * (i * i)
                logs += count_log(counts[unsigned(k)], terms)
                squares += c * c
                k += 1
            large = float(size) * size
            for feature, term in enumerate(
                (total / large, total * large, low, high, low / large, high / large, low * large, high * large)
            ):
                out[feature, m] += term
            size_squares += total * total
            # Welford's update, since E[j²] - E[j]² loses every digit for one large zone.
            n += total
            deviation = size - mean_size
            mean_size += deviation * (total / n)
            size_scatter += total * deviation * (size - mean_size)
        for feature in range(8):
            out[feature, m] /= n
        level_squares, level_variance = _level_spread(by_level[: levels[part] + 1], n)
        out[8, m] = level_squares / n
        out[9, m] = level_squares / (n * n)
        out[10, m] = size_squares / n
        out[11, m] = size_squares / (n * n)
        out[12, m] = n / voxels[part]
        out[13, m] = level_variance
        out[14, m] = size_scatter / n
        out[15, m] = entropy_of(logs, 1 / n, math.log2(n))
        out[16, m] = squares / (n * n)


@summing_kernel
def _level_spread(by_level: np.ndarray, n: float) -> tuple[float, float]:
    """Return Σc² over the levels, and their variance. `by_level` is left clear."""
    squares = mean = scatter = 0.0
    for level in range(by_level.size):
        squares += by_level[level] * by_level[level]
        mean += by_level[level] * np.int32(level)
    mean /= n
    for level in range(by_level.size):
        scatter += by_level[level] * (np.int32(level) - mean) ** 2
        by_level[level] = 0.0
    return squares, scatter / n
