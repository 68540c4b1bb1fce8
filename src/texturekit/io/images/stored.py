"""What every reader returns: a file's own numbers, and what the file says about them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import cv2
import numpy as np

from texturekit.image.grid import UNKNOWN_GRID, Box, Grid
from texturekit.image.image import in_any_band

SMALL_SAMPLES = 2**22  # a file with fewer is decoded at once, which saves opening it twice

Colours = Literal["unstated", "channels", "rgb", "palette", "white is zero", "cmyk", "ycbcr"]


class Header(NamedTuple):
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


class Samples(NamedTuple):
    """`values` has the bands on its last axis. `hidden` marks the pixels that are nodata in any of them."""

    values: np.ndarray
    hidden: np.ndarray | None = None


class StoredImage(Protocol):
    """An opened image, in memory or still on disk. It can be pickled, so that a worker can read its own window."""

    @property
    def header(self) -> Header: ...

    def read(self, bands: Sequence[int]) -> Samples: ...

    def window(self, box: Box) -> "StoredImage":
        """The same image, of which `read` gives only a box."""

    def overviews(self) -> Sequence["StoredImage"]:
        """The reduced levels of its pyramid, from the largest."""


class InMemory(NamedTuple):
    """`hidden` has a last axis too: with an entry for each band, or with one for all."""

    header: Header
    values: np.ndarray
    hidden: np.ndarray | None = None
    file: StoredImage | None = None  # where a small file's overviews are, if they are asked for

    def read(self, bands: Sequence[int]) -> Samples:
        values = take_bands(self.values, bands)
        if self.hidden is None:
            return Samples(values)
        if self.hidden.shape[-1] == 1:
            return Samples(values, self.hidden[..., 0])
        return Samples(values, in_any_band(take_bands(self.hidden, bands)))

    def window(self, box: Box) -> "InMemory":
        return InMemory(self.header, self.values[box], None if self.hidden is None else self.hidden[box])

    def overviews(self) -> Sequence[StoredImage]:
        return () if self.file is None else self.file.overviews()


def in_memory(header: Header, samples: Samples) -> InMemory:
    return InMemory(header, samples.values, None if samples.hidden is None else samples.hidden[..., None])


def stacked(slices: Sequence[Samples]) -> Samples:
    """Flat slices of one size as a volume."""
    values = np.stack([one.values for one in slices])
    if all(one.hidden is None for one in slices):
        return Samples(values)
    nothing = np.zeros(values.shape[1:-1], bool)
    return Samples(values, np.stack([nothing if one.hidden is None else one.hidden for one in slices]))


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
    """The pixels that are hidden in one or the other, where None stands for no pixel."""
    if hidden is None:
        return more
    if more is None:
        return hidden
    return hidden | more
