"""From an image to one row: the network's class token, and the mean of its patch tokens at several depths."""

from collections.abc import Sequence

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.features.deep.network import Network
from texturekit.features.deep.views import View, views_of
from texturekit.image.image import Image

_EPSILON = 1e-6  # as in the network's layer norms


def measure(network: Network, layers: Sequence[int], patches: int, images: Sequence[Image]) -> np.ndarray:
    """A row for each image: the class token, then the patches of each of `layers`, as a mean over its views."""

    def measure_image(image: Image) -> np.ndarray:
        views = views_of(image, patches)
        rows = list(ordered_map(lambda view: _pooled(network, layers, view), views))
        return np.average(rows, axis=0, weights=[view.weight for view in views])

    return np.array(list(ordered_map(measure_image, images)))


def _pooled(network: Network, layers: Sequence[int], view: View) -> np.ndarray:
    outputs = list(network.layers(view.pixels, whole_last=network.weights.shape.depth in layers))
    shares = view.coverage / view.coverage.sum()
    means = [np.einsum("i,ij->j", shares, _standardised(outputs[layer - 1][1:])) for layer in layers]
    return np.concatenate([_standardised(outputs[-1][:1])[0], *means])


def _standardised(tokens: np.ndarray) -> np.ndarray:
    """Each token to mean 0 and variance 1, so that a few long ones do not rule a mean."""
    centred = tokens - tokens.mean(axis=1, keepdims=True)
    variances = np.einsum("ij,ij->i", centred, centred) / tokens.shape[1]
    return centred / np.sqrt(variances + _EPSILON)[:, None]
