"""PNG, JPEG, BMP, WebP, GIF, PGM and PPM files, and Pillow's images in memory.

Pillow reads a file's header. OpenCV, which is quicker and keeps 16 bits of colour, reads its pixels.
"""

import importlib
import os
import re
import struct
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.stored import Colours, ImageHeader, InMemory

# Each group has the name of the format's class in Pillow.
SIGNATURES = re.compile(
    rb"(?P<Png>\x89PNG)|(?P<Jpeg>\xff\xd8\xff)|(?P<Bmp>BM)|(?P<WebP>RIFF....WEBP)|(?P<Gif>GIF8)|(?P<Ppm>P[1-6][\s#])",
    re.DOTALL,
)
_ORIENTATION_TAG = 0x0112
_PNG_WIDTH_BYTE = 16
_PNG_DEPTH_BYTE = 24  # the colour type follows it
_PLAIN_PNG_TYPES = (b"\x08\x00", b"\x08\x02", b"\x10\x00", b"\x10\x02")
_PNG_EXTRAS = re.compile(rb"tRNS|acTL|eXIf|exif")  # transparency, animation, rotation
_REMEMBERED_BYTES = 2**15  # a mask shrinks a thousandfold at most, so this holds no more than 32 MB of pixels
_OPAQUE = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
_PILLOW_COLOURS: dict[str, Colours] = {"RGB": "rgb", "RGBA": "rgb", "CMYK": "cmyk", "YCbCr": "ycbcr"}


def open_label_bitmap(data: bytes, kind: str) -> InMemory:
    """Open a bitmap as a label image.

    One small mask often serves every image of a job, so the last is remembered, by its content.
    """
    read = _open_remembered if len(data) <= _REMEMBERED_BYTES else open_bitmap
    return read(data, kind, True)


def open_bitmap(data: bytes, kind: str, as_numbers: bool = False) -> InMemory:
    """Decode a bitmap file's bytes.

    `as_numbers` keeps a label image's own numbers, where OpenCV would give the colours that stand for them.
    """
    orientation = 1
    transparency = None
    transparent = False
    if kind == "Png" and _is_plain_png(data):
        check_size(struct.unpack_from(">II", data, _PNG_WIDTH_BYTE)[::-1])
    else:
        image = read_header(data, kind)
        if kind == "Gif" or (as_numbers and image.mode in ("P", "1")):
            return open_pillow(image)
        with decoding():
            orientation = exif_orientation(image) if "exif" in image.info else 1
        transparency = image.info.get("transparency")
        transparent = image.has_transparency_data
    with decoding():
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if transparent else _OPAQUE)
    if pixels is None:
        raise InputError("its pixel data is damaged or cut short")
    shape = pixels.shape[:2]
    lossy = _lossy_name(kind, data)
    if pixels.ndim == 3:
        has_alpha = pixels.shape[2] == 4
        values = cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if has_alpha else cv2.COLOR_BGR2RGB)
        alpha = 3 if has_alpha else None
        header = ImageHeader(shape, values.shape[2], "rgb", alpha=alpha, orientation=orientation, lossy=lossy)
        return InMemory(header, values)
    # OpenCV stretches a PNG of 1, 2 or 4 bits to 0–255, and ignores a grey PNG's transparent value.
    stretch = max(255 // (2 ** data[_PNG_DEPTH_BYTE] - 1), 1) if kind == "Png" else 1
    values = pixels[..., None]
    hidden = None
    if transparency is not None:
        is_stretched = transparency * stretch > 255  # as Pillow does to a 1-bit value
        hidden = values == (transparency if is_stretched else transparency * stretch)
    if as_numbers and stretch > 1:
        values = values // stretch
    return InMemory(ImageHeader(shape, orientation=orientation, lossy=lossy), values, hidden)


_open_remembered = lru_cache(maxsize=1)(open_bitmap)


def _is_plain_png(data: bytes) -> bool:
    """Return whether a PNG is opaque grey or RGB, of 8 or 16 bits.

    Not asking Pillow about those saves a fifth of a small tile's time.
    """
    chunks = data[: data.find(b"IDAT")]
    return chunks[_PNG_DEPTH_BYTE : _PNG_DEPTH_BYTE + 2] in _PLAIN_PNG_TYPES and not _PNG_EXTRAS.search(chunks)


def read_header(data: bytes, kind: str) -> Any:
    """Return Pillow's image, not yet decoded. One that is animated or too large is refused."""
    pillow_class = _pillow_class(kind)
    with decoding():
        image = pillow_class(BytesIO(data))
        frames = getattr(image, "n_frames", 1)
    check_size(image.size[::-1])
    if frames > 1:
        raise InputError(f"it is an animation of {frames} frames; save one frame, or a TIFF stack")
    return image


@cache
def _pillow_class(kind: str) -> Any:
    """Return Pillow's class for a format. Using it skips Pillow's global size limit, which is lower than ours."""
    return getattr(importlib.import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")


def exif_orientation(image: Any) -> int:
    orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    return orientation if isinstance(orientation, int) else 1


def _lossy_name(kind: str, data: bytes) -> str:
    if kind == "WebP" and b"VP8L" not in data:  # the name of the lossless chunk
        return "lossy WebP"
    return "JPEG" if kind == "Jpeg" else ""


def is_pillow_image(item: Any) -> bool:
    return hasattr(item, "getbands") and hasattr(item, "mode")


def unread_file(image: Any) -> str | None:
    """Return the file of an image that Pillow has only opened.

    Reading that keeps what Pillow would lose, such as 16 bits.
    """
    untouched = getattr(image, "tile", None) and not getattr(image, "decoderconfig", None)
    if untouched and image.mode != "P" and getattr(image, "n_frames", 1) == 1:  # a palette may have been replaced
        return os.fsdecode(getattr(image, "filename", "")) or None
    return None


def open_pillow(image: Any) -> InMemory:
    with decoding():
        if image.mode in ("RGBa", "La", "PA", "RGBX", "HSV", "LAB"):
            image = image.convert("RGB" if image.mode in ("RGBX", "HSV", "LAB") else "RGBA")
        pixels = np.array(image)
        orientation = exif_orientation(image)
    values = pixels if pixels.ndim == 3 else pixels[..., None]
    header = ImageHeader(
        values.shape[:2],
        values.shape[2],
        _PILLOW_COLOURS.get(image.mode, "unstated"),
        alpha=values.shape[2] - 1 if image.mode in ("LA", "RGBA") else None,
        orientation=orientation,
        lossy="JPEG" if image.format in ("JPEG", "MPO") else "",
    )
    hidden = None
    if image.mode == "1":
        values = (values != 0).view(np.uint8)  # Pillow's True is the byte 255
        header = header._replace(colours="palette", palette=np.array([[0], [255]], np.uint8))
    elif image.mode == "P":
        palette = np.array(image.getpalette("RGB") or [0, 0, 0], np.uint8).reshape(-1, 3)
        header = header._replace(colours="palette", palette=palette)
        if image.has_transparency_data:
            hidden = np.array(image.convert("RGBA"))[..., 3:] == 0
    elif "transparency" in image.info and header.alpha is None:
        hidden = (values == image.info["transparency"]).all(axis=-1, keepdims=True)
    return InMemory(header, values, hidden)
