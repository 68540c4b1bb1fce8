"""IBSI's local intensity features: the mean value in a ball, from running sums along each row."""

import math
from functools import lru_cache

import numpy as np

from texturekit._core.jit import inner_kernel, kernel
from texturekit.image.image import Image


def intensity_peaks(grey: Image, kept: Image, radius: float) -> tuple[float, float]:
    """Return the local and the global peak. Balls are centred on the kept pixels, and take in any pixel with data."""
    centres = np.ones(kept.shape, bool) if kept.valid is None else kept.valid
    if not centres.any():
        return math.nan, math.nan
    spacing = grey.grid.spacing or (1.0,) * centres.ndim
    wide, box = grey.around([int(radius / side) for side in spacing])
    reach = tuple(min(int(radius / side), length - 1) for side, length in zip(spacing, wide.shape, strict=True))
    rows = _ball_rows((1.0, *spacing)[-3:], (0, *reach)[-3:], radius)
    shape = (1, *wide.shape)[-3:]
    has_data = np.ones(shape, bool) if wide.valid is None else wide.valid.reshape(shape)
    sums = _running_sums(np.where(has_data, wide.numbers.reshape(shape), 0), reach[-1], np.float64)
    counts = _running_sums(has_data, reach[-1], np.int32)
    corner = np.array([0, *(span.start for span in box)][-3:])
    means = np.empty((1, *kept.shape)[-3:])
    _ball_means(sums, counts, rows, corner, reach[-1], centres.reshape(means.shape), means)
    means = means.reshape(kept.shape)[centres]
    values = kept.numbers[centres]
    return means[values == values.max()].max(), means.max()


@lru_cache(maxsize=16)
def _ball_rows(spacing: tuple[float, ...], reach: tuple[int, ...], radius: float) -> np.ndarray:
    """Return each row of the ball: its steps in z and y from the centre, and how far it reaches along x."""
    z, y = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1].reshape(2, -1)
    left = radius**2 - (z * spacing[0]) ** 2 - (y * spacing[1]) ** 2
    inside = left >= 0
    half_widths = np.minimum(np.sqrt(left[inside]) / spacing[2], reach[2])
    return np.column_stack([z[inside], y[inside], half_widths.astype(np.int64)])


def _running_sums(values: np.ndarray, margin: int, dtype: type) -> np.ndarray:
    """Return, at `margin` + x, the sum of the row's values before x. That is for x up to `margin` beyond either end."""
    width = values.shape[-1]
    sums: np.ndarray = np.zeros((*values.shape[:-1], width + 2 * margin + 1), dtype)
    np.cumsum(values, axis=-1, dtype=dtype, out=sums[..., margin + 1 : margin + 1 + width])
    sums[..., margin + 1 + width :] = sums[..., margin + width, None]
    return sums


@kernel
def _ball_means(
    sums: np.ndarray,
    counts: np.ndarray,
    rows: np.ndarray,
    corner: np.ndarray,
    margin: int,
    centres: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill in `means` wherever a row has a centre. The first of `centres` lies at `corner` in the sums."""
    depth, height, width = centres.shape
    count = np.empty(width, np.int32)
    for z in range(depth):
        for y in range(height):
            if not centres[z, y].any():
                continue
            total = means[z, y]
            total[:] = 0
            count[:] = 0
            for k in range(len(rows)):
                plane, row = corner[0] + z + rows[k, 0], corner[1] + y + rows[k, 1]
                if 0 <= plane < sums.shape[0] and 0 <= row < sums.shape[1]:
                    start = margin + corner[2] - rows[k, 2]
                    stop = margin + corner[2] + rows[k, 2] + 1
                    _add_difference(total, sums[plane, row, stop:], sums[plane, row, start:])
                    _add_difference(count, counts[plane, row, stop:], counts[plane, row, start:])
            for x in range(width):
                total[x] /= count[x]


@inner_kernel
def _add_difference(total: np.ndarray, after: np.ndarray, before: np.ndarray) -> None:
    for x in range(total.size):
        total[x] += after[x] - before[x]
