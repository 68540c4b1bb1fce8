"""Run lengths, which come out of counting pairs at little extra cost.

A run of n voxels holds n - 1 pairs of equal levels. So in place of an equal neighbour's level, which says nothing
new, the pair is counted under its number within its run. With `side` one more than the number of levels:

    follower[p] = grey[p + step]                         where that differs from grey[p]
    follower[p] = max(follower[p - step] + 1, side)      where it is the same

Row side + k of the table then counts the runs of at least k + 2 voxels, and those rows add up to its diagonal.
"""

import numpy as np

from texturekit._core.jit import inner_kernel, signed, unsigned
from texturekit.features.glcm.cells import Cells, move_row


@inner_kernel
def find_followers(grey: np.ndarray, start: int, stop: int, step: int, side: int, followers: np.ndarray) -> int:
    """Fill in those of the places from `start` - `step` to `stop`, and return the greatest."""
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
def find_followers_in_rows(grey: np.ndarray, start: int, places: np.ndarray, side: int, followers: np.ndarray) -> int:
    """The same for a step of 1, which allows no vector loop. So it visits only the voxels' places."""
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
    """The followers of the step of places before a slab, whose runs may have begun in earlier ones."""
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
def list_runs(
    table: np.ndarray, greatest: int, voxels: np.ndarray, directions: int, row: np.ndarray, cells: Cells, found: int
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
