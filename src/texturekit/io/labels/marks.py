"""Open whatever marks parts of an image, and lay a label image's numbers on that image's grid."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Gridded, has_own_place, pixel_mapping, source_box, take_mapped, whole_box
from texturekit.image.image import channels_equal, check_numbers, check_same_shape
from texturekit.image.tiling import strips
from texturekit.io.images.bitmaps import SIGNATURES, is_pillow_image, read_header
from texturekit.io.images.data_arrays import is_data_array
from texturekit.io.images.failures import decoding, naming
from texturekit.io.images.files import POLYGON_ENDINGS, file_head, has_dicom_signature, holds_dicom
from texturekit.io.images.opening import as_array, is_path, is_slices, open_image
from texturekit.io.images.reading import Reading
from texturekit.io.images.stored import Pixels, StoredImage, either
from texturekit.io.labels.drawing import Drawing
from texturekit.io.labels.segments import has_slicer_layers, open_slicer_layers

BoxReader = Callable[[Box], np.ndarray]
NO_OVERLAP = "it and the image do not overlap: their headers put them in different places"
_SCALING_ERROR = 0.02  # how far labels up to 10 can be from whole, once a header has scaled them to fit 8 bits


class LabelImage:
    """A mask, or an image of regions or painted classes. Transparent, nodata and NaN pixels hold 0."""

    def __init__(self, stored: StoredImage) -> None:
        self._stored = stored
        self.header = stored.header
        self._bands = [band for band in range(self.header.band_count) if band != self.header.alpha]
        if len(self._bands) not in (1, 3):
            raise InputError(f"it has {len(self._bands)} bands, where a mask or label image has one, or is RGB")

    @property
    def is_rgb(self) -> bool:
        return len(self._bands) == 3

    @cached_property
    def in_colour(self) -> bool:
        """Whether its numbers are colours, as 0xRRGGBB. Three equal channels are grey."""
        if not self.is_rgb:
            return False
        for strip in strips(self.header.shape):
            values, hidden = self._samples(strip.box)
            if not channels_equal(values, None if hidden is None else ~hidden):
                return True
        return False

    def numbers(self, box: Box) -> np.ndarray:
        """Return the numbers in a box of its own grid."""
        numbers, hidden = self._stored_numbers(box)
        if hidden is None or not hidden.any():
            return numbers
        return np.where(hidden, np.zeros((), numbers.dtype), numbers)

    def among(self, wanted: Sequence[float], box: Box) -> np.ndarray:
        """Return which pixels in a box hold one of some numbers. Nodata stored as something else does not hold 0."""
        numbers, hidden = self._stored_numbers(box)
        inside = reduce(np.logical_or, (numbers == number for number in wanted))
        return inside if hidden is None else inside & (~hidden | (numbers == 0))

    def all_numbers(self) -> Iterator[np.ndarray]:
        """Return its numbers, a strip at a time."""
        return (self.numbers(strip.box) for strip in strips(self.header.shape))

    def laid_on(self, image: Gridded, role: str, read: BoxReader | None = None) -> BoxReader:
        """Return its numbers under any box of the image, or what `read` makes of them.

        Where it does not reach, they are 0.
        """
        read = read or self.numbers
        own = self.header.grid
        shape = self.header.shape
        if not (has_own_place(own) and own.space == image.grid.space):
            check_same_shape(role, shape, image.shape)
            return read
        if own.affine == image.grid.affine and own.crs == image.grid.crs and shape == image.shape:
            return read
        if own.space == "map":
            from texturekit.io.labels import projection

            if projection.differ(own.crs, image.grid.crs):
                if projection.source_box(image.grid, whole_box(image.shape), own, shape) is None:
                    raise InputError(NO_OVERLAP)
                return partial(projection.take_reprojected, read, own, shape, image.grid)
        mapping = pixel_mapping(image.grid, own)
        if source_box(mapping, whole_box(image.shape), shape) is None:
            raise InputError(NO_OVERLAP)
        return partial(take_mapped, read, shape, mapping)

    @cached_property
    def _is_nearly_whole(self) -> bool:
        """Whether its numbers are whole but for rounding, as where a NIfTI header scales 1 to 1.00002."""
        has_label = False
        for strip in strips(self.header.shape):
            numbers, hidden = self._unrounded_numbers(strip.box)
            numbers = numbers if hidden is None else numbers[~hidden]
            whole = np.rint(numbers)
            if not np.allclose(numbers, whole, rtol=0, atol=_SCALING_ERROR):
                return False
            has_label = has_label or bool(whole.any())  # or else it is a faint mask, such as one divided by 255
        return has_label

    def _stored_numbers(self, box: Box) -> Pixels:
        numbers, hidden = self._unrounded_numbers(box)
        if numbers.dtype.kind == "f":
            whole = np.rint(numbers)
            if np.any(whole != numbers, where=hidden is None or ~hidden) and self._is_nearly_whole:
                numbers = whole
        return Pixels(numbers, hidden)

    def _unrounded_numbers(self, box: Box) -> Pixels:
        values, hidden = self._samples(box)
        if self.header.lossy:
            numbers = values.max(axis=-1)  # its colours are blurred, so only their brightness tells
        elif self.in_colour:
            numbers = _packed(values)
        else:
            numbers = values[..., 0]
        if numbers.dtype.kind == "f":
            hidden = either(hidden, np.isnan(numbers))
        return Pixels(numbers, hidden)

    def _samples(self, box: Box) -> Pixels:
        window = self._stored.window(box)
        values, hidden = window.read(self._bands)
        check_numbers(values)
        if self.header.alpha is not None:
            hidden = either(hidden, window.read([self.header.alpha]).values[..., 0] == 0)
        return Pixels(values, hidden)


def _packed(colours: np.ndarray) -> np.ndarray:
    """Pack colours as 0xRRGGBB.

    Deeper colours are first brought to 8 bits, rounding up so that only black becomes 0.
    """
    if colours.dtype != np.uint8:
        white = 65535 if colours.dtype == np.uint16 else 1 if colours.dtype.kind in "fb" else 255
        colours = np.ceil(np.nan_to_num(colours) * 255.0 / white).clip(0, 255).astype(np.uint8)
    packed = colours[..., 0].astype(np.uint32)
    for channel in (1, 2):
        packed <<= 8
        packed |= colours[..., channel]
    return packed


def open_marks(item: Any, image: Gridded, role: str) -> LabelImage | Drawing:
    """Open a path, a tuple of slices' paths, a Pillow image, an array or a GeoDataFrame.

    `role` is what messages call it.
    """
    if is_path(item):
        path = os.fspath(item)
        if path.lower().endswith(POLYGON_ENDINGS):
            from texturekit.io.labels.polygons import Polygons

            return Polygons(path)
        if has_slicer_layers(path):
            return open_slicer_layers(path, image)
        if drawing := _dicom_drawing(path):
            return drawing
    elif is_geodataframe(item):
        from texturekit.io.labels.polygons import Polygons

        return Polygons(item)
    elif not (is_slices(item) or is_pillow_image(item) or is_data_array(item)):
        item = as_array(item)
        if item.dtype.kind not in "biuf":
            raise InputError(f"a {role} must be an array of numbers or booleans, not of {item.dtype}")
        if item.shape not in [(*image.shape, bands) for bands in (1, 3, 4)]:
            check_same_shape(role, item.shape, image.shape)
    return LabelImage(open_image(item, Reading(volume=len(image.shape) == 3), as_numbers=True))


def palette_of(item: Any) -> dict[int, str]:
    """Return the colour of each number in an indexed PNG, GIF or BMP file, as in "#ff0000". Others have none.

    Paint programs number the colours anew in each such file.
    """
    may_be_indexed = is_path(item) and os.fspath(item).lower().endswith((".png", ".gif", ".bmp"))
    data = Path(item).read_bytes() if may_be_indexed else b""
    signature = SIGNATURES.match(data)
    if signature is None:
        return {}
    image = read_header(data, str(signature.lastgroup))
    with decoding():
        values = image.getpalette() if image.mode == "P" else []
    return {number: "#" + bytes(values[3 * number : 3 * number + 3]).hex() for number in range(len(values) // 3)}


def is_geodataframe(item: Any) -> bool:
    """Return whether an object is a table of shapes, without importing GeoPandas."""
    return hasattr(item, "geometry") and hasattr(item, "crs")


def _dicom_drawing(path: str) -> Drawing | None:
    """Open a structure set or a segmentation. Archives such as TCIA put each alone in a folder, which serves too."""
    if os.path.isdir(path):
        files = [file for name in os.listdir(path) if holds_dicom(file := os.path.join(path, name))]
        if len(files) != 1:
            return None
        path = files[0]
    if not (os.path.isfile(path) and (holds_dicom(path) or has_dicom_signature(file_head(path)))):
        return None
    from texturekit.io.images.dicom import read_dataset
    from texturekit.io.labels.dicom_seg import open_segmentation
    from texturekit.io.labels.rtstruct import StructureSet

    dataset = read_dataset(path)
    with decoding():
        modality = dataset.get("Modality")
    if modality == "RTSTRUCT" or "ROIContourSequence" in dataset:
        return StructureSet(dataset)
    if "SegmentSequence" in dataset or (modality == "SEG" and "PixelData" not in dataset):
        return open_segmentation(dataset)
    return None


def naming_marks(item: Any, role: str) -> AbstractContextManager[None]:
    """Make errors name the file, since the caller names only the image."""
    return naming(f"the {role} {os.fspath(item)}" if is_path(item) else None)


def check_exact(labels: LabelImage) -> None:
    if labels.header.lossy:
        raise InputError(
            f"it is a {labels.header.lossy} image, whose compression has changed its numbers; "
            "save the original as PNG or as a lossless TIFF"
        )
