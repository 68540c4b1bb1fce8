"""Haralick's 14th statistic: the second singular value of p(i, j) / sqrt(p(i)·p(j)).

The first is always 1, with known vectors. Once it is taken out, Lanczos's iteration finds the next in a few
matrix-vector products, several times sooner than a full decomposition.
"""

import math

import numpy as np

from texturekit._core.jit import kernel, summing_kernel, unsigned

_SETTLED = 1e-13


@summing_kernel
def maximal_correlations(counts: np.ndarray) -> np.ndarray:
    """For each matrix; 1 if either pixel of the pairs is constant, and NaN if there are no pairs."""
    levels, out = counts.shape[1], np.empty(len(counts))
    for m in range(len(counts)):
        rows, columns, total = np.zeros(levels), np.zeros(levels), 0.0
        for i in range(levels):
            in_row = 0
            for j in range(levels):
                in_row += counts[m, i, j]
                columns[j] += counts[m, i, j]
            rows[i], total = in_row, total + in_row
        height = width = 0
        scales = np.zeros(levels)
        for k in range(levels):
            height, width = height + (rows[k] > 0), width + (columns[k] > 0)
            scales[k] = 1 / math.sqrt(columns[k]) if columns[k] else 0.0
        if height < 2 or width < 2:
            out[m] = 1.0 if total else np.nan
            continue
        residuals, height = np.empty((height, levels)), 0
        for i in range(levels):
            if rows[i]:
                share, scale = rows[i] / total, 1 / math.sqrt(rows[i])
                for j in range(levels):
                    residuals[height, j] = (counts[m, i, j] - share * columns[j]) * scale * scales[j]
                height += 1
        out[m] = math.sqrt(_greatest_square(residuals))
    return out


@summing_kernel
def _greatest_square(matrix: np.ndarray) -> float:
    """The greatest eigenvalue of matrixᵀ·matrix, which is known to be at most 1."""
    height, width = matrix.shape
    basis, diagonal, links = np.zeros((height + 2, width)), np.zeros(height + 1), np.zeros(height + 1)
    for j in range(width):  # a ramp is near the answer, and the ripple keeps any other in play
        basis[0, j] = 2 * j / width - 1 + 0.3 * (j * j * 0.6180339887 % 1)
    _normalise(basis[0])
    along, found = np.empty(height + 1), 0.0
    for step in range(height + 1):
        vector, following = basis[step], basis[step + 1]
        _add_projections(matrix, vector, 1.0, along, following)
        _add_projections(basis[: step + 1], following, -1.0, along, following)
        diagonal[step] = -along[step]
        _add_projections(basis[: step + 1], following, -1.0, along, following)  # takes out what rounding left
        links[step] = _normalise(following)
        exhausted = links[step] <= 1e-20 * diagonal[step] ** 2 + 1e-60 or step == min(height, width - 1)
        if exhausted or step % 3 == 2:
            before, found = found, _greatest_root(diagonal[: step + 1], links)
            if exhausted or found - before < _SETTLED:
                break
    return 0.0 if found < 0 else 1.0 if found > 1 else found


@summing_kernel
def _add_projections(rows: np.ndarray, vector: np.ndarray, sign: float, along: np.ndarray, out: np.ndarray) -> None:
    """Add sign·rowsᵀ·rows·vector to `out`, two rows at a time, and leave sign·rows·vector in `along`."""
    count, width = rows.shape
    for i in range(0, count, 2):
        other, first, second = unsigned(min(i + 1, count - 1)), 0.0, 0.0
        for j in range(width):
            first, second = first + rows[unsigned(i), j] * vector[j], second + rows[other, j] * vector[j]
        along[i], along[other] = sign * first, sign * second
    for i in range(0, count, 2):
        other = unsigned(min(i + 1, count - 1))
        first, second = along[i], along[other] if i + 1 < count else 0.0
        for j in range(width):
            out[j] += first * rows[unsigned(i), j] + second * rows[other, j]


@summing_kernel
def _normalise(vector: np.ndarray) -> float:
    """Returns the squared length that it had."""
    square = 0.0
    for j in range(vector.size):
        square += vector[j] * vector[j]
    scale = 1 / math.sqrt(square)
    for j in range(vector.size):
        vector[j] *= scale
    return square


@kernel
def _greatest_root(diagonal: np.ndarray, squared_links: np.ndarray) -> float:
    """Of a tridiagonal matrix's characteristic polynomial. Laguerre's method closes in on it from above."""
    degree, x = diagonal.size, 1.000001
    for _ in range(60):
        inverse = slope = bend = first = second = 0.0
        for k in range(degree):  # the polynomial is the product of these pivots
            link = squared_links[k - 1] * inverse if k else 0.0
            pivot = x - diagonal[k] - link
            if pivot <= 0:
                return x
            inverse = 1 / pivot
            slope, bend = (1 + link * slope) * inverse, link * (bend - 2 * slope * slope) * inverse
            first, second = first + slope, second + slope * slope - bend
        move = degree / (first + math.sqrt(abs((degree - 1) * (degree * second - first * first))))
        x -= move * 0.999999  # rounding in the square root must not carry it past the root
        if move < 1e-16:
            break
    return x
