"""The outlines of a class image's patches as GeoJSON, which QGIS and QuPath open."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from texturekit._core.errors import InputError
from texturekit._core.parallel import batches
from texturekit.image.grid import Grid
from texturekit.io.atomic import SOFTWARE, replacing
from texturekit.io.images.files import file_head, unicode_name

_BEGINNING = f'{{"generator":"{SOFTWARE}",'.encode()
_LONGITUDE_LATITUDE = "OGC:CRS84"
_CACHE_BYTES = 2**26  # for GDAL, which would otherwise keep the whole class image
_BATCH_POLYGONS = 1000  # enough to spread the cost of setting up a reprojection


def is_our_geojson(path: str) -> bool:
    """Return whether `write_polygons` wrote a file. A program that edits it drops the mark."""
    return file_head(path).startswith(_BEGINNING)


def check_placeable(grid: Grid) -> None:
    """Refuse a scene whose polygons would not lie where a GIS shows it."""
    if grid.is_on_earth and grid.space != "map":
        raise InputError("--polygons needs a scene that is warped to a map, and this has control points; run gdalwarp")


def write_polygons(
    path: str, class_image: str, grid: Grid, names: Mapping[int, str], colours: Mapping[int, Sequence[int]]
) -> None:
    """Write a polygon, with its holes, for each 4-connected patch of one class. Its edges are those of the pixels.

    Coordinates are the map's if the image has one, and otherwise pixels from its top left corner. GDAL traces the
    whole file, so no tile cuts a polygon. `names` and `colours` are by the class's value.
    """
    import rasterio
    from rasterio.features import shapes
    from rasterio.warp import transform_geom

    from texturekit.io.images.gdal import unplaced_is_fine

    properties = {value: _properties(value, name, colours[value]) for value, name in names.items()}
    header, needs_degrees = _header(grid)
    with unicode_name(class_image) as name, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), replacing(path) as draft:
        with unplaced_is_fine():
            dataset = rasterio.open(name, GEOREF_SOURCES="INTERNAL")  # a world file beside it is the input's
        with dataset, open(draft, "wb") as file:
            file.write(_BEGINNING + header + b',"features":[')
            patches = ((outline, int(value)) for outline, value in shapes(rasterio.band(dataset, 1)) if value)
            separator = b"\n"
            for batch in batches(patches, _BATCH_POLYGONS):
                outlines = [outline for outline, _ in batch]
                if needs_degrees:
                    outlines = transform_geom(grid.crs, _LONGITUDE_LATITUDE, outlines)
                for outline, (_, value) in zip(outlines, batch, strict=True):
                    feature = {"type": "Feature", "properties": properties[value], "geometry": outline}
                    file.write(separator + orjson.dumps(feature))
                    separator = b",\n"
            file.write(b"\n]}\n")


def _properties(value: int, name: str, colour: Sequence[int]) -> dict[str, Any]:
    """Return a class's columns for a GIS, and the same in QuPath's terms."""
    name = name.encode(errors="backslashreplace").decode()  # a class folder's name need not be valid Unicode
    classification = {"name": name, "color": list(colour)}
    return {"class": name, "value": value, "objectType": "annotation", "classification": classification}


def _header(grid: Grid) -> tuple[bytes, bool]:
    """Return the collection's first members, and whether its points must become longitudes and latitudes.

    GeoJSON can name a coordinate system only by its code. Staying in that system keeps long edges exact.
    """
    from rasterio.crs import CRS

    members: dict[str, Any] = {"type": "FeatureCollection"}
    needs_degrees = False
    if grid.crs:
        crs = CRS.from_wkt(grid.crs)
        if code := crs.to_epsg(confidence_threshold=90):
            members["crs"] = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}"}}
        else:
            needs_degrees = crs.is_projected or crs.is_geographic  # a site's own system is not tied to the Earth
    return orjson.dumps(members)[1:-1], needs_degrees
