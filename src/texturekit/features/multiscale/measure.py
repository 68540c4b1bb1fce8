"""The `multiscale` features of grey and RGB images: local shape, binary patterns, orientation and colour.

Shape and colour are covariance descriptors (see `pooling`) of derivatives in a scale space. A column's name starts
with `ms_` and its part.
"""

from collections.abc import Sequence
from math import ceil, copysign, sqrt

import numpy as np

from texturekit._core.jit import lean_kernel, unsigned
from texturekit.features.multiscale import lbp
from texturekit.features.multiscale.pooling import (
    RANGES,
    covariance_columns,
    covariance_descriptor,
    pair_columns,
    quantile_means,
)
from texturekit.features.multiscale.scalespace import (
    DERIVATIVE_STEPS,
    FLAT,
    MARGIN,
    ScaleSpace,
    blurred,
    differentiated,
    f32,
    scale_space,
    shrunk,
)
from texturekit.features.multiscale.tiling import Stack, Workspace, mean_over_tiles
from texturekit.image.image import Image

# Local shape
_SHAPE_KINDS = {
    "slope": "edge strength",
    "valley": "the depth of dark lines",
    "ridge": "the curvature of bright lines",
    "bend": "the bending of edges",
    "spot": "spot strength",
}
_SHAPE_RESPONSES = {
    "grey": "brightness",
    **{
        f"{kind}{step}": f"{meaning} at {step} px"
        for kind, meaning in _SHAPE_KINDS.items()
        for step in DERIVATIVE_STEPS
    },
}
_SHAPE_COLUMNS = covariance_columns(_SHAPE_RESPONSES)
del _SHAPE_COLUMNS["grey_mean"]  # the mean of standardised grey is 0

_FAINT = 0.003  # keeps faint texture on a large offset above the covariance's floor


def _shape_responses(
    levels: np.ndarray, derivatives: np.ndarray, contrast: np.ndarray, workspace: Workspace
) -> np.ndarray:
    """Return each tile's planes of `_SHAPE_RESPONSES`. They grow with the root of the contrast."""
    responses = workspace.array(len(derivatives), len(_SHAPE_RESPONSES), derivatives.shape[-1])
    _fill_shape_responses(levels, MARGIN, derivatives, FLAT, contrast, responses)
    return responses


def _describe_shape(space: ScaleSpace, responses: np.ndarray, workspace: Workspace) -> np.ndarray:
    """Describe how slopes and curvatures, none of which a rotation changes, vary together over scales.

    This is the mean over the tile and a copy half an octave smaller, so that it changes more gently with zoom.
    """
    small_weights = shrunk(space.weights.reshape(space.planes.shape), workspace).reshape(len(responses), -1)
    small_weights *= space.weights.size / small_weights.size
    small_levels = blurred(shrunk(space.planes, workspace), len(DERIVATIVE_STEPS), workspace)
    small_responses = _shape_responses(small_levels, differentiated(small_levels, workspace), space.contrast, workspace)
    total = covariance_descriptor(responses, space.weights) + covariance_descriptor(small_responses, small_weights)
    return total[:, 1:] / 2


@lean_kernel
def _fill_shape_responses(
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


# Orientation
_CELL = 4  # pixels; windows are squares of cells
_WINDOWS = (4, 8, 16, 32, 64)
_WIDEST_SPREAD = 16  # a small tile holds too few wider windows to show how they differ
_LEAST_AREA = 1e-9  # below this share of a tile, a table's rounding would pass for pixels

_COHERENCES = {
    "parallel": "how parallel the edges of {step} px are within {window} px",
    "parallel_spread": "how much places of {window} px differ in how parallel their edges of {step} px are",
    "square": "how parallel or square the edges of {step} px are within {window} px",
}
_POOLED = [
    (step, window, name)
    for step in DERIVATIVE_STEPS
    for window in _WINDOWS
    if window >= _CELL * step
    for name in _COHERENCES
]
_ORIENTATION_KEPT = np.flatnonzero(
    [window <= _WIDEST_SPREAD or name != "parallel_spread" for _, window, name in _POOLED]
)
_ORIENTATION_COLUMNS = {
    f"step{step}_window{window}_{name}": _COHERENCES[name].format(step=step, window=window)
    for step, window, name in (_POOLED[position] for position in _ORIENTATION_KEPT)
}

_AREA, _SLOPE, _COS2, _SIN2, _COS4, _SIN4 = range(6)
_N_SUMS = 6


def _describe_orientation(space: ScaleSpace, derivatives: np.ndarray) -> np.ndarray:
    """Describe the coherence of the gradients' directions, within square windows of several sizes.

    `parallel` is 1 where a window's edges share one direction; `square` also admits right angles.
    """
    n_tiles, height, width = space.planes.shape
    n_rows = ceil(height / _CELL)
    n_columns = ceil(width / _CELL)
    tables = np.zeros((n_tiles, len(DERIVATIVE_STEPS), _N_SUMS, n_rows + 1, n_columns + 1))
    _tabulate_gradients(
        derivatives, FLAT, space.weights, height, width, np.zeros((_N_SUMS, _CELL * n_columns), f32), tables
    )
    out = np.empty((n_tiles, len(_POOLED)))
    _pool_windows(tables, np.empty(_N_SUMS), out.reshape(-1))
    return out[:, _ORIENTATION_KEPT]


@lean_kernel
def _tabulate_gradients(
    derivatives: np.ndarray,
    flat: np.float32,
    weights: np.ndarray,
    height: int,
    width: int,
    column_sums: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Fill summed-area tables of 1, |∇L|, |∇L| e^(2iθ) and |∇L| e^(4iθ), where θ is the gradient's angle."""
    for tile in range(len(derivatives)):
        for k in range(derivatives.shape[1]):
            table = tables[tile, k]
            row = 0
            for y in range(height):
                for x in range(width):
                    i = unsigned(y * width + x)
                    dx = derivatives[tile, k, 0, i]
                    dy = derivatives[tile, k, 1, i]
                    weight = weights[tile, i]
                    slope_squared = dx * dx + dy * dy + flat
                    slope = weight * sqrt(slope_squared)
                    inverse = f32(1) / slope_squared
                    cos = (dx * dx - dy * dy) * inverse
                    sin = f32(2) * dx * dy * inverse
                    column_sums[_AREA, x] += weight
                    column_sums[_SLOPE, x] += slope
                    column_sums[_COS2, x] += slope * cos
                    column_sums[_SIN2, x] += slope * sin
                    column_sums[_COS4, x] += slope * (cos * cos - sin * sin)
                    column_sums[_SIN4, x] += slope * f32(2) * cos * sin
                if y + 1 < _CELL * (row + 1) and y + 1 < height:
                    continue
                # This row of cells is complete.
                for j in range(_N_SUMS):
                    running = 0.0
                    for column in range(table.shape[2] - 1):
                        cell = 0.0
                        for x in range(_CELL):
                            cell += column_sums[j, unsigned(_CELL * column + x)]
                            column_sums[j, unsigned(_CELL * column + x)] = 0
                        running += cell
                        above = table[j, unsigned(row), unsigned(column + 1)]
                        table[j, unsigned(row + 1), unsigned(column + 1)] = above + running
                row += 1


@lean_kernel
def _pool_windows(tables: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """In each window, parallel = |Σ |∇L| e^(2iθ)| / Σ |∇L|, and square is the same with 4θ.

    Windows overlap by half, and count by their valid area.
    """
    n_tiles, n_scales = tables.shape[0], tables.shape[1]
    n_rows = tables.shape[3] - 1
    n_columns = tables.shape[4] - 1
    position = 0
    for job in range(n_tiles * n_scales):
        tile, k = divmod(job, n_scales)
        table = tables[tile, k]
        for octave in range(k, len(_WINDOWS)):
            cells = 1 << octave
            tall = cells if cells < n_rows else n_rows
            wide = cells if cells < n_columns else n_columns
            stride = (cells + 1) >> 1
            total_area = total_parallel = total_parallel_squared = total_square = 0.0
            # The last window of a row or column ends at the border, so that none of the tile is left out.
            for y in range(tall, n_rows + stride, stride):
                last_row = y if y < n_rows else n_rows
                top, bottom = unsigned(last_row - tall), unsigned(last_row)
                for x in range(wide, n_columns + stride, stride):
                    last_column = x if x < n_columns else n_columns
                    left, right = unsigned(last_column - wide), unsigned(last_column)
                    for j in range(_N_SUMS):
                        up_to_right = table[j, bottom, right] - table[j, top, right]
                        sums[j] = up_to_right - table[j, bottom, left] + table[j, top, left]
                    area = sums[_AREA]
                    if area > _LEAST_AREA:
                        inverse = 1 / sums[_SLOPE]
                        parallel = sqrt(sums[_COS2] * sums[_COS2] + sums[_SIN2] * sums[_SIN2]) * inverse
                        total_area += area
                        total_parallel += area * parallel
                        total_parallel_squared += area * parallel * parallel
                        total_square += area * sqrt(sums[_COS4] * sums[_COS4] + sums[_SIN4] * sums[_SIN4]) * inverse
            mean = total_parallel / total_area
            out[position] = mean
            out[position + 1] = sqrt(abs(total_parallel_squared / total_area - mean * mean))
            out[position + 2] = total_square / total_area
            position += 3


# Colour
_OPPONENTS = ("redness", "yellowness")
_COLOUR_RESPONSES = {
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
_FIRST_SLOPE = list(_COLOUR_RESPONSES).index("redness_slope1")
_FIRST_SPOT = list(_COLOUR_RESPONSES).index("redness_spot1")

# Colour is also related to these responses of grey.
_GREY_RESPONSES = {name: _SHAPE_RESPONSES[name] for name in ("grey", "slope1", "valley1", "ridge1")}
_GREY_ROWS = [list(_SHAPE_RESPONSES).index(name) for name in _GREY_RESPONSES]
_JOINT_COLUMNS = covariance_columns(_COLOUR_RESPONSES | _GREY_RESPONSES)
_IS_KEPT = [
    name.startswith(tuple(_COLOUR_RESPONSES)) and not name.endswith(("skew", "kurtosis")) for name in _JOINT_COLUMNS
]
_JOINT_KEPT = np.flatnonzero(_IS_KEPT)

_DETAIL_COLUMNS = pair_columns({name: f"{name} detail" for name in ("red", "green", "blue")})

_COLOUR_COLUMNS = {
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


def _describe_colour(
    space: ScaleSpace, derivatives: np.ndarray, responses: np.ndarray, workspace: Workspace
) -> np.ndarray:
    """Describe the spread of chroma, how it varies with local shape, and the colours of fine detail.

    `derivatives` and `responses` are those of the grey planes. Grey tiles give zeros.
    """
    n_tiles, size = space.weights.shape
    if space.pixels.ndim == 3:
        return np.zeros((n_tiles, len(_COLOUR_COLUMNS)))
    n_scales = len(DERIVATIVE_STEPS)
    joint = workspace.array(n_tiles, len(_COLOUR_RESPONSES) + len(_GREY_RESPONSES), size)
    opponents = workspace.array(2 * n_tiles, *space.planes.shape[1:])
    detail = workspace.array(n_tiles * n_scales, 3, size)

    _chroma(space.pixels.reshape(n_tiles, -1), space.brightness, opponents.reshape(n_tiles, 2, size), joint)
    opponent_derivatives = differentiated(blurred(opponents, n_scales, workspace), workspace)
    _fill_colour_responses(derivatives, space.contrast, opponent_derivatives, joint, detail)
    for row, grey_row in enumerate(_GREY_ROWS, len(_COLOUR_RESPONSES)):
        joint[:, row] = responses[:, grey_row]

    joint_values = covariance_descriptor(joint, space.weights)[:, _JOINT_KEPT]
    detail_values = covariance_descriptor(detail, space.weights.repeat(n_scales, axis=0))[:, -len(_DETAIL_COLUMNS) :]
    chroma_values = quantile_means(joint, len(_OPPONENTS), space.weights, _MOST_CHROMA)
    return np.hstack((joint_values, detail_values.reshape(n_tiles, -1), chroma_values.reshape(n_tiles, -1)))


@lean_kernel
def _chroma(rgb: np.ndarray, brightness: np.ndarray, opponents: np.ndarray, joint: np.ndarray) -> None:
    """Fill in the opponent colours R − G and (R + G) / 2 − B, and the first five responses.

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


@lean_kernel
def _fill_colour_responses(
    derivatives: np.ndarray, contrast: np.ndarray, opponents: np.ndarray, joint: np.ndarray, detail: np.ndarray
) -> None:
    """Put √|∇L| and the signed √(Lxx + Lyy) of the `opponents` in `joint`, and channels' Laplacians in `detail`.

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


# All the parts together
_PARTS = (
    ("ms_shape_", _SHAPE_COLUMNS),
    ("ms_", lbp.COLUMNS),
    ("ms_orientation_", _ORIENTATION_COLUMNS),
    ("ms_", _COLOUR_COLUMNS),
)
MEANINGS = {prefix + name: meaning for prefix, columns in _PARTS for name, meaning in columns.items()}
COLUMNS = tuple(MEANINGS)


def measure(images: Sequence[Image]) -> np.ndarray:
    """Return a row of `COLUMNS` for each image. Those with `colour` in their name are 0 for a grey one."""
    return mean_over_tiles(images, _measure_stack, len(COLUMNS))


def _measure_stack(stack: Stack, workspace: Workspace) -> np.ndarray:
    space = scale_space(stack, workspace)
    derivatives = differentiated(space.levels, workspace)
    responses = _shape_responses(space.levels, derivatives, space.contrast, workspace)
    parts = (
        _describe_shape(space, responses, workspace),
        lbp.patterns(space, workspace),
        _describe_orientation(space, derivatives),
        _describe_colour(space, derivatives, responses, workspace),
    )
    return np.concatenate(parts, axis=1)
