"""Running DINOv2 on one image."""

import os
import threading
from collections.abc import Collection, Iterator
from functools import lru_cache
from math import isqrt
from typing import Any

import cv2
import numpy as np

from texturekit._core.errors import import_extra
from texturekit.features.deep.prepared import EMBEDDINGS, prepared_network
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, Weights, checked_source, find_weights

PATCH = 14  # pixels a side
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)
_FATAL_ONLY = 4  # ONNX Runtime's level of logging; its errors are raised as well

_loading = threading.Lock()  # so that threads share one download and one copy of the network
if hasattr(os, "register_at_fork"):  # a child must not inherit a held lock
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


class Network:
    """It takes one image at a time, since 8-bit products are scaled to all that a batch holds.

    An image has floats from 0 to 1, is grey or RGB, and has sides that are multiples of `PATCH`. Each call runs on
    its caller's thread alone, so any number of threads, and forked processes, may share a network.
    """

    def __init__(self, weights: Weights, quantised: bool = True) -> None:
        runtime = _import_runtime()
        parts = prepared_network(weights, quantised)
        self.weights = weights
        class_token, positions = (
            np.frombuffer(parts.pop(name), np.float32).reshape(-1, weights.shape.width) for name in EMBEDDINGS
        )
        self._class_token = class_token + positions[:1]
        side = isqrt(len(positions) - 1)
        self._position_grid = positions[1:].reshape(side, side, -1)
        self._positions = lru_cache(maxsize=32)(self._resized_positions)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        options.enable_cpu_mem_arena = False  # an arena for each stage would keep its largest input's memory
        self._stages = {
            name: runtime.InferenceSession(parts.pop(name), options, providers=["CPUExecutionProvider"])
            for name in list(parts)
        }

    def layers(self, image: np.ndarray, whole_last: bool = True) -> Iterator[np.ndarray]:
        """Yield each layer's tokens: the class token, then the patches by row. None has the final layer norm.

        Without `whole_last`, the last layer gives the class token alone, for a sixth of the work.
        """
        rows, columns = (length // PATCH for length in image.shape[:2])
        pixels = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
        patches = pixels.reshape(rows, PATCH, columns, PATCH, 3).swapaxes(1, 2).reshape(rows * columns, -1)
        standard = (patches - np.tile(_IMAGENET_MEAN, PATCH**2)) / np.tile(_IMAGENET_SPREAD, PATCH**2)
        embedded = self._run("patches", standard.astype(np.float32, copy=False))
        tokens = np.vstack([self._class_token, embedded + self._positions(rows, columns)])
        depth = self.weights.shape.depth
        for number in range(1, depth + 1):
            tokens = self._run(f"layer{number}" if whole_last or number < depth else "class", tokens)
            yield tokens

    def patch_tokens(self, image: np.ndarray, layers: Collection[int]) -> dict[int, np.ndarray]:
        """For each of these layers, counted from 1, an array of rows by columns of tokens. Later ones are not run."""
        grid = (image.shape[0] // PATCH, image.shape[1] // PATCH, -1)
        numbered = zip(range(1, max(layers) + 1), self.layers(image), strict=False)
        return {number: tokens[1:].reshape(grid) for number, tokens in numbered if number in layers}

    def _run(self, stage: str, tokens: np.ndarray) -> np.ndarray:
        return self._stages[stage].run(None, {"input": tokens[None]})[0][0]

    def _resized_positions(self, rows: int, columns: int) -> np.ndarray:
        """The position embeddings of a grid, by bicubic interpolation. OpenCV takes four channels at a time."""
        starts = range(0, self.weights.shape.width, 4)
        parts = [self._position_grid[..., start : start + 4] for start in starts]
        resized = [cv2.resize(part, (columns, rows), interpolation=cv2.INTER_CUBIC) for part in parts]
        return np.dstack(resized).reshape(rows * columns, -1)


def load_network(source: str | os.PathLike[str] = DEFAULT_WEIGHTS) -> Network:
    """The network of a published name or a folder, which is downloaded and prepared if need be."""
    weights = find_weights(checked_source("weights", source))
    with _loading:
        return _network(weights)


@lru_cache(maxsize=2)
def _network(weights: Weights) -> Network:
    return Network(weights)


def _import_runtime() -> Any:
    """Its official builds report their use to Microsoft, unless told not to before they load."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", "deep")
