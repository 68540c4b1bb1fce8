"""Flat images that may be too large for memory, read a strip of rows at a time."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.channels import Channels
from texturekit.image.grid import Grid
from texturekit.image.image import Image
from texturekit.io.images.bands import Selection, select_bands
from texturekit.io.images.failures import naming
from texturekit.io.images.opening import is_path, open_image
from texturekit.io.images.reading import Reading, decode, image_grid
from texturekit.io.images.stored import StoredImage
from texturekit.io.labels.masks import Mask, MaskValue

RowReader = Callable[[], Image]
"""Reads a strip of rows when called. It can be pickled, so that a worker can do the reading."""


@dataclass(frozen=True)
class Raster:
    """A strip of an RGB raster is a grey image where its three channels are equal."""

    shape: tuple[int, int]
    channels: Channels
    grid: Grid
    rows: Callable[[slice], RowReader]


def open_raster(item: Any, reading: Reading, mask: Any = None, mask_value: MaskValue = None) -> Raster:
    """A path, an array or a Pillow image. Large TIFFs and GDAL's formats stay on disk; others are decoded whole."""
    name = os.fspath(item) if is_path(item) else None
    with _naming(name):
        stored = open_image(item, reading)
        if len(stored.header.shape) != 2:
            raise InputError(f"it is a stack of {stored.header.shape[0]} slices, and this takes one image")
        selection = select_bands(stored, reading)
        grid = image_grid(stored.header, reading)
    height, width = stored.header.shape

    def rows(span: slice) -> RowReader:
        first, last, _ = span.indices(height)
        box = (slice(first, last), slice(0, width))
        inside = None if laid_mask is None else laid_mask.read(box)
        return partial(_read_rows, name, stored.window(box), selection, grid.unplaced, inside)

    raster = Raster((height, width), selection.channels, grid, rows)
    laid_mask = None if mask is None else Mask(mask, raster, mask_value)
    if laid_mask is not None and mask_value is not None:
        laid_mask.marks_anything()  # refuses a value that it lacks
    return raster


def _read_rows(
    name: str | None, window: StoredImage, selection: Selection, grid: Grid, inside: np.ndarray | None
) -> Image:
    with _naming(name):
        return decode(window, selection, grid).within(inside)


def _naming(name: str | None) -> AbstractContextManager[None]:
    return nullcontext() if name is None else naming(name)
