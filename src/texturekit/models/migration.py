"""Bringing a model file of an earlier format up to the present one."""

from texturekit.models.archive import Archive


def from_format_1(archive: Archive) -> Archive:
    """Format 1 held only classifiers, and is from before images had channels."""
    shape = archive.document["shape"]
    added = {
        "format": 2,
        "task": "classes",
        "weights_sha256": "",
        "channels": None,
        "photographic": True,
        "reading": {"volume": shape is not None and len(shape) == 3},
    }
    arrays = dict(archive.arrays)
    arrays["imputer"] = arrays.pop("filler")
    return Archive(archive.document | added, arrays)
