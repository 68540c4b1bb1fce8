"""The size and form of flat regions. The hull is that of the middles of the pixels' sides, as in scikit-image."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from texturekit._core.jit import kernel
from texturekit.features.shape.cubes import N_PATTERNS
from texturekit.features.shape.hull import longest_distance, lower_chain
from texturekit.features.shape.mesh import EMPTY_ROW, mask_and_spacing, scan_mask
from texturekit.image.image import Image, bounding_box

# A slice is the upper face of one layer of cubes, and the lower of the next. These are the corners of the upper face.
_TOP_LEFT, _TOP_RIGHT, _BOTTOM_LEFT, _BOTTOM_RIGHT = (np.arange(N_PATTERNS) >> bit & 1 for bit in range(4, 8))
_CORNERS = _TOP_LEFT + _TOP_RIGHT + _BOTTOM_LEFT + _BOTTOM_RIGHT
# Gray's count of each square's turns, for pixels that touch at a side or a corner.
_EULER = (1 * (_CORNERS == 1) - (_CORNERS == 3) - 2 * ((_CORNERS == 2) & (_TOP_LEFT == _BOTTOM_RIGHT))) / 4
_ROUNDING = 1e-12  # a variance under this share of the greater is 0


def outline_features(images: Sequence[Image]) -> np.ndarray:
    """Return a row of `OUTLINE` for each image."""
    return np.array([_features(*_flat(*mask_and_spacing(image))) for image in images])


def _flat(mask: np.ndarray, spacing: tuple[float, ...]) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return a flat mask as it is. Of a volume's, return the plane that holds all of it, or else its largest slice."""
    if mask.ndim == 2:
        return mask, spacing
    axis = mask.shape.index(1) if 1 in mask.shape else 0
    plane = max(np.moveaxis(mask, axis, 0), key=np.count_nonzero)
    return np.ascontiguousarray(plane[bounding_box(plane)]), spacing[:axis] + spacing[axis + 1 :]


def _features(mask: np.ndarray, spacing: tuple[float, ...]) -> tuple[float, ...]:
    height, width = spacing
    scan = scan_mask(mask)
    (count, _, sum_y, sum_x), _, (_, _, sum_yy, sum_yx), (_, _, _, sum_xx) = scan.moments.tolist()
    area = count * height * width
    perimeter, euler_number = (_square_weights(height, width) @ scan.patterns).tolist()
    variance_y = (sum_yy - sum_y * sum_y / count) / count * height**2
    variance_x = (sum_xx - sum_x * sum_x / count) / count * width**2
    covariance = (sum_yx - sum_y * sum_x / count) / count * height * width
    gap = math.hypot(variance_y - variance_x, 2 * covariance)
    greater = (variance_y + variance_x + gap) / 2
    lesser = greater - gap if greater - gap > _ROUNDING * greater else 0.0
    hull_count, longest, narrowest = _measure_hull(scan.ends, height, width)
    return (
        area,
        perimeter,
        4 * math.pi * area / perimeter**2,
        math.sqrt(4 * area / math.pi),
        4 * math.sqrt(greater),
        4 * math.sqrt(lesser),
        math.sqrt(lesser / greater) if greater else math.nan,
        math.sqrt(1 - lesser / greater) if greater else math.nan,
        count / mask.size,
        count / hull_count,
        longest,
        narrowest,
        euler_number,
    )


@lru_cache(maxsize=64)
def _square_weights(height: float, width: float) -> np.ndarray:
    """Return what each pattern adds to the perimeter and to the Euler number.

    The perimeter is by Crofton's formula: half the outline's crossings with lines, over all angles and offsets. The
    lines are the rows, columns and diagonals, and each stands for the angles that are nearest to it.
    """
    slope = math.atan2(height, width)
    along_rows = (_TOP_LEFT ^ _TOP_RIGHT) * height * slope
    along_columns = (_TOP_LEFT ^ _BOTTOM_LEFT) * width * (math.pi / 2 - slope)
    diagonals = (_TOP_LEFT ^ _BOTTOM_RIGHT) + (_TOP_RIGHT ^ _BOTTOM_LEFT)
    along_diagonals = diagonals * height * width / math.hypot(height, width) * math.pi / 4
    return np.array([(along_rows + along_columns + along_diagonals) / 2, _EULER])


@kernel
def _measure_hull(ends: np.ndarray, height: float, width: float) -> tuple[int, float, float]:
    """Return the number of pixels whose centres are in the hull, and its greatest and least width."""
    n_lines = 2 * ends.shape[2] + 1  # in half pixels: the odd lines pass through the centres
    reach = np.empty(n_lines, np.int64)
    chain = np.empty(n_lines, np.int64)
    ys = np.empty(2 * n_lines)
    xs = np.empty(2 * n_lines)
    n_vertices = 0
    count = ends.shape[2]
    for side in range(2):
        reach[:] = EMPTY_ROW
        for y in range(ends.shape[2]):
            if ends[side, 0, y] != EMPTY_ROW:
                reach[2 * y] = min(reach[2 * y], 2 * ends[side, 0, y])
                reach[2 * y + 1] = 2 * ends[side, 0, y] - 1
                reach[2 * y + 2] = 2 * ends[side, 0, y]
        size = lower_chain(reach, chain)
        for k in range(size):
            line = chain[size - 1 - k if side else k]  # down the left, and up the right
            ys[n_vertices] = line * height / 2
            xs[n_vertices] = (1 - 2 * side) * reach[line] * width / 2
            n_vertices += 1
        for k in range(size - 1):
            start, stop = chain[k], chain[k + 1]
            for line in range(start | 1, stop, 2):
                crossing = reach[start] * (stop - line) + reach[stop] * (line - start)
                count += -crossing // (2 * (stop - start))
    vertices = np.zeros((3, n_vertices))
    narrowest = np.inf
    for i in range(n_vertices):
        vertices[1, i], vertices[2, i] = ys[i], xs[i]
        down = ys[(i + 1) % n_vertices] - ys[i]
        across = xs[(i + 1) % n_vertices] - xs[i]
        furthest = 0.0
        for j in range(n_vertices):
            furthest = max(furthest, abs(down * (xs[j] - xs[i]) - across * (ys[j] - ys[i])))
        if furthest:
            narrowest = min(narrowest, furthest / np.sqrt(down * down + across * across))
    return count, longest_distance(vertices), narrowest
