"""Holding BLAS and OpenCV to one thread while we work.

Their own threads would fight ours, and BLAS rounds differently at different thread counts.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import get_cached_controller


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
