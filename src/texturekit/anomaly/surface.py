"""An image with its exposure and its units taken away."""

from typing import NamedTuple

import cv2
import numpy as np

from texturekit.image.image import Image

MOST_CHANNELS = 12  # neighbouring bands of a spectrum say much the same, so more are averaged down to these
_LEAST_CONTRAST = 0.02  # a smooth surface in a photograph varies by about this share of its brightness
_MOST_STRETCH = 1e6  # beyond this, only the rounding of float32 is left to stretch
_DARKEST = 0.01  # a channel's level counts as at least this share of the brightest channel's
_FAR = 1e4  # a wild value is clipped to this many times the level, so that no sum overflows
_SAMPLED_PIXELS = 2**14  # enough for a level that is right to 1 %


class Surface(NamedTuple):
    """`planes` has a float32 image for each channel, whose mean is 1. Pixels that are not `valid` hold 1.

    `tint` is the logarithm of each channel's own level, less the mean of those: the colour of the whole.
    """

    planes: np.ndarray
    tint: np.ndarray
    valid: np.ndarray | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.planes.shape[1], self.planes.shape[2]


def as_surface(image: Image, stretch: float, n_channels: int) -> Surface:
    """plane = 1 + stretch · (pixels − mean) / level, where the level is the greater of |mean| and the deviation.

    In a photograph that is pixels / mean. A grey image is repeated to fill `n_channels`.
    """
    channels = _channels(image)
    planes = np.empty((len(channels), *image.shape), np.float32)
    levels = np.empty(len(channels))
    for index, pixels in enumerate(channels):
        mean, deviation = _mean_and_deviation(pixels, image.valid)
        levels[index] = max(abs(mean), deviation) or 1.0
        with np.errstate(over="ignore", invalid="ignore"):  # pixels that do not count hold anything
            centred = pixels - (mean if pixels.dtype == np.float64 else np.float32(mean))
            np.multiply(centred, stretch / levels[index], out=planes[index], casting="same_kind")
    if image.valid is not None:
        planes[:, ~image.valid] = 0
    np.clip(planes, -_FAR, _FAR, out=planes)
    planes += 1
    tint = np.log(np.maximum(levels / levels.max(), _DARKEST)).astype(np.float32)
    repeats = n_channels // len(channels)
    if repeats > 1:
        planes = planes.repeat(repeats, axis=0)
    return Surface(planes, (tint - tint.mean()).repeat(repeats), image.valid)


def contrast(image: Image) -> float:
    """The deviation as a share of the level, in the channel where it is greatest."""
    moments = [_mean_and_deviation(pixels, image.valid) for pixels in _channels(image)]
    return max(deviation / (max(abs(mean), deviation) or 1.0) for mean, deviation in moments)


def stretch_for(usual_contrast: float) -> float:
    """Heights or temperatures can vary by a millionth of their mean. This factor gives them a photograph's contrast."""
    if usual_contrast == 0:
        return 1.0
    return min(max(_LEAST_CONTRAST / usual_contrast, 1.0), _MOST_STRETCH)


def _channels(image: Image) -> list[np.ndarray]:
    pixels = image.numbers
    if pixels.ndim == 2:
        return [pixels]
    if pixels.shape[-1] <= MOST_CHANNELS:
        return list(cv2.split(pixels))
    return [bands.mean(axis=-1) for bands in np.array_split(pixels, MOST_CHANNELS, axis=-1)]


def _mean_and_deviation(pixels: np.ndarray, valid: np.ndarray | None) -> tuple[float, float]:
    values = pixels.reshape(-1) if valid is None else pixels[valid]
    if pixels.dtype.kind == "f":
        # Hot pixels and unmarked nodata must not set the level, and float images have no bound on them.
        sample = values[:: 1 + values.size // _SAMPLED_PIXELS].astype(np.float64)
        low, high = np.quantile(sample, (0.01, 0.99))
        reach = 10 * (high - low) or np.inf
        values = np.clip(values, low - reach, high + reach)
    first = float(values[0])  # the shift keeps a tiny deviation from drowning in a large mean
    mean, deviation = cv2.meanStdDev(values - first if pixels.dtype.kind == "f" else values)
    return mean.item() + (first if pixels.dtype.kind == "f" else 0), deviation.item()
