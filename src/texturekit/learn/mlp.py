"""A neural network with one hidden layer. scikit-learn trains it; prediction needs only its arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit.learn.base import ABSENT, Classifier, Training, array, inverse_spread, softmax

_HIDDEN = 128
_BATCH = 128
_UPDATES = 300
_LEAST_EPOCHS = 15
_MOST_EPOCHS = 100


@dataclass(frozen=True, eq=False)
class Network(Classifier):
    centre: np.ndarray = array("features")
    scale: np.ndarray = array("features", low=0)
    hidden_weights: np.ndarray = array("features", "hidden")
    hidden_bias: np.ndarray = array("hidden")
    weights: np.ndarray = array("hidden", "classes")
    bias: np.ndarray = array("classes")

    @classmethod
    def fit(cls, training: Training) -> Self:
        from sklearn.neural_network import MLPClassifier

        centre, scale = training.X.mean(axis=0), inverse_spread(training.X)
        X, batch = ((training.X - centre) * scale).astype(np.float32), min(_BATCH, len(training.y))
        epochs = min(max(_UPDATES * batch // len(X), _LEAST_EPOCHS), _MOST_EPOCHS)
        # Nothing counts as progress, so it stops after `epochs`, with no warning that it "did not converge".
        budget = {"max_iter": epochs + 9, "n_iter_no_change": epochs - 2, "tol": 1e30}
        options = {"alpha": 0.1, "batch_size": batch, "learning_rate_init": 3e-3, "random_state": training.seed}
        network = MLPClassifier((_HIDDEN,), **options, **budget).fit(X, training.y)
        weights, bias = np.zeros((_HIDDEN, training.n_classes)), np.full(training.n_classes, ABSENT)
        bias[network.classes_] = 0
        outputs = network.classes_[-network.n_outputs_ :]  # two classes share one logistic output
        weights[:, outputs], bias[outputs] = network.coefs_[1], network.intercepts_[1]
        return cls(centre, scale, network.coefs_[0].astype(float), network.intercepts_[0].astype(float), weights, bias)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        hidden = np.maximum(((X - self.centre) * self.scale) @ self.hidden_weights + self.hidden_bias, 0)
        return softmax(hidden @ self.weights + self.bias)
