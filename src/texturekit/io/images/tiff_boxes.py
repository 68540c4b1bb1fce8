"""Find the image in a TIFF, and read any box of it from only the tiles or strips that hold the box."""

import logging
import math
import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, box_shape, whole_box
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.stored import ImageHeader, Pixels, take_bands

_SLIDE_EXTRAS = ("thumbnail", "label", "macro", "overview", "preview")
_SLIDE_SCANNERS = {"svs", "ndpi", "scn", "bif", "philips", "qpi", "indica"}  # as tifffile names their formats

_thread = threading.local()


class decoding_pixels(decoding):
    """As `decoding`, for tifffile's pixels. It pads a short strip or tile with zeros, and only logs an error."""

    def __enter__(self) -> None:
        _thread.is_decoding = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _thread.is_decoding = False
        super().__exit__(kind, error, traceback)


def _refuse_lost_pixels(*message: Any, stacklevel: int = 1, **options: Any) -> None:
    """Raise an error of tifffile's while this thread decodes pixels. At any other time, log it as usual."""
    if getattr(_thread, "is_decoding", False):
        raise InputError("it is damaged or cut short: some of its pixels are missing")
    logging.getLogger("tifffile").log(logging.ERROR, *message, stacklevel=stacklevel + 1, **options)


# Many programs silence this logger, and then a filter or handler would never run.
logging.getLogger("tifffile").error = _refuse_lost_pixels  # type: ignore[method-assign, assignment]


def image_series(tiff: tifffile.TiffFile) -> list[Any]:
    """Return the image, without overviews, masks or a slide's label.

    A stack written page by page has a series for each.
    """
    with decoding():
        page = tiff.pages.first
        if not (tiff.pages.is_multipage or page.description or page.subifds or page.is_stk or page.is_lsm):
            return [tifffile.TiffPageSeries([page], kind="generic")]  # quicker than trying every maker's layout
        full = [part for part in tiff.series if not (part.keyframe.is_reduced or part.keyframe.is_mask)]
    if not full:
        raise InputError("it holds no image")
    if full[0].kind == "ome":
        full = [part for part in full if not part.name.lower().startswith(_SLIDE_EXTRAS)] or full
        full = [part for part in full if part.is_pyramidal] or full
        if len(full) > 1:
            raise InputError(f"it holds {len(full)} separate OME images; save each as its own file")
    if full[0].kind == "scn" and len(full) == 2:
        return full[1:]  # Leica puts an overview of the whole glass first
    if full[0].kind not in ("generic", "shaped", "uniform"):
        return full[:1]
    if any(part.shape != full[0].shape or part.dtype != full[0].dtype for part in full):
        raise InputError("its pages differ in size or type; save each page as its own file")
    return full


def holds_slide(path: str) -> bool:
    """Return whether a TIFF is in a slide scanner's format, or is an OME pyramid, to which slides are converted."""
    with decoding(), tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.is_ome:
            return bool(image_series(tiff)[0].is_pyramidal)
        return any(getattr(page, f"is_{scanner}") for scanner in _SLIDE_SCANNERS)


class SeriesLayout(NamedTuple):
    """The shape of a TIFF's image. `order` puts the axes of the stacked series as (slice, row, column, band)."""

    order: list[int]
    shape: tuple[int, ...]
    band_count: int

    @classmethod
    def of(cls, n_series: int, series_shape: tuple[int, ...], series_axes: str) -> "SeriesLayout":
        if "Y" not in series_axes or "X" not in series_axes:
            raise InputError("it holds a list of numbers, not an image")
        axes = "I" + series_axes
        lengths = (n_series, *series_shape)
        stacked = [i for i, axis in enumerate(axes) if axis not in "YXCS"]
        plane = [axes.index("Y"), axes.index("X")]
        bands = [i for i, axis in enumerate(axes) if axis in "CS"]
        depths = [lengths[i] for i in stacked if lengths[i] > 1]
        if len(depths) > 1:
            raise InputError(f"it is a hyperstack with axes {series_axes}; save one volume to a file")
        shape = (*depths, *(lengths[i] for i in plane))
        return cls(stacked + plane + bands, shape, math.prod(lengths[i] for i in bands))


def as_numbers(values: np.ndarray) -> np.ndarray:
    return values.astype(np.uint8) if values.dtype == bool else values


class TiffBox(NamedTuple):
    """A box of a TIFF. GDAL could read it too, but not where its channels are pages, nor a slide's JPEG 2000."""

    header: ImageHeader
    path: str
    box: Box
    level: int = 0

    def read(self, bands: Sequence[int]) -> Pixels:
        check_size(box_shape(self.box), len(bands))
        slices, rows, columns = (slice(0, 1), *self.box)[-3:]
        status = os.stat(self.path)
        pages, axes = _pages(self.path, self.level, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))
        per_page = pages[0].keyframe.samplesperpixel
        wanted = sorted({band // per_page for band in bands})
        page_numbers = self._page_numbers(len(pages), axes)[slices, wanted].tolist()
        values = np.zeros((*box_shape((slices, rows, columns)), len(wanted) * per_page), pages[0].dtype)
        with open(self.path, "rb") as file:
            for plane, numbers in zip(values, page_numbers, strict=True):
                for index, number in enumerate(numbers):
                    samples = plane[..., index * per_page : (index + 1) * per_page]
                    _read_page_box(file, pages[number], rows, columns, samples)
        if len(self.box) == 2:
            values = values[0]
        positions = [wanted.index(band // per_page) * per_page + band % per_page for band in bands]
        return Pixels(as_numbers(take_bands(values, positions)))

    def window(self, box: Box) -> "TiffBox":
        return self._replace(box=box)

    def overviews(self) -> list["TiffBox"]:
        with decoding(), tifffile.TiffFile(self.path) as tiff:
            series = image_series(tiff)
            layouts = [SeriesLayout.of(len(series), level.shape, level.axes) for level in series[0].levels]
        return [
            TiffBox(self.header._replace(shape=layout.shape), self.path, whole_box(layout.shape), level)
            for level, layout in enumerate(layouts[1:], 1)
        ]

    def _page_numbers(self, count: int, axes: str) -> np.ndarray:
        """Return a row for each slice, with the pages that hold its channels."""
        depth = (1, *self.header.shape)[-3]
        numbers = np.arange(count)
        return numbers.reshape(-1, depth).T if axes.startswith("C") else numbers.reshape(depth, -1)


@lru_cache(maxsize=4)
def _pages(path: str, level: int, stamp: tuple[int, ...]) -> tuple[list[Any], str]:
    """Return the pages of a level, and its axes. The file is closed again, and `stamp` notices when it has changed.

    A slide's list of tiles takes megabytes, which only the garbage collector frees. So it is not read for each box.
    """
    with decoding(), tifffile.TiffFile(path) as tiff:
        series = [part.levels[level] for part in image_series(tiff)]
        pages = [page for part in series for page in part.pages]
        for page in pages:
            _ = page.keyframe.decode  # built on first use, which may need the open file
        axes = "".join(axis for axis, length in zip(series[0].axes, series[0].shape, strict=True) if length > 1)
        return pages, axes if len(series) == 1 else "I"


def _read_page_box(file: BinaryIO, page: Any, rows: slice, columns: slice, out: np.ndarray) -> None:
    """Fill `out`, which is (row, column, sample), from only the strips or tiles of a page that hold a box."""
    layout = page.keyframe
    block = np.moveaxis(out.reshape(*out.shape[:2], layout.shaped[0], -1), -2, 0)  # a view, with planes first
    if layout.is_final:  # uncompressed, and in one piece
        stored_type = np.dtype(page.parent.byteorder + layout.dtype.char)
        with decoding():
            whole = np.memmap(file.name, stored_type, "r", page.dataoffsets[0], layout.shaped)
        block[...] = whole[:, 0, rows, columns]
    else:
        _decode_segments(file, page, rows, columns, block)


def _decode_segments(file: BinaryIO, page: Any, rows: slice, columns: slice, block: np.ndarray) -> None:
    """Fill `block`, which is (plane, row, column, interleaved sample). A segment is a tile or a strip."""
    layout = page.keyframe
    planes, _, page_height, page_width, _ = layout.shaped
    height, width = (layout.tilelength, layout.tilewidth) if layout.is_tiled else (layout.rowsperstrip, page_width)
    check_size((height, width))
    numbers = np.arange(len(page.dataoffsets)).reshape(planes, math.ceil(page_height / height), -1)
    down = slice(rows.start // height, math.ceil(rows.stop / height))
    across = slice(columns.start // width, math.ceil(columns.stop / width))
    for number in numbers[:, down, across].ravel().tolist():
        if not page.databytecounts[number]:
            continue  # a sparse file leaves out empty tiles
        file.seek(page.dataoffsets[number])
        with decoding_pixels():
            data = file.read(page.databytecounts[number])
            segment, (plane, _, top, left, _), _ = layout.decode(data, number, jpegtables=page.jpegtables)
        part = segment[
            0, max(rows.start - top, 0) : rows.stop - top, max(columns.start - left, 0) : columns.stop - left
        ]
        row = max(top - rows.start, 0)
        column = max(left - columns.start, 0)
        block[plane, row : row + part.shape[0], column : column + part.shape[1]] = part
