"""The steps between the two pixels of a pair, and IBSI's six ways to aggregate over directions and slices.

The command line's help reads this module, so it must not load NumPy on import.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from texturekit._core.errors import InputError, check_whole

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Offsets = tuple[tuple[int, ...], ...]

ANGLES = (0, 45, 90, 135)
PLANE: Offsets = ((0, 1), (-1, 1), (-1, 0), (-1, -1))
IN_SLICE: Offsets = tuple((0, *step) for step in PLANE)
VOLUME: Offsets = IN_SLICE + tuple((-1, *step) for step in product((-1, 0, 1), repeat=2))


def resolve_offsets(offsets: ArrayLike | None, distances: Sequence[int] | None, default: Offsets) -> Offsets:
    """Return every offset at the first distance, then every offset at the next."""
    steps = default if offsets is None else _checked(offsets, len(default[0]))
    if distances is None:
        return steps
    return tuple(tuple(d * part for part in step) for d in checked_distances(distances) for step in steps)


def checked_distances(distances: Sequence[int]) -> tuple[int, ...]:
    import numpy as np

    if not np.size(distances):
        raise InputError("distances is empty; give at least one")
    return tuple(check_whole("a distance", distance, 1) for distance in np.ravel(distances).tolist())


def _checked(offsets: ArrayLike, axes: int) -> Offsets:
    import numpy as np

    steps = np.atleast_2d(np.asarray(offsets, dtype=object))
    if steps.shape[1:] != (axes,) or not steps.size or not all(isinstance(s, int | np.integer) for s in steps.flat):
        form = "(row, column)" if axes == 2 else "(slice, row, column)"
        raise InputError(f"offsets must be a list of whole {form} steps, not {offsets!r}")
    return tuple(tuple(map(int, step)) for step in steps)


class Aggregate(NamedTuple):
    """A way to aggregate. Matrices that are not added up each give their own values, and those are averaged."""

    dimensions: str  # as IBSI's tags spell it
    merged: bool  # whether the directions' matrices are added up

    @property
    def in_plane(self) -> bool:
        """Whether a voxel's neighbours are only those in its own slice."""
        return self.dimensions != "3D"

    @property
    def by_slice(self) -> bool:
        """Whether each slice has matrices of its own."""
        return self.dimensions == "2D"


AGGREGATES = {
    "2d-averaged": Aggregate("2D", merged=False),
    "2d-slice-merged": Aggregate("2D", merged=True),
    "2.5d-direction-merged": Aggregate("2_5D", merged=False),
    "2.5d-merged": Aggregate("2_5D", merged=True),
    "3d-averaged": Aggregate("3D", merged=False),
    "3d-merged": Aggregate("3D", merged=True),
}
