"""A manifest or a feature table: the roles of its columns, and the meaning of its cells."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import orjson

from texturekit._core.columns import listed
from texturekit._core.errors import InputError

# The names that each role's column may have, as `plain_name` writes them, most likely first.
ROLES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "category"),
    "group": ("group",),
    "split": ("split",),
    "mask": ("mask", "maskpath"),
    "region": ("region",),
    "tile": ("tile",),
}
_MANIFEST_ROLES = {  # only beside a path
    "mask_value": ("maskvalue",),
    "regions": ("regions", "regionspath"),
    "defect_mask": ("defectmask", "defectmaskpath"),
}
_SPACERS = str.maketrans("", "", " _-\xa0\r\n")

_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "null", "none", "-", "–", "—", "?", ".")
"""What people type for a missing value, in lower case."""

_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<by>[.,' \xa0\u202f’])\d{3}((?P=by)\d{3})*([.,]\d*)?")  # 1 234,5
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

TextReader = Callable[[Sequence[int]], list[dict[int, str]]]
"""Gives the text of the columns at some positions, each by row number."""


def plain_name(name: str) -> str:
    """Return a column's name without what people vary: case, spaces, hyphens and underscores."""
    return name.strip().lower().translate(_SPACERS)


def channel_columns(names: Sequence[str]) -> dict[str, str]:
    """Return the columns `path:NAME`, by the name of the channel that each gives."""
    parts = {name: name.partition(":") for name in names if ":" in name}
    return {
        tail.strip(): name for name, (head, _, tail) in parts.items() if plain_name(head) == "path" and tail.strip()
    }


def find_roles(names: Sequence[str]) -> dict[str, int]:
    """Return the position of each role's column, for the roles that the table has."""
    plain_names = list(map(plain_name, names))
    channels = channel_columns(names)
    has_path = bool(channels) or not set(ROLES["path"]).isdisjoint(plain_names)
    roles = {}
    for role, aliases in (ROLES | _MANIFEST_ROLES if has_path else ROLES).items():
        present = [alias for alias in aliases if alias in plain_names]
        if present:
            roles[role] = plain_names.index(present[0])
    if channels and "path" not in plain_names:
        roles["path"] = names.index(next(iter(channels.values())))
    role_names = {plain_name(role) for role in roles}
    counts = Counter(plain if plain in role_names else name for name, plain in zip(names, plain_names, strict=True))
    repeated = [name for name, count in counts.items() if name and count > 1]
    if repeated:
        raise InputError(f"two columns are named {repeated[0]!r}; rename or delete one")
    return roles


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'")
    formula = bare.startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(bare)
    return formula or bare != bare.strip()


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or that reading would trim."""
    return "'" + text if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    """Return the text that a CSV cell stands for: trimmed, or without the apostrophe that `guarded` added."""
    cell = cell.lstrip(" ")
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell.strip()


class Cell(NamedTuple):
    """The place and the text of one cell, for messages."""

    row: int
    column: str
    text: str

    @property
    def place(self) -> str:
        return f"row {self.row}, column {self.column!r}"

    @property
    def not_a_number(self) -> str:
        return f"{self.place} holds {self.text[:40]!r}, which is not a number"


class NumberReader:
    """Reads the numbers of one table. Only at its end is it known whether they all use one decimal mark."""

    def __init__(self, delimiter: str) -> None:
        self._first_point: Cell | None = None
        self._first_comma: Cell | None = None
        self._comma_is_decimal = delimiter == ";"  # spreadsheets use semicolons where the comma is taken
        self.truth_columns: set[str] = set()  # those with True or False, which are numbers unless other text is there

    @property
    def decimal_mark(self) -> str | None:
        """The table's mark, once a cell has shown it beyond doubt."""
        if self._first_point:
            return "."
        return "," if self._first_comma and self._comma_is_decimal else None

    @property
    def fault(self) -> str | None:
        """Why the numbers read so far are ambiguous, if they are."""
        comma = self._first_comma
        point = self._first_point
        fix = "write every number with one decimal mark and no thousands separator"
        if comma and point:
            return f"{comma.text!r} in {comma.place} has a comma but {point.text!r} in {point.place} has a point; {fix}"
        if comma and not self._comma_is_decimal:
            return f"the comma of {comma.text!r} in {comma.place} could mark decimals or thousands; {fix}"
        return None

    def read(self, name: str, rows: Sequence[int], cells: Sequence[str]) -> tuple[list[float], Cell | None]:
        """Return a column's numbers, with NaN for gaps and text, and its first cell of text."""
        joined = ",".join(cells)
        # The first decimal point goes the careful way, which notes its place.
        if self._first_point or "." not in joined:
            plain = _plain_numbers(joined)
            if len(plain) == len(cells):
                return plain, None
        values = []
        first_word = None
        known: dict[str, float | None] = {}  # a column of text mostly repeats itself
        for row, text in zip(rows, cells, strict=True):
            if text not in known:
                known[text] = self._number(Cell(row, name, text))
            value = known[text]
            if value is None and first_word is None:
                first_word = Cell(row, name, text)
            values.append(math.nan if value is None else value)
        return values, first_word

    def _number(self, cell: Cell) -> float | None:
        """Return a cell's number: NaN for a missing value, and None for text."""
        text = cell.text.strip().replace("−", "-")
        if text.lower() in MISSING:
            return math.nan
        if text.lower() in _TRUTH:
            self.truth_columns.add(cell.column)
            return _TRUTH[text.lower()]
        if "_" in text:  # Python would read the name 15_1 as 151
            return None
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped["by"] not in ".," or text.count(".") + text.count(",") > 1):
            text = text.replace(grouped["by"], "")
            self._comma_is_decimal |= "," in text
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            return None
        if "," in text:
            self._first_comma = self._first_comma or cell
            self._comma_is_decimal |= not _COULD_BE_THOUSANDS.fullmatch(text)
        elif "." in text:
            self._first_point = self._first_point or cell
        return number


def _plain_numbers(joined: str) -> list[float]:
    """Parse plain numbers between commas, six times as fast as `float`. Any other text gives an empty list."""
    text = joined.encode()
    has_other_characters = text.translate(None, delete=b"0123456789.,eE+- ")
    try:
        return [] if has_other_characters else orjson.loads(b"[" + text + b"]")
    except orjson.JSONDecodeError:
        return []


@dataclass
class Table:
    """A table as it was read. Columns with a role, such as path or label, are text. `values` has the numeric rest."""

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

    def only_rows(self, keep: np.ndarray) -> "Table":
        """Return the table with the rows for which `keep` is true."""
        rows = list(compress(self.rows, keep))
        return replace(
            self,
            rows=rows,
            text={role: list(compress(cells, keep)) for role, cells in self.text.items()},
            values=self.values[: len(rows)] if keep[: len(rows)].all() else self.values[keep],  # a slice is no copy
            bad_cells={name: cell for name, cell in self.bad_cells.items() if cell.row in rows},
        )

    @property
    def others(self) -> list[str]:
        """The names of the columns that have no role."""
        return [name for position, name in enumerate(self.header) if position not in self.roles.values()]

    def filled(self, role: str) -> list[str]:
        """Return a role's column, which must be there and have no empty cell."""
        if role not in self.text:
            otherwise = ", or name a column of numbers with --target" if role == "label" else ""
            raise InputError(f"{self.source}: there is no {role!r} column; add one{otherwise}")
        cells = self.text[role]
        if "" in cells:
            row = self.rows[cells.index("")]
            raise InputError(f"{self.source}: row {row}, column {role!r} is empty; fill it in or delete the row")
        return cells

    def position(self, name: str) -> int:
        """Return where a column is. Case and spaces matter only where two names need them."""
        if name in self.header:
            return self.header.index(name)
        if name in self.roles:
            return self.roles[name]
        plain_names = list(map(plain_name, self.header))
        if plain_name(name) not in plain_names:
            raise InputError(f"{self.source}: no column is named {name!r}; there are {listed(self.header, 8)}")
        return plain_names.index(plain_name(name))

    def cells(self, name: str) -> list[str]:
        """Return any column as text, as it was typed."""
        return self.notes([name])[name]

    def objects(self, name: str) -> list[Any]:
        """Return a column as Python values: a DataFrame's own objects, or a file's text. A missing cell is ""."""
        if self.read_objects is None:
            return self.cells(name)
        cells = self.read_objects(self.position(name))
        return [cells[row] for row in self.rows]

    def notes(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return several columns as text. A large file is read again once for all of them."""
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
