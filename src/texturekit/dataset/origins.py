"""Let the table that `extract` returns remember the image behind each row.

That table has only features for columns, so that any learner takes it. Its rows' groups, and the signatures that find
copies among arrays, have no other place than the DataFrame's `attrs`. They only fill in columns that the table lacks.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from texturekit.dataset.dataset import Dataset, joined

_KEY = "texturekit"
_KEY_COLUMNS = 16  # enough to tell any two images apart
_LEAST_ORDERED = 10  # fewer rows can be in the same order by chance


class Origins(dict[str, Any]):
    """The rows of one or more calls of `extract`, each with the index that it gave them.

    pandas copies `attrs` at every step, and saves it as JSON. This is never copied, and is saved as empty.
    """

    def __init__(self, rows: Callable[[], Dataset], index: Any) -> None:
        self.parts = {os.urandom(16): (rows, index)}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        """Share the rows of both. `pandas.concat` keeps `attrs` only if all are equal, and then keeps the first."""
        if not isinstance(other, Origins):
            return False
        other.parts |= self.parts
        self.parts = other.parts
        return True


def attach_origins(frame: Any, rows: Callable[[], Dataset]) -> None:
    frame.attrs[_KEY] = Origins(rows, frame.index)


def with_origins(dataset: Dataset, frame: Any) -> Dataset:
    """Fill in what `extract` knew of a DataFrame's rows, if every one of them can be traced."""
    origins = frame.attrs.get(_KEY)
    if not isinstance(origins, Origins):
        return dataset
    parts = [(make(), index) for make, index in origins.parts.values()]
    names = [column.name for column in dataset.columns]
    shared = set(names).intersection(*([column.name for column in part.columns] for part, _ in parts))
    keys = [name for name in names if name in shared]
    keys = keys[:: len(keys) // _KEY_COLUMNS + 1]
    ours = np.concatenate([_key_values(part, keys) for part, _ in parts])
    labels = [label for _, index in parts for label in index]
    rows = _traced(_key_values(dataset, keys), list(frame.index), ours, labels) if keys else None
    if rows is None:
        return dataset
    known = joined([replace(part, values=np.empty((len(part), 0)), columns=()) for part, _ in parts]).take(rows)
    return replace(
        dataset,
        cells=known.cells | dataset.cells | {"source": known["source"]},
        notes=known.notes | dataset.notes,
        inferred=known.inferred | dataset.inferred,
    )


def _traced(theirs: np.ndarray, their_labels: list[Any], ours: np.ndarray, our_labels: list[Any]) -> list[int] | None:
    """Return the row of `ours` that each of `theirs` came from, or None if that cannot be told."""
    by_label = {label: row for row, label in enumerate(our_labels)}
    if len(by_label) == len(ours) and all(label in by_label for label in their_labels):
        # The index holds if it puts the values in their old order, which rescaling keeps and renumbering does not.
        rows = [by_label[label] for label in their_labels]
        same_order = (theirs.argsort(axis=0, stable=True) == ours[rows].argsort(axis=0, stable=True)).all(axis=0)
        is_rescaled = len(rows) >= _LEAST_ORDERED and same_order[theirs.min(axis=0) < theirs.max(axis=0)].any()
        if is_rescaled or np.array_equal(theirs, ours[rows]):
            return rows
    by_values: dict[bytes, deque[int]] = defaultdict(deque)
    for row, values in enumerate(ours):
        by_values[values.tobytes()].append(row)
    rows = []
    for values in theirs:
        equal_rows = by_values[values.tobytes()]
        if not equal_rows:
            return None
        rows.append(equal_rows[0])
        equal_rows.rotate(-1)  # equal rows take turns
    return rows


def _key_values(dataset: Dataset, names: list[str]) -> np.ndarray:
    assert dataset.values is not None
    position = {column.name: position for position, column in enumerate(dataset.columns)}
    with np.errstate(over="ignore"):  # tables are often narrowed to float32
        return np.nan_to_num(dataset.values[:, [position[name] for name in names]].astype(np.float32, order="C"))
