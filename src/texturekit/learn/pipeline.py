"""The steps of classification: fill missing values, apply PCA if asked, and classify."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit._core.parallel import serial_libraries
from texturekit.learn.base import Arrays, Classifier, Training, array, check_class_count, one_hot
from texturekit.learn.bayes import Bayes
from texturekit.learn.kernel.classifier import KernelRidge
from texturekit.learn.mlp import Perceptron
from texturekit.learn.nearest import Nearest
from texturekit.learn.pca import Projection, tuned_projection

CLASSIFIERS: dict[str, type[Classifier]] = {
    "kernel": KernelRidge,
    "bayes": Bayes,
    "nearest": Nearest,
    "mlp": Perceptron,
}


@dataclass(frozen=True, eq=False)
class Imputer(Arrays):
    """Mean imputation: a missing value becomes its column's mean over the training rows."""

    means: np.ndarray = array("features")

    @classmethod
    def fit(cls, X: np.ndarray) -> Self:
        means = X.mean(axis=0)
        if not np.isnan(means).any():
            return cls(means)
        present = ~np.isnan(X)
        means = X.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
        low = np.nan_to_num(np.fmin.reduce(X, axis=0))
        high = np.nan_to_num(np.fmax.reduce(X, axis=0))
        return cls(means.clip(low, high))  # rounding must not make a constant column vary

    def apply(self, X: np.ndarray) -> np.ndarray:
        missing = np.isnan(X)
        return np.where(missing, self.means, X) if missing.any() else X


@dataclass(frozen=True, eq=False)
class ExternalClassifier:
    """A user's scikit-learn classifier, fitted on the user's own labels. `classes` has the label of each code."""

    estimator: Any
    classes: np.ndarray

    @classmethod
    def fit(cls, estimator: Any, training: Training) -> Self:
        from sklearn import clone, config_context
        from sklearn.utils.metadata_routing import get_routing_for_object
        from sklearn.utils.validation import has_fit_parameter

        classes = np.arange(training.n_classes) if training.classes is None else training.classes
        labels = classes[training.y]
        estimator = clone(estimator)
        if get_routing_for_object(estimator).consumes("fit", ["groups"]):
            # Only routing brings groups to a splitter that lies inside a pipeline or a calibration.
            with config_context(enable_metadata_routing=True):
                estimator.fit(training.X, labels, groups=training.groups)
        elif has_fit_parameter(estimator, "groups"):
            estimator.fit(training.X, labels, groups=training.groups)
        else:
            estimator.fit(training.X, labels)
        return cls(estimator, classes)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._codes(self.estimator.predict(X))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return the estimator's probabilities; or, if it has none, 1 for the class that it names."""
        if not hasattr(self.estimator, "predict_proba"):
            return one_hot(self.predict(X), len(self.classes))
        probabilities = np.zeros((len(X), len(self.classes)))
        probabilities[:, self._codes(self.estimator.classes_)] = self.estimator.predict_proba(X)
        return probabilities

    def _codes(self, labels: Any) -> np.ndarray:
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, np.ravel(labels), sorter=order)]


@dataclass(frozen=True)
class Pipeline:
    """The fitted steps, in the order in which a row passes through them."""

    imputer: Imputer
    projection: Projection | None
    classifier: Classifier | ExternalClassifier

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        with serial_libraries:
            return self.classifier.probabilities(self._prepared(X))

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return class codes. A scikit-learn classifier has its own rule, which may not pick the likeliest class."""
        if not isinstance(self.classifier, ExternalClassifier):
            return self.probabilities(X).argmax(axis=1)
        with serial_libraries:
            return self.classifier.predict(self._prepared(X))

    def _prepared(self, X: np.ndarray) -> np.ndarray:
        X = self.imputer.apply(X)
        return X if self.projection is None else self.projection.apply(X)


@dataclass(frozen=True)
class Learner:
    """What to fit. `classifier` is a name or a scikit-learn classifier. `pca` is a count, "auto" or None."""

    classifier: Any = "kernel"
    pca: int | str | None = None

    def __post_init__(self) -> None:
        if not self.is_external:
            check_choice("classifier", self.classifier, CLASSIFIERS)
        if self.pca not in (None, "auto"):
            check_whole("pca, unless it is 'auto',", self.pca, 1)

    @property
    def is_external(self) -> bool:
        return hasattr(self.classifier, "fit")

    @property
    def learns_zooms(self) -> bool:
        """Whether it is given zoomed copies of the training images. The others stay as their papers define them."""
        return not self.is_external and self.classifier == "kernel"

    def fit(self, training: Training) -> Pipeline:
        """Fit every step, on the training rows alone."""
        check_class_count(training.n_classes)
        with serial_libraries:
            imputer = Imputer.fit(training.X)
            training = replace(training, X=imputer.apply(training.X))
            projection = self._projection(training)
            if projection:
                training = replace(training, X=projection.apply(training.X), columns=None)
            if self.is_external:
                return Pipeline(imputer, projection, ExternalClassifier.fit(self.classifier, training))
            return Pipeline(imputer, projection, CLASSIFIERS[self.classifier].fit(training))

    def _projection(self, training: Training) -> Projection | None:
        if self.pca is None:
            return None
        if self.pca == "auto":
            return tuned_projection(training, Bayes if self.classifier == "bayes" else Nearest)
        most = min(training.X.shape)
        if int(self.pca) > most:
            raise InputError(
                f"{self.pca} components are more than the training rows allow; use at most {most}, or auto"
            )
        return Projection.fit(training.X).first(int(self.pca))
