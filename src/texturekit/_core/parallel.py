"""One bounded, ordered loop over threads or any other `concurrent.futures` executor."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from texturekit._core.errors import check_whole

Item = TypeVar("Item")
Result = TypeVar("Result")

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)


def job_count() -> int:
    """The threads that the running code may use."""
    if jobs := _jobs.get():
        return jobs
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_jobs(jobs: int | None) -> Iterator[None]:
    """Set the thread budget of everything called inside. None keeps the present one."""
    token = _jobs.set(_jobs.get() if jobs is None else check_whole("jobs", jobs, 1))
    try:
        yield
    finally:
        _jobs.reset(token)


def spans(total: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    stream = iter(items)
    return iter(lambda: list(islice(stream, size)), [])


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None = None
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, with a few items in flight for each job.

    Items share the thread budget, so a lone item can spread its own work over all of it.
    """
    jobs, stream = job_count(), iter(items)
    head = list(islice(stream, jobs))
    stream = chain(head, stream)
    if executor is not None:
        yield from _drain(executor, function, stream, jobs=1, in_flight=4 * jobs)
    elif len(head) < 2:
        yield from (_run(function, item, jobs) for item in stream)
    else:
        with serial_libraries, ThreadPoolExecutor(len(head)) as pool:
            yield from _drain(pool, function, stream, jobs=jobs // len(head), in_flight=2 * jobs)


def _drain(
    executor: Executor, function: Callable[[Item], Result], items: Iterator[Item], jobs: int, in_flight: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(_run, function, item, jobs))
            if len(pending) >= in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _run(function: Callable[[Item], Result], item: Item, jobs: int) -> Result:
    with using_jobs(jobs), serial_libraries:
        return function(item)


@lru_cache(maxsize=1)
def _blas(modules_loaded: int) -> Any:
    """Finding the libraries is slow, and only an import can add one."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas_threads(counts: dict[Any, int]) -> None:
    """From a thread that then ends, as threadpoolctl ignores all others while the last to set a limit lives."""
    thread = threading.Thread(target=lambda: [library.set_num_threads(count) for library, count in counts.items()])
    thread.start()
    thread.join()


class _SerialLibraries:
    """Holds BLAS and OpenCV to one thread while anyone is inside, then restores the caller's settings.

    Their own threads would fight ours, and BLAS rounds differently at different thread counts.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()
        if hasattr(os, "register_at_fork"):  # a child must not inherit a held lock
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                if counts := {blas: n for blas in _blas(len(sys.modules)) if (n := blas.num_threads or 1) > 1}:
                    _set_blas_threads(dict.fromkeys(counts, 1))
                    self._restore.callback(_set_blas_threads, counts)
                if (cv2 := sys.modules.get("cv2")) and (threads := cv2.getNumThreads()) > 1:
                    cv2.setNumThreads(0)  # 1 would join the pool's threads, which a forked child lacks
                    self._restore.callback(cv2.setNumThreads, threads)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


serial_libraries = _SerialLibraries()
