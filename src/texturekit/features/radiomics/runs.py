"""Run length matrices: the runs of each length (row) and level (column) along a direction."""

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.glcm.cells import Cells, empty_cells, move_row
from texturekit.features.radiomics.frames import Parts
from texturekit.features.radiomics.voxels import Batch, Likeness, Voxels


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
    table = np.zeros((longest + 2, side), np.int64)
    _count(batch.grey, batch.parts, voxels, batch.likeness, merged, table, cells)
    return cells


@kernel
def _count(
    grey: np.ndarray, parts: Parts, voxels: Voxels, likeness: Likeness, merged: bool, table: np.ndarray, cells: Cells
) -> None:
    directions = parts.steps.shape[1]
    starts = np.empty(voxels.places.size + 1, np.uint32)
    starting = np.empty(voxels.places.size + 1, np.uint16)
    going = np.empty(voxels.places.size + 1, np.uint32)
    m = 0
    for part in range(parts.starts.size):
        side = parts.levels[part] + 1
        n_starts = _find_starts(voxels, likeness, part, starts, starting)
        longest = 1
        for direction in range(directions):
            n_going = 0
            for k in range(n_starts):
                going[unsigned(n_going)] = starts[k]
                n_going += starting[k] >> direction & 1
            length = _follow(grey, parts.steps[part, direction], going, n_going, table)
            longest = max(longest, length)
            for level in range(side):
                table[1, level] += voxels.histograms[part, level]
            if not merged or direction == directions - 1:
                cells.starts[m + 1] = _list_runs(table, longest, side, cells, cells.starts[m])
                m += 1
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
def _follow(grey: np.ndarray, step: int, going: np.ndarray, n_going: int, table: np.ndarray) -> int:
    """Count the runs that start at these places, and return the greatest length.

    All advance together, a voxel a round. Following each to its end in turn would mispredict a branch for every run.
    """
    length = 1
    while n_going:
        length += 1
        following = grey[length * step :]
        ended = table[length]
        kept = 0
        for k in range(n_going):
            start = going[k]
            level = grey[start]
            goes_on = following[start] == level
            ended[level] += not goes_on
            going[unsigned(kept)] = start
            kept += goes_on
        n_going = kept
    return length


@kernel
def _list_runs(table: np.ndarray, longest: int, side: int, cells: Cells, found: int) -> int:
    """Row 1 comes with all the voxels, and first loses those of the longer runs."""
    for length in range(2, longest + 1):
        for level in range(side):
            table[1, level] -= length * table[length, level]
    for length in range(1, longest + 1):
        found = move_row(table[length, :side], length, cells, found)
    return found
