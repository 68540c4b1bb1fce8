"""The headline kernels against their peers, on one core."""

import importlib.util
import shutil
from functools import partial
from math import comb

import numpy as np
import pandas as pd
import tifffile
from sklearn.naive_bayes import GaussianNB

import peers
import texturekit as tk
from harness import (
    PEER_SCRIPT,
    TEXTUREKIT,
    VERSUS,
    best,
    command,
    data,
    duration,
    heading,
    race,
    ratio,
    row,
    synthetic,
    versus,
)


def haralick():
    def times(images, levels):
        calls = (partial(tk.haralick, jobs=1), peers.mahotas_haralick, peers.skimage_haralick)
        ours, *theirs = race(*(lambda call=call: [call(image, levels=levels) for image in images] for call in calls))
        return ours / len(images), min(theirs) / len(images)

    # Once it has freed a large block, glibc keeps its pages, as in any long job. The peers' temporaries gain most.
    np.empty(31 * 2**20, np.uint8)
    heading("Haralick statistics, with a warm allocator", *VERSUS)
    kth = [peers.read(path) for path in sorted(data("kth_tips").glob("*/*scale_3_im_[15]_*"))]
    for levels in (64, 256):
        work = f"`tk.haralick`, KTH-TIPS 200×200, {levels} levels"
        versus(work, "the faster of mahotas and scikit-image", *times(kth, levels))
    heading(
        "The same ratio by size and levels, on Kylberg images",
        "Side",
        *(f"{n} levels" for n in (8, 16, 32, 64, 128, 256)),
    )
    tiles = [peers.read(path) for path in sorted(data("kylberg_6").glob("*/*"))[::15]]
    mosaic = np.block([tiles[i : i + 4] for i in range(0, 16, 4)])
    for side in (32, 64, 128, 256, 512, 1024, 2048):
        images = [mosaic[i * 200 : i * 200 + side, :side].copy() for i in range(8 if side < 512 else 1)]
        row(side, *(ratio(*times(images, levels)[::-1]) for levels in (8, 16, 32, 64, 128, 256)))


def features():
    heading("Feature sets", *VERSUS)
    folder = data("kth_tips")
    paths = sorted(folder.glob("*/*.png"))
    one_thread = partial(tk.extract, paths, "spectral", jobs=1)
    name = "Pillow + scikit-image + mahotas"
    versus(
        "`spectral`, KTH-TIPS from files",
        name,
        *race(one_thread, lambda: [peers.spectral(peers.read(p)) for p in paths]),
    )
    ours = command(*TEXTUREKIT, "extract", folder, "-o", "t.csv", "--features", "spectral", "--jobs", 1, "--no-cache")
    versus(
        "The same as commands, start-up included",
        name,
        *race(ours, command(*PEER_SCRIPT, "extract", "spectral", folder, "p.txt")),
    )
    images = [peers.read(path) for path in sorted(data("kylberg_6").glob("*/*"))[::4]]
    calls = (peers.slices_autocorrelation, peers.fft_autocorrelation)
    ours, *theirs = race(
        partial(tk.extract, images, "correlative", jobs=1), *(lambda c=c: list(map(c, images)) for c in calls)
    )
    versus(
        "`correlative`, 576×576 arrays",
        "the faster of NumPy slices and SciPy's FFT",
        ours / len(images),
        min(theirs) / len(images),
    )
    for kind in ("8-bit", "colour"):
        images = synthetic(100, (200, 200), kind)
        ours, peer = race(
            partial(tk.extract, images, jobs=1),
            lambda images=images: list(map(peers.FEATURES["multiscale"][1], images)),
        )
        versus(f"`multiscale`, 200×200 {kind} arrays", peers.FEATURES["multiscale"][0], ours / 100, peer / 100)
    image = synthetic(1, (1200, 2400))[0]
    y, x = np.indices(image.shape)
    ids = (1 + y // 24 * 100 + x // 24) * (np.hypot(y % 24 - 11.5, x % 24 - 11.5) < 11)

    def loop():
        from scipy.ndimage import find_objects

        return [peers.mahotas_haralick(image[box], ids[box] == i) for i, box in enumerate(find_objects(ids), 1)]

    versus(
        "`haralick`, 5,000 small regions",
        "mahotas in a loop",
        *race(partial(tk.extract, [image], "haralick", regions=[ids], jobs=1), loop),
    )


def threads():
    heading("Two threads against one", "Work", "One", "Two", "Ratio")
    paths = sorted(data("kth_tips").glob("*/*.png"))
    large = synthetic(1, (6000, 6000))[0]
    work = {f"`{name}`, KTH-TIPS from files": partial(tk.extract, paths, name) for name in ("spectral", "multiscale")}
    work |= {f"`{name}`, one 6000×6000 image": partial(tk.extract, [large], name) for name in peers.FEATURES}
    work["`tk.texture_map`, 2000×2000"] = partial(tk.texture_map, large[:2000, :2000], features="contrast,entropy")
    for name, call in work.items():
        one, two = race(partial(call, jobs=1), partial(call, jobs=2), budget=3)
        row(name, duration(one), duration(two), f"{one / two:.2f}×")


def learning():
    heading("Splits and searches", *VERSUS)
    table = tk.extract(data("kth_tips"), "spectral")
    X, y, rng = table.to_numpy(), np.arange(810) // 81, np.random.default_rng(0)

    def loop():
        for order in (rng.permutation(810) for _ in range(500)):
            np.mean(GaussianNB().fit(X[order[:324]], y[order[:324]]).predict(X[order[324:]]) == y[order[324:]])

    ours, peer = race(partial(tk.evaluate, X, y, classifier="bayes", splits=10_000, jobs=1), loop)
    versus("10,000 naive Bayes splits on 810×312", "scikit-learn loop, from 500 splits", ours, 20 * peer)
    frame = pd.read_csv(data("correlative_4480.csv"))
    X, y = frame.drop(columns="label").to_numpy(), pd.factorize(frame["label"])[0]
    tk.select(X[::10], y[::10], size=4, outer_folds=0)
    standard, sample = X / X.std(axis=0), [rng.permutation(30)[:5] for _ in range(200)]
    ours, peer = race(
        partial(tk.select, X, y, size=5, outer_folds=0, jobs=1),
        lambda: [peers.subset_accuracy("nearest", standard, y, columns) for columns in sample],
    )
    versus("All 142,506 subsets of 5, 4480 rows", "KD-tree loop, from 200 subsets", ours, peer * comb(30, 5) / 200)


def maps():
    heading("Maps of 1024×1024, 32 levels, one offset", *VERSUS)
    image = np.block(
        [[peers.read(p) for p in sorted(data("kylberg_6").glob("*/*"))[i : i + 120 : 60]] for i in (0, 120)]
    )
    image = image[:1024, :1024].copy()
    tifffile.imwrite("scene.tif", image)
    for window in (7, 15, 31):
        ours = partial(tk.texture_map, image, window=window, levels=32, offsets=[(0, 1)], jobs=1)
        if importlib.util.find_spec("xrspatial"):
            peers.xrspatial_maps(image[:64, :64], window)
            times = race(
                partial(ours, features=peers.XRSPATIAL_STATISTICS), partial(peers.xrspatial_maps, image, window)
            )
            versus(f"Window {window}, 6 statistics", "xarray-spatial", *times)
        if otb := shutil.which("otbcli_HaralickTextureExtraction"):
            settings = {"xrad": window // 2, "yrad": window // 2, "xoff": 1, "yoff": 0, "nbbin": 32}
            flags = [part for name, value in settings.items() for part in (f"-parameters.{name}", value)]

            def file_to_file(ours=ours):
                maps = ours.func(tk.read_image("scene.tif"), **ours.keywords, features=peers.OTB_STATISTICS)
                tifffile.imwrite("ours.tif", np.array(list(maps.values())))

            peer = best(command(otb, "-in", "scene.tif", "-out", "otb.tif", *flags))
            versus(f"Window {window}, 8 statistics, file to file", "Orfeo ToolBox", best(file_to_file), peer)
    if importlib.util.find_spec("xrspatial"):
        other_maps()


def other_maps():
    heading("Maps of other images, one offset, 6 statistics", *VERSUS)
    nuclei = tifffile.imread(data("ordinary/nuclei_12bit.tif"))
    tissue = np.hstack([peers.read(path) for path in sorted(data("kather_800").glob("*/*"))[::100]])
    for name, image in (("Nuclei in 12 bits", nuclei), ("Tissue in colour", tissue)):
        for window, levels in ((5, 8), (15, 32), (21, 64)):
            options = {"window": window, "levels": levels, "offsets": [(0, 1)], "features": peers.XRSPATIAL_STATISTICS}
            times = race(
                partial(tk.texture_map, image, jobs=1, **options), partial(peers.xrspatial_maps, image, window, levels)
            )
            versus(f"{name}, window {window}, {levels} levels", "xarray-spatial", *times)
