"""Train the pixel classifier, and choose its design on painted pixels that are held out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import check_whole
from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit._core.progress import progress
from texturekit.features.deep.tokens import TOKEN_LEVEL
from texturekit.segment.candidates import FINE_LEVEL, Candidate, pixel_weights, surveyed
from texturekit.segment.measured import Painted, PaintedImage, fit_maker, gather, measure, numbered_rows
from texturekit.segment.pixels import TOP_LEVEL, Design, PixelClassifier, smoothed

__all__ = ["PaintedImage", "Tuned", "retrain_pixels", "train_pixels"]

_FOLDS = 3
_LEVELS = (1, 2, 4, 5)  # tried when no window is given
_USUAL_LEVEL = 4
_REGION_LEVEL = 3
_DOUBT = 0.01  # added to each probability, so that a few sure mistakes do not decide the loss
_TEMPERATURES = (1, 1.5, 2, 3)

# A design's held-out loss is multiplied by a factor, and then gets a cost. Strokes seldom touch a border, and so they
# cannot show what width costs there: that is the cost. Where every design errs often, the losses are noisy. So the
# factor for an unusual width grows with the loss, and the width that is best on most images wins.
_LEAST_LOSS = 0.02  # smaller differences are chance
_UNUSUAL_WIDTH = 1.25
_COST_A_LEVEL = 0.03
_STANDARDISED = 1.1  # it makes a pixel's class depend on what else the image holds
_DIRECTIONS = 1.25  # a few strokes can teach a direction by accident
_WITHOUT_TOKENS = 1.15  # where they were asked for; they hold better on images that were not painted
_REGIONS = 0.5  # it is tried only where regions are broad, and there it is best at their borders

_BROAD = 0.7  # every class must keep this intersection over union when the map is smoothed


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


class _Trial(NamedTuple):
    candidate: Candidate
    probabilities: np.ndarray
    loss: float  # with its factors and its cost


def train_pixels(
    images: Sequence[PaintedImage], *, window: int | None = None, weights: str | None = None, seed: int = 0
) -> Tuned:
    """Choose a design on held-out images or strokes, and train it on all of them.

    Every class has a painted pixel. `window` is the widest that is tried. `weights` names the backbone whose tokens
    may join the maps.
    """
    levels = _levels_to_try(window, weights is not None)
    seed = check_whole("seed", seed, 0)
    rasters = [image.raster for image in images]
    painted = gather(images, seed)
    folds = _make_folds(painted)
    with serial_libraries:
        maker, scenes = fit_maker(rasters, painted, weights)
        # It takes several images to show whether brightness varies from one to the next.
        makers = [maker, replace(maker, tones=None)] if len(rasters) > 1 else [maker]
        measured = measure(rasters, scenes, painted, makers, range(max(levels) + 1))
        candidates = [
            Candidate(Design(level), each, painted, folds.numbers, seed, with_tokens=weights is not None)
            for each in measured
            for level in levels
        ]
        best = _best_trial(candidates)
        classifier = best.candidate.classifier()
    tested = folds.numbers >= 0
    predicted = best.probabilities[tested].argmax(axis=1)
    return Tuned(classifier, painted.codes[tested], predicted, folds.held_out, folds.optimistic)


def retrain_pixels(earlier: PixelClassifier, images: Sequence[PaintedImage], seed: int = 0) -> PixelClassifier:
    """Train a classifier with the design and the feature maps of an earlier one, and try no other."""
    rasters = [image.raster for image in images]
    painted = gather(images, seed)
    maker = earlier.maker
    with serial_libraries:
        (measured,) = measure(rasters, list(map(maker.scene, rasters)), painted, [maker], earlier.design.levels)
        folds = _make_folds(painted).numbers
        return Candidate(earlier.design, measured, painted, folds, seed, maker.weights is not None).classifier()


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


def _best_trial(candidates: list[Candidate]) -> _Trial:
    """Choose the width and the standardising. Unless a fine design wins, then try directions and smooth regions."""
    best = min(_trials(candidates), key=lambda trial: trial.loss)
    winner = best.candidate
    if winner.design.level <= FINE_LEVEL:
        return best
    rivals = [replace(winner, design=winner.design._replace(directions=True))]
    alike = [each for each in candidates if each.measured is winner.measured and each.design.level <= _USUAL_LEVEL]
    if _has_broad_regions(alike[-1]):
        level = min(alike[-1].design.level, _REGION_LEVEL)
        for directions, tokens in product((False, True), sorted({False, winner.with_tokens})):
            rivals.append(replace(winner, design=Design(level, directions, regions=True), with_tokens=tokens))
    return min([best, *_trials(rivals)], key=lambda trial: trial.loss)


def _trials(candidates: list[Candidate]) -> list[_Trial]:
    trials = []
    with progress("Tuning") as advance:
        for trial in ordered_map(_tried, candidates):
            trials.append(trial)
            advance(len(trials), len(candidates))
    return trials


def _tried(candidate: Candidate) -> _Trial:
    probabilities = candidate.held_out()
    tested = candidate.folds >= 0
    loss = _LEAST_LOSS + _cross_entropy(probabilities[tested], candidate.painted.codes[tested])
    design = candidate.design
    if design.regions:
        loss *= _REGIONS
    elif design.level != _USUAL_LEVEL:
        loss *= _UNUSUAL_WIDTH + loss
    if candidate.is_standardised:
        loss *= _STANDARDISED
    if candidate.measured.maker.weights and not candidate.sees_tokens:
        loss *= _WITHOUT_TOKENS
    if design.directions:
        loss *= _DIRECTIONS
    return _Trial(candidate, probabilities, loss + _COST_A_LEVEL * design.level)


def _cross_entropy(probabilities: np.ndarray, codes: np.ndarray) -> float:
    """Return the least loss over a few temperatures, so that a design does not lose only by being too sure."""
    if not codes.size:
        return 0.0
    losses = []
    for temperature in _TEMPERATURES:
        softened = probabilities ** (1 / temperature)
        own = softened[np.arange(len(codes)), codes] / softened.sum(axis=1)
        losses.append(np.average(np.log((1 + _DOUBT) / (own + _DOUBT)), weights=pixel_weights(codes)))
    return float(min(losses))


def _has_broad_regions(candidate: Candidate) -> bool:
    """Return whether the classes form regions that smoothing would keep, judged from the maps of the trials."""
    counts = np.zeros((candidate.n_classes, candidate.n_classes))
    for survey in candidate.measured.surveys if candidate.trials else ():
        probabilities = np.mean([surveyed(network, survey) for _, network in candidate.trials], axis=0)
        sharp, smooth = (each.argmax(axis=0)[survey.valid] for each in (probabilities, smoothed(probabilities, 2)))
        np.add.at(counts, (sharp, smooth), 1)
    kept = np.diag(counts)
    return bool((kept > _BROAD * (counts.sum(axis=0) + counts.sum(axis=1) - kept)).all())
