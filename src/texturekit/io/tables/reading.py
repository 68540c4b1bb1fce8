"""Reading manifests and feature tables, as spreadsheets save them."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import TextIO

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.io.images.reading import naming
from texturekit.io.tables.cells import unguarded
from texturekit.io.tables.numbers import NumberColumns

log = logging.getLogger("texturekit")

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet")
_ROLES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "category"),
    "group": ("group",),
    "mask": ("mask", "maskpath"),
    "region": ("region",),
}
_HEADER_WITHIN = 50
_SPACERS = str.maketrans("", "", " _-\xa0\r\n")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


@dataclass
class Table:
    """`text` has the columns with a role, by role. `values` has the numeric ones, and `rows` each row's number.

    `words` names the columns that hold only text. `fault` tells of a cell that makes `values` unusable,
    which matters only if the table turns out to be more than a manifest.
    """

    path: str
    text: dict[str, list[str]]
    rows: list[int]
    names: list[str]
    values: np.ndarray
    words: list[str] = field(default_factory=list)
    fault: str | None = None

    def filled(self, role: str) -> list[str]:
        if role not in self.text:
            raise InputError(f"{self.path}: there is no {role!r} column; add one")
        if "" in (cells := self.text[role]):
            row = self.rows[cells.index("")]
            raise InputError(f"{self.path}: row {row}, column {role!r} is empty; fill it in or delete the row")
        return cells


def is_table(path: str) -> bool:
    return path.lower().endswith(TABLE_ENDINGS)


def read_table(path: str, expected: Sequence[str] = ()) -> Table:
    """The header is the first row with a `path` or `label` column, or with one of the `expected` names."""
    with naming(path):
        if path.lower().endswith(".parquet"):
            table = _read_parquet(path)
        else:
            try:
                with open(path, encoding="utf-8-sig", newline="") as file:
                    table = _read_csv(path, file, expected)
            except UnicodeDecodeError as error:
                raise InputError("it is not UTF-8 text; save it as 'CSV UTF-8'") from error
        if not table.rows:
            raise InputError("it has a header but no rows")
        table.values[np.isinf(table.values)] = np.nan
        return _without_summary(table)


def _without_summary(table: Table) -> Table:
    """A spreadsheet's closing row of totals would become a class of its own."""
    cells = table.text.get("path") or table.text.get("label") or [""]
    if len(cells) < 2 or cells[-1].lower().rstrip(":") not in _SUMMARIES or cells.count(cells[-1]) > 1:
        return table
    log.warning("passed over row %d of %s, %r, as a summary", table.rows[-1], table.path, cells[-1])
    text = {role: column[:-1] for role, column in table.text.items()}
    return replace(table, text=text, rows=table.rows[:-1], values=table.values[:-1])


def _key(name: str) -> str:
    return name.strip().lower().translate(_SPACERS)


def _roles(header: Sequence[str]) -> dict[str, int]:
    keys = list(map(_key, header))
    roles = {}
    for role, aliases in _ROLES.items():
        if alias := next((alias for alias in aliases if alias in keys), None):
            roles[role] = keys.index(alias)
    counts = Counter(key if key in _ROLES else name for name, key in zip(header, keys, strict=True) if name)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}; rename or delete one")
    return roles


def _find_header(lines: list[str], expected: Sequence[str]) -> tuple[int, str]:
    """The header's line and delimiter. A title may hold one of our words, but a header has more columns."""
    known = {*_ROLES["path"], *_ROLES["label"], *map(_key, expected)}
    found = []
    for number, line in enumerate(lines):
        if known.isdisjoint(re.split(r'[,;\t|"]', line.lower().translate(_SPACERS))):
            continue
        for delimiter in ",;\t|":
            keys = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if hits := len(known.intersection(keys)):
                found.append((-min(hits, 2), -min(sum(map(bool, keys)), 3), number, -len(keys), delimiter))
    if not found:
        raise InputError("no header row has a 'path' or a 'label' column; add one")
    _, _, number, _, delimiter = min(found)
    return number, delimiter


def _records(file: TextIO, expected: Sequence[str]) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    """The delimiter, and the header and rows that are not empty, numbered as a spreadsheet numbers them."""
    lines = list(islice(file, _HEADER_WITHIN))
    skipped, delimiter = _find_header(lines, expected)

    def records() -> Iterator[tuple[int, list[str]]]:
        rest = chain(lines[skipped:], file)
        for number, line in enumerate(rest, skipped + 1):
            try:
                if '"' in line:
                    cells = next(csv.reader(chain([line], rest), delimiter=delimiter, skipinitialspace=True))
                else:  # several times as quick
                    cells = line.rstrip("\r\n").split(delimiter)
            except csv.Error as error:
                raise InputError(f"row {number} cannot be read ({error}); check its quotation marks") from error
            if any(map(str.strip, cells)):
                yield number, cells

    return delimiter, records()


def _read_csv(path: str, file: TextIO, expected: Sequence[str]) -> Table:
    delimiter, records = _records(file, expected)
    _, raw_header = next(records)
    header = [unguarded(cell) for cell in raw_header]
    roles = _roles(header)
    others = [i for i in range(len(header)) if i not in roles.values()]
    needed = 1 + max((i for i in others if header[i]), default=0)
    text: dict[str, list[str]] = {role: [] for role in roles}
    rows, numbers, short = [], NumberColumns([header[i] for i in others], delimiter), None
    for number, cells in records:
        if cells == raw_header:  # tables joined end to end
            continue
        if len(cells) != len(header):
            mismatch = f"row {number} has {len(cells)} cells but the header has {len(header)}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{mismatch}; put quotation marks round a value that holds {delimiter!r}")
            if len(cells) < needed:
                short = short or f"{mismatch}; complete the row or delete it"
            cells += [""] * (len(header) - len(cells))
        rows.append(number)
        for role, column in roles.items():
            text[role].append(unguarded(cells[column]))
            if "\n" in cells[column] and cells[column].count(delimiter) >= len(header) - 1 > 0:
                raise InputError(f"row {number}, column {header[column]!r} runs over other rows; close its quotation")
        numbers.add(number, [cells[i] for i in others])
    names, values, words, fault = numbers.finish(len(rows))
    return Table(path, text, rows, names, values, words, short or fault)


def _read_parquet(path: str) -> Table:
    types = import_extra("pyarrow.types", "parquet")
    with open(path, "rb") as file:
        data = import_extra("pyarrow.parquet", "parquet").ParquetFile(file).read()
    header = [name.strip() for name in data.column_names]
    roles = _roles(header)
    text = {role: ["" if cell is None else str(cell) for cell in data[i].to_pylist()] for role, i in roles.items()}
    others = [i for i in range(len(header)) if i not in roles.values()]
    numeric = [i for i in others if types.is_floating(data[i].type) or types.is_integer(data[i].type)]
    values = np.empty((data.num_rows, len(numeric)))
    for k, i in enumerate(numeric):
        values[:, k] = data[i].to_numpy()
    words = [header[i] for i in others if i not in numeric]
    return Table(path, text, list(range(1, data.num_rows + 1)), [header[i] for i in numeric], values, words)
