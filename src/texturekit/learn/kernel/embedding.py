"""The space in which the kernel measures distance.

Columns form blocks, about one for each feature set. Each block is standardised and partly whitened on its own. Its
kernel weight then sets its share of the squared distance between two rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.jit import lean_kernel
from texturekit.learn.base import LARGEST_VALUE, Arrays, array, inverse_spread
from texturekit.learn.pca import principal_axes

_DAMPED_AXES = 32
_DAMPING = 80  # no axis keeps more than one part in this of the variance
_PRIOR_ROWS = 20  # imagined rows that show no class, so that a handful of real ones cannot favour a column
_LEAST_SHARE = 0.05  # a column that parts only one class from the rest must not drown the others


class ColumnBlock(NamedTuple):
    """Columns that share one kernel weight."""

    positions: np.ndarray  # of its columns in the table
    weights: np.ndarray  # of those columns against each other
    prior: float  # its share of the squared distance between two rows; all blocks' add up to 1


def column_blocks(columns: Sequence[Column] | None, varies: np.ndarray) -> list[ColumnBlock]:
    """Divide the columns that `varies` marks into blocks, and give each block its prior kernel weight.

    Each feature set is a block. Its columns that relate bands, or that have a prior of their own, form further blocks.
    Families of one set stay together, as they repeat each other and are better damped together.

    The columns of one part largely repeat each other, so a part counts as the square root of their number. A large
    part then cannot outweigh a small one by its size alone. All bands of a part count as one band.
    """
    members: dict[tuple[str, bool, float], list[int]] = {}
    described = columns or [Column("")] * len(varies)
    for position in np.flatnonzero(varies).tolist():
        column = described[position]
        members.setdefault((column.set, column.band is None, column.prior), []).append(position)
    blocks = []
    for positions in members.values():
        own = [described[position] for position in positions]
        n_bands = len({column.band for column in own})
        _, parts, sizes = np.unique([column.part for column in own], return_inverse=True, return_counts=True)
        counts_as = np.sqrt(sizes / n_bands)
        blocks.append(
            ColumnBlock(np.array(positions), np.sqrt(counts_as / sizes)[parts], own[0].prior * counts_as.sum())
        )
    total = sum(block.prior for block in blocks)
    return [block._replace(prior=block.prior / total) for block in blocks]


@dataclass(frozen=True, eq=False)
class Embedding(Arrays):
    """Standardise, squash outliers, weigh the columns, then shorten the dominant axes.

    With z = weights · arsinh((x - mean) · scale), a row x becomes z - z axesᵀ axes.
    """

    mean: np.ndarray = array("features")
    scale: np.ndarray = array("features")
    weights: np.ndarray = array("features")
    axes: np.ndarray = array("axes", "features")

    @cached_property
    def used(self) -> np.ndarray:
        """The columns that have weight. In the others, such as a grey image's colours, every embedded row is 0."""
        return np.flatnonzero(self.weights)

    def embed(self, X: np.ndarray) -> np.ndarray:
        """Return the embedded rows, in the `used` columns alone."""
        rows = _squashed(X, self.used, self.mean, self.scale)
        rows *= self.weights[self.used]
        return _shortened(rows, self.axes[:, self.used])

    def for_saving(self, embedded: np.ndarray) -> np.ndarray:
        """Return embedded rows as a model file holds them: in float32, with every column."""
        saved = np.zeros((len(embedded), len(self.weights)), np.float32)
        saved[:, self.used] = embedded
        return saved

    def from_saved(self, saved: np.ndarray) -> np.ndarray:
        return saved.take(self.used, axis=1).astype(np.float64)


class _BlockSpace(NamedTuple):
    """One block's part of an embedding, in which two training rows lie about 1 apart."""

    weights: np.ndarray
    axes: np.ndarray
    rows: np.ndarray  # the training rows in it, centred


class BlockSpaces(NamedTuple):
    """A space for each block of columns. They are fitted apart, so that each can then be given any share."""

    mean: np.ndarray
    scale: np.ndarray
    blocks: list[ColumnBlock]
    spaces: list[_BlockSpace]

    @classmethod
    def fit(cls, X: np.ndarray, columns: Sequence[Column] | None, strata: np.ndarray | None = None) -> Self:
        """Standardise each block. With `strata`, such as classes, a column weighs more the less it varies in them."""
        mean = X.mean(axis=0)
        scale = inverse_spread(X)
        blocks = column_blocks(columns, scale > 0)
        spaces = []
        for block in blocks:
            rows = _squashed(X, block.positions, mean, scale)
            weights = block.weights * inverse_spread(rows)
            rows -= rows.mean(axis=0)
            if strata is not None:
                weights /= _LEAST_SHARE + _share_within_strata(rows, strata)
            spaces.append(_normalised(weights, np.zeros((0, len(weights))), rows * weights))
        return cls(mean, scale, blocks, spaces)

    def damped(self) -> Self:
        """Shorten the leading principal axes of each block, as hundreds of columns may repeat one fact."""
        return self._replace(spaces=[_damped(space) for space in self.spaces])

    def joined(self, shares: Sequence[float]) -> Embedding:
        """Return the embedding in which each block adds its share to the typical squared distance."""
        weights = np.zeros(len(self.mean))
        axes = []
        for block, space, share in zip(self.blocks, self.spaces, shares, strict=True):
            weights[block.positions] = space.weights * np.sqrt(share)
            if len(space.axes):
                axes.append(np.zeros((len(space.axes), len(weights))))
                axes[-1][:, block.positions] = space.axes
        no_axis = np.zeros((1, len(weights)))  # a saved array is never empty
        return Embedding(self.mean, self.scale, weights, np.vstack(axes) if axes else no_axis)


def fit_embedding(X: np.ndarray, columns: Sequence[Column] | None, damped: bool) -> Embedding:
    """Fit an embedding without classes, in which two rows lie about 1 apart. Each block has its prior weight."""
    spaces = BlockSpaces.fit(X, columns)
    return (spaces.damped() if damped else spaces).joined([block.prior for block in spaces.blocks])


def _normalised(weights: np.ndarray, axes: np.ndarray, rows: np.ndarray) -> _BlockSpace:
    """Scale a block so that the mean squared distance between its rows, which is twice their variance, is 1."""
    distance = np.sqrt(2 * np.vdot(rows, rows) / len(rows)) or 1
    return _BlockSpace(weights / distance, axes, rows / distance)


def _damped(space: _BlockSpace) -> _BlockSpace:
    """Whiten in part: an axis with the share s of the variance keeps 1 / (1 + damping · s) of it."""
    variances, axes = principal_axes(space.rows, _DAMPED_AXES)
    shares = 2 * variances  # the whole variance is a half
    # The axes of a handful of rows are the very differences between their classes.
    damping = min(_DAMPING, len(space.rows) / 2)
    kept = 1 / (1 + damping * shares)
    axes = axes * np.sqrt(1 - np.sqrt(kept))[:, None]
    return _normalised(space.weights, axes, _shortened(space.rows, axes))


def _shortened(rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return rows - rows @ axes.T @ axes if axes.any() else rows


def _share_within_strata(centred: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return the part of each column's variance that the strata do not explain."""
    members = np.unique(strata)[:, None] == strata
    total = np.einsum("ij,ij->j", centred, centred)
    between = (1 / members.sum(axis=1)) @ (members @ centred) ** 2
    unexplained = 1 - np.divide(between, total, out=np.zeros_like(total), where=total > 0)
    return (unexplained * (len(strata) - 1) + _PRIOR_ROWS) / (len(strata) - len(members) + _PRIOR_ROWS)


def _squashed(X: np.ndarray, positions: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    rows = np.asarray(X, np.float64).take(positions, axis=1)
    _squash(rows, mean[positions], scale[positions])
    return rows


@lean_kernel
def _squash(rows: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> None:
    """Replace each standardised value z by arsinh z = sign(z) log(|z| + √(z² + 1)), at twice NumPy's speed."""
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            z = (rows[i, j] - mean[j]) * scale[j]
            size = LARGEST_VALUE if abs(z) > LARGEST_VALUE else abs(z)
            rows[i, j] = np.copysign(np.log(size + np.sqrt(size * size + 1)), z)
