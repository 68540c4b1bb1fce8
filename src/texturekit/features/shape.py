"""Local shape: how slopes and curvatures, none of which a rotation changes, vary together over scales."""

from math import copysign, sqrt

import numpy as np

from texturekit._jit import kernel
from texturekit.features import covariance
from texturekit.features.scalespace import FLAT, MARGIN, STEPS, Tile, at, f32
from texturekit.features.scratch import scratch

SCALES = 3
_KINDS = ("slope", "valley", "ridge", "bend", "spot")
RESPONSES = ("grey", *(f"{kind}{step}" for kind in _KINDS for step in STEPS[:SCALES]))
COLUMNS = covariance.columns(RESPONSES)

_FAINT = 0.003  # keeps faint texture on a large offset above the covariance's floor


def respond(tile: Tile, jets: np.ndarray) -> np.ndarray:
    """The planes named in `RESPONSES`, flattened. They grow with the root of the contrast."""
    out = scratch("responses", len(RESPONSES), tile.weights.size)
    _respond(tile.levels, jets, sqrt(tile.contrast + _FAINT), out)
    return out


def measure(tile: Tile, responses: np.ndarray) -> np.ndarray:
    return covariance.describe(responses[None], tile.weights)[0]


@kernel
def _respond(levels: np.ndarray, jets: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Square roots tame the long tails, which would otherwise let a few edges set the covariance."""
    width, gain = levels.shape[2] - 2 * MARGIN, f32(scale)
    for y in range(levels.shape[1] - 2 * MARGIN):
        for x in range(width):
            out[0, at(y * width + x)] = gain * levels[0, y + MARGIN, at(x + MARGIN)]
    for k in range(SCALES):
        for i in range(jets.shape[2]):
            dx, dy, spot = jets[k, 0, i], jets[k, 1, i], jets[k, 2, i]
            plus, cross = jets[k, 3, i], jets[k, 4, i]
            steepness, saddle = dx * dx + dy * dy, sqrt(plus * plus + cross * cross)
            bend = (plus * (dx * dx - dy * dy) + cross * f32(2) * dx * dy) / (steepness + FLAT)
            out[1 + k, i] = gain * sqrt(sqrt(steepness))
            out[1 + k + SCALES, i] = gain * copysign(sqrt(abs(spot + saddle)), spot + saddle)
            out[1 + k + 2 * SCALES, i] = gain * copysign(sqrt(abs(spot - saddle)), spot - saddle)
            out[1 + k + 3 * SCALES, i] = gain * copysign(sqrt(abs(bend)), bend)
            out[1 + k + 4 * SCALES, i] = gain * sqrt(abs(spot))
