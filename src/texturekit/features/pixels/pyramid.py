"""Feature maps on a Gaussian pyramid [1]_: brightness, slope and curvature, and their pooled energies.

Level k has a sample at every 2ᵏ-th pixel, starting with the first. A map lies on the level that suits its
smoothness, so wide neighbourhoods cost little. Between its samples, a map is interpolated linearly.

References
----------
.. [1] P. J. Burt and E. H. Adelson, "The Laplacian Pyramid as a Compact Image Code", IEEE Transactions on
   Communications 31, 1983.
"""

from collections.abc import Iterator, Sequence
from math import copysign, sqrt
from typing import Literal, NamedTuple

import cv2
import numpy as np

from texturekit._core.jit import kernel, unsigned
from texturekit.features.multiscale.scalespace import stencils

f32 = np.float32

Kind = Literal["value", "shape", "texture", "direction", "token"]
"""What a map tells. Only "direction" changes when the image is turned."""

Maps = dict[int, np.ndarray]
"""For each level, its maps as float32, shaped (map, row, column)."""

_BINOMIAL_3 = np.array([1, 2, 1], f32) / 4
_BINOMIAL_5 = np.array([1, 4, 6, 4, 1], f32) / 16
_FAINT = f32(0.003)  # an energy below this, in standard deviations of the image, is taken for none
_RAW = -1  # the scale of a plane that is not blurred at all
_DIRECTION_LEVEL = 2  # a narrower neighbourhood has too few edges to show a texture's direction
_WIDE_LEVEL = 4  # from here on, energies are blurred once more, which hides the coarse grid
_MOST_POOLING = 5  # levels above its own on which an energy is pooled
_MINOR_SCALES = 3
_N_SHAPES = 4
_N_ENERGIES = 14


class Map(NamedTuple):
    kind: Kind
    level: int
    values: np.ndarray


def reach(level: int) -> int:
    """Return the distance in pixels beyond which nothing changes a map of this level."""
    return 6 << level


def pyramid_maps(textured: Sequence[np.ndarray], minor: Sequence[np.ndarray], levels: range) -> Iterator[Map]:
    """Yield the maps that lie on these levels. Their order within a level does not depend on the other levels.

    The planes are float32, with a standard deviation of about 1. `textured` ones get every map. `minor` ones, such
    as colour differences, get only their value and its energy.
    """
    for plane in textured:
        yield from _textured_maps(plane, levels)
    for plane in minor:
        yield from _minor_maps(plane, levels)


def _textured_maps(plane: np.ndarray, levels: range) -> Iterator[Map]:
    if 0 in levels:
        yield Map("value", 0, plane)
    for scale in range(_RAW, levels.stop):
        if scale > 0:
            plane = cv2.pyrDown(plane)
        smooth = plane if scale == _RAW else _blurred(plane, _BINOMIAL_5)
        padded = cv2.copyMakeBorder(smooth, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
        if scale in levels:
            shapes = np.empty((_N_SHAPES, *plane.shape), f32)
            _fill_shapes(padded, shapes)
            yield Map("value", scale, smooth)
            yield from (Map("shape", scale, shape) for shape in shapes)
        yield from _pooled_maps(padded, scale, levels)


def _pooled_maps(padded: np.ndarray, scale: int, levels: range) -> Iterator[Map]:
    """Average the energies of one scale over ever wider neighbourhoods, and describe the texture in each."""
    first = min(scale + 2, max(scale + 1, _WIDE_LEVEL))
    wanted = range(max(first, levels.start), min(scale + _MOST_POOLING + 1, levels.stop))
    if not wanted:
        return
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    halved = np.zeros((_N_ENERGIES, (height + 1) // 2, (width + 1) // 2), f32)
    _pool_energies(padded, np.empty((3, _N_ENERGIES, width + 2), f32), halved)
    energies = list(halved)
    for level in range(max(scale, 0) + 1, wanted.stop):
        if level in wanted:
            pooled = [_blurred(each, _BINOMIAL_3) for each in energies] if level >= _WIDE_LEVEL else energies
            yield from _describe(pooled, level)
        if level + 1 < wanted.stop:
            energies = list(map(cv2.pyrDown, energies))


def _describe(energies: list[np.ndarray], level: int) -> Iterator[Map]:
    """Turn pooled energies into two strengths, and into ratios that contrast does not change."""
    slope, valley, ridge, pit, peak, root_slope, concave, saddle, *directed = energies
    slope = slope + _FAINT
    curvature = valley + ridge + _FAINT
    saddle = saddle + _FAINT
    textures = [
        np.log(slope),
        np.log(curvature),
        (valley - ridge) / curvature,  # dark lines against bright lines
        pit / curvature,
        peak / curvature,
        root_slope * root_slope / slope,  # 1 if all slopes are alike, and less if a few edges dominate
        concave,
    ]
    directions = []
    for cosine, sine, total in zip(directed[::2], directed[1::2], (slope, saddle, curvature), strict=True):
        cosine = cosine / total
        sine = sine / total
        textures.append(np.sqrt(cosine * cosine + sine * sine))  # coherence
        directions += [cosine, sine]
    yield from (Map("texture", level, values) for values in textures)
    if level >= _DIRECTION_LEVEL:
        yield from (Map("direction", level, values) for values in directions)


def _minor_maps(plane: np.ndarray, levels: range) -> Iterator[Map]:
    for scale in range(levels.stop):
        if scale > 0:
            plane = cv2.pyrDown(plane)
        if scale in levels:
            yield Map("value", scale, _blurred(plane, _BINOMIAL_3) if scale else plane)
        if scale < _MINOR_SCALES and scale + 2 in levels:
            detail = cv2.absdiff(plane, _blurred(plane, _BINOMIAL_5))
            pooled = _blurred(cv2.pyrDown(cv2.pyrDown(detail)), _BINOMIAL_3)
            yield Map("texture", scale + 2, np.log(pooled + _FAINT))


def _blurred(plane: np.ndarray, taps: np.ndarray) -> np.ndarray:
    return cv2.sepFilter2D(plane, -1, taps, taps)


def values_at(maps: Maps, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a row for each of these pixels, with a column for each map, from the finest level on."""
    out = np.empty((sum(map(len, maps.values())), len(rows)), f32)
    start = 0
    for level, values in sorted(maps.items()):
        _interpolate(values, rows / 2**level, columns / 2**level, out[start : start + len(values)])
        start += len(values)
    return np.ascontiguousarray(out.T)


@kernel
def _interpolate(maps: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    count, height, width = maps.shape
    for k in range(count):
        for i in range(len(rows)):
            top = int(rows[i])
            left = int(columns[i])
            bottom = min(top + 1, height - 1)
            right = min(left + 1, width - 1)
            across = columns[i] - left
            upper = maps[k, top, left] + across * (maps[k, top, right] - maps[k, top, left])
            lower = maps[k, bottom, left] + across * (maps[k, bottom, right] - maps[k, bottom, left])
            out[k, i] = upper + (rows[i] - top) * (lower - upper)


@kernel
def add_upsampled(coarse: np.ndarray, first_row: int, fine: np.ndarray) -> None:
    """Interpolate maps to the level below, and add them to `fine`, which holds that level's rows from `first_row`."""
    count, height, width = coarse.shape
    line = np.empty(width + 1, f32)
    for k in range(count):
        for y in range(fine.shape[1]):
            above = unsigned((first_row + y) // 2)
            below = unsigned(min((first_row + y + 1) // 2, height - 1))
            for x in range(width):
                line[x] = f32(0.5) * (coarse[k, above, x] + coarse[k, below, x])
            line[width] = line[width - 1]
            for x in range(fine.shape[2] // 2):
                fine[k, y, unsigned(2 * x)] += line[x]
                fine[k, y, unsigned(2 * x + 1)] += f32(0.5) * (line[x] + line[unsigned(x + 1)])
            if fine.shape[2] % 2:
                fine[k, y, -1] += line[width - 1]


@kernel
def _derivatives(padded: np.ndarray, y: int, out: np.ndarray) -> None:
    """Compute Lx, Ly, Lxx + Lyy, Lxx − Lyy and 2 Lxy along one row."""
    above, here, below = padded[y], padded[y + 1], padded[y + 2]
    for x in range(out.shape[1]):
        middle, right = unsigned(x + 1), unsigned(x + 2)
        dx, dy, laplacian, plus, cross = stencils(
            (above[x], above[middle], above[right]),
            (here[x], here[middle], here[right]),
            (below[x], below[middle], below[right]),
        )
        out[0, x] = dx
        out[1, x] = dy
        out[2, x] = laplacian
        out[3, x] = plus
        out[4, x] = cross


@kernel
def _fill_shapes(padded: np.ndarray, out: np.ndarray) -> None:
    """Compute the slope, twice the Hessian's eigenvalues, and the curvature along the gradient less that across it.

    Each gets a signed square root, which tames its long tails.
    """
    _, height, width = out.shape
    row = np.empty((5, width), f32)
    for y in range(height):
        _derivatives(padded, y, row)
        for x in range(width):
            dx, dy, laplacian, plus, cross = row[0, x], row[1, x], row[2, x], row[3, x], row[4, x]
            slope_squared = dx * dx + dy * dy
            saddle = sqrt(plus * plus + cross * cross)
            bend = (plus * (dx * dx - dy * dy) + cross * f32(2) * dx * dy) / (slope_squared + f32(1e-8))
            out[0, y, x] = sqrt(sqrt(slope_squared))
            out[1, y, x] = copysign(sqrt(abs(laplacian + saddle)), laplacian + saddle)
            out[2, y, x] = copysign(sqrt(abs(laplacian - saddle)), laplacian - saddle)
            out[3, y, x] = copysign(sqrt(abs(bend)), bend)


@kernel
def _fill_energies(row: np.ndarray, out: np.ndarray) -> None:
    """Compute the energies that `_describe` names from a row of derivatives, and mirror them at both ends.

    The last six are the cosine and sine parts of three directions: of edges, of saddles, and of lines.
    Each loop writes only a few rows, as the compiler would not vectorise one that wrote them all.
    """
    width = row.shape[1]
    for x in range(width):
        dx, dy, i = row[0, x], row[1, x], unsigned(x + 1)
        slope = sqrt(dx * dx + dy * dy)
        inverse = f32(1) / (slope + f32(1e-5))
        out[0, i] = slope
        out[5, i] = sqrt(slope)
        out[8, i] = (dx * dx - dy * dy) * inverse
        out[9, i] = f32(2) * dx * dy * inverse
    for x in range(width):
        plus, cross, i = row[3, x], row[4, x], unsigned(x + 1)
        saddle = sqrt(plus * plus + cross * cross)
        inverse = f32(1) / (saddle + f32(1e-5))
        out[7, i] = saddle
        out[10, i] = (plus * plus - cross * cross) * inverse
        out[11, i] = f32(2) * plus * cross * inverse
    for x in range(width):
        laplacian, i = row[2, x], unsigned(x + 1)
        saddle = out[7, i]
        out[1, i] = max(laplacian + saddle, f32(0))
        out[2, i] = max(saddle - laplacian, f32(0))
        out[3, i] = max(laplacian - saddle, f32(0))
        out[4, i] = max(-laplacian - saddle, f32(0))
    for x in range(width):
        laplacian, i = row[2, x], unsigned(x + 1)
        sign = laplacian / (abs(laplacian) + f32(1e-3))  # soft, so that rounding cannot flip it on a flat ground
        out[6, i] = sign
        out[12, i] = row[3, x] * sign
        out[13, i] = row[4, x] * sign
    for k in range(len(out)):
        out[k, 0] = out[k, min(2, width)]
        out[k, width + 1] = out[k, max(width - 1, 1)]


@kernel
def _pool_energies(padded: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Compute the energies, and halve them under (1, 2, 1) / 4. Only three of their rows are held at a time."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    derivatives = np.empty((5, width), f32)
    line = np.empty(width + 2, f32)
    done = 0
    for y in range(out.shape[1]):
        while done <= min(2 * y + 1, height - 1):
            _derivatives(padded, done, derivatives)
            _fill_energies(derivatives, rows[done % 3])
            done += 1
        above = rows[min(abs(2 * y - 1), height - 1) % 3]
        here = rows[2 * y % 3]
        below = rows[(2 * y + 1) % 3] if 2 * y + 1 < height else above
        for k in range(len(out)):
            for x in range(width + 2):
                line[x] = above[k, x] + f32(2) * here[k, x] + below[k, x]
            for x in range(out.shape[2]):
                total = line[unsigned(2 * x)] + f32(2) * line[unsigned(2 * x + 1)] + line[unsigned(2 * x + 2)]
                out[k, y, x] = total * f32(1 / 16)
