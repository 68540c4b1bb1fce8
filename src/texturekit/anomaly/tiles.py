"""Opening an image for a defect detector, and cutting a large one into tiles that overlap."""

import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, spans
from texturekit._core.progress import progress
from texturekit.anomaly.describer import LEAST_SIDE
from texturekit.anomaly.energies import CELL
from texturekit.anomaly.views import valid_cells
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.running.work import Failure, failure
from texturekit.features.request import JobError
from texturekit.image.image import Image
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import Raster, open_raster
from texturekit.io.sources import Source

Result = TypeVar("Result")

WHOLE_SIDE = 1280  # an image of up to this side is one tile
AMPLE_SIDE = 64  # an image of this side has every level of the pyramid
_CORE = 1024  # the most pixels a side that a tile of a larger image answers for
_MARGIN = 64  # pixels of context around that, which are described and then dropped. Cores start at its multiples


class Span(NamedTuple):
    """Along one axis: the pixels that are read, and those of them that the tile answers for."""

    read: slice
    core: slice

    @property
    def read_cells(self) -> slice:
        """Among the cells of the whole image."""
        return slice(self.read.start // CELL, math.ceil(self.read.stop / CELL))

    @property
    def core_cells(self) -> slice:
        return slice(self.core.start // CELL, math.ceil(self.core.stop / CELL))

    @property
    def own_cells(self) -> slice:
        """The core's cells, among those of the tile."""
        first = self.read_cells.start
        return slice(self.core_cells.start - first, self.core_cells.stop - first)


class Tile(NamedTuple):
    number: int
    rows: Span
    columns: Span
    image: Image

    @property
    def valid_core(self) -> np.ndarray:
        """Which cells of its core count."""
        return valid_cells(self.image.shape, self.image.valid)[self.rows.own_cells, self.columns.own_cells]

    @property
    def area(self) -> int:
        """The pixels of its core that count."""
        core = [slice(span.core.start - span.read.start, span.core.stop - span.read.start) for span in self[1:3]]
        if self.image.valid is None:
            return math.prod(span.stop - span.start for span in core)
        return int(np.count_nonzero(self.image.valid[tuple(core)]))


def spans_along(length: int, learnt: int = AMPLE_SIDE) -> list[Span]:
    """Cores of about equal length, which cover the axis. `learnt` is the longest that training saw along it.

    A very small image lacks the coarse levels. A detector that knows only such images gets tiles of their size.
    """
    if learnt < AMPLE_SIDE and length > learnt:
        step = learnt // CELL * CELL
        last_start = math.ceil((length - learnt) / CELL) * CELL
        return [Span(slice(min(core.start, last_start), core.stop), core) for core in spans(length, step)]
    count = 1 if length <= WHOLE_SIDE else math.ceil(length / _CORE)
    starts = [round(index * length / count / _MARGIN) * _MARGIN for index in range(count)]
    return [
        Span(slice(max(start - _MARGIN, 0), min(stop + _MARGIN, length)), slice(start, stop))
        for start, stop in zip(starts, [*starts[1:], length], strict=True)
    ]


def tiles(
    raster: Raster, only: Collection[int] | None = None, learnt: tuple[int, int] = (AMPLE_SIDE, AMPLE_SIDE)
) -> Iterator[Tile]:
    """The tiles that have something to judge, or `only` some by number. One strip of rows is held at a time."""
    across = spans_along(raster.shape[1], learnt[1])
    for index, rows in enumerate(spans_along(raster.shape[0], learnt[0])):
        numbered = enumerate(across, index * len(across))
        wanted = [(number, columns) for number, columns in numbered if only is None or number in only]
        if not wanted:
            continue
        strip = raster.rows(rows.read)()
        for number, columns in wanted:
            image = strip if len(across) == 1 else strip.crop((slice(None), columns.read))
            tile = Tile(number, rows, columns, image)
            if tile.valid_core.any():
                yield tile


class Opener(NamedTuple):
    """How every image of a job is read."""

    reading: Reading
    mask_value: int | str | None = None

    def open(self, source: Source) -> Raster:
        if source.fault:
            raise InputError(source.fault)
        if source.regions is not None:
            raise JobError("defects are found in whole images, and not by region; give a mask instead")
        if source.mask is None and self.mask_value is not None:
            raise JobError("mask_value picks a value of the mask, and there is no mask; give one with --mask")
        value = self.mask_value if source.mask_value in (None, "") else source.mask_value
        raster = open_raster(source.item, self.reading, source.mask, value)
        if min(raster.shape) < LEAST_SIDE:
            size = "×".join(map(str, raster.shape))
            raise InputError(f"it is too small: {size} pixels, and finding defects needs {LEAST_SIDE}×{LEAST_SIDE}")
        return raster


def each_source(
    activity: str, work: Callable[[int, Source], Result], sources: Sequence[Source], runner: Runner
) -> Generator[tuple[int, Result], None, None]:
    """Yield the position and the result of each source that works. The runner hears of the others."""

    def attempt(position: int) -> Result | Failure:
        try:
            return work(position, sources[position])
        except Exception as error:
            return failure(error)

    any_worked = False
    for position, outcome in enumerate(with_progress(activity, attempt, range(len(sources)), len(sources))):
        if isinstance(outcome, Failure):
            report_failure(runner, sources, position, outcome)
        else:
            any_worked = True
            yield position, outcome
    if not any_worked:
        raise InputError("none of the images could be used")


def report_failure(runner: Runner, sources: Sequence[Source], position: int, fault: Failure) -> None:
    name = source_name(sources[position], position)
    reason = fault.reason.removeprefix(f"{name}: ")  # a raster names its own file
    runner.fail(name, fault._replace(reason=reason), alone=len(sources) == 1)


def with_progress(activity: str, work: Callable[..., Result], items: Iterable[object], total: int) -> Iterator[Result]:
    with progress(activity) as advance, closing(ordered_map(work, items)) as results:
        for done, result in enumerate(results, 1):
            advance(done, total)
            yield result
