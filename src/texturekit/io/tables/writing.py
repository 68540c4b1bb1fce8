"""Streaming rows to CSV or Parquet."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
import orjson

from texturekit._core.parallel import batches
from texturekit.io.atomic import PathLike, replacing
from texturekit.io.tables.cells import guarded

OUTPUT_ENDINGS = (".csv", ".parquet")
Cell = str | int | float | bool
Row = tuple[Sequence[Cell], np.ndarray]
"""The leading cells, and then any features."""

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # some spreadsheets split at semicolons too
_PARQUET_GROUP_ROWS = 4096  # held at once: 18 MB of the default features


def write_table(path: PathLike | None, leading: Sequence[str], features: Sequence[str], rows: Iterable[Row]) -> None:
    """With no path, CSV goes to stdout."""
    if path is None:
        _write_csv(sys.stdout.buffer, [*leading, *features], rows)
        return
    with replacing(path) as draft, open(draft, "wb", buffering=2**18) as file:
        if str(path).lower().endswith(".parquet"):
            _write_parquet(file, leading, features, rows)
        else:
            _write_csv(file, [*leading, *features], rows)


def _encodable(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a file's name need not be valid Unicode


def _csv_cell(cell: Cell) -> bytes:
    text = guarded(cell) if isinstance(cell, str) else str(cell)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return _encodable(text)


def _write_csv(file: BinaryIO, header: Sequence[str], rows: Iterable[Row]) -> None:
    # The header waits for the first row, so that a job that fails at once prints nothing.
    pending = b",".join(map(_csv_cell, header)) + b"\n"
    for cells, values in rows:
        parts = list(map(_csv_cell, cells))
        if values.size:  # orjson prints floats exactly, and ten times as fast as Python
            parts.append(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b""))
        file.write(pending + b",".join(parts) + b"\n")
        pending = b""
    file.flush()


def _write_parquet(file: BinaryIO, leading: Sequence[str], features: Sequence[str], rows: Iterable[Row]) -> None:
    import pyarrow
    import pyarrow.parquet

    names = [_encodable(name).decode() for name in (*leading, *features)]
    with ExitStack() as stack:
        writer = None
        for batch in batches(rows, _PARQUET_GROUP_ROWS):
            leading_columns = zip(*(map(_parquet_cell, cells) for cells, _ in batch), strict=True)
            feature_columns = np.stack([values for _, values in batch], axis=1)
            table = pyarrow.table([*map(list, leading_columns), *feature_columns], names=names)
            if writer is None:  # the first rows show the columns' types
                writer = pyarrow.parquet.ParquetWriter(file, table.schema, use_dictionary=names[: len(leading)])
                stack.enter_context(writer)
            writer.write_table(table)


def _parquet_cell(cell: Cell) -> Cell:
    return _encodable(cell).decode() if isinstance(cell, str) else cell
