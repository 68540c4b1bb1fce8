"""Choose the kernel's settings, and how far to trust each block of columns, by the loss on held-out rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from texturekit.learn.base import Training
from texturekit.learn.kernel.embedding import Embedding, Spaces
from texturekit.learn.kernel.ridge import similarity_from_products, solve_exactly
from texturekit.learn.splits import hold_out, strata_of

Point = TypeVar("Point", bound=Hashable)

Losses = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes held-out predictions and their targets, and returns a loss for each row."""

_DECAYS = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)  # of the kernel, over the typical distance
_PENALTIES = (1e-5, 3e-4, 0.005, 0.05, 0.3, 1.5, 8.0)
_TRUST_FACTOR = 4.0  # of one step
_MINOR_SHARE = 0.15  # of the squared distance

_LEAST_GAIN = 1e-4  # a smaller fall in the loss changes no prediction
_LEAST_TRUST_GAIN = 1e-3  # trust has many more steps to try, so more chances of a gain by luck
# Held-out rows that are nearly all right, as when they share their specimens with the other rows, say nothing of what
# fails on a new specimen. So below this loss, about 97 % accuracy, the prior yields only to a large gain.
_LOW_LOSS = 0.1
_LARGE_GAIN = 0.02  # about half a point of accuracy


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


class Trial(NamedTuple):
    decay: float
    penalty: float
    damped: bool
    trusts: tuple[float, ...]  # a factor on each block's prior share; the greatest is 1


class Tuned(NamedTuple):
    embedding: Embedding  # scaled to the kernel's width
    penalty: float
    losses: np.ndarray  # of the scored rows


def tune(training: Training, targets: np.ndarray, losses: Losses) -> Tuned:
    holdout = hold_out(training)
    strata = strata_of(training)
    plain = Spaces.fit(training.X, training.columns, strata)
    # The columns' priors speak of telling materials apart, so for a number every block starts equal.
    priors = np.array([block.prior if training.n_classes else 1.0 for block in plain.blocks])

    @cache
    def spaces(damped: bool) -> Spaces:
        return plain.damped() if damped else plain

    @cache
    def products(damped: bool) -> np.ndarray:
        """The dot products of the rows, in each block."""
        stack = np.empty((len(priors), len(targets), len(targets)))
        for space, out in zip(spaces(damped).spaces, stack, strict=True):
            np.matmul(space.rows, space.rows.T, out=out)
        return stack

    def shares(trial: Trial) -> list[float]:
        trusted = priors * trial.trusts
        return (trial.decay**2 * trusted / trusted.sum()).tolist()

    def held_out_losses(trial: Trial) -> np.ndarray:
        gram = np.tensordot(shares(trial), products(trial.damped), axes=1)
        predictions = solve_exactly(similarity_from_products(gram), trial.penalty, targets, holdout)[1]
        return losses(predictions, targets[holdout.scored])

    trusts = (1.0,) * len(priors)
    if training.n_classes:
        start = Trial(1.6, 0.005, True, trusts)
        steps = partial(_steps, priors=priors, standard_errors=2)
    else:  # a number changes smoothly along the very axes that damping shortens, and its losses are less noisy
        start = Trial(0.8, 0.005, False, trusts)
        steps = partial(_steps, priors=priors, standard_errors=1)
    best, least = hill_climb(held_out_losses, steps, start, holdout.cells(strata))
    return Tuned(spaces(best.damped).joined(shares(best)), best.penalty, least)


def _steps(trial: Trial, loss: float, priors: np.ndarray, standard_errors: float) -> Iterator[Step[Trial]]:
    others = [trial._replace(decay=decay) for decay in _beside(trial.decay, _DECAYS)]
    others += [trial._replace(penalty=penalty) for penalty in _beside(trial.penalty, _PENALTIES)]
    others.append(trial._replace(damped=not trial.damped))
    for other in others:
        yield Step(other, standard_errors, _LEAST_GAIN)
    for trusts, errors in _trust_steps(np.array(trial.trusts), priors):
        if trusts.any():
            scaled = tuple((trusts / trusts.max()).tolist())  # so that equal shares are tried once
            yield Step(trial._replace(trusts=scaled), errors, _LARGE_GAIN if loss < _LOW_LOSS else _LEAST_TRUST_GAIN)


def _trust_steps(trusts: np.ndarray, priors: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Other trusts, each with the standard errors of evidence that it needs.

    A block may be trusted more, less, alone or not at all. Without those two leaps, the climb would stall where a
    block that misleads is so loud that a step changes little. A minor block has little to give, so any gain
    is enough to take its trust away.
    """
    for own in np.eye(len(trusts), dtype=bool):
        minor = trusts[own] @ priors[own] <= _MINOR_SHARE * (trusts @ priors)
        yield np.where(own, trusts * _TRUST_FACTOR, trusts), 0.5
        yield np.where(own, trusts / _TRUST_FACTOR, trusts), 0 if minor else 1
        yield np.where(own, 0, trusts), 0 if minor else 2
        yield np.where(own, 1.0, 0), 2


def _beside(value: float, grid: Sequence[float]) -> list[float]:
    position = grid.index(value)
    return [grid[other] for other in (position - 1, position + 1) if 0 <= other < len(grid)]
