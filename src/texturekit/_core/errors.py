"""The error for mistakes that a user can put right, and the checks that every layer shares."""

import importlib
from collections.abc import Collection
from numbers import Integral
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def check_whole(what: str, value: object, low: int, high: int | None = None) -> int:
    if isinstance(value, int | Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= low and (high is None or number <= high):
            return number
    span = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"{what} must be a whole number {span}, not {value!r}")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        hint = f'run pip install ".[{extra}]" in the texturekit folder'
        raise InputError(f"this needs the {extra} extra: {hint}") from error
