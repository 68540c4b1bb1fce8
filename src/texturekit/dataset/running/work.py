"""A piece of work that a runner does on each source, and the keys under which its results are stored."""

import hashlib
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import orjson

from texturekit._core.errors import InputError, describe_bug
from texturekit.features.request import JobError, Request
from texturekit.image.channels import Channels
from texturekit.image.image import Form
from texturekit.io.images.failures import failure_reason
from texturekit.io.images.files import files_read
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source

Value = TypeVar("Value")

COMPANIONS = ("mask", "regions", "defect_mask")  # the fields of a source that can name other files
_SHARED_LAYERS = ("image", "io", "features", "dataset")  # every piece of work may depend on their code


class Failure(NamedTuple):
    """Why a source has no result. `bug` holds the error where the fault is ours."""

    reason: str
    bug: Exception | None = None


def failure(error: Exception) -> Failure:
    """Return the failure of one source. An error in the job's options is raised again, since every source has it."""
    if isinstance(error, JobError):
        raise error
    if isinstance(error, InputError | OSError | MemoryError):
        return Failure(failure_reason(error))
    return Failure(describe_bug(error), error)


class Item(NamedTuple):
    """A source, and what the work needs to know about that source alone."""

    source: Source
    argument: Any = None


class Work(Generic[Value]):
    """What a `Runner` computes for each source. It is pickled for workers, so it holds no open files.

    A subclass gives `compute`. For its results to be stored, it also gives `fingerprint`, `pack` and `unpack`.
    """

    @property
    def activity(self) -> str:
        """The label of the progress bar."""
        return "Reading"

    def compute(self, source: Source, argument: Any) -> Value:
        """Return the result for one source."""
        raise NotImplementedError

    def compute_batch(self, items: list[Item]) -> list[Value | Failure]:
        """Return an outcome for each item. One that fails leaves the others alone."""
        outcomes: list[Value | Failure] = []
        for item in items:
            try:
                outcomes.append(self.compute(*item))
            except Exception as error:
                outcomes.append(failure(error))
        return outcomes

    def fingerprint(self) -> str:
        """Return text that is equal for work that gives equal results. With none, no result is stored."""
        return ""

    def pack(self, value: Value) -> bytes | None:
        """Return a result as bytes, or None if it is not to be stored."""
        raise NotImplementedError

    def unpack(self, packed: bytes) -> Value | None:
        """Return a stored result, or None if it must be computed again."""
        raise NotImplementedError


class HasForm(Protocol):
    @property
    def form(self) -> Form: ...


Formed = TypeVar("Formed", bound=HasForm)


@dataclass(frozen=True)
class ImageWork(Work[Value]):
    """Work that reads each image as `request` says."""

    request: Request

    def fingerprint(self) -> str:
        return self.request.fingerprint()


class ArrayWork(ImageWork[dict[str, np.ndarray]]):
    """Work whose result is some named arrays."""

    def pack(self, value: dict[str, np.ndarray]) -> bytes:
        return pack_arrays(value)

    def unpack(self, packed: bytes) -> dict[str, np.ndarray]:
        return unpack_arrays(packed)[0]


def pack_arrays(arrays: Mapping[str, np.ndarray], facts: Any = None) -> bytes:
    """Return a line of JSON, which holds `facts`, and then the arrays' bytes. Unlike a pickle, it can run no code."""
    layout = [(name, array.dtype.str, array.shape, array.nbytes) for name, array in arrays.items()]
    return b"".join([orjson.dumps([layout, facts]), b"\n", *(array.tobytes() for array in arrays.values())])


def unpack_arrays(packed: bytes) -> tuple[dict[str, np.ndarray], Any]:
    """Return the arrays and the facts that `pack_arrays` was given."""
    start = packed.index(b"\n") + 1
    layout, facts = orjson.loads(packed[:start])
    arrays = {}
    for name, dtype, shape, size in layout:
        arrays[name] = np.frombuffer(packed[start : start + size], dtype).reshape(shape)
        start += size
    return arrays, facts


def unpack_form(facts: list[Any]) -> Form:
    """Return the form that was stored among some facts as a list."""
    shape, depth, channels, *units = facts
    kind, numbers, names = channels.values()
    return Form(tuple(shape), depth, Channels(kind, tuple(numbers), tuple(names)), *units)


def work_key(work: Work[Any]) -> bytes | None:
    """Return a key that changes with the work's settings and with its code. None if its results are not stored."""
    fingerprint = work.fingerprint()
    if not fingerprint:
        return None
    own_layer = type(work).__module__.removeprefix("texturekit.").partition(".")[0]
    code = b"".join(map(_code_version, dict.fromkeys([*_SHARED_LAYERS, own_layer])))
    return code + ascii((type(work).__name__, fingerprint)).encode()


def item_key(salt: bytes, item: Item) -> bytes | None:
    """Return a key that changes with any file that the work reads, sidecars included. None if that cannot be told."""
    source = item.source
    given = [("image", path) for path in source.slices or (source.image,)]
    if source.stack:
        given = list(zip(*source.stack, strict=True))
    given += [(role, getattr(source, role)) for role in COMPANIONS if getattr(source, role) is not None]
    if source.fault or not all(is_path(path) for _, path in given):
        return None
    try:
        stamps = [(role, _stamp(file)) for role, path in given for file in files_read(os.fspath(path))]
    except (OSError, ValueError):
        return None
    facts = ascii((stamps, source.mask_value)).encode()
    return hashlib.sha256(salt + facts + pickle.dumps(item.argument)).digest()[:16]


def _stamp(path: str) -> tuple[str, int, int, int, int]:
    """The change time and the inode catch a file replaced by one of the same size and date."""
    status = os.stat(path)
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@cache
def _code_version(layer: str) -> bytes:
    """Stored values hold only for the code that made them."""
    files = sorted((Path(__file__).parents[2] / layer).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
