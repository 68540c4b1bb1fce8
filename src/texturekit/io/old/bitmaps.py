"""PNG, JPEG, BMP and WebP. Pillow reads the header; OpenCV, which keeps 16 bits, reads the pixels."""

import importlib
from io import BytesIO
from typing import Any

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit.io.old.scan import Scan, check_size, pick_channels, upright

SIGNATURES = {b"\x89PNG": "Png", b"\xff\xd8\xff": "Jpeg", b"BM": "Bmp", b"RIFF": "WebP"}
_ORIENTATION = 0x0112


def read_bitmap(data: bytes, kind: str, band: int | None, indices: bool) -> Scan:
    # The format's own class skips Pillow's global size limit, which is lower than ours.
    header = getattr(importlib.import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")(BytesIO(data))
    check_size(header.size[::-1])
    if getattr(header, "n_frames", 1) > 1:
        raise InputError(f"it is an animation of {header.n_frames} frames; save one frame, or a TIFF stack")
    if indices and header.mode == "P":
        samples, hidden = np.array(header)[..., None], None
    else:
        samples, hidden = _decode(data, header)
    orientation = header.getexif().get(_ORIENTATION, 1) if "exif" in header.info else 1
    return Scan(upright(pick_channels(samples, hidden, band), orientation))


def _decode(data: bytes, header: Any) -> tuple[np.ndarray, np.ndarray | None]:
    opaque = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    transparent = header.has_transparency_data
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if transparent else opaque)
    if pixels is None:
        raise InputError("its pixel data is damaged or cut short")
    if pixels.ndim == 2:  # OpenCV ignores a grey PNG's transparent value
        return pixels[..., None], pixels == header.info["transparency"] if transparent else None
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), pixels[..., 3] == 0 if pixels.shape[2] == 4 else None
