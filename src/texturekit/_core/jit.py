"""Numba's compile and cache policy, for every kernel.

Kernels are serial and release the GIL, so callers run them on threads.
"""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from io import BytesIO
from typing import Any, TypeVar, cast

import numpy as np
from numba.core import config, event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import is_jitted

from texturekit._core.compiler import Compiler, LeanCompiler

unsigned = np.uintp  # an unsigned index needs no check for wrapping round, so its loop vectorises
# Also for a constant that one kernel passes to another, which would else be compiled once more for that value.
signed = cast(Callable[[Any], int], np.int64)

Function = TypeVar("Function", bound=Callable[..., Any])

_ANY_ORDER = {"reassoc", "contract", "nsz"}


class _CheckedFiles(IndexDataCacheFile):
    """Numba's cache files, each with a checksum at its end. A damaged file counts as missing, and is built again.

    Catching errors would not be enough: damaged machine code can load, and then crash or give wrong values.
    """

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[BytesIO]:
        buffer = BytesIO()
        yield buffer
        content = buffer.getvalue()
        with super()._open_for_write(filepath) as file:
            file.write(content + _checksum(content))  # pickle ignores what follows its data

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)  # starting from 1, since an empty file's CRC would be all zeros


def _is_intact(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            content = memoryview(file.read())
    except OSError:
        return False
    return content[-4:] == _checksum(content[:-4])


class _QuickCache(FunctionCache):
    """Numba's cache, without the step that loads the whole compiler, and SciPy with it, to run compiled code.

    That step is a third of a short command's time. Our kernels need only the runtime. This leans on Numba's
    private names, which is why pyproject.toml puts an upper bound on its version.
    """

    def __init__(self, function: Callable[..., Any], suffix: str) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base + suffix, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba notices edits to a kernel's own file alone, so add the files of the kernels that it imports."""
        kernels = filter(is_jitted, self._py_func.__globals__.values())
        files = {other.py_func.__code__.co_filename for other in kernels}
        files.discard(self._py_func.__code__.co_filename)
        edit_times = map(os.path.getmtime, sorted(files))
        return *super()._index_key(signature, codegen), *edit_times


class _Kernel(CPUDispatcher):
    """A kernel that Python calls. Other kernels call its twin, which needs no wrapper and no machine code."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], compiler: type[Compiler]) -> None:
        super().__init__(function, {}, options, pipeline_class=compiler)
        self._twin_compiler = compiler
        _give_cache(self, "")

    @cached_property
    def _twin(self) -> Any:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        twin = CPUDispatcher(self.py_func, {}, options, pipeline_class=self._twin_compiler)
        _give_cache(twin, ".linked")
        return twin

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return self._twin.get_call_template(arguments, keywords)

    def get_overload(self, signature: Any) -> Any:
        return self._twin.get_overload(signature)


def _give_cache(dispatcher: Any, suffix: str) -> None:
    with suppress(RuntimeError):  # no writable cache folder: compile on every run
        dispatcher._cache = _QuickCache(dispatcher.py_func, suffix)


def _compile(function: Function, compiler: type[Compiler] = Compiler, **options: Any) -> Function:
    if config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    # Dividing by zero gives NaN, as in NumPy. No kernel is called from C, so that wrapper is not compiled.
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Function, _Kernel(function, options, compiler))


class _FirstCompile(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._announce = announce
        self._announced = False

    def on_start(self, _: event.Event) -> None:
        if not self._announced:  # Numba compiles under a lock, so two threads are never here at once
            self._announced = True
            self._announce()

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compiles(announce: Callable[[], None]) -> AbstractContextManager[Any]:
    """Call `announce` once if a kernel has to be compiled, and not if all come from the cache."""
    return event.install_listener("numba:compile", _FirstCompile(announce))


def kernel(function: Function) -> Function:
    """Compile with strict IEEE arithmetic, which gives the same bits on every platform."""
    return _compile(function, fastmath=False)  # left unsaid, it would be taken from the first caller


def inlined_kernel(function: Function) -> Function:
    """Compile a formula, with strict arithmetic, into the loop that calls it, so that the loop still vectorises."""
    return _compile(function, fastmath=False, forceinline=True)


def summing_kernel(function: Function) -> Function:
    """Compile so that float sums may be reordered, which lets them vectorise. NaN checks still work.

    A kernel that calls this one gets a copy of it in place, which it optimises again.
    """
    return _compile(function, fastmath=_ANY_ORDER, forceinline=True)


def inner_kernel(function: Function) -> Function:
    """Compile without reference counting, for a kernel that makes and returns no array.

    Each count is an atomic instruction, which can cost more than the rest of a small helper.
    """
    return _compile(function, _nrt=False)


def lean_kernel(function: Function) -> Function:
    """Compile sooner than `kernel` does, with no reference counting and no unrolling of long loops.

    It suits a kernel that makes and returns no array, and whose inner loops vectorise. Other kernels call it, and
    never inline it.
    """
    return _compile(function, LeanCompiler, fastmath=False, _nrt=False)


def lean_summing_kernel(function: Function) -> Function:
    """Compile as `lean_kernel` does, with the arithmetic of `summing_kernel`."""
    return _compile(function, LeanCompiler, fastmath=_ANY_ORDER, forceinline=True, _nrt=False)
