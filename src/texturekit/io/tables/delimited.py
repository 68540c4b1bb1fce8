"""Reading a CSV file: its header, below any titles, and then its rows, a block at a time.

Python's csv module decides what a row means, and names a bad cell. pyarrow is a fast path for the regular blocks of
a large file, which it reads six times as fast. A small file is read before pyarrow would have been imported.
"""

import codecs
import csv
import io
import os
import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import job_count, ordered_map, using_jobs
from texturekit.io.tables.table import (
    MISSING,
    ROLES,
    Cell,
    NumberReader,
    Table,
    channel_columns,
    find_roles,
    plain_name,
    unguarded,
)

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines; no title is longer

_SMALL_BYTES = 2**21  # up to here, the csv module has finished before pyarrow, which takes 40 ms to start
_FIRST_BLOCK_BYTES = 2**13  # enough to show the decimal mark, and which columns hold text
_BLOCK_BYTES_A_COLUMN = 2**14  # about 800 rows, over which pyarrow's cost for each column is spread
_LEAST_BLOCK_BYTES = 2**20
_MOST_BLOCK_BYTES = 2**26
_MOST_THREADS = 4  # more would only wait for the one that gathers their blocks
_NO_MARK = "\x01"  # with this as its decimal mark, pyarrow takes whole numbers alone


class Header(NamedTuple):
    """The header row of a CSV file."""

    cells: list[str]  # as the file has them
    delimiter: str
    row: int  # counted from 1
    offset: int  # in bytes

    @property
    def names(self) -> list[str]:
        return [unguarded(cell) for cell in self.cells]


def find_header(path: str, expected: Sequence[str]) -> Header:
    """Find the header: the row with a `path` or `label` column, or with one of the `expected` names."""
    with open(path, encoding="utf-8", newline="") as file:
        lines = list(islice(file, _HEADER_WITHIN))
        offset = 0
        if lines and lines[0].startswith("\ufeff"):
            lines[0] = lines[0][1:]
            offset = len(codecs.BOM_UTF8)
        index, delimiter = _likeliest_header(lines, expected)
        try:
            cells = next(csv.reader(chain(lines[index:], file), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"row {index + 1} cannot be read ({error}); check its quotation marks") from error
    offset += len("".join(lines[:index]).encode())
    return Header(cells, delimiter, index + 1, offset)


def _likeliest_header(lines: list[str], expected: Sequence[str]) -> tuple[int, str]:
    """Return the header's line and delimiter. A title may hold a known name, but a header has more, or is wider."""
    known = {*ROLES["path"], *ROLES["label"], *map(plain_name, expected)}
    candidates = {}
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            names = _plain_names(line, delimiter, known)
            matches = len(known.intersection(names)) + len(channel_columns(names))
            if matches:
                # Two known names and three columns settle it. Of lines that tie, the first and widest wins.
                columns = sum(map(bool, names))
                candidates[index, delimiter] = (min(matches, 2), min(columns, 3), -index, len(names))
        if any(rank[:2] == (2, 3) for rank in candidates.values()):
            break
    if not candidates:
        wanted = f"a column named {expected[0]!r}" if len(expected) == 1 else "a 'path' or a 'label' column"
        raise InputError(f"no header row has {wanted}; add one, or name a column with --class-column or --target")
    return max(candidates, key=candidates.__getitem__)


def _plain_names(line: str, delimiter: str, known: set[str]) -> list[str]:
    """Return the line's cells, or none if it plainly has no known name. That spares parsing long rows of numbers."""
    if known.isdisjoint(re.split(f'[{delimiter}":]', plain_name(line))):
        return []
    try:
        return list(map(plain_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
    except csv.Error:  # with the wrong delimiter, a wide header is one cell that is too long
        return []


class _Block(NamedTuple):
    """Some rows. Each column is in `text`, or else among the `parsed` positions, with its numbers in `values`."""

    rows: list[int]  # those that are not empty, counted from 0
    text: dict[int, Sequence[str]]
    parsed: list[int]
    values: np.ndarray
    length: int  # in rows, the empty ones included


def read_csv(path: str, expected: Sequence[str]) -> Table:
    """Read a CSV file whose header has a `path` or `label` column, or one of the `expected` names."""
    header = find_header(path, expected)
    names = header.names
    roles = find_roles(names)
    is_small = os.path.getsize(path) <= _SMALL_BYTES
    reader = _Reader(header, roles, keep_text=range(len(names)) if is_small else roles.values())
    reader.read(path)

    values = np.frombuffer(reader.values).reshape(len(reader.rows), len(reader.others))
    has_numbers = ~np.isnan(np.fmax.reduce(values, axis=0, initial=np.nan))
    kept = []
    words = []
    bad_cells = {}
    for column, position in enumerate(reader.others):
        word = reader.first_words.get(position)
        only_words = word and (not has_numbers[column] or names[position] in reader.numbers.truth_columns)
        if only_words:
            words.append(names[position])
        elif has_numbers[column] or names[position]:
            kept.append(column)
            if word:
                bad_cells[names[position]] = word
    return Table(
        path,
        names,
        roles,
        reader.rows,
        text={role: reader.text[position] for role, position in roles.items()},
        names=[names[reader.others[column]] for column in kept],
        values=values if len(kept) == len(reader.others) else values[:, kept],
        read_text=reader.text_by_row if is_small else partial(_read_text, path, header, roles),
        words=words,
        bad_cells=bad_cells,
        flaw=reader.short_row or reader.numbers.fault,
        delimiter=header.delimiter,
    )


def _read_text(path: str, header: Header, roles: dict[str, int], positions: Sequence[int]) -> list[dict[int, str]]:
    reader = _Reader(header, roles, keep_text=[*roles.values(), *positions])
    reader.read(path)
    return reader.text_by_row(positions)


class _Reader:
    """Gathers the numbers of every column that has no role, and the text of those at the `keep_text` positions."""

    def __init__(self, header: Header, roles: dict[str, int], keep_text: Collection[int]) -> None:
        self._header = header
        self._names = header.names
        self._role_positions = set(roles.values())
        self.others = [position for position in range(len(self._names)) if position not in self._role_positions]
        self._column_of = {position: column for column, position in enumerate(self.others)}
        self._next_row = header.row
        self.rows: list[int] = []
        self.text: dict[int, list[str]] = {position: [] for position in keep_text}
        self.values = array("d")  # grows in place, where joining arrays would need twice the memory
        self.numbers = NumberReader(header.delimiter)
        self.first_words: dict[int, Cell] = {}
        self.short_row: str | None = None

    def read(self, path: str) -> None:
        with open(path, "rb") as file, using_jobs(min(job_count(), _MOST_THREADS)):
            file.seek(self._header.offset)
            parts = _whole_rows(file, len(self._names))
            self._add(self._parse_untidy(next(parts, b"")))
            for data, block in ordered_map(lambda data: (data, self._parse_regular(data)), parts):
                self._add(block or self._parse_untidy(data))

    def text_by_row(self, positions: Sequence[int]) -> list[dict[int, str]]:
        columns = []
        for position in positions:
            cells = self.text[position]
            meanings = cells if position in self._role_positions else map(unguarded, cells)
            columns.append(dict(zip(self.rows, meanings, strict=True)))
        return columns

    def _add(self, block: _Block) -> None:
        rows = [self._next_row + row for row in block.rows]
        values = block.values
        if len(block.parsed) < len(self.others):
            values = np.empty((len(rows), len(self.others)))
            values[:, [self._column_of[position] for position in block.parsed]] = block.values
        for position, cells in block.text.items():
            self._check_quotation(position, rows, cells)
            if position in self._role_positions:
                meanings = {cell: unguarded(cell) for cell in set(cells)}  # labels repeat, and can share one string
                self.text[position] += map(meanings.__getitem__, cells)
                continue
            if position in self.text:
                self.text[position] += cells  # few of these are ever asked for, so they stay as typed until then
            values[:, self._column_of[position]], word = self.numbers.read(self._names[position], rows, cells)
            if word:
                self.first_words.setdefault(position, word)
        self.rows += rows
        self._next_row += block.length
        self.values.frombytes(values.tobytes())

    def _check_quotation(self, position: int, rows: list[int], cells: Sequence[str]) -> None:
        """Refuse a cell whose unclosed quotation mark has swallowed whole rows."""
        joined = "".join(cells)
        if "\n" not in joined and "\r" not in joined:
            return
        for row, cell in zip(rows, cells, strict=True):
            counts = [line.count(self._header.delimiter) for line in cell.splitlines() if line]
            # A note may have several lines, and commas in them. It is rare for one to look like a whole row.
            swallowed = sum(counts) if position in self._role_positions else max(counts[1:], default=0)
            if len(counts) > 1 and swallowed >= len(self._names) - 1 > 0:
                name = self._names[position]
                raise InputError(f"row {row}, column {name!r} runs over other rows; close its quotation")

    def _parse_regular(self, data: bytes) -> _Block | None:
        """Parse a block with pyarrow. Return None if a row has another width, or a number is not plain."""
        if b'"' in data and b' "' in data:  # pyarrow takes a quotation mark after a space for text
            return None
        width = len(self._names)
        as_text = {*self.first_words, *self.text}
        truths = self.numbers.truth_columns
        parsed = [
            position for position in self.others if position not in as_text and self._names[position] not in truths
        ]
        if not parsed:
            return None
        import pyarrow.csv

        types = dict.fromkeys(map(str, range(width)), pyarrow.string())
        types |= dict.fromkeys(map(str, parsed), pyarrow.float64())
        try:
            table = pyarrow.csv.read_csv(
                pyarrow.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(types)),
                pyarrow.csv.ParseOptions(delimiter=self._header.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    null_values=[*MISSING, *map(str.upper, MISSING)],
                    decimal_point=self.numbers.decimal_mark or _NO_MARK,
                ),
            )
        except pyarrow.ArrowInvalid:
            return None
        values = table_as_array(table.select(parsed))
        text = {position: table[position].to_pylist() for position in sorted(set(range(width)) - set(parsed))}
        if any(self._header.cells[position] in cells for position, cells in text.items() if self._names[position]):
            return None  # perhaps the header again, whose other names are numbers
        return _without_empty_rows(_Block(list(range(len(table))), text, parsed, values, len(table)))

    def _parse_untidy(self, data: bytes) -> _Block:
        """Parse any block with the csv module. Empty rows and repeated headers are left out."""
        lines = io.StringIO(data.decode(), newline="")
        rows = []
        records = []
        row = self._next_row
        try:
            for cells in csv.reader(lines, delimiter=self._header.delimiter, skipinitialspace=True):
                # The header comes again where tables were joined end to end.
                if any(map(str.strip, cells)) and not self._is_header(cells):
                    rows.append(row - self._next_row)
                    records.append(cells if len(cells) == len(self._names) else self._fitted(row, cells))
                row += 1
        except csv.Error as error:
            raise InputError(f"row {row} cannot be read ({error}); check its quotation marks") from error
        columns = zip(*records, strict=True)
        return _Block(rows, dict(enumerate(columns)), [], np.empty((len(rows), 0)), row - self._next_row)

    def _is_header(self, cells: list[str]) -> bool:
        header = self._header.cells
        return cells[0].lstrip("\ufeff") == header[0] and cells[1:] == header[1:]

    def _fitted(self, row: int, cells: list[str]) -> list[str]:
        """Make a row as wide as the header. Spreadsheets drop or add empty cells at its end."""
        width = len(self._names)
        mismatch = f"row {row} has {len(cells)} cells but the header has {width}"
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(f"{mismatch}; put quotation marks round a value that holds {self._header.delimiter!r}")
        lacks_a_number = any(
            self._names[position] and position in self._column_of for position in range(len(cells), width)
        )
        if lacks_a_number and not self.short_row:
            self.short_row = f"{mismatch}; complete the row or delete it"
        return cells[:width] + [""] * (width - len(cells))


def _without_empty_rows(block: _Block) -> _Block:
    filled = ~np.isnan(block.values).all(axis=1)
    for index in np.flatnonzero(~filled).tolist():
        filled[index] = any(cells[index].strip() for cells in block.text.values())
    if filled.all():
        return block
    text: dict[int, Sequence[str]] = {position: list(compress(cells, filled)) for position, cells in block.text.items()}
    return block._replace(rows=list(compress(block.rows, filled)), text=text, values=block.values[filled])


def _whole_rows(file: BinaryIO, width: int) -> Iterator[bytes]:
    """Yield the rest of the file in blocks, cut at line ends that are outside quotation marks."""
    is_small = os.fstat(file.fileno()).st_size <= _SMALL_BYTES
    size = _SMALL_BYTES if is_small else _FIRST_BLOCK_BYTES
    while data := file.read(size):
        parts = [data + file.readline()]
        quotation_marks = parts[0].count(b'"') if b'"' in parts[0] else 0  # looking is much quicker than counting
        while quotation_marks % 2 and parts[-1]:
            parts.append(file.readline())
            quotation_marks += parts[-1].count(b'"')
        yield b"".join(parts)
        size = min(max(width * _BLOCK_BYTES_A_COLUMN, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)


def table_as_array(table: Any) -> np.ndarray:
    """Return a pyarrow table's numbers as floats, with NaN for nulls. `to_numpy` would import pandas."""
    values = np.empty(table.shape)
    start = 0
    for batch in table.to_batches() if table.num_columns else []:
        values[start : start + len(batch)] = batch.to_tensor(null_to_nan=True)
        start += len(batch)
    return values
