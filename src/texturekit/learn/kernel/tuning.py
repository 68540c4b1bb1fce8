"""Choose the kernel's settings, and each block's kernel weight, by hill climbing on the loss of held-out rows.

A step is taken only if its gain passes some standard errors, so that noise does not move the settings.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from texturekit.learn.base import Training
from texturekit.learn.kernel.embedding import BlockSpaces, Embedding
from texturekit.learn.kernel.ridge import held_out_roughly, similarity_from_products
from texturekit.learn.splits import hold_out, strata_of

Losses = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes held-out predictions and their targets, and returns a loss for each row."""

_DECAYS = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)
_PENALTIES = (1e-5, 3e-4, 0.005, 0.05, 0.3, 1.5, 8.0)
_WEIGHT_FACTOR = 4.0  # of one step
_MINOR_SHARE = 0.15  # of the squared distance

_LEAST_GAIN = 1e-4  # a smaller fall in the loss changes no prediction
_LEAST_WEIGHT_GAIN = 1e-3  # weights have many more steps to try, so more chances of a gain by luck
# Held-out rows that are nearly all right, as when they share their specimens with the other rows, say nothing of what
# fails on a new specimen. So below this loss, about 97 % accuracy, the prior weights change only for a large gain.
_LOW_LOSS = 0.1
_LARGE_GAIN = 0.02  # about half a point of accuracy


class KernelSettings(NamedTuple):
    """One point of the search."""

    decay: float  # the typical distance between two rows, over the kernel's length scale
    penalty: float  # the ridge penalty, which scikit-learn calls alpha
    damped: bool  # whether each block's leading principal axes are shortened
    weights: tuple[float, ...]  # kernel weights: a factor on each block's prior share; the greatest is 1


Move = tuple[str, int]
"""A setting, and the way in which it changes."""


class _Step(NamedTuple):
    """Other settings, and the gain that they need: some standard errors, plus a least gain."""

    move: Move
    settings: KernelSettings
    standard_errors: float
    least_gain: float


class TunedKernel(NamedTuple):
    embedding: Embedding  # scaled to the kernel's width
    penalty: float
    losses: np.ndarray  # of the scored rows


def tune(training: Training, targets: np.ndarray, losses: Losses) -> TunedKernel:
    """Climb from settings that suit most data, until no step has the evidence that it needs.

    A lazy climb is like Minoux's lazy greedy method. Gains shrink on the way up, so a move is not tried again while
    another gains more than it last did. Every move is still tried before the climb ends.
    """
    holdout = hold_out(training)
    strata = strata_of(training)
    plain = BlockSpaces.fit(training.X, training.columns, strata)
    equal = (1.0,) * len(plain.blocks)
    if training.n_classes:
        priors = np.array([block.prior for block in plain.blocks])
        best = KernelSettings(decay=1.6, penalty=0.005, damped=True, weights=equal)
        standard_errors = 2
    else:
        # The priors are for telling materials apart. A number changes smoothly, along the very axes that damping
        # shortens, and its losses are less noisy.
        priors = np.array(equal)
        best = KernelSettings(decay=0.8, penalty=0.005, damped=False, weights=equal)
        standard_errors = 1

    is_lazy = not training.n_classes  # numbers climb far, and classes seldom take a second step

    @cache
    def spaces(damped: bool) -> BlockSpaces:
        return plain.damped() if damped else plain

    @cache
    def products(damped: bool) -> np.ndarray:
        """Return the dot products of the rows, in each block."""
        stack = np.empty((len(priors), len(targets), len(targets)))
        for space, out in zip(spaces(damped).spaces, stack, strict=True):
            np.matmul(space.rows, space.rows.T, out=out)
        return stack

    def shares(settings: KernelSettings) -> list[float]:
        weighted = priors * settings.weights
        return (settings.decay**2 * weighted / weighted.sum()).tolist()

    @cache
    def losses_at(settings: KernelSettings) -> np.ndarray:
        gram = np.tensordot(shares(settings), products(settings.damped), axes=1)
        predictions = held_out_roughly(similarity_from_products(gram), settings.penalty, targets, holdout)
        return losses(predictions, targets[holdout.scored])

    clusters = holdout.clusters(strata)
    earlier: dict[Move, float] = defaultdict(lambda: np.inf)  # each move's margin when it was last tried
    while len(clusters) > 1:
        # Several moves can lead to the same settings. The last of them says what evidence those need.
        by_settings = {step.settings: step for step in _steps(best, losses_at(best).mean(), priors, standard_errors)}
        steps = list(by_settings.values())
        if is_lazy:
            steps.sort(key=lambda step: -earlier[step.move])
        leader, lead = best, 0.0
        for move, other, needed_errors, least_gain in steps:
            if is_lazy and lead > 0 and lead >= earlier[move]:
                break
            gain, error = mean_and_error(losses_at(best) - losses_at(other), clusters)
            earlier[move] = gain - needed_errors * error - least_gain
            if earlier[move] > lead:
                leader, lead = other, earlier[move]
        if leader == best:
            break
        best = leader
    return TunedKernel(spaces(best.damped).joined(shares(best)), best.penalty, losses_at(best))


def mean_and_error(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """Return the mean and its cluster-robust standard error. The clusters' codes run from 0."""
    mean = values.mean()
    totals = np.bincount(clusters, values - mean)
    variance = totals @ totals * len(totals) / max(len(totals) - 1, 1)
    return float(mean), float(np.sqrt(variance)) / len(values)


def _steps(settings: KernelSettings, loss: float, priors: np.ndarray, standard_errors: float) -> Iterator[_Step]:
    """Yield the settings one step away."""
    for way, decay in _beside(settings.decay, _DECAYS):
        yield _Step(("decay", way), settings._replace(decay=decay), standard_errors, _LEAST_GAIN)
    for way, penalty in _beside(settings.penalty, _PENALTIES):
        yield _Step(("penalty", way), settings._replace(penalty=penalty), standard_errors, _LEAST_GAIN)
    yield _Step(("damped", 0), settings._replace(damped=not settings.damped), standard_errors, _LEAST_GAIN)
    least_gain = _LARGE_GAIN if loss < _LOW_LOSS else _LEAST_WEIGHT_GAIN
    for way, (weights, needed_errors) in enumerate(_weight_steps(np.array(settings.weights), priors)):
        if weights.any():
            scaled = tuple((weights / weights.max()).tolist())  # so that equal shares are tried once
            yield _Step(("weights", way), settings._replace(weights=scaled), needed_errors, least_gain)


def _weight_steps(weights: np.ndarray, priors: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield other kernel weights, each with the standard errors of evidence that it needs.

    A block may weigh more, less, nothing or everything. The last two are large steps, and need the most evidence.
    Without them, the climb would stall where a misleading block weighs so much that one step changes little.
    A minor block has little to give, so any gain is enough to lower its weight.
    """
    for own in np.eye(len(weights), dtype=bool):
        minor = weights[own] @ priors[own] <= _MINOR_SHARE * (weights @ priors)
        yield np.where(own, weights * _WEIGHT_FACTOR, weights), 0.5
        yield np.where(own, weights / _WEIGHT_FACTOR, weights), 0 if minor else 1
        yield np.where(own, 0, weights), 0 if minor else 2
        yield np.where(own, 1.0, 0), 2


def _beside(value: float, grid: Sequence[float]) -> list[tuple[int, float]]:
    """Return the values next to this one, each after its direction."""
    position = grid.index(value)
    return [(way, grid[position + way]) for way in (-1, 1) if 0 <= position + way < len(grid)]
