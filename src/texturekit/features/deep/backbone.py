"""The backbone: a pretrained vision transformer, DINOv2 [1]_, that turns an image into grids of tokens.

Its patch size, normalisation, position embeddings, class token and registers [2]_ are known here alone.

References
----------
.. [1] M. Oquab et al., "DINOv2: Learning Robust Visual Features without Supervision", arXiv:2304.07193, 2023.
.. [2] T. Darcet et al., "Vision Transformers Need Registers", arXiv:2309.16588, 2023.
"""

import hashlib
import os
import threading
import zipfile
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from math import isqrt
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import platformdirs

from texturekit._core.errors import InputError, import_extra
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, Weights, checked_source, find_weights
from texturekit.io.atomic import replacing

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_EMBEDDINGS = ("cls_token", "position_embeddings", "register_tokens")
_FATAL_ONLY = 4  # ONNX Runtime's level of logging; its errors are raised as well

_loading = threading.Lock()  # so that threads share one download and one copy of the network
if hasattr(os, "register_at_fork"):  # a child must not inherit a held lock
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


class Encoding(NamedTuple):
    """An image's tokens, by layer. They are taken before the network's final layer norm."""

    grids: dict[int, np.ndarray]  # a token for each patch, shaped (rows, columns, width)
    summaries: dict[int, np.ndarray]  # one token for the whole image: the class token


class Backbone:
    """A network of `depth` layers, counted from 1, whose tokens each hold `width` values.

    An image has floats from 0 to 1, is grey or RGB, and has sides that are multiples of `patch_side`. A call takes one
    image, since 8-bit products are scaled to all that a batch holds. It runs on its caller's thread alone, so threads
    and forked processes may share a backbone.
    """

    patch_side = 14  # pixels

    def __init__(self, weights: Weights, quantised: bool = True) -> None:
        # ONNX Runtime reports its use to Microsoft, unless it is told not to before it loads.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = import_extra("onnxruntime", "deep")
        weights.file()  # missing weights are an error, whatever graphs are cached
        self.weights = weights
        self.width = weights.architecture.width
        self.depth = weights.architecture.depth
        self._positions = lru_cache(maxsize=32)(self._resized_positions)
        cached = _cache_path(weights, quantised)
        try:
            self._load(runtime, _read_graphs(cached))
        except Exception:  # they are missing or damaged, and zipfile and ONNX Runtime each fail in many ways
            graphs = _build_graphs(weights, quantised)
            _save_graphs(graphs, cached)
            self._load(runtime, graphs)

    def token_grids(self, image: np.ndarray, layers: Collection[int]) -> dict[int, np.ndarray]:
        """Return the tokens of each of these layers, shaped (rows, columns, width)."""
        return self.encode(image, layers).grids

    def encode(self, image: np.ndarray, grid_layers: Collection[int], summary_layers: Collection[int] = ()) -> Encoding:
        """Return the token grids of some layers, and the summaries of others. Later layers are not run."""
        side = self.patch_side
        rows, columns = (length // side for length in image.shape[:2])
        pixels = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
        patches = pixels.reshape(rows, side, columns, side, 3).swapaxes(1, 2).reshape(rows * columns, -1)
        standard = (patches - np.tile(_IMAGENET_MEAN, side**2)) / np.tile(_IMAGENET_DEVIATION, side**2)
        embedded = self._run("patches", standard.astype(np.float32, copy=False))
        tokens = np.vstack([self._leading_tokens, embedded + self._positions(rows, columns)])
        encoding = Encoding({}, {})
        for layer in range(1, max([*grid_layers, *summary_layers]) + 1):
            class_only = layer == self.depth and layer not in grid_layers  # a sixth of the work
            tokens = self._run("class" if class_only else f"layer{layer}", tokens)
            if layer in grid_layers:
                encoding.grids[layer] = tokens[len(self._leading_tokens) :].reshape(rows, columns, -1)
            if layer in summary_layers:
                encoding.summaries[layer] = tokens[0]
        return encoding

    def _load(self, runtime: Any, graphs: dict[str, bytes]) -> None:
        """Start a session for each stage. Each graph is removed from `graphs`, to free its memory."""
        class_token, positions, registers = (
            np.frombuffer(graphs.pop(name), np.float32).reshape(-1, self.width) for name in _EMBEDDINGS
        )
        self._leading_tokens = np.vstack([class_token + positions[:1], registers])  # registers have no position
        side = isqrt(len(positions) - 1)
        self._position_grid = positions[1:].reshape(side, side, -1)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        options.enable_cpu_mem_arena = False  # an arena for each stage would keep its largest input's memory
        layers = [f"layer{layer}" for layer in range(1, self.depth + 1)]
        self._stages = {
            name: runtime.InferenceSession(graphs.pop(name), options, providers=["CPUExecutionProvider"])
            for name in ("patches", *layers, "class")
        }

    def _run(self, stage: str, tokens: np.ndarray) -> np.ndarray:
        return self._stages[stage].run(None, {"input": tokens[None]})[0][0]

    def _resized_positions(self, rows: int, columns: int) -> np.ndarray:
        """Resize the position embeddings to a grid, by bicubic interpolation."""
        if self.weights.architecture.registers:  # these networks were trained with antialiasing
            down, across = (_antialiased_cubic(len(self._position_grid), count) for count in (rows, columns))
            lower = np.einsum("ra,abw->rbw", down, self._position_grid)  # BLAS might sum in the order of its threads
            return np.einsum("cb,rbw->rcw", across, lower).reshape(rows * columns, -1)
        # OpenCV takes four channels at a time.
        parts = [self._position_grid[..., start : start + 4] for start in range(0, self.width, 4)]
        resized = [cv2.resize(part, (columns, rows), interpolation=cv2.INTER_CUBIC) for part in parts]
        return np.dstack(resized).reshape(rows * columns, -1)


def _antialiased_cubic(old: int, new: int) -> np.ndarray:
    """Return the matrix that resizes a line by Pillow's bicubic filter, which PyTorch's `antialias` follows."""
    from PIL import Image

    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))


_shared_backbone = lru_cache(maxsize=2)(Backbone)


def load_backbone(source: str | os.PathLike[str] = DEFAULT_WEIGHTS) -> Backbone:
    """Return the backbone of a published name or a folder. The first use downloads and prepares it."""
    weights = find_weights(checked_source("weights", source))
    with _loading:
        return _shared_backbone(weights)


def _cache_path(weights: Weights, quantised: bool) -> Path:
    """Return the file for the graphs. Its name depends on the weights, and on the code that writes graphs."""
    writer = Path(__file__).with_name("graph.py").read_bytes()
    key = hashlib.sha256(writer + repr((weights.fingerprint, weights.architecture, quantised)).encode()).hexdigest()
    return platformdirs.user_cache_path("texturekit") / "networks" / f"{key[:32]}.zip"


def _read_graphs(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}  # this checks each one's CRC


def _save_graphs(graphs: dict[str, bytes], path: Path) -> None:
    with suppress(OSError, InputError):  # where nothing can be written, each run builds its own
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, content in graphs.items():
                archive.writestr(name, content)


def _build_graphs(weights: Weights, quantised: bool) -> dict[str, bytes]:
    """Return each stage's ONNX graph, and the float32 bytes of each embedding, by name."""
    import_extra("onnx", "deep")
    safetensors = import_extra("safetensors.numpy", "deep")
    from texturekit.features.deep.graph import write_stages

    file = weights.checked_file()
    width = weights.architecture.width
    try:
        tensors = {name: values.astype("float32", copy=False) for name, values in safetensors.load_file(file).items()}
        registers = tensors.get("embeddings.register_tokens", np.empty(0, np.float32))
        tensors["embeddings.register_tokens"] = registers.reshape(weights.architecture.registers, width)
        embeddings = {name: tensors[f"embeddings.{name}"].reshape(-1, width) for name in _EMBEDDINGS}
        stages = write_stages(tensors, weights, quantised)
    except MemoryError:
        raise
    except Exception as error:  # the file's parser has its own error, and a tensor may be missing or misshapen
        raise InputError(f"{file} is damaged, or does not hold the DINOv2 of its config.json; copy it again") from error
    return stages | {name: values.tobytes() for name, values in embeddings.items()}
