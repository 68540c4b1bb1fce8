"""The regions that a label image, polygons or a structure set mark on an image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Frame, whole_box
from texturekit.image.image import bounding_box
from texturekit.image.regions import Regions, labelled_regions
from texturekit.io.labels.drawing import Drawing, Outline, paint
from texturekit.io.labels.label_image import NO_OVERLAP, LabelImage
from texturekit.io.labels.opening import check_exact, naming_marks, open_marks


def load_regions(item: Any, image: Frame) -> Regions:
    """Each number of a label image is a region. So is each polygon or structure, whole even where they overlap."""
    with naming_marks(item, "label image"):
        marks = open_marks(item, image, "label image")
        if not isinstance(marks, LabelImage):
            return _drawn_regions(marks, image)
        check_exact(marks)
        numbers = marks.laid_on(image, "label image")(whole_box(image.shape))
        return labelled_regions(numbers, dict(marks.header.value_names))


def _drawn_regions(drawing: Drawing, image: Frame) -> Regions:
    outlines = drawing.outlines(image, sorted(drawing.tags))
    tags = []
    boxes = []
    pixels: dict[int, np.ndarray] = {}
    for outline, inside in zip(outlines, _insides(outlines, whole_box(image.shape)), strict=True):
        tight = bounding_box(inside)
        if tight is not None:
            tags.append(outline.tag)
            pixels[outline.tag.number] = inside[tight]
            spans = zip(outline.box, tight, strict=True)
            boxes.append([(outer.start + inner.start, outer.start + inner.stop) for outer, inner in spans])
    if not tags:
        raise InputError("none of its outlines holds the centre of a pixel" if outlines else NO_OVERLAP)
    names = {tag.number: tag.name for tag in tags if tag.name}
    return Regions(
        np.array([tag.number for tag in tags]),
        np.array(boxes),
        lambda number, box: pixels[number],
        names if len(set(names.values())) == len(names) else {},  # a name that repeats would not tell rows apart
        {tag.number: tag.class_name for tag in tags if tag.class_name},
    )


def _insides(outlines: list[Outline], box: Box) -> Iterator[np.ndarray]:
    """Each outline's pixels in its own box.

    Painting all at once is far quicker than one at a time. Where the first and the last outline over a pixel are one
    and the same, no other hides there.
    """
    last = paint(outlines, box)
    first_from_end = paint(outlines[::-1], box)
    for position, outline in enumerate(outlines, 1):
        on_top = last[outline.box].astype(np.int32)
        shared = (on_top > 0) & (on_top + first_from_end[outline.box] != len(outlines) + 1)
        yield paint([outline], outline.box) > 0 if shared.any() else on_top == position
