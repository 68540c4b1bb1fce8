"""Find whatever was labelled: the patient, specimen or field whose samples must stay together.

No column is known by its name. A column, or a folder, names what was labelled where

1. its values repeat,
2. the target is the same within nearly every value, and
3. most classes have at least two of its values.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from texturekit.dataset.dataset import Dataset, is_empty
from texturekit.dataset.numbering import numbered
from texturekit.dataset.targets import one_spelling
from texturekit.io.images.opening import is_path
from texturekit.io.tables.table import MISSING

log = logging.getLogger("texturekit")

SUBFOLDERS = "subfolders"

_DIVIDED = 0.1  # the share of the groups that slips of typing could divide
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
        # Folders inside a specimen's folder are parts of it, unless their names also occur in other specimens' folders.
        fits = [fit for fit in fits if fit.grouping.origin != known.origin or _divides(known, fit.grouping)]
        fits.insert(0, _Fit(known, len(set(known.groups)), 0, False))
    # A day or a run can be coarser than the patients, and still put one patient on both sides.
    whole = [
        fit
        for fit in fits
        if not any(other.n_values > fit.n_values and _divides(fit.grouping, other.grouping) for other in fits)
    ]
    if not whole:
        return None
    enough = [fit for fit in whole if fit.n_values >= _ENOUGH_GROUPS]
    # A patient's weight repeats just as the patient's name does, but is a poor name for the group.
    chosen = min(enough or whole, key=lambda fit: (fit.n_values if enough else -fit.n_values, fit.is_numeric))
    for fit in fits:
        if fit.n_values < chosen.n_values:
            log.warning(
                "%s also follows the target, with %s values; if those are the specimens, give it to --group-by",
                fit.grouping.origin,
                fit.n_values,
            )
    return chosen.grouping


def numeric_identifiers(dataset: Dataset, has_classes: bool) -> list[int]:
    """Return the positions of the feature columns that only number what was labelled, as a patient's number does."""
    assert dataset.values is not None
    first_rows = dataset.values[:_ENOUGH_GROUPS]
    whole = [at for at in np.flatnonzero((first_rows % 1 == 0).all(axis=0)) if not dataset.columns[at].family]
    if not whole or 2 * len(whole) >= len(dataset.columns):  # a table of counts has many such columns by nature
        return []
    targets = numbered(dataset["label"])
    found = []
    for position in whole:
        cells = dataset.values[:, position]
        if (cells % 1 == 0).all() and _ENOUGH_GROUPS <= len(np.unique(cells)) <= len(cells) / 2:
            fit = _fit(Grouping(cells.tolist(), ""), targets, has_classes)
            if fit and fit.mixing <= _LIKE_THE_PUREST:
                found.append(int(position))
    return found


def repeating_columns(dataset: Dataset) -> list[str]:
    """Return the notes that have enough values, and enough repeats, to be the names of specimens."""
    return [name for name, cells in dataset.notes.items() if _ENOUGH_GROUPS <= len(set(cells)) <= len(cells) / 2]


def _divides(coarse: Grouping, fine: Grouping) -> bool:
    """Say whether many of the `fine` groups lie in more than one of the `coarse` ones."""
    pairs = {(own, other) for own, other in zip(fine.groups, coarse.groups, strict=True) if own != "" and other != ""}
    return len(pairs) > (1 + _DIVIDED) * len({own for own, _ in pairs})


def candidates(dataset: Dataset) -> Iterator[Grouping]:
    """Yield each column and each depth of folders that could name what was labelled."""
    for name, cells in dataset.notes.items():
        if len(set(cells)) < len(cells) and not name.startswith("path:"):
            filled = ["" if cell.lower() in MISSING else cell for cell in cells]
            yield Grouping(one_spelling(filled), f"the column {name!r}")
    if dataset["mask"] and all(is_empty(mask) or is_path(mask) for mask in dataset["mask"]):
        pairs = zip(dataset["mask"], dataset.filled("mask_value"), strict=True)
        yield Grouping([f"{mask}#{value}" if value else str(mask or "") for mask, value in pairs], "the masks")
    folders = dataset["folders"]
    for depth in range(1, max(map(len, set(folders)), default=0) + 1):
        for start in dict.fromkeys(
            [depth - 1, 0]
        ):  # a folder's name may mean one specimen everywhere, or only in its parent folder
            yield Grouping(
                ["/".join(names[start:depth]) if len(names) >= depth else "" for names in folders], SUBFOLDERS
            )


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
