"""Straightening the trend of the true values against their held-out predictions.

A ridge fit pulls extreme values towards the middle, and follows noise where the features cannot tell values apart.
Both show as a bend in that trend, which a rising broken line undoes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit.learn.base import Arrays, array

_KNOT_COUNTS = (5, 6, 7, 9, 12)  # the mean of several broken lines depends less on where the knots happen to fall
_PRIOR_ROWS = 1.0  # an imagined row at each knot that needs no shift, so that a lone extreme one does not set it
_STRENGTHS = (0.0, 0.5, 1.0)  # the share of the shifts that is applied
_FOLDS = 5
_LEAST_GROUPS = 50  # with fewer, a bend cannot be told from chance


@dataclass(frozen=True, eq=False)
class Calibration(Arrays):
    """A prediction at one of `knots` gains that knot's shift. Between them, the shift is interpolated."""

    knots: np.ndarray = array("knots")
    shifts: np.ndarray = array("knots")

    @classmethod
    def fit(cls, predictions: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> tuple[Self, np.ndarray]:
        """The calibration, and each row's residual under one that did not see its group.

        It shifts nothing unless that lowers those residuals.
        """
        errors = truth - predictions
        codes = np.unique(groups, return_inverse=True)[1]
        if codes.max() + 1 < _LEAST_GROUPS:
            return cls(np.zeros(1), np.zeros(1)), errors
        held_out_shifts = np.empty(len(errors))
        for fold in range(_FOLDS):
            held = codes % _FOLDS == fold
            held_out_shifts[held] = np.interp(predictions[held], *_mean_line(predictions[~held], errors[~held]))
        strength = min(_STRENGTHS, key=lambda share: np.abs(errors - share * held_out_shifts).sum())
        knots, shifts = _mean_line(predictions, errors)
        return cls(knots, strength * shifts), errors - strength * held_out_shifts

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        return predictions + np.interp(predictions, self.knots, self.shifts)


def _mean_line(predictions: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(predictions)
    lines = []
    for count in _KNOT_COUNTS:
        quantiles = np.unique(ordered[np.linspace(0, len(ordered) - 1, count).astype(int)])
        lines.append((quantiles, _shifts(quantiles, predictions, errors)))
    knots = np.unique(np.concatenate([quantiles for quantiles, _ in lines]))
    return knots, np.mean([np.interp(knots, *line) for line in lines], axis=0)


def _shifts(knots: np.ndarray, predictions: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The least-squares broken line through the errors, evened out so that a larger prediction never ends smaller."""
    identity = np.eye(len(knots))
    weights = np.array([np.interp(predictions, knots, unit) for unit in identity])  # of each row on each knot
    values = knots + np.linalg.solve(weights @ weights.T + _PRIOR_ROWS * identity, weights @ errors)
    rising_from_below = np.maximum.accumulate(values)
    rising_from_above = np.minimum.accumulate(values[::-1])[::-1]
    return (rising_from_below + rising_from_above) / 2 - knots
