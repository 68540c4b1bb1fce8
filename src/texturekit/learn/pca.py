"""Principal components."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from texturekit.learn.base import Arrays, Classifier, Training, array, inverse_spread
from texturekit.learn.geometry import principal_axes
from texturekit.learn.splits import Protocol

_TUNING_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Projection(Arrays):
    centre: np.ndarray = array("features")
    axes: np.ndarray = array("features", "components")

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        """Every component of the standardised columns that stands clear of rounding, largest first."""
        centre, scale = X.mean(axis=0), inverse_spread(X)
        variances, axes = principal_axes((X - centre) * scale, X.shape[1])
        return cls(centre, axes[: max(np.count_nonzero(variances), 1)].T * scale[:, None])

    @classmethod
    def fit_unscaled(cls, X: np.ndarray) -> Self:
        """Centred only, with every component above the numerical rank tolerance, as in Blanco Valentín et al."""
        centre = X.mean(axis=0)
        _, singular, axes = np.linalg.svd(X - centre, full_matrices=False)
        return cls(centre, axes[singular >= singular[0] * max(X.shape) * np.finfo(float).eps].T)

    def first(self, count: int) -> Self:
        return replace(self, axes=np.ascontiguousarray(self.axes[:, :count]))

    def apply(self, X: np.ndarray) -> np.ndarray:
        return (X - self.centre) @ self.axes


def tuned_projection(training: Training, judge: type[Classifier]) -> Projection:
    """The number of components, of standardised or of raw columns, that scores best over inner folds."""
    rows = training.take(np.sort(np.random.default_rng(training.seed).permutation(len(training.y))[:_TUNING_ROWS]))
    if rows.n_groups < 2:  # nothing can be held out
        return Projection.fit(training.X).first(training.n_classes)
    width, fitters = training.X.shape[1], (Projection.fit, Projection.fit_unscaled)
    counts = np.unique(np.geomspace(1, width, 2 + int(3 * np.log2(width))).round().astype(int))
    correct = np.zeros((len(fitters), len(counts)))
    for trains, (kind, fit) in product(Protocol.of().each(rows), enumerate(fitters)):
        inner = rows.take(trains)
        projection = fit(inner.X)
        fitted, tested = projection.apply(inner.X), projection.apply(rows.X[~trains])
        for i, count in enumerate(counts):
            model = judge.fit(replace(inner, X=fitted[:, :count].copy(), columns=None))
            correct[kind, i] += np.sum(model.probabilities(tested[:, :count].copy()).argmax(axis=1) == rows.y[~trains])
    # Neighbouring counts score alike, so averaging them takes out much of the luck.
    padded = np.pad(correct, ((0, 0), (1, 1)), "edge")
    kind, i = divmod(int((padded[:, :-2] + 2 * correct + padded[:, 2:]).argmax()), len(counts))
    return fitters[kind](training.X).first(counts[i])
