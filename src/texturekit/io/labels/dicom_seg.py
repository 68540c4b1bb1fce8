"""DICOM segmentations (SEG): binary, fractional and label maps.

Each frame has its own position, and empty frames may be left out, so the frames are laid on the image one by one.

References
----------
DICOM PS3.3, sections A.51 (Segmentation IOD) and C.8.20 (its modules).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.io.images.dicom import frame_tag, stored_frames
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.labels.segments import (
    NEIGHBOURS,
    Block,
    Segments,
    cropped_blocks,
    distinct_planes,
    named_tag,
    slab_affine,
    slab_edges,
)

_TYPES = ("BINARY", "FRACTIONAL", "LABELMAP")
_SAME_DIRECTION = 0.01  # in a direction cosine, which is about half a degree


def open_segmentation(dataset: Any) -> Segments:
    """Return the segments of a SEG file. A fractional segment keeps the voxels above half."""
    with decoding():
        _check_supported(dataset)
        count = int(dataset.get("NumberOfFrames") or 1)
        names = {int(each.SegmentNumber): str(each.get("SegmentLabel") or "") for each in dataset.SegmentSequence}
        background = dataset.get("PixelPaddingValue") or 0
        if dataset.SegmentationType == "LABELMAP":
            names.pop(background, None)
        if min(names, default=0) < 1:
            raise InputError("its segments are not numbered from 1; export it with 0 as the background")
        affines = _frame_affines(dataset, count)
        blocks: dict[int, list[Block]] = {number: [] for number in names}
        for frame, pixels in enumerate(_frames(dataset, count)):
            for number, inside in _segments_in(dataset, frame, pixels, background):
                if number not in blocks:
                    raise InputError(f"it is damaged: frame {frame + 1} holds segment {number}, which it does not list")
                blocks[number] += cropped_blocks(inside, affines[frame] if affines else np.eye(4))
        frame_of_reference = str(dataset.get("FrameOfReferenceUID") or "")
    if not affines and any(len(own) > 1 for own in blocks.values()):
        raise InputError("its frames do not say where they lie, and a segment has several; export it as a label image")
    tagged = {named_tag(number, name): blocks[number] for number, name in names.items()}
    return Segments(tagged, None if affines else (dataset.Rows, dataset.Columns), frame_of_reference)


def _check_supported(dataset: Any) -> None:
    kind = dataset.get("SegmentationType")
    if "SurfaceSequence" in dataset or (kind and kind not in _TYPES):
        raise InputError(f"it is a {kind or 'surface'} segmentation, which is not read; export it as a binary one")
    if "PixelData" not in dataset:
        raise InputError("it is cut short: it has no pixel data")
    if "TotalPixelMatrixRows" in dataset or "ImageOrientationSlide" in dataset:
        raise InputError("it is the segmentation of a slide, which is not read; export it as a TIFF or as GeoJSON")
    if "ConcatenationUID" in dataset:
        raise InputError("it is one part of a concatenation; export the segmentation as one file")
    syntax = dataset.file_meta.TransferSyntaxUID
    is_lossy = syntax.is_compressed and dataset.get("LossyImageCompression") == "01"
    if kind == "LABELMAP" and is_lossy and not syntax.keyword.endswith("Lossless"):
        raise InputError(f"its compression ({syntax.name}) has changed its numbers; export it without loss")


def _frames(dataset: Any, count: int) -> Iterator[np.ndarray]:
    """Yield each frame's numbers. Bits are unpacked a frame at a time, since a hundred organs would not fit at once."""
    shape = (dataset.Rows, dataset.Columns)
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        check_size((count, *shape))
        frames = stored_frames(dataset)[..., 0]
        if len(frames) != count:
            raise InputError(f"it is damaged: it holds {len(frames)} frames, and says that it holds {count}")
        yield from frames
        return
    size = shape[0] * shape[1]
    packed = np.frombuffer(dataset.PixelData, np.uint8)
    if 8 * len(packed) < count * size:
        raise InputError("its pixel data is cut short")
    for frame in range(count):
        byte, bit = divmod(frame * size, 8)  # a frame may start in the middle of a byte
        bits = np.unpackbits(packed[byte:], count=bit + size, bitorder="little")
        yield bits[bit:].reshape(shape)


def _segments_in(dataset: Any, frame: int, pixels: np.ndarray, background: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number and the pixels of each segment in a frame."""
    if dataset.SegmentationType == "LABELMAP":
        for number in np.unique(pixels[pixels != background]).tolist():
            yield number, pixels == number
        return
    number = frame_tag(dataset, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
    if number is None:
        raise InputError(f"it is damaged: frame {frame + 1} does not say which segment it holds")
    half = dataset.MaximumFractionalValue // 2 if dataset.SegmentationType == "FRACTIONAL" else 0
    yield int(number), pixels > half


def _frame_affines(dataset: Any, count: int) -> list[np.ndarray]:
    """Return each frame's affine. There are none if the frames have no positions, as those of a mammogram."""

    def of_each_frame(group: str, name: str) -> list[Any]:
        return [frame_tag(dataset, frame, group, name) for frame in range(count)]

    if count > 1 and len(dataset.get("PerFrameFunctionalGroupsSequence") or ()) != count:
        raise InputError(f"it is damaged: it does not describe each of its {count} frames")
    positions = of_each_frame("PlanePositionSequence", "ImagePositionPatient")
    if not any(positions):
        return []
    orientations = of_each_frame("PlaneOrientationSequence", "ImageOrientationPatient")
    spacings = of_each_frame("PixelMeasuresSequence", "PixelSpacing")
    if not all([*positions, *orientations, *spacings]):
        raise InputError("it is damaged: a frame lacks its position, its orientation or its pixel spacing")
    corners = np.array(positions, float)
    directions = np.array(orientations, float).reshape(count, 2, 3)
    if np.ptp(directions, axis=0).max() > _SAME_DIRECTION:
        raise InputError("its frames are not parallel; export it as a label image")
    normal = np.cross(*directions[0])
    area = np.linalg.norm(normal)
    if not (area > 0 and np.min(spacings) > 0 and np.isfinite(corners).all()):
        raise InputError("it is damaged: its frames have no size or no place")
    normal /= area
    edges = _frame_edges(dataset, corners @ normal)
    affines = []
    for corner, (along, down), spacing, own_edges in zip(corners, directions, spacings, edges, strict=True):
        affines.append(slab_affine(corner, down * float(spacing[0]), along * float(spacing[1]), normal, own_edges))
    return affines


def _frame_edges(dataset: Any, depths: np.ndarray) -> np.ndarray:
    """Return the depths between which each frame stands for the volume."""
    spacing = frame_tag(dataset, 0, "PixelMeasuresSequence", "SpacingBetweenSlices")
    step = abs(float(spacing or frame_tag(dataset, 0, "PixelMeasuresSequence", "SliceThickness") or 0))
    if not step > 0:
        raise InputError("it gives neither the thickness of its slices nor the spacing between them")
    planes, plane_of_frame = distinct_planes(depths, step)
    least_gap = np.diff(planes).min(initial=np.inf)
    if least_gap < NEIGHBOURS * step:  # slices may overlap, or have space between them
        step = least_gap
    return slab_edges(planes, step)[plane_of_frame]
