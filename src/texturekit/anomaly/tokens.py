"""A surface as a pretrained network sees it: a token for each patch."""

import math
from itertools import product

import cv2
import numpy as np

from texturekit._core.parallel import spans
from texturekit.anomaly.cells import Cells, edge_depths
from texturekit.anomaly.surface import Surface
from texturekit.features.deep.network import PATCH, Network

_TOKENS = 240  # for an image of the usual size. The network's time grows faster than their number
LEAST_TOKEN_SIDE = PATCH // 2  # so that a small image is at most doubled
_TWELFTHS = (4, 8)  # of the network's depth: an early layer sees grain, and a later one shapes
_GREY = 0.42  # the mean brightness that the network is shown, which is about that of photographs
_WINDOW = 32  # the most tokens a side that are answered in one run, so that memory is bounded
_CONTEXT = 2  # tokens around a window, which are run and then dropped
_EPSILON = 1e-6  # as in the network's layer norms


def token_side_for(usual_area: float) -> float:
    """The pixels along a token's side. One value serves every image, so that a texture keeps its scale."""
    return max(math.sqrt(usual_area / _TOKENS), LEAST_TOKEN_SIDE)


def token_view(surface: Surface, network: Network, token_side: float, colour: bool) -> Cells:
    """Each cell has its token of the early layer, and then that of the later one."""
    height, width = surface.shape
    rows, columns = (max(round(side / token_side), 1) for side in surface.shape)
    shrinking = token_side > PATCH
    pixels = cv2.resize(
        _shown(surface, colour),
        (columns * PATCH, rows * PATCH),
        interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC,
    )
    layers = [max(network.weights.shape.depth * twelfths // 12, 1) for twelfths in _TWELFTHS]
    values = np.empty((rows, columns, len(layers) * network.weights.shape.width), np.float32)
    for window in product(_windows(rows), _windows(columns)):
        starts = [max(span.start - _CONTEXT, 0) for span in window]
        seen = [
            slice(start * PATCH, (span.stop + _CONTEXT) * PATCH) for start, span in zip(starts, window, strict=True)
        ]
        own = [slice(span.start - start, span.stop - start) for start, span in zip(starts, window, strict=True)]
        tokens = network.patch_tokens(pixels[*seen], layers)
        values[window] = np.concatenate([_standardised(tokens[layer][*own]) for layer in layers], axis=-1)
    valid = np.ones((rows, columns), bool)
    if surface.valid is not None:
        valid = cv2.resize(surface.valid.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA) > 0
    return Cells(values, valid, edge_depths(valid), (height / rows, width / columns))


def _shown(surface: Surface, colour: bool) -> np.ndarray:
    """From 0 to 1. Bands that are not red, green and blue are shown as their mean."""
    if colour:
        pixels = cv2.merge([plane * math.exp(tint) for plane, tint in zip(surface.planes, surface.tint, strict=True)])
    else:
        pixels = surface.planes.mean(axis=0)
    return np.clip(pixels * np.float32(_GREY), 0, 1)


def _windows(length: int) -> list[slice]:
    count = math.ceil(length / _WINDOW)
    return spans(length, math.ceil(length / count))


def _standardised(tokens: np.ndarray) -> np.ndarray:
    centred = tokens - tokens.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + _EPSILON)
