"""Kernel ridge regression that tunes itself, with an interval from its held-out residuals."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit.learn.base import Training, array
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.fitting import fit_ridge, predict_ridge
from texturekit.learn.pipeline import Imputer
from texturekit.learn.regression.scale import TargetScale, candidate_scales

COVERAGE = 0.9
_LEAST_RESIDUALS = 9  # the largest of nine residuals exceeds a tenth one nine times in ten
_LARGEST_TARGET = 1e100  # squared errors must stay finite
_REACH = 0.5  # how far a prediction may pass the training targets, as a share of their span on the fitted scale


class Estimates(NamedTuple):
    """In the target's own units. `low` and `high` bound the 90 % interval."""

    prediction: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class NumberRidge(Embedding):
    """The fit, on the target's scale. `fitted_range` bounds its predictions, and `margin` is half an interval."""

    centres: np.ndarray = array("centres", "features", dtype=np.float32)
    coefficients: np.ndarray = array("centres")
    fitted_range: np.ndarray = array("ends")
    margin: np.ndarray = array(low=0)


@dataclass(frozen=True)
class Regressor:
    imputer: Imputer
    ridge: NumberRidge
    scale: TargetScale

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Fit every candidate scale at once, and keep the one whose held-out estimates are best."""
        _check_targets(training)
        imputer = Imputer.fit(training.X)
        scales = candidate_scales(training.y)
        fitted = np.column_stack([scale.forward(training.y) for scale in scales])
        ranges = np.array([_range_with_reach(column) for column in fitted.T])
        typical_error = np.abs(training.y - np.median(training.y)).mean() or 1.0

        def errors_by_scale(predictions: np.ndarray, fitted_targets: np.ndarray) -> np.ndarray:
            truth = scales[0].inverse(fitted_targets[:, 0])
            bounded = predictions.clip(ranges[:, 0], ranges[:, 1])
            estimates = np.array([scale.inverse(column) for scale, column in zip(scales, bounded.T, strict=True)])
            return np.abs(estimates - truth) / typical_error

        def least_errors(predictions: np.ndarray, fitted_targets: np.ndarray) -> np.ndarray:
            return min(errors_by_scale(predictions, fitted_targets), key=np.sum)

        with serial_libraries:
            fit = fit_ridge(replace(training, X=imputer.apply(training.X)), fitted, least_errors)
        held_out = fit.held_out.clip(ranges[:, 0], ranges[:, 1])
        truth = training.y[fit.scored]
        if training.items is not None:  # an image's answer is the mean over its tiles
            held_out = np.column_stack([mean_by_item(column, training.items[fit.scored]) for column in held_out.T])
            truth = mean_by_item(truth, training.items[fit.scored])
        margins = []
        losses = []
        for scale, column in zip(scales, held_out.T, strict=True):
            margins.append(_margin(scale.forward(truth) - column))
            losses.append(_pinball_loss(_estimates(scale, column, margins[-1]), truth))
        best = int(np.argmin(losses))
        ridge = NumberRidge(
            **fit.embedding.arrays(),
            centres=fit.centres,
            coefficients=fit.coefficients[:, best].copy(),
            fitted_range=ranges[best],
            margin=np.array(margins[best]),
        )
        return cls(imputer, ridge, scales[best])

    def fitted(self, X: np.ndarray) -> np.ndarray:
        """Each row's prediction on the target's scale, where those of an image's tiles can be averaged."""
        ridge = self.ridge
        with serial_libraries:
            predictions = predict_ridge(ridge, ridge.centres, ridge.coefficients[:, None], self.imputer.apply(X))
        return predictions[:, 0].clip(*ridge.fitted_range)

    def estimates(self, fitted: np.ndarray) -> Estimates:
        return _estimates(self.scale, fitted, float(self.ridge.margin))


def mean_by_item(values: np.ndarray, items: np.ndarray) -> np.ndarray:
    """In the order of the items' numbers."""
    codes = np.unique(items, return_inverse=True)[1]
    return np.bincount(codes, values) / np.bincount(codes)


def _check_targets(training: Training) -> None:
    if len(training.y if training.items is None else np.unique(training.items)) < 2:
        raise InputError("there is only 1 sample to learn from; give images that span the target's range")
    if np.abs(training.y).max() > _LARGEST_TARGET:
        raise InputError(f"a target is beyond ±{_LARGEST_TARGET:g}; drop the rows that have no true value")


def _range_with_reach(fitted: np.ndarray) -> tuple[float, float]:
    """Undoing a logarithm would turn a modest overshoot into an absurd number."""
    reach = _REACH * np.ptp(fitted)
    return fitted.min() - reach, fitted.max() + reach


def _margin(residuals: np.ndarray) -> float:
    """The conformal quantile: the ⌈0.9 (n + 1)⌉-th smallest of the n absolute residuals.

    Fewer than nine do not reach that far, so their largest is widened in proportion.
    """
    sizes = np.sort(np.abs(residuals))
    if len(sizes) < _LEAST_RESIDUALS:
        return float(sizes[-1]) * _LEAST_RESIDUALS / len(sizes)
    return float(sizes[ceil(COVERAGE * (len(sizes) + 1)) - 1])


def _estimates(scale: TargetScale, fitted: np.ndarray, margin: float) -> Estimates:
    return Estimates(scale.inverse(fitted), scale.inverse(fitted - margin), scale.inverse(fitted + margin))


def _pinball_loss(estimates: Estimates, truth: np.ndarray) -> float:
    """Judges the prediction and its interval together, as the quantiles q = 0.5, 0.05 and 0.95 of the truth.

    Each costs max(q e, (q − 1) e), where e = truth − estimate.
    """
    tail = (1 - COVERAGE) / 2
    quantiles = np.array([[0.5], [tail], [1 - tail]])
    errors = truth - np.array(estimates)
    return float(np.maximum(quantiles * errors, (quantiles - 1) * errors).sum())
