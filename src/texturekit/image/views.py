"""Filtered views of a grey picture. Pixels that do not count never reach a filter."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from texturekit._jit import kernel
from texturekit.image.levels import Levels, choose_levels, quantise, value_span
from texturekit.image.picture import Picture

SIGMA = math.sqrt(2)  # also the deviation of the 5×5 box
_GAUSSIAN = cv2.getGaussianKernel(11, SIGMA)
_EDGE = cv2.BORDER_REPLICATE
_FINE_LEVELS = 65534  # leaves a uint16 code for invalid pixels


def mean_view(grey: Picture) -> Picture:
    """The 5×5 box mean, not rounded."""
    if grey.pixels.dtype.kind == "u" and grey.valid is None:  # whole numbers keep running sums exact
        return Picture(cv2.boxFilter(grey.pixels, cv2.CV_64F, (5, 5), borderType=_EDGE))
    return _smooth_view(grey, np.full(5, 0.2))


def gaussian_view(grey: Picture) -> Picture:
    return _smooth_view(grey, _GAUSSIAN)


def canny_view(grey: Picture) -> Picture:
    """Edges, with the high threshold at the 70th percentile of the gradient and the low at 0.4 of it."""
    # Passing through fine levels gives the same numbers, so the same edges, for every number type.
    coarse = choose_levels(grey, 2)
    finer = (_FINE_LEVELS - 1) / 2
    levels = Levels(_FINE_LEVELS, coarse.low, coarse.scale * finer, 0.51)
    smooth = _smoothed(quantise(grey, levels).astype(np.float32), grey.valid, _GAUSSIAN)
    down, across, strength = (np.empty(grey.shape, np.float32) for _ in range(3))
    _sobel(cv2.copyMakeBorder(smooth, 1, 1, 1, 1, _EDGE), down, across, strength)
    counted = strength.reshape(-1) if grey.valid is None else strength[grey.valid]
    rank = int(0.7 * (counted.size - 1))
    counted.partition(rank)
    high, peak = math.sqrt(counted[rank]), math.sqrt(counted[rank:].max())
    gain = 20_000 / max(peak, 1000)  # OpenCV takes gradients as int16; the floor keeps rounding noise at 0
    dx, dy = (cv2.addWeighted(d, gain, d, 0, 0, dtype=cv2.CV_16S) for d in (across, down))
    edges = cv2.Canny(dx, dy, 0.4 * high * gain, high * gain, L2gradient=True)
    return Picture(edges > 0, grey.valid)


VIEWS: dict[str, Callable[[Picture], Picture]] = {
    "original": lambda grey: grey,
    "canny": canny_view,
    "mean": mean_view,
    "gaussian": gaussian_view,
}


def log_spectrum(grey: Picture) -> np.ndarray:
    """ln(1 + |Fourier transform|) of the picture minus its mean, with zero frequency in the middle."""
    return np.log1p(np.abs(np.fft.fftshift(np.fft.fft2(centred(grey)))))


def centred(grey: Picture) -> np.ndarray:
    """Values minus their mean, in float64, with 0 where a pixel does not count."""
    if grey.valid is None:
        return np.subtract(grey.pixels, valid_mean(grey), dtype=np.float64)
    return np.subtract(grey.pixels, valid_mean(grey), np.zeros(grey.shape), where=grey.valid, dtype=np.float64)


def valid_mean(grey: Picture) -> float:
    return cv2.mean(grey.numbers, None if grey.valid is None else grey.valid.view(np.uint8))[0]


def _smooth_view(grey: Picture, taps: np.ndarray) -> Picture:
    low = value_span(grey)[0]  # filtering about the minimum keeps a constant picture exactly constant
    smooth = _smoothed(np.subtract(grey.pixels, low, dtype=np.float64), grey.valid, taps)
    smooth += low
    return Picture(smooth, grey.valid, precision=grey.precision)


def _smoothed(values: np.ndarray, valid: np.ndarray | None, taps: np.ndarray) -> np.ndarray:
    """With a mask, the weighted mean of the valid pixels in reach."""
    if valid is None:
        return cv2.sepFilter2D(values, -1, taps, taps, borderType=_EDGE)
    weight = _smoothed(valid.astype(values.dtype), None, taps)
    return _smoothed(np.where(valid, values, 0), None, taps) / np.maximum(weight, 1e-30)


@kernel
def _sobel(padded: np.ndarray, down: np.ndarray, across: np.ndarray, strength: np.ndarray) -> None:
    for y in range(down.shape[0]):
        above, level, below = padded[y], padded[y + 1], padded[y + 2]
        for x in range(down.shape[1]):
            falling, rising = below[x + 2] - above[x], above[x + 2] - below[x]
            vertical, horizontal = below[x + 1] - above[x + 1], level[x + 2] - level[x]
            dy, dx = falling - rising + vertical + vertical, falling + rising + horizontal + horizontal
            down[y, x], across[y, x], strength[y, x] = dy, dx, dy * dy + dx * dx
