"""Measure every figure in docs/accuracy.md. Features are kept in the feature cache, so that a second run is quick.

TEXTUREKIT_DATA=folder python benchmarks/accuracy.py [PART...]
"""

import re
import sys
import time
import tracemalloc
from functools import cache, partial

import cv2
import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit

import texturekit as tk
from harness import data, header, row
from texturekit._core.parallel import using_jobs
from texturekit.features.settings import Settings
from texturekit.learn.base import Training
from texturekit.learn.pipeline import Learner

SETS = ("kth_tips", "kather_800", "eurosat_1500")
GROUPS = {"kth_tips": r"scale_(\d)", "kather_800": r"CRC-Prim-HE-(\d\d)"}
PROTOCOLS = {  # the data, the share for training, and whether its groups are kept whole
    "kth_tips": ("kth_tips", 0.4, False),
    "5 a class": ("kth_tips", 5 / 81, False),
    "By scale": ("kth_tips", 0.4, True),
    "kather_800": ("kather_800", 0.4, False),
    "By slide": ("kather_800", 0.4, True),
    "eurosat_1500": ("eurosat_1500", 0.4, False),
    "fmd_small": ("fmd_small", 0.5, False),
}
SPLITS = 20


@cache
def paths_of(name):
    return np.array(sorted(data(name).glob("*/*")))


@cache
def labels_of(name):
    return np.unique([path.parent.name for path in paths_of(name)], return_inverse=True)[1]


def groups_of(name):
    return np.array([int(re.search(GROUPS[name], path.name)[1]) for path in paths_of(name)])


@cache
def table_of(name, features="multiscale"):
    return tk.extract(list(paths_of(name)), features, cache=True)


def splits_of(name, count, train=0.4):
    return StratifiedShuffleSplit(count, train_size=train, random_state=0).split(paths_of(name), labels_of(name))


def percent(share, digits=1):
    return f"{100 * share:.{digits}f}"


def scores(inputs=lambda name: list(paths_of(name)), **options):
    """The accuracy under each of `PROTOCOLS`. `inputs` gives a data set's images, or a table in their place."""
    for name, train, grouped in PROTOCOLS.values():
        groups = groups_of(name) if grouped else None
        # The views in kth_tips overlap, and papers split them at random all the same.
        apart = {"group_by": "none"} if name == "kth_tips" and not grouped else {}
        result = tk.evaluate(
            inputs(name), labels_of(name), splits=SPLITS, train=train, groups=groups, cache=True, **apart, **options
        )
        yield percent(result.accuracy.mean, 2)


def default():
    header("", *PROTOCOLS)
    row("The default, `multiscale`", *scores())


def deep():
    header("", *PROTOCOLS)
    row("`deep,multiscale`", *scores(features="deep,multiscale"))


def other_splits():
    header("", *PROTOCOLS)
    row("`deep,multiscale`, on the splits of seed 5", *scores(features="deep,multiscale", seed=5))


def joining():
    header("", *PROTOCOLS)
    row("`deep`", *scores(features="deep"))
    class_token = [column.name for column in Settings.of("deep").columns if column.part == "class12"]
    row("DINOv2's last class token alone", *scores(partial(table_of, features="deep"), columns=class_token))
    row("`multiscale` from a table, so without zoomed copies", *scores(table_of))


def parts():
    header("Columns", *PROTOCOLS)
    for part in ("shape", "lbp", "orientation", "colour"):
        columns = Settings.of().columns
        kept = [column.name for column in columns if part != ("colour" if column.colour else column.part)]
        row(f"Without {part}", *scores(table_of, columns=kept))


def overlapping():
    """Keep the overlapping views of kth_tips together, as `evaluate` does by default."""
    result = tk.evaluate(data("kth_tips"), splits=SPLITS, train=0.4, cache=True)
    header("Data", "Groups", "Accuracy")
    row("kth_tips", str(result.n_groups), percent(result.accuracy.mean, 2))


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
        pixels = cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
        return pixels, inside

    def blobs(image):
        return image, cv2.GaussianBlur(random.normal(size=image.shape[:2]), (0, 0), 6) > -0.025

    @cache
    def trained(name):
        train, test = next(splits_of(name, 1))
        return tk.TextureClassifier().fit(list(paths_of(name)[train]), labels_of(name)[train]), test

    header("Change to the test images", *GROUPS)
    for title, change in {
        "None": lambda image: (image, None),
        "Turned by 30°": turned,
        "Gamma 0.8": lambda image: (image**0.8, None),
        "Haze: 0.8 v + 25": lambda image: (0.8 * image + 25, None),
        "Noise of 2 grey levels": lambda image: (image + random.normal(0, 2, image.shape), None),
        "30 % masked in blobs": blobs,
        "30 % masked in single pixels": lambda image: (image, random.random(image.shape[:2]) > 0.3),
        "Middle 64×64": partial(middle, 64),
        "Middle 32×32": partial(middle, 32),
    }.items():
        cells = []
        for name in GROUPS:
            model, test = trained(name)
            images, masks = zip(*(change(tk.read_image(path)) for path in paths_of(name)[test]), strict=True)
            predicted = model.predict(tk.extract(list(images), masks=list(masks)))
            cells.append(percent(np.mean(predicted == labels_of(name)[test])))
        row(title, *cells)


def calibration():
    """Expected calibration error of the top probability, over ten equal bins."""
    header("Data", "Mean confidence", "Accuracy", "Calibration error")
    cases = [(name, name, splits_of(name, 10), None) for name in SETS]
    cases.append(("kth_tips, 5 a class", "kth_tips", splits_of("kth_tips", 10, 50), None))
    slides = groups_of("kather_800")
    by_slide = [(slides != slide, slides == slide) for slide in set(slides)]
    cases.append(("kather_800, each slide left out, groups given", "kather_800", by_slide, slides))
    cases.append(("The same, groups not given", "kather_800", by_slide, None))
    for title, name, splits, groups in cases:
        X, y = table_of(name), labels_of(name)
        confidence, right = [], []
        for train, test in splits:
            model = tk.TextureClassifier().fit(
                X.iloc[train], y[train], groups=None if groups is None else groups[train]
            )
            chances = model.predict_proba(X.iloc[test])
            confidence.extend(chances.max(axis=1))
            right.extend(model.classes_[chances.argmax(axis=1)] == y[test])
        bins = np.minimum(np.multiply(confidence, 10).astype(int), 9)
        gaps = np.bincount(bins, np.subtract(confidence, right))
        row(title, *map(percent, (np.mean(confidence), np.mean(right), np.abs(gaps).sum() / len(right))))


def large():
    """Real rows are too few, so these are blends of two training rows of a class. Tests are real rows."""
    X, y = table_of("eurosat_1500").to_numpy(), labels_of("eurosat_1500")
    random = np.random.default_rng(0)
    train, test = next(splits_of("eurosat_1500", 1))
    by_class = train[np.argsort(y[train])].reshape(y.max() + 1, -1)
    header("Rows", "Seconds", "Peak GB, table included", "Saved MB", "Accuracy")
    for count in (3000, 25_000, 100_000):
        labels = random.integers(len(by_class), size=count)
        first, second = by_class[labels, random.integers(by_class.shape[1], size=(2, count))]
        blends = X[first] + 0.5 * random.random((count, 1)) * (X[second] - X[first])
        tracemalloc.start()
        start = time.process_time()
        with using_jobs(1):
            model = Learner().fit(Training(blends, labels, first, len(by_class), Settings.of().columns))
        seconds = time.process_time() - start
        peak = tracemalloc.get_traced_memory()[1] + blends.nbytes
        tracemalloc.stop()
        saved = sum(values.nbytes for values in model.classifier.arrays().values())
        right = model.predict(X[test]) == y[test]
        row(f"{count:,}", f"{seconds:.0f}", f"{peak / 1e9:.1f}", f"{saved / 1e6:.1f}", percent(right.mean()))


if __name__ == "__main__":
    PARTS = (default, deep, other_splits, joining, parts, overlapping, changes, calibration, large)
    by_name = {part.__name__: part for part in PARTS}
    for chosen in sys.argv[1:] or by_name:
        by_name[chosen]()
