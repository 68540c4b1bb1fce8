"""95 % confidence intervals for held-out scores, by the delete-one-group jackknife.

The jackknife resamples by leaving out each group's predictions in turn. It draws no random number and fits nothing.
Three corrections keep its coverage near 95 %, as `benchmarks/intervals.py` measures:

- Student's t allows for few or unequal groups.
- A share gets Wilson's interval at its effective sample size, which does not collapse at 100 %.
- Cross-validated scores get more variance: see `overlap_factor`.

References
----------
Efron and Stein (1981). The jackknife estimate of variance. The Annals of Statistics 9.
Korn and Graubard (1998). Confidence intervals for proportions with small expected number of positive counts estimated
from survey data. Survey Methodology 24.
Bengio and Grandvalet (2004). No unbiased estimator of the variance of k-fold cross-validation. Journal of Machine
Learning Research 5.
"""

import math
from typing import NamedTuple

import numpy as np

_NORMAL_QUANTILE = 1.959964  # 97.5 %
_IMAGINED_SPREAD = 0.25  # p (1 − p) of a group that is as often right as wrong
_EXTRA_DEGREES = 10  # Wilson's interval is wide for few groups already. With plain t, it covered 99 % in simulation
_MOST_LOG_RATIO = 20.0  # an interval this wide says nothing already, and a wider one would overflow


class Estimate(NamedTuple):
    """A score with its 95 % interval. The interval is NaN if fewer than two groups were tested."""

    value: float
    low: float = math.nan
    high: float = math.nan


class Jackknife(NamedTuple):
    """A score, the same score without each group, and each group's weight in it."""

    value: float
    without: np.ndarray
    weights: np.ndarray

    @property
    def n_groups(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def effective_groups(self) -> float:
        """Kish's count of equal groups that would be as informative as these unequal ones."""
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())

    @property
    def variance(self) -> float:
        deviations = self._deviations
        return float((len(deviations) - 1) * np.square(deviations).mean())

    @property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's count, which is low where a few groups make most of the variance."""
        squares = np.square(self._deviations)
        by_influence = 2 / np.square(squares / squares.sum()).sum() if squares.any() else math.inf
        return min(self.effective_groups - 1, float(by_influence))

    @property
    def _deviations(self) -> np.ndarray:
        # A score can be undefined without a group, such as the only one of a class.
        without = self.without[(self.weights > 0) & np.isfinite(self.without)]
        return without - without.mean() if len(without) else np.zeros(1)

    def share(self, factor: float = 1.0) -> Estimate:
        """Return Wilson's interval for a score between 0 and 1, whose variance is multiplied by `factor`."""
        value = self.value
        if self.n_groups < 2 or math.isnan(value):
            return Estimate(value)
        groups = self.effective_groups
        spread = value * (1 - value)
        # With few mistakes, the variance cannot show how alike a group's images are. An imagined group brings the
        # sample size down to the number of groups at 0 and 100 %, and fades as groups' worth of mistakes are seen.
        imagined = _IMAGINED_SPREAD / (groups + 1) / (1 + groups * spread) ** 2
        size = (spread + imagined) / (factor * self.variance + imagined / groups)
        reach = t_quantile(groups - 1 + _EXTRA_DEGREES) ** 2 / size
        centre = (value + reach / 2) / (1 + reach)
        half = math.sqrt(reach * spread + reach**2 / 4) / (1 + reach)
        # Wilson's end that faces 0 or 100 % is too short when errors are few. The arcsine interval's is not.
        angles = math.asin(math.sqrt(value)) + np.array([-0.5, 0.5]) * math.sqrt(reach)
        low, high = np.sin(angles.clip(0, math.pi / 2)) ** 2
        return Estimate(value, float(max(min(centre - half, low), 0)), float(min(max(centre + half, high), 1)))

    def positive(self, factor: float = 1.0) -> Estimate:
        """Return the interval for a score above 0, such as an error. It is symmetric on a logarithmic scale."""
        if self.n_groups < 2 or math.isnan(self.value):
            return Estimate(self.value)
        relative_error = math.sqrt(factor * self.variance) / self.value if self.value else 0.0
        ratio = math.exp(min(t_quantile(self.degrees_of_freedom) * relative_error, _MOST_LOG_RATIO))
        return Estimate(self.value, self.value / ratio, self.value * ratio)


def overlap_factor(skill: float, n_splits: int) -> float:
    """Return the factor on the variance of a score, for the training data that its splits share.

    In cross-validation, group A helps to predict group B, and B helps to predict A. A chance likeness between them
    thus counts twice, and resampling fixed predictions sees it once. With no skill, such likenesses are all that the
    model has, and the variance doubles. They matter less as `skill` rises from 0 (chance) to 1 (no error);
    the cube matched the simulations.
    """
    return 1.0 if n_splits == 1 else 1 + (1 - min(max(skill, 0.0), 1.0)) ** 3


def t_quantile(degrees: float) -> float:
    """Return the 97.5 % quantile of Student's t, by Fisher's expansion (Abramowitz and Stegun, 26.7.5).

    >>> round(t_quantile(4), 2), round(t_quantile(1000), 2)
    (2.78, 1.96)
    """
    z = _NORMAL_QUANTILE
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / max(degrees, 1) ** power for power, term in enumerate(terms, 1))


def ratio(numerators: np.ndarray, denominators: np.ndarray, groups: np.ndarray) -> Jackknife:
    """Jackknife Σ numerators / Σ denominators. Each array has an entry for each item, and `groups` has codes."""
    top = np.bincount(groups, numerators)
    bottom = np.bincount(groups, denominators)
    with np.errstate(invalid="ignore", divide="ignore"):
        return Jackknife(float(top.sum() / bottom.sum()), (top.sum() - top) / (bottom.sum() - bottom), bottom)


def mean_recall(hits: np.ndarray, tests: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Jackknife:
    """Jackknife the mean of the classes' recalls. Every item has been tested."""
    class_hits = np.bincount(labels, hits)
    class_tests = np.bincount(labels, tests)
    n_tested = np.count_nonzero(class_tests)
    recall = class_hits / np.maximum(class_tests, 1)
    cells, cell_of_item = np.unique(groups * len(recall) + labels, return_inverse=True)
    group, label = np.divmod(cells, len(recall))
    cell_tests = np.bincount(cell_of_item, tests)
    other_tests = class_tests[label] - cell_tests
    other_hits = class_hits[label] - np.bincount(cell_of_item, hits)
    change = np.where(other_tests > 0, other_hits / np.maximum(other_tests, 1) - recall[label], 0)
    value = float(recall.sum() / n_tested)
    weights = np.bincount(group, cell_tests / class_tests[label])
    return Jackknife(value, value + np.bincount(group, change) / n_tested, weights)


def area_under_curve(scores: np.ndarray, is_positive: np.ndarray, groups: np.ndarray) -> Jackknife:
    """Jackknife the AUC: the share of positive and negative pairs that are in the right order, with a tie as half."""
    positives = np.bincount(groups, is_positive)
    negatives = np.bincount(groups, ~is_positive)
    if not positives.any() or not negatives.any():
        return Jackknife(math.nan, positives, positives)
    ranks = np.unique(scores, return_inverse=True)[1]
    below = _others_below(ranks, is_positive)
    wins = np.where(is_positive, below, positives.sum() - below)  # the right pairs that each item is part of
    # Ranked by group first, a positive is above the negatives of earlier groups, and then those of its own.
    ranks_by_group = np.unique(groups * len(scores) + ranks, return_inverse=True)[1]
    earlier = np.cumsum(negatives) - negatives
    within = np.bincount(groups, _others_below(ranks_by_group, is_positive) * is_positive) - earlier * positives
    total = wins[is_positive].sum()
    pairs_without = (positives.sum() - positives) * (negatives.sum() - negatives)
    with np.errstate(invalid="ignore", divide="ignore"):
        without = (total - np.bincount(groups, wins) + within) / pairs_without
    weights = positives / positives.sum() + negatives / negatives.sum()
    return Jackknife(float(total / (positives.sum() * negatives.sum())), without, weights)


def binned_area_under_curve(counts: np.ndarray) -> Jackknife:
    """Jackknife the AUC from counts, shaped (groups, 2, levels): negatives and positives, lowest level first."""
    total = counts.sum(axis=0)
    rest = np.concatenate([total[None], total - counts]).astype(np.float64)
    negatives, positives = rest[:, 0], rest[:, 1]
    wins = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        areas = wins / (positives.sum(axis=1) * negatives.sum(axis=1))
    weights = (counts.sum(axis=2) / np.maximum(total.sum(axis=1), 1)).sum(axis=1)
    return Jackknife(float(areas[0]), areas[1:], weights)


def roc_curve(negatives: np.ndarray, positives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rates as the threshold falls, from counts at each level, lowest first."""
    false, true = (np.r_[0, counts[::-1].cumsum()] / counts.sum() for counts in (negatives, positives))
    return false, true


def counts_by_rank(negatives: np.ndarray, positives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count how many of each kind have each distinct score, lowest first."""
    scores, ranks = np.unique(np.r_[negatives, positives], return_inverse=True)
    first, second = np.split(ranks, [len(negatives)])
    return np.bincount(first, None, len(scores)), np.bincount(second, None, len(scores))


def _others_below(ranks: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Count for each item those of the other class that rank below it, with a tie as half."""
    counts = np.array([np.bincount(ranks, is_positive), np.bincount(ranks, ~is_positive)])
    below = counts.cumsum(axis=1) - counts / 2
    return below[is_positive.astype(np.intp), ranks]


def unexplained_share(errors: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> Jackknife:
    """Jackknife 1 − R²: the squared errors as a share of the targets' squared deviations from their mean."""
    centred = truth - truth.mean()
    sums = np.array([np.bincount(groups, terms) for terms in (np.ones(len(truth)), centred, centred**2, errors**2)])
    count, total, squares, squared_errors = sums.sum(axis=1, keepdims=True) - sums
    with np.errstate(invalid="ignore", divide="ignore"):
        without = squared_errors / (squares - total**2 / count)
    return Jackknife(float(sums[3].sum() / sums[2].sum()) if sums[2].any() else 1.0, without, sums[0])
