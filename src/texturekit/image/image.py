"""One image or volume in the form that kernels take, with its valid pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError
from texturekit._core.jit import inner_kernel, kernel
from texturekit._core.parallel import Item, Result, ordered_map
from texturekit.image.channels import GREY, RGB, Channels
from texturekit.image.grid import (
    UNKNOWN_GRID,
    Box,
    Grid,
    box_within,
    clipped_box,
    nested_box,
    whole_box,
    widened_box,
)
from texturekit.image.limits import PIXELS

THREAD_PIXELS = 2**19  # a smaller image is measured sooner than threads start
# Pixel sizes within this factor are one magnification. Scanners differ by a tenth, and the next objective by 2.
SAME_MAGNIFICATION = 1.5
_KERNEL_TYPES = frozenset(map(np.dtype, (np.bool_, np.uint8, np.uint16, np.float32, np.float64)))
_DEPTHS = {"?": "1-bit", "B": "8-bit", "H": "16-bit"}
_EXACT = 2.0**-48  # a few float64 roundings


class Form(NamedTuple):
    """What a model remembers of an image besides its features.

    `unit` is that of its values. `pixel_size` is a micrograph's or a slide's, in µm, and 0 if it declares none.
    `length_unit` is that of `Grid`.
    """

    shape: tuple[int, ...]
    depth: str
    channels: Channels = GREY
    unit: str = ""
    pixel_size: float = 0.0
    length_unit: str = PIXELS


class Surroundings(NamedTuple):
    """The whole image from which a part was cut, on the part's grid and without its mask.

    `read` returns any box of it, and `box` is the part's place. `band` is set if the part is one of its bands.
    """

    read: Callable[[Box], "Image"]
    shape: tuple[int, ...]
    box: Box
    band: int | None = None


@dataclass
class Image:
    """An image or a volume in memory.

    `pixels` are C-contiguous: bool, uint8, uint16, float32 or float64, with a last axis of channels unless it is grey.

    `valid` is None when every pixel is valid. Invalid pixels hold anything, NaN included.
    `precision` is the relative rounding error that the source's number type left in the values.

    `surroundings` is kept only for features that look past a region's edge. In a filter's response, `unfiltered` is the
    same part before filtering.
    """

    pixels: np.ndarray
    valid: np.ndarray | None = None
    channels: Channels = GREY
    precision: float = _EXACT
    grid: Grid = UNKNOWN_GRID
    surroundings: Surroundings | None = field(default=None, repr=False)
    unfiltered: "Image | None" = field(default=None, repr=False)
    known_span: tuple[float, float] | None = field(default=None, init=False, repr=False)
    _grey: "Image | None" = field(default=None, init=False, repr=False)

    @property
    def colour(self) -> bool:
        return self.channels.kind == "rgb"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape if self.channels.kind == "grey" else self.pixels.shape[:-1]

    @property
    def form(self) -> Form:
        depth = _DEPTHS.get(self.pixels.dtype.char, "float or signed")
        return Form(
            self.shape, depth, self.channels, self.grid.value_unit, self.grid.micrometres, self.grid.length_unit
        )

    @property
    def numbers(self) -> np.ndarray:
        """The pixels, with booleans as 0 and 1."""
        return self.pixels.view(np.uint8) if self.pixels.dtype == bool else self.pixels

    @property
    def grey(self) -> "Image":
        """The image itself, or the luma of an RGB one. Separate bands are never blended."""
        if self.channels.kind == "grey":
            return self
        if self.channels.kind == "bands":
            raise InputError(f"it has {self.channels.describe()}; choose one with --band (band= in Python)")
        if self._grey is None:  # cached_property would make all threads take turns on Python 3.11
            luma = np.empty(self.shape)
            _luma(self.pixels.reshape(-1), luma.reshape(-1))
            self._grey = Image(luma, self.valid, GREY, self.precision, self.grid, self.surroundings)
        return self._grey

    def band(self, position: int) -> "Image":
        """Return one of the bands on the last axis, as a grey image."""
        pixels = _in_kernel_layout(self.pixels[..., position])
        surroundings = self.surroundings and self.surroundings._replace(band=position)
        unfiltered = self.unfiltered and self.unfiltered.band(position)
        return Image(pixels, self.valid, GREY, self.precision, self.grid, surroundings, unfiltered)

    def remembered(self) -> "Image":
        """Return the same image as its own surroundings, so that every part cut from it can look past its edge."""
        itself = Surroundings(self.crop, self.shape, whole_box(self.shape))
        return Image(self.pixels, self.valid, self.channels, self.precision, self.grid, itself)

    def around(self, margins: Sequence[int]) -> tuple["Image", Box]:
        """Return this grey part with up to `margins` more pixels on each side of each axis, and its own box there.

        The result has no mask: it is valid wherever the image has data. It ends where the whole image does.
        """
        if self.surroundings is None:
            return self, whole_box(self.shape)
        read, shape, box, band = self.surroundings
        wide = widened_box(box, shape, margins)
        return read(wide).grey if band is None else read(wide).band(band), box_within(wide, box)

    def within(self, mask: np.ndarray | None) -> "Image":
        """Return the same image, valid only where `mask` is True."""
        if mask is None:
            return self
        image = _assembled(self.pixels, _both(self.valid, mask), self.channels, self.precision, self.grid)
        image.surroundings = self.surroundings
        image.unfiltered = self.unfiltered
        return image

    def crop(self, box: Box, inside: np.ndarray | None = None) -> "Image":
        """Return the part in `box`, valid only where `inside` is True."""
        valid = _both(inside, None if self.valid is None else self.valid[box])
        image = _assembled(self.pixels[box], valid, self.channels, self.precision, self.grid.unplaced)
        if self.surroundings:
            place = nested_box(self.surroundings.box, clipped_box(box, self.shape))
            image.surroundings = self.surroundings._replace(box=place)
        return image

    def part(self, box: Box, inside: np.ndarray | None = None) -> "Image | None":
        """Return the crop, trimmed; None if it has no valid pixel."""
        crop = self.crop(box, inside)
        if crop.valid is not None and not crop.valid.any():
            return None
        return crop.trimmed()

    def trimmed(self) -> "Image":
        """Crop to the valid pixels, so that the empty canvas around them does not change any feature."""
        if self.valid is None:
            return self
        box = bounding_box(self.valid)
        if box is None:
            raise InputError("no pixel counts: all are masked, transparent, nodata or NaN")
        return self.crop(box)


def map_over(
    images: Iterable[Image | None], function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map over parts of the work on some images. Use threads if an image is large enough to repay starting them."""
    large = any(image and image.pixels.size >= THREAD_PIXELS for image in images)
    return ordered_map(function, items) if large else map(function, items)


def make_image(pixels: np.ndarray, valid: np.ndarray | None, channels: Channels, grid: Grid = UNKNOWN_GRID) -> Image:
    """Make an image from pixels of any real number type. A pixel that is NaN or infinite in any channel is invalid."""
    precision = _EXACT
    if pixels.dtype.kind == "f":
        precision = max(_EXACT, float(np.finfo(pixels.dtype).eps))
        finite = np.isfinite(pixels)
        if not finite.all():
            valid = _both(valid, finite if channels.kind == "grey" else ~in_any_band(~finite))
    return _assembled(_in_kernel_type(pixels), valid, channels, precision, grid)


def as_image(image: ArrayLike, mask: ArrayLike | None = None, *, volume: bool = False) -> Image:
    """Return a grey, RGB or RGBA array as an image. A masked array keeps its mask."""
    pixels = np.asarray(image)
    bands = band_axis_length(pixels, volume)
    colour = bands > 1
    valid = None
    if hasattr(image, "mask") and np.ma.is_masked(image):
        hidden = np.ma.getmaskarray(np.asanyarray(image))
        valid = ~(in_any_band(hidden) if bands else hidden)
    if bands == 1:
        pixels = pixels[..., 0]
    if bands == 4:
        valid = _both(valid, pixels[..., 3] != 0)
        pixels = pixels[..., :3]
    if mask is not None:
        inside = marked(mask)
        check_same_shape("mask", inside.shape, pixels.shape[:-1] if colour else pixels.shape)
        valid = _both(valid, inside)
    return make_image(pixels, valid, RGB if colour else GREY)


def check_numbers(pixels: np.ndarray) -> None:
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"an image must hold real numbers, not {pixels.dtype}")
    if not pixels.size:
        raise InputError(f"the image is empty: its shape is {pixels.shape}")


def check_same_shape(role: str, shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    if shape != image_shape:
        raise InputError(f"the {role}'s shape {shape} differs from the image's {image_shape}")


def band_axis_length(pixels: np.ndarray, volume: bool) -> int:
    """Return 1, 3 or 4 for a last axis of grey, RGB or RGBA, and 0 if there is none. Refuse any other array."""
    check_numbers(pixels)
    axes = 3 if volume else 2
    if pixels.ndim == axes:
        return 0
    if pixels.ndim == axes + 1 and pixels.shape[-1] in (1, 3, 4):
        return pixels.shape[-1]
    if volume:
        raise InputError(f"a volume has 3 axes, but this array's shape is {pixels.shape}; channels need channel_axis")
    raise InputError(
        f"shape {pixels.shape} is not an image: grey has 2 axes, colour has a last axis of 3 or 4, "
        "other channels need channel_axis, and a volume needs volume=True"
    )


def marked(mask: ArrayLike) -> np.ndarray:
    """Return True where a mask is not 0, NaN or itself masked."""
    marks = np.ma.filled(mask, 0)
    if marks.dtype.kind not in "biuf":
        raise InputError(f"a mask must be an array of numbers or booleans, not of {marks.dtype}")
    if marks.dtype.kind == "f":
        return (marks > 0) | (marks < 0)  # NaN is neither
    return marks.astype(bool, copy=False)


def in_any_band(flags: np.ndarray) -> np.ndarray:
    """Return `any` over the last axis, which NumPy's own is slow at when that axis is short."""
    return reduce(np.logical_or, np.moveaxis(flags, -1, 0))


def bounding_box(inside: np.ndarray) -> Box | None:
    """Return the smallest box that holds every True pixel; None if there is none."""
    if inside.flags.fnc:  # in Fortran's order, as a transposed scan is
        box = bounding_box(inside.T)
        return box and box[::-1]
    marks = _in_kernel_layout(inside.astype(bool, copy=False)).view(np.uint8)
    front, back, top, bottom, left, right = _extents(marks.reshape((1, 1, *inside.shape)[-3:]))
    return (slice(front, back), slice(top, bottom), slice(left, right))[-inside.ndim :] if back else None


@kernel
def _extents(marks: np.ndarray) -> tuple[int, int, int, int, int, int]:
    """Return where the marks start and stop along each of three axes. The stops are 0 if there are none."""
    depth, height, width = marks.shape
    front, back, top, bottom, left, right = depth, 0, height, 0, width, 0
    shadow = np.zeros(width, np.uint8)
    for z in range(depth):
        if not _any_marked(marks[z].reshape(-1)):
            continue
        front, back = min(front, z), z + 1
        for y in range(height):
            found = np.uint8(0)
            for x in range(width):
                found = np.uint8(found | marks[z, y, x])
                shadow[x] |= marks[z, y, x]
            if found:
                top, bottom = min(top, y), max(bottom, y + 1)
    for x in range(width):
        if shadow[x]:
            left, right = min(left, x), x + 1
    return front, back, top, bottom, left, right


@inner_kernel
def _any_marked(marks: np.ndarray) -> bool:
    found = np.uint8(0)
    for i in range(marks.size):
        found = np.uint8(found | marks[i])
    return bool(found)


def channels_equal(pixels: np.ndarray, valid: np.ndarray | None = None) -> bool:
    """Return whether a colour array is grey at every valid pixel."""
    if valid is None and len(set(pixels.flat[:3].tolist())) > 1:  # one pixel usually settles it, or else one row
        return False
    middle_row = slice(len(pixels) // 2, len(pixels) // 2 + 1)
    for rows in (middle_row, slice(None)):
        part = pixels[rows]
        differs = (part[..., 0] != part[..., 1]) | (part[..., 0] != part[..., 2])
        if valid is not None:
            differs &= valid[rows]
        if differs.any():
            return False
    return True


def _both(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return the pixels that are valid in both, where None stands for all."""
    if first is None:
        return second
    if second is None:
        return first
    return first & second


def _in_kernel_type(pixels: np.ndarray) -> np.ndarray:
    """Convert to a number type that the kernels take.

    Every other number type would be one more compile of each kernel. float32 holds 16 bits exactly.
    """
    native = pixels.dtype if pixels.dtype.isnative else pixels.dtype.newbyteorder("=")
    if native in _KERNEL_TYPES:
        return pixels.astype(native, copy=False)
    return pixels.astype(np.float32 if pixels.itemsize <= 2 else np.float64)


def _in_kernel_layout(array: np.ndarray) -> np.ndarray:
    """Return a writable, C-contiguous array.

    Every other layout, read-only included, would be one more compile of each kernel.
    """
    return array if array.flags.carray else np.array(array, order="C")


def _assembled(pixels: np.ndarray, valid: np.ndarray | None, channels: Channels, precision: float, grid: Grid) -> Image:
    """Return the simplest equal image: with no mask if all pixels are valid, and grey if its colours are equal."""
    if valid is not None:
        valid = None if np.count_nonzero(valid) == valid.size else _in_kernel_layout(valid)
    if channels.kind == "rgb" and channels_equal(pixels, valid):
        pixels = pixels[..., 0]
        channels = GREY
    return Image(_in_kernel_layout(pixels), valid, channels, precision, grid)


@kernel
def _luma(rgb: np.ndarray, out: np.ndarray) -> None:
    """Compute Y = 0.299 R + 0.587 G + 0.114 B, the weights of ITU-R BT.601."""
    for i in range(out.size):
        out[i] = 0.299 * rgb[3 * i] + 0.587 * rgb[3 * i + 1] + 0.114 * rgb[3 * i + 2]


def fill_holes(pixels: np.ndarray, valid: np.ndarray) -> None:
    """Mirror the texture into its holes, about the nearest valid pixel, so that they add no edges.

    `pixels` is C-contiguous, with or without a last axis of channels, and is changed in place.
    """
    height, width = valid.shape
    holes = np.flatnonzero(~valid)
    # OpenCV numbers the valid pixels from 1, and gives each pixel the number of the nearest.
    _, labels = cv2.distanceTransformWithLabels((~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    nearest = np.flatnonzero(valid)[np.asarray(labels, np.int32).ravel()[holes] - 1]
    mirror_rows = np.clip(2 * (nearest // width) - holes // width, 0, height - 1)
    mirror_columns = np.clip(2 * (nearest % width) - holes % width, 0, width - 1)
    mirrors = mirror_rows * width + mirror_columns
    flat = pixels.reshape(height * width, -1)
    flat[holes] = flat[np.where(valid[mirror_rows, mirror_columns], mirrors, nearest)]
