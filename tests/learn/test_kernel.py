import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from texturekit._core.columns import Column
from texturekit._core.parallel import serial_libraries, using_jobs
from texturekit.learn.base import Training, sample_rows
from texturekit.learn.kernel import fitting
from texturekit.learn.kernel.classifier import KernelRidge
from texturekit.learn.kernel.embedding import BlockSpaces, fit_embedding
from texturekit.learn.kernel.ridge import held_out_roughly, similarity, solve_exactly, solve_low_rank
from texturekit.learn.pca import principal_axes
from texturekit.learn.splits import Holdout, hold_out

seeds = st.integers(0, 2**32 - 1)
quick = settings(max_examples=15)


def blobs(sizes, columns=8, apart=3.0, seed=0):
    """Unit normal classes around the same centres for every seed."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    centres = np.random.default_rng(99).normal(size=(len(sizes), columns)) * apart
    return centres[y] + np.random.default_rng(seed).normal(size=(len(y), columns)), y


def fit(X, y, groups=None, n_classes=None, columns=None):
    groups = np.arange(len(y)) if groups is None else groups
    return KernelRidge.fit(Training(X, y, groups, n_classes or y.max() + 1, columns))


def squared_errors(predictions, targets):
    return ((predictions - targets) ** 2).sum(axis=1)


def accuracy(model, X, y):
    return np.mean(model.probabilities(X).argmax(axis=1) == y)


@pytest.fixture
def few_centres(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_CENTRES", 150)
    monkeypatch.setattr(fitting, "TUNING_ROWS", 150)


@quick
@given(seeds, st.integers(12, 150), st.integers(2, 40))
def test_held_out_scores_equal_those_of_refits(seed, rows, n_groups):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(rows, 3)), np.arange(rows) % 3
    gram, targets = np.exp(-cdist(X, X)), np.eye(3)[y]
    holdout = hold_out(Training(X, y, random.integers(n_groups, size=rows), 3, None))
    expected = np.empty((rows, 3))
    for group in set(holdout.groups):
        kept = holdout.groups != group
        refit = np.linalg.solve(gram[kept][:, kept] + 0.01 * np.eye(kept.sum()), targets[kept])
        expected[~kept] = gram[~kept][:, kept] @ refit
    solution, scores = solve_exactly(gram.copy(), 0.01, targets, holdout)
    np.testing.assert_allclose(scores, expected[holdout.scored], atol=1e-8)
    np.testing.assert_allclose((gram + 0.01 * np.eye(rows)) @ solution, targets, atol=1e-8)


@quick
@given(seeds, st.sampled_from([1e-9, 1e-5, 0.005]), st.sampled_from([0.02, 0.3, 20]), st.sampled_from([1, 3]))
def test_rough_predictions_are_near_the_exact_ones_however_ill_conditioned(seed, penalty, spread, group_size):
    random = np.random.default_rng(seed)
    X = random.normal(size=(330, 4))
    targets = np.sin(X[:, :2]) + 0.1 * random.normal(size=(330, 2))
    gram = similarity(spread * X, spread * X)
    groups = np.arange(330) // group_size
    inverse = np.linalg.inv(gram + penalty * np.eye(330))
    errors = np.linalg.solve(inverse * (groups == groups[:, None]), inverse @ targets)
    found = targets - held_out_roughly(gram, penalty, targets, Holdout(groups, np.ones(330, bool)))
    assert np.linalg.norm(found - errors) < 0.02 * np.linalg.norm(errors)


@quick
@given(seeds, st.integers(200, 2500), st.integers(1, 150))
def test_the_low_rank_form_is_penalised_least_squares(seed, rows, centres):
    random = np.random.default_rng(seed)
    X, y, checked = random.normal(size=(rows, 5)), np.arange(rows) % 3, random.random(rows) < 0.1
    similar = np.exp(-cdist(X, X[:centres]))
    root = np.linalg.cholesky(0.1 * similar[:centres]).T

    def least_squares(kept):
        targets = np.vstack([np.eye(3)[y[kept]], np.zeros((centres, 3))])
        return np.linalg.lstsq(np.vstack([similar[kept], root]), targets)[0]

    solution, scores = solve_low_rank(similar.__getitem__, 0.1 * similar[:centres], np.eye(3)[y], checked)
    np.testing.assert_allclose(solution, least_squares(slice(None)), atol=1e-6)
    np.testing.assert_allclose(scores, similar[checked] @ least_squares(~checked), atol=1e-6)


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_principal_axes_are_those_of_the_svd(shape):
    rows = np.random.default_rng(0).normal(size=shape)
    squares, axes = principal_axes(rows, 5)
    _, singular, expected = np.linalg.svd(rows)
    np.testing.assert_allclose(squares, singular[:5] ** 2 / len(rows))
    np.testing.assert_allclose(abs(axes @ expected[:5].T), np.eye(5), atol=1e-9)


@pytest.mark.parametrize("damped", [False, True])
def test_embedded_rows_lie_about_one_apart(damped):
    X, _ = blobs([100] * 4, columns=60)
    assert np.mean(pdist(fit_embedding(X, None, damped).embed(X)) ** 2) == pytest.approx(1, rel=0.01)


def test_a_small_part_gets_more_weight_for_each_column():
    X = np.tile(np.arange(9.0)[:, None], 17)
    weights = fit_embedding(X, [Column("x", part="small")] + [Column("x", part="large")] * 16, False).weights
    assert weights[0] > 1.5 * weights[1:].max()
    assert weights[0] ** 2 < (weights[1:] ** 2).sum()


def test_the_embedding_is_its_formula():
    X, _ = blobs([20] * 3, columns=6)
    X[:, 2] = 1
    fitted = fit_embedding(X, [Column("x", set=name) for name in "aaabbb"], damped=True)
    fresh = 10 * blobs([5] * 3, columns=6, seed=1)[0]
    squashed = np.arcsinh((fresh - fitted.mean) * fitted.scale) * fitted.weights
    expected = squashed - squashed @ fitted.axes.T @ fitted.axes
    np.testing.assert_allclose(fitted.for_saving(fitted.embed(fresh)), expected, atol=1e-6)


def test_a_column_weighs_more_the_less_it_varies_within_classes():
    y = np.arange(300) % 3
    X = y[:, None] + np.random.default_rng(0).normal(size=(300, 4)) * [0.1, 0.5, 1, 100]
    weights = BlockSpaces.fit(X, None, y).joined([1]).weights
    assert (np.diff(weights) < 0).all()
    assert weights[0] > 3 * weights[-1]


def test_columns_of_noise_do_not_drown_the_few_that_tell():
    X, y = blobs([200] * 4, columns=3)
    X = np.c_[X, np.random.default_rng(1).normal(size=(800, 300))]
    assert accuracy(fit(X[::4], y[::4]), X[1::4], y[1::4]) > 0.85


def test_a_sample_keeps_rare_classes():
    y = np.repeat([0, 1, 3], [5000, 2, 500])
    rows = sample_rows(y, 100, 0)
    assert len(set(rows)) == 100
    assert np.bincount(y[rows])[1] == 2


def test_tuning_finds_the_narrow_kernel_that_a_chequerboard_needs():
    X = np.random.default_rng(0).random((1200, 2))
    y = (X * 4).astype(int).sum(axis=1) % 2
    assert accuracy(fit(X[:600], y[:600]), X[600:], y[600:]) > 0.92


def test_shuffled_labels_score_at_chance_and_claim_no_more():
    X, y = blobs([300] * 4, columns=40)
    y = np.random.default_rng(0).permutation(y)
    model = fit(X[::3], y[::3])
    unseen = np.arange(len(y)) % 3 > 0
    assert accuracy(model, X[unseen], y[unseen]) == pytest.approx(0.25, abs=0.05)
    assert model.probabilities(X[unseen]).max(axis=1).mean() < 0.33


@pytest.mark.parametrize("sizes", [[150] * 4, [500, 60, 20]])
@pytest.mark.parametrize("low_rank", [False, True])
def test_probabilities_come_true_as_often_as_they_say(sizes, low_rank, request):
    if low_rank:
        request.getfixturevalue("few_centres")
        sizes = np.multiply(sizes, 16)
    model = fit(*blobs(sizes, apart=0.6))
    X, y = blobs(np.multiply(sizes, 5), apart=0.6, seed=1)
    chances = model.probabilities(X)
    assert 0.6 < accuracy(model, X, y) < 0.97
    assert chances.max(axis=1).mean() == pytest.approx(accuracy(model, X, y), abs=0.04)


@pytest.mark.parametrize("low_rank", [False, True])
def test_groups_keep_near_copies_from_inflating_confidence(low_rank, request):
    if low_rank:
        request.getfixturevalue("few_centres")
    random = np.random.default_rng(0)
    groups = np.arange(60).repeat(8)
    X, y = random.normal(size=(60, 20))[groups] + 0.05 * random.normal(size=(480, 20)), groups % 2
    honest, fooled = (fit(X, y, g).probabilities(X).max(axis=1).mean() for g in (groups, None))
    assert honest < 0.85 < 0.95 < fooled


@pytest.mark.parametrize("low_rank", [False, True])
@pytest.mark.parametrize(
    "grouping",
    [lambda y: 0 * y, lambda y: y, lambda y: np.arange(len(y)) % 2, lambda y: np.arange(len(y)) % 3 * (y > 0)],
    ids=["one group", "a group a class", "two groups", "one class in one group"],
)
def test_awkward_groups_still_give_confident_right_answers(grouping, low_rank, request):
    if low_rank:
        request.getfixturevalue("few_centres")
    X, y = blobs([80] * 3)
    tests, truth = blobs([50] * 3, seed=1)
    assert fit(X, y, grouping(y)).probabilities(tests)[np.arange(150), truth].mean() > 0.9


@pytest.mark.parametrize("sizes", [[1, 1], [1, 1, 1, 1], [2, 1], [2, 2], [3] * 5, [200, 3, 3], [2] * 200])
def test_few_rows_a_class_are_enough(sizes):
    X, y = blobs(sizes, columns=30)
    assert accuracy(fit(X, y), *blobs([10] * len(sizes), columns=30, seed=1)) > 0.95


def test_an_absent_class_is_never_predicted():
    X, y = blobs([10, 0, 10])
    chances = fit(X, y, n_classes=4).probabilities(X * 50)
    assert not chances[:, [1, 3]].any()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(fit(X[:10], y[:10], n_classes=2).probabilities(X)[:, 0], 1)


def test_one_column_is_enough():
    X, y = np.r_[0:20, 30:50, 60:80][:, None] * 1.0, np.arange(3).repeat(20)
    assert accuracy(fit(X, y), X + 0.5, y) == 1


def test_constant_columns_and_units_change_nothing():
    X, y = blobs([30] * 3, apart=0.7)
    padded = np.c_[X * np.geomspace(1e-9, 1e9, 8), np.full(90, 0.1)]
    model = fit(padded, y)
    padded[:, -1] = 5
    np.testing.assert_allclose(model.probabilities(padded), fit(X, y).probabilities(X), atol=1e-4)


def test_a_table_that_says_nothing_gives_the_commonest_class():
    _, y = blobs([10, 30])
    chances = fit(np.ones((40, 3)), y).probabilities(np.ones((1, 3)))
    assert chances[0, 1] == pytest.approx(0.75, abs=0.05)


def test_a_large_table_keeps_few_centres_whatever_the_threads(few_centres):
    X, y = blobs([4000, 1000, 20], columns=3, apart=6)
    X[:500] = X[0]
    with serial_libraries:
        with using_jobs(1):
            serial = fit(X, y)
        with using_jobs(3):
            threaded = fit(X, y)
    assert len(serial.centres) == 150
    np.testing.assert_array_equal(serial.coefficients, threaded.coefficients)
    assert accuracy(serial, *blobs([100] * 3, columns=3, apart=6, seed=1)) > 0.95


def test_saved_arrays_give_the_same_probabilities():
    X, y = blobs([10, 0, 10], apart=0.5)
    model = fit(X, y)
    loaded = KernelRidge.from_arrays(model.arrays(), features=8, classes=3)
    np.testing.assert_array_equal(loaded.probabilities(X), model.probabilities(X))


@quick
@given(seeds, st.floats(1e-3, 30))
def test_the_kernel_is_materns(seed, spread):
    rows = np.random.default_rng(seed).normal(size=(37, 3)) * spread
    gaps = cdist(rows, rows[:21])
    np.testing.assert_allclose(similarity(rows, rows[:21]), (1 + gaps) * np.exp(-gaps), atol=1e-11)


@pytest.mark.parametrize("low_rank", [False, True])
def test_numeric_targets_are_learnt_and_their_held_out_error_is_honest(low_rank, request):
    if low_rank:
        request.getfixturevalue("few_centres")
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (1600, 2))
    y = np.sin(2 * X[:, 0]) + random.normal(0, 0.1, 1600)
    ridge = fitting.fit_ridge(Training(X[:600], y[:600], np.arange(600), 0, None), y[:600, None], squared_errors)
    errors = fitting.predict_ridge(ridge.embedding, ridge.centres, ridge.coefficients, X[600:])[:, 0] - y[600:]
    assert errors.std() < 0.125
    assert (ridge.held_out[:, 0] - y[:600][ridge.scored]).std() == pytest.approx(errors.std(), rel=0.15)
