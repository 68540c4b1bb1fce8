"""Counting pairs of grey levels, and holding the counts as sparse matrices.

The image lies in one flat array, with a frame of level 0 around it and in its holes. An offset is then a single step
along the array, and no pair needs a test of its bounds: those with a 0 land in a row or column that nobody reads.

The cost is in the increments, which take over a cycle each. So, where the levels are few, one increment counts a
pixel with two neighbours. That gives two directions, and three where the neighbours are themselves a wanted step apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned

COLUMN_BITS = 13  # a column is a grey level, of which there are at most 4096
COLUMN_MASK = 2**COLUMN_BITS - 1
_KEY_BITS = COLUMN_BITS + 32  # a row is at most the number of voxels

_CHUNK = 1024  # codes that stay in the first-level cache beside their table
COPIES = 4  # of a table, where its increments would often wait for each other
_SMALL_TABLE = 2048  # cells; the copies of a larger table would overflow that cache
_INCREMENTS_A_CELL = 2  # to repay adding up the copies
_SAMPLES = 61  # places that show whether much of an image is flat; a prime keeps to no column
_MOST_TRIPLES = 2**19  # cells; a larger table misses the second-level cache too often
_PIXELS_A_TRIPLE = 2  # below this, clearing and adding up the table costs more than it saves
_DIRECTIONS = 13  # a triangle's steps are of one distance, so they are at most this far apart in the list


class SparseCounts(NamedTuple):
    """Matrices of counts, as lists of their occupied cells, so that a large matrix costs only what it holds.

    Matrix m has the cells from `starts[m]` to `starts[m + 1]`. A key is `row << COLUMN_BITS | column`.
    """

    starts: np.ndarray
    keys: np.ndarray
    counts: np.ndarray


def empty_cells(matrices: int, most_cells: int) -> SparseCounts:
    """Allocate cells for a kernel to fill, with one to spare: kernels write a cell before they decide to keep it."""
    return SparseCounts(
        np.zeros(matrices + 1, np.int64), np.empty(most_cells + 1, np.int64), np.empty(most_cells + 1, np.int64)
    )


def add_cells(terms: Sequence[SparseCounts]) -> SparseCounts:
    """Add up equally many matrices. The cells come out in order, whatever order they came in."""
    matrices = np.arange(len(terms[0].starts)) << _KEY_BITS
    keys = np.concatenate([each.keys[: each.starts[-1]] | matrices[:-1].repeat(np.diff(each.starts)) for each in terms])
    counts = np.concatenate([each.counts[: each.starts[-1]] for each in terms])
    order = np.argsort(keys, kind="stable")  # which is quick on runs that are in order already
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    totals = np.add.reduceat(counts[order], firsts)
    keys = keys[firsts[totals != 0]]
    return SparseCounts(np.searchsorted(keys, matrices), keys & (2**_KEY_BITS - 1), totals[totals != 0])


@kernel
def pair_cells(matrices: np.ndarray, first: int, symmetric: bool) -> SparseCounts:
    """Return co-occurrence matrices as sparse ones. With `symmetric`, each pair is held once, above the diagonal.

    The rows and columns before `first` are left out.
    """
    starts = np.zeros(len(matrices) + 1, np.int64)
    cells = SparseCounts(starts, np.empty(matrices.size + 1, np.int64), np.empty(matrices.size + 1, np.int64))
    for m in range(len(matrices)):
        starts[m + 1] = list_pairs(matrices[m], first, symmetric, cells, starts[m])
    return cells


@inner_kernel
def list_pairs(table: np.ndarray, first: int, symmetric: bool, cells: SparseCounts, found: int) -> int:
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
def move_row(row: np.ndarray, number: int, cells: SparseCounts, found: int) -> int:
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


@kernel
def tally(framed: np.ndarray, start: int, stop: int, steps: np.ndarray, folded: bool, tables: np.ndarray) -> None:
    """Count pairs: tables[k, framed[p], framed[p + steps[k]]] += 1, for each p from `start` to `stop`.

    If `folded`, the lower of a pair's two levels gives its row, so all counts lie on or above the diagonal.
    """
    side = tables.shape[1]
    by_triples = side**3 <= _MOST_TRIPLES and side**3 * _PIXELS_A_TRIPLE <= stop - start
    flat = _is_often_flat(framed, start, stop)
    codes = np.empty(_CHUNK, np.uint32)
    short_codes = np.empty(_CHUNK, np.uint16)  # a little quicker, where they suffice
    both = np.empty(2, np.int64)
    done = np.zeros(steps.size, np.uint32)
    for a in range(steps.size):
        if done[a]:
            continue
        done[a] = True
        near, far, between = _partners(steps, done, a) if by_triples else (a, -1, -1)
        if far < 0 and side * side <= 2**16:
            _tally_codes(framed, start, stop, steps[a : a + 1], side, flat, folded, short_codes, tables[a].reshape(-1))
            continue
        if far < 0:
            _tally_codes(framed, start, stop, steps[a : a + 1], side, flat, folded, codes, tables[a].reshape(-1))
            continue
        both[0] = steps[near]
        both[1] = steps[far]
        triples = np.zeros((side, side, side), np.uint32)
        _tally_codes(framed, start, stop, both, side, flat, folded, codes, triples.reshape(-1))
        unwanted = np.zeros((side, side), np.uint32)
        _add_margins(triples, tables[near], tables[far], tables[between] if between >= 0 else unwanted)
        if between >= 0:  # these pairs began one near step on, so the two ends need putting right
            _add_pairs(framed, start, steps[near], steps[between], signed(1), tables[between])
            _add_pairs(framed, stop, steps[near], steps[between], signed(-1), tables[between])
    if folded and by_triples:
        _fold(tables)


@inner_kernel
def _fold(tables: np.ndarray) -> None:
    """Move each count below the diagonal to its mirror image above it."""
    for k in range(len(tables)):
        for i in range(tables.shape[1]):
            for j in range(i):
                tables[k, j, i] += tables[k, i, j]
                tables[k, i, j] = 0


@inner_kernel
def _partners(steps: np.ndarray, done: np.ndarray, a: int) -> tuple[int, int, int]:
    """Choose the directions to count with `a`, and mark them as done.

    Returns (near, far, between), where step near + step between = step far, with -1 for any that is missing.
    """
    end = min(a + _DIRECTIONS, steps.size)
    for b in range(a + 1, end):
        for c in range(a + 1, end):
            if b == c or done[b] or done[c]:
                continue
            if steps[a] + steps[b] == steps[c] or steps[b] + steps[c] == steps[a]:
                done[b] = True
                done[c] = True
                near, far, between = (a, c, b) if steps[a] + steps[b] == steps[c] else (c, a, b)
                return (near, far, between) if abs(steps[near]) <= abs(steps[between]) else (between, far, near)
    for b in range(a + 1, end):
        if not done[b]:
            done[b] = True
            return a, b, -1
    return a, -1, -1


@inner_kernel
def _is_often_flat(framed: np.ndarray, start: int, stop: int) -> bool:
    """Estimate whether a quarter of the image is background, saturated or otherwise without texture."""
    flat = 0
    for sample in range(_SAMPLES):
        place = start - 1 + (stop - start - 1) * sample // _SAMPLES
        flat += framed[place] == framed[place + 1] == framed[place + 2]
    return 4 * flat > _SAMPLES


@kernel
def _tally_codes(
    framed: np.ndarray,
    start: int,
    stop: int,
    steps: np.ndarray,
    side: int,
    flat: bool,
    folded: bool,
    codes: np.ndarray,
    table: np.ndarray,
) -> None:
    """Count pairs, or with two steps triples. Their cells' numbers come from a vector loop, a chunk at a time.

    Only pairs are `folded`.
    """
    width = codes.dtype.type(side)
    apart = _copies_apart(table.size, stop - start, flat)
    copies = np.zeros(COPIES * apart, np.uint32) if apart else table
    for first in range(start, stop, _CHUNK):
        length = min(_CHUNK, stop - first)
        own = framed[first:]
        nears = framed[first + steps[0] :]
        if steps.size == 1 and folded:
            for i in range(length):
                codes[i] = min(own[i], nears[i]) * width + max(own[i], nears[i])
        elif steps.size == 1:
            for i in range(length):
                codes[i] = own[i] * width + nears[i]
        else:
            fars = framed[first + steps[1] :]
            for i in range(length):
                codes[i] = (own[i] * width + nears[i]) * width + fars[i]
        increment(codes, length, copies, apart)
    fold_copies(copies, apart)
    for cell in range(apart):
        table[cell] += copies[cell]


@inner_kernel
def increment(codes: np.ndarray, length: int, table: np.ndarray, apart: int) -> None:
    """Add 1 to table[code] for the first `length` codes, in copies of the table that lie `apart` (0 for one copy).

    An increment must wait some six cycles for the last one of its cell. Copies share out that wait, and reading the
    codes ahead lets the processor see which increments need not wait at all.
    """
    second = table[apart:]
    third = table[2 * apart :]
    fourth = table[3 * apart :]
    for turn in range(length // 8):
        k = 8 * turn
        a, b, c, d = codes[k], codes[k + 1], codes[k + 2], codes[k + 3]
        e, f, g, h = codes[k + 4], codes[k + 5], codes[k + 6], codes[k + 7]
        table[a] += 1
        second[b] += 1
        third[c] += 1
        fourth[d] += 1
        table[e] += 1
        second[f] += 1
        third[g] += 1
        fourth[h] += 1
    for k in range(unsigned(length // 8 * 8), unsigned(length)):
        table[codes[k]] += 1


@kernel
def _copies_apart(cells: int, increments: int, flat: bool) -> int:
    """Return the distance between copies of a table; 0 where copies would cost more than they save."""
    return cells if (flat or cells <= _SMALL_TABLE) and increments >= _INCREMENTS_A_CELL * cells else 0


@inner_kernel
def fold_copies(table: np.ndarray, apart: int) -> None:
    """Add the copies into the first, and clear them."""
    for copy in range(1, COPIES):
        counts = table[copy * apart :]
        for cell in range(apart):
            table[cell] += counts[cell]
            counts[cell] = 0


@inner_kernel
def _add_margins(triples: np.ndarray, to_near: np.ndarray, to_far: np.ndarray, between: np.ndarray) -> None:
    """Sum triples[own, near, far] over each axis in turn."""
    side = len(triples)
    for own in range(side):
        for near in range(side):
            total = np.uint32(0)
            for far in range(side):
                count = triples[own, near, far]
                total = np.uint32(total + count)
                to_far[own, far] += count
                between[near, far] += count
            to_near[own, near] += total


@inner_kernel
def _add_pairs(framed: np.ndarray, first: int, length: int, step: int, amount: int, table: np.ndarray) -> None:
    """Add `amount` for the pairs that start in the `length` places from `first`. A negative length takes them off."""
    change = np.uint32(amount if length > 0 else -amount)
    for place in range(min(first, first + length), max(first, first + length)):
        table[framed[unsigned(place)], framed[unsigned(place + step)]] += change
