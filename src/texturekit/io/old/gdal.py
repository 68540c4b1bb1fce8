"""Rasters and georeferencing that only GDAL reads: JPEG 2000, VRT, ERDAS, and sidecar files."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np

from texturekit._core.errors import import_extra
from texturekit.image.image import in_any_band
from texturekit.io.old.scan import check_size, pick_channels
from texturekit.io.old.tiff import geo_tags


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    rasterio = import_extra("rasterio", "geo")
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        dataset = rasterio.open(os.path.abspath(path))
    with dataset:
        yield dataset


def raster_shape(path: str) -> tuple[int, int]:
    with _opened(path) as dataset:
        return dataset.height, dataset.width


def read_rows(path: str, band: int | None, rows: slice) -> np.ndarray:
    with _opened(path) as dataset:
        check_size((rows.stop - rows.start, dataset.width))
        bands = [i for i, kind in enumerate(dataset.colorinterp, 1) if kind.name != "alpha"]
        if band and band in dataset.indexes:
            bands, band = [band], None
        values = dataset.read(bands, window=((rows.start, rows.stop), (0, dataset.width)), masked=True)
        samples = np.moveaxis(values, 0, -1)
        return pick_channels(np.ma.getdata(samples), in_any_band(np.ma.getmaskarray(samples)), band)


def georeferencing(path: str) -> list[tuple[Any, ...]]:
    """The raster's CRS and transform as GeoTIFF tags, which GDAL works out for a one-pixel copy."""
    with _opened(path) as dataset, import_extra("rasterio", "geo").MemoryFile() as memory:
        if dataset.crs is None and dataset.transform.is_identity:
            return []
        place = {"crs": dataset.crs, "transform": dataset.transform}
        memory.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **place).close()
        return geo_tags(BytesIO(memory.read()))
