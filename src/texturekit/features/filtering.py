"""The filter stage: the responses of filters in some parts of images, made from the real pixels around each part.

A part's response equals that part of the whole image's response. Parts of one image that lie close together are
filtered together. One filter's responses are made at a time, and are dropped before the next one's.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import add

import numpy as np

from texturekit.image.filters.padding import with_holes_filled
from texturekit.image.filters.responses import responses
from texturekit.image.filters.spec import Filter, Simoncelli
from texturekit.image.grid import Box, box_around, box_shape, box_within, widened_box
from texturekit.image.image import Image, Surroundings, make_image

_MOST_WAITING = 2**23  # pixels, margins included, of the parts that are filtered side by side
_LEAST_PIXELS = 2**12  # filtering one more box costs about as much as this many pixels do


def filtered_views(
    images: Sequence[Image | None], filters: Sequence[Filter], beyond: float
) -> Iterator[tuple[int, list[int], list[Image]]]:
    """Yield a filter's position, the positions of some images, and its responses in those, until all are done.

    A response has its image's mask. Its `Image.around` reaches the length `beyond` past it.
    """
    start = 0
    for _, run in groupby(filters, _sharing):
        alike = list(run)
        for clusters in _batches(images, alike, beyond):
            rows = [row for cluster in clusters for row in cluster]
            streams = [_responses(list(cluster.values()), alike, beyond) for cluster in clusters]
            for position in range(start, start + len(alike)):
                yield position, rows, [view for stream in streams for view in next(stream)]
        start += len(alike)


def _sharing(each: Filter) -> tuple[type, bool]:
    """Filters of one kind share their margin and some of their work, unless only one of them wraps around."""
    return type(each), each.padding == "periodic"


def _batches(images: Sequence[Image | None], filters: list[Filter], beyond: float) -> Iterator[list[dict[int, Image]]]:
    """Yield as many clusters as fit in memory at once. A cluster holds parts, by position, that share one box."""
    present = [(row, image if image.surroundings else image.remembered()) for row, image in enumerate(images) if image]
    batch: list[dict[int, Image]] = []
    waiting = 0
    for _, run in groupby(present, lambda pair: _place(pair[1]).read):
        parts = dict(run)
        first = next(iter(parts.values()))
        margins = list(map(add, _reach(first, filters), _in_pixels(first, beyond)))
        boxes = [widened_box(_place(part).box, _place(part).shape, margins) for part in parts.values()]
        sizes = [math.prod(box_shape(box)) + _LEAST_PIXELS for box in boxes]
        together = math.prod(box_shape(box_around(boxes)))
        if together <= min(sum(sizes), max(_MOST_WAITING, *sizes)):
            clusters = [(parts, together)]
        else:
            clusters = [({row: part}, size) for (row, part), size in zip(parts.items(), sizes, strict=True)]
        for cluster, size in clusters:
            if batch and waiting + size > _MOST_WAITING:
                yield batch
                batch = []
                waiting = 0
            batch.append(cluster)
            waiting += size
    if batch:
        yield batch


def _place(part: Image) -> Surroundings:
    assert part.surroundings is not None
    return part.surroundings


def _in_pixels(part: Image, length: float) -> list[int]:
    return [math.ceil(length / side) for side in part.grid.spacing or [1] * len(part.shape)]


def _reach(part: Image, filters: list[Filter]) -> list[int]:
    """Return the margin that some filters need along each axis. Simoncelli's needs all of each axis."""
    shape = _place(part).shape
    reaches = []
    for each in filters:
        radii = each.radii(len(shape), part.grid.spacing)
        unfiltered = len(shape) - each.n_axes(len(shape))
        reaches.append(radii[:unfiltered] + shape[unfiltered:] if isinstance(each, Simoncelli) else radii)
    return [max(along) for along in zip(*reaches, strict=True)]


def _responses(parts: list[Image], filters: list[Filter], beyond: float) -> Iterator[list[Image]]:
    """Yield, for each filter, its response in each of some parts of one image."""
    first = parts[0]
    whole = _place(first)
    core = widened_box(box_around([_place(part).box for part in parts]), whole.shape, _in_pixels(first, beyond))
    margins = _reach(first, filters)
    source, box = _with_margins(whole, core, margins, wraps=filters[0].padding == "periodic")
    data = None if source.valid is None else source.valid[box]
    is_banded = source.channels.kind == "bands"
    planes = np.moveaxis(source.numbers, -1, 0) if is_banded else [source.numbers]
    streams = [responses(plane, filters, first.grid.spacing, box) for plane in planes]

    def next_views() -> list[Image]:
        pixels = np.stack([next(stream) for stream in streams], axis=-1) if is_banded else next(streams[0])
        response = Image(pixels, data, source.channels, float(np.finfo(pixels.dtype).eps), first.grid)
        response = response.remembered() if beyond else response
        return [_view_of(part, response, box_within(core, _place(part).box)) for part in parts]

    for _ in filters:
        yield next_views()


def _view_of(part: Image, response: Image, box: Box) -> Image:
    view = response.crop(box)
    view.valid = part.valid
    view.unfiltered = part.grey if part.colour else part
    return view


def _with_margins(whole: Surroundings, core: Box, margins: list[int], wraps: bool) -> tuple[Image, Box]:
    """Return the pixels that filters read for a box, and the box's place in them.

    If the padding `wraps`, a margin that leaves the image goes on at its other side.
    """
    runs = [_runs(*along, wraps) for along in zip(core, margins, whole.shape, strict=True)]
    starts = [
        span.start - along[0].start if len(along) == 1 else margin
        for span, along, margin in zip(core, runs, margins, strict=True)
    ]
    box = tuple(slice(start, start + length) for start, length in zip(starts, box_shape(core), strict=True))
    return _joined(whole, runs, (), margins), box


def _runs(span: slice, margin: int, length: int, wraps: bool) -> list[slice]:
    """Return the stretches of one axis that make up a span and its margins."""
    start, stop = span.start - margin, span.stop + margin
    if not wraps or (start >= 0 and stop <= length):
        return [slice(max(start, 0), min(stop, length))]
    if stop - start >= length:
        return [slice(0, length)]
    return [slice(start % length, length), slice(0, stop % length)]


def _joined(whole: Surroundings, runs: list[list[slice]], box: Box, margins: list[int]) -> Image:
    """Read the boxes that the runs make along the axes after those of `box`, and join them."""
    axis = len(box)
    if all(len(along) == 1 for along in runs[axis:]):
        return _filled(whole, (*box, *(along[0] for along in runs[axis:])), margins)
    pieces = [_joined(whole, runs, (*box, run), margins) for run in runs[axis]]
    if len(pieces) == 1:
        return pieces[0]
    valid = [np.ones(piece.shape, bool) if piece.valid is None else piece.valid for piece in pieces]
    pixels = np.concatenate([piece.pixels for piece in pieces], axis)
    return make_image(pixels, np.concatenate(valid, axis), pieces[0].channels)


def _filled(whole: Surroundings, box: Box, margins: list[int]) -> Image:
    """Read a box, in grey or in bands. A pixel that holds no data takes the value of the nearest one that does."""
    image = _without_colour(whole.read(box))
    if image.valid is None:
        return image
    wide = widened_box(box, whole.shape, hole_margins(margins, image.grid.spacing))
    around = image if wide == box else _without_colour(whole.read(wide))
    if around.valid is None or not around.valid.any():
        return replace(image, pixels=np.zeros_like(image.pixels))
    filled = with_holes_filled(around.pixels, around.valid, image.grid.spacing)
    return replace(image, pixels=filled[box_within(wide, box)].copy())


def hole_margins(reach: Sequence[int], spacing: Sequence[float] | None) -> list[int]:
    """Return how far from a hole its nearest data can be, along each axis.

    A hole matters only if it is within `reach` of a measured pixel, and that pixel holds data.
    """
    sides = spacing or [1] * len(reach)
    distance = math.hypot(*np.multiply(reach, sides))
    return [math.ceil(distance / side) for side in sides]


def _without_colour(image: Image) -> Image:
    return image.grey if image.colour else image
