"""Drawn outlines, such as polygons and contours, and the pixels inside them. A pixel is inside if its centre is."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from texturekit.image.grid import Box, Gridded, box_shape, box_within, overlap

Polygon = list[np.ndarray]
"""Rings of points. A place inside an odd number of them is in the polygon, so a ring within a ring is a hole."""

_Shapes = list[tuple[dict[str, Any], int]]  # GeoJSON polygons, each with the number to paint it in


class Tag(NamedTuple):
    """What a file says about one outline. `words` are all the values by which `--mask-value` can pick it."""

    number: int
    name: str
    class_name: str
    words: tuple[str, ...]


class Outline(NamedTuple):
    """An outline in an image's pixels. `planes` has its polygons at each index along `axis` of (slice, row, column).

    The points are indices along the two other axes. `box` holds all its pixels.
    A segment has no polygons, and its `pixels` mark it in its box.
    """

    tag: Tag
    box: Box
    planes: dict[int, list[Polygon]]
    axis: int = 0
    pixels: np.ndarray | None = None


class Drawing(Protocol):
    """The outlines in a file."""

    @property
    def tags(self) -> Sequence[Tag]: ...

    @property
    def class_fault(self) -> str:
        """Why the outlines have no classes, if they have none."""

    def outlines(self, image: Gridded, tags: Sequence[Tag]) -> list[Outline]:
        """Return those of `tags` that lie over the image."""


def paint(outlines: Sequence[Outline], box: Box) -> np.ndarray:
    """Return, for each pixel in a box, the position from 1 of the last outline that it is inside, or 0."""
    canvas = np.zeros(box_shape(box), np.min_scalar_type(len(outlines)))
    shapes_in_plane: dict[tuple[int, int], _Shapes] = {}
    for position, outline in enumerate(outlines, 1):
        if all(own.start < span.stop and span.start < own.stop for own, span in zip(outline.box, box, strict=True)):
            if outline.pixels is not None and (shared := overlap(outline.box, box)):
                canvas[box_within(box, shared)][outline.pixels[box_within(outline.box, shared)]] = position
            for index, polygons in outline.planes.items():
                shapes = shapes_in_plane.setdefault((outline.axis, index), [])
                shapes += [(_as_geojson(polygon), position) for polygon in polygons]
    if shapes_in_plane:
        _paint_polygons(shapes_in_plane, canvas if canvas.ndim == 3 else canvas[None], (slice(0, 1), *box)[-3:])
    return canvas


def _paint_polygons(shapes_in_plane: dict[tuple[int, int], _Shapes], canvas: np.ndarray, spans: Box) -> None:
    from rasterio.features import rasterize
    from rasterio.transform import Affine

    from texturekit.io.images.gdal import unplaced_is_fine

    for (axis, index), shapes in shapes_in_plane.items():
        if spans[axis].start <= index < spans[axis].stop:
            top, left = (span.start for other, span in enumerate(spans) if other != axis)
            plane = np.moveaxis(canvas, axis, 0)[index - spans[axis].start]
            with unplaced_is_fine():
                # Points are indices, which stand for pixels' centres, and GDAL counts from their corners.
                to_indices = Affine.translation(left - 0.5, top - 0.5)
                plane[:] = rasterize(shapes, out=np.ascontiguousarray(plane), transform=to_indices)


def _as_geojson(polygon: Polygon) -> dict[str, Any]:
    return {"type": "Polygon", "coordinates": [ring[:, ::-1].tolist() for ring in polygon]}


def closed(ring: np.ndarray) -> np.ndarray:
    """Return a ring whose last point is its first."""
    return np.concatenate([ring, ring[:1]])
