"""Small networks that tell good patches from patches with a synthetic flaw.

A distance counts every feature alike, so a small flaw drowns in the noise of the others. These learn which matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.anomaly.patches import Patches, standardisation
from texturekit.learn.base import Arrays, array

_HIDDEN = 32
_BATCH = 256
_EPOCHS = 8
_STEPS = (300, 3000)  # the fewest and the most
_RATE = 0.01
_DECAY = 0.01
_MOMENTUM = 0.9  # Adam's two rates of forgetting
_SQUARES_MOMENTUM = 0.99
_PERCENTILES = (99.0, 99.95)  # the good patches that score 0 and 1
_LEAST_RANGE = 1.0  # between those two, in log odds


class Layers(NamedTuple):
    """log odds of a flaw = max(x @ weights + biases, 0) @ votes + offset."""

    weights: np.ndarray
    biases: np.ndarray
    votes: np.ndarray
    offset: np.ndarray

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        hidden = X @ self.weights
        hidden += self.biases
        return np.maximum(hidden, 0, out=hidden) @ self.votes + self.offset


@dataclass(frozen=True, eq=False)
class Spotter(Arrays):
    """score = max(the mean of the networks' log odds − floor, 0) / range."""

    weights: np.ndarray = array("features", "networks", "hidden", dtype=np.float32)
    biases: np.ndarray = array("networks", "hidden", dtype=np.float32)
    votes: np.ndarray = array("networks", "hidden", dtype=np.float32)
    offsets: np.ndarray = array("networks", dtype=np.float32)
    floor: np.ndarray = array(dtype=np.float32)
    range: np.ndarray = array(dtype=np.float32, low=_LEAST_RANGE)

    @classmethod
    def of(cls, networks: Sequence[Layers], percentiles: np.ndarray) -> Self:
        """`percentiles` are the log odds that are to score 0 and 1."""
        weights, biases, votes, offsets = zip(*networks, strict=True)
        floor, rare = percentiles.astype(np.float32)
        spread = np.maximum(rare - floor, _LEAST_RANGE)
        return cls(np.stack(weights, axis=1), np.stack(biases), np.stack(votes), np.hstack(offsets), floor, spread)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """0 for nearly every good patch, and 1 for a very rare one. The networks share one matrix product."""
        side_by_side = Layers(
            self.weights.reshape(len(self.weights), -1), self.biases.ravel(), self.votes.ravel(), self.offsets.sum()
        )
        return np.maximum(side_by_side.log_odds(values) / len(self.offsets) - self.floor, 0) / self.range


def fit_spotter(good: Patches, flawed: Patches, beside: Patches, seed: int) -> tuple[Spotter, list[Spotter]]:
    """A spotter with a network for each fold; and each of those alone, which has learnt nothing from its fold.

    `beside` are sound patches of the flawed copies, which show that a flaw elsewhere is none here.
    """
    mean, spread = standardisation(good.values)
    everything = Patches.joined([flawed, good, beside])
    standard = everything.values
    standard -= mean
    standard /= spread
    is_flawed = (np.arange(len(standard)) < len(flawed.values)).astype(np.float32)

    def train(fold: int) -> Layers:
        rows = np.flatnonzero(everything.folds != fold)
        layers = _train(standard, is_flawed, rows, np.random.default_rng([seed, fold]))
        weights = layers.weights / spread[:, None]  # so that it takes the features as they come
        return layers._replace(weights=weights, biases=layers.biases - mean @ weights)

    networks = list(ordered_map(train, range(good.folds.max() + 1)))
    log_odds = np.stack([network.log_odds(good.values) for network in networks], axis=1)
    has_learnt = good.folds[:, None] != np.arange(len(networks))
    held_out = np.percentile(log_odds[~has_learnt], _PERCENTILES)
    # A mean of networks has lower peaks than one network, and would raise fewer false alarms than were asked for.
    # No patch is new to all of them, so the difference is measured on the networks that have learnt a patch.
    learnt = log_odds[has_learnt].reshape(len(log_odds), -1)
    calming = np.percentile(learnt, _PERCENTILES) - np.percentile(learnt.mean(axis=1), _PERCENTILES)
    return Spotter.of(networks, held_out - calming), [Spotter.of([network], held_out) for network in networks]


def gradients(layers: Layers, X: np.ndarray, y: np.ndarray) -> Layers:
    """Of the mean cross-entropy. Its slope in the log odds z is sigmoid(z) − y."""
    hidden = np.maximum(X @ layers.weights + layers.biases, 0)
    probabilities = 0.5 + 0.5 * np.tanh(0.5 * (hidden @ layers.votes + layers.offset))  # a sigmoid that cannot overflow
    slopes = (probabilities - y) / len(y)
    hidden_slopes = np.outer(slopes, layers.votes) * (hidden > 0)
    return Layers(X.T @ hidden_slopes, hidden_slopes.sum(axis=0), hidden.T @ slopes, slopes.sum(keepdims=True))


def _train(X: np.ndarray, y: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Layers:
    """Adam with weight decay. The rate is steady for half of the steps, and then falls to 0."""
    n_features = X.shape[1]
    layers = Layers(
        rng.standard_normal((n_features, _HIDDEN), np.float32) * 0.5 / n_features**0.5,
        np.zeros(_HIDDEN, np.float32),
        rng.standard_normal(_HIDDEN, np.float32) / _HIDDEN**0.5,
        np.zeros(1, np.float32),
    )
    means = [np.zeros_like(part) for part in layers]
    squares = [np.zeros_like(part) for part in layers]
    n_steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, *_STEPS))
    for step, batch in enumerate(rng.choice(rows, (n_steps, _BATCH)), 1):
        rate = _RATE * min(1, 2 * (1 - step / n_steps))
        slopes = gradients(layers, X[batch], y[batch])
        for part, slope, mean, square in zip(layers, slopes, means, squares, strict=True):
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _SQUARES_MOMENTUM) * (slope * slope - square)
            size = np.sqrt(square / (1 - _SQUARES_MOMENTUM**step)) + 1e-8
            part -= rate * (mean / (1 - _MOMENTUM**step) / size + _DECAY * part)
    return layers
