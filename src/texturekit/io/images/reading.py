"""From a file, an array or a Pillow image to the image that is measured."""

import math
import os
from dataclasses import replace
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Grid
from texturekit.image.image import Image, as_image, channels_equal, make_image
from texturekit.io.images.bands import Selection, select_bands
from texturekit.io.images.failures import naming
from texturekit.io.images.opening import open_image
from texturekit.io.images.options import Reading, as_bands
from texturekit.io.images.stored import Header, StoredImage

__all__ = ["Reading", "as_bands", "load_image", "naming", "read_image"]


def read_image(path: str | os.PathLike[str], *, band: Any = None) -> np.ndarray:
    """Read an image file's pixels, at its own bit depth.

    Parameters
    ----------
    path : str or path-like
        An image file, or a folder of DICOM or numbered slices.
    band : int, str or list of them, optional
        The bands to read, by their numbers from 1 or by the file's names for them. The default is all but alpha.

    Returns
    -------
    numpy.ndarray
        Shaped (row, column), with a last axis for RGB or several bands, and a first one for a volume's slices. If any
        pixel is fully transparent or nodata, it is a masked array, which every function here honours.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/bands.npy", np.zeros((32, 48, 6), np.uint16))
    ...     read_image(f"{folder}/bands.npy", band=[4, 3]).shape
    (32, 48, 2)
    """
    reading = Reading(as_bands(band))
    with naming(path):
        stored = open_image(os.fspath(path), reading)
        selection = select_bands(stored, reading)
        pixels, hidden = selection.read(stored)
    if selection.channels.kind == "rgb" and channels_equal(pixels, None if hidden is None else ~hidden):
        pixels = pixels[..., 0]
    pixels = np.ascontiguousarray(pixels)
    if hidden is None or not hidden.any():
        return pixels
    if hidden.ndim < pixels.ndim:
        hidden = np.repeat(hidden[..., None], pixels.shape[-1], axis=-1)
    return np.ma.MaskedArray(pixels, hidden)


def load_image(item: Any, reading: Reading = Reading()) -> Image:  # noqa: B008
    """The image in a file, a folder or tuple of slices, a Pillow image or an array.

    Only nodata and transparent pixels are invalid. An error does not name the file, which the caller does.
    """
    says_nothing = not reading.chooses_bands and reading.channel_axis is None and reading.voxel_size is None
    if says_nothing and type(item) is np.ndarray:  # a small array is measured in microseconds, so take the short way
        return as_image(item, volume=reading.volume)
    stored = open_image(item, reading)
    return decode(stored, select_bands(stored, reading), image_grid(stored.header, reading))


def decode(stored: StoredImage, selection: Selection, grid: Grid) -> Image:
    pixels, hidden = selection.read(stored)
    return make_image(pixels, None if hidden is None else ~hidden, selection.channels, grid)


def image_grid(header: Header, reading: Reading) -> Grid:
    """The file's own grid, with the user's voxel size if it has none."""
    sizes = reading.voxel_size
    if sizes is None or header.grid.spacing is not None:
        return header.grid
    axes = len(header.shape)
    if len(sizes) == 1:
        sizes = sizes * axes
    if not axes <= len(sizes) <= 3 or not all(0 < size < math.inf for size in sizes):
        needed = "x, y and z" if axes == 3 else "x and y"
        raise InputError(f"voxel_size must be positive sizes along {needed}, not {reading.voxel_size}")
    return replace(header.grid, spacing=tuple(map(float, sizes[:axes]))[::-1])
