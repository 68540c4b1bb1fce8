"""A scale space [1]_: ever more blurred copies of a stack of tiles, and their derivatives.

No copy is subsampled: the blur's taps and the stencils spread out instead, as in the à trous algorithm. So nothing
aliases, and a quarter turn or a mirror image only permutes the pixels.

References
----------
.. [1] J. J. Koenderink, "The Structure of Images", Biological Cybernetics 50, 1984.
"""

from functools import lru_cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inlined_kernel, lean_kernel, lean_summing_kernel, unsigned
from texturekit.features.multiscale.tiling import Stack, Workspace
from texturekit.image.channels import RGB
from texturekit.image.image import Image

f32 = np.float32

# Kernels in other files take these constants as arguments, as Numba's cache would miss a change to them.
STEPS = (1, 2, 4, 8)  # pixels between a stencil's taps, at each scale
DERIVATIVE_STEPS = STEPS[:3]  # derivatives any coarser would mostly measure a small tile's borders
MARGIN = STEPS[-1]  # the reach of the widest stencil, and of the widest blur
FLAT = f32(1e-6)  # a squared slope, in a standardised plane, below which direction means nothing

_LEAST_CONTRAST = 1e-6  # below this share of the brightness, variation is rounding noise
TINY = 1e-290  # stands in for the peak of a plane of zeros; its inverse is still finite


class ScaleSpace(NamedTuple):
    """The scale space of each tile, along the first axis."""

    pixels: np.ndarray
    weights: np.ndarray
    planes: np.ndarray  # grey, with a mean of 0 and a standard deviation of 1
    levels: np.ndarray  # `planes`, blurred for each of `STEPS`, inside a margin
    brightness: np.ndarray  # the root mean square of the grey values
    contrast: np.ndarray  # their standard deviation over `brightness`


def scale_space(stack: Stack, workspace: Workspace) -> ScaleSpace:
    pixels, weights = stack
    grey = Image(pixels, channels=RGB).grey.pixels if pixels.ndim == 4 else pixels
    planes = workspace.array(*grey.shape)
    brightness = np.empty(len(grey))
    contrast = np.empty(len(grey))
    _standardise(grey.reshape(weights.shape), weights, planes.reshape(weights.shape), brightness, contrast)
    return ScaleSpace(pixels, weights, planes, blurred(planes, len(STEPS), workspace), brightness, contrast)


def blurred(planes: np.ndarray, n_levels: int, workspace: Workspace) -> np.ndarray:
    """Return each plane's levels: itself, then binomial blurs of the level before, with taps 1, 2 and 4 apart."""
    n_planes, height, width = planes.shape
    levels = workspace.array(n_planes, n_levels, height + 2 * MARGIN, width + 2 * MARGIN)
    _blur(planes, levels, np.empty(width + 2 * MARGIN, f32))
    return levels


def differentiated(levels: np.ndarray, workspace: Workspace) -> np.ndarray:
    """Return Lx, Ly, Lxx + Lyy, Lxx − Lyy and 2 Lxy, flattened, for the first three levels of each plane."""
    n_planes, n_levels, padded_height, padded_width = levels.shape
    size = (padded_height - 2 * MARGIN) * (padded_width - 2 * MARGIN)
    derivatives = workspace.array(n_planes, min(n_levels, len(DERIVATIVE_STEPS)), 5, size)
    _differentiate(levels, derivatives)
    return derivatives


def shrunk(planes: np.ndarray, workspace: Workspace) -> np.ndarray:
    """Shrink each plane √2 times, by area. OpenCV would need a call for each, and so the GIL."""
    n_planes, height, width = planes.shape
    rows, row_shares = _area_taps(height)
    columns, column_shares = _area_taps(width)
    out = workspace.array(n_planes, len(rows), len(columns))
    _shrink(planes, rows, row_shares, columns, column_shares, np.empty(width, f32), out)
    return out


@lru_cache(maxsize=512)
def _area_taps(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel of the shorter line, the three pixels that it may cover, and their shares."""
    edges = np.linspace(0, length, round(length / sqrt(2)) + 1)
    starts, stops = edges[:-1, None], edges[1:, None]
    taps = starts.astype(int) + np.arange(3)
    overlaps = np.clip(stops - taps, 0, 1) - np.clip(starts - taps, 0, 1)
    return np.minimum(taps, length - 1).astype(np.uint32), (overlaps / edges[1]).astype(f32)


@lean_kernel
def _shrink(
    planes: np.ndarray,
    rows: np.ndarray,
    row_shares: np.ndarray,
    columns: np.ndarray,
    column_shares: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[y, x] = Σᵢ Σⱼ row_shares[y, i] · column_shares[x, j] · plane[rows[y, i], columns[x, j]]"""
    for tile in range(len(planes)):
        for y in range(len(rows)):
            row0, row1, row2 = rows[y, 0], rows[y, 1], rows[y, 2]
            share0, share1, share2 = row_shares[y, 0], row_shares[y, 1], row_shares[y, 2]
            for x in range(len(line)):
                total = share0 * planes[tile, row0, x] + share1 * planes[tile, row1, x]
                line[x] = total + share2 * planes[tile, row2, x]
            for x in range(len(columns)):
                total = f32(0)
                for tap in range(3):
                    total += column_shares[x, tap] * line[columns[x, tap]]
                out[tile, y, x] = total


@lean_summing_kernel
def _standardise(
    grey: np.ndarray, weights: np.ndarray, out: np.ndarray, brightness: np.ndarray, contrast: np.ndarray
) -> None:
    """out = (grey − mean) / deviation, with weighted moments."""
    n_tiles, size = grey.shape
    for tile in range(n_tiles):
        peak = TINY
        for i in range(size):
            if abs(grey[tile, i]) > peak:
                peak = abs(grey[tile, i])
        gain = 1 / peak  # so that squares cannot overflow
        shift = grey[tile, 0]  # so that a large offset cannot cancel the variance
        total_weight = total = total_squares = 0.0
        for i in range(size):
            value = (grey[tile, i] - shift) * gain
            total_weight += weights[tile, i]
            total += weights[tile, i] * value
            total_squares += weights[tile, i] * value * value
        mean = total / total_weight
        variance = abs(total_squares / total_weight - mean * mean)
        unshifted_mean = mean + shift * gain
        root_mean_square = sqrt(variance + unshifted_mean * unshifted_mean) + 1e-12  # a black tile must not give 0 / 0
        deviation = sqrt(variance) + _LEAST_CONTRAST * root_mean_square
        inverse = 1 / deviation
        for i in range(size):
            out[tile, i] = ((grey[tile, i] - shift) * gain - mean) * inverse
        brightness[tile] = root_mean_square * peak
        contrast[tile] = deviation / root_mean_square


@lean_kernel
def _blur(planes: np.ndarray, levels: np.ndarray, line: np.ndarray) -> None:
    """Level k + 1 is level k under (1, 4, 6, 4, 1) / 16, down and then across, with taps 2ᵏ apart."""
    n_planes, height, width = planes.shape
    n_levels = levels.shape[1]
    top, bottom = MARGIN, MARGIN + height - 1
    left, right = MARGIN, MARGIN + width - 1
    for plane in range(n_planes):
        for y in range(height):
            for x in range(width):
                levels[plane, 0, y + MARGIN, unsigned(x + MARGIN)] = planes[plane, y, x]
        for k in range(n_levels):
            level = levels[plane, k]
            step = 1 << k
            is_last = k == n_levels - 1
            reach = step if is_last else 2 * step
            # Growing outwards mirrors the mirror image too, where the plane is narrower than the reach.
            for i in range(reach):
                for y in range(top, bottom + 1):
                    level[unsigned(y), unsigned(left - 1 - i)] = level[unsigned(y), unsigned(left + i)]
                    level[unsigned(y), unsigned(right + 1 + i)] = level[unsigned(y), unsigned(right - i)]
            for i in range(reach):
                for target, source in ((bottom + 1 + i, bottom - i), (top - 1 - i, top + i)):
                    for x in range(left - reach, right + reach + 1):
                        level[unsigned(target), unsigned(x)] = level[unsigned(source), unsigned(x)]
            if is_last:
                break
            for y in range(top, bottom + 1):
                for x in range(left - reach, right + reach + 1):
                    near = level[y - step, unsigned(x)] + level[y + step, unsigned(x)]
                    far = level[y - reach, unsigned(x)] + level[y + reach, unsigned(x)]
                    line[unsigned(x)] = f32(6) * level[y, unsigned(x)] + f32(4) * near + far
                for x in range(left, right + 1):
                    near = line[unsigned(x - step)] + line[unsigned(x + step)]
                    far = line[unsigned(x - reach)] + line[unsigned(x + reach)]
                    total = f32(6) * line[unsigned(x)] + f32(4) * near + far
                    levels[plane, k + 1, y, unsigned(x)] = total * f32(1 / 256)


Triple = tuple[np.float32, np.float32, np.float32]


@inlined_kernel
def stencils(above: Triple, here: Triple, below: Triple) -> tuple[np.float32, ...]:
    """Return five derivatives from 3×3 taps, named by the compass. The first three err alike in every direction.

    Lx = (4 (e − w) + (ne − nw) + (se − sw)) / 12, and Ly likewise
    Lxx + Lyy = (4 (e + w + n + s) + (nw + ne + sw + se) − 20 centre) / 6
    Lxx − Lyy = (e + w) − (n + s)
    2 Lxy = ((nw + se) − (ne + sw)) / 2
    """
    nw, n, ne = above
    w, centre, e = here
    sw, s, se = below
    sides = (e + w) + (n + s) - f32(4) * centre
    corners = (nw + se) + (ne + sw) - f32(4) * centre
    return (
        (f32(4) * (e - w) + (ne - nw) + (se - sw)) * f32(1 / 12),
        (f32(4) * (s - n) + (sw - nw) + (se - ne)) * f32(1 / 12),
        (f32(4) * sides + corners) * f32(1 / 6),
        (e + w) - (n + s),
        ((nw + se) - (ne + sw)) * f32(0.5),
    )


@lean_kernel
def _differentiate(levels: np.ndarray, out: np.ndarray) -> None:
    """Apply `stencils` to level k with taps 2ᵏ apart."""
    height = levels.shape[2] - 2 * MARGIN
    width = levels.shape[3] - 2 * MARGIN
    for plane in range(len(out)):
        for k in range(out.shape[1]):
            level = levels[plane, k]
            derivatives = out[plane, k]
            step = 1 << k
            left, middle, right = unsigned(MARGIN - step), unsigned(MARGIN), unsigned(MARGIN + step)
            for y in range(height):
                above, here, below = unsigned(y + MARGIN - step), unsigned(y + MARGIN), unsigned(y + MARGIN + step)
                start = unsigned(y * width)
                for x in range(unsigned(width)):
                    dx, dy, laplacian, plus, cross = stencils(
                        (level[above, left + x], level[above, middle + x], level[above, right + x]),
                        (level[here, left + x], level[here, middle + x], level[here, right + x]),
                        (level[below, left + x], level[below, middle + x], level[below, right + x]),
                    )
                    derivatives[0, start + x] = dx
                    derivatives[1, start + x] = dy
                    derivatives[2, start + x] = laplacian
                    derivatives[3, start + x] = plus
                    derivatives[4, start + x] = cross
