"""The regions to measure, or the painted classes, that a label image, polygons or a structure set mark."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit.image.grid import Box, Gridded, box_shape, clipped_box, nested_box, whole_box
from texturekit.image.image import bounding_box
from texturekit.io.labels.drawing import Drawing, Outline, paint
from texturekit.io.labels.marks import NO_OVERLAP, LabelImage, check_exact, naming_marks, open_marks

_MOST_DIRECT = 2**22  # smaller region numbers index the table of boxes directly, which saves a sort


@dataclass(frozen=True)
class Regions:
    """Regions in rising order of their `numbers`. Drawn ones may overlap, and may have `names` and `classes`.

    `boxes` has each region's start and stop along each axis. `inside(number, box)` marks a region's pixels in its box.
    """

    numbers: np.ndarray
    boxes: np.ndarray
    inside: Callable[[int, Box], np.ndarray]
    names: dict[int, str] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    def cut(self, position: int) -> tuple[Box, np.ndarray]:
        """Return a region's bounding box, and which pixels in the box are the region's."""
        box = tuple(starmap(slice, self.boxes[position].tolist()))
        return box, self.inside(int(self.numbers[position]), box)


def labelled_regions(labels: np.ndarray, names: dict[int, str] | None = None) -> Regions:
    """Return the regions of a label image."""
    ids = whole_numbers(labels)
    if not ids.any():
        raise InputError("the label image marks no region: every pixel over the image is 0")
    numbers, boxes = region_boxes(ids)
    return Regions(numbers, boxes, lambda number, box: ids[box] == number, names or {})


def whole_numbers(labels: np.ndarray) -> np.ndarray:
    """Return a label image's values in an integer type."""
    kind = labels.dtype.kind
    if kind == "b":
        return labels.view(np.uint8)
    if kind == "u":
        return labels
    with np.errstate(invalid="ignore"):
        ids = labels.astype(np.int64) if kind == "f" else labels
    if ids.min() < 0 or (kind == "f" and not np.array_equal(ids, labels)):
        raise InputError("a label image must hold whole numbers: 0 for the background, then 1, 2 and so on")
    return ids


def region_boxes(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the region numbers in rising order, and each one's start and stop along each axis, from one pass."""
    largest = int(ids.max())
    if largest < _MOST_DIRECT:
        numbers = np.arange(largest + 1)
        codes = ids.astype(np.uint32, order="C")
    else:
        # The 0 has the image's own type: NumPy would join uint64 and int64 as floats, and merge numbers above 2**53.
        numbers = np.union1d(ids, np.zeros(1, ids.dtype))
        codes = np.searchsorted(numbers, ids).astype(np.uint32, order="C")
    starts = np.full((len(numbers), 3), ids.size)
    stops = np.zeros((len(numbers), 3), np.int64)
    _widen_boxes(codes.reshape(-1, *ids.shape[-2:]), starts, stops)
    found = np.flatnonzero(stops[:, 0])
    boxes = np.stack([starts[found], stops[found]], axis=-1)
    return numbers[found], boxes[:, -ids.ndim :]


@kernel
def _widen_boxes(codes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    """Widen each code's box to hold every run of that code along a row."""
    for z in range(codes.shape[0]):
        for y in range(codes.shape[1]):
            row = codes[z, y]
            x = 0
            while x < row.size:
                code = row[x]
                first = x
                while x < row.size and row[x] == code:
                    x += 1
                if code:
                    for axis, (low, high) in enumerate(((z, z + 1), (y, y + 1), (first, x))):
                        starts[code, axis] = min(starts[code, axis], low)
                        stops[code, axis] = max(stops[code, axis], high)


def load_regions(item: Any, image: Gridded) -> Regions:
    """Return the regions that a file or an array marks on an image.

    Each number of a label image is a region. So is each polygon or structure, whole even where they overlap.
    """
    with naming_marks(item, "label image"):
        marks = open_marks(item, image, "label image")
        if not isinstance(marks, LabelImage):
            return _drawn_regions(marks, image)
        check_exact(marks)
        numbers = marks.laid_on(image, "label image")(whole_box(image.shape))
        return labelled_regions(numbers, dict(marks.header.value_names))


def _drawn_regions(drawing: Drawing, image: Gridded) -> Regions:
    outlines = drawing.outlines(image, sorted(drawing.tags))
    tags = []
    boxes = []
    pixels: dict[int, np.ndarray] = {}
    for outline, inside in zip(outlines, _insides(outlines, whole_box(image.shape)), strict=True):
        tight = bounding_box(inside)
        if tight is not None:
            tags.append(outline.tag)
            pixels[outline.tag.number] = inside[tight]
            boxes.append([(span.start, span.stop) for span in nested_box(outline.box, tight)])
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
    """Return each outline's pixels in its own box.

    Painting all at once is far quicker than one at a time. Where the first and the last outline over a pixel are one
    and the same, no other hides there.
    """
    last = paint(outlines, box)
    first_from_end = paint(outlines[::-1], box)
    for position, outline in enumerate(outlines, 1):
        on_top = last[outline.box].astype(np.int32)
        shared = (on_top > 0) & (on_top + first_from_end[outline.box] != len(outlines) + 1)
        yield paint([outline], outline.box) > 0 if shared.any() else on_top == position


class Labels(NamedTuple):
    """The classes that somebody painted or outlined on one image.

    `read` gives the ids in a box of the image, with 0 where nothing is painted.

    Each polygon or structure has an id of its own, and `names` gives the class of every one that lies over the image.
    `elsewhere` are the classes of which none does.
    A label image has no `names`: its ids are the classes, and are 0xRRGGBB if it is `in_colour`.
    """

    read: Callable[[Box], np.ndarray]
    names: dict[int, str]
    in_colour: bool = False
    elsewhere: tuple[str, ...] = ()


def open_labels(item: Any, image: Gridded) -> Labels:
    """Open painted labels, laid on an image. A large label image stays on disk, like the scene."""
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

    def read(box: Box) -> np.ndarray:
        with naming_marks(item, "label image"):
            return whole_numbers(numbers(clipped_box(box, image.shape)))

    return Labels(read, names, in_colour, tuple(sorted(elsewhere)))


def _outline_ids(outlines: list[Outline], box: Box) -> np.ndarray:
    """Return the outline's number at each pixel.

    The largest outlines come first, so that a pond drawn on a field stays a pond.
    """
    ids = [0, *(outline.tag.number for outline in outlines)]
    return np.array(ids, np.min_scalar_type(max(ids)))[paint(outlines, box)]
