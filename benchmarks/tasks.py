"""Images with bands, and the tasks beyond classes, through each interface. Cells are as in doors.py."""

import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile

import peers
import texturekit as tk
from doors import DOORS, against_script, cell, list_map
from explore import agreement
from harness import PEER_SCRIPT, TEXTUREKIT, best, command, heading, row, synthetic
from texturekit.studies.synthetic import PATTERNS, texture


def saved(images, write=cv2.imwrite, ending="png"):
    shutil.rmtree("images", ignore_errors=True)
    Path("images").mkdir()
    paths = [f"images/{number:05}.{ending}" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        write(path, image)
    return paths


def bands():
    heading("Bands of 16 bits; the peer measures each in turn", "Set, images", *DOORS)
    for count, side, n_bands in ((200, 64, 13), (2, 1000, 4)):
        images = list(map(np.dstack, np.split(np.array(synthetic(count * n_bands, (side, side), "16-bit")), count)))
        saved(images, partial(tifffile.imwrite, photometric="minisblack", planarconfig="contig"), "tif")
        for name in ("multiscale", "haralick"):
            tk.extract(images[:1], name, channel_axis=-1)
            peer = best(partial(list_map, partial(peers.by_band, name), images))
            function = best(partial(tk.extract, images, name, channel_axis=-1, jobs=1))
            estimator = best(partial(tk.TextureFeatures(name, channel_axis=-1, jobs=1).transform, images))
            ours = ["extract", "images", "-o", "t.csv", "--features", name, "--no-cache"]
            script = against_script(ours, ["bands", name, "images", "p.txt"])
            title = f"`{name}`, {count} × {side}×{side}×{n_bands}"
            row(title, peers.FEATURES[name][0], cell(function, peer), cell(estimator, peer), script)


def numbers():
    columns = *DOORS, "Our mean error", "The peer's"
    heading("A number from 128×128 images: train on half, and predict the rest", "Images", *columns)
    for count in (40, 1000):
        images, half = synthetic(count, (128, 128)), count // 2
        y = np.mean(images, axis=(1, 2))
        pd.DataFrame({"path": saved(images), "mean": y}).to_csv("labels.csv", index=False)

        def fit_and_predict(images=images, y=y, half=half):
            return tk.TextureRegressor(jobs=1).fit(images[:half], y[:half]).predict(images[half:])

        errors = [f"{np.abs(found - y[half:]).mean():.3g}" for found in (fit_and_predict(), peers.numbers(images))]
        peer = best(partial(peers.numbers, images))
        function = best(partial(tk.evaluate, images, y, target=True, splits=1, train=0.5, jobs=1))
        ours = ["evaluate", "labels.csv", "--target", "mean", "--splits", 1, "--train", 0.5, "--no-cache"]
        script = against_script(ours, ["task", "numbers", "images"])
        cells = cell(function, peer), cell(best(fit_and_predict), peer), script
        row(f"{count:,}", "LBP + mahotas, KernelRidge", *cells, *errors)


def explore():
    """The function's peer is warmed first. The command's peer imports and compiles UMAP, as a user's script would."""
    qualities = "Our Rand index, neighbour purity", "The peer's"
    heading("Exploring 128×128 images; only our command makes a page", "Images", *DOORS, *qualities)
    for count in (40, 1000):
        saved(images := synthetic(count, (128, 128)))
        labels = np.arange(count) % len(PATTERNS)
        explored = partial(tk.explore, images, clusters=len(PATTERNS), jobs=1)
        found = explored()
        scores = agreement(labels, found.clusters, found.places), agreement(labels, *peers.explore(images))
        function = cell(best(explored), best(partial(peers.explore, images)))
        ours = ["explore", "images", "-o", "page.html", "--clusters", len(PATTERNS), "--no-cache"]
        script = against_script(ours, ["task", "explore", "images"])
        row(f"{count:,}", "LBP + mahotas, UMAP, k-means", function, "none", script, *scores)


def defects():
    heading("Defects in 256×256 images: learn half, and scan the rest", "Images", *DOORS)
    rng = np.random.default_rng(5)
    for count in (10, 60):
        paths = saved(images := [texture("pores", (256, 256), rng) for _ in range(count)])
        half = count // 2
        pd.DataFrame({"path": paths[:half]}).to_csv("good.csv", index=False)

        def fit_and_predict(images=images, half=half):
            return tk.DefectDetector(jobs=1).fit(images[:half]).predict(images[half:])

        fit_and_predict()
        estimator = cell(best(fit_and_predict), best(partial(peers.defects, images)))
        steps = ["train", "good.csv", "--defects", "-o", "m.tkm"], ["predict", "m.tkm", *paths[half:]]
        ours = sum(best(command(*TEXTUREKIT, *step, "--jobs", 1)) for step in steps)
        script = cell(ours, best(command(*PEER_SCRIPT, "task", "defects", "images")))
        row(count, "Windows of LBP + mahotas, nearest neighbour", "none", estimator, script)
