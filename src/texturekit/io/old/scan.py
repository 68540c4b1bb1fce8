"""What every image reader returns, and the steps that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError
from texturekit.image.image import Image, as_image, channels_equal, in_any_band

MAX_PIXELS = 500_000_000


class Scan(NamedTuple):
    """Grey or RGB pixels, as a masked array if some do not count. A volume's first axis is the slice."""

    pixels: np.ndarray
    volume: bool = False

    def picture(self, mask: np.ndarray | None = None) -> Image:
        return as_image(self.pixels, mask, volume=self.volume)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(
            f"it has {'×'.join(map(str, shape))} pixels, past the limit of {MAX_PIXELS:,} decoded at once; "
            "cut it into parts, or save it as a tiled TIFF for map and segment"
        )


def pick_channels(
    samples: np.ndarray, hidden: np.ndarray | None, band: int | None, nodata: float | None = None
) -> np.ndarray:
    """From bands on the last axis to grey or RGB, masked where `hidden` or where a band in use is nodata."""
    count = samples.shape[-1]
    if band is not None:
        if not 1 <= band <= count:
            raise InputError(f"there is no band {band}: it has {count}, counted from 1")
        samples = samples[..., band - 1 : band]
    elif count not in (1, 3):
        raise InputError(f"it has {count} bands; choose one with --band (band= in Python)")
    if nodata is not None:
        with np.errstate(over="ignore"):
            empty = in_any_band(samples == (samples.dtype.type(nodata) if samples.dtype.kind == "f" else nodata))
        hidden = empty if hidden is None else hidden | empty
    if samples.shape[-1] == 1 or channels_equal(samples, None if hidden is None else ~hidden):
        samples = samples[..., 0]
    samples = np.ascontiguousarray(samples)
    if hidden is None or not hidden.any():
        return samples
    return np.ma.MaskedArray(samples, hidden if hidden.ndim == samples.ndim else np.stack([hidden] * 3, axis=-1))


def array_band(image: ArrayLike, band: int, volume: bool = False) -> np.ndarray:
    """One band of an array that has its bands on the last axis."""
    pixels = np.asanyarray(image)
    pixels = pixels if pixels.ndim > 2 + volume else pixels[..., None]
    hidden = np.ma.getmaskarray(pixels)[..., min(band, pixels.shape[-1]) - 1]
    return pick_channels(np.ma.getdata(pixels), hidden, band)


def upright(pixels: np.ndarray, orientation: int, first_axis: int = 0) -> np.ndarray:
    """Undo an EXIF or TIFF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(first_axis, first_axis + 1)
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation)
    return np.flip(pixels, tuple(first_axis + axis for axis in flips)) if flips else pixels
