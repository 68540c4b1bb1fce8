"""What a study sets beside its scores: simpler models on the same splits, and a learning curve."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from texturekit._core.progress import progress
from texturekit.dataset.samples import Samples
from texturekit.learn.base import Training
from texturekit.learn.curve import shrunken_protocols, training_size
from texturekit.learn.estimates import Estimates
from texturekit.learn.intervals import Estimate
from texturekit.learn.splits import Protocol
from texturekit.report.tables import TextTable, percent, significant

log = logging.getLogger("texturekit")

Scorer = Callable[[Training, Protocol], Estimates]

SCORE_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
}
BASELINE_NAMES = {"size": "Size alone", "covariate": "Covariates alone"}
INTERVAL = ">95 % interval"

_CURVE_SCORES = ("accuracy", "balanced_accuracy", "auc", "mae", "r2")
_LEAST_FALL = 0.05  # of the error. A smaller fall, for twice the specimens, is not worth collecting them
_LEAST_GAIN = 0.005  # of balanced accuracy, likewise


class CurvePoint(NamedTuple):
    """The scores with so many training groups and images, on average over the splits."""

    n_groups: int
    n_images: int
    estimates: Estimates


def score_baselines(samples: Samples, protocol: Protocol, seed: int, scorer: Scorer) -> dict[str, Estimates]:
    """Score size alone and the covariates alone. They have the same targets, groups and seed, so the same splits."""
    return {name: scorer(rows.training(seed)[0], protocol) for name, rows in samples.baselines().items()}


def score_curve(data: Training, protocol: Protocol, scorer: Scorer) -> list[CurvePoint]:
    """Score on the protocol's test sides, with ever more of the training groups."""
    points = []
    protocols = shrunken_protocols(data, protocol)
    with progress("Learning curve") as advance:
        for done, smaller in enumerate(protocols):
            advance(done, len(protocols))
            n_groups, n_images = training_size(data, smaller)
            try:
                points.append(CurvePoint(n_groups, n_images, scorer(data, smaller)))
            except ValueError as error:  # too few rows for the chosen components, or for a user's classifier
                log.warning("the learning curve has no point at %d groups: %s", n_groups, error)
    return points


def as_json(estimates: Estimates) -> dict[str, Any]:
    """Return each score under its key, and their `intervals`."""
    scores: dict[str, Any] = {key: each.value for key, each in estimates.items()}
    return scores | {"intervals": {key: [each.low, each.high] for key, each in estimates.items()}}


def spelled(key: str, value: float) -> str:
    """Return a score as text: an error in its own units, R² as a fraction, and the others in percent."""
    if key in ("mae", "rmse"):
        return significant(value)
    return f"{value:.3f}" if key == "r2" else percent(value, 1)


def interval_text(key: str, estimate: Estimate) -> str:
    """Return "LOW to HIGH", or "-" where there is no interval."""
    return f"{spelled(key, estimate.low)} to {spelled(key, estimate.high)}" if estimate.low <= estimate.high else "-"


def _with_interval(key: str, estimate: Estimate) -> str:
    return f"{spelled(key, estimate.value)} ({interval_text(key, estimate)})"


def _heading(key: str) -> str:
    return SCORE_NAMES[key] if key in ("mae", "rmse", "r2") else f"{SCORE_NAMES[key]} %"


def baseline_table(estimates: Estimates, baselines: dict[str, Estimates]) -> TextTable:
    """Tabulate the main scores beside those of the simpler models."""
    models = [estimates, *baselines.values()]
    rows = [[_heading(key), *(_with_interval(key, model[key]) for model in models)] for key in estimates]
    header = ["", ">This model", *(f">{BASELINE_NAMES[name]}" for name in baselines)]
    note = "Texture adds something only where this model beats the simpler ones."
    return TextTable("Beside simpler models on the same splits, with 95 % intervals", header, rows, note)


def curve_table(curve: list[CurvePoint], noun: str) -> TextTable:
    """Tabulate the learning curve, with its verdict as the note."""
    keys = [key for key in _CURVE_SCORES if key in curve[-1].estimates]
    rows = [
        [f"{point.n_groups:,}", f"{point.n_images:,}", *(_with_interval(key, point.estimates[key]) for key in keys)]
        for point in curve
    ]
    header = [">Groups", f">{noun.capitalize()}", *(f">{_heading(key)}" for key in keys)]
    first = 0 if has_groups(curve) else 1
    title = "Learning curve: scores by the size of the training side, with 95 % intervals"
    return TextTable(title, header[first:], [row[first:] for row in rows], curve_verdict(curve, noun))


def has_groups(curve: list[CurvePoint]) -> bool:
    return curve[-1].n_groups < curve[-1].n_images


def curve_key(curve: list[CurvePoint]) -> str:
    """Return the score by which a curve is drawn and judged."""
    return "mae" if "mae" in curve[-1].estimates else "balanced_accuracy"


def curve_verdict(curve: list[CurvePoint], noun: str) -> str:
    """Say whether more specimens would help, from what the second half of the training groups gained."""
    if len(curve) < 2:
        return "There are too few specimens for a learning curve, so more would probably help."
    key = curve_key(curve)
    whole = curve[-1]
    half = min(curve[:-1], key=lambda point: abs(point.n_groups - whole.n_groups / 2))
    before = half.estimates[key]
    after = whole.estimates[key]
    if key == "mae":
        is_gain = after.value < (1 - _LEAST_FALL) * before.value
    else:
        is_gain = after.value - before.value > max(_LEAST_FALL * (1 - before.value), _LEAST_GAIN)
    if not is_gain:
        verdict = "There is no sign that more specimens would help"
    elif before.value < after.low or before.value > after.high:
        verdict = "More specimens would probably help"
    else:
        verdict = "More specimens may help, though the gain is within the interval"
    unit = "" if key == "mae" else " %"
    counted = "groups" if has_groups(curve) else noun
    return (
        f"{verdict}: {SCORE_NAMES[key].lower()} went from {spelled(key, before.value)} to "
        f"{spelled(key, after.value)}{unit} between {half.n_groups:,} and {whole.n_groups:,} training {counted}."
    )


def curve_chart(curve: list[CurvePoint], noun: str) -> str:
    """Chart the learning curve in the band of its intervals."""
    from matplotlib.ticker import MaxNLocator

    from texturekit.report.figures import drawing, svg_url

    key = curve_key(curve)
    scale = 1 if key == "mae" else 100
    sizes = [point.n_groups for point in curve]
    value, low, high = ([scale * point.estimates[key][part] for point in curve] for part in range(3))
    with drawing(4.6, 3) as figure:
        axes = figure.subplots()
        axes.fill_between(sizes, low, high, alpha=0.2, linewidth=0)
        axes.plot(sizes, value, "o-")
        axes.set(xlabel=f"Training {'groups' if has_groups(curve) else noun}", ylabel=_heading(key), xlim=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return svg_url(figure)
