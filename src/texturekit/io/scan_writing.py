"""Writing one band as a NIfTI or NRRD file in a medical scan's geometry, a few slices at a time."""

import gzip
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import Gridded
from texturekit.io.atomic import SOFTWARE, PathLike, replacing

SCAN_OUTPUT_ENDINGS = (".nii", ".nii.gz", ".nrrd")

_NRRD_START = f"NRRD0004\n# {SOFTWARE}\n"
_NIFTI_DESCRIPTION = 148  # where that field starts in the header, in bytes
_NIFTI_DATA = 352  # where the voxels start: after the header, and four zeros that say it has no extensions
_XYZ = [2, 1, 0, 3]  # both formats count x, y, z, and our affines count slice, row, column


@contextmanager
def scan_writer(
    path: PathLike, like: Gridded, dtype: type, legend: Sequence[str] = ()
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield `write(first_slice, bands)`, which takes the slices in order. The ending of `path` picks the format."""
    if like.grid.space != "patient":
        raise InputError(f"cannot write {path}: the image is not a medical scan with a place; end the name in .tif")
    name = os.fspath(path).lower()
    is_nrrd = name.endswith(".nrrd")
    stored_type = np.dtype(dtype).newbyteorder("<")
    with replacing(path) as draft, open(draft, "wb") as file:
        if is_nrrd:
            file.write(_nrrd_header(like, stored_type, legend))
        with nullcontext(file) if name.endswith(".nii") else gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
            if not is_nrrd:
                stream.write(_nifti_header(like, stored_type))

            def write(first_slice: int, bands: np.ndarray) -> None:
                (values,) = bands
                stream.write(np.ascontiguousarray(values, stored_type).data)

            yield write


def is_our_scan(path: PathLike) -> bool:
    """Tell whether `scan_writer` wrote a file."""
    opener: Any = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    with suppress(Exception), opener(path, "rb") as file:
        head: bytes = file.read(_NIFTI_DATA)
        return head.startswith(_NRRD_START.encode()) or head.startswith(SOFTWARE.encode(), _NIFTI_DESCRIPTION)
    return False


def _xyz_shape(like: Gridded) -> tuple[int, ...]:
    return (*like.shape[::-1], 1)[:3]


def _nifti_header(like: Gridded, dtype: np.dtype) -> bytes:
    grid = like.grid
    to_right_and_front = np.diag([-1, -1, 1, 1])
    header = import_extra("nibabel", "medical").Nifti1Header(endianness="<")
    header.set_data_shape(_xyz_shape(like))
    header.set_data_dtype(dtype)
    header.set_data_offset(_NIFTI_DATA)
    header.set_xyzt_units("mm")
    header.set_sform(to_right_and_front @ np.array(grid.affine)[:, _XYZ], "aligned" if grid.registered else "scanner")
    header.set_qform(to_right_and_front @ np.array(grid.itk_affine or grid.affine)[:, _XYZ], "scanner")
    header["descrip"] = SOFTWARE
    return bytes(header.binaryblock).ljust(_NIFTI_DATA, b"\0")


def _nrrd_header(like: Gridded, dtype: np.dtype, legend: Sequence[str]) -> bytes:
    """Return the header, with the classes' names as 3D Slicer keeps those of segments."""
    *steps, origin = ("({},{},{})".format(*column) for column in np.array(like.grid.affine)[:3, _XYZ].T.tolist())
    lines = [
        f"type: {'float' if dtype.name == 'float32' else dtype.name}",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, _xyz_shape(like)))}",
        f"space directions: {' '.join(steps)}",
        f"space origin: {origin}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
    ]
    entries = (re.fullmatch(r"(\d+): (.+)", " ".join(line.splitlines())) for line in legend)
    for number, entry in enumerate(filter(None, entries)):
        name = entry[2].replace("\\", "\\\\")
        lines += [f"Segment{number}_LabelValue:={entry[1]}", f"Segment{number}_Name:={name}"]
    return (_NRRD_START + "\n".join(lines) + "\n\n").encode(errors="replace")
