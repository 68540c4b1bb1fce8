"""Rasters and sparse labels as the arrays that napari takes. Only the part that it asks for is read."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from texturekit.image.grid import Box, box_shape, nested_box, whole_box
from texturekit.image.tiling import tiles
from texturekit.io.rasters import Raster
from texturekit.segment.sparse_labels import SparseLabels

LONGEST_WHOLE = 4096  # pixels. A longer image is shown as a pyramid, and is painted one part at a time
_COARSEST_SIDE = 2048
_READ_SIDE = 2048  # of the parts in which a level is thinned


class LazyArray:
    """An array that is indexed with numbers and slices. `read` and `write` take boxes without the `bands` axis."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        read: Callable[[Box], np.ndarray],
        write: Callable[[Box, np.ndarray], None] | None = None,
        bands: tuple[int, ...] = (),
    ) -> None:
        self.shape = shape + bands
        self.dtype = np.dtype(dtype)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self._axes = len(shape)
        self._read = read
        self._write = write

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[()], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        box, within = self._split(key)
        if not math.prod(box_shape(box)):
            return np.zeros(box_shape(box) + self.shape[self._axes :], self.dtype)[within]
        return self._read(box)[within]

    def __setitem__(self, key: Any, values: Any) -> None:
        if self._write is None:
            raise TypeError("this array is read-only")
        box, within = self._split(key)
        part = self._read(box)
        part[within] = values
        self._write(box, part)

    def _split(self, key: Any) -> tuple[Box, tuple[Any, ...]]:
        """Return the box that an index covers, and what the index picks from that box."""
        key = key if isinstance(key, tuple) else (key,)
        key = (*(item for item in key if item is not Ellipsis), *[slice(None)] * self.ndim)[: self.ndim]
        box = []
        within: list[Any] = []
        for item, length in zip(key[: self._axes], self.shape, strict=False):
            if isinstance(item, slice):
                start, stop, step = item.indices(length)
                box.append(slice(start, max(start, stop)))
                within.append(slice(None, None, step))
            else:
                position = range(length)[item]
                box.append(slice(position, position + 1))
                within.append(0)
        return tuple(box), (*within, *key[self._axes :])


def editable_part(labels: SparseLabels, part: Box) -> LazyArray:
    """Return one box of the labels. Painting on it changes them."""
    return LazyArray(
        box_shape(part),
        np.uint8,
        lambda box: labels.read(nested_box(part, box)),
        lambda box, values: labels.write(nested_box(part, box), values),
    )


def label_levels(labels: SparseLabels) -> list[LazyArray]:
    """Return a pyramid of the labels, to be looked at."""

    def read(step: int, box: Box) -> np.ndarray:
        return labels.read(_enlarged(box, step), step)

    return [LazyArray(_thinned(labels.shape, step), np.uint8, partial(read, step)) for step in _steps(labels.shape)]


def image_levels(raster: Raster) -> list[LazyArray]:
    """Return a raster's pyramid. If its last level is still large, coarser ones are thinned from that."""
    example = raster.placeholder().pixels
    bands = example.shape[len(raster.shape) :]

    def read(level: int, step: int, box: Box) -> np.ndarray:
        pixels = np.empty(box_shape(box) + bands, example.dtype)
        for tile in tiles(box_shape(box), max(_READ_SIDE // step, 1)):
            part = raster.read(_enlarged(nested_box(box, tile.core), step), level).pixels
            part = part[(slice(None), *[slice(None, None, step)] * 2)[-len(box) :]]
            pixels[tile.core] = part if part.ndim == pixels.ndim else part[..., None]  # a part of RGB may be grey
        return pixels

    def array(level: int, step: int) -> LazyArray:
        shape = _thinned(raster.levels[level], step)
        reader: Callable[[Box], np.ndarray] = partial(read, level, step)
        if step > 1 and math.prod(shape) <= LONGEST_WHOLE**2:  # it takes a pass over the whole file, so it is kept
            whole = lru_cache(partial(reader, whole_box(shape)))
            reader = lambda box: whole()[box]  # noqa: E731
        return LazyArray(shape, example.dtype, reader, bands=bands)

    if max(raster.shape[-2:]) <= LONGEST_WHOLE:
        return [array(0, 1)]
    last = len(raster.levels) - 1
    return [*(array(level, 1) for level in range(last)), *(array(last, step) for step in _steps(raster.levels[last]))]


def one_band(array: LazyArray, band: int) -> LazyArray:
    return LazyArray(array.shape[:-1], array.dtype, lambda box: array[(*box, band)])


def _steps(shape: tuple[int, ...]) -> list[int]:
    """Return 1, 2, 4 and so on, until an image that is thinned so much is small."""
    halvings = max(math.ceil(math.log2(max(shape[-2:]) / _COARSEST_SIDE)), 0)
    return [2**power for power in range(halvings + 1)]


def _thinned(shape: tuple[int, ...], step: int) -> tuple[int, ...]:
    return (*shape[:-2], *(math.ceil(length / step) for length in shape[-2:]))


def _enlarged(box: Box, step: int) -> Box:
    return (*box[:-2], *(slice(span.start * step, span.stop * step) for span in box[-2:]))
