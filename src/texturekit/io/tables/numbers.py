"""Cells as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import orjson

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "null", "none", "-", "–", "—", "?", ".")
"""What people type for a missing value, in lower case."""

_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<by>[.,' \xa0\u202f’])\d{3}((?P=by)\d{3})*([.,]\d*)?")  # 1 234,5
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Cell(NamedTuple):
    row: int
    column: str
    text: str

    @property
    def place(self) -> str:
        return f"row {self.row}, column {self.column!r}"

    @property
    def not_a_number(self) -> str:
        return f"{self.place} holds {self.text[:40]!r}, which is not a number"


class NumberReader:
    """Reads the numbers of one table. Only at its end is it known whether they all use one decimal mark."""

    def __init__(self, delimiter: str) -> None:
        self._first_point: Cell | None = None
        self._first_comma: Cell | None = None
        self._comma_is_decimal = delimiter == ";"  # spreadsheets use semicolons where the comma is taken

    @property
    def decimal_mark(self) -> str | None:
        """The table's mark, once a cell has shown it beyond doubt."""
        if self._first_point:
            return "."
        return "," if self._first_comma and self._comma_is_decimal else None

    @property
    def fault(self) -> str | None:
        """Why the numbers read so far are ambiguous, if they are."""
        comma = self._first_comma
        point = self._first_point
        fix = "write every number with one decimal mark and no thousands separator"
        if comma and point:
            return f"{comma.text!r} in {comma.place} has a comma but {point.text!r} in {point.place} has a point; {fix}"
        if comma and not self._comma_is_decimal:
            return f"the comma of {comma.text!r} in {comma.place} could mark decimals or thousands; {fix}"
        return None

    def read(self, name: str, rows: Sequence[int], cells: Sequence[str]) -> tuple[list[float], Cell | None]:
        """A column's values, with NaN for gaps and text; and its first cell of text."""
        joined = ",".join(cells)
        # The first decimal point goes the careful way, which notes its place.
        if self._first_point or "." not in joined:
            plain = _plain_numbers(joined)
            if len(plain) == len(cells):
                return plain, None
        spellings = {cell.strip().lower() for cell in set(cells)}
        if spellings <= {*_TRUTH, *MISSING}:
            return [_TRUTH.get(cell.strip().lower(), math.nan) for cell in cells], None
        values = []
        first_word = None
        known: dict[str, float | None] = {}  # a column of text mostly repeats itself
        for row, text in zip(rows, cells, strict=True):
            if text not in known:
                known[text] = self._number(Cell(row, name, text))
            value = known[text]
            if value is None and first_word is None:
                first_word = Cell(row, name, text)
            values.append(math.nan if value is None else value)
        return values, first_word

    def _number(self, cell: Cell) -> float | None:
        """NaN for a missing value, and None for text."""
        text = cell.text.strip().replace("−", "-")
        if text.lower() in MISSING:
            return math.nan
        if "_" in text:  # Python would read the name 15_1 as 151
            return None
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped["by"] not in ".," or text.count(".") + text.count(",") > 1):
            text = text.replace(grouped["by"], "")
            self._comma_is_decimal |= "," in text
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            return None
        if "," in text:
            self._first_comma = self._first_comma or cell
            self._comma_is_decimal |= not _COULD_BE_THOUSANDS.fullmatch(text)
        elif "." in text:
            self._first_point = self._first_point or cell
        return number


def _plain_numbers(joined: str) -> list[float]:
    """Nothing unless the text is plain numbers between commas, which orjson reads six times as fast as `float`."""
    text = joined.encode()
    has_other_characters = text.translate(None, delete=b"0123456789.,eE+- ")
    try:
        return [] if has_other_characters else orjson.loads(b"[" + text + b"]")
    except orjson.JSONDecodeError:
        return []
