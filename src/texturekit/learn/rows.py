"""From a user's table and labels to checked training rows."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from texturekit._core.columns import Column, feature_columns, groups_of_regions, listed
from texturekit._core.errors import InputError, check_whole
from texturekit.learn.base import Training

log = logging.getLogger("texturekit")

_LARGEST = 1e150  # squares must stay finite
_TELLING_COLUMNS = 5


def as_training(
    X: Any, y: Any, groups: Any = None, seed: int = 0, names: Sequence[str] | None = None, twins: bool = True
) -> tuple[Training, np.ndarray]:
    """The rows, which may hold NaN, and the classes that their codes stand for.

    `twins` also groups identical rows, which is what copies of one image give.
    """
    if hasattr(X, "columns"):
        groups = X["group"] if groups is None and "group" in X.columns else groups
        if groups is None and "region" in X.index.names and X.index.nlevels == 2:
            groups = groups_of_regions(X.index.get_level_values(0), y)
        elif groups is None and "region" in X.columns and "path" in X.columns:
            groups = groups_of_regions(X["path"], y)
        X, names = _frame_features(X)
    values = as_values(X)
    classes, codes = _encode(y, "labels", len(values))
    if len(classes) < 2:
        raise InputError(f"there is only one class, {classes.tolist()[0]!r}; at least two are needed")
    units = np.arange(len(values)) if groups is None else _encode(groups, "groups", len(values))[1]
    columns = tuple(map(Column, names or (f"x{i}" for i in range(values.shape[1]))))
    seed = check_whole("seed", seed, 0, 2**32 - 1)
    units = join_twins(values, units) if twins else units
    return Training(values, codes, units, len(classes), columns, seed, classes=classes), classes


def as_values(X: Any) -> np.ndarray:
    """C-contiguous float64, with NaN for anything missing or infinite."""
    try:
        values = np.require(X, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError("X must be a table of numbers; measure images with extract first") from error
    if values.ndim != 2 or not values.size:
        raise InputError(f"X must have a row for each image and a column for each feature, not shape {values.shape}")
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST:
        values = np.where(np.isinf(values), np.nan, values)
        if (np.abs(values) > _LARGEST).any():
            raise InputError(f"a feature value is beyond ±{_LARGEST:g}; leave missing values empty")
    return values


def _frame_features(frame: Any) -> tuple[np.ndarray, list[str]]:
    if roles := [name for name in ("path", "label", "group") if name in frame.columns]:
        frame = frame.drop(columns=roles)
    try:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        words = [repr(name) for name in frame.select_dtypes(exclude=["number", "bool"]).columns]
        raise InputError(f"features must be numbers; drop or correct the column {listed(words)}") from error
    names = list(map(str, frame.columns))
    kept = feature_columns(names, values)
    return values if len(kept) == len(names) else values[:, kept], [names[i] for i in kept]


def _encode(items: Any, what: str, length: int) -> tuple[np.ndarray, np.ndarray]:
    values = np.asarray(items)
    if values.shape not in ((length,), (length, 1)):
        raise InputError(f"there are {length} rows but {values.size} {what}; give one for each row")
    if values.dtype.kind in "Of":
        cells = values.ravel().tolist()
        for row, cell in enumerate(cells):
            if not isinstance(cell, str | int | float | np.generic) or cell != cell:
                raise InputError(f"row {row} of the {what} is missing; fill it in or drop the row")
        values = np.array(cells)
    return np.unique(values.ravel(), return_inverse=True)


def join_twins(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Merge the groups of identical rows, unless they are a few round numbers, which can be equal by chance."""

    def root(group: int) -> int:
        while parent[group] != group:
            parent[group] = parent[parent[group]]
            group = parent[group]
        return group

    _, keys, sharing = np.unique(np.bitwise_xor.reduce(values.view(np.uint64), axis=1), False, True, True)
    telling = values.shape[1] >= _TELLING_COLUMNS or (np.abs(values.round(6) - values) > 0).any(axis=1)
    suspects = np.flatnonzero((sharing[keys] > 1) & telling).tolist()
    parent, first_with = list(range(groups.max() + 1)) if suspects else [], dict[bytes, int]()
    for row in suspects:
        if (twin := first_with.setdefault(hashlib.sha256(values[row]).digest(), row)) != row:
            parent[root(groups[row])] = root(groups[twin])
    if not (copies := len(suspects) - len(first_with)):
        return groups
    log.warning("%d rows repeat another row exactly; copies stay on one side of every split", copies)
    return np.unique([root(group) for group in groups.tolist()], return_inverse=True)[1]
