"""Eigenvalues and eigenvectors of small covariance matrices.

For a 16×16 covariance this takes half LAPACK's time, which would be a third of a small window's cost.
The method is the textbook one: Householder reflections make the matrix tridiagonal, and shifted QR steps finish it.
"""

from math import copysign, sqrt

import numpy as np

from texturekit._core.jit import kernel, summing_kernel, unsigned

_LARGEST = 48  # LAPACK is quicker from about 60 rows on
_EPSILON = 2.0**-52
_MOST_STEPS = 50  # for one eigenvalue. Two or three suffice; the limit only stops a matrix of NaN


def eigh(matrices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.linalg.eigh` of the lower triangles of `matrices[:, :size, :size]`, with the eigenvalues in any order."""
    if size > _LARGEST:
        return np.linalg.eigh(matrices[:, :size, :size])
    eigenvalues = np.empty((len(matrices), size))
    eigenvectors = np.empty((len(matrices), size, size))
    _diagonalise(
        matrices, np.empty((size, size)), np.empty((size, size)), np.empty((3, size)), eigenvalues, eigenvectors
    )
    return eigenvalues, eigenvectors


@kernel
def _diagonalise(
    matrices: np.ndarray,
    matrix: np.ndarray,
    basis: np.ndarray,
    work: np.ndarray,
    eigenvalues: np.ndarray,
    eigenvectors: np.ndarray,
) -> None:
    """A = basisᵀ diag(λ) basis. Rows are quicker to rotate than columns, so the basis is transposed at the end."""
    size = len(matrix)
    for k in range(len(matrices)):
        for i in range(size):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = matrices[k, i, j]
                basis[i, j] = basis[j, i] = i == j
        negligible = 0.0  # an entry this small is rounding error, and chasing it could underflow
        for i in range(size):
            negligible = max(negligible, _EPSILON * matrix[i, i])
        _reflect_to_tridiagonal(matrix, basis, work, negligible)
        for i in range(size):
            eigenvalues[k, i] = matrix[i, i]
            work[0, i] = matrix[i, i - 1] if i else 0.0
        _rotate_to_diagonal(eigenvalues[k], work[0], basis, negligible)
        for i in range(size):
            for j in range(size):
                eigenvectors[k, i, j] = basis[j, i]


@summing_kernel
def _reflect_to_tridiagonal(matrix: np.ndarray, basis: np.ndarray, work: np.ndarray, negligible: float) -> None:
    """From the last row up, H = I − v vᵀ zeroes a row left of its subdiagonal: A ← H A H, and basis ← H basis.

    H A H = A − v wᵀ − w vᵀ, where p = A v and w = p − (vᵀ p / 2) v.
    """
    size = len(matrix)
    v, w, mix = 0, 1, 2  # rows of `work`
    for row in range(size - 1, 1, -1):
        rest = 0.0
        for j in range(row - 1):
            rest += matrix[row, j] * matrix[row, j]
        if rest <= negligible * negligible:
            continue
        last = matrix[row, row - 1]
        length = copysign(sqrt(rest + last * last), last)  # with this sign, nothing cancels
        scale = 1 / sqrt(length * (length + last))  # makes vᵀ v = 2
        for j in range(row):
            work[v, j] = matrix[row, j] * scale
        work[v, row - 1] += length * scale
        matrix[row, row - 1] = -length

        overlap = 0.0
        for i in range(row):
            total = 0.0
            for j in range(row):
                total += matrix[i, j] * work[v, j]
            work[w, i] = total
            overlap += total * work[v, i]
        for i in range(row):
            work[w, i] -= overlap / 2 * work[v, i]
        for i in range(row):
            v_i, w_i = work[v, i], work[w, i]
            for j in range(row):
                matrix[i, j] -= v_i * work[w, j] + w_i * work[v, j]

        for j in range(size):
            work[mix, j] = 0
        for i in range(row):
            v_i = work[v, i]
            for j in range(size):
                work[mix, j] += v_i * basis[i, j]
        for i in range(row):
            v_i = work[v, i]
            for j in range(size):
                basis[i, j] -= v_i * work[mix, j]


@summing_kernel
def _rotate_to_diagonal(diagonal: np.ndarray, beside: np.ndarray, basis: np.ndarray, negligible: float) -> None:
    """`beside[i]` joins rows i − 1 and i. Implicit QR steps with Wilkinson's shift drive it to 0, last row first."""
    size = len(diagonal)
    for last in range(size - 1, 0, -1):
        for _ in range(_MOST_STEPS):
            first = last
            while first and abs(beside[first]) > negligible:
                first -= 1
            if first == last:
                break
            half_gap = (diagonal[last - 1] - diagonal[last]) / 2
            square = beside[last] * beside[last]
            shift = diagonal[last] - square / (half_gap + copysign(sqrt(half_gap * half_gap + square), half_gap))
            # Each rotation removes the `bulge` that the one before left outside the three diagonals.
            pivot = diagonal[first] - shift
            bulge = beside[first + 1]
            for index in range(first, last):
                upper, lower = unsigned(index), unsigned(index + 1)
                length = sqrt(pivot * pivot + bulge * bulge)
                cos, sin = pivot / length, bulge / length
                if index > first:
                    beside[upper] = length
                turn = (diagonal[lower] - diagonal[upper]) * sin + 2 * cos * beside[lower]
                diagonal[upper] += sin * turn
                diagonal[lower] -= sin * turn
                pivot = cos * turn - beside[lower]
                beside[lower] = pivot
                if index + 1 < last:
                    bulge = sin * beside[unsigned(index + 2)]
                    beside[unsigned(index + 2)] *= cos
                for j in range(size):
                    a, b = basis[upper, j], basis[lower, j]
                    basis[upper, j] = cos * a + sin * b
                    basis[lower, j] = cos * b - sin * a
