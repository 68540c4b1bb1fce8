"""The two families that look along a direction: co-occurrence and run length."""

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit.features.glcm.cells import COLUMN_BITS, Cells, empty_cells, list_pairs
from texturekit.features.glcm.tally import tally
from texturekit.features.radiomics.frames import Parts
from texturekit.features.radiomics.runs import find_followers, find_followers_in_rows, list_runs
from texturekit.features.radiomics.voxels import Batch, Voxels

_LEVEL_SHIFT = np.uint64(32)  # one number, which is one load, holds a voxel's level above its place in its part


def count_pairs_and_runs(batch: Batch, merged: bool, longest: int) -> tuple[Cells, Cells]:
    """Symmetric co-occurrence matrices, and run length ones: for each part, one a direction, or one if `merged`.

    No run is longer than `longest`. With 0, runs are not counted.
    """
    parts = batch.parts
    n_parts, directions = parts.steps.shape
    n_matrices = n_parts * (1 if merged else directions)
    sizes = parts.stops - parts.starts
    sides = parts.levels + 1
    pairs = empty_cells(n_matrices, directions * np.minimum(sizes, sides**2).sum())
    runs = empty_cells(n_matrices, directions * np.minimum(2 * sizes + sides, sides * longest).sum())
    # Reading a whole table costs more than counting does, where it has more cells than the part has places.
    sparse = sides**2 > sizes
    if not (longest or sparse.any()):
        _count_places(batch.grey, parts, merged, pairs)
        return pairs, runs
    side = int(sides.max())
    n_rows = side + longest + 1
    table = np.zeros(n_rows * side, np.uint32)
    length = sizes.max() + parts.steps.max() if longest else 0
    followers = np.empty(length, np.uint16 if n_rows < 2**16 else np.uint32)
    _count_voxels(batch.grey, parts, batch.voxels, sparse, merged, followers, table, pairs, runs)
    return pairs, runs


@kernel
def _count_places(grey: np.ndarray, parts: Parts, merged: bool, pairs: Cells) -> None:
    """Where runs are not wanted, tallying every place is quicker than finding the voxels first."""
    directions = parts.steps.shape[1]
    m = 0
    for part in range(parts.starts.size):
        side = parts.levels[part] + 1
        tables = np.zeros((directions, side, side), np.uint32)
        tally(grey, parts.starts[part], parts.stops[part], parts.steps[part], tables)
        flat = tables.reshape(directions, -1)
        for direction in range(1, directions if merged else 0):
            for cell in range(side * side):
                flat[0, cell] += flat[direction, cell]
        for direction in range(1 if merged else directions):
            pairs.starts[m + 1] = list_pairs(tables[direction], signed(1), True, pairs, pairs.starts[m])
            m += 1


@kernel
def _count_voxels(
    grey: np.ndarray,
    parts: Parts,
    voxels: Voxels,
    sparse: np.ndarray,
    merged: bool,
    followers: np.ndarray,
    table: np.ndarray,
    pairs: Cells,
    runs: Cells,
) -> None:
    """`table` has a column for each level, and a row for each neighbour's level or follower. It is left clear."""
    directions = parts.steps.shape[1]
    together = directions if merged else 1
    row = np.empty(voxels.histograms.shape[1], np.int64)
    for part in range(parts.starts.size):
        start = parts.starts[part]
        side = parts.levels[part] + 1
        levels = voxels.levels[voxels.bounds[part] : voxels.bounds[part + 1]]
        places = voxels.places[voxels.bounds[part] : voxels.bounds[part + 1]]
        packed = np.empty(places.size, np.uint64)
        for k in range(places.size):
            packed[k] = np.uint64(levels[k]) << _LEVEL_SHIFT | np.uint64(places[k] - start)
        by_row = table[: table.size // side * side].reshape(-1, side)
        scratch = np.empty((2, places.size if sparse[part] else 0), np.uint32)
        for first in range(0, directions, together):
            m = (part * directions + first) // together
            steps = parts.steps[part, first : first + together]
            greatest = signed(0)
            for step in steps:
                if not followers.size:
                    _tally_voxels(grey[start + step :], packed, side, table)
                    continue
                if step == 1:
                    last_row = find_followers_in_rows(grey, start, places, side, followers)
                else:
                    last_row = find_followers(grey, start, parts.stops[part], step, side, followers)
                greatest = max(greatest, last_row)
                _tally_voxels(followers[step:], packed, side, table)
            if followers.size:
                histogram = voxels.histograms[part]
                runs.starts[m + 1] = list_runs(by_row, greatest, histogram, together, row, runs, runs.starts[m])
            found = pairs.starts[m]
            if sparse[part]:
                for step in steps:
                    found = _list_occupied(grey[start + step :], packed, by_row, scratch, pairs, found)
            else:
                found = list_pairs(by_row[:side], signed(1), True, pairs, found)
            for cell in range(side if sparse[part] else side * side):
                table[cell] = 0
            pairs.starts[m + 1] = found


@inner_kernel
def _tally_voxels(neighbours: np.ndarray, voxels: np.ndarray, side: int, table: np.ndarray) -> None:
    """table[neighbour, level] += 1. As in `increment`, the cells are worked out ahead."""
    for turn in range(voxels.size // 4):
        k = 4 * turn
        a = _cell(neighbours, voxels[k], side)
        b = _cell(neighbours, voxels[k + 1], side)
        c = _cell(neighbours, voxels[k + 2], side)
        d = _cell(neighbours, voxels[k + 3], side)
        table[a] += 1
        table[b] += 1
        table[c] += 1
        table[d] += 1
    for k in range(voxels.size // 4 * 4, voxels.size):
        table[_cell(neighbours, voxels[k], side)] += 1


@inner_kernel
def _cell(neighbours: np.ndarray, voxel: np.uint64, side: int) -> np.uint64:
    return neighbours[np.uint32(voxel)] * np.uint64(side) + (voxel >> _LEVEL_SHIFT)


@inner_kernel
def _list_occupied(
    neighbours: np.ndarray, voxels: np.ndarray, table: np.ndarray, scratch: np.ndarray, cells: Cells, found: int
) -> int:
    """`list_pairs`, which finds the cells by meeting their pairs again, and clears them."""
    keys = scratch[0]
    counts = scratch[1]
    for k in range(voxels.size):  # the first pair of each cell takes its count
        neighbour = neighbours[np.uint32(voxels[k])]
        level = np.uint16(voxels[k] >> _LEVEL_SHIFT)
        count = table[neighbour, level]
        table[neighbour, level] = 0
        count += table[level, neighbour]
        table[level, neighbour] = 0
        keys[k] = min(neighbour, level) << COLUMN_BITS | max(neighbour, level)
        counts[k] = count if neighbour else 0
    for k in range(voxels.size):
        cells.keys[unsigned(found)] = keys[k] - (1 << COLUMN_BITS | 1)  # cells count their levels from 0
        cells.counts[unsigned(found)] = counts[k]
        found += counts[k] != 0
    return found
