"""The result of scoring a classifier."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from texturekit._core.progress import progress
from texturekit.classification import score_tables
from texturekit.dataset.samples import Samples
from texturekit.learn.evaluation import score
from texturekit.learn.pipeline import Learner
from texturekit.learn.scores import Scores
from texturekit.learn.splits import Protocol
from texturekit.models.results import HeldOutResult
from texturekit.report.tables import TextTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED_GROUPS = 10
_POOR = 0.8  # a balanced accuracy below which other features are worth their download


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(HeldOutResult, Scores):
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

    _json_keys = (
        *("accuracy", "balanced_accuracy", "baseline", "n_images", "n_features", "n_splits", "protocol"),
        *("classes", "recall", "confusion", "groups", "classifier", "pca"),
    )

    classifier: str
    pca: int | str | None
    advice: str

    @property
    def groups(self) -> list[dict[str, Any]]:
        """The `group`, `n_images` and `accuracy` of each named group, worst first."""
        return [score._asdict() for score in score_tables.group_scores(self.samples, self)]

    def tables(self) -> list[TextTable]:
        tables = [
            TextTable(self.kept_together),
            score_tables.summary_table(self, self.advice),
            score_tables.class_table(self),
            score_tables.confused_table(self),
        ]
        groups = score_tables.group_scores(self.samples, self)
        return [*tables, score_tables.group_table(groups, _PRINTED_GROUPS)] if groups else tables

    def _answers(self) -> tuple[list[int], dict[str, list[Any]]]:
        answers = self.answers
        items = answers.most_suspect_first()
        columns = {
            "label": [self.classes[code] for code in answers.label[items].tolist()],
            "prediction": [self.classes[code] for code in answers.prediction[items].tolist()],
            "probability": answers.probability[items].tolist(),
            "label_probability": answers.label_probability[items].tolist(),
        }
        return answers.row[items].tolist(), columns

    def _draw(self, figure: Figure) -> None:
        from texturekit.classification.report import draw_confusion

        draw_confusion(figure, self)

    def _page(self) -> str:
        from texturekit.classification.report import page_parts

        settings = {"Classifier": self.classifier, "PCA": self.pca or "none", "Protocol": self.protocol}
        return self._render("classes.html", "Texture classes", settings, **page_parts(self.samples, self, self.advice))

    def __repr__(self) -> str:
        return (
            f"<Evaluation: accuracy {self.accuracy.mean:.2%}, balanced {self.balanced_accuracy.mean:.2%}, "
            f"baseline {self.baseline:.2%}; {self.n_images} images, {len(self.classes)} classes, {self.protocol}>"
        )


def evaluate_classes(
    samples: Samples, protocol: Protocol, learner: Learner, *, seed: int, failed: list[dict[str, str]], is_default: bool
) -> Evaluation:
    """Score a classifier on each split of the protocol. `is_default` says that the user chose no features."""
    with progress("Scoring") as advance:
        scores = score(*samples.training(seed), learner, protocol, advance)
    return Evaluation(
        **{each.name: getattr(scores, each.name) for each in fields(scores)},
        samples=samples,
        classifier=repr(learner.classifier) if learner.is_external else learner.classifier,
        pca=learner.pca,
        seed=seed,
        advice=_advice(samples, scores) if is_default else "",
        failed=failed,
    )


def _advice(samples: Samples, scores: Scores) -> str:
    are_photographs = samples.forms and len(samples.forms[0].shape) == 2 and samples.forms[0].channels.kind != "bands"
    if not are_photographs or scores.balanced_accuracy.mean >= _POOR:
        return ""
    return "Try --features deep: a pretrained network often does better where these features fall short."
