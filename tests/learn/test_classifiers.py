import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from reference import classifiers as naive
from texturekit._core.columns import Column
from texturekit.learn import bayes, nearest
from texturekit.learn.base import Training
from texturekit.learn.bayes import HeldOutBayes
from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import CLASSIFIERS, Learner

seeds = st.integers(0, 2**32 - 1)


def awkward_table(seed, grouped=False):
    """Columns 20 orders of magnitude apart; tiny variances; constant columns and classes; an outlier."""
    rng = np.random.default_rng(seed)
    rows, width, classes = rng.integers(12, 70), rng.integers(4, 24), rng.integers(2, 6)
    y = rng.permutation(np.arange(rows) % classes) if seed % 2 else rng.integers(classes, size=rows)
    X = rng.normal(size=(classes, width))[y] + rng.normal(size=(rows, width))
    X[y == 0, 0] = 1 + 1e-9 * rng.normal(size=np.sum(y == 0))
    X[y == 1, 1], X[:, 2] = 0.1, 0.7 if seed % 3 else np.arange(rows) == 5
    X[3, 3] *= 1e6
    groups = rng.integers(rows // 3, size=rows) if grouped else np.arange(rows)
    return Training(X * 10.0 ** rng.integers(-10, 11, width), y, groups, classes, ())


@given(seeds)
def test_fast_bayes_predicts_every_split_as_the_naive_one(seed):
    data = awkward_table(seed)
    masks = np.random.default_rng(seed).random((5, len(data.y))) < 0.5
    masks[:, :3] = True
    for trains, predicted in zip(masks, bayes.predict_splits(data, masks), strict=True):
        expected = naive.bayes(data.X[trains], data.y[trains], data.X[~trains])
        assert_array_equal(predicted[~trains], expected)
        assert_array_equal(Learner("bayes").fit(data.take(trains)).predict(data.X[~trains]), expected)
        rows = np.flatnonzero(trains), np.flatnonzero(~trains)
        assert_array_equal(bayes.split_probabilities(data, *rows).argmax(axis=1), expected)


@settings(max_examples=8)
@given(seeds, st.sampled_from([2, 9]))
def test_bounds_over_many_rows_keep_every_answer_and_the_lowest_class_wins_a_tie(seed, n_splits):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=150)
    X = 2 * rng.normal(size=(4, 9))[y] + rng.standard_t(3, size=(150, 9))
    X, y = np.tile(X, (2, 1)), np.r_[y + 4, y]  # each class has a twin
    masks = np.tile(rng.random((n_splits, 150)) < 0.6, 2)
    predictions = bayes.predict_splits(Training(X, y, np.arange(300), 8, ()), masks)
    for trains, predicted in zip(masks, predictions, strict=True):
        assert_array_equal(predicted[~trains], naive.bayes(X[trains], y[trains], X[~trains]))
        assert (predicted[trains] == -1).all()


@given(seeds, st.booleans())
def test_leave_one_out_shortcuts_equal_refitting(seed, grouped):
    data = awkward_table(seed, grouped)
    assert_array_equal(
        HeldOutBayes(data).probabilities().argmax(axis=1),
        naive.leave_group_out(naive.bayes, data.X, data.y, data.groups),
    )
    assert_array_equal(
        nearest.predict_held_out(data), naive.leave_group_out(naive.nearest, data.X, data.y, data.groups)
    )


@given(seeds, st.booleans())
def test_nearest_is_exact_and_the_lowest_row_wins_a_tie(seed, whole):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(400, 4)) * 1.0 if whole else 1e6 + rng.normal(size=(400, 4)) * [1e-5, 1, 1, 0]
    X[-1] *= 1e30
    y = np.arange(300)
    model = Learner("nearest").fit(Training(X[:300], y, y, 300, ()))
    assert_array_equal(model.predict(X[300:]), naive.nearest(X[:300], y, X[300:]))


@pytest.mark.parametrize("shape", [(60, 8), (8, 60)])
def test_components_match_scikit_learn(shape):
    X = np.random.default_rng(0).normal(size=shape).cumsum(axis=1) * np.arange(1, shape[1] + 1)
    assert_allclose(abs(Projection.fit(X).first(5).apply(X)), abs(PCA(5).fit_transform(scale(X))), atol=1e-9)
    assert_allclose(abs(Projection.fit_unscaled(X).first(5).apply(X)), abs(PCA(5).fit_transform(X)), atol=1e-9)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize("pca", [None, 2, "auto"])
@pytest.mark.parametrize(("classes", "each"), [(2, 3), (4, 20)])
def test_every_classifier_learns_separate_classes_with_gaps(classifier, pca, classes, each):
    rng, y = np.random.default_rng(0), np.arange(2 * classes * each) % classes
    X = 8 * rng.normal(size=(classes, 12))[y] + rng.normal(size=(len(y), 12))
    X[0, 0], X[:, 1] = np.nan, np.nan
    model = Learner(classifier, pca).fit(
        Training(X, y, np.arange(len(y)), classes, (Column("x"),) * 12).take(slice(len(y) // 2))
    )
    probabilities = model.probabilities(X[len(y) // 2 :])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(probabilities.argmax(axis=1) == y[len(y) // 2 :]) >= 0.95
