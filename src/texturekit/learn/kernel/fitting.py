"""Kernel ridge regression onto any targets, from training rows to predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.learn.base import Training
from texturekit.learn.geometry import blocks, sample_rows
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.holdout import hold_out, strata_of
from texturekit.learn.kernel.matern import similarity
from texturekit.learn.kernel.ridge import solve_exactly, solve_low_rank
from texturekit.learn.kernel.tuning import Losses, tune

TUNING_ROWS = 1200  # each trial costs the cube of this
MAX_CENTRES = 3000  # past this many rows, the fit is of low rank
_MOST_VALIDATION_ROWS = 20_000
_MOST_VALIDATION_CELLS = 2**22  # rows times targets, so that thousands of classes need little memory


class RidgeFit(NamedTuple):
    """A row's prediction is `similarity(embedding.embed(row), centres) @ coefficients`."""

    embedding: Embedding
    centres: np.ndarray  # float32, as they are saved
    coefficients: np.ndarray  # a row for each centre, and a column for each target
    scored: np.ndarray  # marks the training rows that were held out; there may be none
    held_out: np.ndarray  # their predictions, each from a fit that did not see its group


def squared_errors(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return ((predictions - targets) ** 2).sum(axis=1)


def fit_ridge(training: Training, targets: np.ndarray, losses: Losses = squared_errors) -> RidgeFit:
    """Tune on held-out groups, and fit `targets`, which has a row for each training row.

    The fit has no intercept, so centre numeric targets. Give them a spread of about 1.
    """
    strata = strata_of(training)
    sample = sample_rows(strata, TUNING_ROWS, training.seed)
    embedding, penalty = tune(training.take(sample), targets[sample], losses)
    centres = embedding.embed(training.X[sample_rows(strata, MAX_CENTRES, training.seed)]).astype(np.float32)
    points = centres.astype(np.float64)
    gram = similarity(points, points)
    holdout = hold_out(training)
    if len(centres) == len(targets):
        coefficients, held_out = solve_exactly(gram, penalty, targets, holdout)
        return RidgeFit(embedding, centres, coefficients, holdout.scored, held_out)

    def similarity_to_centres(rows: np.ndarray) -> np.ndarray:
        return similarity(embedding.embed(training.X[rows]), points)

    most = min(_MOST_VALIDATION_ROWS, _MOST_VALIDATION_CELLS // targets.shape[1])
    validation = holdout.validation_rows(strata if training.n_classes else 0 * strata, most, training.seed)
    gram *= penalty
    coefficients, held_out = solve_low_rank(similarity_to_centres, gram, targets, validation)
    return RidgeFit(embedding, centres, coefficients, validation & holdout.scored, held_out[holdout.scored[validation]])


def predict_ridge(
    embedding: Embedding,
    centres: np.ndarray,
    coefficients: np.ndarray,
    X: np.ndarray,
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The predictions for `X`. `finish` transforms them a block at a time, on the threads that made them."""
    points = centres.astype(np.float64)
    predictions = np.empty((len(X), coefficients.shape[1]))

    def predict_block(rows: slice) -> None:
        predictions[rows] = finish(similarity(embedding.embed(X[rows]), points) @ coefficients)

    list(ordered_map(predict_block, blocks(len(X))))
    return predictions
