"""Taking voxels out of a mask by their values, which IBSI calls re-segmentation."""

import math

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import summing_kernel
from texturekit.image.image import Image
from texturekit.image.levels import Range, value_span


def resegment(grey: Image, keep_range: Range | None, drop_outliers: float | None) -> Image:
    """Keep the values in the range, and then those within so many standard deviations of what is left's mean."""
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
    """Both ends are kept, with whatever rounding the values' type gave them."""
    low -= abs(low) * grey.precision
    high += abs(high) * grey.precision
    kept = grey.numbers >= np.float64(low)
    kept &= grey.numbers <= np.float64(high)
    return grey.within(kept)


@summing_kernel
def _mean_and_deviation(values: np.ndarray, valid: np.ndarray | None, origin: float) -> tuple[float, float]:
    """Sums are taken about `origin`, one of the values, so that a large offset does not swamp a small spread."""
    n = total = squares = 0.0
    for k in range(values.size):
        counts = True if valid is None else valid[k]
        offset = np.float64(values[k]) - origin if counts else 0.0
        n += counts
        total += offset
        squares += offset * offset
    mean = total / n
    return origin + mean, math.sqrt(max(squares / n - mean * mean, 0.0))
