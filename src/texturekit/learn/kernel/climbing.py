"""Hill climbing over a grid of settings, which noise does not move."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

_STANDARD_ERRORS = 2
_LEAST_GAIN = 1e-4  # a smaller fall in the mean loss changes no prediction


def hill_climb(losses: Callable[..., np.ndarray], grids: Sequence[Sequence], start: Sequence) -> list:
    """The settings at which no step along one grid lowers the loss by more than twice its standard error.

    `losses` takes a value from each grid, and returns the loss of each held-out row. `start` has a value from each.
    """

    def settings(positions: tuple[int, ...]) -> list:
        return [grid[position] for grid, position in zip(grids, positions, strict=True)]

    @cache
    def losses_at(positions: tuple[int, ...]) -> np.ndarray:
        return losses(*settings(positions))

    here = tuple(grid.index(value) for grid, value in zip(grids, start, strict=True))
    while len(losses_at(here)) > 1:
        neighbours = [
            (*here[:axis], position, *here[axis + 1 :])
            for axis, grid in enumerate(grids)
            for position in (here[axis] - 1, here[axis] + 1)
            if 0 <= position < len(grid)
        ]
        gains = np.array([losses_at(here) - losses_at(neighbour) for neighbour in neighbours])
        errors = gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
        sure_gains = gains.mean(axis=1) - _STANDARD_ERRORS * errors
        if sure_gains.max() <= _LEAST_GAIN:
            break
        here = neighbours[sure_gains.argmax()]
    return settings(here)
