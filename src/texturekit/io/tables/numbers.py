"""The numeric columns of a CSV file, with a decimal point or a decimal comma."""

import math
import re
from array import array
from collections.abc import Sequence

import numpy as np
import orjson

_MISSING = frozenset(("", "na", "n/a", "n.a.", "#n/a", "null", "none", "-", "–", "—", "?", "."))
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<by>[.,' \xa0\u202f’])\d{3}((?P=by)\d{3})*(?P<rest>[.,]\d*)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class NumberColumns:
    """Takes the rows one by one. Only at the end is it known which columns are numeric, and which mark is in use."""

    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self._names, self._values = names, array("d")
        self._first_word: dict[int, str] = {}
        self._point_at: str | None = None
        self._comma_at: str | None = None
        self._comma_is_decimal = delimiter == ";"

    def add(self, row: int, cells: list[str]) -> None:
        joined = ",".join(cells)
        # The first decimal point goes the careful way, which notes its place.
        if (self._point_at or "." not in joined) and len(plain := _plain_numbers(joined)) == len(cells):
            self._values.fromlist(plain)
            return
        for column, cell in enumerate(cells):
            place = f"row {row}, column {self._names[column]!r}"
            if (value := self._read(cell, place)) is None:
                self._first_word.setdefault(column, f"{place} holds {cell[:40]!r}, which is not a number")
            self._values.append(math.nan if value is None else value)

    def finish(self, rows: int) -> tuple[list[str], np.ndarray, list[str], str | None]:
        """The numeric columns' names and values, the names of those with only text, and what is unclear."""
        values = np.frombuffer(self._values).reshape(rows, len(self._names))
        numeric = ~np.isnan(np.fmax.reduce(values, axis=0, initial=np.nan))
        kept = [i for i, name in enumerate(self._names) if numeric[i] or (name and i not in self._first_word)]
        words = [self._names[i] for i in self._first_word if not numeric[i]]
        mixed = [f"{word}; correct it, or leave the cell empty" for i, word in self._first_word.items() if numeric[i]]
        values = values if len(kept) == len(self._names) else values[:, kept]
        return [self._names[i] for i in kept], values, words, mixed[0] if mixed else self._unclear_mark()

    def _read(self, cell: str, place: str) -> float | None:
        """NaN for a missing value, and None for text."""
        text = cell.strip().replace("−", "-")
        if text.lower() in _MISSING:
            return math.nan
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped["by"] not in ".," or text.count(".") + text.count(",") > 1):
            text = text.replace(grouped["by"], "")
            self._comma_is_decimal |= "," in text
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            return None
        if "," in text:
            self._comma_at = self._comma_at or f"{cell!r} in {place}"
            self._comma_is_decimal |= not _COULD_BE_THOUSANDS.fullmatch(text)
        elif "." in text:
            self._point_at = self._point_at or f"{cell!r} in {place}"
        return number

    def _unclear_mark(self) -> str | None:
        fix = "write every number with one decimal mark and no thousands separator"
        if self._comma_at and self._point_at:
            return f"{self._comma_at} has a comma but {self._point_at} has a point; {fix}"
        if self._comma_at and not self._comma_is_decimal:
            return f"the comma of {self._comma_at} could mark decimals or thousands; {fix}"
        return None


def _plain_numbers(joined: str) -> list[float]:
    """Many times sooner than cell by cell, for a row of nothing but plain numbers."""
    text = joined.encode()
    try:
        return [] if text.translate(None, b"0123456789.,eE+- ") else orjson.loads(b"[" + text + b"]")
    except orjson.JSONDecodeError:
        return []
