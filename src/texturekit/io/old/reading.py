"""Reading any supported image file. Its content picks the reader, as endings are often wrong."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.image import in_any_band, marked
from texturekit.io.atomic import PathLike
from texturekit.io.old import medical
from texturekit.io.old.bitmaps import SIGNATURES, read_bitmap
from texturekit.io.old.scan import Scan

JPEG_SIGNATURE = b"\xff\xd8"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
GDAL_ENDINGS = (".jp2", ".vrt", ".img")
NIFTI_ENDINGS = (".nii", ".nii.gz")
IMAGE_ENDINGS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".btf", ".svs"),
    *(".dcm", ".dicom", ".ima", ".jp2", *NIFTI_ENDINGS),
)


def read_image(path: PathLike, *, band: int | None = None) -> np.ndarray:
    """The pixels of an image file at its own bit depth: (row, column), or (row, column, 3) for RGB.

    A stack, NIfTI file or folder of DICOM slices has the slices on a first axis. If any pixel is fully
    transparent or nodata, the result is a masked array, which every function here honours. `band` picks
    one band or channel, counted from 1.
    """
    with naming(path):
        return read_scan(os.fspath(path), band).pixels


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that names the file."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{os.fspath(path)}: {failure_reason(error)}") from error


def failure_reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, MemoryError):
        return "there is not enough memory for it"
    return f"it is damaged or of an unsupported kind ({' '.join(str(error).split()) or type(error).__name__})"


def file_head(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(132)


def holds_dicom(path: str) -> bool:
    """Scanners often leave the ending off."""
    name = os.path.basename(path).lower()
    if name.endswith(IMAGE_ENDINGS):
        return name.endswith((".dcm", ".dicom", ".ima"))
    unnamed = not os.path.splitext(name)[1].strip(".0123456789")
    return unnamed and name != "dicomdir" and os.path.isfile(path) and medical.is_dicom(file_head(path))


def read_scan(path: str, band: int | None = None, *, indices: bool = False) -> Scan:
    """`indices` keeps a palette image's numbers in place of its colours, for label images."""
    try:
        file = open(path, "rb", buffering=0)  # noqa: SIM115
    except OSError:
        if not os.path.isdir(path):
            raise
        return _read_series(path, band)
    with file:
        head = file.read(132)
        for signature, kind in SIGNATURES.items():
            if head.startswith(signature):
                return read_bitmap(head + file.readall(), kind, band, indices)
    if medical.is_dicom(head):
        return medical.read_dicom([path], band)
    if head.startswith(TIFF_SIGNATURES):
        from texturekit.io.old.tiff import read_tiff

        return read_tiff(path, band, indices)
    if path.lower().endswith(NIFTI_ENDINGS):
        return medical.read_nifti(path)
    if path.lower().endswith(GDAL_ENDINGS):
        from texturekit.io.old import gdal

        return Scan(gdal.read_rows(path, band, slice(0, gdal.raster_shape(path)[0])))
    raise InputError("it is not a PNG, JPEG, TIFF, BMP, WebP, NIfTI or DICOM image" if head else "the file is empty")


def _read_series(folder: str, band: int | None) -> Scan:
    paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    if slices := list(filter(holds_dicom, paths)):
        return medical.read_dicom(slices, band)
    raise InputError("it is a folder, not an image or a DICOM series")


def read_marks(path: str) -> np.ndarray:
    """A label image's numbers, with 0 where it is transparent."""
    with naming(path):
        return np.ma.filled(read_scan(path, indices=True).pixels, 0)


def read_mask(path: str) -> np.ndarray:
    """True where a mask image is neither black nor transparent."""
    with naming(path):
        scan = read_scan(path)
        values = np.ma.filled(scan.pixels, 0)
        # JPEG's ringing lifts the black beside every edge.
        inside = values > values.max() / 2 if file_head(path).startswith(JPEG_SIGNATURE) else marked(values)
        return in_any_band(inside) if inside.ndim > 2 + scan.volume else inside
