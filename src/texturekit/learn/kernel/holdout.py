"""Which training rows are held out together when a fitted step tunes itself."""

from typing import NamedTuple

import numpy as np

from texturekit.learn.base import Training

_NUMBER_STRATA = 8  # enough to show a trend, and few enough that 40 rows fill them


class Holdout(NamedTuple):
    units: np.ndarray  # rows with one code leave together
    scored: np.ndarray  # the rows whose held-out predictions count

    def cells(self, strata: np.ndarray) -> np.ndarray:
        """A code for each scored row. A unit's rows of one stratum, such as a specimen's, fail together."""
        pairs = self.units * (strata.max() + 1) + strata
        return np.unique(pairs[self.scored], return_inverse=True)[1]

    def validation_rows(self, strata: np.ndarray, most: int, seed: int) -> np.ndarray:
        """Mark whole units: a fifth of the rows, or `most`, from two strata at least. No stratum is marked whole."""
        order = np.argsort(self.units, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(self.units)))
        unmarked = np.bincount(strata)
        marked = np.zeros(len(strata), bool)
        wanted = min(len(strata) // 5, most)
        for unit in np.random.default_rng(seed).permutation(len(starts) - 1):
            rows = order[starts[unit] : starts[unit + 1]]
            remaining = unmarked - np.bincount(strata[rows], minlength=len(unmarked))
            if not remaining.all():
                continue
            unmarked = remaining
            marked[rows] = True
            wanted -= len(rows)
            if wanted <= 0 and (len(unmarked) == 1 or np.ptp(strata[marked])):
                break
        return marked


def strata_of(training: Training) -> np.ndarray:
    """Codes from 0, with none missing: the classes, or equally full bins of a numeric target."""
    values = training.y
    if not training.n_classes:
        edges = np.quantile(values, np.arange(1, _NUMBER_STRATA) / _NUMBER_STRATA)
        values = np.searchsorted(edges, values)
    return np.unique(values, return_inverse=True)[1]


def groups_in_each_class(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    n_classes = int(y.max()) + 1
    return np.bincount(np.unique(groups * n_classes + y) % n_classes)


def hold_out(training: Training) -> Holdout:
    """Hold out whole groups or, where they are too few, single images.

    With classes, a row is scored only if its class survives its unit's leaving. That must be so for two classes,
    as rows of one class alone would only reward a bias.
    """
    rows = np.arange(len(training.y))
    as_given = np.ones(len(rows), bool) if training.zoomed is None else ~training.zoomed
    for labels in (training.groups, rows if training.items is None else training.items):
        units = np.unique(labels, return_inverse=True)[1]
        if not training.n_classes:
            if units.any():
                return Holdout(units, as_given)
            continue
        survives = groups_in_each_class(training.y, units) > 1
        if np.count_nonzero(survives) > 1:
            return Holdout(units, survives[training.y] & as_given)
    return Holdout(units, np.zeros(len(rows), bool))
