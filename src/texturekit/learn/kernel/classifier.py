"""Kernel ridge classification that tunes and calibrates itself on its training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit.learn.base import ABSENT, Classifier, Training, array, softmax
from texturekit.learn.kernel.calibration import class_factors, log_losses
from texturekit.learn.kernel.embedding import Embedding
from texturekit.learn.kernel.fitting import MAX_CENTRES, fit_ridge, predict_ridge

MAX_CLASSES = MAX_CENTRES  # a class without a centre of its own would seldom be predicted


@dataclass(frozen=True, eq=False)
class KernelRidge(Embedding, Classifier):
    """Least squares on one-hot classes with a Matérn 3/2 kernel, and a softmax fitted to held-out scores."""

    centres: np.ndarray = array("centres", "features", dtype=np.float32)
    coefficients: np.ndarray = array("centres", "classes")
    offsets: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        if training.n_classes > MAX_CLASSES:
            raise InputError(
                f"there are {training.n_classes:,} classes, and the kernel classifier takes at most {MAX_CLASSES:,}; "
                "use --classifier nearest"
            )
        present, y = np.unique(training.y, return_inverse=True)
        one_hot = y[:, None] == np.arange(len(present))
        fit = fit_ridge(training, one_hot, _log_losses)
        coefficients = np.zeros((len(fit.centres), training.n_classes))
        coefficients[:, present] = fit.coefficients * class_factors(fit.held_out, y[fit.scored], np.bincount(y))
        offsets = np.full(training.n_classes, ABSENT)
        offsets[present] = 0
        return cls(**fit.embedding.arrays(), centres=fit.centres, coefficients=coefficients, offsets=offsets)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        return predict_ridge(self, self.centres, self.coefficients, X, lambda scores: softmax(scores + self.offsets))


def _log_losses(scores: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    return log_losses(scores, one_hot.argmax(axis=1))
