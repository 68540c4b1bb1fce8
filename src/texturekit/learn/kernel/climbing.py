"""Hill climbing among settings, which noise does not move."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

Point = TypeVar("Point", bound=Hashable)


class Step(NamedTuple, Generic[Point]):
    """A move, and the evidence that it needs: a fall in the mean loss of `least_gain` plus some standard errors."""

    to: Point
    standard_errors: float
    least_gain: float


def hill_climb(
    losses: Callable[[Point], np.ndarray],
    steps: Callable[[Point, float], Iterable[Step[Point]]],
    start: Point,
    cells: np.ndarray,
) -> tuple[Point, np.ndarray]:
    """The point from which no step has the evidence that it needs, and its losses.

    `losses` gives the loss of each held-out row. Rows with one code in `cells` are not independent.
    `steps` takes a point and its mean loss.
    """
    losses_at = cache(losses)
    here = start
    while len(cells) > 1:
        margins = {}
        for step in steps(here, losses_at(here).mean()):
            gain, error = mean_and_error(losses_at(here) - losses_at(step.to), cells)
            margins[step.to] = gain - step.standard_errors * error - step.least_gain
        best = max(margins, key=margins.__getitem__)
        if margins[best] <= 0:
            break
        here = best
    return here, losses_at(here)


def mean_and_error(values: np.ndarray, cells: np.ndarray) -> tuple[float, float]:
    """The mean, and its standard error where only whole cells are independent. Their codes run from 0."""
    mean = values.mean()
    totals = np.bincount(cells, values - mean)
    variance = totals @ totals * len(totals) / max(len(totals) - 1, 1)
    return float(mean), float(np.sqrt(variance)) / len(values)
