"""Features of the values alone: the intensity statistics, and those of the histogram of levels."""

import math
from collections.abc import Sequence

import numpy as np

from texturekit._core.jit import kernel, signed, summing_kernel
from texturekit._core.parallel import job_count, ordered_map
from texturekit.features.glcm.cells import Cells
from texturekit.image.image import THREAD_PIXELS, Image

N_STATISTICS = 19
N_HISTOGRAM_FEATURES = 23
_N_SHARED = 16  # the features that `_describe` gives to both


def statistics(greys: Sequence[Image]) -> np.ndarray:
    """A row for each image: the features of `_describe`, then energy, root mean square and the number of pixels."""
    rows = np.full((len(greys), N_STATISTICS), np.nan)
    for grey, row in zip(greys, rows, strict=True):
        values = grey.numbers.reshape(-1) if grey.valid is None else grey.numbers[grey.valid]
        # float32 holds the smaller types exactly, and NumPy sorts it with vector instructions.
        values = values.astype(np.result_type(values, np.float32), copy=grey.valid is None)
        _sort(values)
        _statistics(values, row)
    return rows


def _sort(values: np.ndarray) -> None:
    """In place. A large array is parted at its middle, so that threads can sort the halves."""
    if values.size < THREAD_PIXELS or job_count() == 1:
        values.sort()
    else:
        middle = values.size // 2
        values.partition(middle)
        list(ordered_map(_sort, [values[:middle], values[middle:]]))


def histogram_features(cells: Cells, levels: np.ndarray) -> np.ndarray:
    """A column for each histogram: the features of `_describe`, then mode, entropy, uniformity and the gradients."""
    rows = np.full((len(levels), N_HISTOGRAM_FEATURES), np.nan)
    _histogram_features(cells, levels, rows)
    return np.ascontiguousarray(rows.T)


@kernel
def _statistics(values: np.ndarray, out: np.ndarray) -> None:
    n = values.size
    out[_N_SHARED + 2] = n
    if n:
        _describe(values, None, n, out)
        mean_square = out[0] * out[0] + out[1]
        out[_N_SHARED] = n * mean_square
        out[_N_SHARED + 1] = math.sqrt(mean_square)


@kernel
def _histogram_features(cells: Cells, levels: np.ndarray, rows: np.ndarray) -> None:
    for m in range(levels.size):
        occupied = cells.keys[cells.starts[m] : cells.starts[m + 1]]
        counts = cells.counts[cells.starts[m] : cells.starts[m + 1]]
        if not counts.size:
            continue
        histogram = np.zeros(levels[m])
        n = signed(0)
        for k in range(counts.size):
            histogram[occupied[k] - 1] = counts[k]
            n += counts[k]
        _describe(occupied, counts, n, rows[m])
        mean = rows[m, 0]
        mode = 0
        entropy = uniformity = 0.0
        for k in range(counts.size):
            share = counts[k] / n
            entropy -= share * math.log2(share)
            uniformity += share * share
            # Of equally common levels, IBSI takes the nearest to the mean, and then the lowest.
            nearer = abs(occupied[k] - mean) < abs(occupied[mode] - mean) - 1e-9
            if counts[k] > counts[mode] or (counts[k] == counts[mode] and nearer):
                mode = k
        rows[m, _N_SHARED] = occupied[mode]
        rows[m, _N_SHARED + 1] = entropy
        rows[m, _N_SHARED + 2] = uniformity
        _gradient_extremes(histogram, rows[m, _N_SHARED + 3 :])


@kernel
def _gradient_extremes(histogram: np.ndarray, out: np.ndarray) -> None:
    """The greatest of (H[i + 1] - H[i - 1]) / 2 and its level, then the least. The ends take a one-sided step."""
    for i in range(histogram.size):
        before = max(i - 1, 0)
        after = min(i + 1, histogram.size - 1)
        gradient = (histogram[after] - histogram[before]) / max(after - before, 1)
        if i == 0 or gradient > out[0]:
            out[0] = gradient
            out[1] = i + 1
        if i == 0 or gradient < out[2]:
            out[2] = gradient
            out[3] = i + 1


@summing_kernel
def _describe(values: np.ndarray, counts: np.ndarray | None, n: int, out: np.ndarray) -> None:
    """Describe n numbers, given as rising `values` that each occur `counts` times, or once.

    In order: mean, variance, skewness, excess kurtosis, median, minimum, 10th and 90th percentile, maximum,
    interquartile range, range, mean absolute deviation, the same of the values between those percentiles, mean
    deviation from the median, coefficient of variation, and quartile coefficient of dispersion.
    """
    least = np.float64(values[0])
    greatest = np.float64(values[-1])
    p10 = _percentile(values, counts, n, signed(10))
    p25 = _percentile(values, counts, n, signed(25))
    median = _percentile(values, counts, n, signed(50))
    p75 = _percentile(values, counts, n, signed(75))
    p90 = _percentile(values, counts, n, signed(90))
    # Sums are taken about the median, so that a constant region has no spread at all.
    total = central_total = central_n = 0.0
    for k in range(values.size):
        count = 1.0 if counts is None else float(counts[k])
        value = np.float64(values[k])
        central = count if (value >= p10) & (value <= p90) else 0.0
        total += count * (value - median)
        central_total += central * (value - median)
        central_n += central
    mean = median + total / n
    central_mean = median + central_total / max(central_n, 1.0)
    second = third = fourth = from_mean = from_median = from_central_mean = 0.0
    for k in range(values.size):
        count = 1.0 if counts is None else float(counts[k])
        value = np.float64(values[k])
        central = count if (value >= p10) & (value <= p90) else 0.0
        deviation = value - mean
        square = deviation * deviation
        second += count * square
        third += count * square * deviation
        fourth += count * square * square
        from_mean += count * abs(deviation)
        from_median += count * abs(value - median)
        from_central_mean += central * abs(value - central_mean)
    variance = second / n
    standard_deviation = math.sqrt(variance)
    out[0] = mean
    out[1] = variance
    out[2] = third / n / (variance * standard_deviation) if variance else 0.0
    out[3] = fourth / n / (variance * variance) - 3 if variance else 0.0
    out[4] = median
    out[5] = least
    out[6] = p10
    out[7] = p90
    out[8] = greatest
    out[9] = p75 - p25
    out[10] = greatest - least
    out[11] = from_mean / n
    out[12] = from_central_mean / max(central_n, 1.0)
    out[13] = from_median / n
    out[14] = _ratio(standard_deviation, mean)
    out[15] = _ratio(p75 - p25, p75 + p25)


@kernel
def _ratio(spread: float, centre: float) -> float:
    """No spread is 0 about any centre. Any other has no size relative to a centre of 0."""
    if spread == 0:
        return 0.0
    return spread / centre if centre else np.nan


@kernel
def _percentile(values: np.ndarray, counts: np.ndarray | None, n: int, percent: int) -> float:
    """Interpolated between the two numbers about rank (n - 1)·percent / 100, as NumPy's default is."""
    rank, remainder = divmod((n - 1) * percent, 100)
    below = _ranked(values, counts, rank)
    return below + (_ranked(values, counts, rank + 1) - below) * (remainder / 100) if remainder else below


@kernel
def _ranked(values: np.ndarray, counts: np.ndarray | None, rank: int) -> float:
    if counts is None:
        return np.float64(values[rank])
    k = 0
    while rank >= counts[k]:
        rank -= counts[k]
        k += 1
    return np.float64(values[k])
