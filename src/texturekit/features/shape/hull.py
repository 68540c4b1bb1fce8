"""The convex hull of a mask's mesh, by quickhull [1]_.

The mesh's vertices lie on a grid of half voxels, so whole numbers make every test exact. Stretching keeps a hull
convex, so the voxel size is applied afterwards. Qhull takes longer than all the rest of `geometry`.

References
----------
.. [1] C. B. Barber, D. P. Dobkin and H. Huhdanpaa, "The quickhull algorithm for convex hulls", ACM Transactions on
   Mathematical Software 22(4), 1996.
"""

from typing import NamedTuple

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, signed
from texturekit.features.shape.mesh import EMPTY_ROW, Scan

_NONE = -1
_SEEN = -(2**62)  # in place of a plane's offset, marks a face that is being removed
_TETRAHEDRON = np.array([[0, 1, 2], [1, 0, 3], [2, 1, 3], [0, 2, 3]])
_ACROSS_EDGES = np.array([[1, 2, 3], [0, 3, 2], [0, 1, 3], [0, 2, 1]])  # the tetrahedron's neighbouring faces
_STEPS = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])


class Hull(NamedTuple):
    """A convex hull, in the voxel size's unit. `vertices` has a row for each of z, y and x."""

    volume: float
    area: float
    vertices: np.ndarray


def convex_hull(scan: Scan, spacing: tuple[float, ...]) -> Hull:
    """Return the convex hull of the mesh of a mask that is not empty."""
    points = _mesh_vertices(_corner_voxels(scan.ends), scan.ends)
    corners, planes = _quickhull(points, _first_corners(points))
    return Hull(*_measure(points, corners, planes, np.array(spacing) / 2))


@kernel
def longest_distance(points: np.ndarray) -> float:
    """Return the greatest distance between two points, which have a row for each of three coordinates."""
    z, y, x = points[0], points[1], points[2]
    longest = np.zeros(z.size)  # one for each point, so that the loop vectorises
    for i in range(z.size):
        for j in range(i):
            longest[j] = max(longest[j], (z[i] - z[j]) ** 2 + (y[i] - y[j]) ** 2 + (x[i] - x[j]) ** 2)
    square = 0.0
    for each in longest:
        square = max(square, each)
    return np.sqrt(square)


@inner_kernel
def lower_chain(values: np.ndarray, chain: np.ndarray) -> int:
    """Put in `chain` each i for which (i, values[i]) is a corner of the lower hull, and return their number.

    This is Andrew's monotone chain. Values of `EMPTY_ROW` are left out.
    """
    size = 0
    for i in range(values.size):
        if values[i] == EMPTY_ROW:
            continue
        while size > 1:
            first, middle = chain[size - 2], chain[size - 1]
            if (values[middle] - values[first]) * (i - first) < (values[i] - values[first]) * (middle - first):
                break
            size -= 1
        chain[size] = i
        size += 1
    return size


@kernel
def _corner_voxels(ends: np.ndarray) -> np.ndarray:
    """Return the ends of rows that are corners of the hull in both planes through the row. No other can be a corner."""
    _, depth, height = ends.shape
    chain = np.empty(max(depth, height), np.int64)
    column = np.empty(depth, np.int64)
    in_slice = np.full((depth, height), EMPTY_ROW)
    voxels = np.empty((ends.size, 3), np.int64)
    count = 0
    for side in range(2):
        in_slice[:] = EMPTY_ROW
        for z in range(depth):
            for k in range(lower_chain(ends[side, z], chain)):
                in_slice[z, chain[k]] = ends[side, z, chain[k]]
        for y in range(height):
            for z in range(depth):
                column[z] = ends[side, z, y]
            for k in range(lower_chain(column, chain)):
                if in_slice[chain[k], y] != EMPTY_ROW:
                    voxels[count, 0] = chain[k]
                    voxels[count, 1] = y
                    voxels[count, 2] = (1 - 2 * side) * column[chain[k]]
                    count += 1
    return voxels[:count]


@kernel
def _mesh_vertices(voxels: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return, in half voxels, the middles of the voxels' faces, but for those that the next row's span hides."""
    _, depth, height = ends.shape
    points = np.empty((len(_STEPS) * len(voxels), 3), np.int64)
    count = 0
    for i in range(len(voxels)):
        for step in _STEPS:
            z, y, x = voxels[i, 0] + step[0], voxels[i, 1] + step[1], voxels[i, 2] + step[2]
            if not (0 <= z < depth and 0 <= y < height and ends[0, z, y] <= x <= -ends[1, z, y]):
                for axis in range(3):
                    points[count, axis] = 2 * voxels[i, axis] + step[axis]
                count += 1
    return points[:count]


@inner_kernel
def _set_plane(points: np.ndarray, a: int, b: int, c: int, planes: np.ndarray, face: int) -> None:
    """Store the normal of a triangle, and its plane's offset."""
    offset = 0
    for axis in range(3):
        u, v = (axis + 1) % 3, (axis + 2) % 3
        normal = (points[b, u] - points[a, u]) * (points[c, v] - points[a, v])
        normal -= (points[b, v] - points[a, v]) * (points[c, u] - points[a, u])
        planes[face, axis] = normal
        offset += normal * points[a, axis]
    planes[face, 3] = offset


@inner_kernel
def _height(points: np.ndarray, point: int, planes: np.ndarray, face: int) -> int:
    """Return a point's height over a face's plane, times twice the face's area."""
    along = planes[face, 0] * points[point, 0] + planes[face, 1] * points[point, 1] + planes[face, 2] * points[point, 2]
    return along - planes[face, 3]


@kernel
def _first_corners(points: np.ndarray) -> np.ndarray:
    """Return four points that span a volume. The last lies under the plane of the others."""
    corners = np.zeros(4, np.int64)
    plane = np.zeros((1, 4), np.int64)
    face = signed(0)
    for i in range(len(points)):
        if points[i, 0] < points[corners[0], 0]:
            corners[0] = i
        if points[i, 0] > points[corners[1], 0]:
            corners[1] = i
    widest = 0
    for i in range(len(points)):
        _set_plane(points, corners[0], corners[1], i, plane, face)
        width = abs(plane[0, 0]) + abs(plane[0, 1]) + abs(plane[0, 2])
        if width > widest:
            widest = width
            corners[2] = i
    _set_plane(points, corners[0], corners[1], corners[2], plane, face)
    furthest = 0
    for i in range(len(points)):
        height = _height(points, i, plane, face)
        if abs(height) > abs(furthest):
            furthest = height
            corners[3] = i
    if furthest > 0:
        corners[0], corners[1] = corners[1], corners[0]
    return corners


@kernel
def _quickhull(points: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners and the plane of each face. A slot with no face has `_NONE` as its first corner."""
    n_points = len(points)
    slots = 3 * n_points + 4  # a hull has under 2 faces a point, and one step adds at most 1 a point
    corners = np.empty((slots, 3), np.int64)
    across = np.empty((slots, 3), np.int64)  # the face beyond the edge from each corner to the next
    planes = np.empty((slots, 4), np.int64)
    outside = np.empty(slots, np.int64)  # the first in each face's list of the points above it
    following = np.empty(n_points, np.int64)  # the next point in such a list
    visible = np.empty(slots, np.int64)
    new = np.empty(slots, np.int64)
    free = np.empty(slots, np.int64)
    starting_at = np.empty(n_points, np.int64)  # the new face whose edge on the horizon starts at each point
    for face in range(4):
        for k in range(3):
            corners[face, k] = first[_TETRAHEDRON[face, k]]
            across[face, k] = _ACROSS_EDGES[face, k]
        _set_plane(points, corners[face, 0], corners[face, 1], corners[face, 2], planes, face)
        outside[face] = _NONE
        new[face] = face
    for point in range(n_points):
        following[point] = point - 1
    _share_out(points, n_points - 1, following, new[:4], planes, outside)
    n_used = 4
    n_free = 0
    face = signed(0)
    n_finished = 0
    while n_finished < n_used:  # go round the faces until none has a point above it
        face = face + 1 if face + 1 < n_used else 0
        n_finished += 1
        if outside[face] == _NONE:
            continue
        n_finished = 0
        apex = _highest(points, outside[face], following, planes, face)
        # Remove the faces that the apex sees, and join it to each edge of the hole.
        visible[0] = face
        planes[face, 3] = _SEEN
        n_visible = 1
        n_new, done = 0, 0
        while done < n_visible:
            old = visible[done]
            done += 1
            for k in range(3):
                beyond = across[old, k]
                if planes[beyond, 3] == _SEEN:
                    continue
                if _height(points, apex, planes, beyond) > 0:
                    planes[beyond, 3] = _SEEN
                    visible[n_visible] = beyond
                    n_visible += 1
                    continue
                if n_free:
                    n_free -= 1
                    added = free[n_free]
                else:
                    added = n_used
                    n_used += 1
                start, stop = corners[old, k], corners[old, (k + 1) % 3]
                corners[added, 0], corners[added, 1], corners[added, 2] = start, stop, apex
                _set_plane(points, start, stop, apex, planes, added)
                outside[added] = _NONE
                across[added, 0] = beyond
                for j in range(3):
                    if corners[beyond, j] == stop:
                        across[beyond, j] = added
                starting_at[start] = added
                new[n_new] = added
                n_new += 1
        for added in new[:n_new]:
            across[added, 1] = starting_at[corners[added, 1]]
            across[across[added, 1], 2] = added
        for old in visible[:n_visible]:
            _share_out(points, outside[old], following, new[:n_new], planes, outside)
            outside[old] = corners[old, 0] = _NONE
            free[n_free] = old
            n_free += 1
    return corners[:n_used], planes[:n_used]


@inner_kernel
def _highest(points: np.ndarray, point: int, following: np.ndarray, planes: np.ndarray, face: int) -> int:
    """Return the point of a list that is highest over a face."""
    apex = point
    highest = 0
    while point != _NONE:
        height = _height(points, point, planes, face)
        if height > highest:
            highest = height
            apex = point
        point = following[point]
    return apex


@inner_kernel
def _share_out(
    points: np.ndarray, point: int, following: np.ndarray, faces: np.ndarray, planes: np.ndarray, outside: np.ndarray
) -> None:
    """Move each point of a list to the list of the first face that it is above. The others are inside the hull."""
    while point != _NONE:
        after = following[point]
        for face in faces:
            if _height(points, point, planes, face) > 0:
                following[point] = outside[face]
                outside[face] = point
                break
        point = after


@kernel
def _measure(
    points: np.ndarray, corners: np.ndarray, planes: np.ndarray, step: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the volume, the area and the vertices, for a grid with these steps."""
    cell = step[0] * step[1] * step[2]
    volume, area = 0.0, 0.0
    used = np.zeros(len(points), np.uint8)
    count = 0
    for face in range(len(corners)):
        if corners[face, 0] != _NONE:
            square = 0.0
            for k in range(3):
                square += (planes[face, k] * cell / step[k]) ** 2
                count += not used[corners[face, k]]
                used[corners[face, k]] = 1
            area += np.sqrt(square) / 2
            volume += planes[face, 3]
    vertices = np.empty((3, count))
    for point in range(len(points)):
        if used[point]:
            count -= 1
            for axis in range(3):
                vertices[axis, count] = points[point, axis] * step[axis]
    return volume * cell / 6, area, vertices
