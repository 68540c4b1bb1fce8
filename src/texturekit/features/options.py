"""An option, declared once for the command line, the Python API and the names of columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.image.limits import MAX_LEVELS, checked_range

Check = Callable[[str, Any], Any]
"""Takes an option's name and a user's value. Returns the value in its one hashable form, or raises `InputError`."""


@dataclass(frozen=True)
class Option:
    """An option of measuring. Its name is that of the dataclass field which `field` declares.

    `kind` turns typed text into a value; with `many`, into each of several. A `tagged` option changes the features'
    values, so it joins the names of their columns when it is not the default.
    """

    default: Any
    kind: Callable[[str], Any]
    check: Check
    metavar: str
    help: str
    many: bool = False
    tagged: bool = True

    def field(self) -> Any:
        return field(default=self.default, metadata={"option": self})

    def checked(self, name: str, value: Any) -> Any:
        return None if value is None and self.default is None else self.check(name, value)

    def parse(self, text: str, separator: str) -> Any:
        """Return the value of typed text, or raise `ValueError`."""
        if self.many:
            return tuple(self.kind(part.strip()) for part in text.split(separator))
        return self.kind(text)


def spell(value: object, separator: str) -> str:
    """Return the text that `Option.parse` reads back."""
    parts = value if isinstance(value, tuple) else (value,)
    return separator.join(str(part).removesuffix(".0") for part in parts)


def declared_options(owner: Any) -> dict[str, Option]:
    """Return the options of a dataclass, by name."""
    return {each.name: each.metadata["option"] for each in fields(owner) if "option" in each.metadata}


def changed_options(owner: Any) -> dict[str, Any]:
    """Return the values of a dataclass's tagged options that are not their defaults."""
    options = declared_options(owner).items()
    return {
        name: getattr(owner, name) for name, each in options if each.tagged and getattr(owner, name) != each.default
    }


def whole(low: int, high: int | None = None) -> Check:
    return lambda name, value: check_whole(name, value, low, high)


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> str:
        check_choice(name, value, choices)
        return value

    return check


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def interval(name: str, value: Any) -> tuple[float, float]:
    return checked_range(value, name)


def several(check: Check, most: int | None = None, distinct: bool = False) -> Check:
    """Return a check that takes one value or a list of them, and gives a tuple."""

    def check_each(name: str, value: Any) -> tuple[Any, ...]:
        value = value.tolist() if hasattr(value, "tolist") else value
        values = value if isinstance(value, list | tuple | range) else [value]
        if not values:
            raise InputError(f"{name} is empty; give at least one")
        if most and len(values) > most:
            raise InputError(f"{name} takes at most {most} numbers, not {len(values)}")
        checked = [check(name, each) for each in values]
        return tuple(dict.fromkeys(checked) if distinct else checked)

    return check_each


def switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _tsallis_order(name: str, value: Any) -> float:
    if not isinstance(value, float | Real) or not 0 <= float(value) <= 10:
        raise InputError(f"Tsallis q must be from 0 to 10, not {value!r}")
    return float(value)


# Options that families in several files share.
LEVELS = Option(64, int, whole(2, MAX_LEVELS), "N", "The number of grey levels.")
VALUE_RANGE = Option(
    None, float, interval, "LOW,HIGH", "The values that the levels span, in place of each image's own.", many=True
)
Q = Option(0.1, float, _tsallis_order, "Q", "The order of Tsallis entropy.")
