"""One image or volume in the form that kernels take, with the pixels that count."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit._core.parallel import Item, Result, ordered_map
from texturekit.image.channels import GREY, RGB, Channels
from texturekit.image.grid import Grid

_KERNEL_TYPES = frozenset(map(np.dtype, (np.bool_, np.uint8, np.uint16, np.float32, np.float64)))
_DEPTHS = {"?": "1-bit", "B": "8-bit", "H": "16-bit"}
THREAD_PIXELS = 2**19
_EXACT = 2.0**-48  # a few float64 roundings


class Form(NamedTuple):
    """What a model remembers of a picture besides its features."""

    shape: tuple[int, ...]
    depth: str
    channels: Channels = GREY


@dataclass
class Image:
    """C-contiguous pixels: bool, uint8, uint16, float32 or float64, with a last axis of channels unless it is grey.

    `valid` is None when every pixel counts. Pixels that do not count hold anything, NaN included.
    `precision` is the relative rounding error that the source's number type left in the values.
    """

    pixels: np.ndarray
    valid: np.ndarray | None = None
    channels: Channels = GREY
    precision: float = _EXACT
    grid: Grid = Grid()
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
        return Form(self.shape, _DEPTHS.get(self.pixels.dtype.char, "float or signed"), self.channels)

    @property
    def numbers(self) -> np.ndarray:
        """The pixels, with booleans as 0 and 1."""
        return self.pixels.view(np.uint8) if self.pixels.dtype == bool else self.pixels

    @property
    def grey(self) -> "Image":
        if not self.colour:
            return self
        if self._grey is None:  # cached_property would make all threads take turns on Python 3.11
            luma = np.empty(self.shape)
            _luma(self.pixels.reshape(-1), luma.reshape(-1))
            self._grey = Image(luma, self.valid, GREY, self.precision, self.grid)
        return self._grey

    def band(self, position: int) -> "Image":
        """One of the bands on the last axis, as a grey image."""
        return Image(_plain(self.pixels[..., position]), self.valid, GREY, self.precision, self.grid)

    def crop(self, box: tuple[slice, ...], inside: np.ndarray | None = None) -> "Image":
        """The part in `box`, of which only the pixels marked in `inside` count."""
        valid = _both(inside, None if self.valid is None else self.valid[box])
        return _settled(self.pixels[box], valid, self.channels, self.precision, self.grid)

    def part(self, box: tuple[slice, ...], inside: np.ndarray | None = None) -> "Image | None":
        """The crop, trimmed; None if no pixel of it counts."""
        crop = self.crop(box, inside)
        return crop.trimmed() if crop.valid is None or crop.valid.any() else None

    def trimmed(self) -> "Image":
        """The bounding box of the valid pixels, so that the canvas around them has no say."""
        if self.valid is None:
            return self
        axes = set(range(self.valid.ndim))
        spans = [np.flatnonzero(self.valid.any(axis=tuple(axes - {axis}))) for axis in sorted(axes)]
        if not spans[0].size:
            raise InputError("no pixel counts: all are masked, transparent, nodata or NaN")
        return self.crop(tuple(slice(span[0], span[-1] + 1) for span in spans))


def map_over(
    pictures: Iterable[Image | None], function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map` over parts of the work on some pictures, on threads if one is large enough to repay starting them."""
    large = any(picture and picture.pixels.size >= THREAD_PIXELS for picture in pictures)
    return ordered_map(function, items) if large else map(function, items)


def as_image(image: ArrayLike, mask: ArrayLike | None = None, *, volume: bool = False) -> Image:
    """Check an array and settle which of its pixels count. Masked arrays keep their mask."""
    pixels = np.asarray(image)
    colour = has_colour_axis(pixels, volume)
    valid = None
    if hasattr(image, "mask") and np.ma.is_masked(image):
        hidden = np.ma.getmaskarray(np.asanyarray(image))
        valid = ~(in_any_band(hidden) if colour else hidden)
    if colour and pixels.shape[-1] == 4:
        pixels, valid = pixels[..., :3], _both(valid, pixels[..., 3] != 0)
    precision = _EXACT
    if pixels.dtype.kind == "f":
        precision = max(_EXACT, float(np.finfo(pixels.dtype).eps))
        finite = np.isfinite(pixels)
        if not finite.all():
            valid = _both(valid, ~in_any_band(~finite) if colour else finite)
    if mask is not None:
        valid = _both(valid, _checked_mask(mask, pixels.shape[:-1] if colour else pixels.shape))
    return _settled(_in_kernel_type(pixels), valid, RGB if colour else GREY, precision, Grid())


def has_colour_axis(pixels: np.ndarray, volume: bool) -> bool:
    """Also refuses an array that is no image."""
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"an image must hold real numbers, not {pixels.dtype}")
    if not pixels.size:
        raise InputError(f"the image is empty: its shape is {pixels.shape}")
    axes = 3 if volume else 2
    if pixels.ndim == axes or (pixels.ndim == axes + 1 and pixels.shape[-1] in (3, 4)):
        return pixels.ndim > axes
    if volume:
        raise InputError(f"a volume has 3 axes, but this array's shape is {pixels.shape}")
    raise InputError(
        f"shape {pixels.shape} is not an image: grey has 2 axes, colour has a last axis of 3 or 4, "
        "and a volume needs volume=True"
    )


def marked(mask: ArrayLike) -> np.ndarray:
    """True where a mask is not 0, NaN or itself masked."""
    marks = np.ma.filled(mask, 0)
    if marks.dtype.kind not in "biuf":
        raise InputError(f"a mask must be an array of numbers or booleans, not of {marks.dtype}")
    return marks if marks.dtype == bool else (marks > 0) | (marks < 0)


def in_any_band(flags: np.ndarray) -> np.ndarray:
    """`any` over the last axis, which NumPy's own is slow at when that axis is short."""
    return reduce(np.logical_or, np.moveaxis(flags, -1, 0))


def _checked_mask(mask: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    marks = marked(mask)
    if marks.shape != shape:
        raise InputError(f"the mask's shape {marks.shape} differs from the image's {shape}")
    return marks


def _both(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second


def _in_kernel_type(pixels: np.ndarray) -> np.ndarray:
    native = pixels.dtype.newbyteorder("=")
    if native in _KERNEL_TYPES:
        return pixels.astype(native, copy=False)
    return pixels.astype(np.float32 if pixels.itemsize <= 2 else np.float64)


def _settled(pixels: np.ndarray, valid: np.ndarray | None, channels: Channels, precision: float, grid: Grid) -> Image:
    if valid is not None:
        valid = None if np.count_nonzero(valid) == valid.size else _plain(valid)
    if channels.kind == "rgb" and channels_equal(pixels, valid):
        pixels, channels = pixels[..., 0], GREY
    return Image(_plain(pixels), valid, channels, precision, grid)


def _plain(array: np.ndarray) -> np.ndarray:
    """Every other layout, read-only included, would be one more compile of each kernel."""
    return array if array.flags.carray else np.array(array, order="C")


def channels_equal(pixels: np.ndarray, valid: np.ndarray | None = None) -> bool:
    """Whether a colour array is grey wherever it counts."""
    # One row usually settles it.
    for part in (slice(len(pixels) // 2, len(pixels) // 2 + 1), slice(None)):
        rows = pixels[part]
        differs = (rows[..., 0] != rows[..., 1]) | (rows[..., 0] != rows[..., 2])
        if (differs if valid is None else differs & valid[part]).any():
            return False
    return True


@kernel
def _luma(rgb: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = 0.299 * rgb[3 * i] + 0.587 * rgb[3 * i + 1] + 0.114 * rgb[3 * i + 2]
