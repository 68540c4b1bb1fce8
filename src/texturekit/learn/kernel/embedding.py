"""The space in which the kernel classifier measures distance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from texturekit._core.columns import Column
from texturekit.learn.base import Arrays, array, inverse_spread
from texturekit.learn.geometry import principal_axes

_DAMPED_AXES = 32
_DAMPING = 80  # no axis keeps more than one part in this of the variance
_PRIOR_ROWS = 20  # imagined rows that show no class, so that a handful of real ones cannot favour a column
_LEAST_SHARE = 0.05  # a column that parts only one class from the rest must not drown the others
_SAYS = {"lbp": 0.5, "orientation": 0.5}  # at full weight, these cost accuracy at unseen zooms


@dataclass(frozen=True, eq=False)
class Embedding(Arrays):
    """Standardise, squash outliers, weigh the columns, then shorten the dominant axes.

    Two training rows end up about 1 apart.
    """

    mean: np.ndarray = array("features")
    scale: np.ndarray = array("features")
    weights: np.ndarray = array("features")
    axes: np.ndarray = array("axes", "features")

    def embed(self, X: np.ndarray) -> np.ndarray:
        rows = np.arcsinh((X - self.mean) * self.scale) * self.weights
        return rows - rows @ self.axes.T @ self.axes


def fit_embedding(
    X: np.ndarray, columns: Sequence[Column] | None, damped: bool, y: np.ndarray | None = None
) -> Embedding:
    """Hundreds of columns may repeat one fact and drown the rest. `damped` shortens such axes.

    With class codes `y`, a column weighs more the less it varies within classes.
    """
    mean, scale = X.mean(axis=0), inverse_spread(X)
    rows = np.arcsinh((X - mean) * scale)
    weights = inverse_spread(rows) * (_part_weights(columns, scale > 0) if columns else 1)
    rows -= rows.mean(axis=0)
    if y is not None:
        weights /= _LEAST_SHARE + _share_within_classes(rows, y)
    rows *= weights
    variance = np.vdot(rows, rows) / len(rows)
    axes = np.zeros((1, X.shape[1]))
    if damped and variance:
        variances, axes = principal_axes(rows, _DAMPED_AXES)
        # The axes of a handful of rows are the very differences between their classes.
        kept = 1 / (1 + min(_DAMPING, len(X) / 2) * variances / variance)
        variance -= variances @ (1 - kept)
        axes *= np.sqrt(1 - np.sqrt(kept))[:, None]
    return Embedding(mean, scale, weights / np.sqrt(2 * variance or 1), axes)


def _share_within_classes(centred: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The part of each column's variance that the classes do not explain."""
    members = np.unique(y)[:, None] == y
    total = np.einsum("ij,ij->j", centred, centred)
    between = (1 / members.sum(axis=1)) @ (members @ centred) ** 2
    unexplained = 1 - np.divide(between, total, out=np.zeros_like(total), where=total > 0)
    return (unexplained * (len(y) - 1) + _PRIOR_ROWS) / (len(y) - len(members) + _PRIOR_ROWS)


def _part_weights(columns: Sequence[Column], varies: np.ndarray) -> np.ndarray:
    """A part's weight grows only as the root of its number of columns, so that a small one is heard."""
    parts = [getattr(column, "part", "") for column in columns]
    codes = np.unique(parts, return_inverse=True)[1]
    sizes = np.maximum(np.bincount(codes, varies), 1)[codes]
    return np.sqrt([_SAYS.get(part, 1) for part in parts] / np.sqrt(sizes))
