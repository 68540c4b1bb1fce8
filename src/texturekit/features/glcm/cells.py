"""Matrices of counts, held as lists of their occupied cells.

A small region fills a few hundred cells of a 256×256 matrix, and a zone can have a hundred million voxels. As lists,
both cost only what they hold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned

COLUMN_BITS = 13  # a column is a grey level, of which there are at most 4096
COLUMN_MASK = 2**COLUMN_BITS - 1
_KEY_BITS = COLUMN_BITS + 32  # a row is at most the number of voxels


class Cells(NamedTuple):
    """Matrix m has the cells from `starts[m]` to `starts[m + 1]`. A key is `row << COLUMN_BITS | column`."""

    starts: np.ndarray
    keys: np.ndarray
    counts: np.ndarray


def empty_cells(matrices: int, most_cells: int) -> Cells:
    """Room for a kernel to fill. Kernels write each cell before they know whether to keep it, hence one to spare."""
    return Cells(
        np.zeros(matrices + 1, np.int64), np.empty(most_cells + 1, np.int64), np.empty(most_cells + 1, np.int64)
    )


def add_cells(terms: Sequence[Cells]) -> Cells:
    """Add up equally many matrices. The cells come out in order, whatever order they came in."""
    matrices = np.arange(len(terms[0].starts)) << _KEY_BITS
    keys = np.concatenate([each.keys[: each.starts[-1]] | matrices[:-1].repeat(np.diff(each.starts)) for each in terms])
    counts = np.concatenate([each.counts[: each.starts[-1]] for each in terms])
    order = np.argsort(keys, kind="stable")  # which is quick on runs that are in order already
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    totals = np.add.reduceat(counts[order], firsts)
    keys = keys[firsts[totals != 0]]
    return Cells(np.searchsorted(keys, matrices), keys & (2**_KEY_BITS - 1), totals[totals != 0])


@kernel
def pair_cells(matrices: np.ndarray, symmetric: bool) -> Cells:
    """The cells of co-occurrence matrices. With `symmetric`, each pair is held once, above the diagonal."""
    starts = np.zeros(len(matrices) + 1, np.int64)
    cells = Cells(starts, np.empty(matrices.size + 1, np.int64), np.empty(matrices.size + 1, np.int64))
    for m in range(len(matrices)):
        starts[m + 1] = list_pairs(matrices[m], signed(0), symmetric, cells, starts[m])
    return cells


@inner_kernel
def list_pairs(table: np.ndarray, first: int, symmetric: bool, cells: Cells, found: int) -> int:
    """Append a square table's cells from row and column `first` on, which become 0. Returns the new number of cells."""
    keys = cells.keys
    counts = cells.counts
    for i in range(unsigned(first), unsigned(len(table))):
        row_key = (signed(i) - first << COLUMN_BITS) - first
        for j in range(i if symmetric else unsigned(first), unsigned(len(table))):
            count = signed(table[i, j])
            if symmetric and i != j:
                count += table[j, i]
            # Every cell is written, and an empty one is overwritten: a branch here would often be mispredicted.
            keys[unsigned(found)] = row_key + signed(j)
            counts[unsigned(found)] = count
            found += count != 0
    return found


@inner_kernel
def move_row(row: np.ndarray, number: int, cells: Cells, found: int) -> int:
    """Append the cells of the row that has this number, and clear it. Returns the new number of cells."""
    keys = cells.keys
    counts = cells.counts
    for column in range(row.size):
        count = row[column]
        row[column] = 0
        keys[unsigned(found)] = (number << COLUMN_BITS) + column
        counts[unsigned(found)] = count
        found += count != 0
    return found
