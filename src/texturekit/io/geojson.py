"""Streaming features to a GeoJSON file, which QGIS and QuPath open."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import orjson

from texturekit._core.errors import InputError
from texturekit.image.grid import Grid
from texturekit.io.atomic import SOFTWARE, PathLike, replacing
from texturekit.io.images.files import file_head

_BEGINNING = f'{{"generator":"{SOFTWARE}",'.encode()
_LONGITUDE_LATITUDE = "OGC:CRS84"


def is_our_geojson(path: str) -> bool:
    """Return whether `geojson_writer` wrote a file. A program that edits it drops the mark."""
    return file_head(path).startswith(_BEGINNING)


def check_placeable(grid: Grid, option: str) -> None:
    """Refuse a scene whose polygons, which `option` asks for, would not lie where a GIS shows it."""
    if grid.is_on_earth and grid.space != "map":
        raise InputError(f"{option} needs a scene that is warped to a map, and this has control points; run gdalwarp")


class FeatureWriter:
    """Writes a collection's features. Those that come first set its coordinate system."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._has_begun = False
        self._crs = ""
        self._separator = b"\n"

    def write(self, geometries: Sequence[Any], properties: Sequence[Mapping[str, Any]], crs: str) -> None:
        """Add a feature for each geometry. `crs` is their coordinate system as WKT, or empty if they have none."""
        if not self._has_begun:
            self._begin(crs)
        if geometries and crs != self._crs:
            from rasterio.warp import transform_geom

            geometries = transform_geom(crs, self._crs, list(geometries))
        for geometry, own in zip(geometries, properties, strict=True):
            feature = {"type": "Feature", "properties": own, "geometry": geometry}
            self._file.write(self._separator + orjson.dumps(feature))
            self._separator = b",\n"

    def finish(self) -> None:
        if not self._has_begun:
            self._begin("")
        self._file.write(b"\n]}\n")

    def _begin(self, crs: str) -> None:
        """Write the collection's first members.

        GeoJSON can name a coordinate system only by its code. Staying in that system keeps long edges exact.
        """
        members: dict[str, Any] = {"type": "FeatureCollection"}
        self._crs = crs
        if crs:
            from rasterio.crs import CRS

            system = CRS.from_wkt(crs)
            if code := system.to_epsg(confidence_threshold=90):
                members["crs"] = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}"}}
            elif system.is_projected or system.is_geographic:  # a site's own system is not tied to the Earth
                self._crs = _LONGITUDE_LATITUDE
        self._file.write(_BEGINNING + orjson.dumps(members)[1:-1] + b',"features":[')
        self._has_begun = True


@contextmanager
def geojson_writer(path: PathLike) -> Iterator[FeatureWriter]:
    """Yield the writer of a file that appears only if the block succeeds."""
    with replacing(path) as draft, open(draft, "wb") as file:
        writer = FeatureWriter(file)
        yield writer
        writer.finish()
