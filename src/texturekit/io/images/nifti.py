"""NIfTI and Analyze volumes, in their physical units.

nibabel reads them. ITK turns NaN into 0, fills a cut file with zeros, takes the voxels of x.nii when asked for
x.nii.gz, and refuses NIfTI-2 and sheared grids.
"""

import math
from typing import Any

import imagecodecs
import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import UNKNOWN_GRID, Grid, rounded_spacing
from texturekit.image.placing import patient_grid
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.files import file_bytes
from texturekit.io.images.stored import Header, InMemory

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron, by NIfTI's codes for them
_UNIT_BITS = 0b111


def is_analyze_header(head: bytes) -> bool:
    """It starts with its own length, in either byte order: 348, or 540 in NIfTI-2. It may also be gzipped."""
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
    grid = _grid(image, voxels.ndim)
    if voxels.dtype.names:
        colours = np.stack([voxels[name] for name in voxels.dtype.names[:3]], axis=-1)
        return InMemory(Header(voxels.shape, 3, "rgb", grid=grid), colours)
    return InMemory(Header(voxels.shape, grid=grid), voxels[..., None])


def _voxels(image: Any, nibabel: Any) -> np.ndarray:
    """Unzipping is most of the time, and libdeflate does it in a third of zlib's. It takes only one-part files."""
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


def _grid(image: Any, axes: int) -> Grid:
    header = image.header
    unit = _MILLIMETRES.get(int(header.get("xyzt_units", 0)) & _UNIT_BITS, 1.0)
    if header.get("sform_code", 0) or header.get("qform_code", 0):
        # NIfTI's x and y run to the patient's right and front, and ours to the left and back.
        affine = np.diag([-unit, -unit, unit, 1]) @ image.affine[:, [2, 1, 0, 3]]
        if np.isfinite(affine).all():
            return patient_grid(affine, axes)
    sizes = [unit * float(size) for size in header.get_zooms()[:axes]]
    return Grid(rounded_spacing(sizes[::-1])) if len(sizes) == axes and min(sizes) > 0 else UNKNOWN_GRID
