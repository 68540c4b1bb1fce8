"""Giving rows that belong together one number. These take linear time, where `np.unique` sorts."""

from collections.abc import Hashable, Iterable

import numpy as np


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Equal keys get one number. They count from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def count_distinct(numbers: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(numbers)))


def without_gaps(numbers: np.ndarray) -> np.ndarray:
    """The same numbers in the same order, closed up to 0, 1, 2 and so on."""
    return np.asarray((np.cumsum(np.bincount(numbers) > 0) - 1)[numbers])
