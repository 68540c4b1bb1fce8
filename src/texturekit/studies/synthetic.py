"""Synthetic textures for the demo, varied in rotation, scale and light."""

from collections.abc import Callable, Sequence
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


def texture(name: str, shape: tuple[int, int], rng: np.random.Generator, size: float | None = None) -> np.ndarray:
    """`size` is the width of the texture's elements in pixels; by default, from 3 to 6."""
    y, x = np.indices(shape)
    angle = rng.uniform(0, np.pi)
    size = size or rng.uniform(3, 6)
    u = (x * np.cos(angle) + y * np.sin(angle)) / size
    v = (y * np.cos(angle) - x * np.sin(angle)) / size
    values = PATTERNS[name](u, v, rng)
    values = (values - values.mean()) / (values.std() or 1) + rng.uniform(0.1, 0.4) * rng.standard_normal(shape)
    light = rng.uniform(80, 150) * (1 + rng.uniform(-0.3, 0.3) * (x / shape[1] - 0.5))
    return np.clip(light * (1 + rng.uniform(0.12, 0.25) * values), 0, 255).astype(np.uint8)


def examples(names: Sequence[str], per_class: int, side: int = 48) -> tuple[list[np.ndarray], list[str]]:
    """Images of the named patterns, and their labels. They are the same at every call."""
    rng = np.random.default_rng(0)
    labels = [name for name in names for _ in range(per_class)]
    return [texture(name, (side, side), rng) for name in labels], labels


def write_set(folder: Path, per_class: int, rng: np.random.Generator, side: int = 96) -> None:
    """A subfolder of PNG files for each class."""
    for name in PATTERNS:
        (folder / name).mkdir(parents=True)
        for number in range(1, per_class + 1):
            _write_png(folder / name / f"{name}_{number:02}.png", texture(name, (side, side), rng))


def write_grains(folder: Path, rng: np.random.Generator, count: int = 60, side: int = 96) -> None:
    """Images of grains, and a manifest `labels.csv` with the `size` of each one's grains in pixels."""
    folder.mkdir()
    lines = ["path,size"]
    for number, size in enumerate(rng.uniform(2, 9, count).round(2), 1):
        _write_png(folder / f"sand_{number:02}.png", texture("grains", (side, side), rng, size))
        lines.append(f"sand_{number:02}.png,{size}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def write_scene(folder: Path, rng: np.random.Generator, shape: tuple[int, int] = (480, 640)) -> None:
    """One image of four textures, a label image of its regions, and one of a stroke painted in each."""
    y, x = np.indices(shape)
    middles = np.array([(0.25, 0.2), (0.3, 0.72), (0.78, 0.3), (0.8, 0.8)]) * shape
    bent_y = y + 25 * np.sin(x / 55)
    bent_x = x + 25 * np.sin(y / 70)
    region = np.argmin([np.hypot(bent_y - row, bent_x - column) for row, column in middles], axis=0)
    painted = np.zeros(shape, np.uint8)
    for number, (row, column) in enumerate(middles, 1):
        painted[(abs(y - row - 30 * np.sin((x - column) / 25)) < 3) & (abs(x - column) < 90)] = number
    scene = np.choose(region, [texture(name, shape, rng) for name in ("weave", "pores", "fibres", "veins")])
    for name, image in (("scene", scene), ("regions", region + 1), ("painted", painted)):
        _write_png(folder / f"{name}.png", image)


def _write_png(path: Path, image: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", image.astype(np.uint8))[1].tobytes())
