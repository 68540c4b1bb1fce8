"""Synthetic flaws, and a discriminator that learns to tell them from good patches.

A distance counts every feature alike, so a small flaw drowns in the noise of the others. The discriminator learns
which features matter. Its flaws are of no one trade: spots, lines and patches that are darker, brighter, tinted,
smoother, rougher or turned.

References
----------
Li et al., "CutPaste: Self-Supervised Learning for Anomaly Detection and Localization", CVPR 2021.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.anomaly.energies import Surface
from texturekit.anomaly.memory_bank import Patches, standardisation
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

_PATCHES_A_COPY = 80  # on its flaws, and as many beside them
_LEAST_COVER = 0.12  # of a cell by a flaw. A line one pixel wide that crosses it covers 0.125
_FLAW_REACH = 7  # cells. A patch is drawn less often the more flaw lies this near, or large flaws would rule

_LARGE_SHARE = 0.3  # of the copies get one large patch. The others get several small flaws
_LINE_SHARE = 0.4  # of the small flaws
_PIXELS_A_FLAW = 16_000
_MOST_FLAWS = 8
_USUAL_SIDE = 300  # lines' lengths and widths are given for an image of this side, and grow with a larger one
_SHADING = (15, 15)  # a mean over this box is the shading, and the rest is the texture
_MARGIN = 8  # pixels around a flaw, into which its soft edge reaches
_LEAST_TEXTURED_RADIUS = 8  # a smaller flaw has no room for a texture of its own

# A change of brightness starts at four times the texture's own deviation, so that it can be seen. In logarithms:
_VISIBLE = 4
_FAINTEST = (0.08, 0.4)
_STRONGEST = 1.2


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


Learn = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], Layers]
"""From standardised patches, 1 for each that is flawed, and the rows to learn from, to a network."""


@dataclass(frozen=True, eq=False)
class Discriminator(Arrays):
    """Small networks that score a patch: max(the mean of their log odds − floor, 0) / range."""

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
        """Return 0 for a usual good patch, and 1 for a very rare one. The networks share one matrix product."""
        side_by_side = Layers(
            self.weights.reshape(len(self.weights), -1), self.biases.ravel(), self.votes.ravel(), self.offsets.sum()
        )
        return np.maximum(side_by_side.log_odds(values) / len(self.offsets) - self.floor, 0) / self.range


def fit_discriminator(
    good: Patches,
    flawed: Patches,
    beside: Patches,
    seed: int,
    learn: Learn | None = None,
    percentiles: tuple[float, float] = _PERCENTILES,
) -> tuple[Discriminator, list[Discriminator]]:
    """Fit a network for each fold. Return them together, and each alone, which has learnt nothing from its fold.

    `beside` are more sound patches, such as those of the flawed copies, which show that a flaw elsewhere is none here.
    `learn` trains one network, if not as for synthetic flaws. The `percentiles` of `good` score 0 and 1.
    """
    mean, spread = standardisation(good.values)
    everything = Patches.joined([flawed, good, beside])
    standard = everything.values
    standard -= mean
    standard /= spread
    is_flawed = (np.arange(len(standard)) < len(flawed.values)).astype(np.float32)

    def train(fold: int) -> Layers:
        rows = np.flatnonzero(everything.folds != fold)
        layers = (learn or _train)(standard, is_flawed, rows, np.random.default_rng([seed, fold]))
        weights = layers.weights / spread[:, None]  # so that it takes the features as they come
        return layers._replace(weights=weights, biases=layers.biases - mean @ weights)

    networks = list(ordered_map(train, range(good.folds.max() + 1)))
    log_odds = np.stack([network.log_odds(good.values) for network in networks], axis=1)
    has_learnt = good.folds[:, None] != np.arange(len(networks))
    held_out = np.percentile(log_odds[~has_learnt], percentiles)
    # A mean of networks has lower peaks than one network, and would raise fewer false alarms than were asked for.
    # No patch is new to all of them, so the difference is measured on the networks that have learnt a patch.
    learnt = log_odds[has_learnt].reshape(len(log_odds), -1)
    calming = np.percentile(learnt, percentiles) - np.percentile(learnt.mean(axis=1), percentiles)
    return Discriminator.of(networks, held_out - calming), [
        Discriminator.of([network], held_out) for network in networks
    ]


def gradients(layers: Layers, X: np.ndarray, y: np.ndarray) -> Layers:
    """Return the gradients of the mean cross-entropy. Its slope in the log odds z is sigmoid(z) − y."""
    hidden = np.maximum(X @ layers.weights + layers.biases, 0)
    probabilities = 0.5 + 0.5 * np.tanh(0.5 * (hidden @ layers.votes + layers.offset))  # a sigmoid that cannot overflow
    slopes = (probabilities - y) / len(y)
    hidden_slopes = np.outer(slopes, layers.votes) * (hidden > 0)
    return Layers(X.T @ hidden_slopes, hidden_slopes.sum(axis=0), hidden.T @ slopes, slopes.sum(keepdims=True))


def _train(X: np.ndarray, y: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Layers:
    """Train a network by AdamW. The rate is steady for half of the steps, and then falls to 0.

    References
    ----------
    Loshchilov and Hutter, "Decoupled Weight Decay Regularization", ICLR 2019.
    """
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


def on_and_beside(cover: np.ndarray, allowed: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Choose some cells that a flaw covers, and some that neither it nor a neighbour of it touches."""
    flawed = (cover > _LEAST_COVER) & allowed
    places = np.flatnonzero(flawed)
    if places.size:
        chances = 1 / cv2.blur(flawed.astype(np.float64), (_FLAW_REACH, _FLAW_REACH)).reshape(-1)[places]
        places = rng.choice(places, _PATCHES_A_COPY, p=chances / chances.sum())
    clear = allowed & (cv2.dilate(cover, np.ones((3, 3), np.uint8)) == 0)
    return places, rng.permutation(np.flatnonzero(clear))[:_PATCHES_A_COPY]


def with_flaws(surface: Surface, rng: np.random.Generator) -> tuple[Surface, np.ndarray]:
    """Return a copy with synthetic flaws, and a float32 image that is 1 on its flaws."""
    height, width = surface.shape
    planes = surface.planes.copy()
    marks = np.zeros((height, width), np.float32)
    large = rng.random() < _LARGE_SHARE
    count = 1 if large else min(1 + height * width // _PIXELS_A_FLAW, _MOST_FLAWS)
    for _ in range(count):
        outline, radius = _draw_outline(surface, large, rng)
        left, top, wide, high = cv2.boundingRect(outline)
        if not wide:
            continue
        rows = slice(max(top - _MARGIN, 0), top + high + _MARGIN)
        columns = slice(max(left - _MARGIN, 0), left + wide + _MARGIN)
        inside = outline[rows, columns].astype(np.float32)
        opacity = cv2.GaussianBlur(inside, (0, 0), _log_uniform(rng, 0.5, min(max(radius / 6, 0.8), 4)))
        filling = _filling(surface.planes, surface.planes[:, rows, columns], radius, rng)
        planes[:, rows, columns] += opacity * (filling - planes[:, rows, columns])
        marks[rows, columns] = np.maximum(marks[rows, columns], inside)
    return surface._replace(planes=planes), marks


def _draw_outline(surface: Surface, large: bool, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return an image that is 1 on a new flaw, and the flaw's half width."""
    height, width = surface.shape
    side = math.sqrt(height * width)
    outline = np.zeros((height, width), np.uint8)
    place = rng.integers(outline.size) if surface.valid is None else rng.choice(np.flatnonzero(surface.valid))
    centre = np.array([place % width, place // width])
    if not large and rng.random() < _LINE_SHARE:
        growth = max(side / _USUAL_SIDE, 1)
        headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0, 0.4), 16))
        steps = np.stack([np.cos(headings), np.sin(headings)], axis=1) * _log_uniform(rng, 1, 12 * growth)
        thickness = int(_log_uniform(rng, 1, 7 * growth))
        cv2.polylines(outline, [(centre + steps.cumsum(axis=0)).astype(np.int32)], False, 1, thickness)
        radius = thickness / 2
    else:
        radius = _log_uniform(rng, side / 8, side / 2) if large else _log_uniform(rng, 3, max(side / 8, 4))
        n_corners = rng.integers(4, 14)
        angles = (np.arange(n_corners) + rng.random(n_corners)) * 2 * np.pi / n_corners
        elongation = _log_uniform(rng, 1, 2)
        corners = np.cos(angles) * elongation + 1j * np.sin(angles) / elongation  # complex numbers are easy to turn
        corners *= radius * rng.uniform(0.7, 1.3, n_corners) * np.exp(1j * rng.uniform(0, 2 * np.pi))
        cv2.fillPoly(outline, [(centre + np.stack([corners.real, corners.imag], axis=1)).astype(np.int32)], 1)
    if surface.valid is not None:
        outline[~surface.valid] = 0
    return outline, radius


def _filling(planes: np.ndarray, patch: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Return what takes the place of `patch`, which is a box of `planes`."""
    shading = _each(patch, lambda plane: cv2.blur(plane, _SHADING))
    texture = patch - shading
    kinds = ["stain", "blot"]
    if radius >= _LEAST_TEXTURED_RADIUS:
        kinds += ["blur", "rough", "turned", "foreign"]
    kind = rng.choice(kinds)
    if kind == "stain":
        return patch * _gains(texture, rng)
    if kind == "blot":
        return (shading + texture * rng.uniform(0, 0.6)) * _gains(texture, rng)
    if kind == "blur":
        sigma = _log_uniform(rng, 1, 4)
        filling = _each(patch, lambda plane: cv2.GaussianBlur(plane, (0, 0), sigma))
    elif kind == "rough":
        filling = shading + texture * _log_uniform(rng, 1.6, 3)
    elif kind == "turned":
        filling = shading + _turned_texture(planes, patch.shape[1:], rng)
    else:
        noise = rng.standard_normal(patch.shape[1:], np.float32)
        grain = cv2.GaussianBlur(noise, (0, 0), sigmaX=_log_uniform(rng, 0.5, 6), sigmaY=_log_uniform(rng, 0.5, 6))
        strength = _log_uniform(rng, 1, 3) * texture.std() / grain.std()
        filling = shading + texture * rng.random() + grain * strength
    return filling * math.exp(rng.normal(0, 0.2)) if rng.random() < 0.5 else filling


def _gains(texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A factor for each channel. Flaws are more often dark than bright, as holes and dirt are."""
    strength = _log_uniform(rng, float(np.clip(_VISIBLE * texture.std(), *_FAINTEST)), _STRONGEST)
    logarithms = np.full(len(texture), strength if rng.random() < 0.35 else -strength)
    if len(texture) > 1 and rng.random() < 0.5:
        tint = rng.standard_normal(len(texture))
        tint -= tint.mean()
        logarithms = logarithms * rng.random() + tint / np.abs(tint).max() * _log_uniform(rng, 0.1, 0.6)
    return np.exp(logarithms)[:, None, None].astype(np.float32)


def _turned_texture(planes: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The texture of another place, at another angle and size."""
    pivot = (rng.uniform(0, planes.shape[2]), rng.uniform(0, planes.shape[1]))
    turn = cv2.getRotationMatrix2D(pivot, rng.uniform(20, 160), _log_uniform(rng, 0.5, 2))
    turned = _each(planes, lambda plane: cv2.warpAffine(plane, turn, shape[::-1], borderMode=cv2.BORDER_REFLECT))
    return turned - _each(turned, lambda plane: cv2.blur(plane, _SHADING))


def _each(planes: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.stack([change(plane) for plane in planes])


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
