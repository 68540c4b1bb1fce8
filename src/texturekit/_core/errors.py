"""The error for mistakes that a user can put right, and the checks that every layer shares."""

import importlib
import traceback
from collections.abc import Collection
from numbers import Integral
from pathlib import Path
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the fix.

    Examples
    --------
    >>> import texturekit as tk
    >>> try:
    ...     tk.extract("no_such_folder")
    ... except tk.InputError as error:
    ...     print(error)
    no_such_folder does not exist; check the path
    """


def describe_bug(error: BaseException) -> str:
    """Return one line for an error that no input should cause, with the last place in our code that it passed."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(package)]
    place = f" in {Path(ours[-1].filename).relative_to(package).as_posix()}, line {ours[-1].lineno}" if ours else ""
    cause = f"{type(error).__name__}{place}: {' '.join(str(error).split())}"
    return f"this is a bug in texturekit, not a fault in your files; please report it ({cause})"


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


def check_seed(seed: object) -> int:
    return check_whole("seed", seed, 0, 2**32 - 1)  # the most that scikit-learn takes


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        hint = f'run pip install ".[{extra}]" in the texturekit folder'
        raise InputError(f"this needs the {extra} extra: {hint}") from error
