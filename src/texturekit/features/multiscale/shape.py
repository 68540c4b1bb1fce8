"""Local shape: how slopes and curvatures, none of which a rotation changes, vary together over scales."""

from math import copysign, sqrt

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale import covariance
from texturekit.features.multiscale.scalespace import (
    FLAT,
    JET_STEPS,
    MARGIN,
    ScaleSpace,
    blurred,
    derivatives,
    f32,
    shrunk,
)
from texturekit.features.multiscale.scratch import scratch

_KINDS = ("slope", "valley", "ridge", "bend", "spot")
RESPONSES = ("grey", *(f"{kind}{step}" for kind in _KINDS for step in JET_STEPS))
COLUMNS = covariance.columns(RESPONSES)[1:]  # the mean of standardised grey is 0

_FAINT = 0.003  # keeps faint texture on a large offset above the covariance's floor


def respond(levels: np.ndarray, jets: np.ndarray, contrast: np.ndarray, slot: str) -> np.ndarray:
    """For each tile, the planes named in `RESPONSES`. They grow with the root of the contrast."""
    out = scratch(slot, len(jets), len(RESPONSES), jets.shape[-1])
    _respond(levels, MARGIN, jets, FLAT, contrast, out)
    return out


def measure(space: ScaleSpace, responses: np.ndarray) -> np.ndarray:
    """The mean over the tile and a copy half an octave smaller, which changes more gently with zoom."""
    weights = shrunk(space.weights.reshape(space.planes.shape), "small weights").reshape(len(responses), -1)
    weights *= space.weights.size / weights.size
    levels = blurred(shrunk(space.planes, "small planes"), len(JET_STEPS), "small levels")
    small = respond(levels, derivatives(levels, "small jets"), space.contrast, "small responses")
    return (covariance.describe(responses, space.weights) + covariance.describe(small, weights))[:, 1:] / 2


@kernel
def _respond(
    levels: np.ndarray, margin: int, jets: np.ndarray, flat: np.float32, contrast: np.ndarray, out: np.ndarray
) -> None:
    """Square roots tame the long tails, which would otherwise let a few edges set the covariance."""
    n_tiles, scales, _, size = jets.shape
    width = levels.shape[3] - 2 * margin
    for t in range(n_tiles):
        gain = f32(sqrt(contrast[t] + _FAINT))
        for y in range(levels.shape[2] - 2 * margin):
            for x in range(width):
                out[t, 0, unsigned(y * width + x)] = gain * levels[t, 0, unsigned(y + margin), unsigned(x + margin)]
        for k in range(scales):
            for i in range(size):
                dx, dy, spot = jets[t, k, 0, i], jets[t, k, 1, i], jets[t, k, 2, i]
                plus, cross = jets[t, k, 3, i], jets[t, k, 4, i]
                steepness, saddle = dx * dx + dy * dy, sqrt(plus * plus + cross * cross)
                bend = (plus * (dx * dx - dy * dy) + cross * f32(2) * dx * dy) / (steepness + flat)
                out[t, unsigned(1 + k), i] = gain * sqrt(sqrt(steepness))
                out[t, unsigned(1 + k + scales), i] = gain * copysign(sqrt(abs(spot + saddle)), spot + saddle)
                out[t, unsigned(1 + k + 2 * scales), i] = gain * copysign(sqrt(abs(spot - saddle)), spot - saddle)
                out[t, unsigned(1 + k + 3 * scales), i] = gain * copysign(sqrt(abs(bend)), bend)
                out[t, unsigned(1 + k + 4 * scales), i] = gain * sqrt(abs(spot))
