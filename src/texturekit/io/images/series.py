"""Which of a folder's files are images, and which of those are the slices of one volume."""

import os
import re
from collections.abc import Iterable

from texturekit._core.errors import InputError
from texturekit.io.images import dicom
from texturekit.io.images.files import (
    BITMAP_ENDINGS,
    IMAGE_ENDINGS,
    TIFF_ENDINGS,
    file_head,
    holds_dicom,
    numbered_runs,
)
from texturekit.io.images.opening import open_image
from texturekit.io.images.reading import Reading

# A file gives its own SOP class first, and then those of the images that it refers to. That saves parsing each slice.
_SOP_CLASS = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.([\d.]+)")
_COMMON_IMAGES = (b"1", b"2", b"4", b"128")  # X-ray, CT, MR and PET


def is_image(path: str) -> bool:
    """Return whether a file found in a folder is to be measured.

    One that cannot be read is, so that it fails by name.
    """
    if not holds_dicom(path):
        return path.lower().endswith(IMAGE_ENDINGS)
    try:
        sop_class = _SOP_CLASS.search(file_head(path))
        if sop_class and sop_class[1] in _COMMON_IMAGES:
            return True
        return not dicom.is_other_object(dicom.read_dataset(path, dicom.SORTING_TAGS))
    except InputError:
        return True


def join_slices(paths: Iterable[str]) -> list[tuple[str, ...]]:
    """Group images into volumes: DICOM series, and runs of numbered flat images. Any other file stands alone."""
    is_dicom = {path: holds_dicom(path) for path in paths}
    dicom_files = [path for path in is_dicom if is_dicom[path]]
    volumes: list[tuple[str, ...]] = []
    for run in numbered_runs(path for path in is_dicom if not is_dicom[path]):
        if len(run) > 1 and _is_flat(run[0]):
            volumes.append(run)
        else:
            volumes += [(path,) for path in run]
    return sorted(volumes) + _dicom_series(dicom_files)


def _is_flat(path: str) -> bool:
    if path.lower().endswith((*BITMAP_ENDINGS, ".jp2")):
        return True
    if not path.lower().endswith((*TIFF_ENDINGS, ".npy")):
        return False
    try:
        return len(open_image(path, Reading(volume=True)).header.shape) == 2
    except InputError:
        return False


def _dicom_series(paths: list[str]) -> list[tuple[str, ...]]:
    """Group DICOM files by series.

    A file that cannot be read stands alone, to fail with its reason. Localizers beside a series are left out.
    """
    series: dict[tuple[str, str], list[str]] = {}
    localizers = []
    for path in paths:
        try:
            dataset = dicom.read_dataset(path, dicom.SORTING_TAGS)
        except InputError:
            series[path, ""] = [path]
            continue
        if dicom.is_localizer(dataset):
            localizers.append((path,))
        elif not dicom.is_other_object(dataset):
            series.setdefault((os.path.dirname(path), dataset.get("SeriesInstanceUID", "")), []).append(path)
    return [tuple(files) for files in series.values()] or list(localizers)
