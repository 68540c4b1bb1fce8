"""OME-Zarr images and label images in a local folder, through zarr.

The metadata is that of OME-NGFF 0.4, on Zarr 2, and of 0.5, on Zarr 3. See https://ngff.openmicroscopy.org.
"""

import json
import math
import os
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError, import_extra
from texturekit.image.grid import UNKNOWN_GRID, Box, Grid, box_shape, whole_box
from texturekit.io.images.failures import check_size, decoding, naming
from texturekit.io.images.files import file_bytes, file_head
from texturekit.io.images.microscopy import check_one_image, micrometre_grid
from texturekit.io.images.stored import ImageHeader, Pixels, StoredImage

_VERSIONS = ("0.4", "0.5")
_ROLES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}  # for an axis that gives no type
_MICROMETRES = {
    "picometer": 1e-6,
    "angstrom": 1e-4,
    "nanometer": 1e-3,
    "micrometer": 1,
    "micron": 1,
    "µm": 1,
    "um": 1,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "decimeter": 1e5,
    "meter": 1e6,
    "kilometer": 1e9,
    "inch": 25_400,
}
# Zarr 2 may name any codec, and one of them is pickle, which runs code.
_CODECS = (
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "adler32", "crc32", "crc32c", "fletcher32"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
)
_BLOSC_LENGTH = slice(12, 16)  # where a Blosc header gives the length of its chunk


class _Level(NamedTuple):
    """One array of a pyramid. `axes` are its spatial ones, to which the shape, scale and translation belong."""

    folder: str
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    scale: np.ndarray
    translation: np.ndarray
    channel_axis: int | None
    channel_count: int


def open_ome_zarr(folder: str, as_numbers: bool) -> StoredImage:
    """Open an OME-Zarr. With `as_numbers`, an image that has a label image stands for that."""
    with decoding():
        folder = _image_folder(os.path.abspath(folder), as_numbers)
        attributes = _attributes(folder)
        full, *reduced = _levels(folder)
        _check_lies_on_its_image(folder, full)
        if as_numbers and not _can_be_labels(folder, full):
            raise InputError("it is an OME-Zarr image that holds no label image; give one that marks the pixels")
        names = tuple(str(channel.get("label") or "") for channel in attributes.get("omero", {}).get("channels", ()))
        header = ImageHeader(
            full.shape,
            full.channel_count,
            "channels",
            names if len(names) == full.channel_count else (),
            grid=_grid(attributes["multiscales"][0]["axes"], full),
        )
        overviews = tuple(level for level in reduced if _covers(level, full))
    return _ZarrBox(header, full, whole_box(full.shape), overviews)


def _metadata(folder: str, name: str) -> dict[str, Any]:
    """Return the content of a JSON file, which is empty if there is no such file."""
    path = os.path.join(folder, name)
    if not os.path.lexists(path):
        return {}
    with naming(name), decoding():
        return dict(json.loads(file_bytes(path)))


def _attributes(folder: str) -> dict[str, Any]:
    attributes = _metadata(folder, "zarr.json").get("attributes") or _metadata(folder, ".zattrs")
    return attributes.get("ome", attributes)


def _inside(folder: str, path: str) -> str:
    """Return the folder that the metadata names, which must lie in its own."""
    parts = path.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or ":" in path:
        raise InputError(f"its metadata points outside its folder, to {path!r}, which is never opened")
    return os.path.join(folder, *parts)


def _image_folder(folder: str, as_numbers: bool) -> str:
    """Return the folder of the one image that a Zarr stands for."""
    attributes = _attributes(folder)
    if "multiscales" in attributes:
        labels = os.path.join(folder, "labels")
        return _image_folder(labels, False) if as_numbers and _attributes(labels).get("labels") else folder
    if "plate" in attributes or "well" in attributes:
        raise InputError("it is a plate or a well of images; give the folder of each field, such as A/1/0 in a plate")
    if "labels" in attributes:
        kind, names = "label images", attributes["labels"]
    elif "bioformats2raw.layout" in attributes:
        kind, names = "images", sorted(filter(str.isdecimal, os.listdir(folder)), key=int)
    else:
        raise InputError("it has no OME-Zarr metadata to say what its axes are; give the folder that has 'multiscales'")
    if not names:
        raise InputError(f"it holds no {kind}")
    if len(names) > 1:
        raise InputError(f"it holds {len(names)} {kind}; give one of its folders: {listed(names)}")
    return _image_folder(_inside(folder, names[0]), as_numbers)


def _levels(folder: str) -> list[_Level]:
    """Return the pyramid, from its largest level. Further 'multiscales' are other reductions of the same image."""
    attributes = _attributes(folder)
    pyramid = attributes["multiscales"][0]
    version = attributes.get("version") or pyramid.get("version", _VERSIONS[0])
    if version not in _VERSIONS:
        raise InputError(f"it is OME-Zarr {version}, and {' and '.join(_VERSIONS)} are read; convert it with ngff-zarr")
    names = [axis["name"].lower() for axis in pyramid["axes"]]
    roles = [axis.get("type") or _ROLES.get(name) for axis, name in zip(pyramid["axes"], names, strict=True)]
    space = [number for number, role in enumerate(roles) if role == "space"]
    if len(space) not in (2, 3):
        raise InputError(f"its axes ({listed(names)}) are not those of an image or a volume")
    if {names[number] for number in space} <= set("zyx"):
        space.sort(key=lambda number: "zyx".index(names[number]))
    channel = roles.index("channel") if "channel" in roles else None
    others = {
        "time points" if role == "time" else f"steps along its axis {names[number]!r}": number
        for number, role in enumerate(roles)
        if number not in (*space, channel)
    }

    levels: list[_Level] = []
    for dataset in pyramid["datasets"]:
        array_folder = _inside(folder, dataset["path"])
        shape = _array(array_folder).shape
        if len(shape) != len(names):
            raise InputError(f"its metadata names {len(names)} axes, and its array has {len(shape)}")
        check_one_image({things: shape[number] for things, number in others.items()})
        if not levels and shape[space[0]] == 1:
            space = space[-2:]  # a stack of one slice is flat
        steps = [*dataset.get("coordinateTransformations", ()), *pyramid.get("coordinateTransformations", ())]
        scale, translation = _placement(steps, len(shape))
        lengths = tuple(shape[number] for number in space)
        count = 1 if channel is None else shape[channel]
        levels.append(_Level(array_folder, tuple(space), lengths, scale[space], translation[space], channel, count))
    return levels


def _placement(steps: list[dict[str, Any]], axis_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and the translation that a list of transformations comes to."""
    scale, translation = np.ones(axis_count), np.zeros(axis_count)
    for step in steps:
        if "scale" in step:
            scale, translation = scale * step["scale"], translation * step["scale"]
        elif "translation" in step:
            translation = translation + step["translation"]
        elif step["type"] != "identity":
            raise InputError(f"its {step['type']} transformation is not a plain list of scales or of translations")
    return scale, translation


def _grid(axes: list[dict[str, Any]], level: _Level) -> Grid:
    """Return the size of the pixels. Writers that know none give a scale of 1, with no unit."""
    units = [axes[number].get("unit", "") for number in level.axes]
    sizes = np.abs(level.scale)
    if all(unit in _MICROMETRES for unit in units):
        return micrometre_grid((sizes * [_MICROMETRES[unit] for unit in units]).tolist())
    if len(set(units)) > 1 or (sizes == 1).all():
        return UNKNOWN_GRID
    return Grid(micrometre_grid(sizes.tolist()).spacing)


def _covers(level: _Level, full: _Level) -> bool:
    """Return whether a level shows the whole image, to within one of its own pixels."""
    extent_error = level.scale * level.shape - full.scale * full.shape
    errors = np.abs([extent_error, level.translation - full.translation])
    return level.channel_count == full.channel_count and bool((errors <= np.abs(level.scale)).all())


def _can_be_labels(folder: str, full: _Level) -> bool:
    """Return whether it is declared a label image, or else has whole numbers, as OME-Zarr's labels must."""
    return "image-label" in _attributes(folder) or _array(full.folder).dtype.kind != "f"


def _check_lies_on_its_image(folder: str, labels: _Level) -> None:
    """Refuse a label image that is shifted or scaled against its image, since it is laid on pixel by pixel."""
    image_folder, parent = os.path.split(os.path.dirname(folder))
    if parent != "labels" or "multiscales" not in _attributes(image_folder):
        return
    is_unplaced = (labels.scale == 1).all() and not labels.translation.any()
    image = _levels(image_folder)[0]
    if is_unplaced or labels.shape != image.shape:
        return  # a mask of another shape is refused where it is laid on
    drift = np.abs(labels.scale - image.scale) * image.shape + np.abs(labels.translation - image.translation)
    if (drift > np.abs(image.scale) / 2).any():
        raise InputError("its scale or translation differs from its image's; resample it to the image's pixels")


def _array(folder: str) -> Any:
    zarr = import_extra("zarr", "microscopy")
    is_version_3 = bool(_metadata(folder, "zarr.json"))
    metadata = {} if is_version_3 else _metadata(folder, ".zarray")
    if not (is_version_3 or metadata):
        raise InputError(f"its array {os.path.basename(folder)!r} is missing")
    for codec in [metadata.get("compressor"), *(metadata.get("filters") or ())]:
        if codec and codec["id"] not in _CODECS:
            raise InputError(
                f"its chunks need the codec {codec['id']!r}, which is not used; save it with Blosc or Zstd"
            )
    store = zarr.storage.LocalStore(folder, read_only=True)  # given a string, zarr would also open an address
    return zarr.open_array(store, mode="r", zarr_format=3 if is_version_3 else 2)


def _check_chunks(array: Any, folder: str, selection: list[slice]) -> None:
    """Refuse a cut chunk, as Blosc would read past its end. A missing chunk is legal, and holds the fill value."""
    check_size([math.prod(array.chunks)])
    is_blosc = not array.shards and any("Blosc" in type(codec).__name__ for codec in array.compressors[-1:])
    sides = array.shards or array.chunks
    spans = [
        range(span.start // side, math.ceil(span.stop / side)) for span, side in zip(selection, sides, strict=True)
    ]
    for position in product(*spans):
        key = array.metadata.encode_chunk_key(position)
        path = os.path.join(folder, key)
        if os.path.lexists(path):
            with naming(f"its chunk {os.path.basename(folder)}/{key}"):
                head = file_head(path, _BLOSC_LENGTH.stop)
                if not head or (is_blosc and int.from_bytes(head[_BLOSC_LENGTH], "little") != os.path.getsize(path)):
                    raise InputError("it is damaged or cut short")


class _ZarrBox(NamedTuple):
    """A box of one level. Only the chunks that hold it are read."""

    header: ImageHeader
    level: _Level
    box: Box
    reduced: tuple[_Level, ...] = ()

    def read(self, bands: Sequence[int]) -> Pixels:
        shape = box_shape(self.box)
        check_size(shape, len(bands))
        level = self.level
        with decoding():
            array = _array(level.folder)
            spans = dict(zip(level.axes, self.box, strict=True))
            if level.channel_axis is not None:
                spans[level.channel_axis] = slice(min(bands), max(bands) + 1)
            selection: list[Any] = [spans.get(axis, slice(0, 1)) for axis in range(array.ndim)]
            _check_chunks(array, level.folder, selection)
            if level.channel_axis is not None:
                selection[level.channel_axis] = list(bands)
            block = array.oindex[tuple(selection)]
        values = np.moveaxis(block, level.axes, range(len(shape))).reshape(*shape, len(bands))
        number_type = np.uint8 if values.dtype == bool else values.dtype.newbyteorder("=")
        return Pixels(values.astype(number_type, copy=False))

    def window(self, box: Box) -> "_ZarrBox":
        return self._replace(box=box)

    def overviews(self) -> list["_ZarrBox"]:
        return [
            _ZarrBox(self.header._replace(shape=level.shape), level, whole_box(level.shape)) for level in self.reduced
        ]
