"""Opening whatever marks parts of an image."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from texturekit._core.errors import InputError
from texturekit.image.grid import Frame
from texturekit.image.image import check_same_shape
from texturekit.io.images.arrays import as_array
from texturekit.io.images.bitmaps import is_pillow_image
from texturekit.io.images.failures import naming
from texturekit.io.images.files import POLYGON_ENDINGS, file_head, has_dicom_signature, holds_dicom
from texturekit.io.images.opening import is_path, is_slices, open_image
from texturekit.io.images.reading import Reading
from texturekit.io.labels.drawing import Drawing
from texturekit.io.labels.label_image import LabelImage


def open_marks(item: Any, image: Frame, role: str) -> LabelImage | Drawing:
    """A path, a tuple of slices' paths, a Pillow image or an array. `role` is what messages call it."""
    if is_path(item):
        path = os.fspath(item)
        if path.lower().endswith(POLYGON_ENDINGS):
            from texturekit.io.labels.polygons import Polygons

            return Polygons(path)
        if os.path.isfile(path) and (holds_dicom(path) or has_dicom_signature(file_head(path))):
            from texturekit.io.images.dicom import read_dataset
            from texturekit.io.labels.rtstruct import StructureSet

            dataset = read_dataset(path)
            if "ROIContourSequence" in dataset:
                return StructureSet(dataset)
    elif not (is_slices(item) or is_pillow_image(item)):
        item = as_array(item)
        if item.dtype.kind not in "biuf":
            raise InputError(f"a {role} must be an array of numbers or booleans, not of {item.dtype}")
        if item.shape not in [(*image.shape, bands) for bands in (1, 3, 4)]:
            check_same_shape(role, item.shape, image.shape)
    return LabelImage(open_image(item, Reading(volume=len(image.shape) == 3), as_numbers=True))


def naming_marks(item: Any, role: str) -> AbstractContextManager[None]:
    """Errors name the file, since the caller names only the image."""
    return naming(f"the {role} {os.fspath(item)}") if is_path(item) else nullcontext()


def check_exact(labels: LabelImage) -> None:
    if labels.header.lossy:
        raise InputError(
            f"it is a {labels.header.lossy} image, whose compression has changed its numbers; "
            "save the original as PNG or as a lossless TIFF"
        )
