"""Co-occurrence matrices of many parts at once."""

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.glcm.cells import COLUMN_BITS, COLUMN_MASK, Cells, empty_cells, list_pairs
from texturekit.features.glcm.tally import tally
from texturekit.features.radiomics.frames import Parts
from texturekit.features.radiomics.voxels import Batch

_NO_PLACES = np.zeros(0, np.uint32)


def count_cooccurrences(batch: Batch, merged: bool) -> Cells:
    """A symmetric matrix for each part and direction; with `merged`, one for each part."""
    parts = batch.parts
    n_parts, directions = parts.steps.shape
    sizes = parts.stops - parts.starts
    table_sizes = (parts.levels + 1) ** 2
    cells = empty_cells(n_parts * (1 if merged else directions), directions * np.minimum(sizes, table_sizes).sum())
    # Reading a whole table costs more than counting does, where it has more cells than the part has places.
    sparse = table_sizes > sizes
    if sparse.any():
        places, bounds = batch.voxels.places, batch.voxels.bounds
    else:
        places, bounds = _NO_PLACES, cells.starts
    scratch = np.zeros(table_sizes[sparse].max(initial=0), np.uint32)
    _count(batch.grey, parts, sparse, places, bounds, merged, scratch, cells)
    return cells


@kernel
def _count(
    grey: np.ndarray,
    parts: Parts,
    sparse: np.ndarray,
    places: np.ndarray,
    bounds: np.ndarray,
    merged: bool,
    scratch: np.ndarray,
    cells: Cells,
) -> None:
    directions = parts.steps.shape[1]
    together = directions if merged else 1
    m = 0
    for part in range(parts.starts.size):
        side = parts.levels[part] + 1
        steps = parts.steps[part]
        tables = np.zeros((0 if sparse[part] else directions, side, side), np.uint32)
        if not sparse[part]:
            tally(grey, parts.starts[part], parts.stops[part], steps, tables)
        for first in range(0, directions, together):
            if sparse[part]:
                own = places[bounds[part] : bounds[part + 1]]
                found = _list_as_met(grey, own, steps[first : first + together], side, scratch, cells, cells.starts[m])
            else:
                _add_to_first(tables[first : first + together].reshape(together, -1))
                found = list_pairs(tables[first], np.int64(1), np.bool_(True), cells, cells.starts[m])
            m += 1
            cells.starts[m] = found


@kernel
def _add_to_first(tables: np.ndarray) -> None:
    for k in range(1, len(tables)):
        for cell in range(tables.shape[1]):
            tables[0, cell] += tables[k, cell]


@kernel
def _list_as_met(
    grey: np.ndarray, places: np.ndarray, steps: np.ndarray, side: int, table: np.ndarray, cells: Cells, found: int
) -> int:
    """Append each cell when its first pair is met, so that the empty ones are never read. `table` is left clear."""
    keys = cells.keys
    first = found
    for step in steps:
        neighbours = grey[step:]
        for place in places:
            lower = np.int64(min(grey[place], neighbours[place]))
            upper = np.int64(max(grey[place], neighbours[place]))
            cell = unsigned(lower * side + upper)
            count = table[cell]
            table[cell] = count + (lower > 0)
            keys[unsigned(found)] = (lower - 1 << COLUMN_BITS) + upper - 1
            found += (count == 0) & (lower > 0)
    for k in range(unsigned(first), unsigned(found)):
        cell = unsigned(((keys[k] >> COLUMN_BITS) + 1) * side + (keys[k] & COLUMN_MASK) + 1)
        cells.counts[k] = table[cell]
        table[cell] = 0
    return found
