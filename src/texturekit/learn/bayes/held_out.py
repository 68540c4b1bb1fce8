"""Naive Bayes with each group left out in turn, without refitting, for all features or for subsets."""

from functools import cached_property
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit.learn.base import ABSENT, Training
from texturekit.learn.bayes.classifier import LEAST_VARIANCE

_MOST_TERMS = 2**29
_CHUNK = 256


class HeldOutBayes:
    """A row's score for a class is a sum of one term for each feature, so any subset is a partial sum."""

    def __init__(self, data: Training) -> None:
        self.data = data
        _, self._units = np.unique(data.groups, return_inverse=True)
        cells = data.y * (self._units.max() + 1) + self._units
        self._order = np.argsort(cells, kind="stable")
        shape = (data.n_classes, self._units.max() + 1)
        self._sizes = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        self._kept = self._sizes.sum(axis=1, keepdims=True) - self._sizes
        self._priors = np.where(self._kept > 0, np.log(np.maximum(self._kept, 1)), ABSENT).take(self._units, axis=1)

    def __getstate__(self) -> dict[str, Any]:  # a worker computes the terms sooner than it could receive them
        return {name: value for name, value in self.__dict__.items() if name != "_all_terms"}

    def predict(self) -> np.ndarray:
        scores = self._priors.copy()
        for feature in range(self.data.X.shape[1]):
            scores += self._terms(feature)
        return scores.argmax(axis=0)

    def best_of(self, subsets: np.ndarray, top: int, floor: int) -> np.ndarray:
        """How many rows each subset gets right. See `Scorer`."""
        correct = np.zeros(len(subsets), np.int64)
        _count_correct(self._all_terms, self._priors, self.data.y, subsets, correct)
        return correct

    def prepare(self, count: int, size: int) -> None:
        self._all_terms  # noqa: B018

    def probe(self, subsets: np.ndarray) -> float:
        some = subsets[: 1 + 2**17 // len(self.data.y)]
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
        """Log densities, classes by rows."""
        x, varied = self.data.X[:, feature], self._kept > 1
        means, squares = _moments_without_each(x[self._order], self._sizes)
        variances = np.where(varied, squares / np.maximum(self._kept - 1, 1), 0)
        usable = varied.any(axis=0) & ((variances > LEAST_VARIANCE) | ~varied).all(axis=0)
        borrowed = variances.sum(axis=0) / np.maximum(varied.sum(axis=0), 1)
        variances = np.where(usable, np.where(varied, variances, borrowed), 1).take(self._units, axis=1)
        with np.errstate(over="ignore"):
            distances = np.minimum((x - means.take(self._units, axis=1)) ** 2 / variances, 1e290)
        return -0.5 * (distances + np.log(variances)) * usable[self._units]


@kernel
def _moments_without_each(values: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean and squared deviations without each group; `values` are sorted by class, then group.

    The groups before and after are merged. Subtracting a group from the whole would cancel.
    """
    means, squares = np.zeros(sizes.shape), np.zeros(sizes.shape)
    position = 0
    for c in range(len(sizes)):
        count, mean, square = 0, 0.0, 0.0
        for group in range(sizes.shape[1]):
            means[c, group], squares[c, group] = mean, square
            for value in values[position + count : position + count + sizes[c, group]]:
                count, mean, square = _with_value(count, mean, square, value)
        position, before = position + count, count
        count, mean, square = 0, 0.0, 0.0
        for group in range(sizes.shape[1] - 1, -1, -1):
            before -= sizes[c, group]
            if count:
                gap, share = mean - means[c, group], count / (before + count)
                means[c, group] += gap * share
                squares[c, group] += square + gap * gap * before * share
            for value in values[position - count - sizes[c, group] : position - count]:
                count, mean, square = _with_value(count, mean, square, value)
    return means, squares


@kernel
def _with_value(count: int, mean: float, square: float, value: float) -> tuple[int, float, float]:
    moved = mean + (value - mean) / (count + 1)
    return count + 1, moved, square + (value - mean) * (value - moved)


@kernel
def _count_correct(
    terms: np.ndarray, priors: np.ndarray, y: np.ndarray, subsets: np.ndarray, correct: np.ndarray
) -> None:
    """A subset reuses the partial sums of the leading features that it shares with the one before."""
    size, n_classes = subsets.shape[1], len(priors)
    partial = np.empty((size, n_classes, _CHUNK))
    best, winner = np.empty(_CHUNK), np.empty(_CHUNK, np.int64)
    for start in range(0, y.size, _CHUNK):
        labels = y[start : start + _CHUNK]
        for c in range(n_classes):
            for i in range(labels.size):
                partial[0, c, i] = priors[c, start + i]
        for s in range(len(subsets)):
            shared = 0
            while s and shared < size - 1 and subsets[s, shared] == subsets[s - 1, shared]:
                shared += 1
            for depth in range(shared, size - 1):
                for c in range(n_classes):
                    term = terms[subsets[s, depth], c, start:]
                    for i in range(labels.size):
                        partial[depth + 1, c, i] = partial[depth, c, i] + term[i]
            for i in range(labels.size):
                best[i] = -np.inf
            for c in range(n_classes):
                term = terms[subsets[s, size - 1], c, start:]
                for i in range(labels.size):
                    score = partial[size - 1, c, i] + term[i]
                    winner[i] = c if score > best[i] else winner[i]
                    best[i] = score if score > best[i] else best[i]
            right = 0
            for i in range(labels.size):
                right += winner[i] == labels[i]
            correct[s] += right
