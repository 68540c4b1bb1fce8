"""How well `explore` recovers known classes, and how fast."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np

import peers
import texturekit as tk
from harness import (
    TEXTUREKIT,
    VERSUS,
    data,
    duration,
    feature_table,
    heading,
    race,
    row,
    synthetic,
    time_and_memory,
    versus,
)


def quality():
    from sklearn.metrics import adjusted_rand_score

    heading("Adjusted Rand index", "Data", "Features", "Given the true number", "Left to choose", "Chosen (true)")
    for name in ("kth_tips", "kather_800", "eurosat_1500"):
        for features in ("multiscale", "deep"):
            table = tk.extract(data(name), features, cache=True)
            labels = [Path(path).parent.name for path in table.index]
            told = tk.explore(table, clusters=len(set(labels)))
            free = tk.explore(table)
            scores = (f"{adjusted_rand_score(labels, found.clusters):.2f}" for found in (told, free))
            row(name, features, *scores, f"{free.n_clusters} ({len(set(labels))})")


def speed():
    heading("Clusters and a map, from a table of 500 features", *VERSUS)
    for rows in (100, 1000, 3000):
        X, _ = feature_table(rows, 10, 500)
        times = race(lambda X=X: tk.explore(X, clusters=10, jobs=1), lambda X=X: peers.clusters_and_map(X))
        versus(f"{rows:,} rows", "scikit-learn's spectral clustering and t-SNE", *times)


def memory():
    heading("The command, on two cores", "Images of 64×64", "Time", "Peak memory", "Page")
    rng = np.random.default_rng(0)
    sheets = synthetic(600, (400, 400))
    for number in range(100_000):
        top, left = rng.integers(0, 400 - 64, 2)
        os.makedirs(folder := f"many/{number // 1000}", exist_ok=True)
        cv2.imwrite(f"{folder}/{number}.bmp", sheets[number % 600][top : top + 64, left : left + 64])
    seconds, megabytes = time_and_memory(*TEXTUREKIT, "explore", "many", "-o", "page.html", "--no-cache")
    row("100,000", duration(seconds), f"{megabytes:,.0f} MB", f"{os.path.getsize('page.html') / 1e6:.1f} MB")
    shutil.rmtree("many")
