"""DICOM files and series: the frames of the volume, their order and place, and their values in physical units."""

import gzip
import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import UNKNOWN_GRID, Grid, patient_grid, rounded_spacing
from texturekit.io.images.failures import check_size, decoding, naming
from texturekit.io.images.files import GZIP_SIGNATURE, file_head
from texturekit.io.images.stored import ImageHeader, InMemory, Pixels, in_memory, stacked
from texturekit.io.images.volumes import read_with_itk

_SAME_PLACE = 0.01  # millimetres; scanners round positions to about this
_SAME_DIRECTION = 0.01  # in a direction cosine, which is about half a degree
_UNEVEN = 0.25  # of a step. Rounded positions stay within it, and a missing slice doubles a step.
_MOST_STRAYS = 3  # a localizer has at most one view in each plane
# Structure sets, plans, doses, segmentations, registrations and reports travel with the slices, and are not measured.
_NOT_IMAGES = ("RTSTRUCT", "RTPLAN", "RTRECORD", "RTDOSE", "SEG", "REG", "SR", "PR", "KO", "DOC")
SORTING_TAGS = ["SOPClassUID", "Modality", "ImageType", "SeriesInstanceUID", "Rows"]
_ALWAYS_USED = (*SORTING_TAGS, "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PixelPaddingValue")

PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PIXEL_TAGS = (
    *("SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


def read_dataset(path: str, tags: list[str] | None = None) -> Any:
    """Return a file's elements: all of them, or only those named in `tags`."""
    pydicom = import_extra("pydicom", "medical")
    head = file_head(path, 2)  # this also refuses a pipe, on which pydicom would wait
    with decoding():
        if head == GZIP_SIGNATURE:
            with gzip.open(path) as file:
                dataset = pydicom.dcmread(file, force=True, specific_tags=tags)
            dataset.filename = path
        else:
            dataset = pydicom.dcmread(path, force=True, defer_size="1 MB", specific_tags=tags)
        for name in _ALWAYS_USED:
            dataset.get(name)  # pydicom parses an element at its first use, and a bad one should fail here
        if "TransferSyntaxUID" not in dataset.file_meta:  # a file from before there was a preamble
            implicit, little_endian = dataset.original_encoding
            explicit = pydicom.uid.ExplicitVRLittleEndian if little_endian else pydicom.uid.ExplicitVRBigEndian
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def is_other_object(dataset: Any) -> bool:
    """Return whether a file is sound, but no image.

    One that is cut short says that it is an image, and fails as one.
    """
    kind = _object_kind(dataset)
    stores_no_image = "Storage" in kind and "Image" not in kind and "Rows" not in dataset
    return stores_no_image or dataset.get("Modality") in _NOT_IMAGES


def _object_kind(dataset: Any) -> str:
    """Return the name of the SOP class, such as "CT Image Storage"."""
    return getattr(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID"), "name", "")


def is_localizer(dataset: Any) -> bool:
    return "LOCALIZER" in (dataset.get("ImageType") or ())


class _Slice(NamedTuple):
    """One slice. `directions` are those along a row and down a column."""

    dataset: Any
    number: int
    position: np.ndarray | None
    directions: np.ndarray | None


def open_dicom(paths: Sequence[str]) -> InMemory:
    """Open one file, or the files of one series in any order."""
    frames = _in_order(_without_strays(_series_frames(paths)))
    sizes = {(frame.dataset.Rows, frame.dataset.Columns, frame.dataset.get("SamplesPerPixel")) for frame in frames}
    if len(sizes) > 1:
        raise InputError("the slices of this DICOM series differ in size")
    check_size((len(frames), frames[0].dataset.Rows, frames[0].dataset.Columns))
    stored: dict[str, np.ndarray] = {}
    slices = []
    for frame in frames:
        path = frame.dataset.filename
        with _naming_slice(path, paths):
            if path not in stored:
                stored[path] = stored_frames(frame.dataset)
            slices.append(frame_values(frame.dataset, frame.number, stored[path][frame.number]))
    samples = slices[0] if len(slices) == 1 else stacked(slices)
    *shape, count = samples.values.shape
    return in_memory(ImageHeader(tuple(shape), count, "rgb" if count == 3 else "unstated", grid=_grid(frames)), samples)


def _naming_slice(path: str, paths: Sequence[str]) -> AbstractContextManager[None]:
    return naming(os.path.basename(path) if len(paths) > 1 else None)


def _series_frames(paths: Sequence[str]) -> list[_Slice]:
    """Return the frames of the files, but for localizers and what is no image, unless there is nothing else."""
    datasets = []
    for path in paths:
        with _naming_slice(path, paths):
            datasets.append(read_dataset(path))
    for is_left_out in (is_other_object, is_localizer):
        datasets = [dataset for dataset in datasets if not is_left_out(dataset)] or datasets
    frames = []
    for dataset in datasets:
        with _naming_slice(dataset.filename, paths):
            frames += _frames(dataset)
    if len({str(dataset.get("SeriesInstanceUID")) for dataset in datasets}) > 1:
        raise InputError("it holds several DICOM series; put each in its own folder, or use extract --volume")
    return frames


def _frames(dataset: Any) -> list[_Slice]:
    if "Rows" not in dataset or not any(name in dataset for name in PIXEL_DATA):
        if dataset.get("Modality") == "RTSTRUCT":
            raise InputError("it is a DICOM structure set, not an image; give it as --mask or --regions")
        if "Image" in _object_kind(dataset):
            raise InputError("it is cut short: it has no pixel data")
        raise InputError(f"it is a DICOM file with no pixels ({dataset.get('Modality') or 'not an image'})")
    with decoding():
        count = int(dataset.get("NumberOfFrames") or 1)
        check_size((count, dataset.Rows, dataset.Columns))
        frames = []
        for number in range(count):
            position = frame_tag(dataset, number, "PlanePositionSequence", "ImagePositionPatient")
            directions = frame_tag(dataset, number, "PlaneOrientationSequence", "ImageOrientationPatient")
            own_position = count == 1 or "PerFrameFunctionalGroupsSequence" in dataset
            if position and directions and own_position:
                frames.append(_Slice(dataset, number, np.array(position, float), np.reshape(directions, (2, 3)) * 1.0))
            else:
                frames.append(_Slice(dataset, number, None, None))
    return frames


def _without_strays(frames: list[_Slice]) -> list[_Slice]:
    """Leave out a localizer that does not say that it is one: a few slices that cut across the rest."""
    stacks: list[list[_Slice]] = []
    for frame in frames:
        for stack in stacks:
            if _parallel(frame.directions, stack[0].directions):
                stack.append(frame)
                break
        else:
            stacks.append([frame])
    main = max(stacks, key=len)
    strays = len(frames) - len(main)
    if strays > _MOST_STRAYS or strays >= len(main):
        raise InputError(f"the slices of this DICOM series lie in {len(stacks)} different planes; keep those of one")
    return main


def _parallel(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return bool(np.abs(first - second).max() < _SAME_DIRECTION)


def _in_order(frames: list[_Slice]) -> list[_Slice]:
    """Sort the frames by position across the slices, or else by instance number. The steps must be even."""
    if len(frames) == 1:
        return frames
    if frames[0].directions is not None:
        depths = np.array([frame.position for frame in frames]) @ np.cross(*frames[0].directions)
    elif all(frame.dataset is frames[0].dataset for frame in frames):
        return frames
    elif any(frame.number for frame in frames):
        raise InputError("it holds several multi-frame DICOM files with no positions; give each as its own input")
    else:
        depths = np.array([float(frame.dataset.get("InstanceNumber") or 0) for frame in frames])
    order = np.argsort(depths, kind="stable")
    steps = np.diff(depths[order])
    if steps.min() < _SAME_PLACE:
        raise InputError(
            "the slices of this DICOM series cannot be ordered: some share a position, "
            "as several echoes or time points do; keep one of them"
        )
    if steps.max() > (1 + _UNEVEN) * steps.min():
        raise InputError(
            f"this DICOM series has gaps: its slices are from {steps.min():g} to {steps.max():g} apart, "
            "so some are missing or they are unevenly spaced"
        )
    return [frames[position] for position in order]


def _grid(frames: list[_Slice]) -> Grid:
    first, last = frames[0], frames[-1]
    axes = 3 if len(frames) > 1 else 2
    with decoding():
        in_plane = frame_tag(first.dataset, first.number, "PixelMeasuresSequence", "PixelSpacing")
        in_plane = in_plane or first.dataset.get("ImagerPixelSpacing")
        between_rows, between_columns = map(float, in_plane or (1, 1))
        thickness = frame_tag(first.dataset, first.number, "PixelMeasuresSequence", "SliceThickness")
        between_slices = abs(float(first.dataset.get("SpacingBetweenSlices") or thickness or 0))
    if first.directions is None or first.position is None or last.position is None:
        sizes = (between_slices, between_rows, between_columns)[-axes:]
        return Grid(rounded_spacing(sizes)) if in_plane and min(sizes) > 0 else UNKNOWN_GRID
    along_row, down_column = first.directions
    affine = np.eye(4)
    if len(frames) > 1:
        affine[:3, 0] = (last.position - first.position) / (len(frames) - 1)  # oblique where the gantry was tilted
    else:
        affine[:3, 0] = np.cross(along_row, down_column) * (between_slices or 1)
    affine[:3, 1] = down_column * between_rows
    affine[:3, 2] = along_row * between_columns
    affine[:3, 3] = first.position
    grid = replace(patient_grid(affine, axes), frame_of_reference=str(first.dataset.get("FrameOfReferenceUID") or ""))
    return grid if in_plane else replace(grid, spacing=None)


def frame_tag(dataset: Any, frame: int, group: str, name: str) -> Any:
    """Return a frame's value for a tag, or None.

    Enhanced files keep it in a `group`, for each frame or shared by all.
    """
    return _holder(dataset, frame, group).get(name)


def _holder(dataset: Any, frame: int, group: str) -> Any:
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *shared):
        if groups.get(group):
            return groups.get(group)[0]
    return dataset


def stored_frames(dataset: Any) -> np.ndarray:
    """Return a file's own numbers as (frame, row, column, band).

    pydicom has no decoder for most kinds of JPEG; ITK has.
    """
    pydicom = import_extra("pydicom", "medical")
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (*pydicom.uid.UncompressedTransferSyntaxes, pydicom.uid.RLELossless, pydicom.uid.JPEGBaseline8Bit):
        with decoding():
            stored = pydicom.pixels.pixel_array(dataset)
    else:
        stored = _decompressed(dataset, pydicom)
    for name in PIXEL_DATA:
        dataset.pop(name, None)  # or a series would be held twice
    return stored.reshape(-1, dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel") or 1)


def _decompressed(dataset: Any, pydicom: Any) -> np.ndarray:
    """Decode compressed pixels with ITK.

    ITK would rescale and invert the values in a way of its own, so it gets a copy with nothing but the pixels.
    """
    bare = pydicom.Dataset()
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    bare.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = pydicom.uid.generate_uid()
    with decoding():
        for name in _PIXEL_TAGS:
            if name in dataset:
                bare[name] = dataset[name]
    if bare.get("SamplesPerPixel", 1) == 1:
        bare.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "pixels.dcm")
        with decoding():  # pydicom refuses a transfer syntax that it does not know
            bare.save_as(path, enforce_file_format=True)
        return read_with_itk(path, "GDCMImageIO")[1]


def frame_values(dataset: Any, frame: int, stored: np.ndarray) -> Pixels:
    """Return slope × stored + intercept, or a lookup table's entry. Larger is brighter, and padding is hidden."""
    processing = import_extra("pydicom.pixels", "medical")
    hidden = _padding(dataset, stored)
    kind = dataset.get("PhotometricInterpretation")
    if kind == "PALETTE COLOR":
        with decoding():
            return Pixels(processing.apply_color_lut(stored[..., 0], dataset)[..., :3], hidden)
    transformation = _holder(dataset, frame, "PixelValueTransformationSequence")
    if transformation.get("ModalityLUTSequence"):
        with decoding():
            values = processing.apply_modality_lut(stored, transformation)
            bits = transformation.ModalityLUTSequence[0].LUTDescriptor[2]
        return Pixels(_inverted(values, bits) if kind == "MONOCHROME1" else values, hidden)
    if kind == "MONOCHROME1":
        stored = _inverted(stored, dataset.BitsStored)
    with decoding():
        slope = transformation.get("RescaleSlope")
        intercept = transformation.get("RescaleIntercept")
    if slope is None and intercept is None:
        return Pixels(stored, hidden)
    values = stored * np.float64(slope or 1)
    values += float(intercept or 0)
    return Pixels(values, hidden)


def _inverted(values: np.ndarray, bits: int) -> np.ndarray:
    return ~values if values.dtype.kind == "i" else 2**bits - 1 - values


def _padding(dataset: Any, stored: np.ndarray) -> np.ndarray | None:
    """Return the pixels outside the scanned field."""
    ends = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    numbers = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends if end is not None]
    if not numbers:
        return None
    limits = np.array(numbers).astype(stored.dtype)  # files often give a negative value as its unsigned bits
    return (stored[..., 0] >= limits.min()) & (stored[..., 0] <= limits.max())
