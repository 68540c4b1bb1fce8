"""Flag rows that resemble nothing in training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit.learn.base import Arrays, Training, array, inverse_spread
from texturekit.learn.geometry import sample_rows, squared_distances


@dataclass(frozen=True, eq=False)
class Novelty(Arrays):
    mean: np.ndarray = array("features")
    scale: np.ndarray = array("features")
    landmarks: np.ndarray = array("landmarks", "features")
    reach: np.ndarray = array("landmarks")

    @classmethod
    def fit(cls, training: Training) -> Self:
        X = training.X[sample_rows(training.y, 1000, training.seed)]
        mean, scale = X.mean(axis=0), inverse_spread(X)
        landmarks = (X - mean) * scale
        nearest = np.sort(squared_distances(landmarks, landmarks))[:, min(1, len(X) - 1)]
        return cls(mean, scale, landmarks, np.full(len(X), nearest.max()))

    def unfamiliar(self, X: np.ndarray) -> np.ndarray:
        return (squared_distances((X - self.mean) * self.scale, self.landmarks) > self.reach).all(axis=1)
