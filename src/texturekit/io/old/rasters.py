"""Images too large for memory: read, and written as TIFF, a band of rows at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any

import numpy as np
import tifffile

from texturekit._core.errors import InputError
from texturekit.image.image import in_any_band, marked
from texturekit.io.atomic import PathLike, replacing
from texturekit.io.old import gdal, tiff
from texturekit.io.old.reading import (
    GDAL_ENDINGS,
    JPEG_SIGNATURE,
    TIFF_SIGNATURES,
    file_head,
    naming,
    read_mask,
    read_scan,
)

RowReader = Callable[[], np.ndarray]
"""Reads a band of rows when called. It pickles small, so that a worker can do the reading."""

_WORLD_FILES = (".tfw", ".tifw", ".pgw", ".jgw", ".wld")


@dataclass(frozen=True)
class Raster:
    shape: tuple[int, int]
    rows: Callable[[slice], RowReader]
    geo_tags: Sequence[tuple[Any, ...]] = ()


def array_raster(pixels: np.ndarray, geo_tags: Sequence[tuple[Any, ...]] = ()) -> Raster:
    return Raster((pixels.shape[0], pixels.shape[1]), lambda rows: partial(np.asanyarray, pixels[rows]), geo_tags)


def open_raster(path: PathLike, band: int | None = None, mask: str | None = None) -> Raster:
    """TIFF and GDAL's formats stay on disk. Other formats are decoded whole."""
    if mask:
        return masked(open_raster(path, band), _open_mask(mask))
    with naming(path):
        name = os.path.abspath(path)
        is_tiff, needs_gdal = file_head(name).startswith(TIFF_SIGNATURES), name.lower().endswith(GDAL_ENDINGS)
        tags = tiff.geo_tags(name) if is_tiff else []
        sidecars = (os.path.splitext(name)[0] + ending for ending in _WORLD_FILES)
        if not tags and (needs_gdal or any(map(os.path.exists, sidecars))):
            tags = gdal.georeferencing(name)
        if shape := gdal.raster_shape(name) if needs_gdal else is_tiff and tiff.streamable_shape(name):
            read = gdal.read_rows if needs_gdal else tiff.read_rows
            return Raster(shape, lambda rows: partial(_read_named, read, name, band, rows), tags)
        scan = read_scan(name, band)
        if scan.volume:
            raise InputError(f"it is a stack of {len(scan.pixels)} slices, and this takes one image")
        return array_raster(scan.pixels, tags)


def _open_mask(path: str) -> Raster:
    with naming(path):
        lossy = file_head(path).startswith(JPEG_SIGNATURE)
    return array_raster(read_mask(path)) if lossy else open_raster(path)


def masked(image: Raster, mask: Raster | None) -> Raster:
    """The image, less the pixels where the mask is 0."""
    if mask is None:
        return image
    if mask.shape != image.shape:
        raise InputError(f"the mask's shape {mask.shape} differs from the image's {image.shape}")
    return replace(image, rows=lambda rows: partial(_read_masked, image.rows(rows), mask.rows(rows)))


def _read_masked(image: RowReader, mask: RowReader) -> np.ndarray:
    pixels, inside = image(), in_any_band(np.atleast_3d(marked(mask())))
    return np.ma.masked_where(np.broadcast_to(~inside.T, pixels.shape[::-1]).T, pixels)


def _read_named(read: Callable[..., np.ndarray], path: str, band: int | None, rows: slice) -> np.ndarray:
    with naming(path):
        return read(path, band, rows)


@contextmanager
def tiff_writer(
    path: PathLike, like: Raster, names: Sequence[str], dtype: type, legend: Sequence[str] = (), **options: Any
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield `write(first_row, bands)` for a TIFF with the size and place of `like`, and a band for each name.

    Nodata is NaN in a float file, since 0 is an ordinary result, and 0 in a file of whole numbers.
    """
    height, width = like.shape
    row_bytes = width * np.dtype(dtype).itemsize
    # GDAL unescapes its values twice.
    items = [f'<Item name="DESCRIPTION" sample="{i}" role="description">{name}</Item>' for i, name in enumerate(names)]
    items += [f'<Item name="LEGEND_{i}">{escape(escape(entry))}</Item>' for i, entry in enumerate(legend, 1)]
    described = f"<GDALMetadata>{''.join(items)}</GDALMetadata>".encode()
    nodata = "nan" if np.dtype(dtype).kind == "f" else "0"
    with replacing(path) as draft:
        placed = tifffile.imwrite(
            draft,
            shape=(len(names), height, width) if len(names) > 1 else (height, width),
            dtype=dtype,
            photometric="palette" if "colormap" in options else "minisblack",
            planarconfig="separate" if len(names) > 1 else None,
            rowsperstrip=max(1, 2**18 // row_bytes),
            metadata={"bands": list(names)},
            extratags=[*like.geo_tags, (42112, "s", 0, described, True), (42113, "s", 0, nodata, True)],
            bigtiff=len(names) * height * row_bytes > 2**32 - 2**25,
            returnoffset=True,
            **options,
        )
        assert placed is not None
        with open(draft, "rb+") as file:

            def write(first_row: int, bands: np.ndarray) -> None:
                for index, band in enumerate(bands):
                    file.seek(placed[0] + (index * height + first_row) * row_bytes)
                    file.write(np.ascontiguousarray(band, dtype).data)

            yield write
