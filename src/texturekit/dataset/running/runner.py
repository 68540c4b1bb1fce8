"""Measuring many sources in order, in bounded memory, reusing what is stored."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import job_count, ordered_map
from texturekit._core.progress import progress
from texturekit.dataset.running.cache import DEFAULT_CACHE_MB, Store, cache_path
from texturekit.dataset.running.keys import plan_key, source_key
from texturekit.dataset.running.measuring import (
    Failure,
    Measured,
    Outcome,
    Plan,
    TooManyRows,
    failure,
    measure_sources,
    stream_source,
)
from texturekit.dataset.running.pieces import Origin
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.image.image import Form
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source

log = logging.getLogger("texturekit")

OnFailure = Callable[[str, str], None]
"""Called with the path of an image that cannot be used, and the reason."""

_BATCH_IMAGES = 64
_BATCH_BYTES = 2**22  # an interrupted job loses little, however large its images
_LEAST_BYTES = 2**12  # less is not worth a task of its own
_VOTERS = 7  # the first few images settle a job's columns, so that one odd file at its head does not


class SourceList(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Source]: ...


class Rows(NamedTuple):
    """Rows of the source at `position`. One with very many regions or tiles gives several of these in turn."""

    position: int
    source: Source
    settings: Settings
    values: np.ndarray
    origins: Sequence[Origin]
    form: Form
    thumbnail: np.ndarray | None


@dataclass(frozen=True)
class Runner:
    """How a job is run. None of this changes a result.

    `cache` is a limit in megabytes, or True for the usual one. With no `on_failure`, the first image that cannot be
    used raises `InputError`. `journal` is a file from which an interrupted job resumes.
    """

    executor: Executor | None = None
    cache: bool | int = False
    on_failure: OnFailure | None = None
    journal: Path | None = None

    def measure(
        self, sources: SourceList, request: Request, thumbnails: bool = False, zooms: tuple[float, ...] = ()
    ) -> Generator[Rows, None, None]:
        """Rows that all have the same columns. Raises `InputError` if no source gives any."""
        request.prepare()
        plan = Plan(request, zooms, thumbnails)
        any_rows = False
        noticed = False
        with closing(self._outcomes(sources, plan)) as stream:
            outcomes = enumerate(stream)
            head = list(islice(outcomes, _VOTERS))
            usual = _usual_form([outcome for _, (_, outcome) in head], request)
            for position, (source, first_try) in chain(head, outcomes):
                if usual is None and not isinstance(first_try, Failure):
                    usual = first_try.form
                for part in _parts(source, first_try, usual, plan):
                    if isinstance(part, Failure):
                        self.fail(source_name(source, position), part, alone=len(sources) == 1)
                        continue
                    if part.notice and not noticed:
                        log.warning("%s: %s", source_name(source, position), part.notice)
                        noticed = True
                    any_rows = True
                    settings = request.settings_for(usual or part.form)
                    yield Rows(position, source, settings, part.values, part.origins, part.form, part.thumbnail)
        if not any_rows:
            raise InputError("none of the images could be used")

    def fail(self, name: str, fault: Failure | str, alone: bool = False) -> None:
        """The failure of a job's only image is the job's error."""
        fault = Failure(fault) if isinstance(fault, str) else fault
        if self.on_failure and not alone:
            self.on_failure(name, fault.reason)
        elif fault.bug:
            raise fault.bug
        else:
            raise InputError(f"{name}: {fault.reason}")

    def _outcomes(self, sources: SourceList, plan: Plan) -> Generator[tuple[Source, Outcome], None, None]:
        with ExitStack() as stack:
            advance = stack.enter_context(progress("Measuring zoomed copies" if plan.zooms else "Measuring"))
            stores = [stack.enter_context(closing(store)) for store in self._stores()]
            salt = plan_key(plan) if stores else None
            waiting: deque[_Batch] = deque()

            def tasks() -> Iterator[list[Source]]:
                for members in _batches(sources):
                    waiting.append(_Batch(members, salt, stores, plan.thumbnails))
                    missing = waiting[-1].missing()
                    yield missing if self.executor is None else list(map(_absolute, missing))

            done = 0
            advance(done, len(sources))
            results = ordered_map(partial(measure_sources, plan), tasks(), self.executor)
            for fresh in stack.enter_context(closing(results)):
                batch = waiting.popleft()
                outcomes = batch.complete(fresh)
                done += len(outcomes)
                advance(done, len(sources))
                yield from zip(batch.sources, outcomes, strict=True)

    def _stores(self) -> Iterator[Store]:
        if self.journal:
            yield Store(self.journal)
        megabytes = DEFAULT_CACHE_MB if self.cache is True else check_whole("the cache size", self.cache or 0, 0)
        if megabytes:
            yield Store(cache_path(), megabytes * 2**20)


def source_name(source: Source, position: int) -> str:
    return os.fspath(source.image) if is_path(source.image) else f"image {position}"


class _Batch:
    """Some sources, with whatever the stores hold of them."""

    def __init__(self, sources: list[Source], salt: bytes | None, stores: Sequence[Store], thumbnails: bool) -> None:
        self.sources = sources
        self._stores = stores
        self._keys = [salt and source_key(source, salt) for source in sources]
        self._known: dict[bytes | None, Measured] = {}
        for store in stores:
            for key, packed in store.get([key for key in self._keys if key and key not in self._known]).items():
                measured = Measured.unpack(packed)
                if measured.thumbnail is not None or not thumbnails:
                    self._known[key] = measured

    def missing(self) -> list[Source]:
        return [source for source, key in zip(self.sources, self._keys, strict=True) if key not in self._known]

    def complete(self, fresh: list[Outcome]) -> list[Outcome]:
        """Store the outcomes of the missing sources, and return those of all."""
        measured = iter(fresh)
        outcomes = [self._known.get(key) or next(measured) for key in self._keys]
        new = {
            key: outcome.pack()
            for key, outcome in zip(self._keys, outcomes, strict=True)
            if key and key not in self._known and isinstance(outcome, Measured)
        }
        for store in self._stores:
            store.put(new)
        return outcomes


def _batches(sources: SourceList) -> Iterator[list[Source]]:
    """They shrink towards the end, so that the workers finish together."""
    shares = 2 * job_count() if job_count() > 1 else 0
    batch: list[Source] = []
    weight = 0
    for done, source in enumerate(sources, 1):
        batch.append(source)
        weight += _weight(source)
        is_a_share = shares and len(batch) >= (len(sources) - done) // shares and weight >= _LEAST_BYTES
        if is_a_share or weight >= _BATCH_BYTES or len(batch) >= _BATCH_IMAGES:
            yield batch
            batch = []
            weight = 0
    if batch:
        yield batch


def _weight(source: Source) -> int:
    if source.regions is not None or source.slices:  # its rows, or its voxels, can far outweigh one file
        return _BATCH_BYTES
    if is_path(source.image):
        with suppress(OSError, ValueError):  # measuring will name the fault
            return os.path.getsize(source.image)
    return getattr(source.image, "nbytes", _LEAST_BYTES)


def _absolute(source: Source) -> Source:
    """Workers have another working folder."""
    items = {role: getattr(source, role) for role in ("image", "mask", "regions")}
    paths = {role: os.path.abspath(item) for role, item in items.items() if is_path(item)}
    return source._replace(slices=tuple(map(os.path.abspath, source.slices)), **paths)


def _usual_form(outcomes: list[Outcome], request: Request) -> Form | None:
    forms = [outcome.form for outcome in outcomes if not isinstance(outcome, Failure)]
    votes = Counter(map(request.settings_for, forms))
    return max(forms, key=lambda form: votes[request.settings_for(form)], default=None)


def _parts(source: Source, outcome: Outcome, usual: Form | None, plan: Plan) -> Iterator[Measured | Failure]:
    """A source's rows, in the columns of the job's usual image."""
    if usual and not isinstance(outcome, Failure) and (reason := _difference(outcome.form, usual, plan.request)):
        if usual.channels.kind == "bands" and len(outcome.form.shape) == len(usual.shape):
            # The file may hold those channels in another order, or one of them marked as alpha.
            plan = replace(plan, request=replace(plan.request, like=usual.channels, band=usual.channels.numbers))
            fewer = len(outcome.form.channels.numbers) <= len(usual.channels.numbers)
            outcome = measure_sources(plan, [source])[0] if fewer else outcome
        if isinstance(outcome, Failure) or _difference(outcome.form, usual, plan.request):
            outcome = Failure(reason)
    if not isinstance(outcome, TooManyRows):
        yield outcome
        return
    try:
        yield from stream_source(plan, source)
    except Exception as error:
        yield failure(error)


def _difference(form: Form, usual: Form, request: Request) -> str | None:
    """Why an image's columns would not mean what the other images' do."""
    own, theirs = form.channels, usual.channels
    if own == theirs and len(form.shape) == len(usual.shape):
        return None
    if request.settings_for(form).families != request.settings_for(usual).families:
        kinds = {2: "a flat image", 3: "a volume or stack"}
        return f"it is {kinds[len(form.shape)]}, unlike the images before it; measure the two kinds apart"
    shared_names = set(own.names) & set(theirs.names) - {""}
    if own.names == theirs.names if shared_names else own.numbers == theirs.numbers:
        return None
    return f"it has {_channel_words(form)}, and the other images have {_channel_words(usual)}; choose some with --band"


def _channel_words(form: Form) -> str:
    channels = form.channels
    if not channels.numbers:
        return "RGB colour" if channels.kind == "rgb" else "one grey channel"
    return f"the channels {', '.join(channels.names)}" if all(channels.names) else f"{len(channels.numbers)} bands"
