"""The rate of false alarms on new good images, over random splits of the good images, each with its own seed."""

import numpy as np

import texturekit as tk
from harness import data, heading, row

SETS = ("magnetic_tile", "solar_cells")
RATES = (0.01, 0.05, 0.1)
N_SPLITS = 10
TEST_SHARE = 1 / 3
SAME_PART = 300  # a tile's exposures were numbered in turn, and lie closer together than this


def good_images(name):
    """Return the good images of both sides of a set, and the number of each one's part."""
    paths = sorted(data(name).glob("*/good/*"), key=lambda path: path.name)
    if name != "magnetic_tile":
        return np.array(paths), np.arange(len(paths))
    numbers = np.array([int(path.stem.rpartition("_")[2]) for path in paths])
    order = np.argsort(numbers)
    return np.array(paths)[order], np.cumsum(np.diff(numbers[order], prepend=0) > SAME_PART)


def split(name, seed):
    """Return good images to learn from, and those of other parts to test."""
    paths, parts = good_images(name)
    shuffled = np.random.default_rng(seed).permutation(np.unique(parts))
    is_tested = np.isin(parts, shuffled[: round(TEST_SHARE * len(shuffled))])
    return list(paths[~is_tested]), list(paths[is_tested])


def defective_images(name):
    return [path for path in sorted(data(name).glob("test/*/*")) if path.parent.name != "good"]


def flagged(detector, paths):
    """Return the percentage of the images that are called defective at each of the rates."""
    model = detector.model_
    scores = -detector.score_samples(paths)
    limits = [model.with_false_alarms(rate).threshold.peaks[0] / model.threshold.peaks[0] for rate in RATES]
    return [100 * np.mean(scores > limit) for limit in limits]


def splits():
    columns = ("Asked, %", "Mean, %", "Deviation", "Least", "Most", "Found, %")
    heading(f"False alarms over {N_SPLITS} seeds and splits", "Set", *columns)
    for name in SETS:
        alarms = []
        found = []
        for seed in range(N_SPLITS):
            learnt, tested = split(name, seed)
            detector = tk.DefectDetector(seed=seed).fit(learnt)
            alarms.append(flagged(detector, tested))
            found.append(flagged(detector, defective_images(name)))
        for rate, shares, hits in zip(RATES, np.transpose(alarms), np.transpose(found), strict=True):
            figures = (shares.mean(), shares.std(ddof=1), shares.min(), shares.max(), hits.mean())
            row(f"`{name}`", f"{100 * rate:g}", *(f"{figure:.1f}" for figure in figures))
