"""The page and the charts of a classifier's scores: where it goes wrong, and why."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from texturekit._core.parallel import serial_libraries
from texturekit.classification import score_tables
from texturekit.dataset.samples import Samples
from texturekit.learn.contrasts import separating_features
from texturekit.learn.estimates import class_estimates
from texturekit.learn.intervals import Estimate, counts_by_rank, roc_curve
from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import Imputer
from texturekit.learn.scores import Answers, Scores
from texturekit.models.study import interval_text
from texturekit.report.figures import class_colours, drawing, short, svg_url
from texturekit.report.gallery import MOST_PICTURES, Card, captions_of, cards_that_fit, picture
from texturekit.report.page import MOST_LISTED
from texturekit.report.tables import TextTable, percent

# How much a page shows.
_SUSPECTS = 12  # images whose label may be wrong
_SUSPECT_ODDS = 5  # the answer is this many times as likely as such a label. A closer call is an everyday confusion
_LEAST_SURE = 6  # images, where there is no mistake
_MISTAKES = 24  # in plain view. With more classes the gallery grows, so that each shows one
_PAIRS = 3  # of classes that are confused most
_FEATURES = 3  # that tell such a pair apart
_EXAMPLES = 5  # of each class in a pair
_COMPARED_ROWS = 1000  # of a class: enough to rank features and to draw them
_LEAST_FOR_HISTOGRAM = 10  # splits

_MOST_POINTS = 3000
_MOST_IN_LEGEND = 60
_MOST_IN_MATRIX = 60
_MOST_BARS = 30
_MARKERS = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"))  # in the chart, and in its legend
_MOST_BINS = 10  # of a calibration plot
_LEAST_IN_BIN = 10  # images; a share of fewer is mostly noise
_MOST_NUMBERED = 20  # classes whose cells have room for a number


class _ConfusionMatrix(NamedTuple):
    names: list[Any]
    counts: list[list[int]]
    shares: list[list[float]]


class _FeatureContrast(NamedTuple):
    name: str
    meaning: str
    higher: Any  # the class in which it is higher
    lower: Any
    share: float  # of the pairs of images for which that holds
    chart: str


class _ClassContrast(NamedTuple):
    names: list[Any]
    share: float  # of all errors
    examples: list[list[Card]]
    features: list[_FeatureContrast]


class _Mistakes(NamedTuple):
    total: int  # with the suspect labels, which are in none of these lists
    surest: list[Card]
    pictured: list[Card]
    listed: list[Card]


class _Scatter(NamedTuple):
    chart: str
    legend: list[tuple[object, str, str]]  # each class's name, symbol and colour


def page_parts(samples: Samples, scores: Scores, summary: Sequence[TextTable] = ()) -> dict[str, Any]:
    """Return the values that classes.html shows. `summary` has the main tables; by default, the accuracies alone."""
    summary = summary or [score_tables.summary_table(scores, class_estimates(scores, samples.units), samples.noun)]
    answers = scores.answers
    groups = score_tables.group_scores(samples, scores)
    details = [score_tables.class_table(scores), score_tables.confused_table(scores)]
    suspects = _suspects(answers)
    has_histogram = scores.has_spread and scores.n_splits >= _LEAST_FOR_HISTOGRAM
    with serial_libraries:
        suspect_cards = [_pictured_card(samples, scores, item) for item in suspects]
        mistakes = _mistakes(samples, scores, suspects)
        contrasts = [_contrast(samples, scores, *pair) for pair in _closest_pairs(scores)]
        examples = [card for contrast in contrasts for side in contrast.examples for card in side]
        return {
            "opening": TextTable(samples.kept_together, note=samples.scope),
            "summary": summary,
            "histogram": accuracy_histogram(scores) if has_histogram else None,
            "details": [*details, score_tables.group_table(groups)] if groups else details,
            "n_classes": len(scores.classes),
            "matrix": _matrix(scores),
            "suspects": suspect_cards,
            "suspect_odds": _SUSPECT_ODDS,
            "mistakes": mistakes,
            "contrasts": contrasts,
            "captions": captions_of([*suspect_cards, *mistakes.surest, *mistakes.pictured, *examples]),
            "scatter": _pca_scatter(samples.values, answers.row, answers.label, scores.classes),
        }


def _matrix(scores: Scores) -> _ConfusionMatrix:
    codes = _matrix_classes(scores)
    counts = scores.confusion[np.ix_(codes, codes)]
    shares = _confusion_shares(scores, codes)
    return _ConfusionMatrix([scores.classes[code] for code in codes], counts.tolist(), shares.tolist())


def _suspects(answers: Answers) -> np.ndarray:
    """Return the items whose label is most likely wrong. With no mistake, return the least sure answers."""
    items = answers.most_suspect_first()
    is_wrong = answers.prediction[items] != answers.label[items]
    if not is_wrong.any():
        return items[:_LEAST_SURE]
    is_unlikely = answers.probability[items] >= _SUSPECT_ODDS * answers.label_probability[items]
    return items[is_wrong & is_unlikely][:_SUSPECTS]


def _mistakes(samples: Samples, scores: Scores, suspects: np.ndarray) -> _Mistakes:
    """Return the mistakes other than `suspects`, surest first. The classes take turns to get a picture."""
    answers = scores.answers
    every = answers.surest_mistakes()
    items = every[~np.isin(every, suspects)].tolist()
    labels = answers.label[items]
    turns = [items[position] for position in _class_by_class(labels)[:MOST_PICTURES]]
    cards = dict(zip(turns, cards_that_fit(partial(_pictured_card, samples, scores), turns), strict=False))
    surest = set(list(cards)[: max(_MISTAKES, len(np.unique(labels)))])
    others = [item for item in items if item not in surest]
    pictured = {item for item, card in cards.items() if card.image}
    listed = [item for item in others if item not in pictured][:MOST_LISTED]
    return _Mistakes(
        len(every),
        [cards[item] for item in items if item in surest],
        [cards[item] for item in others if item in pictured],
        [_answer_card(samples, scores, item) for item in listed],
    )


def _class_by_class(labels: np.ndarray) -> np.ndarray:
    """Return the position of each class's first label, then of each one's second, and so on."""
    by_class = np.argsort(labels, kind="stable")
    rank_in_class = np.empty(len(labels), np.int64)
    rank_in_class[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.argsort(rank_in_class, kind="stable")


def _pictured_card(samples: Samples, scores: Scores, item: int) -> Card:
    return _answer_card(samples, scores, item)._replace(image=picture(samples, int(scores.answers.row[item])))


def _answer_card(samples: Samples, scores: Scores, item: int) -> Card:
    answers = scores.answers
    heading = f"{scores.classes[answers.label[item]]}, {percent(answers.label_probability[item], 0)}\N{NO-BREAK SPACE}%"
    lines = []
    if answers.prediction[item] != answers.label[item]:
        called = scores.classes[answers.prediction[item]]
        lines.append(f"called {called}, {percent(answers.probability[item], 0)}\N{NO-BREAK SPACE}%")
    if answers.tests[item] > 1:
        lines.append(f"wrong in {answers.errors[item]:,} of {answers.tests[item]:,} splits")
    return Card(None, samples.name(int(answers.row[item])), heading, lines)


def _closest_pairs(scores: Scores) -> list[tuple[int, int, float]]:
    """Return pairs of class codes with their share of the errors. With no error, the pair that came nearest."""
    code_of = scores.classes.index
    pairs = [(code_of(first), code_of(second), share) for first, second, share in scores.confused_pairs(_PAIRS)]
    if pairs:
        return pairs
    answers = scores.answers
    doubtful = answers.most_suspect_first()[0]
    label = int(answers.label[doubtful])
    rival = int(answers.rival[doubtful])
    return [(min(label, rival), max(label, rival), 0.0)]


def _contrast(samples: Samples, scores: Scores, first: int, second: int, share: float) -> _ClassContrast:
    names = [scores.classes[first], scores.classes[second]]
    sides = []
    for name in names:
        rows = np.flatnonzero((samples.target == name) & ~samples.zoomed)
        sides.append(samples.values[np.random.default_rng(0).permutation(rows)[:_COMPARED_ROWS]])
    features = []
    for column, auc in separating_features(sides[0], sides[1], _FEATURES):
        values = [side[:, column][~np.isnan(side[:, column])] for side in sides]
        if not all(map(len, values)):
            continue
        higher, lower = names if auc > 0.5 else names[::-1]
        described = samples.columns[column]
        meaning = described.meaning[:1].upper() + described.meaning[1:]
        chart = _two_histograms(values, names)
        features.append(_FeatureContrast(described.name, meaning, higher, lower, max(auc, 1 - auc), chart))
    return _ClassContrast(
        names, share, [_examples(samples, scores.answers, code) for code in (first, second)], features
    )


def _examples(samples: Samples, answers: Answers, code: int) -> list[Card]:
    """Choose examples from the more confident half of a class. The most confident of all are often alike."""
    items = np.flatnonzero(answers.label == code)
    surest_first = items[np.argsort(-answers.label_probability[items], kind="stable")]
    reach = min(max(len(items) // 2, _EXAMPLES), len(items))
    chosen = surest_first[np.unique(np.linspace(0, reach - 1, _EXAMPLES).astype(int))]
    cards = [Card(picture(samples, row), samples.name(row)) for row in answers.row[chosen].tolist()]
    return [each for each in cards if each.image]


def _matrix_classes(scores: Scores) -> np.ndarray:
    """Return the classes that a confusion matrix shows: all, or of very many those with the lowest recall."""
    return np.sort(np.argsort(scores.recall, kind="stable")[:_MOST_IN_MATRIX])


def _confusion_shares(scores: Scores, codes: np.ndarray) -> np.ndarray:
    rows = scores.confusion[codes]
    return rows[:, codes] / np.maximum(rows.sum(axis=1, keepdims=True), 1)


def draw_confusion(figure: Figure, scores: Scores) -> None:
    """Draw the confusion matrix, in percent of each true class."""
    codes = _matrix_classes(scores)
    shares = 100 * _confusion_shares(scores, codes)
    names = [short(scores.classes[code], 20) for code in codes]
    side = 3.5 + 0.16 * len(codes)
    figure.set_size_inches(side + 1, side)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=100), label="% of the true class", shrink=0.8)
    axes.set_xticks(range(len(codes)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(codes)), names)
    title = f"Accuracy {100 * scores.accuracy.mean:.2f} %, baseline {100 * scores.baseline:.2f} %"
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    for row, column in np.argwhere(shares >= 0.5) if len(codes) <= _MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 50 else "black"
        axes.text(column, row, f"{shares[row, column]:.0f}", ha="center", va="center", color=colour, fontsize=8)


def accuracy_histogram(scores: Scores, published: float | None = None) -> str:
    """Chart the splits' accuracies. The line is the mean over all predictions, as in the table."""
    values = 100 * scores.accuracies
    mean = 100 * scores.accuracy.mean
    # Accuracies come in whole images. Bins of whole steps keep the bars from beating against them.
    step = min(np.diff(np.unique(values.round(9))), default=0.1)
    width = step * np.ceil(max(np.ptp(values), step) / step / min(_MOST_BARS, len(values)))
    with drawing(4.6, 2.6) as figure:
        axes = figure.subplots()
        axes.hist(values, np.arange(values.min() - step / 2, values.max() + width, width).tolist(), rwidth=0.9)
        axes.axvline(mean, color="black", linewidth=1, label=f"mean {mean:.2f} %")
        if published is not None:
            axes.axvline(published, color="C3", linestyle="--", linewidth=1, label=f"paper {published:.2f} %")
        axes.set(xlabel="Accuracy, %", ylabel="Splits")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        return svg_url(figure)


def two_class_charts(scores: Scores, positive: int, auc: Estimate) -> list[str]:
    """Chart the ROC curve and the calibration of the `positive` class's probability. Both classes were tested."""
    tested = scores.tests > 0
    probabilities = scores.answers.probabilities[tested, positive]
    is_positive = scores.answers.label[tested] == positive
    with drawing(4, 4) as figure:
        axes = _square_axes(figure, "ROC curve", "100 − specificity, %", "Sensitivity, %")
        false, true = roc_curve(*counts_by_rank(probabilities[~is_positive], probabilities[is_positive]))
        axes.plot(100 * false, 100 * true, label=f"AUC {percent(auc.value, 1)} ({interval_text('auc', auc)})")
        recall = 100 * scores.recall
        axes.plot(100 - recall[1 - positive], recall[positive], "o", color="black", label="the predictions")
        axes.legend(loc="lower right", frameon=False)
        roc = svg_url(figure)
    with drawing(4, 4) as figure:
        name = short(scores.classes[positive], 20)
        axes = _square_axes(figure, "Calibration", f"Predicted probability of {name}, %", f"Truly {name}, %")
        axes.plot(*100 * calibration(probabilities, is_positive), "o-")
        return [roc, svg_url(figure)]


def calibration(probabilities: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return two rows: the mean probability and the share of positives, in bins of about equal counts."""
    n_bins = min(max(len(probabilities) // _LEAST_IN_BIN, 2), _MOST_BINS)
    edges = np.quantile(probabilities, np.arange(1, n_bins) / n_bins)
    _, bins, counts = np.unique(np.searchsorted(edges, probabilities), return_inverse=True, return_counts=True)
    return np.array([np.bincount(bins, probabilities), np.bincount(bins, is_positive)]) / counts


def _square_axes(figure: Figure, title: str, xlabel: str, ylabel: str) -> Axes:
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], color="0.8", linewidth=1)
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, aspect="equal")
    return axes


def _two_histograms(sides: Sequence[np.ndarray], names: Sequence[object]) -> str:
    """Chart one feature in two classes. The few values beyond the axis are counted in its outer bins."""
    low, high = np.percentile(np.concatenate(sides), (1, 99))
    margin = 0.02 * (high - low) or 0.5 * max(abs(high), 1)
    edges = np.linspace(low - margin, high + margin, 21)
    with drawing(3.6, 1.7) as figure:
        axes = figure.subplots()
        steps = []
        for values, colour in zip(sides, ("C0", "C1"), strict=True):
            shares = np.histogram(values.clip(low, high), edges)[0] / len(values)
            steps.append(axes.stairs(shares, edges, fill=True, alpha=0.55, color=colour))
        axes.set_yticks([])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.spines[["left", "top", "right"]].set_visible(False)
        labels = [f" {short(name, 20)}" for name in names]  # Matplotlib hides a name that starts with _
        figure.legend(steps, labels, loc="outside upper left", ncols=2, frameon=False, fontsize=8)
        return svg_url(figure)


def _pca_scatter(values: np.ndarray, rows: np.ndarray, codes: np.ndarray, classes: Sequence[object]) -> _Scatter:
    """Chart the first two principal components. `codes` has the class of each of `rows`."""
    drawn = np.random.default_rng(0).permutation(len(rows))[:_MOST_POINTS]
    sample = values[rows[drawn]]
    sample = Imputer.fit(sample).apply(sample)
    points = Projection.fit(sample).first(2).apply(sample)
    points = np.pad(points, ((0, 0), (0, 1)))  # there may be only one component
    colours = class_colours(len(classes))
    with drawing(4.4, 4) as figure:
        axes = figure.subplots()
        axes.set(xlabel="First component", ylabel="Second component")
        if len(classes) > _MOST_IN_LEGEND:
            axes.scatter(points[:, 0], points[:, 1], 12, colours[codes[drawn]], alpha=0.8, linewidths=0)
            return _Scatter(svg_url(figure), [])
        legend = []
        for code, colour in enumerate(colours):
            own = points[codes[drawn] == code]
            marker, symbol = _MARKERS[code // 10 % len(_MARKERS)]  # each ten classes have a shape, as colours run out
            axes.plot(own[:, 0], own[:, 1], marker, color=colour, markersize=2.5, alpha=0.8)
            legend.append((classes[code], symbol, to_hex(colour)))
        return _Scatter(svg_url(figure), legend)
