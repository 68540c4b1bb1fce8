"""A damaged file in Numba's cache is built again."""

import importlib.util
import sys
from pathlib import Path

import pytest

from texturekit._core.jit import announcing_compiles

SOURCE = "from texturekit._core.jit import kernel\n@kernel\ndef triple(x): return 3 * x\n"


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "four zeros": lambda content: bytes(4),
    "one bit at the start": lambda content: flipped(content, 1),
    "one bit in the machine code": lambda content: flipped(content, len(content) // 50),
}


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_built_again_once(tmp_path, monkeypatch, ending, damage):
    (tmp_path / "tripling.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("tripling", tmp_path / "tripling.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "tripling", module)

    def compiles():
        spec.loader.exec_module(module)
        announced = []
        with announcing_compiles(lambda: announced.append(True)):
            assert module.triple(14) == 42
        return bool(announced)

    assert [compiles(), compiles()] == [True, False]
    [file] = Path(module.triple.stats.cache_path).glob(f"*.{ending}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


CALLERS = """
from texturekit._core.jit import kernel, lean_kernel
@{0}
def triple(x): return 3 * x
@{0}
def first(x): return triple(x) + 1
@{0}
def second(x): return triple(x) + 2
"""


@pytest.mark.parametrize("decorator", ["kernel", "lean_kernel"])
def test_an_inner_kernel_serves_python_and_later_callers_too(tmp_path, monkeypatch, decorator):
    (tmp_path / "callers.py").write_text(CALLERS.format(decorator))
    spec = importlib.util.spec_from_file_location("callers", tmp_path / "callers.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "callers", module)
    spec.loader.exec_module(module)
    assert module.first(5) == 16
    spec.loader.exec_module(module)  # new kernels, which know the first ones through the cache alone
    assert [module.second(5), module.triple(5), module.first(5)] == [17, 15, 16]
