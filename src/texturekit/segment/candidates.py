"""How the network of one design learns from painted pixels, in trials and at the end."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from texturekit.features.deep.tokens import TOKEN_LEVEL
from texturekit.learn.base import Training, sample_rows
from texturekit.learn.network import Network, Schedule
from texturekit.learn.novelty import Novelty
from texturekit.segment.measured import Measured, Painted, Survey, numbered_rows
from texturekit.segment.pixels import Design, PixelClassifier, novelty_columns, smoothed

FINE_LEVEL = 1  # a design up to this level can put a border on the very pixel

# Noise is in standard deviations of a map. A fine design must find sharp thresholds, so it gets little. A wide one has
# few independent rows, and would learn each stroke by heart, above all from its brightness and colour.
_FINE_NOISE = (0.1, 0.3)  # by the level of the map
_MEDIUM_NOISE = 0.5
_WIDE_NOISE = 1.1
_WIDE_VALUE_NOISE = 3.0
_NOISE_BESIDE_TOKENS = 1.4  # tokens hold better on new images, so other coarse maps give way
_TOKEN_NOISE = 1.0
_VALUE_GAIN = 3.0  # on the values of the fine levels, which makes thresholds on them quick to learn

_TRIAL = Schedule(steps=200, rate=0.02, decay=0.1)
_FINE = Schedule(steps=2500, rate=0.02, decay=0.05)
_WIDE = Schedule(steps=500, rate=0.01, decay=0.3)

_BALANCE = 0.5  # 0 would weigh all painted pixels alike, and 1 all classes
_PRIOR_POWER = 0.7
_SURE = 0.5  # the least smoothed probability at which self-training takes the map for a label
_NOVELTY_ROWS = 400
_NOVELTY_PART = 64  # pixels


def pixel_weights(codes: np.ndarray) -> np.ndarray:
    """Return each painted pixel's weight, which is higher in a class of few pixels."""
    return np.bincount(codes)[codes] ** -_BALANCE


@dataclass(frozen=True, eq=False)
class Candidate:
    """A design, with the features that it learns from. `folds` numbers each painted pixel's, or is -1."""

    design: Design
    measured: Measured
    painted: Painted
    folds: np.ndarray
    seed: int
    with_tokens: bool

    @property
    def is_standardised(self) -> bool:
        return self.measured.maker.tones is None

    @property
    def sees_tokens(self) -> bool:
        return self.with_tokens and TOKEN_LEVEL in self.design.levels

    @cached_property
    def n_classes(self) -> int:
        return int(self.painted.codes.max()) + 1

    @cached_property
    def trials(self) -> list[tuple[np.ndarray, Network]]:
        """For each fold, the pixels that are held out, and a network that has not seen them."""
        tests = [self.folds == fold for fold in np.unique(self.folds[self.folds >= 0])]
        return [(test, self._fit(self.measured.X[~test], self.painted.codes[~test], _TRIAL)) for test in tests]

    def held_out(self) -> np.ndarray:
        """Return the probabilities of each painted pixel, from the trial that has not seen it."""
        probabilities = np.zeros((len(self.folds), self.n_classes))
        for test, network in self.trials:
            probabilities[test] = network.probabilities(self.measured.X[test])
            for survey in self.measured.surveys if self.design.regions else ():
                own = test[survey.members]
                if own.any():
                    grid = smoothed(surveyed(network, survey))
                    probabilities[survey.members[own]] = np.moveaxis(grid, 0, -1)[survey.cells][own]
        return probabilities

    def classifier(self) -> PixelClassifier:
        """Train on all the painted pixels."""
        measured = self.measured
        codes = self.painted.codes
        network = self._fit(measured.X, codes, _FINE if self.design.level <= FINE_LEVEL else _WIDE)
        network = self._self_trained(network) if self.design.regions else self._with_priors(network)
        kinds = measured.maker.kinds(measured.levels)
        used = [level in self.design.levels and (self.sees_tokens or kind != "token") for kind, level in kinds]
        network = replace(network, inner=np.ascontiguousarray(network.inner[:, used]))
        maker = measured.maker if self.sees_tokens else replace(measured.maker, weights=None, token_axes=None)
        return PixelClassifier(maker, self.design, network, self._novelty())

    def _novelty(self) -> Novelty:
        """Learn what the painted places look like. Neighbours are near copies, so they are held out together."""
        painted = self.painted
        measured = self.measured
        rows = sample_rows(painted.codes, _NOVELTY_ROWS, self.seed)
        X = measured.X[rows][:, novelty_columns(measured.maker, self.design, measured.levels)].astype(
            np.float64, order="C"
        )
        strokes = painted.strokes[rows]
        parts = numbered_rows(strokes, self.folds[rows] + 1, *(painted.points[rows] // _NOVELTY_PART).T)
        return Novelty.fit(Training(X, painted.codes[rows], strokes, self.n_classes, None, self.seed, items=parts))

    def _fit(self, X: np.ndarray, codes: np.ndarray, schedule: Schedule) -> Network:
        gains, noise = self._gains_and_noise
        shares = pixel_weights(codes)
        return Network.fit(
            X, codes, self.n_classes, gains=gains, noise=noise, shares=shares, schedule=schedule, seed=self.seed
        )

    @cached_property
    def _gains_and_noise(self) -> tuple[np.ndarray, np.ndarray]:
        design = self.design
        kinds, levels = map(np.array, zip(*self.measured.maker.kinds(self.measured.levels), strict=True))
        is_unused = {"direction": not design.directions, "shape": design.regions, "token": not self.sees_tokens}
        gains = np.array([float(not is_unused.get(kind)) for kind in kinds]) * np.isin(levels, design.levels)
        is_value = kinds == "value"
        is_sharp = is_value & (levels <= FINE_LEVEL)
        if design.level <= FINE_LEVEL:
            noise = np.take(_FINE_NOISE, levels, mode="clip")
        elif design.level == FINE_LEVEL + 1 and not design.regions:
            noise = np.full(len(gains), _MEDIUM_NOISE)
        else:
            noise = np.where(is_value, _WIDE_VALUE_NOISE, _WIDE_NOISE)
        if self.sees_tokens:
            noise[levels > FINE_LEVEL] *= _NOISE_BESIDE_TOKENS
            return gains, np.where(kinds == "token", _TOKEN_NOISE, noise)
        if design.level <= FINE_LEVEL + 1:
            gains[is_sharp] *= _VALUE_GAIN
        noise[is_sharp] = 0
        return gains, noise

    def _with_priors(self, network: Network) -> Network:
        """Lean towards the classes that cover most of the painted images, since strokes give all a like weight.

        The shares are the network's own estimates. Taken in full, they would feed on its mistakes.
        """
        rows = [survey.rows[survey.valid] for survey in self.measured.surveys]
        shares = network.probabilities(np.concatenate([self.measured.X[:1], *rows])).mean(axis=0)
        drawn = np.bincount(self.painted.codes, pixel_weights(self.painted.codes))
        odds = np.maximum(shares, 1e-4) / (drawn / drawn.sum())
        return replace(network, outer_bias=(network.outer_bias + _PRIOR_POWER * np.log(odds)).astype(np.float32))

    def _self_trained(self, network: Network) -> Network:
        """Train again, with the network's own smoothed map as more labels. They cover far more than strokes do."""
        X = [self.measured.X]
        codes = [self.painted.codes]
        for survey in self.measured.surveys:
            probabilities = smoothed(surveyed(network, survey), 2)
            sure = survey.valid & (probabilities.max(axis=0) > _SURE)
            X.append(survey.rows[sure])
            codes.append(probabilities.argmax(axis=0)[sure])
        return self._fit(np.concatenate(X), np.concatenate(codes), _WIDE)


def surveyed(network: Network, survey: Survey) -> np.ndarray:
    """Return a map of each class's probability on a survey's grid."""
    rows = survey.rows.reshape(-1, survey.rows.shape[-1])
    return network.probabilities(rows).T.reshape(-1, *survey.valid.shape)
