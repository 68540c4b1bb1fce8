"""Grey-level co-occurrence counts of images and volumes."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit._core.parallel import job_count, ordered_map, spans, using_jobs
from texturekit.features.glcm.offsets import PLANE, VOLUME, Offsets, resolve_offsets
from texturekit.image.image import THREAD_PIXELS, Image, as_image
from texturekit.image.levels import Levels, Range, Real, choose_levels, quantise_into

MAX_CELLS = 2**28
_BAND_PIXELS = 2**22  # bounds the scratch memory, and keeps 32-bit counters far from overflow
_CHUNK = 1024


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
    grey = as_image(image, mask, volume=volume).grey
    steps = resolve_offsets(offsets, distances, VOLUME if volume else PLANE)
    with using_jobs(jobs):
        return count_pairs(grey, choose_levels(grey, levels, value_range), steps, symmetric).astype(np.int64)


def count_pairs(grey: Image, levels: Levels, offsets: Offsets, symmetric: bool) -> np.ndarray:
    if len(offsets) * levels.number**2 > MAX_CELLS:
        raise InputError(f"the matrices would pass the limit of {MAX_CELLS:,} cells; use fewer levels or offsets")
    size, length = grey.pixels.size, len(grey.pixels)
    if size < 2 * THREAD_PIXELS:
        return _count_band(grey, levels, offsets, symmetric, slice(0, length))
    parts = max(min(job_count(), size // THREAD_PIXELS), -(-size // _BAND_PIXELS))
    bands = ordered_map(partial(_count_band, grey, levels, offsets, symmetric), spans(length, -(-length // parts)))
    total = next(bands).astype(np.int64)
    for counts in bands:
        total += counts
    return total


def _count_band(grey: Image, levels: Levels, offsets: Offsets, symmetric: bool, band: slice) -> np.ndarray:
    """Count the pairs whose first pixel lies in a band of the first axis."""
    block, reach, steps = _layout(grey.pixels.shape, offsets)
    valid = None if grey.valid is None else grey.valid.reshape(block)
    counts = np.empty((len(offsets), levels.number, levels.number), np.uint32)
    _count(grey.numbers.reshape(block), valid, *levels, band.start, band.stop, reach, steps, bool(symmetric), counts)
    return counts


@lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], offsets: Offsets) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    if len(shape) == 2:
        shape, offsets = (shape[0], 1, shape[1]), tuple((row, 0, column) for row, column in offsets)
    # A step as long as the image already finds no pair.
    clipped = [[max(-n, min(n, part)) for part, n in zip(step, shape, strict=True)] for step in offsets]
    reach = [max(map(abs, parts)) for parts in zip(*clipped, strict=True)]
    height, width = shape[1] + reach[1], shape[2] + reach[2]
    steps = [(z * height + y) * width + x for z, y, x in clipped]
    return shape, np.array(reach), np.array(steps + [0] * (-len(steps) % 4))  # the kernels take fours


@kernel
def _count(
    values: np.ndarray,
    valid: np.ndarray | None,
    number: int,
    low: Real,
    scale: Real,
    guard: Real,
    start: int,
    stop: int,
    reach: np.ndarray,
    steps: np.ndarray,
    symmetric: bool,
    counts: np.ndarray,
) -> None:
    """The levels go in one flat array, framed by the invalid level, so that an offset is a single step."""
    first, last, lead = max(start - reach[0], 0), min(stop + reach[0], len(values)), reach[0] + 1
    framed = np.empty((stop - start + 2 * lead, values.shape[1] + reach[1], values.shape[2] + reach[2]), np.uint16)
    flat, side = framed.reshape(-1), number + 1
    for i in range(flat.size):
        flat[i] = number
    inside = framed[lead + first - start :]
    if valid is None:
        quantise_into(values[first:last], None, number, low, scale, guard, inside)
    else:
        quantise_into(values[first:last], valid[first:last], number, low, scale, guard, inside)
    tables = np.zeros((steps.size, side, side), np.uint32)
    # Increments are the cost. With few levels, one cell can stand for a pixel and two of its neighbours.
    if 8 * side**3 <= min(flat.size, 2**19):
        _tally_triples(flat, lead * framed[0].size, steps, tables)
    else:
        _tally_pairs(flat, lead * framed[0].size, steps, tables)
    _keep_valid(tables, symmetric, counts)


@kernel
def _tally_pairs(framed: np.ndarray, margin: int, steps: np.ndarray, tables: np.ndarray) -> None:
    for k in range(0, steps.size, 4):
        a, b = framed[margin + steps[k] :], framed[margin + steps[k + 1] :]
        c, d = framed[margin + steps[k + 2] :], framed[margin + steps[k + 3] :]
        first, to_a, to_b, to_c, to_d = framed[margin:], tables[k], tables[k + 1], tables[k + 2], tables[k + 3]
        for i in range(framed.size - 2 * margin):
            level = first[i]
            to_a[level, a[i]] += 1
            to_b[level, b[i]] += 1
            to_c[level, c[i]] += 1
            to_d[level, d[i]] += 1


@kernel
def _tally_triples(framed: np.ndarray, margin: int, steps: np.ndarray, tables: np.ndarray) -> None:
    """Four streams take turns, since repeats of one cell would each wait for the last."""
    side, end = np.uint32(tables.shape[1]), framed.size - margin
    cells = tables.shape[1] ** 3
    apart = np.uint32(cells if cells < 2048 else 0)  # small tables also get a copy for each stream
    codes = np.empty(_CHUNK, np.uint32)
    for k in range(0, steps.size, 2):
        triples = np.zeros(cells + 3 * apart, np.uint32)
        copy_b, copy_c, copy_d = triples[apart:], triples[2 * apart :], triples[3 * apart :]
        for start in range(margin, end, _CHUNK):
            first, a, b = framed[start:], framed[start + steps[k] :], framed[start + steps[k + 1] :]
            length = _CHUNK if start + _CHUNK < end else end - start
            for i in range(length):
                codes[i] = (first[i] * side + a[i]) * side + b[i]
            for i in range(length, _CHUNK):
                codes[i] = cells - 1  # three invalid levels
            for i in range(_CHUNK // 4):
                triples[codes[i]] += 1
                copy_b[codes[i + _CHUNK // 4]] += 1
                copy_c[codes[i + _CHUNK // 2]] += 1
                copy_d[codes[i + 3 * _CHUNK // 4]] += 1
        for copy in range(triples.size // cells):
            for level in range(side):
                for near in range(side):
                    run, total = triples[copy * cells + (level * side + near) * side :], 0
                    for far in range(side):
                        total += run[far]
                        tables[k + 1, level, far] += run[far]
                    tables[k, level, near] += total


@kernel
def _keep_valid(tables: np.ndarray, symmetric: bool, counts: np.ndarray) -> None:
    for k in range(len(counts)):
        table, matrix = tables[k], counts[k]
        for i in range(len(matrix)):
            for j in range(len(matrix)):
                matrix[i, j] = table[i, j]
            for j in range(len(matrix) if symmetric else 0):
                matrix[i, j] += table[j, i]
