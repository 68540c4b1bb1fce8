"""Local shape: how slopes and curvatures, none of which a rotation changes, vary together over scales."""

from math import copysign

import numpy as np

from texturekit._jit import kernel
from texturekit.features import covariance
from texturekit.features.scalespace import MARGIN, STEPS, Tile, at, f32

_KINDS = ("slope", "valley", "ridge", "bend", "spot")
RESPONSES = ("grey", *(f"{kind}{step}" for kind in _KINDS for step in STEPS))
COLUMNS = covariance.columns(RESPONSES)


def responses(tile: Tile, jets: np.ndarray) -> np.ndarray:
    out = np.empty((len(RESPONSES), tile.weights.size), f32)
    _respond(tile.levels, jets, out)
    return out


@kernel
def _respond(levels: np.ndarray, jets: np.ndarray, out: np.ndarray) -> None:
    """Square roots tame the long tails, which would otherwise let a few edges set the covariance."""
    width, scales = levels.shape[2] - 2 * MARGIN, len(STEPS)
    for y in range(levels.shape[1] - 2 * MARGIN):
        for x in range(width):
            out[0, at(y * width + x)] = levels[0, y + MARGIN, at(x + MARGIN)]
    for k in range(scales):
        for i in range(jets.shape[2]):
            dx, dy, spot = jets[k, 0, i], jets[k, 1, i], jets[k, 2, i]
            plus, cross = jets[k, 3, i], jets[k, 4, i]
            steepness, saddle = dx * dx + dy * dy, np.sqrt(plus * plus + cross * cross)
            bend = (plus * (dx * dx - dy * dy) + cross * f32(2) * dx * dy) / (steepness + f32(1e-6))
            out[1 + k, i] = np.sqrt(np.sqrt(steepness))
            out[1 + k + scales, i] = copysign(np.sqrt(abs(spot + saddle)), spot + saddle)
            out[1 + k + 2 * scales, i] = copysign(np.sqrt(abs(spot - saddle)), spot - saddle)
            out[1 + k + 3 * scales, i] = copysign(np.sqrt(abs(bend)), bend)
            out[1 + k + 4 * scales, i] = np.sqrt(abs(spot))
