"""xarray's DataArrays, read as the files that they came from.

rioxarray keeps a file's nodata, scale and place in attributes, by the CF conventions. Neither library is imported.
"""

import sys
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.image.grid import UNKNOWN_GRID, Grid
from texturekit.image.image import check_numbers
from texturekit.io.images.failures import check_size
from texturekit.io.images.reading import Reading
from texturekit.io.images.stored import Calibration, Colours, ImageHeader, InMemory, linear_calibration

_PLANES = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))
_NOT_BANDS = ("time", "t", "z")
_NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "fill_value", "nodata")
_WHITE = {"uint8": 255, "uint16": 65535}  # of the number types that can have alpha
_TOLERANCE = 0.01  # in pixels: how far coordinates may be from an even grid


def is_data_array(item: Any) -> bool:
    """Return whether it is a DataArray that names its rows and columns. Any other is a plain array."""
    return hasattr(item, "coords") and hasattr(item, "dtype") and _plane(item) is not None


def _plane(array: Any) -> tuple[str, str] | None:
    return next((plane for plane in _PLANES if set(plane) <= set(array.dims)), None)


def open_data_array(array: Any, reading: Reading) -> InMemory:
    """Open a DataArray. Besides rows and columns it may have an axis of bands, and one of slices if it is a volume."""
    from texturekit.io.images.gdal import alpha_values, own_names

    plane = _plane(array)
    assert plane is not None
    others = [name for name in array.dims if name not in plane]
    band_axis = None
    if reading.channel_axis is not None and -array.ndim <= reading.channel_axis < array.ndim:
        band_axis = array.dims[reading.channel_axis]
    if reading.channel_axis is not None and band_axis not in others:
        raise InputError(f"channel_axis {reading.channel_axis} is no axis of bands: the axes are {array.dims}")
    array = array.squeeze([name for name in others if array.sizes[name] == 1])
    others = [name for name in others if name in array.dims]
    slices = []
    if reading.volume:
        slices = [name for name in others if name not in (band_axis, "band")][:1]
    bands = [name for name in others if name not in slices]
    if len(bands) > 1 or (bands and bands[0] in _NOT_BANDS and bands[0] != band_axis):
        raise InputError(
            f"it has the axes {listed(list(map(str, array.dims)))}; "
            "pick one image with .sel(), or give volume=True or channel_axis"
        )
    array = array.transpose(*slices, *plane, *bands)
    check_size(array.shape)
    values = np.asarray(array) if bands else np.asarray(array)[..., None]
    check_numbers(values)

    count = values.shape[-1]
    grid = UNKNOWN_GRID if slices else _grid(array, plane)
    names = own_names(_names(array, bands, count))
    header = ImageHeader(values.shape[:-1], count, names=names, grid=grid, calibration=_calibration(array, count))
    # A DataArray has no colour tags, so these are the ones that GDAL gives a file by default.
    stored_type = array.encoding.get("rasterio_dtype", values.dtype.name)
    if band_axis is not None:
        header = header._replace(colours="channels")
    elif count == 3 and stored_type == "uint8":
        header = header._replace(colours="rgb")
    elif count == 4 and stored_type in _WHITE:
        white = _WHITE[stored_type]
        colours: Colours = "rgb" if stored_type == "uint8" else "unstated"
        header = header._replace(colours=colours, alpha=3, alpha_values=alpha_values(grid, white))
    return InMemory(header, *_as_stored(array, values, stored_type))


def _as_stored(array: Any, values: np.ndarray, stored_type: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values and where they are nodata.

    `masked=True` turns whole numbers into floats, to hold NaN. They are turned back, as a model knows their depth.
    """
    nodata = next((array.attrs[name] for name in _NODATA_ATTRIBUTES if array.attrs.get(name) is not None), None)
    if values.dtype.kind != "f":
        return values, None if nodata is None else np.isin(values, nodata)
    hidden = np.isnan(values)
    if nodata is not None:
        hidden |= np.isin(values, np.asarray(nodata, values.dtype))  # an attribute may be more exact than the pixels
    was_scaled = (array.encoding.get("scale_factor", 1), array.encoding.get("add_offset", 0)) != (1, 0)
    if stored_type in _WHITE and not was_scaled:
        filled = np.where(hidden, 0, values)
        numbers = filled.clip(0, _WHITE[stored_type]).astype(stored_type)
        if np.array_equal(numbers, filled):
            return numbers, hidden
    return values, hidden


def _for_each_band(array: Any, attribute: str, count: int) -> list[Any]:
    """Return an attribute's entry for each band, or nothing.

    After some bands are picked, the attribute still lists all the file's. The coordinate `band` has their numbers.
    """
    entries = np.atleast_1d(array.attrs.get(attribute, ())).tolist()
    numbers = np.atleast_1d(array.coords.get("band", ()))
    if len(numbers) == count and numbers.dtype.kind in "iu" and 1 <= numbers.min() <= numbers.max() <= len(entries):
        return [entries[number - 1] for number in numbers]
    return list(entries) if len(entries) == count else []


def _names(array: Any, band_axes: list[Any], count: int) -> list[str]:
    if band_axes and array[band_axes[0]].dtype.kind in "UO":
        return list(map(str, array[band_axes[0]].values))
    return list(map(str, _for_each_band(array, "long_name", count)))


def _calibration(array: Any, count: int) -> Calibration | None:
    """Return the scale and offset that are still to be applied. xarray removes those that it has applied."""
    if array.dtype.kind == "f" and {"scales", "offsets"} & array.attrs.keys() and _rioxarray_keeps_applied_scales():
        raise InputError("its scales may have been applied already; use rioxarray 0.18 or newer, or give the file")
    scales = _for_each_band(array, "scales", count) or [array.attrs.get("scale_factor", 1)] * count
    offsets = _for_each_band(array, "offsets", count) or [array.attrs.get("add_offset", 0)] * count
    return linear_calibration(scales, offsets)


def _rioxarray_keeps_applied_scales() -> bool:
    """Return whether the program uses a rioxarray that still lists the bands' scales after it has applied them."""
    rioxarray = sys.modules.get("rioxarray")
    return rioxarray is not None and tuple(map(int, rioxarray.__version__.split(".")[:2])) < (0, 18)


def _grid(array: Any, plane: tuple[str, str]) -> Grid:
    """Return the place of the pixels. The coordinates say it, since the saved transform is stale after slicing."""
    from rasterio.transform import Affine

    from texturekit.io.images.gdal import map_grid

    known = (coordinate.attrs for coordinate in array.coords.values())
    facts = next((attrs for attrs in known if {"crs_wkt", "spatial_ref", "GeoTransform"} & attrs.keys()), None)
    if facts is None:
        return UNKNOWN_GRID
    crs = facts.get("crs_wkt") or facts.get("spatial_ref") or ""
    saved = Affine.identity()
    if "GeoTransform" in facts:
        saved = Affine.from_gdal(*map(float, facts["GeoTransform"].split()))
    if saved.is_identity and (not crs or "gcps" in facts or "GeoTransform" in facts):  # GDAL's word for none
        return UNKNOWN_GRID
    y_name, x_name = ("yc", "xc") if "xc" in array.coords else plane  # a rotated raster's coordinates have two axes
    if x_name not in array.coords or y_name not in array.coords:
        return map_grid(saved, crs)
    x, y = (array.coords[name] for name in (x_name, y_name))
    a, b = _step(x, plane[1], saved.a), _step(x, plane[0], saved.b)
    d, e = _step(y, plane[1], saved.d), _step(y, plane[0], saved.e)
    x_centre, y_centre = (float(coordinate.values.flat[0]) for coordinate in (x, y))
    return map_grid(Affine(a, b, x_centre - (a + b) / 2, d, e, y_centre - (d + e) / 2), crs)


def _step(coordinate: Any, axis: str, saved: float) -> float:
    """Return a coordinate's change from pixel to pixel along an axis. The `saved` one is more exact, if it fits."""
    if coordinate.sizes.get(axis, 1) == 1:
        return saved
    line = coordinate.isel({name: 0 for name in coordinate.dims if name != axis}).values
    distances = line.astype(float) - float(line[0])
    rounding = 2 * float(np.spacing(np.abs(line).max()))
    for step in (saved, distances[-1] / (len(line) - 1)):
        if np.abs(distances - step * np.arange(len(line))).max() <= _TOLERANCE * abs(step) + rounding:
            return float(step)
    raise InputError(f"its {coordinate.name} coordinates are not evenly spaced, so it is no image")
