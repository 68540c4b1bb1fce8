"""Box-counting dimension."""

import math

import numpy as np

from texturekit._core.jit import kernel
from texturekit.image.image import Image
from texturekit.image.views import valid_mean


def fractal_dimension(grey: Image) -> float:
    """The slope of log(boxes that hold a pixel above the mean) against log(1 / box size).

    Sizes are the powers of two up to half the longer side. No pixel of a constant image is above its
    mean, so it counts as filled, or as empty (dimension 0) if it is black.
    """
    mean = valid_mean(grey)
    # A pixel that equals the mean must not pass it through rounding.
    threshold = mean + abs(mean) * max(grey.precision, 1e-12)
    whole = grey.pixels.dtype.kind in "bu"
    dimension = _box_slope(grey.numbers, grey.valid, math.floor(threshold) if whole else threshold)
    if math.isnan(dimension) and mean:
        dimension = _box_slope(grey.numbers, grey.valid, -1 if whole else -math.inf)
    return 0.0 if math.isnan(dimension) else dimension


@kernel
def _box_slope(values: np.ndarray, valid: np.ndarray | None, threshold: float) -> float:
    """−12 Σ (k − mean k) · log2(boxes of side 2^k) / (n (n² − 1)), over n sizes; NaN if no value is above."""
    marked: np.ndarray = np.empty(values.shape, np.uint8)
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            above = values[y, x] > threshold
            if valid is not None:
                above &= valid[y, x]
            marked[y, x] = above
    longer = max(marked.shape[0], marked.shape[1])
    sizes = 0
    total = 0.0
    moment = 0.0
    while sizes < 2 or 2 << sizes <= longer:
        if sizes:
            marked = _halved(marked)
        boxes = 0
        for box in marked.reshape(-1):
            boxes += box
        if not boxes:
            return np.nan
        total += math.log2(boxes)
        moment += sizes * math.log2(boxes)
        sizes += 1
    return (total * (sizes - 1) / 2 - moment) * 12 / (sizes * (sizes * sizes - 1))


@kernel
def _halved(marked: np.ndarray) -> np.ndarray:
    height, width = marked.shape
    out = np.empty(((height + 1) // 2, (width + 1) // 2), np.uint8)
    for y in range(len(out)):
        upper = marked[2 * y]
        lower = marked[min(2 * y + 1, height - 1)]
        row = out[y]
        for x in range(width // 2):
            row[x] = upper[2 * x] | upper[2 * x + 1] | lower[2 * x] | lower[2 * x + 1]
        if width % 2:
            row[-1] = upper[-1] | lower[-1]
    return out
