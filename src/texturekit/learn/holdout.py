"""Which training rows are held out together when a fitted step tunes itself."""

from typing import NamedTuple

import numpy as np


class Holdout(NamedTuple):
    units: np.ndarray  # rows with one code leave together
    scored: np.ndarray  # rows whose class survives their unit's leaving


def hold_out(y: np.ndarray, groups: np.ndarray) -> Holdout:
    """Whole groups; but single rows where fewer than two classes reach beyond one group."""
    for labels in (groups, np.arange(len(y))):
        units = np.unique(labels, return_inverse=True)[1]
        units_of_class = np.bincount(np.unique(y.astype(np.int64) * len(y) + units) // len(y))
        if np.count_nonzero(units_of_class > 1) > 1:
            break
    return Holdout(units, units_of_class[y] > 1)
