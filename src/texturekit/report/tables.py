"""Results as small tables of text, which the terminal, the notebook and the page all show."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_DIGITS = 4


class TextTable(NamedTuple):
    """A table of text. With a title alone, it is a plain sentence. A heading that starts with `>` aligns right."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    note: str = ""

    @property
    def headings(self) -> list[str]:
        return [heading.removeprefix(">") for heading in self.header]

    @property
    def right(self) -> list[bool]:
        return [heading.startswith(">") for heading in self.header]


def percent(share: float, digits: int = 2) -> str:
    """Return a share as a percentage, or "-" for NaN."""
    return "-" if math.isnan(share) else f"{100 * share:.{digits}f}"


def significant(value: float) -> str:
    """Return four significant digits, with no exponent for the sizes that are easier to read without one.

    >>> significant(21.3456), significant(123456.7), significant(0.0000123456)
    ('21.35', '123,457', '1.235e-05')
    """
    return f"{value:,.0f}" if 10**_DIGITS <= abs(value) < 1e12 else f"{value:.{_DIGITS}g}"
