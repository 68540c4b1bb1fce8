"""IBSI's intensity-volume histogram: the share of a region that reaches each value."""

import math

import numpy as np

from texturekit.features.radiomics.catalogue import IVH
from texturekit.features.radiomics.intensities import sorted_values
from texturekit.image.image import Image
from texturekit.image.levels import Range

_PERCENTS = (10, 90)
_GUARD = 1e-9  # of a bin; keeps in the upper bin a value that lies on an edge but for rounding


def ivh_features(grey: Image, span: Range | None, bins: str | None) -> tuple[float, ...]:
    """Return the features of `IVH`. `span` is the range of the histogram, if it is not that of the values."""
    values = sorted_values(grey)
    if not values.size:
        return (math.nan,) * len(IVH)
    is_whole = bins is None and np.array_equal(values, np.rint(values))
    values = values.astype(np.float64, copy=False)
    low, high = span or (values[0], values[-1])
    kind, _, size = (bins or "").partition(":")
    origin, scale, step = 0.0, 1.0, 1.0  # the value of bin i is origin + scale * i, and the next bin is i + step
    if kind == "count":
        low, high = 1, int(size)
        values = 1 + _bin_numbers(values, values[0], (values[-1] - values[0]) / high or 1.0, high - 1)
    elif kind == "width":
        scale = float(size)
        origin = low + scale / 2
        last = max(np.ceil((high - low) / scale - _GUARD) - 1, 0)
        values = _bin_numbers(values, low, scale, last)
        low, high = 0, last
    elif not is_whole:
        step = 0.0  # the limit of ever finer bins

    n = values.size
    thresholds = [low + (high - low) * percent / 100 for percent in _PERCENTS]
    v10, v90 = (n - values.searchsorted(thresholds)) / n if high > low else (math.nan, math.nan)
    # One step above the greatest value that too many voxels reach.
    i10, i90 = (origin + scale * min(values[n - 1 - n * percent // 100] + step, high) for percent in _PERCENTS)
    return v10, v90, i10, i90, v10 - v90, i10 - i90


def _bin_numbers(values: np.ndarray, low: float, width: float, last: float) -> np.ndarray:
    return np.floor((values - low) / width + _GUARD).clip(0, last)
