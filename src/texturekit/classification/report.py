"""What the page of a classifier's scores shows: where it goes wrong, and why."""

from typing import Any, NamedTuple

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.classification import figures as class_figures
from texturekit.classification import score_tables
from texturekit.dataset.samples import Samples
from texturekit.learn.contrasts import parting_features
from texturekit.learn.scores import Answers, Scores
from texturekit.report.gallery import Card, card
from texturekit.report.tables import percent

_SUSPECTS = 12
_MISTAKES = 24
_MOST_MISTAKES = 120  # with many classes the gallery grows, so that each shows one
_PAIRS = 3
_FEATURES = 3
_EXAMPLES = 5
_COMPARED_ROWS = 1000  # of a class: enough to rank features and to draw them
_LEAST_FOR_HISTOGRAM = 10  # splits


class Matrix(NamedTuple):
    names: list[Any]
    counts: list[list[int]]
    shares: list[list[float]]


class Feature(NamedTuple):
    name: str
    meaning: str
    higher: Any  # the class in which it is higher
    lower: Any
    share: float  # of the pairs of images for which that holds
    chart: str


class Contrast(NamedTuple):
    names: list[Any]
    share: float  # of all errors
    examples: list[list[Card]]
    features: list[Feature]


def page_parts(samples: Samples, scores: Scores, advice: str = "") -> dict[str, Any]:
    """The context of classes.html."""
    answers = scores.answers
    groups = score_tables.group_scores(samples, scores)
    details = [score_tables.class_table(scores), score_tables.confused_table(scores)]
    mistakes = answers.surest_mistakes()
    suspects = answers.most_suspect_first()[: _SUSPECTS if len(mistakes) else _SUSPECTS // 2]
    has_histogram = scores.has_spread and scores.n_splits >= _LEAST_FOR_HISTOGRAM
    with serial_libraries:
        return {
            "kept_together": samples.kept_together,
            "summary": score_tables.summary_table(scores, advice),
            "histogram": class_figures.accuracy_histogram(scores) if has_histogram else None,
            "details": [*details, score_tables.group_table(groups)] if groups else details,
            "n_classes": len(scores.classes),
            "matrix": _matrix(scores),
            "suspects": [_answer_card(samples, scores, item) for item in suspects],
            "n_mistakes": len(mistakes),
            "mistakes": [_answer_card(samples, scores, item) for item in _from_every_class(mistakes, answers)],
            "contrasts": [_contrast(samples, scores, *pair) for pair in _closest_pairs(scores)],
            "scatter": class_figures.pca_scatter(samples.values, answers.row, answers.label, scores.classes),
        }


def _matrix(scores: Scores) -> Matrix:
    codes = class_figures.matrix_classes(scores)
    counts = scores.confusion[np.ix_(codes, codes)]
    shares = class_figures.confusion_shares(scores, codes)
    return Matrix([scores.classes[code] for code in codes], counts.tolist(), shares.tolist())


def _from_every_class(mistakes: np.ndarray, answers: Answers) -> np.ndarray:
    """Each class's surest mistake, then each one's second, and so on. They stay in order, surest first."""
    labels = answers.label[mistakes]
    by_class = np.argsort(labels, kind="stable")
    rank_in_class = np.empty(len(mistakes), np.int64)
    rank_in_class[by_class] = np.arange(len(mistakes)) - np.searchsorted(labels[by_class], labels[by_class])
    count = min(max(_MISTAKES, len(np.unique(labels))), _MOST_MISTAKES)
    return mistakes[np.sort(np.argsort(rank_in_class, kind="stable")[:count])]


def _answer_card(samples: Samples, scores: Scores, item: int) -> Card:
    answers = scores.answers
    heading = f"{scores.classes[answers.label[item]]}, {percent(answers.label_probability[item], 0)}\N{NO-BREAK SPACE}%"
    lines = []
    if answers.prediction[item] != answers.label[item]:
        called = scores.classes[answers.prediction[item]]
        lines.append(f"called {called}, {percent(answers.probability[item], 0)}\N{NO-BREAK SPACE}%")
    if answers.tests[item] > 1:
        lines.append(f"wrong in {answers.errors[item]:,} of {answers.tests[item]:,} splits")
    return card(samples, int(answers.row[item]), heading, lines)


def _closest_pairs(scores: Scores) -> list[tuple[int, int, float]]:
    """Two class codes and their share of the errors. With no error, the pair that came nearest to one."""
    code_of = scores.classes.index
    pairs = [(code_of(first), code_of(second), share) for first, second, share in scores.confused_pairs(_PAIRS)]
    if pairs:
        return pairs
    answers = scores.answers
    doubtful = answers.most_suspect_first()[0]
    label = int(answers.label[doubtful])
    rival = int(answers.rival[doubtful])
    return [(min(label, rival), max(label, rival), 0.0)]


def _contrast(samples: Samples, scores: Scores, first: int, second: int, share: float) -> Contrast:
    names = [scores.classes[first], scores.classes[second]]
    sides = []
    for name in names:
        rows = np.flatnonzero((samples.target == name) & ~samples.zoomed)
        sides.append(samples.values[np.random.default_rng(0).permutation(rows)[:_COMPARED_ROWS]])
    features = []
    for column, auc in parting_features(sides[0], sides[1], _FEATURES):
        values = [side[:, column][~np.isnan(side[:, column])] for side in sides]
        if not all(map(len, values)):
            continue
        higher, lower = names if auc > 0.5 else names[::-1]
        described = samples.columns[column]
        meaning = described.meaning[:1].upper() + described.meaning[1:]
        chart = class_figures.two_histograms(values, names)
        features.append(Feature(described.name, meaning, higher, lower, max(auc, 1 - auc), chart))
    return Contrast(names, share, [_examples(samples, scores.answers, code) for code in (first, second)], features)


def _examples(samples: Samples, answers: Answers, code: int) -> list[Card]:
    """Spread over the half of the class that the model is surer of, as the very surest are often alike."""
    items = np.flatnonzero(answers.label == code)
    surest_first = items[np.argsort(-answers.label_probability[items], kind="stable")]
    reach = min(max(len(items) // 2, _EXAMPLES), len(items))
    chosen = surest_first[np.unique(np.linspace(0, reach - 1, _EXAMPLES).astype(int))]
    cards = [card(samples, int(row)) for row in answers.row[chosen]]
    return [each for each in cards if each.image]
