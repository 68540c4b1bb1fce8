"""Polygons from GeoJSON, GeoPackage and shapefiles."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import orjson

from texturekit._core.columns import listed
from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import Frame
from texturekit.image.placing import covering_box
from texturekit.io.images.failures import decoding
from texturekit.io.images.files import check_ordinary, file_bytes, file_head, unicode_name
from texturekit.io.labels.attributes import polygon_tags
from texturekit.io.labels.drawing import Outline, Polygon, Tag, closed

_LONGITUDE_LATITUDE = "OGC:CRS84"
_SIGNATURES = (b"SQLite format 3", b"\0\0\x27\x0a")  # GeoPackage and shapefile


class Polygons:
    """A file's polygons, in the coordinate system `crs` if it names one."""

    def __init__(self, path: str) -> None:
        is_geojson = path.lower().endswith((".geojson", ".json"))
        features, self._crs = _read_geojson(path) if is_geojson else _read_layer(path)
        self._may_be_degrees = is_geojson
        try:
            shapes = [list(_polygons(feature.get("geometry"))) for feature in features]
            properties = [dict(feature.get("properties") or {}) for feature in features]
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError("it is not GeoJSON: a feature's geometry or properties are malformed") from error
        if not any(shapes):
            raise InputError("it holds no polygons; points and lines mark no area")
        tags, self.class_fault = polygon_tags(properties)
        self._shapes = {tag.number: polygons for tag, polygons in zip(tags, shapes, strict=True) if polygons}
        self.tags = [tag for tag in tags if tag.number in self._shapes]

    def outlines(self, image: Frame, tags: Sequence[Tag]) -> list[Outline]:
        if len(image.shape) != 2:
            raise InputError("its polygons are flat, and the image is a volume")
        if not tags:
            return []
        # All the rings are reprojected in one call, since setting up the transformation is most of its time.
        rings = [ring for tag in tags for polygon in self._shapes[tag.number] for ring in polygon]
        points = _in_pixels(np.concatenate(rings), self._coordinate_system(image), image)
        moved_rings = iter(np.split(points, np.cumsum(list(map(len, rings)))))
        outlines = []
        for tag in tags:
            polygons = [[next(moved_rings) for _ in polygon] for polygon in self._shapes[tag.number]]
            outer = np.concatenate([polygon[0] for polygon in polygons])
            ends = np.array([(0, *outer.min(axis=0)), (0, *outer.max(axis=0))])
            box = covering_box(ends, image.shape) if np.isfinite(ends).all() else None
            if box is not None:
                outlines.append(Outline(tag, box, {0: polygons}))
        return outlines

    def _coordinate_system(self, image: Frame) -> str | None:
        """The system to reproject from: "" where it is the image's own, and None where the points are pixels."""
        if image.grid.space != "map":
            if image.grid.is_on_earth or self._crs:
                raise InputError(
                    "its polygons are in map coordinates, and the image has no transform that puts it on a map"
                )
            return None
        from texturekit.io.labels.projection import differ

        crs = self._crs
        if not crs and self._may_be_degrees and self._fits_the_globe():
            crs = _LONGITUDE_LATITUDE  # as the standard says, though many programs write the image's own coordinates
        with decoding():
            return crs if differ(crs, image.grid.crs) else ""

    def _fits_the_globe(self) -> bool:
        outer_rings = (polygon[0] for polygons in self._shapes.values() for polygon in polygons)
        return all((np.abs(ring) <= (360, 90)).all() for ring in outer_rings)


def _in_pixels(ring: np.ndarray, crs: str | None, image: Frame) -> np.ndarray:
    """From (x, y) to (row, column)."""
    if crs is None:
        return ring[:, ::-1] - 0.5  # (0, 0) is the corner of the first pixel, not its centre
    from texturekit.io.labels.projection import map_to_pixels, reprojected

    points = reprojected(ring, crs, image.grid.crs) if crs else ring
    with np.errstate(invalid="ignore"):
        return map_to_pixels(points, image.grid)[:, 1:]


def _read_geojson(path: str) -> tuple[list[Any], str]:
    """Not through GDAL, which cannot tell pixels from degrees, reads no bare list, and fetches a linked system."""
    with decoding():
        document = orjson.loads(file_bytes(path).removeprefix(b"\xef\xbb\xbf"))
    if isinstance(document, list):  # as QuPath writes
        return document, ""
    if not isinstance(document, dict) or "type" not in document:
        raise InputError("it is JSON, but not GeoJSON")
    crs = ""
    if document.get("crs"):
        crs = _crs_name(document["crs"])
    if document["type"] == "FeatureCollection":
        return document.get("features") or [], crs
    return [document if document["type"] == "Feature" else {"geometry": document}], crs


def _crs_name(member: Any) -> str:
    properties = member.get("properties") if isinstance(member, dict) else None
    name = properties.get("name") if isinstance(properties, dict) else None
    if not isinstance(name, str) or not name.lower().startswith(("urn:ogc:", "epsg:", "ogc:", "esri:")):
        raise InputError("its coordinate system is not given by a name such as EPSG:32633")
    return name


def _read_layer(path: str) -> tuple[list[Any], str]:
    """GDAL turns the file's one layer of polygons into GeoJSON."""
    if not file_head(path).startswith(_SIGNATURES):
        raise InputError("it is not a GeoPackage or a shapefile")
    check_ordinary(path)
    pyogrio = import_extra("pyogrio", "geo")
    with unicode_name(path) as name, decoding():
        layers = [
            layer for layer, kind in pyogrio.list_layers(name) if kind and not ("Point" in kind or "Line" in kind)
        ]
        if len(layers) > 1:
            raise InputError(f"it has {len(layers)} layers of polygons ({listed(layers)}); save one as its own file")
        if not layers:
            return [], ""
        facts, _, geometry, cells = pyogrio.raw.read(name, layer=layers[0], force_2d=True, datetime_as_string=True)
        text = BytesIO()
        options = {"driver": "GeoJSON", "geometry_type": "Unknown", "crs": _LONGITUDE_LATITUDE}  # a name, not used
        pyogrio.raw.write(text, geometry, cells, facts["fields"], **options)
    crs = facts["crs"] or ""
    return orjson.loads(text.getvalue())["features"], "" if "Undefined" in crs else crs


def _polygons(geometry: Any) -> Iterator[Polygon]:
    kind = geometry["type"] if geometry else None
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member)
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]:
            if rings and len(rings[0]) >= 3:
                yield [closed(np.array(ring, float)[:, [0, 1]]) for ring in rings if len(ring) >= 3]
