"""What a file's name says: its stem, and whether it marks another image."""

import os
import re
from collections.abc import Sequence

_DOUBLE_ENDING = re.compile(r"(\.ome)?\.[^.]*(\.gz)?$", re.IGNORECASE)  # .png, but also .nii.gz and .ome.tif
_MARK_SUFFIX = re.compile(
    r"[ _.-]((cp_)?masks?|labels?|regions?|seg|segmentation)$",  # cp_masks and seg are Cellpose's
    re.IGNORECASE,
)


def file_stem(path: str) -> str:
    """The name without its folder and its ending.

    >>> file_stem("scans/liver.v2.nii.gz"), file_stem("cells.ome.tif")
    ('liver.v2', 'cells')
    """
    return _DOUBLE_ENDING.sub("", os.path.basename(path))


def marked_stem(stem: str) -> str:
    """The stem of the image that a mask or label image is named after; the same stem for any other file.

    >>> marked_stem("img_0_masks"), marked_stem("img_0")
    ('img_0', 'img_0')
    """
    return _MARK_SUFFIX.sub("", stem)


def marks_among(paths: Sequence[str]) -> set[str]:
    """The files that are named as the mask or labels of another of `paths` in the same folder."""
    if not re.search("mask|label|region|seg", "".join(map(os.path.basename, paths)).lower()):
        return set()  # the usual case, found many times sooner
    stems = {path: (os.path.dirname(path), file_stem(path)) for path in paths}
    present = set(stems.values())
    marks = set()
    for path, (folder, stem) in stems.items():
        image_stem = marked_stem(stem)
        if image_stem != stem and (folder, image_stem) in present:
            marks.add(path)
    return marks
