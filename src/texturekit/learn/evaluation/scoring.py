"""Scoring a classifier on rows that it has not seen."""

import logging

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit._core.progress import Progress, no_progress
from texturekit.learn.base import Training, check_class_count
from texturekit.learn.evaluation.predictions import Predictions, held_out_predictions
from texturekit.learn.evaluation.scores import Answers, Scores
from texturekit.learn.kernel.holdout import groups_in_each_class
from texturekit.learn.pipeline import Learner
from texturekit.learn.splits import Protocol

log = logging.getLogger("texturekit")

_MOST_PROBABILITIES = 2**28  # images × classes: 2 GB


def score(
    data: Training, classes: np.ndarray, learner: Learner, protocol: Protocol, progress: Progress = no_progress
) -> Scores:
    """Every step of the learner is fitted anew on each split's training rows."""
    check_class_count(data.n_classes)
    if len(data.item_rows) * data.n_classes > _MOST_PROBABILITIES:
        raise InputError(f"at most {_MOST_PROBABILITIES:,} images × classes can be scored; score a sample of them")
    n_splits = protocol.n_splits(data)
    check_classes(data, classes, protocol)
    tally = _Tally(data)
    progress(0, n_splits)
    for predictions in held_out_predictions(data, learner, protocol):
        tally.add(predictions)
        progress(len(tally.accuracies), n_splits)
    return Scores(
        classes.tolist(),
        tally.confusion.reshape(data.n_classes, data.n_classes),
        np.array(tally.accuracies),
        np.array(tally.balanced_accuracies),
        tally.answers(shares_doubt=learner.classifier == "kernel"),
        baseline(data, protocol),
        data.X.shape[1],
        protocol.describe(data),
    )


def baseline(data: Training, protocol: Protocol) -> float:
    """The accuracy of always naming the largest class. Given test sides may hold the classes in shares of their own."""
    rows = data.item_rows
    if protocol.kind == "given":
        rows = np.concatenate([np.intersect1d(split.test, rows) for split in protocol.given])
    return float(np.bincount(data.y[rows]).max() / len(rows))


def check_classes(data: Training, classes: np.ndarray, protocol: Protocol) -> None:
    """Name the classes that cannot be got right, as they are never learnt when they are tested."""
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
    """Sums over the splits, whose memory does not grow with them."""

    def __init__(self, data: Training) -> None:
        self._data = data
        n_items = len(data.item_rows)
        codes = np.arange(len(data.y)) if data.items is None else data.items
        self._item_of_row = np.searchsorted(codes[data.item_rows], codes)
        self.confusion = np.zeros(data.n_classes**2, np.int64)
        self.accuracies: list[float] = []
        self.balanced_accuracies: list[float] = []
        self._tests = np.zeros(n_items, np.int64)
        self._errors = np.zeros(n_items, np.int64)
        self._latest = np.zeros(n_items, np.int64)
        self._probability_sums = np.zeros((n_items, data.n_classes))

    def add(self, predictions: Predictions) -> None:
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
        self.accuracies.extend(np.bincount(split_of, hits) / np.bincount(split_of, tested))
        self.balanced_accuracies.extend(np.bincount(split_of, hits / tested) / np.bincount(split_of))

    def answers(self, shares_doubt: bool) -> Answers:
        """Call it once, at the end: it overwrites the sums."""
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
        probabilities[items, labels] = -1
        rival = probabilities.argmax(axis=1)
        return Answers(rows, labels, prediction, rival, probability, label_probability, self._tests, self._errors)


def _with_doubt_shared(probabilities: np.ndarray, items: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The probabilities of the classes that some items were not called, moved towards those that resemble the answer.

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
