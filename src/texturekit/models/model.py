"""What models of classes and of numbers share. Neither needs scikit-learn, so that the commands start quickly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.learn.base import Training, sample_rows
from texturekit.learn.novelty import MAX_LANDMARKS, Novelty
from texturekit.learn.pipeline import Imputer
from texturekit.learn.splits import strata_of
from texturekit.models.inputs import ModelInputs


@dataclass(frozen=True)
class Model:
    """Takes rows of the features in `inputs.columns`.

    `familiar` tells what training looked like: the fitted detector, or the rows to fit it on.
    """

    task: ClassVar[str]
    answer_names: ClassVar[tuple[str, ...]]

    inputs: ModelInputs
    familiar: Novelty | Training

    @property
    def imputer(self) -> Imputer:
        raise NotImplementedError

    def scores(self, values: np.ndarray) -> np.ndarray:
        """A row of numbers for each row of features. Those of an image's tiles are averaged."""
        raise NotImplementedError

    def answers(self, scores: np.ndarray) -> list[list]:
        """From rows of scores, a column of a table for each of `answer_names`."""
        raise NotImplementedError

    def unfamiliar(self, values: np.ndarray) -> np.ndarray:
        """Marks the rows that resemble nothing in training."""
        with serial_libraries:
            return self.novelty.unfamiliar(self.imputer.apply(self.inputs.as_trained(values)))

    @cached_property
    def novelty(self) -> Novelty:
        """Fitted on first use, as a grid search never asks for it."""
        if isinstance(self.familiar, Novelty):
            return self.familiar
        with serial_libraries:
            return Novelty.fit(replace(self.familiar, X=self.imputer.apply(self.familiar.X)))


def familiar_rows(training: Training) -> Training:
    """As many rows as the detector would use, so that a model does not keep its whole training table alive."""
    rows = np.flatnonzero(training.scored)
    return training.take(rows[sample_rows(strata_of(training)[rows], MAX_LANDMARKS, training.seed)])
