"""What several families need to know of each voxel, found once."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed, unsigned
from texturekit.features.glcm.cells import Cells, empty_cells, move_row
from texturekit.features.glcm.tally import COPIES, fold_copies, increment
from texturekit.features.radiomics.frames import BACKWARD, SLACK, Parts

CHUNK = 2048  # places whose scratch arrays stay in the first-level cache
_SETS = np.arange(2 ** len(BACKWARD))  # of directions, as bits
BIT_COUNTS = np.bitwise_count(_SETS)
LOWEST_BITS = np.where(_SETS, np.bitwise_count((_SETS & -_SETS) - 1), len(BACKWARD)).astype(np.uint8)


class Voxels(NamedTuple):
    """The voxels that count. Part p has those from `bounds[p]` to `bounds[p + 1]`."""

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
            most = parts.stops[-1] - parts.starts[0] + 1
            places = np.empty(most, np.uint32)
            levels = np.empty(most, np.uint16)
            bounds = np.zeros(len(parts.starts) + 1, np.int64)
            histograms = np.zeros((len(parts.starts), parts.levels.max() + 1), np.int64)
            _find_voxels(self.grey, parts, Voxels(places, levels, bounds, histograms))
            self._voxels = Voxels(places[: bounds[-1]], levels[: bounds[-1]], bounds, histograms)
        return self._voxels

    @property
    def likeness(self) -> Likeness:
        if self._likeness is None:
            self._likeness = Likeness(*np.empty((2, self.voxels.places.size), np.uint16))
            _compare_neighbours(self.grey, self.parts, self.voxels, self._likeness)
        return self._likeness


def count_levels(batch: Batch) -> Cells:
    """Each part's histogram, as a matrix of one row."""
    histograms = batch.voxels.histograms
    cells = empty_cells(len(histograms), histograms.size)
    _list_histograms(histograms.copy(), cells)
    return cells


@kernel
def _list_histograms(histograms: np.ndarray, cells: Cells) -> None:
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
    """Rounded up into the frame's slack, since the odd end of a vector loop costs more than a whole turn."""
    return min(CHUNK, (stop - first + SLACK - 1) // SLACK * SLACK)


@inner_kernel
def count_before(places: np.ndarray, limit: int) -> int:
    """How many of these rising places are below the limit, by bisection."""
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
    """Vector loops compare every place of a chunk. Then the voxels that count pick out their bits."""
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
