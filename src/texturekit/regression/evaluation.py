"""How well a number is predicted, on images held out of training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.progress import progress
from texturekit.dataset.samples import Samples
from texturekit.learn.evaluation import held_out_estimates
from texturekit.learn.scores import HeldOut
from texturekit.learn.splits import Protocol
from texturekit.models.results import HeldOutResult
from texturekit.report.tables import TextTable, percent, significant

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_GROUPS = 10
_SHOWN_ERRORS = 12


@dataclass(frozen=True, repr=False, eq=False)
class NumberEvaluation(HeldOutResult):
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
    n_images, n_features, n_splits, n_groups, n_copies, kept_together, protocol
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

    @property
    def n_images(self) -> int:
        return self.samples.n_items

    @property
    def n_features(self) -> int:
        return len(self.samples.columns)

    def tables(self) -> list[TextTable]:
        title = f"{self.target}: {self.n_images:,} images, {self.n_features:,} features, {self.protocol}"
        rows = [
            ["Mean absolute error", significant(self.mae)],
            ["The same, always naming the median", significant(self.baseline_mae)],
            ["Root mean squared error", significant(self.rmse)],
            ["R²", f"{self.r2:.3f}"],
            ["True values inside the 90 % interval", f"{percent(self.coverage, 1)} %"],
            ["Median width of the interval", significant(self.interval_width)],
        ]
        note = "These features tell little or nothing about this number." if self.mae >= self.baseline_mae > 0 else ""
        tables = [TextTable(self.kept_together), TextTable(title, ["", ">"], rows, note)]
        return [*tables, _group_table(self.groups)] if self.groups else tables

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
        parts = {"tables": self.tables(), "chart": chart, "cards": cards}
        return self._render("numbers.html", f"Predicting {self.target}", {"Protocol": self.protocol}, **parts)

    def __repr__(self) -> str:
        return (
            f"<NumberEvaluation: mean error {significant(self.mae)}, baseline {significant(self.baseline_mae)}, "
            f"R² {self.r2:.3f}, coverage {self.coverage:.1%}; {self.n_images} images, {self.protocol}>"
        )


def evaluate_numbers(
    samples: Samples, protocol: Protocol, *, target: str, seed: int, failed: list[dict[str, str]]
) -> NumberEvaluation:
    """Score the regressor on each split of the protocol."""
    data, _ = samples.training(seed)
    with progress("Scoring") as advance:
        tests = held_out_estimates(data, protocol, advance)
    squared_error = float(np.mean(tests.errors**2))
    variance = float(tests.truth.var())
    return NumberEvaluation(
        mae=float(np.abs(tests.errors).mean()),
        rmse=squared_error**0.5,
        r2=1 - squared_error / variance if variance else 0.0,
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
    )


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


def _group_table(groups: list[dict[str, Any]]) -> TextTable:
    rows = [
        [str(group["group"]), f"{group['n_images']:,}", significant(group["mae"]), significant(group["bias"])]
        for group in groups[:_SHOWN_GROUPS]
    ]
    title = "Groups, worst first" if len(rows) == len(groups) else f"The worst {len(rows)} of {len(groups):,} groups"
    return TextTable(title, ["Group", ">Images", ">Mean absolute error", ">Predicted less true"], rows)
