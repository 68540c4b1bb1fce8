"""Gaussian naive Bayes, with class priors and unbiased variances.

A feature with no variance in some class is dropped for that fit. A class of one row has no variance of its own,
and takes the mean variance of the other classes.

References
----------
Welford (1962). Note on a method for calculating corrected sums of squares and products. Technometrics 4(3).
Chan, Golub and LeVeque (1983). Algorithms for computing the sample variance. The American Statistician 37(3).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel, summing_kernel
from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax

_LEAST_VARIANCE = 1e-300  # a smaller one counts as none, as its inverse would overflow
_FARTHEST = 1e299  # a squared distance is held below this, so that even a wild row scores above an absent class
_SAFE_PRODUCT = 1e150  # one more factor cannot overflow a product that is within this of 1

_MOST_TERMS = 2**29  # 4 GB
_MOST_SCORES = 2**26  # rows × classes. A few arrays of this size are held at once, of 512 MB each
_FARTHEST_TERM = 1e290  # one feature's squared distance is held below this, so that a sum stays above an absent class
_CHUNK = 256  # rows whose partial sums stay in the fastest cache
_PROBED_ROWS = 2**17  # subsets × rows that take about a millisecond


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
    """Fit on the `train` rows, and return the probabilities of the `test` rows. No row is copied."""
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
        for row in range(y.size):  # both are written and one is kept, as a branch here is hard to predict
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
    """Return the means, the weights and the offsets, where offset = ln(class size × Π weights)."""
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
            weights[code, feature] = 1 / math.sqrt(variance) if n_varied and least[feature] > _LEAST_VARIANCE else 0.0
        offsets[code] = _log_product(counts[code], weights[code]) if counts[code] else ABSENT
    return means, weights, offsets


@kernel
def _moments(
    X: np.ndarray, y: np.ndarray, n_classes: int, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each class's size, means and variances. Welford's update keeps a constant's variance exactly 0."""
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
    """Return ln(first × Π of the factors that are not 0). It takes a logarithm only where overflow is near."""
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
    """Return offset − ½ Σ ((x − mean) × weight)², for the given rows by the classes.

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


class HeldOutBayes:
    """Leave-one-group-out naive Bayes without refitting, for all features or for subsets of them.

    A row's score for a class is a sum with one term for each feature, so a subset's score is a partial sum.
    """

    def __init__(self, data: Training) -> None:
        if len(data.y) * data.n_classes > _MOST_SCORES:
            raise InputError(f"naive Bayes leaves one out for at most {_MOST_SCORES:,} rows × classes; use folds")
        self.data = data
        self._groups = np.unique(data.groups, return_inverse=True)[1]
        n_groups = self._groups.max() + 1
        cells = data.y * n_groups + self._groups
        self._order = np.argsort(cells, kind="stable")
        # Both are classes by groups: the rows inside the group, and those outside it.
        self._sizes = np.bincount(cells, minlength=data.n_classes * n_groups).reshape(data.n_classes, n_groups)
        self._kept = self._sizes.sum(axis=1, keepdims=True) - self._sizes
        priors = np.where(self._kept > 0, np.log(np.maximum(self._kept, 1)), ABSENT)
        self._priors = priors.take(self._groups, axis=1)

    def __getstate__(self) -> dict[str, Any]:  # a worker computes the terms sooner than it could receive them
        return {name: value for name, value in self.__dict__.items() if name != "_all_terms"}

    def probabilities(self) -> np.ndarray:
        scores = self._priors.copy()
        for feature in range(self.data.X.shape[1]):
            scores += self._terms(feature)
        return softmax(scores.T)

    def best_of(self, subsets: np.ndarray, top: int, floor: int) -> np.ndarray:
        """Count the rows that each subset gets right. See `Scorer`."""
        correct = np.zeros(len(subsets), np.int64)
        _count_correct(self._all_terms, self._priors, self.data.y, subsets, correct)
        return correct

    def prepare(self, count: int, size: int) -> None:
        self._all_terms  # noqa: B018

    def probe(self, subsets: np.ndarray) -> float:
        some = subsets[: 1 + _PROBED_ROWS // len(self.data.y)]
        self.best_of(some, 1, 0)
        return len(some) / len(subsets)

    @cached_property
    def _all_terms(self) -> np.ndarray:
        rows, width = self.data.X.shape
        if rows * width * self.data.n_classes > _MOST_TERMS:
            raise InputError(
                f"a naive Bayes search takes at most {_MOST_TERMS:,} rows × features × classes; "
                "use fewer rows or features, or the nearest classifier"
            )
        terms = np.empty((width, self.data.n_classes, rows))
        for feature in range(width):
            terms[feature] = self._terms(feature)
        return terms

    def _terms(self, feature: int) -> np.ndarray:
        """Return −½ ((x − mean)² / variance + ln variance), classes by rows; 0 where the feature is dropped."""
        x = self.data.X[:, feature]
        varied = self._kept > 1
        means, squares = _moments_without_each(x[self._order], self._sizes)
        variances = np.where(varied, squares / np.maximum(self._kept - 1, 1), 0)
        usable = varied.any(axis=0) & ((variances > _LEAST_VARIANCE) | ~varied).all(axis=0)
        borrowed = variances.sum(axis=0) / np.maximum(varied.sum(axis=0), 1)
        variances = np.where(varied, variances, borrowed)
        variances = np.where(usable, variances, 1).take(self._groups, axis=1)
        with np.errstate(over="ignore"):
            distances = np.minimum((x - means.take(self._groups, axis=1)) ** 2 / variances, _FARTHEST_TERM)
        return -0.5 * (distances + np.log(variances)) * usable[self._groups]


@kernel
def _moments_without_each(values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's mean and squared deviations without each group. `values` are by class, then group.

    Subtracting a group from the whole would cancel, so the groups before it and after it are merged (Chan et al.):

    squares = squares before + squares after + (difference of the means)² × n before × n after / n
    """
    means = np.zeros(sizes.shape)
    squares = np.zeros(sizes.shape)
    start = 0
    for code in range(len(sizes)):
        count, mean, square = 0, 0.0, 0.0
        for group in range(sizes.shape[1]):
            means[code, group] = mean
            squares[code, group] = square
            for value in values[start + count : start + count + sizes[code, group]]:
                count, mean, square = _with_value(count, mean, square, value)
        end = start + count
        n_before = count
        count, mean, square = 0, 0.0, 0.0
        for group in range(sizes.shape[1] - 1, -1, -1):
            n_before -= sizes[code, group]
            if count:
                gap = mean - means[code, group]
                share = count / (n_before + count)
                means[code, group] += gap * share
                squares[code, group] += square + gap * gap * n_before * share
            for value in values[end - count - sizes[code, group] : end - count]:
                count, mean, square = _with_value(count, mean, square, value)
        start = end
    return means, squares


@kernel
def _with_value(count: int, mean: float, square: float, value: float) -> tuple[int, float, float]:
    """Add a value to a count, a mean and a sum of squared deviations, by Welford's update."""
    moved = mean + (value - mean) / (count + 1)
    return count + 1, moved, square + (value - mean) * (value - moved)


@kernel
def _count_correct(
    terms: np.ndarray, priors: np.ndarray, y: np.ndarray, subsets: np.ndarray, correct: np.ndarray
) -> None:
    """Count the rows whose own class has the largest prior + Σ terms, for each subset.

    A subset reuses the partial sums of the leading features that it shares with the one before.
    """
    size = subsets.shape[1]
    n_classes = len(priors)
    partial = np.empty((size, n_classes, _CHUNK))
    best = np.empty(_CHUNK)
    winner = np.empty(_CHUNK, np.int64)
    for start in range(0, y.size, _CHUNK):
        labels = y[start : start + _CHUNK]
        for code in range(n_classes):
            for i in range(labels.size):
                partial[0, code, i] = priors[code, start + i]
        for subset in range(len(subsets)):
            shared = 0
            while subset and shared < size - 1 and subsets[subset, shared] == subsets[subset - 1, shared]:
                shared += 1
            for depth in range(shared, size - 1):
                for code in range(n_classes):
                    term = terms[subsets[subset, depth], code, start:]
                    for i in range(labels.size):
                        partial[depth + 1, code, i] = partial[depth, code, i] + term[i]
            for i in range(labels.size):
                best[i] = -np.inf
            for code in range(n_classes):
                term = terms[subsets[subset, size - 1], code, start:]
                for i in range(labels.size):
                    score = partial[size - 1, code, i] + term[i]
                    winner[i] = code if score > best[i] else winner[i]
                    best[i] = score if score > best[i] else best[i]
            right = 0
            for i in range(labels.size):
                right += winner[i] == labels[i]
            correct[subset] += right
