"""Fit kernel ridge regression to any targets, exactly or at low rank, and predict with it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.learn.base import Training, row_blocks, sample_rows
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.ridge import similarity, solve_exactly, solve_low_rank
from texturekit.learn.kernel.tuning import Losses, TunedKernel, mean_and_error, tune
from texturekit.learn.splits import hold_out, strata_of

TUNING_ROWS = 1200  # each trial costs the cube of this
MAX_CENTRES = 3000  # past this many rows, the fit is of low rank
_HARM_ERRORS = 0.5  # zoomed copies also guard against scales that no held-out image shows, so a near tie keeps them
_MOST_VALIDATION_ROWS = 20_000
_MOST_VALIDATION_CELLS = 2**22  # rows times targets, so that thousands of classes need little memory


class RidgeFit(NamedTuple):
    """A row's prediction is the kernel between it and each centre, once embedded, times the coefficients."""

    embedding: Embedding
    centres: np.ndarray  # float32, as they are saved
    coefficients: np.ndarray  # a row for each centre, and a column for each target
    scored: np.ndarray  # marks the training rows that were held out; there may be none
    held_out: np.ndarray  # their predictions, each from a fit that did not see its group


def fit_ridge(training: Training, targets: np.ndarray, losses: Losses) -> RidgeFit:
    """Tune on held-out groups, and fit `targets`, which has a row for each training row.

    The fit has no intercept, so centre numeric targets. Give them a spread of about 1.
    """
    originals = training if training.scored.all() else training.take(training.scored)
    original_targets = targets[training.scored]
    sample = sample_rows(strata_of(originals), TUNING_ROWS, training.seed)
    tuned = tune(originals.take(sample), original_targets[sample], losses)
    fit = _fit_with_copies(training, targets, losses, tuned)
    if fit is not None:
        return fit
    solve = _fit_exactly if len(original_targets) <= MAX_CENTRES else _fit_low_rank
    return _among(training.scored, solve(originals, original_targets, tuned))


def _fit_with_copies(training: Training, targets: np.ndarray, losses: Losses, tuned: TunedKernel) -> RidgeFit | None:
    """Fit with the zoomed copies too. Return None if none fits in, or if held-out images show that they hurt.

    They hurt where classes differ in scale, as fine and coarse grain do.
    """
    kept = training.scored.copy()
    copies = np.flatnonzero(~kept)
    room = TUNING_ROWS - int(kept.sum())  # more images than that show enough scales of their own
    if room <= 0 or not len(copies):
        return None
    kept[copies[sample_rows(strata_of(training)[copies], room, training.seed)]] = True
    enlarged = training.take(kept)
    fit = _fit_exactly(enlarged, targets[kept], tuned)
    if not fit.scored.any():  # nothing can show whether they hurt
        return None
    harm = losses(fit.held_out, targets[kept][fit.scored]) - tuned.losses
    mean, error = mean_and_error(harm, hold_out(enlarged).clusters(strata_of(enlarged)))
    return _among(kept, fit) if mean <= _HARM_ERRORS * error else None


def _among(kept: np.ndarray, fit: RidgeFit) -> RidgeFit:
    """Return a fit on the `kept` rows, with its scored rows marked among all the rows."""
    scored = np.zeros_like(kept)
    scored[kept] = fit.scored
    return fit._replace(scored=scored)


def _fit_exactly(training: Training, targets: np.ndarray, tuned: TunedKernel) -> RidgeFit:
    embedding = tuned.embedding
    centres = embedding.for_saving(embedding.embed(training.X))
    points = embedding.from_saved(centres)
    holdout = hold_out(training)
    coefficients, held_out = solve_exactly(similarity(points, points), tuned.penalty, targets, holdout)
    return RidgeFit(embedding, centres, coefficients, holdout.scored, held_out)


def _fit_low_rank(training: Training, targets: np.ndarray, tuned: TunedKernel) -> RidgeFit:
    embedding = tuned.embedding
    strata = strata_of(training)
    centres = embedding.for_saving(embedding.embed(training.X[sample_rows(strata, MAX_CENTRES, training.seed)]))
    points = embedding.from_saved(centres)
    holdout = hold_out(training)

    def similarity_to_centres(rows: np.ndarray) -> np.ndarray:
        return similarity(embedding.embed(training.X[rows]), points)

    most = min(_MOST_VALIDATION_ROWS, _MOST_VALIDATION_CELLS // targets.shape[1])
    validation = holdout.validation_rows(strata if training.n_classes else 0 * strata, most, training.seed)
    ridge = similarity(points, points)
    ridge *= tuned.penalty
    coefficients, held_out = solve_low_rank(similarity_to_centres, ridge, targets, validation)
    return RidgeFit(embedding, centres, coefficients, validation & holdout.scored, held_out[holdout.scored[validation]])


def predict_ridge(
    embedding: Embedding,
    centres: np.ndarray,
    coefficients: np.ndarray,
    X: np.ndarray,
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Return the predictions for `X`. `finish` transforms them a block at a time, on the threads that made them."""
    points = embedding.from_saved(centres)
    predictions = np.empty((len(X), coefficients.shape[1]))

    def predict_block(rows: slice) -> None:
        predictions[rows] = finish(similarity(embedding.embed(X[rows]), points) @ coefficients)

    list(ordered_map(predict_block, row_blocks(len(X))))
    return predictions
