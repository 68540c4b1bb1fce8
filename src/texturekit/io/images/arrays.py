"""Arrays, in memory or in .npy files. They say nothing of their axes, so the caller does."""

from dataclasses import replace
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit.image.image import band_axis_length, check_numbers
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.reading import Reading
from texturekit.io.images.stored import Header, InMemory

_MOST_GUESSED_BANDS = 16  # enough for a multispectral satellite, and fewer than the side of any useful image


def open_array(array: Any, reading: Reading) -> InMemory:
    """Open an array. A last axis of 1, 3 or 4 is grey, RGB or RGBA, unless `reading` says that it has channels."""
    pixels = as_array(array)
    check_numbers(pixels)
    axes = 3 if reading.volume else 2
    if reading.channel_axis is not None:
        if pixels.ndim != axes + 1:
            kind = "a volume" if reading.volume else "an image"
            raise InputError(f"{kind} with channel_axis has {axes + 1} axes, but this array's shape is {pixels.shape}")
        axis = check_whole("channel_axis", reading.channel_axis, -pixels.ndim, axes)
        return _stored(np.moveaxis(pixels, axis, -1), colours="channels")
    if reading.chooses_bands and pixels.ndim == axes + 1:
        return _stored(pixels)
    bands = band_axis_length(pixels, reading.volume)
    if bands < 3:
        return _stored(pixels if bands else pixels[..., None])
    return _stored(pixels, colours="rgb", alpha=3 if bands == 4 else None)


def as_array(array: Any) -> np.ndarray:
    """A plain or masked array."""
    try:
        return array if isinstance(array, np.ndarray) and hasattr(array, "mask") else np.asarray(array)
    except ValueError:
        raise InputError("an image must be a path, or an array whose rows are all of one length") from None


def open_npy(path: str, reading: Reading) -> InMemory:
    """As an array, except that a short last axis is taken for channels, and any other third axis for slices."""
    with decoding():
        try:
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise InputError("it holds pickled Python objects, which are never loaded; save plain numbers") from None
    check_size(mapped.shape)
    pixels = np.array(mapped)
    check_numbers(pixels)
    if pixels.ndim <= 2:
        return open_array(pixels, Reading())
    if reading.channel_axis is not None or pixels.ndim > 4 or (reading.volume and pixels.ndim == 3):
        return open_array(pixels, reading)
    last = pixels.shape[-1]
    if last in (1, 3, 4):
        return open_array(pixels, replace(reading, volume=pixels.ndim == 4))
    if last <= _MOST_GUESSED_BANDS and last < min(pixels.shape[-3:-1]):
        return _stored(pixels, colours="channels")
    if pixels.ndim == 4 or len(pixels) in (2, 3, 4):
        raise InputError(f"its shape {pixels.shape} may be slices or channels; give --volume or --channel-axis")
    return _stored(pixels[0, ..., None] if len(pixels) == 1 else pixels[..., None])


def _stored(values: np.ndarray, **facts: Any) -> InMemory:
    header = Header(values.shape[:-1], values.shape[-1], **facts)
    if hasattr(values, "mask"):
        return InMemory(header, np.asarray(values), np.ma.getmaskarray(values) if np.ma.is_masked(values) else None)
    return InMemory(header, values)
