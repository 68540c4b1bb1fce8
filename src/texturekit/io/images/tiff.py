"""TIFF images, stacks and slides, through tifffile. Georeferenced ones are handed on to GDAL."""

import logging
import math
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from texturekit._core.errors import InputError
from texturekit.image.grid import whole_box
from texturekit.io.images import stored
from texturekit.io.images.acquisition import acquisition, imagej_calibration
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.raw import RawBox
from texturekit.io.images.stored import TRANSPOSED, Colours, ImageHeader, InMemory, StoredImage, is_large_volume
from texturekit.io.images.tiff_boxes import SeriesLayout, TiffBox, as_numbers, decoding_pixels, image_series

# Pixel scale, tie points, transformation, geo keys, GDAL's metadata, GDAL's nodata, and RPCs.
_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
_ORIENTATION_TAG = 274
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_MOST_FAX_PIXELS = 2**26  # Pillow warns of pages that are a third larger
_NOT_IN_GDAL = [codec for codec in COMPRESSION if codec.name.startswith(("APERIO", "JPEG2000", "JPEGX", "PNG"))]


# GDAL reads this tag for us. tifffile would complain of its usual float32 value.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def open_tiff(path: str, has_sidecars: bool, stored_values: bool = False) -> StoredImage:
    """Open a TIFF. `stored_values` is the rule of that name in `ChannelRules`.

    GDAL reads a plain georeferenced raster whole. For any other TIFF that it knows more about, it only adds that.
    """
    with decoding():
        tiff = tifffile.TiffFile(path)
    with tiff:
        with decoding():
            if not tiff.pages:  # a slide keeps the list of its pages after their pixels
                raise InputError("it is cut short")
            page = tiff.pages.first
            is_microscopy = page.is_ome or page.is_imagej
            one_page = not tiff.pages.is_multipage and not is_microscopy
            _check_complete(tiff, page)
            has_mask = not one_page and any(part.keyframe.is_mask for part in tiff.series)
        has_gdal_facts = has_mask or any(code in page.tags for code in _GDAL_TAGS)
        if has_gdal_facts and page.compression in _NOT_IN_GDAL:
            codec = COMPRESSION(page.compression).name
            raise InputError(f"GDAL must read its place or nodata, and lacks {codec}; save it with LZW")
        gdal_decodes = _only_gdal_decodes(page) or (has_gdal_facts and _is_measured_as_stored(page))
        if gdal_decodes and not is_microscopy and (one_page or _is_one_plane(image_series(tiff))):
            from texturekit.io.images.gdal import open_gdal

            return open_gdal(path, "GTiff")
        series = image_series(tiff)
        image = _open_series(path, tiff, series, stored_values)
    if not (has_gdal_facts or has_sidecars):
        return image
    from texturekit.io.images.gdal import with_gdal_facts

    return with_gdal_facts(image, path, several_pages=not _is_one_plane(series))


def _only_gdal_decodes(page: Any) -> bool:
    """Return whether tifffile would decode a page wrongly.

    tifffile drops LERC's nodata, and takes a JPEG's three separate bands for YCbCr.
    """
    separate_bands = page.photometric == PHOTOMETRIC.MINISBLACK or page.planarconfig == PLANARCONFIG.SEPARATE
    is_jpeg_of_bands = page.compression == COMPRESSION.JPEG and page.samplesperpixel > 1 and separate_bands
    return is_jpeg_of_bands or page.compression == COMPRESSION.LERC


def _is_measured_as_stored(page: Any) -> bool:
    """Return whether a page's values need no conversion.

    Otherwise GDAL's colours differ a little from tifffile's, and a place must not change an image's pixels.
    """
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.compression not in _JPEG
    return is_plain and page.bitspersample != 1 and page.tags.valueof(_ORIENTATION_TAG, 1) == 1


def _is_one_plane(series: list[Any]) -> bool:
    return len(series) == 1 and series[0].size == series[0].keyframe.size and series[0].keyframe.imagedepth == 1


def _check_complete(tiff: Any, page: Any) -> None:
    """Refuse a file that is cut short.

    tifffile reads what there is of a cut file, which can be only the first pages of a stack.
    """
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset)
    last_page_is_there = file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    data_end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
    if page.is_lsm:
        data_end = 0  # Zeiss gives the sizes before compression
    planes = tiff.imagej_metadata.get("images", 1) if page.is_imagej else 1
    too_few_planes = planes > 1 and tiff.series[0].size < planes * page.imagewidth * page.imagelength
    if not last_page_is_there or data_end > file.size or too_few_planes:
        raise InputError("it is cut short")


def _open_series(path: str, tiff: Any, series: list[Any], stored_values: bool) -> StoredImage:
    first = series[0]
    if first.kind == "ome" and any(page is None for page in first.pages):
        raise InputError("some planes of this OME image are missing; they may be in other files of its set")
    if _lacks_pages(tiff, first):
        raise InputError("it is cut short")
    layout = SeriesLayout.of(len(series), first.shape, first.axes)
    header = _header(tiff, first, layout, stored_values)
    file = None
    is_fax = _is_fax(first)
    by_pages = not is_fax and all(_pages_are_planes(part, header) for part in series)
    if is_large_volume(header):
        if len(series) == 1 and _is_in_one_piece(first):
            return _open_in_one_piece(path, first, layout, header)
        if by_pages:
            return TiffBox(header, path, whole_box(header.shape))
    # tifffile reads all of a smaller volume sooner than we would page by page, unless it is tiled.
    if by_pages and len(series) == 1 and (len(header.shape) == 2 or first.keyframe.is_tiled):
        file = TiffBox(header, path, whole_box(header.shape))
        if first.size > stored.SMALL_SAMPLES:
            return file
    check_size(header.shape, header.band_count)
    with decoding_pixels():
        parts = [_decode_fax(path, part) if is_fax else part.asarray(maxworkers=1) for part in series]
    if not first.size or any(part.shape != first.shape for part in parts):
        raise InputError("its pixel data is missing, or in a number type that is not supported")
    samples = parts[0][None] if len(parts) == 1 else np.stack(parts)
    values = samples.transpose(layout.order).reshape(*header.shape, header.band_count)
    return InMemory(header, as_numbers(values), file=file)


def _lacks_pages(tiff: Any, series: Any) -> bool:
    """Return whether a stack has fewer pages than it describes. tifffile would make up or leave out the others."""
    if series.kind == "shaped" and tiff.pages.is_multipage:
        return bool(math.prod(tiff.shaped_metadata[0]["shape"]) > series.size)
    return series.kind == "imagej" and series.dataoffset is None and any(page is None for page in series.pages)


def _is_in_one_piece(series: Any) -> bool:
    """Return whether a stack is one uncompressed array. ImageJ lists only the first page of a very large one."""
    has_two_band_axes = "C" in series.axes and "S" in series.axes
    is_as_stored = not series.is_multifile and series.transform is None
    return is_as_stored and not (has_two_band_axes or series.is_pyramidal) and series.dataoffset is not None


def _open_in_one_piece(path: str, series: Any, layout: SeriesLayout, header: ImageHeader) -> RawBox:
    stored_type = np.dtype(series.parent.byteorder + series.dtype.char)
    with decoding():
        mapped = np.memmap(path, stored_type, "r", series.dataoffset, (1, *series.shape))
    return RawBox.of(header, mapped, mapped.transpose(layout.order).reshape(*header.shape, header.band_count))


def _is_fax(series: Any) -> bool:
    """Return whether it has CCITT compression, and Pillow gives its pages whole and unturned."""
    page = series.keyframe
    is_upright = page.tags.valueof(_ORIENTATION_TAG, 1) == 1
    return page.compression in _FAX and is_upright and page.size <= _MOST_FAX_PIXELS


def _decode_fax(path: str, series: Any) -> np.ndarray:
    """Return a fax's stored bits, through Pillow's libtiff.

    Fax machines may code a run of no pixels. tifffile's decoder loses its place in the rows below such a run.
    """
    from PIL import Image

    pages = []
    with Image.open(path, formats=["TIFF"]) as image:
        for page in series.pages:
            image.seek(page.index)
            pages.append(np.asarray(image))
    is_white = np.stack(pages).reshape(series.shape)
    return is_white != (series.keyframe.photometric == PHOTOMETRIC.MINISWHITE)


def _pages_are_planes(series: Any, header: ImageHeader) -> bool:
    """Return whether each page is one whole slice, in some of its bands. tifffile can store any array as pages."""
    page = series.keyframe
    if len(header.shape) == 3 and not (page.imagedepth == 1 and series.axes.endswith(page.axes)):
        return False
    is_as_stored = not series.is_multifile and series.transform is None  # tifffile rescales a gel scanner's values
    same_plane = (page.imagelength, page.imagewidth) == header.shape[-2:] and "YX" in series.axes
    return same_plane and len(series.pages) * page.size == series.size and is_as_stored


def _header(tiff: Any, series: Any, layout: SeriesLayout, stored_values: bool) -> ImageHeader:
    page = series.keyframe
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens uneven ones, as in RGB565
    white = 1 if series.dtype.kind == "f" else 2**bits - 1
    orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
    recorded = acquisition(tiff, series, stored_values)
    if orientation in TRANSPOSED and not stored_values:
        depth, height, width = recorded.sizes
        recorded = recorded._replace(sizes=(depth, width, height))
    header = ImageHeader(
        layout.shape,
        layout.band_count,
        names=recorded.names if len(recorded.names) == layout.band_count else (),
        white=white,
        measurement=page.is_imagej or page.is_ome or page.is_lsm,
        orientation=orientation,
        lossy=_lossy_name(page),
        grid=recorded.grid(len(layout.shape)),
        is_tiff=True,
        calibration=imagej_calibration(tiff, page, layout.band_count),
    )
    if "C" in series.axes and layout.band_count > 1:
        return header._replace(colours="channels")
    colours = _colours(page)
    palette = _palette(page)
    header = header._replace(colours=colours if palette is None else "palette", palette=palette)
    if page.bitspersample == 1:
        header = header._replace(measurement=False)
    first_extra = page.samplesperpixel - len(page.extrasamples)
    for band, extra in enumerate(page.extrasamples, first_extra):
        if extra != EXTRASAMPLE.UNSPECIFIED:
            return header._replace(alpha=band, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
    if colours == "rgb" and layout.band_count == 4:
        return header._replace(alpha=3, alpha_values=(white,))  # a fourth sample that is white throughout is padding
    return header


def _lossy_name(page: Any) -> str:
    """Return the name of a compression that changed the values. Only WebP's own data says whether it did."""
    if page.compression == COMPRESSION.WEBP:
        file = page.parent.filehandle
        offset, length = max(zip(page.dataoffsets, page.databytecounts, strict=True), key=lambda part: part[1])
        file.seek(offset)
        return "" if b"VP8L" in file.read(min(length, 64)) else "lossy WebP"  # the name of the lossless chunk
    return "JPEG" if page.compression in _JPEG else ""


def _colours(page: Any) -> Colours:
    kind = page.photometric
    if kind == PHOTOMETRIC.MINISBLACK or kind == PHOTOMETRIC.PALETTE:
        return "unstated"
    if kind == PHOTOMETRIC.RGB:
        return "rgb"
    if kind == PHOTOMETRIC.MINISWHITE:
        return "white is zero"
    if kind == PHOTOMETRIC.YCBCR:
        return "rgb" if page.compression in _JPEG else "ycbcr"  # the JPEG decoder converts
    if kind == PHOTOMETRIC.SEPARATED and page.samplesperpixel - len(page.extrasamples) == 4:
        return "cmyk"
    raise InputError(f"its colour space ({getattr(kind, 'name', kind)}) is not supported; save it as RGB or grey")


def _palette(page: Any) -> np.ndarray | None:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        if page.bitspersample != 1 or page.samplesperpixel != 1:
            return None
        black_and_white = np.array([[0], [255]], np.uint8)
        return black_and_white[::-1] if page.photometric == PHOTOMETRIC.MINISWHITE else black_and_white
    # TIFF stores 16 bits an entry, and writers widen 8-bit colours by 256, by 257, or not at all.
    entries = np.ascontiguousarray(page.colormap.T)
    high, low = np.divmod(entries, 256)
    if not high.any():
        return low.astype(np.uint8)
    if not low.any() or (low == high).all():
        return high.astype(np.uint8)
    return entries
