"""Every feature through the function, the estimator and the command, on synthetic inputs, on one core.

A cell is our time, and in brackets how many times longer the peer takes. A command's peer is a script that
does the same from the same files, and both pay for their start-up.
"""

import importlib.util
import pickle
import shutil
from functools import partial
from math import comb
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import peers
import texturekit as tk
from harness import (
    PEER_SCRIPT,
    TEXTUREKIT,
    best,
    command,
    duration,
    feature_table,
    heading,
    race,
    ratio,
    row,
    synthetic,
)

DOORS = ("Peer", "Function", "Estimator", "Command")
IMAGES = (
    (4000, (16, 16), "8-bit", False),
    (1000, (97, 131), "16-bit", False),
    (200, (300, 400), "colour", False),
    (80, (480, 640), "float", True),
    (1, (8000, 8000), "8-bit", False),
)
TABLES = ((10, 2), (1000, 10), (10_000, 200), (100_000, 20))


def cell(ours, peer):
    return f"{duration(ours)} ({ratio(peer, ours)})"


def against_script(ours, peer):
    return cell(best(command(*TEXTUREKIT, *ours, "--jobs", 1)), best(command(*PEER_SCRIPT, *peer)))


def features():
    for count, shape, kind, masked in IMAGES:
        images, folder = synthetic(count, shape, kind), Path("images")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number, image in enumerate(images):
            cv2.imwrite(f"images/{number:05}.{'tif' if kind == 'float' else 'png'}", image)
        mask = (
            cv2.circle(np.zeros(shape, np.uint8), (shape[1] // 2, shape[0] // 2), shape[1] // 2, 1, -1) > 0
            if masked
            else None
        )
        masks, mask_file = [mask] * count, ["mask.png"] * masked
        if masked:
            cv2.imwrite("mask.png", mask * np.uint8(255))
        floor = best(lambda folder=folder: [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in folder.iterdir()])
        title = f"{count:,} × {shape[0]}×{shape[1]} {kind}{', masked' * masked}"
        heading(f"{title}; decoding alone takes {duration(floor)}", "Set", *DOORS)
        for name, (peer_name, measure) in peers.FEATURES.items():
            tk.extract([images[0][:1100, :1100]], name, masks=[mask])
            peer = best(partial(list_map, measure, images, masks))
            function = best(partial(tk.extract, images, name, masks=masks, jobs=1))
            estimator = best(partial(tk.TextureFeatures(name, jobs=1).transform, images, masks))
            ours = [
                "extract",
                folder,
                "-o",
                "t.csv",
                "--features",
                name,
                "--no-cache",
                *["--mask"] * masked,
                *mask_file,
            ]
            script = against_script(ours, ["extract", name, folder, "p.txt", *mask_file])
            row(f"`{name}`", peer_name, cell(function, peer), cell(estimator, peer), script)


def list_map(function, *columns):
    return list(map(function, *columns))


def saved_table(rows, classes, width):
    X, y = feature_table(rows, classes, width)
    frame = pd.DataFrame(X).add_prefix("f")
    frame.assign(label=y).to_csv("table.csv", index=False)
    return frame, y


def fit_and_predict(model, frame, y):
    return model.fit(frame[: len(y) // 2], y[: len(y) // 2]).predict(frame[len(y) // 2 :])


def classifiers():
    columns = "Classifier, rows, classes", *DOORS, "Our accuracy", "The peer's"
    heading("Classifiers: train on half of 64 features, and predict the rest", *columns)
    names = {"kernel": "SVC grid search", "bayes": "GaussianNB", "nearest": "KNeighbors", "mlp": "MLPClassifier"}
    for rows, classes in TABLES:
        frame, y = saved_table(rows, classes, 64)
        for name, peer_name in names.items():
            tk.evaluate(frame[:1000], y[:1000], classifier=name, splits=1)
            peer = best(partial(peers.half_split_accuracy, name, frame, y))
            function = best(partial(tk.evaluate, frame, y, classifier=name, splits=1, train=0.5, jobs=1))
            estimator = best(partial(fit_and_predict, tk.TextureClassifier(classifier=name, jobs=1), frame, y))
            ours = ["evaluate", "table.csv", "--classifier", name, "--splits", 1, "--train", 0.5]
            script = against_script(ours, ["evaluate", name, "table.csv"])
            halves = [train_test_split(np.arange(rows), train_size=0.5, stratify=y, random_state=0)]  # the peer's
            scores = (
                tk.evaluate(frame, y, classifier=name, cv=halves).accuracy.mean,
                peers.half_split_accuracy(name, frame, y),
            )
            cells = cell(function, peer), cell(estimator, peer), script, *(f"{score:.1%}" for score in scores)
            row(f"`{name}`, {rows:,}, {classes}", peer_name, *cells)


def searches():
    heading("Searches for 4 features; the peer is extrapolated from 10 subsets", "Search, rows × features", *DOORS)
    for rows, classes, width in ((60, 2, 24), (2000, 10, 24), (20_000, 50, 10)):
        frame, y = saved_table(rows, classes, width)
        standard, rng = (frame / frame.std()).to_numpy(), np.random.default_rng(0)
        sample = [rng.permutation(width)[:4] for _ in range(10)]
        for name, peer_name in (("nearest", "KD-tree loop"), ("bayes", "GaussianNB loop")):
            each = best(partial(list_map, partial(peers.subset_accuracy, name, standard, y), sample)) / len(sample)
            start_up = best(command(*PEER_SCRIPT, "select", name, "table.csv", 4, 1))
            for search in ("exhaustive", "random", "forward"):
                options = {"size": 4, "search": search, "classifier": name, "samples": comb(width, 4) // 4, "jobs": 1}
                peer = each * tk.select(frame, y, outer_folds=0, **options).n_subsets
                function = best(partial(tk.select, frame, y, outer_folds=0, **options))
                estimator = best(partial(tk.SubsetSelector(**options).fit, frame, y))
                flags = [part for key, value in options.items() for part in (f"--{key}", value)]
                script = best(command(*TEXTUREKIT, "select", "table.csv", "--outer-folds", 0, *flags))
                cells = cell(function, peer), cell(estimator, peer), cell(script, start_up + peer)
                row(f"`{name}` {search}, {rows:,} × {width}", peer_name, *cells)


def scenes():
    heading("Maps (window 15, 32 levels, one offset, 6 statistics) and segmentation", "Work", *DOORS)
    for shape, kind in (((64, 64), "8-bit"), ((700, 900), "16-bit"), ((1500, 1100), "colour"), ((2500, 2500), "float")):
        if not importlib.util.find_spec("xrspatial"):
            break
        image = synthetic(1, shape, kind)[0]
        cv2.imwrite("scene.tif", image)
        peers.xrspatial_maps(image[:32, :32], 15)
        function = best(
            partial(tk.texture_map, image, features=peers.XRSPATIAL_STATISTICS, levels=32, offsets=[(0, 1)], jobs=1)
        )
        ours = [
            "map",
            "scene.tif",
            "-o",
            "m.tif",
            "--features",
            peers.XRSPATIAL_STATISTICS,
            "--levels",
            32,
            "--offsets",
            "0,1",
        ]
        script = against_script(ours, ["texture_map", "scene.tif", "p.tif"])
        peer = best(partial(peers.xrspatial_maps, image, 15))
        row(f"Map {shape[0]}×{shape[1]} {kind}", "xarray-spatial", cell(function, peer), "none", script)
    for side, window in ((400, 16), (1000, 32), (2500, 128)):
        images, labels = synthetic(120, (window, window)), np.arange(120) % 6
        model = tk.TextureClassifier(jobs=1).fit(images, labels)
        model.save("m.tkm")
        X = np.array(list(map(peers.FEATURES["multiscale"][1], images)))
        theirs = peers.classifier("kernel", X, labels).fit(X, labels)
        Path("peer.pickle").write_bytes(pickle.dumps(theirs))
        cv2.imwrite("scene.png", image := synthetic(1, (side, side))[0])
        estimator = cell(*race(partial(model.segment, image), partial(peers.window_loop, image, window, theirs)))
        script = against_script(
            ["segment", "m.tkm", "scene.png", "-o", "c.tif"], ["segment", "peer.pickle", "scene.png", window, "p.npy"]
        )
        row(f"Segment {side}×{side}, window {window}", "a loop of LBP + mahotas, and SVC", "none", estimator, script)
