"""Kernel ridge regression onto one-hot classes, with scores for rows that the fit did not see."""

from collections.abc import Callable

import numpy as np

from texturekit._core.parallel import job_count, ordered_map, spans, using_jobs
from texturekit.learn.geometry import blocks
from texturekit.learn.kernel.holdout import Holdout

_SMALL = 64
_MOST_JOBS = 4  # each holds a few hundred megabytes


def solve_exactly(gram: np.ndarray, penalty: float, y: np.ndarray, holdout: Holdout) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and what each scored row would get from a fit without its unit. Overwrites `gram`.

    That needs no refit: a unit's held-out residuals are its coefficients over its block of the inverse.
    """
    targets = np.eye(y.max() + 1)[y]
    gram.flat[:: len(y) + 1] += penalty
    root = _invert_root(gram)
    solution = root.T @ (root @ targets)
    residuals = solution / np.einsum("ij,ij->j", root, root)[:, None]
    for unit in np.flatnonzero(np.bincount(holdout.units) > 1):
        rows = np.flatnonzero(holdout.units == unit)
        part = root[:, rows]
        residuals[rows] = np.linalg.solve(part.T @ part, solution[rows])
    return solution, (targets - residuals)[holdout.scored]


def _invert_root(matrix: np.ndarray) -> np.ndarray:
    """Overwrite with the inverse of the Cholesky factor, by halves.

    NumPy has no triangular inverse, and SciPy's holds the GIL, so that splits could not run side by side.
    """
    if len(matrix) <= _SMALL:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix))
        return matrix
    half = len(matrix) // 2
    first = _invert_root(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    matrix[half:, half:] -= below @ below.T
    matrix[half:, :half] = _invert_root(matrix[half:, half:]) @ (below @ -first)
    matrix[:half, half:] = 0
    return matrix


def _solve_positive(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """By Cholesky's factor, in half the time of `np.linalg.solve`."""
    lower, out, runs = np.linalg.cholesky(matrix.T), np.zeros_like(targets), spans(len(matrix), _SMALL)
    for run in runs:
        out[run] = np.linalg.solve(lower[run, run], targets[run] - lower[run, : run.start] @ out[: run.start])
    for run in reversed(runs):
        out[run] = np.linalg.solve(lower[run, run].T, out[run] - lower[run.stop :, run].T @ out[run.stop :])
    return out


def solve_low_rank(
    similarity: Callable[[np.ndarray], np.ndarray], ridge: np.ndarray, y: np.ndarray, checked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Nyström's form: the coefficients of a few centres, and the `checked` rows' scores from the other rows.

    `similarity` gives the kernel between some rows and the centres. `ridge` is the penalty times the
    kernel among the centres, and is overwritten.
    """
    one_hot = np.eye(y.max() + 1)
    moments = np.zeros((len(ridge), len(one_hot)))

    def products(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        part = similarity(rows)
        return part.T @ part, part.T @ one_hot[y[rows]]

    def solution_after(rows: np.ndarray) -> np.ndarray:
        with using_jobs(min(job_count(), _MOST_JOBS)):
            for square, moment in ordered_map(products, (rows[block] for block in blocks(len(rows)))):
                np.add(ridge, square, out=ridge)
                np.add(moments, moment, out=moments)
        ridge.flat[:: len(ridge) + 1] += 1e-14 * ridge.trace()  # centres may coincide
        return _solve_positive(ridge, moments)

    trial, rows = solution_after(np.flatnonzero(~checked)), np.flatnonzero(checked)
    scores = np.empty((len(rows), len(one_hot)))
    for block in blocks(len(rows)):
        scores[block] = similarity(rows[block]) @ trial
    return solution_after(rows), scores
