"""The co-occurrence statistics, each written once, as formulas over a few sums.

Whole matrices (`matrix_sums`) and sliding windows both produce the sums. In them, levels i and j count
from 0, d is |i - j|, s is i + j - ORIGIN, and c is the count in a cell or in a histogram's bin.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np

from texturekit._core.errors import InputError, check_choice
from texturekit._core.jit import kernel, summing_kernel, unsigned
from texturekit.features.glcm.maximal_correlation import maximal_correlations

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
_TABULATED = 4096


def checked_names(features: str | Sequence[str] | None) -> tuple[str, ...]:
    if features is None:
        return HARALICK_NAMES
    names = [name.strip() for name in features.split(",")] if isinstance(features, str) else features
    for name in list(names) or [""]:
        check_choice("statistic", name, Statistic.__members__)
    return tuple(dict.fromkeys(names))


def checked_q(q: float) -> float:
    if not 0 <= q <= 10:
        raise InputError(f"Tsallis q must be from 0 to 10, not {q!r}")
    return float(q)


@lru_cache(maxsize=64)
def _codes(names: tuple[str, ...]) -> np.ndarray:
    return np.array([Statistic[name] for name in names], np.int64)


@lru_cache(maxsize=16)
def difference_weights(levels: int) -> np.ndarray:
    """The weight of each d in the sums from D1 to D_VARIANCE."""
    d = np.arange(levels, dtype=float)
    inverses = 1 / (1 + np.array([d, d / levels, d**2, (d / levels) ** 2]))
    return np.array([d, d**2, *inverses, np.divide(1, d**2, out=np.zeros(levels), where=d > 0)])


@lru_cache(maxsize=16)
def count_terms(length: int, q: float) -> np.ndarray:
    """c·log2(c), c² and c^q in the columns, for each count c below `length`."""
    c = np.arange(length, dtype=float)
    return np.stack([c * np.log2(np.maximum(c, 1)), c**2, np.where(c > 0, c**q, 0)], axis=1)


def matrix_statistics(counts: np.ndarray, names: tuple[str, ...], q: float) -> np.ndarray:
    """A row for each name and a column for each matrix. A matrix with no pairs gives NaN."""
    values = from_sums(matrix_sums(counts, q), names, q)
    if "maximal_correlation_coefficient" in names:
        values[names.index("maximal_correlation_coefficient")] = maximal_correlations(counts)
    return values


def matrix_sums(counts: np.ndarray, q: float) -> np.ndarray:
    sums = np.zeros((N_SUMS, len(counts)))
    _matrix_sums(counts, difference_weights(counts.shape[1]), count_terms(_TABULATED, q), q, sums)
    return sums


def from_sums(sums: np.ndarray, names: tuple[str, ...], q: float) -> np.ndarray:
    """A row for each name, and a column for each column of sums."""
    values = np.empty((len(names), sums.shape[1]))
    _apply_formulas(_codes(names), sums, q, values)
    return values


@summing_kernel
def _matrix_sums(counts: np.ndarray, weights: np.ndarray, terms: np.ndarray, q: float, sums: np.ndarray) -> None:
    levels = counts.shape[1]
    occupied, histograms = np.empty(levels + 1, np.uint64), np.zeros((4, 2 * levels), np.int64)
    of_i, of_j, of_s, of_d = histograms[0], histograms[1], histograms[2], histograms[3]
    for m in range(len(counts)):
        logs = squares = powers = 0.0
        largest = np.int64(0)
        for i in range(levels):
            total = found = 0
            for j in range(levels):
                total += counts[m, i, j]
            of_i[i] = total
            for j in range(levels if total else 0):  # listed first, as a branch on each cell would mispredict
                occupied[unsigned(found)] = j
                found += counts[m, i, j] > 0
            for k in range(found):
                column = occupied[k]
                c = np.int64(counts[m, i, column])
                of_j[column] += c
                of_s[unsigned(i) + column] += c
                of_d[unsigned(abs(i - np.int64(column)))] += c
                largest = c if c > largest else largest
                if c < len(terms):
                    logs, squares, powers = (
                        logs + terms[unsigned(c), 0],
                        squares + terms[unsigned(c), 1],
                        powers + terms[unsigned(c), 2],
                    )
                else:
                    logs, squares, powers = logs + c * math.log2(c), squares + float(c) * c, powers + float(c) ** q
        sums[CELL_LOG, m], sums[CELL_SQUARE, m], sums[CELL_POWER, m], sums[CELL_MAX, m] = logs, squares, powers, largest
        pairs = i1 = i2 = j1 = j2 = 0
        for k in range(levels):
            pairs += of_i[k]
            i1, i2, j1, j2 = i1 + k * of_i[k], i2 + k * k * of_i[k], j1 + k * of_j[k], j2 + k * k * of_j[k]
        sums[PAIRS, m], sums[I1, m], sums[I2, m], sums[J1, m], sums[J2, m] = pairs, i1, i2, j1, j2
        for w in range(len(weights)):
            weighted = 0.0
            for k in range(levels):
                weighted += weights[w, k] * of_d[k]
            sums[D1 + w, m] = weighted
        origin, third, fourth = (i1 + j1) // (pairs or 1), 0.0, 0.0  # near the mean, so that powers do not cancel
        for k in range(2 * levels):
            s = float(k - origin)
            third, fourth = third + s * s * s * of_s[k], fourth + s * s * s * s * of_s[k]
        sums[ORIGIN, m], sums[S3, m], sums[S4, m] = origin, third, fourth
        for h in range(4):
            logs = 0.0
            for k in range(2 * levels if h == 2 else levels):
                c, histograms[h, k] = histograms[h, k], 0
                logs += terms[unsigned(c), 0] if c < len(terms) else c * math.log2(c)
            sums[I_LOG + h, m] = logs


@kernel
def _apply_formulas(wanted: np.ndarray, sums: np.ndarray, q: float, out: np.ndarray) -> None:
    """Fill `out[k, m]` with statistic `wanted[k]` of the sums in column m."""
    n = per = bits = per_power = 0.0
    for m in range(sums.shape[1]):
        if sums[PAIRS, m] == 0:
            for k in range(wanted.size):
                out[k, m] = np.nan
            continue
        if sums[PAIRS, m] != n:  # neighbouring windows mostly hold as many pairs
            n = sums[PAIRS, m]
            per, bits, per_power = 1 / n, math.log2(n), n**-q
        i1, i2, j1, j2, d2 = sums[I1, m], sums[I2, m], sums[J1, m], sums[J2, m], sums[D2, m]
        # Subtracting before dividing makes these exactly 0 for a constant image.
        variance_i, variance_j = (n * i2 - i1 * i1) * per * per, (n * j2 - j1 * j1) * per * per
        products = (i2 + j2 - d2) * 0.5
        covariance = (n * products - i1 * j1) * per * per
        sum_variance = max(variance_i + variance_j + 2 * covariance, 0.0)
        varies = variance_i > 0 and variance_j > 0
        for k in range(wanted.size):
            name = wanted[k]
            if name == Statistic.angular_second_moment:
                value = sums[CELL_SQUARE, m] * per * per
            elif name == Statistic.contrast:
                value = d2 * per
            elif name == Statistic.correlation:
                value = max(-1.0, min(covariance / math.sqrt(variance_i * variance_j), 1.0)) if varies else 1.0
            elif name == Statistic.variance:
                value = variance_i
            elif name == Statistic.inverse_difference_moment:
                value = sums[D_MOMENT, m] * per
            elif name == Statistic.sum_average:
                value = (i1 + j1) / n + 2
            elif name == Statistic.sum_variance or name == Statistic.cluster_tendency:
                value = sum_variance
            elif name == Statistic.sum_entropy:
                value = _entropy(sums[S_LOG, m], per, bits)
            elif name == Statistic.entropy:
                value = _entropy(sums[CELL_LOG, m], per, bits)
            elif name == Statistic.difference_variance:
                value = (n * d2 - sums[D1, m] ** 2) * per * per
            elif name == Statistic.difference_entropy:
                value = _entropy(sums[D_LOG, m], per, bits)
            elif name == Statistic.information_correlation_1 or name == Statistic.information_correlation_2:
                of_i, of_j = _entropy(sums[I_LOG, m], per, bits), _entropy(sums[J_LOG, m], per, bits)
                shared = of_i + of_j - _entropy(sums[CELL_LOG, m], per, bits)
                if not varies or shared < 1e-12:
                    value = 0.0
                elif name == Statistic.information_correlation_1:
                    value = -shared / max(of_i, of_j)
                else:
                    value = math.sqrt(1 - math.exp(-2 * shared))
            elif name == Statistic.max_probability:
                value = sums[CELL_MAX, m] / n
            elif name == Statistic.cluster_shade or name == Statistic.cluster_prominence:
                mean = (i1 + j1) / n - sums[ORIGIN, m]
                value = sums[S3, m] / n - mean * (3 * sum_variance + mean * mean)
                if name == Statistic.cluster_prominence:
                    value = sums[S4, m] / n - mean * (4 * value + mean * (6 * sum_variance + mean * mean))
            elif name == Statistic.tsallis_entropy:
                if q == 1:  # the limit is the entropy in nats
                    value = _entropy(sums[CELL_LOG, m], per, bits) * math.log(2)
                else:
                    value = (1 - sums[CELL_POWER, m] * per_power) / (q - 1)
                    value = value if value > 1e-13 else 0.0
            elif name == Statistic.joint_average:
                value = i1 / n + 1
            elif name == Statistic.difference_average or name == Statistic.dissimilarity:
                value = sums[D1, m] * per
            elif name == Statistic.inverse_difference:
                value = sums[D_INVERSE, m] * per
            elif name == Statistic.normalised_inverse_difference:
                value = sums[D_INVERSE_SCALED, m] * per
            elif name == Statistic.normalised_inverse_difference_moment:
                value = sums[D_MOMENT_SCALED, m] * per
            elif name == Statistic.inverse_variance:
                value = sums[D_VARIANCE, m] * per
            elif name == Statistic.autocorrelation:
                value = (products + i1 + j1) * per + 1
            else:  # the maximal correlation coefficient needs the whole matrix
                value = np.nan
            out[k, m] = value


@kernel
def _entropy(count_logs: float, per_pair: float, bits: float) -> float:
    entropy = bits - count_logs * per_pair
    return entropy if entropy > 1e-12 else 0.0  # one occupied bin leaves only rounding
