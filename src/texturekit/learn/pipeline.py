"""Fill gaps, project if asked, and classify, with every step fitted on the training rows alone."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit._core.parallel import serial_libraries
from texturekit.learn.base import Arrays, Classifier, Training, array
from texturekit.learn.bayes.classifier import Bayes
from texturekit.learn.kernel.classifier import KernelRidge
from texturekit.learn.mlp import Network
from texturekit.learn.neighbours.classifier import Nearest
from texturekit.learn.pca import Projection, tuned_projection

CLASSIFIERS: dict[str, type[Classifier]] = {"kernel": KernelRidge, "bayes": Bayes, "nearest": Nearest, "mlp": Network}


@dataclass(frozen=True, eq=False)
class Imputer(Arrays):
    """A missing value becomes its column's mean over the training rows."""

    means: np.ndarray = array("features")

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        if not np.isnan(means := X.mean(axis=0)).any():
            return cls(means)
        low, high = (np.nan_to_num(extreme.reduce(X, axis=0)) for extreme in (np.fmin, np.fmax))
        present = ~np.isnan(X)
        means = X.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
        return cls(means.clip(low, high))  # rounding must not make a constant column vary

    def apply(self, X: np.ndarray) -> np.ndarray:
        missing = np.isnan(X)
        return np.where(missing, self.means, X) if missing.any() else X


@dataclass(frozen=True)
class ExternalClassifier:
    """A fitted scikit-learn classifier, which need not offer probabilities."""

    estimator: Any

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        predicted = self.estimator.predict(X)
        return predicted[:, None] == np.arange(predicted.max() + 1)


@dataclass(frozen=True)
class Pipeline:
    imputer: Imputer
    projection: Projection | None
    classifier: Classifier | ExternalClassifier

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        with serial_libraries:
            X = self.imputer.apply(X)
            return self.classifier.probabilities(X if self.projection is None else self.projection.apply(X))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.probabilities(X).argmax(axis=1)


@dataclass(frozen=True)
class Learner:
    """`classifier` is a name or a scikit-learn classifier. `pca` is a count, "auto" or None."""

    classifier: Any = "kernel"
    pca: int | str | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.classifier, "fit"):
            check_choice("classifier", self.classifier, CLASSIFIERS)
        if self.pca not in (None, "auto"):
            check_whole("pca, unless it is 'auto',", self.pca, 1)

    def fit(self, training: Training) -> Pipeline:
        if isinstance(self.pca, int) and self.pca > (most := min(training.X.shape)):
            raise InputError(
                f"{self.pca} components are more than the training rows allow; use at most {most}, or auto"
            )
        with serial_libraries:
            imputer, projection = Imputer.fit(training.X), None
            training = replace(training, X=imputer.apply(training.X))
            if self.pca == "auto":
                projection = tuned_projection(training, Bayes if self.classifier == "bayes" else Nearest)
            elif self.pca is not None:
                projection = Projection.fit(training.X).first(int(self.pca))
            if projection:
                training = replace(training, X=projection.apply(training.X), columns=None)
            if isinstance(self.classifier, str):
                return Pipeline(imputer, projection, CLASSIFIERS[self.classifier].fit(training))
            from sklearn.base import clone

            return Pipeline(imputer, projection, ExternalClassifier(clone(self.classifier).fit(training.X, training.y)))
