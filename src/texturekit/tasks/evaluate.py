"""Scores on images that training did not see."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal, overload

from texturekit._core.errors import InputError, check_seed
from texturekit._core.parallel import using_jobs
from texturekit.classification.evaluation import Evaluation, evaluate_classes
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import load_samples
from texturekit.dataset.running.runner import OnFailure, Runner
from texturekit.features.signatures import takes_options
from texturekit.learn.pipeline import Learner
from texturekit.models.protocols import Splitting
from texturekit.models.results import noting_failures
from texturekit.regression.evaluation import NumberEvaluation, evaluate_numbers

if TYPE_CHECKING:
    from texturekit.anomaly.evaluation import DefectEvaluation
    from texturekit.segment.evaluation import SegmentationEvaluation


@overload
def evaluate(X: Any, y: Any = None, *, defects: Literal[True], **options: Any) -> "DefectEvaluation": ...
@overload
def evaluate(X: Any, y: Any = None, *, target: str | Literal[True], **options: Any) -> NumberEvaluation: ...
@overload
def evaluate(X: Any, y: Any = None, *, labels: Any, **options: Any) -> "SegmentationEvaluation": ...
@overload
def evaluate(X: Any, y: Any = None, **options: Any) -> Evaluation: ...
@takes_options()
def evaluate(
    X: Any,
    y: Any = None,
    *,
    features: str | Sequence[str] | None = None,
    masks: Any = None,
    regions: Any = None,
    columns: Sequence[str] | None = None,
    class_column: str | None = None,
    zoom: bool = True,
    classifier: Any = "kernel",
    pca: int | str | None = None,
    splits: int | None = None,
    train: float | None = None,
    folds: int | None = None,
    leave_one_out: bool = False,
    cv: Any = None,
    test: Any = None,
    groups: Any = None,
    group_by: str | None = None,
    covariates: Sequence[str] | None = None,
    positive: Any = None,
    learning_curve: bool = False,
    target: str | bool | None = None,
    defects: bool = False,
    false_alarms: float | str | None = None,
    labels: Any = None,
    window: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: bool | int = False,
    on_failure: OnFailure | None = None,
    **options: Any,
) -> "Evaluation | NumberEvaluation | DefectEvaluation | SegmentationEvaluation":
    """Score a classifier on images that it has not seen.

    An image, its tiles, its copies and its group stay on one side of every split. Filling of missing values, scaling,
    PCA and tuning see training rows alone. The default is five stratified folds; or, where the data has a test side,
    that fixed split.

    Parameters
    ----------
    classifier : str or scikit-learn classifier, default "kernel"
        ``"kernel"``, ``"bayes"``, ``"nearest"`` or ``"mlp"``. Another classifier sees the labels as given, and the
        groups if it takes them.
    splits : int, optional
        Use this many random splits; 20 if only `train` is given.
    train : float, optional
        The share of each random split that trains; 0.4 if only `splits` is given.
    folds : int, optional
        Use this many folds.
    leave_one_out : bool, default False
        Leave out each image, or each group, in turn.
    cv : int, scikit-learn splitter or list of index pairs, optional
        Use its splits. A group that it would part goes whole to one side.
    test : path, DataFrame, or pair of data and labels, optional
        Train on `X`, and score on this.
    positive : label, optional
        Of two classes, the one that sensitivity is for. By default it is the rarer.
    learning_curve : bool, default False
        Also score with fewer training groups, to show whether more specimens would help.
    target : str or bool, optional
        Predict the numbers in this column, in place of classes. True says that `y` holds them.
    defects : bool, default False
        Score a defect detector. It learns the good images, and any defective ones on the training side of a split.
    false_alarms : float, optional
        With `defects`, the share of good images that may be called defective.
    labels : list of arrays or paths, or path, optional
        Score a segmentation: these are painted on the images, as for `TextureClassifier.fit_painted`.
    window : int, optional
        With `labels`, the widest neighbourhood that a pixel's features see. By default it is chosen.

    Returns
    -------
    Evaluation
        It has the fields of the command's JSON, `to_frame`, `plot` and `report`. With `target`, `defects` or
        `labels`, the result has that task's fields.

    Raises
    ------
    InputError
        If the data or the options cannot be used.

    Examples
    --------
    >>> from texturekit.studies.synthetic import examples
    >>> images, labels = examples(("pores", "weave"), 10)
    >>> result = evaluate(images + [images[0][::-1]], labels + labels[:1])
    >>> result.kept_together
    'Kept together: 1 copy of another image.'
    >>> result.accuracy.mean > 0.9
    True
    """
    of_classes = {
        "classifier": None if classifier == "kernel" else classifier,
        "pca": pca,
        "zoom": None if zoom else False,
        "positive": positive,
    }
    of_splits = {"splits": splits, "train": train, "leave_one_out": leave_one_out or None, "cv": cv}
    if labels is not None:
        from texturekit.segment.evaluation import evaluate_painting
        from texturekit.segment.painted import PaintedOptions, load_painting

        _refuse("labels", **of_classes, **of_splits, y=y, test=test, groups=groups, group_by=group_by)
        _refuse("labels", regions=regions, columns=columns, class_column=class_column, covariates=covariates)
        _refuse("labels", target=target, defects=defects or None, false_alarms=false_alarms)
        _refuse("labels", learning_curve=learning_curve or None)
        with using_jobs(jobs):
            painting = load_painting(X, labels, PaintedOptions.of(features, window, seed, **options), masks)
            return evaluate_painting(painting, folds, executor)
    if window is not None:
        raise InputError("window goes with labels, and has no effect without it")
    if defects:
        from texturekit.anomaly.evaluation import evaluate_defects
        from texturekit.anomaly.model import DefectOptions

        _refuse("defects", **of_classes, **of_splits, folds=folds, target=target, regions=regions, columns=columns)
        _refuse("defects", covariates=covariates, learning_curve=learning_curve or None)
        asked = DefectOptions.of(features, false_alarms, seed, **options)
        given = {"masks": masks, "test": test, "groups": groups, "group_by": group_by, "class_column": class_column}
        data = load_dataset(X, y, task="defects", request=asked.request, **given)
        with using_jobs(jobs):
            return evaluate_defects(data, asked, Runner(executor, cache, on_failure))
    if false_alarms is not None:
        raise InputError("false_alarms goes with defects, and has no effect without it")
    if target:
        _refuse("target", **of_classes)
    learner = Learner(classifier, pca)
    splitting = Splitting(splits, train, folds, leave_one_out, cv, test is not None, options.get("tile") is not None)
    seed = check_seed(seed)
    failed: list[dict[str, str]] = []
    runner = Runner(executor, cache, noting_failures(failed, on_failure))
    with using_jobs(jobs):
        samples = load_samples(
            X,
            y,
            features=features,
            masks=masks,
            regions=regions,
            columns=columns,
            groups=groups,
            group_by=group_by,
            covariates=covariates,
            target=target if isinstance(target, str) else None,
            task="numbers" if target else "classes",
            class_column=class_column,
            test=test,
            zoom=zoom and learner.learns_zooms,
            runner=runner,
            **options,
        )
        samples, protocol = splitting.apply(samples, seed)
        shared: dict[str, Any] = {"seed": seed, "failed": failed, "learning_curve": learning_curve}
        if samples.numeric:
            name = target if isinstance(target, str) else "target"
            return evaluate_numbers(samples, protocol, target=name, **shared)
        is_default = features is None and columns is None
        return evaluate_classes(samples, protocol, learner, is_default=is_default, positive=positive, **shared)


def _refuse(task: str, **options: Any) -> None:
    given = [name for name, value in options.items() if value is not None]
    if given:
        raise InputError(f"{given[0]} does not go with {task}; leave it out")
