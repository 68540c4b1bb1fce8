"""The regions that a label image, polygons or a structure set mark on an image."""

from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Frame, whole_box
from texturekit.image.image import bounding_box
from texturekit.image.regions import Regions, labelled_regions
from texturekit.io.labels.drawing import Drawing, paint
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
    tags, boxes = [], []
    pixels: dict[int, np.ndarray] = {}
    for outline in outlines:
        covered = paint([outline], outline.box) > 0
        tight = bounding_box(covered)
        if tight is not None:
            tags.append(outline.tag)
            pixels[outline.tag.number] = covered[tight]
            starts = np.array([[span.start] for span in outline.box])
            boxes.append(starts + [(span.start, span.stop) for span in tight])
    if not tags:
        raise InputError("none of its outlines holds the centre of a pixel" if outlines else NO_OVERLAP)
    return Regions(
        np.array([tag.number for tag in tags]),
        np.array(boxes),
        lambda number, box: pixels[number],
        {tag.number: tag.name for tag in tags if tag.name},
        {tag.number: tag.class_name for tag in tags if tag.class_name},
    )
