"""What a table's columns are for: features, row numbers or groups."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from texturekit._core.errors import InputError

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger("texturekit")
Item = TypeVar("Item")

_ID_NAME = re.compile(
    r"|unnamed: ?\d+|\.\.\.\d+|#|(.*[ _.-])?(id|uid|idx)|(sample|image|patient|subject|slide|case|row)[ _.-]?"
    r"(id|no\.?|nr\.?|num|number|index)?|index|level_0|__index_level_\d+__|no\.?|nr\.?|region|fold"
    r"|label|class|category|target|group",
    re.IGNORECASE,
)


class Column(NamedTuple):
    """One feature, with its facts, so that no learner has to read them out of its name."""

    name: str
    family: str = ""  # empty for a column that texturekit did not measure
    part: str = ""  # the columns of a family that are of one kind, such as multiscale's "shape"
    band: int | None = None  # the channel that it measures, if it is one of several or was chosen
    colour: bool = False  # whether it is 0 for a grey image
    meaning: str = ""  # in plain words, for reports
    prior: float = 1.0  # how far the kernel classifier trusts its kind on new material, until held-out rows say more


def feature_columns(names: Sequence[str], values: np.ndarray) -> list[int]:
    """Leave out, and say so, the columns that number the rows. Rows sorted by class make them give it away."""
    ids = [i for i, name in enumerate(names) if _ID_NAME.fullmatch(name) or _counts_rows(values[:, i])]
    if ids:
        log.warning("not used as features, as they number rows or classes: %s", listed([repr(names[i]) for i in ids]))
    return [i for i in range(len(names)) if i not in ids and not _is_empty(values[:, i])]


def _is_empty(column: np.ndarray) -> bool:
    import numpy as np

    return bool(np.isnan(column[0]) and np.isnan(column).all())


def _counts_rows(column: np.ndarray) -> bool:
    import numpy as np

    if len(column) < 8 or not float(column[0]).is_integer() or not (column == np.round(column)).all():
        return False
    steps = np.diff(column)
    return bool((steps > 0).all() or (steps < 0).all() or (np.diff(np.sort(column)) == 1).all())


def groups_of_regions(images: Iterable[Item], labels: Iterable[object]) -> list[Item] | None:
    """Regions that take their label from their image must stay together, like tiles of a slide."""
    images = list(images)
    return images if len(set(zip(images, labels, strict=False))) == len(set(images)) else None


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The positions of `wanted`. Letter case only matters where two names need it."""
    position = {name.lower(): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    if missing := [name for name in wanted if name not in position and name.lower() not in position]:
        raise InputError(f"no column is named {listed(missing)}; there are {listed(names)}")
    return [position[name] if name in position else position[name.lower()] for name in wanted]


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
