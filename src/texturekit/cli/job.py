"""What surrounds a command's work: its outputs, threads or workers, the cache, and the images that failed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from texturekit.cli.console import notice, print_json, print_tables, progress

if TYPE_CHECKING:
    from concurrent.futures import Executor
    from pathlib import Path

    from texturekit.dataset.running.runner import Runner
    from texturekit.report.tables import TextTable

_INPUT_PARAMETERS = ("model", "data", "image", "test", "labels", "masks", "regions", "pyradiomics")


class Job:
    """One run of a command."""

    def __init__(self, executor: "Executor | None", cache_mb: int, jobs: int | None, json: bool) -> None:
        self.executor = executor
        self.cache_mb = cache_mb
        self.json = json
        self.failed: list[dict[str, str]] = []
        # The keywords that tell a function of the Python API how to run.
        self.options: dict[str, Any] = {"jobs": jobs, "executor": executor, "cache": cache_mb, "on_failure": self.fail}

    def runner(self, journal: "Path | None" = None) -> "Runner":
        from texturekit.dataset.running.runner import Runner

        return Runner(self.executor, self.cache_mb, self.fail, journal)

    @contextmanager
    def resuming(self, output: str | None) -> Iterator["Runner"]:
        """Yield a runner that notes each finished image beside `output`, so that the command can resume."""
        from texturekit.dataset.running.cache import journal_beside

        with journal_beside(output) if output else nullcontext() as journal:
            yield self.runner(journal)

    def fail(self, path: str, reason: str) -> None:
        self.failed.append({"path": path, "reason": reason})
        notice(f"skipped {path}: {reason}")

    def show(self, tables: Callable[[], Iterable["TextTable"]]) -> None:
        if not self.json:
            print_tables(tables())

    def finish(self, result: dict[str, Any], summary: str = "") -> int:
        """Print the result, and return the command's exit status."""
        if self.json:
            print_json({**result, "failed": self.failed})
        elif summary:
            print(summary, flush=True)
        if self.failed:
            notice(f"{len(self.failed):,} could not be used; the rest were")
        return 1 if self.failed else 0


@contextmanager
def started(
    jobs: int | None = None,
    scheduler: str | None = None,
    *,
    cache: bool = False,
    cache_size: int = 0,
    json: bool = False,
    table: str | None = None,
    page: str | None = None,
) -> Iterator[Job]:
    """Claim the `table` and `page` to be written. Then run with these threads or Dask workers, and show progress."""
    from texturekit._core.jit import announcing_compiles
    from texturekit._core.parallel import using_jobs
    from texturekit._core.progress import showing_progress
    from texturekit.cli.cluster import connected

    with ExitStack() as stack:
        if table is not None:
            from texturekit.io.tables.writing import OUTPUT_ENDINGS

            stack.enter_context(claimed(table, OUTPUT_ENDINGS))
        if page is not None:
            from texturekit.models.results import PAGE_ENDINGS

            stack.enter_context(claimed(page, PAGE_ENDINGS))
        cluster = None
        if scheduler:
            cluster = stack.enter_context(connected(scheduler))
            jobs = cluster.threads if jobs is None else jobs
        stack.enter_context(announcing_compiles(_announce_compiling))
        stack.enter_context(showing_progress(progress))
        stack.enter_context(using_jobs(jobs))
        yield Job(cluster, cache_size if cache else 0, jobs, json)


def input_paths() -> list[str | None]:
    """Return what the running command reads."""
    given = click.get_current_context().params
    return [*given.get("inputs", ()), *map(given.get, _INPUT_PARAMETERS)]


def claimed(output: str, endings: Sequence[str] = ()) -> AbstractContextManager[None]:
    """Check before the work that `output` can be written, and that it is none of the command's inputs."""
    from texturekit.io.outputs import claim_output

    return claim_output(output, endings, input_paths())


def write_report(path: str | None, page: Callable[[], str]) -> None:
    if path:
        from texturekit.report.page import write_page

        write_page(path, page())


def _announce_compiling() -> None:
    notice("compiling kernels for this computer; later runs reuse them")
