"""Which pixels of an image a mask keeps."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Gridded, whole_box
from texturekit.image.image import marked
from texturekit.image.tiling import strips
from texturekit.io.labels.drawing import Drawing, StructureSet, Tag, paint
from texturekit.io.labels.marks import NO_OVERLAP, BoxReader, LabelImage, check_exact, naming_marks, open_marks

MaskValue = int | float | str | None
_OPTION = "--mask-value (mask_value= in Python)"


def load_mask(item: Any, image: Gridded, value: MaskValue = None) -> np.ndarray:
    """Return True for each pixel of the image that a label image, polygons or a structure set marks.

    `value` picks one number or name. Without it, everything but 0 is inside.
    """
    if value is None and type(item) is np.ndarray and item.dtype == bool and item.shape == image.shape:
        return item
    mask = Mask(item, image, value)
    inside = mask.read(whole_box(image.shape))
    if not inside.any() and mask.marks_anything():
        with naming_marks(item, "mask"):
            raise InputError("what it marks and the image's pixels do not overlap")
    return inside


class Mask:
    """A mask laid on an image, to be read in any box of it. A large file stays on disk."""

    def __init__(self, item: Any, image: Gridded, value: MaskValue = None) -> None:
        self._item = item
        self._value = _parsed(value)
        with naming_marks(item, "mask"):
            self._marks = open_marks(item, image, "mask")
            if isinstance(self._marks, LabelImage):
                self._read_own_grid = _inside_reader(self._marks, self._value)
                self._read = self._marks.laid_on(image, "mask", self._read_own_grid)
            else:
                outlines = self._marks.outlines(image, _chosen(self._marks, self._value))
                if not outlines:
                    raise InputError(NO_OVERLAP)
                self._read = lambda box: paint(outlines, box) > 0

    def read(self, box: Box) -> np.ndarray:
        with naming_marks(self._item, "mask"):
            return self._read(box)

    def marks_anything(self) -> bool:
        """Return whether it marks any place at all, over the image or not. A value that no pixel holds is an error."""
        if not isinstance(self._marks, LabelImage):
            return True
        with naming_marks(self._item, "mask"):
            found = any(self._read_own_grid(strip.box).any() for strip in strips(self._marks.header.shape))
            if not found and self._value is not None:
                raise InputError(f"no pixel of it is {self._value}; its values are {_values(self._marks)}")
        return found


def _parsed(value: MaskValue) -> MaskValue:
    """Return a mask value as a number where it is one.

    A command line and a manifest give numbers as text. A colour is #rrggbb.
    """
    if not isinstance(value, str):
        if value is None or isinstance(value, int | float | np.integer | np.floating):
            return value
        raise InputError(f"mask_value must be a number or a name, not {value!r}")
    text = value.strip()
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"-?\d*\.\d+", text):
        return float(text)
    return text or None


def _inside_reader(labels: LabelImage, value: MaskValue) -> BoxReader:
    """Return a call that tells the inside from a label image's numbers. It is settled once, for the whole file."""
    if value is not None:
        check_exact(labels)
        return partial(labels.equal_to, _number_named(value, labels) if isinstance(value, str) else value)
    if labels.header.lossy:  # ringing lifts the black beside every edge
        half = max(strip.max() for strip in labels.all_numbers()) / 2
        return lambda box: labels.numbers(box) > half
    if _is_ambiguous(labels):
        raise InputError(
            f"it holds {_values(labels)} and no 0, so it does not say which is the background; "
            f"choose the value to measure with {_OPTION}"
        )
    return lambda box: marked(labels.numbers(box))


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


def _number_named(name: str, labels: LabelImage) -> int:
    if re.fullmatch("#[0-9a-fA-F]{6}", name) and labels.in_colour:
        return int(name[1:], 16)
    names = labels.header.value_names
    matches = [number for number, known in names if known.casefold() == name.casefold()]
    if len(matches) != 1:
        known = listed([known for _, known in names]) if names else f"unnamed: {_values(labels)}"
        raise InputError(f"it has no one value named {name!r}; its values are {known}")
    return matches[0]


def _values(labels: LabelImage) -> str:
    values = np.unique(np.concatenate([np.unique(strip) for strip in labels.all_numbers()])).tolist()
    return listed([f"#{value:06x}" if labels.in_colour else str(round(value, 6)) for value in values])


def _chosen(drawing: Drawing, value: MaskValue) -> Sequence[Tag]:
    """Return the outlines that make the mask.

    Polygons together make one mask. Structures do not: beside the tumour there are organs, and the whole body.
    """
    tags = drawing.tags
    known = listed(list(dict.fromkeys(tag.class_name or tag.name or str(tag.number) for tag in tags)))
    if value is None:
        if isinstance(drawing, StructureSet) and len(tags) > 1:
            raise InputError(f"it holds {len(tags)} structures ({known}); choose one with {_OPTION}")
        return tags
    text = str(value)
    exact = [tag for tag in tags if text in tag.words]
    any_case = [tag for tag in tags if text.casefold() in map(str.casefold, tag.words)]
    numbered = [tag for tag in tags if tag.number == value and not tag.class_name.isdecimal()]
    if not (exact or any_case or numbered):
        raise InputError(f"it has nothing called {value!r}; it holds {known}")
    return exact or any_case or numbered
