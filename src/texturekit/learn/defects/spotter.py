"""Small networks that tell good patches from patches with a synthetic flaw.

A distance counts every feature alike, so a small flaw drowns in the noise of the others. These learn which matter.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.learn.base import Arrays, array
from texturekit.learn.defects.patches import Patches, standardisation

_HIDDEN = 32
_BATCH = 256
_EPOCHS = 8
_STEPS = (300, 1500)  # the fewest and the most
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


@dataclass(frozen=True, eq=False)
class Spotter(Arrays):
    """A network for each fold, which has never seen that fold. A new patch gets the mean of all their answers."""

    weights: np.ndarray = array("features", "folds", "hidden", dtype=np.float32)
    biases: np.ndarray = array("folds", "hidden", dtype=np.float32)
    votes: np.ndarray = array("folds", "hidden", dtype=np.float32)
    offsets: np.ndarray = array("folds", dtype=np.float32)
    floor: np.ndarray = array(dtype=np.float32)
    range: np.ndarray = array(dtype=np.float32, low=_LEAST_RANGE)

    @classmethod
    def fit(cls, good: Patches, flawed: Patches, beside: Patches, n_folds: int, seed: int) -> Self:
        """`beside` are the sound patches of the flawed copies, which show that a flaw elsewhere is none here."""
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

        weights, biases, votes, offsets = zip(*ordered_map(train, range(n_folds)), strict=True)
        unscaled = cls(
            np.stack(weights, axis=1), np.stack(biases), np.stack(votes), np.hstack(offsets), np.zeros(()), np.ones(())
        )
        held_out = [unscaled.without(fold).log_odds(good.values[good.folds == fold]) for fold in range(n_folds)]
        floor, rare = np.percentile(np.concatenate(held_out), _PERCENTILES)
        return replace(unscaled, floor=np.float32(floor), range=np.float32(max(rare - floor, _LEAST_RANGE)))

    def without(self, fold: int) -> Self:
        """Only the network that has not seen this fold."""
        one = slice(fold, fold + 1)
        weights = self.weights[:, one].copy()
        return replace(self, weights=weights, biases=self.biases[one], votes=self.votes[one], offsets=self.offsets[one])

    def log_odds(self, values: np.ndarray) -> np.ndarray:
        hidden = values @ self.weights.reshape(len(self.weights), -1)
        hidden += self.biases.reshape(-1)
        np.maximum(hidden, 0, out=hidden)
        return (hidden @ self.votes.reshape(-1) + self.offsets.sum()) / len(self.offsets)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """0 for nearly every good patch, and 1 for a very rare one."""
        return np.maximum(self.log_odds(values) - self.floor, 0) / self.range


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
