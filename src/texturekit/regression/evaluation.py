"""How well a number is predicted, on images held out of training."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.progress import progress
from texturekit.dataset.samples import Samples
from texturekit.features.registry import DEFAULT_SET
from texturekit.learn.base import Training
from texturekit.learn.estimates import Estimates, number_estimates
from texturekit.learn.evaluation import held_out_estimates
from texturekit.learn.scores import HeldOut
from texturekit.learn.splits import Protocol
from texturekit.models.results import ComparedResult
from texturekit.models.study import INTERVAL, SCORE_NAMES, interval_text, score_baselines, score_curve, spelled
from texturekit.report.tables import TextTable, percent, significant

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_GROUPS = 10
_SHOWN_ERRORS = 12
_LITTLE = 0.9  # of the baseline's error. Features that know nothing often come this near by chance


@dataclass(frozen=True, repr=False, eq=False)
class NumberEvaluation(ComparedResult):
    """How well a number is predicted, on images held out of training.

    `evaluate` makes it, given a `target`. Each field of the command's JSON is an attribute, and can also be read by
    key. The scores pool every prediction.

    Attributes
    ----------
    mae, rmse : float
        The mean absolute error, and the root of the mean squared error, in the target's units.
    r2 : float
        The share of the target's variance that the predictions explain.
    baseline_mae : float
        The mean absolute error of always naming the median of the training targets.
    coverage : float
        The share of true values that lie inside their 90 % interval.
    interval_width : float
        The median width of those intervals.
    groups : list of dict
        The `group`, `n_images`, `mae` and `bias` (the mean of predicted less true) of each named group, worst first.
    intervals : dict
        The 95 % confidence intervals of `mae`, `rmse` and `r2`, as ``[low, high]``.
    size_baseline, covariate_baseline : float or None
        The mean absolute error from the mask's size alone, and from the covariates alone.
    n_images, n_features, n_splits, n_groups, n_copies, kept_together, scope, protocol, learning_curve, methods
        As in `Evaluation`.

    Examples
    --------
    >>> import texturekit as tk
    >>> table = np.linspace(0, 1, 41)[:, None]
    >>> result = tk.evaluate(table, 10 * table[:, 0], target=True)
    >>> round(result.r2, 2), round(result["baseline_mae"])
    (1.0, 3)
    """

    _json_keys = (
        *("mae", "rmse", "r2", "baseline_mae", "coverage", "interval_width", "target"),
        *("n_images", "n_features", "n_splits", "protocol", "groups"),
    )
    _main_score = "mae"

    mae: float
    rmse: float
    r2: float
    baseline_mae: float
    coverage: float
    interval_width: float
    n_splits: int
    protocol: str
    groups: list[dict[str, Any]]
    target: str
    answers: HeldOut  # one for each image
    _scores: Estimates

    @cached_property
    def _estimates(self) -> Estimates:
        return self._scores

    @property
    def methods(self) -> str:
        model = f"Kernel ridge regression with a Matérn 3/2 kernel predicted {self.target}."
        return self._paragraph(model, self.protocol, self.n_splits)

    @property
    def n_images(self) -> int:
        return self.samples.n_items

    @property
    def n_features(self) -> int:
        return len(self.samples.columns)

    def tables(self) -> list[TextTable]:
        return [*self._main_tables(), *self._curve_tables()]

    def _main_tables(self) -> list[TextTable]:
        noun = self.samples.noun
        title = f"{self.target}: {self.n_images:,} {noun}, {self.n_features:,} features, {self.protocol}"
        mae, rmse, r2 = (
            [SCORE_NAMES[key], spelled(key, each.value), interval_text(key, each)] for key, each in self._scores.items()
        )
        rows = [
            mae,
            ["The same, always naming the median", significant(self.baseline_mae), ""],
            rmse,
            r2,
            ["True values inside the 90 % interval", f"{percent(self.coverage, 1)} %", ""],
            ["Median width of that interval", significant(self.interval_width), ""],
        ]
        summary = TextTable(title, ["", ">Score", INTERVAL], rows, self._advice())
        tables = [self._opening(), summary, *self._baseline_tables()]
        return [*tables, _group_table(self.groups, noun)] if self.groups else tables

    def _advice(self) -> str:
        if not self.mae >= _LITTLE * self.baseline_mae > 0:
            return ""
        advice = "These features tell little or nothing about this number."
        if self.samples.settings and list(self.samples.settings.sets) == [DEFAULT_SET]:
            advice += " The default features ignore direction. If the number is an angle, try --features haralick."
        return advice

    def _most_suspect_first(self) -> np.ndarray:
        """Order the images by their error, as a share of their interval's room on that side."""
        answers = self.answers
        room = np.where(answers.errors > 0, answers.prediction - answers.low, answers.high - answers.prediction)
        sizes = np.abs(answers.errors)
        return np.argsort(-np.divide(sizes, room, out=np.zeros_like(sizes), where=room > 0), kind="stable")

    def _answers(self) -> tuple[list[int], dict[str, list[Any]]]:
        answers = self.answers
        order = self._most_suspect_first()
        named = {"label": answers.truth, "prediction": answers.prediction, "low": answers.low, "high": answers.high}
        columns = {name: cells[order].tolist() for name, cells in named.items()}
        return answers.row[order].tolist(), columns

    def _draw(self, figure: Figure) -> None:
        from texturekit.regression.report import draw_estimates

        draw_estimates(figure, self.answers, self.target)

    def _page(self) -> str:
        from texturekit.regression.report import error_cards
        from texturekit.report.figures import drawing, svg_url

        with drawing(1, 1) as figure:
            self._draw(figure)
            chart = svg_url(figure)
        cards = error_cards(self.samples, self.answers, self._most_suspect_first()[:_SHOWN_ERRORS])
        parts = {"tables": self._main_tables(), "chart": chart, "cards": cards}
        return self._render("numbers.html", f"Predicting {self.target}", {"Protocol": self.protocol}, **parts)

    def __repr__(self) -> str:
        return (
            f"<NumberEvaluation: mean error {significant(self.mae)}, baseline {significant(self.baseline_mae)}, "
            f"R² {self.r2:.3f}, coverage {self.coverage:.1%}; {self.n_images} {self.samples.noun}, {self.protocol}>"
        )


def evaluate_numbers(
    samples: Samples,
    protocol: Protocol,
    *,
    target: str,
    seed: int,
    failed: list[dict[str, str]],
    learning_curve: bool = False,
) -> NumberEvaluation:
    """Score the regressor on each split of the protocol."""
    data, _ = samples.training(seed)
    with progress("Scoring") as advance:
        tests = held_out_estimates(data, protocol, advance)
    estimates = number_estimates(tests, data.groups, protocol.n_splits(data))
    return NumberEvaluation(
        mae=estimates["mae"].value,
        rmse=estimates["rmse"].value,
        r2=estimates["r2"].value,
        baseline_mae=float(np.abs(tests.baseline - tests.truth).mean()),
        coverage=float(tests.covered.mean()),
        interval_width=float(np.median(tests.high - tests.low)),
        n_splits=protocol.n_splits(data),
        protocol=protocol.describe(data),
        groups=_group_errors(samples, tests),
        target=target,
        seed=seed,
        samples=samples,
        answers=tests.by_image(),
        failed=failed,
        _scores=estimates,
        _baselines=score_baselines(samples, protocol, seed, _main_scores),
        _curve=score_curve(data, protocol, _main_scores) if learning_curve else [],
    )


def _main_scores(data: Training, protocol: Protocol) -> Estimates:
    return number_estimates(held_out_estimates(data, protocol), data.groups, protocol.n_splits(data))


def _group_errors(samples: Samples, tests: HeldOut) -> list[dict[str, Any]]:
    members: dict[Any, list[int]] = {}
    for position, row in enumerate(tests.row.tolist() if samples.group else ()):
        members.setdefault(samples.group[row], []).append(position)
    members.pop("", None)
    errors = tests.errors
    groups = [
        {
            "group": name,
            "n_images": len(np.unique(tests.row[positions])),
            "mae": float(np.abs(errors[positions]).mean()),
            "bias": float(errors[positions].mean()),
        }
        for name, positions in members.items()
    ]
    return sorted(groups, key=lambda group: -group["mae"])


def _group_table(groups: list[dict[str, Any]], noun: str) -> TextTable:
    rows = [
        [str(group["group"]), f"{group['n_images']:,}", significant(group["mae"]), significant(group["bias"])]
        for group in groups[:_SHOWN_GROUPS]
    ]
    title = "Groups, worst first" if len(rows) == len(groups) else f"The worst {len(rows)} of {len(groups):,} groups"
    return TextTable(title, ["Group", f">{noun.capitalize()}", ">Mean absolute error", ">Predicted less true"], rows)
