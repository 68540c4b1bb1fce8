import numpy as np
import pytest

import texturekit as tk
from texturekit.learn.base import Training
from texturekit.learn.novelty import MAX_LANDMARKS, Novelty


def clusters(each, columns, seed, spreads=(1, 1, 1)):
    """Normal classes around the same centres for every seed."""
    y = np.arange(len(spreads)).repeat(each)
    centres = 4 * np.random.default_rng(99).normal(size=(len(spreads), columns))
    noise = np.random.default_rng(seed).normal(size=(len(y), columns))
    return centres[y] + noise * np.array(spreads)[y, None], y


def fit(X, y, groups=None):
    return Novelty.fit(Training(X, y, np.arange(len(y)) if groups is None else groups, y.max() + 1, None))


@pytest.mark.parametrize("columns", [1, 2, 4, 100])
@pytest.mark.parametrize("each", [1, 2, 5, 40])
def test_familiar_rows_are_seldom_flagged(each, columns):
    fresh = clusters(200, columns, 1000)[0]
    assert np.mean([fit(*clusters(each, columns, seed)).out_of_distribution(fresh) for seed in range(30)]) < 0.05


def test_new_rows_of_a_class_left_out_are_flagged_and_those_of_the_others_are_not():
    X, y = clusters(60, 20, 0, spreads=(1, 1, 1, 1))
    fresh = clusters(60, 20, 1, spreads=(1, 1, 1, 1))[0]
    flags = fit(X[y < 3], y[y < 3]).out_of_distribution(fresh)
    assert flags[y == 3].all()
    assert flags[y < 3].mean() < 0.06


def test_a_loose_class_does_not_hide_strangers_beside_a_tight_one():
    X, y = clusters(100, 30, 0, spreads=(0.1, 0.1, 2))
    strangers = clusters(100, 30, 1, spreads=(1, 1, 2))[0][y < 2]
    assert fit(X, y).out_of_distribution(strangers).mean() > 0.9


def test_groups_set_how_far_a_new_specimen_may_lie():
    specimens, y = clusters(20, 20, 0)
    groups = np.arange(60).repeat(8)
    X = specimens[groups] + 0.05 * np.random.default_rng(1).normal(size=(480, 20))
    fresh = clusters(100, 20, 2)[0]
    assert fit(X, y[groups], groups).out_of_distribution(fresh).mean() < 0.1
    assert fit(X, y[groups]).out_of_distribution(fresh).mean() > 0.9


@pytest.mark.parametrize("grouping", [lambda y: 0 * y, lambda y: y], ids=["one group", "a group a class"])
def test_groups_that_cannot_be_held_out_still_give_a_flag(grouping):
    X, y = clusters(50, 10, 0)
    novelty = fit(X, y, grouping(y))
    assert novelty.out_of_distribution(clusters(200, 10, 1)[0]).mean() < 0.06
    assert novelty.out_of_distribution(X + 30).all()


def test_repeated_and_constant_rows_are_familiar():
    X, y = np.repeat([[0.0, 1], [3, 1]], 20, axis=0), np.arange(2).repeat(20)
    assert fit(X, y).out_of_distribution(np.array([[0, 1], [3, 1], [9, 1.0]])).tolist() == [False, False, True]
    assert not fit(0 * X, y).out_of_distribution(0 * X).any()


def test_a_large_table_is_kept_small_and_survives_saving():
    X, y = clusters(3000, 5, 0)
    novelty = fit(X, y)
    fresh = clusters(1000, 5, 1)[0]
    flags = novelty.out_of_distribution(fresh)
    assert len(novelty.landmarks) == MAX_LANDMARKS
    assert 0.01 < flags.mean() < 0.04
    np.testing.assert_array_equal(Novelty.from_arrays(novelty.arrays(), features=5).out_of_distribution(fresh), flags)


@pytest.mark.parametrize(("specimens", "most"), [(4, 0.1), (20, 0.07)])
def test_new_specimens_are_seldom_flagged_however_many_rows_each_has(specimens, most):
    """By chance alone, one new specimen in 13 lies further out than all of 12."""
    groups = np.arange(3 * specimens).repeat(12)
    noise = 0.05 * np.random.default_rng(1).normal(size=(len(groups), 20))
    fresh = clusters(100, 20, 1000)[0]
    tables = (clusters(specimens, 20, seed) for seed in range(30))
    assert np.mean([fit(X[groups] + noise, y[groups], groups).out_of_distribution(fresh) for X, y in tables]) < most


def test_a_wide_table_with_constant_columns():
    def table(seed):
        X, y = clusters(30, 3000, seed, spreads=(1, 1, 1, 1))
        X[:, ::3] = 7
        return X, y

    X, y = table(0)
    flags = fit(X[y < 3], y[y < 3]).out_of_distribution(table(1)[0])
    assert flags[y == 3].all()
    assert flags[y < 3].mean() < 0.05


def test_a_row_that_breaks_the_columns_usual_relation_is_flagged():
    rng = np.random.default_rng(0)
    size = rng.uniform(-1, 1, 600)
    X = size[:, None] + 0.05 * rng.normal(size=(600, 10))
    novelty = Novelty.fit(Training(X[:300], size[:300], np.arange(300), 0, None))
    assert novelty.out_of_distribution(X[300:]).mean() < 0.06
    assert novelty.out_of_distribution(X[300:] + np.resize([0.15, -0.15], 10)).mean() > 0.95


def test_a_model_of_rocks_flags_bread(data):
    rocks = [path for name in ("sand1", "stone1") for path in sorted((data / "kylberg_6" / name).glob("*"))[:30]]
    rocks += sorted((data / "kth_tips" / "sandpaper").glob("*"))
    model = tk.TextureClassifier().fit(rocks[::2], [path.parent.name for path in rocks[::2]])
    assert model.unfamiliar(sorted((data / "kth_tips" / "brown_bread").glob("*"))).mean() > 0.9
    assert model.unfamiliar(rocks[1::2]).mean() <= 0.05


def test_a_group_that_is_most_of_its_class_does_not_hide_strangers():
    X, y = clusters(40, 20, 0, spreads=(1, 1))
    groups = np.r_[np.zeros(38, int), 1, 1, np.arange(2, 42)]
    X[38:40] += 3
    strangers = clusters(100, 20, 1, spreads=(1, 3))[0][100:]
    assert fit(X, y, groups).out_of_distribution(strangers).mean() > 0.8
    assert fit(X, y, groups).out_of_distribution(clusters(100, 20, 2, spreads=(1, 1))[0]).mean() < 0.05
