"""Kernel ridge regression that tunes itself, with an interval from its held-out residuals."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit.learn.base import Training, array
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.fitting import fit_ridge, predict_ridge
from texturekit.learn.kernel.holdout import hold_out
from texturekit.learn.pipeline import Imputer
from texturekit.learn.regression.calibration import Calibration
from texturekit.learn.regression.scale import TargetScale, candidate_scales

COVERAGE = 0.9
_LEAST_RESIDUALS = 9  # the largest of nine residuals exceeds a tenth one nine times in ten
# Tuning chose the settings that gave these very residuals, so n of them are too small by about this many parts in n.
_OPTIMISM = 2.0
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
    calibration: Calibration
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
        rows, held_out = pool_tiles(training, np.flatnonzero(fit.scored), held_out)
        truth = training.y[rows]
        groups = hold_out(training).units[rows]
        losses = [_pinball_loss(scale, column, truth, groups) for scale, column in zip(scales, held_out.T, strict=True)]
        best = int(np.argmin(losses))
        calibration, residuals = Calibration.fit(held_out[:, best], scales[best].forward(truth), groups)
        ridge = NumberRidge(
            **fit.embedding.arrays(),
            centres=fit.centres,
            coefficients=fit.coefficients[:, best].copy(),
            fitted_range=ranges[best],
            margin=np.array(_margin(residuals, groups)),
        )
        return cls(imputer, ridge, calibration, scales[best])

    def fitted(self, X: np.ndarray) -> np.ndarray:
        """Each row's prediction on the target's scale, where those of an image's tiles can be averaged."""
        ridge = self.ridge
        with serial_libraries:
            predictions = predict_ridge(ridge, ridge.centres, ridge.coefficients[:, None], self.imputer.apply(X))
        return predictions[:, 0].clip(*ridge.fitted_range)

    def estimates(self, fitted: np.ndarray) -> Estimates:
        return _estimates(self.scale, self.calibration.apply(fitted), float(self.ridge.margin))


def pool_tiles(training: Training, rows: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of `rows` for each image, and the mean over its tiles of `fitted`, which has a row for each of `rows`."""
    if training.items is None:
        return rows, fitted
    _, firsts, codes, counts = np.unique_all(training.items[rows])
    totals = np.zeros((len(firsts), fitted.shape[1]))
    np.add.at(totals, codes, fitted)
    return rows[firsts], totals / counts[:, None]


def _check_targets(training: Training) -> None:
    if len(training.item_rows) < 2:
        raise InputError("there is only 1 sample to learn from; give images that span the target's range")
    if np.abs(training.y).max() > _LARGEST_TARGET:
        raise InputError(f"a target is beyond ±{_LARGEST_TARGET:g}; drop the rows that have no true value")


def _range_with_reach(fitted: np.ndarray) -> tuple[float, float]:
    """Undoing a logarithm would turn a modest overshoot into an absurd number."""
    reach = _REACH * np.ptp(fitted)
    return fitted.min() - reach, fitted.max() + reach


def _margin(residuals: np.ndarray, groups: np.ndarray) -> float:
    """The conformal quantile of the absolute residuals: the one at 0.9 (n + 1) / n, for n independent ones.

    Fewer than nine do not reach that far, so their largest is widened in proportion.
    """
    count = _independent_count(residuals, groups)
    sizes = np.abs(residuals)
    sizes *= 1 + _OPTIMISM / count
    if count <= _LEAST_RESIDUALS:
        return float(sizes.max()) * _LEAST_RESIDUALS / count
    return float(np.quantile(sizes, COVERAGE * (count + 1) / count, method="inverted_cdf"))


def _independent_count(residuals: np.ndarray, groups: np.ndarray) -> float:
    """The effective sample size, n Σ r² / Σ (a group's Σ r)². A group whose residuals are all alike counts as one."""
    group_sums = np.bincount(groups, residuals)
    if not group_sums.any():
        return len(residuals)
    effective = len(residuals) * (residuals @ residuals) / (group_sums @ group_sums)
    return float(np.clip(effective, len(np.unique(groups)), len(residuals)))


def _estimates(scale: TargetScale, fitted: np.ndarray, margin: float) -> Estimates:
    return Estimates(scale.inverse(fitted), scale.inverse(fitted - margin), scale.inverse(fitted + margin))


def _pinball_loss(scale: TargetScale, fitted: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> float:
    """Judges the prediction and its interval together, as the quantiles q = 0.5, 0.05 and 0.95 of the truth.

    Each costs max(q e, (q − 1) e), where e = truth − estimate.
    """
    tail = (1 - COVERAGE) / 2
    quantiles = np.array([[0.5], [tail], [1 - tail]])
    margin = _margin(scale.forward(truth) - fitted, groups)
    errors = truth - np.array(_estimates(scale, fitted, margin))
    return float(np.maximum(quantiles * errors, (quantiles - 1) * errors).sum())
