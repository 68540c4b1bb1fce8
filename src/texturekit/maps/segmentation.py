"""The class at each place in a large image: classify a grid of windows, and let those that cover a place vote.

A window across a border sees a mixture, and is seldom sure. So sure windows outvote it, and borders stay sharp.
"""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from texturekit._core.jit import kernel
from texturekit._core.parallel import spans
from texturekit.features.settings import Settings
from texturekit.image.image import Image, as_image
from texturekit.maps.patches import measure_patches

if TYPE_CHECKING:
    from texturekit.io.rasters import Raster

_BAND_PIXELS = 2**23
_BAND_WINDOWS = 4096
_LEAST_DOUBT = 1e-3


class Band(NamedTuple):
    """Some rows of the result. `codes` index the model's classes, and are -1 where nothing is known."""

    rows: slice
    codes: np.ndarray
    confidence: np.ndarray
    picture: Image


def segment_bands(
    image: "Raster",
    window: tuple[int, int],
    stride: int,
    settings: Settings,
    classify: Callable[[np.ndarray], np.ndarray],
) -> Iterator[Band]:
    """`classify` turns rows of features into probabilities."""
    height, width = image.shape
    tops, lefts = (
        np.unique(np.append(np.arange(0, length - side, stride), length - side))
        for length, side in zip(image.shape, window, strict=True)
    )
    row_middles, column_middles = tops + (window[0] - 1) / 2, lefts + (window[1] - 1) / 2
    across = np.interp(np.arange(width), column_middles, np.arange(len(lefts)))
    reach = window[0] // 2 // stride + 1  # in rows of the grid
    votes: deque[np.ndarray] = deque()  # those of the latest rows before row `measured`
    start = measured = 0
    for part in spans(len(tops), min(_BAND_PIXELS // (width * stride), _BAND_WINDOWS // len(lefts))):
        stop = height if part.stop == len(tops) else int(row_middles[part.stop - 1]) + 1
        fresh = tops[measured : part.stop + reach]
        first, measured = fresh.min(initial=start), measured + len(fresh)
        picture = as_image(image.rows(slice(first, tops[measured - 1] + window[0]))())
        if fresh.size:
            values = measure_patches(picture, list(product((fresh - first).tolist(), lefts.tolist())), window, settings)
            probabilities = classify(values) * ~np.isnan(values).all(axis=1, keepdims=True)
            weighted = probabilities / (1 + _LEAST_DOUBT - probabilities.max(axis=1, keepdims=True))
            votes.extend(_pooled(row, column_middles, window[1]) for row in np.split(weighted, len(fresh)))
        while measured - len(votes) < part.start - 1 - reach:
            votes.popleft()
        middles = row_middles[measured - len(votes) : measured]
        grid = _pooled(np.array(votes), middles, window[0])
        grid /= np.maximum(grid.sum(axis=2, keepdims=True), 1e-300)
        down = np.interp(np.arange(start, stop), middles, np.arange(len(grid)))
        codes, confidence = (np.empty((stop - start, width), np.int32), np.empty((stop - start, width), np.float32))
        _blend(grid, down, across, codes, confidence)
        shown = picture.crop((slice(start - first, stop - first),))
        if shown.valid is not None:
            codes[~shown.valid], confidence[~shown.valid] = -1, np.nan
        yield Band(slice(start, stop), codes, confidence, shown)
        start = stop


def _pooled(votes: np.ndarray, middles: np.ndarray, side: int) -> np.ndarray:
    """Along the first axis, each window's middle collects the votes of those that cover it. Nearer ones count more."""
    out = votes.copy()
    for shift in range(1, len(votes)):
        gaps = (middles[shift:] - middles[:-shift]) / side
        if gaps.min() > 0.5:
            break
        says = np.where(gaps > 0.5, 0, 1 - gaps / 0.6).reshape(-1, *[1] * (votes.ndim - 1))
        out[shift:] += says * votes[:-shift]
        out[:-shift] += says * votes[shift:]
    return out


@kernel
def _blend(grid: np.ndarray, down: np.ndarray, across: np.ndarray, codes: np.ndarray, confidence: np.ndarray) -> None:
    """Bilinear in the shares of the vote. A place that no measured window covers holds zeros, so it has no say."""
    rows, columns, n_classes = grid.shape
    line = np.empty((columns, n_classes))
    for y in range(down.size):
        upper = int(down[y])
        lower, share = min(upper + 1, rows - 1), down[y] - upper
        for column in range(columns):
            for c in range(n_classes):
                line[column, c] = grid[upper, column, c] + share * (grid[lower, column, c] - grid[upper, column, c])
        for x in range(across.size):
            left = int(across[x])
            right, share = min(left + 1, columns - 1), across[x] - left
            best, most, total = -1, 0.0, 0.0
            for c in range(n_classes):
                value = line[left, c] + share * (line[right, c] - line[left, c])
                total += value
                if value > most:
                    best, most = c, value
            codes[y, x], confidence[y, x] = best, most / total
