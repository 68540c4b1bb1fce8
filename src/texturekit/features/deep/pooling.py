"""From an image to one row: the network's class token, and the mean of its patch tokens, at several depths."""

from collections.abc import Sequence

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.features.deep.network import Network
from texturekit.features.deep.parts import Part, parts_of
from texturekit.features.deep.views import View, views_of
from texturekit.image.image import Image

_EPSILON = 1e-6  # as in the network's layer norms


def measure(network: Network, patches: int, images: Sequence[Image]) -> np.ndarray:
    """A row for each image: each of the network's parts in turn, as a mean over the image's views."""
    parts = parts_of(network.weights.shape.depth)

    def measure_image(image: Image) -> np.ndarray:
        views = views_of(image, patches)
        rows = list(ordered_map(lambda view: _pooled(network, parts, view), views))
        return np.average(rows, axis=0, weights=[view.weight for view in views])

    return np.array(list(ordered_map(measure_image, images)))


def _pooled(network: Network, parts: Sequence[Part], view: View) -> np.ndarray:
    last_patches = any(part.tokens == "patches" and part.layer == network.weights.shape.depth for part in parts)
    outputs = list(network.layers(view.pixels, whole_last=last_patches))
    shares = view.coverage / view.coverage.sum()
    pooled = []
    for part in parts:
        tokens = outputs[part.layer - 1]
        if part.tokens == "class":
            pooled.append(_standardised(tokens[:1])[0])
        else:
            pooled.append(np.einsum("i,ij->j", shares, _standardised(tokens[1:])))
    return np.concatenate(pooled)


def _standardised(tokens: np.ndarray) -> np.ndarray:
    """Each token to mean 0 and variance 1, so that a few long ones do not rule a mean."""
    centred = tokens - tokens.mean(axis=1, keepdims=True)
    variances = np.einsum("ij,ij->i", centred, centred) / tokens.shape[1]
    return centred / np.sqrt(variances + _EPSILON)[:, None]
