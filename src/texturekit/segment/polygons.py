"""The outlines of a class image's patches as GeoJSON, which QGIS and QuPath open."""

from collections.abc import Mapping, Sequence
from typing import Any

from texturekit._core.parallel import batches
from texturekit.image.grid import Grid
from texturekit.io.geojson import geojson_writer
from texturekit.io.images.files import unicode_name

_CACHE_BYTES = 2**26  # for GDAL, which would otherwise keep the whole class image
_BATCH_POLYGONS = 1000  # enough to spread the cost of setting up a reprojection


def write_polygons(
    path: str, class_image: str, grid: Grid, names: Mapping[int, str], colours: Mapping[int, Sequence[int]]
) -> None:
    """Write a polygon, with its holes, for each 4-connected patch of one class. Its edges are those of the pixels.

    Coordinates are the map's if the image has one, and otherwise pixels from its top left corner. GDAL traces the
    whole file, so no tile cuts a polygon. `names` and `colours` are by the class's value.
    """
    import rasterio
    from rasterio.features import shapes

    from texturekit.io.images.gdal import unplaced_is_fine

    properties = {value: _properties(value, name, colours[value]) for value, name in names.items()}
    with unicode_name(class_image) as name, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), geojson_writer(path) as writer:
        with unplaced_is_fine():
            dataset = rasterio.open(name, GEOREF_SOURCES="INTERNAL")  # a world file beside it is the input's
        with dataset:
            patches = ((outline, int(value)) for outline, value in shapes(rasterio.band(dataset, 1)) if value)
            for batch in batches(patches, _BATCH_POLYGONS):
                outlines, values = zip(*batch, strict=True)
                writer.write(outlines, [properties[value] for value in values], grid.crs)


def _properties(value: int, name: str, colour: Sequence[int]) -> dict[str, Any]:
    """Return a class's columns for a GIS, and the same in QuPath's terms."""
    name = name.encode(errors="backslashreplace").decode()  # a class folder's name need not be valid Unicode
    classification = {"name": name, "color": list(colour)}
    return {"class": name, "value": value, "objectType": "annotation", "classification": classification}
