"""Haralick's co-occurrence statistics [1]_, as IBSI defines them [2]_, each written once over a few sums.

Whole matrices (`cell_statistics`) and sliding windows both produce the sums. In them, levels i and j count
from 0, d is |i - j|, s is i + j - ORIGIN, and c is the count in a cell or in a histogram's bin.

References
----------
.. [1] R. M. Haralick, K. Shanmugam and I. Dinstein, "Textural Features for Image Classification", IEEE Transactions on
   Systems, Man, and Cybernetics 3(6), 1973.
.. [2] A. Zwanenburg et al., "The Image Biomarker Standardization Initiative", Radiology 295(2), 2020.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np

from texturekit._core.errors import check_choice
from texturekit._core.jit import inlined_kernel, inner_kernel, kernel, signed, summing_kernel, unsigned
from texturekit.features.glcm.counts import COLUMN_BITS, COLUMN_MASK, COPIES, SparseCounts, increment, pair_cells
from texturekit.features.glcm.maximal_correlation import maximal_correlations
from texturekit.features.options import Q

# fmt: off
(
    PAIRS, I1, I2, J1, J2,  # Σc, Σc·i, Σc·i², Σc·j, Σc·j²
    S3, S4, ORIGIN,  # Σc·s³, Σc·s⁴
    D1, D2, D_INVERSE, D_INVERSE_SCALED, D_MOMENT, D_MOMENT_SCALED, D_VARIANCE,  # Σc·difference_weights
    I_LOG, J_LOG, S_LOG, D_LOG,  # Σc·log2(c) over the histograms of i, j, i + j and d
    CELL_LOG, CELL_SQUARE, CELL_POWER, CELL_MAX,  # Σc·log2(c), Σc², Σc^q and max(c) over the cells
    N_SUMS,
) = range(24)
# fmt: on


class Statistic(IntEnum):
    angular_second_moment = 0
    contrast = 1
    correlation = 2
    variance = 3
    inverse_difference_moment = 4
    sum_average = 5
    sum_variance = 6
    sum_entropy = 7
    entropy = 8
    difference_variance = 9
    difference_entropy = 10
    information_correlation_1 = 11
    information_correlation_2 = 12
    max_probability = 13
    cluster_shade = 14
    cluster_prominence = 15
    tsallis_entropy = 16
    joint_average = 17
    difference_average = 18
    dissimilarity = 19
    inverse_difference = 20
    normalised_inverse_difference = 21
    normalised_inverse_difference_moment = 22
    inverse_variance = 23
    autocorrelation = 24
    cluster_tendency = 25
    maximal_correlation_coefficient = 26
    # IBSI's names for three of the above
    joint_maximum = 13
    joint_variance = 3
    joint_entropy = 8


ALL_NAMES = tuple(statistic.name for statistic in Statistic)
HARALICK_NAMES = ALL_NAMES[:17]

_MOMENTS = (I1, I2, J1, J2, D2)
_INFORMATION = (*_MOMENTS, I_LOG, J_LOG, CELL_LOG)
SUMS_NEEDED: dict[Statistic, tuple[int, ...]] = {
    Statistic.angular_second_moment: (CELL_SQUARE,),
    Statistic.contrast: (D2,),
    Statistic.correlation: _MOMENTS,
    Statistic.variance: _MOMENTS,
    Statistic.inverse_difference_moment: (D_MOMENT,),
    Statistic.sum_average: (I1, J1),
    Statistic.sum_variance: _MOMENTS,
    Statistic.sum_entropy: (S_LOG,),
    Statistic.entropy: (CELL_LOG,),
    Statistic.difference_variance: (D1, D2),
    Statistic.difference_entropy: (D_LOG,),
    Statistic.information_correlation_1: _INFORMATION,
    Statistic.information_correlation_2: _INFORMATION,
    Statistic.max_probability: (CELL_MAX,),
    Statistic.cluster_shade: (*_MOMENTS, S3),
    Statistic.cluster_prominence: (*_MOMENTS, S3, S4),
    Statistic.tsallis_entropy: (CELL_POWER, CELL_LOG),
    Statistic.joint_average: (I1, J1),
    Statistic.difference_average: (D1,),
    Statistic.dissimilarity: (D1,),
    Statistic.inverse_difference: (D_INVERSE,),
    Statistic.normalised_inverse_difference: (D_INVERSE_SCALED,),
    Statistic.normalised_inverse_difference_moment: (D_MOMENT_SCALED,),
    Statistic.inverse_variance: (D_VARIANCE,),
    Statistic.autocorrelation: _MOMENTS,
    Statistic.cluster_tendency: _MOMENTS,
    Statistic.maximal_correlation_coefficient: (),
}
TABULATED = 4096  # counts below this, which are nearly all, have their logarithms looked up
_WHOLE_MATRIX = "maximal_correlation_coefficient"
_N_WEIGHTS = D_VARIANCE - D1 + 1
_SMALL_COUNT = 256  # the cells with less are tallied by their count, so each count's terms are looked up once
_ROUNDING = 1e-12  # of an entropy, in bits
_TSALLIS_ROUNDING = 1e-13
_RUN = 248  # columns
_PER, _BITS, _PER_POWER, _VARIANCE_I, _VARIANCE_J, _PRODUCTS, _COVARIANCE, _SUM_VARIANCE, _N_SHARED = range(9)
"""What several formulas share. With n pairs, the first three are 1 / n, log2(n) and n^-q."""


def checked_names(features: str | Sequence[str] | None) -> tuple[str, ...]:
    if features is None:
        return HARALICK_NAMES
    names = [name.strip() for name in features.split(",")] if isinstance(features, str) else features
    for name in list(names) or [""]:
        check_choice("statistic", name, Statistic.__members__)
    return tuple(dict.fromkeys(names))


def checked_q(q: float) -> float:
    return float(Q.checked("q", q))


@lru_cache(maxsize=64)
def _codes(names: tuple[str, ...]) -> np.ndarray:
    """Return a row for each name: its statistic, the first sum that it needs, and whether it needs the moments."""
    needs = [(*SUMS_NEEDED[Statistic[name]], PAIRS) for name in names]
    rows = [(Statistic[name], sums[0], set(_MOMENTS) <= set(sums)) for name, sums in zip(names, needs, strict=True)]
    return np.array(rows, np.int64).reshape(-1, 3)


@lru_cache(maxsize=16)
def difference_weights(levels: int) -> np.ndarray:
    """Return the weight of each d in the sums from D1 to D_VARIANCE."""
    weights = np.empty((_N_WEIGHTS, levels))
    _fill_weights(levels, weights)
    return weights


@lru_cache(maxsize=16)
def count_terms(length: int, q: float) -> np.ndarray:
    """Tabulate c·log2(c), c² and c^q in the columns, for each count c below `length`."""
    c = np.arange(length, dtype=float)
    return np.stack([c * np.log2(np.maximum(c, 1)), c**2, np.where(c > 0, c**q, 0)], axis=1)


def matrix_statistics(
    counts: np.ndarray, names: tuple[str, ...], q: float, folded: bool = False, first: int = 0
) -> np.ndarray:
    """Return a row for each name and a column for each matrix. The rows and columns before `first` are left out.

    A `folded` matrix stands for a symmetric one. It holds each pair once, on or above its diagonal.
    """
    if _WHOLE_MATRIX not in names:
        return from_sums(matrix_sums(counts, q, folded, first), names, q)
    levels = np.full(len(counts), counts.shape[1] - first)
    return cell_statistics(pair_cells(counts, first, bool(folded)), levels, names, q, bool(folded))


def cell_statistics(
    cells: SparseCounts, levels: np.ndarray, names: tuple[str, ...], q: float, symmetric: bool
) -> np.ndarray:
    """Return `matrix_statistics` of sparse matrices with these numbers of levels. An empty matrix gives NaN."""
    sums = np.empty((N_SUMS, len(levels)))
    _sum_cells(cells, levels, symmetric, count_terms(TABULATED, q), q, sums)
    values = from_sums(sums, names, q)
    if _WHOLE_MATRIX in names:
        values[names.index(_WHOLE_MATRIX)] = maximal_correlations(cells, int(levels.max()), symmetric)
    return values


def matrix_sums(counts: np.ndarray, q: float, folded: bool = False, first: int = 0) -> np.ndarray:
    """Return a row for each sum, and a column for each matrix."""
    sums = np.empty((N_SUMS, len(counts)))
    _sum_matrices(counts, first, bool(folded), count_terms(TABULATED, q), q, sums)
    return sums


def from_sums(sums: np.ndarray, names: tuple[str, ...], q: float) -> np.ndarray:
    """Return a row for each named statistic, and a column for each column of sums."""
    values = np.empty((len(names), sums.shape[1]))
    _apply_formulas(_codes(names), sums, q, values)
    return values


@kernel
def _fill_weights(levels: int, weights: np.ndarray) -> None:
    for d in range(levels):
        weights[D1 - D1, d] = d
        weights[D2 - D1, d] = d * d
        weights[D_INVERSE - D1, d] = 1 / (1 + d)
        weights[D_INVERSE_SCALED - D1, d] = 1 / (1 + d / levels)
        weights[D_MOMENT - D1, d] = 1 / (1 + d * d)
        weights[D_MOMENT_SCALED - D1, d] = 1 / (1 + (d / levels) ** 2)
        weights[D_VARIANCE - D1, d] = 1 / (d * d) if d else 0.0


@kernel
def _sum_matrices(counts: np.ndarray, first: int, folded: bool, terms: np.ndarray, q: float, sums: np.ndarray) -> None:
    """Fill `sums` as `_sum_cells` does. Whole rows suit vector loops, which is quicker than listing their cells."""
    levels = counts.shape[1] - first
    weights = np.empty((_N_WEIGHTS, levels))
    _fill_weights(levels, weights)
    histograms = np.zeros((4, 2 * levels), np.int64)
    margins = np.zeros((4, 2 * levels), counts.dtype)
    by_count = np.zeros(COPIES * _SMALL_COUNT, np.uint32)
    copies = 1 + folded
    for m in range(len(counts)):
        for each in (CELL_LOG, CELL_SQUARE, CELL_POWER, CELL_MAX):
            sums[each, m] = 0.0
        _sum_rows(counts[m], first, folded, margins, by_count, terms, q, sums, m)
        for count in range(1, min(signed(sums[CELL_MAX, m]) + 1, _SMALL_COUNT)):
            cells = 0
            for place in range(count, by_count.size, _SMALL_COUNT):
                cells += by_count[place]
                by_count[place] = 0
            _add_cells(count, copies * cells, terms, q, sums, m)
        for level in range(levels):
            of_i, of_j = signed(margins[0, level]), signed(margins[1, level])
            histograms[0, level] = of_i + folded * of_j
            histograms[1, level] = of_j + folded * of_i
        for k in range(2 * levels - 1):
            histograms[2, k] = copies * signed(margins[2, k])
            histograms[3, abs(k - (levels - 1))] += copies * signed(margins[3, k])
        margins[:] = 0
        _sum_histograms(histograms, levels, weights, terms, sums, m)


@inner_kernel
def _sum_rows(
    matrix: np.ndarray,
    first: int,
    folded: bool,
    margins: np.ndarray,
    by_count: np.ndarray,
    terms: np.ndarray,
    q: float,
    sums: np.ndarray,
    m: int,
) -> None:
    """Add up `margins`, the histograms of i, j, i + j and j - i + levels - 1. Add each cell to `by_count` or `sums`."""
    levels = len(matrix) - first
    for i in range(levels):
        row = matrix[first + i, first:]
        diagonal = i if folded else 0
        start, stop, total, largest = _occupied(row[diagonal:])
        if not total:
            continue
        start += diagonal
        band = row[start : diagonal + stop]
        margins[0, i] = total
        of_j, of_s, of_d = margins[1, start:], margins[2, i + start :], margins[3, levels - 1 - i + start :]
        for k in range(band.size):
            count = band[k]
            of_j[k] += count
            of_s[k] += count
            of_d[k] += count
        sums[CELL_MAX, m] = max(sums[CELL_MAX, m], largest)
        if folded and start == i:  # counted both ways, these pairs fill one cell twice, and not two mirrored cells
            _add_cells(2 * signed(band[0]), signed(1), terms, q, sums, m)
            sums[CELL_MAX, m] = max(sums[CELL_MAX, m], 2 * signed(band[0]))
            band = band[1:]
        if largest < _SMALL_COUNT:
            increment(band, band.size, by_count, signed(_SMALL_COUNT))
            continue
        for k in range(band.size):
            if band[k] < _SMALL_COUNT:
                by_count[k % COPIES * _SMALL_COUNT + band[k]] += 1
            else:
                _add_cells(signed(band[k]), 1 + folded, terms, q, sums, m)


@inlined_kernel
def _occupied(row: np.ndarray) -> tuple[int, int, int, int]:
    """Return where a row's occupied cells start and stop, their total and the largest. Narrow types fill vectors."""
    number = row.dtype.type
    start, stop = np.int32(row.size), np.int32(0)
    total, largest = number(0), number(0)
    for k in range(row.size):
        count = row[k]
        start = min(start, np.int32(k) if count else np.int32(row.size))
        stop = max(stop, np.int32(k + 1) if count else np.int32(0))
        total = number(total + count)
        largest = max(largest, count)
    return signed(start), signed(stop), signed(total), signed(largest)


@inlined_kernel
def _add_cells(count: int, cells: int, terms: np.ndarray, q: float, sums: np.ndarray, m: int) -> None:
    """Add to column m so many cells that each hold this count."""
    sums[CELL_LOG, m] += cells * count_log(count, terms)
    sums[CELL_SQUARE, m] += cells * float(count) * count
    sums[CELL_POWER, m] += cells * _count_power(count, terms, q)


@inlined_kernel
def _count_power(count: int, terms: np.ndarray, q: float) -> float:
    return terms[unsigned(count), 2] if count < TABULATED else float(count) ** q


@kernel
def _sum_cells(
    cells: SparseCounts, all_levels: np.ndarray, symmetric: bool, terms: np.ndarray, q: float, sums: np.ndarray
) -> None:
    """Fill `sums`. One pass over a matrix's cells gives their own sums, and four histograms that give the rest."""
    most_levels = 0
    for levels in all_levels:
        most_levels = max(most_levels, levels)
    weights = np.empty((_N_WEIGHTS, most_levels))
    histograms = np.zeros((4, 2 * most_levels), np.int64)
    of_i, of_j, of_s, of_d = histograms[0], histograms[1], histograms[2], histograms[3]
    keys = cells.keys
    counts = cells.counts
    for m in range(all_levels.size):
        levels = all_levels[m]
        if m == 0 or levels != all_levels[m - 1]:
            _fill_weights(levels, weights)
        logs = squares = powers = 0.0
        largest = 0
        for k in range(unsigned(cells.starts[m]), unsigned(cells.starts[m + 1])):
            i = keys[k] >> COLUMN_BITS
            j = keys[k] & COLUMN_MASK
            pairs = counts[k]
            # A row's cells come together, so they take turns on two bins, or each would wait for the last.
            of_i[unsigned(i + most_levels * signed(k & unsigned(1)))] += pairs
            of_j[unsigned(j)] += pairs
            of_s[unsigned(i + j)] += pairs << symmetric
            of_d[unsigned(abs(i - j))] += pairs << symmetric
            # Counted both ways, these pairs fill two mirrored cells, or one on the diagonal twice.
            c = pairs << (symmetric & (i == j))
            copies = 1.0 + (symmetric & (i != j))
            largest = max(largest, c)
            logs += copies * count_log(c, terms)
            squares += copies * c * c
            powers += copies * _count_power(c, terms, q)
        sums[CELL_LOG, m] = logs
        sums[CELL_SQUARE, m] = squares
        sums[CELL_POWER, m] = powers
        sums[CELL_MAX, m] = largest
        for level in range(levels):
            of_i[level] += of_i[unsigned(most_levels + level)]
            of_i[unsigned(most_levels + level)] = 0
        if symmetric:
            for level in range(levels):
                of_i[level] += of_j[level]
                of_j[level] = of_i[level]
        _sum_histograms(histograms, levels, weights, terms, sums, m)


@summing_kernel
def _sum_histograms(
    histograms: np.ndarray, levels: int, weights: np.ndarray, terms: np.ndarray, sums: np.ndarray, m: int
) -> None:
    """Fill column m from the histograms of i, j, i + j and d, and clear them."""
    pairs = i1 = i2 = j1 = j2 = 0
    for k in range(levels):
        pairs += histograms[0, k]
        i1 += k * histograms[0, k]
        i2 += k * k * histograms[0, k]
        j1 += k * histograms[1, k]
        j2 += k * k * histograms[1, k]
    sums[PAIRS, m] = pairs
    sums[I1, m] = i1
    sums[I2, m] = i2
    sums[J1, m] = j1
    sums[J2, m] = j2
    for w in range(_N_WEIGHTS):
        weighted = 0.0
        for d in range(levels):
            weighted += weights[w, d] * histograms[3, d]
        sums[D1 + w, m] = weighted
    origin = (i1 + j1) // max(pairs, 1)  # near the mean, so that the powers do not cancel
    third = fourth = 0.0
    for k in range(2 * levels):
        s = float(k - origin)
        third += s * s * s * histograms[2, k]
        fourth += s * s * s * s * histograms[2, k]
    sums[ORIGIN, m] = origin
    sums[S3, m] = third
    sums[S4, m] = fourth
    for h in range(4):
        logs = 0.0
        for k in range(2 * levels if h == 2 else levels):
            logs += count_log(histograms[h, k], terms)
            histograms[h, k] = 0
        sums[I_LOG + h, m] = logs


@inner_kernel
def count_log(count: int, terms: np.ndarray) -> float:
    """Return count·log2(count), where `terms` is `count_terms(TABULATED, q)`."""
    return terms[unsigned(count), 0] if count < TABULATED else count * math.log2(count)


@kernel
def _apply_formulas(wanted: np.ndarray, sums: np.ndarray, q: float, out: np.ndarray) -> None:
    """Fill `out[k, m]` with statistic `wanted[k]` of the sums in column m. Only the sums that it needs are used.

    Each formula has a loop of its own, which vectorises. They take turns on a run of columns that stays in the cache.
    """
    shared = np.empty((_N_SHARED, min(_RUN, sums.shape[1])))
    n = per = bits = per_power = np.nan
    for start in range(0, sums.shape[1], _RUN):
        pairs = sums[PAIRS, start : start + _RUN]
        any_empty = has_moments = False
        for m in range(pairs.size):
            if pairs[m] != n:  # neighbouring windows mostly hold as many pairs
                n = pairs[m]
                per = 1 / n
                bits = math.log2(n)
                per_power = n**-q
            any_empty |= n == 0
            shared[_PER, m] = per
            shared[_BITS, m] = bits
            shared[_PER_POWER, m] = per_power
        for k in range(len(wanted)):
            name, first_sum, needs_moments = wanted[k, 0], wanted[k, 1], wanted[k, 2]
            if needs_moments and not has_moments:
                _fill_moments(sums, start, pairs.size, shared)
                has_moments = True
            values = out[k, start : start + _RUN]
            _apply_formula(name, sums[first_sum, start:], sums, start, shared, q, values)
            if any_empty:
                for m in range(pairs.size):
                    if pairs[m] == 0:
                        values[m] = np.nan


@inner_kernel
def _fill_moments(sums: np.ndarray, start: int, length: int, shared: np.ndarray) -> None:
    n, d2, per = sums[PAIRS, start:], sums[D2, start:], shared[_PER]
    i1, i2 = sums[I1, start:], sums[I2, start:]
    j1, j2 = sums[J1, start:], sums[J2, start:]
    for m in range(length):
        # Subtracting before dividing makes these exactly 0 for a constant image.
        shared[_VARIANCE_I, m] = (n[m] * i2[m] - i1[m] * i1[m]) * per[m] * per[m]
        shared[_VARIANCE_J, m] = (n[m] * j2[m] - j1[m] * j1[m]) * per[m] * per[m]
    for m in range(length):
        products = (i2[m] + j2[m] - d2[m]) * 0.5  # Σc·i·j, since d² = i² + j² - 2·i·j
        shared[_PRODUCTS, m] = products
        shared[_COVARIANCE, m] = (n[m] * products - i1[m] * j1[m]) * per[m] * per[m]
    for m in range(length):
        shared[_SUM_VARIANCE, m] = max(
            shared[_VARIANCE_I, m] + shared[_VARIANCE_J, m] + 2 * shared[_COVARIANCE, m], 0.0
        )


@inner_kernel
def _apply_formula(
    name: int, own: np.ndarray, sums: np.ndarray, start: int, shared: np.ndarray, q: float, out: np.ndarray
) -> None:
    """Compute one statistic. `own` is the first sum that it needs. docs/features.md gives each formula."""
    n, i1, j1 = sums[PAIRS, start:], sums[I1, start:], sums[J1, start:]
    per, bits = shared[_PER], shared[_BITS]
    variance_i, variance_j, sum_variance = shared[_VARIANCE_I], shared[_VARIANCE_J], shared[_SUM_VARIANCE]
    if name == Statistic.angular_second_moment:
        for m in range(out.size):
            out[m] = own[m] * per[m] * per[m]
    elif name == Statistic.correlation:
        for m in range(out.size):
            value = shared[_COVARIANCE, m] / math.sqrt(variance_i[m] * variance_j[m])
            out[m] = max(-1.0, min(value, 1.0)) if (variance_i[m] > 0) & (variance_j[m] > 0) else 1.0
    elif name == Statistic.variance or name == Statistic.sum_variance or name == Statistic.cluster_tendency:
        variance = variance_i if name == Statistic.variance else sum_variance
        for m in range(out.size):
            out[m] = variance[m]
    elif name == Statistic.sum_average:
        for m in range(out.size):
            out[m] = (i1[m] + j1[m]) / n[m] + 2
    elif name == Statistic.entropy or name == Statistic.sum_entropy or name == Statistic.difference_entropy:
        for m in range(out.size):
            out[m] = entropy_of(own[m], per[m], bits[m])
    elif name == Statistic.difference_variance:
        d2 = sums[D2, start:]
        for m in range(out.size):
            out[m] = (n[m] * d2[m] - own[m] ** 2) * per[m] * per[m]
    elif name == Statistic.information_correlation_1 or name == Statistic.information_correlation_2:
        for m in range(out.size):
            of_i = entropy_of(sums[I_LOG, start + m], per[m], bits[m])
            of_j = entropy_of(sums[J_LOG, start + m], per[m], bits[m])
            mutual = of_i + of_j - entropy_of(sums[CELL_LOG, start + m], per[m], bits[m])
            if not (variance_i[m] > 0 and variance_j[m] > 0) or mutual < _ROUNDING:
                out[m] = 0.0
            elif name == Statistic.information_correlation_1:
                out[m] = -mutual / max(of_i, of_j)
            else:
                out[m] = math.sqrt(1 - math.exp(-2 * mutual))
    elif name == Statistic.max_probability or name == Statistic.joint_average:
        lowest = 1.0 if name == Statistic.joint_average else 0.0  # levels count from 1
        for m in range(out.size):
            out[m] = own[m] / n[m] + lowest
    elif name == Statistic.cluster_shade or name == Statistic.cluster_prominence:
        origin, s3, s4 = sums[ORIGIN, start:], sums[S3, start:], sums[S4, start:]
        for m in range(out.size):
            mean = (i1[m] + j1[m]) / n[m] - origin[m]
            value = s3[m] / n[m] - mean * (3 * sum_variance[m] + mean * mean)
            if name == Statistic.cluster_prominence:
                value = s4[m] / n[m] - mean * (4 * value + mean * (6 * sum_variance[m] + mean * mean))
            out[m] = value
    elif name == Statistic.tsallis_entropy:
        for m in range(out.size):
            if q == 1:  # the limit is the entropy in nats
                out[m] = entropy_of(sums[CELL_LOG, start + m], per[m], bits[m]) * math.log(2)
            else:
                value = (1 - own[m] * shared[_PER_POWER, m]) / (q - 1)
                out[m] = value if value > _TSALLIS_ROUNDING else 0.0  # one occupied cell leaves only rounding
    elif name == Statistic.autocorrelation:
        for m in range(out.size):
            out[m] = (shared[_PRODUCTS, m] + i1[m] + j1[m]) * per[m] + 1
    else:  # a mean weight of d, such as contrast. The callers fill in the maximal correlation coefficient
        for m in range(out.size):
            out[m] = own[m] * per[m]


@kernel
def entropy_of(count_logs: float, per_pair: float, bits: float) -> float:
    """Return the entropy -Σ p·log2(p) = log2(n) - Σ c·log2(c) / n, where p = c / n."""
    entropy = bits - count_logs * per_pair
    return entropy if entropy > _ROUNDING else 0.0  # one occupied bin leaves only rounding
