"""NIfTI volumes, and DICOM files and series, in their physical units."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.io.old.scan import Scan, check_size, pick_channels


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def read_nifti(path: str) -> Scan:
    nibabel = import_extra("nibabel", "medical")
    image = nibabel.load(path, mmap=False)
    check_size(image.shape)
    if any(n > 1 for n in image.shape[3:]):
        raise InputError(f"it holds several volumes (shape {image.shape}); save one volume to a file")
    voxels = np.asarray(image.dataobj).reshape((*image.shape, 1)[:3]).T  # x, y, z to slice, row, column
    return Scan(voxels, True) if len(voxels) > 1 else Scan(voxels[0])


def read_dicom(paths: Sequence[str], band: int | None) -> Scan:
    """One file, or the files of one series in any order."""
    pydicom = import_extra("pydicom", "medical")
    files = [pydicom.dcmread(path, defer_size="64 KB") for path in paths]
    if len({file.get("SeriesInstanceUID") for file in files}) > 1:
        raise InputError("it holds several DICOM series; put each in its own folder, or use extract --volume")
    if len({(file.Rows, file.Columns) for file in files}) > 1:
        raise InputError("the slices of this DICOM series differ in size")
    check_size((sum(map(_frame_count, files)), files[0].Rows, files[0].Columns))
    if len(files) > 1 and len(set(map(_position, files))) < len(files):
        raise InputError("the slices of this DICOM series cannot be ordered: some share a position")
    parts = [_frames(file) for file in sorted(files, key=_position)]
    samples, hidden = (np.concatenate(part) for part in zip(*parts, strict=True))
    pixels = pick_channels(samples, hidden, band)
    return Scan(pixels, True) if len(pixels) > 1 else Scan(pixels[0])


def dicom_series(paths: Iterable[str]) -> list[tuple[str, ...]]:
    """Group files by folder and series. A file that cannot be read stands alone, to fail with its reason."""
    pydicom = import_extra("pydicom", "medical")
    series: dict[object, list[str]] = {}
    for path in paths:
        try:
            uid = pydicom.dcmread(path, specific_tags=["SeriesInstanceUID"]).get("SeriesInstanceUID")
        except (OSError, pydicom.errors.InvalidDicomError):
            uid = path
        series.setdefault((os.path.dirname(path), uid), []).append(path)
    return [tuple(files) for files in series.values()]


def _frame_count(file: Any) -> int:
    return int(file.get("NumberOfFrames") or 1)


def _position(file: Any) -> float:
    if "ImagePositionPatient" in file and "ImageOrientationPatient" in file:
        normal = np.cross(*np.array(file.ImageOrientationPatient, float).reshape(2, 3))
        return float(normal @ np.array(file.ImagePositionPatient, float))
    return float(file.get("InstanceNumber") or 0)


def _frames(file: Any) -> tuple[np.ndarray, np.ndarray]:
    """Values as (frame, row, column, band), and which pixels are padding."""
    processing = import_extra("pydicom.pixels", "medical")
    stored = file.pixel_array.reshape(_frame_count(file), file.Rows, file.Columns, -1)
    hidden = np.zeros(stored.shape[:-1], bool)
    if file.get("PixelPaddingValue") is not None:
        low, high = sorted((file.PixelPaddingValue, file.get("PixelPaddingRangeLimit", file.PixelPaddingValue)))
        hidden = (stored[..., 0] >= low) & (stored[..., 0] <= high)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return processing.apply_color_lut(stored[..., 0], file), hidden
    if file.PhotometricInterpretation == "MONOCHROME1":
        stored = ~stored if stored.dtype.kind == "i" else 2**file.BitsStored - 1 - stored
    return np.stack([processing.apply_modality_lut(s, _rescale(file, i)) for i, s in enumerate(stored)]), hidden


def _rescale(file: Any, frame: int) -> Any:
    """Enhanced files keep the slope and intercept with each frame, or in a shared group."""
    own = file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in (*own, *file.get("SharedFunctionalGroupsSequence", [])):
        if "PixelValueTransformationSequence" in group:
            return group.PixelValueTransformationSequence[0]
    return file
