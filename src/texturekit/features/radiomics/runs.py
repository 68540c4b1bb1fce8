"""Run length matrices: the runs of each length (row) and level (column) along a direction."""

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.glcm.cells import Cells, empty_cells, move_row
from texturekit.features.glcm.tally import COPIES, copies_apart, fold_copies, increment
from texturekit.features.radiomics.frames import Parts
from texturekit.features.radiomics.voxels import Batch, Likeness, Voxels

_STARTS_A_TURN = 2**13  # runs that are followed together, so that the voxels about them stay in the cache


def count_runs(batch: Batch, merged: bool, longest: int) -> Cells:
    """A matrix for each part and direction; with `merged`, one for each part. No run is longer than `longest`.

    A run belongs to the part in which it starts. Most are single voxels, and those are not looked for: they are the
    voxels that no longer run holds. So a slab's count of them can be negative, and only all slabs add up to the truth.
    """
    n_parts, directions = batch.parts.steps.shape
    voxels = batch.voxels
    side = voxels.histograms.shape[1]
    most_cells = directions * min(voxels.places.size + n_parts * side, n_parts * side * longest)
    cells = empty_cells(n_parts * (1 if merged else directions), most_cells)
    at_least = np.zeros((longest + 2, COPIES * side), np.uint32)
    _count(batch.grey, batch.parts, voxels, batch.likeness, merged, at_least, cells)
    return cells


@kernel
def _count(
    grey: np.ndarray, parts: Parts, voxels: Voxels, likeness: Likeness, merged: bool, at_least: np.ndarray, cells: Cells
) -> None:
    """Row k of `at_least` counts the runs of k or more voxels, for each level."""
    directions = parts.steps.shape[1]
    together = directions if merged else 1
    starts = np.empty(voxels.places.size + 1, np.uint32)
    starting = np.empty(voxels.places.size + 1, np.uint16)
    going = np.empty(_STARTS_A_TURN + 1, np.uint32)
    levels = np.empty(_STARTS_A_TURN, np.uint16)
    for part in range(parts.starts.size):
        side = parts.levels[part] + 1
        n_starts = _find_starts(voxels, likeness, part, starts, starting)
        apart = copies_apart(side, n_starts // COPIES)
        longest = 1
        for direction in range(directions):
            for first in range(0, n_starts, _STARTS_A_TURN):
                n_going = _choose(starts[first:], starting[first : min(first + _STARTS_A_TURN, n_starts)], direction, going)
                length = _follow(grey, parts.steps[part, direction], going, n_going, levels, at_least, apart)
                longest = max(longest, length)
            if (direction + 1) % together == 0:
                m = (part * directions + direction) // together
                histogram = voxels.histograms[part, :side]
                cells.starts[m + 1] = _list_runs(at_least, apart, longest, histogram, together, cells, cells.starts[m])
                longest = 1


@kernel
def _find_starts(voxels: Voxels, likeness: Likeness, part: int, starts: np.ndarray, starting: np.ndarray) -> int:
    """List the places where a run of two or more starts, with a bit for each direction in which one does."""
    found = 0
    for k in range(unsigned(voxels.bounds[part]), unsigned(voxels.bounds[part + 1])):
        bits = likeness.ahead[k] & ~likeness.behind[k]
        starts[unsigned(found)] = voxels.places[k]
        starting[unsigned(found)] = bits
        found += bits != 0
    return found


@kernel
def _choose(starts: np.ndarray, starting: np.ndarray, direction: int, going: np.ndarray) -> int:
    """List the starts of one direction, and return how many there are."""
    found = unsigned(0)
    for k in range(starting.size):
        going[found] = starts[k]
        found += unsigned(starting[k] >> direction & 1)
    return np.int64(found)


@kernel
def _follow(
    grey: np.ndarray, step: int, going: np.ndarray, n_going: int, levels: np.ndarray, at_least: np.ndarray, apart: int
) -> int:
    """Count the runs that start at these places in each round that they live to see. Returns the greatest length.

    All advance together, a voxel a round. Following each to its end in turn would mispredict a branch for every run.
    """
    length = 1
    while n_going:
        length += 1
        following = grey[length * step :]
        kept = 0
        for k in range(n_going):
            start = going[k]
            level = grey[start]
            goes_on = following[start] == level
            levels[k] = level
            going[unsigned(kept)] = start
            kept += goes_on
        increment(levels, n_going, at_least[length], apart)
        n_going = kept
    return length


@kernel
def _list_runs(
    at_least: np.ndarray, apart: int, longest: int, histogram: np.ndarray, directions: int, cells: Cells, found: int
) -> int:
    """Append the matrix, and clear `at_least`. Returns the new number of cells."""
    singles = np.empty(histogram.size, np.int64)
    row = np.empty(histogram.size, np.int64)
    for level in range(row.size):
        singles[level] = histogram[level] * directions
    for length in range(2, longest + 1 if apart else 0):
        fold_copies(at_least[length], apart)
    for length in range(2, longest + 1):
        occupied = 0
        for level in range(row.size):
            row[level] = np.int64(at_least[length, level]) - np.int64(at_least[length + 1, level])
            singles[level] -= length * row[level]
            occupied |= row[level]
            at_least[length, level] = 0
        if occupied:
            found = move_row(row, length, cells, found)
    return move_row(singles, np.int64(1), cells, found)
