"""Text and numbers in a spreadsheet's cells."""

import math
import re

import orjson

from texturekit._errors import InputError

_MISSING = frozenset(("", "na", "n/a", "n.a.", "#n/a", "null", "none", "-", "–", "—", "?", "."))
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<by>[.,' \xa0\u202f’])\d{3}((?P=by)\d{3})*(?P<rest>[.,]\d*)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'")
    formula = bare.startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(bare)
    return formula or bare != bare.strip()


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or that reading would trim."""
    return "'" + text if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell.strip()


def plain_numbers(cells: list[str]) -> list[float] | None:
    """A row that holds nothing but plain numbers, read many times sooner than cell by cell."""
    text = ",".join(cells).encode()
    if text.translate(None, b"0123456789.,eE+- "):
        return None
    try:
        numbers = orjson.loads(b"[" + text + b"]")
    except orjson.JSONDecodeError:
        return None
    return numbers if len(numbers) == len(cells) else None


class NumberReader:
    """Reads numbers with a decimal point or a decimal comma, and notices a table that leaves it unclear."""

    def __init__(self, delimiter: str) -> None:
        self.point_at: str | None = None
        self._comma_at: str | None = None
        self._comma_is_decimal = delimiter == ";"

    def read(self, cell: str, place: str) -> float | None:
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
            self.point_at = self.point_at or f"{cell!r} in {place}"
        return number

    def check(self) -> None:
        fix = "write every number with one decimal mark and no thousands separator"
        if self._comma_at and self.point_at:
            raise InputError(f"{self._comma_at} has a comma but {self.point_at} has a point; {fix}")
        if self._comma_at and not self._comma_is_decimal:
            raise InputError(f"the comma of {self._comma_at} could mark decimals or thousands; {fix}")
