"""Start-up, long jobs and memory, through the command line on every core."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio

from harness import TEXTUREKIT, best, command, data, duration, heading, race, row, synthetic, time_and_memory


def startup():
    heading("Start-up", "Command", "Time", "Against the import")
    folder = data("kth_tips")
    image, colour = next(folder.glob("*/*.png")), data("eurosat_1500")
    command(*TEXTUREKIT, "train", folder, "-o", "m.tkm")()
    calls = {
        '`python -c "import numba, cv2"`': command(sys.executable, "-c", "import numba, cv2"),
        "`--help`": command(*TEXTUREKIT, "--help"),
        "`predict`, one image": command(*TEXTUREKIT, "predict", "m.tkm", image, "--no-cache"),
    }
    times = race(*calls.values(), budget=4)
    for name, seconds in zip(calls, times, strict=True):
        row(name, duration(seconds), f"{seconds / times[0]:.2f}×")
    heading("First run, with no kernel compiled", "Command", "First", "Later")
    first_runs = {
        "`demo`": ["demo"],
        "`predict`, one image": ["predict", "m.tkm", image, "--no-cache"],
        "`evaluate`, EuroSAT": ["evaluate", colour, "--no-cache"],
        "`evaluate --features spectral --classifier bayes --pca auto`, KTH-TIPS": [
            *("evaluate", folder, "--no-cache", "--features", "spectral", "--classifier", "bayes", "--pca", "auto")
        ],
        "`select --size 3`, 4480 rows": ["select", data("correlative_4480.csv"), "--size", 3, "--outer-folds", 0],
        "`map`, 200×200": ["map", image, "-o", "m.tif"],
    }
    for name, arguments in first_runs.items():
        with tempfile.TemporaryDirectory() as empty:
            cold = ["env", f"NUMBA_CACHE_DIR={empty}", *TEXTUREKIT, *arguments]
            row(name, *(duration(time_and_memory(*cold)[0]) for _ in range(2)))


def memory():
    heading("Long jobs", "Work", "Time", "Peak memory")

    def report(name, *arguments):
        seconds, megabytes = time_and_memory(*arguments)
        row(name, duration(seconds), f"{megabytes:,.0f} MB")

    encoded = [cv2.imencode(".png", image)[1].tobytes() for image in synthetic(600, (64, 64))]
    for number in range(100_000):
        folder = Path("set", f"part{number // 10_000}", f"class{number % 6}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(encoded[number % 600])
    command(*TEXTUREKIT, "extract", "set/part0/class0/0.png", "-o", "t.csv")()
    for count, folder in ((10_000, "set/part0"), (100_000, "set")):
        report(f"`extract`, {count:,} images of 64×64", *TEXTUREKIT, "extract", folder, "-o", "t.csv", "--no-cache")
    report(
        "`reproduce spectral`, KTH-TIPS from files",
        *TEXTUREKIT,
        "reproduce",
        "spectral",
        data("kth_tips"),
        "--no-cache",
    )
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import harness, texturekit as tk; "
    for name in ("nearest", "bayes"):
        script = f"tk.evaluate(*harness.feature_table(50_000, 28, 30), classifier={name!r}, leave_one_out=True)"
        report(f"Leave-one-out, `{name}`, 50,000 × 30", sys.executable, "-c", prelude + script)
    script = (
        "import pandas; names = tk.TextureFeatures().get_feature_names_out(); "
        "X, y = harness.feature_table(100_000, 20, len(names)); "
        "tk.TextureClassifier().fit(pandas.DataFrame(X, columns=names, copy=False), y)"
    )
    report("Training `kernel`, 100,000 rows as wide as `multiscale`", sys.executable, "-c", prelude + script)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "nodata": 0}
    with rasterio.open(
        "big.tif", "w", width=20_000, height=20_000, count=1, dtype="uint16", tiled=True, compress="lzw", **place
    ) as file:
        band = synthetic(1, (1000, 20_000), "16-bit")[0]
        for top in range(0, 20_000, 1000):
            file.write(band, 1, window=((top, top + 1000), (0, 20_000)))
    arguments = ["map", "big.tif", "-o", "maps.tif", "--features", "contrast,correlation,entropy"]
    report("`map`, 20,000×20,000 GeoTIFF, 3 statistics, 4 directions", *TEXTUREKIT, *arguments)


def dask():
    heading("Dask against threads, `extract` on the same cores", "Images", "Threads", "Dask", "Dask's throughput")
    program, listing = [sys.executable, "-m", "dask"], Path("scheduler.json")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [
        subprocess.Popen(
            [*program, "scheduler", *local, "--port", "0", "--scheduler-file", listing], stderr=subprocess.DEVNULL
        )
    ]
    try:
        for _ in range(600):
            if listing.exists() and listing.read_text().rstrip().endswith("}"):
                break
            time.sleep(0.1)
        address = json.loads(listing.read_text())["address"]
        worker = [*program, "worker", address, *local, "--nthreads", "1", "--no-nanny"]
        processes += [subprocess.Popen(worker, stderr=subprocess.DEVNULL) for _ in os.sched_getaffinity(0)]
        for name, repeats in (("kth_tips", 10), ("eurosat_1500", 10)):
            for copy in range(repeats):  # a file that is only named again would not be measured again
                shutil.copytree(data(name), f"{name}/{copy}")
            arguments = [*TEXTUREKIT, "extract", name, "-o", "t.csv", "--no-cache"]
            command(*arguments, "--scheduler", address)()
            threads, workers = best(command(*arguments)), best(command(*arguments, "--scheduler", address))
            count = len(np.loadtxt("t.csv", str, delimiter=",", usecols=0)) - 1
            row(f"{count:,} of `{name}`", duration(threads), duration(workers), f"{100 * threads / workers:.0f} %")
    finally:
        for process in processes:
            process.kill()
