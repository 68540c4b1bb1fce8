"""The steps between the two pixels of a pair."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError, check_whole

Offsets = tuple[tuple[int, ...], ...]

ANGLES = (0, 45, 90, 135)
PLANE: Offsets = ((0, 1), (-1, 1), (-1, 0), (-1, -1))
IN_SLICE: Offsets = tuple((0, *step) for step in PLANE)
VOLUME: Offsets = IN_SLICE + tuple((-1, *step) for step in product((-1, 0, 1), repeat=2))


def resolve_offsets(offsets: ArrayLike | None, distances: Sequence[int] | None, default: Offsets) -> Offsets:
    """Every offset at the first distance, then every offset at the next."""
    steps = default if offsets is None else _checked(offsets, len(default[0]))
    if distances is None:
        return steps
    return tuple(tuple(d * part for part in step) for d in checked_distances(distances) for step in steps)


def checked_distances(distances: Sequence[int]) -> tuple[int, ...]:
    if not np.size(distances):
        raise InputError("distances is empty; give at least one")
    return tuple(check_whole("a distance", distance, 1) for distance in np.ravel(distances).tolist())


def _checked(offsets: ArrayLike, axes: int) -> Offsets:
    steps = np.atleast_2d(np.asarray(offsets, dtype=object))
    if steps.shape[1:] != (axes,) or not steps.size or not all(isinstance(s, int | np.integer) for s in steps.flat):
        form = "(row, column)" if axes == 2 else "(slice, row, column)"
        raise InputError(f"offsets must be a list of whole {form} steps, not {offsets!r}")
    return tuple(tuple(map(int, step)) for step in steps)
