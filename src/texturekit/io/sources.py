"""One image to measure, and what its file's name says before the file is opened."""

import os
import re
import stat
from collections.abc import Sequence
from typing import Any, NamedTuple

from texturekit.io.images.failures import failure_reason
from texturekit.io.images.files import Stack

MaskValue = float | str | Sequence[float | str] | None

_DOUBLE_ENDING = re.compile(r"(\.ome)?\.[^.]*(\.gz)?$", re.IGNORECASE)  # .png, but also .nii.gz and .ome.tif
_MARK_SUFFIX = re.compile(
    r"[ _.-]((cp_)?masks?|labels?|regions?|seg|segmentation)$",  # cp_masks and seg are Cellpose's
    re.IGNORECASE,
)


class Source(NamedTuple):
    """One image or volume. `image`, `mask` and `regions` are each a path or an array."""

    image: Any
    label: str = ""
    group: str = ""
    mask: Any = None
    regions: Any = None
    slices: tuple[str, ...] = ()  # the files of a volume that is kept as slices; `image` then only names it
    mask_value: int | str | None = None  # the value or named structure of the mask that counts, or a list as text
    name: str = ""  # the path below the data folder, with "/", or as the manifest spells it
    split: str = ""  # its side of a fixed split: "train", "test", or "validation" where there are all three
    notes: dict[str, str] = {}  # noqa: RUF012  # the manifest's other cells, by header; never changed in place
    stack: Stack | None = None  # its channels, if they lie in several files; `image` is then the first
    defect_mask: Any = None  # marks the pixels that are truly defective
    fault: str = ""  # why it must not be opened, if that is known already

    @property
    def item(self) -> Any:
        """What the readers take."""
        return self.stack or self.slices or self.image


def file_fault(path: str) -> str:
    """Why `path` cannot be opened as a file or a folder, or nothing if it can."""
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        return failure_reason(error)
    except ValueError:
        return "no file can have this name"
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        return ""
    return "it is a pipe or a device, not a file"  # opening one can wait for ever


def file_stem(path: str) -> str:
    """The name without its folder and its ending.

    >>> file_stem("scans/liver.v2.nii.gz"), file_stem("cells.ome.tif")
    ('liver.v2', 'cells')
    """
    return _DOUBLE_ENDING.sub("", os.path.basename(path.rstrip("/" + os.sep)))  # a shell ends a Zarr with a slash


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
