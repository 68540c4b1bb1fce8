"""How often the `unfamiliar` flag is raised: by new images of a model's own data set, and by those of the others.

Colour alone must not give an image away, so a pair of sets is compared in grey unless both are in colour.
"""

import re
from functools import cache

import cv2
import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedKFold, StratifiedShuffleSplit

import texturekit as tk
from harness import data, heading, row

GREY = ("kth_tips", "kylberg_6", "grain_size")
COLOUR = ("kather_800", "eurosat_1500", "fmd_small")
SETS = GREY + COLOUR
FEATURES = ("multiscale", "deep")
GROUPS = {"kth_tips": r"scale_(\d)", "kather_800": r"CRC-Prim-HE-(\d\d)"}
IMAGES = 240  # from each set
FOLDS = 5


@cache
def paths_of(name):
    paths = sorted(data(name).glob("*/*"))
    return [paths[i] for i in np.sort(np.random.default_rng(0).permutation(len(paths))[:IMAGES])]


@cache
def targets_of(name):
    if name == "grain_size":
        sizes = pd.read_csv(data(name) / "labels.csv", index_col="path")["median_px"]
        return sizes[[f"images/{path.name}" for path in paths_of(name)]].to_numpy()
    return np.array([path.parent.name for path in paths_of(name)])


def strata_of(name):
    return pd.qcut(targets_of(name), 6, labels=False) if name == "grain_size" else targets_of(name)


@cache
def table_of(name, features, grey):
    paths = paths_of(name)
    images = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths] if grey else paths
    return tk.extract(images, features)


def flagger(name, features, grey, train, groups=None):
    """Fit a model to some images of a set, and return its flag for tables."""
    X = table_of(name, features, grey).to_numpy()[train]
    estimator = tk.TextureRegressor if name == "grain_size" else tk.TextureClassifier
    model = estimator(features).fit(X, targets_of(name)[train], groups=None if groups is None else groups[train])
    # `model.unfamiliar` refuses a whole table for one grey photograph among those in colour.
    return lambda table: model.model_.unfamiliar(table.to_numpy())


def flagged(name, features, splits, groups=None):
    """The percent of each set that a model of `name` flags. Of its own set, those are false alarms."""
    shares = {other: [] for other in SETS}
    for train, test in splits:
        for grey in (True, False) if name in COLOUR else (True,):
            flag = flagger(name, features, grey, train, groups)
            shares[name].extend(flag(table_of(name, features, grey).iloc[test]))
            for other in SETS:
                if other != name and grey == (name in GREY or other in GREY):
                    shares[other].extend(flag(table_of(other, features, grey)))
    return {other: 100 * np.mean(flags) for other, flags in shares.items()}


def print_pairs(title, splitter):
    for features in FEATURES:
        heading(f"{title}, `{features}`", "Model", "False alarms", *SETS)
        alarms, caught = [], []
        for name in SETS:
            percents = flagged(name, features, splitter(name).split(paths_of(name), strata_of(name)))
            alarms.append(percents.pop(name))
            caught.extend(percents.values())
            row(name, f"{alarms[-1]:.1f}", *(f"{percents[other]:.0f}" if other != name else "" for other in SETS))
        print(f"\nFalse alarms {np.mean(alarms):.1f}; caught {np.mean(caught):.1f}, and {min(caught):.0f} at worst")


def pairs():
    print_pairs("Percent flagged", lambda name: StratifiedKFold(FOLDS, shuffle=True, random_state=0))


def few():
    def five_a_class(name):
        return StratifiedShuffleSplit(FOLDS, train_size=5 * len(set(strata_of(name))), random_state=0)

    print_pairs("Percent flagged, from 5 images a class", five_a_class)


def specimens():
    heading("Percent flagged, with whole groups held out", "Model", "Features", "New groups", "The other sets")
    for name, pattern in GROUPS.items():
        groups = np.array([re.search(pattern, path.name)[1] for path in paths_of(name)])
        for features in FEATURES:
            percents = flagged(name, features, GroupKFold(FOLDS).split(groups, groups=groups), groups)
            row(name, features, f"{percents.pop(name):.1f}", f"{np.mean(list(percents.values())):.1f}")


def new_class():
    heading("Percent flagged, of a class that was left out", "Model", "Features", "Mean", "Worst class", "Best class")
    for name in ("kth_tips", "kather_800", "eurosat_1500"):
        labels = targets_of(name)
        for features in FEATURES:
            grey = name in GREY
            table = table_of(name, features, grey)
            caught = [flagger(name, features, grey, labels != c)(table[labels == c]).mean() for c in set(labels)]
            row(name, features, *(f"{100 * summary(caught):.0f}" for summary in (np.mean, min, max)))
