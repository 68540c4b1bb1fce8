"""A model that predicts a number."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from texturekit.dataset.samples import Samples
from texturekit.learn.novelty import Novelty
from texturekit.learn.pipeline import Imputer
from texturekit.learn.regression import CURVES, Calibration, Estimates, NumberRidge, Regressor, TargetScale
from texturekit.models.archive import Archive
from texturekit.models.inputs import ModelInputs
from texturekit.models.model import FeatureModel, familiar_rows


@dataclass(frozen=True)
class NumberModel(FeatureModel):
    task: ClassVar[str] = "numbers"
    answer_names: ClassVar[tuple[str, ...]] = Estimates._fields

    regressor: Regressor

    @classmethod
    def fit(cls, samples: Samples, seed: int = 0) -> Self:
        inputs = ModelInputs.of(samples)
        training, _ = samples.training(seed)
        return cls(inputs, familiar_rows(training), Regressor.fit(training))

    @property
    def imputer(self) -> Imputer:
        return self.regressor.imputer

    def scores(self, values: np.ndarray) -> np.ndarray:
        """One column: the prediction on the scale on which the target was fitted."""
        return self.regressor.fitted(self.inputs.as_trained(values))[:, None]

    def estimates(self, scores: np.ndarray) -> Estimates:
        return self.regressor.estimates(scores[:, 0])

    def answers(self, scores: np.ndarray) -> list[list]:
        return [column.tolist() for column in self.estimates(scores)]

    def to_archive(self) -> Archive:
        regressor = self.regressor
        steps = {
            "imputer": self.imputer,
            "ridge": regressor.ridge,
            "calibration": regressor.calibration,
            "scale": regressor.scale,
            "novelty": self.novelty,
        }
        return Archive.of(self.inputs.to_document(), steps)

    @classmethod
    def from_archive(cls, archive: Archive, weights: str | None = None) -> Self:
        inputs = ModelInputs.from_document(archive.document, weights)
        width = inputs.width
        regressor = Regressor(
            Imputer.from_arrays(archive.arrays["imputer"], features=width),
            NumberRidge.from_arrays(archive.arrays["ridge"], features=width, ends=2),
            Calibration.from_arrays(archive.arrays["calibration"]),
            TargetScale.from_arrays(archive.arrays["scale"], curves=len(CURVES), ends=2),
        )
        return cls(inputs, Novelty.from_arrays(archive.arrays["novelty"], features=width), regressor)
