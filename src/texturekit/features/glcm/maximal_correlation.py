"""The maximal correlation coefficient, Haralick's 14th statistic.

It is the second singular value of A(i, j) = p(i, j) / √(p(i)·p(j)). The first is always 1, with the known vectors √p(i)
and √p(j). Once that is taken out, Lanczos's iteration [1]_ finds the next, many times sooner than a full decomposition.

References
----------
.. [1] G. H. Golub and C. F. Van Loan, "Matrix Computations", 4th edition, 2013, chapter 10.
"""

import math
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, summing_kernel, unsigned
from texturekit.features.glcm.counts import COLUMN_BITS, COLUMN_MASK, SparseCounts

_SETTLED = 1e-13  # it stops when the squared residual, which the error follows, is this share of the estimate
_STEPS_A_CHECK = 3  # an estimate costs about as much as a step
_FULL_ENOUGH = 8  # a product with the whole matrix is about this many times quicker, cell for cell, than with a list
_TINY = 2.0**-256  # minors shrink with every step, and are scaled up before they underflow
_GOLDEN_RATIO = 0.6180339887
_RIPPLE = 0.3  # its height, beside a ramp from -1 to 1
_EXHAUSTED = 1e-20  # a squared residual below this share of α² is rounding error
_EXHAUSTED_FLOOR = 1e-60  # the same, where α is 0
_MOST_ROOT_STEPS = 60  # a few suffice, as Laguerre's method converges cubically
_BLOCK = 16  # the whole matrix is padded to a multiple of this, so that its vector loops have no odd end

# The rows of the scratch array. A small matrix takes a few microseconds, so it cannot afford arrays of its own.
_LEFT, _RIGHT, _ROW_SCALES, _COLUMN_SCALES, _PREVIOUS, _VECTOR, _HALFWAY, _PRODUCT, _ALPHAS, _SQUARED_BETAS = range(10)


class _Matrix(NamedTuple):
    """A, on the levels that occur: as a list of cells, and also `whole` where enough of it is filled."""

    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    whole: np.ndarray
    symmetric: bool  # then the list holds one of each two mirrored cells, and half of each on the diagonal


@kernel
def maximal_correlations(cells: SparseCounts, levels: int, symmetric: bool) -> np.ndarray:
    """Return each matrix's coefficient: 1 if either pixel of the pairs is constant, and NaN if there are no pairs."""
    out = np.empty(len(cells.starts) - 1)
    scratch = np.empty((_SQUARED_BETAS + 1, 2 * _padded(levels)))
    totals = np.empty((2, levels), np.int64)
    places = np.empty((2, levels), np.uint32)
    for m in range(out.size):
        keys = cells.keys[cells.starts[m] : cells.starts[m + 1]]
        counts = cells.counts[cells.starts[m] : cells.starts[m + 1]]
        _total_both_ways(keys, counts, symmetric, totals)
        height = _find_occupied(totals[0], places[0], scratch[_LEFT], scratch[_ROW_SCALES])
        width = _find_occupied(totals[1], places[1], scratch[_RIGHT], scratch[_COLUMN_SCALES])
        if height < 2 or width < 2:
            out[m] = 1.0 if height else np.nan
        else:
            size = max(height, width)
            matrix = _scaled(keys, counts, places, size, symmetric, scratch)
            out[m] = math.sqrt(_greatest_square(matrix, width, _padded(size), scratch))
    return out


@kernel
def _padded(size: int) -> int:
    return (size + _BLOCK - 1) // _BLOCK * _BLOCK


@inner_kernel
def _total_both_ways(keys: np.ndarray, counts: np.ndarray, symmetric: bool, totals: np.ndarray) -> None:
    """Fill in the totals of the rows, and those of the columns."""
    for level in range(totals.shape[1]):
        totals[0, level] = 0
        totals[1, level] = 0
    for k in range(keys.size):
        totals[0, unsigned(keys[k] >> COLUMN_BITS)] += counts[k]
        totals[1, unsigned(keys[k] & COLUMN_MASK)] += counts[k]
    if symmetric:
        for level in range(totals.shape[1]):
            totals[0, level] += totals[1, level]
            totals[1, level] = totals[0, level]


@inner_kernel
def _find_occupied(totals: np.ndarray, places: np.ndarray, roots: np.ndarray, scales: np.ndarray) -> int:
    """Fill in each level's place among those that occur; and for those, √(total / Σ totals) and 1 / √total."""
    found = 0
    everything = 0
    for level in range(totals.size):
        places[level] = found
        roots[unsigned(found)] = totals[level]
        found += totals[level] > 0
        everything += totals[level]
    per_root = 1 / math.sqrt(everything)
    for k in range(found):
        root = math.sqrt(roots[k])
        roots[k] = root * per_root
        scales[k] = 1 / root
    for k in range(unsigned(found), unsigned(_padded(totals.size))):
        roots[k] = 0.0
    return found


@kernel
def _scaled(
    keys: np.ndarray, counts: np.ndarray, places: np.ndarray, size: int, symmetric: bool, scratch: np.ndarray
) -> _Matrix:
    is_full = keys.size * (1 + symmetric) * _FULL_ENOUGH >= size * size
    whole = np.zeros(((size + 3) // 4 * 4 if is_full else 0, _padded(size)))
    rows = np.empty(keys.size, np.uint32)
    columns = np.empty(keys.size, np.uint32)
    entries = np.empty(keys.size)
    for k in range(keys.size):
        i = places[0, unsigned(keys[k] >> COLUMN_BITS)]
        j = places[1, unsigned(keys[k] & COLUMN_MASK)]
        entry = counts[k] * scratch[_ROW_SCALES, i] * scratch[_COLUMN_SCALES, j]
        rows[k] = i
        columns[k] = j
        entries[k] = entry
        if is_full:
            whole[i, j] = entry
            if symmetric:
                whole[j, i] = entry * (1 + (i == j))
    return _Matrix(rows, columns, entries, whole, symmetric)


@summing_kernel
def _greatest_square(matrix: _Matrix, width: int, size: int, scratch: np.ndarray) -> float:
    """Return the greatest eigenvalue of BᵀB, where B = A - left·rightᵀ. It is at most 1.

    Lanczos's vectors follow βₖ·vₖ₊₁ = BᵀB·vₖ - αₖ·vₖ - βₖ₋₁·vₖ₋₁. The greatest eigenvalue of the tridiagonal matrix
    of the α and β rises to the answer. Rounding spoils the vectors' orthogonality only once it has got there.
    """
    rows, columns, entries, whole, symmetric = matrix
    previous = scratch[_PREVIOUS, :size]
    vector = scratch[_VECTOR, :size]
    halfway = scratch[_HALFWAY, :size]
    product = scratch[_PRODUCT, :size]
    left = scratch[_LEFT]
    alphas = scratch[_ALPHAS]
    squared_betas = scratch[_SQUARED_BETAS]
    for j in range(size):  # a ramp is near the answer, and a ripple by the golden ratio keeps any other in play
        ripple = j * j * _GOLDEN_RATIO
        ramp = 2 * j / width - 1 + _RIPPLE * (ripple - math.floor(ripple))
        product[j] = ramp * math.sqrt(scratch[_RIGHT, j])
        vector[j] = 0.0
    square = _take_out(scratch[_RIGHT], product)
    estimate = 0.0
    for step in range(2 * size):
        beta = math.sqrt(square)
        per_beta = 1 / beta
        for j in range(size):
            previous[j] = vector[j]
            vector[j] = product[j] * per_beta
            product[j] = 0.0
            halfway[j] = 0.0
        if not len(whole):
            _add_listed_product(rows, columns, entries, symmetric, vector, halfway)
        elif symmetric:
            _add_transposed_product(whole, vector, halfway)
        else:
            _add_product(whole, vector, halfway)
        alpha = _take_out(left, halfway)
        if not len(whole):
            _add_listed_product(columns, rows, entries, symmetric, halfway, product)
        else:
            _add_transposed_product(whole, halfway, product)
        square = 0.0
        for j in range(size):
            product[j] -= alpha * vector[j] + beta * previous[j]
            square += product[j] * product[j]
        alphas[step] = alpha
        squared_betas[step] = square
        exhausted = square <= _EXHAUSTED * alpha * alpha + _EXHAUSTED_FLOOR
        if exhausted or (step + 1) % _STEPS_A_CHECK == 0:
            estimate, weight = _greatest_root(alphas, squared_betas, step + 1)
            if exhausted or square * weight < _SETTLED * estimate:
                break
    return min(max(estimate, 0.0), 1.0)


@summing_kernel
def _take_out(direction: np.ndarray, vector: np.ndarray) -> float:
    """Take out the vector's part along a direction of length 1, and return the squared length that is left."""
    along = 0.0
    for j in range(vector.size):
        along += direction[j] * vector[j]
    square = 0.0
    for j in range(vector.size):
        vector[j] -= along * direction[j]
        square += vector[j] * vector[j]
    return square


@inner_kernel
def _add_listed_product(
    targets: np.ndarray, sources: np.ndarray, entries: np.ndarray, symmetric: bool, vector: np.ndarray, out: np.ndarray
) -> None:
    for k in range(entries.size):
        out[targets[k]] += entries[k] * vector[sources[k]]
    if symmetric:
        for k in range(entries.size):
            out[sources[k]] += entries[k] * vector[targets[k]]


@summing_kernel
def _add_product(whole: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(whole)):
        total = 0.0
        for j in range(vector.size):
            total += whole[i, j] * vector[j]
        out[i] += total


@summing_kernel
def _add_transposed_product(whole: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out += wholeᵀ·vector, which is the quicker product, since four rows share each load and store."""
    for block in range(len(whole) // 4):
        i = 4 * block
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for j in range(out.size):
            out[j] += a * whole[i, j] + b * whole[i + 1, j] + c * whole[i + 2, j] + d * whole[i + 3, j]


@inner_kernel
def _greatest_root(diagonal: np.ndarray, squared_links: np.ndarray, degree: int) -> tuple[float, float]:
    """Return the greatest root of a tridiagonal matrix's polynomial P, and its eigenvector's last entry squared.

    Laguerre's method closes in from above: x -= n / (G + √((n - 1)·(n·H - G²))), where G = P'/P and H = G² - P''/P.
    The leading minors follow Pₖ = (x - αₖ)·Pₖ₋₁ - βₖ₋₁²·Pₖ₋₂, and the last entry's square is Pₙ₋₁ / Pₙ' at the root.
    """
    x = 1.000001
    weight = 1.0
    for _ in range(_MOST_ROOT_STEPS):
        # The latest two minors, each with its first and second derivative.
        p, slope, bend = 1.0, 0.0, 0.0
        old_p, old_slope, old_bend = 0.0, 0.0, 0.0
        link = 0.0
        for k in range(degree):
            gap = x - diagonal[k]
            bend, old_bend = gap * bend + 2 * slope - link * old_bend, bend
            slope, old_slope = gap * slope + p - link * old_slope, slope
            p, old_p = gap * p - link * old_p, p
            link = squared_links[k]
            if slope < _TINY:
                p, slope, bend = p / _TINY, slope / _TINY, bend / _TINY
                old_p, old_slope, old_bend = old_p / _TINY, old_slope / _TINY, old_bend / _TINY
        weight = abs(old_p / slope)
        if p <= 0:
            break
        g = slope / p
        h = g * g - bend / p
        move = degree / (g + math.sqrt(abs((degree - 1) * (degree * h - g * g))))
        x -= move * 0.999999  # rounding in the square root must not carry it past the root
        if move < 1e-16:
            break
    return x, weight
