"""Timing, inputs and tables for the benchmarks."""

import math
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from texturekit.studies.synthetic import PATTERNS, texture

TEXTUREKIT = [str(Path(sys.executable).with_name("texturekit"))]
PEER_SCRIPT = [sys.executable, str(Path(__file__).with_name("peer_script.py"))]


def data(name):
    if "TEXTUREKIT_DATA" not in os.environ:
        sys.exit("this benchmark reads real data; set TEXTUREKIT_DATA to its folder")
    return Path(os.environ["TEXTUREKIT_DATA"], name).resolve()


def best(call, budget=0.4):
    """The least time of as many calls as fit the budget. Give slow calls that compile a warm-up first."""
    times = []
    while sum(times) < budget or (len(times) < 2 and sum(times) < 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def race(*calls, budget=0.6):
    """Turn about, so that a slow spell of the machine hits every side."""
    calls[0]()  # ours, which may compile
    first = [best(call, budget / 2) for call in calls]
    return [
        min(seconds, best(call, budget / 2)) if seconds < 2 else seconds
        for seconds, call in zip(first, calls, strict=True)
    ]


def command(*arguments):
    return lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


def time_and_memory(*arguments):
    """Seconds, and the peak resident megabytes. A small process starts it, as a child inherits its parent's peak."""
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    done = command(sys.executable, "-c", starter, *arguments)()
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024


def synthetic(count, shape, kind="8-bit"):
    """Images that nothing was tuned to. Large ones repeat a patch of 700×900."""
    rng, names = np.random.default_rng(5), list(PATTERNS)

    def plane(i):
        patch = texture(names[i % len(names)], (min(shape[0], 700), min(shape[1], 900)), rng)
        return np.pad(patch, [(0, n - m) for n, m in zip(shape, patch.shape, strict=True)], "symmetric")

    forms = {
        "8-bit": plane,
        "16-bit": lambda i: plane(i).astype(np.uint16) * 16 + rng.integers(0, 16, shape, np.uint16),
        "float": lambda i: plane(i) / np.float32(255) + rng.random(shape, np.float32) / 255,
        "colour": lambda i: cv2.merge([plane(i), plane(i), plane(i + 1)]),
    }
    return [forms[kind](i) for i in range(count)]


def feature_table(rows, classes, width):
    rng = np.random.default_rng(5)
    y = np.arange(rows) % classes
    latent = rng.normal(size=(classes, 12))[y] + 0.7 * rng.normal(size=(rows, 12))
    return np.tanh(latent @ rng.normal(size=(12, width)) / 3) + 0.1 * rng.normal(size=(rows, width)), y


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:,.{max(0, 2 - int(math.log10(seconds * scale)))}f} {unit}"


def ratio(peer, ours):
    return f"{peer / ours:,.{1 if peer < 20 * ours else 0}f}×"


def heading(title, *columns):
    print(f"\n### {title}")
    header(*columns)


def header(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def versus(work, peer_name, ours, peer):
    row(work, duration(ours), peer_name, duration(peer), ratio(peer, ours))


VERSUS = ("Work", "texturekit", "Peer", "Peer's time", "Ratio")
