"""Choose the kernel's settings by the loss on held-out training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from texturekit.learn.base import Training
from texturekit.learn.kernel.climbing import hill_climb
from texturekit.learn.kernel.embedding import Embedding, fit_embedding
from texturekit.learn.kernel.holdout import hold_out, strata_of
from texturekit.learn.kernel.matern import similarity_from_products
from texturekit.learn.kernel.ridge import solve_exactly

Losses = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes held-out predictions and their targets, and returns a loss for each row."""

_DECAYS = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6)  # of the kernel, over the typical distance
_PENALTIES = (1e-5, 3e-4, 0.005, 0.05, 0.3, 1.5, 8.0)


def tune(training: Training, targets: np.ndarray, losses: Losses) -> tuple[Embedding, float]:
    """The embedding, scaled to the kernel's width, and the penalty."""
    holdout = hold_out(training)

    @cache
    def embedded(damped: bool) -> tuple[Embedding, np.ndarray]:
        embedding = fit_embedding(training.X, training.columns, damped, strata_of(training))
        rows = embedding.embed(training.X)
        return embedding, rows @ rows.T

    def held_out_losses(decay: float, penalty: float, damped: bool) -> np.ndarray:
        gram = similarity_from_products(decay**2 * embedded(damped)[1])
        predictions = solve_exactly(gram, penalty, targets, holdout)[1]
        return losses(predictions, targets[holdout.scored])

    decay, penalty, damped = hill_climb(held_out_losses, (_DECAYS, _PENALTIES, (False, True)), (1.6, 0.005, True))
    embedding = embedded(damped)[0]
    return replace(embedding, weights=embedding.weights * decay), penalty
