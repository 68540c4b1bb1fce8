"""Flag rows that are out of distribution: unlike any training row. Users see this flag as `unfamiliar`.

The measure is a regularised Mahalanobis distance to the nearest landmark, over the local spacing there. A landmark
lies between a training row and the mean of its class. The limit is conformal, with each group held out in turn.

References
----------
Lee, Lee, Lee and Shin (2018). A simple unified framework for detecting out-of-distribution samples and adversarial
attacks. NeurIPS.
Vovk, Gammerman and Shafer (2005). Algorithmic Learning in a Random World. Springer.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from texturekit.learn.base import Training, array, inverse_spread, row_blocks, sample_rows
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.pca import principal_axes
from texturekit.learn.splits import hold_out, strata_of

MAX_LANDMARKS = 1000
_FALSE_ALARMS = 0.03  # low enough that a model's own rate, which varies by chance, seldom passes 5 %
_OPTIMISM = 2  # over the number of groups, this is about how much nearer a training row looks than a new one
_MOST_OPTIMISM = 0.08  # more would hide most foreign images from a model of a few groups
_DOMINANT_SHARE = 2 / 3  # of a class. Neither of two groups of about one size has so much

_SPACE_ROWS = 200  # enough for the columns' weights and the leading axes
_LINEAR_RANGE = 10  # standard deviations. Only beyond them is a value squashed, as far values are the evidence
_PRIOR_GROUPS = 20  # imagined groups that show no class, so that a handful of real ones cannot favour a column
# More axes, or stronger damping, would fit the training rows' own noise, and new rows would then look strange.
_DAMPED_AXES = 12
_DAMPING_PER_GROUP = 1 / 8

# A row that predicts its neighbour with the first slope, or less, gives way to its class's mean. From the second
# slope on, it is a landmark as it is.
_SLOPES = (0.25, 0.85)

_NEIGHBOURS = 5  # a row's spacing is its mean distance to this many, and to itself
_LEAST_SPACING = 1e-3  # of the typical distance, for rows that repeat
# A spacing is cut at `_MOST_SPACING` times its class's median, and then gains `_ADDED_SPACING` times that median.
# So neither a stray row nor a tight clump gets a ball far from the usual size.
_MOST_SPACING = 2
_ADDED_SPACING = 0.2


@dataclass(frozen=True, eq=False)
class Novelty(Embedding):
    """Balls around landmarks, wider where rows are sparse. A row outside them all is out of distribution."""

    landmarks: np.ndarray = array("landmarks", "features", dtype=np.float32)
    radii: np.ndarray = array("landmarks", low=0)

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Grow the balls until they cover all but `_FALSE_ALARMS` of the rows, each without its own group."""
        if training.zoomed is not None:
            training = training.take(training.scored)
        sample = training.take(sample_rows(strata_of(training), MAX_LANDMARKS, training.seed))
        strata = strata_of(sample)
        groups, scored = hold_out(_without_dominant_groups(sample, strata))
        same_group = groups[:, None] == groups

        space = _mahalanobis_space(sample.X, strata, groups, sample.seed)
        rows = space.embed(sample.X)
        squares = _squared_distances(rows, rows)
        residuals = _residuals(rows, strata)
        pull = _pull(residuals, neighbours=np.where(same_group, np.inf, squares).argmin(axis=1))
        landmarks = rows - pull * residuals
        spacing = _spacing(squares, strata, pull)

        # A group has drawn its class's mean, and so the landmarks, towards itself. Its rows move away by as much.
        held_out = rows + pull * _influence_on_mean(residuals, strata, groups)
        ratios = _squared_distances(held_out, landmarks) / spacing**2
        ratios[same_group] = np.inf
        needed = np.sqrt(ratios.min(axis=1).clip(0, _LEAST_SPACING**-2))
        growth = _growth(needed[scored] if scored.any() else needed, n_groups=groups.max() + 1)
        radii = np.maximum(growth * spacing, _LEAST_SPACING)
        return cls(**space.arrays(), landmarks=space.for_saving(landmarks), radii=radii)

    def out_of_distribution(self, X: np.ndarray) -> np.ndarray:
        landmarks = self.from_saved(self.landmarks)
        flags = np.empty(len(X), bool)
        for rows in row_blocks(len(X)):
            flags[rows] = (_squared_distances(self.embed(X[rows]), landmarks) > self.radii**2).all(axis=1)
        return flags


def _without_dominant_groups(sample: Training, strata: np.ndarray) -> Training:
    """Divide each group that is most of a class into its images.

    Held out whole, it would leave little of its class to cover it. The balls would grow until they covered anything.
    """
    if not sample.n_classes:
        return sample
    clusters = _clusters(strata, sample.groups)
    is_dominant = np.bincount(clusters)[clusters] > _DOMINANT_SHARE * np.bincount(strata)[strata]
    items = np.arange(len(strata)) if sample.items is None else sample.items
    return replace(sample, groups=np.where(is_dominant, sample.groups.max() + 1 + items, sample.groups))


def _clusters(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a code that rows share if they have both one stratum and one group."""
    return np.unique(groups * (strata.max() + 1) + strata, return_inverse=True)[1]


def _mahalanobis_space(X: np.ndarray, strata: np.ndarray, groups: np.ndarray, seed: int) -> Embedding:
    """Return a space in which the columns and the axes that vary much within a stratum count for little.

    The feature sets' kernel weights are left out. They favour columns that ignore how an image was taken, and that
    is often just what sets a foreign image apart.
    """
    scale = inverse_spread(X) / _LINEAR_RANGE
    standard = Embedding(X.mean(axis=0), scale, weights=np.sign(scale), axes=np.zeros((1, len(scale))))
    few = sample_rows(strata, _SPACE_ROWS, seed)
    n_groups = len(np.unique(groups[few]))
    residuals = _residuals(standard.embed(X[few]), strata[few])

    within = residuals.var(axis=0) * _LINEAR_RANGE**2  # as a share of each column's variance
    within = (n_groups * within + _PRIOR_GROUPS) / (n_groups + _PRIOR_GROUPS)
    weights = standard.weights.copy()
    weights[standard.used] = 1 / within
    weights *= _LINEAR_RANGE / (np.linalg.norm(weights) or 1)  # rows lie about 1 apart
    if not residuals.any():
        return replace(standard, weights=weights)

    damping = _damping_axes(residuals * weights[standard.used], n_groups)
    axes = np.zeros((len(damping), len(scale)))
    axes[:, standard.used] = damping
    return replace(standard, weights=weights, axes=axes)


def _damping_axes(residuals: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the leading principal axes, each scaled so that `Embedding` whitens it in part."""
    variances, axes = principal_axes(residuals, _DAMPED_AXES)
    excess = variances - variances[-1]  # so axes that lead only by chance are hardly damped
    kept = 1 / (1 + _DAMPING_PER_GROUP * n_groups * excess / residuals.var(axis=0).sum())
    return axes * np.sqrt(1 - np.sqrt(kept))[:, None]


def _residuals(rows: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return each row less the mean of its stratum."""
    return rows - _means(rows, strata)


def _means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return, for each row, the mean of the rows that have its code."""
    means = rows.copy()
    for code in np.flatnonzero(np.bincount(codes) > 1):
        members = codes == code
        means[members] = rows[members].mean(axis=0)
    return means


def _pull(residuals: np.ndarray, neighbours: np.ndarray) -> float:
    """Return the share of the way from a row to its stratum's mean at which its landmark lies.

    Rows along a curve, such as one surface at many scales, predict their neighbours well, and so they stay. In a
    round cloud, such as photographs of different objects, the mean says more of a new row than any one row does.
    """
    predictors = residuals[neighbours]
    variation = np.vdot(predictors, predictors)
    slope = np.vdot(residuals, predictors) / variation if variation else 1
    return float(np.interp(slope, _SLOPES, (1, 0)))


def _influence_on_mean(residuals: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each row, the mean of its stratum less what that mean would be without the row's group."""
    clusters = _clusters(strata, groups)
    own = np.bincount(clusters)[clusters]
    others = np.bincount(strata)[strata] - own
    return _means(residuals, clusters) * (own / np.maximum(others, 1))[:, None]


def _spacing(squares: np.ndarray, strata: np.ndarray, pull: float) -> np.ndarray:
    """Return how far apart the rows lie around each landmark. At a stratum's mean, that is the stratum's median."""
    nearest = np.sort(squares)[:, : _NEIGHBOURS + 1]
    spacing = np.sqrt(np.maximum(nearest, 0)).mean(axis=1)
    for code in np.unique(strata):
        members = strata == code
        usual = max(np.median(spacing[members]), _LEAST_SPACING)
        local = np.minimum(spacing[members], _MOST_SPACING * usual)
        spacing[members] = (1 - pull) * local + (pull + _ADDED_SPACING) * usual
    return spacing


def _growth(needed: np.ndarray, n_groups: int) -> float:
    """Return the conformal quantile of the growth that each row needs to be covered.

    A handful of rows cannot show their tail, so they get a margin: double for 5 rows, and 4 % for 40. Each group
    also helped to shape the space, and so looks a little too familiar in it. `_OPTIMISM` makes up for that.
    """
    rank = min(ceil((len(needed) + 1) * (1 - _FALSE_ALARMS)), len(needed))
    margin = (5 / len(needed)) ** 1.5 + min(_OPTIMISM / n_groups, _MOST_OPTIMISM)
    return float(np.sort(needed)[rank - 1]) * (1 + margin)


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return |a − b|² = |a|² − 2 a·b + |b|² for each pair of rows. Prediction must not import SciPy."""
    squares = first @ second.T
    squares *= -2
    squares += np.vecdot(first, first)[:, None]
    squares += np.vecdot(second, second)
    return squares
