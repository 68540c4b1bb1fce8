"""Principal component analysis (PCA), and a choice of the number of components by cross-validation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from texturekit.learn.base import Arrays, Classifier, Training, array, inverse_spread
from texturekit.learn.splits import Protocol

_RANK_TOLERANCE = 1e-10  # of the largest mean square. Forming the product leaves rounding far below this
_TUNING_ROWS = 5000  # enough to tell accuracies apart to about a percent
_COUNTS_AN_OCTAVE = 3  # each count of components that is tried is about a quarter more than the last


@dataclass(frozen=True, eq=False)
class Projection(Arrays):
    """A centre and principal axes. A row's components are (x − centre) @ axes."""

    centre: np.ndarray = array("features")
    axes: np.ndarray = array("features", "components")

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        """Find the principal axes of the standardised columns, largest first, up to the table's rank."""
        centre = X.mean(axis=0)
        scale = inverse_spread(X)
        variances, axes = principal_axes((X - centre) * scale, X.shape[1])
        rank = max(np.count_nonzero(variances), 1)
        return cls(centre, axes[:rank].T * scale[:, None])

    @classmethod
    def fit_unscaled(cls, X: np.ndarray) -> Self:
        """Find the principal axes of the columns as they are, as in Blanco Valentín et al.

        Raw columns can differ in size by many orders, so this needs the SVD. `principal_axes` would lose small axes.
        """
        centre = X.mean(axis=0)
        _, singular, axes = np.linalg.svd(X - centre, full_matrices=False)
        tolerance = singular[0] * max(X.shape) * np.finfo(float).eps
        return cls(centre, axes[singular >= tolerance].T)

    def first(self, count: int) -> Self:
        return replace(self, axes=np.ascontiguousarray(self.axes[:, :count]))

    def apply(self, X: np.ndarray) -> np.ndarray:
        return (X - self.centre) @ self.axes


def tuned_projection(training: Training, judge: type[Classifier]) -> Projection:
    """Return the projection, of standardised or raw columns, with which `judge` scores best on inner folds."""
    drawn = np.random.default_rng(training.seed).permutation(np.flatnonzero(training.scored))[:_TUNING_ROWS]
    rows = training.take(np.sort(drawn))
    if rows.n_groups < 2:  # nothing can be held out
        return Projection.fit(training.X).first(training.n_classes)
    width = training.X.shape[1]
    fitters = (Projection.fit, Projection.fit_unscaled)
    counts = np.unique(np.geomspace(1, width, 2 + int(_COUNTS_AN_OCTAVE * np.log2(width))).round().astype(int))
    correct = np.zeros((len(fitters), len(counts)))
    for train, test in Protocol.of().pairs(rows):
        inner = rows.take(train)
        for kind, fit in enumerate(fitters):
            correct[kind] += _correct_by_count(fit(inner.X), counts, judge, inner, rows.take(test))
    # Neighbouring counts score alike, so averaging them takes out much of the luck.
    padded = np.pad(correct, ((0, 0), (1, 1)), "edge")
    smoothed = padded[:, :-2] + 2 * correct + padded[:, 2:]
    best_kind, best_count = np.unravel_index(smoothed.argmax(), smoothed.shape)
    return fitters[best_kind](training.X).first(counts[best_count])


def _correct_by_count(
    projection: Projection, counts: np.ndarray, judge: type[Classifier], train: Training, test: Training
) -> list[int]:
    train_components = projection.apply(train.X)
    test_components = projection.apply(test.X)
    correct = []
    for count in counts:
        model = judge.fit(replace(train, X=train_components[:, :count].copy(), columns=None))
        predicted = model.probabilities(test_components[:, :count].copy()).argmax(axis=1)
        correct.append(int(np.count_nonzero(predicted == test.y)))
    return correct


def principal_axes(rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances along the first `limit` principal axes of centred `rows`, and those axes as rows.

    Both are 0 past the rank. They come from the eigenvectors of the smaller of XᵀX and XXᵀ, which takes a third of
    the time of the SVD, or less.
    """
    wide = rows.shape[1] > len(rows)
    squares, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    squares = squares[::-1][:limit]
    axes = vectors.T[::-1][:limit]
    real = squares > _RANK_TOLERANCE * squares[0]
    if wide:
        axes = axes @ rows / np.sqrt(np.where(real, squares, 1))[:, None]
    return squares * real / len(rows), axes * real[:, None]
