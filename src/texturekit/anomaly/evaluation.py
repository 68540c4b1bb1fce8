"""The result of scoring a defect detector."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit.anomaly import report
from texturekit.anomaly.model import DefectModel
from texturekit.anomaly.report import Judged
from texturekit.anomaly.scores import area_under_roc
from texturekit.anomaly.survey import Survey
from texturekit.dataset.dataset import GOOD
from texturekit.models.results import Result
from texturekit.report.tables import TextTable, percent

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class DefectEvaluation(Result):
    """What `evaluate` gives with ``defects=True``. A figure that the data cannot show is NaN.

    Attributes
    ----------
    image_auroc : float
        The chance that a defective image outscores a good one.
    pixel_auroc : float
        The same for pixels, over all the test images together. It needs the masks of ``ground_truth``.
    false_alarm_rate : float
        The share of the good test images that were called defective.
    detection_rate : float
        The share of the defective ones that were.
    kinds : dict
        For each kind of defect, its `n_images`, `detection_rate` and `image_auroc`.

    Examples
    --------
    >>> import texturekit as tk
    >>> *good, bad = np.random.default_rng(0).normal(100, 5, (5, 48, 48))
    >>> bad[20:28, 20:28] = 30
    >>> result = tk.evaluate([*good, bad], ["good"] * 4 + ["hole"], defects=True)
    >>> result.image_auroc, result.kinds["hole"]["n_images"]
    (1.0, 1)
    """

    _tested: list[Judged]
    _pixel_counts: np.ndarray
    _model: DefectModel
    _good: Survey
    _source: str

    @property
    def image_auroc(self) -> float:
        return area_under_roc(*report.counts_of(self._tested))

    @property
    def pixel_auroc(self) -> float:
        return area_under_roc(*self._pixel_counts)

    @property
    def false_alarm_rate(self) -> float:
        return report.share_flagged([each for each in self._tested if each.kind == GOOD])

    @property
    def detection_rate(self) -> float:
        return report.share_flagged([each for each in self._tested if each.kind != GOOD])

    @property
    def kinds(self) -> dict[str, dict[str, float]]:
        good = [each for each in self._tested if each.kind == GOOD]
        kinds = {}
        for kind in sorted({each.kind for each in self._tested} - {GOOD}):
            own = [each for each in self._tested if each.kind == kind]
            kinds[kind] = {
                "n_images": len(own),
                "detection_rate": report.share_flagged(own),
                "image_auroc": area_under_roc(*report.counts_of(good + own)),
            }
        return kinds

    def to_dict(self) -> dict[str, Any]:
        n_good = sum(each.kind == GOOD for each in self._tested)
        return {
            "image_auroc": self.image_auroc,
            "pixel_auroc": self.pixel_auroc,
            "false_alarm_rate": self.false_alarm_rate,
            "detection_rate": self.detection_rate,
            "false_alarms": self._model.false_alarms,
            "kinds": self.kinds,
            "n_train": self._good.n_images,
            "n_good": n_good,
            "n_defective": len(self._tested) - n_good,
            "n_groups": self._good.n_groups,
            "n_copies": self._good.n_copies,
            "seed": self._model.seed,
            "failed": self.failed,
        }

    def __getattr__(self, name: str) -> Any:
        """The fields of the JSON that have no property of their own."""
        if name in ("false_alarms", "n_train", "n_good", "n_defective", "n_groups", "n_copies", "seed"):
            return self.to_dict()[name]
        raise AttributeError(name)

    def __repr__(self) -> str:
        names = ("image_auroc", "pixel_auroc", "false_alarm_rate", "detection_rate")
        return f"DefectEvaluation({', '.join(f'{name}={self[name]:.3f}' for name in names)})"

    def tables(self) -> list[TextTable]:
        title = f"Learnt from {self.n_train:,} good; tested on {self.n_good:,} good and {self.n_defective:,} defective"
        scores = [
            ["Image AUROC", percent(self.image_auroc, 1)],
            ["Pixel AUROC", percent(self.pixel_auroc, 1)],
            ["Defective images found", percent(self.detection_rate, 1)],
            [f"False alarms, set to {100 * self.false_alarms:g} %", percent(self.false_alarm_rate, 1)],
        ]
        note = "The pixel AUROC needs masks, in ground_truth beside test." if math.isnan(self.pixel_auroc) else ""
        kinds = [
            [kind, f"{facts['n_images']:,}", percent(facts["detection_rate"], 1), percent(facts["image_auroc"], 1)]
            for kind, facts in self.kinds.items()
        ]
        return [
            TextTable(self._good.kept_together),
            TextTable(title, ["", ">%"], scores, note),
            TextTable("Kinds of defect", ["Kind", ">Images", ">Found %", ">AUROC %"], kinds),
        ]

    def to_frame(self) -> pd.DataFrame:
        """Give each test image's score, with the worst misses and false alarms first.

        Returns
        -------
        pandas.DataFrame
            The table of ``--predictions``: `path`, `label`, `score` and `defective`.

        Examples
        --------
        >>> import texturekit as tk
        >>> images = list(np.random.default_rng(0).normal(100, 5, (3, 48, 48)))
        >>> tk.evaluate(images, [1, 1, -1], defects=True).to_frame().columns.tolist()
        ['path', 'label', 'score', 'defective']
        """
        import pandas as pd

        return pd.DataFrame(self._prediction_columns())

    def _prediction_columns(self) -> dict[str, list[Any]]:
        ordered = sorted(self._tested, key=lambda each: each.margin)
        return {
            "path": [each.name for each in ordered],
            "label": [each.kind for each in ordered],
            "score": [round(each.score, 6) for each in ordered],
            "defective": [each.flagged for each in ordered],
        }

    def _draw(self, figure: Figure) -> None:
        report.draw_roc(figure, self._tested, self._pixel_counts)

    def _page(self) -> str:
        settings = {
            "Data": self._source or "given in Python",
            "Features": "the default filters" + (f", and {self._model.weights}" if self._model.weights else ""),
            "False alarms": self.false_alarms,
            **self._model.reading,
            "Seed": self.seed,
        }
        title = f"Defects in {self._source}" if self._source else "Defects"
        gallery = report.Gallery(self._model, self._good.opener)
        return report.page(title, settings, self.tables(), self._tested, self._pixel_counts, gallery)
