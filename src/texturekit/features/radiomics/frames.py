"""The grey levels of many regions in one flat array, so that one call of a kernel measures them all.

Each region is framed by level 0, which also marks its holes. A direction is then a single step along the array, and
no kernel tests any bounds. What several families need to know of each voxel is found once, in a `Batch`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit._core.parallel import Item, Result, ordered_map, spans
from texturekit.features.glcm.counts import COPIES, SparseCounts, empty_cells, fold_copies, increment, move_row
from texturekit.features.glcm.offsets import IN_SLICE, VOLUME
from texturekit.image.image import Image
from texturekit.image.levels import Levels, quantise_framed

# Each direction as the step back, in (slice, row, column), to a neighbour that comes earlier in the array.
BACKWARD = np.array([min(step, tuple(-part for part in step)) for step in VOLUME])
BATCH_SIZE = 2**17  # places; small regions are measured together while their arrays fit the second-level cache
_SLACK = 64  # places after the last frame, so that vector loops may run past a region's end
_MOST_PLACES = 2**31 - 1  # zones number them in 32 bits
_FILL_SIZE = 2**21  # places that a thread quantises at a time

# glibc hands freed memory back to the system, unless it has once freed a larger block. Taking the scratch arrays'
# pages again for every frame then costs a fifth of the time. So it is shown a block near its limit, never touched.
np.empty(31 * 2**20, np.uint8)

CHUNK = 2048  # places whose scratch arrays stay in the first-level cache
_SETS = np.arange(2 ** len(BACKWARD))  # of directions, as bits
BIT_COUNTS = np.bitwise_count(_SETS)
LOWEST_BITS = np.where(_SETS, np.bitwise_count((_SETS & -_SETS) - 1), len(BACKWARD)).astype(np.uint8)


class Region(NamedTuple):
    """A region to measure. `grey` has its valid voxels, and `outline` is its mask from before re-segmentation."""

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


class _RegionLayout(NamedTuple):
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
def _layout(shape: tuple[int, ...], in_plane: bool, distance: int) -> _RegionLayout:
    """Lay a region out with its frame. The frame after a row also lies before the next, so one side is enough."""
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
        return _RegionLayout((height, 1, width), (height, 1, row), max(steps) + 1, steps, strides)
    return _RegionLayout(shape, (depth, height + reach[1], row), max(steps) + 1, steps, strides)


@dataclass(frozen=True)
class FramedRegions:
    """Regions in one flat array. `grey` holds their levels, from 1, and `whole` has a part for each region."""

    grey: np.ndarray
    regions: Sequence[Region]
    layouts: list[_RegionLayout]
    whole: Parts
    longest: int  # axis of any region

    @classmethod
    def of(cls, regions: Sequence[Region], in_plane: bool, distance: int) -> "FramedRegions":
        """Frame regions that are all flat, or all volumes. A voxel's neighbours lie `distance` away."""
        layouts = [_layout(region.grey.pixels.shape, in_plane, distance) for region in regions]
        margin = max(layout.margin for layout in layouts)
        sizes = [layout.size for layout in layouts]
        # A run is traced back up to two steps before the first region.
        *starts, end = accumulate([size + margin for size in sizes], initial=2 * margin)
        length = end + _SLACK
        if length > _MOST_PLACES:
            raise InputError(f"with its frame it has {length:,} voxels, and the limit is {_MOST_PLACES:,}; use tiles")
        whole = Parts(
            np.array(starts),
            np.array([start + size for start, size in zip(starts, sizes, strict=True)]),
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
        """Yield each region's stretch of an array that is laid out like `grey`, with three axes."""
        for start, layout in zip(self.whole.starts.tolist(), self.layouts, strict=True):
            yield array[start : start + layout.size].reshape(layout.framed_shape)

    def slices(self) -> tuple[Parts, np.ndarray]:
        """Return a part for each slice, and the number of slices in each region. A flat image is one slice."""
        if self.regions[0].grey.pixels.ndim == 2:
            return self.whole, np.ones(len(self.regions), np.int64)
        depths = np.array([layout.shape[0] for layout in self.layouts])
        repeated = Parts(*(field.repeat(depths, axis=0) for field in self.whole))
        sizes = (repeated.stops - repeated.starts) // depths.repeat(depths)
        numbers = np.concatenate([np.arange(depth) for depth in depths])
        starts = repeated.starts + numbers * sizes
        return repeated._replace(starts=starts, stops=starts + sizes), depths


def _fill(region: Region, layout: _RegionLayout, block: np.ndarray) -> None:
    values = region.grey.numbers.reshape(layout.shape)
    valid = None if region.grey.valid is None else region.grey.valid.reshape(layout.shape)
    quantise = partial(quantise_framed, values, valid, *region.levels)
    if block.size <= _FILL_SIZE:
        quantise(0, block)
    else:
        slabs = spans(len(block), _FILL_SIZE // block[0].size)
        list(ordered_map(lambda slab: quantise(slab.start, block[slab]), slabs))


def batch_spans(sizes: Sequence[int]) -> list[slice]:
    """Group consecutive sizes into batches of up to `BATCH_SIZE`. A larger size is alone in its batch."""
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
    """Run `ordered_map`, but skip its overhead for a single item."""
    return map(function, items) if len(items) == 1 else ordered_map(function, items)


class Voxels(NamedTuple):
    """The valid voxels. Part p has those from `bounds[p]` to `bounds[p + 1]`."""

    places: np.ndarray
    levels: np.ndarray
    bounds: np.ndarray
    histograms: np.ndarray  # for each part, its voxels of each level


class Likeness(NamedTuple):
    """For each voxel, bit d is set if its neighbour one step behind, or ahead, in direction d has its level."""

    behind: np.ndarray
    ahead: np.ndarray


@dataclass
class Batch:
    """Parts of a frame that kernels count in one call. Its facts are found when a family first asks for them."""

    grey: np.ndarray
    parts: Parts
    _voxels: Voxels | None = field(default=None, init=False)
    _likeness: Likeness | None = field(default=None, init=False)

    @property
    def voxels(self) -> Voxels:
        if self._voxels is None:  # cached_property would make all threads take turns on Python 3.11
            parts = self.parts
            most = parts.stops.item(-1) - parts.starts.item(0) + 1
            places = np.empty(most, np.uint32)
            levels = np.empty(most, np.uint16)
            bounds = np.zeros(len(parts.starts) + 1, np.int64)
            histograms = np.zeros((len(parts.starts), max(parts.levels.tolist()) + 1), np.int64)
            _find_voxels(self.grey, parts, Voxels(places, levels, bounds, histograms))
            found = bounds.item(-1)
            self._voxels = Voxels(places[:found], levels[:found], bounds, histograms)
        return self._voxels

    @property
    def likeness(self) -> Likeness:
        if self._likeness is None:
            count = self.voxels.places.size
            self._likeness = Likeness(np.empty(count, np.uint16), np.empty(count, np.uint16))
            _compare_neighbours(self.grey, self.parts, self.voxels, self._likeness)
        return self._likeness


def count_levels(batch: Batch) -> SparseCounts:
    """Return each part's histogram, as a matrix of one row."""
    histograms = batch.voxels.histograms
    cells = empty_cells(len(histograms), histograms.size)
    _list_histograms(histograms.copy(), cells)
    return cells


@kernel
def _list_histograms(histograms: np.ndarray, cells: SparseCounts) -> None:
    for part in range(len(histograms)):
        cells.starts[part + 1] = move_row(histograms[part], signed(0), cells, cells.starts[part])


@kernel
def _find_voxels(grey: np.ndarray, parts: Parts, voxels: Voxels) -> None:
    places, levels, bounds, histograms = voxels
    side = histograms.shape[1]
    histogram = np.zeros(COPIES * side, np.int64)
    for part in range(parts.starts.size):
        first = bounds[part]
        found = unsigned(first)
        for place in range(unsigned(parts.starts[part]), unsigned(parts.stops[part])):
            places[found] = place  # and overwritten if it is outside, which spares a branch
            found += unsigned(grey[place] != 0)
        bounds[part + 1] = found
        for k in range(unsigned(first), found):
            levels[k] = grey[places[k]]
        increment(levels[first:], bounds[part + 1] - first, histogram, side)
        fold_copies(histogram, side)
        for level in range(side):
            histograms[part, level] = histogram[level]
            histogram[level] = 0


@kernel
def chunk_length(first: int, stop: int) -> int:
    """Return the next chunk's length, rounded up into the frame's slack, since a vector loop's odd end is slow."""
    return min(CHUNK, (stop - first + _SLACK - 1) // _SLACK * _SLACK)


@inner_kernel
def count_before(places: np.ndarray, limit: int) -> int:
    """Count, by bisection, how many of these rising places are below the limit."""
    low = 0
    high = min(places.size, CHUNK)
    while low < high:
        middle = (low + high) // 2
        if places[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _compare_neighbours(grey: np.ndarray, parts: Parts, voxels: Voxels, likeness: Likeness) -> None:
    """Fill `likeness`. Vector loops compare every place of a chunk, and the valid voxels pick out their bits."""
    places = voxels.places
    behind = np.empty(CHUNK, np.uint16)
    ahead = np.empty(CHUNK, np.uint16)
    none = np.uint16(0)
    for part in range(parts.starts.size):
        k = voxels.bounds[part]
        end = voxels.bounds[part + 1]
        while k < end:
            first = signed(places[k])
            length = chunk_length(first, parts.stops[part])
            own = grey[first:]
            for i in range(length):
                behind[i] = 0
                ahead[i] = 0
            for direction in range(parts.steps.shape[1]):
                bit = np.uint16(1 << direction)
                earlier = grey[first - parts.steps[part, direction] :]
                later = grey[first + parts.steps[part, direction] :]
                for i in range(length):
                    level = own[i]
                    behind[i] |= bit if earlier[i] == level else none
                    ahead[i] |= bit if later[i] == level else none
            n = count_before(places[k:end], first + length)
            for voxel in range(unsigned(k), unsigned(k + n)):
                offset = unsigned(places[voxel] - first)
                likeness.behind[voxel] = behind[offset]
                likeness.ahead[voxel] = ahead[offset]
            k += n
