from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import texturekit as tk
from reference import classifiers as naive
from texturekit._core.parallel import using_jobs
from texturekit.dataset.loading import load_samples
from texturekit.learn import nearest_subsets
from texturekit.learn.base import Training
from texturekit.learn.nearest_subsets import NearestSubsets, count_correct
from texturekit.selection.selector import SearchInterrupted, Selector


def table(seed, rows, width, whole):
    """With duplicate rows, a constant column and a repeated one."""
    rng = np.random.default_rng(seed)
    y = np.r_[:3, rng.integers(3, size=rows - 3)]
    X = rng.normal(size=(3, width))[y] * rng.random(width) + rng.normal(size=(rows, width))
    X = X.round() if whole else X
    X[:, 1], X[:, 3], X[-6:] = 0.3, X[:, 0], X[:6]
    return X, y


def search(X, y, groups, size, **options):
    """The search alone, for which repeated rows are not copies, so that they make ties."""
    data = replace(load_samples(X, y).training()[0], groups=groups)
    return Selector(size, outer_folds=0, **options).run(data)


def ranking(selection, rows):
    return [(-round(s.accuracy * rows), tuple(int(name[1:]) for name in s.features)) for s in selection.subsets]


@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(1, 12))
def test_nearest_search_equals_brute_force(seed, size, whole, grouped, top):
    X, y = table(seed, 70, 7, whole)
    groups = np.arange(70) // (4 if grouped else 1)
    with using_jobs(1 + seed % 3):
        found = search(X, y, groups, size, top=top)
    assert ranking(found, 70) == naive.best_subsets("nearest", X, y, groups, size)[:top]


@given(st.integers(0, 10**6), st.integers(10, 600), st.booleans(), st.sampled_from([1, 9]))
def test_skipping_far_boxes_equals_brute_force(seed, rows, whole, group_size):
    X, y = table(seed, rows, 7, whole)
    columns, groups = (
        np.unique(np.random.default_rng(seed).integers(7, size=1 + seed % 5)),
        np.arange(rows) // group_size,
    )
    found = count_correct(X.T[columns], naive.standardiser(X)[columns], y, groups)
    assert found == naive.subset_score("nearest", X, y, groups, columns)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans())
def test_bayes_search_equals_brute_force(seed, size, grouped):
    X, y = table(seed, 40, 6, False)
    groups = np.arange(40) // (4 if grouped else 1)
    found = search(X, y, groups, size, classifier="bayes")
    assert ranking(found, 40) == naive.best_subsets("bayes", X, y, groups, size)[:10]


@pytest.mark.parametrize(("whole", "grouped"), [(False, False), (True, False), (False, True)])
def test_a_search_long_enough_to_prune_equals_brute_force(whole, grouped):
    X, y = table(5, 270, 14, whole)
    groups = np.arange(270) // (5 if grouped else 1)
    expected = naive.best_subsets("nearest", X, y, groups, 5)
    for top in (4, 2002):
        with using_jobs(3):
            assert ranking(search(X, y, groups, 5, top=top), 270) == expected[:top]


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1, 5]))
def test_shortlists_that_miss_errors_still_give_the_best_subsets(seed, whole, group_size):
    X, y = table(seed, 390, 6, whole)
    y = 2 * y + (X[:, 2] > 0) * (seed % 2) + np.arange(390) % 2 * 6
    groups = np.arange(390) // group_size
    scorer = NearestSubsets(Training(X, y, groups, 12, None))
    with mock.patch.object(nearest_subsets, "_MOST_MISSED", 1):
        scorer.prepare(10**4, 3)
    assert scorer._shortlists.shape == (390, 128)
    losses, subsets = map(np.array, zip(*naive.best_subsets("nearest", X, y, groups, 3), strict=True))
    bounds, _ = scorer._upper_bounds(subsets, 0)
    assert (bounds >= -losses).all() and (bounds < 390).all()
    assert scorer.best_of(subsets, 4, -losses[3])[:4].tolist() == (-losses[:4]).tolist()


@pytest.mark.parametrize("method", ["random", "forward"])
@pytest.mark.parametrize("classifier", ["nearest", "bayes"])
def test_partial_searches_are_seeded_and_score_exactly(method, classifier):
    X, y = table(1, 60, 12, False)
    options = {"size": 4, "search": method, "classifier": classifier, "samples": 50, "outer_folds": 0}
    found = tk.select(X, y, jobs=1, **options)
    assert found == tk.select(X, y, jobs=3, **options) and len(set(ranking(found, 60))) > 5
    assert method == "forward" or (found.n_subsets == 50 and found != tk.select(X, y, seed=1, **options))
    for loss, columns in ranking(found, 60):
        assert len(set(columns)) == 4 and -loss == naive.subset_score(classifier, X, y, np.r_[:54, :6], columns)


def test_forward_search_drops_a_feature_that_led_at_first():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(400, 3))
    y = bits @ [1, 2, 4]
    X = np.c_[y + 0.6 * rng.normal(size=400), bits + 0.15 * rng.normal(size=(400, 3)), np.zeros(400)]
    assert tk.select(X, y, size=1, outer_folds=0).subsets[0].features == ["x0"]
    assert tk.select(X, y, size=4, search="forward", outer_folds=0).subsets[0].accuracy > 0.99


def test_held_out_accuracy_is_not_fooled_by_noise():
    rng = np.random.default_rng(0)
    found = tk.select(rng.normal(size=(80, 25)), np.arange(80) % 2, size=3)
    assert found.subsets[0].accuracy > 0.68 and found.held_out_accuracy < 0.62


def test_an_endless_search_is_refused_with_its_count_and_time():
    X, y = table(0, 100, 76, False)
    with pytest.raises(tk.InputError, match=r"954,526,728,530 subsets.*about .*(days|years).*forward.*random"):
        tk.select(X, y, size=10)


def test_an_interrupt_keeps_the_best_so_far():
    def interrupt(done, total):
        raise KeyboardInterrupt

    X, y = table(0, 50, 24, False)
    with pytest.raises(SearchInterrupted) as stop:
        Selector(5).run(load_samples(X, y).training()[0], progress=interrupt)
    assert len(stop.value.selection.subsets) == 10 and 0 < stop.value.selection.n_subsets < 42504


def test_known_results_on_the_correlative_table(data):
    frame = pd.read_csv(data / "correlative_4480.csv")
    assert tk.select(frame, frame["label"], size=30, outer_folds=0).subsets[0].accuracy == 2688 / 4480
    found = tk.select(frame, frame["label"], size=3, top=3, outer_folds=0)
    assert ranking(found, 4480) == [(-2245, (0, 3, 9)), (-2220, (0, 2, 9)), (-2185, (5, 9, 11))]
