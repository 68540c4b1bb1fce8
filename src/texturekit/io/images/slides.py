"""Refusing the Leica and Ventana slides of which tifffile would give the wrong pixels."""

import re

import tifffile

from texturekit._core.errors import InputError
from texturekit.io.images.failures import decoding

_XMP_TAG = 700
_OVERLAP = re.compile(rb"""Overlap[XY]=["']-?[1-9]""")


def check_slide(path: str) -> None:
    """Refuse an SCN of several scans, and a BIF that needs stitching."""
    with decoding(), tifffile.TiffFile(path) as tiff:
        n_scans = len(tiff.series) - 1 if tiff.is_scn else 1  # the first image is an overview
        notes = [page.aspage().tags.valueof(_XMP_TAG) for page in tiff.pages]
    if n_scans > 1:
        raise InputError(f"it holds {n_scans} separate scans; export each from QuPath")
    if any(isinstance(note, bytes) and _OVERLAP.search(note) for note in notes):
        raise InputError("its tiles overlap, and are not stitched; export it as OME-TIFF from QuPath")
