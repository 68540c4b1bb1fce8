"""Sums over a sliding window, updated by what enters and leaves it.

They run in fixed point. Integer sums cannot drift along a row, nor depend on where a tile starts.
"""

import numpy as np

from texturekit._core.jit import kernel


def fixed_point(table: np.ndarray, terms: int) -> tuple[np.ndarray, float]:
    """Integers so scaled that `terms` of them fit in 63 bits, and the factor that scales a sum back."""
    bits_needed = np.frexp(np.abs(table).max() * terms)[1]
    unit = 2.0 ** (bits_needed - 62)
    return np.rint(table / unit).astype(np.int64), unit


@kernel
def box_sums(
    codes: np.ndarray, table: np.ndarray, unit: float, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """Add Σ table[code] over each window to `out`. Windows start every `stride` rows and columns."""
    columns = np.zeros(codes.shape[1], np.int64)  # each column's sum over the latest `height` rows
    running = np.zeros(codes.shape[1] + 1, np.int64)  # those, added up from the left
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
            row = out[top // stride]
            total = 0
            for x in range(columns.size):
                total += columns[x]  # it may wrap round, and differences are still right
                running[x + 1] = total
            for x in range(row.size):
                left = np.uint64(x * stride)
                row[x] += (ends[left] - running[left]) * unit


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

    `states[code]` is where that bin's section of `steps` starts, plus its count, and `steps` holds
    f(count + 1) - f(count). `codes` is (column, row, member), so that a window's column is contiguous.
    """
    one = np.uint32(1)
    members = codes.shape[2]
    flat = codes.reshape(len(codes), -1)
    end = (out.shape[2] - 1) * stride + width
    for y in range(out.shape[1]):
        first = second = third = 0
        top = np.uint64(y * stride * members)
        bottom = top + np.uint64(height * members)
        window_end = width - 1  # the column that completes the next window
        written = 0
        for x in range(end + width):  # the last steps only empty the histogram
            if x >= width:
                column = np.uint64(x - width)
                for i in range(top, bottom):
                    code = flat[column, i]
                    state = states[code] = np.uint32(states[code] - one)
                    first -= steps[state, 0]
                    second -= steps[state, 1]
                    third -= steps[state, 2]
            if x < end:
                column = np.uint64(x)
                for i in range(top, bottom):
                    code = flat[column, i]
                    state = states[code]
                    states[code] = state + one
                    first += steps[state, 0]
                    second += steps[state, 1]
                    third += steps[state, 2]
                if x == window_end:
                    out[0, y, written] = first * units[0]
                    out[1, y, written] = second * units[1]
                    out[2, y, written] = third * units[2]
                    window_end += stride
                    written += 1


@kernel
def histogram_peaks(
    codes: np.ndarray, states: np.ndarray, values: np.ndarray, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """The greatest `values[state]` over the bins of each window's histogram. See `histogram_sums`."""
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
