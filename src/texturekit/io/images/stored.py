"""What every reader returns: a file's own numbers, and what the file says about them.

`as_shown` and `upright` turn those into what a viewer shows: palettes, white-is-zero, CMYK, YCbCr and EXIF rotation.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import cv2
import numpy as np

from texturekit.image.grid import UNKNOWN_GRID, Box, Grid
from texturekit.image.image import in_any_band

SMALL_SAMPLES = 2**22  # a file with fewer is decoded at once, which saves opening it twice
_SMALL_VOLUME = 16  # times as many: about 400³ voxels

Colours = Literal["unstated", "channels", "rgb", "palette", "white is zero", "cmyk", "ycbcr"]

_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])  # ITU-R BT.601, full range

# What undoes each EXIF orientation: whether rows and columns change places, and then which of the two run backwards.
TRANSPOSED = (5, 6, 7, 8)
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)


class Calibration(NamedTuple):
    """How stored numbers become true values: a polynomial for each band, with its constant first.

    `refusal` says why the file's function cannot be applied. A mask, whose numbers stay as stored, is still read.
    """

    polynomials: tuple[tuple[float, ...], ...] = ()
    clips_at_zero: bool = False
    refusal: str = ""


def linear_calibration(scales: Sequence[float], offsets: Sequence[float]) -> Calibration | None:
    """Return value = scale × stored number + offset, for each band; None if that changes nothing."""
    lines = tuple((float(offset), float(scale)) for offset, scale in zip(offsets, scales, strict=True))
    for offset, scale in lines:
        if not (scale and math.isfinite(scale) and math.isfinite(offset)):
            return Calibration(refusal=f"it declares a scale of {scale:g} and an offset of {offset:g}; correct them")
    return None if set(lines) == {(0, 1)} else Calibration(lines)


class ImageHeader(NamedTuple):
    """What a file says about its samples. Bands are counted from 0 here."""

    shape: tuple[int, ...]  # (row, column), or (slice, row, column)
    band_count: int = 1
    colours: Colours = "unstated"  # "channels" where the file lays its bands on a channel axis
    names: tuple[str, ...] = ()  # one for each band, or none at all
    alpha: int | None = None
    alpha_values: tuple[float, ...] = ()  # if there are any, an alpha band that holds some other value is data
    premultiplied: bool = False
    white: float = 255
    palette: np.ndarray | None = None  # a row for each stored number
    measurement: bool = False  # the palette, or white-is-zero, is only how a measurement was last displayed
    orientation: int = 1  # as in EXIF
    lossy: str = ""  # the name of a compression that changed the values
    grid: Grid = UNKNOWN_GRID
    value_names: tuple[tuple[int, str], ...] = ()  # what the numbers in a label image stand for
    is_tiff: bool = False
    calibration: Calibration | None = None  # not yet applied


class Pixels(NamedTuple):
    """The values read from a file.

    `values` has the bands on its last axis. `hidden` marks the pixels that are nodata in any of them.
    """

    values: np.ndarray
    hidden: np.ndarray | None = None


class StoredImage(Protocol):
    """An opened image, in memory or still on disk. It can be pickled, so that a worker can read its own window."""

    @property
    def header(self) -> ImageHeader: ...

    def read(self, bands: Sequence[int]) -> Pixels: ...

    def window(self, box: Box) -> "StoredImage":
        """Return the same image, of which `read` gives only a box."""

    def overviews(self) -> Sequence["StoredImage"]:
        """Return the reduced levels of its pyramid, from the largest."""


class InMemory(NamedTuple):
    """An image that is already decoded.

    `hidden` has a last axis too: with an entry for each band, or with one for all.
    """

    header: ImageHeader
    values: np.ndarray
    hidden: np.ndarray | None = None
    file: StoredImage | None = None  # where a small file's overviews are, if they are asked for

    def read(self, bands: Sequence[int]) -> Pixels:
        values = take_bands(self.values, bands)
        if self.hidden is None:
            return Pixels(values)
        if self.hidden.shape[-1] == 1:
            return Pixels(values, self.hidden[..., 0])
        return Pixels(values, in_any_band(take_bands(self.hidden, bands)))

    def window(self, box: Box) -> "InMemory":
        return InMemory(self.header, self.values[box], None if self.hidden is None else self.hidden[box])

    def overviews(self) -> Sequence[StoredImage]:
        return () if self.file is None else self.file.overviews()


def is_large_volume(header: ImageHeader) -> bool:
    """Return whether a volume should stay on disk. A smaller one is quicker to decode at once."""
    return len(header.shape) == 3 and math.prod(header.shape) * header.band_count > _SMALL_VOLUME * SMALL_SAMPLES


def in_memory(header: ImageHeader, samples: Pixels) -> InMemory:
    return InMemory(header, samples.values, None if samples.hidden is None else samples.hidden[..., None])


def stacked(slices: Sequence[Pixels]) -> Pixels:
    """Stack flat slices of one size as a volume."""
    values = np.stack([one.values for one in slices])
    if all(one.hidden is None for one in slices):
        return Pixels(values)
    nothing = np.zeros(values.shape[1:-1], bool)
    return Pixels(values, np.stack([nothing if one.hidden is None else one.hidden for one in slices]))


def take_bands(values: np.ndarray, bands: Sequence[int]) -> np.ndarray:
    chosen = list(bands)
    if chosen == list(range(values.shape[-1])):
        return values
    if len(chosen) == 1:
        return values[..., chosen[0], None]
    if chosen == [0, 1, 2] and values.shape[2:] == (4,) and values.dtype == np.uint8:
        return cv2.cvtColor(values, cv2.COLOR_RGBA2RGB)  # many times quicker than NumPy, for the commonest case
    return values.take(chosen, axis=-1)


def either(hidden: np.ndarray | None, more: np.ndarray | None) -> np.ndarray | None:
    """Return the pixels that are hidden in one or the other, where None stands for no pixel."""
    if hidden is None:
        return more
    if more is None:
        return hidden
    return hidden | more


def as_shown(stored: StoredImage) -> StoredImage:
    """Return the image in grey or RGB, with its alpha last. One that needs no conversion is returned as it is."""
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
        calibration=None,
    )
    return _Converted(shown, stored)


class _Converted(NamedTuple):
    header: ImageHeader
    stored: StoredImage

    def read(self, bands: Sequence[int]) -> Pixels:
        header = self.stored.header
        values, hidden = self.stored.read(range(header.band_count))
        if header.alpha is None:
            return Pixels(take_bands(_converted(values, header), bands), hidden)
        alpha = values[..., header.alpha, None]
        values = np.delete(values, header.alpha, axis=-1)
        if header.premultiplied:
            opacity = np.where(alpha > 0, alpha, header.white)
            values = _rounded(values * (header.white / opacity), values.dtype, header.white)
        shown = np.concatenate([_converted(values, header), alpha], axis=-1)
        return Pixels(take_bands(shown, bands), hidden)

    def window(self, box: Box) -> "_Converted":
        return _Converted(self.header, self.stored.window(box))

    def overviews(self) -> list[StoredImage]:
        return [as_shown(level) for level in self.stored.overviews()]


def _converted(values: np.ndarray, header: ImageHeader) -> np.ndarray:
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
    samples = Pixels(values, None if hidden is None else _turned(hidden[..., None], header.orientation)[..., 0])
    return in_memory(header._replace(shape=values.shape[:-1], orientation=1), samples)


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation. The last three axes are row, column and band."""
    if orientation in TRANSPOSED:
        values = values.swapaxes(-3, -2)
    if orientation in _ROWS_REVERSED:
        values = np.flip(values, -3)
    if orientation in _COLUMNS_REVERSED:
        values = np.flip(values, -2)
    return values
