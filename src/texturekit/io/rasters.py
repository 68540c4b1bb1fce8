"""Read pixels: a whole image, or any box of it at any level of its pyramid."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import UNKNOWN_GRID, Box, Grid, box_shape, clipped_box, part_grid, part_mapping, take_mapped
from texturekit.image.image import Image, as_image, channels_equal, make_image
from texturekit.image.tiling import STRIP_PIXELS, strips
from texturekit.io.images.failures import naming
from texturekit.io.images.opening import is_path, open_image
from texturekit.io.images.reading import BandSelection, Reading, as_bands, is_true_alpha, select_bands
from texturekit.io.images.stored import ImageHeader, InMemory, StoredImage
from texturekit.io.sources import MaskValue

log = logging.getLogger("texturekit")

ImageReader = Callable[[], Image]
"""Reads one box when called. It can be pickled, so that a worker can do the reading."""

_MOST_OVERVIEW = 2**24  # pixels
_OVERVIEW_SIDE = 512  # enough for a report's picture
_PATCHES = 16  # along each side of an overview that is pieced together
_PATCH_SIDE = 64
_SAME_SIZE = 0.01  # a size that was typed with three digits is this close to the file's


class Raster:
    """An opened image or volume, of which any box can be read.

    Large TIFFs, OME-Zarr and GDAL's formats stay on disk, and only the tiles or strips under a box are decoded. So do
    large volumes in a folder of slices, a .npy file or a plain NIfTI file. Other formats are decoded whole when they
    are opened.

    Attributes
    ----------
    shape : tuple of int
        (row, column) or (slice, row, column), at full resolution.
    channels : Channels
        What its bands are. A box of an RGB raster is a grey image if its three channels are equal.
    grid : Grid
        The size and place of its pixels, at full resolution.
    name : str or None
        What a failure to read a box calls the image.
    rules : ChannelRules
        The rules by which it is read.
    mask : callable or None
        Gives the valid pixels in a box at full resolution.
    """

    def __init__(self, item: Any, reading: Reading, name: str | None = None) -> None:
        self._stored = open_image(item, reading)
        self._selection = select_bands(self._stored, reading)
        self._pyramid: list[StoredImage] = []
        self.shape = self._stored.header.shape
        self.channels = self._selection.channels
        self.grid = _image_grid(self._stored.header, reading)
        self.name = name
        self.rules = reading.rules
        self.is_tiff = self._stored.header.is_tiff
        self.on_disk = not isinstance(self._stored, InMemory)
        self.mask: Callable[[Box], np.ndarray] | None = None

    @property
    def levels(self) -> list[tuple[int, ...]]:
        """The shape of each level of the pyramid, from the largest. Most images have one level."""
        if not self._pyramid:
            with naming(self.name):
                self._pyramid = [self._stored, *self._stored.overviews()]
        return [level.header.shape for level in self._pyramid]

    def coarsest_level(self, scale: Sequence[float]) -> int:
        """Return the last level whose pixels are at most about `scale` times as large as the first's, on each axis."""
        from texturekit.image.resampling import SIZE_TOLERANCE

        limits = np.multiply(scale, SIZE_TOLERANCE)
        fine = [level for level, shape in enumerate(self.levels) if (np.divide(self.shape, shape) <= limits).all()]
        return max(fine, default=0)

    def box_at(self, level: int, box: Box) -> Box:
        """Return the box of a level that covers a box of the full resolution."""
        if not level:
            return box
        axes = zip(box, self.levels[level], self.shape, strict=True)
        return tuple(slice(span.start * own // full, math.ceil(span.stop * own / full)) for span, own, full in axes)

    def mask_at(self, level: int, mask: Callable[[Box], np.ndarray]) -> Callable[[Box], np.ndarray]:
        """Return a mask of the full resolution as one of a level."""
        if not level:
            return mask
        return partial(_reduced_mask, mask, self.shape, scale=np.divide(self.shape, self.levels[level]).tolist())

    def whole(self) -> Image:
        """Return every pixel, whatever the mask."""
        return _decode(self._stored, self._selection, self.grid)

    def stored_values(self) -> np.ndarray:
        """Return every pixel in the number type that its reader gives, whether it is valid or not."""
        return self._selection.read(self._stored).values

    def placeholder(self, sample: Image | None = None) -> Image:
        """Return an image with this one's size, type, channels and grid. Its pixels take no memory.

        A `sample` is any box that was read from it already.
        """
        dtype = (sample or self.read((slice(0, 1),) * len(self.shape))).pixels.dtype
        bands = {"grey": (), "rgb": (3,), "bands": (len(self._selection.bands),)}[self.channels.kind]
        shape = self.shape + bands
        pixels = np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=(0,) * len(shape))
        return Image(pixels, None, self.channels, grid=self.grid)

    def overview(self) -> Image:
        """Return a small picture of a flat image, in bounded time.

        It is a reduced level. If there is no small one, it is a mosaic of evenly spaced patches.
        """
        level = self.coarsest_level([max(self.shape) / _OVERVIEW_SIDE] * 2)
        shape = self.levels[level]
        if math.prod(shape) <= _MOST_OVERVIEW:
            return self.read((), level)
        starts = [np.linspace(0, max(length - _PATCH_SIDE, 0), _PATCHES, dtype=int).tolist() for length in shape]
        rows, columns = ([slice(start, start + _PATCH_SIDE) for start in along] for along in starts)
        mosaic = np.vstack([np.hstack([self._unsimplified((y, x), level) for x in columns]) for y in rows])
        return make_image(mosaic, None, self.channels)

    def _unsimplified(self, box: Box, level: int = 0) -> np.ndarray:
        """Return the pixels in a box, with three channels even where an RGB image is grey."""
        image = self.read(box, level)
        is_greyed = self.channels.kind == "rgb" and not image.colour
        return np.stack([image.pixels] * 3, axis=-1) if is_greyed else image.pixels

    def read(self, box: Box = (), level: int = 0) -> Image:
        """Return the pixels in a box, with the size and place that they have.

        The box counts the pixels of that level. As in NumPy, it is cut at the image's edges, and an axis that it
        leaves out is taken whole.
        """
        return self.reader(box, level)()

    def reader(self, box: Box = (), level: int = 0) -> ImageReader:
        """Return a call that does `read`. It holds no more pixels than those of the box."""
        if level and not 0 < level < len(self.levels):
            raise InputError(f"there is no level {level}: the image has {len(self.levels)}, counted from 0")
        stored = self._pyramid[level] if level else self._stored
        shape = stored.header.shape
        box = clipped_box(box, shape)
        scale = [full / reduced for full, reduced in zip(self.shape, shape, strict=True)]
        grid = self.grid if box_shape(box) == self.shape else part_grid(self.grid, box, scale)
        inside = None if self.mask is None else self.mask_at(level, self.mask)(box)
        return partial(_read_box, self.name, stored.window(box), self._selection, grid, inside)


def open_raster(
    item: Any, reading: Reading, mask: Any = None, mask_value: MaskValue = None, *, volumes: bool = False
) -> Raster:
    """Open an image with its mask. Errors name the file. A volume is refused unless `volumes` is true."""
    name = os.fspath(item) if is_path(item) else None
    with naming(name):
        raster = Raster(item, reading, name)
        if len(raster.shape) != 2 and not volumes:
            raise InputError(f"it is a stack of {raster.shape[0]} slices, and this takes one image")
    if mask is not None:
        from texturekit.io.labels.masks import mask_reader

        raster.mask = mask_reader(mask, raster, mask_value)
    return raster


def check_fourth_band(item: Any, reading: Reading) -> None:
    """Refuse an array that would be read as RGBA, if its fourth band looks like data and not like alpha."""
    if not isinstance(item, np.ndarray) or item.shape[-1:] != (4,) or not item.size:
        return
    stored = open_image(item, reading)
    if stored.header.alpha is None:
        return
    pixels = np.asarray(item)
    opaque = float(np.fmax.reduce(pixels[..., 3], axis=None))  # whatever the type of number, and in spite of NaN
    if not is_true_alpha(InMemory(stored.header._replace(alpha_values=(0, opaque)), pixels)):
        raise InputError(
            "the array's fourth band does not look like alpha; measure or train with channel_axis=-1 to use all "
            "four bands, or give array[..., :3] for RGB"
        )


def load_image(item: Any, reading: Reading = Reading()) -> Image:  # noqa: B008
    """Return the whole image in a file, a folder or tuple of slices, a Pillow image or an array.

    Only nodata and transparent pixels are invalid. An error does not name the file, which the caller does.
    """
    says_nothing = not reading.chooses_bands and reading.channel_axis is None and reading.voxel_size is None
    if says_nothing and type(item) is np.ndarray:  # a small array is measured in microseconds, so take the short way
        return as_image(item, volume=reading.volume)
    return Raster(item, reading).whole()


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


def _decode(stored: StoredImage, selection: BandSelection, grid: Grid) -> Image:
    pixels, hidden = selection.read(stored)
    return make_image(pixels, None if hidden is None else ~hidden, selection.channels, grid)


def _read_box(
    name: str | None, window: StoredImage, selection: BandSelection, grid: Grid, inside: np.ndarray | None
) -> Image:
    with naming(name):
        return _decode(window, selection, grid).within(inside)


def _reduced_mask(
    mask: Callable[[Box], np.ndarray], full_shape: tuple[int, ...], box: Box, scale: list[float]
) -> np.ndarray:
    """Return the mask under the centre of each pixel in a box of a reduced level.

    The mask has full resolution, so it is read in strips.
    """
    mapping = part_mapping(box, scale)
    shape = box_shape(box)
    rows = int(STRIP_PIXELS / (math.prod(shape[1:]) * math.prod(scale)))
    return np.concatenate([take_mapped(mask, full_shape, mapping, strip.box) for strip in strips(shape, rows)])


def _image_grid(header: ImageHeader, reading: Reading) -> Grid:
    """Return the file's own grid, with the user's voxel size if it has none."""
    sizes = reading.voxel_size
    if sizes is None:
        return header.grid
    axes = len(header.shape)
    if len(sizes) == 1:
        sizes = sizes * axes
    if header.grid.spacing is not None:
        pairs = zip(sizes, header.grid.spacing[::-1], strict=False)
        if not all(math.isclose(given, own, rel_tol=_SAME_SIZE) for given, own in pairs):
            log.warning("the voxel size that was given is not used for a file that has another size of its own")
        return header.grid
    if not axes <= len(sizes) <= 3 or not all(0 < size < math.inf for size in sizes):
        needed = "x, y and z" if axes == 3 else "x and y"
        raise InputError(f"voxel_size must be positive sizes along {needed}, not {reading.voxel_size}")
    spacing = tuple(map(float, sizes[:axes]))[::-1]
    return _bare_grid(spacing) if header.grid is UNKNOWN_GRID else replace(header.grid, spacing=spacing)


@lru_cache(maxsize=16)  # arrays share one, and so its `unplaced`
def _bare_grid(spacing: tuple[float, ...]) -> Grid:
    return Grid(spacing)
