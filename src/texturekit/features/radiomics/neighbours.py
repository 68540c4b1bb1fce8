"""The families that compare a voxel with all its neighbours: dependence [1]_, and grey tone difference [2]_.

References
----------
.. [1] C. Sun and W. G. Wee, "Neighboring Gray Level Dependence Matrix for Texture Classification", Computer Vision,
   Graphics, and Image Processing 23(3), 1983.
.. [2] M. Amadasun and R. King, "Textural Features Corresponding to Textural Properties", IEEE Transactions on Systems,
   Man, and Cybernetics 19(5), 1989.
"""

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, summing_kernel, unsigned
from texturekit.features.glcm.counts import COLUMN_BITS, COLUMN_MASK, SparseCounts, empty_cells, increment, move_row
from texturekit.features.radiomics.frames import (
    BACKWARD,
    BIT_COUNTS,
    CHUNK,
    Batch,
    Likeness,
    Parts,
    Voxels,
    chunk_length,
    count_before,
)

N_TONE_FEATURES = 5
_MOST_COARSENESS = 1e6  # IBSI's value for a region with no differences
_COUNT_BITS = 20  # one number holds the sum of 27 levels below these bits, and how many there are above them
_ACROSS_ROWS = np.flatnonzero(BACKWARD[:, 2] == 0)  # the directions that keep to a column


def count_dependence(batch: Batch) -> SparseCounts:
    """Count each part's voxels by dependence (row) and level (column).

    A voxel's dependence is 1, for itself, plus its neighbours of the same level.
    """
    table, cells = _table_and_cells(batch)
    _count_dependence(batch.parts, batch.voxels, batch.likeness, table, cells)
    return cells


def count_tone_differences(batch: Batch) -> SparseCounts:
    """Return a matrix for each part, with a column for each level i. Row 0 counts the voxels with a neighbour.

    Row k holds Σ|k·i - the sum of the neighbours| over the voxels with k neighbours. Whole numbers add up to the same
    in any order, so the division by k waits until the end.
    """
    table, cells = _table_and_cells(batch)
    _count_tone_differences(batch.grey, batch.parts, batch.voxels, table, cells)
    return cells


def tone_features(cells: SparseCounts, levels: np.ndarray) -> np.ndarray:
    """Return a row for each feature and a column for each matrix; NaN where no voxel has a neighbour."""
    values = np.empty((N_TONE_FEATURES, len(levels)))
    _tone_formulas(cells, levels, values)
    return values


def _table_and_cells(batch: Batch) -> tuple[np.ndarray, SparseCounts]:
    n_parts, directions = batch.parts.steps.shape
    table = np.zeros((2 * directions + 2, batch.voxels.histograms.shape[1]), np.int64)
    return table, empty_cells(n_parts, min(2 * batch.voxels.places.size, n_parts * table.size))


@inner_kernel
def _list_table(table: np.ndarray, side: int, cells: SparseCounts, found: int) -> int:
    for row in range(len(table)):
        occupied = 0
        for level in range(side):
            occupied |= table[row, level]
        if occupied:
            found = move_row(table[row, :side], row, cells, found)
    return found


@kernel
def _count_dependence(parts: Parts, voxels: Voxels, likeness: Likeness, table: np.ndarray, cells: SparseCounts) -> None:
    codes = np.empty(CHUNK, np.uint32)
    width = table.shape[1]
    for part in range(parts.starts.size):
        end = voxels.bounds[part + 1]
        for first in range(voxels.bounds[part], end, CHUNK):
            behind = likeness.behind[first:]
            ahead = likeness.ahead[first:]
            levels = voxels.levels[first:]
            length = min(CHUNK, end - first)
            for k in range(length):
                codes[k] = (1 + BIT_COUNTS[behind[k]] + BIT_COUNTS[ahead[k]]) * width + levels[k]
            increment(codes, length, table.reshape(-1), signed(0))
        cells.starts[part + 1] = _list_table(table, parts.levels[part] + 1, cells, cells.starts[part])


@kernel
def _count_tone_differences(
    grey: np.ndarray, parts: Parts, voxels: Voxels, table: np.ndarray, cells: SparseCounts
) -> None:
    """A voxel's box of 3×3×3 is the sum of three neighbouring columns of 3×3, which vector loops add up."""
    places = voxels.places
    columns = np.empty(CHUNK, np.uint32)
    boxes = np.empty(CHUNK, np.uint32)
    cells_of = np.empty(CHUNK, np.uint32)
    width = np.int32(table.shape[1])
    flat = table.reshape(-1)
    for part in range(parts.starts.size):
        for level in range(width):
            table[0, level] = voxels.histograms[part, level]
        k = voxels.bounds[part]
        end = voxels.bounds[part + 1]
        while k < end:
            first = signed(places[k]) - 1
            length = chunk_length(first, parts.stops[part] + 1)
            _sum_columns(grey, first, length, parts.steps[part], columns)
            n = count_before(places[k:end], first + length - 1)
            own_places = places[k:]
            own_levels = voxels.levels[k:]
            for i in range(n):
                left = unsigned(own_places[i] - first - 1)
                boxes[i] = columns[left] + columns[left + unsigned(1)] + columns[left + unsigned(2)]
            for i in range(n):
                in_box = np.int32(boxes[i] >> _COUNT_BITS)
                box_sum = np.int32(boxes[i] & (2**_COUNT_BITS - 1))
                cells_of[i] = (in_box - 1) * width + own_levels[i]
                boxes[i] = abs(np.int32(in_box * own_levels[i] - box_sum))  # the voxel itself cancels
            for i in range(n):  # a voxel with no neighbour falls in row 0, and leaves its count
                flat[cells_of[i]] += signed(boxes[i]) - (cells_of[i] < width)
            k += n
        cells.starts[part + 1] = _list_table(table, parts.levels[part] + 1, cells, cells.starts[part])


@inner_kernel
def _sum_columns(grey: np.ndarray, first: int, length: int, steps: np.ndarray, columns: np.ndarray) -> None:
    own = grey[first:]
    for i in range(length):
        columns[i] = _counted(own[i])
    for direction in _ACROSS_ROWS:
        if direction < steps.size:
            earlier = grey[first - steps[direction] :]
            later = grey[first + steps[direction] :]
            for i in range(length):
                columns[i] += _counted(earlier[i]) + _counted(later[i])


@kernel
def _counted(level: np.uint16) -> np.uint32:
    return np.uint32(level + (np.uint32(2**_COUNT_BITS) if level else np.uint32(0)))


@kernel
def _tone_formulas(cells: SparseCounts, all_levels: np.ndarray, out: np.ndarray) -> None:
    for m in range(all_levels.size):
        # Row 0 comes first, and lists the levels that occur.
        place_of = np.empty(all_levels[m] + 1, np.uint32)
        levels = np.empty(all_levels[m])
        counts = np.empty(all_levels[m])
        differences = np.zeros(all_levels[m])
        found = 0
        for k in range(cells.starts[m], cells.starts[m + 1]):
            neighbours = cells.keys[k] >> COLUMN_BITS
            level = cells.keys[k] & COLUMN_MASK
            if neighbours:
                differences[place_of[level]] += cells.counts[k] / neighbours
            else:
                place_of[level] = found
                levels[found] = level
                counts[found] = cells.counts[k]
                found += 1
        for feature in range(N_TONE_FEATURES):
            out[feature, m] = np.nan
        if found:
            for feature, value in enumerate(_tone_values(levels[:found], counts, differences)):
                out[feature, m] = value


@summing_kernel
def _tone_values(levels: np.ndarray, counts: np.ndarray, differences: np.ndarray) -> tuple[float, ...]:
    """Level i has the share pᵢ of the n voxels, whose differences from their neighbours' mean add up to sᵢ.

    coarseness = 1 / Σ pᵢsᵢ
    contrast   = ΣΣ pᵢpⱼ(i - j)² / (N(N - 1)) · Σ sᵢ / n, for the N levels that occur
    busyness   = Σ pᵢsᵢ / ΣΣ |i·pᵢ - j·pⱼ|
    complexity = ΣΣ |i - j|·(pᵢsᵢ + pⱼsⱼ) / (pᵢ + pⱼ) / n
    strength   = ΣΣ (pᵢ + pⱼ)(i - j)² / Σ sᵢ
    """
    n = total = weighted = spread = imbalance = complexity = strength = 0.0
    for a in range(levels.size):
        n += counts[a]
        total += differences[a]
        weighted += counts[a] * differences[a]
        for b in range(a):  # each pair of levels once, so the double sums are twice these
            gap = levels[a] - levels[b]
            both = counts[a] + counts[b]
            spread += counts[a] * counts[b] * gap * gap
            imbalance += abs(levels[a] * counts[a] - levels[b] * counts[b])
            complexity += gap * (counts[a] * differences[a] + counts[b] * differences[b]) / both
            strength += both * gap * gap
    pairs = levels.size * (levels.size - 1)
    return (
        n / weighted if weighted else _MOST_COARSENESS,
        2 * spread * total / (pairs * n**3) if pairs else 0.0,
        weighted / (2 * imbalance) if imbalance else 0.0,
        2 * complexity / n,
        2 * strength / (n * total) if total else 0.0,
    )
