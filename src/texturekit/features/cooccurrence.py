"""Grey-level co-occurrence counts of images and volumes."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from texturekit._errors import InputError
from texturekit._jit import kernel
from texturekit._parallel import job_count, ordered_map, spans, using_jobs
from texturekit.features.offsets import PLANE, VOLUME, Offsets, resolve_offsets
from texturekit.image.levels import Levels, Range, choose_levels, quantise_into
from texturekit.image.picture import Picture, as_picture

MAX_CELLS = 2**28
_BAND_PIXELS = 2**22  # bounds the scratch memory, and keeps 32-bit counters far from overflow
_THREAD_PIXELS = 2**19  # below this, starting a thread costs more than it saves
_CHUNK = 512


def cooccurrence(
    image: ArrayLike,
    *,
    levels: int = 64,
    value_range: Range | None = None,
    offsets: ArrayLike | None = None,
    distances: Sequence[int] | None = None,
    symmetric: bool = True,
    mask: ArrayLike | None = None,
    volume: bool = False,
    jobs: int | None = None,
) -> np.ndarray:
    """Count how often level j lies one offset away from level i. The shape is (offsets, levels, levels).

    A value's level is `floor(levels * (v - low) / (high - low))`, where the range is `value_range`, or
    else that of the valid pixels. `offsets` are (row, column) steps: by default 0°, 45°, 90° and 135°,
    or the 13 directions of a `volume`. Each of `distances` repeats them at that multiple. A pair counts
    when both its pixels are finite and inside `mask`. `symmetric` counts each pair both ways.

    >>> image = [[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]]
    >>> cooccurrence(image, levels=4, offsets=[(0, 1)])[0]
    array([[4, 2, 1, 0],
           [2, 4, 0, 0],
           [1, 0, 6, 1],
           [0, 0, 1, 2]])
    """
    grey = as_picture(image, mask, volume=volume).grey
    steps = resolve_offsets(offsets, distances, VOLUME if volume else PLANE)
    with using_jobs(jobs):
        return count_pairs(grey, choose_levels(grey, levels, value_range), steps, symmetric)


def count_pairs(grey: Picture, levels: Levels, offsets: Offsets, symmetric: bool) -> np.ndarray:
    if len(offsets) * levels.number**2 > MAX_CELLS:
        raise InputError(f"the matrices would pass the limit of {MAX_CELLS:,} cells; use fewer levels or offsets")
    size, length = grey.pixels.size, len(grey.pixels)
    if size < 2 * _THREAD_PIXELS:
        return _count_band(grey, levels, offsets, symmetric, slice(0, length))
    parts = max(min(job_count(), size // _THREAD_PIXELS), -(-size // _BAND_PIXELS))
    bands = ordered_map(partial(_count_band, grey, levels, offsets, symmetric), spans(length, -(-length // parts)))
    total = next(bands)
    for counts in bands:
        total += counts
    return total


def _count_band(grey: Picture, levels: Levels, offsets: Offsets, symmetric: bool, band: slice) -> np.ndarray:
    """Count the pairs whose first pixel lies in a band of the first axis.

    The levels go in one flat array, framed by the invalid level, so that an offset is a single step.
    """
    block, reach, frame, steps = _layout(grey.pixels.shape, offsets)
    first, last = max(band.start - reach, 0), min(band.stop + reach, block[0])
    lead = reach + 1
    framed = np.full((band.stop - band.start + 2 * lead, *frame), levels.number, np.uint16)
    valid = None if grey.valid is None else grey.valid.reshape(block)[first:last]
    quantise_into(grey.numbers.reshape(block)[first:last], valid, *levels, framed[lead + first - band.start :])
    counts = np.empty((len(steps), levels.number, levels.number), np.int64)
    _count(framed.reshape(-1), lead * frame[0] * frame[1], steps, bool(symmetric), counts)
    return counts


@lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], offsets: Offsets) -> tuple[tuple[int, ...], int, tuple[int, int], np.ndarray]:
    if len(shape) == 2:
        shape, offsets = (shape[0], 1, shape[1]), tuple((row, 0, column) for row, column in offsets)
    # A step as long as the image already finds no pair.
    clipped = [[max(-n, min(n, part)) for part, n in zip(step, shape, strict=True)] for step in offsets]
    reach = [max(map(abs, parts)) for parts in zip(*clipped, strict=True)]
    height, width = shape[1] + reach[1], shape[2] + reach[2]
    return shape, reach[0], (height, width), np.array([(z * height + y) * width + x for z, y, x in clipped])


@kernel
def _count(framed: np.ndarray, margin: int, steps: np.ndarray, symmetric: bool, counts: np.ndarray) -> None:
    """Increments are the cost, so with few levels one table cell stands for a pixel and several neighbours."""
    side = counts.shape[1] + 1
    pixels = framed.size - 2 * margin
    group, cells = 1, side * side
    while 2 * group <= steps.size and cells * side**group <= min(pixels // 4, 40_000):
        group, cells = 2 * group, cells * side**group
    n_tables = (steps.size + group - 1) // group
    tables = np.zeros(n_tables * cells, np.uint32)
    codes = np.empty(n_tables * _CHUNK, np.uint32)
    for start in range(margin, margin + pixels, _CHUNK):
        length = min(_CHUNK, margin + pixels - start)
        for table in range(n_tables):
            out = codes[table * length : (table + 1) * length]
            step = steps[table * group]
            _pair_codes(framed[start:], framed[start + step :], side, table * side * side, out)
            for member in range(1, group):
                step = steps[min(table * group + member, steps.size - 1)]
                _extend_codes(framed[start + step :], side, out)
        _tally(codes[: n_tables * length], tables)
    for index in range(steps.size):
        base = index // group * cells
        _unpack(tables[base : base + cells], side, group - 1 - index % group, symmetric, counts[index])


@kernel
def _pair_codes(first: np.ndarray, second: np.ndarray, side: int, base: int, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = np.uint32(base) + np.uint32(first[i]) * np.uint32(side) + second[i]


@kernel
def _extend_codes(neighbour: np.ndarray, side: int, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = out[i] * np.uint32(side) + neighbour[i]


@kernel
def _tally(codes: np.ndarray, tables: np.ndarray) -> None:
    """Four streams, since repeats of one cell would each wait for the last."""
    quarter = codes.size // 4
    second, third, fourth = codes[quarter:], codes[2 * quarter :], codes[3 * quarter :]
    for i in range(quarter):
        tables[codes[i]] += 1
        tables[second[i]] += 1
        tables[third[i]] += 1
        tables[fourth[i]] += 1
    for i in range(4 * quarter, codes.size):
        tables[codes[i]] += 1


@kernel
def _unpack(table: np.ndarray, side: int, later_members: int, symmetric: bool, matrix: np.ndarray) -> None:
    """Sum a table over every neighbour but one, and drop the invalid level."""
    levels, per_level, inner = side - 1, table.size // side, side**later_members
    for i in range(levels):
        row, cells = matrix[i], table[i * per_level : (i + 1) * per_level]
        if per_level == side:
            for j in range(levels):
                row[j] = cells[j]
            continue
        for j in range(levels):
            total = 0
            for start in range(j * inner, per_level, side * inner):
                for cell in range(start, start + inner):
                    total += cells[np.uint64(cell)]
            row[j] = total
    if symmetric:
        for i in range(levels):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = matrix[i, j] + matrix[j, i]
