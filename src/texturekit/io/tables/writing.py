"""Streaming rows to CSV or Parquet."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import orjson

from texturekit._core.columns import printable
from texturekit._core.parallel import batches
from texturekit.io.atomic import PathLike, replacing
from texturekit.io.tables.table import guarded

OUTPUT_ENDINGS = (".csv", ".parquet")
Cell = str | int | float | bool | None
Row = tuple[Sequence[Cell], np.ndarray]
"""The leading cells, and then any features."""

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # some spreadsheets split at semicolons too
_PARQUET_GROUP_ROWS = 4096  # held at once: 18 MB of the default features


def write_table(path: PathLike | None, leading: Sequence[str], features: Sequence[str], rows: Iterable[Row]) -> None:
    """Write rows to a CSV or Parquet file, or as CSV to stdout if there is no path. None is an empty cell."""
    if path is None:
        _print_csv([*leading, *features], rows)
        return
    with replacing(path) as draft, open(draft, "wb", buffering=2**18) as file:
        if str(path).lower().endswith(".parquet"):
            _write_parquet(file, leading, features, rows)
        else:
            _write_csv(file.write, [*leading, *features], rows)


def _encodable(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a file's name need not be valid Unicode


def _csv_cell(cell: Cell) -> bytes:
    if cell is None:
        return b""
    text = guarded(cell) if isinstance(cell, str) else str(cell)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return _encodable(text)


def _print_csv(header: Sequence[str], rows: Iterable[Row]) -> None:
    """Write CSV to stdout. A terminal gets control characters escaped, and a pipe gets the true text."""
    stdout = sys.stdout
    if stdout.isatty():
        header = list(map(printable, header))
        rows = (([printable(c) if isinstance(c, str) else c for c in cells], values) for cells, values in rows)
    if hasattr(stdout, "buffer"):
        _write_csv(stdout.buffer.write, header, rows)
    else:  # as in a notebook
        _write_csv(lambda line: stdout.write(line.decode()), header, rows)
    stdout.flush()


def _write_csv(write: Callable[[bytes], object], header: Sequence[str], rows: Iterable[Row]) -> None:
    # The header waits for the first row, so that a job that fails at once prints nothing.
    pending = b",".join(map(_csv_cell, header)) + b"\n"
    for cells, values in rows:
        parts = list(map(_csv_cell, cells))
        if values.size:  # orjson prints floats exactly, and ten times as fast as Python
            parts.append(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b""))
        write(pending + b",".join(parts) + b"\n")
        pending = b""


def _write_parquet(file: BinaryIO, leading: Sequence[str], features: Sequence[str], rows: Iterable[Row]) -> None:
    import pyarrow.parquet

    names = [_encodable(name).decode() for name in (*leading, *features)]
    parts = (_arrow_table(names, batch) for batch in batches(rows, _PARQUET_GROUP_ROWS))
    # The file needs every column's type at its start, and empty cells do not show one.
    waiting = []
    schema = pyarrow.schema([])
    for part in parts:
        waiting.append(part)
        schema = pyarrow.unify_schemas([schema, part.schema])
        if pyarrow.null() not in schema.types:
            break
    with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=names[: len(leading)]) as writer:
        for part in chain(waiting, parts):
            writer.write_table(part if part.schema == schema else part.cast(schema))


def _arrow_table(names: list[str], rows: list[Row]) -> Any:
    import pyarrow

    leading_columns = zip(*(map(_parquet_cell, cells) for cells, _ in rows), strict=True)
    feature_columns = np.stack([values for _, values in rows], axis=1)
    return pyarrow.table([*map(list, leading_columns), *feature_columns], names=names)


def _parquet_cell(cell: Cell) -> Cell:
    return _encodable(cell).decode() if isinstance(cell, str) else cell
