"""The container of a model file: a zip of one JSON document and plain NumPy arrays. Reading it runs no code."""

import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.image.channels import Channels
from texturekit.io.atomic import PathLike, replacing
from texturekit.learn.base import Arrays

MAX_UNPACKED_BYTES = 2**31  # a small zip can unpack to any size, so a hostile file must not fill the memory
_MAX_DOCUMENT_BYTES = 2**26  # room for a million column names
_ARRAY_HEADER_BYTES = 256  # the most that NumPy writes before one of our arrays
_DOCUMENT = "model.json"
_BAND_COUNTS = {"grey": range(2), "rgb": range(1), "bands": range(2, 2**16)}


class UnsupportedModel(InputError):
    """The file may be sound, but this version will not take it."""


@dataclass(frozen=True)
class Archive:
    """A model as plain data. `arrays` has a folder for each fitted step, and in it that step's arrays by name."""

    document: dict[str, Any]
    arrays: dict[str, dict[str, np.ndarray]]

    @classmethod
    def of(cls, document: dict[str, Any], steps: Mapping[str, Arrays | None]) -> Self:
        """Gather the arrays of the steps that are not None."""
        return cls(document, {folder: step.arrays() for folder, step in steps.items() if step is not None})


def write_archive(archive: Archive, path: PathLike) -> None:
    members = {
        f"{folder}/{name}.npy": values for folder, arrays in archive.arrays.items() for name, values in arrays.items()
    }
    _check_unpacked_size(sum(values.nbytes + _ARRAY_HEADER_BYTES for values in members.values()) + _MAX_DOCUMENT_BYTES)
    # A ZipInfo has no date, so that equal models give equal files.
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as zipped:
        zipped.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(archive.document, indent=1))
        for name, values in members.items():
            with zipped.open(zipfile.ZipInfo(name), "w") as member:
                np.save(member, np.array(values, order="C", copy=None), allow_pickle=False)


def read_archive(path: PathLike) -> Archive:
    """Read a model file. Each step checks its own arrays later, in `Arrays.from_arrays`."""
    with zipfile.ZipFile(path) as zipped:
        _check_unpacked_size(sum(member.file_size for member in zipped.infolist()))
        check_whole("the document's size", zipped.getinfo(_DOCUMENT).file_size, 1, _MAX_DOCUMENT_BYTES)
        document = json.loads(_read_member(zipped, _DOCUMENT))
        arrays: dict[str, dict[str, np.ndarray]] = {}
        for member in zipped.namelist():
            if member.endswith(".npy"):
                folder, _, name = member.removesuffix(".npy").rpartition("/")
                arrays.setdefault(folder, {})[name] = _parse_array(_read_member(zipped, member))
    return Archive(document, arrays)


def distinct_items(items: Any, *kinds: type) -> list[Any]:
    """Check a list from the document, such as the columns or the classes."""
    if not isinstance(items, list) or any(type(item) not in kinds for item in items) or len(set(items)) < len(items):
        raise InputError("a list of names is malformed")
    return items


def channels_from_document(document: dict[str, Any]) -> Channels:
    """Check and return an image's channels, as `dataclasses.asdict` wrote them."""
    kind = document["kind"]
    check_choice("kind of channels", kind, _BAND_COUNTS)
    numbers = tuple(check_whole("a band", number, 1) for number in document["numbers"])
    names = tuple(document["names"])
    are_text = all(isinstance(name, str) for name in names)
    if len(numbers) not in _BAND_COUNTS[kind] or len(names) not in (0, len(numbers)) or not are_text:
        raise InputError("its channels are malformed")
    return Channels(kind, numbers, names)


def _check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES / 2**30:.0f} GiB"
        raise UnsupportedModel(
            f"the model unpacks to more than the limit of {limit}; train with the kernel classifier, or --pca"
        )


def _read_member(zipped: zipfile.ZipFile, name: str) -> bytes:
    """Asking for a length stops a member from unpacking to more than it declares."""
    with zipped.open(name) as member:
        return member.read(zipped.getinfo(name).file_size + 1)


def _parse_array(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    stream = BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(data, dtype, count=math.prod(shape), offset=stream.tell())
    return values.reshape(shape, order="F" if fortran_order else "C")
