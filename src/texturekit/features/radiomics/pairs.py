"""Co-occurrence matrices, and run length matrices [1]_, which come from the same count at little extra cost.

A run of n voxels holds n - 1 pairs of equal levels. So in place of an equal neighbour's level, which says nothing
new, the pair is counted under its number within its run. With `side` one more than the number of levels:

    follower[p] = grey[p + step]                         where that differs from grey[p]
    follower[p] = max(follower[p - step] + 1, side)      where it is the same

Row side + k of the table then counts the runs of at least k + 2 voxels, and those rows add up to its diagonal.

References
----------
.. [1] M. M. Galloway, "Texture Analysis Using Gray Level Run Lengths", Computer Graphics and Image Processing 4(2),
   1975.
"""

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit.features.glcm.counts import COLUMN_BITS, SparseCounts, empty_cells, list_pairs, move_row, tally
from texturekit.features.radiomics.frames import Batch, Parts, Voxels

_LEVEL_SHIFT = np.uint64(32)  # one number, which is one load, holds a voxel's level above its place in its part


def count_pairs_and_runs(batch: Batch, merged: bool, longest: int) -> tuple[SparseCounts, SparseCounts]:
    """Return symmetric co-occurrence and run length matrices: for each part, one a direction, or one if `merged`.

    No run is longer than `longest`. With 0, runs are not counted.
    """
    parts = batch.parts
    n_parts, directions = parts.steps.shape
    n_matrices = n_parts * (1 if merged else directions)
    most_pairs, most_runs, side, length, any_sparse = _room(parts, longest)
    pairs = empty_cells(n_matrices, directions * most_pairs)
    runs = empty_cells(n_matrices, directions * most_runs)
    if not (longest or any_sparse):
        _count_places(batch.grey, parts, merged, pairs)
        return pairs, runs
    n_rows = side + longest + 1
    table = np.zeros(n_rows * side, np.uint32)
    followers = np.empty(length if longest else 0, np.uint16 if n_rows < 2**16 else np.uint32)
    _count_voxels(batch.grey, parts, batch.voxels, merged, followers, table, pairs, runs)
    return pairs, runs


@inner_kernel
def _room(parts: Parts, longest: int) -> tuple[int, int, int, int, bool]:
    """Return the most cells of pairs and of runs a direction, a table's side, its followers, and if any is sparse."""
    pairs = runs = widest = largest = furthest = 0
    any_sparse = False
    for part in range(parts.starts.size):
        size = parts.stops[part] - parts.starts[part]
        side = parts.levels[part] + 1
        pairs += min(size, side * side)
        runs += min(2 * size + side, side * longest)
        widest = max(widest, side)
        largest = max(largest, size)
        for direction in range(parts.steps.shape[1]):
            furthest = max(furthest, parts.steps[part, direction])
        any_sparse |= _is_sparse(side, size)
    return pairs, runs, widest, largest + furthest, any_sparse


@inner_kernel
def _is_sparse(side: int, places: int) -> bool:
    """Reading a whole table costs more than counting does, where it has more cells than the part has places."""
    return side * side > places


@kernel
def _count_places(grey: np.ndarray, parts: Parts, merged: bool, pairs: SparseCounts) -> None:
    """Count pairs at every place. Where runs are not wanted, that is quicker than finding the voxels first."""
    directions = parts.steps.shape[1]
    folded = bool(signed(0))  # a constant would compile `tally` once more
    m = 0
    for part in range(parts.starts.size):
        side = parts.levels[part] + 1
        tables = np.zeros((directions, side, side), np.uint32)
        tally(grey, parts.starts[part], parts.stops[part], parts.steps[part], folded, tables)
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
    merged: bool,
    followers: np.ndarray,
    table: np.ndarray,
    pairs: SparseCounts,
    runs: SparseCounts,
) -> None:
    """Count pairs and runs at the valid voxels.

    `table` has a column for each level, and a row for each neighbour's level or follower. It is left clear.
    """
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
        sparse = _is_sparse(side, parts.stops[part] - start)
        scratch = np.empty((2, places.size if sparse else 0), np.uint32)
        for first in range(0, directions, together):
            m = (part * directions + first) // together
            steps = parts.steps[part, first : first + together]
            greatest = signed(0)
            for step in steps:
                if not followers.size:
                    _tally_voxels(grey[start + step :], packed, side, table)
                    continue
                if step == 1:
                    last_row = _find_followers_in_rows(grey, start, places, side, followers)
                else:
                    last_row = _find_followers(grey, start, parts.stops[part], step, side, followers)
                greatest = max(greatest, last_row)
                _tally_voxels(followers[step:], packed, side, table)
            if followers.size:
                histogram = voxels.histograms[part]
                runs.starts[m + 1] = _list_runs(by_row, greatest, histogram, together, row, runs, runs.starts[m])
            found = pairs.starts[m]
            if sparse:
                for step in steps:
                    found = _list_occupied(grey[start + step :], packed, by_row, scratch, pairs, found)
            else:
                found = list_pairs(by_row[:side], signed(1), True, pairs, found)
            for cell in range(side if sparse else side * side):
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
    neighbours: np.ndarray, voxels: np.ndarray, table: np.ndarray, scratch: np.ndarray, cells: SparseCounts, found: int
) -> int:
    """Do as `list_pairs` does, but find the cells by visiting their pairs again, and clear them."""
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


@inner_kernel
def _find_followers(grey: np.ndarray, start: int, stop: int, step: int, side: int, followers: np.ndarray) -> int:
    """Fill in the followers of the places from `start` - `step` to `stop`, and return the greatest."""
    _carry_in(grey, start - step, side, followers[:step])
    own = grey[start:stop]
    ahead = grey[start + step :]
    out = followers[step:]
    number = followers.dtype.type
    first_pair = number(side)
    greatest = number(0)
    for i in range(own.size):
        level = own[i]
        following = ahead[i]
        continued = max(number(followers[i] + 1), first_pair)
        follower = continued if (following == level) & (level != 0) else number(following)
        out[i] = follower
        greatest = max(greatest, follower)
    return signed(greatest)


@inner_kernel
def _find_followers_in_rows(grey: np.ndarray, start: int, places: np.ndarray, side: int, followers: np.ndarray) -> int:
    """Do the same for a step of 1, which allows no vector loop. So visit only the valid voxels."""
    _carry_in(grey, start - 1, side, followers[:1])
    ahead = grey[1:]
    pairs = signed(followers[0]) - (side - 1)
    greatest = 0
    for place in places:
        following = signed(ahead[place])
        same = -signed(following == grey[place])  # all bits or none, since a branch would often be mispredicted
        pairs = (pairs + 1) & same
        follower = following + ((side - 1 + pairs - following) & same)
        followers[unsigned(place - start + 1)] = follower
        greatest = max(greatest, follower)
    return greatest


@inner_kernel
def _carry_in(grey: np.ndarray, first: int, side: int, followers: np.ndarray) -> None:
    """Fill in the followers of the places just before a slab, whose runs may have begun in earlier slabs."""
    step = followers.size
    number = followers.dtype.type
    levels = grey[first + step :]
    for i in range(step):
        followers[i] = side - 1
    pairs = 0
    going = True
    while going:
        behind = grey[first - pairs * step :]
        unbroken = number(side - 1 + pairs)
        going = False
        for i in range(step):
            same = (followers[i] == unbroken) & (behind[i] == levels[i]) & (levels[i] != 0)
            followers[i] += same
            going |= same
        pairs += 1


@inner_kernel
def _list_runs(
    table: np.ndarray,
    greatest: int,
    voxels: np.ndarray,
    directions: int,
    row: np.ndarray,
    cells: SparseCounts,
    found: int,
) -> int:
    """Append the runs of each length (row) and level (column), and leave `table` a plain co-occurrence matrix.

    `voxels` has the number of each level. A run that leaves a slab is taken back by the next one, so a slab's own
    counts can be negative. Returns the new number of cells.
    """
    side = table.shape[1]
    for level in range(side):
        row[level] = 0
    for follower in range(side, greatest + 1):
        for level in range(side):
            row[level] += table[follower, level]
    for level in range(side):
        table[level, level] += row[level]
        row[level] = directions * voxels[level] - row[level]  # each run has one voxel more than it has pairs
    for length in range(1, max(greatest - side + 2, 1) + 1):
        longer = table[side + length - 1]
        occupied = 0
        for level in range(side):
            row[level] -= longer[level]
            occupied |= row[level]
        if occupied:
            found = move_row(row[:side], length, cells, found)
        for level in range(side):
            row[level] = longer[level]
            longer[level] = 0
    return found
