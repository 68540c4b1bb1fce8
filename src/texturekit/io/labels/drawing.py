"""Drawn outlines, such as a DICOM structure set's, and the pixels inside them. A pixel is inside if its centre is."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Gridded, box_shape, covering_box, world_to_pixels
from texturekit.io.images.failures import decoding

Polygon = list[np.ndarray]
"""Rings of points. A place inside an odd number of them is in the polygon, so a ring within a ring is a hole."""

_CONTOUR_DATA = 0x30060050
_FLAT = 0.25  # slices: how far a contour's points may spread across the plane that they are drawn on
_REGULAR_PLANES = 4  # so many evenly spaced planes show the slice thickness of the scan that was contoured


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

    def outlines(self, image: Gridded, tags: Sequence[Tag]) -> list[Outline]:
        """Return those of `tags` that lie over the image."""


def paint(outlines: Sequence[Outline], box: Box) -> np.ndarray:
    """Return, for each pixel in a box, the position from 1 of the last outline that it is inside, or 0."""
    from rasterio.features import rasterize
    from rasterio.transform import Affine

    from texturekit.io.images.gdal import unplaced_is_fine

    spans = (slice(0, 1), *box)[-3:]
    shapes_in_plane: dict[tuple[int, int], list[tuple[dict[str, Any], int]]] = {}
    for position, outline in enumerate(outlines, 1):
        if all(own.start < span.stop and span.start < own.stop for own, span in zip(outline.box, box, strict=True)):
            for index, polygons in outline.planes.items():
                shapes = shapes_in_plane.setdefault((outline.axis, index), [])
                shapes += [(_as_geojson(polygon), position) for polygon in polygons]
    canvas = np.zeros(box_shape(spans), np.min_scalar_type(len(outlines)))
    for (axis, index), shapes in shapes_in_plane.items():
        if spans[axis].start <= index < spans[axis].stop:
            top, left = (span.start for other, span in enumerate(spans) if other != axis)
            plane = np.moveaxis(canvas, axis, 0)[index - spans[axis].start]
            with unplaced_is_fine():
                # Points are indices, which stand for pixels' centres, and GDAL counts from their corners.
                to_indices = Affine.translation(left - 0.5, top - 0.5)
                plane[:] = rasterize(shapes, out=np.ascontiguousarray(plane), transform=to_indices)
    return canvas.reshape(box_shape(box))


def _as_geojson(polygon: Polygon) -> dict[str, Any]:
    return {"type": "Polygon", "coordinates": [ring[:, ::-1].tolist() for ring in polygon]}


def closed(ring: np.ndarray) -> np.ndarray:
    """Return a ring whose last point is its first."""
    return np.concatenate([ring, ring[:1]])


class StructureSet:
    """The structures that enclose something. Each is its own class."""

    class_fault = ""

    def __init__(self, dataset: Any) -> None:
        with decoding():
            names = {int(roi.ROINumber): roi.get("ROIName") or "" for roi in dataset.StructureSetROISequence}
            contours = {int(roi.ReferencedROINumber): _closed_contours(roi) for roi in dataset.ROIContourSequence}
        first = min(names, default=1)
        shift = max(1 - first, 0)  # 0 stands for the background
        self._contours = {number + shift: found for number, found in contours.items() if found and number in names}
        self.tags = []
        for number in sorted(self._contours):
            name = names[number - shift]
            self.tags.append(Tag(number, name, name or str(number), (name,)))
        if not self.tags:
            raise InputError("this structure set holds no closed contour")

    def outlines(self, image: Gridded, tags: Sequence[Tag]) -> list[Outline]:
        if image.grid.space != "patient":
            raise InputError("its contours are in the patient's coordinates, and the image does not say where it lies")
        matrix = world_to_pixels(image.grid)
        outlines = []
        for tag in tags:
            contours = [points @ matrix[:3, :3].T + matrix[:3, 3] for points in self._contours[tag.number]]
            outline = _outline(tag, contours, image.shape)
            if outline is not None:
                outlines.append(outline)
        return outlines


def _closed_contours(roi: Any) -> list[np.ndarray]:
    found = []
    for contour in roi.get("ContourSequence") or ():
        if contour.get("ContourGeometricType", "CLOSED").startswith("CLOSED") and _CONTOUR_DATA in contour:
            data = contour.get_item(_CONTOUR_DATA).value  # as text: pydicom would make an object of each number
            numbers = data.rstrip(b"\0 ").split(b"\\") if isinstance(data, bytes) else data or ()
            if len(numbers) >= 9:
                found.append(np.array(numbers, float).reshape(-1, 3))
    return found


def _outline(tag: Tag, contours: list[np.ndarray], shape: tuple[int, ...]) -> Outline | None:
    """Place a structure's contours on the image's slices.

    Each of the image's slices takes the nearest contoured plane, so the image may have been resampled since.
    """
    spread = np.max([np.ptp(points, axis=0) for points in contours], axis=0)
    axis = int(spread.argmin())
    if spread[axis] > _FLAT:
        raise InputError(f"the contours of {tag.name!r} cut across the image's slices; they belong to another scan")
    rings_at: dict[float, Polygon] = {}
    for points in contours:
        depth = float(points[:, axis].mean())
        depth = next((known for known in rings_at if abs(known - depth) < _FLAT / 4), depth)
        rings_at.setdefault(depth, []).append(closed(np.delete(points, axis, axis=1)))
    depths = np.array(sorted(rings_at))
    gaps = np.diff(depths)
    is_regular = len(depths) >= _REGULAR_PLANES and np.ptp(gaps) < _FLAT
    reach = max(gaps.mean() if is_regular else 1, 1) / 2
    points = np.concatenate(contours)
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    ends[:, axis] += (0.5 - reach, reach - 0.5)
    box = covering_box(ends, shape)
    if box is None:
        return None
    across = (slice(0, 1), *box)[-3:][axis]
    planes = {}
    for index in range(across.start, across.stop):
        nearest = depths[np.abs(depths - index).argmin()]
        if -reach < nearest - index <= reach:
            planes[index] = [rings_at[nearest]]
    return Outline(tag, box, planes, axis)
