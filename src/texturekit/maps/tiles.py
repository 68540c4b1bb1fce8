"""Texture maps of whole images, a band of rows at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import job_count, ordered_map, spans, using_jobs
from texturekit.features.glcm.offsets import PLANE, resolve_offsets
from texturekit.features.glcm.statistics import checked_names, checked_q
from texturekit.image.image import Image, as_image, has_colour_axis
from texturekit.image.levels import MAX_LEVELS, Range, checked_range, choose_levels, quantise, value_span
from texturekit.io.rasters import Raster, RowReader, array_raster, masked
from texturekit.maps.windows import Windows

MAX_WINDOW = 1001
_TILE_VALUES = 2**23
_BLOCK = (64, 512)  # windows in a block, whose sums then stay in cache


def texture_map(
    image: ArrayLike,
    *,
    window: int = 15,
    features: str | Sequence[str] | None = None,
    levels: int = 64,
    value_range: Range | None = None,
    offsets: ArrayLike | None = None,
    distances: Sequence[int] | None = None,
    symmetric: bool = True,
    mask: ArrayLike | None = None,
    stride: int = 1,
    q: float = 0.1,
    jobs: int | None = None,
    executor: Executor | None = None,
) -> dict[str, np.ndarray]:
    """`haralick` in the `window` × `window` square about every pixel, as {name: float32 map}.

    A map has the image's shape and holds the mean over the offsets. Levels come from the whole image. At a
    border or a hole only the pairs that count are used, and a pixel that does not count itself is NaN.
    With a `stride`, each `stride` × `stride` square takes the value of its middle pixel.

    >>> stripes = np.tile([0, 1], (5, 3))
    >>> texture_map(stripes, window=3, levels=2, offsets=[(0, 1)])["contrast"][2]
    array([1., 1., 1., 1., 1., 1.], dtype=float32)
    """
    pixels = np.asanyarray(image)
    has_colour_axis(pixels, volume=False)
    mapper = Mapper.of(window, features, levels, value_range, offsets, distances, symmetric, stride, q)
    if mask is not None and np.ndim(mask) != 2:
        raise InputError(f"the mask must have two axes, but its shape is {np.shape(mask)}")
    maps = np.empty((len(mapper.names), *pixels.shape[:2]), np.float32)
    marks = None if mask is None else array_raster(np.asanyarray(mask))
    with using_jobs(jobs):
        for rows, bands in mapper.tiles(masked(array_raster(pixels), marks), executor):
            maps[:, rows] = bands
    return dict(zip(mapper.names, maps, strict=True))


class _Tile(NamedTuple):
    """`rows` of the maps, and a reader for the rows `read` of the image that their windows cover."""

    rows: slice
    read: slice
    image: RowReader

    def grey(self) -> Image:
        return as_image(self.image()).grey


@dataclass(frozen=True)
class Mapper:
    windows: Windows
    value_range: Range | None

    @classmethod
    def of(
        cls,
        window: int = 15,
        features: str | Sequence[str] | None = None,
        levels: int = 64,
        value_range: Range | None = None,
        offsets: ArrayLike | None = None,
        distances: Sequence[int] | None = None,
        symmetric: bool = True,
        stride: int = 1,
        q: float = 0.1,
    ) -> "Mapper":
        if (window := check_whole("window", window, 3, MAX_WINDOW)) % 2 == 0:
            raise InputError(f"window must be odd, so that it has a middle pixel; try {window + 1}")
        steps = resolve_offsets(offsets, distances, PLANE)
        if min(max(map(abs, step)) for step in steps) >= window:
            raise InputError(f"no pair fits in a window of {window}; use a larger window or a shorter distance")
        stride, levels = (check_whole("stride", stride, 1, MAX_WINDOW), check_whole("levels", levels, 2, MAX_LEVELS))
        windows = Windows(window, stride, checked_names(features), levels, steps, bool(symmetric), checked_q(q))
        return cls(windows, None if value_range is None else checked_range(value_range))

    @property
    def names(self) -> tuple[str, ...]:
        return self.windows.names

    def tiles(self, image: Raster, executor: Executor | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """Bands of rows in order, each with its maps as (name, row, column)."""
        (height, width), stride, reach = image.shape, self.windows.stride, self.windows.size // 2
        rows = min(_TILE_VALUES // (width * (len(self.names) + 3)), -(-height // job_count()))
        bands = spans(height, max(rows, 2**16 // width, reach) // stride * stride or stride)

        def tiles() -> Iterator[_Tile]:
            for band in bands:
                read = slice(max(band.start - reach, 0), min(band.stop + reach, height))
                yield _Tile(band, read, image.rows(read))

        span = self.value_range
        if span is None:
            lows, highs = zip(*ordered_map(_span, tiles(), executor), strict=True)
            span = min(lows), max(highs)
        yield from zip(bands, ordered_map(partial(_map_tile, self.windows, span), tiles(), executor), strict=True)


def _span(tile: _Tile) -> Range:
    return value_span(tile.grey())


def _map_tile(windows: Windows, span: Range, tile: _Tile) -> np.ndarray:
    grey, stride, reach = tile.grey(), windows.stride, windows.size // 2
    levels = choose_levels(grey, windows.levels, span=span)
    if levels.number != windows.levels:  # a boolean image
        windows = replace(windows, levels=levels.number)
    height, width = tile.rows.stop - tile.rows.start, grey.shape[1]
    above, below = tile.rows.start - tile.read.start, tile.read.stop - tile.rows.stop
    framed = np.pad(
        quantise(grey, levels), [(reach - above, reach - below), (reach, reach)], constant_values=levels.number
    )
    maps = np.empty((len(windows.names), -(-height // stride), -(-width // stride)), np.float32)
    for (rows, top), (columns, left) in product(_runs(height, windows, _BLOCK[0]), _runs(width, windows, _BLOCK[1])):
        windows.measure(framed[top, left].copy(), maps[:, rows, columns])
    if stride > 1:
        maps = maps[:, np.arange(height)[:, None] // stride, np.arange(width) // stride]
    if grey.valid is not None:
        maps[:, ~grey.valid[above : above + height]] = np.nan
    return maps


def _runs(length: int, windows: Windows, most: int) -> Iterator[tuple[slice, slice]]:
    """Runs of windows along one axis, each with the framed pixels that it covers."""
    stride, size = windows.stride, windows.size
    regular = len(range(stride // 2, length, stride))
    for run in spans(regular, max(most, 2 * size // stride)):
        yield run, slice(run.start * stride + stride // 2, (run.stop - 1) * stride + stride // 2 + size)
    if regular * stride < length:  # the last square's middle is outside, so it takes the last pixel's window
        yield slice(regular, regular + 1), slice(length - 1, length - 1 + size)
