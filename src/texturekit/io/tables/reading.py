"""Reading manifests and feature tables, as spreadsheets save them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from texturekit._core.errors import InputError
from texturekit.io.images.failures import naming
from texturekit.io.tables.arrow import read_frame, read_parquet
from texturekit.io.tables.delimited import read_csv
from texturekit.io.tables.header import plain_name
from texturekit.io.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["TABLE_ENDINGS", "Table", "frame_table", "is_table", "plain_name", "read_table"]

log = logging.getLogger("texturekit")

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


def is_table(path: str) -> bool:
    return path.lower().endswith(TABLE_ENDINGS)


def read_table(path: str, expected: Sequence[str] = ()) -> Table:
    """The header is the first row with a `path` or `label` column, or with one of the `expected` names."""
    with naming(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("it is not a plain file; save the table to one")
        try:
            table = read_parquet(path) if path.lower().endswith(".parquet") else read_csv(path, expected)
        except UnicodeDecodeError as error:
            raise InputError("it is not UTF-8 text; save it as 'CSV UTF-8'") from error
        if not table.rows:
            raise InputError("it has a header but no rows")
    return _tidied(table)


def frame_table(frame: "pd.DataFrame") -> Table:
    """Return the table that the DataFrame's CSV or Parquet file would give. The DataFrame is not changed."""
    if not len(frame):
        raise InputError("the table has no rows")
    return _tidied(read_frame(frame))


def _tidied(table: Table) -> Table:
    table.values[np.isinf(table.values)] = np.nan
    return _without_summary(table)


def _without_summary(table: Table) -> Table:
    """A spreadsheet's closing row of totals would become a class, or a sample, of its own."""
    cells = table.text.get("path") or table.text.get("label") or []
    first_name = table.header[0]
    if not cells and (first_name in table.words or first_name in table.bad_cells):
        cells = table.cells(first_name)
    if len(cells) < 2 or cells[-1].lower().rstrip(":") not in _SUMMARIES or cells.count(cells[-1]) > 1:
        return table
    log.warning("passed over row %d of %s, %r, as a summary", table.rows[-1], table.source, cells[-1])
    return replace(
        table,
        rows=table.rows[:-1],
        text={role: column[:-1] for role, column in table.text.items()},
        values=table.values[:-1],
        bad_cells={name: cell for name, cell in table.bad_cells.items() if cell.row != table.rows[-1]},
    )
