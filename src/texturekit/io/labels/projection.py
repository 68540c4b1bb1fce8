"""Between two coordinate systems, through GDAL."""

from collections.abc import Callable

import numpy as np
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import RasterioError

from texturekit.image.grid import Box, Grid, box_shape, covering_box, part_grid, world_to_pixels
from texturekit.io.images.gdal import corner_transform, unplaced_is_fine

_LATTICE = 21  # points a side with which a box is followed into the other system, where its edges bend
_MARGIN = 2  # pixels, for the bulge between those points


def differ(first: str, second: str) -> bool:
    """Return whether two coordinate systems differ.

    A file that names no coordinate system is taken to share the other's.
    """
    return bool(first and second) and first != second and CRS.from_user_input(first) != CRS.from_user_input(second)


def reprojected(points: np.ndarray, source_crs: str, target_crs: str) -> np.ndarray:
    """Reproject rows of (x, y). They are infinite if the target system does not reach that part of the Earth."""
    try:
        return np.column_stack(warp.transform(source_crs, target_crs, points[:, 0], points[:, 1]))
    except (CPLE_BaseError, RasterioError):
        return np.full((len(points), 2), np.inf)


def map_to_pixels(points: np.ndarray, grid: Grid) -> np.ndarray:
    """Convert from rows of (x, y) to rows of (slice, row, column)."""
    matrix = world_to_pixels(grid)
    return points @ matrix[:3, :2].T + matrix[:3, 3]


def source_box(target: Grid, box: Box, source: Grid, source_shape: tuple[int, ...]) -> Box | None:
    """Return the part of the source that lies under a box of the target; None if there is none."""
    rows, columns = np.meshgrid(*(np.linspace(span.start, span.stop, _LATTICE) for span in box))
    a, b, x_corner, d, e, y_corner = corner_transform(target)[:6]
    points = np.column_stack([(a * columns + b * rows + x_corner).ravel(), (d * columns + e * rows + y_corner).ravel()])
    points = reprojected(points, target.crs, source.crs)
    points = points[np.isfinite(points).all(axis=1)]
    if not points.size:
        return None
    pixels = map_to_pixels(points, source)
    margin = (0, _MARGIN, _MARGIN)
    return covering_box(np.array([pixels.min(axis=0) - margin, pixels.max(axis=0) + margin]), source_shape)


def take_reprojected(
    read: Callable[[Box], np.ndarray], source: Grid, source_shape: tuple[int, ...], target: Grid, box: Box
) -> np.ndarray:
    """Return the source's number under each pixel in the target's `box`, or 0."""
    under = source_box(target, box, source, source_shape)
    if under is None:
        return np.zeros(box_shape(box), bool)
    numbers = read(under)
    # GDAL warps each pixel's own index, from 1, since it would round the largest numbers through float64.
    indices = np.arange(1, numbers.size + 1, dtype=np.int32).reshape(numbers.shape)
    nearest = np.zeros(box_shape(box), np.int32)
    with unplaced_is_fine():
        warp.reproject(
            indices,
            nearest,
            src_transform=corner_transform(part_grid(source, under, (1, 1))),
            src_crs=source.crs,
            dst_transform=corner_transform(part_grid(target, box, (1, 1))),
            dst_crs=target.crs,
        )
    return np.insert(numbers.ravel(), 0, 0)[nearest]
