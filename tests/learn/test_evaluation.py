import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.svm import LinearSVC

import texturekit as tk
from texturekit.learn.base import Training
from texturekit.learn.pipeline import CLASSIFIERS
from texturekit.learn.splits import Protocol


def table(rows=120, classes=3, width=8, signal=1.5):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    return signal * rng.normal(size=(classes, width))[y] + rng.normal(size=(rows, width)), y


@given(
    st.integers(0, 10**6), st.sampled_from([{"splits": 7}, {"train": 0.9}, {"folds": 3}, {}, {"leave_one_out": True}])
)
def test_groups_stay_whole_and_both_sides_have_rows(seed, options):
    rng = np.random.default_rng(seed)
    groups, y = np.r_[:4, rng.integers(rng.integers(4, 30), size=60)], rng.integers(3, size=64)
    protocol = Protocol.of(**options)
    masks = np.array(list(protocol.each(Training(np.zeros((64, 1)), y, groups, 3, (), seed))))
    for trains in masks:
        assert trains.any() and not trains.all() and not set(groups[trains]) & set(groups[~trains])
    assert protocol.kind == "splits" or ((~masks).sum(axis=0) == 1).all()


def test_splits_keep_class_proportions_or_not_as_asked():
    y = np.repeat([0, 1, 2], [700, 100, 10])
    data = Training(np.zeros((810, 1)), y, np.arange(810), 3, ())
    assert {tuple(np.bincount(y[t])) for t in Protocol.of(splits=9).each(data)} == {(280, 40, 4)}
    assert {tuple(np.bincount(y[~t])) for t in Protocol.of().each(data)} == {(140, 20, 2)}
    loose = [tuple(np.bincount(y[t])) for t in Protocol.of(splits=9, stratified=False).each(data)]
    assert set(map(sum, loose)) == {324} and len(set(loose)) > 1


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
    frame = pd.DataFrame(X).add_prefix("f").assign(specimen=np.arange(120), path="a.png")
    result = tk.evaluate(frame, np.sort(y), classifier="bayes")
    assert result.n_features == 8 and "'specimen'" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.zeros(120)}, "only one class"),
        ({"y": [0, 1]}, "120 rows but 2 labels"),
        ({"y": [None, *range(119)]}, "row 0 of the labels is missing"),
        ({"classifier": "forest"}, "unknown classifier"),
        ({"pca": 99}, "at most 8"),
        ({"splits": 3, "folds": 3}, "one protocol"),
        ({"train": 40}, "between 0 and 1"),
        ({"groups": np.zeros(120)}, "one group"),
        ({"groups": np.arange(120) % 3}, "each class is a single"),
        ({"folds": 500}, "fewer folds"),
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
