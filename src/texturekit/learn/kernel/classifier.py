"""The default classifier: kernel ridge regression on one-hot classes, calibrated by temperature scaling.

References
----------
Rifkin and Klautau (2004). In defense of one-vs-all classification. Journal of Machine Learning Research 5.
Guo, Pleiss, Sun and Weinberger (2017). On calibration of modern neural networks. ICML.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.fitting import fit_ridge, predict_ridge

_LEAST_INVERSE_TEMPERATURE = 0.1  # scores run from about 0 to 1, so this gives nearly equal probabilities
_MOST_INVERSE_TEMPERATURE = 100.0  # and this gives certainty
_UNCHECKED_INVERSE_TEMPERATURE = 6.0  # for when no row could be held out
_BISECTIONS = 12  # they leave an error of 0.1 %
_RARITY_POWERS = (0.0, 0.15, 0.3)  # from no help for rare classes to twice the score for one ten times rarer


@dataclass(frozen=True, eq=False)
class KernelRidge(Embedding, Classifier):
    """Least squares on one-hot classes with a Matérn 3/2 kernel, and a softmax fitted to held-out scores."""

    centres: np.ndarray = array("centres", "features", dtype=np.float32)
    coefficients: np.ndarray = array("centres", "classes")
    offsets: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        present, y = np.unique(training.y, return_inverse=True)
        one_hot = y[:, None] == np.arange(len(present))
        fit = fit_ridge(training, one_hot, lambda scores, targets: _log_losses(scores, targets.argmax(axis=1)))
        coefficients = np.zeros((len(fit.centres), training.n_classes))
        coefficients[:, present] = fit.coefficients * _class_factors(fit.held_out, y[fit.scored], np.bincount(y))
        offsets = np.full(training.n_classes, ABSENT)
        offsets[present] = 0
        return cls(**fit.embedding.arrays(), centres=fit.centres, coefficients=coefficients, offsets=offsets)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return predict_ridge(self, self.centres, self.coefficients, X, lambda scores: softmax(scores + self.offsets))


def _class_factors(scores: np.ndarray, y: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Return the factor on each class's scores before the softmax, fitted to held-out `scores`.

    The ridge penalty shrinks a rare class's scores most, so they are multiplied by the best power of its rarity.
    """
    if not len(y):
        return np.full(len(class_sizes), _UNCHECKED_INVERSE_TEMPERATURE)
    rarity = class_sizes.max() / class_sizes
    candidates = [rarity**power for power in _RARITY_POWERS]
    factors = min(candidates, key=lambda factors: _log_losses(scores * factors, y).sum())
    return factors * _inverse_temperature(_below_best(scores * factors), y)


def _log_losses(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each row's log loss, log Σ exp(s score) - s score[y], at the best inverse temperature s."""
    if not len(y):
        return np.empty(0)
    logits = _below_best(scores)
    logits *= _inverse_temperature(logits, y)
    return np.log(np.exp(logits).sum(axis=1, dtype=np.float64)) - logits[np.arange(len(y)), y]


def _below_best(scores: np.ndarray) -> np.ndarray:
    """Subtract each row's greatest score, so that `exp` cannot overflow. Return float32, whose `exp` is vectorised."""
    return (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)


def _inverse_temperature(scores: np.ndarray, y: np.ndarray) -> float:
    """Find by bisection the factor on `scores`, none of them above 0, whose softmax has the least log loss.

    The loss is convex, and least where the score that the softmax expects equals that of the true classes.
    The labels are smoothed by one imagined mistake, so that a few rows without a mistake cannot claim certainty.
    """
    doubt = 1 / (len(y) + 2)
    true_score = scores[np.arange(len(y)), y].sum()
    wanted = (1 - doubt) * true_score + doubt * scores.sum() / scores.shape[1]
    low = _LEAST_INVERSE_TEMPERATURE
    high = _MOST_INVERSE_TEMPERATURE
    for _ in range(_BISECTIONS):
        middle = (low * high) ** 0.5
        weights = np.exp(middle * scores)
        expected = np.einsum("ij,ij->i", weights, scores) / np.einsum("ij->i", weights)
        if expected.sum() < wanted:
            low = middle
        else:
            high = middle
    return (low * high) ** 0.5
