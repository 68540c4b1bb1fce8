"""One bounded, ordered loop over threads or any other `concurrent.futures` executor.

Inside it, BLAS and OpenCV are held to one thread. Their own threads would compete with ours, and BLAS rounds
differently at different thread counts.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import get_cached_controller

from texturekit._core.errors import check_whole

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_JOBS = 1024  # more threads than this only cost memory, and no result depends on their number

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)


def job_count() -> int:
    """Return the number of threads that the running code may use."""
    jobs = _jobs.get()
    if jobs:
        return jobs
    if hasattr(os, "sched_getaffinity"):  # a container or a batch scheduler may allow only some of the cores
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def using_jobs(jobs: int | None) -> Iterator[None]:
    """Set the thread budget of everything called inside. None keeps the present one."""
    budget = _jobs.get() if jobs is None else min(check_whole("jobs", jobs, 1), _MOST_JOBS)
    token = _jobs.set(budget)
    try:
        yield
    finally:
        _jobs.reset(token)


def spans(total: int, size: int) -> list[slice]:
    """Return slices of at most `size` that cover `range(total)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield the items in lists of `size`. The last list may be shorter."""
    stream = iter(items)
    return iter(lambda: list(islice(stream, size)), [])


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor | None = None
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, with a few items in flight for each job.

    Items share the thread budget, so a lone item can spread its own work over all of it.
    """
    jobs = job_count()
    stream = iter(items)
    head = list(islice(stream, jobs))  # shows whether there are enough items to keep every thread busy
    stream = chain(head, stream)
    if executor is not None:  # twice the threads' queue, to cover the trip over a network
        yield from _in_order(executor, function, stream, jobs=1, in_flight=4 * jobs)
    elif len(head) < 2:
        yield from (_with_budget(function, item, jobs) for item in stream)
    else:
        with serial_libraries.kept(), ThreadPoolExecutor(len(head)) as pool:
            yield from _in_order(pool, function, stream, jobs=jobs // len(head), in_flight=2 * jobs)


def _in_order(
    executor: Executor, function: Callable[[Item], Result], items: Iterator[Item], jobs: int, in_flight: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(_with_budget, function, item, jobs))
            if len(pending) >= in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _with_budget(function: Callable[[Item], Result], item: Item, jobs: int) -> Result:
    with using_jobs(jobs), serial_libraries:
        return function(item)


def _limits_each_thread(library: Any) -> bool:
    """MKL, and any BLAS on OpenMP, keeps a limit for each thread. The others keep one for the process."""
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _set_blas_threads(library: Any, count: int) -> None:
    if library.internal_api != "openblas":
        library.set_num_threads(count)
        return
    # threadpoolctl heeds only the thread that last limited OpenBLAS, so take that role, and then give it up.
    library.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    library.clear_controlling_thread()


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # of nested `with` blocks
        self.restore = ExitStack()


class _SerialLibraries:
    """A context manager that any number of threads can be inside. The caller's settings come back afterwards."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._restore_process = ExitStack()
        self._thread = _ThisThread()
        if hasattr(os, "register_at_fork"):  # a child must not inherit a held lock
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        if not self._thread.depth:
            with self._lock:
                self._limit()
                self._holders += 1
        self._thread.depth += 1

    def __exit__(self, *exception: object) -> None:
        self._thread.depth -= 1
        if not self._thread.depth:
            with self._lock:
                self._thread.restore.close()
                self._release()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keep the process's limits between the blocks of a pool's threads. Any thread may end this."""
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._release()

    def _release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self._restore_process.close()

    def _limit(self) -> None:
        for library in get_cached_controller().lib_controllers:
            count = library.num_threads if library.user_api == "blas" else None
            if count and count > 1:
                restore = self._thread.restore if _limits_each_thread(library) else self._restore_process
                restore.callback(_set_blas_threads, library, count)
                _set_blas_threads(library, 1)
        cv2 = sys.modules.get("cv2")
        count = cv2.getNumThreads() if cv2 and hasattr(cv2, "getNumThreads") else 1  # it may be half imported
        if cv2 and count > 1:
            self._restore_process.callback(cv2.setNumThreads, count)
            cv2.setNumThreads(0)  # 1 would join the pool's threads, which a forked child lacks


serial_libraries = _SerialLibraries()
