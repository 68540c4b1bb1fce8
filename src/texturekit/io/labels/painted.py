"""The classes that somebody painted or outlined on one large image."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Frame, box_shape, whole_box
from texturekit.image.regions import whole_numbers
from texturekit.io.labels.drawing import Outline, paint
from texturekit.io.labels.label_image import NO_OVERLAP, LabelImage
from texturekit.io.labels.opening import check_exact, naming_marks, open_marks


class Labels(NamedTuple):
    """`rows` gives the ids over some rows of the image, with 0 where nothing is painted.

    Each polygon or structure has an id of its own, and `names` gives the class of every one that lies over the image.
    `elsewhere` are the classes of which none does.
    A label image has no `names`: its ids are the classes, and are 0xRRGGBB if it is `in_colour`.
    """

    rows: Callable[[slice], np.ndarray]
    names: dict[int, str]
    in_colour: bool = False
    elsewhere: tuple[str, ...] = ()


def open_labels(item: Any, image: Frame) -> Labels:
    """A large label image stays on disk, like the scene."""
    names = {}
    elsewhere: set[str] = set()
    with naming_marks(item, "label image"):
        marks = open_marks(item, image, "label image")
        if isinstance(marks, LabelImage):
            check_exact(marks)
            numbers = marks.laid_on(image, "label image")
        else:
            if marks.class_fault:
                raise InputError(marks.class_fault)
            outlines = marks.outlines(image, [tag for tag in marks.tags if tag.class_name])
            if not outlines:
                raise InputError(NO_OVERLAP)
            names = {outline.tag.number: outline.tag.class_name for outline in outlines}
            elsewhere = {tag.class_name for tag in marks.tags if tag.class_name} - set(names.values())
            numbers = partial(_outline_ids, sorted(outlines, key=lambda outline: -math.prod(box_shape(outline.box))))
        in_colour = isinstance(marks, LabelImage) and marks.in_colour

    def read(rows: slice) -> np.ndarray:
        first, last, _ = rows.indices(image.shape[0])
        with naming_marks(item, "label image"):
            return whole_numbers(numbers((slice(first, last), *whole_box(image.shape)[1:])))

    return Labels(read, names, in_colour, tuple(sorted(elsewhere)))


def _outline_ids(outlines: list[Outline], box: Box) -> np.ndarray:
    """The largest outlines come first, so that a pond drawn on a field stays a pond."""
    ids = [0, *(outline.tag.number for outline in outlines)]
    return np.array(ids, np.min_scalar_type(max(ids)))[paint(outlines, box)]
