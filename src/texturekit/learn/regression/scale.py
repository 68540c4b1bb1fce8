"""The scale on which a target is fitted.

Sizes and concentrations are skewed: a few large values would rule a least-squares fit, and their errors are larger
too. On a square-root or logarithmic scale the errors are alike, and the fit aims near the median.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from texturekit.learn.base import Arrays, array

CURVES = ("linear", "square root", "logarithmic")
_LINEAR, _ROOT, _LOGARITHMIC = range(len(CURVES))

_LEAST_UNIT = 1e-12  # of the farthest value, so that no ratio overflows
_LARGEST_EXPONENT = 200.0  # sinh(200), times any target that we accept, is still finite
_UNBOUNDED = np.finfo(np.float64).max  # a model file holds no infinity


@dataclass(frozen=True, eq=False)
class TargetScale(Arrays):
    """fitted = (curve(u) − mean) / spread, where u = (target − origin) / unit.

    The curve is u, sign(u) √|u| or asinh(u). The last is the logarithm for large values, and unlike it takes zero
    and negative ones. Targets that were never negative, or never positive, stay so: that is `limits`.
    """

    curve: np.ndarray = array(dtype=np.int64, below="curves")
    origin: np.ndarray = array()
    unit: np.ndarray = array(low=0)
    mean: np.ndarray = array()
    spread: np.ndarray = array(low=0)
    limits: np.ndarray = array("ends")

    @classmethod
    def fit(cls, targets: np.ndarray, curve: int, origin: float, linear_share: float = 0.0) -> Self:
        """The logarithmic curve is about linear among the `linear_share` of the targets that lie nearest `origin`."""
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
    """The linear scale first; then curves that shorten a long tail."""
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
