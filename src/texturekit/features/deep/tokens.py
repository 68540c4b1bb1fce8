"""Maps of the backbone's tokens over an image of any size, with one token for every 8×8 pixels.

The network sees enlarged windows, which overlap and fade into each other. They lie on one lattice over the whole
image, so a tile gets the same tokens as the whole image does.
"""

import hashlib
import threading
from collections import OrderedDict
from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.features.deep.backbone import Backbone
from texturekit.features.deep.measure import standardised
from texturekit.features.deep.weights import layer_at
from texturekit.image.grid import Box

TOKEN_LEVEL = 3  # token i is centred on pixel 8 i, as a sample of this level of a pyramid is
_SIDE = 2**TOKEN_LEVEL
_STEP = 28  # tokens from one window to the next
_OVERLAP = 4
_SLACK = 4  # tokens beyond the wanted box that are right too
TOKEN_STEP = _STEP * _SIDE
TOKEN_REACH = (_STEP + _OVERLAP + _SLACK + 1) * _SIDE  # the pixels about a box that its tokens may depend on
_LAYERS = (6, 9, 12)  # of twelve: edges and grain, parts, and objects
N_LAYERS = len(_LAYERS)
_POSITION_AXES = 16

_CACHE_BYTES = 2**28
_cache: OrderedDict[tuple[str, tuple[int, ...], bytes], np.ndarray] = OrderedDict()
_cache_lock = threading.Lock()


def token_maps(backbone: Backbone, light: np.ndarray, box: Box, wanted: Box, axes: np.ndarray | None) -> np.ndarray:
    """Return maps of tokens, shaped (map, row, column), for the part `box` of an image. They are 0 far from `wanted`.

    Parameters
    ----------
    light : numpy.ndarray
        The pixels in `box`, grey or RGB, from 0 to 1. The box starts at a multiple of 8, and reaches `TOKEN_REACH`
        beyond `wanted` or to the image's edge.
    axes : numpy.ndarray or None
        Shaped (layer, width, component): what each layer's tokens are projected on. None keeps them whole.
    """
    shape = [-(-length // _SIDE) for length in light.shape[:2]]
    half = _SIDE // 2
    padded = cv2.copyMakeBorder(light, half, half, half, half, cv2.BORDER_REFLECT_101)
    windows = list(product(*map(_windows_along, box, wanted, shape)))

    def tokens_of(window: tuple[slice, ...]) -> np.ndarray:
        pixels = padded[tuple(slice(span.start * _SIDE, span.stop * _SIDE) for span in window)]
        tokens = _cached_tokens(backbone, np.ascontiguousarray(pixels)).astype(np.float32)
        projected = tokens if axes is None else tokens @ axes
        return projected.swapaxes(1, 2).reshape(-1, *(span.stop - span.start for span in window))

    width = backbone.width if axes is None else axes.shape[2]
    total = np.zeros((N_LAYERS * width, *shape), np.float32)
    weights = np.full(shape, 1e-12, np.float32)
    for (rows, columns), tokens in zip(windows, ordered_map(tokens_of, windows), strict=True):
        fade = np.outer(*map(_fade, tokens.shape[1:]))
        total[:, rows, columns] += fade * tokens
        weights[rows, columns] += fade
    return total / weights


def token_axes(backbone: Backbone, tokens: np.ndarray, count: int) -> np.ndarray:
    """Return each layer's principal axes, for `token_maps`, from rows of whole tokens."""
    axes = []
    for layer, position in zip(np.hsplit(tokens, N_LAYERS), _position_axes(backbone), strict=True):
        centred = layer - layer.mean(axis=0)
        centred -= centred @ position @ position.T
        axes.append(_leading_axes(centred, count))
    return np.array(axes, np.float32)


@lru_cache(maxsize=2)
def _position_axes(backbone: Backbone) -> list[np.ndarray]:
    """Return, for each layer, the axes along which tokens tell their place in the window.

    Strokes would teach those by accident. They show in an image of noise, once the noise itself is blurred away.
    """
    side = _STEP + _OVERLAP
    noise = np.random.default_rng(0).normal(0.45, 0.1, (side * _SIDE,) * 2).astype(np.float32)
    axes = []
    for layer in _cached_tokens(backbone, noise).astype(np.float32):
        coarse = layer.reshape(side // 4, 4, side // 4, 4, -1).mean(axis=(1, 3)).reshape(-1, backbone.width)
        axes.append(_leading_axes(coarse - coarse.mean(axis=0), _POSITION_AXES))
    return axes


def _leading_axes(centred: np.ndarray, count: int) -> np.ndarray:
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]


def _windows_along(box: slice, wanted: slice, length: int) -> list[slice]:
    """Return the windows that hold the tokens next to `wanted`, counted in tokens from the start of `box`."""
    origin = box.start // _SIDE
    windows = []
    for start in range(-origin, max(length - _OVERLAP, 1), _STEP):
        stop = min(start + _STEP + _OVERLAP, length)
        start = min(start, max(stop - _STEP // 2, 0))  # a short last window starts earlier, to have some context
        if start < wanted.stop // _SIDE - origin + _SLACK and stop > wanted.start // _SIDE - origin - _SLACK:
            windows.append(slice(start, stop))
    return windows


def _fade(length: int) -> np.ndarray:
    from_edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 1
    return (np.minimum(from_edge, _OVERLAP + 1) / (_OVERLAP + 1)).astype(np.float32)


def _cached_tokens(backbone: Backbone, pixels: np.ndarray) -> np.ndarray:
    """Return a window's tokens as float16, shaped (layer, token, width).

    The latest are kept, as tuning, neighbouring tiles and every new stroke ask for the same windows again.
    """
    key = (backbone.weights.fingerprint, pixels.shape, hashlib.sha256(pixels.data).digest())
    with _cache_lock:
        if key in _cache:
            _cache.move_to_end(key)
            return _cache[key]
    height, width = (length // _SIDE * backbone.patch_side for length in pixels.shape[:2])
    layers = [layer_at(layer, backbone.depth) for layer in _LAYERS]
    grids = backbone.token_grids(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC), layers)
    tokens = np.array([standardised(grids[layer].reshape(-1, backbone.width)) for layer in layers], np.float16)
    with _cache_lock:
        _cache[key] = tokens
        while sum(each.nbytes for each in _cache.values()) > _CACHE_BYTES:
            _cache.popitem(last=False)
    return tokens
