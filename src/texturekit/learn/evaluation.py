"""Cross-validation, for classes and for numbers: predict rows that the fit has not seen, and score the predictions."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit._core.progress import Progress, no_progress
from texturekit.learn import bayes, nearest
from texturekit.learn.base import Training, check_class_count, one_hot
from texturekit.learn.pipeline import Learner
from texturekit.learn.regression import Regressor
from texturekit.learn.scores import MOST_LISTED_CLASSES, Answers, HeldOut, Scores
from texturekit.learn.splits import Protocol, Split, groups_in_each_class

log = logging.getLogger("texturekit")

_MOST_PROBABILITIES = 2**28  # images × classes: 2 GB

_MANY_SPLITS = 10  # from here on, the share of the random splits that name a class serves as naive Bayes's probability
_BATCH_VALUES = 2**25  # splits × rows × features in one call: some tens of milliseconds
_BATCH_ROWS = 2**18  # splits × rows, so that a batch's arrays stay in cache
_BATCH_MEANS = 2**18  # splits × classes × features, for the same reason
_MOST_BATCHED = 256
_LARGE_TABLE = 2**24  # values


class SplitPredictions(NamedTuple):
    """An entry for each test of an item, in one split or in a batch of them."""

    split: np.ndarray  # counted from 0 in the batch
    row: np.ndarray  # a row of the item
    predicted: np.ndarray  # a class code or a number
    details: np.ndarray | None  # the classes' probabilities, or None for plain votes; for a number, low, high, baseline


def held_out_predictions(
    data: Training, learner: Learner, protocol: Protocol, progress: Progress
) -> Iterator[SplitPredictions]:
    """Yield the predictions for each split's test rows, from a fit on its training rows alone."""
    n_splits = protocol.n_splits(data)
    # Every fit copies its rows, so a large table takes its splits in turn and threads each one.
    mapper = map if data.X.size > _LARGE_TABLE else ordered_map
    done = 0
    progress(done, n_splits)
    for batch in _shortcut(data, learner, protocol) or mapper(partial(refit, data, learner), protocol.pairs(data)):
        yield batch
        done += int(batch.split.max(initial=0)) + 1
        progress(done, n_splits)


def refit(data: Training, learner: Learner, split: Split) -> SplitPredictions:
    """Fit on one split's training rows, and predict its test rows. Numbers always use the kernel regressor."""
    training = data.take(split.train)
    X = data.X[split.test]
    if not data.n_classes:
        regressor = Regressor.fit(training)
        rows, fitted = data.pool_tiles(split.test, regressor.fitted(X)[:, None])
        predicted, low, high = regressor.estimates(fitted[:, 0])
        median = np.full(len(rows), np.median(training.y[training.item_rows]))
        return SplitPredictions(np.zeros_like(rows), rows, predicted, np.column_stack([low, high, median]))
    pipeline = learner.fit(training)
    found = _pooled(data, split.test, pipeline.probabilities(X))
    if learner.is_external and data.items is None:
        return found._replace(predicted=pipeline.predict(X))
    return found


def _pooled(data: Training, rows: np.ndarray, probabilities: np.ndarray) -> SplitPredictions:
    """Predict each item's class from the mean probabilities of its tiles."""
    rows, probabilities = data.pool_tiles(rows, probabilities)
    return SplitPredictions(np.zeros_like(rows), rows, probabilities.argmax(axis=1), probabilities)


def _shortcut(data: Training, learner: Learner, protocol: Protocol) -> Iterable[SplitPredictions] | None:
    """Return the predictions by a quicker way that equals refitting, or None if this learner has none."""
    if learner.pca is not None or learner.classifier not in ("bayes", "nearest") or np.isnan(data.X).any():
        return None
    if protocol.kind == "leave-one-out":
        return [_leave_one_out(data, learner.classifier)]
    if learner.classifier == "nearest":
        return None
    one_row_an_item = len(data.item_rows) == len(data.y)
    if one_row_an_item and protocol.kind == "splits" and protocol.n_splits(data) >= _MANY_SPLITS:
        fits = _BATCH_MEANS // (data.n_classes * data.X.shape[1])
        batch = min(_BATCH_VALUES // data.X.size, _BATCH_ROWS // len(data.y), fits, _MOST_BATCHED)
        return ordered_map(partial(_bayes_votes, data), protocol.masks(data, batch))
    return ordered_map(partial(_bayes_split, data), protocol.pairs(data))


def _bayes_split(data: Training, split: Split) -> SplitPredictions:
    return _pooled(data, split.test, bayes.split_probabilities(data, *split))


def _bayes_votes(data: Training, masks: np.ndarray) -> SplitPredictions:
    cells = np.flatnonzero(~masks)
    split = cells // masks.shape[1]
    predicted = bayes.predict_splits(data, masks).ravel()[cells]
    return SplitPredictions(split, cells - split * masks.shape[1], predicted, None)


def _leave_one_out(data: Training, classifier: str) -> SplitPredictions:
    rows = np.flatnonzero(data.scored)
    if classifier == "bayes":
        found = _pooled(data, rows, bayes.HeldOutBayes(data).probabilities()[rows])
    elif data.items is None:
        found = SplitPredictions(rows, rows, nearest.predict_held_out(data)[rows], None)
    else:
        found = _pooled(data, rows, one_hot(nearest.predict_held_out(data)[rows], data.n_classes))
    group_of_row = np.unique(data.groups, return_inverse=True)[1]
    return found._replace(split=group_of_row[found.row])


def held_out_estimates(data: Training, protocol: Protocol, progress: Progress = no_progress) -> HeldOut:
    """Cross-validate the regressor. Each split chooses its own scale, kernel and interval."""
    batches = held_out_predictions(data, Learner(), protocol, progress)
    _, rows, predicted, details = map(np.concatenate, zip(*batches, strict=True))
    return HeldOut(rows, data.y[rows], predicted, *details.T)


def score(
    data: Training, classes: np.ndarray, learner: Learner, protocol: Protocol, progress: Progress = no_progress
) -> Scores:
    """Cross-validate a classifier. Every step of the learner is fitted anew on each split's training rows."""
    check_class_count(data.n_classes)
    if len(data.item_rows) * data.n_classes > _MOST_PROBABILITIES:
        raise InputError(f"at most {_MOST_PROBABILITIES:,} images × classes can be scored; score a sample of them")
    description = protocol.describe(data)
    check_classes(data, classes, protocol)
    tally = _Tally(data)
    for predictions in held_out_predictions(data, learner, protocol, progress):
        tally.add(predictions)
    return Scores(
        classes.tolist(),
        tally.confusion.reshape(data.n_classes, data.n_classes),
        np.array(tally.accuracies),
        tally.balanced_accuracies(),
        tally.answers(shares_doubt=learner.classifier == "kernel"),
        baseline(data, protocol),
        data.X.shape[1],
        description,
    )


def baseline(data: Training, protocol: Protocol) -> float:
    """Return the accuracy of always naming the largest class, among the rows that are tested."""
    rows = data.item_rows
    if protocol.kind == "given":
        rows = np.concatenate([np.intersect1d(split.test, rows) for split in protocol.given])
    return float(np.bincount(data.y[rows]).max() / len(rows))


def check_classes(data: Training, classes: np.ndarray, protocol: Protocol) -> None:
    """Warn of classes that are never learnt when they are tested, and refuse the data if all are such."""
    if protocol.kind == "given" and len(protocol.given) == 1:
        train, test = protocol.given[0]
        unseen = np.setdiff1d(data.y[test], data.y[train])
        names = listed([repr(name) for name in classes[unseen].tolist()])
        if len(unseen) == len(np.unique(data.y[test])):
            raise InputError(f"no class of the test side is on the training side: {names}; name the classes alike")
        if len(unseen):
            log.warning("tested but never learnt, so always wrong: class %s", names)
        return
    is_grouped = data.n_groups < len(data.y)
    lone = (groups_in_each_class(data.y, data.groups) if is_grouped else np.bincount(data.y)) < 2
    if lone.all():
        raise InputError(
            "each class is a single image or group, so none can be both learnt and tested; "
            "add more, or cut large images with --tile"
        )
    if lone.any():
        names = listed([repr(name) for name in classes[lone].tolist()])
        log.warning("never both learnt and tested, as each is a single image or group: class %s", names)


class _Tally:
    """Sums over the splits, which keep no single prediction."""

    def __init__(self, data: Training) -> None:
        self._data = data
        n_items = len(data.item_rows)
        codes = np.arange(len(data.y)) if data.items is None else data.items
        self._item_of_row = np.searchsorted(codes[data.item_rows], codes)
        self.confusion = np.zeros(data.n_classes**2, np.int64)
        self.accuracies: list[float] = []
        self._cells: list[np.ndarray] = []  # the split, class, tests and hits of each class in each split
        self._tests = np.zeros(n_items, np.int64)
        self._errors = np.zeros(n_items, np.int64)
        self._latest = np.zeros(n_items, np.int64)
        self._probability_sums = np.zeros((n_items, data.n_classes))

    def add(self, predictions: SplitPredictions) -> None:
        split, row, predicted, probabilities = predictions
        n_classes = self._data.n_classes
        item = self._item_of_row[row]
        label = self._data.y[row]
        right = predicted == label
        np.add.at(self.confusion, label * n_classes + predicted, 1)
        np.add.at(self._tests, item, 1)
        np.add.at(self._errors, item[~right], 1)
        self._latest[item] = predicted
        if probabilities is None:
            np.add.at(self._probability_sums.reshape(-1), item * n_classes + predicted, 1.0)
        else:
            self._probability_sums[item] += probabilities
        self._add_splits(split, label, right)

    def _add_splits(self, split: np.ndarray, label: np.ndarray, right: np.ndarray) -> None:
        n_classes = self._data.n_classes
        cells = split * n_classes + label
        tested = np.bincount(cells)
        used = np.flatnonzero(tested)  # each is one class in one split
        tested = tested[used]
        hits = np.bincount(cells, right)[used]
        split_of = used // n_classes
        self._cells.append(np.array([len(self.accuracies) + split_of, used % n_classes, tested, hits], np.int32))
        self.accuracies.extend(np.bincount(split_of, hits) / np.bincount(split_of, tested))

    def balanced_accuracies(self) -> np.ndarray:
        """Return each split's balanced accuracy, so that the pooled one lies between the worst and the best.

        It is the mean of the split's recalls. Where splits lack classes, those means can all lie on one side of the
        pooled score. Each prediction then keeps the weight that it has in the pooled score: 1 / its class's tests.
        """
        split, label, tested, hits = np.concatenate(self._cells, axis=1)
        weights = 1 / np.bincount(label, tested)[label]
        pooled = (weights * hits).sum() / (weights * tested).sum()
        means = np.bincount(split, hits / tested) / np.bincount(split)
        if means.min() <= pooled <= means.max():
            return means
        return np.bincount(split, weights * hits) / np.bincount(split, weights * tested)

    def answers(self, shares_doubt: bool) -> Answers:
        """Return the answer for each item. Call it once, at the end, as it overwrites the sums."""
        rows = self._data.item_rows
        labels = self._data.y[rows]
        items = np.arange(len(rows))
        probabilities = self._probability_sums
        probabilities /= np.maximum(self._tests, 1)[:, None]
        # A classifier's own rule decides a lone test, so that the answers agree with the confusion matrix.
        prediction = np.where(self._tests == 1, self._latest, probabilities.argmax(axis=1))
        probability = probabilities[items, prediction]
        label_probability = probabilities[items, labels]
        if shares_doubt:
            wrong = np.flatnonzero(prediction != labels)
            shared = _with_doubt_shared(probabilities, wrong, prediction[wrong])
            label_probability[wrong] = np.minimum(shared[np.arange(len(wrong)), labels[wrong]], probability[wrong])
        each = probabilities.copy() if self._data.n_classes <= MOST_LISTED_CLASSES else np.empty((len(rows), 0))
        probabilities[items, labels] = -1
        rival = probabilities.argmax(axis=1)
        return Answers(rows, labels, prediction, rival, probability, label_probability, self._tests, self._errors, each)


def _with_doubt_shared(probabilities: np.ndarray, items: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the probabilities of the classes other than the answer, moved towards those that resemble it.

    The kernel classifier scores all the classes that it rules out about alike. But an image called one class is far
    likelier to be of a class that is often mistaken for it. That leaves odd labels as the least likely ones:

    p(class) ∝ p(class) × (Σ over all items of p(answer) p(class))², which sum to 1 − p(answer) as before

    No label is used. Of the powers from 0 to 3, the square had the least log loss on each of three data sets.
    """
    answers, answer_of_item = np.unique(predicted, return_inverse=True)
    with serial_libraries:
        resemblance = probabilities[:, answers].T @ probabilities
    others = probabilities[items]
    others[np.arange(len(items)), predicted] = 0
    doubt = others.sum(axis=1, keepdims=True)
    others *= resemblance[answer_of_item] ** 2
    return others * (doubt / np.maximum(others.sum(axis=1, keepdims=True), np.finfo(float).tiny))
