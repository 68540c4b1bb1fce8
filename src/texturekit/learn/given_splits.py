"""Splits that the user brings, mended so that no group lies on both sides."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.learn.base import Training
from texturekit.learn.splits import Protocol, Split

_UNUSED, _TRAIN, _TEST = range(3)


def fixed_split(data: Training, in_test: np.ndarray) -> tuple[Protocol, str]:
    """The protocol, and a sentence on what had to be left out, if anything.

    Training rows give way, so that the test side stays the one that others quote. Only where that would lose a class
    do the test rows give way instead.
    """
    train = ~in_test
    test = in_test & data.scored
    if not train.any():
        raise InputError("all of the data is on the test side, so there is nothing to train on")
    shared = np.isin(data.groups, np.intersect1d(data.groups[train], data.groups[test]))
    note = ""
    if shared.any():
        if _has_every_target(data, train & ~shared, train):
            note = f"{_count(data, train & shared)} left out of training, as copies or group mates of test images."
            train = train & ~shared
        elif (test & ~shared).any():
            note = f"{_count(data, test & shared)} left out of the test, as copies or group mates of training images."
            test = test & ~shared
        else:
            raise InputError(
                "every test image is a copy of a training image or shares its group, so nothing unseen is left to "
                "score; test on other specimens, or use --group-by none if only the groups' names are alike"
            )
    counts = [np.count_nonzero(side[data.item_rows]) for side in (train, test)]
    name = f"a fixed split, {counts[0]:,} for training and {counts[1]:,} for testing"
    return Protocol("given", given=(Split(np.flatnonzero(train), np.flatnonzero(test)),), name=name), note


def _has_every_target(data: Training, rows: np.ndarray, among: np.ndarray) -> bool:
    if not data.n_classes:
        return bool(np.count_nonzero(rows) > 1)
    return len(np.unique(data.y[rows])) == len(np.unique(data.y[among]))


def _count(data: Training, rows: np.ndarray) -> str:
    count = np.count_nonzero(rows[data.item_rows])
    return "1 image was" if count == 1 else f"{count:,} images were"


def cross_validation(data: Training, cv: Any, seen: np.ndarray) -> tuple[Protocol, str]:
    """The protocol for a scikit-learn splitter or a list of index pairs, and a sentence on what was moved, if anything.

    The splitter's indices count the rows in `seen`. Each group goes where one of its rows, drawn once, is sent. So
    folds stay folds: a row that the splitter tests once is still tested once.
    """
    group_of_row = np.unique(data.groups, return_inverse=True)[1]
    shuffled = np.random.default_rng(data.seed).permutation(seen)
    deciding_rows = shuffled[np.unique(group_of_row[shuffled], return_index=True)[1]]
    splits = []
    moved = False
    for train, test in _index_pairs(data, cv, seen):
        sides = np.full(len(data.y), _UNUSED)
        try:
            sides[seen[train]] = _TRAIN
            sides[seen[test]] = _TEST
        except IndexError as error:
            raise InputError(f"cv must give pairs of train and test indices below {len(seen):,}") from error
        whole = sides[deciding_rows][group_of_row]
        moved |= bool((whole[seen] != sides[seen]).any())
        split = Split(np.flatnonzero(whole == _TRAIN), np.flatnonzero((whole == _TEST) & data.scored))
        if len(split.train) and len(split.test):
            splits.append(split)
    if not splits:
        raise InputError("cv gives no split with whole groups on both sides; use GroupKFold, or leave cv out")
    source = type(cv).__name__ if hasattr(cv, "split") else "the list given"
    name = f"{len(splits):,} split{'s' * (len(splits) > 1)} from {source}"
    note = "Where cv parted them, they were moved to one side." if moved else ""
    return Protocol("given", given=tuple(splits), name=name), note


def _index_pairs(data: Training, cv: Any, seen: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"cv is a number of folds, a scikit-learn splitter or a list of index pairs, not {cv!r}")
    targets = data.y if data.classes is None else data.classes[data.y]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = cv.split(data.X[seen], targets[seen], data.groups[seen]) if hasattr(cv, "split") else cv
            return [(np.asarray(train), np.asarray(test)) for train, test in pairs if len(train) and len(test)]
    except (TypeError, ValueError) as error:
        raise InputError(f"cv cannot split these rows: {error}") from error
