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

LEAST_VARIANCE = 1e-300  # a smaller one counts as none, as its inverse would overflow
_FARTHEST = 1e299  # a squared distance is held below this, so that even a wild row scores above an absent class
_SAFE_PRODUCT = 1e150  # one more factor cannot overflow a product that is within this of 1


@dataclass(frozen=True, eq=False)
class Bayes(Classifier):
    """log score = offset − ½ Σ ((x − mean) × weight)², where a weight is 1 / deviation, or 0 for a dropped feature."""

    means: np.ndarray = array("classes", "features")
    weights: np.ndarray = array("classes", "features", low=0)
    offsets: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        return cls(*_fit(training.X, training.y, training.n_classes, np.arange(len(training.y))))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return softmax(_scores(X, np.arange(len(X)), self.means, self.weights, self.offsets))


def split_probabilities(data: Training, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Fit on some rows and judge others, without copying either."""
    return softmax(_scores(data.X, test, *_fit(data.X, data.y, data.n_classes, train)))


def predict_splits(data: Training, masks: np.ndarray) -> np.ndarray:
    """Fit and predict once for each mask. Training rows get -1."""
    predictions = np.full(masks.shape, -1)
    _predict_splits(data.X, data.y, data.n_classes, masks, predictions)
    return predictions


@kernel
def _predict_splits(X: np.ndarray, y: np.ndarray, n_classes: int, masks: np.ndarray, out: np.ndarray) -> None:
    train = np.empty(y.size, np.int64)
    test = np.empty(y.size, np.int64)
    for split in range(len(masks)):
        n_train = n_test = 0
        for row in range(y.size):  # both are written and one is kept, as a branch here would be a coin toss
            train[n_train] = row
            test[n_test] = row
            n_train += masks[split, row]
            n_test += not masks[split, row]
        means, weights, offsets = _fit(X, y, n_classes, train[:n_train])
        scores = _scores(X, test[:n_test], means, weights, offsets)
        for i in range(n_test):
            best = 0
            for code in range(1, n_classes):
                best = code if scores[i, code] > scores[i, best] else best
            out[split, test[i]] = best


@kernel
def _fit(X: np.ndarray, y: np.ndarray, n_classes: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means, the weights, and offset = ln(class size × Π weights)."""
    counts, means, variances = _moments(X, y, n_classes, rows)
    width = X.shape[1]
    least = np.full(width, np.inf)
    total = np.zeros(width)
    n_varied = 0
    for code in range(n_classes):
        if counts[code] > 1:
            n_varied += 1
            for feature in range(width):
                least[feature] = min(least[feature], variances[code, feature])
                total[feature] += variances[code, feature]
    weights = np.empty((n_classes, width))
    offsets = np.empty(n_classes)
    for code in range(n_classes):
        for feature in range(width):
            variance = variances[code, feature] if counts[code] > 1 else total[feature] / n_varied
            weights[code, feature] = 1 / math.sqrt(variance) if n_varied and least[feature] > LEAST_VARIANCE else 0.0
        offsets[code] = _log_product(counts[code], weights[code]) if counts[code] else ABSENT
    return means, weights, offsets


@kernel
def _moments(
    X: np.ndarray, y: np.ndarray, n_classes: int, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's size, means and variances, by Welford's update, which leaves a constant column's exactly 0."""
    width = X.shape[1]
    counts = np.zeros(n_classes)
    means = np.zeros((n_classes, width))
    variances = np.zeros((n_classes, width))
    for row in rows:
        counts[y[row]] += 1
        share = 1 / counts[y[row]]
        x = X[row]
        mean = means[y[row]]
        squares = variances[y[row]]
        for feature in range(width):
            step = x[feature] - mean[feature]
            mean[feature] += step * share
            squares[feature] += step * (x[feature] - mean[feature])
    for code in range(n_classes):
        for feature in range(width):
            variances[code, feature] /= max(counts[code] - 1, 1)
    return counts, means, variances


@kernel
def _log_product(first: float, factors: np.ndarray) -> float:
    """ln(first × Π of the factors that are not 0). A running product needs a logarithm only now and then."""
    logs = 0.0
    product = first
    for factor in factors:
        product *= factor if factor else 1.0
        if not 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
            logs += math.log(product)
            product = 1.0
    return logs + math.log(product)


@summing_kernel
def _scores(X: np.ndarray, rows: np.ndarray, means: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """offset − ½ Σ ((x − mean) × weight)², for the given rows by the classes.

    Four rows share each load of a class. Expanding the square would be quicker, but cancels.
    """
    last = rows.size - 1
    scores = np.empty((rows.size + 3, len(means)))
    for i in range(0, rows.size, 4):
        x0 = X[rows[i]]
        x1 = X[rows[min(i + 1, last)]]
        x2 = X[rows[min(i + 2, last)]]
        x3 = X[rows[min(i + 3, last)]]
        for code in range(len(means)):
            mean = means[code]
            weight = weights[code]
            sum0 = sum1 = sum2 = sum3 = 0.0
            for feature in range(mean.size):
                sum0 += ((x0[feature] - mean[feature]) * weight[feature]) ** 2
                sum1 += ((x1[feature] - mean[feature]) * weight[feature]) ** 2
                sum2 += ((x2[feature] - mean[feature]) * weight[feature]) ** 2
                sum3 += ((x3[feature] - mean[feature]) * weight[feature]) ** 2
            for k, total in enumerate((sum0, sum1, sum2, sum3)):
                scores[i + k, code] = offsets[code] - 0.5 * (total if total < _FARTHEST else _FARTHEST)
    return scores[: rows.size]
