"""The result of scoring a classifier."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.progress import progress
from texturekit.classification import score_tables
from texturekit.dataset.samples import Samples
from texturekit.learn.base import Training
from texturekit.learn.estimates import Estimates, class_estimates
from texturekit.learn.evaluation import score
from texturekit.learn.pipeline import Learner
from texturekit.learn.scores import Scores
from texturekit.learn.splits import Protocol
from texturekit.models.results import ComparedResult
from texturekit.models.study import Scorer, score_baselines, score_curve
from texturekit.report.tables import TextTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED_GROUPS = 10
_POOR = 0.8  # a balanced accuracy below which other features are worth their download
_BELOW_CHANCE = (
    "An AUC below 50 % shows no skill, not a reversed one: a held-out group's class is rarer in training, "
    "which lowers its probability."
)
_CLASSIFIERS = {
    "kernel": "kernel ridge regression with a Matérn 3/2 kernel and temperature-scaled probabilities",
    "bayes": "Gaussian naive Bayes",
    "nearest": "the nearest neighbour",
    "mlp": "a multilayer perceptron",
}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(ComparedResult, Scores):
    """How well the classes separate, on images held out of training.

    `evaluate` makes it. Each field of the command's JSON is an attribute, and can also be read by key.

    Attributes
    ----------
    accuracy, balanced_accuracy : Summary
        `mean` pools every prediction; `std`, `min` and `max` are over the splits. Balanced accuracy is the mean of
        the classes' recalls.
    baseline : float
        The accuracy of always naming the largest class.
    auc, sensitivity, specificity : float or None
        For two classes. The AUC is of the `positive` class's probabilities in `to_frame`.
    intervals : dict
        The 95 % interval of each of those scores, as ``[low, high]``.
    size_baseline, covariate_baseline : float or None
        The accuracy from the mask's size alone, and from the covariates alone. `baselines` has all their scores.
    learning_curve : list of dict or None
        The scores by the number of training groups.
    methods : str
        A paragraph to paste into a paper.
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
    kept_together, scope, protocol : str
        What stayed on one side and why, what the score is for, and how the rest was split.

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
        *("auc", "sensitivity", "specificity", "positive"),
    )
    _main_score = "accuracy"

    classifier: str
    pca: int | str | None
    advice: str
    _positive: int | None  # its code

    @cached_property
    def _estimates(self) -> Estimates:
        return class_estimates(self, self.samples.units, self._positive)

    @property
    def positive(self) -> Any:
        """The class that sensitivity is for; None unless there are two."""
        return None if self._positive is None else self.classes[self._positive]

    @property
    def auc(self) -> float | None:
        return None if self._positive is None else self._estimates["auc"].value

    @property
    def sensitivity(self) -> float | None:
        return None if self._positive is None else self._estimates["sensitivity"].value

    @property
    def specificity(self) -> float | None:
        return None if self._positive is None else self._estimates["specificity"].value

    @property
    def methods(self) -> str:
        model = f"The classifier was {_CLASSIFIERS.get(self.classifier, ' '.join(self.classifier.split()))}"
        if self.pca is not None:
            model += f", on {'a tuned number of' if self.pca == 'auto' else self.pca} principal components"
        model += "."
        if self._positive is not None:
            model += f" The positive class was {self.positive}, and the AUC pooled the held-out probabilities."
        return self._paragraph(model, self.protocol, self.n_splits)

    @property
    def groups(self) -> list[dict[str, Any]]:
        """The `group`, `n_images` and `accuracy` of each named group, worst first."""
        return [score._asdict() for score in score_tables.group_scores(self.samples, self)]

    def tables(self) -> list[TextTable]:
        tables = [
            self._opening(),
            *self._summary_tables(),
            *self._curve_tables(),
            score_tables.class_table(self),
            score_tables.confused_table(self),
        ]
        groups = score_tables.group_scores(self.samples, self)
        return [*tables, score_tables.group_table(groups, _PRINTED_GROUPS)] if groups else tables

    def _summary_tables(self) -> list[TextTable]:
        notes = [] if self._positive is None else [f"The positive class is {self.positive}."]
        if self.auc is not None and self.auc < 0.5 and self.n_splits > 1:
            notes.append(_BELOW_CHANCE)
        note = " ".join([*notes, self.advice]).strip()
        return [score_tables.summary_table(self, self._estimates, self.samples.noun, note), *self._baseline_tables()]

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

    def _prediction_columns(self) -> dict[str, list[Any]]:
        """Add each class's probability, last, as there may be many. With too many classes there is no column."""
        probabilities = self.answers.probabilities[self.answers.most_suspect_first()].T.tolist()
        names = [f"probability_{name}" for name in self.classes]
        return super()._prediction_columns() | dict(zip(names, probabilities, strict=False))

    def _draw(self, figure: Figure) -> None:
        from texturekit.classification.report import draw_confusion

        draw_confusion(figure, self)

    def _page(self) -> str:
        from texturekit.classification.report import page_parts, two_class_charts

        settings = {"Classifier": self.classifier, "PCA": self.pca or "none", "Protocol": self.protocol}
        parts = page_parts(self.samples, self, self._summary_tables())
        if self._positive is not None and self.confusion.sum(axis=1).all():
            parts["two_class_charts"] = two_class_charts(self, self._positive, self._estimates["auc"])
        return self._render("classes.html", "Texture classes", settings, **parts)

    def __repr__(self) -> str:
        return (
            f"<Evaluation: accuracy {self.accuracy.mean:.2%}, balanced {self.balanced_accuracy.mean:.2%}, "
            f"baseline {self.baseline:.2%}; {self.n_images} {self.samples.noun}, {len(self.classes)} classes, "
            f"{self.protocol}>"
        )


def evaluate_classes(
    samples: Samples,
    protocol: Protocol,
    learner: Learner,
    *,
    seed: int,
    failed: list[dict[str, str]],
    is_default: bool,
    positive: Any = None,
    learning_curve: bool = False,
) -> Evaluation:
    """Score a classifier on each split of the protocol. `is_default` says that the user chose no features."""
    data, classes = samples.training(seed)
    positive_code = _positive_code(data, classes.tolist(), positive)

    def scorer(learner: Learner) -> Scorer:
        return lambda rows, splits: class_estimates(score(rows, classes, learner, splits), rows.groups, positive_code)

    with progress("Scoring") as advance:
        scores = score(data, classes, learner, protocol, advance)
    # Components and a user's own classifier were chosen for many features, and a baseline may have one.
    simple = Learner() if learner.is_external else Learner(learner.classifier)
    return Evaluation(
        **{each.name: getattr(scores, each.name) for each in fields(scores)},
        samples=samples,
        classifier=repr(learner.classifier) if learner.is_external else learner.classifier,
        pca=learner.pca,
        seed=seed,
        advice=_advice(samples, scores) if is_default else "",
        failed=failed,
        _positive=positive_code,
        _baselines=score_baselines(samples, protocol, seed, scorer(simple)),
        _curve=score_curve(data, protocol, scorer(learner)) if learning_curve else [],
    )


def _positive_code(data: Training, classes: list[Any], positive: Any) -> int | None:
    """Return the code of the named class of two. By default it is the rarer, or of equal ones the second."""
    if positive is None:
        counts = np.bincount(data.y[data.item_rows], minlength=2)
        return int(counts[1] <= counts[0]) if len(classes) == 2 else None
    if len(classes) != 2:
        raise InputError(f"positive needs two classes, and there are {len(classes):,}; leave it out")
    for code, name in enumerate(classes):
        if name == positive or str(name).removesuffix(".0") == str(positive).removesuffix(".0"):
            return code
    raise InputError(f"positive must be one of the classes, {classes[0]!r} or {classes[1]!r}, not {positive!r}")


def _advice(samples: Samples, scores: Scores) -> str:
    are_photographs = samples.forms and len(samples.forms[0].shape) == 2 and samples.forms[0].channels.kind != "bands"
    if not are_photographs or scores.balanced_accuracy.mean >= _POOR:
        return ""
    return "Try --features deep: a pretrained network often does better where these features fall short."
