import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import texturekit as tk
from texturekit.learn.base import Training
from texturekit.learn.kernel import fitting
from texturekit.learn.regression import CURVES, Calibration, Regressor, candidate_scales

# From a signal with noise of spread 0.3 to the target.
TARGETS = {
    "either sign": lambda signal: 3 * signal,
    "far from zero": lambda signal: 1e6 + signal,
    "skewed": lambda signal: np.exp(1.5 * signal),
    "skewed downwards": lambda signal: 40 - np.exp(1.5 * signal),
    "many zeros": lambda signal: np.maximum(signal, 0),
}


def problem(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 4))
    signal = X[:, 0] + np.sin(2 * X[:, 1]) / 2
    return X, signal, signal + 0.3 * rng.normal(size=count)


def fitted(X, y, groups=None, items=None):
    return Regressor.fit(Training(X, y, np.arange(len(y)) if groups is None else groups, 0, None, items=items))


def estimates(regressor, X):
    return regressor.estimates(regressor.fitted(X))


def coverage(found, y):
    return np.mean((found.low <= y) & (y <= found.high))


@pytest.mark.parametrize("name", TARGETS)
def test_the_error_is_near_the_least_possible_and_intervals_hold(name):
    X, signal, noisy = problem(2300)
    y = TARGETS[name](noisy)
    found = estimates(fitted(X[:300], y[:300]), X[300:])
    least = np.abs(TARGETS[name](signal) - y)[300:].mean()
    assert np.abs(found.prediction - y[300:]).mean() < 1.6 * least
    assert 0.85 <= coverage(found, y[300:]) <= 0.95
    assert (found.low <= found.prediction).all() and (found.prediction <= found.high).all()
    assert y.min() < 0 or found.low.min() >= 0


@pytest.mark.parametrize(("name", "curve"), [("either sign", "linear"), ("skewed", "logarithmic")])
def test_the_scale_suits_the_target(name, curve):
    X, _, noisy = problem(300)
    assert CURVES[fitted(X, TARGETS[name](noisy)).scale.curve] == curve


def test_the_targets_unit_does_not_matter():
    X, _, noisy = problem(80)
    metres = np.array(estimates(fitted(X[:60], np.exp(noisy[:60])), X[60:]))
    nanometres = np.array(estimates(fitted(X[:60], 1e9 * np.exp(noisy[:60])), X[60:]))
    assert_allclose(nanometres, 1e9 * metres, rtol=1e-6)


def test_intervals_are_for_new_groups_and_for_whole_images():
    X, signal, noisy = problem(1100)
    rng = np.random.default_rng(1)
    image = np.arange(400) // 4
    near_copies = X[image] + 0.01 * rng.normal(size=(400, 4))
    assert coverage(estimates(fitted(near_copies, noisy[image]), X[100:]), noisy[100:]) < 0.5
    assert coverage(estimates(fitted(near_copies, noisy[image], image), X[100:]), noisy[100:]) > 0.8

    tiles = X[:, None] + 0.5 * rng.normal(size=(1100, 4, 4))
    regressor = fitted(tiles[:100].reshape(-1, 4), signal[image], image, image)
    pooled = regressor.fitted(tiles[100:].reshape(-1, 4)).reshape(-1, 4).mean(axis=1)
    assert 0.82 < coverage(regressor.estimates(pooled), signal[100:]) < 0.96


@pytest.mark.parametrize(("n_groups", "size"), [(5, 1), (15, 1), (8, 10), (25, 4)])
def test_intervals_from_few_images_or_groups_hold_on_average(n_groups, size):
    groups = np.arange(n_groups * size) // size
    shares = []
    for seed in range(25):
        X, _, y = problem(n_groups + 200, seed)
        near_copies = X[groups] + 0.01 * np.random.default_rng(seed).normal(size=(len(groups), 4))
        shares.append(coverage(estimates(fitted(near_copies, y[groups], groups), X[n_groups:]), y[n_groups:]))
    assert 0.85 < np.mean(shares) < 0.98


def test_calibration_undoes_a_bend_and_never_reverses_an_order():
    rng = np.random.default_rng(0)
    predictions = rng.uniform(-2, 2, 400)
    noise = 0.2 * rng.normal(size=400)
    grid = np.linspace(-1.8, 1.8, 50)
    calibration, residuals = Calibration.fit(predictions, predictions**3 / 3 + noise, np.arange(400))
    assert_allclose(calibration.apply(grid), grid**3 / 3, atol=0.15)
    assert residuals.std() == pytest.approx(0.2, abs=0.03)
    assert_allclose(Calibration.fit(predictions, predictions + noise, np.arange(400))[0].apply(grid), grid, atol=0.05)
    assert np.diff(Calibration.fit(predictions, noise - predictions, np.arange(400))[0].apply(grid)).min() > -1e-12


def test_a_fit_of_low_rank_keeps_its_intervals(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_CENTRES", 100)
    monkeypatch.setattr(fitting, "TUNING_ROWS", 100)
    X, _, y = problem(3000)
    found = estimates(fitted(X[:2000], y[:2000]), X[2000:])
    assert np.abs(found.prediction - y[2000:]).mean() < 0.35
    assert 0.85 < coverage(found, y[2000:]) < 0.95


@settings(max_examples=40)
@given(st.lists(st.floats(-1e30, 1e30) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=12))
def test_any_finite_targets_give_finite_estimates(targets):
    y = np.array(targets)
    for scale in candidate_scales(y):
        assert_allclose(scale.inverse(scale.forward(y)), y, atol=1e-9 * np.abs(y).max() + 1e-300)
    X = problem(len(y))[0]
    assert np.isfinite(estimates(fitted(X, y), 10 * X)).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [([1.0], "only 1 sample"), ([1, np.nan, 2], "row 1"), ([1, 2, "big"], "row 2"), ([1, 2, 1e200], "beyond")],
)
def test_targets_that_cannot_be_learnt_are_named(y, message):
    with pytest.raises(tk.InputError, match=message):
        tk.TextureRegressor("lbp").fit(list(np.random.default_rng(0).random((len(y), 16, 16)))[:3], y)
