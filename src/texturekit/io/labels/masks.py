"""Which pixels of an image a mask keeps."""

import csv
import os
import re
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Gridded, has_own_place, pixel_mapping, whole_box
from texturekit.image.image import marked
from texturekit.image.tiling import strips
from texturekit.io.folders import FolderWalker
from texturekit.io.images.files import is_folder
from texturekit.io.images.opening import is_path
from texturekit.io.labels.drawing import Drawing, Tag, paint
from texturekit.io.labels.marks import NO_OVERLAP, BoxReader, LabelImage, check_exact, naming_marks, open_marks
from texturekit.io.labels.rtstruct import StructureSet
from texturekit.io.labels.segments import MOST_OUTSIDE, Segments, cropped_blocks, is_scan, share_outside
from texturekit.io.sources import MaskValue

_OPTION = "--mask-value (mask_value= in Python)"
_OVERSHOOT = 0.25  # resampling by splines takes probabilities up to this far below 0 and above 1


def load_mask(item: Any, image: Gridded, value: MaskValue = None) -> np.ndarray:
    """Return True for each pixel of the image that a label image, polygons, structures or segments mark.

    `value` picks numbers or names. Without it, everything but 0 is inside.
    """
    if value is None and type(item) is np.ndarray and item.dtype == bool and item.shape == image.shape:
        return item
    mask = Mask(item, image, value)
    inside = mask.read(whole_box(image.shape))
    if not inside.any() and mask.marks_anything():
        with naming_marks(item, "mask"):
            raise InputError("what it marks and the image's pixels do not overlap")
    return inside


def mask_reader(item: Any, image: Gridded, value: MaskValue = None) -> BoxReader:
    """Return a call that gives any box of what `load_mask` gives whole. A value that the mask lacks is refused."""
    mask = Mask(item, image, value)
    if value is not None:
        mask.marks_anything()
    return mask.read


class Mask:
    """A mask laid on an image, to be read in any box of it. A large file stays on disk.

    The mask of a flat image may be a folder of masks, which are joined.
    """

    def __init__(self, item: Any, image: Gridded, value: MaskValue = None) -> None:
        self._item = item
        self._value = None if value is None else as_mask_value(value)
        if isinstance(self._value, str):
            self._value = self._value.strip() or None
        self._parts: list[Mask] = []
        if len(image.shape) == 2 and is_path(item) and is_folder(os.fspath(item)):
            files = FolderWalker(keep_marks=True).walk(os.fspath(item))
            self._parts = [Mask(file.image, image, value) for file in files]
        if self._parts:
            return
        with naming_marks(item, "mask"):
            self._marks = open_marks(item, image, "mask")
            if isinstance(self._marks, LabelImage):
                self._read_own_grid = _inside_reader(self._marks, self._value)
                self._read = self._marks.laid_on(image, "mask", self._read_own_grid)
                if is_scan(image):
                    _check_mostly_inside(_labels_outside(self._marks, self._read_own_grid, image))
            else:
                tags = _chosen(self._marks, self._value)
                outlines = self._marks.outlines(image, tags)
                if not outlines:
                    raise InputError(NO_OVERLAP)
                if is_scan(image) and isinstance(self._marks, StructureSet | Segments):
                    _check_mostly_inside(self._marks.share_outside(image, tags))
                self._read = lambda box: paint(outlines, box) > 0

    def read(self, box: Box) -> np.ndarray:
        if self._parts:
            return np.asarray(np.any([part.read(box) for part in self._parts], axis=0))
        with naming_marks(self._item, "mask"):
            return self._read(box)

    def marks_anything(self) -> bool:
        """Return whether it marks any place at all, over the image or not. A value that no pixel holds is an error."""
        if self._parts:
            return any(part.marks_anything() for part in self._parts)
        if not isinstance(self._marks, LabelImage):
            return True
        with naming_marks(self._item, "mask"):
            found = any(self._read_own_grid(strip.box).any() for strip in strips(self._marks.header.shape))
            if not found and self._value is not None:
                raise InputError(f"no pixel of it is {self._value}; its values are {_values(self._marks)}")
        return found


def as_mask_value(value: Any) -> Any:
    """Check a mask value, and return a sequence as the text that a command line or a manifest's cell would give.

    >>> as_mask_value([1, "node", "Lung, left"])
    '1, node, "Lung, left"'
    """
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | Real):
        return value
    is_list = isinstance(value, list | tuple | range) and all(isinstance(each, str | Real) for each in value)
    if not (is_list and value):
        raise InputError(f"mask_value must be a number, a name or a list of them, not {value!r}")
    words = map(str, value)
    return ", ".join('"' + word.replace('"', '""') + '"' if re.search('[,"]', word) else word for word in words)


def _listed_values(value: float | str, names: Sequence[str]) -> list[float | str]:
    """Return each value that is asked for. Commas divide them, unless the whole text is one of the file's `names`."""
    if not isinstance(value, str) or value.casefold() in map(str.casefold, names):
        return [_parsed(value)]
    words = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True))
    if words == [value]:
        return [_parsed(value)]
    # A word in quotes may be a list itself, as from `--mask-value 1,2 --mask-value 4`.
    return [each for word in words if word.strip() for each in _listed_values(word.strip(), names)] or [value]


def _parsed(value: float | str) -> float | str:
    """Return a mask value as a number where it is one. A command line and a manifest give numbers as text."""
    if isinstance(value, str) and re.fullmatch(r"-?\d+", value):
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"-?\d*\.\d+", value):
        return float(value)
    return value


def _labels_outside(labels: LabelImage, read: BoxReader, image: Gridded) -> float:
    """Return the share of what a label image marks that lies outside a scan."""
    own = labels.header
    if not (has_own_place(own.grid) and own.grid.space == "patient"):
        return 0.0
    to_pixels = pixel_mapping(own.grid, image.grid)
    if own.shape == image.shape and np.allclose(to_pixels, np.eye(4), atol=0.01):
        return 0.0
    return share_outside(cropped_blocks(read(whole_box(own.shape)), to_pixels), image.shape)


def _check_mostly_inside(outside: float) -> None:
    if outside == 1:
        raise InputError(NO_OVERLAP)
    if outside > MOST_OUTSIDE:
        raise InputError(
            f"{100 * outside:.0f} % of what it marks lies outside the image, so it may belong to another scan; "
            "if it is the right mask, crop it to the image"
        )


def _inside_reader(labels: LabelImage, value: float | str | None) -> BoxReader:
    """Return a call that tells the inside from a label image's numbers. It is settled once, for the whole file."""
    if value is not None:
        check_exact(labels)
        wanted = _listed_values(value, [name for _, name in labels.header.value_names])
        numbers = [number for each in wanted for number in _numbers_called(each, labels)]
        return partial(labels.among, numbers)
    if labels.header.lossy:  # ringing lifts the black beside every edge
        half = max(strip.max() for strip in labels.all_numbers()) / 2
        return lambda box: labels.numbers(box) > half
    if _holds_probabilities(labels):
        if not any((strip > 0.5).any() for strip in labels.all_numbers()):
            raise InputError(f"it holds probabilities, and none is above half; if they are labels, give {_OPTION}")
        return lambda box: labels.numbers(box) > 0.5
    if _is_ambiguous(labels):
        raise InputError(
            f"it holds {_values(labels)} and no 0, so it does not say which is the background; "
            f"choose the value to measure with {_OPTION}"
        )
    return lambda box: marked(labels.numbers(box))


def _holds_probabilities(labels: LabelImage) -> bool:
    """Return whether a mask holds fractions from 0 to 1, with more than one value beside 0."""
    extremes: set[float] = set()
    for strip in labels.all_numbers():
        if strip.dtype.kind != "f" or strip.min() < -_OVERSHOOT or strip.max() > 1 + _OVERSHOOT:
            return False
        marks = strip[strip != 0]
        if marks.size:
            extremes.update((marks.min(), marks.max()))
    return len(extremes) > 1


def _is_ambiguous(labels: LabelImage) -> bool:
    """Return whether a label image leaves its background unclear.

    With several values and no 0, a mask would keep every pixel, which cannot be why it was made.
    """
    extremes: set[float] = set()
    for strip in labels.all_numbers():
        if strip.flat[0] == 0 or not strip.all():
            return False
        extremes.update((strip.min(), strip.max()))
    return len(extremes) > 1


def _numbers_called(value: float | str, labels: LabelImage) -> Sequence[float]:
    """Return the numbers that a mask value stands for. Several segments may share a name."""
    if not isinstance(value, str):
        return [value]
    if re.fullmatch("#[0-9a-fA-F]{6}", value) and labels.in_colour:
        return [int(value[1:], 16)]
    names = labels.header.value_names
    exact = [number for number, name in names if name == value]
    any_case = [number for number, name in names if name.casefold() == value.casefold()]
    if not any_case:
        known = listed([name for _, name in names]) if names else f"unnamed: {_values(labels)}"
        raise InputError(f"it has no value named {value!r}; its values are {known}")
    return exact or any_case


def _values(labels: LabelImage) -> str:
    values = np.unique(np.concatenate([np.unique(strip) for strip in labels.all_numbers()])).tolist()
    return listed([f"#{value:06x}" if labels.in_colour else str(round(value, 6)) for value in values])


def _chosen(drawing: Drawing, value: float | str | None) -> Sequence[Tag]:
    """Return the outlines that make the mask.

    Polygons together make one mask. Structures and segments do not: beside the tumour there are organs, and the body.
    """
    tags = drawing.tags
    if value is None:
        if isinstance(drawing, StructureSet | Segments) and len(tags) > 1:
            raise InputError(f"it holds {len(tags)} {drawing.parts} ({_names(tags)}); choose one with {_OPTION}")
        return tags
    wanted = _listed_values(value, [word for tag in tags for word in tag.words])
    return list(dict.fromkeys(tag for each in wanted for tag in _called(tags, each)))


def _called(tags: Sequence[Tag], value: float | str) -> list[Tag]:
    text = str(value)
    exact = [tag for tag in tags if text in tag.words]
    any_case = [tag for tag in tags if text.casefold() in map(str.casefold, tag.words)]
    numbered = [
        tag for tag in tags if tag.number == value and (not tag.class_name.isdecimal() or tag.class_name == text)
    ]
    if not (exact or any_case or numbered):
        raise InputError(f"it has nothing called {value!r}; it holds {_names(tags)}")
    return exact or any_case or numbered


def _names(tags: Sequence[Tag]) -> str:
    return listed(list(dict.fromkeys(tag.class_name or tag.name or str(tag.number) for tag in tags)))
