"""Blanco Valentín et al. (2016): Haralick features on filtered views, with PCA and naive Bayes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit._core.progress import Progress, no_progress
from texturekit.dataset.samples import Samples
from texturekit.features.settings import Settings
from texturekit.learn.base import Training
from texturekit.learn.evaluation import score
from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import Imputer, Learner
from texturekit.learn.scores import Scores
from texturekit.learn.splits import Protocol
from texturekit.report.tables import TextTable, percent

FEATURES = "spectral,gaussian"
DEFAULT_SPLITS = 10_000
Q_GRID = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_SLOW_SPLITS = 20  # for the rows that tune or train on every split
_VIEW_COLUMNS = 104
_ALL_IMAGES = "all images"


class Published(NamedTuple):
    """A row of the paper's Table XVI. Accuracies are percentages."""

    mean: float
    std: float
    best: float
    n_features: int
    misclassified: int
    confused_pairs: int


_TABLE_XVI = (
    Published(72.28, 1.97, 78.60, 104, 135, 31),
    Published(52.07, 1.63, 58.44, 104, 233, 42),
    Published(77.01, 1.79, 83.33, 208, 111, 32),
    Published(80.14, 1.47, 85.60, 104, 97, 29),
    Published(81.70, 1.48, 86.63, 208, 89, 32),
    Published(82.33, 1.48, 87.04, 208, 86, 33),
    Published(83.22, 1.30, 87.65, 312, 81, 30),
    Published(82.35, 1.90, 89.09, 87, 86, 37),
    Published(58.90, 1.88, 65.43, 70, 200, 38),
    Published(83.28, 1.80, 89.71, 157, 81, 34),
    Published(79.63, 1.60, 86.01, 86, 99, 40),
    Published(84.15, 1.77, 90.95, 173, 77, 42),
    Published(81.91, 1.73, 88.68, 156, 88, 38),
    Published(84.24, 1.78, 90.12, 243, 76, 42),
)
_KTH_TIPS_WORDS = (
    "foil",
    "bread",
    "corduroy",
    "cotton",
    "cracker",
    "linen",
    "orange",
    "sandpaper",
    "sponge",
    "styrofoam",
)


class Recipe(NamedTuple):
    """The method of one case. `pca` says which rows the components come from."""

    case: int | str
    views: tuple[str, ...]
    pca: str | None = None
    classifier: str = "bayes"


_VIEWS = ("original", "canny", "mean")
_COMBINATIONS = [tuple(view for bit, view in enumerate(_VIEWS) if case >> bit & 1) for case in range(1, 8)]
_PAPER = [
    Recipe(first + i, views, pca)
    for first, pca in ((1, None), (8, _ALL_IMAGES))
    for i, views in enumerate(_COMBINATIONS)
]
_BEYOND = [
    Recipe("A", ("original", "canny", "gaussian")),
    Recipe("B", ("original", "canny", "gaussian"), _ALL_IMAGES),
    Recipe("C", _VIEWS, "training rows"),
    Recipe("D", _VIEWS, classifier="mlp"),
]


@dataclass(frozen=True)
class Case:
    recipe: Recipe
    result: Scores
    published: Published | None

    @property
    def misclassified(self) -> float:
        return float(self.result.errors.sum() / len(self.result.accuracies))

    @property
    def confused_pairs(self) -> int:
        """The pairs that show in the paper's tables, which give shares of the errors to 0.1 %."""
        return int(np.sum(self.result.pair_shares >= 0.0005))

    def to_dict(self) -> dict[str, Any]:
        values, counts = np.unique(self.result.accuracies, return_counts=True)
        return {
            **self.recipe._asdict(),
            "accuracy": asdict(self.result.accuracy),
            "n_features": self.result.n_features,
            "n_splits": len(self.result.accuracies),
            "misclassified": self.misclassified,
            "confused_pairs": self.confused_pairs,
            "pair_confusion": self.result.pair_shares.tolist(),
            "distribution": {"accuracy": values.tolist(), "splits": counts.tolist()},
            "paper": self.published and self.published._asdict(),
        }


def reproduce(samples: Samples, splits: int, seed: int, progress: Progress = no_progress) -> list[Case]:
    """Rerun the paper's 14 cases, and then the cases that go beyond it."""
    sizes = Counter(column.family for column in samples.columns)
    if any(sizes[view] < _VIEW_COLUMNS for view in _VIEWS):
        raise InputError("the table lacks columns of the spectral set; give images, or extract --features spectral")
    data, classes = samples.training(seed)
    has_gaussian = "gaussian" in sizes
    recipes = _PAPER + [recipe for recipe in _BEYOND if has_gaussian or "gaussian" not in recipe.views]
    published = dict(enumerate(_TABLE_XVI, 1)) if _is_kth_tips(list(map(str, classes[data.y]))) else {}
    cases = []
    for done, recipe in enumerate(recipes):
        progress(done, len(recipes))
        result = _run(recipe, data, classes, splits)
        cases.append(Case(recipe, result, published.get(recipe.case) if isinstance(recipe.case, int) else None))
    progress(len(recipes), len(recipes))
    return cases


def _run(recipe: Recipe, data: Training, classes: np.ndarray, splits: int) -> Scores:
    data = data.take_columns([i for i, column in enumerate(data.columns or ()) if column.family in recipe.views])
    learner = Learner(recipe.classifier, "auto" if recipe.pca == "training rows" else None)
    if recipe.pca == _ALL_IMAGES:
        filled = Imputer.fit(data.X).apply(data.X)
        with serial_libraries:
            data = replace(data, X=Projection.fit_unscaled(filled).apply(filled), columns=None)
    splits = splits if learner == Learner("bayes") else min(splits, _SLOW_SPLITS)
    return score(data, classes, learner, Protocol.of(splits, stratified=False))


def _is_kth_tips(labels: Sequence[str]) -> bool:
    sizes = Counter(label.lower() for label in labels)
    return list(sizes.values()) == [81] * 10 and all(any(word in name for name in sizes) for word in _KTH_TIPS_WORDS)


class QScore(NamedTuple):
    """The scores of one Tsallis index. `spread`, the paper's criterion, is the entropy's deviation between images."""

    q: float
    spread: float
    between_classes: float
    accuracy: float


def scan_q(measure: Callable[[float], Samples], splits: int, seed: int) -> list[QScore]:
    """Score each q by the deviation of Tsallis entropy, its variance due to class, and the accuracy of case 1."""
    scores = []
    for q in Q_GRID:
        data, classes = measure(q).training(seed)
        entropy = data.X[:, Settings.of("haralick").names.index("original_tsallis_entropy_mean")]
        class_means = (np.bincount(data.y, entropy) / np.bincount(data.y))[data.y]
        explained = class_means.var() / entropy.var() if entropy.var() else 0.0
        accuracy = _run(_PAPER[0], data, classes, splits).accuracy.mean
        scores.append(QScore(q, float(entropy.std()), float(explained), accuracy))
    return scores


def spectral_table(cases: Sequence[Case]) -> TextTable:
    rows = []
    for case in cases:
        recipe, score = case.recipe, case.result.accuracy
        ours = [*map(percent, (score.mean, score.std, score.max)), str(case.result.n_features)]
        ours += [f"{case.misclassified:.0f}", str(case.confused_pairs)]
        if case.published:
            theirs = [f"{value:.2f}" if isinstance(value, float) else value for value in case.published]
            ours = [f"{mine} ({paper})" for mine, paper in zip(ours, theirs, strict=True)]
        method = "+".join(recipe.views) + ("" if recipe.classifier == "bayes" else f", {recipe.classifier}")
        rows.append([str(recipe.case), method, recipe.pca or "no", f"{len(case.result.accuracies):,}", *ours])
    note = (
        "As in the paper, PCA on all images sees the test images; row C, and every other command, does not. "
        "Lettered rows go beyond the paper."
    )
    if cases[0].published:
        note = f"The paper's figures are in brackets. {note}"
    header = [
        ">Case",
        "Views",
        "PCA on",
        ">Splits",
        ">Mean %",
        ">Deviation",
        ">Best %",
        ">Features",
        ">Errors",
        ">Pairs",
    ]
    return TextTable("Naive Bayes on unstratified splits, 40 % for training", header, rows, note)


def pair_table(case: Case) -> TextTable:
    names, shares = case.result.classes, case.result.pair_shares
    rows = [
        [f"{i + 1} {name}", *(percent(shares[i, j], 1) if j > i else "" for j in range(1, len(names)))]
        for i, name in enumerate(names)
    ]
    return TextTable(
        f"Case {case.recipe.case}: % of errors by pair", ["", *(f">{j + 1}" for j in range(1, len(names)))], rows
    )


def q_table(scores: Sequence[QScore]) -> TextTable:
    rows = [[f"{s.q:g}", f"{s.spread:.4g}", percent(s.between_classes, 1), percent(s.accuracy)] for s in scores]
    header = [">q", ">Deviation between images", ">% of variance due to class", ">Case 1 accuracy %"]
    return TextTable("Tsallis entropy of the original view", header, rows)
