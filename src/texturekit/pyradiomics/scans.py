"""Images and masks as pyradiomics sees them: in the file's own number type, on the grid that ITK finds."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit._core.parallel import job_count
from texturekit.image.grid import Box, Grid
from texturekit.io.images.files import unicode_name
from texturekit.io.images.opening import is_path
from texturekit.io.images.reading import Reading
from texturekit.io.images.volumes import read_with_itk
from texturekit.io.labels.marks import LabelImage, naming_marks, open_marks
from texturekit.io.labels.masks import load_mask
from texturekit.io.rasters import Raster

_VOLUME_READERS = {
    "NiftiImageIO": (".nii", ".nii.gz", ".hdr", ".img", ".img.gz"),
    "NrrdImageIO": (".nrrd", ".nhdr"),
    "MetaImageIO": (".mha", ".mhd"),
}


def simple_itk() -> Any:
    return import_extra("SimpleITK", "medical")


@dataclass(frozen=True)
class Scan:
    """Voxels with axes ([z,] y, x), and their place. As in ITK, `spacing`, `origin` and `direction` count x first."""

    voxels: np.ndarray
    spacing: np.ndarray
    origin: np.ndarray
    direction: np.ndarray

    @classmethod
    def placed_as(cls, header: Any, voxels: np.ndarray) -> "Scan":
        """Give voxels the place of a SimpleITK image or reader."""
        direction = np.reshape(header.GetDirection(), (voxels.ndim, voxels.ndim))
        return cls(voxels, np.array(header.GetSpacing()), np.array(header.GetOrigin()), direction)

    @property
    def size(self) -> np.ndarray:
        return np.array(self.voxels.shape[::-1])

    def holding(self, voxels: np.ndarray) -> "Scan":
        return replace(self, voxels=voxels)

    def point_at(self, index: np.ndarray) -> np.ndarray:
        """Return the place of an (x, y, z) index. ITK does the sums, as their rounding settles ties between voxels."""
        corner = self.holding(np.zeros((1,) * self.voxels.ndim, np.uint8)).to_itk()
        return np.array(corner.TransformContinuousIndexToPhysicalPoint(np.asarray(index, float).tolist()))

    def index_at(self, point: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.direction * self.spacing, point - self.origin)

    def cropped(self, box: Box) -> "Scan":
        return replace(
            self, voxels=self.voxels[box], origin=self.point_at(np.array([span.start for span in box[::-1]]))
        )

    def to_itk(self) -> Any:
        voxels = self.voxels.view(np.uint8) if self.voxels.dtype == bool else self.voxels
        image = simple_itk().GetImageFromArray(voxels, isVector=False)
        image.SetSpacing(self.spacing.tolist())
        image.SetOrigin(self.origin.tolist())
        image.SetDirection(self.direction.ravel().tolist())
        return image

    def filtered(self, itk_filter: Any) -> np.ndarray:
        """Return what a SimpleITK filter makes of the voxels, within the job's share of threads."""
        itk_filter.SetNumberOfThreads(job_count())
        itk_filter.SetNumberOfWorkUnits(job_count())
        return simple_itk().GetArrayFromImage(itk_filter.Execute(self.to_itk()))


def read_scan(item: Any, raster: Raster) -> Scan:
    """Return a raster's voxels. Our reader decodes them, and ITK places those of the formats that it is made for."""
    if raster.channels.kind == "bands":
        raise InputError(f"it has {raster.channels.describe()}, and pyradiomics measures one; choose it with --band")
    voxels = raster.stored_values()
    if raster.channels.kind == "rgb":
        if (voxels != voxels[..., :1]).any():
            raise InputError("it is in colour, and pyradiomics measures one channel; choose it with --band")
        voxels = voxels[..., 0]
    usable_type = {"b1": np.uint8, "f2": np.float32}.get(voxels.dtype.str[1:], voxels.dtype.newbyteorder("="))
    voxels = voxels.astype(usable_type, copy=False)
    if raster.grid.dicom_uids and voxels.dtype.kind == "f" and (voxels == np.rint(voxels)).all():
        voxels = voxels.astype(np.int64)  # ITK keeps Hounsfield units whole, where our reader's rescaling does not
    header = _itk_header(item)
    if header is None or np.prod(header.GetSize()) != voxels.size:
        return _on_our_grid(voxels, raster.grid)
    if header.GetPixelID() == simple_itk().sitkFloat32:  # which is how ITK holds a scaled NIfTI file
        voxels = voxels.astype(np.float32, copy=False)
    return Scan.placed_as(header, voxels.reshape(header.GetSize()[::-1]))


def _reader_name(item: Any) -> str | None:
    name = os.fspath(item).lower() if is_path(item) else ""
    return next((reader for reader, endings in _VOLUME_READERS.items() if name.endswith(endings)), None)


def _itk_header(item: Any) -> Any:
    """Return a reader that has read a medical volume's header; None for other formats, and where ITK refuses it."""
    if _reader_name(item) is None:
        return None
    reader = simple_itk().ImageFileReader()
    reader.SetImageIO(_reader_name(item))
    with unicode_name(os.fspath(item)) as name:
        reader.SetFileName(name)
        try:
            reader.ReadImageInformation()
        except RuntimeError:
            return None
    return reader if reader.GetDimension() <= 3 else None


def _on_our_grid(voxels: np.ndarray, grid: Grid) -> Scan:
    """Like ITK, take a voxel's side as 1 where it is not known."""
    spacing = np.array((grid.spacing or (1.0,) * voxels.ndim)[::-1], float)
    if grid.affine is not None:  # our spacing is rounded, which would move the last digits
        unrounded = np.linalg.norm(np.array(grid.affine)[:3, :3], axis=0)[::-1][: voxels.ndim]
        spacing = unrounded if np.allclose(unrounded, spacing, atol=0) else spacing
    return Scan(voxels, spacing, np.zeros(voxels.ndim), np.eye(voxels.ndim))


def read_mask(item: Any, raster: Raster, scan: Scan, image: Any, value: Any, label: int, channel: int) -> Scan:
    """Return the voxels that have `value`, or else `label`. Outlines have no labels, and are chosen by `value` alone.

    A mask keeps its own grid where ITK reads both it and the `image`, since pyradiomics resamples on the mask's.
    """
    number = label if value is None else value
    header = _itk_header(item) if str(number).isdecimal() and _itk_header(image) else None
    if header is not None and header.GetDimension() == scan.voxels.ndim:
        layers = header.GetNumberOfComponents()
        with naming_marks(item, "mask"):
            if layers == 1:
                numbers = Raster(item, Reading()).stored_values().reshape(header.GetSize()[::-1])
            elif channel < layers:
                numbers = read_with_itk(os.fspath(item), str(_reader_name(item)))[1][..., channel]
            else:
                raise InputError(f"it has no label_channel {channel}: it has {layers}, counted from 0")
            inside = (np.trunc(numbers) if numbers.dtype.kind == "f" else numbers) == int(number)
            if not inside.any():
                raise InputError(f"no voxel of it has the label {number}; set label, or give --mask-value")
        return Scan.placed_as(header, inside)
    if channel:
        raise InputError("label_channel needs a whole number as the label, and NIfTI, NRRD or MetaImage files")
    with naming_marks(item, "mask"):
        has_labels = isinstance(open_marks(item, raster, "mask"), LabelImage)
    return scan.holding(load_mask(item, raster, number if has_labels else value).reshape(scan.voxels.shape))
