"""Sums over every window of a plane of codes: of the codes' weights, and of functions of their histogram.

Sums over a sliding window are updated by what enters and leaves it, as the histogram is in Huang's median filter. They
run in fixed point: integer sums cannot drift along a row, nor depend on where a tile starts.

References
----------
T. Huang, G. Yang and G. Tang (1979). A fast two-dimensional median filtering algorithm. IEEE Transactions on
Acoustics, Speech, and Signal Processing 27(1), 13–18.
"""

from typing import NamedTuple, Self

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.maps.lanes import LANES, TERMS, add_steps, count_run

_PACKED_BITS = 63  # all but the sign


class Slide(NamedTuple):
    """A window's size. Windows start every `stride` rows and columns."""

    height: int
    width: int
    stride: int


def fixed_point(table: np.ndarray, terms: int) -> tuple[np.ndarray, float]:
    """Return integers so scaled that `terms` of them fit in 63 bits, and the factor that scales a sum back."""
    bits_needed = np.frexp(np.abs(table).max() * terms)[1]
    unit = 2.0 ** (bits_needed - 62)
    return np.rint(table / unit).astype(np.int64), unit


class BoxTable(NamedTuple):
    """Each code's weight in one or more sums, which share the bits of one integer."""

    weights: np.ndarray
    fields: np.ndarray  # for each sum: its number, its lowest bit, and the mask of its bits
    units: np.ndarray

    def add_sums(self, codes: np.ndarray, slide: Slide, started: np.ndarray, out: np.ndarray) -> None:
        """Add Σ weight[code] over each window to `out[number]`, which counts as 0 until `started[number]` is set."""
        _box_sums(codes, *self, *slide, started, out)


def packed_tables(weights: dict[int, np.ndarray], terms: int) -> list[BoxTable]:
    """Pack the weights of some numbered sums, each of at most `terms` terms, into few tables."""
    tables = []
    shared: list[BoxTable] = []
    used_bits = 0
    for number, table in weights.items():
        halves = 2 * table
        bits = (int(halves.max()) * terms).bit_length()
        if table.min() < 0 or (halves % 1).any() or bits > _PACKED_BITS:
            scaled, unit = fixed_point(table, terms)
            tables.append([BoxTable(scaled, np.array([number, 0, -1]), np.array(unit))])
            continue
        if not shared or used_bits + bits > _PACKED_BITS:
            shared = []
            used_bits = 0
            tables.append(shared)
        field = np.array([number, used_bits, 2**bits - 1])
        shared.append(BoxTable(halves.astype(np.int64) << used_bits, field, np.array(0.5)))
        used_bits += bits
    columns = (map(np.array, zip(*parts, strict=True)) for parts in tables)
    return [BoxTable(scaled.sum(axis=0), fields, units) for scaled, fields, units in columns]


@kernel
def _box_sums(
    codes: np.ndarray,
    weights: np.ndarray,
    fields: np.ndarray,
    units: np.ndarray,
    height: int,
    width: int,
    stride: int,
    started: np.ndarray,
    out: np.ndarray,
) -> None:
    columns = np.zeros(codes.shape[1], np.int64)  # each column's sum over the latest `height` rows
    running = np.zeros(codes.shape[1] + 1, np.int64)  # those, added up from the left
    ends = running[width:]
    windows = np.empty(out.shape[2], np.int64)
    for y in range((out.shape[1] - 1) * stride + height):
        if y < height:
            for x in range(columns.size):
                columns[x] += weights[codes[y, x]]
        else:
            leaving = codes[y - height]
            for x in range(columns.size):
                columns[x] += weights[codes[y, x]] - weights[leaving[x]]
        top = y + 1 - height
        if top < 0 or top % stride:
            continue
        total = 0
        for x in range(columns.size):
            total += columns[x]  # it may wrap round, and differences are still right
            running[x + 1] = total
        for x in range(out.shape[2]):
            left = unsigned(x * stride)
            windows[x] = ends[left] - running[left]
        for field in range(len(fields)):
            number, lowest, mask = fields[field, 0], fields[field, 1] & 63, fields[field, 2]
            unit, adds = units[field], started[number]
            row = out[number, top // stride]
            for x in range(row.size):
                value = (windows[x] >> lowest & mask) * unit
                row[x] = row[x] + value if adds else value
    for number in fields[:, 0]:
        started[number] = True


class Steps(NamedTuple):
    """How some functions f of a bin's state change: f(state + 1) − f(state), and f(state − 1) − f(state)."""

    rises: np.ndarray
    falls: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, terms: int) -> Self:
        """`table` has a column for each function. No sum passes `terms` times its greatest value."""
        scaled, units = zip(*(fixed_point(column, terms) for column in table.T), strict=True)
        rises = np.zeros((len(table), TERMS), np.int64)
        rises[:-1, : len(units)] = np.diff(scaled).T
        return cls(_aligned(rises), _aligned(-np.roll(rises, 1, axis=0)), np.array(units))


def _aligned(values: np.ndarray) -> np.ndarray:
    """Return a copy that starts at a multiple of 32 bytes, so that no vector lies across two cache lines."""
    spare = np.empty(values.nbytes + 32, np.uint8)
    start = -spare.ctypes.data % 32
    copy = spare[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[:] = values
    return copy


def histogram_sums(codes: np.ndarray, states: np.ndarray, steps: Steps, slide: Slide, out: np.ndarray) -> None:
    """Write Σ f(state) over the bins of each window's histogram into `out`, for the first few functions of `steps`.

    `codes` is (plane, row, column), and all its planes are counted. A bin starts at `states[code]`, where f is 0.
    """
    _histogram_sums(codes, states, *steps, *slide, out)


@kernel
def _histogram_sums(
    codes: np.ndarray,
    empty_states: np.ndarray,
    rises: np.ndarray,
    falls: np.ndarray,
    units: np.ndarray,
    height: int,
    width: int,
    stride: int,
    out: np.ndarray,
) -> None:
    """Slide a stack of windows along each row. States are held times `TERMS`, as offsets into the steps."""
    states = np.empty((empty_states.size, LANES), np.uint32)
    for code in range(len(states)):
        for lane in range(LANES):
            states[code, lane] = TERMS * empty_states[code]
    # For each row of a stack: how its pixel changes each window's state as it enters or leaves, and the state before.
    entering = np.zeros(((LANES - 1) * stride + height, LANES), np.uint32)
    leaving = np.zeros(entering.shape, np.uint32)
    before = np.zeros(entering.shape, np.uint32)
    for lane in range(LANES):
        for y in range(lane * stride, lane * stride + height):
            entering[y, lane] = TERMS
            leaving[y, lane] = -TERMS
    sums = np.empty((LANES, TERMS), np.int64)
    n_planes, n_rows, n_columns = codes.shape
    end = (out.shape[2] - 1) * stride + width
    for top in range(0, out.shape[1], LANES):
        n_lanes = min(LANES, out.shape[1] - top)  # the other lanes add up stale states, and are not read
        length = (n_lanes - 1) * stride + height
        sums[:] = 0
        window_end = width - 1  # the column that completes the next window
        written = 0
        for x in range(end + width):  # the last steps only empty the histogram
            for plane in range(n_planes):
                start = (plane * n_rows + top * stride) * n_columns + x
                if x >= width:
                    count_run(codes, start - width, n_columns, length, leaving, states, before)
                    add_steps(before, height, stride, falls, sums)
                if x < end:
                    count_run(codes, start, n_columns, length, entering, states, before)
                    add_steps(before, height, stride, rises, sums)
            if x == window_end and x < end:
                for term in range(len(out)):
                    for lane in range(n_lanes):
                        out[term, unsigned(top + lane), unsigned(written)] = sums[lane, term] * units[term]
                window_end += stride
                written += 1


@kernel
def histogram_peaks(
    codes: np.ndarray, states: np.ndarray, values: np.ndarray, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """Write the greatest `values[state]` over the bins of each window's histogram. `codes` is (column, row)."""
    one = np.uint32(1)
    reached = np.zeros(values.max() + 2, np.int32)  # how many bins have passed through each value
    end = (out.shape[1] - 1) * stride + width
    for y in range(len(out)):
        top = np.uint64(y * stride)
        bottom = top + np.uint64(height)
        window_end = width - 1
        written = 0
        peak = np.uint32(0)
        for x in range(end + width):
            if x >= width:
                for i in range(top, bottom):
                    code = codes[np.uint64(x - width), i]
                    reached[values[states[code]]] -= 1
                    states[code] -= one
            if x < end:
                for i in range(top, bottom):
                    code = codes[np.uint64(x), i]
                    state = states[code] = np.uint32(states[code] + one)
                    reached[values[state]] += 1
                    peak = max(peak, values[state])
                if x == window_end:
                    while peak and not reached[peak]:
                        peak = np.uint32(peak - one)
                    out[y, written] = peak
                    window_end += stride
                    written += 1
