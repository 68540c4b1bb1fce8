"""DICOM structure sets (RTSTRUCT), laid on any grid of the same frame of reference.

A contour stands for a slab as thick as a slice of the scan that was contoured. A place inside an odd number of a
plane's contours is in the structure, which serves keyholes, CLOSEDPLANAR_XOR and plain inner contours alike.

References
----------
DICOM PS3.3, sections C.8.8.5 (Structure Set Module) and C.8.8.6 (ROI Contour Module).
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Gridded, covering_box, transformed, whole_box
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.labels.drawing import Outline, Polygon, Tag, closed, paint
from texturekit.io.labels.segments import (
    SAME_PLANE,
    Block,
    block_outline,
    cropped_blocks,
    distinct_planes,
    named_tag,
    patient_to_pixels,
    share_outside,
    slab_affine,
    slab_edges,
    within,
)

_CONTOUR_DATA = 0x30060050
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_ENCLOSE_NOTHING = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
_UNDEFINED_LENGTH = 0xFFFFFFFF
_FLAT = 0.25  # slices: how far a contour's points may spread across the plane that they are drawn on
_THIN = 1.0  # millimetres: contours may be of slices this thin, however thick the image's are
_THICKEST_USUAL = 7.5  # millimetres: scans with thicker slices are seldom contoured
_EVEN_BY_DESIGN = 4  # so many equal gaps are not those between separate lesions
_FINER = 3  # contours that cut across an image's slices are first painted in pixels this many times smaller


class _Structure(NamedTuple):
    """A structure's contours, in the patient's coordinates. `thickness` is 0 where the file does not give it.

    `roi` is its item in the file. `series` identifies the series that it was drawn on, and is empty if that is unknown.
    """

    contours: list[np.ndarray]
    centres: np.ndarray
    thickness: float
    frame_of_reference: str
    roi: Any
    series: str


class _Slabs(NamedTuple):
    """A structure's contours by plane. Each plane reaches between its two `edges`, measured along `normal`.

    `axis` is the image's axis that the planes lie across, or None if they are oblique to the image.
    """

    contours: list[list[np.ndarray]]
    edges: np.ndarray
    normal: np.ndarray
    axis: int | None


class StructureSet:
    """The structures that enclose something. Each is its own class."""

    class_fault = ""
    parts = "structures"

    def __init__(self, dataset: Any) -> None:
        with decoding():
            _check_whole(dataset)
            described = {int(roi.ROINumber): roi for roi in dataset.StructureSetROISequence}
            shift = max(1 - min(described, default=1), 0)  # 0 stands for the background
            self._slices_of_series = _listed_slices(dataset)
            self._structures: dict[Tag, _Structure] = {}
            for roi in dataset.ROIContourSequence:
                number = int(roi.ReferencedROINumber)
                series = _series_of(roi, self._slices_of_series)
                if number in described and (structure := _structure(roi, described[number], series)).contours:
                    self._structures[named_tag(number + shift, described[number].get("ROIName") or "")] = structure
        self.tags = sorted(self._structures)
        if not self.tags:
            raise InputError("this structure set holds no closed contour")

    def outlines(self, image: Gridded, tags: Sequence[Tag]) -> list[Outline]:
        outlines = []
        for tag in tags:
            to_pixels = patient_to_pixels(image, self._structures[tag].frame_of_reference)
            slabs = self._slabs(tag, image, to_pixels)
            if slabs.axis is None:
                outlines.append(block_outline(tag, _blocks(tag, slabs, to_pixels, _FINER), image.shape))
            else:
                outlines.append(_outline(tag, slabs, slabs.axis, to_pixels, image.shape))
        return [outline for outline in outlines if outline is not None]

    def share_outside(self, image: Gridded, tags: Sequence[Tag]) -> float:
        to_pixels = patient_to_pixels(image, "")
        points = np.concatenate([points for tag in tags for points in self._structures[tag].contours])
        if within(transformed(points, to_pixels), image.shape).all():
            return 0.0
        blocks = (block for tag in tags for block in _blocks(tag, self._slabs(tag, image, to_pixels), to_pixels, 1))
        return share_outside(blocks, image.shape)

    def _slabs(self, tag: Tag, image: Gridded, to_pixels: np.ndarray) -> _Slabs:
        structure = self._structures[tag]
        normal, axis = _normal(tag, structure.contours, to_pixels)
        slice_step = 1 / np.abs(to_pixels[:3, :3] @ normal).max()
        planes, plane_of_contour = _planes(structure, normal, slice_step)
        step = structure.thickness or self._contoured_step(structure, normal, slice_step, image, to_pixels, axis)
        contours: list[list[np.ndarray]] = [[] for _ in planes]
        for plane, points in zip(plane_of_contour, structure.contours, strict=True):
            contours[plane].append(points)
        return _Slabs(contours, slab_edges(planes, max(step, slice_step)), normal, axis)

    def _contoured_step(
        self,
        structure: _Structure,
        normal: np.ndarray,
        slice_step: float,
        image: Gridded,
        to_pixels: np.ndarray,
        axis: int | None,
    ) -> float:
        """Infer the step between the slices of the scan that was contoured. Return 0 if it is the image's own.

        It is the least gap between two planes drawn on that scan, unless those are separate planes of this image.
        """
        is_own_scan = _names_the_image(structure, image)
        if is_own_scan:
            return 0.0
        others = [other for other in self._structures.values() if _are_alike(other, structure, normal)]
        all_depths = [_planes(each, normal, slice_step)[0] for each in (structure, *others)]
        depths = _of_one_scan(*all_depths)
        gaps = _gaps(depths)
        if not gaps.size:
            return 0.0
        least = float(gaps.min())
        repeats = np.count_nonzero(gaps < (1 + SAME_PLANE) * least)
        is_usual = least <= _THICKEST_USUAL
        step_of_another_scan = least if is_usual or repeats > 1 else 0.0
        planes = np.concatenate(depths) / slice_step
        if axis is None or not _are_whole(planes + to_pixels[axis, 3]):  # they lie between the image's slices
            return step_of_another_scan
        length = (1, *image.shape)[-3:][axis]
        listed = [len(slices) for uid, slices in self._slices_of_series.items() if structure.series in ("", uid)]
        if length in listed:
            return 0.0
        # Some files list only the slices with contours. A longer list is the whole scan, which no crop of it outgrows.
        contoured = len(distinct_planes(np.concatenate(all_depths), _THIN)[0])
        if is_own_scan is False or (listed and contoured < max(listed) < length):
            return step_of_another_scan
        is_regular = len(gaps) > 1 and _are_whole(gaps / least)
        return least if is_regular and (is_usual or repeats >= _EVEN_BY_DESIGN) else 0.0


def _check_whole(dataset: Any) -> None:
    """Refuse a file that ends early. pydicom would give the contours that come before its end."""
    element = dataset.get_item("ROIContourSequence", keep_deferred=True)
    if element is None:
        raise InputError("this structure set holds no contours; it may be cut short")
    if element.is_raw and element.length != _UNDEFINED_LENGTH and not dataset.file_meta.TransferSyntaxUID.is_deflated:
        end = element.value_tell + element.length
        if end > os.path.getsize(dataset.filename):
            raise InputError("it is cut short in the middle of its contours")


def _structure(roi: Any, description: Any, series: str) -> _Structure:
    contours = []
    thickness = 0.0
    for contour in roi.get("ContourSequence") or ():
        kind = contour.get("ContourGeometricType") or _CLOSED[0]
        if kind in _ENCLOSE_NOTHING or _CONTOUR_DATA not in contour:
            continue
        if kind not in _CLOSED:
            raise InputError(f"it has a contour of the unknown type {kind}")
        data = contour.get_item(_CONTOUR_DATA).value  # as text: pydicom would make an object of each number
        numbers = data.rstrip(b"\0 ").split(b"\\") if isinstance(data, bytes) else data or ()
        if len(numbers) >= 9:
            points = np.array(numbers, float).reshape(-1, 3) + np.array(contour.get("ContourOffsetVector") or 0, float)
            if not np.isfinite(points).all():
                raise InputError("it is damaged: a contour has a point that is not a number")
            contours.append(points)
            thickness = thickness or float(contour.get("ContourSlabThickness") or 0)
    for source in roi.get("SourcePixelPlanesCharacteristicsSequence") or ():
        thickness = thickness or float(source.get("SpacingBetweenSlices") or 0)
    centres = np.array([points.mean(axis=0) for points in contours])
    frame_of_reference = str(description.get("ReferencedFrameOfReferenceUID") or "")
    return _Structure(contours, centres, thickness, frame_of_reference, roi, series)


def _named_slices(items: Sequence[Any]) -> Iterator[str]:
    """Yield the identifier of each slice that some contours, or series, refer to."""
    for item in items:
        for image in item.get("ContourImageSequence") or ():
            yield str(image.get("ReferencedSOPInstanceUID") or "")


def _listed_slices(dataset: Any) -> dict[str, list[str]]:
    """Return the slices that the file lists for each series that was contoured."""
    return {
        str(series.get("SeriesInstanceUID") or ""): list(_named_slices([series]))
        for frame in dataset.get("ReferencedFrameOfReferenceSequence") or ()
        for study in frame.get("RTReferencedStudySequence") or ()
        for series in study.get("RTReferencedSeriesSequence") or ()
    }


def _series_of(roi: Any, slices_of_series: dict[str, list[str]]) -> str:
    """Return the file's only series, or else the one that holds the slice of a structure's first contour."""
    if len(slices_of_series) <= 1:
        return next(iter(slices_of_series), "")
    first = next(_named_slices(roi.get("ContourSequence") or ()), None)
    return next((series for series, slices in slices_of_series.items() if first in slices), "")


def _names_the_image(structure: _Structure, image: Gridded) -> bool | None:
    """Return whether a structure was drawn on the image's own series or slices, or None if the files do not say."""
    own = image.grid.dicom_uids
    if not own:
        return None
    if structure.series in own:
        return True
    with decoding():
        slices = set(_named_slices(structure.roi.ContourSequence)) - {""}
    if slices & own:
        return True
    # One slice may be of the same series as the slices that are named.
    return False if structure.series or (slices and len(image.shape) == 3) else None


def _normal(tag: Tag, contours: list[np.ndarray], to_pixels: np.ndarray) -> tuple[np.ndarray, int | None]:
    """Return the unit vector across the contours' planes, and the image's axis that lies across them, if one does."""
    spread = np.max([np.ptp(points @ to_pixels[:3, :3].T, axis=0) for points in contours], axis=0)
    axis = int(spread.argmin())
    if spread[axis] <= _FLAT:
        return to_pixels[axis, :3] / np.linalg.norm(to_pixels[axis, :3]), axis
    centred = np.concatenate([points - points.mean(axis=0) for points in contours])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]  # the direction in which they spread least
    if np.ptp(centred @ normal) * np.abs(to_pixels[:3, :3] @ normal).max() > 2 * _FLAT:
        raise InputError(f"the contours of {tag.name!r} do not lie in parallel planes")
    return normal, None


def _planes(structure: _Structure, normal: np.ndarray, slice_step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the depths of a structure's planes along `normal`, and the plane of each contour."""
    return distinct_planes(structure.centres @ normal, min(slice_step, _THIN))


def _are_alike(other: _Structure, structure: _Structure, normal: np.ndarray) -> bool:
    """Return whether another structure has the same series and frame of reference, and planes across `normal`."""
    if other is structure or other.frame_of_reference != structure.frame_of_reference:
        return False
    if other.series and structure.series and other.series != structure.series:
        return False
    points = other.contours[0]
    return bool(np.ptp(points @ normal) <= SAME_PLANE * np.ptp(points, axis=0).max())


def _gaps(depths: list[np.ndarray]) -> np.ndarray:
    """Return the gaps between the planes of each structure."""
    return np.concatenate([np.diff(planes) for planes in depths])


def _of_one_scan(own: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Return the planes of a structure, and those of each other structure that may be of the same scan."""
    in_step = [own, *(other for other in others if _are_in_step(own, other))]
    if len(own) > 2 or (_gaps(in_step) <= _THICKEST_USUAL).any():
        return in_step
    return [own, *others]  # its own planes are too few to show a step


def _are_in_step(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the planes of two structures are all a whole number of their least gaps apart."""
    gaps = _gaps([first, second])
    return not gaps.size or _are_whole(np.diff(np.union1d(first, second)) / gaps.min())


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(np.abs(numbers - np.rint(numbers)).max() < SAME_PLANE)


def _outline(tag: Tag, slabs: _Slabs, axis: int, to_pixels: np.ndarray, shape: tuple[int, ...]) -> Outline | None:
    """Give each of the image's slices the contours of the slab that holds its centre."""
    in_pixels = [[transformed(points, to_pixels) for points in plane] for plane in slabs.contours]
    edges = slabs.edges * np.linalg.norm(to_pixels[axis, :3]) + to_pixels[axis, 3]
    slice_ranges = np.ceil(edges.round(3)).astype(int)  # a slice on an edge goes to the later slab, despite rounding
    points = np.concatenate([points for plane in in_pixels for points in plane])
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    ends[:, axis] = slice_ranges.min(), slice_ranges.max() - 1
    box = covering_box(ends, shape)
    if box is None:
        return None
    across = (slice(0, 1), *box)[-3:][axis]
    planes = {}
    for plane, (start, stop) in zip(in_pixels, slice_ranges.tolist(), strict=True):
        polygon: Polygon = [closed(np.delete(points, axis, axis=1)) for points in plane]
        for index in range(max(start, across.start), min(stop, across.stop)):
            planes[index] = [polygon]
    return Outline(tag, box, planes, axis)


def _blocks(tag: Tag, slabs: _Slabs, to_pixels: np.ndarray, finer: int) -> list[Block]:
    """Paint each slab in its own plane, with pixels `finer` times as small as the image's."""
    size = 1 / np.linalg.norm(to_pixels[:3, :3], axis=1).max() / finer
    in_plane = np.linalg.svd(slabs.normal[None])[2][1:]  # two unit vectors at right angles to the normal
    blocks = []
    for plane, edges in zip(slabs.contours, slabs.edges, strict=True):
        rings = [closed(points @ in_plane.T / size) for points in plane]
        first = np.concatenate(rings).min(axis=0) + 0.5
        shape = tuple(np.ceil(np.concatenate(rings).max(axis=0) - first + 1).astype(int).tolist())
        check_size(shape)
        box = whole_box(shape)
        inside = paint([Outline(tag, box, {0: [[ring - first for ring in rings]]})], box) > 0
        down, along = in_plane * size
        blocks += cropped_blocks(
            inside, to_pixels @ slab_affine(first @ in_plane * size, down, along, slabs.normal, edges)
        )
    return blocks
