"""A picture as tiles of ever more blurred copies, which `multiscale` and `lbp` measure.

No copy is decimated: the blur's taps and the stencils spread out instead. So nothing aliases, and a
quarter turn or a mirror image only permutes the pixels.
"""

from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from texturekit._jit import kernel, summing_kernel
from texturekit.features.scratch import scratch
from texturekit.image.picture import Picture

STEPS = (1, 2, 4, 8)  # pixels between a stencil's taps, at each scale
MARGIN = STEPS[-1]  # the reach of the widest stencil, and of the widest blur
TILE_SIDE = 256
LEAST_CONTRAST = 1e-6  # below this share of the brightness, variation is rounding noise

f32 = np.float32
at = np.uintp  # an unsigned index needs no wrap-around check, so its loop vectorises
FLAT = f32(1e-6)  # a squared slope, in a standardised plane, below which direction means nothing


class Tile(NamedTuple):
    """`levels[k]` is the standardised grey plane after k blurs, inside a mirrored margin."""

    picture: Picture  # with its holes filled
    weights: np.ndarray  # one for each pixel, summing to 1
    levels: np.ndarray
    brightness: float  # root mean square of the grey values
    contrast: float  # their standard deviation over `brightness`


def mean_over_tiles(picture: Picture, measure: Callable[[Tile], np.ndarray]) -> np.ndarray:
    """Average by valid area. Memory stays bounded, and a photograph resembles its own crops."""
    if max(picture.shape) <= TILE_SIDE:
        return measure(_tile(picture))
    total, area = np.zeros(1), 0
    for box in product(*map(_spans, picture.shape)):
        count = picture.pixels[box].shape[0] * picture.pixels[box].shape[1]
        if picture.valid is not None:
            count = int(np.count_nonzero(picture.valid[box]))
        if count:
            total = total + count * measure(_tile(picture.crop(box).trimmed()))
            area += count
    return total / area


def _spans(length: int) -> list[slice]:
    count = -(-length // TILE_SIDE)
    return [slice(a * length // count, b * length // count) for a, b in pairwise(range(count + 1))]


def _tile(picture: Picture) -> Tile:
    height, width = picture.shape
    if picture.valid is None:
        weights = np.full(height * width, 1 / (height * width), f32)
    else:
        picture, weights = _filled(picture, picture.valid), _trust(picture.valid)
    plane = scratch("plane", height, width)
    grey = picture.grey.pixels if picture.colour else picture.pixels
    brightness, contrast = _standardise(grey.astype(np.float64, copy=False).ravel(), weights, plane.ravel())
    return Tile(picture, weights, blurred(plane, len(STEPS), "levels"), brightness, contrast)


def _filled(picture: Picture, valid: np.ndarray) -> Picture:
    """Mirror the texture into its holes, about the nearest valid pixel, so that they add no edges."""
    _, labels = cv2.distanceTransformWithLabels(
        (~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    height, width = valid.shape
    holes = np.flatnonzero(~valid)
    nearest = np.flatnonzero(valid)[labels.ravel()[holes] - 1]
    rows = np.clip(2 * (nearest // width) - holes // width, 0, height - 1)
    columns = np.clip(2 * (nearest % width) - holes % width, 0, width - 1)
    pixels = picture.pixels.reshape(valid.size, -1).copy()
    pixels[holes] = pixels[np.where(valid[rows, columns], rows * width + columns, nearest)]
    return Picture(pixels.reshape(picture.pixels.shape), None, picture.colour, picture.precision)


def _trust(valid: np.ndarray) -> np.ndarray:
    """A pixel beside a hole sees invented neighbours, so it only has a say where there are no others."""
    marks = valid.view(np.uint8)
    holes = 9 - cv2.boxFilter(marks, -1, (3, 3), normalize=False, borderType=cv2.BORDER_REPLICATE)
    weights = (marks / (1 << 2 * holes.astype(np.int32))).ravel()
    return (weights / weights.sum()).astype(f32)


def blurred(plane: np.ndarray, count: int, slot: str) -> np.ndarray:
    """`count` levels: the plane, then binomial blurs of the level before with taps 1, 2, 4... apart."""
    height, width = plane.shape
    levels = scratch(slot, count, height + 2 * MARGIN, width + 2 * MARGIN)
    _blur(plane, levels, np.empty(width + 2 * MARGIN, f32))
    return levels


def derivatives(levels: np.ndarray, slot: str) -> np.ndarray:
    """For each scale, the planes Lx, Ly, Lxx + Lyy, Lxx − Lyy and 2 Lxy, flattened."""
    height, width = levels.shape[1] - 2 * MARGIN, levels.shape[2] - 2 * MARGIN
    out = scratch(slot, len(levels), 5, height * width)
    _differentiate(levels, out)
    return out


@summing_kernel
def _standardise(grey: np.ndarray, weights: np.ndarray, out: np.ndarray) -> tuple[float, float]:
    peak = 1e-300
    for i in range(grey.size):
        if abs(grey[i]) > peak:
            peak = abs(grey[i])
    # Scaled, so that squares cannot overflow; shifted, so that a large offset cannot cancel.
    gain = 1 / peak
    total = first = second = 0.0
    for i in range(grey.size):
        value = (grey[i] - grey[0]) * gain
        total += weights[i]
        first += weights[i] * value
        second += weights[i] * value * value
    mean = first / total
    variance = abs(second / total - mean * mean)
    brightness = np.sqrt(variance + (mean + grey[0] * gain) ** 2) + 1e-12
    spread = np.sqrt(variance) + LEAST_CONTRAST * brightness
    inverse = 1 / spread
    for i in range(grey.size):
        out[i] = ((grey[i] - grey[0]) * gain - mean) * inverse
    return brightness * peak, spread / brightness


@kernel
def _blur(plane: np.ndarray, levels: np.ndarray, line: np.ndarray) -> None:
    height, width = plane.shape
    for y in range(height):
        for x in range(width):
            levels[0, y + MARGIN, at(x + MARGIN)] = plane[y, x]
    for k in range(len(levels)):
        step = 1 << k
        reach = 2 * step if k < len(levels) - 1 else step
        top, bottom, left, right = MARGIN, MARGIN + height - 1, MARGIN, MARGIN + width - 1
        # Growing outwards mirrors the mirror image too, where the plane is narrower than the reach.
        for y in range(top, bottom + 1):
            for i in range(reach):
                levels[k, y, at(left - 1 - i)] = levels[k, y, at(left + i)]
                levels[k, y, at(right + 1 + i)] = levels[k, y, at(right - i)]
        for i in range(reach):
            for x in range(left - reach, right + reach + 1):
                levels[k, top - 1 - i, at(x)] = levels[k, top + i, at(x)]
                levels[k, bottom + 1 + i, at(x)] = levels[k, bottom - i, at(x)]
        if k == len(levels) - 1:
            break
        for y in range(top, bottom + 1):
            for x in range(left - reach, right + reach + 1):
                near = levels[k, y - step, at(x)] + levels[k, y + step, at(x)]
                far = levels[k, y - reach, at(x)] + levels[k, y + reach, at(x)]
                line[at(x)] = f32(6) * levels[k, y, at(x)] + f32(4) * near + far
            for x in range(left, right + 1):
                near = line[at(x - step)] + line[at(x + step)]
                far = line[at(x - reach)] + line[at(x + reach)]
                levels[k + 1, y, at(x)] = (f32(6) * line[at(x)] + f32(4) * near + far) * f32(1 / 256)


@kernel
def _differentiate(levels: np.ndarray, out: np.ndarray) -> None:
    height, width = levels.shape[1] - 2 * MARGIN, levels.shape[2] - 2 * MARGIN
    for k in range(len(out)):
        step = 1 << k
        for y in range(height):
            above, here = levels[k, y + MARGIN - step], levels[k, y + MARGIN]
            below = levels[k, y + MARGIN + step]
            for x in range(width):
                left, middle, right = at(x + MARGIN - step), at(x + MARGIN), at(x + MARGIN + step)
                nw, n, ne = above[left], above[middle], above[right]
                w, centre, e = here[left], here[middle], here[right]
                sw, s, se = below[left], below[middle], below[right]
                i = at(y * width + x)
                out[k, 0, i] = (f32(4) * (e - w) + (ne - nw) + (se - sw)) * f32(1 / 12)
                out[k, 1, i] = (f32(4) * (s - n) + (sw - nw) + (se - ne)) * f32(1 / 12)
                corners = (nw + se) + (ne + sw)
                out[k, 2, i] = (f32(4) * ((e + w) + (n + s)) + corners - f32(20) * centre) * f32(1 / 6)
                out[k, 3, i] = (e + w) - (n + s)
                out[k, 4, i] = ((nw + se) - (ne + sw)) * f32(0.5)
