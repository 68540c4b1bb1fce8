"""Find the few features that separate two classes best, each on its own."""

from typing import NamedTuple

import numpy as np

from texturekit.learn.pipeline import Imputer

_MOST_CORRELATION = 0.8  # a feature that follows a chosen one more closely than this says nothing new


class FeatureContrast(NamedTuple):
    column: int
    auc: float  # the share of pairs of rows, one from each class, in which the first class's value is higher


def separating_features(first: np.ndarray, second: np.ndarray, count: int) -> list[FeatureContrast]:
    """Rank the features by their area under the ROC curve (AUC), and return the best that do not repeat each other.

    `first` and `second` are the rows of the two classes.
    """
    both = np.vstack([first, second])
    both = Imputer.fit(both).apply(both)
    ranks = np.column_stack([_ranks(column) for column in both.T])
    ranks -= ranks.mean(axis=0)
    aucs = 0.5 + ranks[: len(first)].mean(axis=0) / len(second)  # Mann and Whitney's U, over the number of pairs

    # Where several features separate the classes fully, the one with the widest gap for its spread comes first.
    sides = np.split(both, [len(first)])
    gaps = np.abs(sides[0].mean(axis=0) - sides[1].mean(axis=0))
    effects = gaps / (sides[0].std(axis=0) + sides[1].std(axis=0) + 1e-9 * gaps + 1e-300)
    within = np.vstack([side - side.mean(axis=0) for side in np.split(ranks, [len(first)])])
    within /= np.linalg.norm(within, axis=0) + 1e-300
    chosen: list[int] = []
    for column in np.lexsort((-effects, -np.abs(aucs - 0.5))):
        if len(chosen) == count or aucs[column] == 0.5:
            break
        if (np.abs(within[:, column] @ within[:, chosen]) < _MOST_CORRELATION).all():
            chosen.append(int(column))
    return [FeatureContrast(column, float(aucs[column])) for column in chosen]


def _ranks(values: np.ndarray) -> np.ndarray:
    """Rank values, giving ties their mean rank. SciPy's `rankdata` takes longer to import than a report to make."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
