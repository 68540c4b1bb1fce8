"""Filtered views of a grey image: smoothed, Canny's edges, and the spectrum. Invalid pixels never reach a filter."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.image.image import Image
from texturekit.image.levels import Levels, quantise, value_span

SIGMA = math.sqrt(2)  # also the deviation of the 5×5 box
_GAUSSIAN = cv2.getGaussianKernel(11, SIGMA)
_BORDER = cv2.BORDER_REPLICATE
_FINE_LEVELS = 65532  # leaves a uint16 code for invalid pixels
_TO_NEAREST = 0.51  # rounds to the nearest level, and a half goes up in every number type

_HIGH_QUANTILE = 0.7  # of the gradient's size. This and the next are MATLAB's defaults
_LOW_SHARE = 0.4  # of the high threshold
_NOISE = 1.0  # the squared gradient that rounding can leave in a flat area of 16-bit levels
_TAN_22 = np.float32(np.tan(np.pi / 8))  # parts the straight directions from the diagonal ones
_WEAK = 1
_EDGE = 2


def mean_view(grey: Image) -> Image:
    """Return the 5×5 box mean, not rounded."""
    if grey.pixels.dtype.kind == "u" and grey.valid is None:  # whole numbers keep running sums exact
        return Image(cv2.boxFilter(grey.pixels, cv2.CV_64F, (5, 5), borderType=_BORDER))
    return _smooth_view(grey, np.full(5, 0.2))


def gaussian_view(grey: Image) -> Image:
    return _smooth_view(grey, _GAUSSIAN)


def canny_view(grey: Image) -> Image:
    # Passing through fine levels gives the same numbers, so the same edges, for every number type.
    low, high = value_span(grey)
    levels = Levels(_FINE_LEVELS + 1, low, _FINE_LEVELS / (high - low) if high > low else 0.0, _TO_NEAREST)
    smooth = _smoothed(quantise(grey, levels).astype(np.float32), grey.valid, _GAUSSIAN)
    return Image(trace_edges(cv2.copyMakeBorder(smooth, 1, 1, 1, 1, _BORDER), grey.valid), grey.valid)


VIEWS: dict[str, Callable[[Image], Image]] = {
    "original": lambda grey: grey,
    "canny": canny_view,
    "mean": mean_view,
    "gaussian": gaussian_view,
}


def log_spectrum(grey: Image) -> np.ndarray:
    """Return ln(1 + |Fourier transform|) of the image minus its mean, with zero frequency in the middle."""
    return np.log1p(np.abs(np.fft.fftshift(np.fft.fft2(centred(grey)))))


def centred(grey: Image) -> np.ndarray:
    """Return the values minus their mean, in float64, with 0 at invalid pixels."""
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
    """Apply a separable filter. With a mask, take the weighted mean of the valid pixels in reach."""
    if valid is None:
        return cv2.sepFilter2D(values, -1, taps, taps, borderType=_BORDER)
    weight = _smoothed(valid.astype(values.dtype), None, taps)
    return _smoothed(np.where(valid, values, 0), None, taps) / np.maximum(weight, 1e-30)


def trace_edges(padded: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return Canny's edges of a smoothed float32 image that has a border of one pixel.

    Only valid pixels set the thresholds. OpenCV's version cannot take its thresholds from the gradient, and is slower.

    References
    ----------
    J. Canny (1986). A computational approach to edge detection. IEEE Transactions on Pattern Analysis and Machine
    Intelligence 8(6), 679–698.
    """
    strength = np.zeros(padded.shape, np.float32)
    direction = np.empty(padded.shape, np.uint8)
    _gradients(padded, strength, direction)
    if valid is not None:
        strength[1:-1, 1:-1] *= valid
    n_valid = (len(padded) - 2) * (padded.shape[1] - 2) if valid is None else int(np.count_nonzero(valid))
    # The zeros of the border and of the holes rank first.
    near, rank = _near_rank(
        strength.reshape(-1).view(np.uint32), strength.size - n_valid + int(_HIGH_QUANTILE * (n_valid - 1))
    )
    near.partition(rank)
    high = max(float(near.view(np.float32)[rank]), _NOISE)
    marks = np.zeros(padded.shape, np.uint8)
    _mark_ridges(strength, direction, np.float32(max(_LOW_SHARE**2 * high, _NOISE)), np.float32(high), marks)
    _link(marks)
    return marks[1:-1, 1:-1] == _EDGE


@kernel
def _gradients(padded: np.ndarray, strength: np.ndarray, direction: np.ndarray) -> None:
    """Compute Sobel's squared size, and its direction: across, down, falling or rising."""
    for y in range(len(padded) - 2):
        above = padded[y]
        level = padded[y + 1]
        below = padded[y + 2]
        for x in range(padded.shape[1] - 2):
            falling = below[x + 2] - above[x]
            rising = above[x + 2] - below[x]
            vertical = below[x + 1] - above[x + 1]
            horizontal = level[x + 2] - level[x]
            dy = falling - rising + vertical + vertical
            dx = falling + rising + horizontal + horizontal
            strength[y + 1, x + 1] = dy * dy + dx * dx
            way = np.uint8(2) if dx * dy > 0 else np.uint8(3)
            way = np.uint8(1) if abs(dx) < _TAN_22 * abs(dy) else way
            direction[y + 1, x + 1] = np.uint8(0) if abs(dy) < _TAN_22 * abs(dx) else way


@kernel
def _near_rank(bits: np.ndarray, rank: int) -> tuple[np.ndarray, int]:
    """Return the few floats whose leading bits are those of the one at `rank`, and its rank among them."""
    counts = np.zeros(1 << 13, np.uint32)
    leading = 0
    for value in bits:
        counts[unsigned(value >> 19)] += 1
    while rank >= counts[leading]:
        rank = rank - int(counts[leading])
        leading += 1
    near = np.empty(counts[leading] + 1, np.uint32)
    found = 0
    for value in bits:
        near[unsigned(found)] = value
        found += value >> 19 == leading
    return near[:found], rank


@kernel
def _mark_ridges(
    strength: np.ndarray, direction: np.ndarray, low: np.float32, high: np.float32, marks: np.ndarray
) -> None:
    """Non-maximum suppression: mark the pixels that are stronger than both neighbours along their gradient."""
    for y in range(len(marks) - 2):
        above = strength[y]
        level = strength[y + 1]
        below = strength[y + 2]
        for x in range(marks.shape[1] - 2):
            own = level[x + 1]
            way = direction[y + 1, x + 1]
            peak = (way == 0) & (own > level[x]) & (own >= level[x + 2])
            peak |= (way == 1) & (own > above[x + 1]) & (own >= below[x + 1])
            peak |= (way == 2) & (own > above[x]) & (own > below[x + 2])
            peak |= (way == 3) & (own > above[x + 2]) & (own > below[x])
            marks[y + 1, x + 1] = np.uint8(peak & (own > low)) + np.uint8(peak & (own > high))


@kernel
def _link(marks: np.ndarray) -> None:
    """Promote the weak pixels that a chain of weak pixels joins to an edge."""
    width = marks.shape[1]
    flat = marks.reshape(-1)
    touching = np.empty(width - 2, np.uint8)
    stack = np.empty(flat.size + 1, np.uint32)
    top = 0
    for y in range(len(marks) - 2):
        above = marks[y]
        level = marks[y + 1]
        below = marks[y + 2]
        for x in range(width - 2):
            around = above[x] | above[x + 1] | above[x + 2] | level[x] | level[x + 2]
            touching[x] = level[x + 1] & (around | below[x] | below[x + 1] | below[x + 2]) >> 1
        for x in range(width - 2):
            if touching[x]:
                level[x + 1] = _EDGE
                stack[unsigned(top)] = (y + 1) * width + x + 1
                top += 1
    while top:
        top -= 1
        here = np.int64(stack[unsigned(top)])
        for step in (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1):
            weak = flat[unsigned(here + step)] == _WEAK
            flat[unsigned(here + step)] += weak
            stack[unsigned(top)] = here + step
            top += weak
