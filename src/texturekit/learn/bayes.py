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
from texturekit._core.jit import kernel, summing_kernel, unsigned
from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax

_LEAST_VARIANCE = 1e-300  # a smaller one counts as none, as its inverse would overflow
_FARTHEST = 1e299  # a squared distance is held below this, so that even a wild row scores above an absent class
_SAFE_PRODUCT = 1e150  # one more factor cannot overflow a product that is within this of 1
_ROUNDING = 1e-9  # far more than the order of a sum can change it
_BOUNDED_SPLITS = 4  # fewer splits do not repay the bounds
_CACHED_ROWS = 128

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
        return cls._fit_on(training, np.arange(len(training.y)))

    @classmethod
    def _fit_on(cls, data: Training, rows: np.ndarray) -> Self:
        mask = np.zeros((1, len(data.y)), bool)
        mask[0, rows] = True
        return cls(*(each[0] for each in _fit(data.X, data.y, data.n_classes, mask)))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return self._probabilities_of(X, np.arange(len(X)))

    def _probabilities_of(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return softmax(_scores(X, rows.astype(np.uintp), self.means, self.weights, self.offsets))


def split_probabilities(data: Training, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Fit on the `train` rows, and return the probabilities of the `test` rows. No row is copied."""
    return Bayes._fit_on(data, train)._probabilities_of(data.X, test)


def predict_splits(data: Training, masks: np.ndarray) -> np.ndarray:
    """Fit and predict once for each mask, by branch and bound. Training rows get -1.

    The splits' fits are alike. So one bound on a row's distance to a class serves them all, and rules out most classes.
    """
    means, weights, offsets = _fit(data.X, data.y, data.n_classes, masks)
    bounds = np.zeros((data.n_classes, len(data.y)))
    if len(masks) >= _BOUNDED_SPLITS:
        _least_distances(data.X, means.min(axis=0), means.max(axis=0), weights.min(axis=0), bounds)
    predictions = np.full(masks.shape, -1)
    _predict_splits(data.X, masks, means, weights, offsets, bounds, data.y.astype(np.int64), predictions)
    return predictions


@summing_kernel
def _least_distances(X: np.ndarray, lows: np.ndarray, highs: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Bound each row's squared distance to each class from below, for any means between `lows` and `highs`."""
    for row in range(len(X)):
        for code in range(len(lows)):
            total = 0.0
            for feature in range(X.shape[1]):
                x = X[row, feature]
                nearest = x if x > lows[code, feature] else lows[code, feature]
                nearest = nearest if nearest < highs[code, feature] else highs[code, feature]
                total += ((x - nearest) * weights[code, feature]) ** 2
            out[code, row] = (total if total < _FARTHEST else _FARTHEST) * (1 - _ROUNDING)


@kernel
def _predict_splits(
    X: np.ndarray,
    masks: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    guesses: np.ndarray,
    out: np.ndarray,
) -> None:
    """Score each test row for its guess, and then for the classes that its bounds allow to do as well.

    A guess changes only the time. Each answer becomes the guess for the next split.
    """
    test = np.empty(_CACHED_ROWS, np.uintp)
    chosen = np.empty(_CACHED_ROWS, np.uintp)
    scores = np.empty(_CACHED_ROWS + 3)
    best = np.empty(len(X))
    for start in range(0, len(X), _CACHED_ROWS):
        for split in range(len(masks)):
            n_test = 0
            for row in range(start, min(start + _CACHED_ROWS, len(X))):
                test[n_test] = row  # every row is written and some are kept, as a branch is hard to predict
                n_test += not masks[split, row]
                best[row] = -np.inf
            winners = out[split]
            for is_guess in (True, False):
                for code in range(len(bounds)):
                    offset = offsets[split, code]
                    count = 0
                    for row in test[:n_test]:
                        chosen[unsigned(count)] = row
                        can_win = offset - 0.5 * bounds[code, row] >= best[row]
                        count += can_win & ((guesses[row] == code) == is_guess)
                    _class_scores(X, chosen[:count], means[split, code], weights[split, code], offset, scores)
                    for i in range(count):
                        row = chosen[i]
                        wins = (scores[i] > best[row]) | ((scores[i] == best[row]) & (code < winners[row]))
                        winners[row] = code if wins else winners[row]
                        best[row] = scores[i] if wins else best[row]
            for row in test[:n_test]:
                guesses[row] = winners[row]


def _fit(X: np.ndarray, y: np.ndarray, n_classes: int, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means, the weights and the offsets of a fit on each mask's rows."""
    means, weights = np.zeros((2, len(masks), n_classes, X.shape[1]))
    counts = np.empty((len(masks), n_classes))
    offsets = np.empty_like(counts)
    by_class = np.argsort(y, kind="stable").astype(np.uintp)
    starts = np.append(0, np.cumsum(np.bincount(y, minlength=n_classes)))
    _moments(X, by_class, starts, masks, counts, means, weights)
    _to_weights(counts, weights, offsets)
    return means, weights, offsets


@kernel
def _moments(
    X: np.ndarray,
    by_class: np.ndarray,
    starts: np.ndarray,
    masks: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Add up each class's size, means and squared deviations, for each mask. A class's rows stay in the cache.

    The sums are of the gaps to one of the rows (Chan et al.'s shifted data), so a constant's variance is exactly 0.
    """
    rows = np.empty(by_class.size + 4, np.uintp)
    for code in range(starts.size - 1):
        for split in range(len(masks)):
            count = 0
            for row in by_class[starts[code] : starts[code + 1]]:
                rows[count] = row
                count += masks[split, row]
            counts[split, code] = count
            if not count:
                continue
            origin = X[rows[0]]
            rows[count : count + 4] = rows[0]  # these add nothing
            mean = means[split, code]
            square = squares[split, code]
            for i in range(1, count, 4):
                x0, x1, x2, x3 = X[rows[i]], X[rows[i + 1]], X[rows[i + 2]], X[rows[i + 3]]
                for feature in range(mean.size):
                    gap0 = x0[feature] - origin[feature]
                    gap1 = x1[feature] - origin[feature]
                    gap2 = x2[feature] - origin[feature]
                    gap3 = x3[feature] - origin[feature]
                    mean[feature] += gap0 + gap1 + gap2 + gap3
                    square[feature] += gap0 * gap0 + gap1 * gap1 + gap2 * gap2 + gap3 * gap3
            for feature in range(mean.size):
                shift = mean[feature] / count
                square[feature] -= shift * mean[feature]
                mean[feature] = origin[feature] + shift


@kernel
def _to_weights(counts: np.ndarray, squares: np.ndarray, offsets: np.ndarray) -> None:
    """Replace each fit's squared deviations by its weights, and write offset = ln(class size × Π weights)."""
    _, n_classes, width = squares.shape
    for split in range(len(counts)):
        values = squares[split]
        least = np.full(width, np.inf)
        total = np.zeros(width)
        n_varied = 0
        for code in range(n_classes):
            count = counts[split, code]
            if count > 1:
                n_varied += 1
                for feature in range(width):
                    variance = values[code, feature] = values[code, feature] / (count - 1)
                    least[feature] = variance if variance < least[feature] else least[feature]
                    total[feature] += variance
        for code in range(n_classes):
            count = counts[split, code]
            for feature in range(width):
                variance = values[code, feature] if count > 1 else total[feature] / n_varied
                is_kept = n_varied and least[feature] > _LEAST_VARIANCE
                values[code, feature] = 1 / math.sqrt(variance) if is_kept else 0.0
            offsets[split, code] = _log_product(count, values[code]) if count else ABSENT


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


@kernel
def _scores(X: np.ndarray, rows: np.ndarray, means: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the scores of the given rows by the classes."""
    scores = np.empty((rows.size, len(means)))
    part = np.empty(_CACHED_ROWS + 3)
    for start in range(0, rows.size, _CACHED_ROWS):
        some = rows[start : start + _CACHED_ROWS]
        for code in range(len(means)):
            _class_scores(X, some, means[code], weights[code], offsets[code], part)
            for i in range(some.size):
                scores[start + i, code] = part[i]
    return scores


@summing_kernel
def _class_scores(
    X: np.ndarray, rows: np.ndarray, mean: np.ndarray, weight: np.ndarray, offset: float, out: np.ndarray
) -> None:
    """Write offset − ½ Σ ((x − mean) × weight)² for the given rows. `out` needs three spare places.

    Four rows share each load of the class. Expanding the square would be quicker, but cancels.
    """
    last = rows.size - 1
    for i in range(0, rows.size, 4):
        row0 = rows[i]
        row1 = rows[min(i + 1, last)]
        row2 = rows[min(i + 2, last)]
        row3 = rows[min(i + 3, last)]
        sum0 = sum1 = sum2 = sum3 = 0.0
        for feature in range(mean.size):
            sum0 += ((X[row0, feature] - mean[feature]) * weight[feature]) ** 2
            sum1 += ((X[row1, feature] - mean[feature]) * weight[feature]) ** 2
            sum2 += ((X[row2, feature] - mean[feature]) * weight[feature]) ** 2
            sum3 += ((X[row3, feature] - mean[feature]) * weight[feature]) ** 2
        for k, total in enumerate((sum0, sum1, sum2, sum3)):
            out[i + k] = offset - 0.5 * (total if total < _FARTHEST else _FARTHEST)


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
