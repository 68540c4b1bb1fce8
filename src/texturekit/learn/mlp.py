"""A multilayer perceptron. scikit-learn trains it with Adam, and prediction needs only the saved arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit.learn.base import ABSENT, Classifier, Training, array, inverse_spread, softmax

_HIDDEN_UNITS = 128
_BATCH_ROWS = 128
_UPDATES = 300  # the aim, so that a small table gets more epochs than a large one
_LEAST_EPOCHS = 15
_MOST_EPOCHS = 100
_LEARNING_RATE = 3e-3  # three times scikit-learn's, to get there in that few updates
_PENALTY = 0.1  # strong, as there are often more features than images


@dataclass(frozen=True, eq=False)
class Perceptron(Classifier):
    """One hidden layer of rectified linear units, on standardised columns."""

    centre: np.ndarray = array("features")
    scale: np.ndarray = array("features", low=0)
    hidden_weights: np.ndarray = array("features", "hidden")
    hidden_bias: np.ndarray = array("hidden")
    weights: np.ndarray = array("hidden", "classes")
    bias: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        from sklearn.neural_network import MLPClassifier

        centre = training.X.mean(axis=0)
        scale = inverse_spread(training.X)
        X = ((training.X - centre) * scale).astype(np.float32)
        batch = min(_BATCH_ROWS, len(X))
        epochs = min(max(_UPDATES * batch // len(X), _LEAST_EPOCHS), _MOST_EPOCHS)
        network = MLPClassifier(
            (_HIDDEN_UNITS,),
            alpha=_PENALTY,
            batch_size=batch,
            learning_rate_init=_LEARNING_RATE,
            random_state=training.seed,
            # Nothing counts as progress, so it stops after `epochs`, with no warning that it "did not converge".
            tol=1e30,
            n_iter_no_change=epochs - 2,
            max_iter=2 * epochs,
        ).fit(X, training.y)

        weights = np.zeros((_HIDDEN_UNITS, training.n_classes))
        bias = np.full(training.n_classes, ABSENT)
        bias[network.classes_] = 0
        outputs = network.classes_[-network.n_outputs_ :]  # two classes share one logistic output
        weights[:, outputs] = network.coefs_[1]
        bias[outputs] = network.intercepts_[1]
        return cls(centre, scale, network.coefs_[0].astype(float), network.intercepts_[0].astype(float), weights, bias)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        hidden = np.maximum(((X - self.centre) * self.scale) @ self.hidden_weights + self.hidden_bias, 0)
        return softmax(hidden @ self.weights + self.bias)
