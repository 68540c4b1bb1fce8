"""Inspecting one frame: how well the outlines fit the defects, and how long `inspect` takes."""

import time

import cv2
import numpy as np
from rasterio.features import rasterize

import texturekit as tk
from harness import data, duration, heading, row
from texturekit.studies.synthetic import FLAWS, good_part, paste_flaw

FITS = ("Found", "Top outline touches, %", "Median ratio of areas", "Mean IoU")
FRAMES = {"1 megapixel": (1000, 1000), "5 megapixels": (2048, 2448)}
MOST_CALLS = 200
SECONDS = 60  # for each row of latencies


def fit_of(detector, image, truth):
    """The top outline's overlap with the true mask, their ratio of areas, and their IoU. None for a missed defect."""
    defects = detector.inspect(image).defects
    if not defects or not truth.any():
        return None
    corners = defects[0].polygon.tolist()
    inside = rasterize([{"type": "Polygon", "coordinates": [[*corners, corners[0]]]}], truth.shape) > 0
    shared = np.count_nonzero(inside & truth)
    return shared, inside.sum() / truth.sum(), shared / np.count_nonzero(inside | truth)


def summary(title, fits):
    found = [fit for fit in fits if fit]
    if not found:
        row(title, f"0 of {len(fits)}", "", "", "")
        return
    shared, ratios, overlaps = np.transpose(found)
    touching = f"{100 * np.mean(shared > 0):.0f}"
    row(title, f"{len(found)} of {len(fits)}", touching, f"{np.median(ratios):.2f}", f"{overlaps.mean():.2f}")


def outlines(features=None):
    heading(f"Outlines, with {features or 'default'} features", "Defects", *FITS)
    folder = data("magnetic_tile")
    detector = tk.DefectDetector(features).fit(folder)
    fits = []
    for mask in sorted(folder.glob("ground_truth/*/*")):
        [image] = folder.glob(f"test/{mask.parent.name}/{mask.stem.removesuffix('_mask')}.*")
        fits.append(fit_of(detector, image, cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE) > 127))
    summary("`magnetic_tile`", fits)

    rng = np.random.default_rng(0)
    by_kind = {kind: [] for kind in FLAWS}
    for surface in sorted(path for path in data("kylberg_6").iterdir() if path.is_dir()):
        images = [tk.read_image(path)[:256, :256] for path in sorted(surface.glob("*.png"))[:30]]
        detector = tk.DefectDetector(features).fit(images[:24])
        for kind, fits in by_kind.items():
            fits += [fit_of(detector, *paste_flaw(image, kind, rng)) for image in images[24:]]
    for kind, fits in by_kind.items():
        summary(f"`kylberg_6`, pasted {kind}", fits)


def latency(features=None, seconds=SECONDS):
    """Every other frame has a crack, so that the slowest calls include its outline."""
    heading(
        f"`inspect` on one core, with {features or 'default'} features", "Frame", "Calls", "Median", "99th percentile"
    )
    rng = np.random.default_rng(0)
    detector = tk.DefectDetector(features, jobs=1).fit([good_part(rng, (512, 512)) for _ in range(20)])
    for title, shape in FRAMES.items():
        good = good_part(rng, shape)
        frames = [good, paste_flaw(good, "crack", rng)[0]]
        detector.inspect(frames[1])
        times = []
        while len(times) < MOST_CALLS and sum(times) < seconds:
            start = time.perf_counter()
            detector.inspect(frames[len(times) % 2])
            times.append(time.perf_counter() - start)
        row(title, len(times), *map(duration, np.percentile(times, (50, 99))))


def deep():
    outlines("deep")
    latency("deep")
