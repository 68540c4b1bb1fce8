"""The keys under which a source's rows are stored."""

import hashlib
import os
from functools import cache
from pathlib import Path

from texturekit.dataset.running.measuring import Plan
from texturekit.io.images.files import files_read
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source

_MEASURING_LAYERS = ("image", "io", "features", "dataset")


def plan_key(plan: Plan) -> bytes:
    return _code_version() + repr((plan.request.fingerprint(), plan.zooms)).encode(errors="backslashreplace")


def source_key(source: Source, plan: bytes) -> bytes | None:
    """It changes with any file that measuring reads, sidecars included. None if that cannot be told."""
    given = [("image", path) for path in source.slices or (source.image,)]
    given += [(role, item) for role, item in (("mask", source.mask), ("regions", source.regions)) if item is not None]
    if source.fault or not all(is_path(item) for _, item in given):
        return None
    try:
        stamps = [(role, _stamp(file)) for role, path in given for file in files_read(os.fspath(path))]
    except (OSError, ValueError):
        return None
    return hashlib.sha256(plan + ascii((stamps, source.mask_value)).encode()).digest()[:16]


def _stamp(path: str) -> tuple[str, int, int, int, int]:
    """The change time and the inode catch a file replaced by one of the same size and date."""
    status = os.stat(path)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@cache
def _code_version() -> bytes:
    """Stored values hold only for the code that made them."""
    package = Path(__file__).parents[2]
    files = sorted(file for layer in _MEASURING_LAYERS for file in (package / layer).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
