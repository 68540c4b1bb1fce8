"""The base of every trained model, and what training and predicting hand back.

No model needs scikit-learn, so that the commands start quickly.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.features.request import Request
from texturekit.io.sources import Source
from texturekit.io.tables.writing import Cell
from texturekit.learn.base import Training, sample_rows
from texturekit.learn.novelty import MAX_LANDMARKS, Novelty
from texturekit.learn.pipeline import Imputer
from texturekit.learn.splits import strata_of
from texturekit.models.archive import Archive
from texturekit.models.inputs import ModelInputs

_DECIMALS = 6  # of a probability in a table


class Model:
    """A trained model of any task. `answer_names` are the columns that it adds to a table of predictions."""

    task: ClassVar[str]
    answer_names: ClassVar[tuple[str, ...]]

    def request(self, **options: Any) -> Request:
        """Return how to read an image as in training, but for the reading `options` that are given."""
        raise NotImplementedError

    def to_archive(self) -> Archive:
        """Return the model as plain data, for its file."""
        raise NotImplementedError

    @classmethod
    def from_archive(cls, archive: Archive, weights: str | None = None) -> Self:
        """Rebuild a model, and check all that is read. `weights` is this machine's copy of its network."""
        raise NotImplementedError


@dataclass(frozen=True)
class FeatureModel(Model):
    """A model of classes or of numbers. It takes rows of the features in `inputs.columns`.

    `familiar` tells what training looked like: the out-of-distribution detector, or the rows to fit it on.
    """

    inputs: ModelInputs
    familiar: Novelty | Training

    def request(self, **options: Any) -> Request:
        return self.inputs.request(**options)

    @property
    def imputer(self) -> Imputer:
        raise NotImplementedError

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return a row of numbers for each row of features. Those of an image's tiles are averaged."""
        raise NotImplementedError

    def answers(self, scores: np.ndarray) -> list[list]:
        """Turn rows of scores into a column for each of `answer_names`."""
        raise NotImplementedError

    def unfamiliar(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows that are out of distribution: they resemble nothing in training."""
        with serial_libraries:
            return self.novelty.out_of_distribution(self.imputer.apply(self.inputs.as_trained(values)))

    @cached_property
    def novelty(self) -> Novelty:
        """Fitted on first use, as a grid search never asks for it."""
        if isinstance(self.familiar, Novelty):
            return self.familiar
        with serial_libraries:
            return Novelty.fit(replace(self.familiar, X=self.imputer.apply(self.familiar.X)))


def familiar_rows(training: Training) -> Training:
    """Return as many rows as the detector would use, so that a model does not keep its whole training table."""
    rows = np.flatnonzero(training.scored)
    return training.take(rows[sample_rows(strata_of(training)[rows], MAX_LANDMARKS, training.seed)])


def likeliest_classes(classes: list[Any], scores: np.ndarray) -> list[list]:
    """Return two columns: the class with the highest score in each row, and that score."""
    predictions = [classes[code] for code in scores.argmax(axis=1)]
    return [predictions, scores.max(axis=1).round(_DECIMALS).tolist()]


class Trained(NamedTuple):
    """A new model. `facts` are the keys of the command's JSON, and `remark` is lines to print after `summary`."""

    model: Model
    facts: dict[str, Any]
    summary: str
    remark: str = ""


class Predictions(NamedTuple):
    """A table of predictions. Each row has `path`, the model's answers, and then what the input said of the image."""

    header: list[str]
    rows: Iterator[list[Cell]]


def known_columns(sources: Iterable[Source], regions_have_labels: bool = False) -> list[str]:
    """Return the names of what the folders or a manifest say of the images."""
    present = {"label": regions_have_labels, "group": False, "split": False}
    for source in sources:
        present.update((name, True) for name, cell in known_cells(source).items() if cell or name in source.notes)
    return [name for name, there in present.items() if there]


def known_cells(source: Source, region_label: str = "") -> dict[str, str]:
    """Return what the folders or a manifest say of one image."""
    return {"label": region_label or source.label, "group": source.group, "split": source.split} | source.notes


def with_known_columns(answers: Sequence[str], known: Iterable[str]) -> list[str]:
    """Return the header. The input may be earlier predictions, whose columns must not pass for the new ones."""
    header = list(answers)
    for name in known:
        while name.lower() in map(str.lower, header):
            name = f"input_{name}"
        header.append(name)
    return header
