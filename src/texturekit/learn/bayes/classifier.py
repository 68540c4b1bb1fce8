"""Gaussian naive Bayes, with class priors and unbiased variances.

A feature with no variance in some class is dropped for that fit. A class of one row has no variance of
its own, and borrows the mean of the other classes'.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit._core.jit import kernel, summing_kernel
from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax

LEAST_VARIANCE = 1e-300


@dataclass(frozen=True, eq=False)
class Bayes(Classifier):
    """A class's log score is its offset minus half the sum of ((x - mean) * weight)²."""

    means: np.ndarray = array("classes", "features")
    weights: np.ndarray = array("classes", "features", low=0)
    offsets: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        return cls(*_fit(training.X, training.y, training.n_classes, np.ones(len(training.y), bool)))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return softmax(_scores(X, np.arange(len(X)), self.means, self.weights, self.offsets))


def predict_splits(data: Training, masks: np.ndarray) -> np.ndarray:
    """Fit and predict once for each mask. Training rows get -1."""
    predictions = np.full(masks.shape, -1)
    _predict_splits(data.X, data.y, data.n_classes, masks, predictions)
    return predictions


@kernel
def _predict_splits(X: np.ndarray, y: np.ndarray, n_classes: int, masks: np.ndarray, out: np.ndarray) -> None:
    tested = np.empty(y.size, np.int64)
    for split in range(len(masks)):
        count = 0
        for row in range(y.size):
            tested[count] = row
            count += not masks[split, row]
        means, weights, offsets = _fit(X, y, n_classes, masks[split])
        scores = _scores(X, tested[:count], means, weights, offsets)
        for i in range(count):
            best = 0
            for c in range(1, n_classes):
                best = c if scores[i, c] > scores[i, best] else best
            out[split, tested[i]] = best


@kernel
def _fit(X: np.ndarray, y: np.ndarray, n_classes: int, trains: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = X.shape[1]
    means, weights = np.zeros((n_classes, width)), np.zeros((n_classes, width))
    counts, offsets = np.zeros(n_classes), np.zeros(n_classes)
    for row in range(y.size):  # Welford's update, which leaves a constant column's variance exactly 0
        if trains[row]:
            counts[y[row]] += 1
            x, mean, squares, share = X[row], means[y[row]], weights[y[row]], 1 / counts[y[row]]
            for f in range(width):
                step = x[f] - mean[f]
                mean[f] += step * share
                squares[f] += step * (x[f] - mean[f])
    least, total, varied = np.full(width, np.inf), np.zeros(width), 0
    for c in range(n_classes):
        if counts[c] > 1:
            varied += 1
            for f in range(width):
                weights[c, f] /= counts[c] - 1
                least[f], total[f] = min(least[f], weights[c, f]), total[f] + weights[c, f]
    for c in range(n_classes):
        for f in range(width):
            variance = weights[c, f] if counts[c] > 1 else total[f] / varied
            weights[c, f] = 1 / math.sqrt(variance) if varied and least[f] > LEAST_VARIANCE else 0.0
        # A running product needs a logarithm only now and then.
        logs, product = 0.0, counts[c]
        for f in range(width):
            product *= weights[c, f] if weights[c, f] else 1.0
            if not 1e-150 < product < 1e150:
                logs, product = logs + math.log(product), 1.0
        offsets[c] = logs + math.log(product) if counts[c] else ABSENT
    return means, weights, offsets


@summing_kernel
def _scores(X: np.ndarray, rows: np.ndarray, means: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Four rows share each load of a class. Expanding the square would be quicker, but cancels."""
    last = rows.size - 1
    scores = np.empty((rows.size + 3, len(means)))
    for i in range(0, rows.size, 4):
        x0, x1, x2, x3 = (X[rows[i]], X[rows[min(i + 1, last)]], X[rows[min(i + 2, last)]], X[rows[min(i + 3, last)]])
        for c in range(len(means)):
            mean, weight = means[c], weights[c]
            s0 = s1 = s2 = s3 = 0.0
            for f in range(mean.size):
                z0, z1 = (x0[f] - mean[f]) * weight[f], (x1[f] - mean[f]) * weight[f]
                z2, z3 = (x2[f] - mean[f]) * weight[f], (x3[f] - mean[f]) * weight[f]
                s0, s1, s2, s3 = s0 + z0 * z0, s1 + z1 * z1, s2 + z2 * z2, s3 + z3 * z3
            for k, total in enumerate((s0, s1, s2, s3)):
                scores[i + k, c] = offsets[c] - 0.5 * (total if total < 1e299 else 1e299)
    return scores[: rows.size]
