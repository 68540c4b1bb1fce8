"""Train the pixel classifier, and choose its design on painted pixels that are held out.

Strokes seldom touch a border, so they make wide neighbourhoods look better than they are. A design that sees more, or
assumes more, must therefore win by a margin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import check_whole
from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit.features.deep.tokens import TOKEN_LEVEL
from texturekit.learn.base import Training, sample_rows
from texturekit.learn.network import Network, Schedule
from texturekit.learn.novelty import Novelty
from texturekit.segment.measured import (
    Measured,
    Painted,
    PaintedImage,
    fit_maker,
    gather,
    measure,
    numbered_rows,
)
from texturekit.segment.pixels import NOVELTY_LEVEL, TOP_LEVEL, Design, PixelClassifier, novelty_columns, smoothed

_FOLDS = 3
_LEVELS = (1, 2, 4, 5)  # tried when no window is given
_REGION_LEVEL = 3
_FINE_LEVEL = 1
_DOUBT = 0.01  # added to each probability, so that a few sure mistakes do not decide the loss

# What a rival's held-out loss is multiplied by.
_EACH_LEVEL = 1.05
_NOT_FINE = 1.15  # only a fine design puts a border on the very pixel
_STANDARDISED = 1.1
_DIRECTIONS = 1.25
_REGIONS = 0.6
_LEAST_LOSS = 0.02  # added to each loss, as smaller differences are chance

# A fine design must find sharp thresholds on the values. A wide one has few independent rows, and needs more noise.
_FINE_NOISE = (0.1, 0.3)  # by the level of the map
_NOISE = {2: 0.5, 3: 0.8}  # by the level of the design; 1 above these
_REGION_NOISE = 1.2
_TOKEN_NOISE = 1.0
_VALUE_GAIN = 3.0
_TRIAL = Schedule(steps=200, rate=0.02, decay=0.1)
_FINE = Schedule(steps=2500, rate=0.02, decay=0.05)
_WIDE = Schedule(steps=500, rate=0.01, decay=0.3)

_BROAD = 0.7  # every class must keep this intersection over union when the map is smoothed
_PRIOR_POWER = 0.4
_BALANCE = 0.5
_NOVELTY_ROWS = 400


__all__ = ["PaintedImage", "Tuned", "train_pixels"]


class Tuned(NamedTuple):
    """A classifier, with what the trials said of painted pixels that they had not seen."""

    classifier: PixelClassifier
    tested: np.ndarray
    predicted: np.ndarray
    held_out: str  # "image" or "stroke"
    optimistic: list[int]  # the classes that have one stroke, and were tested on parts of it


class _Folds(NamedTuple):
    numbers: np.ndarray  # of each painted pixel; -1 if it is never held out
    held_out: str
    optimistic: list[int]


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A design, with the features that it learns from."""

    design: Design
    measured: Measured
    painted: Painted
    n_classes: int
    folds: np.ndarray
    seed: int

    def fit(self, X: np.ndarray, codes: np.ndarray, schedule: Schedule) -> Network:
        gains, noise = self._gains_and_noise()
        shares = np.bincount(codes)[codes] ** -_BALANCE
        options = {"gains": gains, "noise": noise, "shares": shares}
        return Network.fit(X, codes, self.n_classes, schedule=schedule, seed=self.seed, **options)

    def _gains_and_noise(self) -> tuple[np.ndarray, np.ndarray]:
        design = self.design
        kinds, levels = map(np.array, zip(*self.measured.maker.kinds(self.measured.levels), strict=True))
        gains = np.isin(levels, design.levels).astype(float)
        if not design.directions:
            gains[kinds == "direction"] = 0
        if design.regions:
            gains[kinds == "shape"] = 0
            noise = np.full(len(gains), _REGION_NOISE)
        elif design.level <= _FINE_LEVEL:
            noise = np.take(_FINE_NOISE, levels, mode="clip")
        else:
            noise = np.full(len(gains), _NOISE.get(design.level, 1.0))
        noise[kinds == "token"] = _TOKEN_NOISE
        is_sharp = (kinds == "value") & (levels <= _FINE_LEVEL)
        gains[is_sharp] *= _VALUE_GAIN
        noise[is_sharp] = 0
        return gains, noise

    @cached_property
    def trials(self) -> list[tuple[np.ndarray, Network]]:
        """For each fold, the pixels that are held out, and a network that has not seen them."""
        tests = [self.folds == fold for fold in np.unique(self.folds[self.folds >= 0])]
        return [(test, self.fit(self.measured.X[~test], self.painted.codes[~test], _TRIAL)) for test in tests]

    def held_out(self) -> np.ndarray:
        """Return the probabilities of each painted pixel, from the trial that has not seen it."""
        probabilities = np.zeros((len(self.folds), self.n_classes))
        for test, network in self.trials:
            probabilities[test] = network.probabilities(self.measured.X[test])
            if self.design.regions:
                for survey in self.measured.surveys:
                    own = test[survey.members]
                    if own.any():
                        grid = smoothed(_survey_probabilities(network, survey.rows))
                        probabilities[survey.members[own]] = grid[:, *survey.cells].T[own]
        return probabilities


class _Trial(NamedTuple):
    candidate: _Candidate
    probabilities: np.ndarray
    loss: float


def train_pixels(
    images: Sequence[PaintedImage],
    n_classes: int,
    *,
    window: int | None = None,
    weights: str | None = None,
    seed: int = 0,
) -> Tuned:
    """Choose a design on held-out images or strokes, and train it on all of them.

    `window` is the widest that is tried. `weights` names the backbone whose tokens join the maps, if any.
    """
    levels = _levels_to_try(window, weights is not None)
    seed = check_whole("seed", seed, 0)
    rasters = [image.raster for image in images]
    painted = gather(images, seed)
    folds = _make_folds(painted)
    with serial_libraries:
        maker, scenes = fit_maker(rasters, painted, weights)
        # Only whole images that are held out can show whether brightness varies from one image to the next.
        makers = [maker, replace(maker, tones=None)] if len(rasters) > 1 else [maker]
        measured = measure(rasters, scenes, painted, makers, range(max(*levels, NOVELTY_LEVEL) + 1))
        candidates = [
            _Candidate(Design(level), each, painted, n_classes, folds.numbers, seed)
            for each in measured
            for level in levels
        ]
        best = _best_design(candidates, min(max(levels), _REGION_LEVEL))
        classifier = _final_classifier(best.candidate)
    tested = folds.numbers >= 0
    predicted = best.probabilities[tested].argmax(axis=1)
    return Tuned(classifier, painted.codes[tested], predicted, folds.held_out, folds.optimistic)


def _levels_to_try(window: int | None, has_tokens: bool) -> list[int]:
    if window is None:
        return list(_LEVELS)
    least = Design(TOKEN_LEVEL if has_tokens else 0).window
    window = check_whole("window", window, least)
    top = min(window.bit_length() - Design(0).window.bit_length(), TOP_LEVEL)
    return [*(level for level in _LEVELS if level < top), top]


def _make_folds(painted: Painted) -> _Folds:
    """Hold out whole images; a class of one image by its strokes, and a class of one stroke by its thirds."""
    numbers = np.full(len(painted.codes), -1)
    is_by_image = True
    optimistic = []
    flat_images = numbered_rows(painted.images, *painted.points[:, :-2].T)  # a volume's slices count as images
    for code in np.unique(painted.codes).tolist():
        own = np.flatnonzero(painted.codes == code)
        by_image = (painted.images if painted.images.any() else flat_images)[own] % _FOLDS
        strokes = np.unique(painted.strokes[own], return_inverse=True)[1]
        if np.ptp(by_image):
            numbers[own] = by_image
            continue
        is_by_image = False
        if strokes.any():
            numbers[own] = (strokes + code) % _FOLDS
        elif len(own) >= _FOLDS:
            along = painted.points[own, np.ptp(painted.points[own], axis=0).argmax()]
            numbers[own[np.argsort(along, kind="stable")]] = np.arange(len(own)) * _FOLDS // len(own)
            optimistic.append(code)
    return _Folds(numbers, "image" if is_by_image and painted.images.any() else "stroke", optimistic)


def _tried(candidate: _Candidate) -> _Trial:
    """Score a candidate by its cross-entropy on held-out pixels, in which rare classes weigh more."""
    probabilities = candidate.held_out()
    tested = np.flatnonzero(candidate.folds >= 0)
    codes = candidate.painted.codes[tested]
    losses = np.log((1 + _DOUBT) / (probabilities[tested, codes] + _DOUBT))
    loss = np.average(losses, weights=np.bincount(codes)[codes] ** -_BALANCE) if tested.size else 0
    return _Trial(candidate, probabilities, float(loss) + _LEAST_LOSS)


def _best_design(candidates: list[_Candidate], region_level: int) -> _Trial:
    """Choose the width and the standardising. Then, for a wide design, try directions and smooth regions."""

    def handicapped(trial: _Trial) -> float:
        is_standardised = trial.candidate.measured.maker.tones is None
        level = trial.candidate.design.level
        return trial.loss * _EACH_LEVEL**level * _NOT_FINE ** (level > _FINE_LEVEL) * _STANDARDISED**is_standardised

    best = min(ordered_map(_tried, candidates), key=handicapped)
    design = best.candidate.design
    if design.level < region_level or design.level <= _FINE_LEVEL:
        return best
    rivals = {design._replace(directions=True): _DIRECTIONS}
    if _has_broad_regions(best.candidate):
        rivals[Design(region_level, directions=True, regions=True)] = _REGIONS
    trials = ordered_map(_tried, [replace(best.candidate, design=rival) for rival in rivals])
    return min([best, *trials], key=lambda trial: trial.loss * rivals.get(trial.candidate.design, 1))


def _has_broad_regions(candidate: _Candidate) -> bool:
    """Return whether the classes form regions that smoothing would keep, judged from the maps of the trials."""
    counts = np.zeros((candidate.n_classes, candidate.n_classes))
    for survey in candidate.measured.surveys if candidate.trials else ():
        probabilities = np.mean(
            [_survey_probabilities(network, survey.rows) for _, network in candidate.trials], axis=0
        )
        sharp, smooth = (each.argmax(axis=0)[survey.valid] for each in (probabilities, smoothed(probabilities, 2)))
        np.add.at(counts, (sharp, smooth), 1)
    kept = np.diag(counts)
    return bool((kept > _BROAD * (counts.sum(axis=0) + counts.sum(axis=1) - kept)).all())


def _survey_probabilities(network: Network, rows: np.ndarray) -> np.ndarray:
    return network.probabilities(rows.reshape(-1, rows.shape[-1])).T.reshape(-1, *rows.shape[:2])


def _final_classifier(candidate: _Candidate) -> PixelClassifier:
    design = candidate.design
    measured = candidate.measured
    codes = candidate.painted.codes
    schedule = _FINE if design.level <= _FINE_LEVEL else _WIDE
    network = candidate.fit(measured.X, codes, schedule)
    network = _self_trained(candidate, network) if design.regions else _with_priors(candidate, network)
    used = [level in design.levels for _, level in measured.maker.kinds(measured.levels)]
    network = replace(network, inner=np.ascontiguousarray(network.inner[:, used]))

    rows = sample_rows(codes, _NOVELTY_ROWS, candidate.seed)
    X = measured.X[rows][:, novelty_columns(measured.maker, measured.levels)].astype(np.float64, order="C")
    training = Training(X, codes[rows], candidate.painted.strokes[rows], candidate.n_classes, None, candidate.seed)
    maker = measured.maker
    if TOKEN_LEVEL not in design.levels:
        maker = replace(maker, weights=None, token_axes=None)
    return PixelClassifier(maker, design, network, Novelty.fit(training))


def _with_priors(candidate: _Candidate, network: Network) -> Network:
    """Lean towards the classes that cover most of the painted images, since strokes give all classes a like weight.

    The shares are the network's own estimates. Taken in full, they would feed on its mistakes.
    """
    surveys = candidate.measured.surveys
    rows = np.concatenate([candidate.measured.X[:1], *(survey.rows[survey.valid] for survey in surveys)])
    shares = network.probabilities(rows).mean(axis=0)
    drawn = np.bincount(candidate.painted.codes) ** (1 - _BALANCE)
    odds = np.maximum(shares, 1e-4) / (drawn / drawn.sum())
    return replace(network, outer_bias=(network.outer_bias + _PRIOR_POWER * np.log(odds)).astype(np.float32))


def _self_trained(candidate: _Candidate, network: Network) -> Network:
    """Train again, with the network's own smoothed map as more labels. They cover far more than the strokes do."""
    X = [candidate.measured.X]
    codes = [candidate.painted.codes]
    for survey in candidate.measured.surveys:
        probabilities = smoothed(_survey_probabilities(network, survey.rows), 2)
        sure = survey.valid & (probabilities.max(axis=0) > 0.5)
        X.append(survey.rows[sure])
        codes.append(probabilities.argmax(axis=0)[sure])
    return candidate.fit(np.concatenate(X), np.concatenate(codes), _WIDE)
