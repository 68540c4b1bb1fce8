"""Sums over a sliding window, updated by what enters and leaves it.

They run in fixed point. Integer sums cannot drift along a row, nor depend on where a tile starts.
"""

import numpy as np

from texturekit._core.jit import kernel


def fixed_point(table: np.ndarray, terms: int) -> tuple[np.ndarray, float]:
    """Integers so scaled that `terms` of them fit in 63 bits, and the factor that scales a sum back."""
    unit = 2.0 ** (np.frexp(np.abs(table).max() * terms)[1] - 62)
    return np.rint(table / unit).astype(np.int64), unit


@kernel
def box_sums(
    codes: np.ndarray, table: np.ndarray, unit: float, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """Add Σ table[code] over each window to `out`. Windows start every `stride` rows and columns."""
    columns, running = np.zeros(codes.shape[1], np.int64), np.zeros(codes.shape[1] + 1, np.int64)
    ends = running[width:]
    for y in range((len(out) - 1) * stride + height):
        entering = codes[y]
        if y < height:
            for x in range(columns.size):
                columns[x] += table[entering[x]]
        else:
            leaving = codes[y - height]
            for x in range(columns.size):
                columns[x] += table[entering[x]] - table[leaving[x]]
        top = y + 1 - height
        if top >= 0 and top % stride == 0:
            total, row = 0, out[top // stride]
            for x in range(columns.size):
                total += columns[x]  # it may wrap round, and differences are still right
                running[x + 1] = total
            for x in range(row.size):
                at = np.uint64(x * stride)
                row[x] += (ends[at] - running[at]) * unit


@kernel
def histogram_sums(
    codes: np.ndarray,
    states: np.ndarray,
    steps: np.ndarray,
    units: np.ndarray,
    height: int,
    width: int,
    stride: int,
    out: np.ndarray,
) -> None:
    """Σ f(count) over the bins of each window's histogram, for three functions f, into `out[0:3]`.

    `states[code]` is where that bin's stretch of `steps` starts, plus its count, and `steps` holds
    f(count + 1) - f(count). `codes` is (column, row, member), so that a window's column is contiguous.
    """
    one, members, flat = np.uint32(1), codes.shape[2], codes.reshape(len(codes), -1)
    for y in range(out.shape[1]):
        first = second = third = 0
        top, due, written = np.uint64(y * stride * members), width - 1, 0
        bottom, end = top + np.uint64(height * members), (out.shape[2] - 1) * stride + width
        for x in range(end + width):  # the last steps only empty the histogram
            if x >= width:
                column = np.uint64(x - width)
                for i in range(top, bottom):
                    code = flat[column, i]
                    state = states[code] = np.uint32(states[code] - one)
                    first, second, third = (first - steps[state, 0], second - steps[state, 1], third - steps[state, 2])
            if x < end:
                column = np.uint64(x)
                for i in range(top, bottom):
                    code = flat[column, i]
                    state = states[code]
                    states[code] = state + one
                    first, second, third = (first + steps[state, 0], second + steps[state, 1], third + steps[state, 2])
                if x == due:
                    out[0, y, written], out[1, y, written] = first * units[0], second * units[1]
                    out[2, y, written] = third * units[2]
                    due, written = due + stride, written + 1


@kernel
def histogram_peaks(
    codes: np.ndarray, states: np.ndarray, values: np.ndarray, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """The greatest `values[state]` over the bins of each window's histogram. See `histogram_sums`."""
    one = np.uint32(1)
    reached = np.zeros(values.max() + 2, np.int32)  # how many bins have passed through each value
    for y in range(len(out)):
        top, due, written, peak = np.uint64(y * stride), width - 1, 0, np.uint32(0)
        bottom, end = top + np.uint64(height), (out.shape[1] - 1) * stride + width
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
                if x == due:
                    while peak and not reached[peak]:
                        peak = np.uint32(peak - one)
                    out[y, written] = peak
                    due, written = due + stride, written + 1
