"""One bounded, ordered loop over threads or any other `concurrent.futures` executor."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import TypeVar

from texturekit._core.errors import check_whole
from texturekit._core.libraries import serial_libraries

__all__ = ["batches", "job_count", "ordered_map", "serial_libraries", "spans", "using_jobs"]

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_JOBS = 1024  # more threads than this only cost memory, and no result depends on their number

_jobs: ContextVar[int | None] = ContextVar("jobs", default=None)


def job_count() -> int:
    """The threads that the running code may use."""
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
    """Slices of at most `size` that cover `range(total)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """The items in lists of `size`; the last may be shorter."""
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
