"""NRRD and MetaImage volumes, and the compressed pixels of DICOM files, through SimpleITK."""

import re
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import Grid, rounded_spacing
from texturekit.image.placing import patient_grid
from texturekit.io.images.failures import check_size
from texturekit.io.images.files import file_head, files_read, unicode_name
from texturekit.io.images.stored import Header, InMemory

_HEADER_BYTES = 2**16
_PLACE_FIELDS = re.compile(rb"^(space origin|space directions|Offset|Position|Origin) *[:=]", re.MULTILINE)
_NO_SINGLE_DATA_FILE = re.compile(rb"LOCAL|LIST|%")  # the data follows the header, or is in a run of files


def open_itk(path: str) -> InMemory:
    head = file_head(path, _HEADER_BYTES)
    is_nrrd = head.startswith(b"NRRD")
    is_detached = path.lower().endswith((".nhdr", ".mhd")) and not _NO_SINGLE_DATA_FILE.search(head)
    if is_detached and len(files_read(path)) == 1:
        raise InputError("the data file that this header names is missing")
    image, values = read_with_itk(path, "NrrdImageIO" if is_nrrd else "MetaImageIO")
    sizes = image.GetSize()  # x, y, z, time
    if any(length > 1 for length in sizes[3:]):
        raise InputError(f"it holds several volumes (shape {sizes}); save one volume to a file")
    axes = 3 if len(sizes) > 2 and sizes[2] > 1 else 2
    shape = sizes[:axes][::-1]
    count = image.GetNumberOfComponentsPerPixel()
    grid = _grid(image, axes) if _PLACE_FIELDS.search(head) else Grid(rounded_spacing(image.GetSpacing()[:axes][::-1]))
    if count > 1 and _segment_names(image):
        raise InputError("its segments overlap, so it has several layers; export one segment as a label map")
    is_rgb = count == 3 and values.dtype == np.uint8
    header = Header(shape, count, "rgb" if is_rgb else "channels", grid=grid, value_names=_segment_names(image))
    return InMemory(header, values.reshape(*shape, count))


def read_with_itk(path: str, reader_name: str) -> tuple[Any, np.ndarray]:
    """SimpleITK's image, and its values."""
    sitk = import_extra("SimpleITK", "medical")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(reader_name)
    with unicode_name(path) as name:
        reader.SetFileName(name)
        try:
            reader.ReadImageInformation()
        except RuntimeError as error:  # ITK's own reason is often the last error of something unrelated
            raise InputError("its header is damaged, or of an unsupported kind") from error
        check_size(reader.GetSize(), reader.GetNumberOfComponents())
        try:
            image = reader.Execute()
        except RuntimeError as error:
            raise InputError("its pixel data is damaged, cut short or compressed in an unsupported way") from error
    return image, sitk.GetArrayFromImage(image)


def _grid(image: Any, axes: int) -> Grid:
    dimension = image.GetDimension()
    used = min(dimension, 3)
    steps = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:used, :used] = steps[:used, :used]
    affine[:used, 3] = image.GetOrigin()[:used]
    return patient_grid(affine[:, [2, 1, 0, 3]], axes)  # ITK counts x, y, z, and we slice, row, column


def _segment_names(image: Any) -> tuple[tuple[int, str], ...]:
    """What 3D Slicer calls each value of a segmentation."""
    notes = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    values = {key.removesuffix("_LabelValue"): text for key, text in notes.items() if key.endswith("_LabelValue")}
    return tuple((int(text), notes.get(f"{segment}_Name", "")) for segment, text in values.items() if text.isdecimal())
