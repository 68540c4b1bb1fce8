"""Co-occurrence matrices of many parts at once."""

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.glcm.cells import COLUMN_BITS, COLUMN_MASK, Cells, empty_cells, list_pairs
from texturekit.features.glcm.tally import COPIES, fold_copies, increment, tally
from texturekit.features.radiomics.frames import Parts
from texturekit.features.radiomics.voxels import Batch, Voxels

_MOST_COPIED = 65**2  # cells; tissue fills few of them, so the copies of this many still stay in the cache
_NO_VOXELS = Voxels(np.zeros(0, np.uint32), np.zeros(0, np.uint16), np.zeros(0, np.int64), np.zeros((0, 0), np.int64))


def count_cooccurrences(batch: Batch, merged: bool) -> Cells:
    """A symmetric matrix for each part and direction; with `merged`, one for each part."""
    parts = batch.parts
    n_parts, directions = parts.steps.shape
    sizes = parts.stops - parts.starts
    table_sizes = (parts.levels + 1) ** 2
    cells = empty_cells(n_parts * (1 if merged else directions), directions * np.minimum(sizes, table_sizes).sum())
    # Reading a whole table costs more than counting does, where it has more cells than the part has places.
    sparse = table_sizes > sizes
    voxels = batch.voxels if batch.masked or sparse.any() else _NO_VOXELS
    table = np.zeros(max(table_sizes.max(), COPIES * _MOST_COPIED), np.uint32)
    _count(batch.grey, parts, sparse, voxels, merged, table, cells)
    return cells


@kernel
def _count(
    grey: np.ndarray, parts: Parts, sparse: np.ndarray, voxels: Voxels, merged: bool, table: np.ndarray, cells: Cells
) -> None:
    """Given the voxels, it visits only those. Else it tallies every place, which is quicker for a solid box."""
    directions = parts.steps.shape[1]
    together = directions if merged else 1
    by_voxel = voxels.bounds.size > 0
    m = 0
    for part in range(parts.starts.size):
        side = parts.levels[part] + 1
        steps = parts.steps[part]
        own = slice(voxels.bounds[part], voxels.bounds[part + 1]) if by_voxel else slice(0, 0)
        places = voxels.places[own]
        levels = voxels.levels[own]
        codes = np.empty(together * places.size if sparse[part] else 0, np.uint32)
        tables = np.zeros((0 if by_voxel else directions, side, side), np.uint32)
        if not by_voxel:
            tally(grey, parts.starts[part], parts.stops[part], steps, tables)
        for first in range(0, directions, together):
            found = cells.starts[m]
            m += 1
            if sparse[part]:
                _code_pairs(grey, places, levels, steps[first : first + together], codes)
                cells.starts[m] = _list_codes(codes, side, table, cells, found)
                continue
            for direction in range(first, first + together):
                if by_voxel:
                    _tally_voxels(grey[steps[direction] :], places, levels, side, table)
                else:
                    _add(tables[direction].reshape(-1), table)
            square = table[: side * side].reshape(side, side)
            cells.starts[m] = list_pairs(square, np.int64(1), np.bool_(True), cells, found)
            for cell in range(side * side):
                table[cell] = 0


@kernel
def _add(counts: np.ndarray, table: np.ndarray) -> None:
    for cell in range(counts.size):
        table[cell] += counts[cell]


@kernel
def _tally_voxels(neighbours: np.ndarray, places: np.ndarray, levels: np.ndarray, side: int, table: np.ndarray) -> None:
    """`increment`, of codes that are made as they are needed."""
    apart = side * side if side * side <= min(_MOST_COPIED, places.size // COPIES) else 0
    second = table[apart:]
    third = table[2 * apart :]
    fourth = table[3 * apart :]
    width = unsigned(side)
    for turn in range(places.size // 4):
        k = 4 * turn
        a = levels[k] * width + neighbours[places[k]]
        b = levels[k + 1] * width + neighbours[places[k + 1]]
        c = levels[k + 2] * width + neighbours[places[k + 2]]
        d = levels[k + 3] * width + neighbours[places[k + 3]]
        table[a] += 1
        second[b] += 1
        third[c] += 1
        fourth[d] += 1
    for k in range(places.size // 4 * 4, places.size):
        table[levels[k] * width + neighbours[places[k]]] += 1
    fold_copies(table, apart)


@kernel
def _code_pairs(grey: np.ndarray, places: np.ndarray, levels: np.ndarray, steps: np.ndarray, keys: np.ndarray) -> None:
    """The key of each pair's cell above the diagonal, with levels from 1. Row 0 gets the pairs that do not count."""
    for direction in range(steps.size):
        neighbours = grey[steps[direction] :]
        out = keys[direction * places.size :]
        for k in range(places.size):
            out[k] = neighbours[places[k]]
        for k in range(places.size):
            level = np.uint32(levels[k])
            out[k] = min(level, out[k]) << COLUMN_BITS | max(level, out[k])


@kernel
def _list_codes(codes: np.ndarray, side: int, table: np.ndarray, cells: Cells, found: int) -> int:
    """Append the cells that these pairs fill, without reading the empty ones. `table` is left clear."""
    places = np.empty(codes.size, np.uint32)
    for k in range(codes.size):
        places[k] = (codes[k] >> COLUMN_BITS) * np.uint32(side) + (codes[k] & COLUMN_MASK)
    increment(places, codes.size, table, np.int64(0))
    for cell in range(side):
        table[cell] = 0
    counts = np.empty(codes.size, np.uint32)
    for k in range(codes.size):  # the first pair of each cell takes its count
        counts[k] = table[places[k]]
        table[places[k]] = 0
    for k in range(codes.size):
        cells.keys[unsigned(found)] = codes[k] - (1 << COLUMN_BITS | 1)  # cells count levels from 0
        cells.counts[unsigned(found)] = counts[k]
        found += counts[k] != 0
    return found
