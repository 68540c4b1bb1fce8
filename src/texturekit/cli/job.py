"""What surrounds a command's work: threads or workers, the cache, and the images that failed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from texturekit._core.errors import InputError
from texturekit._core.jit import announcing_compiles
from texturekit._core.parallel import using_jobs
from texturekit._core.progress import showing_progress
from texturekit.cli.cluster import connected
from texturekit.cli.console import notice, print_json, progress
from texturekit.cli.options import Measuring, Running
from texturekit.data.cache import DEFAULT_CACHE_MB, journal_beside
from texturekit.data.dataset import Dataset, Request, load_dataset
from texturekit.data.measure import Measured
from texturekit.data.runner import Runner, SourceList
from texturekit.features.settings import Settings
from texturekit.io.images.reading import read_marks
from texturekit.io.sources import Source


@dataclass
class Job:
    executor: Executor | None
    cache_mb: int
    jobs: int | None = None
    failed: list[dict[str, str]] = field(default_factory=list)

    @property
    def status(self) -> int:
        return 1 if self.failed else 0

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that tell a function of the Python API how to run."""
        return {"jobs": self.jobs, "executor": self.executor, "cache": self.cache_mb, "on_failure": self.fail}

    def journal(self, output: str | None) -> AbstractContextManager[Path | None]:
        """Yield the file in which finished images are noted, so that writing `output` can resume."""
        return journal_beside(output) if output else nullcontext()

    def fail(self, path: str, reason: str, alone: bool = False) -> None:
        """The failure of a job's only image is the job's error."""
        if alone:
            raise InputError(f"{path}: {reason}")
        self.failed.append({"path": path, "reason": reason})
        notice(f"skipped {path}: {reason}")

    def dataset(
        self,
        data: str,
        measuring: Measuring,
        group_by: str | None = None,
        columns: Sequence[str] = (),
        default: str | None = None,
    ) -> Dataset:
        request = _request(measuring, group_by, columns, default)
        with progress("Measuring") as advance:
            return load_dataset(
                data, request, Runner(self.executor, self.cache_mb, None, advance, measuring.volume), self.fail
            )

    def painted(
        self, image: str, labels: str, window: int | None, measuring: Measuring, columns: Sequence[str], seed: int
    ) -> Dataset:
        from texturekit.io.rasters import open_raster
        from texturekit.maps.painted import DEFAULT_WINDOW, painted_dataset

        settings, side = (_request(measuring, None, columns).settings(), DEFAULT_WINDOW if window is None else window)
        raster = open_raster(image, next(iter(settings.bands), None), measuring.mask)
        with progress("Measuring") as advance:
            return painted_dataset(raster, read_marks(labels), side, settings, seed, advance).only(columns)

    @contextmanager
    def measured(
        self, sources: SourceList, settings: Settings, output: str | None
    ) -> Iterator[Iterator[tuple[Source, Measured]]]:
        """The sources that can be measured."""

        def good() -> Iterator[tuple[Source, Measured]]:
            for source, outcome in outcomes:
                if isinstance(outcome, str):
                    self.fail(source.image, outcome, alone=len(sources) == 1)
                else:
                    yield source, outcome
            if len(self.failed) == len(sources):
                raise InputError("none of the images could be used")

        with (
            journal_beside(output) if output else nullcontext() as journal,
            progress("Measuring") as advance,
            closing(Runner(self.executor, self.cache_mb, journal, advance).measure(sources, settings)) as outcomes,
        ):
            yield good()

    def finish(self, as_json: bool, result: dict[str, Any], summary: str = "") -> int:
        if as_json:
            print_json({**result, "failed": self.failed})
        elif summary:
            print(summary, flush=True)
        if self.failed:
            notice(f"{len(self.failed):,} could not be used; the rest were")
        return self.status


def _request(measuring: Measuring, group_by: str | None, columns: Sequence[str], default: str | None = None) -> Request:
    return Request(
        measuring.features, measuring.options, columns, measuring.mask, group_by, default or measuring.default_set
    )


@contextmanager
def started(
    jobs: int | Running | None = None,
    scheduler: str | None = None,
    *,
    cache: bool = True,
    cache_size: int = DEFAULT_CACHE_MB,
) -> Iterator[Job]:
    """Run a command's work with these threads or Dask workers, and with its progress shown."""
    if isinstance(jobs, Running):
        jobs, cache, cache_size = jobs.jobs, jobs.cache, jobs.cache_size
    with ExitStack() as stack:
        cluster = None
        if scheduler:
            cluster = stack.enter_context(connected(scheduler))
            jobs = cluster.threads if jobs is None else jobs
        stack.enter_context(announcing_compiles(_announce_compiling))
        stack.enter_context(showing_progress(progress))
        stack.enter_context(using_jobs(jobs))
        yield Job(cluster, cache_size if cache else 0, jobs)


def _announce_compiling() -> None:
    notice("compiling kernels for this computer; later runs reuse them")
