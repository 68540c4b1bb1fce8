"""Choose the kernel's settings, and how far to trust each block of columns, by the loss on held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from texturekit.learn.base import Training
from texturekit.learn.kernel.climbing import Step, hill_climb
from texturekit.learn.kernel.embedding import Embedding, Spaces
from texturekit.learn.kernel.holdout import hold_out, strata_of
from texturekit.learn.kernel.matern import similarity_from_products
from texturekit.learn.kernel.ridge import solve_exactly

Losses = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes held-out predictions and their targets, and returns a loss for each row."""

_DECAYS = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)  # of the kernel, over the typical distance
_PENALTIES = (1e-5, 3e-4, 0.005, 0.05, 0.3, 1.5, 8.0)
_TRUSTS = (0.0, 1 / 16, 1 / 4, 1.0, 4.0, 16.0, 64.0, 256.0)  # factors on a block's prior share

_LEAST_GAIN = 1e-4  # a smaller fall in the loss changes no prediction
# Where held-out rows are nearly all right, as when they share their specimens with the other rows, they say nothing
# of what fails on a new specimen. So the prior stands against gains in log loss worth under half a point of accuracy.
_LEAST_TRUST_GAIN = 0.01
_TRUST_ERRORS = 1.0


class Trial(NamedTuple):
    decay: float
    penalty: float
    damped: bool
    trusts: tuple[float, ...]


class Tuned(NamedTuple):
    embedding: Embedding  # scaled to the kernel's width
    penalty: float
    losses: np.ndarray  # of the scored rows


def tune(training: Training, targets: np.ndarray, losses: Losses) -> Tuned:
    holdout = hold_out(training)
    strata = strata_of(training)
    plain = Spaces.fit(training.X, training.columns, strata)
    priors = np.array([block.prior for block in plain.blocks])

    @cache
    def spaces(damped: bool) -> Spaces:
        return plain.damped() if damped else plain

    @cache
    def products(damped: bool) -> list[np.ndarray]:
        return [space.rows @ space.rows.T for space in spaces(damped).spaces]

    def shares(trial: Trial) -> list[float]:
        trusted = priors * trial.trusts
        return (trial.decay**2 * trusted / trusted.sum()).tolist()

    def held_out_losses(trial: Trial) -> np.ndarray:
        gram = np.zeros((len(targets), len(targets)))
        for share, product in zip(shares(trial), products(trial.damped), strict=True):
            gram += share * product
        predictions = solve_exactly(similarity_from_products(gram), trial.penalty, targets, holdout)[1]
        return losses(predictions, targets[holdout.scored])

    trusts = (1.0,) * len(priors)
    if training.n_classes:
        start = Trial(1.6, 0.005, True, trusts)
        steps = _steps(standard_errors=2, least_trust_gain=_LEAST_TRUST_GAIN)
    else:  # a number changes smoothly along the very axes that damping shortens, and its losses are less noisy
        start = Trial(0.8, 0.005, False, trusts)
        steps = _steps(standard_errors=1, least_trust_gain=_LEAST_GAIN)
    best, least = hill_climb(held_out_losses, steps, start, holdout.cells(strata))
    return Tuned(spaces(best.damped).joined(shares(best)), best.penalty, least)


def _steps(standard_errors: float, least_trust_gain: float) -> Callable[[Trial], Iterator[Step[Trial]]]:
    def steps_from(trial: Trial) -> Iterator[Step[Trial]]:
        others = [trial._replace(decay=decay) for decay in _beside(trial.decay, _DECAYS)]
        others += [trial._replace(penalty=penalty) for penalty in _beside(trial.penalty, _PENALTIES)]
        others.append(trial._replace(damped=not trial.damped))
        for other in others:
            yield Step(other, standard_errors, _LEAST_GAIN)
        for trusts in _other_trusts(trial.trusts):
            yield Step(trial._replace(trusts=trusts), _TRUST_ERRORS, least_trust_gain)

    return steps_from


def _other_trusts(trusts: tuple[float, ...]) -> Iterator[tuple[float, ...]]:
    if len(trusts) < 2:
        return
    for block, trust in enumerate(trusts):
        for other in _beside(trust, _TRUSTS):
            changed = (*trusts[:block], other, *trusts[block + 1 :])
            if any(changed):
                yield changed


def _beside(value: float, grid: Sequence[float]) -> list[float]:
    position = grid.index(value)
    return [grid[other] for other in (position - 1, position + 1) if 0 <= other < len(grid)]
