"""A Dask cluster as an executor that gives up, with one line, when the cluster is gone."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from texturekit._core.errors import InputError, import_extra

_ANSWER_SECONDS = 10  # for the scheduler to answer
_FIRST_WORKER_SECONDS = 60  # workers are often started together with the command
_RESTART_SECONDS = 20  # for Dask's nanny to replace the last worker
_CHECK_SECONDS = 2  # between checks on the cluster, while a result is awaited


@contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    distributed = import_extra("distributed", "dask")
    logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)  # it logs tracebacks of what we report ourselves
    client = None
    try:
        try:
            client = distributed.Client(address, timeout=_ANSWER_SECONDS, set_as_default=False)
            client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            hint = "start dask scheduler and dask worker"
            raise InputError(f"no Dask workers answer at {address} ({error}); {hint}") from error
        yield Cluster(client, address)
    finally:
        if client is not None:
            with suppress(OSError):  # a scheduler that is gone cannot say goodbye
                client.close(timeout=_CHECK_SECONDS)


class Cluster(Executor):
    """Dask's own executor waits for ever for a new worker.

    A loss is a `ConnectionError` and not an `InputError`, so the journal of finished images is kept.
    """

    def __init__(self, client: Any, address: str) -> None:
        self._client = client
        self._address = address
        self._executor = client.get_executor(pure=False)
        self.threads: int = sum(client.nthreads().values())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._client.status != "running":
            raise self._lost("scheduler has stopped")
        return _WatchedFuture(self._executor.submit(function, *args, **kwargs), self)

    def result_of(self, future: Future[Any]) -> Any:
        from distributed import KilledWorker

        while not wait([future], _CHECK_SECONDS).done:
            self._check()
        try:
            return future.result()
        except KilledWorker as error:
            raise self._lost("workers keep dying, perhaps for lack of memory") from error
        except CancelledError as error:  # the client cancels everything when it loses the scheduler
            raise self._lost("scheduler has stopped") from error

    def _check(self) -> None:
        try:
            if self._client.nthreads(callback_timeout=_ANSWER_SECONDS):
                return
        except Exception as error:  # which kind depends on how far the client's own shutdown has come
            raise self._lost("scheduler has stopped") from error
        try:
            self._client.wait_for_workers(1, timeout=_RESTART_SECONDS)
        except Exception as error:
            raise self._lost("workers have all stopped") from error

    def _lost(self, what: str) -> ConnectionError:
        return ConnectionError(f"at {self._address}, the Dask {what}; restart the cluster, and rerun this command")


class _WatchedFuture(Future[Any]):
    """As much of a future as `ordered_map` uses."""

    def __init__(self, future: Future[Any], cluster: Cluster) -> None:
        super().__init__()
        self._future = future
        self._cluster = cluster

    def result(self, timeout: float | None = None) -> Any:
        return self._cluster.result_of(self._future)

    def cancel(self) -> bool:
        return self._future.cancel()
