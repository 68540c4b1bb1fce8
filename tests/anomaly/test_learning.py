import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import defects as reference
from texturekit.anomaly.discriminator import Discriminator, Layers, gradients
from texturekit.anomaly.memory_bank import Patches, coreset, fit_memory_bank, nearest
from texturekit.anomaly.report import area_under_roc, counts_by_level
from texturekit.learn.intervals import counts_by_rank

seeds = st.integers(0, 2**32 - 1)


@settings(max_examples=20)
@given(seeds, st.integers(1, 300), st.integers(1, 8))
def test_nearest_patches_and_the_coreset_match_the_reference(seed, count, size):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((count, 5), np.float32)
    bank = rng.standard_normal((size, 5), np.float32)
    np.testing.assert_allclose(nearest(points, bank)[1], reference.distances(points, bank).min(axis=1), rtol=1e-4)
    assert coreset(points[:40], size) == reference.coreset(points[:40], size)


def test_a_held_out_memory_has_learnt_nothing_from_its_fold():
    """With few rows for their width, axes that had seen a fold would make it look better than new rows."""
    rng = np.random.default_rng(0)
    known, new = rng.standard_normal((2, 60, 50), np.float32)
    folds = np.arange(60) % 3
    _, held_out = fit_memory_bank(Patches(known, folds, np.zeros(60, int)), 1, 30)
    assert held_out[0].distances(known[folds == 0]).mean() == pytest.approx(held_out[0].distances(new).mean(), rel=0.1)
    known[folds == 0] *= 5
    _, again = fit_memory_bank(Patches(known, folds, np.zeros(60, int)), 1, 30)
    np.testing.assert_array_equal(again[0].axes, held_out[0].axes)


def random_layers(rng):
    return Layers(*(rng.normal(size=shape) for shape in ((3, 4), 4, 4, 1)))


@settings(max_examples=10)
@given(seeds)
def test_gradients_are_the_slopes_of_the_cross_entropy(seed):
    rng = np.random.default_rng(seed)
    layers = random_layers(rng)
    X = rng.normal(size=(6, 3))
    y = rng.integers(0, 2, 6)
    before = reference.cross_entropy(*layers, X, y)
    for part, slopes in zip(layers, gradients(layers, X, y), strict=True):
        for place in np.ndindex(part.shape):
            part[place] += 1e-6
            assert (reference.cross_entropy(*layers, X, y) - before) / 1e-6 == pytest.approx(slopes[place], abs=1e-3)
            part[place] -= 1e-6


def test_a_discriminator_scores_by_the_mean_of_its_networks():
    rng = np.random.default_rng(0)
    networks = [random_layers(rng) for _ in range(3)]
    X = rng.normal(size=(50, 3))
    mean = np.mean([np.maximum(X @ w + b, 0) @ v + offset for w, b, v, offset in networks], axis=0)
    np.testing.assert_allclose(Discriminator.of(networks, np.array([-1, 3])).scores(X), np.maximum(mean + 1, 0) / 4)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20), st.lists(st.integers(0, 9), min_size=1, max_size=20))
def test_the_area_under_the_curve_counts_pairs(good, defective):
    expected = pytest.approx(reference.area_under_roc(good, defective))
    assert area_under_roc(*counts_by_rank(np.array(good), np.array(defective))) == expected
    assert area_under_roc(counts_by_level(np.array(good)), counts_by_level(np.array(defective))) == expected
