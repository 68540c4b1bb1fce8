"""A volume whose slices are flat images, each in its own file."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import UNKNOWN_GRID, Box, box_shape, whole_box
from texturekit.io.images.failures import check_size, naming
from texturekit.io.images.stored import ImageHeader, Pixels, StoredImage, in_memory, is_large_volume, stacked

_ONE_PIXEL = (slice(0, 1), slice(0, 1))


def open_slices(paths: Sequence[str], open_slice: Callable[[str], StoredImage]) -> StoredImage:
    """Open the files as one volume. In a large one, a file is opened and checked only when its slice is read."""
    with naming(os.path.basename(paths[0])):
        first = _flat(open_slice(paths[0]))
        dtype = first.window(_ONE_PIXEL).read(range(first.header.band_count)).values.dtype
    header = first.header._replace(shape=(len(paths), *first.header.shape), grid=UNKNOWN_GRID)
    volume = _SlicesBox(header, tuple(map(os.path.abspath, paths)), open_slice, dtype, whole_box(header.shape))
    if is_large_volume(header):
        return volume
    # The first slice is decoded already.
    volume = volume._replace(open_slice=lambda path: first if path == volume.paths[0] else open_slice(path))
    return in_memory(header, volume.read(range(header.band_count)))


def _flat(image: StoredImage) -> StoredImage:
    if len(image.header.shape) != 2:
        raise InputError("it is a stack itself, so it cannot be one slice of a volume")
    return image


class _SlicesBox(NamedTuple):
    header: ImageHeader
    paths: tuple[str, ...]
    open_slice: Callable[[str], StoredImage]
    dtype: np.dtype
    box: Box

    def read(self, bands: Sequence[int]) -> Pixels:
        check_size(box_shape(self.box), len(bands))
        return stacked([self._read_slice(path, bands) for path in self.paths[self.box[0]]])

    def _read_slice(self, path: str, bands: Sequence[int]) -> Pixels:
        with naming(os.path.basename(path)):
            image = _flat(self.open_slice(path))
            if (image.header.shape, image.header.band_count) == (self.header.shape[1:], self.header.band_count):
                values, hidden = image.window(self.box[1:]).read(bands)
                if values.dtype == self.dtype:
                    return Pixels(np.ascontiguousarray(values), hidden)  # a view would keep the whole slice in memory
            raise InputError("it differs from the first slice in size or type")

    def window(self, box: Box) -> "_SlicesBox":
        return self._replace(box=box)

    def overviews(self) -> Sequence[StoredImage]:
        return ()
