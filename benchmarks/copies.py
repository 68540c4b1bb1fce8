"""Finding copies and overlaps: what is found, what is wrongly joined, what still leaks, and the time."""

import time

import cv2
import numpy as np

import texturekit as tk
from harness import data, duration, heading, row
from texturekit.dataset.copies.relations import find_relations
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
    thumbnails = np.array([thumbnail(as_image(image)) for image in images])
    return find_relations(np.empty((len(images), 0)), thumbnails, overlaps=False).copy_of


def spread_over(images, count):
    return [images[i] for i in np.linspace(0, len(images) - 1, count).astype(int)]


def found():
    heading("Copies found, % of 200; and images of the set itself that are copies, %", "Set", *CHANGES, "Own")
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


def turned(image, angle, zoom=1):
    matrix = cv2.getRotationMatrix2D((75, 75), angle, zoom)
    return cv2.warpAffine(image, matrix, (150, 150))[35:115, 35:115]


def crops(image, step, side=64):
    return [image[y : y + side, x : x + side] for y in (0, step) for x in (0, step)]


def noisy(image, rng):
    return np.clip(rng.normal(image, 4), 0, 255).astype(np.uint8)


VIEWS = {  # the number of source images, and what is made of each
    "Crops that overlap by 75 %": (100, lambda image, rng: crops(image, 16)),
    "Crops that overlap by half": (100, lambda image, rng: crops(image, 32)),
    "Shifts of 4 pixels": (100, lambda image, rng: crops(image, 4)),
    "Turns of 10°": (100, lambda image, rng: [turned(image, angle) for angle in (0, 10, 20, 30)]),
    "Zooms of 1.2 and 1.5": (100, lambda image, rng: [turned(image, 0, zoom) for zoom in (1, 1.2, 1.5)]),
    "Crops of other sizes": (100, lambda image, rng: [image[:80, :80], image[10:110, :120], image[30:94, 20:84]]),
    "40 frames, panning": (60, lambda image, rng: [noisy(image[:48, x : x + 48], rng) for x in range(40)]),
    "70 noisy frames, still": (30, lambda image, rng: [noisy(image[:48, :48], rng) for _ in range(70)]),
    "Crops, a tenth of all images": (400, lambda image, rng: crops(image, 16)[: 4 if rng.random() < 0.027 else 1]),
}


def overlaps():
    heading("Accuracy on two random labels, %", "Views of kather_800", "Sources", "Sets found", "Accuracy")
    images = read("kather_800")
    for name, (count, views) in VIEWS.items():
        rng = np.random.default_rng(0)
        made = [views(image, rng) for image in spread_over(images, count)]
        labels = np.repeat(rng.permutation(count) % 2, list(map(len, made)))
        result = tk.evaluate(tk.extract([view for own in made for view in own]), labels)
        row(name, str(count), str(result.n_groups), f"{100 * result.accuracy.mean:.1f}")


def speed(counts=(1000, 100_000), side=32):
    heading(f"Searching unrelated images of {side}×{side}", "Images", "Thumbnails", "Search", "evaluate", "Share")
    for count in counts:
        rng = np.random.default_rng(0)
        labels = np.arange(count) % 4
        noise = rng.integers(256, size=(count, side, side), dtype=np.uint8)
        images = [cv2.GaussianBlur(noise[i], (0, 0), 0.8 + 0.05 * label) for i, label in enumerate(labels)]
        tk.evaluate(images[:40], labels[:40], jobs=1)  # compiles
        values = tk.extract(images).to_numpy()
        loaded = list(map(as_image, images))
        times = [time.process_time()]
        thumbnails = np.array(list(map(thumbnail, loaded)))
        times.append(time.process_time())
        find_relations(values, thumbnails)
        times.append(time.process_time())
        tk.evaluate(images, labels, jobs=1)
        signing, searching, whole = np.diff([*times, time.process_time()])
        share = f"{100 * (signing + searching) / whole:.1f} %"
        row(f"{count:,}", *map(duration, (signing, searching, whole)), share)
