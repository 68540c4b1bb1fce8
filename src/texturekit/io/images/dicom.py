"""DICOM files and series: the frames of the volume, their order and place, and their values in physical units."""

import gzip
import io
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import UNKNOWN_GRID, Grid, patient_grid, rounded_spacing
from texturekit.io.images import pet
from texturekit.io.images.failures import check_size, decoding, naming
from texturekit.io.images.files import GZIP_SIGNATURE, file_bytes, file_head
from texturekit.io.images.stored import ImageHeader, InMemory, Pixels, in_memory, stacked
from texturekit.io.images.volumes import read_with_itk, with_true_volume

log = logging.getLogger("texturekit")

_SAME_PLACE = 0.01  # millimetres; clinical scanners round positions to about this
_LEAST_STEP = 1e-4  # millimetres; micro-CT's slices are further apart than this
_SAME_SIZE = 1e-3  # as a share of a pixel's size
_SAME_DIRECTION = 0.01  # in a direction cosine, which is about half a degree
_UNEVEN = 0.25  # of a step. Rounded positions stay within it, and a missing slice doubles a step.
_MOST_STRAYS = 3  # a localizer has at most one view in each plane
# Structure sets, plans, doses, segmentations, registrations and reports travel with the slices, and are not measured.
_NOT_IMAGES = ("RTSTRUCT", "RTPLAN", "RTRECORD", "RTDOSE", "SEG", "REG", "SR", "PR", "KO", "DOC")
SORTING_TAGS = ["SOPClassUID", "Modality", "ImageType", "SeriesInstanceUID", "Rows"]
_ALWAYS_USED = (*SORTING_TAGS, "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PixelPaddingValue")

# Counts in a nuclear medicine file, each of which repeats the slices.
_REPEATS = ("NumberOfEnergyWindows", "NumberOfTimeSlots", "NumberOfRRIntervals", "NumberOfPhases")
_CENTIMETRES = 3  # the code for them in an ultrasound region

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
            dataset = pydicom.dcmread(io.BytesIO(gzip.decompress(file_bytes(path))), force=True, specific_tags=tags)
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


def open_dicom(paths: Sequence[str], stored_values: bool = False) -> InMemory:
    """Open one file, or the files of one series in any order. `stored_values` is the rule in `ChannelRules`."""
    frames = _series_frames(paths)
    if not stored_values:
        with decoding():
            frames = list(map(_placed_by_offset, frames))
    frames = _in_order(_without_strays(frames))
    sizes = {(frame.dataset.Rows, frame.dataset.Columns, frame.dataset.get("SamplesPerPixel")) for frame in frames}
    if len(sizes) > 1:
        raise InputError("the slices of this DICOM series differ in size")
    check_size((len(frames), frames[0].dataset.Rows, frames[0].dataset.Columns))
    with decoding():
        grid = _grid(frames, stored_values)
        if not stored_values:
            _check_one_grid(frames, grid)
    stored: dict[str, np.ndarray] = {}
    slices = []
    for frame in frames:
        path = frame.dataset.filename
        with _naming_slice(path, paths):
            if path not in stored:
                stored[path] = stored_frames(frame.dataset)
            numbers = stored[path][frame.number]
            slices.append(
                frame_values(frame.dataset, frame.number, numbers) if stored_values else _true_values(frame, numbers)
            )
    unit = "" if stored_values else str(frames[0].dataset.get("DoseUnits") or "")
    if frames[0].dataset.get("Modality") == "PT" and not stored_values:
        slices, unit = _as_suv(frames, slices, name=paths[0] if len(paths) == 1 else os.path.dirname(paths[0]))
    grid = replace(grid, value_unit=unit)
    samples = slices[0] if len(slices) == 1 else stacked(slices)
    *shape, count = samples.values.shape
    return in_memory(ImageHeader(tuple(shape), count, "rgb" if count == 3 else "unstated", grid=grid), samples)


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
    if dataset.get("Modality") == "SEG":
        raise InputError("it is a DICOM segmentation, not an image; give it as --mask or --regions")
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


def _placed_by_offset(frame: _Slice) -> _Slice:
    """Place a frame of a dose grid or a SPECT volume, whose file gives the position of its first frame alone."""
    dataset = frame.dataset
    if frame.position is not None:
        return frame
    is_spect = "RECON TOMO" in (dataset.get("ImageType") or ()) and dataset.get("DetectorInformationSequence")
    holder = dataset.DetectorInformationSequence[0] if is_spect else dataset
    if not (holder.get("ImagePositionPatient") and holder.get("ImageOrientationPatient")):
        return frame
    position = np.array(holder.ImagePositionPatient, float)
    directions = np.array(holder.ImageOrientationPatient, float).reshape(2, 3)
    normal = np.cross(*directions)
    if offsets := dataset.get("GridFrameOffsetVector"):
        if np.size(offsets) < int(dataset.NumberOfFrames):
            raise InputError("its GridFrameOffsetVector has fewer entries than it has frames")
        if offsets[0] != 0 and abs(offsets[0] - position[2]) < _SAME_PLACE:  # each is the patient's z, not an offset
            position[2] = offsets[frame.number]
        else:
            position += normal * float(offsets[frame.number])
    elif is_spect and dataset.get("SpacingBetweenSlices"):
        position += normal * float(dataset.SpacingBetweenSlices) * frame.number
    else:
        return frame
    return frame._replace(position=position, directions=directions)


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
    if steps.min() < np.clip(steps.max() / 10, _LEAST_STEP, _SAME_PLACE):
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


def _grid(frames: list[_Slice], stored_values: bool) -> Grid:
    first, last = frames[0], frames[-1]
    axes = 3 if len(frames) > 1 else 2
    in_plane = frame_tag(first.dataset, first.number, "PixelMeasuresSequence", "PixelSpacing")
    between = first.dataset.get("SpacingBetweenSlices")
    if stored_values:
        in_plane = in_plane or first.dataset.get("ImagerPixelSpacing")
    else:
        in_plane = in_plane or _other_pixel_spacing(first.dataset)
        between = between or frame_tag(first.dataset, first.number, "PixelMeasuresSequence", "SpacingBetweenSlices")
    between_rows, between_columns = map(float, in_plane or (1, 1))
    thickness = frame_tag(first.dataset, first.number, "PixelMeasuresSequence", "SliceThickness")
    between_slices = abs(float(between or thickness or 0))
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
    uids = [first.dataset.get("SeriesInstanceUID"), *(frame.dataset.get("SOPInstanceUID") for frame in frames)]
    grid = replace(grid, dicom_uids=frozenset(str(uid) for uid in uids if uid))
    if not in_plane:
        return replace(grid, spacing=None)
    return grid if stored_values else with_true_volume(grid)


def _other_pixel_spacing(dataset: Any) -> Sequence[float] | None:
    """Return the size of a pixel in an X-ray, an ultrasound image or a scanned film that has no PixelSpacing."""
    if at_detector := dataset.get("ImagerPixelSpacing"):
        magnification = float(dataset.get("EstimatedRadiographicMagnificationFactor") or 1)
        return [float(size) / magnification for size in at_detector]
    in_regions = {
        (10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX))
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    }
    if len(in_regions) == 1:
        return in_regions.pop()
    return dataset.get("ImagePlanePixelSpacing") or dataset.get("NominalScannedPixelSpacing")


def _check_one_grid(frames: list[_Slice], grid: Grid) -> None:
    """Refuse frames that are not the slices of one regular grid."""
    dataset = frames[0].dataset
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        raise InputError("it is a Siemens mosaic, with many slices in one picture; convert it to NIfTI with dcm2niix")
    if len(frames) == 1:
        return
    if "TotalPixelMatrixRows" in dataset:
        raise InputError("it is a DICOM whole-slide image, whose frames are tiles; convert it to a tiled TIFF")
    for name in _REPEATS:
        if dataset.get("Modality") == "NM" and (dataset.get(name) or 1) > 1:
            raise InputError(f"it holds several volumes ({name} is {dataset.get(name)}); save one volume to a file")
    spacings = [frame_tag(frame.dataset, frame.number, "PixelMeasuresSequence", "PixelSpacing") for frame in frames]
    sizes = np.array([spacing for spacing in spacings if spacing], float)
    if sizes.size and not np.allclose(sizes, sizes[0], rtol=_SAME_SIZE):
        raise InputError("the slices of this DICOM series differ in PixelSpacing")
    if grid.affine is not None and grid.spacing is not None:
        affine = np.array(grid.affine)
        positions = np.array([frame.position for frame in frames])
        errors = positions - np.linspace(positions[0], positions[-1], len(frames))
        if np.abs(errors @ np.linalg.pinv(affine[:3, :3]).T).max() > 0.5:
            raise InputError("the slices of this DICOM series are over half a voxel from an even grid; resample them")


def frame_tag(dataset: Any, frame: int, group: str, name: str) -> Any:
    """Return a frame's value for a tag, or None.

    Enhanced files keep it in a `group`, for each frame or shared by all.
    """
    return _holder(dataset, frame, group).get(name)


def _holder(dataset: Any, frame: int, group: str) -> Any:
    for groups in _groups(dataset, frame):
        if groups.get(group):
            return groups.get(group)[0]
    return dataset


def _groups(dataset: Any, frame: int) -> list[Any]:
    """Return the functional groups of a frame in an enhanced file: its own first, and then the shared ones."""
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    return [*own[frame : frame + 1], *(dataset.get("SharedFunctionalGroupsSequence") or [])]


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


def _true_values(frame: _Slice, stored: np.ndarray) -> Pixels:
    """Return a frame's values by its dose scaling or its real-world value maps, or else as `frame_values` does."""
    dataset = frame.dataset
    with decoding():
        if scaling := dataset.get("DoseGridScaling"):
            return Pixels(stored * np.float64(scaling), _padding(dataset, stored))
        maps = _value_maps(frame)
        values, hidden = (
            Pixels(_mapped(stored, maps), _padding(dataset, stored))
            if maps
            else frame_values(dataset, frame.number, stored)
        )
        if stored.dtype.kind == "f":
            hidden = _padding(dataset, stored, "Float" if stored.itemsize == 4 else "DoubleFloat")
    return Pixels(values, hidden)


def _value_maps(frame: _Slice) -> list[Any]:
    """Return a frame's real-world value maps to one unit: SUV if the file offers it, and otherwise the first."""
    dataset = frame.dataset
    if dataset.get("PhotometricInterpretation") != "MONOCHROME2":
        return []
    holders = (*_groups(dataset, frame.number), dataset)
    maps: list[Any] = next(filter(None, (holder.get("RealWorldValueMappingSequence") for holder in holders)), [])
    in_suv = [each for each in maps if pet.unit_name(dataset, _mapped_unit(each)) == pet.SUV]
    return in_suv or [each for each in maps if _mapped_unit(each) == _mapped_unit(maps[0])]


def _mapped_unit(value_map: Any) -> str:
    return str((value_map.get("MeasurementUnitsCodeSequence") or [{}])[0].get("CodeValue") or "")


def _mapped(stored: np.ndarray, maps: list[Any]) -> np.ndarray:
    """Apply each map to its own range of stored numbers. A number that none covers has no value, and gives NaN."""
    values = np.full(stored.shape, np.nan)
    for value_map in maps:
        first = _range_end(value_map, "First", -np.inf)
        last = _range_end(value_map, "Last", np.inf)
        if first > last:  # a negative number, given as its unsigned bits
            first -= 2**16
        covered = (stored >= first) & (stored <= last)
        if "RealWorldValueLUTData" in value_map:
            values[covered] = np.ravel(value_map.RealWorldValueLUTData)[stored[covered].astype(int) - int(first)]
        else:
            slope = np.float64(value_map.RealWorldValueSlope)
            values[covered] = stored[covered] * slope + value_map.RealWorldValueIntercept
    return values


def _range_end(value_map: Any, end: str, default: float) -> float:
    name = f"RealWorldValue{end}ValueMapped"
    value = value_map.get(f"DoubleFloat{name}", value_map.get(name))
    return default if value is None else _as_number(value)


def _as_number(value: bytes | float) -> float:
    """Return an element that may be signed or unsigned. pydicom gives bytes where it cannot tell which."""
    return int.from_bytes(value, "little") if isinstance(value, bytes) else value


def _as_suv(frames: list[_Slice], slices: list[Pixels], name: str) -> tuple[list[Pixels], str]:
    """Return PET slices and their unit. That is SUV, unless any slice cannot be converted. Say which it is."""
    if slices[0].values.shape[-1] > 1:  # a picture of a scan, in colour
        return slices, ""
    with decoding():
        units = {pet.unit_name(frame.dataset, "".join(map(_mapped_unit, _value_maps(frame)[:1]))) for frame in frames}
    if len(units) > 1:
        raise InputError(f"the slices of this PET series differ in their unit: {', '.join(sorted(units))}")
    unit = units.pop()
    try:
        with decoding():
            factors = pet.suv_factors([frame.dataset for frame in frames], unit)
    except InputError as error:
        reason = error if error.__cause__ is None else f"an element cannot be read ({error.__cause__})"
        log.warning("%s: PET values are in %s, and cannot be compared with SUV: %s", name, unit, reason)
        return slices, unit
    log.warning("PET values are read as body-weight SUV, in g/ml")
    pairs = zip(slices, factors, strict=True)
    return [Pixels(values * np.float64(factor), hidden) for (values, hidden), factor in pairs], pet.SUV


def _inverted(values: np.ndarray, bits: int) -> np.ndarray:
    return ~values if values.dtype.kind == "i" else 2**bits - 1 - values


def _padding(dataset: Any, stored: np.ndarray, prefix: str = "") -> np.ndarray | None:
    """Return the pixels outside the scanned field. The elements for floating-point pixels have a `prefix`."""
    ends = [dataset.get(prefix + name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    numbers = [_as_number(end) for end in ends if end is not None]
    if not numbers:
        return None
    limits = np.array(numbers).astype(stored.dtype)  # files often give a negative value as its unsigned bits
    return (stored[..., 0] >= limits.min()) & (stored[..., 0] <= limits.max())
