"""The values of DICOM frames, in their physical units."""

import os
import tempfile
from typing import Any

import numpy as np

from texturekit._core.errors import import_extra
from texturekit.io.images.failures import decoding
from texturekit.io.images.itk import read_with_itk
from texturekit.io.images.stored import Samples

PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PIXEL_TAGS = (
    *("SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


def frame_tag(dataset: Any, frame: int, group: str, name: str) -> Any:
    """A frame's value for a tag, or None. Enhanced files keep it in a `group`, for each frame or shared by all."""
    return _holder(dataset, frame, group).get(name)


def _holder(dataset: Any, frame: int, group: str) -> Any:
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *shared):
        if groups.get(group):
            return groups.get(group)[0]
    return dataset


def stored_frames(dataset: Any) -> np.ndarray:
    """A file's own numbers as (frame, row, column, band). pydicom has no decoder for most kinds of JPEG; ITK has."""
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
    """ITK would rescale and invert the values in a way of its own, so it gets a copy with nothing but the pixels."""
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


def frame_values(dataset: Any, frame: int, stored: np.ndarray) -> Samples:
    """value = slope × stored + intercept, or a lookup table's entry. Larger is brighter, and padding is hidden."""
    processing = import_extra("pydicom.pixels", "medical")
    hidden = _padding(dataset, stored)
    kind = dataset.get("PhotometricInterpretation")
    if kind == "PALETTE COLOR":
        with decoding():
            return Samples(processing.apply_color_lut(stored[..., 0], dataset)[..., :3], hidden)
    transformation = _holder(dataset, frame, "PixelValueTransformationSequence")
    if transformation.get("ModalityLUTSequence"):
        with decoding():
            values = processing.apply_modality_lut(stored, transformation)
            bits = transformation.ModalityLUTSequence[0].LUTDescriptor[2]
        return Samples(_inverted(values, bits) if kind == "MONOCHROME1" else values, hidden)
    if kind == "MONOCHROME1":
        stored = _inverted(stored, dataset.BitsStored)
    with decoding():
        slope = transformation.get("RescaleSlope")
        intercept = transformation.get("RescaleIntercept")
    if slope is None and intercept is None:
        return Samples(stored, hidden)
    values = stored * np.float64(slope or 1)
    values += float(intercept or 0)
    return Samples(values, hidden)


def _inverted(values: np.ndarray, bits: int) -> np.ndarray:
    return ~values if values.dtype.kind == "i" else 2**bits - 1 - values


def _padding(dataset: Any, stored: np.ndarray) -> np.ndarray | None:
    """The pixels outside the scanned field."""
    ends = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    numbers = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends if end is not None]
    if not numbers:
        return None
    limits = np.array(numbers).astype(stored.dtype)  # files often give a negative value as its unsigned bits
    return (stored[..., 0] >= limits.min()) & (stored[..., 0] <= limits.max())
