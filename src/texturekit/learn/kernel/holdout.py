"""Which training rows are held out together when a fitted step tunes itself."""

from typing import NamedTuple

import numpy as np

_ENOUGH_ROWS = 20_000


class Holdout(NamedTuple):
    units: np.ndarray  # rows with one code leave together
    scored: np.ndarray  # rows whose class survives their unit's leaving

    def share(self, y: np.ndarray, seed: int) -> np.ndarray:
        """Mark whole units, up to a fifth of the rows and two classes. Each class keeps an unmarked row."""
        order = np.argsort(self.units, kind="stable")
        ends = np.cumsum(np.bincount(self.units))
        left, marked, wanted = np.bincount(y), np.zeros(len(y), bool), min(len(y) // 5, _ENOUGH_ROWS)
        for unit in np.random.default_rng(seed).permutation(len(ends)):
            rows = order[ends[unit - 1] if unit else 0 : ends[unit]]
            after = left - np.bincount(y[rows], minlength=len(left))
            if after.all():
                left, marked[rows] = after, True
                if (wanted := wanted - len(rows)) <= 0 and np.ptp(y[marked]):
                    break
        return marked


def groups_in_each_class(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    n_classes = int(y.max()) + 1
    return np.bincount(np.unique(groups * n_classes + y) % n_classes)


def hold_out(y: np.ndarray, groups: np.ndarray) -> Holdout:
    """Whole groups; but single rows where fewer than two classes reach beyond one group."""
    for labels in (groups, np.arange(len(y))):
        units = np.unique(labels, return_inverse=True)[1]
        units_of_class = groups_in_each_class(y, units)
        if np.count_nonzero(units_of_class > 1) > 1:
            return Holdout(units, units_of_class[y] > 1)
    return Holdout(units, np.zeros(len(y), bool))  # rows of one class alone would only reward a bias
