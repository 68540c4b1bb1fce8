"""Open any image: a file, a folder of slices, a Pillow image or an array.

A file's content picks its reader, as endings are often wrong. Each library is imported only when a file needs it, so
a folder of PNGs loads neither GDAL nor ITK.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit.image.image import band_axis_length, check_numbers
from texturekit.io.images import bitmaps, files
from texturekit.io.images.calibration import calibrated
from texturekit.io.images.data_arrays import is_data_array, open_data_array
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.raw import RawBox
from texturekit.io.images.reading import Reading
from texturekit.io.images.slices import open_slices
from texturekit.io.images.stored import (
    ImageHeader,
    InMemory,
    StoredImage,
    as_shown,
    is_large_volume,
    upright,
)
from texturekit.io.images.unread import unread_by_content, unread_by_name

_FIRST_READ = 2**16  # bytes: the whole of a small tile, which then needs no second read
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_SIGNATURES = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1", b"avif", b"avis")
_ERDAS_SIGNATURE = b"EHFA_HEADER_TAG"
_CZI_SIGNATURE = b"ZISRAWFILE"
_ADDRESS = re.compile(r"[a-z][a-z\d+]+://", re.IGNORECASE)

_MOST_GUESSED_BANDS = 16  # enough for a multispectral satellite, and fewer than the side of any useful image


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def is_slices(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) > 0 and is_path(item[0])


def open_image(item: Any, reading: Reading, as_numbers: bool = False) -> StoredImage:
    """Open a file, a folder or tuple of slices, a Pillow image or an array.

    The samples are those that a viewer shows, unless `as_numbers` asks for a label image's own numbers.
    """
    if is_path(item):
        stored = _open_path(os.fspath(item), reading, as_numbers)
    elif isinstance(item, files.Stack):
        from texturekit.io.images.stacks import open_stack

        return open_stack(item, reading, open_image)
    elif is_slices(item):
        return _open_slices(list(map(os.fspath, item)), reading, as_numbers)
    elif bitmaps.is_pillow_image(item):
        path = bitmaps.unread_file(item)
        if path is not None and os.path.isfile(path) and path.lower().endswith(files.IMAGE_ENDINGS):
            return open_image(path, reading, as_numbers)
        stored = bitmaps.open_pillow(item)
    elif is_data_array(item):
        stored = open_data_array(item, reading)
    else:
        return open_array(item, reading)
    header = stored.header
    only_for_display = as_numbers or (header.measurement and not reading.rules.apply_display_colours)
    if not (only_for_display and header.colours in ("palette", "white is zero")):
        stored = as_shown(stored)
    if not (as_numbers or reading.rules.stored_values):
        stored = calibrated(stored)
    return upright(stored)


def _open_path(path: str, reading: Reading, as_numbers: bool) -> StoredImage:
    try:
        head = files.file_head(path, _FIRST_READ)
    except InputError:
        if _ADDRESS.match(path):
            raise InputError("it is an address, and only local files are read; download it first") from None
        if not os.path.isdir(path):
            raise
        if files.is_zarr(path):
            from texturekit.io.images.ome_zarr import open_ome_zarr

            return open_ome_zarr(path, as_numbers)
        return _open_slices(_slices_in(path), reading, as_numbers)
    if unread := unread_by_name(path):
        raise InputError(f"it is {unread}")
    header = files.envi_header(path)
    if header and not head.startswith(_ERDAS_SIGNATURE):  # bare pixels may start like a format with a short signature
        from texturekit.io.images.envi import open_envi

        files.check_ordinary(path)
        return open_envi(path, header, reading.rules.stored_values)
    is_dicom = files.has_dicom_signature(head)  # its first 128 bytes may be anything, a TIFF's header included
    bitmap = bitmaps.SIGNATURES.match(head)
    if bitmap and not is_dicom:
        data = head if len(head) < _FIRST_READ else files.file_bytes(path)
        read = bitmaps.open_label_bitmap if as_numbers else bitmaps.open_bitmap
        image = read(data, str(bitmap.lastgroup))
        if not files.gdal_sidecars(path):
            return image
        from texturekit.io.images.gdal import with_gdal_facts

        return with_gdal_facts(image, path)
    if head.startswith(_TIFF_SIGNATURES) and not is_dicom:
        from texturekit.io.images.tiff import open_tiff

        tiff = open_tiff(os.path.abspath(path), bool(files.gdal_sidecars(path)), reading.rules.stored_values)
        if path.lower().endswith((".scn", ".bif")):
            from texturekit.io.images.slides import check_slide

            check_slide(path)
        return tiff
    if head.startswith(b"\x93NUMPY"):
        return open_npy(path, reading)
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS:
        from texturekit.io.images.heif import open_heif

        return open_heif(files.file_bytes(path))
    if not head:
        raise InputError("the file is empty")
    return _open_scientific(path, head, reading)


def _open_scientific(path: str, head: bytes, reading: Reading) -> StoredImage:
    from texturekit.io.images import dicom, volumes

    name = path.lower()
    if files.has_dicom_signature(head):
        return dicom.open_dicom([path], reading.rules.stored_values)
    if head.startswith((_CZI_SIGNATURE, files.ND2_SIGNATURE)) or name.endswith(".nd2"):
        from texturekit.io.images.microscopy import open_czi, open_nd2

        read = open_czi if head.startswith(_CZI_SIGNATURE) else open_nd2
        return read(os.path.abspath(path))
    files.check_ordinary(path)
    header = files.paired_header(path)
    if name.endswith(files.NIFTI_ENDINGS) or (header and volumes.is_analyze_header(files.file_head(header))):
        return volumes.open_nifti(path, reading.rules.stored_values)
    if head.startswith(b"NRRD") or name.endswith((".mha", ".mhd")):
        return volumes.open_itk(path, reading.rules.stored_values)
    driver = _gdal_driver(name, head)
    if driver is not None:
        from texturekit.io.images.gdal import open_gdal

        return open_gdal(path, driver)
    if name.endswith(".img") and header:
        from texturekit.io.images.envi import open_envi

        return open_envi(path, header, reading.rules.stored_values)
    if files.starts_like_bare_dicom(head):
        return dicom.open_dicom([path], reading.rules.stored_values)
    if name.endswith(".img"):
        raise InputError("it is not an ERDAS image, and has no .hdr file beside it, as Analyze and ENVI images do")
    if name.endswith((*files.ENVI_ENDINGS, ".dat")):
        raise InputError("it has no ENVI .hdr file beside it, to say how its pixels are laid out")
    if head.startswith(b"ENVI"):
        raise InputError("it is the header of an ENVI image; give the file of pixels that lies beside it")
    if unread := unread_by_content(head):
        raise InputError(f"it is {unread}")
    if name.endswith(files.POLYGON_ENDINGS):
        raise InputError("it holds polygons, not an image; give it as --mask, --regions or --labels")
    raise InputError("it is not a PNG, JPEG, TIFF, NIfTI or DICOM image, nor in another format that texturekit reads")


def _gdal_driver(name: str, head: bytes) -> str | None:
    """Return the name of GDAL's driver for a file. Left to choose, GDAL would also try the drivers that go online."""
    if head.startswith(_JPEG_2000_SIGNATURES):
        return "JP2OpenJPEG"
    if head.startswith(_ERDAS_SIGNATURE):
        return "HFA"
    if name.endswith(".vrt") and files.is_vrt(head):
        return "VRT"
    return None


def _slices_in(folder: str) -> list[str]:
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    dicom_files = list(filter(files.holds_dicom, paths))
    if dicom_files:
        return dicom_files
    runs = files.numbered_runs(path for path in paths if path.lower().endswith(files.IMAGE_ENDINGS))
    if len(runs) != 1 or len(runs[0]) == 1:
        raise InputError("it is a folder, not an image, a DICOM series or one run of numbered slices")
    return list(runs[0])


def _open_slices(paths: Sequence[str], reading: Reading, as_numbers: bool) -> StoredImage:
    if files.holds_dicom(paths[0]):
        from texturekit.io.images.dicom import open_dicom

        return open_dicom(paths, reading.rules.stored_values)
    if len(paths) == 1:
        return open_image(paths[0], reading, as_numbers)
    files.check_no_gaps(paths)
    flat = Reading(channel_axis=reading.channel_axis, rules=reading.rules)
    return open_slices(paths, partial(open_image, reading=flat, as_numbers=as_numbers))


def open_array(array: Any, reading: Reading) -> InMemory:
    """Open an array. A last axis of 1, 3 or 4 is grey, RGB or RGBA, unless `reading` says that it has channels."""
    pixels = as_array(array)
    check_numbers(pixels)
    axes = 3 if reading.volume else 2
    if reading.channel_axis is not None:
        if pixels.ndim != axes + 1:
            kind = "a volume" if reading.volume else "an image"
            raise InputError(f"{kind} with channel_axis has {axes + 1} axes, but this array's shape is {pixels.shape}")
        axis = check_whole("channel_axis", reading.channel_axis, -pixels.ndim, axes)
        return _stored_array(np.moveaxis(pixels, axis, -1), colours="channels")
    if reading.chooses_bands and pixels.ndim == axes + 1:
        return _stored_array(pixels)
    bands = band_axis_length(pixels, reading.volume)
    if bands < 3:
        return _stored_array(pixels if bands else pixels[..., None])
    return _stored_array(pixels, colours="rgb", alpha=3 if bands == 4 else None)


def as_array(array: Any) -> np.ndarray:
    """Return a plain or masked array."""
    if hasattr(array, "data_vars"):
        raise InputError('an xarray Dataset is not one image; give dataset["name"], or dataset.to_dataarray("band")')
    try:
        return array if isinstance(array, np.ndarray) and hasattr(array, "mask") else np.asarray(array)
    except ValueError:
        raise InputError("an image must be a path, or an array whose rows are all of one length") from None


def open_npy(path: str, reading: Reading) -> StoredImage:
    """Open a .npy file. A large volume stays on disk, unless Fortran's order spreads each slice over the file."""
    with decoding():
        try:
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        except ValueError as error:
            if "Python objects" not in str(error):
                raise
            raise InputError("it holds pickled Python objects, which are never loaded; save plain numbers") from None
    image = _open_saved_array(np.asarray(mapped), reading)
    if is_large_volume(image.header) and mapped.flags.c_contiguous:
        return RawBox.of(image.header, mapped, image.values)
    check_size(mapped.shape)
    return image._replace(values=np.array(image.values))


def _open_saved_array(pixels: np.ndarray, reading: Reading) -> InMemory:
    """Open an array without copying it. A short last axis is taken for channels, and any other third for slices."""
    check_numbers(pixels)
    if pixels.ndim <= 2:
        return open_array(pixels, Reading())
    if reading.channel_axis is not None or pixels.ndim > 4 or (reading.volume and pixels.ndim == 3):
        return open_array(pixels, reading)
    last = pixels.shape[-1]
    if last in (1, 3, 4):
        return open_array(pixels, replace(reading, volume=pixels.ndim == 4))
    if last <= _MOST_GUESSED_BANDS and last < min(pixels.shape[-3:-1]):
        return _stored_array(pixels, colours="channels")
    if pixels.ndim == 4 or len(pixels) in (2, 3, 4):
        raise InputError(f"its shape {pixels.shape} may be slices or channels; give --volume or --channel-axis")
    return _stored_array(pixels[0, ..., None] if len(pixels) == 1 else pixels[..., None])


def _stored_array(values: np.ndarray, **facts: Any) -> InMemory:
    header = ImageHeader(values.shape[:-1], values.shape[-1], **facts)
    if hasattr(values, "mask"):
        return InMemory(header, np.asarray(values), np.ma.getmaskarray(values) if np.ma.is_masked(values) else None)
    return InMemory(header, values)
