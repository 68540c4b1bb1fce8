"""Turn held-out scores into probabilities that come true as often as they say."""

import numpy as np

from texturekit.learn.base import softmax

_LEAST, _MOST = 0.1, 100.0
_UNCHECKED = 6.0  # the sharpness when no row could be held out
_LIFTS = (0.0, 0.15, 0.3)


def class_factors(scores: np.ndarray, y: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """What to multiply each class's scores by, before the softmax.

    A penalty shrinks a rare class's scores most, so they are lifted by the power of its size that does best.
    """
    if not len(y):
        return np.full(len(class_sizes), _UNCHECKED)
    lifts = [(class_sizes / class_sizes.max()) ** -power for power in _LIFTS]
    lift = min(lifts, key=lambda lift: log_losses(scores * lift, y).sum())
    return lift * _sharpness(scores * lift, y)


def _sharpness(scores: np.ndarray, y: np.ndarray) -> float:
    """The factor on `scores` whose softmax has the least log loss.

    Targets are softened by one imagined mistake, so a few rows without a mistake cannot claim certainty.
    """
    doubt = 1 / (len(y) + 2)
    wanted = (1 - doubt) * scores[np.arange(len(y)), y].sum() + doubt * scores.mean(axis=1).sum()
    low, high = _LEAST, _MOST
    for _ in range(12):  # the loss is convex, so bisect on the sign of its slope
        middle = (low * high) ** 0.5
        if np.vdot(softmax(middle * scores), scores) < wanted:
            low = middle
        else:
            high = middle
    return (low * high) ** 0.5


def log_losses(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's log loss after calibration."""
    if not len(y):
        return np.empty(0)
    return -np.log(softmax(_sharpness(scores, y) * scores)[np.arange(len(y)), y] + 1e-300)
