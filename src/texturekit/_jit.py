"""Numba's compile and cache policy, for every kernel.

Kernels are serial and release the GIL, so callers run them on threads. Numba's cache only notices
edits to a kernel's own file, so a kernel may call kernels of the same file alone.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # no writable cache folder: compile on every run
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile with strict IEEE arithmetic, which gives the same bits on every platform."""
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """Compile with leave to reorder float sums, which lets them vectorise. NaN checks still work."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})
