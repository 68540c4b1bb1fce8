"""Streaming rows to CSV or Parquet."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np
import orjson

from texturekit._core.errors import import_extra
from texturekit._core.parallel import batches
from texturekit.io.atomic import PathLike, replacing
from texturekit.io.tables.cells import guarded

OUTPUT_ENDINGS = (".csv", ".parquet")
Cell = str | int | float | bool
Row = tuple[Sequence[Cell], np.ndarray]
"""The leading cells, and then any features."""

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # some spreadsheets split at semicolons too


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
    return _encodable('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text)


def _write_csv(file: BinaryIO, header: Sequence[str], rows: Iterable[Row]) -> None:
    pending = b",".join(map(_csv_cell, header)) + b"\n"
    for cells, values in rows:
        parts = list(map(_csv_cell, cells))
        if values.size:  # orjson prints floats exactly, and ten times as fast as Python
            parts.append(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b""))
        file.write(pending + b",".join(parts) + b"\n")
        pending = b""
    file.flush()


def _write_parquet(file: BinaryIO, leading: Sequence[str], features: Sequence[str], rows: Iterable[Row]) -> None:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    writer = None
    try:
        for batch in batches(rows, 4096):
            cells = [[_encodable(c).decode() if isinstance(c, str) else c for c in row] for row, _ in batch]
            columns = [*map(list, zip(*cells, strict=True)), *np.stack([values for _, values in batch], axis=1)]
            table = arrow.table(columns, names=[*leading, *features])
            writer = writer or parquet.ParquetWriter(file, table.schema, use_dictionary=list(leading))
            writer.write_table(table)
    finally:
        if writer:
            writer.close()
