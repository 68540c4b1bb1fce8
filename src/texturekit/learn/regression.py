"""Predict a number, with a 90 % interval, by kernel ridge regression that tunes itself.

`TargetScale` transforms a skewed target before the fit, and `Calibration` corrects a bend in the predictions after it.
The interval is conformal: its width is a quantile of the held-out residuals.

References
----------
Barber, Candès, Ramdas and Tibshirani (2021). Predictive inference with the jackknife+. Annals of Statistics 49(1).
The interval here is their plain jackknife.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit.learn.base import Arrays, Training, array
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.fitting import fit_ridge, predict_ridge
from texturekit.learn.pipeline import Imputer
from texturekit.learn.splits import hold_out

CURVES = ("linear", "square root", "logarithmic")
_LINEAR, _ROOT, _LOGARITHMIC = range(len(CURVES))

_LEAST_UNIT = 1e-12  # of the farthest value, so that no ratio overflows
_LARGEST_EXPONENT = 200.0  # sinh(200), times any target that we accept, is still finite
_UNBOUNDED = np.finfo(np.float64).max  # a model file holds no infinity

_KNOT_COUNTS = (5, 6, 7, 9, 12)  # the mean of several piecewise linear fits depends less on where the knots fall
_PRIOR_ROWS = 1.0  # an imagined row at each knot that needs no shift, so that a lone extreme one does not set it
_STRENGTHS = (0.0, 0.5, 1.0)  # the share of the shifts that is applied
_FOLDS = 5
_LEAST_GROUPS = 50  # with fewer, a bend cannot be told from chance

COVERAGE = 0.9
_LEAST_RESIDUALS = 9  # the largest of nine residuals exceeds a tenth one nine times in ten
# Tuning chose the settings that gave these very residuals, so n of them are too small by about this many parts in n.
_OPTIMISM = 2.0
_LARGEST_TARGET = 1e100  # squared errors must stay finite
_REACH = 0.5  # how far a prediction may pass the training targets, as a share of their span on the fitted scale


@dataclass(frozen=True, eq=False)
class TargetScale(Arrays):
    """The scale on which a target is fitted: (curve(u) − mean) / spread, where u = (target − origin) / unit.

    Sizes and concentrations are skewed, and a few large values would dominate a least-squares fit. So the curve is u,
    sign(u) √|u| or asinh(u). The last is the logarithm for large values, but also takes zero and negative ones.
    `limits` keeps the predictions from a sign that no target had.
    """

    curve: np.ndarray = array(dtype=np.int64, below="curves")
    origin: np.ndarray = array()
    unit: np.ndarray = array(low=0)
    mean: np.ndarray = array()
    spread: np.ndarray = array(low=0)
    limits: np.ndarray = array("ends")

    @classmethod
    def fit(cls, targets: np.ndarray, curve: int, origin: float, linear_share: float = 0.0) -> Self:
        """Fit one curve. The logarithm is about linear among the `linear_share` of the targets nearest `origin`."""
        offsets = np.abs(targets[targets != origin] - origin)
        unit = max(np.quantile(offsets, linear_share), _LEAST_UNIT * offsets.max()) if len(offsets) else 1.0
        lowest = 0.0 if targets.min() >= 0 else -_UNBOUNDED
        highest = 0.0 if targets.max() <= 0 else _UNBOUNDED
        unstandardised = cls(*map(np.array, (curve, origin, unit, 0.0, 1.0, [lowest, highest])))
        curved = unstandardised.forward(targets)
        return replace(unstandardised, mean=np.array(curved.mean()), spread=np.array(curved.std() or 1.0))

    def forward(self, targets: np.ndarray) -> np.ndarray:
        values = (targets - self.origin) / self.unit
        if self.curve == _ROOT:
            values = np.sign(values) * np.sqrt(np.abs(values))
        elif self.curve == _LOGARITHMIC:
            values = np.arcsinh(values)
        return (values - self.mean) / self.spread

    def inverse(self, fitted: np.ndarray) -> np.ndarray:
        values = fitted * self.spread + self.mean
        if self.curve == _ROOT:
            values = values * np.abs(values)
        elif self.curve == _LOGARITHMIC:
            values = np.sinh(values.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        return (self.origin + self.unit * values).clip(*self.limits)


def candidate_scales(targets: np.ndarray) -> list[TargetScale]:
    """Return the linear scale, and then curves that shorten a long tail."""
    median = float(np.median(targets))
    lowest = float(targets.min())
    highest = float(targets.max())
    short_end = lowest if targets.mean() >= median else highest
    scales = [
        TargetScale.fit(targets, _LINEAR, median),
        TargetScale.fit(targets, _ROOT, short_end),
        TargetScale.fit(targets, _LOGARITHMIC, short_end, linear_share=0.1),
    ]
    if lowest > 0 or highest < 0:  # the errors of a size grow with the size itself
        scales.append(TargetScale.fit(targets, _ROOT, 0.0))
        scales.append(TargetScale.fit(targets, _LOGARITHMIC, 0.0))
    else:  # a difference can have a long tail on both sides
        scales.append(TargetScale.fit(targets, _LOGARITHMIC, median, linear_share=0.5))
    return scales


@dataclass(frozen=True, eq=False)
class Calibration(Arrays):
    """A rising, piecewise linear correction. A prediction at one of `knots` gains that knot's shift.

    A ridge fit pulls extreme values towards the middle, and follows noise where the features cannot tell values apart.
    Both bend the trend of the true values against the held-out predictions, and this straightens it.
    """

    knots: np.ndarray = array("knots")
    shifts: np.ndarray = array("knots")

    @classmethod
    def fit(cls, predictions: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the calibration, and each row's residual under one that did not see its group.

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
    """Return the knots and shifts of the mean of several piecewise linear fits."""
    ordered = np.sort(predictions)
    lines = []
    for count in _KNOT_COUNTS:
        quantiles = np.unique(ordered[np.linspace(0, len(ordered) - 1, count).astype(int)])
        lines.append((quantiles, _shifts(quantiles, predictions, errors)))
    knots = np.unique(np.concatenate([quantiles for quantiles, _ in lines]))
    return knots, np.mean([np.interp(knots, *line) for line in lines], axis=0)


def _shifts(knots: np.ndarray, predictions: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Fit a piecewise linear function to the errors by least squares, and make the corrected predictions rise."""
    identity = np.eye(len(knots))
    weights = np.array([np.interp(predictions, knots, unit) for unit in identity])  # of each row on each knot
    values = knots + np.linalg.solve(weights @ weights.T + _PRIOR_ROWS * identity, weights @ errors)
    rising_from_below = np.maximum.accumulate(values)
    rising_from_above = np.minimum.accumulate(values[::-1])[::-1]
    return (rising_from_below + rising_from_above) / 2 - knots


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
    """The fitted steps that take a row of features to a number and its interval."""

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
            bounded = predictions.clip(*ranges.T)
            estimates = np.array([scale.inverse(column) for scale, column in zip(scales, bounded.T, strict=True)])
            return np.abs(estimates - truth) / typical_error

        def least_errors(predictions: np.ndarray, fitted_targets: np.ndarray) -> np.ndarray:
            return min(errors_by_scale(predictions, fitted_targets), key=np.sum)

        with serial_libraries:
            fit = fit_ridge(replace(training, X=imputer.apply(training.X)), fitted, least_errors)
        held_out = fit.held_out.clip(*ranges.T)
        rows, held_out = training.pool_tiles(np.flatnonzero(fit.scored), held_out)
        truth = training.y[rows]
        groups = hold_out(training).groups[rows]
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
        """Return each row's prediction on the target's scale, where those of an image's tiles can be averaged."""
        ridge = self.ridge
        with serial_libraries:
            predictions = predict_ridge(ridge, ridge.centres, ridge.coefficients[:, None], self.imputer.apply(X))
        return predictions[:, 0].clip(*ridge.fitted_range)

    def estimates(self, fitted: np.ndarray) -> Estimates:
        return _estimates(self.scale, self.calibration.apply(fitted), float(self.ridge.margin))


def _check_targets(training: Training) -> None:
    if len(training.item_rows) < 2:
        raise InputError("there is only 1 sample to learn from; give images that span the target's range")
    if np.abs(training.y).max() > _LARGEST_TARGET:
        raise InputError(f"a target is beyond ±{_LARGEST_TARGET:g}; drop the rows that have no true value")


def _range_with_reach(fitted: np.ndarray) -> tuple[float, float]:
    """Return bounds for the predictions, as undoing a logarithm turns a small overshoot into an absurd number."""
    reach = _REACH * np.ptp(fitted)
    return fitted.min() - reach, fitted.max() + reach


def _margin(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Return the conformal quantile of the absolute residuals: that at 0.9 (n + 1) / n, for n independent ones.

    Fewer than nine do not reach that far, so their largest is widened in proportion.
    """
    count = _independent_count(residuals, groups)
    sizes = np.abs(residuals)
    sizes *= 1 + _OPTIMISM / count
    if count <= _LEAST_RESIDUALS:
        return float(sizes.max()) * _LEAST_RESIDUALS / count
    return float(np.quantile(sizes, COVERAGE * (count + 1) / count, method="inverted_cdf"))


def _independent_count(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Return the effective sample size, n Σ r² / Σ (a group's Σ r)². A group of equal residuals counts as one."""
    group_sums = np.bincount(groups, residuals)
    if not group_sums.any():
        return len(residuals)
    effective = len(residuals) * (residuals @ residuals) / (group_sums @ group_sums)
    return float(np.clip(effective, len(np.unique(groups)), len(residuals)))


def _estimates(scale: TargetScale, fitted: np.ndarray, margin: float) -> Estimates:
    return Estimates(scale.inverse(fitted), scale.inverse(fitted - margin), scale.inverse(fitted + margin))


def _pinball_loss(scale: TargetScale, fitted: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> float:
    """Return the quantile loss of the prediction and its interval, as the quantiles q = 0.5, 0.05 and 0.95.

    Each costs max(q e, (q − 1) e), where e = truth − estimate.
    """
    tail = (1 - COVERAGE) / 2
    quantiles = np.array([[0.5], [tail], [1 - tail]])
    margin = _margin(scale.forward(truth) - fitted, groups)
    errors = truth - np.array(_estimates(scale, fitted, margin))
    return float(np.maximum(quantiles * errors, (quantiles - 1) * errors).sum())
