"""What the results of all tasks share."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.running.runner import OnFailure
from texturekit.dataset.samples import Samples
from texturekit.io.atomic import PathLike
from texturekit.io.tables.writing import write_table
from texturekit.learn.estimates import Estimates
from texturekit.models import study
from texturekit.models.methods import describe_features, measuring_settings, paragraph
from texturekit.report.tables import TextTable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PAGE_ENDINGS = (".html", ".htm")
_FIGURE_INCHES = (6.4, 4.2)
# In every score's JSON.
_SHARED_KEYS = ("intervals", "n_groups", "n_copies", "kept_together", "scope", "dataset", "methods", "seed", "failed")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """Each field of the command's JSON is an attribute, and can also be read by key.

    A subclass gives `to_dict`, `tables`, `to_frame`, `_draw` and `_page`.
    """

    failed: list[dict[str, str]] = field(default_factory=list, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        """Give the object that the command prints with ``--json``.

        Returns
        -------
        dict
            Plain numbers, text and lists.

        Examples
        --------
        >>> import texturekit as tk
        >>> tk.evaluate([[0.1], [0.2], [0.8], [0.9]], list("aabb"), classifier="nearest").to_dict()["confusion"]
        [[2, 0], [0, 2]]
        """
        raise NotImplementedError

    def tables(self) -> list[TextTable]:
        """Give the tables that the command prints.

        Returns
        -------
        list of TextTable
            Each has a `title`, a `header`, `rows` of text and a `note`.

        Examples
        --------
        >>> import texturekit as tk
        >>> tk.evaluate([[0.1], [0.2], [0.8], [0.9]], list("aabb"), classifier="nearest").tables()[2].title
        'Classes'
        """
        raise NotImplementedError

    def plot(self) -> Figure:
        """Draw the result's main chart.

        Returns
        -------
        matplotlib.figure.Figure
            It shows itself in a notebook, and `savefig` writes it to a file.

        Examples
        --------
        >>> import texturekit as tk
        >>> figure = tk.evaluate([[0.1], [0.2], [0.8], [0.9]], list("aabb"), classifier="nearest").plot()
        >>> figure.axes[0].get_xlabel()
        'Predicted'
        """
        from texturekit.report.figures import drawing

        with drawing(*_FIGURE_INCHES) as figure:
            self._draw(figure)
        return figure

    def report(self, path: PathLike) -> None:
        """Write a self-contained web page.

        Parameters
        ----------
        path : path
            Its name ends in ``.html``.

        Examples
        --------
        >>> import tempfile
        >>> import texturekit as tk
        >>> result = tk.evaluate([[0.1], [0.2], [0.8], [0.9]], list("aabb"), classifier="nearest")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.report(f"{folder}/report.html")
        """
        from texturekit.io.outputs import claim_output
        from texturekit.report.page import write_page

        with claim_output(path, PAGE_ENDINGS):
            write_page(path, self.to_html())

    def to_html(self) -> str:
        """Give the page that `report` writes.

        Returns
        -------
        str
            A whole document, with its images inside.

        Examples
        --------
        >>> import texturekit as tk
        >>> tk.evaluate([[0.1], [0.2], [0.8], [0.9]], list("aabb"), classifier="nearest").to_html()[:15]
        '<!doctype html>'
        """
        return self._page()

    def write_predictions(self, path: PathLike) -> None:
        """Write the table of `to_frame` as ``--predictions`` does, so that a spreadsheet runs none of its text.

        Parameters
        ----------
        path : path
            A ``.csv`` or ``.parquet`` file.

        Examples
        --------
        >>> import tempfile
        >>> import texturekit as tk
        >>> result = tk.evaluate([[0.1], [0.2], [0.8], [0.9]], list("aabb"), classifier="nearest")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.write_predictions(f"{folder}/answers.csv")
        """
        columns = self._prediction_columns()
        write_table(path, list(columns), [], ((cells, np.empty(0)) for cells in zip(*columns.values(), strict=True)))

    def _prediction_columns(self) -> dict[str, list[Any]]:
        raise InputError("this result has no prediction for each image; to_frame gives its table")

    def _draw(self, figure: Figure) -> None:
        raise NotImplementedError

    def _page(self) -> str:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def _repr_html_(self) -> str:
        from texturekit.report.page import render

        return render("notebook.html", tables=self.tables())


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class HeldOutResult(Result):
    """A score on held-out samples, with what was kept together in their splits.

    A subclass names the attributes that make its JSON in `_json_keys`, and gives `tables`, `_estimates`, `methods`,
    `_answers`, `_draw` and `_page`.
    """

    _json_keys: ClassVar[tuple[str, ...]]

    samples: Samples
    seed: int

    @property
    def dataset(self) -> dict[str, Any]:
        """What was inferred about the data, in `summary`, and the rows that were `left_out`."""
        return self.samples.dataset.to_dict()

    @property
    def n_groups(self) -> int:
        return self.samples.n_groups

    @property
    def n_copies(self) -> int:
        return self.samples.n_copies

    @property
    def kept_together(self) -> str:
        return self.samples.kept_together

    @property
    def scope(self) -> str:
        """Whether the score is for new specimens, or for new images of the same ones."""
        return self.samples.scope

    @property
    def intervals(self) -> dict[str, list[float]]:
        """The low and the high end of each main score's 95 % interval."""
        return study.as_json(self._estimates)["intervals"]

    @property
    def methods(self) -> str:
        """A paragraph on the data, the model and the protocol, for a paper."""
        raise NotImplementedError

    @cached_property
    def _estimates(self) -> Estimates:
        raise NotImplementedError

    def _opening(self) -> TextTable:
        return TextTable(self.kept_together, note=self.scope)

    def to_dict(self) -> dict[str, Any]:
        return {key: _plain(self[key]) for key in (*self._json_keys, *_SHARED_KEYS)}

    def to_frame(self) -> pd.DataFrame:
        """Give each tested image's answer, with the most suspect first.

        Returns
        -------
        pandas.DataFrame
            The table of ``--predictions``: `path`, `label`, the answers and `group`. The answers are `prediction`,
            `probability`, `label_probability` and, for up to 20 classes, each `probability_CLASS`; `prediction`, `low`
            and `high` for a number; and `score` and `defective` for defects. The index is the image's place in the
            data, so ``sort_index()`` restores its order.

        Examples
        --------
        >>> import texturekit as tk
        >>> result = tk.evaluate([[0.1], [0.2], [0.4], [0.8], [0.9]], list("aabbb"), classifier="nearest")
        >>> result.to_frame()[["label", "prediction"]].head(1)
          label prediction
        2     b          a
        """
        import pandas as pd

        rows, _ = self._answers()
        places = np.searchsorted(np.unique(self.samples.item), self.samples.item[rows])
        return pd.DataFrame(self._prediction_columns(), index=places)

    def _answers(self) -> tuple[list[int], dict[str, list[Any]]]:
        """Return the tested rows of `samples`, with the most suspect first, and the columns of their answers."""
        raise NotImplementedError

    def _prediction_columns(self) -> dict[str, list[Any]]:
        """Return the path, the answers, the group, and what else is known of each tested image."""
        samples = self.samples
        rows, answers = self._answers()
        paths = [samples.paths[row] if samples.paths else samples.name(row) for row in rows]
        columns = {"path": paths, **answers, "group": _group_names(samples, rows)}
        if samples.region:
            columns["region"] = [str(samples.region[row]) for row in rows]
        elif samples.tile and len(set(paths)) < len(paths):  # blocks of one image go by their first tile
            columns["tile"] = [samples.tile[row] for row in rows]
        notes = {name: cells for name, cells in samples.notes.items() if name.lower() not in columns}
        return columns | {name: [cells[row] for row in rows] for name, cells in notes.items()}

    def _render(self, template: str, subject: str, settings: dict[str, Any], **parts: Any) -> str:
        """Fill a page's template. Its foot lists the task's own `settings` among those that every task has."""
        from texturekit.report.page import render

        dataset = self.samples.dataset
        title = f"{subject} in {dataset.name}" if dataset.name else subject
        data = {"Data": dataset.summary()}
        groups = self.samples.grouped_by if self.samples.group else "none"
        foot = {**data, **measuring_settings(self.samples), **settings, "Groups": groups, "Seed": self.seed}
        return render(template, title, foot, methods=self.methods, failed=self.failed, **parts)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ComparedResult(HeldOutResult):
    """A score of classes or of numbers, with those of simpler models and of smaller training sides.

    A subclass names in `_main_score` the key that `size_baseline` and `covariate_baseline` give.
    """

    _main_score: ClassVar[str]

    _baselines: dict[str, Estimates]
    _curve: list[study.CurvePoint]

    @property
    def baselines(self) -> dict[str, dict[str, Any]]:
        """The main scores and `intervals` of "size" alone and of the "covariate" values alone, where they apply."""
        return {name: study.as_json(estimates) for name, estimates in self._baselines.items()}

    @property
    def size_baseline(self) -> float | None:
        return self.baselines.get("size", {}).get(self._main_score)

    @property
    def covariate_baseline(self) -> float | None:
        return self.baselines.get("covariate", {}).get(self._main_score)

    @property
    def learning_curve(self) -> list[dict[str, Any]] | None:
        """The main scores and `intervals` by the `n_groups` and `n_images` that trained; None unless asked for."""
        sizes = [{"n_groups": point.n_groups, "n_images": point.n_images} for point in self._curve]
        return [size | study.as_json(point.estimates) for size, point in zip(sizes, self._curve, strict=True)] or None

    @property
    def learning_curve_verdict(self) -> str | None:
        """A sentence on whether more specimens would help."""
        return study.curve_verdict(self._curve, self.samples.noun) if self._curve else None

    def to_dict(self) -> dict[str, Any]:
        keys = ("size_baseline", "covariate_baseline", "baselines", "learning_curve", "learning_curve_verdict")
        return super().to_dict() | {key: self[key] for key in keys}

    def _baseline_tables(self) -> list[TextTable]:
        return [study.baseline_table(self._estimates, self._baselines)] if self._baselines else []

    def _curve_tables(self) -> list[TextTable]:
        return [study.curve_table(self._curve, self.samples.noun)] if self._curve else []

    def _paragraph(self, model: str, protocol: str, n_splits: int) -> str:
        own = f"{describe_features(self.samples)} {model} The protocol was {protocol}, with seed {self.seed}."
        return paragraph(self.samples, self.failed, own, list(self._baselines), n_splits)

    def _render(self, template: str, subject: str, settings: dict[str, Any], **parts: Any) -> str:
        chart = study.curve_chart(self._curve, self.samples.noun) if self._curve else None
        return super()._render(template, subject, settings, curve=self._curve_tables(), curve_chart=chart, **parts)


def _plain(value: Any) -> Any:
    """Return a value as JSON can hold it."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def noting_failures(failed: list[dict[str, str]], on_failure: OnFailure | None) -> OnFailure | None:
    """Return a callback that also adds each failure to `failed`. None stays None, so that a failure still raises."""

    def note(path: str, reason: str) -> None:
        assert on_failure is not None
        on_failure(path, reason)
        failed.append({"path": path, "reason": reason})

    return note if on_failure else None


def _group_names(samples: Samples, rows: list[int]) -> list[Any]:
    """Where a row has no named group, it goes by the first of the images that it is kept with."""
    if samples.group and "" not in samples.group:
        return [samples.group[row] for row in rows]
    _, first_rows, unit_of_row = np.unique(samples.units, return_index=True, return_inverse=True)
    names = [samples.name(first) for first in first_rows[unit_of_row[rows]].tolist()]
    if not samples.group:
        return names
    return [str(samples.group[row]) or name for row, name in zip(rows, names, strict=True)]
