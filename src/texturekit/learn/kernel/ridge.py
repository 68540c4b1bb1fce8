"""The Matérn 3/2 kernel, and the equations of kernel ridge regression, with predictions for held-out rows.

References
----------
Rasmussen and Williams (2006). Gaussian Processes for Machine Learning, sections 4.2.1, 5.4.2 and 8.3.1. MIT Press.
An, Liu and Venkatesh (2007). Fast cross-validation algorithms for least squares support vector machine and kernel
ridge regression. Pattern Recognition 40(8).
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from texturekit._core.jit import lean_summing_kernel
from texturekit._core.parallel import job_count, ordered_map, spans, using_jobs
from texturekit.learn.base import row_blocks
from texturekit.learn.splits import Holdout

_FARTHEST = 40.0  # at this distance the kernel is below float64's rounding error

_BLOCK_SIDE = 64  # matrices of about this size are left to LAPACK
_STRIPS = 8
_MOST_JOBS = 4  # each holds a few hundred megabytes
_JITTER = 1e-14  # of the trace, added to the diagonal because centres may coincide

_LEAST_ROUGH_ROWS = 300  # with fewer, float32 saves little
_LEAST_ROUGH_VALUE = 1e-9  # added to the kernel, as products of smaller values could be subnormal, which is slow
_MOST_CORRECTION = 0.1  # of the coefficients. About its square is left, far below a loss's standard error


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the kernel between each row of `first` and each row of `second`."""
    products = first @ second.T
    _to_similarities(products, np.vecdot(first, first), np.vecdot(second, second))
    return products


def similarity_from_products(products: np.ndarray) -> np.ndarray:
    """Return the kernel among some rows, from their dot products. Overwrites `products`."""
    squared_lengths = products.diagonal().copy()
    _to_similarities(products, squared_lengths, squared_lengths)
    return products


@lean_summing_kernel
def _to_similarities(products: np.ndarray, first_squares: np.ndarray, second_squares: np.ndarray) -> None:
    """Replace each dot product a·b by k = (1 + d) exp(-d), where d² = a·a - 2 a·b + b·b.

    A call of `exp` would keep the loop from vectorising, and NumPy's makes prediction 40 % slower. So this takes
    exp(-d / 256) from its Taylor series, and squares that eight times, which is right to 13 digits.
    """
    for i in range(first_squares.size):
        row = products[i]
        for j in range(second_squares.size):
            square = first_squares[i] - 2 * row[j] + second_squares[j]
            square = square if square > 0 else 0.0
            square = square if square < _FARTHEST**2 else _FARTHEST**2
            distance = np.sqrt(square)
            x = distance * (-1 / 256)
            tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
            decay = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))
            for _ in range(8):
                decay *= decay
            row[j] = (1 + distance) * decay


def solve_exactly(
    gram: np.ndarray, penalty: float, targets: np.ndarray, holdout: Holdout
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients, and each scored row's prediction from a fit without its group. Overwrites `gram`.

    With A = (gram + penalty I)⁻¹, the coefficients are c = A targets. A group g needs no refit, as its held-out
    residuals are A[g, g]⁻¹ c[g] (An et al.).
    """
    root = _inverse_root(gram, penalty)
    coefficients = root.T @ (root @ targets.astype(root.dtype))
    return coefficients, _held_out(root, coefficients, targets, holdout)


def held_out_roughly(gram: np.ndarray, penalty: float, targets: np.ndarray, holdout: Holdout) -> np.ndarray:
    """Return the predictions of `solve_exactly`, well enough to compare settings. May overwrite `gram`.

    float32 takes half the time. One step of iterative refinement, in float64, corrects its solution and shows its
    error. If that is large, float64 does it all.
    """
    if len(gram) >= _LEAST_ROUGH_ROWS:
        with suppress(np.linalg.LinAlgError):  # rounding can leave the matrix indefinite
            rough = gram.astype(np.float32)
            rough += _LEAST_ROUGH_VALUE
            root = _inverse_root(rough, penalty)
            coefficients = root.T @ (root @ targets.astype(np.float32))
            misfit = targets - gram @ coefficients - penalty * coefficients
            correction = root.T @ (root @ misfit.astype(np.float32))
            if np.linalg.norm(correction) <= _MOST_CORRECTION * np.linalg.norm(coefficients):
                return _held_out(root, coefficients + correction, targets, holdout)
    return solve_exactly(gram, penalty, targets, holdout)[1]


def _inverse_root(gram: np.ndarray, penalty: float) -> np.ndarray:
    """Overwrite `gram` with the root for which rootᵀ root = (gram + penalty I)⁻¹."""
    gram.flat[:: len(gram) + 1] += penalty
    return _invert_cholesky(gram)


def _held_out(root: np.ndarray, coefficients: np.ndarray, targets: np.ndarray, holdout: Holdout) -> np.ndarray:
    residuals = coefficients / np.einsum("ij,ij->j", root, root)[:, None]
    for rows in _groups_by_size(holdout.groups):
        columns = root.T[rows]
        residuals[rows] = np.linalg.solve(columns @ columns.mT, coefficients[rows])
    return (targets - residuals)[holdout.scored]


def _groups_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Return an array for each group size over 1, with the rows of one group of that size on each line."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes[sizes > 1])]


def _invert_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Overwrite `matrix` with the inverse of its lower Cholesky factor, by recursion on its halves.

    NumPy has no triangular inverse, and its general one makes a fit of 1,000 rows nearly three times as slow. SciPy's
    is quicker on one thread, but holds the GIL, so splits on several threads gain nothing from it. Its import also
    takes longer than a small fit.
    """
    if len(matrix) <= _BLOCK_SIDE // 2:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix))
        return matrix
    half = len(matrix) // 2
    # Both factors are triangular, so each product goes by strips that leave out their zeros.
    strip = max(_BLOCK_SIDE, half // _STRIPS)
    first = _invert_cholesky(matrix[:half, :half])
    corner = matrix[half:, :half]
    below = np.empty_like(corner)
    for run in spans(half, strip):
        np.matmul(corner[:, : run.stop], first[run, : run.stop].T, out=below[:, run])
    matrix[half:, half:] -= below @ below.T
    second = _invert_cholesky(matrix[half:, half:])
    for run in spans(half, strip):
        np.negative(below[:, run.start :] @ first[run.start :, run], out=below[:, run])
    for run in spans(len(second), strip):
        np.matmul(second[run, : run.stop], below[: run.stop], out=corner[run])
    matrix[:half, half:] = 0
    return matrix


def _solve_positive(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solve by Cholesky's factor, in 60 % of the time of `np.linalg.solve`. SciPy is avoided as above."""
    lower = np.linalg.cholesky(matrix.T)
    solution = np.zeros_like(targets)
    runs = spans(len(matrix), _BLOCK_SIDE)
    for run in runs:
        known = lower[run, : run.start] @ solution[: run.start]
        solution[run] = np.linalg.solve(lower[run, run], targets[run] - known)
    for run in reversed(runs):
        known = lower[run.stop :, run].T @ solution[run.stop :]
        solution[run] = np.linalg.solve(lower[run, run].T, solution[run] - known)
    return solution


def solve_low_rank(
    similarity: Callable[[np.ndarray], np.ndarray], ridge: np.ndarray, targets: np.ndarray, validation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit by Nyström's method. Return the centres' coefficients, and held-out predictions for `validation` rows.

    The coefficients solve (KᵀK + ridge) c = Kᵀ targets. `similarity` gives some rows of K, the kernel between the
    rows and the centres. `ridge` is the penalty times the kernel among the centres, and is overwritten.
    """
    moments = np.zeros((len(ridge), targets.shape[1]))

    def products(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        part = similarity(rows)
        return part.T @ part, part.T @ targets[rows].astype(np.float64)

    def solve_after_adding(rows: np.ndarray) -> np.ndarray:
        with using_jobs(min(job_count(), _MOST_JOBS)):
            for square, moment in ordered_map(products, (rows[block] for block in row_blocks(len(rows)))):
                np.add(ridge, square, out=ridge)
                np.add(moments, moment, out=moments)
        ridge.flat[:: len(ridge) + 1] += _JITTER * ridge.trace()
        return _solve_positive(ridge, moments)

    trial = solve_after_adding(np.flatnonzero(~validation))
    rows = np.flatnonzero(validation)
    predictions = np.empty((len(rows), targets.shape[1]))
    for block in row_blocks(len(rows)):
        predictions[block] = similarity(rows[block]) @ trial
    return solve_after_adding(rows), predictions
