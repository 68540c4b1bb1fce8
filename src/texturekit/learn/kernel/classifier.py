"""Kernel ridge classification that tunes and calibrates itself on its training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from texturekit._core.parallel import ordered_map, spans
from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax
from texturekit.learn.geometry import blocks, distances, sample_rows
from texturekit.learn.kernel.calibration import class_factors, log_losses
from texturekit.learn.kernel.embedding import Embedding, fit_embedding
from texturekit.learn.kernel.holdout import hold_out
from texturekit.learn.kernel.ridge import solve_exactly, solve_low_rank

TUNING_ROWS = 1200
MAX_CENTRES = 3000  # past this many rows, the fit is of low rank

_DECAYS = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)  # of the kernel, over the typical distance
_PENALTIES = (1e-5, 3e-4, 0.005, 0.05, 0.3, 1.5, 8.0)
_DAMPED = (False, True)
_START = (3, 2, 1)  # a rung on each of the three


@dataclass(frozen=True, eq=False)
class KernelRidge(Embedding, Classifier):
    """Least squares on one-hot classes with a Matérn 3/2 kernel, and a softmax fitted to held-out scores."""

    centres: np.ndarray = array("centres", "features", dtype=np.float32)
    coefficients: np.ndarray = array("centres", "classes")
    offsets: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        present, y = np.unique(training.y, return_inverse=True)
        embedding, penalty = _tune(training.take(sample_rows(y, TUNING_ROWS, training.seed)))
        centres = embedding.embed(training.X[sample_rows(y, MAX_CENTRES, training.seed)]).astype(np.float32)
        points = centres.astype(np.float64)
        gram, holdout = _similarity(points, points), hold_out(y, training.groups)
        if len(y) <= MAX_CENTRES:
            solution, scores = solve_exactly(gram, penalty, y, holdout)
            checked = holdout.scored
        else:
            checked = holdout.share(y, training.seed)
            solution, scores = solve_low_rank(
                lambda rows: _similarity(embedding.embed(training.X[rows]), points),
                gram * penalty,
                y,
                checked,
            )
        coefficients = np.zeros((len(centres), training.n_classes))
        coefficients[:, present] = solution * class_factors(scores, y[checked], np.bincount(y))
        offsets = np.full(training.n_classes, ABSENT)
        offsets[present] = 0
        return cls(**embedding.arrays(), centres=centres, coefficients=coefficients, offsets=offsets)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        points = self.centres.astype(np.float64)

        def classify(rows: slice) -> np.ndarray:
            return softmax(_similarity(self.embed(X[rows]), points) @ self.coefficients + self.offsets)

        return np.concatenate(list(ordered_map(classify, blocks(len(X)))))


def _similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _matern(distances(first, second))


def _matern(gaps: np.ndarray) -> np.ndarray:
    """In place, a few rows at a time, so that the temporaries stay in cache."""
    for rows in spans(len(gaps), 2**15 // gaps.shape[1]):
        part = gaps[rows]
        np.multiply(1 + part, np.exp(-part), out=part)
    return gaps


def _tune(training: Training) -> tuple[Embedding, float]:
    """The embedding, scaled to the kernel's width, and the penalty with the least held-out log loss."""
    y = np.unique(training.y, return_inverse=True)[1]
    holdout = hold_out(y, training.groups)

    @cache
    def embedded(damped: bool) -> tuple[Embedding, np.ndarray]:
        embedding = fit_embedding(training.X, training.names, damped, y)
        rows = embedding.embed(training.X)
        return embedding, distances(rows, rows)

    def losses(decay: float, penalty: float, damped: bool) -> np.ndarray:
        scores = solve_exactly(_matern(decay * embedded(damped)[1]), penalty, y, holdout)[1]
        return log_losses(scores, y[holdout.scored])

    decay, penalty, damped = _climb(losses, (_DECAYS, _PENALTIES, _DAMPED), _START)
    embedding = embedded(damped)[0]
    return replace(embedding, weights=embedding.weights * decay), penalty


def _climb(losses: Callable[..., np.ndarray], ladders: Sequence[Sequence], start: tuple[int, ...]) -> list:
    """Move one rung at a time while that gains more than twice its standard error, so noise moves nothing."""

    def settings(rungs: tuple[int, ...]) -> list:
        return [ladder[rung] for ladder, rung in zip(ladders, rungs, strict=True)]

    losses_at = cache(lambda rungs: losses(*settings(rungs)))
    here = start
    while len(losses_at(here)) > 1:
        neighbours = [
            (*here[:i], rung, *here[i + 1 :])
            for i, ladder in enumerate(ladders)
            for rung in (here[i] - 1, here[i] + 1)
            if 0 <= rung < len(ladder)
        ]
        gains = np.array([losses_at(here) - losses_at(rungs) for rungs in neighbours])
        sure = gains.mean(axis=1) - 2 * gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
        if sure.max() <= 1e-4:
            break
        here = neighbours[sure.argmax()]
    return settings(here)
