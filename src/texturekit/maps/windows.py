"""The co-occurrence statistics of every window in a block of levels.

`sliding` adds up each window's sums, and the formulas of `statistics` turn them into the maps.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from texturekit._core.jit import kernel
from texturekit.features.glcm import statistics as st
from texturekit.features.glcm.cooccurrence import count_pairs
from texturekit.features.glcm.haralick import with_mean_and_range
from texturekit.features.glcm.offsets import Offsets
from texturekit.image.image import Image
from texturekit.image.levels import Levels
from texturekit.maps.sliding import BoxTable, Slide, Steps, histogram_peaks, histogram_sums, packed_tables

_FIRST, _SECOND, _SUM, _GAP, _CELL, _N_PLANES = range(6)
"""The planes of a block's pairs: the levels i and j, i + j, |i − j|, and the cell i · levels + j."""
_WHOLE_MATRIX = "maximal_correlation_coefficient"
_SINGLE, _DOUBLED, _MIRRORED, _IGNORED = range(4)
"""How a bin's count c enters a sum: as f(c), as f(2c), as 2·f(c), or not at all."""
_MOST_CELLS = 2**18  # a larger matrix is mostly empty, so only the cells that a block uses get a bin


@dataclass(frozen=True)
class Windows:
    """The windows of a map, and the statistics to measure in each.

    Blocks come framed by half a window, in which pixels outside the image have the invalid level.
    """

    size: int
    stride: int
    names: tuple[str, ...]
    levels: int
    offsets: Offsets
    symmetric: bool
    q: float

    def measure(self, block: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` (name, row, column) with the mean over the offsets that have pairs."""
        sums = np.empty((st.N_SUMS, *out.shape[1:]))
        offsets = [offset for offset in self.offsets if max(map(abs, offset)) < self.size]
        if len(offsets) == 1:
            out[:] = self._values(block, offsets[0], sums).reshape(out.shape)
        else:
            total = np.zeros((len(self.names), sums[0].size))
            n_offsets = np.zeros(sums[0].size)
            for offset in offsets:
                _accumulate(self._values(block, offset, sums), sums[st.PAIRS].reshape(-1), total, n_offsets)
            with np.errstate(invalid="ignore"):
                inverse = n_offsets / n_offsets**2  # NaN, not infinity, where no offset has pairs
            np.multiply(total.reshape(out.shape), inverse.reshape(out.shape[1:]), out=out, casting="same_kind")
        if _WHOLE_MATRIX in self.names:
            self._maximal_correlations(block, out[self.names.index(_WHOLE_MATRIX)])

    @cached_property
    def _needed(self) -> set[int]:
        return {st.PAIRS}.union(*(st.SUMS_NEEDED[st.Statistic[name]] for name in self.names))

    @cached_property
    def _linear_tables(self) -> list[tuple[int, BoxTable]]:
        """The sums that are linear in the pairs: planes to add up, each with its codes' weights."""
        level = np.arange(self.levels, dtype=float)
        both_ways = 2 if self.symmetric else 1
        centred_sum = np.arange(2 * self.levels - 1.0) - (self.levels - 1)
        weights: dict[int, list[tuple[int, np.ndarray]]] = {
            st.PAIRS: [(_GAP, np.full(self.levels, both_ways))],
            st.S3: [(_SUM, both_ways * centred_sum**3)],
            st.S4: [(_SUM, both_ways * centred_sum**4)],
            **{st.D1 + k: [(_GAP, both_ways * w)] for k, w in enumerate(st.difference_weights(self.levels))},
        }
        if self.symmetric:  # the J sums are then copies
            weights[st.I1] = [(_SUM, np.arange(2 * self.levels - 1.0))]
            weights[st.I2] = [(_SUM, np.arange(2 * self.levels - 1.0) ** 2 / 2), (_GAP, level**2 / 2)]  # i² + j²
        else:
            weights |= {st.I1: [(_FIRST, level)], st.I2: [(_FIRST, level**2)]}
            weights |= {st.J1: [(_SECOND, level)], st.J2: [(_SECOND, level**2)]}
        by_plane: dict[int, dict[int, np.ndarray]] = {}
        for name in sorted(self._needed & weights.keys()):
            for plane, table in weights[name]:
                # The code past the last is that of an invalid pair, and weighs 0.
                by_plane.setdefault(plane, {})[name] = np.append(table, 0)
        return [(plane, table) for plane, tables in by_plane.items() for table in packed_tables(tables, self.size**2)]

    def _values(self, block: np.ndarray, offset: tuple[int, ...], sums: np.ndarray) -> np.ndarray:
        """Fill the `sums` that are needed, and return the statistics of one offset as (name, window)."""
        down, across = offset
        planes = np.empty((_N_PLANES, block.shape[0] - abs(down), block.shape[1] - abs(across)), np.uint32)
        _pair_planes(block, down, across, self.levels, self.symmetric, planes)
        slide = Slide(self.size - abs(down), self.size - abs(across), self.stride)
        if st.S3 in self._needed:
            sums[st.ORIGIN] = self.levels - 1
        started = np.zeros(st.N_SUMS, bool)
        for plane, table in self._linear_tables:
            table.add_sums(planes[plane], slide, started, sums)
        self._fill_level_histogram_sums(planes, slide, sums)
        if not self._needed.isdisjoint(range(st.CELL_LOG, st.N_SUMS)):
            self._fill_cell_sums(planes[_CELL], slide, sums)
        if self.symmetric:
            for copy, original in ((st.J1, st.I1), (st.J2, st.I2), (st.J_LOG, st.I_LOG)):
                if copy in self._needed:
                    sums[copy] = sums[original]
        return st.from_sums(sums.reshape(st.N_SUMS, -1), self.names, self.q)

    @property
    def _section(self) -> int:
        """More than the greatest count: every pair, both ways round."""
        return 2 * self.size**2 + 2

    def _fill_level_histogram_sums(self, planes: np.ndarray, slide: Slide, sums: np.ndarray) -> None:
        """Fill in the sums over the histograms of the levels, and of their sums and gaps."""
        levels = self.levels
        kind = _DOUBLED if self.symmetric else _SINGLE
        # For each sum: the first and last plane that fill its histogram, the number of bins, and their kind.
        histograms = {st.S_LOG: (_SUM, _SUM, 2 * levels - 1, kind), st.D_LOG: (_GAP, _GAP, levels, kind)}
        if self.symmetric:
            histograms[st.I_LOG] = (_FIRST, _SECOND, levels, _SINGLE)
        else:
            histograms |= {st.I_LOG: (_FIRST, _FIRST, levels, _SINGLE), st.J_LOG: (_SECOND, _SECOND, levels, _SINGLE)}
        for name, (first, last, bins, kind) in histograms.items():
            if name in self._needed:
                states = np.append(np.full(bins, kind), _IGNORED) * self._section
                steps = _count_steps(self._section, self.q)[0]
                histogram_sums(planes[first : last + 1], states, steps, slide, sums[name : name + 1])

    def _fill_cell_sums(self, cells: np.ndarray, slide: Slide, sums: np.ndarray) -> None:
        """Fill in the sums over the histogram of whole pairs."""
        n_cells = self.levels**2
        if n_cells > _MOST_CELLS:
            bins, codes = np.unique(cells, return_inverse=True)
            cells = codes.astype(np.uint32).reshape(cells.shape)
            states = self._cell_states(bins)
        else:
            states = self._all_cell_states
        steps, peaks = _count_steps(self._section, self.q)
        if summed := self._needed.intersection(range(st.CELL_LOG, st.CELL_MAX)):
            histogram_sums(cells[None], states, steps, slide, sums[st.CELL_LOG : max(summed) + 1])
        if st.CELL_MAX in self._needed:
            histogram_peaks(cells.T.copy(), states.astype(np.uint32), peaks, *slide, sums[st.CELL_MAX])

    @cached_property
    def _all_cell_states(self) -> np.ndarray:
        return self._cell_states(np.arange(self.levels**2 + 1))

    def _cell_states(self, cells: np.ndarray) -> np.ndarray:
        """Return these cells' states in an empty histogram. The cell past the last is for invalid pairs."""
        kinds = np.where(cells % (self.levels + 1) == 0, _DOUBLED, _MIRRORED) if self.symmetric else _SINGLE
        return np.where(cells < self.levels**2, kinds, _IGNORED) * self._section

    def _maximal_correlations(self, block: np.ndarray, out: np.ndarray) -> None:
        """Fill in each window's maximal correlation coefficient.

        An eigenvalue has no running update, so each window is counted afresh.
        """
        image = Image(block, block < self.levels)
        levels = Levels(self.levels, 0.0, 1.0, 0.0)  # the values are levels already
        for place in np.ndindex(out.shape):
            box = tuple(slice(i * self.stride, i * self.stride + self.size) for i in place)
            counts = count_pairs(image.crop(box), levels, self.offsets, self.symmetric)
            by_offset = st.matrix_statistics(counts, (_WHOLE_MATRIX,), self.q)
            out[place] = with_mean_and_range(by_offset)[0, -2]


@lru_cache(maxsize=4)
def _count_steps(section: int, q: float) -> tuple[Steps, np.ndarray]:
    """Return a section for each kind of bin: the steps of the three count terms, and the cell's value."""
    terms = st.count_terms(section, q)
    count = np.arange(section)
    doubled = np.minimum(2 * count, section - 1)
    table = np.concatenate([terms, terms[doubled], 2 * terms, 0 * terms])
    cell_values = np.concatenate([count, doubled, count, 0 * count]).astype(np.uint32)
    return Steps.of(table, section), cell_values


@kernel
def _pair_planes(block: np.ndarray, down: int, across: int, levels: int, symmetric: bool, planes: np.ndarray) -> None:
    """Compute each pair's planes. An invalid pair gets one past the greatest. A symmetric pair has i ≤ j."""
    for y in range(planes.shape[1]):
        firsts = block[y + max(-down, 0), max(-across, 0) :]
        seconds = block[y + max(down, 0), max(across, 0) :]
        for x in range(planes.shape[2]):
            first, second = np.int32(firsts[x]), np.int32(seconds[x])
            low, high = min(first, second), max(first, second)
            planes[_FIRST, y, x] = (low if symmetric else first) if high < levels else levels
            planes[_SECOND, y, x] = (high if symmetric else second) if high < levels else levels
        for x in range(planes.shape[2]):
            first, second = np.int32(planes[_FIRST, y, x]), np.int32(planes[_SECOND, y, x])
            planes[_SUM, y, x] = min(np.int32(first + second), np.int32(2 * levels - 1))
            planes[_GAP, y, x] = abs(np.int32(first - second)) if first < levels else levels
            planes[_CELL, y, x] = min(np.int32(first * levels + second), np.int32(levels * levels))


@kernel
def _accumulate(values: np.ndarray, pairs: np.ndarray, total: np.ndarray, n_offsets: np.ndarray) -> None:
    """Add one offset's values to the total of each window in which it has pairs."""
    for k in range(len(values)):
        for i in range(pairs.size):
            total[k, i] += values[k, i] if pairs[i] else 0.0
    for i in range(pairs.size):
        n_offsets[i] += pairs[i] > 0
