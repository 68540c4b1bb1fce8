"""The table `classes.csv`, which names the numbers or the colours in label images."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from texturekit._core.errors import InputError
from texturekit.io.atomic import PathLike
from texturekit.io.tables.reading import read_table
from texturekit.io.tables.writing import write_table

CLASS_NAMES_FILE = "classes.csv"

ClassNames = dict[int | str, str]
"""The class of each number, or of each colour as in "#ff0000"."""

_COLOUR = re.compile(r"#[0-9a-f]{6}")
_WHOLE = re.compile(r"(\d+)([.,]0{1,2})?")  # pandas and spreadsheets may write 2 as 2.0


def read_class_names(folder: PathLike) -> ClassNames:
    """Return the names in a folder's `classes.csv`. There are none if it has no such file."""
    path = os.path.join(folder, CLASS_NAMES_FILE)
    if not os.path.exists(path):
        return {}
    table = read_table(path, ["value"])
    names: ClassNames = {}
    for row, cell, name in zip(table.rows, table.cells("value"), table.cells("class"), strict=True):
        place = f"{path}: row {row}"
        value = _value(cell.lower(), place)
        if not name:
            raise InputError(f"{place} has no class; fill it in or delete the row")
        if names.setdefault(value, name) != name:
            raise InputError(f"{place} calls {value} {name!r}, and an earlier row calls it {names[value]!r}; keep one")
    return names


def write_class_names(folder: PathLike, names: Mapping[int, str] | ClassNames) -> None:
    """Write a folder's `classes.csv`. With no names, the folder is left with no such file."""
    path = Path(folder, CLASS_NAMES_FILE)
    if not names:
        path.unlink(missing_ok=True)
        return
    rows = (([value, name], np.empty(0)) for value, name in names.items())
    write_table(path, ["value", "class"], [], rows)


def _value(cell: str, place: str) -> int | str:
    whole = _WHOLE.fullmatch(cell)
    if not whole and not _COLOUR.fullmatch(cell):
        raise InputError(f"{place} has the value {cell!r}; write a whole number, or a colour such as #ff0000")
    value = int(whole[1]) if whole else cell
    if value in (0, "#000000"):
        raise InputError(f"{place} names {value}, which stands for pixels that are not painted; delete the row")
    return value
