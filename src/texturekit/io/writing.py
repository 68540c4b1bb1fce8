"""Writing maps and class images as TIFFs that lie where their input does, a strip of rows at a time."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from html import escape
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from texturekit.image.grid import Grid, Gridded
from texturekit.io.atomic import SOFTWARE, PathLike, replacing

TIFF_OUTPUT_ENDINGS = (".tif", ".tiff")

_GDAL_METADATA = 42112
_GDAL_NODATA = 42113
_STRIP_BYTES = 2**18  # small enough for a viewer to read a part quickly
_MOST_CLASSIC_BYTES = 2**32 - 2**25  # a TIFF's offsets have 32 bits, and the tags need some room


@contextmanager
def tiff_writer(
    path: PathLike,
    like: Gridded,
    names: Sequence[str],
    dtype: type,
    legend: Sequence[str] = (),
    colours: Mapping[int, Sequence[int]] | None = None,
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield `write(first_row, bands)` for a TIFF with the size and place of `like`, and a band for each name.

    Nodata is NaN in a float file, since 0 is an ordinary result, and 0 in a file of whole numbers. `colours` gives
    each value's red, green and blue, from 0 to 255. `legend` has a line for each class.
    """
    height, width = like.shape
    row_bytes = width * np.dtype(dtype).itemsize
    nodata = "nan" if np.dtype(dtype).kind == "f" else "0"
    replaces_a_file = os.path.exists(path)
    with replacing(path) as draft:
        # tifffile lays out an empty file to be filled in. That takes two thirds of GDAL's time, and holds no cache.
        layout = tifffile.imwrite(
            draft,
            shape=(len(names), height, width) if len(names) > 1 else (height, width),
            dtype=dtype,
            photometric="palette" if colours else "minisblack",
            colormap=_colour_table(colours, dtype) if colours else None,
            planarconfig="separate" if len(names) > 1 else None,
            rowsperstrip=max(1, _STRIP_BYTES // row_bytes),
            software=SOFTWARE,
            **_resolution(like.grid),
            metadata={"bands": list(names)},
            extratags=[(_GDAL_METADATA, "s", 0, _described(names, legend), True), (_GDAL_NODATA, "s", 0, nodata, True)],
            bigtiff=len(names) * height * row_bytes > _MOST_CLASSIC_BYTES,
            returnoffset=True,
        )
        assert layout is not None
        data_start = layout[0]
        with open(draft, "rb+") as file:

            def write(first_row: int, bands: np.ndarray) -> None:
                for index, band in enumerate(bands):
                    file.seek(data_start + (index * height + int(first_row)) * row_bytes)
                    file.write(np.ascontiguousarray(band, dtype).data)

            yield write
        if like.grid.is_on_earth:
            from texturekit.io.images.gdal import write_place

            write_place(os.fspath(draft), like.grid)
    _remove_stale_sidecars(os.fspath(path), with_world_file=replaces_a_file and like.grid.space != "map")


def _resolution(grid: Grid) -> dict[str, Any]:
    """Return a micrograph's pixel size as tifffile takes it, so that a viewer shows the output at the same scale."""
    if grid.unit != "µm" or grid.spacing is None:
        return {}
    to_a_centimetre = tuple(1e4 / size for size in reversed(grid.spacing))
    return {"resolution": to_a_centimetre, "resolutionunit": "centimeter"} if max(to_a_centimetre) < 2**32 else {}


def _colour_table(colours: Mapping[int, Sequence[int]], dtype: type) -> np.ndarray:
    table = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
    table[:, list(colours)] = 257 * np.array(list(colours.values()), np.uint16).T  # from 8 bits to TIFF's 16
    return table


def _described(names: Sequence[str], legend: Sequence[str]) -> bytes:
    """Return the band names and the legend, as GDAL shows them. It unescapes each value twice."""
    root = ElementTree.Element("GDALMetadata")
    for band, name in enumerate(names):
        attributes = {"name": "DESCRIPTION", "sample": str(band), "role": "description"}
        ElementTree.SubElement(root, "Item", attributes).text = escape(_as_unicode(name))
    for number, line in enumerate(legend, 1):
        ElementTree.SubElement(root, "Item", name=f"LEGEND_{number}").text = escape(_as_unicode(line))
    return ElementTree.tostring(root, encoding="unicode").encode()


def _remove_stale_sidecars(path: str, with_world_file: bool) -> None:
    """Remove the sidecars of a file that was replaced.

    GDAL would prefer the band names, statistics, mask and overviews of the file that had this name before.
    """
    stale = [path + ending for ending in (".aux.xml", ".msk", ".ovr")]
    if with_world_file:  # a place inside the TIFF overrides a world file, which may then be the input's
        stale.append(os.path.splitext(path)[0] + ".tfw")
    for name in stale:
        with suppress(FileNotFoundError):
            os.remove(name)


def _as_unicode(text: str) -> str:
    """Return text that UTF-8 can encode.

    A class that is named after a Latin-1 folder holds bytes that are not UTF-8.
    """
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode("latin-1")
