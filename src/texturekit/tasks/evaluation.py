"""The result of scoring a classifier."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit.data.samples import Samples
from texturekit.io.atomic import PathLike
from texturekit.io.tables.writing import write_table
from texturekit.learn.evaluation.scores import Scores
from texturekit.report import score_tables
from texturekit.report.tables import TextTable
from texturekit.tasks.results import Result, measuring_settings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PRINTED_GROUPS = 10


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result, Scores):
    """How well the classes separate, on images held out of training.

    `evaluate` makes it. Each field of the command's JSON is an attribute, and can also be read by key.

    Attributes
    ----------
    accuracy, balanced_accuracy : Summary
        `mean` pools every prediction; `std`, `min` and `max` are over the splits. Balanced accuracy is the mean of
        the classes' recalls.
    baseline : float
        The accuracy of always naming the largest class.
    classes : list
        The labels, in the order of `recall`, `precision` and `confusion`.
    confusion : numpy.ndarray
        Rows are the true class and columns the predicted one, summed over the splits.
    n_images, n_features, n_splits : int
        An image counts once, however many tiles it has.
    n_groups : int
        The sets of images that stay on one side of every split. An image with no group and no copy is one.
    n_copies : int
        The images that repeat an earlier one.
    kept_together, protocol : str
        What stayed on one side and why, and how the rest was split.

    Examples
    --------
    >>> import texturekit as tk
    >>> result = tk.evaluate([[0.1], [0.2], [0.3], [0.8], [0.9]], list("aaabb"), classifier="nearest")
    >>> result.accuracy.mean, result["baseline"]
    (1.0, 0.6)
    """

    samples: Samples
    classifier: str
    pca: int | str | None
    seed: int
    source: str  # the data's path, if it has one
    advice: str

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
    def groups(self) -> list[dict[str, Any]]:
        """The `group`, `n_images` and `accuracy` of each named group, worst first."""
        return [score._asdict() for score in score_tables.group_scores(self.samples, self)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": asdict(self.accuracy),
            "balanced_accuracy": asdict(self.balanced_accuracy),
            "baseline": self.baseline,
            "n_images": self.n_images,
            "n_features": self.n_features,
            "n_splits": self.n_splits,
            "n_groups": self.n_groups,
            "n_copies": self.n_copies,
            "kept_together": self.kept_together,
            "protocol": self.protocol,
            "classes": self.classes,
            "recall": self.recall.tolist(),
            "confusion": self.confusion.tolist(),
            "groups": self.groups,
            "classifier": self.classifier,
            "pca": self.pca,
            "seed": self.seed,
            "failed": self.failed,
        }

    def tables(self) -> list[TextTable]:
        tables = [
            TextTable(self.kept_together),
            score_tables.summary_table(self, self.advice),
            score_tables.class_table(self),
            score_tables.confused_table(self),
        ]
        groups = score_tables.group_scores(self.samples, self)
        return [*tables, score_tables.group_table(groups, _PRINTED_GROUPS)] if groups else tables

    def to_frame(self) -> pd.DataFrame:
        """Give each image's held-out answer, with the most suspect label first.

        Returns
        -------
        pandas.DataFrame
            The table of ``--predictions``: `path`, `label`, `prediction`, `probability`, `label_probability` and
            `group`. The index is the image's place in the data, so ``sort_index()`` restores its order.

        Examples
        --------
        >>> import texturekit as tk
        >>> result = tk.evaluate([[0.1], [0.2], [0.4], [0.8], [0.9]], list("aabbb"), classifier="nearest")
        >>> result.to_frame()[["label", "prediction"]].head(1)
          label prediction
        2     b          a
        """
        import pandas as pd

        items = self.answers.most_suspect_first()
        return pd.DataFrame(self._prediction_columns(items), index=items)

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
        columns = self._prediction_columns(self.answers.most_suspect_first())
        write_table(path, list(columns), [], ((cells, np.empty(0)) for cells in zip(*columns.values(), strict=True)))

    def _prediction_columns(self, items: np.ndarray) -> dict[str, list[Any]]:
        samples = self.samples
        answers = self.answers
        rows = answers.row[items].tolist()
        paths = [samples.paths[row] if samples.paths else samples.name(row) for row in rows]
        columns = {
            "path": paths,
            "label": [self.classes[code] for code in answers.label[items].tolist()],
            "prediction": [self.classes[code] for code in answers.prediction[items].tolist()],
            "probability": answers.probability[items].tolist(),
            "label_probability": answers.label_probability[items].tolist(),
            "group": _group_names(samples, rows),
        }
        if samples.region:
            columns["region"] = [str(samples.region[row]) for row in rows]
        elif samples.tile and len(set(paths)) < len(paths):  # blocks of one image go by their first tile
            columns["tile"] = [samples.tile[row] for row in rows]
        taken = {*columns, *samples.names}
        return columns | {
            name: [cells[row] for row in rows] for name, cells in samples.notes.items() if name.lower() not in taken
        }

    def _draw(self, figure: Figure) -> None:
        from texturekit.report.class_figures import draw_confusion

        draw_confusion(figure, self)

    def _page(self) -> str:
        from texturekit.report.classes import page_parts
        from texturekit.report.page import render

        settings = {"Data": self.source} if self.source else {}
        settings |= measuring_settings(self.samples)
        settings |= {"Classifier": self.classifier, "PCA": self.pca or "none", "Protocol": self.protocol}
        groups = self.samples.grouped_by if self.samples.group else "none"
        title = f"Texture classes in {self.source}" if self.source else "Texture classes"
        parts = page_parts(self.samples, self, self.advice)
        return render("classes.html", title, {**settings, "Groups": groups, "Seed": self.seed}, **parts)

    def __repr__(self) -> str:
        return (
            f"<Evaluation: accuracy {self.accuracy.mean:.2%}, balanced {self.balanced_accuracy.mean:.2%}, "
            f"baseline {self.baseline:.2%}; {self.n_images} images, {len(self.classes)} classes, {self.protocol}>"
        )


def _group_names(samples: Samples, rows: list[int]) -> list[Any]:
    """Where a row has no named group, it goes by the first of the images that it is kept with."""
    _, first_rows, unit_of_row = np.unique(samples.units, return_index=True, return_inverse=True)
    if samples.group and "" not in samples.group:
        return [samples.group[row] for row in rows]
    firsts = first_rows[unit_of_row[rows]].tolist()
    names = [samples.name(first) for first in firsts]
    return [str(samples.group[row]) or name for row, name in zip(rows, names, strict=True)] if samples.group else names
