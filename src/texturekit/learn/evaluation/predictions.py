"""Held-out predictions for each split, by the quickest way that gives the same as refitting."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.learn.base import Training, one_hot
from texturekit.learn.bayes import classifier as bayes
from texturekit.learn.bayes.held_out import HeldOutBayes
from texturekit.learn.neighbours import classifier as nearest
from texturekit.learn.pipeline import Learner
from texturekit.learn.splits import Protocol, Split

_MANY_SPLITS = 10  # from here on, the share of the random splits that name a class serves as naive Bayes's probability
_BATCH_VALUES = 2**25  # splits × rows × features in one call: some tens of milliseconds
_BATCH_ROWS = 2**18  # splits × rows, so that a batch's arrays stay in cache
_MOST_BATCHED = 256
_LARGE_TABLE = 2**24  # values


class Predictions(NamedTuple):
    """An entry for each test of an item in a batch of splits."""

    split: np.ndarray  # counted from 0 in the batch
    row: np.ndarray  # a row of the item
    predicted: np.ndarray
    probabilities: np.ndarray | None  # None for plain votes


def held_out_predictions(data: Training, learner: Learner, protocol: Protocol) -> Iterable[Predictions]:
    has_shortcuts = learner.pca is None and learner.classifier in ("bayes", "nearest") and not np.isnan(data.X).any()
    if has_shortcuts and protocol.kind == "leave-one-out":
        return [_leave_one_out(data, learner.classifier)]
    if has_shortcuts and learner.classifier == "bayes":
        one_row_an_item = len(data.item_rows) == len(data.y)
        if one_row_an_item and protocol.kind == "splits" and protocol.n_splits(data) >= _MANY_SPLITS:
            batch = min(_BATCH_VALUES // data.X.size, _BATCH_ROWS // len(data.y), _MOST_BATCHED)
            return ordered_map(partial(_bayes_votes, data), protocol.masks(data, batch))
        return ordered_map(partial(_bayes_split, data), protocol.pairs(data))
    return _refitted(data, learner, protocol.pairs(data))


def _refitted(data: Training, learner: Learner, splits: Iterator[Split]) -> Iterable[Predictions]:
    # Every fit copies its rows, so a large table takes its splits in turn and threads each one.
    mapper = map if data.X.size > _LARGE_TABLE else ordered_map
    return mapper(partial(refit, data, learner), splits)


def refit(data: Training, learner: Learner, split: Split) -> Predictions:
    pipeline = learner.fit(data.take(split.train))
    X = data.X[split.test]
    found = _pooled(data, split.test, pipeline.probabilities(X))
    if learner.is_external and data.items is None:
        return found._replace(predicted=pipeline.predict(X))
    return found


def _bayes_split(data: Training, split: Split) -> Predictions:
    return _pooled(data, split.test, bayes.split_probabilities(data, *split))


def _bayes_votes(data: Training, masks: np.ndarray) -> Predictions:
    cells = np.flatnonzero(~masks)
    split = cells // masks.shape[1]
    predicted = bayes.predict_splits(data, masks).ravel()[cells]
    return Predictions(split, cells - split * masks.shape[1], predicted, None)


def _leave_one_out(data: Training, classifier: str) -> Predictions:
    rows = np.flatnonzero(data.scored)
    if classifier == "bayes":
        found = _pooled(data, rows, HeldOutBayes(data).probabilities()[rows])
    elif data.items is None:
        found = Predictions(rows, rows, nearest.predict_held_out(data)[rows], None)
    else:
        found = _pooled(data, rows, one_hot(nearest.predict_held_out(data)[rows], data.n_classes))
    group_of_row = np.unique(data.groups, return_inverse=True)[1]
    return found._replace(split=group_of_row[found.row])


def _pooled(data: Training, rows: np.ndarray, probabilities: np.ndarray) -> Predictions:
    """An item's probabilities are the mean of its tiles'."""
    if data.items is not None:
        order = np.argsort(data.items[rows], kind="stable")
        _, starts, counts = np.unique(data.items[rows[order]], return_index=True, return_counts=True)
        probabilities = np.add.reduceat(probabilities[order], starts) / counts[:, None]
        rows = rows[order[starts]]
    return Predictions(np.zeros(len(rows), np.int64), rows, probabilities.argmax(axis=1), probabilities)
