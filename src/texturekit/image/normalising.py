"""Standardising a whole image, so that scans whose values have no fixed unit can be compared."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.parallel import spans
from texturekit.image.grid import Box, whole_box
from texturekit.image.image import Image

_STRIP_PIXELS = 2**22  # read at a time


class Standard(NamedTuple):
    """The mean and the standard deviation of an image's valid pixels: of each band, or of an RGB image's luma."""

    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def of(cls, read: Callable[[Box], Image], shape: tuple[int, ...]) -> Self:
        """Measure an image of this shape a strip at a time, so that it need not fit in memory."""
        counts, means, variances = [], [], []
        for rows in spans(shape[0], max(_STRIP_PIXELS // int(np.prod(shape[1:])), 1)):
            strip = read((rows, *whole_box(shape[1:])))
            strip = strip.grey if strip.colour else strip
            values = strip.numbers if strip.valid is None else strip.numbers[strip.valid]
            values = values.reshape(-1, strip.pixels.size // int(np.prod(strip.shape)))
            if len(values):
                counts.append(len(values))
                means.append(values.mean(axis=0, dtype=np.float64))
                variances.append(np.square(values - means[-1]).mean(axis=0))
        if not counts:
            return cls(np.zeros(1), np.ones(1))
        mean = np.average(means, axis=0, weights=counts)
        deviation = np.sqrt(np.average(variances + np.square(means - mean), axis=0, weights=counts))
        is_constant = deviation <= strip.precision * np.abs(mean)
        return cls(mean, np.where(is_constant, np.inf, deviation))  # a constant image becomes 0

    def applied(self, image: Image) -> Image:
        """Return any part of that image, less the mean and over the deviation."""
        image = image.grey if image.colour else image
        pixels = image.numbers - self.means
        with np.errstate(invalid="ignore"):  # an invalid pixel may be infinite
            pixels /= self.deviations
        # Taking away a large mean leaves its rounding errors, which are large beside what remains.
        precision = image.precision * (1 + float(np.max(np.abs(self.means) / self.deviations)))
        return Image(pixels, image.valid, image.channels, precision, image.grid)
