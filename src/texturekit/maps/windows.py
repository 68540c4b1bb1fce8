"""The co-occurrence statistics of every window in a block of levels.

Sums over a sliding window are updated by what enters and leaves it, as the histogram is in Huang's median filter. They
run in fixed point: integer sums cannot drift along a row, nor depend on where a tile starts.

References
----------
T. Huang, G. Yang and G. Tang (1979). A fast two-dimensional median filtering algorithm. IEEE Transactions on
Acoustics, Speech, and Signal Processing 27(1), 13–18.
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

_FIRST, _SECOND, _SUM, _GAP = range(4)
"""The planes of a block's pairs: the levels i and j, i + j, and |i − j|."""
_WHOLE_MATRIX = "maximal_correlation_coefficient"
_SINGLE, _DOUBLED, _MIRRORED, _IGNORED = range(4)
"""How a bin's count c enters a sum: as f(c), as f(2c), as 2·f(c), or not at all."""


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
        shape = out.shape[1:]
        sums = np.zeros((st.N_SUMS, *shape))
        total = np.zeros((len(self.names), sums[0].size))
        n_offsets = np.zeros(sums[0].size)
        for offset in self.offsets:
            if max(map(abs, offset)) < self.size:
                self._fill_sums(block, offset, sums)
                values = st.from_sums(sums.reshape(st.N_SUMS, -1), self.names, self.q)
                _accumulate(values, sums[st.PAIRS].reshape(-1), total, n_offsets)
        with np.errstate(invalid="ignore"):
            inverse = n_offsets / n_offsets**2  # NaN, not infinity, where no offset has pairs
        np.multiply(total.reshape(out.shape), inverse.reshape(shape), out=out, casting="same_kind")
        if _WHOLE_MATRIX in self.names:
            self._maximal_correlations(block, out[self.names.index(_WHOLE_MATRIX)])

    @cached_property
    def _needed(self) -> set[int]:
        return {st.PAIRS}.union(*(st.SUMS_NEEDED[st.Statistic[name]] for name in self.names))

    @cached_property
    def _linear_tables(self) -> dict[int, list[tuple[int, np.ndarray, float]]]:
        """For each sum that is linear in the pairs: the planes that it adds up, with each code's weight."""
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
            weights[st.I2] = [(_FIRST, level**2), (_SECOND, level**2)]
        else:
            weights |= {st.I1: [(_FIRST, level)], st.I2: [(_FIRST, level**2)]}
            weights |= {st.J1: [(_SECOND, level)], st.J2: [(_SECOND, level**2)]}
        # The code past the last is that of an invalid pair, and weighs 0.
        return {
            name: [(plane, *fixed_point(np.append(table, 0), self.size**2)) for plane, table in parts]
            for name, parts in weights.items()
            if name in self._needed
        }

    def _fill_sums(self, block: np.ndarray, offset: tuple[int, ...], sums: np.ndarray) -> None:
        down, across = offset
        rows, columns = block.shape[0] - abs(down), block.shape[1] - abs(across)
        planes = np.empty((4, rows, columns), np.uint16)
        _pair_planes(block, down, across, self.levels, planes)
        window = self.size - abs(down), self.size - abs(across), self.stride
        sums[st.ORIGIN] = self.levels - 1
        for name, parts in self._linear_tables.items():
            sums[name] = 0
            for plane, table, unit in parts:
                box_sums(planes[plane], table, unit, *window, sums[name])
        self._fill_histogram_sums(planes, window, sums)
        if self.symmetric:
            for copy, original in ((st.J1, st.I1), (st.J2, st.I2), (st.J_LOG, st.I_LOG)):
                if copy in self._needed:
                    sums[copy] = sums[original]

    def _fill_histogram_sums(self, planes: np.ndarray, window: tuple[int, int, int], sums: np.ndarray) -> None:
        """Fill in the sums that need a histogram: of levels, of their sums and gaps, and of whole pairs."""
        levels = self.levels
        section = 2 * self.size**2 + 2  # more than the greatest count: every pair, both ways round
        steps, units, peaks = _count_steps(section, self.q)
        kind = _DOUBLED if self.symmetric else _SINGLE
        # For each sum: the planes that fill its histogram, the number of bins, and their kind.
        histograms = {st.S_LOG: ([_SUM], 2 * levels - 1, kind), st.D_LOG: ([_GAP], levels, kind)}
        if self.symmetric:
            histograms[st.I_LOG] = ([_FIRST, _SECOND], levels, _SINGLE)
        else:
            histograms |= {st.I_LOG: ([_FIRST], levels, _SINGLE), st.J_LOG: ([_SECOND], levels, _SINGLE)}
        scratch = np.empty((3, *sums.shape[1:]))
        for name, (members, bins, kind) in histograms.items():
            if name in self._needed:
                codes = np.ascontiguousarray(planes[members].transpose(2, 1, 0), np.uint32)
                histogram_sums(codes, _start_states(np.full(bins, kind), section), steps, units, *window, scratch)
                sums[name] = scratch[0]
        if self._needed.isdisjoint(range(st.CELL_LOG, st.N_SUMS)):
            return
        cells = np.empty((planes.shape[2], planes.shape[1], 1), np.uint32)
        _cell_codes(planes, levels, self.symmetric, cells)
        kinds = np.full(levels**2, _MIRRORED if self.symmetric else _SINGLE, np.uint32)
        kinds[:: levels + 1] = _DOUBLED if self.symmetric else _SINGLE
        states = _start_states(kinds, section)
        if not self._needed.isdisjoint(range(st.CELL_LOG, st.CELL_MAX)):
            histogram_sums(cells, states, steps, units, *window, sums[st.CELL_LOG : st.CELL_MAX])
        if st.CELL_MAX in self._needed:
            histogram_peaks(cells[..., 0], states, peaks, *window, sums[st.CELL_MAX])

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


def _start_states(kinds: np.ndarray, section: int) -> np.ndarray:
    """Return the state of each bin of an empty histogram. The last bin is for invalid pairs."""
    return np.append(kinds, _IGNORED).astype(np.uint32) * np.uint32(section)


@lru_cache(maxsize=4)
def _count_steps(section: int, q: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a section for each kind of bin: the steps of the three count terms, their units, and the cell's value."""
    terms = st.count_terms(section, q)
    count = np.arange(section)
    doubled = np.minimum(2 * count, section - 1)
    table = np.concatenate([terms, terms[doubled], 2 * terms, 0 * terms])
    scaled, units = zip(*(fixed_point(column, section) for column in table.T), strict=True)
    steps = np.diff(np.stack([*scaled, scaled[0]], axis=1), axis=0, append=0)  # the fourth column only aligns
    cell_values = np.concatenate([count, doubled, count, 0 * count]).astype(np.uint32)
    return steps, np.array(units), cell_values


@kernel
def _pair_planes(block: np.ndarray, down: int, across: int, levels: int, planes: np.ndarray) -> None:
    """Compute each pair's two levels, their sum and their gap. An invalid pair gets one past the greatest."""
    for y in range(planes.shape[1]):
        firsts = block[y + max(-down, 0), max(-across, 0) :]
        seconds = block[y + max(down, 0), max(across, 0) :]
        for x in range(planes.shape[2]):
            first, second = np.int32(firsts[x]), np.int32(seconds[x])
            valid = max(first, second) < levels
            planes[_FIRST, y, x] = first if valid else levels
            planes[_SECOND, y, x] = second if valid else levels
            planes[_SUM, y, x] = first + second if valid else 2 * levels - 1
            planes[_GAP, y, x] = abs(first - second) if valid else levels


@kernel
def _cell_codes(planes: np.ndarray, levels: int, symmetric: bool, cells: np.ndarray) -> None:
    """Compute each pair's cell in the matrix, i · levels + j, with i ≤ j if it is symmetric.

    The axes are column, then row.
    """
    for x in range(planes.shape[2]):
        for y in range(planes.shape[1]):
            first, second = planes[_FIRST, y, x], planes[_SECOND, y, x]
            if symmetric:
                first, second = min(first, second), max(first, second)
            cells[x, y, 0] = min(np.int64(first) * levels + second, levels * levels)


@kernel
def _accumulate(values: np.ndarray, pairs: np.ndarray, total: np.ndarray, n_offsets: np.ndarray) -> None:
    """Add one offset's values to the total of each window in which it has pairs."""
    for k in range(len(values)):
        for i in range(pairs.size):
            total[k, i] += values[k, i] if pairs[i] else 0.0
    for i in range(pairs.size):
        n_offsets[i] += pairs[i] > 0


def fixed_point(table: np.ndarray, terms: int) -> tuple[np.ndarray, float]:
    """Return integers so scaled that `terms` of them fit in 63 bits, and the factor that scales a sum back."""
    bits_needed = np.frexp(np.abs(table).max() * terms)[1]
    unit = 2.0 ** (bits_needed - 62)
    return np.rint(table / unit).astype(np.int64), unit


@kernel
def box_sums(
    codes: np.ndarray, table: np.ndarray, unit: float, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """Add Σ table[code] over each window to `out`. Windows start every `stride` rows and columns."""
    columns = np.zeros(codes.shape[1], np.int64)  # each column's sum over the latest `height` rows
    running = np.zeros(codes.shape[1] + 1, np.int64)  # those, added up from the left
    ends = running[width:]
    for y in range((len(out) - 1) * stride + height):
        entering = codes[y]
        if y < height:
            for x in range(columns.size):
                columns[x] += table[entering[x]]
        else:
            leaving = codes[y - height]
            for x in range(columns.size):
                columns[x] += table[entering[x]] - table[leaving[x]]
        top = y + 1 - height
        if top >= 0 and top % stride == 0:
            row = out[top // stride]
            total = 0
            for x in range(columns.size):
                total += columns[x]  # it may wrap round, and differences are still right
                running[x + 1] = total
            for x in range(row.size):
                left = np.uint64(x * stride)
                row[x] += (ends[left] - running[left]) * unit


@kernel
def histogram_sums(
    codes: np.ndarray,
    states: np.ndarray,
    steps: np.ndarray,
    units: np.ndarray,
    height: int,
    width: int,
    stride: int,
    out: np.ndarray,
) -> None:
    """Write Σ f(count) over the bins of each window's histogram, for three functions f, into `out[0:3]`.

    `states[code]` is where that bin's section of `steps` starts, plus its count, and `steps` holds
    f(count + 1) - f(count). `codes` is (column, row, member), so that a window's column is contiguous.
    """
    one = np.uint32(1)
    members = codes.shape[2]
    flat = codes.reshape(len(codes), -1)
    end = (out.shape[2] - 1) * stride + width
    for y in range(out.shape[1]):
        first = second = third = 0
        top = np.uint64(y * stride * members)
        bottom = top + np.uint64(height * members)
        window_end = width - 1  # the column that completes the next window
        written = 0
        for x in range(end + width):  # the last steps only empty the histogram
            if x >= width:
                column = np.uint64(x - width)
                for i in range(top, bottom):
                    code = flat[column, i]
                    state = states[code] = np.uint32(states[code] - one)
                    first -= steps[state, 0]
                    second -= steps[state, 1]
                    third -= steps[state, 2]
            if x < end:
                column = np.uint64(x)
                for i in range(top, bottom):
                    code = flat[column, i]
                    state = states[code]
                    states[code] = state + one
                    first += steps[state, 0]
                    second += steps[state, 1]
                    third += steps[state, 2]
                if x == window_end:
                    out[0, y, written] = first * units[0]
                    out[1, y, written] = second * units[1]
                    out[2, y, written] = third * units[2]
                    window_end += stride
                    written += 1


@kernel
def histogram_peaks(
    codes: np.ndarray, states: np.ndarray, values: np.ndarray, height: int, width: int, stride: int, out: np.ndarray
) -> None:
    """Write the greatest `values[state]` over the bins of each window's histogram. See `histogram_sums`."""
    one = np.uint32(1)
    reached = np.zeros(values.max() + 2, np.int32)  # how many bins have passed through each value
    end = (out.shape[1] - 1) * stride + width
    for y in range(len(out)):
        top = np.uint64(y * stride)
        bottom = top + np.uint64(height)
        window_end = width - 1
        written = 0
        peak = np.uint32(0)
        for x in range(end + width):
            if x >= width:
                for i in range(top, bottom):
                    code = codes[np.uint64(x - width), i]
                    reached[values[states[code]]] -= 1
                    states[code] -= one
            if x < end:
                for i in range(top, bottom):
                    code = codes[np.uint64(x), i]
                    state = states[code] = np.uint32(states[code] + one)
                    reached[values[state]] += 1
                    peak = max(peak, values[state])
                if x == window_end:
                    while peak and not reached[peak]:
                        peak = np.uint32(peak - one)
                    out[y, written] = peak
                    window_end += stride
                    written += 1
