"""TIFF images and stacks, whole or a band of rows at a time."""

import logging
import math
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from texturekit._core.errors import InputError
from texturekit.io.old.scan import Scan, check_size, pick_channels, upright

_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_NODATA_TAG = 42113
_JPEG = (6, 7, 33007, 34892)

# We parse this tag ourselves, because tifffile rejects the usual float32 value.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def read_tiff(path: str, band: int | None, indices: bool) -> Scan:
    with tifffile.TiffFile(path) as tiff:
        series = _picture_series(tiff)
        page, axes = series[0].keyframe, "I" + series[0].axes
        shape = (len(series), *series[0].shape)
        _check_complete(tiff, page)
        check_size([n for n, axis in zip(shape, axes, strict=True) if axis != "S" or n > 4])
        if any(part.shape != series[0].shape or part.dtype != series[0].dtype for part in series):
            raise InputError("its pages differ in size or type; save each page as its own file")
        parts = [part.asarray(maxworkers=1) for part in series]
        samples = _bands_last(parts[0][None] if len(parts) == 1 else np.stack(parts), axes)
        volume = samples.ndim == 4
        mask = None if volume else _mask_page(tiff, page)
        hidden = None if mask is None else mask.asarray(maxworkers=1) == 0
        return Scan(upright(_interpret(samples, hidden, page, band, indices), _orientation(page), volume), volume)


def streamable_shape(path: str) -> tuple[int, int] | None:
    """The size of a TIFF that `read_rows` can read in parts."""
    with tifffile.TiffFile(path) as tiff:
        series = _picture_series(tiff)
        page = series[0].keyframe
        if len(series) > 1 or series[0].size != page.size or page.imagedepth > 1 or _orientation(page) != 1:
            return None
        _check_complete(tiff, page)
        if not page.is_final:
            check_size((page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth))
        return page.imagelength, page.imagewidth


def read_rows(path: str, band: int | None, rows: slice) -> np.ndarray:
    with tifffile.TiffFile(path) as tiff:
        page = _picture_series(tiff)[0].keyframe
        mask = _mask_page(tiff, page)
        hidden = None if mask is None else _page_rows(tiff, mask, rows)[..., 0] == 0
        return _interpret(_page_rows(tiff, page, rows), hidden, page, band, indices=False)


def geo_tags(file: Any) -> list[tuple[Any, ...]]:
    """The tags that place a GeoTIFF on the Earth, in the form that tifffile writes."""
    with tifffile.TiffFile(file) as tiff:
        return [tag.astuple() for tag in tiff.pages.first.tags if tag.code in _GEO_TAGS]


def _picture_series(tiff: tifffile.TiffFile) -> list[Any]:
    """Leave out overviews, masks, and the label and thumbnail pictures of slide scanners."""
    full = [part for part in tiff.series if not (part.keyframe.is_reduced or part.keyframe.is_mask)]
    if not full:
        raise InputError("it holds no image")
    return full if full[0].kind in ("generic", "shaped", "ome", "uniform") else full[:1]


def _check_complete(tiff: Any, page: Any) -> None:
    """tifffile reads what there is of a cut file, which can be only the first pages of a stack."""
    file, layout = tiff.filehandle, tiff.tiff
    file.seek(tiff.pages.next_page_offset)
    chain_ends = file.read(layout.offsetsize) == bytes(layout.offsetsize)
    data_end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
    images = (tiff.imagej_metadata or {}).get("images", 1) if tiff.is_imagej else 1
    if not chain_ends or data_end > file.size or tiff.series[0].size < images * page.imagewidth * page.imagelength:
        raise InputError("it is cut short")


def _mask_page(tiff: Any, page: Any) -> Any:
    size = (page.imagelength, page.imagewidth)
    return next((other for other in tiff.pages if other.keyframe.is_mask and other.shape == size), None)


def _orientation(page: Any) -> int:
    return int(page.tags.valueof(274, 1))


def _bands_last(samples: np.ndarray, axes: str) -> np.ndarray:
    """To (row, column, band), or (slice, row, column, band)."""
    if "Y" not in axes or "X" not in axes:
        raise InputError("it holds a list of numbers, not an image")
    bands = [i for i, axis in enumerate(axes) if axis in "CS"]
    stacked = [i for i, axis in enumerate(axes) if axis not in "YXCS"]
    depth = [samples.shape[i] for i in stacked if samples.shape[i] > 1]
    if len(depth) > 1:
        raise InputError(f"it is a hyperstack with axes {axes[1:]}; save one volume to a file")
    plane = [axes.index("Y"), axes.index("X")]
    return samples.transpose(stacked + plane + bands).reshape(*depth, *(samples.shape[i] for i in plane), -1)


def _page_rows(tiff: tifffile.TiffFile, page: Any, rows: slice) -> np.ndarray:
    planes, _, height, width, interleaved = page.shaped
    check_size((rows.stop - rows.start, width))
    if page.is_final:
        stored = np.dtype(tiff.byteorder + page.dtype.char)
        whole = np.memmap(tiff.filehandle.path, stored, "r", page.dataoffsets[0], page.shaped)
        out = np.array(whole[:, 0, rows], page.dtype)
    else:
        out = np.zeros((planes, rows.stop - rows.start, width, interleaved), page.dtype)
        step = page.tilelength if page.is_tiled else page.rowsperstrip
        across = math.ceil(width / page.tilewidth) if page.is_tiled else 1
        numbers = np.arange(len(page.dataoffsets)).reshape(planes, math.ceil(height / step), across)
        for number in numbers[:, rows.start // step : math.ceil(rows.stop / step)].ravel().tolist():
            tiff.filehandle.seek(page.dataoffsets[number])
            data = tiff.filehandle.read(page.databytecounts[number]) or None
            segment, (plane, _, top, left, _), shape = page.decode(data, number, jpegtables=page.jpegtables)
            first, last = max(top, rows.start), min(top + shape[1], rows.stop)
            target = out[plane, first - rows.start : last - rows.start, left : left + shape[2]]
            if segment is None:  # a sparse file leaves out tiles that are all nodata
                target[:] = _nodata(page) or 0
            else:
                target[:] = segment[0, first - top : last - top, : target.shape[1]]
    return np.moveaxis(out, 0, -2).reshape(*out.shape[1:3], -1)


def _nodata(page: Any) -> float | None:
    text = page.tags.valueof(_NODATA_TAG)
    return float(text.replace(",", ".")) if text else None


def _interpret(
    samples: np.ndarray, hidden: np.ndarray | None, page: Any, band: int | None, indices: bool
) -> np.ndarray:
    """From stored samples to what a viewer shows."""
    if samples.dtype == bool:
        samples = samples * np.uint8(1 if page.photometric == PHOTOMETRIC.PALETTE else 255)
    full = 1 if samples.dtype.kind == "f" else 255 if page.bitspersample == 1 else 2**page.bitspersample - 1
    kind, nodata = page.photometric, _nodata(page)
    alphas = [i for i, extra in enumerate(page.extrasamples) if extra != EXTRASAMPLE.UNSPECIFIED]
    # Asking for the fourth band says that it is data: GDAL marks near infrared as alpha by default.
    if alphas and (at := page.samplesperpixel - len(page.extrasamples) + alphas[0]) + 1 != band:
        alpha, samples = samples[..., at : at + 1], np.delete(samples, at, axis=-1)
        hidden = _either(hidden, alpha[..., 0] == 0)
        if page.extrasamples[alphas[0]] == EXTRASAMPLE.ASSOCALPHA:
            samples = _as_stored(samples * (full / np.where(alpha > 0, alpha, full)), samples.dtype, full)
    if nodata is not None and kind in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE):
        hidden, nodata = _either(hidden, samples[..., 0] == nodata), None
    if kind == PHOTOMETRIC.MINISWHITE:
        samples = ~samples if samples.dtype.kind == "i" else full - samples
    elif kind == PHOTOMETRIC.PALETTE:
        samples = samples if indices else _palette(page.colormap)[samples[..., 0]]
    elif kind == PHOTOMETRIC.SEPARATED and samples.shape[-1] == 4:
        samples = _as_stored((full - samples[..., :3]) * (1 - samples[..., 3:] / full), samples.dtype, full)
    elif kind == PHOTOMETRIC.YCBCR and page.compression not in _JPEG:
        to_rgb = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]])
        samples = _as_stored((samples - np.array([0, 1, 1]) * (full + 1) / 2) @ to_rgb, samples.dtype, full)
    elif kind == PHOTOMETRIC.RGB and band is None and page.samplesperpixel == samples.shape[-1] == 4:
        samples = samples[..., :3]
    elif kind not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        raise InputError(f"its colour space ({getattr(kind, 'name', kind)}) is not supported; save it as RGB or grey")
    return pick_channels(samples, hidden, band, nodata)


def _either(hidden: np.ndarray | None, more: np.ndarray) -> np.ndarray:
    return more if hidden is None else hidden | more


def _as_stored(values: np.ndarray, dtype: np.dtype, full: int) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values).clip(0, full)).astype(dtype)


def _palette(colormap: np.ndarray) -> np.ndarray:
    """TIFF stores 16 bits an entry, and writers widen 8-bit colours by 256, by 257, or not at all."""
    high, low = colormap.T >> 8, colormap.T & 255
    if not high.any():
        return low.astype(np.uint8)
    return high.astype(np.uint8) if not low.any() or (low == high).all() else colormap.T
