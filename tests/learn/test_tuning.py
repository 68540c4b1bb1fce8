"""The kernel weight of each feature set, and the use of zoomed copies."""

import numpy as np
import pytest

from texturekit._core.columns import Column
from texturekit.learn.base import Training
from texturekit.learn.kernel import fitting
from texturekit.learn.kernel.classifier import KernelRidge
from texturekit.learn.kernel.embedding import column_blocks
from texturekit.learn.kernel.ridge import similarity, solve_exactly
from texturekit.learn.kernel.tuning import mean_and_error, tune
from texturekit.learn.pipeline import Learner
from texturekit.learn.splits import hold_out

CLASSES = 5


def specimens(count, each, seed):
    """Rows of `count` specimens of each class, in two sets of columns.

    One set tells the class, with noise. The other has none, but tells mostly the specimen.
    """
    random = np.random.default_rng(seed)
    specimen = np.arange(CLASSES * count).repeat(each)
    y = specimen % CLASSES
    centres = np.random.default_rng(99).normal(size=(2, CLASSES, 30))
    general = centres[0, y] + 1.7 * random.normal(size=(len(y), 30))
    particular = 0.2 * centres[1, y] + random.normal(size=(CLASSES * count, 30))[specimen]
    return np.hstack([general, particular]), y, specimen


def squared_errors(predictions, targets):
    return ((predictions - targets) ** 2).sum(axis=1)


def sets(first_prior=1.0):
    return (Column("x", set="general", prior=first_prior),) * 30 + (Column("x", set="particular"),) * 30


def on_new_specimens(training, columns=slice(None)):
    X, y, _ = specimens(100, 2, seed=7)
    return np.mean(Learner().fit(training).predict(X[:, columns]) == y)


@pytest.mark.parametrize("first_prior", [1 / 9, 1, 9])
def test_a_set_that_fails_on_held_out_groups_loses_its_weight(first_prior):
    X, y, groups = specimens(3, 20, seed=0)
    training = Training(X, y, groups, CLASSES, sets(first_prior))
    alone = on_new_specimens(training.take_columns(range(30)), slice(30))
    assert on_new_specimens(training) > alone - 0.01
    assert on_new_specimens(Training(X, y, np.arange(len(y)), CLASSES, sets())) < alone - 0.05


def test_the_prior_stands_where_held_out_rows_are_nearly_all_right():
    X, y, _ = specimens(1, 40, seed=0)
    model = KernelRidge.fit(Training(X, y, y, CLASSES, sets(first_prior=9)))
    rows = model.embed(X)
    assert rows[:, :30].var(axis=0).sum() / rows.var(axis=0).sum() == pytest.approx(0.9, abs=0.01)


def test_a_lazy_climb_goes_far_and_ends_where_no_step_gains():
    X = np.random.default_rng(0).normal(size=(80, 3))
    y = X @ [0.8, 0.5, 0.3]
    training = Training(X, y, np.arange(80), 0, None)
    tuned = tune(training, y[:, None], squared_errors)
    assert tuned.penalty == 1e-5  # a target with no noise needs the least, which is two steps from the start
    rows = tuned.embedding.embed(X)
    for zoom, penalty in ((2, 1e-5), (1, 3e-4)):
        predictions = solve_exactly(similarity(zoom * rows, zoom * rows), penalty, y[:, None], hold_out(training))[1]
        gain, error = mean_and_error(tuned.losses - squared_errors(predictions, y[:, None]), np.arange(80))
        assert gain < error + 1e-4


def test_more_bands_do_not_drown_the_columns_that_relate_them():
    def share_of_relations(bands):
        own = [Column("x", set="a", part="shape", band=band) for band in range(bands) for _ in range(100)]
        columns = own + [Column("x", set="a", part="ratio")] * 25
        return column_blocks(columns, np.ones(len(columns), bool))[1].prior

    assert share_of_relations(2) == pytest.approx(share_of_relations(13))


def test_rows_repeated_within_a_cluster_do_not_shrink_the_standard_error():
    values = np.random.default_rng(0).normal(size=12)
    expected = values.mean(), values.std(ddof=1) / np.sqrt(12)
    assert mean_and_error(values, np.arange(12)) == pytest.approx(expected)
    assert mean_and_error(values.repeat(9), np.arange(12).repeat(9)) == pytest.approx(expected)


def with_copies(X, y, shift):
    """Each row, then copies of it that are shifted either way along the first column."""
    step = np.eye(X.shape[1])[0] * shift
    items = np.tile(np.arange(len(y)), 3)
    zoomed = np.arange(len(items)) >= len(y)
    return Training(np.vstack([X, X - step, X + step]), y[items], items, y.max() + 1, None, 0, items, zoomed)


def test_copies_are_dropped_where_classes_differ_in_scale():
    y = np.arange(60) % 3
    X = np.c_[y, y * 0] + np.random.default_rng(0).normal(0, 0.15, (60, 2))
    assert len(KernelRidge.fit(with_copies(X, y, shift=1)).centres) == 60


def test_copies_are_learnt_where_they_help_and_are_never_scored(monkeypatch):
    random = np.random.default_rng(0)
    y = np.arange(30) % 3
    X = np.c_[random.normal(size=30), y + random.normal(0, 0.1, 30)]
    fit = fitting.fit_ridge(with_copies(X, y, shift=1), np.eye(3)[np.tile(y, 3)], squared_errors)
    assert len(fit.centres) == 90
    assert fit.scored.tolist() == [True] * 30 + [False] * 60
    monkeypatch.setattr(fitting, "TUNING_ROWS", 70)
    assert len(KernelRidge.fit(with_copies(X, y, shift=1)).centres) == 70


def test_copies_do_not_give_their_held_out_image_away():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100, 20)), np.arange(100) % 2
    fit = fitting.fit_ridge(with_copies(X, y, shift=0.01), np.eye(2)[np.tile(y, 3)], squared_errors)
    assert np.mean(fit.held_out.argmax(axis=1) == y) < 0.7
