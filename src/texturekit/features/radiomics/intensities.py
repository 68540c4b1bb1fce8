"""What depends on the values alone: IBSI's intensity statistics, histogram features and re-segmentation."""

import math
from collections.abc import Sequence

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel, signed, summing_kernel
from texturekit._core.parallel import job_count, ordered_map
from texturekit.features.glcm.counts import SparseCounts
from texturekit.image.image import THREAD_PIXELS, Image
from texturekit.image.levels import Range, value_span

N_STATISTICS = 19
N_HISTOGRAM_FEATURES = 23
_N_SHARED = 16  # the features that `_describe` gives to both
_TIE = 1e-9  # levels; distances from the mean that differ by less are equal


def statistics(greys: Sequence[Image]) -> np.ndarray:
    """Return a row for each image: the features of `_describe`, energy, root mean square and the pixel count."""
    rows = np.full((len(greys), N_STATISTICS), np.nan)
    for grey, row in zip(greys, rows, strict=True):
        _statistics(sorted_values(grey), row)
    return rows


def sorted_values(grey: Image) -> np.ndarray:
    """Return the valid values in rising order, as floats."""
    values = grey.numbers.reshape(-1) if grey.valid is None else grey.numbers[grey.valid]
    # float32 holds the smaller types exactly, and NumPy sorts it with vector instructions.
    values = values.astype(np.result_type(values, np.float32), copy=grey.valid is None)
    _sort(values)
    return values


def _sort(values: np.ndarray) -> None:
    """Sort in place. A large array is partitioned at its middle, so that threads can sort the halves."""
    if values.size < THREAD_PIXELS or job_count() == 1:
        values.sort()
    else:
        middle = values.size // 2
        values.partition(middle)
        list(ordered_map(_sort, [values[:middle], values[middle:]]))


def histogram_features(cells: SparseCounts, levels: np.ndarray) -> np.ndarray:
    """Return a column for each histogram: the features of `_describe`, mode, entropy, uniformity and gradients."""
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
def _histogram_features(cells: SparseCounts, levels: np.ndarray, rows: np.ndarray) -> None:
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
            nearer = abs(occupied[k] - mean) < abs(occupied[mode] - mean) - _TIE
            if counts[k] > counts[mode] or (counts[k] == counts[mode] and nearer):
                mode = k
        rows[m, _N_SHARED] = occupied[mode]
        rows[m, _N_SHARED + 1] = entropy
        rows[m, _N_SHARED + 2] = uniformity
        _gradient_extremes(histogram, rows[m, _N_SHARED + 3 :])


@kernel
def _gradient_extremes(histogram: np.ndarray, out: np.ndarray) -> None:
    """Find the greatest (H[i + 1] - H[i - 1]) / 2 and its level, then the least. The ends take a one-sided step."""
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
    """Return spread / centre. It is 0 if there is no spread, and otherwise NaN for a centre of 0."""
    if spread == 0:
        return 0.0
    return spread / centre if centre else np.nan


@kernel
def _percentile(values: np.ndarray, counts: np.ndarray | None, n: int, percent: int) -> float:
    """Interpolate between the two numbers about rank (n - 1)·percent / 100, as NumPy does by default."""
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


def resegment(grey: Image, keep_range: Range | None, drop_outliers: float | None) -> Image:
    """Keep the values in the range, and then those within so many standard deviations of what is left's mean.

    A filter's response keeps the pixels that its unfiltered image keeps.
    """
    if grey.unfiltered:
        kept = resegment(grey.unfiltered, keep_range, drop_outliers)
        return grey if kept is grey.unfiltered else grey.within(kept.valid)
    if keep_range is not None:
        grey = _keep_between(grey, *keep_range)
    if drop_outliers is not None and (grey.valid is None or grey.valid.any()):
        valid = None if grey.valid is None else grey.valid.reshape(-1)
        mean, deviation = _mean_and_deviation(grey.numbers.reshape(-1), valid, value_span(grey)[0])
        grey = _keep_between(grey, mean - drop_outliers * deviation, mean + drop_outliers * deviation)
    return grey


def check_some_are_kept(image: Image, keep_range: Range | None, drop_outliers: float | None) -> None:
    """Refuse options that leave no voxel of the image, or of one of its bands."""
    is_banded = image.channels.kind == "bands"
    for grey in map(image.band, range(image.pixels.shape[-1])) if is_banded else [image.grey]:
        kept = resegment(grey, keep_range, drop_outliers)
        if kept.valid is not None and not kept.valid.any():
            _refuse(grey, keep_range, drop_outliers)


def _refuse(grey: Image, keep_range: Range | None, drop_outliers: float | None) -> None:
    least, greatest = value_span(grey)
    if least > greatest:  # there were none to begin with, which is not these options' doing
        return
    options = [] if keep_range is None else [f"keep_range {keep_range[0]:g},{keep_range[1]:g}"]
    options += [] if drop_outliers is None else [f"drop_outliers {drop_outliers:g}"]
    raise InputError(f"{' with '.join(options)} leaves no voxel: the values run from {least:g} to {greatest:g}")


def _keep_between(grey: Image, low: float, high: float) -> Image:
    """Keep the values from `low` to `high`, with both ends, allowing for the rounding of the values' type."""
    low -= abs(low) * grey.precision
    high += abs(high) * grey.precision
    kept = grey.numbers >= np.float64(low)
    kept &= grey.numbers <= np.float64(high)
    return grey.within(kept)


@summing_kernel
def _mean_and_deviation(values: np.ndarray, valid: np.ndarray | None, origin: float) -> tuple[float, float]:
    """Return both from sums about `origin`, one of the values, so that a large offset does not hide a small spread."""
    n = total = squares = 0.0
    for k in range(values.size):
        is_valid = True if valid is None else valid[k]
        offset = np.float64(values[k]) - origin if is_valid else 0.0
        n += is_valid
        total += offset
        squares += offset * offset
    mean = total / n
    return origin + mean, math.sqrt(max(squares / n - mean * mean, 0.0))
