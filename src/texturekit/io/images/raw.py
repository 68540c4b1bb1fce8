"""Read any box of an array that lies uncompressed in a file, as in .npy, NIfTI and plain TIFF stacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texturekit.image.grid import Box, box_shape, whole_box
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.stored import ImageHeader, Pixels, StoredImage, take_bands


class RawBox(NamedTuple):
    """A box of an array whose first value is `offset` bytes into a file. `strides` include the bands' axis."""

    header: ImageHeader
    path: str
    offset: int
    dtype: np.dtype
    strides: tuple[int, ...]
    box: Box

    @classmethod
    def of(cls, header: ImageHeader, mapped: np.memmap, values: np.ndarray) -> "RawBox":
        """Describe `values`, which is a view of all of `mapped` with the bands on its last axis."""
        return cls(header, str(mapped.filename), mapped.offset, values.dtype, values.strides, whole_box(header.shape))

    def read(self, bands: Sequence[int]) -> Pixels:
        check_size(box_shape(self.box), len(bands))
        shape = (*self.header.shape, self.header.band_count)
        # The file is mapped anew for each box: what was read through a map stays in memory while the map is open.
        with decoding():
            file = np.memmap(self.path, mode="r")
            whole = np.ndarray(shape, self.dtype, file, self.offset, self.strides)
        return Pixels(np.array(take_bands(whole[self.box], bands), self.dtype.newbyteorder("="), order="C"))

    def window(self, box: Box) -> "RawBox":
        return self._replace(box=box)

    def overviews(self) -> Sequence[StoredImage]:
        return ()
