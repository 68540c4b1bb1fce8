"""Measure how often the 95 % intervals cover the true score, in simulated studies with groups.

    python benchmarks/intervals.py [REPEATS]

Each group has a target and an offset that all its rows share. The true score is that of the model on 4,000 rows of
new groups. The model learns from the whole study, or from the training side of a fixed or a random split.
"""

import sys
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from texturekit.learn.base import Training
from texturekit.learn.estimates import Estimates, class_estimates, number_estimates
from texturekit.learn.evaluation import held_out_estimates, score
from texturekit.learn.intervals import area_under_curve
from texturekit.learn.pipeline import Learner
from texturekit.learn.regression import Regressor
from texturekit.learn.splits import Protocol, fixed_split

N_FEATURES = 6
N_NEW = 4000


class Design(NamedTuple):
    n_classes: int  # 0 for a number
    n_groups: int
    size: int  # the usual rows in a group
    unequal: bool
    signal: float
    protocol: str = "folds"
    classifier: str = "kernel"
    group_share: float = 0.5  # of a feature's noise variance


DESIGNS = [
    *(Design(2, 12, 8, False, signal) for signal in (0, 2, 4)),
    *(Design(2, 30, 4, True, signal) for signal in (0, 2, 4)),
    *(Design(2, 100, 2, False, signal) for signal in (0.5, 3.5)),
    Design(2, 60, 1, False, 1.5),
    Design(4, 32, 4, True, 2.5),
    Design(2, 60, 3, True, 2, "fixed"),
    Design(2, 30, 5, True, 0, "leave-one-out", "bayes"),
    Design(2, 30, 5, True, 2, "leave-one-out", "nearest"),
    Design(2, 40, 5, False, 2, "splits", "bayes"),
    Design(2, 300, 5, True, 1, "folds", "bayes"),
    *(Design(2, 20, 30, False, signal, "folds", "bayes", 0.05) for signal in (1, 4)),
    Design(2, 20, 30, True, 2, "folds", "bayes", 0.9),
    Design(2, 6, 20, False, 2, "folds", "bayes"),
    *(Design(0, 12, 8, False, signal) for signal in (0, 2)),
    *(Design(0, 40, 3, True, signal) for signal in (0, 1, 3)),
    Design(0, 100, 2, False, 1),
    Design(0, 60, 3, True, 1, "fixed"),
]


def draw(design: Design, sizes: np.ndarray, rng: np.random.Generator) -> Training:
    groups = np.repeat(np.arange(len(sizes)), sizes)
    offsets = rng.normal(0, design.group_share**0.5, (len(sizes), N_FEATURES))
    X = offsets[groups] + rng.normal(0, (1 - design.group_share) ** 0.5, (len(groups), N_FEATURES))
    if design.n_classes:
        y = groups % design.n_classes
        X[np.arange(len(y)), y] += design.signal / 2**0.5  # the classes' centres are `signal` apart
    else:
        y = rng.normal(size=len(sizes))[groups]
        X[:, 0] += design.signal * y
    return Training(X, y, groups, design.n_classes, None, int(rng.integers(2**31)))


def true_scores(design: Design, training: Training, new: Training) -> dict[str, float]:
    if not design.n_classes:
        regressor = Regressor.fit(training)
        errors = regressor.estimates(regressor.fitted(new.X))[0] - new.y
        squared = np.mean(errors**2)
        return {"mae": np.abs(errors).mean(), "rmse": squared**0.5, "r2": 1 - squared / new.y.var()}
    probabilities = Learner(design.classifier).fit(training).probabilities(new.X)
    right = probabilities.argmax(axis=1) == new.y
    return {
        "accuracy": right.mean(),
        "balanced_accuracy": right.mean(),
        "auc": area_under_curve(probabilities[:, 1], new.y == 1, new.groups).value,
        "sensitivity": right[new.y == 1].mean(),
        "specificity": right[new.y == 0].mean(),
    }


def study(design: Design, seed: int) -> tuple[Any, np.ndarray, dict[str, float]]:
    """Return one study's held-out answers, its groups, and its true scores."""
    rng = np.random.default_rng(seed)
    sizes = rng.geometric(1 / design.size, design.n_groups) if design.unequal else np.full(design.n_groups, design.size)
    data = draw(design, sizes, rng)
    new = draw(design, np.ones(N_NEW, int), rng)
    protocol = Protocol(design.protocol, 20 if design.protocol == "splits" else None)
    if design.protocol == "fixed":
        protocol, _ = fixed_split(data, data.groups >= design.n_groups // 2)
    learnt = [data]
    if design.protocol in ("fixed", "splits"):
        learnt = [data.take(split.train) for split in islice(protocol.pairs(data), 5)]
    truths = [true_scores(design, training, new) for training in learnt]
    truth = {key: float(np.mean([each[key] for each in truths])) for key in truths[0]}
    if design.n_classes:
        return score(data, np.arange(design.n_classes), Learner(design.classifier), protocol), data.groups, truth
    return held_out_estimates(data, protocol), data.groups, truth


def estimates(design: Design, answers: Any, groups: np.ndarray) -> Estimates:
    if design.n_classes:
        return class_estimates(answers, groups, 1 if design.n_classes == 2 else None)
    return number_estimates(answers, groups, 1 if design.protocol == "fixed" else 5)


def coverage(design: Design, studies: list[Any]) -> dict[str, float]:
    """Return for each score the share of the studies whose interval holds its true value."""
    covered: dict[str, list[bool]] = {}
    for answers, groups, truth in studies:
        for key, found in estimates(design, answers, groups).items():
            covered.setdefault(key, []).append(found.low <= truth[key] <= found.high)
    return {key: float(np.mean(flags)) for key, flags in covered.items()}


def main(repeats: int) -> None:
    for design in DESIGNS:
        studies = [study(design, seed) for seed in range(repeats)]
        main_score = "accuracy" if design.n_classes else "r2"
        truth = np.mean([each[2][main_score] for each in studies])
        shares = ", ".join(f"{key} {share:.1%}" for key, share in coverage(design, studies).items())
        print(f"{design}, true {main_score} {truth:.2f}: {shares}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
