"""Writing maps and class images as TIFFs that lie where their input does, a strip of rows at a time."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Frame, Grid
from texturekit.io.atomic import SOFTWARE, PathLike, replacing
from texturekit.io.images.files import unicode_name

_CACHE_BYTES = 2**26  # GDAL would hold written rows until they filled a twentieth of the machine's memory
_STRIP_BYTES = 2**18


@contextmanager
def tiff_writer(
    path: PathLike,
    like: Frame,
    names: Sequence[str],
    dtype: type,
    legend: Sequence[str] = (),
    colours: Mapping[int, Sequence[int]] | None = None,
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield `write(first_row, bands)` for a TIFF with the size and place of `like`, and a band for each name.

    Nodata is NaN in a float file, since 0 is an ordinary result, and 0 in a file of whole numbers. `colours` gives
    each value's red, green and blue, from 0 to 255. `legend` has a line for each class.
    """
    import rasterio

    from texturekit.io.images.gdal import unplaced_is_fine

    height, width = like.shape
    profile = {
        "driver": "GTiff",
        "height": height,
        "width": width,
        "count": len(names),
        "dtype": dtype,
        "nodata": np.nan if np.dtype(dtype).kind == "f" else 0,
        "interleave": "band",
        "photometric": "palette" if colours else "minisblack",
        "blockysize": max(1, _STRIP_BYTES // (width * np.dtype(dtype).itemsize)),
        "sparse_ok": False,
        **_place(like.grid),
    }
    replaces_a_file = os.path.exists(path)
    # With GDAL's sidecars turned off, all that it has to say goes into the TIFF, which is the one file to be renamed.
    options = {"GDAL_CACHEMAX": _CACHE_BYTES, "GDAL_PAM_ENABLED": "NO"}
    with replacing(path) as draft, unicode_name(os.fspath(draft)) as name, rasterio.Env(**options):
        with _writing(path), unplaced_is_fine():
            draft.touch()  # `name` may be a link to it
            dataset = rasterio.open(name, "w", **profile)
        with dataset:
            dataset.descriptions = tuple(map(_as_unicode, names))
            lines = {f"LEGEND_{number}": _as_unicode(line) for number, line in enumerate(legend, 1)}
            dataset.update_tags(TIFFTAG_SOFTWARE=SOFTWARE, **lines)
            if colours:
                dataset.write_colormap(1, {value: tuple(map(int, rgb)) for value, rgb in colours.items()})

            def write(first_row: int, bands: np.ndarray) -> None:
                window = ((int(first_row), int(first_row) + bands.shape[1]), (0, width))
                with _writing(path):
                    dataset.write(bands.astype(dtype, copy=False), window=window)

            yield write
    _remove_stale_sidecars(os.fspath(path), with_world_file=replaces_a_file and like.grid.space != "map")


def _place(grid: Grid) -> dict[str, Any]:
    from texturekit.io.images.gdal import corner_transform

    place: dict[str, Any] = {"crs": grid.crs or None, "rpcs": grid.rpcs}
    if grid.space == "map":
        place["transform"] = corner_transform(grid)
    elif grid.control_points:
        place["gcps"] = list(grid.control_points)
    return place


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.__cause__ or error}") from error


def _remove_stale_sidecars(path: str, with_world_file: bool) -> None:
    """GDAL would prefer the band names, statistics, mask and overviews of the file that had this name before."""
    stale = [path + ending for ending in (".aux.xml", ".msk", ".ovr")]
    if with_world_file:  # a place inside the TIFF overrides a world file, which may then be the input's
        stale.append(os.path.splitext(path)[0] + ".tfw")
    for name in stale:
        with suppress(FileNotFoundError):
            os.remove(name)


def _as_unicode(text: str) -> str:
    """A class that is named after a Latin-1 folder holds bytes that are not UTF-8."""
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode("latin-1")


def pixel_area(image: Frame) -> tuple[float, str] | None:
    """The area of one pixel in the map's own unit, and that unit. None without a map, or for one in degrees."""
    grid = image.grid
    if grid.space != "map":
        return None
    from rasterio.crs import CRS

    from texturekit.io.images.gdal import corner_transform

    area = abs(corner_transform(grid).determinant)
    if not grid.crs:
        return area, "map units²"
    crs = CRS.from_wkt(grid.crs)
    if crs.is_geographic:
        return None
    unit = crs.linear_units
    return area, {"metre": "m²", "foot": "ft²", "US survey foot": "US ft²", "unknown": "map units²"}.get(
        unit, f"{unit}²"
    )
