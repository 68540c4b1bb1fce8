"""Measuring many sources in order, in bounded memory, reusing what is stored."""

import hashlib
import os
import stat
from collections import deque
from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from texturekit._core.errors import check_whole
from texturekit._core.parallel import job_count, ordered_map
from texturekit._core.progress import Progress, no_progress
from texturekit.data.cache import Store, cache_path
from texturekit.data.measure import Measured, Outcome, is_path, measure_sources
from texturekit.features.settings import Settings
from texturekit.io.sources import Source

_BATCH_IMAGES = 64
_BATCH_BYTES = 2**22  # an interrupted job loses little, however large its images


class SourceList(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Source]: ...


@dataclass(frozen=True)
class Runner:
    """How a batch is run. None of this changes a result. `cache_mb` of 0 leaves the cache off."""

    executor: Executor | None = None
    cache_mb: int = 0
    journal: Path | None = None
    progress: Progress = no_progress
    volume: bool = False

    def measure(self, sources: SourceList, settings: Settings) -> Generator[tuple[Source, Outcome], None, None]:
        total, done = len(sources), 0
        self.progress(0, total)
        with ExitStack() as stack:
            stores = [stack.enter_context(closing(store)) for store in self._stores()]
            salt = _code_version() + repr(settings).encode() if stores else None
            waiting: deque[tuple[dict[int, bytes], list[Source], dict[bytes, bytes]]] = deque()

            def tasks() -> Iterator[list[Source]]:
                for batch, keys in _keyed_batches(sources, salt):
                    known = _look_up(stores, keys.values())
                    waiting.append((keys, batch, known))
                    missing = [source for i, source in enumerate(batch) if keys.get(i) not in known]
                    yield missing if self.executor is None else list(map(_absolute, missing))

            results = ordered_map(partial(measure_sources, settings, self.volume), tasks(), self.executor)
            for fresh in map(iter, stack.enter_context(closing(results))):
                keys, batch, known = waiting.popleft()
                outcomes = [
                    Measured.unpack(known[keys[i]]) if keys.get(i) in known else next(fresh) for i in range(len(batch))
                ]
                new = {
                    key: outcome.pack()
                    for i, key in keys.items()
                    if key not in known and isinstance(outcome := outcomes[i], Measured)
                }
                for store in stores:
                    store.put(new)
                self.progress(done := done + len(batch), total)
                yield from zip(batch, outcomes, strict=True)

    def _stores(self) -> Iterator[Store]:
        if self.journal:
            yield Store(self.journal)
        if check_whole("the cache size", self.cache_mb, 0):
            yield Store(cache_path(), self.cache_mb * 2**20)


def _look_up(stores: Sequence[Store], keys: Collection[bytes]) -> dict[bytes, bytes]:
    known: dict[bytes, bytes] = {}
    for store in stores:
        known |= store.get([key for key in keys if key not in known])
    return known


def _keyed_batches(sources: SourceList, salt: bytes | None) -> Iterator[tuple[list[Source], dict[int, bytes]]]:
    """Batches, with the key of each source that can be stored, by its place in the batch.

    They shrink towards the end, so that the workers finish together.
    """
    batch: list[Source] = []
    keys: dict[int, bytes] = {}
    weight, shares = 0, 2 * job_count()
    for done, source in enumerate(sources, 1):
        stamps = _stamps(source)
        if stamps and salt:
            keys[len(batch)] = hashlib.sha256(salt + repr(stamps).encode()).digest()[:16]
        batch.append(source)
        weight += sum(stamp[2] for stamp in stamps) or getattr(source.image, "nbytes", 0)
        if len(batch) >= min((len(sources) - done) // shares, _BATCH_IMAGES) or weight >= _BATCH_BYTES:
            yield batch, keys
            batch, keys, weight = [], {}, 0
    if batch:
        yield batch, keys


def _stamps(source: Source) -> list[tuple[str, str, int, int, int, int]]:
    """What tells that a source's files are unchanged; nothing if that cannot be told.

    The change time and the inode catch a file replaced by one of the same size and date.
    """
    files = [("image", path) for path in source.slices or (source.image,)]
    files += [(role, item) for role, item in (("mask", source.mask), ("regions", source.regions)) if item is not None]
    stamps = []
    for role, path in files:
        try:
            status = os.stat(path) if is_path(path) else None
        except (OSError, ValueError):
            status = None
        # A folder, or a mosaic of other files, can change without a trace here.
        if status is None or stat.S_ISDIR(status.st_mode) or os.fspath(path).lower().endswith(".vrt"):
            return []
        stamps.append(
            (role, os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        )
    return stamps


def _absolute(source: Source) -> Source:
    """Workers have another working folder."""
    paths = {
        role: os.path.abspath(item) for role in ("image", "mask", "regions") if is_path(item := getattr(source, role))
    }
    return source._replace(slices=tuple(map(os.path.abspath, source.slices)), **paths)


@cache
def _code_version() -> bytes:
    """Stored values hold only for the code that made them."""
    package = Path(__file__).parents[1]
    files = sorted(file for layer in ("image", "io", "features", "data") for file in (package / layer).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
