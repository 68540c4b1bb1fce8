"""The facts of a feature table's column, and finding columns by name."""

from collections.abc import Sequence
from typing import NamedTuple

from texturekit._core.errors import InputError


class Column(NamedTuple):
    """One feature, with its facts, so that no learner has to read them out of its name."""

    name: str
    family: str = ""  # empty for a column that texturekit did not measure
    part: str = ""  # the columns of a family that are of one kind, such as multiscale's "shape"
    band: int | None = None  # the channel that it measures, if it is one of several or was chosen
    colour: bool = False  # whether it is 0 for a grey image
    meaning: str = ""  # in plain words, for reports
    prior: float = 1.0  # the kernel weight of its part, before held-out rows adjust it
    set: str = ""  # the widest set that holds its family, such as "radiomics"


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the positions of `wanted` in `names`. Letter case matters only where two names differ in nothing else."""
    position = {name.lower(): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    if missing := [name for name in wanted if name not in position and name.lower() not in position]:
        hint = f"there are {listed(names)}" if names else "measure them first, and give that table of features"
        raise InputError(f"no column is named {listed(missing)}; {hint}")
    return [position[name] if name in position else position[name.lower()] for name in wanted]


def listed(names: Sequence[str], most: int = 4) -> str:
    """Join the first few names for a message, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(text: str) -> str:
    """Return text with its control characters escaped, so that a file name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in text)
