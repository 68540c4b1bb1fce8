"""Local shape: how slopes and curvatures, none of which a rotation changes, vary together over scales."""

from math import copysign, sqrt

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale import covariance
from texturekit.features.multiscale.scalespace import (
    DERIVATIVE_STEPS,
    FLAT,
    MARGIN,
    ScaleSpace,
    blurred,
    differentiated,
    f32,
    shrunk,
)
from texturekit.features.multiscale.workspace import Workspace

_KINDS = {
    "slope": "edge strength",
    "valley": "the depth of dark lines",
    "ridge": "the curvature of bright lines",
    "bend": "the bending of edges",
    "spot": "spot strength",
}
RESPONSES = {
    "grey": "brightness",
    **{f"{kind}{step}": f"{meaning} at {step} px" for kind, meaning in _KINDS.items() for step in DERIVATIVE_STEPS},
}
COLUMNS = covariance.columns(RESPONSES)
del COLUMNS["grey_mean"]  # the mean of standardised grey is 0

_FAINT = 0.003  # keeps faint texture on a large offset above the covariance's floor


def respond(levels: np.ndarray, derivatives: np.ndarray, contrast: np.ndarray, workspace: Workspace) -> np.ndarray:
    """For each tile, the planes named in `RESPONSES`. They grow with the root of the contrast."""
    responses = workspace.array(len(derivatives), len(RESPONSES), derivatives.shape[-1])
    _respond(levels, MARGIN, derivatives, FLAT, contrast, responses)
    return responses


def measure(space: ScaleSpace, responses: np.ndarray, workspace: Workspace) -> np.ndarray:
    """The mean over the tile and a copy half an octave smaller, which changes more gently with zoom."""
    small_weights = shrunk(space.weights.reshape(space.planes.shape), workspace).reshape(len(responses), -1)
    small_weights *= space.weights.size / small_weights.size
    small_levels = blurred(shrunk(space.planes, workspace), len(DERIVATIVE_STEPS), workspace)
    small_responses = respond(small_levels, differentiated(small_levels, workspace), space.contrast, workspace)
    total = covariance.describe(responses, space.weights) + covariance.describe(small_responses, small_weights)
    return total[:, 1:] / 2


@kernel
def _respond(
    levels: np.ndarray, margin: int, derivatives: np.ndarray, flat: np.float32, contrast: np.ndarray, out: np.ndarray
) -> None:
    """With the Hessian's eigenvalues λ₁ ≥ λ₂, and the curvatures Lww along the gradient and Lvv across it:

    slope = |∇L|, valley = 2 λ₁, ridge = 2 λ₂, bend = Lww − Lvv, spot = |λ₁ + λ₂|

    Each gets a signed square root. That tames the long tails, which would let a few edges set the covariance.
    """
    n_tiles, n_scales, _, size = derivatives.shape
    height = levels.shape[2] - 2 * margin
    width = levels.shape[3] - 2 * margin
    for tile in range(n_tiles):
        gain = f32(sqrt(contrast[tile] + _FAINT))
        for y in range(height):
            for x in range(width):
                grey = levels[tile, 0, unsigned(y + margin), unsigned(x + margin)]
                out[tile, 0, unsigned(y * width + x)] = gain * grey
        for k in range(n_scales):
            for i in range(size):
                dx = derivatives[tile, k, 0, i]
                dy = derivatives[tile, k, 1, i]
                laplacian = derivatives[tile, k, 2, i]
                plus = derivatives[tile, k, 3, i]  # a saddle along the axes
                cross = derivatives[tile, k, 4, i]  # a saddle along the diagonals
                slope_squared = dx * dx + dy * dy
                saddle = sqrt(plus * plus + cross * cross)
                valley = laplacian + saddle
                ridge = laplacian - saddle
                bend = (plus * (dx * dx - dy * dy) + cross * f32(2) * dx * dy) / (slope_squared + flat)
                out[tile, unsigned(1 + k), i] = gain * sqrt(sqrt(slope_squared))
                out[tile, unsigned(1 + k + n_scales), i] = gain * copysign(sqrt(abs(valley)), valley)
                out[tile, unsigned(1 + k + 2 * n_scales), i] = gain * copysign(sqrt(abs(ridge)), ridge)
                out[tile, unsigned(1 + k + 3 * n_scales), i] = gain * copysign(sqrt(abs(bend)), bend)
                out[tile, unsigned(1 + k + 4 * n_scales), i] = gain * sqrt(abs(laplacian))
