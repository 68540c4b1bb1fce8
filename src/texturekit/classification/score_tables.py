"""A classifier's scores as tables of text."""

from typing import Any, NamedTuple

import numpy as np

from texturekit.dataset.samples import Samples
from texturekit.learn.estimates import Estimates
from texturekit.learn.scores import Scores, Summary
from texturekit.models.study import INTERVAL, SCORE_NAMES, interval_text
from texturekit.report.tables import TextTable, percent

_MOST_ROWS = 100  # of a table. With more classes or groups than this, the worst are shown


class GroupScore(NamedTuple):
    group: Any
    n_images: int
    accuracy: float


def summary_table(scores: Scores, estimates: Estimates, noun: str, note: str = "") -> TextTable:
    """Tabulate the main scores with their intervals, beside those of guessing."""
    n_tested_classes = np.count_nonzero(scores.confusion.sum(axis=1))
    baselines = {"accuracy": scores.baseline, "balanced_accuracy": 1 / n_tested_classes, "auc": 0.5}
    over_splits: dict[str, Summary] = {"accuracy": scores.accuracy, "balanced_accuracy": scores.balanced_accuracy}
    header = ["", ">Mean %", INTERVAL, ">Baseline", *[">Deviation", ">Worst", ">Best"] * scores.has_spread]
    rows = []
    for key, estimate in estimates.items():
        row = [SCORE_NAMES[key], percent(estimate.value), interval_text(key, estimate)]
        if key in baselines:
            row.append(percent(baselines[key]))
        if key in over_splits and scores.has_spread:
            row += map(percent, (over_splits[key].std, over_splits[key].min, over_splits[key].max))
        rows.append(row + [""] * (len(header) - len(row)))
    sizes = f"{scores.n_images:,} {noun}, {len(scores.classes):,} classes, {scores.n_features:,} features"
    return TextTable(f"{sizes}; {scores.protocol}", header, rows, note)


def class_table(scores: Scores) -> TextTable:
    """Tabulate each class's recall and precision."""
    recall = scores.recall
    precision = scores.precision
    sizes = np.bincount(scores.answers.label[scores.tests > 0], minlength=len(recall))
    worst = np.sort(np.argsort(recall, kind="stable")[:_MOST_ROWS])
    rows = [
        [str(scores.classes[code]), f"{sizes[code]:,}", percent(recall[code], 1), percent(precision[code], 1)]
        for code in worst
    ]
    return TextTable(_title("Classes", len(recall)), ["Class", ">Tested", ">Recall %", ">Precision %"], rows)


def confused_table(scores: Scores) -> TextTable:
    rows = [[str(first), str(second), percent(share, 1)] for first, second, share in scores.confused_pairs()]
    note = "" if rows else "There were no errors."
    return TextTable("Most confused pairs", ["Class", "With", ">% of errors"], rows, note)


def group_scores(samples: Samples, scores: Scores) -> list[GroupScore]:
    """Return the accuracy of each named group that was tested, worst first."""
    if not samples.group:
        return []
    numbers: dict[Any, int] = {}
    codes = [numbers.setdefault(samples.group[row], len(numbers)) for row in scores.answers.row.tolist()]
    sizes = np.bincount(codes, scores.tests > 0)
    tests = np.bincount(codes, scores.tests)
    errors = np.bincount(codes, scores.errors)
    found = [
        GroupScore(group, int(sizes[code]), float(1 - errors[code] / tests[code]))
        for group, code in numbers.items()
        if tests[code] and group != ""
    ]
    return sorted(found, key=lambda score: score.accuracy)


def group_table(groups: list[GroupScore], most: int = _MOST_ROWS) -> TextTable:
    rows = [[str(score.group), f"{score.n_images:,}", percent(score.accuracy, 1)] for score in groups[:most]]
    return TextTable(_title("Groups", len(groups), most), ["Group", ">Tested", ">Accuracy %"], rows)


def _title(what: str, count: int, most: int = _MOST_ROWS) -> str:
    return what if count <= most else f"{what}: the worst {most} of {count:,}"
