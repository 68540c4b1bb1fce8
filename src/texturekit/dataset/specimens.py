"""Find whatever was labelled: the patient, specimen or field whose samples must stay together.

No column is known by its name. A column, or a folder, names what was labelled where

1. its values repeat,
2. the target is the same within nearly every value, and
3. most classes have at least two of its values.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from texturekit.dataset.dataset import Dataset, is_empty
from texturekit.dataset.numbering import numbered
from texturekit.dataset.targets import one_spelling
from texturekit.io.images.opening import is_path
from texturekit.io.tables.table import MISSING

_MOST_MIXING = 0.25  # the targets' Gini impurity within values, over what chance would give
_LEAST_EVIDENCE = 3.0  # repeats that chance would give another target. With fewer, a column can be pure by luck
_LIKE_THE_PUREST = 0.02  # a column that is more mixed than this beside the purest one only resembles it
_ENOUGH_GROUPS = 10  # for a steady score
_LEAST_NUMBER_GROUPS = 4  # a column with fewer values, each with one number, may only be that number in other words


class Grouping(NamedTuple):
    """A group for each row, which may be empty, and words for where the groups come from."""

    groups: list[Any]
    origin: str


class _Fit(NamedTuple):
    grouping: Grouping
    n_values: int
    mixing: float
    is_numeric: bool


def labelled_groups(
    candidates: Sequence[Grouping], targets: Sequence[Any], has_classes: bool, known: Grouping | None = None
) -> Grouping | None:
    """Choose among the candidates that name what was labelled: the coarsest with ten values, or else the finest.

    `known` is a grouping that needs no evidence from the targets.
    """
    codes = numbered(targets)
    fits = [fit for candidate in candidates if (fit := _fit(candidate, codes, has_classes))]
    least_mixing = min((fit.mixing for fit in fits), default=0)
    fits = [fit for fit in fits if fit.mixing <= least_mixing + _LIKE_THE_PUREST]
    if known is not None:
        fits.insert(0, _Fit(known, len(set(known.groups)), 0, False))
    enough = [fit for fit in fits if fit.n_values >= _ENOUGH_GROUPS]
    # A patient's weight repeats just as the patient's name does, but is a poor name for the group.
    if enough:
        return min(enough, key=lambda fit: (fit.n_values, fit.is_numeric)).grouping
    return min(fits, key=lambda fit: (-fit.n_values, fit.is_numeric)).grouping if fits else None


def candidates(dataset: Dataset, with_folders: bool) -> Iterator[Grouping]:
    """Yield each column and each depth of folders that could name what was labelled."""
    for name, cells in dataset.notes.items():
        if len(set(cells)) < len(cells):
            filled = ["" if cell.lower() in MISSING else cell for cell in cells]
            yield Grouping(one_spelling(filled), f"the column {name!r}")
    if dataset["mask"] and all(is_empty(mask) or is_path(mask) for mask in dataset["mask"]):
        pairs = zip(dataset["mask"], dataset.filled("mask_value"), strict=True)
        yield Grouping([f"{mask}#{value}" if value else str(mask or "") for mask, value in pairs], "the masks")
    folders = dataset["folders"] if with_folders else []
    for depth in range(1, max(map(len, set(folders)), default=0) + 1):
        yield Grouping(["/".join(names[:depth]) if len(names) >= depth else "" for names in folders], "subfolders")


def _fit(candidate: Grouping, targets: np.ndarray, has_classes: bool) -> _Fit | None:
    """Measure how well a candidate names what was labelled. None if it does not."""
    filled = np.array([group != "" for group in candidate.groups])
    if not filled.any():
        return None
    values = numbered(group for group in candidate.groups if group != "")
    own_targets = targets[filled]
    sizes = np.bincount(values)
    pairs, counts = np.unique(values * (targets.max() + 1) + own_targets, return_counts=True)
    pair_values, pair_targets = np.divmod(pairs, targets.max() + 1)

    # Each value's repeats, times the chance that two of its rows differ in target. The sizes do not bias it.
    within = float((sizes - np.bincount(pair_values, counts**2) / sizes).sum())
    by_chance = (len(values) - len(sizes)) * (1 - np.square(np.bincount(own_targets) / len(values)).sum())
    if by_chance < _LEAST_EVIDENCE or within > _MOST_MIXING * by_chance:
        return None
    if has_classes:
        is_usual = 2 * counts >= sizes[pair_values]  # one mislabelled row does not give a value to a second class
        values_of_class = np.bincount(pair_targets[is_usual], minlength=targets.max() + 1)
        values_of_class += np.bincount(targets[~filled], minlength=targets.max() + 1) > 0
        if 2 * np.count_nonzero(values_of_class > 1) <= len(values_of_class):
            return None
    elif len(sizes) < _LEAST_NUMBER_GROUPS:
        return None
    is_numeric = any("." in str(group) for group in candidate.groups[:1])
    return _Fit(candidate, len(sizes) + int(np.count_nonzero(~filled)), within / by_chance, is_numeric)
