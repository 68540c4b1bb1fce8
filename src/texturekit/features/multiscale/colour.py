"""Colour: the spread of chroma, how it varies with local shape, and the colours of fine detail."""

from math import copysign, sqrt

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale import covariance, shape
from texturekit.features.multiscale.scalespace import JET_STEPS, ScaleSpace, blurred, derivatives, f32
from texturekit.features.multiscale.scratch import scratch

_OPPONENTS = ("redness", "yellowness")
_OWN = (
    *_OPPONENTS,
    "saturation",
    "hue_cos",
    "hue_sin",
    *(f"{axis}_{kind}{step}" for kind in ("slope", "spot") for axis in _OPPONENTS for step in JET_STEPS[:2]),
)
_BORROWED = ("grey", "slope1", "valley1", "ridge1")
_BORROWED_ROWS = [shape.RESPONSES.index(name) for name in _BORROWED]
_JOINT_COLUMNS = covariance.columns((*_OWN, *_BORROWED))
_KEPT = np.flatnonzero([name.startswith(_OWN) and not name.endswith(("skew", "kurtosis")) for name in _JOINT_COLUMNS])

_DETAIL_COLUMNS = covariance.columns(("red", "green", "blue"))[-6:]

BANDS = (0, 4, 20, 80, 96, 100)  # percentiles; the mean between two is a quantile that never jumps
_BINS = 2048

COLUMNS = (
    *(f"colour_{_JOINT_COLUMNS[i]}" for i in _KEPT),
    *(f"detail_colour_step{step}_{name}" for step in JET_STEPS for name in _DETAIL_COLUMNS),
    *(f"chroma_colour_{axis}_{BANDS[i]}to{BANDS[i + 1]}" for axis in _OPPONENTS for i in range(len(BANDS) - 1)),
)


def measure(space: ScaleSpace, jets: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """`jets` and `responses` are those of the grey planes. Grey tiles give zeros."""
    n_tiles, size = space.weights.shape
    if space.pixels.ndim == 3:
        return np.zeros((n_tiles, len(COLUMNS)))
    joint = scratch("joint", n_tiles, len(_OWN) + len(_BORROWED), size)
    opponents = scratch("opponents", 2 * n_tiles, *space.pixels.shape[1:3])
    _split(space.pixels.reshape(n_tiles, -1), space.brightness, opponents.reshape(n_tiles, 2, size), joint)
    opponent_jets = derivatives(blurred(opponents, len(JET_STEPS), "opponent levels"), "opponent jets")
    detail = scratch("detail", n_tiles * len(JET_STEPS), 3, size)
    _respond(jets, space.contrast, opponent_jets, joint, detail)
    for row, borrowed in enumerate(_BORROWED_ROWS, len(_OWN)):
        joint[:, row] = responses[:, borrowed]
    bands = np.zeros((n_tiles, 2, len(BANDS) - 1))
    _band_means(joint, space.weights, np.zeros((_BINS + 1, 2)), bands)
    together = covariance.describe(joint, space.weights)[:, _KEPT]
    fine = covariance.describe(detail, space.weights.repeat(len(JET_STEPS), axis=0))[:, -len(_DETAIL_COLUMNS) :]
    return np.concatenate((together, fine.reshape(n_tiles, -1), bands.reshape(n_tiles, -1)), axis=1)


@kernel
def _split(rgb: np.ndarray, brightness: np.ndarray, opponents: np.ndarray, joint: np.ndarray) -> None:
    """Opponent colours, and their ratios to each pixel's brightness, which shading leaves alone."""
    for t in range(len(rgb)):
        for i in range(joint.shape[2]):
            r, g, b = rgb[t, unsigned(3 * i)], rgb[t, unsigned(3 * i + 1)], rgb[t, unsigned(3 * i + 2)]
            # Signed channels can cancel in the grey, and leave a brightness of next to nothing.
            size = (abs(r) + abs(g) + abs(b)) * 1e-5
            gain = 1 / (brightness[t] if brightness[t] > size else size)
            red, green, blue = f32(r * gain), f32(g * gain), f32(b * gain)
            redness, yellowness = red - green, f32(0.5) * (red + green) - blue
            opponents[t, 0, i], opponents[t, 1, i] = redness, yellowness
            inverse = f32(3) / (abs(red) + abs(green) + abs(blue) + f32(0.05))
            redness, yellowness = redness * inverse, yellowness * inverse
            saturation = sqrt(redness * redness + yellowness * yellowness)
            joint[t, 0, i], joint[t, 1, i], joint[t, 2, i] = redness, yellowness, sqrt(saturation)
            inverse = f32(1) / (saturation + f32(0.02))  # the hue of a near grey is noise
            joint[t, 3, i], joint[t, 4, i] = redness * inverse, yellowness * inverse


@kernel
def _respond(
    jets: np.ndarray, contrast: np.ndarray, opponent_jets: np.ndarray, joint: np.ndarray, detail: np.ndarray
) -> None:
    n_tiles, scales, _, size = jets.shape
    for t in range(n_tiles):
        for row in range(4):
            jet = opponent_jets[2 * t + (row >> 1), row & 1]
            for i in range(size):
                dx, dy, spot = jet[0, i], jet[1, i], jet[2, i]
                joint[t, 5 + row, i] = sqrt(sqrt(dx * dx + dy * dy))
                joint[t, 9 + row, i] = copysign(sqrt(abs(spot)), spot)
        # The Laplacian is linear, so those of the three channels follow from luma's and the opponents'.
        gain = f32(contrast[t])
        for k in range(scales):
            out = detail[t * scales + k]
            for i in range(size):
                u, v = opponent_jets[2 * t, k, 2, i], opponent_jets[2 * t + 1, k, 2, i]
                green = gain * jets[t, k, 2, i] - f32(0.299 + 0.114 / 2) * u + f32(0.114) * v
                out[0, i], out[1, i], out[2, i] = green + u, green, green + f32(0.5) * u - v


@kernel
def _band_means(joint: np.ndarray, weights: np.ndarray, bins: np.ndarray, out: np.ndarray) -> None:
    """Chroma lies between −3 and 3. Each bin holds its pixels' weight and their weighted sum."""
    for job in range(2 * len(joint)):
        t, axis = job >> 1, job & 1
        for i in range(weights.shape[1]):
            value = joint[t, axis, i]
            slot = np.uint32(value * f32(_BINS / 6) + f32(_BINS / 2 + 0.5))
            slot = slot if slot < _BINS else np.uint32(_BINS)  # no value may write out of bounds
            bins[slot, 0] += weights[t, i]
            bins[slot, 1] += weights[t, i] * value
        below = 0.0
        for j in range(_BINS + 1):
            if bins[j, 0] > 0:
                above, mean = below + bins[j, 0], bins[j, 1] / bins[j, 0]
                for band in range(out.shape[2]):
                    low, high = BANDS[band] / 100, BANDS[band + 1] / 100
                    overlap = (high if high < above else above) - (low if low > below else below)
                    if overlap > 0:
                        out[t, axis, band] += overlap / (high - low) * mean
                below, bins[j, 0], bins[j, 1] = above, 0, 0
