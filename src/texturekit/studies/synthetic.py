"""Synthetic textures for the demo, varied in rotation, scale and light."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

Pattern = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""Values at the coordinates u and v, in which a texture's elements are about one unit across."""


def _noise(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lattice = rng.standard_normal((128, 128)).astype(np.float32)
    return cv2.remap(lattice, u.astype(np.float32), v.astype(np.float32), cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)


def _weave(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sin(np.pi * u + 0.4 * _noise(u / 3, v / 3, rng)) * np.sin(np.pi * v)


def _veins(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.minimum(np.abs(_noise(u / 2.5, v / 2.5, rng)), 0.5)


PATTERNS: dict[str, Pattern] = {
    "fibres": lambda u, v, rng: _noise(u * 1.5, v / 8, rng),
    "grains": lambda u, v, rng: np.tanh(3 * _noise(u, v, rng)),
    "pores": lambda u, v, rng: -np.maximum(_noise(u, v, rng), 0.9),
    "ripples": lambda u, v, rng: np.sin(np.pi * u + 1.5 * _noise(u / 4, v / 4, rng)),
    "veins": _veins,
    "weave": _weave,
}


def texture(name: str, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    y, x = np.indices(shape)
    angle, size = rng.uniform(0, np.pi), rng.uniform(3, 6)
    u, v = (x * np.cos(angle) + y * np.sin(angle)) / size, (y * np.cos(angle) - x * np.sin(angle)) / size
    values = PATTERNS[name](u, v, rng)
    values = (values - values.mean()) / values.std() + rng.uniform(0.1, 0.4) * rng.standard_normal(shape)
    light = rng.uniform(80, 150) * (1 + rng.uniform(-0.3, 0.3) * (x / shape[1] - 0.5))
    return np.clip(light * (1 + rng.uniform(0.12, 0.25) * values), 0, 255).astype(np.uint8)


def write_set(folder: Path, per_class: int, rng: np.random.Generator, side: int = 96) -> None:
    """A subfolder of PNG files for each class."""
    for name in PATTERNS:
        (folder / name).mkdir(parents=True)
        for number in range(1, per_class + 1):
            encoded = cv2.imencode(".png", texture(name, (side, side), rng))[1]
            (folder / name / f"{name}_{number:02}.png").write_bytes(encoded.tobytes())
