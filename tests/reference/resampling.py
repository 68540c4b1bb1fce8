"""Resampling of a whole image, by SciPy."""

import math

import numpy as np
from scipy.ndimage import map_coordinates


def resample(values, mask, old, new, order):
    """The values and the mask at every point of the new grid, which shares its centre with the old."""
    axes = []
    for n, before, after in zip(values.shape, old, new, strict=True):
        m = math.ceil(round(n * before / after, 9))
        axes.append((n - 1) / 2 + (np.arange(m) - (m - 1) / 2) * after / before)
    points = np.meshgrid(*axes, indexing="ij")
    inside = map_coordinates(mask.astype(float), points, order=1, mode="nearest").round(9) >= 0.5
    return map_coordinates(values.astype(float), points, order=order, mode="nearest"), inside
