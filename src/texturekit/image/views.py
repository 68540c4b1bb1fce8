"""Filtered views of a grey image. Pixels that do not count never reach a filter."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from texturekit.image.edges import trace_edges
from texturekit.image.image import Image
from texturekit.image.levels import Levels, quantise, value_span

SIGMA = math.sqrt(2)  # also the deviation of the 5×5 box
_GAUSSIAN = cv2.getGaussianKernel(11, SIGMA)
_EDGE = cv2.BORDER_REPLICATE
_FINE_LEVELS = 65532  # leaves a uint16 code for invalid pixels


def mean_view(grey: Image) -> Image:
    """The 5×5 box mean, not rounded."""
    if grey.pixels.dtype.kind == "u" and grey.valid is None:  # whole numbers keep running sums exact
        return Image(cv2.boxFilter(grey.pixels, cv2.CV_64F, (5, 5), borderType=_EDGE))
    return _smooth_view(grey, np.full(5, 0.2))


def gaussian_view(grey: Image) -> Image:
    return _smooth_view(grey, _GAUSSIAN)


def canny_view(grey: Image) -> Image:
    # Passing through fine levels gives the same numbers, so the same edges, for every number type.
    low, high = value_span(grey)
    levels = Levels(_FINE_LEVELS + 1, low, _FINE_LEVELS / (high - low) if high > low else 0.0, 0.51)
    smooth = _smoothed(quantise(grey, levels).astype(np.float32), grey.valid, _GAUSSIAN)
    return Image(trace_edges(cv2.copyMakeBorder(smooth, 1, 1, 1, 1, _EDGE), grey.valid), grey.valid)


VIEWS: dict[str, Callable[[Image], Image]] = {
    "original": lambda grey: grey,
    "canny": canny_view,
    "mean": mean_view,
    "gaussian": gaussian_view,
}


def log_spectrum(grey: Image) -> np.ndarray:
    """ln(1 + |Fourier transform|) of the image minus its mean, with zero frequency in the middle."""
    return np.log1p(np.abs(np.fft.fftshift(np.fft.fft2(centred(grey)))))


def centred(grey: Image) -> np.ndarray:
    """Values minus their mean, in float64, with 0 where a pixel does not count."""
    if grey.valid is None:
        return np.subtract(grey.pixels, valid_mean(grey), dtype=np.float64)
    return np.subtract(grey.pixels, valid_mean(grey), np.zeros(grey.shape), where=grey.valid, dtype=np.float64)


def valid_mean(grey: Image) -> float:
    return cv2.mean(grey.numbers, None if grey.valid is None else grey.valid.view(np.uint8))[0]


def _smooth_view(grey: Image, taps: np.ndarray) -> Image:
    low = value_span(grey)[0]  # filtering about the minimum keeps a constant image exactly constant
    smooth = _smoothed(np.subtract(grey.pixels, low, dtype=np.float64), grey.valid, taps)
    smooth += low
    return Image(smooth, grey.valid, precision=grey.precision)


def _smoothed(values: np.ndarray, valid: np.ndarray | None, taps: np.ndarray) -> np.ndarray:
    """With a mask, the weighted mean of the valid pixels in reach."""
    if valid is None:
        return cv2.sepFilter2D(values, -1, taps, taps, borderType=_EDGE)
    weight = _smoothed(valid.astype(values.dtype), None, taps)
    return _smoothed(np.where(valid, values, 0), None, taps) / np.maximum(weight, 1e-30)
