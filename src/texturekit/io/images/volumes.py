"""Medical volumes in their physical units: NIfTI and Analyze through nibabel, NRRD and MetaImage through SimpleITK.

ITK is not used for NIfTI. It turns NaN into 0, fills a cut file with zeros, takes the voxels of x.nii when asked for
x.nii.gz, and refuses NIfTI-2 and sheared grids.
"""

import locale
import math
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import UNKNOWN_GRID, Grid, patient_grid, rounded_spacing
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.files import file_bytes, file_head, files_read, unicode_name
from texturekit.io.images.raw import RawBox
from texturekit.io.images.stored import ImageHeader, InMemory, StoredImage, is_large_volume

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron, by NIfTI's codes for them
_UNIT_BITS = 0b111
_SCANNER_CODE = 1  # of a NIfTI transform; larger codes are for registered coordinates
_LEAST_SHEAR = 1e-4  # as a share of a voxel's volume; rounded directions change it by less
_LOCALE_LOCK = threading.Lock()

_HEADER_BYTES = 2**16  # ample for a text header
_PLACE_FIELDS = ("space origin", "space directions", "offset", "position", "origin", "transformmatrix")
_SIZE_FIELDS = ("spacings", "elementspacing", "elementsize")
_UNIT_FIELDS = ("space units", "units", "distanceunits")
_MILLIMETRES_BY_NAME = {
    **dict.fromkeys(("mm", "millimeter", "millimetre", "pixel", "?"), 1.0),
    **dict.fromkeys(("um", "µm", "μm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
}
_NO_SINGLE_DATA_FILE = re.compile(rb"LOCAL|LIST|%")  # the data follows the header, or is in a run of files


def is_analyze_header(head: bytes) -> bool:
    """Return whether a header is Analyze's or NIfTI's.

    It starts with its own length, in either byte order: 348, or 540 in NIfTI-2. It may also be gzipped.
    """
    lengths = {int.from_bytes(head[:4], "little"), int.from_bytes(head[:4], "big")}
    return bool(lengths & {348, 540}) or head.startswith(b"\x1f\x8b")


def open_nifti(path: str, stored_values: bool = False) -> StoredImage:
    """Open a NIfTI or Analyze file. `stored_values` is the rule in `ChannelRules`."""
    nibabel = import_extra("nibabel", "medical")
    with decoding():
        image = nibabel.load(path, mmap=False)
    if isinstance(image, nibabel.Cifti2Image):
        raise InputError("it is a CIFTI file, which holds values on a brain's surface, not an image")
    if any(length > 1 for length in image.shape[3:]):
        raise InputError(f"it holds several volumes (shape {image.shape}); save one volume to a file")
    shape = (*image.shape, 1, 1)[2::-1]  # from x, y, z to slice, row, column
    if shape[0] == 1:
        shape = shape[1:]
    grid = _nifti_grid(image, len(shape))
    if not stored_values:
        grid = with_true_volume(grid)
    header = ImageHeader(shape, grid=grid)
    proxy = image.dataobj
    if is_large_volume(header) and _is_stored_plainly(proxy):
        with decoding():
            mapped = np.memmap(proxy.file_like, proxy.dtype, "r", proxy.offset, (*shape, 1))
        return RawBox.of(header, mapped, mapped)
    check_size(image.shape)
    with decoding():
        voxels = _voxels(image, nibabel).T.reshape(shape)
    if voxels.dtype.names:
        names = voxels.dtype.names[:3] if stored_values else voxels.dtype.names
        header = ImageHeader(voxels.shape, len(names), "rgb", alpha=3 if len(names) == 4 else None, grid=grid)
        return InMemory(header, np.stack([voxels[name] for name in names], axis=-1))
    return InMemory(header, voxels[..., None])


def _is_stored_plainly(proxy: Any) -> bool:
    """Return whether a NIfTI file holds its voxels as real numbers, neither compressed nor scaled."""
    is_unscaled = (proxy.slope, proxy.inter) == (1, 0)
    return is_unscaled and proxy.dtype.kind in "iuf" and proxy.file_like.lower().endswith((".nii", ".img"))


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
        affine = _from_nifti(image.affine, unit)
        if np.isfinite(affine).all():
            return replace(
                patient_grid(affine, axes),
                itk_affine=_differing_qform(image, unit),
                registered=int(header["sform_code"]) > _SCANNER_CODE,
            )
    sizes = [unit * float(size) for size in header.get_zooms()[:axes]]
    return Grid(rounded_spacing(sizes[::-1])) if len(sizes) == axes and min(sizes) > 0 else UNKNOWN_GRID


def _from_nifti(affine: np.ndarray, unit: float) -> np.ndarray:
    """Return an affine in our form. NIfTI's x and y run to the patient's right and front, and ours the other way."""
    return np.diag([-unit, -unit, unit, 1]) @ affine[:, [2, 1, 0, 3]]


def _differing_qform(image: Any, unit: float) -> tuple[tuple[float, ...], ...] | None:
    try:
        qform, _ = image.get_qform(coded=True)
    except ValueError:  # its quaternion is no rotation, so no program can have used it
        return None
    if qform is None or not np.isfinite(qform).all() or np.allclose(qform, image.affine, atol=1e-5):
        return None
    return patient_grid(_from_nifti(qform, unit), 3).affine


def with_true_volume(grid: Grid) -> Grid:
    """Return a grid whose spacings multiply to the volume of a voxel.

    Under a tilted gantry, the step from slice to slice is longer than the distance between their planes.
    """
    if grid.affine is None or grid.spacing is None or len(grid.spacing) < 3:
        return grid
    volume = abs(np.linalg.det(np.array(grid.affine)[:3, :3]))
    if not 0 < volume < (1 - _LEAST_SHEAR) * math.prod(grid.spacing):
        return grid
    in_plane = grid.spacing[1:]
    return replace(grid, spacing=rounded_spacing([volume / math.prod(in_plane), *in_plane]))


def open_itk(path: str, stored_values: bool = False) -> InMemory:
    """Open a NRRD or MetaImage file. `stored_values` is the rule in `ChannelRules`."""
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
    fields = header_fields(head)
    grid = itk_grid(image, axes, fields, stored_values)
    if count > 1 and _segment_names(image):
        raise InputError("its segments overlap, so it has several layers; export one segment as a label map")
    is_rgb = count == 3 and values.dtype == np.uint8
    alpha = None
    if not stored_values:
        kinds = fields.get("kinds", "").split()
        if "time" in kinds and len(sizes) == axes:
            raise InputError("one of its axes is time, by its kinds field; save one time point to a file")
        alpha = 3 if "rgba-color" in kinds else None
        is_rgb = bool({"rgb-color", "rgba-color"} & {*kinds}) or (is_rgb and not {"hsv-color", "xyz-color"} & {*kinds})
        with decoding():
            slope = np.float64(fields.get("elementtointensityfunctionslope", 1))
            offset = np.float64(fields.get("elementtointensityfunctionoffset", 0))
        if (slope, offset) != (1, 0):
            values = values * slope + offset
    header = ImageHeader(
        shape, count, "rgb" if is_rgb else "channels", alpha=alpha, grid=grid, value_names=_segment_names(image)
    )
    return InMemory(header, values.reshape(*shape, count))


def header_fields(head: bytes) -> dict[str, str]:
    """Return the fields of a NRRD or MetaImage header, in lower case. ITK passes on only some of them."""
    is_nrrd = head.startswith(b"NRRD")
    text = re.split(rb"\n\r?\n" if is_nrrd else rb"\nElementDataFile", head, maxsplit=1)[0]
    lines = (line.partition(": " if is_nrrd else "=") for line in text.decode(errors="replace").lower().splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def read_with_itk(path: str, reader_name: str) -> tuple[Any, np.ndarray]:
    """Return SimpleITK's image, and its values."""
    sitk = import_extra("SimpleITK", "medical")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(reader_name)
    with unicode_name(path) as name, _utf8_file_names(name):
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


@contextmanager
def _utf8_file_names(name: str) -> Iterator[None]:
    """Let ITK open a name such as Müller on Windows.

    It hands UTF-8 to the C library, which reads the name in the locale's code page.
    """
    if sys.platform != "win32" or name.isascii():
        yield
        return
    with _LOCALE_LOCK:  # all threads share the locale
        before = locale.setlocale(locale.LC_CTYPE)
        locale.setlocale(locale.LC_CTYPE, ".UTF8")
        try:
            yield
        finally:
            locale.setlocale(locale.LC_CTYPE, before)


def itk_grid(image: Any, axes: int, fields: dict[str, str], stored_values: bool) -> Grid:
    """Return the grid in millimetres. ITK gives the header's numbers in any unit, and a size of 1 if it has none."""
    unit = _millimetres(fields)
    if unit is None and not stored_values:
        raise InputError("its header gives lengths in several units, or in an unknown one; save it in millimetres")
    unit = unit or 1
    sizes = [size * (1 if stored_values else unit) for size in image.GetSpacing()[:axes][::-1]]
    if not any(name in fields for name in _PLACE_FIELDS):
        has_sizes = any(name in fields for name in _SIZE_FIELDS)
        return Grid(rounded_spacing(sizes)) if has_sizes or stored_values else UNKNOWN_GRID
    affine = _itk_affine(image)
    as_written = patient_grid(affine, axes)
    grid = as_written
    if unit != 1:
        grid = replace(patient_grid(np.diag([unit, unit, unit, 1]) @ affine, axes), itk_affine=as_written.affine)
    return replace(grid, spacing=as_written.spacing) if stored_values else with_true_volume(grid)


def _millimetres(fields: dict[str, str]) -> float | None:
    """Return the millimetres in a header's unit of length. None stands for an unknown unit, or several."""
    names = next((fields[name] for name in _UNIT_FIELDS if name in fields), "").replace('"', " ").split()[:3]
    units = {_MILLIMETRES_BY_NAME.get(name.removesuffix("s")) for name in names} or {1.0}
    return units.pop() if len(units) == 1 else None


def _itk_affine(image: Any) -> np.ndarray:
    dimension = image.GetDimension()
    used = min(dimension, 3)
    steps = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:used, :used] = steps[:used, :used]
    affine[:used, 3] = image.GetOrigin()[:used]
    return affine[:, [2, 1, 0, 3]]  # ITK counts x, y, z, and we slice, row, column


def _segment_names(image: Any) -> tuple[tuple[int, str], ...]:
    """Return what 3D Slicer calls each value of a segmentation."""
    notes = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys() if key.startswith("Segment")}
    values = {key.removesuffix("_LabelValue"): text for key, text in notes.items() if key.endswith("_LabelValue")}
    return tuple((int(text), notes.get(f"{segment}_Name", "")) for segment, text in values.items() if text.isdecimal())
