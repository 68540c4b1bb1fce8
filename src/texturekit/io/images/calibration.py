"""From the numbers that a file stores to the values that it declares them to mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box
from texturekit.io.images.reading import is_true_alpha
from texturekit.io.images.stored import Calibration, ImageHeader, Pixels, StoredImage

_UNCHANGED = (0.0, 1.0)


def calibrated(stored: StoredImage) -> StoredImage:
    """Return the image in its true units, as float64. One that declares no calibration is returned as it is.

    Nodata and alpha are judged on the stored numbers.
    """
    header = stored.header
    calibration = header.calibration
    if calibration is None:
        return stored
    if calibration.refusal:
        raise InputError(calibration.refusal)
    alpha = header.alpha if is_true_alpha(stored) else None
    polynomials = tuple(_UNCHANGED if band == alpha else own for band, own in enumerate(calibration.polynomials))
    header = header._replace(calibration=None, alpha=alpha, alpha_values=())
    return _Calibrated(header, stored, calibration._replace(polynomials=polynomials))


class _Calibrated(NamedTuple):
    header: ImageHeader
    stored: StoredImage
    calibration: Calibration

    def read(self, bands: Sequence[int]) -> Pixels:
        numbers, hidden = self.stored.read(bands)
        values = np.empty(numbers.shape)
        for position, band in enumerate(bands):
            # Horner's rule, in place. A float file's nodata may overflow, and is hidden anyway.
            *lower, highest = self.calibration.polynomials[band]
            result = values[..., position]
            result[...] = highest
            with np.errstate(over="ignore", invalid="ignore"):
                for coefficient in reversed(lower):
                    result *= numbers[..., position]
                    result += coefficient
        if self.calibration.clips_at_zero:
            np.maximum(values, 0, out=values)
        return Pixels(values, hidden)

    def window(self, box: Box) -> "_Calibrated":
        return self._replace(stored=self.stored.window(box))

    def overviews(self) -> list["_Calibrated"]:
        levels = self.stored.overviews()
        return [self._replace(header=self.header._replace(shape=level.header.shape), stored=level) for level in levels]
