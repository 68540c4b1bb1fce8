"""Doing a piece of work on many sources in order, in bounded memory, reusing what is stored."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import job_count, ordered_map
from texturekit._core.progress import progress
from texturekit.dataset.running.cache import DEFAULT_CACHE_MB, Store, cache_path
from texturekit.dataset.running.measuring import (
    MOST_LEARNT_TILES,
    Measured,
    Measuring,
    Signing,
    TooManyRows,
    stream_source,
)
from texturekit.dataset.running.pieces import Origin
from texturekit.dataset.running.work import (
    COMPANIONS,
    Failure,
    Formed,
    ImageWork,
    Item,
    Value,
    Work,
    failure,
    item_key,
    work_key,
)
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.image.image import SAME_MAGNIFICATION, Form
from texturekit.io.images.opening import is_path
from texturekit.io.labels.regions import LEFT_OUT
from texturekit.io.sources import Source

log = logging.getLogger("texturekit")

OnFailure = Callable[[str, str], None]
"""Called with the path of an image that cannot be used, and the reason."""
Unfit = Callable[[Form], str | None]
"""Says why a model cannot take an image of this form, if it cannot."""

_BATCH_IMAGES = 64
_BATCH_BYTES = 2**22  # an interrupted job loses little, however large its images
_LEAST_BYTES = 2**12  # less is not worth a task of its own
_VOTERS = 7  # the first few images settle a job's columns, so that one odd file at its head does not
_NONE_USABLE = "none of the images could be used"
_MIXED_SIZES = (
    "the images' pixels range from %.3g to %.3g µm, so one texture is measured at several scales; "
    "give --spacing to measure all at one"
)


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


class Agreed(NamedTuple, Generic[Formed]):
    """The result of a source whose channels agree with those of the `usual` image. `work` is what gave it."""

    position: int
    source: Source
    value: Formed
    usual: Form
    work: ImageWork[Formed]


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

    def run(
        self, work: Work[Value], sources: SourceList, arguments: Iterable[Any] | None = None
    ) -> Generator[tuple[int, Value], None, None]:
        """Yield the position and the result of each source that works, and report the others to `fail`.

        `arguments` has one value for each source, which the work receives with it.
        """
        any_worked = False
        with closing(self.outcomes(work, sources, arguments)) as outcomes:
            for position, (source, outcome) in enumerate(outcomes):
                if isinstance(outcome, Failure):
                    self.fail(source_name(source, position), outcome, alone=len(sources) == 1)
                else:
                    any_worked = True
                    yield position, outcome
        if not any_worked:
            raise InputError(_NONE_USABLE)

    def run_alike(
        self, work: ImageWork[Formed], sources: SourceList, unfit: Unfit | None = None
    ) -> Generator[Agreed[Formed], None, None]:
        """Like `run`, but fail each image whose axes or channels differ from those of most of the first few.

        An image that is `unfit` fails too, and has no say in what is usual.
        """
        any_worked = False
        with closing(self.outcomes(work, sources)) as stream:
            outcomes = enumerate((source, _if_fit(outcome, unfit)) for source, outcome in stream)
            head = list(islice(outcomes, _VOTERS))
            forms = [outcome.form for _, (_, outcome) in head if not isinstance(outcome, Failure)]
            usual = _usual_form(forms, work.request)
            for position, (source, outcome) in chain(head, outcomes):
                own_work = work
                if not isinstance(outcome, Failure):
                    usual = usual or outcome.form
                    own_work, outcome = _like_the_usual(work, source, outcome, usual)
                if isinstance(outcome, Failure):
                    self.fail(source_name(source, position), outcome, alone=len(sources) == 1)
                elif usual:
                    any_worked = True
                    yield Agreed(position, source, outcome, usual, own_work)
        if not any_worked:
            raise InputError(_NONE_USABLE)

    def signatures(self, sources: SourceList, request: Request) -> tuple[np.ndarray, np.ndarray]:
        """Return each source's thumbnail for the copy search, and whether it could be read. No failure is reported."""
        from texturekit.dataset.copies.thumbnails import SIZE

        thumbnails = np.zeros((len(sources), SIZE), np.int8)
        readable = np.zeros(len(sources), bool)
        for position, (_, outcome) in enumerate(self.outcomes(Signing(request), sources)):
            if not isinstance(outcome, Failure):
                thumbnails[position] = outcome
                readable[position] = True
        return thumbnails, readable

    def measure(
        self,
        sources: SourceList,
        request: Request,
        thumbnails: bool = False,
        zooms: tuple[float, ...] = (),
        to_learn: bool = False,
        unfit: Unfit | None = None,
    ) -> Generator[Rows, None, None]:
        """Yield rows of features that all have the same columns. Raises `InputError` if no source gives any.

        Rows `to_learn` from are all held in memory, so a large image gives only a sample of its tiles.
        """
        request.prepare()
        any_rows = False
        noticed: set[object] = set()
        pixel_sizes: set[float] = set()
        most_tiles = MOST_LEARNT_TILES if to_learn or zooms else None
        with closing(self.run_alike(Measuring(request, zooms, thumbnails, most_tiles), sources, unfit)) as results:
            for position, source, value, usual, work in results:
                for part in _parts(work, source, value):
                    if isinstance(part, Failure):
                        self.fail(source_name(source, position), part, alone=len(sources) == 1)
                        continue
                    for kind, notice in enumerate(part.notices):
                        # Each image names the regions that it leaves out. Other notices are given once for a job.
                        key = (kind, position) if notice.startswith(LEFT_OUT) else kind
                        if notice and key not in noticed and not zooms:
                            log.warning("%s: %s", source_name(source, position), notice)
                            noticed.add(key)
                    any_rows = True
                    settings = request.settings_for(usual)
                    if to_learn and part.form.pixel_size and settings.spacing is None:
                        pixel_sizes.add(part.form.pixel_size)
                    yield Rows(position, source, settings, part.values, part.origins, part.form, part.thumbnail)
        if not any_rows:
            raise InputError(_NONE_USABLE)
        if pixel_sizes and max(pixel_sizes) > SAME_MAGNIFICATION * min(pixel_sizes):
            log.warning(_MIXED_SIZES, min(pixel_sizes), max(pixel_sizes))

    def fail(self, name: str, fault: Failure | str, alone: bool = False) -> None:
        """Report that an image cannot be used. The failure of a job's only image is the job's error."""
        fault = Failure(fault) if isinstance(fault, str) else fault
        reason = fault.reason.removeprefix(f"{name}: ")  # a raster names its own file
        if self.on_failure and not alone:
            self.on_failure(name, reason)
        elif fault.bug:
            raise fault.bug
        else:
            raise InputError(f"{name}: {reason}")

    def outcomes(
        self, work: Work[Value], sources: SourceList, arguments: Iterable[Any] | None = None
    ) -> Generator[tuple[Source, Value | Failure], None, None]:
        """Yield each source with its result or its failure, in order. Stored results are not computed again."""
        with ExitStack() as stack:
            advance = stack.enter_context(progress(work.activity))
            salt = work_key(work) if self.journal or self.cache else None
            stores = [stack.enter_context(closing(store)) for store in self._stores()] if salt else []
            waiting: deque[_Batch[Value]] = deque()

            def tasks() -> Iterator[list[Item]]:
                items = map(Item, sources, repeat(None) if arguments is None else arguments)
                for members in _batches(items, len(sources)):
                    waiting.append(_Batch(work, members, salt, stores))
                    missing = waiting[-1].missing()
                    yield missing if self.executor is None else list(map(_absolute, missing))

            done = 0
            advance(done, len(sources))
            for fresh in stack.enter_context(closing(ordered_map(work.compute_batch, tasks(), self.executor))):
                batch = waiting.popleft()
                outcomes = batch.complete(fresh)
                done += len(outcomes)
                advance(done, len(sources))
                for item, outcome in zip(batch.items, outcomes, strict=True):
                    yield item.source, outcome

    def _stores(self) -> Iterator[Store]:
        if self.journal:
            yield Store(self.journal)
        megabytes = DEFAULT_CACHE_MB if self.cache is True else check_whole("the cache size", self.cache or 0, 0)
        if megabytes:
            yield Store(cache_path(), megabytes * 2**20)


def source_name(source: Source, position: int) -> str:
    return os.fspath(source.image) if is_path(source.image) else f"image {position}"


class _Batch(Generic[Value]):
    """Some items, with whatever the stores hold of them."""

    def __init__(self, work: Work[Value], items: list[Item], salt: bytes | None, stores: Sequence[Store]) -> None:
        self.items = items
        self._work = work
        self._stores = stores
        self._keys = [salt and item_key(salt, item) for item in items]
        self._known: dict[bytes | None, Value] = {}
        for store in stores:
            for key, packed in store.get([key for key in self._keys if key and key not in self._known]).items():
                value = work.unpack(packed)
                if value is not None:
                    self._known[key] = value

    def missing(self) -> list[Item]:
        return [item for item, key in zip(self.items, self._keys, strict=True) if key not in self._known]

    def complete(self, fresh: list[Value | Failure]) -> list[Value | Failure]:
        """Store the outcomes of the missing items, and return those of all."""
        computed = iter(fresh)
        outcomes = [self._known[key] if key in self._known else next(computed) for key in self._keys]
        new = {}
        for key, outcome in zip(self._keys, outcomes, strict=True):
            if not key or key in self._known or isinstance(outcome, Failure):
                continue
            if packed := self._work.pack(outcome):
                new[key] = packed
        for store in self._stores:
            store.put(new)
        return outcomes


def _batches(items: Iterable[Item], total: int) -> Iterator[list[Item]]:
    """Group the items into batches that shrink towards the end, so that the workers finish together."""
    shares = 2 * job_count() if job_count() > 1 else 0
    batch: list[Item] = []
    weight = 0
    for done, item in enumerate(items, 1):
        batch.append(item)
        weight += _weight(item.source)
        is_a_share = shares and len(batch) >= (total - done) // shares and weight >= _LEAST_BYTES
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


def _absolute(item: Item) -> Item:
    """Make the source's paths absolute, as workers have another working folder."""
    source = item.source
    given = {role: getattr(source, role) for role in ("image", *COMPANIONS)}
    paths = {role: os.path.abspath(path) for role, path in given.items() if is_path(path)}
    if source.stack:
        items = tuple(os.path.abspath(each) if is_path(each) else each for each in source.stack.items)
        source = source._replace(stack=source.stack._replace(items=items))
    return item._replace(source=source._replace(slices=tuple(map(os.path.abspath, source.slices)), **paths))


def _if_fit(outcome: Formed | Failure, unfit: Unfit | None) -> Formed | Failure:
    reason = unfit(outcome.form) if unfit and not isinstance(outcome, Failure) else None
    return Failure(reason) if reason else outcome


def _usual_form(forms: list[Form], request: Request) -> Form | None:
    if len(forms) == 1:
        return forms[0]
    votes = Counter(map(request.settings_for, forms))
    units = Counter(form.unit for form in forms if form.unit)
    return max(forms, key=lambda form: (votes[request.settings_for(form)], units[form.unit]), default=None)


def _like_the_usual(
    work: ImageWork[Formed], source: Source, value: Formed, usual: Form
) -> tuple[ImageWork[Formed], Formed | Failure]:
    """Return a source's result in the channels of the usual image, and the work that gives it."""
    reason = _difference(value.form, usual, work.request)
    if reason is None:
        return work, value
    channels = usual.channels
    has_no_more = len(value.form.channels.numbers) <= len(channels.numbers)
    if channels.kind == "bands" and len(value.form.shape) == len(usual.shape) and has_no_more:
        # The file may hold those channels in another order, or one of them marked as alpha.
        work = replace(work, request=replace(work.request, like=channels, band=channels.numbers))
        [again] = work.compute_batch([Item(source)])
        if not isinstance(again, Failure) and not _difference(again.form, usual, work.request):
            return work, again
    return work, Failure(reason)


def _parts(work: Work[Any], source: Source, value: Measured | TooManyRows) -> Iterator[Measured | Failure]:
    """Yield a source's rows, a few at a time if there are very many."""
    assert isinstance(work, Measuring)
    if isinstance(value, Measured):
        yield value
        return
    try:
        yield from stream_source(work, source)
    except Exception as error:
        yield failure(error)


def _difference(form: Form, usual: Form, request: Request) -> str | None:
    """Return why an image's columns would not mean what the other images' do."""
    if form.unit and usual.unit and form.unit != usual.unit:
        return f"its values are in {form.unit}, and those of the other images in {usual.unit}; measure them apart"
    if form.length_unit != usual.length_unit:
        reason = request.settings_for(usual).other_lengths(form, "the other images")
        if reason:
            return reason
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
