"""Parquet files, and pyarrow's tables as arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from texturekit.io.images.failures import decoding
from texturekit.io.tables.header import find_roles
from texturekit.io.tables.table import Table


def table_as_array(table: Any) -> np.ndarray:
    """Numeric columns as floats, with NaN for nulls. A column's own `to_numpy` would import pandas."""
    values = np.empty(table.shape)
    start = 0
    for batch in table.to_batches() if table.num_columns else []:
        values[start : start + len(batch)] = batch.to_tensor(null_to_nan=True)
        start += len(batch)
    return values


def read_parquet(path: str) -> Table:
    import pyarrow

    data = _read_columns(path)
    header = [name.strip() for name in data.column_names]
    roles = find_roles(header)
    others = [position for position in range(len(header)) if position not in roles.values()]
    types = data.schema.types
    numeric = [i for i in others if pyarrow.types.is_floating(types[i]) or pyarrow.types.is_integer(types[i])]
    numbers = data.select(numeric)
    if any(types[position] != pyarrow.float64() for position in numeric):
        as_floats = pyarrow.schema((name, pyarrow.float64()) for name in numbers.column_names)
        numbers = numbers.cast(as_floats, safe=False)
    return Table(
        path,
        header,
        roles,
        rows=list(range(1, data.num_rows + 1)),
        text={role: _as_text(data[position]) for role, position in roles.items()},
        names=[header[position] for position in numeric],
        values=table_as_array(numbers),
        read_text=partial(_read_text, path, data.column_names),
        words=[header[position] for position in sorted(set(others) - set(numeric))],
    )


def _read_columns(path: str, names: list[str] | None = None) -> Any:
    import pyarrow.parquet

    with open(path, "rb") as file, decoding():
        return pyarrow.parquet.ParquetFile(file).read(names)


def _read_text(path: str, header: list[str], positions: Sequence[int]) -> list[dict[int, str]]:
    names = [header[position] for position in positions]
    data = _read_columns(path, names)
    return [dict(enumerate(_as_text(data[name]), 1)) for name in names]


def _as_text(column: Any) -> list[str]:
    return ["" if cell is None else str(cell) for cell in column.to_pylist()]
