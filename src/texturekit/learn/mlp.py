"""A neural network with one hidden layer. scikit-learn trains it; prediction needs only its arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from texturekit.learn.base import Classifier, Training, array, inverse_spread, softmax

_HIDDEN = 128
_BATCH = 128
_UPDATES = 300
_LEAST_EPOCHS = 15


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
        random = np.random.RandomState(training.seed)
        network = MLPClassifier((_HIDDEN,), alpha=0.1, batch_size=batch, learning_rate_init=3e-3, random_state=random)
        # Epoch by epoch, because fit would warn that a fixed budget "did not converge".
        for _ in range(max(_UPDATES * batch // len(X), _LEAST_EPOCHS)):
            network.partial_fit(X, training.y, classes=np.arange(training.n_classes))
        (hidden_weights, weights), (hidden_bias, bias) = network.coefs_, network.intercepts_
        if training.n_classes == 2:  # one logistic output is a softmax against 0
            weights, bias = np.pad(weights, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
        return cls(centre, scale, *(part.astype(float) for part in (hidden_weights, hidden_bias, weights, bias)))

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        hidden = np.maximum(((X - self.centre) * self.scale) @ self.hidden_weights + self.hidden_bias, 0)
        return softmax(hidden @ self.weights + self.bias)
