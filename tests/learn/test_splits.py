import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold

from texturekit import InputError
from texturekit.learn.base import Training
from texturekit.learn.splits import Protocol, cross_validation, fixed_split


def rows(y, groups=None, **origins):
    n_classes = 0 if y.dtype.kind == "f" else y.max() + 1
    return Training(np.zeros((len(y), 1)), y, np.arange(len(y)) if groups is None else groups, n_classes, (), **origins)


@given(
    st.integers(0, 10**6), st.sampled_from([{"splits": 7}, {"train": 0.9}, {"folds": 3}, {}, {"leave_one_out": True}])
)
def test_groups_stay_whole_and_both_sides_have_rows(seed, options):
    rng = np.random.default_rng(seed)
    groups, y = np.r_[:4, rng.integers(rng.integers(4, 30), size=60)], rng.integers(3, size=64)
    protocol = Protocol.of(**options)
    masks = np.vstack(list(protocol.masks(Training(np.zeros((64, 1)), y, groups, 3, (), seed))))
    for trains in masks:
        assert trains.any() and not trains.all() and not set(groups[trains]) & set(groups[~trains])
    assert protocol.kind == "splits" or ((~masks).sum(axis=0) == 1).all()


def test_splits_keep_class_proportions_or_not_as_asked():
    y = np.repeat([0, 1, 2], [700, 100, 10])
    data = Training(np.zeros((810, 1)), y, np.arange(810), 3, ())
    assert {tuple(np.bincount(y[t])) for (t,) in Protocol.of(splits=9).masks(data)} == {(280, 40, 4)}
    assert {tuple(np.bincount(y[~t])) for (t,) in Protocol.of().masks(data)} == {(140, 20, 2)}
    loose = [tuple(np.bincount(y[t])) for (t,) in Protocol.of(splits=9, stratified=False).masks(data)]
    assert set(map(sum, loose)) == {324} and len(set(loose)) > 1


def test_an_image_counts_once_however_many_tiles_it_has():
    items = np.repeat(np.arange(20), [200, *[1] * 19])
    data = rows(items % 2, items, items=items)
    for _, test in Protocol.of().pairs(data):
        assert np.bincount(np.unique(items[test]) % 2).tolist() == [2, 2]


def test_numbers_are_spread_over_the_folds():
    y = np.random.default_rng(0).lognormal(size=200)
    for _, test in Protocol.of().pairs(rows(y)):
        assert np.histogram(y[test], np.quantile(y, np.linspace(0, 1, 11)))[0].tolist() == [4] * 10


@pytest.mark.parametrize("shared_names", [False, True])
@pytest.mark.parametrize("specimens", [2, 3, 4])
def test_with_few_specimens_each_fold_tests_one_of_every_class(specimens, shared_names):
    y, specimen = np.divmod(np.arange(6 * specimens).repeat(7), specimens)
    splits = list(Protocol.of().pairs(rows(y, specimen if shared_names else y * specimens + specimen)))
    assert [np.bincount(y[test]).tolist() for _, test in splits] == [[7] * 6] * specimens


def test_a_splitter_is_followed_exactly_where_it_parts_nothing():
    y = np.arange(40) % 3
    cv = StratifiedKFold(4, shuffle=True, random_state=1)
    protocol, note = cross_validation(rows(y), cv, np.arange(40))
    assert not note
    for ours, theirs in zip(protocol.given, cv.split(y, y), strict=True):
        assert_array_equal(np.concatenate(ours), np.concatenate(theirs))


@pytest.mark.parametrize("cv", [KFold(2), KFold(5, shuffle=True, random_state=0), ShuffleSplit(3, random_state=0)])
def test_a_splitter_cannot_part_a_group(cv):
    groups = np.tile(np.arange(30), 4)
    protocol, note = cross_validation(rows(groups % 2, groups), cv, np.arange(120))
    assert "moved" in note and len(protocol.given) == cv.get_n_splits()
    for train, test in protocol.given:
        assert not set(groups[train]) & set(groups[test]) and len(train) + len(test) == 120
    if isinstance(cv, KFold):
        assert sorted(np.concatenate([test for _, test in protocol.given])) == list(range(120))


@pytest.mark.parametrize(
    ("groups", "train", "test", "words"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3], [4, 5, 6, 7], ""),
        ([0, 1, 2, 3, 0, 5, 6, 7], [1, 2, 3], [4, 5, 6, 7], "1 image was left out of training"),
        ([0, 1, 0, 3, 0, 5, 6, 7], [0, 1, 2, 3], [5, 6, 7], "1 image was left out of the test"),
    ],
)
def test_a_fixed_split_shares_no_group(groups, train, test, words):
    protocol, note = fixed_split(rows(np.arange(8) % 2, np.array(groups)), np.arange(8) >= 4)
    assert [side.tolist() for side in protocol.given[0]] == [train, test]
    assert note.partition(",")[0] == words


def test_a_test_side_that_repeats_the_training_side_is_refused():
    with pytest.raises(InputError, match="nothing unseen"):
        fixed_split(rows(np.arange(8) % 2, np.arange(8) % 4), np.arange(8) >= 4)
