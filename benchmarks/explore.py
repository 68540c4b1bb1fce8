"""How well `explore` recovers known classes, and how fast."""

import os
import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import peers
import texturekit as tk
from harness import (
    TEXTUREKIT,
    data,
    duration,
    feature_table,
    heading,
    race,
    ratio,
    row,
    synthetic,
    time_and_memory,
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


def counts():
    """Explore five random subsets of each size, and up to 60 images of each class alone."""
    import pandas as pd

    heading("Clusters chosen", "Data", "Kinds", "80 images", "160", "400", "Classes alone that give 1")
    for name in ("kth_tips", "kather_800", "eurosat_1500", "kylberg_6"):
        table = pd.DataFrame(tk.extract(data(name), cache=True))
        classes = table.groupby([Path(path).parent.name for path in table.index])
        cells = []
        for size in (80, 160, 400):
            each = min(size // len(classes), classes.size().min())
            found = sorted(tk.explore(classes.sample(each, random_state=seed)).n_clusters for seed in range(5))
            cells.append(f"{found[2]} ({found[0]} to {found[-1]})")
        alone = [tk.explore(rows.sample(min(60, len(rows)), random_state=0)).n_clusters for _, rows in classes]
        row(name, str(len(classes)), *cells, str(alone.count(1)))


def labelling():
    """Simulate a user who labels 100 images truly, and count the wrong proposals among all the others."""
    import pandas as pd

    heading("Errors left after 100 labels", "Data", "At random", "100 in one run", "20, then 80", "5 runs of 20")
    for name in ("kth_tips", "kather_800", "eurosat_1500"):
        whole = tk.extract(data(name), cache=True)
        errors = []
        for seed in range(8):
            # The order is fixed by the images, so each seed gets its own nine tenths of them.
            table = pd.DataFrame(whole).sample(frac=0.9, random_state=seed)
            truth = np.array([Path(path).parent.name for path in table.index])

            def explored(rows, table=table, truth=truth):
                labels = pd.DataFrame({"path": table.index[rows], "label": truth[rows]})
                return tk.explore(table, clusters=1, labels=labels if rows else None)

            start = explored([])
            results = [explored(np.random.default_rng(seed).permutation(len(table))[:100].tolist())]
            for batches in ([100], [20, 80], [20] * 5):
                found = start
                rows = []
                for size in batches:
                    rows += found.review_order[:size].tolist()
                    found = explored(rows)
                results.append(found)
            errors.append([np.sum((found.proposals != truth) & (found.certainty > 0)) for found in results])
        random, *ordered = np.mean(errors, axis=0)
        row(name, f"{random:.1f}", *(f"{count:.1f} ({count / random - 1:+.0%})" for count in ordered))


def agreement(labels, clusters, places):
    """The clusters' adjusted Rand index, and the share of each row's ten neighbours on the map that have its class."""
    from sklearn.metrics import adjusted_rand_score
    from sklearn.neighbors import NearestNeighbors

    labels = np.asarray(labels)
    neighbours = NearestNeighbors(n_neighbors=10).fit(places).kneighbors(return_distance=False)
    return f"{adjusted_rand_score(labels, clusters):.2f}, {np.mean(labels[neighbours] == labels[:, None]):.0%}"


def speed():
    """Both sides get the same table and the true number of classes. UMAP's compile time is not counted."""
    qualities = "Our Rand index, neighbour purity", "The peer's"
    heading(
        "Clusters and a map from a table, against UMAP and k-means", "Table", "texturekit", "UMAP", "Ratio", *qualities
    )
    tables = {f"Synthetic, {rows:,} × 500": feature_table(rows, 10, 500) for rows in (100, 1000, 5000)}
    for name in ("kth_tips", "kather_800", "eurosat_1500"):
        table = tk.extract(data(name), cache=True)
        tables[f"`{name}`"] = table, [Path(path).parent.name for path in table.index]
    for name, (X, labels) in tables.items():
        ours = partial(tk.explore, X, clusters=len(set(labels)), jobs=1)
        theirs = partial(peers.clusters_and_map, X, len(set(labels)))
        found = ours()
        scores = agreement(labels, found.clusters, found.places), agreement(labels, *theirs())
        our_time, their_time = race(ours, theirs)
        row(name, duration(our_time), duration(their_time), ratio(their_time, our_time), *scores)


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
