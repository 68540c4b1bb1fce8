"""Kernel ridge classification that tunes and calibrates itself on its training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.fitting import MAX_CENTRES, fit_ridge, predict_ridge

MAX_CLASSES = MAX_CENTRES  # a class without a centre of its own would seldom be predicted

_LEAST_SHARPNESS = 0.1  # scores run from about 0 to 1, so this gives nearly equal probabilities
_MOST_SHARPNESS = 100.0  # and this gives certainty
_UNCHECKED_SHARPNESS = 6.0  # for when no row could be held out
_BISECTIONS = 12  # they leave an error of 0.1 %
_RARITY_POWERS = (0.0, 0.15, 0.3)


@dataclass(frozen=True, eq=False)
class KernelRidge(Embedding, Classifier):
    """Least squares on one-hot classes with a Matérn 3/2 kernel, and a softmax fitted to held-out scores."""

    centres: np.ndarray = array("centres", "features", dtype=np.float32)
    coefficients: np.ndarray = array("centres", "classes")
    offsets: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        if training.n_classes > MAX_CLASSES:
            raise InputError(
                f"there are {training.n_classes:,} classes, and the kernel classifier takes at most {MAX_CLASSES:,}; "
                "use --classifier nearest"
            )
        present, y = np.unique(training.y, return_inverse=True)
        one_hot = y[:, None] == np.arange(len(present))
        fit = fit_ridge(training, one_hot, _log_losses)
        coefficients = np.zeros((len(fit.centres), training.n_classes))
        coefficients[:, present] = fit.coefficients * class_factors(fit.held_out, y[fit.scored], np.bincount(y))
        offsets = np.full(training.n_classes, ABSENT)
        offsets[present] = 0
        return cls(**fit.embedding.arrays(), centres=fit.centres, coefficients=coefficients, offsets=offsets)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return predict_ridge(self, self.centres, self.coefficients, X, lambda scores: softmax(scores + self.offsets))


def _log_losses(scores: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    return log_losses(scores, one_hot.argmax(axis=1))


def class_factors(scores: np.ndarray, y: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """What to multiply each class's scores by, before the softmax.

    A penalty shrinks a rare class's scores most, so they are raised by the power of its rarity that does best.
    """
    if not len(y):
        return np.full(len(class_sizes), _UNCHECKED_SHARPNESS)
    rarity = class_sizes.max() / class_sizes
    candidates = [rarity**power for power in _RARITY_POWERS]
    factors = min(candidates, key=lambda factors: log_losses(scores * factors, y).sum())
    return factors * _sharpness(_below_best(scores * factors), y)


def log_losses(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's log loss after calibration: log Σ exp(s score) - s score[y], at the best sharpness s."""
    if not len(y):
        return np.empty(0)
    logits = _below_best(scores)
    logits *= _sharpness(logits, y)
    return np.log(np.exp(logits).sum(axis=1, dtype=np.float64)) - logits[np.arange(len(y)), y]


def _below_best(scores: np.ndarray) -> np.ndarray:
    """Scores less their row's greatest, so that `exp` cannot overflow; in float32, whose `exp` is vectorised."""
    return (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)


def _sharpness(scores: np.ndarray, y: np.ndarray) -> float:
    """The factor on `scores`, none of them above 0, whose softmax has the least log loss.

    The loss is convex, and least where the score that the softmax expects equals that of the true classes.
    These are softened by one imagined mistake, so a few rows without a mistake cannot claim certainty.
    """
    doubt = 1 / (len(y) + 2)
    true_score = scores[np.arange(len(y)), y].sum()
    wanted = (1 - doubt) * true_score + doubt * scores.sum() / scores.shape[1]
    low = _LEAST_SHARPNESS
    high = _MOST_SHARPNESS
    for _ in range(_BISECTIONS):
        middle = (low * high) ** 0.5
        weights = np.exp(middle * scores)
        expected = np.einsum("ij,ij->i", weights, scores) / np.einsum("ij->i", weights)
        if expected.sum() < wanted:
            low = middle
        else:
            high = middle
    return (low * high) ** 0.5
