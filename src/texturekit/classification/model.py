"""A model that names classes."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.samples import Samples
from texturekit.learn.base import Arrays
from texturekit.learn.novelty import Novelty
from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import CLASSIFIERS, Imputer, Learner, Pipeline
from texturekit.models.archive import Archive, distinct_items
from texturekit.models.inputs import ModelInputs
from texturekit.models.model import FeatureModel, familiar_rows, likeliest_classes


@dataclass(frozen=True)
class ClassModel(FeatureModel):
    task: ClassVar[str] = "classes"
    answer_names: ClassVar[tuple[str, ...]] = ("prediction", "probability")

    classes: list[Any]
    learner: Learner
    pipeline: Pipeline

    @classmethod
    def fit(cls, samples: Samples, learner: Learner, seed: int = 0) -> Self:
        inputs = ModelInputs.of(samples)
        training, classes = samples.training(seed)
        return cls(inputs, familiar_rows(training), classes.tolist(), learner, learner.fit(training))

    @property
    def imputer(self) -> Imputer:
        return self.pipeline.imputer

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """A column for each of `classes`."""
        return self.pipeline.probabilities(self.inputs.as_trained(values))

    def scores(self, values: np.ndarray) -> np.ndarray:
        return self.probabilities(values)

    def votes(self, values: np.ndarray) -> np.ndarray:
        """Scores whose largest is the prediction. A scikit-learn classifier's need not be its likeliest class."""
        if not self.learner.is_external or self.inputs.options.get("tile"):
            return self.probabilities(values)
        return self.pipeline.predict(self.inputs.as_trained(values))[:, None] == np.arange(len(self.classes))

    def answers(self, scores: np.ndarray) -> list[list]:
        return likeliest_classes(self.classes, scores)

    def to_archive(self) -> Archive:
        pipeline = self.pipeline
        if not isinstance(pipeline.classifier, Arrays):
            raise InputError(f"only a model with one of {', '.join(CLASSIFIERS)} can be saved; pickle this one")
        pca = self.learner.pca
        document = {
            "classifier": self.learner.classifier,
            "pca": pca if pca is None or pca == "auto" else int(pca),
            "classes": self.classes,
            **self.inputs.to_document(),
        }
        steps = {
            "imputer": pipeline.imputer,
            "pca": pipeline.projection,
            "classifier": pipeline.classifier,
            "novelty": self.novelty,
        }
        return Archive.of(document, steps)

    @classmethod
    def from_archive(cls, archive: Archive, weights: str | None = None) -> Self:
        document = archive.document
        inputs = ModelInputs.from_document(document, weights)
        classes = distinct_items(document["classes"], str, int, float, bool)
        learner = Learner(document["classifier"], document["pca"])
        width = inputs.width
        imputer = Imputer.from_arrays(archive.arrays["imputer"], features=width)
        novelty = Novelty.from_arrays(archive.arrays["novelty"], features=width)
        projection = None
        if learner.pca is not None:
            projection = Projection.from_arrays(archive.arrays["pca"], features=width)
            width = projection.axes.shape[1]
        kind = CLASSIFIERS[learner.classifier]
        classifier = kind.from_arrays(archive.arrays["classifier"], features=width, classes=len(classes))
        return cls(inputs, novelty, classes, learner, Pipeline(imputer, projection, classifier))
