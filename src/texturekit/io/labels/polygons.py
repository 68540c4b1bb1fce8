"""Polygons from GeoJSON, GeoPackage, shapefiles and GeoDataFrames, with each one's number, name and class."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import orjson

from texturekit._core.columns import listed
from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import Gridded, covering_box
from texturekit.io.images.failures import decoding
from texturekit.io.images.files import check_ordinary, file_bytes, file_head, unicode_name
from texturekit.io.labels.drawing import Outline, Polygon, Tag, closed

_LONGITUDE_LATITUDE = "OGC:CRS84"
_SIGNATURES = (b"SQLite format 3", b"\0\0\x27\x0a")  # GeoPackage and shapefile

# Column names, in lower case and without separators. The first kind that the file has is used.
_CLASS_COLUMNS = (
    r"class(name|label|ification|id|code|value)?|c(name|id)",
    r"labels?(name)?",
    r"category|(land|lu|lc)?(cover|use)(type|class)?|lulc|crop(type|name)?|species|habitat|tissue|type|kind",
)
# What GIS and annotation programs add for their own use, and remarks.
_BOOKKEEPING = re.compile(
    r"(f|o|g|uu|object|global|ogcf)?id|objecttype|islocked|colou?r|(shape)?(area|leng(th)?|perimeter)|layer|path"
    r"|notes?|comments?|remarks?|description|date"
)

Cells = list[str]
"""A cell for each polygon, as text. An empty one is missing."""


class Polygons:
    """The polygons of a file, or of geopandas' GeoDataFrame or GeoSeries, in its coordinate system if it names one."""

    def __init__(self, item: Any) -> None:
        self._may_be_degrees = False
        if not isinstance(item, str | os.PathLike):
            features, self._crs = _read_frame(item)
        elif os.fspath(item).lower().endswith((".geojson", ".json")):
            features, self._crs = _read_geojson(os.fspath(item))
            self._may_be_degrees = True
        else:
            features, self._crs = _read_layer(os.fspath(item))
        try:
            shapes = [list(_polygons(feature.get("geometry"))) for feature in features]
            properties = [dict(feature.get("properties") or {}) for feature in features]
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError("it is not GeoJSON: a feature's geometry or properties are malformed") from error
        if not any(shapes):
            raise InputError("it holds no polygons; points and lines mark no area")
        if not all(np.isfinite(ring).all() for polygons in shapes for polygon in polygons for ring in polygon):
            raise InputError("a polygon has a coordinate that is not a number")
        tags, self.class_fault = polygon_tags(properties, [feature.get("id") for feature in features])
        self._shapes = {tag.number: polygons for tag, polygons in zip(tags, shapes, strict=True) if polygons}
        self.tags = [tag for tag in tags if tag.number in self._shapes]

    def outlines(self, image: Gridded, tags: Sequence[Tag]) -> list[Outline]:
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

    def _coordinate_system(self, image: Gridded) -> str | None:
        """Return the system to reproject from: "" where it is the image's own, and None where the points are pixels."""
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


def _in_pixels(ring: np.ndarray, crs: str | None, image: Gridded) -> np.ndarray:
    """Convert from (x, y) to (row, column)."""
    if crs is None:
        return ring[:, ::-1] - 0.5  # (0, 0) is the corner of the first pixel, not its centre
    from texturekit.io.labels.projection import map_to_pixels, reprojected

    points = reprojected(ring, crs, image.grid.crs) if crs else ring
    with np.errstate(invalid="ignore"):
        return map_to_pixels(points, image.grid)[:, 1:]


def _read_geojson(path: str) -> tuple[list[Any], str]:
    """Return the features and the name of their coordinate system.

    GDAL is not used: it cannot tell pixels from degrees, reads no bare list, and fetches a linked system.
    """
    text = file_bytes(path).removeprefix(b"\xef\xbb\xbf")
    with decoding():
        try:
            document = orjson.loads(text)
        except orjson.JSONDecodeError:  # QuPath writes a bare NaN or Infinity, which only the slower parser takes
            document = json.loads(text)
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
    """Return the file's one layer of polygons as GeoJSON features, and their coordinate system."""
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
        facts, keys, geometry, cells = pyogrio.raw.read(
            name, layer=layers[0], force_2d=True, datetime_as_string=True, return_fids=True
        )
        has_keys = bool(pyogrio.read_info(name, layer=layers[0])["fid_column"])  # a shapefile only counts its rows
        text = BytesIO()
        options = {"driver": "GeoJSON", "geometry_type": "Unknown", "crs": _LONGITUDE_LATITUDE}  # a name, not used
        pyogrio.raw.write(text, geometry, cells, facts["fields"], **options)
    crs = facts["crs"] or ""
    features = orjson.loads(text.getvalue())["features"]
    for feature, key in zip(features, keys.tolist(), strict=True):
        feature["id"] = key if has_keys else None
    return features, "" if "Undefined" in crs else crs


def _read_frame(frame: Any) -> tuple[list[Any], str]:
    """Return a GeoDataFrame's rows as GeoJSON features, and their coordinate system.

    As when geopandas saves it, the index counts only if it has a name or holds text.
    """
    if frame.ndim == 1:
        frame = frame.to_frame("geometry")
    if frame.active_geometry_name is None:
        raise InputError("the GeoDataFrame has no active column of geometry; call set_geometry")
    has_ids = frame.index.name is not None or frame.index.dtype.kind not in "iu"
    features = list(frame.iterfeatures(drop_id=not has_ids))
    for feature in features:
        feature["properties"] = {str(header): value for header, value in feature["properties"].items()}
    return features, frame.crs.to_wkt() if frame.crs else ""


def _polygons(geometry: Any) -> Iterator[Polygon]:
    kind = geometry["type"] if geometry else None
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member)
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]:
            if rings and len(rings[0]) >= 3:
                yield [closed(np.array(ring, float)[:, [0, 1]]) for ring in rings if len(ring) >= 3]


def polygon_tags(properties: list[dict[str, Any]], keys: Sequence[Any] = ()) -> tuple[list[Tag], str]:
    """Return a tag for each polygon, and the reason if they have no classes.

    `keys` are the features' own ids, which serve where there is no column `id`.
    """
    headers = dict.fromkeys(header for row in properties for header in row)
    columns = {header: [_as_text(row.get(header)) for row in properties] for header in headers}
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    by_key = {_key(header): cells for header, cells in columns.items()}
    blank = [""] * len(properties)
    ids = by_key.get("id") or list(map(_as_text, keys)) or blank
    numbers = [int(cell) if cell.isdecimal() else 0 for cell in ids]
    names = by_key.get("name", blank)
    if min(numbers) < 1 or max(numbers) >= 2**63 or len(set(numbers)) < len(numbers):
        numbers = list(range(1, len(properties) + 1))
        names = [name or own_id for name, own_id in zip(names, ids, strict=True)]
        if len(set(names)) < len(names) == len(set(ids)):
            names = ids
    candidates = _class_candidates(columns)
    classes = columns[candidates[0]] if len(candidates) == 1 else blank
    fault = ""
    if len(candidates) > 1:
        fault = f"any of its columns {listed(candidates)} could hold the class; name the right one 'class'"
    elif not candidates:
        fault = "its polygons have no column of class names; add one named 'class'"
    text_columns = [cells for cells in columns.values() if not _is_numeric(cells)]
    if not _is_numeric(ids) and "id" not in by_key:
        text_columns.append(ids)
    words = zip(classes, names, *text_columns, strict=True)
    return list(map(Tag, numbers, names, classes, words)), fault


def _class_candidates(columns: dict[str, Cells]) -> list[str]:
    """Return the columns that could hold the class.

    Of those, names are preferred to codes, and "class" to any other.
    """
    own = {header: cells for header, cells in columns.items() if not _BOOKKEEPING.fullmatch(_key(header))}
    best = _likeliest_kind(own) or [
        header for header in columns if _key(header) == "id" and _is_numeric(columns[header])
    ]
    if len(best) == 1 and _is_numeric(columns[best[0]]):
        codes = columns[best[0]]
        if len(set(codes)) < len(codes):  # with no code twice, any column of names would seem to go with them
            best += [header for header in own if header != best[0] and _same_classes(own[header], codes)]
    best = [header for header in best if not _is_numeric(columns[header])] or best
    return [header for header in best if _key(header) == "class"] or best


def _likeliest_kind(columns: dict[str, Cells]) -> list[str]:
    """Return columns with a telling name, or else of text, or else of whole numbers."""
    kinds = [[header for header in columns if re.fullmatch(pattern, _key(header))] for pattern in _CLASS_COLUMNS]
    if kinds[0]:
        return kinds[0]
    kinds.append([header for header, cells in columns.items() if not _is_numeric(cells)])
    kinds.append([header for header, cells in columns.items() if "".join(cells).isdecimal()])
    # A column that is the same throughout, such as type = field, comes after every one that tells polygons apart.
    varied = [[header for header in kind if len(set(columns[header])) > 1] for kind in kinds]
    return next((kind for kind in varied + kinds if kind), [])


def _same_classes(first: Cells, second: Cells) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _is_numeric(cells: Cells) -> bool:
    return all(re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", cell) for cell in cells if cell)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):  # QuPath's classification has a name and a colour
        value = value.get("name") or ": ".join(map(str, value.get("names") or ()))
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None or isinstance(value, list | bool) else str(value).strip()
