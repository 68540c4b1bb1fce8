"""BLAS is held to one thread while we work, however its limit is kept."""

import threading
from types import SimpleNamespace

import numpy  # noqa: F401  # loads OpenBLAS
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from texturekit._core import parallel
from texturekit._core.parallel import job_count, ordered_map, serial_libraries, using_jobs


def blas_threads(_=None):
    """Return the threads of each BLAS. The one in older OpenCV wheels never has more than one."""
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize("jobs", [1, 3])
def test_blas_is_held_after_the_callers_own_limit(jobs):
    before = blas_threads()
    with threadpool_limits(2, "blas"), using_jobs(jobs):
        assert list(ordered_map(blas_threads, range(4))) == [{1}] * 4
        assert max(blas_threads()) == 2
    assert blas_threads() == before


class PerThreadBlas(threading.local):
    """As threadpoolctl shows MKL."""

    user_api = "blas"
    internal_api = "mkl"
    num_threads = 8

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_blas_with_a_limit_for_each_thread_is_held_in_each(monkeypatch, jobs):
    mkl = PerThreadBlas()
    monkeypatch.setattr(parallel, "get_cached_controller", lambda: SimpleNamespace(lib_controllers=[mkl]))
    with using_jobs(jobs):
        assert list(ordered_map(lambda _: mkl.num_threads, range(6))) == [1] * 6
    assert mkl.num_threads == 8


def test_the_first_thread_in_need_not_be_the_last_out():
    inside, leave = threading.Event(), threading.Event()

    def visit():
        with serial_libraries:
            inside.set()
            leave.wait(60)

    with threadpool_limits(2, "blas"):
        first = threading.Thread(target=visit)
        first.start()
        inside.wait(60)
        with serial_libraries:
            leave.set()
            first.join()
            assert blas_threads() == {1}
        assert max(blas_threads()) == 2


def test_any_number_of_jobs_can_be_asked_for():
    with using_jobs(10**20):
        assert list(ordered_map(abs, [-1, -2])) == [1, 2] and job_count() <= 1024
