"""Untidy folders, the cache, resuming, and workers."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import texturekit as tk
from texturekit.cli import cluster
from texturekit.dataset.running import measuring
from texturekit.dataset.running.cache import Store
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import Request
from texturekit.io.sources import Source

COMMAND = [sys.executable, "-m", "texturekit"]
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


@pytest.fixture
def decoded(monkeypatch):
    """The paths that get decoded."""
    paths = []
    open_raster = measuring.Raster

    def noting(path, reading):
        paths.append(path)
        return open_raster(path, reading)

    monkeypatch.setattr(measuring, "Raster", noting)
    return paths


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    for number in range(900):
        Image.fromarray(rng.integers(0, 256, (200, 200), np.uint8)).save(folder / f"{number:04}.bmp")
    return folder


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def without_progress(errors):
    return [line for line in errors if "Measuring" not in line and "Data: " not in line]


def is_under_way(name):
    return any(draft.stat().st_size for draft in Path().glob(f".{name}.*.part"))


def test_clutter_is_passed_over_and_bad_files_are_named(cli, textures):
    shutil.copytree(textures, "set")
    for name in (
        ".DS_Store",
        "veins/._veins_01.png",
        "__MACOSX/a.png",
        "veins/Thumbs.db",
        "notes.txt",
        "weave/bad.png",
    ):
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).write_text("junk")
    Path("set/veins/deeper").mkdir()
    Path("set/veins/veins_02.png").rename("set/veins/deeper/Ω.PNG")
    Path("set/veins/loop").symlink_to(Path("set").resolve())
    status, _, errors = cli("extract", "set", "-o", "t.csv", "--features", "glcm")
    table = pd.read_csv("t.csv")
    assert status == 1 and len(table) == 48 and table["label"].value_counts().eq(8).all()
    assert table["path"].is_monotonic_increasing
    assert sum("bad.png: it is not a PNG" in line for line in errors) == 1 and len(without_progress(errors)) == 3
    status, out, _ = cli("evaluate", "set", "--json")
    assert status == 1 and json.loads(out)["failed"][0]["path"].endswith("bad.png")


def test_the_cache_serves_unchanged_files_with_the_same_settings(cli, textures, decoded):
    shutil.copytree(textures, "set")
    target = Path("set/veins/plain.bmp")
    Image.open("set/veins/veins_01.png").rotate(90).save(target)
    first = cli("evaluate", "set", "--json")
    assert len(set(decoded)) == 49
    decoded.clear()
    assert cli("evaluate", "set", "--json")[1] == first[1] and not decoded
    before = target.stat()
    Image.open("set/weave/weave_01.png").save(target)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    cli("evaluate", "set", "--classifier", "bayes")
    assert set(decoded) == {str(target)} and target.stat().st_size == before.st_size
    for options in (["--no-cache"], ["--features", "glcm"], ["--features", "glcm", "--levels", "8"]):
        decoded.clear()
        cli("evaluate", "set", *options)
        assert len(set(decoded)) == 49


def test_a_damaged_cache_is_set_aside(cli, textures, private_cache):
    expected = cli("evaluate", textures, "--json")[1]
    with closing(sqlite3.connect(private_cache / "features.sqlite")) as db, db:
        db.execute("UPDATE entries SET value = (SELECT value FROM entries LIMIT 1)")
    assert cli("evaluate", textures, "--json")[1] == expected
    (private_cache / "features.sqlite").write_bytes(b"junk" * 999)
    assert cli("evaluate", textures, "--json")[:2] == (0, expected)


def test_the_cache_keeps_to_its_limit_and_drops_the_oldest(tmp_path):
    with closing(Store(tmp_path / "s", 2**20)) as store:
        for number in range(400):
            store.put({b"%d" % number: bytes(10_000)})
        assert list(store.get([b"0", b"399"])) == [b"399"] and (tmp_path / "s").stat().st_size <= 2**20


@posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_extract_resumes_to_the_same_table(cli, many, decoded, stop):
    Path("t.csv").write_text("earlier")
    arguments = ["extract", str(many), "-o", "t.csv", "--no-cache", "--jobs", "1"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(COMMAND + arguments, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        wait_until(lambda: is_under_way("t.csv"))
        process.send_signal(getattr(signal, stop))
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode and Path("t.csv").read_text() == "earlier"
    assert cli(*arguments)[0] == 0 and 0 < len(decoded) < 900 and os.listdir() == ["t.csv"]
    cli("extract", many, "-o", "whole.csv", "--no-cache")
    assert Path("t.csv").read_bytes() == Path("whole.csv").read_bytes()


@posix
def test_a_full_disk_leaves_the_earlier_output(cli, many):
    import resource

    cli("extract", many / "0000.bmp", "-o", "t.csv")
    earlier = Path("t.csv").read_bytes()
    done = subprocess.run(
        [*COMMAND, "extract", many, "-o", "t.csv", "--no-cache"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr and Path("t.csv").read_bytes() == earlier
    assert not list(Path().glob("*.part"))


@contextmanager
def dask_cluster(folder, workers):
    """Yield the scheduler's address, and its process followed by the workers'."""
    listing = folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *local]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=folder.parent))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", listing)
        wait_until(lambda: listing.exists() and listing.read_text().rstrip().endswith("}"))
        address = json.loads(listing.read_text())["address"]
        for _ in range(workers):
            start("worker", address, "--nthreads", "1", "--no-nanny")
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@posix
def test_dask_survives_a_killed_worker_and_equals_threads(cli, many, textures, tmp_path):
    from distributed import Client

    with dask_cluster(tmp_path, workers=2) as (address, processes):
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
            on_workers = tk.extract(textures, executor=client.get_executor(pure=False))
        assert on_workers.equals(tk.extract(textures))
        processes.append(
            job := subprocess.Popen([*COMMAND, "extract", many, "-o", "dask.csv", "--no-cache", "--scheduler", address])
        )
        wait_until(lambda: is_under_way("dask.csv"))
        processes[1].kill()
        assert not Path("dask.csv").exists() and job.wait(120) == 0
        cli("extract", many, "-o", "threads.csv", "--no-cache")
        assert Path("dask.csv").read_bytes() == Path("threads.csv").read_bytes()

        shutil.copytree(textures, "set")
        cli("train", "set", "-o", "m.tkm")
        search = ["select", "set", "--features", "correlative", "--size", "2", "--outer-folds", "2", "--json"]
        defects = ["predict", Path(__file__).parents[1] / "anomaly/saved/parts.tkm", "set", "--no-cache"]
        for command in (["predict", "m.tkm", "set", "--no-cache"], defects, search, [*search, "--classifier", "bayes"]):
            assert cli(*command, "--scheduler", address)[:2] == (0, cli(*command)[1])
        tifffile.imwrite("scene.tif", np.tile(tk.read_image(many / "0000.bmp"), (3, 3)))
        cli("map", "scene.tif", "-o", "dask.tif", "--features", "entropy", "--scheduler", address, "--jobs", "3")
        cli("map", "scene.tif", "-o", "threads.tif", "--features", "entropy")
        assert Path("dask.tif").read_bytes() == Path("threads.tif").read_bytes()


@posix
@pytest.mark.parametrize(("victim", "message"), [(1, "workers have all stopped"), (0, "scheduler has stopped")])
def test_a_lost_cluster_gets_one_line_and_the_job_resumes(cli, many, decoded, tmp_path, monkeypatch, victim, message):
    monkeypatch.setattr(cluster, "_RESTART_SECONDS", 0.2)
    monkeypatch.setattr(cluster, "_CHECK_SECONDS", 0.2)
    arguments = ["extract", many, "-o", "t.csv", "--no-cache"]
    with dask_cluster(tmp_path, workers=1) as (address, processes), ThreadPoolExecutor(1) as killer:
        killer.submit(lambda: (wait_until(lambda: is_under_way("t.csv")), processes[victim].kill()))
        status, _, errors = cli(*arguments, "--scheduler", address)
    errors = without_progress(errors)
    assert (status, len(errors)) == (2, 1) and message in errors[0] and not Path("t.csv").exists()
    assert cli(*arguments)[0] == 0 and 0 < len(decoded) < 900


def test_signatures_are_the_thumbnails_of_measuring_and_take_any_image(cli, decoded):
    rng = np.random.default_rng(0)
    for name, side in (("large.png", 64), ("tiny.png", 2)):
        Image.fromarray(rng.integers(0, 256, (side, side), np.uint8)).save(name)
    sources = [Source("large.png"), Source("missing.png"), Source("tiny.png")]
    for request in (Request.of(), Request.of(tile=16)):
        [rows] = Runner().measure(sources[:1], request, thumbnails=True)
        thumbnails, readable = Runner(cache=True).signatures(sources, request)
        assert readable.tolist() == [True, False, True]
        np.testing.assert_array_equal(thumbnails[0], rows.thumbnail)
    decoded.clear()
    np.testing.assert_array_equal(Runner(cache=True).signatures(sources, request)[0], thumbnails)
    assert len(decoded) == 1  # the missing file is tried again
