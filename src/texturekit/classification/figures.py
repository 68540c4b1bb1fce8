"""Charts of a classifier's scores, and of the classes' features."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import Imputer
from texturekit.learn.scores import Scores
from texturekit.report.figures import class_colours, drawing, short, svg_url

_MOST_POINTS = 3000
_MOST_IN_LEGEND = 60
_MOST_IN_MATRIX = 60
_MOST_BARS = 30
_LEGEND_ROWS = 28  # as many as fit beside the scatter
_MOST_NUMBERED = 20  # classes whose cells have room for a number


def matrix_classes(scores: Scores) -> np.ndarray:
    """The classes that a confusion matrix shows: all, or of very many those with the lowest recall."""
    return np.sort(np.argsort(scores.recall, kind="stable")[:_MOST_IN_MATRIX])


def confusion_shares(scores: Scores, codes: np.ndarray) -> np.ndarray:
    rows = scores.confusion[codes]
    return rows[:, codes] / np.maximum(rows.sum(axis=1, keepdims=True), 1)


def draw_confusion(figure: Figure, scores: Scores) -> None:
    codes = matrix_classes(scores)
    shares = 100 * confusion_shares(scores, codes)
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
    """The line is the mean over all predictions, as in the table."""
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


def two_histograms(sides: Sequence[np.ndarray], names: Sequence[object]) -> str:
    """One feature in two classes. The few values beyond the axis are counted in its outer bins."""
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
        figure.legend(steps, _legend_names(names, 20), loc="outside upper left", ncols=2, frameon=False, fontsize=8)
        return svg_url(figure)


def pca_scatter(values: np.ndarray, rows: np.ndarray, codes: np.ndarray, classes: Sequence[object]) -> str:
    """`codes` has the class of each of `rows`."""
    drawn = np.random.default_rng(0).permutation(len(rows))[:_MOST_POINTS]
    sample = values[rows[drawn]]
    sample = Imputer.fit(sample).apply(sample)
    points = Projection.fit(sample).first(2).apply(sample)
    points = np.pad(points, ((0, 0), (0, 1)))  # there may be only one component
    colours = class_colours(len(classes))
    with drawing(9, 5.2) as figure:
        axes = figure.subplots()
        axes.set(xlabel="First component", ylabel="Second component")
        if len(classes) > _MOST_IN_LEGEND:
            axes.scatter(points[:, 0], points[:, 1], 12, colours[codes[drawn]], alpha=0.8, linewidths=0)
            return svg_url(figure)
        marks = []
        for code, colour in enumerate(colours):
            own = points[codes[drawn] == code]
            marker = "os^Dv"[code // 10 % 5]  # each ten classes have a shape, as colours alone run out
            marks += axes.plot(own[:, 0], own[:, 1], marker, color=colour, markersize=3.5, alpha=0.8)
        n_columns = -(-len(classes) // _LEGEND_ROWS)
        names = _legend_names(classes, 32)
        figure.legend(marks, names, loc="outside right upper", ncols=n_columns, frameon=False, fontsize=8)
        return svg_url(figure)


def _legend_names(names: Sequence[object], most: int) -> list[str]:
    return [f" {short(name, most)}" for name in names]  # Matplotlib hides a name that starts with _
