"""One image whose channels lie in several files, such as stains, satellite bands or MRI sequences.

Each file is placed on the grid of the first by nearest neighbour, so no value is invented.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, has_own_place, part_mapping, pixel_mapping, source_box, take_mapped, whole_box
from texturekit.image.image import channels_equal
from texturekit.image.tiling import strips
from texturekit.io.images.failures import naming
from texturekit.io.images.files import Stack
from texturekit.io.images.reading import BandSelection, Reading, select_bands
from texturekit.io.images.stored import ImageHeader, InMemory, Pixels, StoredImage, either

Take = Callable[[Callable[[Box], np.ndarray], Box], np.ndarray]
"""Given a way to read a file's own boxes, returns its values under a box of the first file's grid."""


class _Channel(NamedTuple):
    """One band of one file. `take` is None if the file has the first one's grid."""

    image: StoredImage
    selection: BandSelection
    take: Take | None

    def read(self, box: Box) -> Pixels:
        if self.take is None:
            return self.selection.read(self.image.window(box))
        is_valid = []

        def values(own_box: Box) -> np.ndarray:
            pixels, hidden = self.selection.read(self.image.window(own_box))
            is_valid.append(np.ones(pixels.shape, bool) if hidden is None else ~hidden)
            return pixels

        # Where the file does not reach, `take` gives 0, which is False.
        return Pixels(self.take(values, box), ~self.take(lambda _: is_valid[0], box).astype(bool))


class _StackBox(NamedTuple):
    header: ImageHeader
    channels: tuple[_Channel, ...]
    box: Box

    def read(self, bands: Sequence[int]) -> Pixels:
        parts = [self.channels[band].read(self.box) for band in bands]
        hidden = None
        for part in parts:
            hidden = either(hidden, part.hidden)
        return Pixels(np.stack([part.values for part in parts], axis=-1), hidden)

    def window(self, box: Box) -> "_StackBox":
        return self._replace(box=box)

    def overviews(self) -> Sequence[StoredImage]:
        return ()


def open_stack(stack: Stack, reading: Reading, open_image: Callable[[Any, Reading], StoredImage]) -> StoredImage:
    """Open each file, and lay it on the first. A file of several bands gives the channels NAME.1, NAME.2 and so on."""
    plain = replace(reading, band=None, like=None)
    channels = []
    names = []
    units = []
    first = None
    for name, item in zip(*stack, strict=True):
        with naming(f"its channel {name}" + (f", {os.fspath(item)}" if isinstance(item, str | os.PathLike) else "")):
            image = open_image(item, plain)
            first = first or image.header
            take = _placing(image.header, first)
            selections = _single_bands(image, plain)
        channels += [_Channel(image, selection, take) for selection in selections]
        names += [name] if len(selections) == 1 else [f"{name}.{band + 1}" for band in range(len(selections))]
        units.append(image.header.grid.value_unit)
    assert first is not None
    _check_bands_are_clear(reading, names)
    grid = replace(first.grid, value_unit=" and ".join(sorted(set(units) - {""})))
    header = ImageHeader(first.shape, len(channels), "channels", tuple(names), grid=grid)
    return _StackBox(header, tuple(channels), whole_box(first.shape))


def _check_bands_are_clear(reading: Reading, names: list[str]) -> None:
    """Refuse a chosen band that is both one channel's number and another's name."""
    for number, name in enumerate(names, 1):
        if name != str(number) and number in (reading.band or ()) and str(number) in names:
            raise InputError(f"band {number} could be 'path:{number}' or 'path:{name}'; put a letter in those names")


def _single_bands(image: StoredImage, reading: Reading) -> list[BandSelection]:
    """Return a selection for each band of data. A grey image that was saved as RGB has one."""
    selection = select_bands(image, reading)
    bands = selection.bands
    shape = image.header.shape
    if selection.channels.kind == "rgb" and (isinstance(image, InMemory) or len(shape) == 3):
        parts = (image.window(strip.box).read(bands).values for strip in strips(shape))
        if all(map(channels_equal, parts)):
            bands = bands[:1]
    return [BandSelection((band,), selection.alpha, replace(selection.channels, kind="grey")) for band in bands]


def _placing(own: ImageHeader, first: ImageHeader) -> Take | None:
    """Return how to take a file's values on the first file's grid; None if that is its own grid."""
    if len(own.shape) != len(first.shape):
        raise InputError("one of it and the first channel is a volume, and the other is flat")
    if own.shape == first.shape and (own.grid.affine, own.grid.crs) == (first.grid.affine, first.grid.crs):
        return None
    if not (has_own_place(own.grid) and has_own_place(first.grid) and own.grid.space == first.grid.space):
        return None if own.shape == first.shape else partial(_mapped, own.shape, _stretching(own, first))
    if own.grid.space == "map":
        from texturekit.io.labels import projection

        if projection.differ(own.grid.crs, first.grid.crs):
            if projection.source_box(first.grid, whole_box(first.shape), own.grid, own.shape) is None:
                raise InputError("it does not overlap the first channel")
            return partial(_reprojected, own, first)
    frames = {own.grid.frame_of_reference, first.grid.frame_of_reference} - {""}
    if len(frames) > 1:
        raise InputError("it has another frame of reference than the first channel; register the scans first")
    mapping = pixel_mapping(first.grid, own.grid)
    if source_box(mapping, whole_box(first.shape), own.shape) is None:
        raise InputError("it does not overlap the first channel")
    return partial(_mapped, own.shape, mapping)


def _stretching(own: ImageHeader, first: ImageHeader) -> np.ndarray:
    """Return the mapping between two images that have no place. Their pixel sizes must show one field of view."""
    if own.grid.spacing and first.grid.spacing:
        gap = np.multiply(own.shape, own.grid.spacing) - np.multiply(first.shape, first.grid.spacing)
        if (np.abs(gap) <= np.maximum(own.grid.spacing, first.grid.spacing)).all():
            return part_mapping(whole_box(first.shape), np.divide(own.shape, first.shape).tolist())
    raise InputError(
        f"its shape {own.shape} differs from the first channel's {first.shape}, and the files do not say how they align"
    )


def _mapped(shape: tuple[int, ...], mapping: np.ndarray, read: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
    return take_mapped(read, shape, mapping, box)


def _reprojected(own: ImageHeader, first: ImageHeader, read: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
    from texturekit.io.labels.projection import take_reprojected

    return take_reprojected(read, own.grid, own.shape, first.grid, box)
