"""Measure every figure in docs/accuracy.md.

TEXTUREKIT_DATA=folder python benchmarks/accuracy.py [accuracy families changes mosaic calibration flag speed large]
"""

import re
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from timeit import repeat

import cv2
import numpy as np
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import texturekit as tk
from harness import data, header, row
from texturekit._core.parallel import serial_libraries
from texturekit.features.multiscale import colour, lbp, orientation, shape
from texturekit.features.multiscale import measure as multiscale
from texturekit.features.multiscale.scalespace import derivatives, scale_space
from texturekit.features.multiscale.tiling import Stack
from texturekit.image.image import as_image
from texturekit.learn.base import Training
from texturekit.learn.kernel.classifier import KernelRidge
from texturekit.learn.kernel.novelty import Novelty

SETS = ("kth_tips", "kather_800", "eurosat_1500")
GROUPS = {"kth_tips": r"scale_(\d)", "kather_800": r"CRC-Prim-HE-(\d\d)"}
FAMILIES = {"shape": "shape", "lbp": "lbp", "orientation": "orientation", "colour": "colour|detail|chroma"}


@cache
def load(name):
    """Paths, features and class codes."""
    paths = sorted(data(name).glob("*/*"))
    return paths, tk.extract(paths), np.unique([path.parent.name for path in paths], return_inverse=True)[1]


def groups_of(name):
    return np.array([int(re.search(GROUPS[name], path.name)[1]) for path in load(name)[0]])


def training(name, rows):
    _, X, y = load(name)
    return Training(
        np.ascontiguousarray(X.to_numpy()[rows]), y[rows], np.arange(len(rows)), y.max() + 1, multiscale.COLUMNS
    )


def splits(name, count, train=0.4):
    _, X, y = load(name)
    return StratifiedShuffleSplit(count, train_size=train, random_state=0).split(X, y)


def percent(share, digits=1):
    return f"{100 * share:.{digits}f}"


PROTOCOLS = (*SETS, "kth_tips, 5 a class", "kth_tips by scale", "kather_800 by slide")


def scores(table=lambda name: load(name)[1], count=20, **options):
    """The accuracy under each of `PROTOCOLS`."""

    def score(name, **protocol):
        return percent(tk.evaluate(table(name), load(name)[2], **protocol, **options).accuracy.mean, 2)

    return [
        *(score(name, splits=count, train=0.4) for name in SETS),
        score("kth_tips", splits=count, train=5 / 81),
        *(score(name, splits=count, train=0.4, groups=groups_of(name)) for name in GROUPS),
    ]


def accuracy():
    header("", *PROTOCOLS)
    row("Defaults", *scores())
    row("Defaults, 100 other splits", *scores(count=100, seed=1))
    grid = {"C": [1, 10, 100], "gamma": np.array([0.1, 0.3, 1]) / len(multiscale.COLUMNS)}
    row(
        "scikit-learn `SVC` with a grid search",
        *scores(classifier=make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, cv=2))),
    )
    row("Column names hidden", *scores(lambda name: load(name)[1].to_numpy()))

    @cache
    def with_brightness(name):
        paths, X, _ = load(name)
        return X.assign(ms_brightness_log=[np.log(tk.read_image(path).mean()) for path in paths])

    row("With absolute brightness added", *scores(with_brightness))


def families():
    header("Columns", "Count", *PROTOCOLS)
    choices = {"All": "."} | {f"Without {name}": f"^(?!ms_({start})_)" for name, start in FAMILIES.items()}
    for title, pattern in (choices | {"`lbp` alone": "^ms_lbp_"}).items():
        kept = [name for name in multiscale.COLUMNS if re.search(pattern, name)]
        row(title, len(kept), *scores(lambda name, kept=kept: load(name)[1][kept]))


def changes():
    """Train on the images as they are, and test on changed ones."""
    random = np.random.default_rng(0)

    def middle(side, image):
        top, left = (max(length - side, 0) // 2 for length in image.shape[:2])
        return image[top : top + side, left : left + side], None

    def turned(image):
        height, width = image.shape[:2]
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 30, 1)
        inside = cv2.warpAffine(np.ones((height, width), np.uint8), matrix, (width, height))
        return cv2.warpAffine(
            image, matrix, (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
        ), inside

    header("Change to the test images", *GROUPS)
    for title, change in {
        "None": lambda image: (image, None),
        "Turned by 30°": turned,
        "Gamma 0.8": lambda image: (image**0.8, None),
        "Haze: 0.8 v + 25": lambda image: (0.8 * image + 25, None),
        "Noise of 2 grey levels": lambda image: (image + random.normal(0, 2, image.shape), None),
        "30 % masked in blobs": lambda image: (
            image,
            cv2.GaussianBlur(random.normal(size=image.shape[:2]), (0, 0), 6) > -0.025,
        ),
        "30 % masked in single pixels": lambda image: (image, random.random(image.shape[:2]) > 0.3),
        "Middle 64×64": partial(middle, 64),
        "Middle 32×32": partial(middle, 32),
    }.items():
        cells = []
        for name in GROUPS:
            paths, _, y = load(name)
            X = multiscale.measure([as_image(*change(tk.read_image(path))).trimmed() for path in paths])
            right = [
                KernelRidge.fit(training(name, train)).probabilities(X[test]).argmax(axis=1) == y[test]
                for train, test in splits(name, 5)
            ]
            cells.append(percent(np.mean(right)))
        row(title, *cells)


def mosaic():
    """Train on half of kth_tips, and segment a mosaic of 100 of the other images."""
    paths, _, y = load("kth_tips")
    train, test = next(splits("kth_tips", 1, 0.5))
    model = tk.TextureClassifier().fit([paths[i] for i in train], y[train])
    test = [i for i in test if tk.read_image(paths[i]).shape == (200, 200)][:100]
    scene = np.block([[tk.read_image(paths[i]) for i in test[start : start + 10]] for start in range(0, 100, 10)])
    truth = np.kron(y[test].reshape(10, 10), np.ones((200, 200), int))
    from_seam = np.minimum(np.arange(2000) % 200, 199 - np.arange(2000) % 200)
    header("Window", "Right, more than half a window from a seam", "Right, all pixels")
    for window in (64, 128, 192):
        right, far = model.segment(scene, window)[0] == truth, from_seam >= window // 2
        row(window, percent(right[far][:, far].mean()), percent(right.mean()))


def calibration():
    """Expected calibration error of the top probability, over ten equal bins."""
    header("Data", "Mean confidence", "Accuracy", "Calibration error")
    cases = [(name, name, splits(name, 20), None) for name in SETS]
    cases.append(("kth_tips, 5 a class", "kth_tips", splits("kth_tips", 20, 50), None))
    slides = groups_of("kather_800")
    by_slide = [(np.flatnonzero(slides != slide), np.flatnonzero(slides == slide)) for slide in set(slides)]
    cases.append(("kather_800, each slide left out, groups given", "kather_800", by_slide, slides))
    cases.append(("The same, groups not given", "kather_800", by_slide, None))
    for title, name, parts, groups in cases:
        _, X, y = load(name)
        confidence, right = [], []
        for train, test in parts:
            rows = training(name, train)
            rows = rows if groups is None else replace(rows, groups=groups[train])
            chances = KernelRidge.fit(rows).probabilities(X.to_numpy()[test])
            confidence.extend(chances.max(axis=1))
            right.extend(chances.argmax(axis=1) == y[test])
        gaps = np.bincount(np.minimum(np.multiply(confidence, 10).astype(int), 9), np.subtract(confidence, right))
        row(title, *map(percent, (np.mean(confidence), np.mean(right), np.abs(gaps).sum() / len(right))))


def flag():
    header("Data", "False alarms", "Class left out: mean", "Worst class", "Best class", "The other data sets")
    for name in SETS:
        _, table, y = load(name)
        X, others = table.to_numpy(), np.vstack([load(other)[1] for other in SETS if other != name])
        caught, alarms, foreign = np.zeros(y.max() + 1), [], []
        for train, test in splits(name, 5):
            for code in range(len(caught)):
                novelty = Novelty.fit(training(name, train[y[train] != code]))
                caught[code] += novelty.unfamiliar(X[y == code]).mean() / 5
                alarms.append(novelty.unfamiliar(X[test[y[test] != code]]).mean())
            foreign.append(Novelty.fit(training(name, train)).unfamiliar(others).mean())
        row(name, *map(percent, (np.mean(alarms), caught.mean(), caught.min(), caught.max(), np.mean(foreign))))


def milliseconds(function):
    return 1000 * min(repeat(function, number=3, repeat=15)) / 3


def speed():
    image = np.tile(tk.read_image(load("kather_800")[0][0]), (2, 2, 1))
    header("Image", "ms, one at a time", "ms, in stacks", "Speed-up of stacks on two threads")
    with serial_libraries, ThreadPoolExecutor(2) as pool:
        for side in (16, 32, 64, 200):
            for kind, pixels in (("grey", image[:side, :side, 1]), ("colour", image[:side, :side])):
                pictures = [as_image(pixels)] * (2**18 // max(side, 64) ** 2)
                alone = milliseconds(partial(multiscale.measure, pictures[:1]))
                stacked = milliseconds(partial(multiscale.measure, pictures))
                paired = milliseconds(lambda both=(pictures, pictures): list(pool.map(multiscale.measure, both)))
                row(
                    f"{side}×{side} {kind}",
                    f"{alone:.2f}",
                    f"{stacked / len(pictures):.2f}",
                    f"{2 * stacked / paired:.1f}",
                )

        stack = Stack(image[None, :200, :200].astype(float), np.full((1, 200**2), 200**-2, np.float32))
        space = scale_space(stack)
        jets = derivatives(space.levels, "jets")
        respond = partial(shape.respond, space.levels, jets, space.contrast, "responses")
        header("Part, 200×200 colour", "ms")
        for title, part in {
            "Blurs and derivatives": lambda: derivatives(scale_space(stack).levels, "jets"),
            "shape": lambda: shape.measure(space, respond()),
            "lbp": partial(lbp.patterns, space),
            "orientation": partial(orientation.measure, space, jets),
            "colour": partial(colour.measure, space, jets, respond()),
        }.items():
            row(title, f"{milliseconds(part):.2f}")

        header("Fit on 40 %, one core", "ms")
        for name in SETS:
            row(name, f"{milliseconds(partial(KernelRidge.fit, training(name, next(splits(name, 1))[0]))):.0f}")


def large():
    """Real rows are too few, so these are blends of two training rows of a class. Tests are real rows."""
    _, table, y = load("eurosat_1500")
    X, random = table.to_numpy(), np.random.default_rng(0)
    train, test = next(splits("eurosat_1500", 1))
    by_class = train[np.argsort(y[train])].reshape(y.max() + 1, -1)
    header("Rows", "Seconds", "Peak GB, table included", "Saved MB", "Accuracy")
    for count in (3000, 25_000, 100_000):
        labels = random.integers(len(by_class), size=count)
        first, second = by_class[labels, random.integers(by_class.shape[1], size=(2, count))]
        blends = X[first] + 0.5 * random.random((count, 1)) * (X[second] - X[first])
        tracemalloc.start()
        start = time.perf_counter()
        with serial_libraries:
            model = KernelRidge.fit(Training(blends, labels, first, len(by_class), multiscale.COLUMNS))
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] + blends.nbytes
        tracemalloc.stop()
        saved = sum(values.nbytes for values in model.arrays().values())
        right = model.probabilities(X[test]).argmax(axis=1) == y[test]
        row(f"{count:,}", f"{seconds:.0f}", f"{peak / 1e9:.1f}", f"{saved / 1e6:.1f}", percent(right.mean()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, families, changes, mosaic, calibration, flag, speed, large)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
