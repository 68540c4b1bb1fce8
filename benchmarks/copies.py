"""Finding copies: what is found, what is wrongly joined, what still leaks, and the time."""

import time

import cv2
import numpy as np

import texturekit as tk
from harness import data, duration, heading, row
from texturekit.dataset.copies.search import find_copies
from texturekit.dataset.copies.thumbnails import thumbnail
from texturekit.image.image import as_image

SETS = {"kth_tips": "*/*", "kather_800": "*/*", "eurosat_1500": "*/*", "magnetic_tile": "t*/*/*"}


def jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_UNCHANGED)


CHANGES = {
    "Turned": np.rot90,
    "Half size": lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "1.5× size": lambda image: cv2.resize(image, None, fx=1.5, fy=1.5),
    "JPEG 90": lambda image: jpeg(image, 90),
    "JPEG 50": lambda image: jpeg(image, 50),
    "Darker": lambda image: (0.6 * image).round().astype(np.uint8),
}


def read(name):
    return [np.asarray(tk.read_image(path)) for path in sorted(data(name).glob(SETS[name]))]


def copies_in(images):
    return find_copies(np.array([thumbnail(as_image(image)) for image in images]))


def spread_over(images, count):
    return [images[i] for i in np.linspace(0, len(images) - 1, count).astype(int)]


def found():
    heading("Copies found, % of 200; and images of the set itself that are joined, %", "Set", *CHANGES, "Joined")
    for name in SETS:
        images = read(name)
        some = spread_over(images, 200)
        shares = [
            np.mean(np.equal(*copies_in(some + list(map(change, some))).reshape(2, -1))) for change in CHANGES.values()
        ]
        own = copies_in(images)
        row(name, *(f"{100 * share:.1f}" for share in [*shares, np.mean(np.bincount(own)[own] > 1)]))


def leaks():
    heading("Accuracy on random labels, %: 300 images, each with one copy", "Set", *CHANGES)
    labels = np.tile(np.random.default_rng(0).permutation(300) % 2, 2)
    for name in ("kather_800", "eurosat_1500"):
        some = spread_over(read(name), 300)
        tables = [tk.extract(some + list(map(change, some))) for change in CHANGES.values()]
        row(name, *(f"{100 * tk.evaluate(table, labels).accuracy.mean:.1f}" for table in tables))


def speed(count=100_000, side=32):
    heading(f"Finding copies among {count:,} images of {side}×{side}", "Signatures", "Search", "evaluate", "Share")
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 4
    noise = (rng.integers(256, size=(side, side), dtype=np.uint8) for _ in labels)
    images = [cv2.GaussianBlur(image, (0, 0), 0.8 + 0.05 * label) for image, label in zip(noise, labels, strict=True)]
    tk.evaluate(images[:40], labels[:40], jobs=1)  # compiles
    loaded = list(map(as_image, images))
    times = [time.process_time()]
    thumbnails = np.array(list(map(thumbnail, loaded)))
    times.append(time.process_time())
    find_copies(thumbnails)
    times.append(time.process_time())
    tk.evaluate(images, labels, jobs=1)
    signing, searching, whole = np.diff([*times, time.process_time()])
    row(*map(duration, (signing, searching, whole)), f"{100 * (signing + searching) / whole:.1f} %")
