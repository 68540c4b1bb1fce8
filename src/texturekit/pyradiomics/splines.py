"""B-spline interpolation along one axis at a time, as products with a matrix.

ITK adds up 64 terms for each new voxel. Where the two grids share their axes, products give the same numbers sooner.
"""

import math

import numpy as np

from texturekit._core.parallel import spans

_NEGLIGIBLE = 1e-17  # of the greatest weight, and so below float64's rounding
_ROWS = 32  # of a matrix, in one product. Its weights lie near the diagonal, so a long axis needs few of the columns


def used_columns(matrix: np.ndarray) -> slice:
    """Return the span of the columns that have any weight."""
    weights = np.abs(matrix).max(axis=0)
    used = np.flatnonzero(weights >= _NEGLIGIBLE * weights.max())
    return slice(int(used[0]), int(used[-1]) + 1)


def multiply_along(matrix: np.ndarray, voxels: np.ndarray, axis: int) -> np.ndarray:
    """Return `matrix @ line` for every line along an axis."""
    lines = voxels.reshape(math.prod(voxels.shape[:axis]), voxels.shape[axis], -1)
    result = np.empty((len(lines), len(matrix), lines.shape[2]))
    for rows in spans(len(matrix), _ROWS):
        columns = used_columns(matrix[rows])
        if axis == voxels.ndim - 1:
            np.matmul(lines[:, columns, 0], matrix[rows, columns].T, out=result[:, rows, 0])
        else:
            np.matmul(matrix[rows, columns], lines[:, columns], out=result[:, rows])
    return result.reshape(*voxels.shape[:axis], len(matrix), *voxels.shape[axis + 1 :])


def spline_matrix(length: int, positions: np.ndarray) -> np.ndarray:
    """Return the weights that interpolate a line at some positions, by a cubic B-spline with mirrored ends [1]_.

    References
    ----------
    .. [1] M. Unser, "Splines: A Perfect Fit for Signal and Image Processing", IEEE Signal Processing Magazine 16(6),
       1999.
    """
    at_samples = _spline_basis(length, np.arange(length, dtype=float))
    return np.linalg.solve(at_samples.T, _spline_basis(length, positions).T).T.copy()


def _spline_basis(length: int, positions: np.ndarray) -> np.ndarray:
    knots = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    gaps = np.abs(positions[:, None] - knots)
    weights = np.where(gaps < 1, 2 / 3 - gaps**2 + gaps**3 / 2, (2 - gaps) ** 3 / 6)
    last = length - 1
    mirrored = last - np.abs(knots % (2 * last) - last)
    basis = np.zeros((len(positions), length))
    np.add.at(basis, (np.arange(len(positions))[:, None], mirrored), weights)
    return basis
