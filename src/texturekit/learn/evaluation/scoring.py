"""Scoring a classifier on rows that it has not seen."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, using_jobs
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training
from texturekit.learn.bayes import classifier as bayes
from texturekit.learn.bayes.held_out import HeldOutBayes
from texturekit.learn.evaluation.scores import Evaluation
from texturekit.learn.kernel.holdout import groups_in_each_class
from texturekit.learn.neighbours import classifier as nearest
from texturekit.learn.pipeline import Learner
from texturekit.learn.rows import as_training
from texturekit.learn.splits import Protocol

log = logging.getLogger("texturekit")

_Tested = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each prediction in a batch of splits: its split, counted from 0, its row, and the class predicted."""

_BATCH_CELLS = 2**25
_LARGE_TABLE = 2**24


def evaluate(
    X: Any,
    y: Any,
    *,
    classifier: Any = "kernel",
    pca: int | str | None = None,
    splits: int | None = None,
    train: float | None = None,
    folds: int | None = None,
    leave_one_out: bool = False,
    groups: Any = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Evaluation:
    """Score a classifier on the feature table `X`, with labels `y`.

    Choose `splits` random splits with a share `train` for training, `folds` folds, or `leave_one_out`; the
    default is five folds. All are stratified. Rows with one value in `groups` stay on one side of every
    split, and so do identical rows. `classifier` is "kernel", "bayes", "nearest", "mlp" or any scikit-learn
    classifier. Scaling, `pca` (a count, or "auto") and tuning see training rows alone.
    """
    learner, protocol = Learner(classifier, pca), Protocol.of(splits, train, folds, leave_one_out)
    with using_jobs(jobs):
        return score(*as_training(X, y, groups, seed), learner, protocol)


def score(
    data: Training, classes: np.ndarray, learner: Learner, protocol: Protocol, progress: Progress = no_progress
) -> Evaluation:
    n_splits = protocol.n_splits(data)
    _check_classes(data, classes)
    confusion = np.zeros(data.n_classes**2, np.int64)
    mistakes, tests = np.zeros((len(data.y), data.n_classes), np.int64), np.zeros(len(data.y), np.int64)
    accuracies: list[float] = []
    balanced: list[float] = []
    progress(0, n_splits)
    for split, rows, predicted in _predictions(data, learner, protocol):
        truth = data.y[rows]
        right = predicted == truth
        confusion += np.bincount(truth * data.n_classes + predicted, minlength=len(confusion))
        tests += np.bincount(rows, minlength=len(tests))
        np.add.at(mistakes.reshape(-1), (rows * data.n_classes + predicted)[~right], 1)
        cells, size = split * data.n_classes + truth, (split.max() + 1) * data.n_classes
        seen, hit = (np.bincount(part, minlength=size).reshape(-1, data.n_classes) for part in (cells, cells[right]))
        accuracies.extend(hit.sum(axis=1) / seen.sum(axis=1))
        balanced.extend((hit / np.maximum(seen, 1)).sum(axis=1) / (seen > 0).sum(axis=1))
        progress(len(accuracies), n_splits)
    by_split = np.array(accuracies), np.array(balanced)
    square = confusion.reshape(data.n_classes, -1)
    return Evaluation(classes.tolist(), square, *by_split, mistakes, tests, data.X.shape[1], protocol.describe(data))


def _check_classes(data: Training, classes: np.ndarray) -> None:
    spread = groups_in_each_class(data.y, data.groups)
    if (spread < 2).all():
        raise InputError("each class is a single image or group, so none can be both learnt and tested; add more")
    if lone := [repr(name) for name in classes[spread < 2].tolist()]:
        log.warning("never both learnt and tested, as each is a single image or group: class %s", listed(lone))


def _predictions(data: Training, learner: Learner, protocol: Protocol) -> Iterable[_Tested]:
    plain = learner.pca is None and not np.isnan(data.X).any()
    if plain and protocol.kind == "leave-one-out" and learner.classifier in ("bayes", "nearest"):
        predicted = HeldOutBayes(data).predict() if learner.classifier == "bayes" else nearest.predict_held_out(data)
        return [(np.unique(data.groups, return_inverse=True)[1], np.arange(len(data.y)), predicted)]
    if plain and learner.classifier == "bayes":
        batch = min(_BATCH_CELLS // data.X.size, 2**18 // len(data.y), 256)
        return ordered_map(partial(_tested, partial(bayes.predict_splits, data)), protocol.masks(data, batch))
    refit = partial(_tested, partial(_refit, data, learner))
    # Every fit copies its rows, so a large table takes its splits in turn and threads each one.
    return (map if data.X.size > _LARGE_TABLE else ordered_map)(refit, protocol.masks(data))


def _tested(predict: Callable[[np.ndarray], np.ndarray], masks: np.ndarray) -> _Tested:
    if masks.all(axis=1).any():
        raise InputError("a split has no row left to test; use finer groups")
    cells = np.flatnonzero(~masks)
    split = cells // masks.shape[1]
    return split, cells - split * masks.shape[1], predict(masks).ravel()[cells]


def _refit(data: Training, learner: Learner, masks: np.ndarray) -> np.ndarray:
    predictions = np.full(masks.shape, -1)
    for trains, predicted in zip(masks, predictions, strict=True):
        predicted[~trains] = learner.fit(data.take(trains)).predict(data.X[~trains])
    return predictions
