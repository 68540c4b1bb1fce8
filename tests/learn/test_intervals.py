import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

from texturekit.learn import intervals
from texturekit.learn.base import Training
from texturekit.learn.curve import shrunken_protocols
from texturekit.learn.splits import Protocol

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "intervals.py"))
Design = SIMULATION["Design"]


@pytest.mark.parametrize("seed", range(5))
def test_each_jackknife_equals_leaving_out_each_group(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 8, 120)
    labels = rng.integers(0, 3, 120)
    called = rng.integers(0, 3, 120)
    levels = rng.integers(0, 6, 120)
    truth, errors = rng.normal(size=(2, 120))
    ones = np.ones(120)
    counts = np.zeros((8, 2, 6), int)
    np.add.at(counts, (groups, (labels == 1).astype(int), levels), 1)
    pairs = [
        (intervals.ratio(errors, ones, groups), lambda k: errors[k].mean()),
        (
            intervals.mean_recall(labels == called, ones, labels, groups),
            lambda k: balanced_accuracy_score(labels[k], called[k]),
        ),
        (intervals.area_under_curve(levels, labels == 1, groups), lambda k: roc_auc_score(labels[k] == 1, levels[k])),
        (intervals.binned_area_under_curve(counts), lambda k: roc_auc_score(labels[k] == 1, levels[k])),
        (intervals.unexplained_share(errors, truth, groups), lambda k: 1 - r2_score(truth[k], (truth + errors)[k])),
    ]
    for found, naive in pairs:
        assert found.value == pytest.approx(naive(groups >= 0))
        assert_allclose(found.without, [naive(groups != group) for group in range(8)])


def test_t_quantile_is_scipys():
    for degrees in (3, 5.5, 30, 1e5):
        assert intervals.t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=2e-3)


def test_a_perfect_score_has_the_interval_of_its_groups_not_of_its_images():
    groups = np.repeat(np.arange(30), 100)
    value, low, high = intervals.ratio(np.ones(3000), np.ones(3000), groups).share()
    assert (value, high) == (1, 1)
    assert low == pytest.approx(0.025 ** (1 / 30), abs=0.01)  # the exact bound for 30 of 30


def test_one_group_has_no_interval():
    value, low, high = intervals.ratio(np.array([1, 0]), np.ones(2), np.zeros(2, int)).share()
    assert value == 0.5
    assert np.isnan([low, high]).all()


@pytest.mark.parametrize(
    "design",
    [
        Design(2, 12, 8, False, 0, "folds", "bayes"),
        Design(2, 30, 4, True, 2, "folds", "bayes"),
        Design(2, 100, 2, False, 3.5, "folds", "bayes"),
        Design(0, 40, 3, True, 1, "fixed"),
    ],
    ids=str,
)
def test_intervals_cover_the_true_score(design):
    studies = [SIMULATION["study"](design, seed) for seed in range(1000, 1150)]
    coverage = SIMULATION["coverage"](design, studies)["accuracy" if design.n_classes else "mae"]
    assert 0.91 <= coverage <= 0.99  # 95 %, give or take 2.2 standard errors of 150 studies


def test_a_learning_curve_has_nested_whole_groups_of_every_class_and_the_same_test_sides():
    groups = np.repeat(np.arange(60), 3)
    data = Training(np.zeros((180, 1)), (groups % 6 == 0).astype(int), groups, 2, None)
    protocols = shrunken_protocols(data, Protocol("folds"))
    for fold, whole in enumerate(Protocol("folds").pairs(data)):
        splits = [protocol.given[fold] for protocol in protocols]
        assert [len(split.train) for split in splits] == [18, 36, 72, 108, 144]
        for smaller, larger in zip(splits, [*splits[1:], whole], strict=True):
            assert np.array_equal(smaller.test, whole.test)
            assert set(smaller.train) <= set(larger.train)
            assert set(np.bincount(groups[smaller.train])) == {0, 3}
            assert set(data.y[smaller.train]) == {0, 1}
