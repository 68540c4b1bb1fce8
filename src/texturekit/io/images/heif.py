"""HEIC and AVIF photographs. Only the primary image is read: no thumbnail, depth map or gain map."""

import re

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.io.images.bitmaps import exif_orientation, read_header
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.stored import ImageHeader, InMemory

_AVIF = re.compile(rb".{8}(....)*?avi[fs]", re.DOTALL)  # among the brands in the file's first box


def open_heif(data: bytes) -> InMemory:
    """Decode the bytes of a HEIF container, whose pixels are HEVC or AV1."""
    first_box = data[: int.from_bytes(data[:4])]
    return _open_avif(data) if _AVIF.match(first_box) else _open_heic(data)


def _open_heic(data: bytes) -> InMemory:
    """Decode a HEIC. libheif applies its rotation, mirroring and crop, which its EXIF orientation only repeats."""
    pillow_heif = import_extra("pillow_heif", "heic")
    with decoding():
        file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
        image = file[file.primary_index]
    check_size(image.size[::-1])
    with decoding():
        pixels = np.array(image)
    return _photograph(pixels, lossy="HEIC", premultiplied=image.premultiplied_alpha)


def _open_avif(data: bytes) -> InMemory:
    """Decode an AVIF. Pillow gives its rotation and mirroring, and imagecodecs keeps its 10 or 12 bits."""
    import imagecodecs

    image = read_header(data, "Avif")
    if b"clap" in data.partition(b"mdat")[0]:
        raise InputError("it is an AVIF with a crop (a clean aperture), which is not applied; save it as PNG")
    with decoding():
        orientation = exif_orientation(image)
        pixels = imagecodecs.avif_decode(data)
    return _photograph(pixels, lossy="AVIF", orientation=orientation)


def _photograph(pixels: np.ndarray, lossy: str, orientation: int = 1, premultiplied: bool = False) -> InMemory:
    values = np.atleast_3d(pixels)
    bands = values.shape[2]
    header = ImageHeader(
        values.shape[:2],
        bands,
        "rgb" if bands >= 3 else "unstated",
        alpha=bands - 1 if bands in (2, 4) else None,
        premultiplied=premultiplied,
        white=np.iinfo(values.dtype).max,
        orientation=orientation,
        lossy=lossy,
    )
    return InMemory(header, values)
