"""Synthetic flaws, painted on good surfaces so that a detector can learn what a flaw there would look like.

They are of no one trade: spots, lines and patches that are darker, brighter, tinted, smoother, rougher or turned.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from texturekit.anomaly.surface import Surface

_LARGE_SHARE = 0.3  # of the copies get one large patch. The others get several small flaws
_LINE_SHARE = 0.4  # of the small flaws
_PIXELS_A_FLAW = 16_000
_MOST_FLAWS = 8
_USUAL_SIDE = 300  # lines' lengths and widths are given for an image of this side, and grow with a larger one
_SHADING = (15, 15)  # a mean over this box is the shading, and the rest is the texture
_MARGIN = 8  # pixels around a flaw, into which its soft edge reaches
_LEAST_TEXTURED_RADIUS = 8  # a smaller flaw has no room for a texture of its own

# A change of brightness starts at four times the texture's own deviation, so that it can be seen. In logarithms:
_VISIBLE = 4
_FAINTEST = (0.08, 0.4)
_STRONGEST = 1.2


def with_flaws(surface: Surface, rng: np.random.Generator) -> tuple[Surface, np.ndarray]:
    """A flawed copy, and a float32 image that is 1 on its flaws."""
    height, width = surface.shape
    planes = surface.planes.copy()
    marks = np.zeros((height, width), np.float32)
    large = rng.random() < _LARGE_SHARE
    count = 1 if large else min(1 + height * width // _PIXELS_A_FLAW, _MOST_FLAWS)
    for _ in range(count):
        outline, radius = _draw_outline(surface, large, rng)
        left, top, wide, high = cv2.boundingRect(outline)
        if not wide:
            continue
        rows = slice(max(top - _MARGIN, 0), top + high + _MARGIN)
        columns = slice(max(left - _MARGIN, 0), left + wide + _MARGIN)
        inside = outline[rows, columns].astype(np.float32)
        opacity = cv2.GaussianBlur(inside, (0, 0), _log_uniform(rng, 0.5, min(max(radius / 6, 0.8), 4)))
        filling = _filling(surface.planes, surface.planes[:, rows, columns], radius, rng)
        planes[:, rows, columns] += opacity * (filling - planes[:, rows, columns])
        marks[rows, columns] = np.maximum(marks[rows, columns], inside)
    return surface._replace(planes=planes), marks


def _draw_outline(surface: Surface, large: bool, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """An image that is 1 on a new flaw, and the flaw's half width."""
    height, width = surface.shape
    side = math.sqrt(height * width)
    outline = np.zeros((height, width), np.uint8)
    place = rng.integers(outline.size) if surface.valid is None else rng.choice(np.flatnonzero(surface.valid))
    centre = np.array([place % width, place // width])
    if not large and rng.random() < _LINE_SHARE:
        growth = max(side / _USUAL_SIDE, 1)
        headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0, 0.4), 16))
        steps = np.stack([np.cos(headings), np.sin(headings)], axis=1) * _log_uniform(rng, 1, 12 * growth)
        thickness = int(_log_uniform(rng, 1, 7 * growth))
        cv2.polylines(outline, [(centre + steps.cumsum(axis=0)).astype(np.int32)], False, 1, thickness)
        radius = thickness / 2
    else:
        radius = _log_uniform(rng, side / 8, side / 2) if large else _log_uniform(rng, 3, max(side / 8, 4))
        n_corners = rng.integers(4, 14)
        angles = (np.arange(n_corners) + rng.random(n_corners)) * 2 * np.pi / n_corners
        elongation = _log_uniform(rng, 1, 2)
        corners = np.cos(angles) * elongation + 1j * np.sin(angles) / elongation  # complex numbers are easy to turn
        corners *= radius * rng.uniform(0.7, 1.3, n_corners) * np.exp(1j * rng.uniform(0, 2 * np.pi))
        cv2.fillPoly(outline, [(centre + np.stack([corners.real, corners.imag], axis=1)).astype(np.int32)], 1)
    if surface.valid is not None:
        outline[~surface.valid] = 0
    return outline, radius


def _filling(planes: np.ndarray, patch: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """What takes the place of `patch`, which is a box of `planes`."""
    shading = _each(patch, lambda plane: cv2.blur(plane, _SHADING))
    texture = patch - shading
    kinds = ["stain", "blot"]
    if radius >= _LEAST_TEXTURED_RADIUS:
        kinds += ["blur", "rough", "turned", "foreign"]
    kind = rng.choice(kinds)
    if kind == "stain":
        return patch * _gains(texture, rng)
    if kind == "blot":
        return (shading + texture * rng.uniform(0, 0.6)) * _gains(texture, rng)
    if kind == "blur":
        sigma = _log_uniform(rng, 1, 4)
        filling = _each(patch, lambda plane: cv2.GaussianBlur(plane, (0, 0), sigma))
    elif kind == "rough":
        filling = shading + texture * _log_uniform(rng, 1.6, 3)
    elif kind == "turned":
        filling = shading + _turned_texture(planes, patch.shape[1:], rng)
    else:
        noise = rng.standard_normal(patch.shape[1:], np.float32)
        grain = cv2.GaussianBlur(noise, (0, 0), sigmaX=_log_uniform(rng, 0.5, 6), sigmaY=_log_uniform(rng, 0.5, 6))
        strength = _log_uniform(rng, 1, 3) * texture.std() / grain.std()
        filling = shading + texture * rng.random() + grain * strength
    return filling * math.exp(rng.normal(0, 0.2)) if rng.random() < 0.5 else filling


def _gains(texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A factor for each channel. Flaws are more often dark than bright, as holes and dirt are."""
    strength = _log_uniform(rng, float(np.clip(_VISIBLE * texture.std(), *_FAINTEST)), _STRONGEST)
    logarithms = np.full(len(texture), strength if rng.random() < 0.35 else -strength)
    if len(texture) > 1 and rng.random() < 0.5:
        tint = rng.standard_normal(len(texture))
        tint -= tint.mean()
        logarithms = logarithms * rng.random() + tint / np.abs(tint).max() * _log_uniform(rng, 0.1, 0.6)
    return np.exp(logarithms)[:, None, None].astype(np.float32)


def _turned_texture(planes: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The texture of another place, at another angle and size."""
    pivot = (rng.uniform(0, planes.shape[2]), rng.uniform(0, planes.shape[1]))
    turn = cv2.getRotationMatrix2D(pivot, rng.uniform(20, 160), _log_uniform(rng, 0.5, 2))
    turned = _each(planes, lambda plane: cv2.warpAffine(plane, turn, shape[::-1], borderMode=cv2.BORDER_REFLECT))
    return turned - _each(turned, lambda plane: cv2.blur(plane, _SHADING))


def _each(planes: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.stack([change(plane) for plane in planes])


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
