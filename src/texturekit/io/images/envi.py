"""Bare pixels with a text header beside them, as ENVI and ESRI write them. GDAL reads both."""

import os
import re

from texturekit._core.errors import InputError
from texturekit.io.images.files import file_bytes
from texturekit.io.images.gdal import open_gdal
from texturekit.io.images.stored import StoredImage

_BYTES_BY_DATA_TYPE = {1: 1, 2: 2, 3: 4, 4: 4, 5: 8, 6: 8, 9: 16, 12: 2, 13: 4, 14: 8, 15: 8}
_WHOLE_FIELD = re.compile(r"^\s*([a-z ]+?)\s*=\s*(\d+)\s*$", re.MULTILINE)
_BAND_NAMES = re.compile(r"^\s*band names\s*=\s*\{([^}]*)\}", re.MULTILINE | re.IGNORECASE)


def open_envi(path: str, header: str, stored_values: bool) -> StoredImage:
    """Open the pixels that a header describes. A cut file is refused, as GDAL would fill it with zeros.

    GDAL adds each band's wavelength to its name. Those names are kept only under the rule `stored_values`.
    """
    content = file_bytes(header).decode(errors="replace")
    text = content.lower()
    if not text.startswith("envi"):
        return open_gdal(path, "EHdr")
    fields = {name: int(value) for name, value in _WHOLE_FIELD.findall(text)}
    samples = fields.get("samples", 0) * fields.get("lines", 0) * fields.get("bands", 0)
    needed = fields.get("header offset", 0) + samples * _BYTES_BY_DATA_TYPE.get(fields.get("data type", 1), 1)
    size = os.path.getsize(path)
    if size < needed and not fields.get("file compression"):
        raise InputError(f"it is cut short: its header describes {needed:,} bytes, and it has {size:,}")
    names = None if stored_values else _BAND_NAMES.search(content)
    return open_gdal(path, "ENVI", names[1].split(",") if names else ())
