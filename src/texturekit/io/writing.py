"""Writing maps and class images that lie where their input does, a strip of rows or slices at a time."""

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from html import escape
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from texturekit.image.grid import Grid, Gridded
from texturekit.io.atomic import SOFTWARE, PathLike, replacing
from texturekit.io.scan_writing import SCAN_OUTPUT_ENDINGS, scan_writer

TIFF_OUTPUT_ENDINGS = (".tif", ".tiff")

Write = Callable[[int, np.ndarray], None]
"""Takes a strip's first row or slice, and its values with the bands on the first axis."""

Colours = Mapping[int, Sequence[int]]

_GDAL_METADATA = 42112
_GDAL_NODATA = 42113
_STRIP_BYTES = 2**18  # small enough for a viewer to read a part quickly
_MOST_CLASSIC_BYTES = 2**32 - 2**25  # a TIFF's offsets have 32 bits, and the tags need some room
_LONGEST_UNTILED = 2048  # a viewer shows such an image at once, and plain ImageJ opens strips but not tiles
_TILE_SIDE = 512
_DEFLATE_LEVEL = 1  # the quickest
_CONFIDENCE_STEPS = 256  # a power of two, which leaves the last two bytes of each float32 at 0
_IMAGEJ_UNITS = {"µm": "micron", "Å": "angstrom"}  # its description is ASCII


def output_endings(like: Gridded) -> tuple[str, ...]:
    """Return the endings that `tiff_writer` takes for an image. A medical scan's outputs may be scans too."""
    return TIFF_OUTPUT_ENDINGS + (SCAN_OUTPUT_ENDINGS if like.grid.space == "patient" else ())


def rounded_confidence(confidence: np.ndarray) -> np.ndarray:
    """Return probabilities in steps of 1/256, so that their file compresses. NaN stays NaN."""
    return np.rint(confidence * _CONFIDENCE_STEPS) / _CONFIDENCE_STEPS


def tiff_writer(
    path: PathLike,
    like: Gridded,
    names: Sequence[str],
    dtype: type,
    legend: Sequence[str] = (),
    colours: Colours | None = None,
) -> AbstractContextManager[Write]:
    """Yield `write(first, bands)` for a compressed TIFF with the size and place of `like`, and a band for each name.

    Strips of rows, or of a volume's slices, must come in order. A large flat image is tiled and has overviews. A
    volume is an ImageJ stack. A name that ends in .nii, .nii.gz or .nrrd gives that format instead, with one band.

    Nodata is NaN in a float file, since 0 is an ordinary result, and 0 in a file of whole numbers. `colours` gives
    each value's red, green and blue, from 0 to 255. `legend` has a line for each class.
    """
    if os.fspath(path).lower().endswith(SCAN_OUTPUT_ENDINGS):
        return scan_writer(path, like, dtype, legend)
    return _compressed_writer(path, like, names, dtype, legend, colours)


@contextmanager
def _compressed_writer(
    path: PathLike, like: Gridded, names: Sequence[str], dtype: type, legend: Sequence[str], colours: Colours | None
) -> Iterator[Write]:
    is_volume = len(like.shape) == 3
    is_tiled = not is_volume and max(like.shape) > _LONGEST_UNTILED
    halvings = math.ceil(math.log2(max(like.shape) / _TILE_SIDE)) if is_tiled else 0
    # tifffile takes a whole level at a time, so the compressed parts wait in a file without a name.
    with _placed_draft(path, like.grid) as draft, tempfile.TemporaryFile(dir=draft.parent) as spool:
        levels = [_Level(spool, like.shape[-2:], dtype, 2**level, is_tiled) for level in range(halvings + 1)]

        def write(first: int, bands: np.ndarray) -> None:
            if is_volume:
                planes = (plane for one_slice in bands.swapaxes(0, 1) for plane in one_slice)
                for page, plane in enumerate(planes, first * len(names)):
                    levels[0].add(page, 0, plane)
                return
            for level in levels:
                for band, rows in enumerate(bands):
                    level.add(band, first, rows)

        yield write
        tags = _tags(names, dtype, legend, colours)
        with tifffile.TiffWriter(draft, bigtiff=spool.tell() > _MOST_CLASSIC_BYTES) as tiff:
            for level in levels:
                if is_volume:
                    layout = _stack_layout(like, len(names))
                else:
                    layout = _flat_layout(level.shape, names) | _resolution(like.grid, level.step)
                tiff.write(level.segments(), **level.layout(), **layout, **tags)


class _Level:
    """One level of a TIFF's pyramid, which compresses rows as they come. A segment is a tile or a strip.

    It keeps every `step`th pixel, and so holds only values that the image has, as classes need.
    """

    def __init__(self, spool: IO[bytes], full_shape: tuple[int, ...], dtype: type, step: int, is_tiled: bool) -> None:
        self.step = step
        self.shape = tuple(math.ceil(length / step) for length in full_shape)
        self._spool = spool
        self._dtype = dtype
        self._is_tiled = is_tiled
        self._segment_rows = _TILE_SIDE if is_tiled else _strip_rows(self.shape[1], dtype)
        self._waiting: dict[int, np.ndarray] = {}  # each plane's rows that do not fill a segment yet
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each plane's segments in the spool

    def add(self, plane: int, first_row: int, rows: np.ndarray) -> None:
        """Take the next rows of one band or slice, at full resolution."""
        kept = rows[-first_row % self.step :: self.step, :: self.step]
        is_last = math.ceil((first_row + len(rows)) / self.step) == self.shape[0]
        if plane in self._waiting:
            kept = np.concatenate([self._waiting.pop(plane), kept])
        ready = len(kept) if is_last else len(kept) - len(kept) % self._segment_rows
        for top in range(0, ready, self._segment_rows):
            self._compress(plane, kept[top : top + self._segment_rows])
        if not is_last:
            self._waiting[plane] = kept[ready:].copy()  # the caller may use its array again

    def _compress(self, plane: int, rows: np.ndarray) -> None:
        from imagecodecs import deflate_encode

        height, width = (_TILE_SIDE, _TILE_SIDE) if self._is_tiled else rows.shape
        for left in range(0, rows.shape[1], width):
            part = rows[:, left : left + width]
            segment: np.ndarray = np.zeros((height, width), self._dtype)  # a tile at the edge is padded
            segment[: len(part), : part.shape[1]] = part
            data = deflate_encode(segment.tobytes(), level=_DEFLATE_LEVEL)
            self._spans[plane].append((self._spool.tell(), len(data)))
            self._spool.write(data)

    def segments(self) -> Iterator[bytes]:
        """Yield the compressed segments in the file's order."""
        for plane in sorted(self._spans):
            for start, length in self._spans[plane]:
                self._spool.seek(start)
                yield self._spool.read(length)

    def layout(self) -> dict[str, Any]:
        """Return how it is divided and compressed, as tifffile takes it."""
        division = {"tile": (_TILE_SIDE, _TILE_SIDE)} if self._is_tiled else {"rowsperstrip": self._segment_rows}
        return {**division, "compression": "adobe_deflate", "subfiletype": int(self.step > 1)}


@contextmanager
def map_writer(path: PathLike, like: Gridded, names: Sequence[str], dtype: type) -> Iterator[Write]:
    """Like `tiff_writer`, for flat maps of measured values. They are not compressed, which would gain little."""
    height, width = like.shape
    row_bytes = width * np.dtype(dtype).itemsize
    with _placed_draft(path, like.grid) as draft:
        # tifffile lays out an empty file to be filled in. That takes two thirds of GDAL's time, and holds no cache.
        layout = tifffile.imwrite(
            draft,
            **_flat_layout(like.shape, names),
            **_resolution(like.grid),
            **_tags(names, dtype),
            rowsperstrip=_strip_rows(width, dtype),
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


@contextmanager
def _placed_draft(path: PathLike, grid: Grid) -> Iterator[Path]:
    """Yield the draft of a TIFF. When it is written, it is georeferenced and takes the place of `path`."""
    replaces_a_file = os.path.exists(path)
    with replacing(path) as draft:
        yield draft
        if grid.is_on_earth:
            from texturekit.io.images.gdal import write_place

            write_place(os.fspath(draft), grid)
    _remove_stale_sidecars(os.fspath(path), with_world_file=replaces_a_file and grid.space != "map")


def _strip_rows(width: int, dtype: type) -> int:
    return max(1, _STRIP_BYTES // (width * np.dtype(dtype).itemsize))


def _tags(
    names: Sequence[str], dtype: type, legend: Sequence[str] = (), colours: Colours | None = None
) -> dict[str, Any]:
    """Return what the values mean, as tifffile takes it."""
    nodata = "nan" if np.dtype(dtype).kind == "f" else "0"
    return {
        "dtype": dtype,
        "photometric": "palette" if colours else "minisblack",
        "colormap": _colour_table(colours, dtype) if colours else None,
        "software": SOFTWARE,
        "extratags": [(_GDAL_METADATA, "s", 0, _described(names, legend), True), (_GDAL_NODATA, "s", 0, nodata, True)],
    }


def _flat_layout(shape: tuple[int, ...], names: Sequence[str]) -> dict[str, Any]:
    return {
        "shape": (len(names), *shape) if len(names) > 1 else shape,
        "planarconfig": "separate" if len(names) > 1 else None,
        "metadata": {"bands": list(names)},
    }


def _stack_layout(like: Gridded, band_count: int) -> dict[str, Any]:
    """Return the shape and voxel size of an ImageJ stack, as tifffile takes them."""
    shape = (like.shape[0], band_count, *like.shape[1:])
    layout: dict[str, Any] = {"shape": shape, "metadata": None}
    scale: dict[str, Any] = {}
    if like.grid.spacing is not None:
        depth, height, width = like.grid.spacing
        unit = "mm" if like.grid.space == "patient" else like.grid.unit or "pixel"
        scale = {"spacing": depth, "unit": _IMAGEJ_UNITS.get(unit, unit)}
        layout |= {"resolution": (1 / width, 1 / height), "resolutionunit": "none"}
    return layout | {"description": tifffile.imagej_description(shape, axes="ZCYX", **scale)}


def _resolution(grid: Grid, step: int = 1) -> dict[str, Any]:
    """Return a micrograph's pixel size as tifffile takes it, so that a viewer shows the output at the same scale."""
    if grid.unit != "µm" or grid.spacing is None:
        return {}
    to_a_centimetre = tuple(1e4 / (size * step) for size in reversed(grid.spacing))
    return {"resolution": to_a_centimetre, "resolutionunit": "centimeter"} if max(to_a_centimetre) < 2**32 else {}


def _colour_table(colours: Colours, dtype: type) -> np.ndarray:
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
