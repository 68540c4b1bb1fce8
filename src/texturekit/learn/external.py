"""A user's own scikit-learn classifier, given what scikit-learn itself would give it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from texturekit.learn.base import Training, one_hot


@dataclass(frozen=True, eq=False)
class ExternalClassifier:
    """`estimator` is fitted on the user's labels. `classes` holds the label for each of our codes."""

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
        """Its own; or, if it has none, 1 for the class that it names."""
        if not hasattr(self.estimator, "predict_proba"):
            return one_hot(self.predict(X), len(self.classes))
        probabilities = np.zeros((len(X), len(self.classes)))
        probabilities[:, self._codes(self.estimator.classes_)] = self.estimator.predict_proba(X)
        return probabilities

    def _codes(self, labels: Any) -> np.ndarray:
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, np.ravel(labels), sorter=order)]
