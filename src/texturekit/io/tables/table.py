"""A manifest or a feature table, as it was read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.io.tables.header import plain_name
from texturekit.io.tables.numbers import Cell, NumberReader

TextReader = Callable[[Sequence[int]], list[dict[int, str]]]
"""Gives the text of the columns at some positions, each by row number."""


@dataclass
class Table:
    """Columns with a role (path, label, group and so on) are text. Of the others, `values` has the numeric ones."""

    path: str  # empty for a DataFrame
    header: list[str]
    roles: dict[str, int]  # the position of each role's column
    rows: list[int]  # each row's number, as a spreadsheet shows it; for a DataFrame, its position from 0
    text: dict[str, list[str]]  # by role
    names: list[str]  # of the columns of `values`
    values: np.ndarray
    read_text: TextReader  # a large table's text is not held, as it takes several times the room of its numbers
    words: list[str] = field(default_factory=list)  # the other columns that hold only text
    bad_cells: dict[str, Cell] = field(default_factory=dict)  # the first text in each numeric column that has any
    flaw: str | None = None  # what makes every number doubtful: a short row, or an unclear decimal mark
    delimiter: str = ","
    read_objects: Callable[[int], list[Any]] | None = None  # gives the cells of the DataFrame's column at a position

    @property
    def source(self) -> str:
        """What messages call the table."""
        return self.path or "the table"

    @property
    def others(self) -> list[str]:
        """The names of the columns that have no role."""
        return [name for position, name in enumerate(self.header) if position not in self.roles.values()]

    def filled(self, role: str) -> list[str]:
        """A role's column, which must be there and have no empty cell."""
        if role not in self.text:
            otherwise = ", or name a column of numbers with --target" if role == "label" else ""
            raise InputError(f"{self.source}: there is no {role!r} column; add one{otherwise}")
        cells = self.text[role]
        if "" in cells:
            row = self.rows[cells.index("")]
            raise InputError(f"{self.source}: row {row}, column {role!r} is empty; fill it in or delete the row")
        return cells

    def position(self, name: str) -> int:
        """Where a column is. Case and spaces matter only where two names need them."""
        if name in self.header:
            return self.header.index(name)
        if name in self.roles:
            return self.roles[name]
        plain_names = list(map(plain_name, self.header))
        if plain_name(name) not in plain_names:
            raise InputError(f"{self.source}: no column is named {name!r}; there are {listed(self.header, 8)}")
        return plain_names.index(plain_name(name))

    def cells(self, name: str) -> list[str]:
        """Any column as text, as it was typed."""
        return self.notes([name])[name]

    def objects(self, name: str) -> list[Any]:
        """Return a column as Python values: a DataFrame's own objects, or a file's text. A missing cell is ""."""
        if self.read_objects is None:
            return self.cells(name)
        cells = self.read_objects(self.position(name))
        return [cells[row] for row in self.rows]

    def notes(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Several columns as text, for the price of one."""
        positions = {name: self.position(name) for name in names}
        found = {self.roles[role]: cells for role, cells in self.text.items()}
        wanted = sorted(set(positions.values()) - set(found))
        for position, by_row in zip(wanted, self.read_text(wanted) if wanted else [], strict=True):
            found[position] = [by_row[row] for row in self.rows]
        return {name: found[position] for name, position in positions.items()}

    def check_numbers(self, names: Iterable[str]) -> None:
        """Refuse text among the numbers of these columns. A manifest's notes may hold anything."""
        if self.flaw:
            raise InputError(f"{self.source}: {self.flaw}")
        for name in names:
            if name in self.bad_cells:
                fix = "correct it, or leave the cell empty"
                raise InputError(f"{self.source}: {self.bad_cells[name].not_a_number}; {fix}")

    def numbers(self, name: str) -> np.ndarray:
        """Return any column as numbers, with NaN for a missing cell. Other text is refused."""
        name = self.header[self.position(name)]
        if name in self.names and name not in self.bad_cells and not self.flaw:
            return self.values[:, self.names.index(name)].copy()
        # Read on its own, the column is spared the flaws of the others.
        reader = NumberReader(self.delimiter)
        numbers, word = reader.read(name, self.rows, self.cells(name))
        if word:
            raise InputError(f"{self.source}: {word.not_a_number}; correct it, or leave the cell empty")
        if reader.fault:
            raise InputError(f"{self.source}: {reader.fault}")
        return np.where(np.isfinite(numbers), numbers, np.nan)
