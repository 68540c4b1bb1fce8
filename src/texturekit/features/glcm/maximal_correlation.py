"""Haralick's 14th statistic: the second singular value of A(i, j) = p(i, j) / √(p(i)·p(j)).

The first is always 1, with the known vectors √p(i) and √p(j). Once it is taken out, Lanczos's iteration finds the
next in a few products of the matrix with a vector, many times sooner than a full decomposition.
"""

import math
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import kernel, summing_kernel, unsigned
from texturekit.features.glcm.cells import COLUMN_BITS, COLUMN_MASK, Cells

_SETTLED = 1e-13  # the iteration stops when its estimate grows by less
_STEPS_A_CHECK = 3  # an estimate costs about as much as a step
_FULL_ENOUGH = 8  # a product with the whole matrix is about this many times quicker, cell for cell, than with a list


class _Matrix(NamedTuple):
    """A, on the levels that occur: as a list of cells, and also `whole` where enough of it is filled."""

    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    whole: np.ndarray
    symmetric: bool  # then the list holds one of each two mirrored cells, and half of each on the diagonal


@kernel
def maximal_correlations(cells: Cells, levels: int, symmetric: bool) -> np.ndarray:
    """For each matrix; 1 if either pixel of the pairs is constant, and NaN if there are no pairs."""
    out = np.empty(len(cells.starts) - 1)
    for m in range(out.size):
        keys = cells.keys[cells.starts[m] : cells.starts[m + 1]]
        counts = cells.counts[cells.starts[m] : cells.starts[m + 1]]
        out[m] = _maximal_correlation(keys, counts, levels, symmetric) if keys.size else np.nan
    return out


@kernel
def _maximal_correlation(keys: np.ndarray, counts: np.ndarray, levels: int, symmetric: bool) -> float:
    row_totals = np.zeros(levels, np.int64)
    column_totals = row_totals if symmetric else np.zeros(levels, np.int64)
    for k in range(keys.size):
        row_totals[unsigned(keys[k] >> COLUMN_BITS)] += counts[k]
        column_totals[unsigned(keys[k] & COLUMN_MASK)] += counts[k]
    row_of, left, row_scales = _occupied(row_totals)
    column_of, right, column_scales = (row_of, left, row_scales) if symmetric else _occupied(column_totals)
    if left.size < 2 or right.size < 2:
        return 1.0
    is_full = keys.size * (1 + symmetric) * _FULL_ENOUGH >= left.size * right.size
    whole = np.zeros((left.size if is_full else 0, right.size))
    rows = np.empty(keys.size, np.uint32)
    columns = np.empty(keys.size, np.uint32)
    entries = np.empty(keys.size)
    for k in range(keys.size):
        i = row_of[unsigned(keys[k] >> COLUMN_BITS)]
        j = column_of[unsigned(keys[k] & COLUMN_MASK)]
        entry = counts[k] * row_scales[i] * column_scales[j]
        rows[k] = i
        columns[k] = j
        entries[k] = entry
        if is_full:
            whole[i, j] += entry
            if symmetric:
                whole[j, i] += entry
    return math.sqrt(_greatest_square(_Matrix(rows, columns, entries, whole, symmetric), left, right))


@kernel
def _occupied(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each level's place among those that occur; and for those, √(total / Σ totals) and 1 / √total."""
    place_of = np.empty(totals.size, np.uint32)
    roots = np.empty(totals.size + 1)
    found = 0
    everything = 0
    for level in range(totals.size):
        place_of[level] = found
        roots[unsigned(found)] = totals[level]
        found += totals[level] > 0
        everything += totals[level]
    scales = np.empty(found)
    per_root = 1 / math.sqrt(everything)
    for k in range(found):
        root = math.sqrt(roots[k])
        roots[k] = root * per_root
        scales[k] = 1 / root
    return place_of, roots[:found], scales


@summing_kernel
def _greatest_square(matrix: _Matrix, left: np.ndarray, right: np.ndarray) -> float:
    """The greatest eigenvalue of BᵀB, where B = A - left·rightᵀ. It is at most 1.

    Lanczos's vectors follow βₖ·vₖ₊₁ = BᵀB·vₖ - αₖ·vₖ - βₖ₋₁·vₖ₋₁. The greatest eigenvalue of the tridiagonal matrix
    of the α and β rises to the answer. Rounding spoils the vectors' orthogonality only once it has got there.
    """
    width = right.size
    most_steps = 2 * width + _STEPS_A_CHECK
    alphas = np.empty(most_steps)
    squared_betas = np.empty(most_steps)
    previous = np.zeros(width)
    vector = np.empty(width)
    product = np.empty(width)
    halfway = np.empty(left.size)
    for j in range(width):  # a ramp is near the answer, and a ripple by the golden ratio keeps any other in play
        ripple = j * j * 0.6180339887
        vector[j] = 2 * j / width - 1 + 0.3 * (ripple - math.floor(ripple))
    _subtract(vector, _dot(vector, right), right)
    length = math.sqrt(_dot(vector, vector))
    for j in range(width):
        vector[j] /= length
    beta = 0.0
    estimate = 0.0
    for step in range(most_steps):
        _multiply(matrix, False, vector, halfway)
        _subtract(halfway, _dot(halfway, left), left)
        _multiply(matrix, True, halfway, product)
        alpha = _dot(halfway, halfway)
        square = 0.0
        for j in range(width):
            product[j] -= alpha * vector[j] + beta * previous[j]
            square += product[j] * product[j]
        alphas[step] = alpha
        squared_betas[step] = square
        exhausted = square <= 1e-20 * alpha * alpha + 1e-60  # nothing but rounding is left
        if exhausted or (step + 1) % _STEPS_A_CHECK == 0:
            before = estimate
            estimate = _greatest_root(alphas[: step + 1], squared_betas)
            if exhausted or estimate - before < _SETTLED:
                break
        beta = math.sqrt(square)
        per_beta = 1 / beta
        for j in range(width):
            previous[j] = vector[j]
            vector[j] = product[j] * per_beta
    return min(max(estimate, 0.0), 1.0)


@summing_kernel
def _multiply(matrix: _Matrix, transposed: bool, vector: np.ndarray, out: np.ndarray) -> None:
    """out = A·vector, or Aᵀ·vector."""
    whole = matrix.whole
    for j in range(out.size):
        out[j] = 0.0
    if not len(whole):
        targets = matrix.columns if transposed else matrix.rows
        sources = matrix.rows if transposed else matrix.columns
        entries = matrix.entries
        for k in range(entries.size):
            out[targets[k]] += entries[k] * vector[sources[k]]
            if matrix.symmetric:
                out[sources[k]] += entries[k] * vector[targets[k]]
    elif transposed or matrix.symmetric:
        for i in range(len(whole)):
            weight = vector[i]
            for j in range(out.size):
                out[j] += weight * whole[i, j]
    else:
        for i in range(len(whole)):
            total = 0.0
            for j in range(vector.size):
                total += whole[i, j] * vector[j]
            out[i] = total


@summing_kernel
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for j in range(first.size):
        total += first[j] * second[j]
    return total


@summing_kernel
def _subtract(vector: np.ndarray, factor: float, other: np.ndarray) -> None:
    for j in range(vector.size):
        vector[j] -= factor * other[j]


@kernel
def _greatest_root(diagonal: np.ndarray, squared_links: np.ndarray) -> float:
    """Of a tridiagonal matrix's characteristic polynomial P. Laguerre's method closes in on it from above:

    x -= n / (G + √((n - 1)·(n·H - G²))), where G = P'/P and H = G² - P''/P.
    """
    degree = diagonal.size
    x = 1.000001
    for _ in range(60):
        # P is the product of the pivots of x - T. Of the latest, these are 1 / it, and its derivatives over it.
        inverse = 0.0
        slope = 0.0
        bend = 0.0
        g = 0.0
        h = 0.0
        for k in range(degree):
            link = squared_links[k - 1] * inverse if k else 0.0
            pivot = x - diagonal[k] - link
            if pivot <= 0:
                return x
            inverse = 1 / pivot
            bend = link * (bend - 2 * slope * slope) * inverse
            slope = (1 + link * slope) * inverse
            g += slope
            h += slope * slope - bend
        move = degree / (g + math.sqrt(abs((degree - 1) * (degree * h - g * g))))
        x -= move * 0.999999  # rounding in the square root must not carry it past the root
        if move < 1e-16:
            break
    return x
