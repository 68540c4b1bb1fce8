"""Pyradiomics' classes shape and shape2D."""

import math
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.features.shape.cubes import N_PATTERNS, pattern_triangles
from texturekit.features.shape.hull import convex_hull, longest_distance
from texturekit.features.shape.mesh import scan_mask

_EDGE_MIDDLES = [point for point in product((0, 0.5, 1), repeat=3) if point.count(0.5) == 1]

# Where a cube's corners can be joined in several ways, pyradiomics often takes another than our mesh does. For each
# such pattern, these are the triangles that give its area and volume, found by measuring all 256 patterns with it.
# A hexadecimal digit is a place in `_EDGE_MIDDLES`.
_OTHER_TRIANGLES = {
    61: "05a 0a9 096 067 072",
    62: "016 067 07a 0a9 094",
    65: "04b 49b 0b1 b61",
    67: "12b 25b 54b 49b 1b6",
    70: "015 195 9b5 b35 325",
    72: "239 369 297 9b7",
    73: "042 492 9b2 b72 136",
    74: "039 369 095 9b7 975",
    75: "136 497 9b7 475",
    82: "024 258 28b 2b6 264",
    86: "014 253 583 8b3",
    88: "236 264 248 28b 2b7",
    89: "08b 0b2 b72 136",
    90: "034 364 587 8b7",
    91: "136 587 8b7",
    94: "014 587 8b7",
    96: "5a6 ab6 568 698",
    97: "051 5a1 ab1 b61 498",
    98: "026 2a6 ab6 068 698",
    99: "12a 1a6 ab6 498",
    100: "195 985 153 5ab 5b3",
    101: "05b 5ab 0b3 498",
    102: "018 198 2a3 ab3",
    103: "2a3 ab3 498",
    104: "235 365 695 985 7ab",
    105: "052 136 498 7ab",
    106: "038 368 698 7ab",
    107: "136 498 7ab",
    108: "192 982 852 7ab",
    109: "052 498 7ab",
    110: "018 198 7ab",
    111: "498 7ab",
    118: "014 2a3 ab3",
    120: "235 365 645 7ab",
    121: "052 136 7ab",
    122: "034 364 7ab",
    123: "136 7ab",
    124: "142 452 7ab",
    125: "052 7ab",
    155: "135 3b5 ba5 159 589",
    157: "086 896 062 6ba 6a2",
    167: "27b 2b8 284 246 263",
    173: "042 462 6b2 b82 852",
    181: "059 579 7b9 093 963",
    185: "051 523 53b 5b9 591",
    188: "16b 1b2 b94 b45 b52",
    193: "049 09a 0a7 076 061",
    194: "027 076 069 09a 0a5",
    195: "126 276 495 9a5",
    198: "015 19a 1a5 273",
    199: "273 495 9a5",
    201: "042 492 9a2 136",
    203: "136 495 9a5",
    210: "024 274 764 58a",
    211: "126 276 58a",
    214: "014 273 58a",
    215: "273 58a",
    217: "082 8a2 136",
    218: "034 364 58a",
    222: "014 58a",
    225: "051 576 561 498",
    227: "126 276 498",
    229: "053 573 498",
    230: "018 198 273",
    233: "052 136 498",
    235: "136 498",
    237: "052 498",
    246: "014 273",
    249: "052 136",
}


def shape_features(name: str, inside: np.ndarray, spacing: np.ndarray, across: int) -> dict[str, float]:
    """Return every feature of a shape class. `spacing` is in the array's order, and shape2D drops the axis `across`."""
    if name == "shape":
        return _of_volume(inside, spacing)
    if inside.ndim == 2:
        return _of_plane(inside, spacing)
    if inside.shape[across] > 1:
        raise InputError(
            f"shape2D needs a mask of one slice, and this has {inside.shape[across]}; "
            "list the classes under featureClass, without shape2D"
        )
    return _of_plane(inside.squeeze(across), np.delete(spacing, across))


def _of_volume(inside: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    scan = scan_mask(inside)
    area, volume = _area_and_volume(inside, spacing)
    least, minor, major = _axis_lengths(scan.moments, spacing)
    vertices = _vertices(inside)
    sphere_area = (36 * math.pi * volume**2) ** (1 / 3)
    return {
        "Compactness1": volume / math.sqrt(math.pi * area**3),
        "Compactness2": (sphere_area / area) ** 3,
        "Elongation": minor / major,
        "Flatness": least / major,
        "LeastAxisLength": least,
        "MajorAxisLength": major,
        "Maximum2DDiameterColumn": _longest_in_planes(vertices, spacing, axis=1),
        "Maximum2DDiameterRow": _longest_in_planes(vertices, spacing, axis=2),
        "Maximum2DDiameterSlice": _longest_in_planes(vertices, spacing, axis=0),
        "Maximum3DDiameter": longest_distance(convex_hull(scan, tuple(spacing.tolist())).vertices),
        "MeshVolume": volume,
        "MinorAxisLength": minor,
        "SphericalDisproportion": area / sphere_area,
        "Sphericity": sphere_area / area,
        "SurfaceArea": area,
        "SurfaceVolumeRatio": area / volume,
        "VoxelVolume": np.count_nonzero(inside) * float(spacing.prod()),
    }


def _of_plane(inside: np.ndarray, spacing: np.ndarray) -> dict[str, float]:
    """Measure the outline that marching squares draws. Pixels that share only a corner stay apart."""
    squares = np.bincount(_patterns(inside).ravel(), minlength=16)
    by_corners = np.bincount(np.bitwise_count(np.arange(16)), squares)
    diagonals, along_x, along_y = (squares[pattern] + squares[15 - pattern] for pattern in (0b0110, 0b0011, 0b0101))
    height, width = spacing
    cut_corners = by_corners[1] + by_corners[3] + 2 * diagonals
    perimeter = cut_corners * math.hypot(height, width) / 2 + along_x * width + along_y * height
    area = (by_corners @ [0, 1 / 8, 1 / 2, 7 / 8, 1] - diagonals / 4) * height * width
    in_a_slice = np.array([0, height, width])
    _, minor, major = _axis_lengths(scan_mask(np.ascontiguousarray(inside)).moments, in_a_slice)
    circle_perimeter = 2 * math.sqrt(math.pi * area)
    return {
        "Elongation": minor / major,
        "MajorAxisLength": major,
        "MaximumDiameter": longest_distance(np.insert(_vertices(inside), 0, 0, axis=0) * in_a_slice[:, None]),
        "MeshSurface": area,
        "MinorAxisLength": minor,
        "Perimeter": perimeter,
        "PerimeterSurfaceRatio": perimeter / area,
        "PixelSurface": np.count_nonzero(inside) * height * width,
        "SphericalDisproportion": perimeter / circle_perimeter,
        "Sphericity": circle_perimeter / perimeter,
    }


def _axis_lengths(moments: np.ndarray, spacing: np.ndarray) -> list[float]:
    """Return four standard deviations along each principal axis, from the shortest."""
    means = moments[1:] / moments[0, 0]
    covariance = (means[:, 1:] - np.outer(means[:, 0], means[:, 0])) * np.outer(spacing, spacing)
    return (4 * np.sqrt(np.linalg.eigvalsh(covariance).clip(0))).tolist()


def _patterns(inside: np.ndarray) -> np.ndarray:
    """Return the pattern of each square or cube of voxels, in the mask with an empty frame."""
    patterns = np.pad(inside, 1).view(np.uint8)
    for bit, axis in enumerate(reversed(range(inside.ndim))):
        before = (slice(None),) * axis
        patterns = patterns[(*before, slice(-1))] | patterns[(*before, slice(1, None))] * np.uint8(2**2**bit)
    return patterns


@cache
def _triangles() -> tuple[np.ndarray, np.ndarray]:
    """Return each triangle's pattern, and its three corners."""
    patterns = []
    corners: list[Any] = []
    for pattern in range(N_PATTERNS):
        other = [
            [_EDGE_MIDDLES[int(digit, 16)] for digit in each] for each in _OTHER_TRIANGLES.get(pattern, "").split()
        ]
        triangles = other or pattern_triangles(pattern)
        patterns += [pattern] * len(triangles)
        corners += triangles
    return np.array(patterns), np.array(corners)


def _area_and_volume(inside: np.ndarray, spacing: np.ndarray) -> tuple[float, float]:
    """Add up the triangles' areas, and the signed tetrahedra between them and the frame's first voxel.

    Pyradiomics' mesh can have holes, so that its volume depends on this origin.
    """
    cubes = _patterns(inside)
    places = np.flatnonzero((cubes != 0) & (cubes != N_PATTERNS - 1))
    found = cubes.take(places)
    patterns, corners = _triangles()
    counts = np.bincount(found, minlength=N_PATTERNS)[patterns]
    index_sums = np.array([np.bincount(found, index, N_PATTERNS) for index in np.unravel_index(places, cubes.shape)])
    a, b, c = corners.transpose(1, 0, 2) * spacing
    normals = np.cross(b - a, c - a) / 2
    corner_sums = counts[:, None] * a + index_sums.T[patterns] * spacing
    return float(counts @ np.linalg.norm(normals, axis=1)), float((corner_sums * normals).sum() / 3)


def _vertices(inside: np.ndarray) -> np.ndarray:
    """Return the middle of each face between the mask and the rest, with a row of indices for each axis."""
    framed = np.pad(inside, 1)
    vertices = []
    for axis in range(inside.ndim):
        differs = np.diff(framed, axis=axis)
        faces = np.array(np.unravel_index(np.flatnonzero(differs), differs.shape), float)
        faces[axis] += 0.5
        vertices.append(faces)
    return np.hstack(vertices)


def _longest_in_planes(vertices: np.ndarray, spacing: np.ndarray, axis: int) -> float:
    """Return the greatest distance between two vertices at the same place along an axis."""
    points = (vertices * spacing[:, None])[:, vertices[axis].argsort()]
    planes = np.split(points, np.flatnonzero(np.diff(points[axis])) + 1, axis=1)
    return max(longest_distance(np.ascontiguousarray(plane)) for plane in planes)
