"""Ever more blurred copies of a stack of tiles, and their derivatives.

No copy is decimated: the blur's taps and the stencils spread out instead. So nothing aliases, and a
quarter turn or a mirror image only permutes the pixels.
"""

from functools import lru_cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import kernel, summing_kernel, unsigned
from texturekit.features.multiscale.scratch import scratch
from texturekit.features.multiscale.tiling import Stack
from texturekit.image.channels import RGB
from texturekit.image.image import Image

f32 = np.float32

# Kernels in other files take these constants as arguments, as Numba's cache would miss a change to them.
STEPS = (1, 2, 4, 8)  # pixels between a stencil's taps, at each scale
JET_STEPS = STEPS[:3]  # derivatives any coarser would mostly measure a small tile's borders
MARGIN = STEPS[-1]  # the reach of the widest stencil, and of the widest blur
FLAT = f32(1e-6)  # a squared slope, in a standardised plane, below which direction means nothing

_LEAST_CONTRAST = 1e-6  # below this share of the brightness, variation is rounding noise


class ScaleSpace(NamedTuple):
    """The first axis runs over tiles. `planes` is standardised grey; `levels` blurs it, in a margin."""

    pixels: np.ndarray
    weights: np.ndarray
    planes: np.ndarray
    levels: np.ndarray
    brightness: np.ndarray  # root mean square of the grey values
    contrast: np.ndarray  # their standard deviation over `brightness`


def scale_space(stack: Stack) -> ScaleSpace:
    pixels, weights = stack
    grey = Image(pixels, channels=RGB).grey.pixels if pixels.ndim == 4 else pixels
    planes = scratch("planes", *grey.shape)
    brightness, contrast = np.empty((2, len(grey)))
    _standardise(grey.reshape(weights.shape), weights, planes.reshape(weights.shape), brightness, contrast)
    return ScaleSpace(pixels, weights, planes, blurred(planes, len(STEPS), "levels"), brightness, contrast)


def blurred(planes: np.ndarray, count: int, slot: str) -> np.ndarray:
    """`count` levels of each plane: itself, then binomial blurs of the level before, taps 1, 2, 4 apart."""
    n_planes, height, width = planes.shape
    levels = scratch(slot, n_planes, count, height + 2 * MARGIN, width + 2 * MARGIN)
    _blur(planes, levels, np.empty(width + 2 * MARGIN, f32))
    return levels


def derivatives(levels: np.ndarray, slot: str) -> np.ndarray:
    """For each plane and each of `JET_STEPS`: Lx, Ly, Lxx + Lyy, Lxx − Lyy and 2 Lxy, flattened."""
    n_planes, _, height, width = levels.shape
    out = scratch(slot, n_planes, len(JET_STEPS), 5, (height - 2 * MARGIN) * (width - 2 * MARGIN))
    _differentiate(levels, out)
    return out


def shrunk(planes: np.ndarray, slot: str) -> np.ndarray:
    """Each plane √2 times smaller, by area. OpenCV would need a call for each, and so the GIL."""
    n_planes, height, width = planes.shape
    (rows, down), (columns, across) = _area_taps(height), _area_taps(width)
    out = scratch(slot, n_planes, len(rows), len(columns))
    _shrink(planes, rows, down, columns, across, np.empty(width, f32), out)
    return out


@lru_cache(maxsize=512)
def _area_taps(length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of the shorter line, the three that it may cover, and their shares."""
    edges = np.linspace(0, length, round(length / sqrt(2)) + 1)
    taps = edges[:-1, None].astype(int) + np.arange(3)
    shares = (np.clip(edges[1:, None] - taps, 0, 1) - np.clip(edges[:-1, None] - taps, 0, 1)) / edges[1]
    return np.minimum(taps, length - 1).astype(np.uint32), shares.astype(f32)


@kernel
def _shrink(
    planes: np.ndarray,
    rows: np.ndarray,
    down: np.ndarray,
    columns: np.ndarray,
    across: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    for t in range(len(planes)):
        for y in range(len(rows)):
            a, b, c = rows[y, 0], rows[y, 1], rows[y, 2]
            u, v, w = down[y, 0], down[y, 1], down[y, 2]
            for x in range(len(line)):
                line[x] = u * planes[t, a, x] + v * planes[t, b, x] + w * planes[t, c, x]
            for x in range(len(columns)):
                total = f32(0)
                for j in range(3):
                    total += across[x, j] * line[columns[x, j]]
                out[t, y, x] = total


@summing_kernel
def _standardise(
    grey: np.ndarray, weights: np.ndarray, out: np.ndarray, brightness: np.ndarray, contrast: np.ndarray
) -> None:
    n_tiles, size = grey.shape
    for t in range(n_tiles):
        peak = 1e-290
        for i in range(size):
            if abs(grey[t, i]) > peak:
                peak = abs(grey[t, i])
        # Scaled, so that squares cannot overflow; shifted, so that a large offset cannot cancel.
        gain, shift = 1 / peak, grey[t, 0]
        total = first = second = 0.0
        for i in range(size):
            value = (grey[t, i] - shift) * gain
            total += weights[t, i]
            first += weights[t, i] * value
            second += weights[t, i] * value * value
        mean = first / total
        variance = abs(second / total - mean * mean)
        level = mean + shift * gain
        size_of_values = sqrt(variance + level * level) + 1e-12
        spread = sqrt(variance) + _LEAST_CONTRAST * size_of_values
        inverse = 1 / spread
        for i in range(size):
            out[t, i] = ((grey[t, i] - shift) * gain - mean) * inverse
        brightness[t], contrast[t] = size_of_values * peak, spread / size_of_values


@kernel
def _blur(planes: np.ndarray, levels: np.ndarray, line: np.ndarray) -> None:
    n_planes, height, width = planes.shape
    count = levels.shape[1]
    top, bottom, left, right = MARGIN, MARGIN + height - 1, MARGIN, MARGIN + width - 1
    for t in range(n_planes):
        for y in range(height):
            for x in range(width):
                levels[t, 0, y + MARGIN, unsigned(x + MARGIN)] = planes[t, y, x]
        for k in range(count):
            level, step = levels[t, k], 1 << k
            reach = 2 * step if k < count - 1 else step
            # Growing outwards mirrors the mirror image too, where the plane is narrower than the reach.
            for i in range(reach):
                for y in range(top, bottom + 1):
                    level[unsigned(y), unsigned(left - 1 - i)] = level[unsigned(y), unsigned(left + i)]
                    level[unsigned(y), unsigned(right + 1 + i)] = level[unsigned(y), unsigned(right - i)]
            for i in range(2 * reach):
                half = i >> 1
                to, source = (top - 1 - half, top + half) if i & 1 else (bottom + 1 + half, bottom - half)
                for x in range(left - reach, right + reach + 1):
                    level[unsigned(to), unsigned(x)] = level[unsigned(source), unsigned(x)]
            if k == count - 1:
                break
            for y in range(top, bottom + 1):
                for x in range(left - reach, right + reach + 1):
                    near = level[y - step, unsigned(x)] + level[y + step, unsigned(x)]
                    far = level[y - reach, unsigned(x)] + level[y + reach, unsigned(x)]
                    line[unsigned(x)] = f32(6) * level[y, unsigned(x)] + f32(4) * near + far
                for x in range(left, right + 1):
                    near = line[unsigned(x - step)] + line[unsigned(x + step)]
                    far = line[unsigned(x - reach)] + line[unsigned(x + reach)]
                    levels[t, k + 1, y, unsigned(x)] = (f32(6) * line[unsigned(x)] + f32(4) * near + far) * f32(1 / 256)


@kernel
def _differentiate(levels: np.ndarray, out: np.ndarray) -> None:
    height, width = levels.shape[2] - 2 * MARGIN, levels.shape[3] - 2 * MARGIN
    for t in range(len(out)):
        for k in range(out.shape[1]):
            level, jet, step = levels[t, k], out[t, k], 1 << k
            for y in range(height):
                above, here, below = unsigned(y + MARGIN - step), unsigned(y + MARGIN), unsigned(y + MARGIN + step)
                for x in range(width):
                    left, middle, right = unsigned(x + MARGIN - step), unsigned(x + MARGIN), unsigned(x + MARGIN + step)
                    nw, n, ne = level[above, left], level[above, middle], level[above, right]
                    w, centre, e = level[here, left], level[here, middle], level[here, right]
                    sw, s, se = level[below, left], level[below, middle], level[below, right]
                    i = unsigned(y * width + x)
                    jet[0, i] = (f32(4) * (e - w) + (ne - nw) + (se - sw)) * f32(1 / 12)
                    jet[1, i] = (f32(4) * (s - n) + (sw - nw) + (se - ne)) * f32(1 / 12)
                    corners = (nw + se) + (ne + sw)
                    jet[2, i] = (f32(4) * ((e + w) + (n + s) - f32(4) * centre) + (corners - f32(4) * centre)) * f32(
                        1 / 6
                    )
                    jet[3, i] = (e + w) - (n + s)
                    jet[4, i] = ((nw + se) - (ne + sw)) * f32(0.5)
