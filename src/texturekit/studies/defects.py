"""Synthetic parts with pasted flaws, for the demo and for checking a defect detector.

These flaws are drawn apart from those that a detector paints for its own training, though some are of like kinds.
"""

from pathlib import Path

import cv2
import numpy as np

FLAWS = ("blot", "blur", "crack", "foreign", "scratch", "stain")


def good_part(rng: np.random.Generator, shape: tuple[int, int] = (128, 128)) -> np.ndarray:
    """An 8-bit image of a brushed surface, under a light that varies."""
    streaks = cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), sigmaX=4, sigmaY=0.7)
    light = rng.uniform(100, 150) * (1 + rng.uniform(-0.2, 0.2) * np.linspace(-0.5, 0.5, shape[1]))
    return np.clip(light * (1 + 0.8 * streaks + 0.02 * rng.standard_normal(shape)), 0, 255).astype(np.uint8)


def paste_flaw(image: np.ndarray, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A copy of an 8-bit grey or RGB image with one of `FLAWS`, and the flaw's mask. In RGB, a stain is brown."""
    height, width = image.shape[:2]
    side = min(height, width)
    centre = rng.uniform(0.2, 0.8, 2) * (width, height)
    mask = np.zeros((height, width), np.uint8)
    if kind in ("crack", "scratch"):
        headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.4 if kind == "crack" else 0.03, 20))
        steps = np.stack([np.cos(headings), np.sin(headings)], axis=1) * side * rng.uniform(0.01, 0.025)
        cv2.polylines(mask, [(centre + steps.cumsum(axis=0)).astype(np.int32)], False, 1, int(rng.integers(2, 5)))
    else:
        radius = side * (rng.uniform(0.02, 0.05) if kind == "blot" else rng.uniform(0.06, 0.14))
        cv2.ellipse(mask, (centre.tolist(), (2.6 * radius, 1.6 * radius), rng.uniform(0, 180)), 1, cv2.FILLED)
    pixels = np.atleast_3d(image).astype(np.float32)
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.8)[..., None]
    flawed = pixels + opacity * (_filling(pixels, kind, rng) - pixels)
    return np.clip(flawed, 0, 255).round().astype(np.uint8).reshape(image.shape), mask > 0


def _filling(pixels: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    mean = pixels.mean(axis=(0, 1))
    if kind == "blot":
        return 0.1 * pixels + 0.25 * mean
    if kind == "blur":
        return np.atleast_3d(cv2.GaussianBlur(pixels, (0, 0), 2.5))
    if kind == "crack":
        return 0.2 * pixels
    if kind == "scratch":
        return 0.2 * pixels + 1.5 * mean
    if kind == "stain":
        return pixels * (np.array([0.95, 0.8, 0.6]) if len(mean) == 3 else 0.6)
    y, x = np.indices(pixels.shape[:2]) * 2 * np.pi / rng.uniform(5, 12)
    return mean + 2 * pixels.std() * (np.sin(x) * np.sin(y))[..., None]  # a foreign mesh, of the same contrast


def write_parts(folder: Path, rng: np.random.Generator, n_good: int = 40, n_each: int = 4) -> None:
    """MVTec AD's layout: `n_good` images to learn from, half as many to test, and `n_each` of three kinds of flaw."""
    for side, count in (("train", n_good), ("test", n_good // 2)):
        for number in range(count):
            _write(folder / side / "good" / f"{number:03}.png", good_part(rng))
    for kind in ("blot", "crack", "scratch"):
        for number in range(n_each):
            image, mask = paste_flaw(good_part(rng), kind, rng)
            _write(folder / "test" / kind / f"{number:03}.png", image)
            _write(folder / "ground_truth" / kind / f"{number:03}_mask.png", mask * np.uint8(255))


def _write(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
