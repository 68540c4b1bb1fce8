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


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows that share a number in either array, or are linked through others that do, get the least of `first`."""
    if count_distinct(second) == len(second):
        return first
    parent = list(range(int(first.max()) + 1))

    def root(number: int) -> int:
        while parent[number] != number:
            parent[number] = parent[parent[number]]
            number = parent[number]
        return number

    _, heads, codes = np.unique(second, return_index=True, return_inverse=True)
    partners = first[heads][codes]
    differ = partners != first
    if not differ.any():
        return first
    for one, other in set(zip(first[differ].tolist(), partners[differ].tolist(), strict=True)):
        low, high = sorted((root(one), root(other)))
        parent[high] = low
    return np.array([root(number) for number in range(len(parent))])[first]
