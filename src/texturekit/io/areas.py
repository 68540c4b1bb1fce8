"""The area of a pixel: on the ground for a map, and on the specimen for a micrograph. A voxel has a volume."""

import math
from typing import NamedTuple

import numpy as np

from texturekit.image.grid import Gridded

_MAP_UNITS = {"metre": "m²", "foot": "ft²", "US survey foot": "US ft²", "unknown": "map units²"}
_POWERS = {2: "²", 3: "³"}
_LATTICE = 33  # points a side at which a projection's distortion is measured
# Surveyors' systems, such as UTM in its zone, distort areas by less. Their areas are given as a GIS gives them.
_SLIGHT_DISTORTION = 0.01


class PixelArea(NamedTuple):
    """The area of a pixel or the volume of a voxel, and its unit.

    Where a projection distorts areas, `size` is the mean, and `lattice` has the area at evenly spaced points, from the
    first pixel to the last.
    """

    size: float
    unit: str
    lattice: np.ndarray | None = None

    @property
    def varies(self) -> bool:
        return self.lattice is not None

    def in_rows(self, rows: slice, shape: tuple[int, ...]) -> np.ndarray:
        """Return the area of each pixel in some rows of an image, by bilinear interpolation."""
        assert self.lattice is not None
        down, across = (np.linspace(0, length - 1, _LATTICE) for length in shape)
        wanted = np.arange(rows.start, rows.stop)
        coarse_rows = np.column_stack([np.interp(wanted, down, column) for column in self.lattice.T])
        return np.array([np.interp(np.arange(shape[1]), across, row) for row in coarse_rows])


def pixel_area(image: Gridded) -> PixelArea | None:
    """Return the area of an image's pixels, or the volume of its voxels. None if they have no size, or are degrees."""
    grid = image.grid
    if grid.space != "map":
        if grid.spacing is None:
            return None
        length = grid.unit or ("mm" if grid.space == "patient" else "units")
        return PixelArea(math.prod(grid.spacing), length + _POWERS[len(image.shape)])
    from rasterio.crs import CRS

    from texturekit.io.images.gdal import corner_transform

    area = abs(corner_transform(grid).determinant)
    if not grid.crs:
        return PixelArea(area, "map units²")
    crs = CRS.from_wkt(grid.crs)
    if crs.is_geographic:
        return None
    unit = _MAP_UNITS.get(crs.linear_units, f"{crs.linear_units}²")
    if not crs.is_projected:  # a site's own system
        return PixelArea(area, unit)
    ground = _ground_areas(image) / crs.linear_units_factor[1] ** 2
    known = np.isfinite(ground) & (ground > 0)
    if (np.abs(ground[known] / area - 1) < _SLIGHT_DISTORTION).all():
        return PixelArea(area, unit)
    mean = float(ground[known].mean())
    return PixelArea(mean, unit, np.where(known, ground, mean))


def _ground_areas(image: Gridded) -> np.ndarray:
    """Return the square metres under a lattice of pixels, by Lambert's equal-area projection about the image's centre.

    They are NaN where the image's projection does not reach the Earth.
    """
    from texturekit.io.labels.projection import reprojected

    to_map = np.array(image.grid.affine)[:2]

    def projected(rows: np.ndarray, columns: np.ndarray, crs: str) -> np.ndarray:
        points = np.column_stack([rows.ravel(), columns.ravel()]) @ to_map[:, 1:3].T + to_map[:, 3]
        return reprojected(points, image.grid.crs, crs)

    height, width = image.shape
    [(longitude, latitude)] = projected(np.array(height / 2), np.array(width / 2), "OGC:CRS84")
    if not math.isfinite(longitude):
        return np.full((_LATTICE, _LATTICE), np.nan)
    equal_area = f"+proj=laea +lat_0={latitude} +lon_0={longitude} +datum=WGS84"
    columns, rows = np.meshgrid(np.linspace(0, width - 1, _LATTICE), np.linspace(0, height - 1, _LATTICE))
    left, right, top, bottom = (
        projected(rows + y, columns + x, equal_area) for x, y in ((-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5))
    )
    with np.errstate(invalid="ignore"):
        across, down = right - left, bottom - top
        return np.abs(across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0]).reshape(_LATTICE, _LATTICE)
