"""Colour: the spread of chroma, how it varies with local shape, and the colours of fine detail."""

from math import copysign, sqrt

import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale import covariance, shape
from texturekit.features.multiscale.quantiles import RANGES, quantile_means
from texturekit.features.multiscale.scalespace import DERIVATIVE_STEPS, ScaleSpace, blurred, differentiated, f32
from texturekit.features.multiscale.workspace import Workspace

_OPPONENTS = ("redness", "yellowness")
_RESPONSES = {
    "redness": "redness",
    "yellowness": "yellowness",
    "saturation": "saturation",
    "hue_cos": "the hue's lean to red",
    "hue_sin": "the hue's lean to yellow",
    **{
        f"{axis}_{kind}{step}": f"the strength of {things} in {axis} at {step} px"
        for kind, things in (("slope", "edges"), ("spot", "spots"))
        for axis in _OPPONENTS
        for step in DERIVATIVE_STEPS[:2]
    },
}
_FIRST_SLOPE = list(_RESPONSES).index("redness_slope1")
_FIRST_SPOT = list(_RESPONSES).index("redness_spot1")

# Colour is also related to these responses of grey.
_GREY_RESPONSES = {name: shape.RESPONSES[name] for name in ("grey", "slope1", "valley1", "ridge1")}
_GREY_ROWS = [list(shape.RESPONSES).index(name) for name in _GREY_RESPONSES]
_JOINT_COLUMNS = covariance.columns(_RESPONSES | _GREY_RESPONSES)
_IS_KEPT = [name.startswith(tuple(_RESPONSES)) and not name.endswith(("skew", "kurtosis")) for name in _JOINT_COLUMNS]
_KEPT = np.flatnonzero(_IS_KEPT)

_DETAIL_COLUMNS = covariance.pair_columns({name: f"{name} detail" for name in ("red", "green", "blue")})

COLUMNS = {
    **{
        f"colour_{name}": meaning
        for (name, meaning), kept in zip(_JOINT_COLUMNS.items(), _IS_KEPT, strict=True)
        if kept
    },
    **{
        f"detail_colour_step{step}_{name}": f"{meaning}, at {step} px"
        for step in DERIVATIVE_STEPS
        for name, meaning in _DETAIL_COLUMNS.items()
    },
    **{
        f"chroma_colour_{axis}_{name}": f"the mean of {axis} {where}"
        for axis in _OPPONENTS
        for name, where in RANGES.items()
    },
}

_MOST_CHROMA = 3  # that of a pure red
_DARK = f32(0.05)  # in units of the tile's brightness; the chroma of a darker pixel is noise, and fades to 0
_DULL = f32(0.02)  # the hue of a pixel less saturated than this is noise, and fades to 0
_LEAST_BRIGHTNESS = 1e-5  # of a pixel's own channels, which can cancel in the grey if they are signed


def measure(space: ScaleSpace, derivatives: np.ndarray, responses: np.ndarray, workspace: Workspace) -> np.ndarray:
    """`derivatives` and `responses` are those of the grey planes. Grey tiles give zeros."""
    n_tiles, size = space.weights.shape
    if space.pixels.ndim == 3:
        return np.zeros((n_tiles, len(COLUMNS)))
    n_scales = len(DERIVATIVE_STEPS)
    joint = workspace.array(n_tiles, len(_RESPONSES) + len(_GREY_RESPONSES), size)
    opponents = workspace.array(2 * n_tiles, *space.planes.shape[1:])
    detail = workspace.array(n_tiles * n_scales, 3, size)

    _chroma(space.pixels.reshape(n_tiles, -1), space.brightness, opponents.reshape(n_tiles, 2, size), joint)
    opponent_derivatives = differentiated(blurred(opponents, n_scales, workspace), workspace)
    _respond(derivatives, space.contrast, opponent_derivatives, joint, detail)
    for row, grey_row in enumerate(_GREY_ROWS, len(_RESPONSES)):
        joint[:, row] = responses[:, grey_row]

    joint_values = covariance.describe(joint, space.weights)[:, _KEPT]
    detail_values = covariance.describe(detail, space.weights.repeat(n_scales, axis=0))[:, -len(_DETAIL_COLUMNS) :]
    chroma_values = quantile_means(joint, len(_OPPONENTS), space.weights, _MOST_CHROMA)
    return np.hstack((joint_values, detail_values.reshape(n_tiles, -1), chroma_values.reshape(n_tiles, -1)))


@kernel
def _chroma(rgb: np.ndarray, brightness: np.ndarray, opponents: np.ndarray, joint: np.ndarray) -> None:
    """The opponent colours R − G and (R + G) / 2 − B, and the first five responses.

    Chroma is an opponent colour over the pixel's own brightness, so shading leaves it alone.
    """
    for tile in range(len(rgb)):
        for i in range(joint.shape[2]):
            r, g, b = rgb[tile, unsigned(3 * i)], rgb[tile, unsigned(3 * i + 1)], rgb[tile, unsigned(3 * i + 2)]
            least = (abs(r) + abs(g) + abs(b)) * _LEAST_BRIGHTNESS
            gain = 1 / (brightness[tile] if brightness[tile] > least else least)
            red, green, blue = f32(r * gain), f32(g * gain), f32(b * gain)
            redness = red - green
            yellowness = f32(0.5) * (red + green) - blue
            opponents[tile, 0, i] = redness
            opponents[tile, 1, i] = yellowness

            inverse_brightness = f32(3) / (abs(red) + abs(green) + abs(blue) + _DARK)
            redness *= inverse_brightness
            yellowness *= inverse_brightness
            saturation = sqrt(redness * redness + yellowness * yellowness)
            inverse_saturation = f32(1) / (saturation + _DULL)
            joint[tile, 0, i] = redness
            joint[tile, 1, i] = yellowness
            joint[tile, 2, i] = sqrt(saturation)
            joint[tile, 3, i] = redness * inverse_saturation
            joint[tile, 4, i] = yellowness * inverse_saturation


@kernel
def _respond(
    derivatives: np.ndarray, contrast: np.ndarray, opponents: np.ndarray, joint: np.ndarray, detail: np.ndarray
) -> None:
    """√|∇L| and the signed √(Lxx + Lyy) of the `opponents` into `joint`; each channel's Laplacian into `detail`.

    The Laplacian is linear, so those of the channels follow from luma Y, redness U and yellowness V:
    G = Y − (0.299 + 0.114 / 2) U + 0.114 V, R = G + U, B = G + U / 2 − V
    """
    n_tiles, n_scales, _, size = derivatives.shape
    for tile in range(n_tiles):
        for row in range(4):
            axis, k = divmod(row, 2)
            opponent = opponents[2 * tile + axis, k]
            for i in range(size):
                dx = opponent[0, i]
                dy = opponent[1, i]
                laplacian = opponent[2, i]
                joint[tile, _FIRST_SLOPE + row, i] = sqrt(sqrt(dx * dx + dy * dy))
                joint[tile, _FIRST_SPOT + row, i] = copysign(sqrt(abs(laplacian)), laplacian)
        gain = f32(contrast[tile])  # from standardised grey to the opponents' units
        for k in range(n_scales):
            out = detail[tile * n_scales + k]
            for i in range(size):
                luma = gain * derivatives[tile, k, 2, i]
                redness = opponents[2 * tile, k, 2, i]
                yellowness = opponents[2 * tile + 1, k, 2, i]
                green = luma - f32(0.299 + 0.114 / 2) * redness + f32(0.114) * yellowness
                out[0, i] = green + redness
                out[1, i] = green
                out[2, i] = green + f32(0.5) * redness - yellowness
