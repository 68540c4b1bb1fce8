"""Refusing the Leica and Ventana slides of which tifffile would give the wrong pixels."""

import re

import tifffile

from texturekit._core.errors import InputError
from texturekit.io.images.failures import decoding

_XMP_TAG = 700
_OVERLAP = re.compile(rb"""Overlap[XY]=["']-?[1-9]""")


def check_slide(path: str, shape: tuple[int, ...]) -> None:
    """Refuse an SCN or a BIF unless the image that was opened, of this `shape`, is the whole scan."""
    with decoding(), tifffile.TiffFile(path) as tiff:
        scans = [series.keyframe.shaped[2:4] for series in tiff.series] if tiff.is_scn else []
        notes = [page.aspage().tags.valueof(_XMP_TAG) for page in tiff.pages]
    if len(scans) > 2 or (len(scans) == 2 and scans[1] != shape[-2:]):
        raise InputError(f"it holds {len(scans)} images, of which the first is an overview; export a scan from QuPath")
    if any(isinstance(note, bytes) and _OVERLAP.search(note) for note in notes):
        raise InputError("its tiles overlap, and are not stitched; export it as OME-TIFF from QuPath")
