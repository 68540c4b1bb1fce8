"""A mask's triangle mesh and its moments, from one pass over its voxels. The mesh itself is never stored."""

import math
from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, unsigned
from texturekit.features.shape.cubes import N_PATTERNS, cube_areas, cube_volumes
from texturekit.image.image import Image

EMPTY_ROW = 2**40  # beyond any index
_WORD = 8  # cubes whose patterns are tested at once
_ALL_INSIDE = np.uint64(2**64 - 1)


class Scan(NamedTuple):
    """What one pass finds in a mask of three axes.

    `patterns` counts the cubes of each pattern. `moments` holds the sums of the products of (1, z, y, x) over the
    voxels. `ends[0]` has each row's least x, and `ends[1]` its greatest x, negated; or else `EMPTY_ROW`.
    """

    patterns: np.ndarray
    moments: np.ndarray
    ends: np.ndarray

    def volume(self, spacing: tuple[float, ...]) -> float:
        """Return the volume inside the mesh."""
        return float(self.patterns @ cube_volumes()) * math.prod(spacing)

    def area(self, spacing: tuple[float, ...]) -> float:
        """Return the area of the mesh."""
        return float(self.patterns @ cube_areas(spacing))


def mask_and_spacing(image: Image) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return an image's valid pixels, and their size along each axis, which is 1 if it is not known."""
    mask = np.ones(image.shape, bool) if image.valid is None else image.valid
    return mask, image.grid.spacing or (1.0,) * mask.ndim


def scan_mask(mask: np.ndarray) -> Scan:
    """Scan a C-contiguous boolean mask. A flat one is one slice. Beyond the array, nothing is in the mask."""
    voxels = mask.view(np.uint8).reshape(-1, *mask.shape[-2:])
    scan = Scan(np.zeros(N_PATTERNS), np.zeros((4, 4)), np.empty((2, *voxels.shape[:2]), np.int64))
    _scan(voxels, *scan)
    return scan


@kernel
def _scan(voxels: np.ndarray, patterns: np.ndarray, moments: np.ndarray, ends: np.ndarray) -> None:
    depth, height, width = voxels.shape
    row = (width // _WORD + 1) * _WORD
    size = (height + 1) * row
    plane = np.zeros(size + row + 1, np.uint8)  # a slice, with an empty row and column on each side
    words = np.zeros(size // _WORD, np.uint64)
    cubes = words.view(np.uint8)
    ends[:] = EMPTY_ROW
    for z in range(depth + 1):
        for y in range(height):
            line = plane[(y + 1) * row + 1 :]
            source = voxels[min(z, depth - 1), y]
            for x in range(width):
                line[x] = (source[x] != 0) & (z < depth)
        _next_patterns(plane, plane[row:], cubes)
        for y in range(height + 1):
            _count_row(words, cubes, z, y, row, patterns, moments, ends)
    for i in range(4):
        for j in range(i):
            moments[i, j] = moments[j, i]


@inner_kernel
def _next_patterns(above: np.ndarray, below: np.ndarray, cubes: np.ndarray) -> None:
    """Move the cubes up one slice: their upper corners become the lower ones."""
    for i in range(cubes.size):
        cubes[i] = cubes[i] >> 4 | above[i] << 4 | above[i + 1] << 5 | below[i] << 6 | below[i + 1] << 7


@inner_kernel
def _count_row(
    words: np.ndarray,
    cubes: np.ndarray,
    z: int,
    y: int,
    row: int,
    patterns: np.ndarray,
    moments: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Count the cubes whose last corner is in row (z, y). The row's sums follow from where its runs start and stop."""
    count, sum_x, sum_xx = 0.0, 0.0, 0.0
    inside = 0
    for start in range(0, row, _WORD):
        word = words[unsigned(y * row + start) // unsigned(_WORD)]
        if word == _ALL_INSIDE:
            inside += _WORD
        elif word:
            for x in range(start, start + _WORD):
                pattern = np.int64(cubes[unsigned(y * row + x)])
                patterns[unsigned(pattern)] += 1
                sign = (pattern >> 6 & 1) - (pattern >> 7)  # -1 at a run's start, and 1 just after its end
                if sign:
                    count += sign * x
                    sum_x += sign * x * (x - 1.0) / 2
                    sum_xx += sign * x * (x - 1.0) * (2 * x - 1) / 6
                    ends[0, z, y] = min(ends[0, z, y], x)
                    ends[1, z, y] = 1 - x
    patterns[N_PATTERNS - 1] += inside
    moments[0, 0] += count
    moments[0, 1] += count * z
    moments[0, 2] += count * y
    moments[0, 3] += sum_x
    moments[1, 1] += count * z * z
    moments[1, 2] += count * z * y
    moments[1, 3] += sum_x * z
    moments[2, 2] += count * y * y
    moments[2, 3] += sum_x * y
    moments[3, 3] += sum_xx
