"""The levels of many regions in one flat array, so that one call of a kernel measures them all.

Each region is framed by level 0, which also marks its holes. A direction is then a single step along the array, and
no kernel tests any bounds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import Item, Result, ordered_map, spans
from texturekit.features.glcm.offsets import IN_SLICE, VOLUME
from texturekit.image.image import Image
from texturekit.image.levels import Levels, quantise_framed

# Each direction as the step back, in (slice, row, column), to a neighbour that comes earlier in the array.
BACKWARD = np.array([min(step, tuple(-part for part in step)) for step in VOLUME])
BATCH_SIZE = 2**17  # places; small regions are measured together while their arrays fit the second-level cache
SLACK = 64  # places after the last frame, so that vector loops may run past a region's end
_MOST_PLACES = 2**31 - 1  # zones number them in 32 bits
_FILL_SIZE = 2**21  # places that a thread quantises at a time

# glibc hands freed memory back to the system, unless it has once freed a larger block. Taking the scratch arrays'
# pages again for every frame then costs a fifth of the time. So it is shown a block near its limit, never touched.
np.empty(31 * 2**20, np.uint8)


class Region(NamedTuple):
    """`grey` has the voxels whose values count. `outline` is the whole mask, from before any were taken out."""

    grey: Image
    outline: np.ndarray | None
    levels: Levels


class Parts(NamedTuple):
    """Stretches of a frame that each have their own matrices: regions, or their slices. Each field has a row a part."""

    starts: np.ndarray
    stops: np.ndarray
    levels: np.ndarray  # how many
    steps: np.ndarray  # in each direction, all positive
    strides: np.ndarray  # the step along each axis that has neighbours, the longest first

    def take(self, rows: slice) -> "Parts":
        return Parts(*(field[rows] for field in self))


class _Layout(NamedTuple):
    shape: tuple[int, ...]  # of three axes: a flat image's rows are slices of one row
    framed_shape: tuple[int, ...]
    margin: int  # the places that must be 0 before and after it
    steps: list[int]
    strides: list[int]

    @property
    def size(self) -> int:
        depth, height, width = self.framed_shape
        return depth * height * width


@lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], in_plane: bool, distance: int) -> _Layout:
    """The frame after each row also lies before the next one, so one side of each axis is enough."""
    depth, height, width = (1, *shape)[-3:]
    # A step as long as the region already finds no neighbour.
    reach = [min(distance, length) for length in (depth, height, width)]
    row = width + reach[2]
    plane = (height + reach[1]) * row
    flat = in_plane or len(shape) == 2
    directions = BACKWARD[: len(IN_SLICE)] if flat else BACKWARD
    steps = (directions @ np.multiply(reach, [-plane, -row, -1])).tolist()
    strides = [row, 1] if flat else [plane, row, 1]
    if len(shape) == 2:
        return _Layout((height, 1, width), (height, 1, row), max(steps) + 1, steps, strides)
    return _Layout(shape, (depth, height + reach[1], row), max(steps) + 1, steps, strides)


@dataclass(frozen=True)
class Frame:
    """`grey` holds the regions' levels, from 1. `whole` has a part for each region."""

    grey: np.ndarray
    regions: Sequence[Region]
    layouts: list[_Layout]
    whole: Parts
    longest: int  # axis of any region

    @classmethod
    def of(cls, regions: Sequence[Region], in_plane: bool, distance: int) -> "Frame":
        """The regions are all flat, or all volumes. A voxel's neighbours lie `distance` away."""
        layouts = [_layout(region.grey.pixels.shape, in_plane, distance) for region in regions]
        margin = max(layout.margin for layout in layouts)
        sizes = np.array([layout.size for layout in layouts])
        stops = margin + np.cumsum(sizes + margin)  # a run is traced back up to two steps before the first
        length = int(stops[-1]) + margin + SLACK
        if length > _MOST_PLACES:
            raise InputError(f"with its frame it has {length:,} voxels, and the limit is {_MOST_PLACES:,}; use tiles")
        whole = Parts(
            stops - sizes,
            stops,
            np.array([region.levels.number for region in regions]),
            np.array([layout.steps for layout in layouts]),
            np.array([layout.strides for layout in layouts]),
        )
        longest = max(max(layout.shape) for layout in layouts)
        frame = cls(np.zeros(length, np.uint16), regions, layouts, whole, longest)
        for region, layout, block in zip(regions, layouts, frame.blocks(frame.grey), strict=True):
            _fill(region, layout, block)
        return frame

    def blocks(self, array: np.ndarray) -> Iterator[np.ndarray]:
        """Each region's stretch of an array that is laid out like `grey`, with three axes."""
        for start, layout in zip(self.whole.starts.tolist(), self.layouts, strict=True):
            yield array[start : start + layout.size].reshape(layout.framed_shape)

    def slices(self) -> tuple[Parts, np.ndarray]:
        """A part for each slice, and how many of them each region has. A flat image is one slice."""
        if self.regions[0].grey.pixels.ndim == 2:
            return self.whole, np.ones(len(self.regions), np.int64)
        depths = np.array([layout.shape[0] for layout in self.layouts])
        repeated = Parts(*(field.repeat(depths, axis=0) for field in self.whole))
        sizes = (repeated.stops - repeated.starts) // depths.repeat(depths)
        numbers = np.concatenate([np.arange(depth) for depth in depths])
        starts = repeated.starts + numbers * sizes
        return repeated._replace(starts=starts, stops=starts + sizes), depths


def _fill(region: Region, layout: _Layout, block: np.ndarray) -> None:
    values = region.grey.numbers.reshape(layout.shape)
    valid = None if region.grey.valid is None else region.grey.valid.reshape(layout.shape)
    quantise = partial(quantise_framed, values, valid, *region.levels)
    if block.size <= _FILL_SIZE:
        quantise(0, block)
    else:
        slabs = spans(len(block), _FILL_SIZE // block[0].size)
        list(ordered_map(lambda slab: quantise(slab.start, block[slab]), slabs))


def batch_spans(sizes: Sequence[int]) -> list[slice]:
    """Runs of neighbours that hold up to `BATCH_SIZE` together. A larger one is alone."""
    batches = []
    first = 0
    total = 0
    for position, size in enumerate(sizes):
        if total + size > BATCH_SIZE and position > first:
            batches.append(slice(first, position))
            first = position
            total = 0
        total += size
    return [*batches, slice(first, len(sizes))]


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`ordered_map`, which a lone item need not pay for."""
    return map(function, items) if len(items) == 1 else ordered_map(function, items)
