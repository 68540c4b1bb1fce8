"""Colour: the spread of chroma, how it varies with local shape, and the colours of fine detail."""

from math import copysign, sqrt

import numpy as np

from texturekit._jit import kernel
from texturekit.features import covariance, shape
from texturekit.features.scalespace import STEPS, Tile, blurred, derivatives, f32
from texturekit.features.scratch import scratch

_OPPONENTS = ("redness", "yellowness")
_OWN = (
    *_OPPONENTS,
    "saturation",
    "hue_cos",
    "hue_sin",
    *(f"{axis}_{kind}{step}" for kind in ("slope", "spot") for axis in _OPPONENTS for step in STEPS[:2]),
)
_BORROWED = ("grey", "slope1", "valley1", "ridge1")
_BORROWED_ROWS = np.array([shape.RESPONSES.index(name) for name in _BORROWED])
_JOINT_COLUMNS = covariance.columns((*_OWN, *_BORROWED))
_WITH_COLOUR = np.flatnonzero([name.startswith(_OWN) for name in _JOINT_COLUMNS])

_DETAIL_SCALES = 3
_DETAIL_COLUMNS = covariance.columns(("red", "green", "blue"))[-6:]

BANDS = (0, 4, 20, 80, 96, 100)  # percentiles; the mean between two is a quantile that never jumps
_BINS = 2048

COLUMNS = (
    *(f"colour_{_JOINT_COLUMNS[i]}" for i in _WITH_COLOUR),
    *(f"detail_colour_step{step}_{name}" for step in STEPS[:_DETAIL_SCALES] for name in _DETAIL_COLUMNS),
    *(
        f"chroma_colour_{axis}_{BANDS[i]}to{BANDS[i + 1]}"
        for axis in _OPPONENTS
        for i in range(len(BANDS) - 1)
    ),
)


def measure(tile: Tile, jets: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """`jets` and `responses` are those of the grey plane. A grey tile gives zeros."""
    if not tile.picture.colour:
        return np.zeros(len(COLUMNS))
    size = tile.weights.size
    joint = scratch("joint", len(_OWN) + len(_BORROWED), size)
    opponents = scratch("opponents", 2, *tile.picture.shape)
    rgb = tile.picture.pixels.astype(np.float64, copy=False).ravel()
    _split(rgb, 1 / tile.brightness, opponents.reshape(2, size), joint)
    redness, yellowness = (
        derivatives(blurred(plane, _DETAIL_SCALES, "opponent levels"), name)
        for name, plane in zip(_OPPONENTS, opponents, strict=True)
    )
    detail = scratch("detail", _DETAIL_SCALES, 3, size)
    _respond(jets, tile.contrast, redness, yellowness, joint, detail)
    responses.take(_BORROWED_ROWS, axis=0, out=joint[len(_OWN) :], mode="clip")
    bands = np.zeros(2 * (len(BANDS) - 1))
    _band_means(joint, tile.weights, np.zeros((2, _BINS + 1, 2)), bands)
    together = covariance.describe(joint[None], tile.weights)[0].take(_WITH_COLOUR)
    return np.concatenate((together, covariance.describe(detail, tile.weights)[:, -6:].ravel(), bands))


@kernel
def _split(rgb: np.ndarray, gain: float, opponents: np.ndarray, joint: np.ndarray) -> None:
    """Opponent colours, and their ratios to each pixel's brightness, which shading leaves alone."""
    for i in range(joint.shape[1]):
        red, green, blue = f32(rgb[3 * i] * gain), f32(rgb[3 * i + 1] * gain), f32(rgb[3 * i + 2] * gain)
        redness, yellowness = red - green, f32(0.5) * (red + green) - blue
        opponents[0, i], opponents[1, i] = redness, yellowness
        inverse = f32(3) / (abs(red) + abs(green) + abs(blue) + f32(0.05))
        redness, yellowness = redness * inverse, yellowness * inverse
        saturation = sqrt(redness * redness + yellowness * yellowness)
        joint[0, i], joint[1, i], joint[2, i] = redness, yellowness, sqrt(saturation)
        inverse = f32(1) / (saturation + f32(0.02))  # the hue of a near grey is noise
        joint[3, i], joint[4, i] = redness * inverse, yellowness * inverse


@kernel
def _respond(
    jets: np.ndarray,
    contrast: float,
    redness: np.ndarray,
    yellowness: np.ndarray,
    joint: np.ndarray,
    detail: np.ndarray,
) -> None:
    for row in range(4):
        axis, k = redness if row < 2 else yellowness, row & 1
        for i in range(joint.shape[1]):
            dx, dy, spot = axis[k, 0, i], axis[k, 1, i], axis[k, 2, i]
            joint[5 + row, i] = sqrt(sqrt(dx * dx + dy * dy))
            joint[9 + row, i] = copysign(sqrt(abs(spot)), spot)
    # The Laplacian is linear, so those of the three channels follow from luma's and the opponents'.
    for k in range(_DETAIL_SCALES):
        for i in range(joint.shape[1]):
            u, v = redness[k, 2, i], yellowness[k, 2, i]
            green = f32(contrast) * jets[k, 2, i] - f32(0.299 + 0.114 / 2) * u + f32(0.114) * v
            detail[k, 0, i], detail[k, 1, i], detail[k, 2, i] = green + u, green, green + f32(0.5) * u - v


@kernel
def _band_means(joint: np.ndarray, weights: np.ndarray, bins: np.ndarray, out: np.ndarray) -> None:
    """Chroma lies between −3 and 3. Each bin holds its pixels' weight and their weighted sum."""
    for i in range(weights.size):
        for axis in range(2):
            slot = np.uint32(joint[axis, i] * f32(_BINS / 6) + f32(_BINS / 2 + 0.5))
            bins[axis, slot, 0] += weights[i]
            bins[axis, slot, 1] += weights[i] * joint[axis, i]
    for axis in range(2):
        passed = 0.0
        for j in range(_BINS + 1):
            weight = bins[axis, j, 0]
            if weight > 0:
                for band in range(len(BANDS) - 1):
                    low, high = BANDS[band] / 100, BANDS[band + 1] / 100
                    overlap = (high if high < passed + weight else passed + weight) - (
                        low if low > passed else passed
                    )
                    if overlap > 0:
                        out[(len(BANDS) - 1) * axis + band] += (
                            overlap / (high - low) * bins[axis, j, 1] / weight
                        )
                passed += weight
