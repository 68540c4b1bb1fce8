"""What surrounds a command's work: threads or workers, the cache, and the images that failed."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from texturekit._core.jit import announcing_compiles
from texturekit._core.parallel import using_jobs
from texturekit._core.progress import showing_progress
from texturekit.cli.cluster import connected
from texturekit.cli.console import notice, print_json, progress
from texturekit.dataset.running.cache import DEFAULT_CACHE_MB, journal_beside


@dataclass
class Job:
    """One run of a command."""

    executor: Executor | None
    cache_mb: int
    jobs: int | None = None
    failed: list[dict[str, str]] = field(default_factory=list)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that tell a function of the Python API how to run."""
        return {"jobs": self.jobs, "executor": self.executor, "cache": self.cache_mb, "on_failure": self.fail}

    def journal(self, output: str | None) -> AbstractContextManager[Path | None]:
        """Yield the file in which finished images are noted, so that writing `output` can resume."""
        return journal_beside(output) if output else nullcontext()

    def fail(self, path: str, reason: str) -> None:
        self.failed.append({"path": path, "reason": reason})
        notice(f"skipped {path}: {reason}")

    def finish(self, as_json: bool, result: dict[str, Any], summary: str = "") -> int:
        """Print the result, and return the command's exit status."""
        if as_json:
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
    cache: bool = True,
    cache_size: int = DEFAULT_CACHE_MB,
) -> Iterator[Job]:
    """Run a command's work with these threads or Dask workers, and with its progress shown."""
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
