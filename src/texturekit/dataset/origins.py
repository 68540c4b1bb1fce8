"""Let the table that `extract` returns remember the image behind each row.

That table has only features for columns, so that any learner takes it. Its rows' groups, and the signatures that find
copies among arrays, have no other place than the DataFrame's `attrs`. They only fill in columns that the table lacks.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from texturekit.dataset.dataset import Dataset, joined

_KEY = "texturekit"
_KEY_COLUMNS = 16  # enough to tell any two images apart


class Origins(dict[str, Any]):
    """The rows of one or more calls of `extract`, each with the index that it gave them.

    pandas copies `attrs` at every step, and saves it as JSON. This is never copied, and is saved as empty.
    """

    def __init__(self, rows: Callable[[], Dataset], index: Any) -> None:
        self.parts = [(rows, index)]

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        """`pandas.concat` keeps the first table's `attrs` if the others equal it, so take in their rows here."""
        if not isinstance(other, Origins):
            return False
        self.parts += [part for part in other.parts if not any(part is own for own in self.parts)]
        return True


def attach_origins(frame: Any, rows: Callable[[], Dataset]) -> None:
    frame.attrs[_KEY] = Origins(rows, frame.index)


def with_origins(dataset: Dataset, frame: Any) -> Dataset:
    """Fill in what `extract` knew of a DataFrame's rows, if every one of them can be traced."""
    origins = frame.attrs.get(_KEY)
    if not isinstance(origins, Origins):
        return dataset
    names = [column.name for column in dataset.columns]
    parts = [(make(), index) for make, index in origins.parts]
    shared = set(names).intersection(column.name for column in parts[0][0].columns)
    parts = [(part, index) for part, index in parts if shared <= {column.name for column in part.columns}]
    keys = [name for name in names if name in shared]
    keys = keys[:: len(keys) // _KEY_COLUMNS + 1]

    # Tables get shuffled and renumbered, so a row goes by its values. One that was rescaled goes by its index.
    labels = [label for _, index in parts for label in index]
    by_values: dict[bytes, deque[int]] = defaultdict(deque)
    for row, key in enumerate(key for part, _ in parts for key in _row_keys(part, keys)):
        by_values[key].append(row)
    by_label = {label: row for row, label in enumerate(labels)}
    rows = []
    for key, label in zip(_row_keys(dataset, keys), frame.index, strict=True):
        equal_rows = by_values.get(key)
        labelled = by_label.get(label) if len(by_label) == len(labels) else None
        if equal_rows and (labelled is None or labelled not in equal_rows):
            rows.append(equal_rows[0])
            equal_rows.rotate(-1)  # equal rows take turns
        elif labelled is not None:
            rows.append(labelled)
        else:
            return dataset

    known = joined([Dataset(len(part), part.cells, part.notes, np.empty((len(part), 0))) for part, _ in parts]).take(
        rows
    )
    cells = known.cells | dataset.cells | {"source": known["source"]}
    inferred = parts[0][0].inferred | dataset.inferred
    return Dataset(len(dataset), cells, known.notes | dataset.notes, dataset.values, dataset.columns, "", inferred)


def _row_keys(dataset: Dataset, names: list[str]) -> Iterator[bytes]:
    assert dataset.values is not None
    position = {column.name: position for position, column in enumerate(dataset.columns)}
    with np.errstate(over="ignore"):  # tables are often narrowed to float32
        values = dataset.values[:, [position[name] for name in names]].astype(np.float32, order="C")
    return (row.tobytes() for row in np.nan_to_num(values))
