"""The regions to measure, or the painted classes, that a label image, polygons or a structure set mark."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit.image.grid import (
    Box,
    Gridded,
    box_shape,
    box_within,
    clipped_box,
    has_own_place,
    nested_box,
    overlap,
    pixel_mapping,
    transformed,
    whole_box,
)
from texturekit.image.image import bounding_box
from texturekit.image.planes import trimmed_box
from texturekit.image.tiling import STRIP_PIXELS, strips
from texturekit.io.labels.drawing import Drawing, Outline, paint
from texturekit.io.labels.marks import (
    NO_OVERLAP,
    BoxReader,
    LabelImage,
    check_exact,
    naming_marks,
    open_marks,
    palette_of,
)
from texturekit.io.labels.rtstruct import StructureSet
from texturekit.io.labels.segments import MOST_OUTSIDE, Segments, block_at, is_scan, share_outside, within

_MOST_DIRECT = 2**22  # smaller region numbers index the table of boxes directly, which saves a sort
_MOST_HELD = 2**24  # pixels. The regions of a larger flat image are found in strips, and read again when needed
_LEAST_ROWS = 256  # of a strip, so that a file's tiles are not decoded many times
_MASK_VALUES = ([1], [255], [65535])  # a label image with no other number is a mask
_MOST_NAMED = 10  # of the regions that are left out, for each reason
LEFT_OUT = "left out"
"""How the notice of regions that have no row begins."""


@dataclass(frozen=True)
class Regions:
    """Regions in rising order of their `numbers`. Drawn ones may overlap, and may have `names` and `classes`.

    `boxes` has each region's start and stop along each axis. `inside(number, box)` marks a region's pixels in any
    part of its box. `are_parts` says that the regions are the connected parts of a mask. `left_out` is a notice
    that names the file's other regions, if it has any.
    """

    numbers: np.ndarray
    boxes: np.ndarray
    inside: Callable[[int, Box], np.ndarray]
    names: dict[int, str] = field(default_factory=dict)
    classes: dict[int, str] = field(default_factory=dict)
    are_parts: bool = False
    left_out: str = ""

    def __len__(self) -> int:
        return len(self.numbers)

    def box(self, position: int) -> Box:
        return tuple(starmap(slice, self.boxes[position].tolist()))

    def cut(self, position: int) -> tuple[Box, np.ndarray]:
        """Return a region's bounding box, and which pixels in the box are the region's."""
        box = self.box(position)
        return box, self.inside(int(self.numbers[position]), box)

    def marks(self, position: int, box: Box) -> np.ndarray:
        """Return which pixels in any box of the image are a region's."""
        marks = np.zeros(box_shape(box), bool)
        if common := overlap(box, self.box(position)):
            marks[box_within(box, common)] = self.inside(int(self.numbers[position]), common)
        return marks


def labelled_regions(labels: np.ndarray, names: dict[int, str] | None = None) -> Regions:
    """Return the regions of a label image in memory."""
    return _scanned_regions(whole_numbers(labels).__getitem__, [whole_box(labels.shape)], names or {})


def _scanned_regions(ids: BoxReader, parts: list[Box], names: dict[int, str]) -> Regions:
    """Return the regions of a label image, which is read a part at a time."""
    found = [region_boxes(ids(part)) for part in parts]
    for (_, boxes), part in zip(found, parts, strict=True):
        boxes[:, 0] += part[0].start
    numbers, positions = np.unique(np.concatenate([numbers for numbers, _ in found]), return_inverse=True)
    if not len(numbers):
        raise InputError("the label image marks no region: every pixel over the image is 0")
    boxes = _joined_boxes(np.concatenate([boxes for _, boxes in found]), positions)
    return Regions(numbers, boxes, lambda number, box: ids(box) == number, _if_distinct(names))


def _if_distinct(names: dict[int, str]) -> dict[int, str]:
    """Return the names, or none if one repeats, since they would not tell rows apart."""
    return names if len(set(names.values())) == len(names) else {}


def _joined_boxes(boxes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return the box around the boxes of each owner. Owners count from 0."""
    joined = boxes[np.unique(owners, return_index=True)[1]]
    np.minimum.at(joined[..., 0], owners, boxes[..., 0])
    np.maximum.at(joined[..., 1], owners, boxes[..., 1])
    return joined


def _connected_parts(ids: BoxReader, parts: list[Box]) -> Regions:
    """Return the connected parts of a mask, numbered in reading order. Pixels that share a corner are connected.

    Each strip is labelled by itself, and the labels that touch across two strips are then joined.
    """
    from scipy.ndimage import label
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    @lru_cache(maxsize=4)  # regions are read in order, by a few threads
    def labelled(strip: int) -> np.ndarray:
        marks = ids(parts[strip])
        labels, count = label(marks, np.ones((3,) * marks.ndim))
        return np.asarray(labels, np.min_scalar_type(count))

    firsts = [0]  # for each strip, how many labels the strips before it hold
    boxes = []
    links = [np.empty((2, 0), np.int64)]
    for strip, part in enumerate(parts):
        boxes.append(region_boxes(labelled(strip))[1])
        boxes[-1][:, 0] += part[0].start
        if strip:
            touching = _touching(labelled(strip - 1)[-1], labelled(strip)[0])
            links.append(touching + np.array([[firsts[-2] - 1], [firsts[-1] - 1]]))
        firsts.append(firsts[-1] + len(boxes[-1]))
    pairs = np.hstack(links)
    count, owners = connected_components(coo_array((np.ones(pairs.shape[1]), pairs), (firsts[-1],) * 2), directed=False)
    numbers = [np.r_[0, owners[start:stop] + 1] for start, stop in pairwise(firsts)]
    rows = box_shape(parts[0])[0]

    def inside(number: int, box: Box) -> np.ndarray:
        marks = []
        for strip in range(box[0].start // rows, math.ceil(box[0].stop / rows)):
            common = overlap(box, parts[strip])
            assert common
            marks.append(numbers[strip][labelled(strip)[box_within(parts[strip], common)]] == number)
        return np.concatenate(marks)

    return Regions(np.arange(1, count + 1), _joined_boxes(np.concatenate(boxes), owners), inside, are_parts=True)


def _touching(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return the pairs of labels that touch between two rows, as two rows."""
    padded = np.pad(below, 1)
    pairs = np.hstack([np.array([above, padded[shift : shift + len(above)]], np.int64) for shift in range(3)])
    return pairs[:, pairs.all(axis=0)]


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


def load_regions(item: Any, image: Gridded, split_mask: bool = True) -> Regions:
    """Return the regions that a file or an array marks on an image.

    Each number of a label image is a region. So is each polygon or structure, whole even where they overlap. If
    `split_mask`, so is each connected part of a label image that is only a mask.

    A region is left out if it holds no pixel of the image, or if most of it lies outside a scan.
    """
    with naming_marks(item, "label image"):
        marks = open_marks(item, image, "label image")
        if not isinstance(marks, LabelImage):
            return _drawn_regions(marks, image)
        check_exact(marks)
        names = dict(marks.header.value_names)
        if _may_lose_regions(marks, image):
            return _resampled_regions(marks, image, names, split_mask and not names)
        numbers = marks.laid_on(image, "label image")
        if _is_large(image):
            parts = [strip.box for strip in strips(image.shape, max(STRIP_PIXELS // image.shape[1], _LEAST_ROWS))]
            ids: BoxReader = lambda box: whole_numbers(numbers(box))  # noqa: E731
        else:
            parts = [whole_box(image.shape)]
            ids = whole_numbers(numbers(parts[0])).__getitem__
        regions = _scanned_regions(ids, parts, names)
        if split_mask and not names and regions.numbers.tolist() in _MASK_VALUES:
            connected = _connected_parts(ids, parts)
            return connected if len(connected) > 1 else regions
        return regions


def _is_large(image: Gridded) -> bool:
    return len(image.shape) == 2 and math.prod(image.shape) > _MOST_HELD


def _may_lose_regions(labels: LabelImage, image: Gridded) -> bool:
    """Return whether a patient's label image has voxels that are not voxels of the image too."""
    own = labels.header
    if not (has_own_place(own.grid) and own.grid.space == image.grid.space == "patient"):
        return False
    to_pixels = pixel_mapping(own.grid, image.grid)
    steps = np.sort(np.abs(to_pixels[:3, :3]), axis=0)
    ends = transformed(np.array([(1, 1, 1), (1, *own.shape)[-3:]]) - 1, to_pixels)
    is_only_turned = np.allclose(steps, [[0], [0], [1]], atol=1e-3)
    return not (is_only_turned and within(ends, (1, *image.shape)[-3:]).all())


def _resampled_regions(labels: LabelImage, image: Gridded, names: dict[int, str], split_mask: bool) -> Regions:
    """Return the regions of a patient's label image on another grid. Those on its own grid show which are lost."""
    from scipy.ndimage import label

    ids = whole_numbers(labels.numbers(whole_box(labels.header.shape)))
    own = labelled_regions(ids)
    are_parts = False
    if split_mask and own.numbers.tolist() in _MASK_VALUES:
        box, inside = own.cut(0)
        parts, count = label(inside, np.ones((3,) * ids.ndim))
        if are_parts := count > 1:
            ids = np.zeros(ids.shape, np.min_scalar_type(count))
            ids[box] = parts
            own = labelled_regions(ids)
    whole = whole_box(image.shape)
    laid = whole_numbers(labels.laid_on(image, "label image", ids.__getitem__)(whole))
    numbers = own.numbers.tolist()
    found = set(region_boxes(laid)[0].tolist())
    to_pixels = pixel_mapping(labels.header.grid, image.grid)
    outside = {}
    for position, number in enumerate(numbers):
        if number in found and is_scan(image):
            share = share_outside([block_at(*own.cut(position), to_pixels)], image.shape)
            if share > MOST_OUTSIDE:
                outside[number] = share
    called = {number: "a connected part" if are_parts else names.get(number) or str(number) for number in numbers}
    notice = _left_out_notice(called, found, outside)
    if outside:
        laid = np.where(np.isin(laid, list(outside)), 0, laid)
    regions = _connected_parts((laid > 0).__getitem__, [whole]) if are_parts else labelled_regions(laid, names)
    return replace(regions, left_out=notice)


def _left_out_notice(called: dict[int, str], found: set[int], outside: dict[int, float]) -> str:
    """Count and name the regions that get no row. It is an error if none is left.

    `called` has a name for every region in the file, `found` are those that hold a pixel of the image, and `outside`
    has the share outside of each that lies mostly outside a scan.
    """
    if not found:
        raise InputError("what it marks and the image's pixels do not overlap")
    missed = [name for number, name in called.items() if number not in found]
    cut = [f"{called[number]} ({100 * share:.0f} %)" for number, share in outside.items()]
    kinds = {"with no pixel in the image": missed, "mostly outside the scan": cut}
    reasons = "; ".join(f"{reason}: {listed(names, _MOST_NAMED)}" for reason, names in kinds.items() if names)
    if len(outside) == len(found):
        raise InputError(f"none of its regions can be measured, so it may belong to another scan; {reasons}")
    return reasons and f"{LEFT_OUT} {len(missed) + len(cut):,} of {len(called):,} regions; {reasons}"


def _drawn_regions(drawing: Drawing, image: Gridded) -> Regions:
    outlines = drawing.outlines(image, sorted(drawing.tags))
    readers = _painters(outlines) if _is_large(image) else _painted(outlines, whole_box(image.shape))
    found = {outline.tag: (box, read) for outline, (box, read) in zip(outlines, readers, strict=True) if box}
    if not found:
        raise InputError("none of its outlines holds the centre of a pixel" if outlines else NO_OVERLAP)
    outside = {}
    if is_scan(image) and isinstance(drawing, StructureSet | Segments):
        shares = {tag.number: drawing.share_outside(image, [tag]) for tag in found}
        outside = {number: share for number, share in shares.items() if share > MOST_OUTSIDE}
    names = {tag.number: tag.name for tag in drawing.tags if tag.name}
    called = {tag.number: str(tag.number) for tag in drawing.tags} | _if_distinct(names)
    notice = _left_out_notice(called, {tag.number for tag in found}, outside)
    tags = [tag for tag in found if tag.number not in outside]
    pixels = {tag.number: found[tag][1] for tag in tags}
    return Regions(
        np.array([tag.number for tag in tags]),
        np.array([[(span.start, span.stop) for span in found[tag][0]] for tag in tags]),
        lambda number, box: pixels[number](box),
        _if_distinct({tag.number: tag.name for tag in tags if tag.name}),
        {tag.number: tag.class_name for tag in tags if tag.class_name},
        left_out=notice,
    )


def _painters(outlines: list[Outline]) -> Iterator[tuple[Box | None, BoxReader]]:
    """Yield each outline's bounding box and a reader of its pixels. A large one is painted only when it is read."""
    for outline in outlines:
        read = partial(_paint_one, outline)
        if math.prod(box_shape(outline.box)) > STRIP_PIXELS:
            yield trimmed_box(read, outline.box), read
        else:
            yield _held(outline.box, read(outline.box))


def _paint_one(outline: Outline, box: Box) -> np.ndarray:
    return paint([outline], box) > 0


def _painted(outlines: list[Outline], box: Box) -> Iterator[tuple[Box | None, BoxReader]]:
    """Yield each outline's bounding box and a reader of its pixels, which are all painted at once."""
    return map(_held, (outline.box for outline in outlines), _insides(outlines, box))


def _held(box: Box, inside: np.ndarray) -> tuple[Box | None, BoxReader]:
    tight = bounding_box(inside)
    return tight and nested_box(box, tight), lambda part: inside[box_within(box, part)]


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
        yield _paint_one(outline, outline.box) if shared.any() else on_top == position


class Labels(NamedTuple):
    """The classes that somebody painted or outlined on one image.

    `read` gives the ids in a box of the image, with 0 where nothing is painted.

    Each polygon or structure has an id of its own, and `names` gives the class of every one that lies over the image.
    `elsewhere` are the classes of which none does.
    A label image has no `names`: its ids are the classes, and are 0xRRGGBB if it is `in_colour`. It `is_rgb` if it
    has three channels, even equal ones. `palette` has the colour in which a file shows each id, as in "#ff0000".
    """

    read: Callable[[Box], np.ndarray]
    names: dict[int, str]
    in_colour: bool = False
    elsewhere: tuple[str, ...] = ()
    is_rgb: bool = False
    palette: dict[int, str] = {}  # noqa: RUF012  # never changed in place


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

    if isinstance(marks, LabelImage):
        return Labels(read, {}, in_colour, is_rgb=marks.is_rgb, palette=palette_of(item))
    return Labels(read, names, elsewhere=tuple(sorted(elsewhere)))


def _outline_ids(outlines: list[Outline], box: Box) -> np.ndarray:
    """Return the outline's number at each pixel.

    The largest outlines come first, so that a pond drawn on a field stays a pond.
    """
    ids = [0, *(outline.tag.number for outline in outlines)]
    return np.array(ids, np.min_scalar_type(max(ids)))[paint(outlines, box)]
