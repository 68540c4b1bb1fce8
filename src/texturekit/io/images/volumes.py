"""Medical volumes in their physical units: NIfTI and Analyze through nibabel, NRRD and MetaImage through SimpleITK.

ITK is not used for NIfTI. It turns NaN into 0, fills a cut file with zeros, takes the voxels of x.nii when asked for
x.nii.gz, and refuses NIfTI-2 and sheared grids.
"""

import math
import re
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import UNKNOWN_GRID, Grid, patient_grid, rounded_spacing
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.files import file_bytes, file_head, files_read, unicode_name
from texturekit.io.images.stored import ImageHeader, InMemory

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron, by NIfTI's codes for them
_UNIT_BITS = 0b111

_HEADER_BYTES = 2**16  # ample for a text header
_PLACE_FIELDS = re.compile(rb"^(space origin|space directions|Offset|Position|Origin) *[:=]", re.MULTILINE)
_NO_SINGLE_DATA_FILE = re.compile(rb"LOCAL|LIST|%")  # the data follows the header, or is in a run of files


def is_analyze_header(head: bytes) -> bool:
    """Return whether a header is Analyze's or NIfTI's.

    It starts with its own length, in either byte order: 348, or 540 in NIfTI-2. It may also be gzipped.
    """
    lengths = {int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")}
    return bool(lengths & {348, 540}) or head.startswith(b"\x1f\x8b")


def open_nifti(path: str) -> InMemory:
    nibabel = import_extra("nibabel", "medical")
    with decoding():
        image = nibabel.load(path, mmap=False)
    check_size(image.shape)
    if any(length > 1 for length in image.shape[3:]):
        raise InputError(f"it holds several volumes (shape {image.shape}); save one volume to a file")
    with decoding():
        voxels = _voxels(image, nibabel)
    voxels = voxels.reshape((*image.shape, 1, 1)[:3]).T  # from x, y, z to slice, row, column
    if len(voxels) == 1:
        voxels = voxels[0]
    grid = _nifti_grid(image, voxels.ndim)
    if voxels.dtype.names:
        colours = np.stack([voxels[name] for name in voxels.dtype.names[:3]], axis=-1)
        return InMemory(ImageHeader(voxels.shape, 3, "rgb", grid=grid), colours)
    return InMemory(ImageHeader(voxels.shape, grid=grid), voxels[..., None])


def _voxels(image: Any, nibabel: Any) -> np.ndarray:
    """Read the voxels, with their scaling applied.

    Unzipping is most of the time, and libdeflate does it in a third of zlib's. It takes only one-part files.
    """
    import imagecodecs

    proxy = image.dataobj
    size = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
    if not proxy.file_like.lower().endswith(".gz"):
        return np.asarray(proxy)
    zipped = file_bytes(proxy.file_like)
    if int.from_bytes(zipped[-4:], "little") != size:  # the last part's length, once unzipped
        return np.asarray(proxy)
    unzipped = np.empty(size, np.uint8)
    imagecodecs.gzip_decode(zipped, out=unzipped.data)
    stored = unzipped[proxy.offset :].view(proxy.dtype).reshape(proxy.shape, order="F")
    return nibabel.volumeutils.apply_read_scaling(stored, np.float64(proxy.slope), np.float64(proxy.inter))


def _nifti_grid(image: Any, axes: int) -> Grid:
    header = image.header
    unit = _MILLIMETRES.get(int(header.get("xyzt_units", 0)) & _UNIT_BITS, 1.0)
    if header.get("sform_code", 0) or header.get("qform_code", 0):
        # NIfTI's x and y run to the patient's right and front, and ours to the left and back.
        affine = np.diag([-unit, -unit, unit, 1]) @ image.affine[:, [2, 1, 0, 3]]
        if np.isfinite(affine).all():
            return patient_grid(affine, axes)
    sizes = [unit * float(size) for size in header.get_zooms()[:axes]]
    return Grid(rounded_spacing(sizes[::-1])) if len(sizes) == axes and min(sizes) > 0 else UNKNOWN_GRID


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
    grid = (
        _itk_grid(image, axes) if _PLACE_FIELDS.search(head) else Grid(rounded_spacing(image.GetSpacing()[:axes][::-1]))
    )
    if count > 1 and _segment_names(image):
        raise InputError("its segments overlap, so it has several layers; export one segment as a label map")
    is_rgb = count == 3 and values.dtype == np.uint8
    header = ImageHeader(shape, count, "rgb" if is_rgb else "channels", grid=grid, value_names=_segment_names(image))
    return InMemory(header, values.reshape(*shape, count))


def read_with_itk(path: str, reader_name: str) -> tuple[Any, np.ndarray]:
    """Return SimpleITK's image, and its values."""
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


def _itk_grid(image: Any, axes: int) -> Grid:
    dimension = image.GetDimension()
    used = min(dimension, 3)
    steps = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:used, :used] = steps[:used, :used]
    affine[:used, 3] = image.GetOrigin()[:used]
    return patient_grid(affine[:, [2, 1, 0, 3]], axes)  # ITK counts x, y, z, and we slice, row, column


def _segment_names(image: Any) -> tuple[tuple[int, str], ...]:
    """Return what 3D Slicer calls each value of a segmentation."""
    notes = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    values = {key.removesuffix("_LabelValue"): text for key, text in notes.items() if key.endswith("_LabelValue")}
    return tuple((int(text), notes.get(f"{segment}_Name", "")) for segment, text in values.items() if text.isdecimal())
