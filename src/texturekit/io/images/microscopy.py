"""Zeiss CZI files, through pylibCZIrw, and Nikon ND2 files, through nd2."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import Box, Grid, box_shape, whole_box
from texturekit.io.images.acquisition import Acquisition
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.files import ND2_SIGNATURE, unicode_name
from texturekit.io.images.stored import ImageHeader, InMemory, Pixels, StoredImage, either, stacked, take_bands

_MICROMETRES_IN_A_METRE = 1e6
_CZI_AXES = {
    "S": "scenes",
    "T": "time points",
    "R": "rotations",
    "I": "illuminations",
    "H": "phases",
    "V": "views",
    "B": "acquisition blocks",
}
_ND2_AXES = {"T": "time points", "P": "positions", "U": "steps of a custom loop"}
_ND2_END = b"ND2 CHUNK MAP SIGNATURE 0000001!"  # only the index's place, in 8 bytes, follows it
_BLACK = (0, 0, 0)
_WHITE = (1, 1, 1)


def check_one_image(counts: Mapping[str, int]) -> None:
    """Refuse a file that holds several images. `counts` gives the length of each axis beyond space and channels."""
    several = [f"{count} {things}" for things, count in counts.items() if count > 1]
    if several:
        raise InputError(f"it holds {' and '.join(several)}; save each as its own file, as Bio-Formats' bfconvert does")


def micrometre_grid(sizes: Sequence[float]) -> Grid:
    """Return the grid for pixel sizes in µm, of which 0 is not known."""
    return Acquisition(sizes=tuple(sizes), unit="µm").grid(len(sizes))


def _header(shape: tuple[int, ...], names: Sequence[str], is_colour: bool, sizes: Sequence[float]) -> ImageHeader:
    """Return the header of a stack with a name, perhaps empty, for each channel. A stack of one slice is flat."""
    shape = shape[1:] if shape[0] == 1 else shape
    grid = micrometre_grid(sizes[-len(shape) :])
    if not is_colour:
        return ImageHeader(shape, len(names), "channels", tuple(names), grid=grid)
    if len(names) > 1:
        raise InputError(f"it holds {len(names)} channels from a colour camera; save each as its own file")
    return ImageHeader(shape, 3, "rgb", grid=grid)


def open_nd2(path: str) -> InMemory:
    """Open an ND2 file, whose `path` is absolute."""
    nd2 = import_extra("nd2", "microscopy")
    _check_nd2_is_complete(path)
    with decoding(), nd2.ND2File(path, validate_frames=True) as file:
        if file.is_legacy:
            raise InputError("it is an ND2 of the old JPEG 2000 kind; convert it with Bio-Formats' bfconvert")
        lengths = file.sizes
        check_one_image({things: lengths.get(axis, 1) for axis, things in _ND2_AXES.items()})
        shape = tuple(lengths.get(axis, 1) for axis in "ZYX")
        if file.attributes.sequenceCount < shape[0]:  # the library would fill the rest with black
            raise InputError(f"it holds only {file.attributes.sequenceCount} of its {shape[0]} slices")
        channels = file.metadata.channels
        volume = channels[0].volume
        sizes = np.where(volume.axesCalibrated, volume.axesCalibration, 0)[::-1].tolist()
        header = _header(shape, [channel.channel.name for channel in channels], file.is_rgb, sizes)
        check_size(header.shape, header.band_count)
        order = [list(lengths).index(axis) for axis in "ZYXCS" if axis in lengths]
        values = file.asarray().transpose(order).reshape(*header.shape, header.band_count)
    return InMemory(header, values[..., ::-1] if header.colours == "rgb" else values)  # stored as blue, green, red


def _check_nd2_is_complete(path: str) -> None:
    """Refuse a file that lacks the index at its end. The old JPEG 2000 kind starts and ends in another way."""
    with open(path, "rb") as file:
        is_modern = file.read(len(ND2_SIGNATURE)) == ND2_SIGNATURE
        file.seek(max(os.path.getsize(path) - len(_ND2_END) - 8, 0))
        if is_modern and not file.read().startswith(_ND2_END):
            raise InputError("it is cut short or damaged: the index at its end is missing")


@contextmanager
def _opened_czi(path: str) -> Iterator[Any]:
    czi = import_extra("pylibCZIrw.czi", "microscopy")
    options = czi.ReaderOptions(enable_mask_awareness=True)
    with unicode_name(path) as name, decoding(), czi.open_czi(name, reader_options=options) as file:
        yield file


def open_czi(path: str) -> StoredImage:
    """Open a CZI file, whose `path` is absolute. A mosaic's tiles are laid where the file puts them."""
    indices: dict[str, set[int]] = {}  # an axis need not start at 0
    pixel_types = set()

    def note_tile(_number: int, tile: Any) -> bool:
        pixel_types.add(tile.pixelType.name)
        for axis, index in tile.coordinate.to_dict().items():
            indices.setdefault(axis, set()).add(index)
        return True  # go on to the next

    with _opened_czi(path) as file:
        file.enumerate_subblocks_subset(note_tile, only_layer0=True)
        left, top, width, height = file.total_bounding_rectangle_no_pyramid
        metadata = ElementTree.fromstring(file.raw_metadata)
        metres = [metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "ZYX"]
        sizes = [float(size or 0) * _MICROMETRES_IN_A_METRE for size in metres]
    if not pixel_types:
        raise InputError("it holds no image at full resolution")
    check_one_image({things: len(indices.get(axis, ())) for axis, things in _CZI_AXES.items()})
    if len(pixel_types) > 1:
        raise InputError(f"its channels differ in type ({', '.join(sorted(pixel_types))}); save each as its own file")
    slices = range(min(indices.get("Z", [0])), max(indices.get("Z", [0])) + 1)
    channels = sorted(indices.get("C", [0]))
    described = metadata.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
    names = {number: channel.get("Name", "") for number, channel in enumerate(described)}
    pixel_type = pixel_types.pop()
    is_colour = pixel_type.startswith("Bgr")
    header = _header((len(slices), height, width), [names.get(number, "") for number in channels], is_colour, sizes)
    return _CziBox(header, path, whole_box(header.shape), (left, top), slices, channels, pixel_type)


class _CziBox(NamedTuple):
    """A box of a CZI file. `corner` is the x and y of the image's first pixel, in the file's own coordinates."""

    header: ImageHeader
    path: str
    box: Box
    corner: tuple[int, int]
    slices: range
    channels: list[int]
    pixel_type: str

    def read(self, bands: Sequence[int]) -> Pixels:
        check_size(box_shape(self.box), len(bands))
        with _opened_czi(self.path) as file:
            if len(self.box) == 2:
                return self._slice(file, self.slices[0], bands)
            return stacked([self._slice(file, number, bands) for number in self.slices[self.box[0]]])

    def window(self, box: Box) -> "_CziBox":
        return self._replace(box=box)

    def overviews(self) -> Sequence[StoredImage]:
        return ()

    def _slice(self, file: Any, number: int, bands: Sequence[int]) -> Pixels:
        if self.header.colours == "rgb":
            blue_first, hidden = self._plane(file, number, self.channels[0])
            return Pixels(take_bands(blue_first[..., ::-1], bands), hidden)
        planes = [self._plane(file, number, self.channels[band]) for band in bands]
        hidden = None
        for plane in planes:
            hidden = either(hidden, plane.hidden)
        return Pixels(np.concatenate([plane.values for plane in planes], axis=-1), hidden)

    def _plane(self, file: Any, number: int, channel: int) -> Pixels:
        """Read one channel of one slice. A pixel that takes on the background's colour was never scanned."""
        rows, columns = self.box[-2:]
        height, width = box_shape((rows, columns))
        area = (self.corner[0] + columns.start, self.corner[1] + rows.start, width, height)
        plane = {"Z": number, "C": channel}
        values = file.read(area, plane, pixel_type=self.pixel_type, background_pixel=_BLACK)
        if values.all():
            return Pixels(values)
        on_white = file.read(area, plane, pixel_type=self.pixel_type, background_pixel=_WHITE)
        unscanned = (values[..., 0] == 0) & (on_white[..., 0] != 0)
        return Pixels(values, unscanned if unscanned.any() else None)
