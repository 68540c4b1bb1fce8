import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import texturekit as tk
from reference import classifiers as naive
from texturekit.learn.base import Training
from texturekit.learn.evaluation import held_out_predictions, score
from texturekit.learn.pipeline import CLASSIFIERS, Learner
from texturekit.learn.splits import Protocol


def table(rows=120, classes=3, width=8, signal=1.5):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    return signal * rng.normal(size=(classes, width))[y] + rng.normal(size=(rows, width)), y


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_results_depend_on_the_seed_and_not_on_jobs(classifier):
    X, y = table(signal=0.5)
    runs = [tk.evaluate(X, y, classifier=classifier, splits=3, seed=s, jobs=j) for s, j in ((0, 1), (0, 3), (1, 1))]
    assert runs[0].to_dict() == runs[1].to_dict() != runs[2].to_dict()


@pytest.mark.parametrize("options", [{}, {"classifier": "bayes", "pca": "auto"}, {"classifier": "nearest"}])
@pytest.mark.parametrize("width", [2, 30])
def test_copies_of_a_row_cannot_lift_noise_above_chance(options, width):
    X, y = table(rows=200, classes=4, width=width, signal=0)
    assert tk.evaluate(np.tile(X, (3, 1)), np.tile(y, 3), **options).accuracy.mean < 0.36


def test_groups_take_away_what_near_copies_give():
    X, y = table(rows=100, classes=4, signal=0)
    X = np.tile(X, (3, 1)) + 1e-3 * np.random.default_rng(1).normal(size=(300, 8))
    for options in ({}, {"leave_one_out": True}):
        assert tk.evaluate(X, np.tile(y, 3), classifier="nearest", **options).accuracy.mean > 0.9
        assert (
            tk.evaluate(
                X, np.tile(y, 3), classifier="nearest", groups=np.tile(np.arange(100), 3), **options
            ).accuracy.mean
            < 0.4
        )


def test_pca_sees_training_rows_alone():
    class Spy(BaseEstimator):
        def fit(self, X, y):
            centres.append(np.abs(X.mean(axis=0)).max())
            return self

        def predict(self, X):
            return np.zeros(len(X), int)

    centres, (X, y) = [], table()
    tk.evaluate(X, y, classifier=Spy(), pca=3)
    assert len(centres) == 5 and max(centres) < 1e-12


def test_scores_agree_with_the_confusion_matrix():
    X, y = table(signal=0.6)
    labels = np.array(["01", "NA", "z"])[np.where(np.arange(120) < 60, y, 0)]
    result = tk.evaluate(X, labels, classifier=LinearSVC())
    assert result.classes == ["01", "NA", "z"] and result["accuracy"]["mean"] == result.confusion.trace() / 120
    assert_array_equal(result.confusion.sum(axis=1), [80, 20, 20])
    assert result.balanced_accuracy.mean == pytest.approx(np.mean(result.confusion.diagonal() / [80, 20, 20]))
    assert result.accuracy.min <= result.accuracy.mean <= result.accuracy.max


def test_a_frames_row_numbers_are_not_features(caplog):
    X, y = table(signal=0)
    frame = pd.DataFrame(X).add_prefix("f").assign(specimen=np.arange(120), path=[f"{row}.png" for row in range(120)])
    result = tk.evaluate(frame, np.sort(y), classifier="bayes")
    assert result.n_features == 8 and "'specimen'" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.zeros(120)}, "only one class"),
        ({"y": [0, 1]}, "120 rows but 2 labels"),
        ({"y": [None] * 120}, "nothing to predict"),
        ({"classifier": "forest"}, "unknown classifier"),
        ({"pca": 99}, "at most 8"),
        ({"splits": 3, "folds": 3}, "one protocol"),
        ({"train": 40}, "between 0 and 1"),
        ({"groups": np.zeros(120)}, "one group"),
        ({"groups": np.arange(120) % 3}, "each class is a single"),
        ({"folds": 500}, "fewer folds"),
        ({"cv": 3, "folds": 3}, "one protocol"),
        ({"cv": "three"}, "a scikit-learn splitter"),
        ({"cv": [([0, 1], [500])]}, "indices below 120"),
        ({"cv": KFold(500)}, "cannot split"),
        ({"false_alarms": 0.1}, "goes with defects"),
        ({"target": True, "pca": 2}, "pca does not go with target"),
    ],
)
def test_bad_input_is_named(options, message):
    X, y = table()
    with pytest.raises(tk.InputError, match=message):
        tk.evaluate(X, **{"y": y, **options})


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_leave_one_out_on_fifty_thousand_rows_stays_under_a_gigabyte():
    script = """
import numpy as np, texturekit as tk
rng = np.random.default_rng(0)
y = rng.integers(28, size=50_000)
X = 2 * rng.normal(size=(28, 30))[y] + rng.normal(size=(50_000, 30))
for name in ("nearest", "bayes"):
    assert tk.evaluate(X, y, classifier=name, leave_one_out=True).accuracy.mean > 0.99
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1e6


def test_many_bayes_splits_take_a_shortcut_that_equals_refitting():
    X, y = table(rows=45, signal=0.5)
    data = Training(X, y, np.arange(45), 3, ())
    splits = list(Protocol.of(splits=30).pairs(data))
    expected = [np.mean(naive.bayes(X[train], y[train], X[test]) == y[test]) for train, test in splits]
    result = tk.evaluate(X, y, classifier="bayes", splits=30)
    assert_allclose(result.accuracies, expected)
    assert_allclose(result.answers.label_probability, 1 - result.errors / result.tests)
    assert_array_equal(result.tests, np.bincount(np.concatenate([test for _, test in splits])))


@pytest.mark.parametrize("options", [{}, {"leave_one_out": True}])
@pytest.mark.parametrize("classifier", ["bayes", "nearest"])
def test_tiles_are_pooled_and_zoomed_rows_are_never_scored(classifier, options):
    rng = np.random.default_rng(0)
    items = rng.permutation(np.repeat(np.arange(30), 26))
    y = items % 2
    zoomed = np.isin(np.arange(len(y)), np.unique(items, return_index=True)[1])
    X = rng.normal(size=(len(y), 2)) + 1.2 * y[:, None]
    data = Training(X, y, items, 2, (), items=items, zoomed=zoomed)
    scores = score(data, np.arange(2), Learner(classifier), Protocol.of(**options))
    by_tile = score(replace(data, items=None), np.arange(2), Learner(classifier), Protocol.of(**options))
    assert (scores.confusion.sum(), by_tile.confusion.sum()) == (30, 750)
    assert by_tile.accuracy.mean < 0.85 and scores.accuracy.mean > 0.95
    assert_array_equal(items[scores.answers.row], np.arange(30))
    assert not zoomed[scores.answers.row].any()


def test_an_outside_classifier_scores_as_it_does_in_scikit_learn():
    X, y = table(signal=0.4)
    labels = np.array(list("rqp"))[y]
    weighted = LogisticRegression(class_weight={"p": 1, "q": 1, "r": 9})
    frame = tk.evaluate(X, labels, classifier=weighted, cv=KFold(4)).to_frame().sort_index()
    folds = KFold(4).split(X)
    expected = np.vstack([weighted.fit(X[train], labels[train]).predict_proba(X[test]) for train, test in folds])
    assert_array_equal(frame["prediction"], cross_val_predict(weighted, X, labels, cv=KFold(4)))
    assert_allclose(frame["probability"], expected.max(axis=1), atol=1e-9)
    assert_allclose(frame["label_probability"], expected[np.arange(120), 2 - y], atol=1e-9)


def test_an_outside_classifier_keeps_its_own_rule_for_deciding():
    X, y = table(classes=2, signal=0.4)
    cautious = FixedThresholdClassifier(LogisticRegression(), threshold=0.9)
    result = tk.evaluate(X, y + 1, classifier=cautious, cv=KFold(3))
    expected = cross_val_predict(cautious, X, y + 1, cv=KFold(3))
    assert_array_equal(result.to_frame().sort_index()["prediction"], expected)
    assert_array_equal(result.confusion, confusion_matrix(y + 1, expected))


@pytest.mark.parametrize("wrap", [lambda search: search, lambda search: make_pipeline(StandardScaler(), search)])
def test_an_outside_classifier_gets_the_groups(wrap):
    class Recording(GroupKFold):
        def split(self, X, y=None, groups=None):
            sizes.extend(np.unique(groups, return_counts=True)[1])
            return super().split(X, y, groups)

    sizes = []
    search = GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=Recording(2))
    result = tk.evaluate(*table(), groups=np.arange(120) // 4, classifier=wrap(search), folds=2)
    assert result.accuracy.mean > 0.9 and sizes == [4] * 30


def test_an_odd_label_is_more_suspect_than_an_everyday_confusion():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 4
    X = rng.normal(size=(400, 6)) + np.array([[0, 0], [2.5, 0], [0, 9], [9, 9]]).repeat(3, axis=1)[y] / 3**0.5
    y[:8] = [2, 3, 0, 1, 3, 2, 1, 0]
    frame = tk.evaluate(X, y).to_frame()
    wrong = frame[frame["label"] != frame["prediction"]]
    assert len(wrong) > 20 and sorted(frame.index[:8]) == list(range(8))
    assert (wrong["label_probability"] + wrong["probability"] <= 1 + 1e-12).all()


@pytest.mark.parametrize("classifier", ["kernel", "nearest"])
def test_too_many_classes_are_refused_before_any_work(classifier):
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    labels = np.char.add("c", (np.arange(20_000) // 2).astype(str))
    with pytest.raises(tk.InputError, match="10,000 classes, and the limit is 3,000"):
        tk.evaluate(X, labels, classifier=classifier)
    with pytest.raises(tk.InputError, match="10,000 classes, and the limit is 3,000"):
        tk.select(X, labels, size=1)


@pytest.mark.parametrize("options", [{}, {"splits": 12}, {"leave_one_out": True}])
@pytest.mark.parametrize("classifier", ["bayes", "nearest", None], ids=["bayes", "nearest", "numbers"])
def test_progress_counts_every_split(classifier, options):
    X, y = table(rows=24)
    data = Training(X, y if classifier else X[:, 0], np.arange(24) // 2, 3 if classifier else 0, None)
    protocol, calls = Protocol.of(**options), []
    list(held_out_predictions(data, Learner(classifier or "kernel"), protocol, lambda *call: calls.append(call)))
    total = protocol.n_splits(data)
    assert calls[0] == (0, total) and calls[-1] == (total, total) and calls == sorted(set(calls))
