"""The table of samples that every input becomes, with a record of what was inferred about it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import repeat
from typing import Any, Self

import numpy as np

from texturekit._core.columns import Column, find_columns
from texturekit._core.errors import InputError
from texturekit.io.images.opening import is_path
from texturekit.io.manifests import Locator
from texturekit.io.sources import Source
from texturekit.io.tables.table import channel_columns

GOOD = "good"
"""The label of an image with no defect."""

TRAIN, TEST, VALIDATION = "train", "test", "validation"

# What stands in a column for a row that has no value there.
_EMPTY = {"folders": (), "signature": None, "source": None, **Source._field_defaults}


class Grouped(Enum):
    """Who decided on the groups: the user, who named them or wants none; or the inference."""

    AS_GIVEN = auto()
    NOT_AT_ALL = auto()
    AS_INFERRED = auto()


@dataclass(frozen=True, eq=False)
class Dataset:
    """One row for each sample: an image to measure, or a row of features.

    Attributes
    ----------
    size : the number of rows.
    cells : the columns that have a meaning, by name. A column that the data lacks is absent. The names are those of
        the fields of `Source`, where `label` is a class or a number, and these:

        - `folders`: the folders above the image, from its class folder down.
        - `row`: the row's number in its table.
        - `source`, `region`, `tile`: the image that a row of features comes from, and the part of it.
        - `size`: the area or volume that was measured for such a row.
        - `signature`: what the search for copies needs of that image, where it is known already.
    notes : a table's other columns, as text.
    values, columns : the features, if they are measured already.
    name : the data's path, if it has one.
    inferred : where the "target", the "groups", the "split" and the "defect_masks" come from, in words; and how many
        "defective" images there are to learn from.
    left_out : for each reason to leave rows out, that reason and those rows.
    grouped : who decided on the groups.
    target_kind : what to call the targets.
    overrules_polygons : whether a region takes its image's target even if its polygon has a class.
    """

    size: int
    cells: dict[str, list[Any]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    values: np.ndarray | None = None
    columns: tuple[Column, ...] = ()
    name: str = ""
    inferred: dict[str, str] = field(default_factory=dict)
    left_out: tuple[tuple[str, "Dataset"], ...] = ()
    grouped: Grouped = Grouped.AS_INFERRED
    target_kind: str = "labels"
    overrules_polygons: bool = False

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, name: str) -> list[Any]:
        """Return a column, or an empty list if the data lacks it."""
        return self.cells.get(name, [])

    def __iter__(self) -> Iterator[Source]:
        notes = (dict(zip(self.notes, row, strict=True)) for row in zip(*self.notes.values(), strict=True))
        columns = self.cells | {"notes": notes} if self.notes else self.cells
        fields = [columns.get(name) or repeat(_EMPTY.get(name), self.size) for name in Source._fields]
        return map(Source._make, zip(*fields, strict=True))

    @property
    def sources(self) -> list[Source]:
        return list(self)

    @property
    def paths(self) -> list[str]:
        """Each row's path; none at all unless every image is a file or a folder."""
        images = self["image"]
        return list(map(os.fspath, images)) if all(map(is_path, images)) else []

    @property
    def stacked(self) -> tuple[str, ...]:
        """The names in its `path:NAME` columns. Their order gives the bands their numbers."""
        return tuple(channel_columns(list(self.notes)))

    def check_stacked(self, expected: tuple[str, ...], owner: str) -> None:
        """Refuse the rows if their numbered bands come from other files than those of the `owner`."""
        if expected and self.stacked and list(map(str.casefold, self.stacked)) != list(map(str.casefold, expected)):
            own, wanted = (", ".join(f"path:{name}" for name in names) for names in (self.stacked, expected))
            advice = "use that order" if self.values is None else "extract it again in that order"
            raise InputError(f"{self.name or 'the table'} has the columns {own}, and {owner} has {wanted}; {advice}")

    def filled(self, name: str) -> list[Any]:
        """Return a column, which is all empty cells if the data lacks it."""
        return self[name] or [_EMPTY.get(name, "")] * self.size

    def has(self, name: str) -> bool:
        """Say whether any row has a value in a column."""
        return any(not is_empty(cell) for cell in self[name])

    def source(self, row: int) -> Source | None:
        """Return one row's image. A feature table's path is looked for on disk only now."""
        if not self["image"] or is_empty(self["image"][row]):
            return None
        source = Source(**{name: cells[row] for name, cells in self.cells.items() if name in Source._fields})
        if self.values is None:
            return source
        path, fault = Locator(self.name).find(os.fspath(source.image))
        return source._replace(image=path, fault=fault)

    def row_name(self, row: int) -> str:
        """Return what to call a row in a message."""
        image = self["image"][row] if self["image"] else None
        if is_path(image) and image:
            return os.fspath(image)
        return f"row {self['row'][row] if self['row'] else row}"

    def with_cells(self, **columns: list[Any]) -> Self:
        """Set some columns. An empty list removes one."""
        return replace(self, cells={name: cells for name, cells in (self.cells | columns).items() if cells})

    def with_notes(self, notes: dict[str, list[str]]) -> Self:
        return replace(self, notes=self.notes | notes)

    def noting(self, **inferred: str) -> Self:
        return replace(self, inferred=self.inferred | inferred)

    def take(self, rows: Sequence[int]) -> Self:
        return replace(
            self,
            size=len(rows),
            cells={name: [cells[row] for row in rows] for name, cells in self.cells.items()},
            notes={name: [cells[row] for row in rows] for name, cells in self.notes.items()},
            values=None if self.values is None else self.values[list(rows)],
        )

    def without(self, unwanted: Sequence[bool], reason: str) -> Self:
        """Leave out the marked rows, and record why."""
        if not any(unwanted):
            return self
        dropped = replace(self.take([row for row, drops in enumerate(unwanted) if drops]), left_out=())
        kept = self.take([row for row, drops in enumerate(unwanted) if not drops])
        return replace(kept, left_out=(*self.left_out, (reason, dropped)))

    def with_left_out(self) -> "Dataset":
        """Return these rows and then those that were left out, each with its reason in the note `left_out`."""
        parts = [part.with_notes({"left_out": [reason] * len(part)}) for reason, part in self.left_out]
        return joined([self, *parts])

    def without_arrays(self) -> Self:
        """Forget the images and masks that are not files, so that they can be freed."""
        held = [name for name in ("image", "mask", "regions") if not all(is_empty(c) or is_path(c) for c in self[name])]
        held += ["stack"] * ("image" in held)
        return self.with_cells(**{name: [] for name in held}) if held else self

    def to_dict(self) -> dict[str, Any]:
        """Return what was inferred, for a command's JSON."""
        left_out = [
            {"path": part.row_name(row), "reason": reason} for reason, part in self.left_out for row in range(len(part))
        ]
        return {"summary": self.summary(), "left_out": left_out}

    def summary(self) -> str:
        """Say in one line what the data is, and what was inferred."""
        kind = "image" if self.values is None else "row"
        what = f"{self.size:,} {kind}{'s' * (self.size != 1)}"
        if self.values is not None:
            what += f" of {len(self.columns):,} features, {self.columns[0].name} to {self.columns[-1].name}"
        masked = sum(not is_empty(mask) for mask in self["mask"])
        parts = [f"{what}, {masked:,} with a mask" if masked else what]
        if "target" in self.inferred:
            parts.append(f"{self.target_kind} from {self.inferred['target']}")
        if self["group"]:
            parts.append(f"{len(set(self['group']) - {''}):,} groups from {self.inferred['groups']}")
            if ungrouped := self["group"].count(""):
                parts.append(f"{ungrouped:,} in no group")
        elif "target" in self.inferred and "ungrouped" in self.inferred:
            parts.append(self.inferred["ungrouped"])
        if "split" in self.inferred:
            parts.append(self.inferred["split"])
        if "defective" in self.inferred:
            parts.append(self.inferred["defective"])
        if "defect_masks" in self.inferred and self.has("defect_mask"):
            parts.append(f"defect masks from {self.inferred['defect_masks']}")
        if self.left_out:
            parts.append(f"{sum(len(part) for _, part in self.left_out):,} left out")
        return "; ".join(parts)


def is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell)


def is_defect_to_learn(source: Source) -> bool:
    """Say whether an image is defective, and not on the test side."""
    return source.label not in (GOOD, "") and source.split != TEST


def is_unmeasured(values: np.ndarray) -> np.ndarray:
    """Mark the rows that have no value at all."""
    empty = np.isnan(values[:, 0])
    if empty.any():
        empty[empty] = np.isnan(values[empty]).all(axis=1)
    return empty


def joined(parts: Sequence[Dataset]) -> Dataset:
    """Return the rows of several datasets, in order. The first gives the name and the features' order."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if len({part.values is None for part in parts}) > 1:
        raise InputError("give either feature tables or images, not both at once")
    for part in parts:
        part.check_stacked(first.stacked, first.name or "the first table")
    parts = [
        part.with_cells(source=[(number, key) for key in part["source"] or range(len(part))])
        if part.values is not None
        else part
        for number, part in enumerate(parts)
    ]
    names = dict.fromkeys(name for part in parts for name in part.cells)
    notes: dict[str, list[str]] = {name: [] for part in parts for name in part.notes}
    for name, cells in notes.items():
        for part in parts:
            cells += part.notes.get(name, [""] * len(part))
    return replace(
        first,
        size=sum(map(len, parts)),
        cells={name: [cell for part in parts for cell in part.filled(name)] for name in names},
        notes=notes,
        values=None if first.values is None else np.concatenate([_values_like(first, part) for part in parts]),
        inferred={topic: words for part in reversed(parts) for topic, words in part.inferred.items()},
        left_out=tuple(row for part in parts for row in part.left_out),
    )


def _values_like(first: Dataset, part: Dataset) -> np.ndarray:
    assert part.values is not None
    positions = find_columns([column.name for column in first.columns], [column.name for column in part.columns])
    return part.values.take(positions, axis=1)
