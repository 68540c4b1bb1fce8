"""The charts and the gallery for a predicted number."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from texturekit.dataset.samples import Samples
from texturekit.learn.scores import HeldOut
from texturekit.report.figures import short
from texturekit.report.gallery import Card, captions_of, picture
from texturekit.report.tables import significant

_INCHES = (9.4, 4.6)  # half of it is still readable on a phone
_MOST_VECTOR_POINTS = 2000  # more are drawn as one bitmap, which keeps the page small
_LOGARITHMIC_SPAN = 100  # on a linear axis, positive values that span more than this factor would hide in one corner
_INSIDE = "C0"
_OUTSIDE = "C3"


def draw_estimates(figure: Figure, answers: HeldOut, target: str) -> None:
    """Draw predicted against true values, and the residuals in the band of the prediction intervals."""
    figure.set_size_inches(*_INCHES)
    # The page shows each half on its own.
    halves = figure.add_gridspec(1, 2)
    left = figure.add_subfigure(halves[0])
    right = figure.add_subfigure(halves[1])
    against_truth = left.subplots()
    residuals = right.subplots()
    name = short(target)
    ends = [answers.truth.min(), answers.truth.max()]
    is_logarithmic = ends[0] > 0 and ends[1] > _LOGARITHMIC_SPAN * ends[0]
    if is_logarithmic:  # such an axis has no 0, so a prediction of 0 is drawn below every true value
        answers = replace(answers, prediction=np.maximum(answers.prediction, ends[0] / 10))

    against_truth.plot(ends, ends, color="black", linewidth=0.8)
    _scatter(against_truth, answers.truth, answers.prediction, answers.covered)
    against_truth.set(title="Predicted against true", xlabel=f"True {name}", ylabel=f"Predicted {name}")

    residual = np.divide if is_logarithmic else np.subtract
    residuals.axhline(residual(1, 1), color="black", linewidth=0.8)
    # An evenly spaced sample of the intervals shows their band.
    sample = np.argsort(answers.prediction)[:: len(answers.row) // _MOST_VECTOR_POINTS + 1]
    low = residual(answers.low, answers.prediction)[sample]
    high = residual(answers.high, answers.prediction)[sample]
    residuals.vlines(answers.prediction[sample], low, high, color="0.88", zorder=0, label="90 % interval")
    _scatter(residuals, answers.prediction, residual(answers.truth, answers.prediction), answers.covered)
    ylabel = "True ÷ predicted" if is_logarithmic else "True − predicted"
    residuals.set(title="Residuals", xlabel=f"Predicted {name}", ylabel=ylabel)

    if is_logarithmic:
        _use_logarithmic_axes(against_truth)
        _use_logarithmic_axes(residuals)
    right.legend(*residuals.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)


class SuspectValues(NamedTuple):
    """The cards of the most suspect values, and the number of all values that lie outside their intervals."""

    shown: list[Card]
    captions: dict[str, str]
    n_outside: int


def error_cards(samples: Samples, answers: HeldOut, positions: np.ndarray) -> SuspectValues:
    """Return a card for each of the answers at `positions` whose true value lies outside its interval."""
    outside = ~answers.covered
    cards = []
    for position in positions[outside[positions]].tolist():
        row = int(answers.row[position])
        heading = f"True {significant(answers.truth[position])}"
        predicted = f"predicted {significant(answers.prediction[position])}"
        interval = f"interval {significant(answers.low[position])} to {significant(answers.high[position])}"
        cards.append(Card(picture(samples, row), samples.name(row), heading, [predicted, interval]))
    return SuspectValues(cards, captions_of(cards), int(outside.sum()))


def _scatter(axes: Axes, x: np.ndarray, y: np.ndarray, covered: np.ndarray) -> None:
    many = len(x) > _MOST_VECTOR_POINTS
    for shown, colour, marker, label in (
        (covered, _INSIDE, "o", "true value inside it"),
        (~covered, _OUTSIDE, "D", "outside it"),
    ):
        size = 3 if many else 14
        axes.scatter(x[shown], y[shown], size, colour, marker=marker, alpha=0.7, lw=0, label=label, rasterized=many)


def _use_logarithmic_axes(axes: Axes) -> None:
    """Use logarithmic axes with plain labels. Matplotlib's own are formulas, which our figures do not parse."""
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(LogFormatter())
