"""Outlines that somebody drew, and the pixels inside them. A pixel is inside if its centre is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from texturekit.image.grid import Box, Frame, box_shape

Polygon = list[np.ndarray]
"""Rings of points. A place inside an odd number of them is in the polygon, so a ring within a ring is a hole."""


class Tag(NamedTuple):
    """What a file says about one outline. `words` are all the values by which `--mask-value` can pick it."""

    number: int
    name: str
    class_name: str
    words: tuple[str, ...]


class Outline(NamedTuple):
    """An outline in an image's pixels. `planes` has its polygons at each index along `axis` of (slice, row, column).

    The points are indices along the two other axes. `box` holds all its pixels.
    """

    tag: Tag
    box: Box
    planes: dict[int, list[Polygon]]
    axis: int = 0


class Drawing(Protocol):
    """The outlines in a file."""

    @property
    def tags(self) -> Sequence[Tag]: ...

    @property
    def class_fault(self) -> str:
        """Why the outlines have no classes, if they have none."""

    def outlines(self, image: Frame, tags: Sequence[Tag]) -> list[Outline]:
        """Those of `tags` that lie over the image."""


def inside(outline: Outline, box: Box) -> np.ndarray:
    """Which pixels of a box are inside an outline."""
    from rasterio.features import rasterize
    from rasterio.transform import Affine

    from texturekit.io.images.gdal import unplaced_is_fine

    spans = list((slice(0, 1), *box)[-3:])
    result = np.zeros(box_shape(tuple(spans)), bool)
    across = spans.pop(outline.axis)
    corner = np.array([span.start for span in spans]) - 0.5
    for index, plane in enumerate(np.moveaxis(result, outline.axis, 0), across.start):
        shapes = [
            {"type": "Polygon", "coordinates": [(ring - corner)[:, ::-1].tolist() for ring in polygon]}
            for polygon in outline.planes.get(index, ())
        ]
        if shapes:
            with unplaced_is_fine():
                plane[:] = rasterize(shapes, plane.shape, transform=Affine.identity(), dtype="uint8")
    return result.reshape(box_shape(box))


def paint(outlines: Sequence[Outline], box: Box, dtype: type) -> np.ndarray:
    """Each outline's number in a box of the image, and 0 elsewhere. A smaller outline goes on top of a larger one."""
    canvas = np.zeros(box_shape(box), dtype)
    for outline in sorted(outlines, key=lambda outline: -np.prod(box_shape(outline.box))):
        shared = tuple(
            slice(max(own.start, span.start), min(own.stop, span.stop))
            for own, span in zip(outline.box, box, strict=True)
        )
        if min(box_shape(shared)) > 0:
            on_canvas = tuple(
                slice(part.start - span.start, part.stop - span.start) for part, span in zip(shared, box, strict=True)
            )
            canvas[on_canvas][inside(outline, shared)] = outline.tag.number
    return canvas


def closed(ring: np.ndarray) -> np.ndarray:
    """A ring whose last point is its first."""
    return np.concatenate([ring, ring[:1]])
