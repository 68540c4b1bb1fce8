"""A classifier with one hidden layer of rectified units, trained by AdamW [1]_ on inputs with added noise.

The noise keeps it from leaning on any one column [2]_, which matters when the rows come from a few strokes.

References
----------
.. [1] I. Loshchilov and F. Hutter, "Decoupled Weight Decay Regularization", ICLR 2019.
.. [2] C. M. Bishop, "Training with Noise is Equivalent to Tikhonov Regularization", Neural Computation 7, 1995.
"""

from dataclasses import dataclass
from math import exp, sqrt
from typing import NamedTuple, Self

import numpy as np

from texturekit._core.jit import kernel
from texturekit.learn.base import Arrays, array, inverse_spread, softmax

f32 = np.float32

_LEAST_HIDDEN = 32
_HIDDEN_A_CLASS = 3
_BATCH = 128
_NOISE_ROWS = 1024  # batches take their noise from one table, as drawing it anew would cost more than the step
_MOMENTUM = 0.9
_SQUARES_MOMENTUM = 0.99


class Schedule(NamedTuple):
    """How long and how fast to learn. The rate is steady for half of the steps, and then falls to 0."""

    steps: int
    rate: float
    decay: float


@dataclass(frozen=True, eq=False)
class Network(Arrays):
    """The scores of the classes are `outer @ max(inner @ x + inner_bias, 0) + outer_bias`."""

    inner: np.ndarray = array("hidden", "features", dtype=f32)
    inner_bias: np.ndarray = array("hidden", dtype=f32)
    outer: np.ndarray = array("classes", "hidden", dtype=f32)
    outer_bias: np.ndarray = array("classes", dtype=f32)

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        n_classes: int,
        *,
        gains: np.ndarray,
        noise: np.ndarray,
        shares: np.ndarray,
        schedule: Schedule,
        seed: int,
    ) -> Self:
        """Learn from finite float32 rows.

        Parameters
        ----------
        gains, noise : numpy.ndarray
            The standard deviation that each column is scaled to, and that of the noise which is then added. A column
            with a gain of 0 is not used.
        shares : numpy.ndarray
            How often each row is drawn, in proportion.
        """
        rng = np.random.default_rng(seed)
        used = np.flatnonzero(gains)
        rows = X.take(used, axis=1)
        mean = rows.mean(axis=0)
        scale = (inverse_spread(rows) * gains[used]).astype(f32)
        rows -= mean
        rows *= scale
        added = rng.standard_normal((_NOISE_ROWS + _BATCH, len(used)), f32) * (noise[used] * (scale > 0)).astype(f32)
        batches = rng.choice(len(y), (schedule.steps, _BATCH), p=shares / shares.sum())
        fitted = cls(*_descend(rows, y[batches], batches, added, n_classes, schedule, rng))
        inner = np.zeros((len(fitted.inner), X.shape[1]), f32)
        inner[:, used] = fitted.inner * scale
        return cls(inner, fitted.inner_bias - inner[:, used] @ mean, fitted.outer, fitted.outer_bias)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        hidden = np.maximum(X @ self.inner.T + self.inner_bias, 0)
        return softmax(hidden @ self.outer.T + self.outer_bias)


def _descend(
    rows: np.ndarray,
    targets: np.ndarray,
    batches: np.ndarray,
    added: np.ndarray,
    n_classes: int,
    schedule: Schedule,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return the four arrays of a network that has lowered its cross-entropy on these batches."""
    width = rows.shape[1]
    n_hidden = max(_LEAST_HIDDEN, _HIDDEN_A_CLASS * n_classes)
    shapes = [(n_hidden, width), (n_hidden,), (n_classes, n_hidden), (n_classes,)]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    # One flat array for each of the weights, their slopes and Adam's two moments, so that a step is one call.
    state = np.zeros((4, ends[-1]), f32)
    layers, slopes = (
        [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
        for flat in state[:2]
    )
    inner, inner_bias, outer, outer_bias = layers
    inner[:] = rng.standard_normal(inner.shape) * 0.5 / sqrt(width)
    outer[:] = rng.standard_normal(outer.shape) / sqrt(n_hidden)
    for step, (batch, target, start) in enumerate(
        zip(batches, targets, rng.integers(_NOISE_ROWS, size=len(batches)), strict=True), 1
    ):
        x = rows.take(batch, axis=0)
        x += added[start : start + _BATCH]
        hidden = x @ inner.T
        _rectify(hidden, inner_bias)
        errors = hidden @ outer.T
        _errors(errors, outer_bias, target, slopes[3])
        back = errors @ outer
        _through_rectifier(back, hidden, slopes[1])
        np.matmul(errors.T, hidden, out=slopes[2])
        np.matmul(back.T, x, out=slopes[0])
        rate = schedule.rate * min(1, 2 * (1 - step / schedule.steps))
        _adamw(state, rate, schedule.decay, _MOMENTUM, _SQUARES_MOMENTUM, step)
    return layers


@kernel
def _rectify(hidden: np.ndarray, bias: np.ndarray) -> None:
    for i in range(len(hidden)):
        for j in range(len(bias)):
            hidden[i, j] = max(hidden[i, j] + bias[j], f32(0))


@kernel
def _errors(scores: np.ndarray, bias: np.ndarray, targets: np.ndarray, totals: np.ndarray) -> None:
    """Replace scores with the slope of the mean cross-entropy, (softmax − target) / rows, and add up its columns."""
    count, n_classes = scores.shape
    totals[:] = 0
    for i in range(count):
        highest = f32(-np.inf)
        for c in range(n_classes):
            highest = max(highest, scores[i, c] + bias[c])
        total = f32(0)
        for c in range(n_classes):
            scores[i, c] = exp(max(scores[i, c] + bias[c] - highest, f32(-20)))  # denormal numbers would be slow
            total += scores[i, c]
        for c in range(n_classes):
            scores[i, c] = (scores[i, c] / total - (c == targets[i])) / count
            totals[c] += scores[i, c]


@kernel
def _through_rectifier(slopes: np.ndarray, hidden: np.ndarray, totals: np.ndarray) -> None:
    totals[:] = 0
    for i in range(len(slopes)):
        for j in range(len(totals)):
            slopes[i, j] *= f32(hidden[i, j] > 0)
            totals[j] += slopes[i, j]


@kernel
def _adamw(state: np.ndarray, rate: float, decay: float, momentum: float, squares_momentum: float, step: int) -> None:
    weights, slopes, means, squares = state[0], state[1], state[2], state[3]
    mean_rate, squares_rate = f32(1 - momentum), f32(1 - squares_momentum)
    mean_gain = f32(rate / (1 - momentum**step))
    squares_gain = f32(1 / (1 - squares_momentum**step))
    kept = f32(1 - rate * decay)
    for i in range(len(weights)):
        slope = slopes[i] + f32(1e-15)  # so that a dead unit's moments do not fade into denormal numbers
        means[i] += mean_rate * (slope - means[i])
        squares[i] += squares_rate * (slope * slope - squares[i])
        weights[i] = kept * weights[i] - mean_gain * means[i] / (sqrt(squares[i] * squares_gain) + f32(1e-8))
