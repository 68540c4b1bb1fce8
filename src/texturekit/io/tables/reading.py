"""Reading a manifest or a feature table. A CSV file, a Parquet file and a DataFrame give the same `Table`."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.io.images.failures import decoding, naming
from texturekit.io.tables.delimited import read_csv, table_as_array
from texturekit.io.tables.table import NumberReader, Table, find_roles, plain_name

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["TABLE_ENDINGS", "Table", "frame_table", "is_table", "plain_name", "read_table"]

log = logging.getLogger("texturekit")

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")

_ROWS_AT_ONCE = 2048  # of a DataFrame, so that only a small part of it is ever copied twice
_LARGEST_EXACT = 2**53  # above this, every float is a whole number


def is_table(path: str) -> bool:
    """Tell from its ending whether a file is a table."""
    return path.lower().endswith(TABLE_ENDINGS)


def read_table(path: str, expected: Sequence[str] = ()) -> Table:
    """Read a CSV or Parquet file. A CSV file's header has a `path` or `label` column, or an `expected` name."""
    with naming(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("it is not a plain file; save the table to one")
        try:
            table = _read_parquet(path) if path.lower().endswith(".parquet") else read_csv(path, expected)
        except UnicodeDecodeError as error:
            raise InputError("it is not UTF-8 text; save it as 'CSV UTF-8'") from error
        if not table.rows:
            raise InputError("it has a header but no rows")
    return _tidied(table)


def frame_table(frame: "pd.DataFrame") -> Table:
    """Return the table that the DataFrame's CSV or Parquet file would give. The DataFrame is not changed."""
    if not len(frame):
        raise InputError("the table has no rows")
    return _tidied(_read_frame(frame))


def _tidied(table: Table) -> Table:
    table.values[np.isinf(table.values)] = np.nan
    return _without_summary(table)


def _without_summary(table: Table) -> Table:
    """Leave out a spreadsheet's closing row of totals, which would become a class or a sample of its own."""
    cells = table.text.get("path") or table.text.get("label") or []
    first_name = table.header[0] if table.header else ""
    if not cells and (first_name in table.words or first_name in table.bad_cells):
        cells = table.cells(first_name)
    if len(cells) < 2 or cells[-1].lower().rstrip(":") not in _SUMMARIES or cells.count(cells[-1]) > 1:
        return table
    log.warning("passed over row %d of %s, %r, as a summary", table.rows[-1], table.source, cells[-1])
    return table.only_rows(np.arange(len(cells)) < len(cells) - 1)


def _without_empty_rows(table: Table) -> Table:
    """Leave out the rows of a manifest that are wholly empty, as the CSV reader does."""
    key = table.text.get("path") or table.text.get("label") or []
    if "" not in key or len(table.header) == 1:
        return table
    keep = ~np.isnan(table.values).all(axis=1)
    for cells in [*table.text.values(), *table.notes(table.words).values()]:
        keep |= np.array(list(map(bool, cells)))
    return table.only_rows(keep) if keep.any() else table


def _read_parquet(path: str) -> Table:
    """Read a Parquet file. A named index that pandas saved in it becomes the leading columns."""
    import pyarrow
    from pyarrow import types

    data = _parquet_columns(path)
    all_names = data.column_names
    saved_index = (data.schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in all_names if name in saved_index or name.startswith("__index_level_")]
    levels = [name for name in index if not name.startswith("__index_level_")]
    # pandas saves an index of evenly spaced numbers as a description, not as a column.
    ranges = {str(level["name"]): level for level in saved_index if isinstance(level, dict) and level["name"]}
    body = [position for position, name in enumerate(all_names) if name not in index]
    names = [all_names[position] for position in body]
    level_names = _new_names([*levels, *ranges], names)
    header = [*level_names, *names]
    # Floats are held in the table's values alone, and are read again if their text is asked for.
    held = {
        field.name: data[position] for position, field in enumerate(data.schema) if not types.is_floating(field.type)
    }

    def objects(position: int) -> list[Any]:
        name = header[position]
        if position < len(level_names) and name in ranges:
            return list(range(ranges[name]["start"], ranges[name]["stop"], ranges[name]["step"]))
        column = held[name] if name in held else _parquet_columns(path, [name])[0]
        return list(map(_tidy, column.to_pylist()))

    def floats(columns: list[int]) -> np.ndarray:
        numbers = data.select([body[column] for column in columns])
        if set(numbers.schema.types) != {pyarrow.float64()}:
            as_floats = pyarrow.schema((name, pyarrow.float64()) for name in numbers.column_names)
            numbers = numbers.cast(as_floats, safe=False)
        return table_as_array(numbers)

    kinds = data.select(body).schema.types
    numeric = [types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind) for kind in kinds]
    return _typed_table(path, header, list(range(1, data.num_rows + 1)), numeric, floats, objects)


def _parquet_columns(path: str, names: list[str] | None = None) -> Any:
    import pyarrow.parquet

    with open(path, "rb") as file, decoding():
        return pyarrow.parquet.ParquetFile(file).read(names)


def _read_frame(frame: "pd.DataFrame") -> Table:
    """Read a DataFrame. Its named index levels become the leading columns."""
    names = list(map(str, frame.columns.tolist()))
    levels = {str(name): level for level, name in enumerate(frame.index.names) if name is not None}
    level_names = _new_names(list(levels), names)

    def objects(position: int) -> list[Any]:
        if position < len(level_names):
            column = frame.index.get_level_values(levels[level_names[position]])
        else:
            column = frame.iloc[:, position - len(level_names)]
        gaps = np.asarray(column.isna())
        if column.dtype.kind in "fiub" and not gaps.any():
            return column.tolist()
        return ["" if gap else _tidy(cell) for cell, gap in zip(column.tolist(), gaps.tolist(), strict=True)]

    def floats(columns: list[int]) -> np.ndarray:
        values = np.empty((len(frame), len(columns)))
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            values[part] = frame.iloc[part].iloc[:, columns].to_numpy(float, na_value=np.nan)
        return values

    numeric = [dtype.kind in "fiub" for dtype in frame.dtypes.tolist()]
    table = _typed_table("", [*level_names, *names], list(range(len(frame))), numeric, floats, objects)
    table.read_objects = objects
    return table


def _new_names(levels: list[str], columns: list[str]) -> list[str]:
    """Return the names of the index levels that no column has already."""
    taken = set(map(plain_name, columns)) if levels else set()
    return [name for name in levels if plain_name(name) not in taken]


def _typed_table(
    path: str,
    header: list[str],
    rows: list[int],
    numeric: list[bool],
    floats: Callable[[list[int]], np.ndarray],
    objects: Callable[[int], list[Any]],
) -> Table:
    """Build the table that a CSV file of the same cells would give.

    The header starts with the index levels. `numeric` tells which of the other columns have a numeric type, and
    `floats` reads some of those, counted in the same way. `objects` reads the column at any position of the header.
    """
    header = [name.strip() for name in header]
    roles = find_roles(header)
    read_text = partial(_text_by_row, objects, rows)
    first = len(header) - len(numeric)
    others = [position for position in range(len(header)) if position not in roles.values()]
    typed = [position for position in others if position >= first and numeric[position - first]]

    reader = NumberReader(",")
    parsed = {}
    words = []
    bad_cells = {}
    for position in sorted(set(others) - set(typed)):
        name = header[position]
        numbers, word = reader.read(name, rows, _as_text(objects(position), rows))
        if word and (name in reader.truth_columns or all(map(math.isnan, numbers))):
            words.append(name)
        elif position >= first:
            parsed[position] = numbers
            if word:
                bad_cells[name] = word

    kept = sorted([*typed, *parsed])
    values = floats([position - first for position in typed])
    if parsed:
        values = np.insert(values, np.searchsorted(typed, list(parsed)), np.transpose(list(parsed.values())), axis=1)
    text = {role: _as_text(objects(position), rows) for role, position in roles.items()}
    names = [header[position] for position in kept]
    table = Table(path, header, roles, rows, text, names, values, read_text, words, bad_cells, reader.fault)
    return _without_empty_rows(table)


def _text_by_row(
    objects: Callable[[int], list[Any]], rows: list[int], positions: Sequence[int]
) -> list[dict[int, str]]:
    return [dict(zip(rows, _as_text(objects(position), rows), strict=True)) for position in positions]


def _tidy(cell: Any) -> Any:
    """Return a cell with its text trimmed, or "" if it is missing."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else cell


def _as_text(cells: list[Any], rows: list[int]) -> list[str]:
    if set(map(type, cells)) <= {str, int}:
        return list(map(str, cells))
    return [_cell_text(cell, row) for cell, row in zip(cells, rows, strict=True)]


def _cell_text(cell: Any, row: int) -> str:
    """Return a cell as a person would type it. An image in memory gets a short name."""
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < _LARGEST_EXACT:
        return str(int(cell))  # one empty cell makes pandas hold a column of whole numbers as floats
    if isinstance(cell, os.PathLike):
        return os.fsdecode(cell)
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, np.ndarray) and cell.ndim == 1:  # a list, as pandas reads it from Parquet
        return str(cell.tolist())
    kind = type(cell)
    if not isinstance(cell, np.generic) and (hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")):
        return f"<image in row {row}>"
    return str(cell)
