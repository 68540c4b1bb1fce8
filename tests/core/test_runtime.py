"""Threads, forks, odd installs, and rules about the source."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import texturekit as tk
from texturekit._core.parallel import ordered_map, serial_libraries, using_jobs

IMAGES = list(np.random.default_rng(0).integers(0, 256, (12, 300, 300), np.uint8))


def work(_=None):
    table = tk.extract(IMAGES, "multiscale,spectral", jobs=2)
    return table.to_numpy().tobytes(), tk.evaluate(table, [0, 1] * 6, jobs=2).confusion.tolist()


def test_many_threads_at_once_leave_the_callers_settings():
    expected = work()
    before = cv2.getNumThreads(), threadpool_info()
    with serial_libraries:
        assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} == {1}
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [expected] * 4
    assert (cv2.getNumThreads(), threadpool_info()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork():
    expected = work()
    cv2.GaussianBlur(np.zeros((2000, 2000), np.uint8), (9, 9), 2)  # starts OpenCV's own threads
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(work, range(2)).get(120) == [expected] * 2


def test_the_loop_keeps_order_and_bounds_what_is_in_flight():
    taken = []
    with using_jobs(3):
        for done, square in enumerate(ordered_map(lambda n: n * n, (taken.append(n) or n for n in range(200)))):
            assert square == done**2 and len(taken) <= done + 7


def test_with_nowhere_to_write_a_cache(tmp_path, textures):
    """A file in place of each folder stops root too, which permissions do not."""
    package = shutil.copytree(
        Path(tk.__file__).parent, tmp_path / "texturekit", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (tmp_path / "home", *(init.with_name("__pycache__") for init in package.rglob("__init__.py"))):
        blocked.touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "texturekit", "extract", textures, "-o", "t.csv", "--features", "correlative"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "compiling" in done.stderr
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 49


def test_a_cached_kernel_follows_an_edit_to_one_that_it_imports(tmp_path):
    header = "from texturekit._core.jit import kernel\n"
    (tmp_path / "outer.py").write_text(f"{header}from inner import inner\n@kernel\ndef outer(): return inner()")
    for answer in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef inner(): return {answer}")
        command = [sys.executable, "-c", "from outer import outer; print(outer())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == answer


def test_the_run_that_compiles_gives_the_same_digits_as_later_runs(tmp_path, textures):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    tables = []
    for compiles in (True, False):
        command = [sys.executable, "-m", "texturekit", "extract", textures, "-o", "t.csv", "--no-cache"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        assert ("compiling" in done.stderr) == compiles
        tables.append((tmp_path / "t.csv").read_bytes())
    assert tables[0] == tables[1]


def test_evaluate_skips_scipys_linear_algebra(cli, textures):
    cli("evaluate", textures)  # compiling does need it
    script = "import sys; from texturekit.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "evaluate", textures, "--no-cache"], text=True)
    assert "Accuracy" in output and "scipy.linalg" not in output.splitlines()[-1].split()


def test_help_and_predict_skip_the_slow_imports(cli, textures):
    cli("train", textures, "-o", "m.tkm")
    script = "import sys; from texturekit.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    Path("m.csv").write_text(f"path,age\n{textures / 'veins/veins_01.png'},3")
    for arguments, heavy in ((["--help"], "numpy"), (["predict", "m.tkm", textures / "veins", "m.csv"], "pandas")):
        loaded = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()[-1].split()
        assert not {heavy, "sklearn", "matplotlib", "rich", "pyarrow", "rasterio", "SimpleITK"} & set(loaded)
