"""The surface that marching cubes [1]_ draws in a cube of eight voxel centres, derived for each of the 256 patterns.

Bit `4 z + 2 y + x` of a pattern is set if the corner (z, y, x) is in the mask. The surface passes through the middle
of each edge that has one end in the mask. So its area and the volume under it depend on the pattern alone.

References
----------
.. [1] W. E. Lorensen and H. E. Cline, "Marching cubes: a high resolution 3D surface construction algorithm",
   Computer Graphics 21(4), 1987.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np

N_PATTERNS = 256
_UPPER_CORNERS = 0b11110000
# The corners of each face, anticlockwise from outside.
_FACES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))

Point = tuple[float, ...]
Triangle = tuple[Point, Point, Point]


@lru_cache(maxsize=64)
def cube_areas(spacing: tuple[float, ...]) -> np.ndarray:
    """Return the area of each pattern's surface, for voxels of this size."""
    patterns, normals, _ = _triangles()
    areas = np.linalg.norm(normals * math.prod(spacing) / spacing, axis=1)
    return np.bincount(patterns, areas, N_PATTERNS)


@cache
def cube_volumes() -> np.ndarray:
    """Return the share of each pattern's cube that is inside the surface, by the divergence theorem along z."""
    patterns, normals, heights = _triangles()
    under_surface = np.bincount(patterns, normals[:, 0] * heights, N_PATTERNS)
    shadows = np.bincount(patterns, normals[:, 0], N_PATTERNS)
    # With the lower corners cleared, the surface's shadow is the part of the upper face that is inside.
    return under_surface - shadows[np.arange(N_PATTERNS) & _UPPER_CORNERS]


def pattern_triangles(pattern: int) -> list[Triangle]:
    """Return the triangles of a pattern's surface. Of covers that tie, this takes the first."""
    return [triangle for loop in _loops(pattern) for triangle in _covers(loop)[0]]


@cache
def _triangles() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each triangle's pattern, its outward normal with the length of its area, and its mean z.

    Covers that tie share their loop equally, so that turning or mirroring a mask changes nothing.
    """
    found = [
        (pattern, triangle, 1 / len(covers))
        for pattern in range(N_PATTERNS)
        for covers in map(_covers, _loops(pattern))
        for cover in covers
        for triangle in cover
    ]
    patterns, triangles, shares = map(np.array, zip(*found, strict=True))
    a, b, c = triangles.transpose(1, 0, 2)
    return patterns, np.cross(b - a, c - a) / 2 * shares[:, None], (a + b + c)[:, 0] / 3


def _loops(pattern: int) -> Iterator[tuple[Point, ...]]:
    """Yield the closed lines in which the surface meets the faces. Corners that share only a diagonal stay apart."""
    following = {}
    for face in _FACES:
        inside = [pattern >> corner & 1 for corner in face]
        for last in range(4):
            if inside[last - 1] and not inside[last]:
                first = last - 1
                while inside[first - 1]:
                    first -= 1
                following[_middle(face[first - 1], face[first])] = _middle(face[last - 1], face[last])
    while following:
        loop = [min(following)]
        while (point := following.pop(loop[-1])) != loop[0]:
            loop.append(point)
        yield tuple(loop)


@cache
def _middle(corner: int, other: int) -> Point:
    return tuple(((corner >> bit & 1) + (other >> bit & 1)) / 2 for bit in (2, 1, 0))


@cache
def _covers(loop: tuple[Point, ...]) -> list[tuple[Triangle, ...]]:
    """Return the ways to cut a loop into triangles with the greatest area, as the classic algorithm mostly does."""
    if len(loop) < 3:
        return [()]
    choices = [
        (*before, (loop[0], loop[apex], loop[-1]), *after)
        for apex in range(1, len(loop) - 1)
        for before in _covers(loop[: apex + 1])
        for after in _covers(loop[apex:])
    ]
    areas = [sum(map(_area, triangles)) for triangles in choices]
    greatest = max(areas)
    return [triangles for triangles, area in zip(choices, areas, strict=True) if math.isclose(area, greatest)]


@cache
def _area(triangle: Triangle) -> float:
    """Return the area by Heron's formula. A triangle may not cut across a face, which the next cube shares."""
    a, b, c = map(math.dist, triangle, (*triangle[1:], triangle[0]))
    if any(first == second == third != 0.5 for first, second, third in zip(*triangle, strict=True)):
        return -math.inf
    return math.sqrt((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c)) / 4
