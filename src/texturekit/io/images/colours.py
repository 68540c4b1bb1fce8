"""From stored samples to what a viewer shows: palettes, white-is-zero, CMYK, YCbCr and EXIF rotation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit.image.grid import Box
from texturekit.io.images.stored import Header, Samples, StoredImage, in_memory, take_bands

_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])  # ITU-R BT.601, full range

# What undoes each EXIF orientation: whether rows and columns change places, and then which of the two run backwards.
_TRANSPOSED = (5, 6, 7, 8)
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)


def as_shown(stored: StoredImage) -> StoredImage:
    """The image in grey or RGB, with its alpha last. One that needs no conversion is returned as it is."""
    header = stored.header
    if header.colours in ("unstated", "channels", "rgb") and not header.premultiplied:
        return stored
    count = header.band_count - (header.alpha is not None)
    if header.palette is not None:
        count = header.palette.shape[1]
    elif header.colours == "cmyk":
        count = 3
    shown = header._replace(
        band_count=count + (header.alpha is not None),
        colours="rgb" if count == 3 else "unstated",
        names=(),
        alpha=None if header.alpha is None else count,
        premultiplied=False,
        palette=None,
    )
    return _Converted(shown, stored)


class _Converted(NamedTuple):
    header: Header
    stored: StoredImage

    def read(self, bands: Sequence[int]) -> Samples:
        header = self.stored.header
        values, hidden = self.stored.read(range(header.band_count))
        if header.alpha is None:
            return Samples(take_bands(_converted(values, header), bands), hidden)
        alpha = values[..., header.alpha, None]
        values = np.delete(values, header.alpha, axis=-1)
        if header.premultiplied:
            opacity = np.where(alpha > 0, alpha, header.white)
            values = _rounded(values * (header.white / opacity), values.dtype, header.white)
        shown = np.concatenate([_converted(values, header), alpha], axis=-1)
        return Samples(take_bands(shown, bands), hidden)

    def window(self, box: Box) -> "_Converted":
        return _Converted(self.header, self.stored.window(box))

    def overviews(self) -> list[StoredImage]:
        return [as_shown(level) for level in self.stored.overviews()]


def _converted(values: np.ndarray, header: Header) -> np.ndarray:
    white = header.white
    if header.palette is not None:
        return header.palette.take(values[..., 0], axis=0, mode="clip")
    if header.colours == "white is zero":
        return ~values if values.dtype.kind == "i" else white - values
    if header.colours == "cmyk":
        return _rounded((white - values[..., :3]) * (1 - values[..., 3:4] / white), values.dtype, white)
    if header.colours == "ycbcr":
        no_colour = np.array([0, 1, 1]) * (white + 1) / 2
        return _rounded((values - no_colour) @ _YCBCR_TO_RGB, values.dtype, white)
    return values


def _rounded(values: np.ndarray, dtype: np.dtype, white: float) -> np.ndarray:
    if dtype.kind != "f":
        values = np.rint(values).clip(0, white)
    return values.astype(dtype)


def upright(stored: StoredImage) -> StoredImage:
    """Undo an EXIF or TIFF orientation. A place in the world refers to the pixels as stored, so those stay."""
    header = stored.header
    if not 1 < header.orientation <= 8 or header.grid.affine is not None:
        return stored
    values, hidden = stored.read(range(header.band_count))
    values = _turned(values, header.orientation)
    samples = Samples(values, None if hidden is None else _turned(hidden[..., None], header.orientation)[..., 0])
    return in_memory(header._replace(shape=values.shape[:-1], orientation=1), samples)


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """The last three axes are row, column and band."""
    if orientation in _TRANSPOSED:
        values = values.swapaxes(-3, -2)
    if orientation in _ROWS_REVERSED:
        values = np.flip(values, -3)
    if orientation in _COLUMNS_REVERSED:
        values = np.flip(values, -2)
    return values
