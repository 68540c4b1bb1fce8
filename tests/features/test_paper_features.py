import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import texturekit as tk
from reference import papers
from texturekit.features.papers.views import fractal_dimension, lyapunov_exponent
from texturekit.image.image import as_image

seeds = st.integers(0, 2**32 - 1)


def test_known_fractal_dimensions():
    y, x = np.indices((256, 256))
    for shape, dimension in (
        (x >= 0, 2),
        (np.pad(x >= 0, (0, 256)), 2),
        (y == 100, 1),
        (x & y == 0, 1.585),
        (x < 0, 0),
    ):
        assert fractal_dimension(as_image(shape)) == pytest.approx(dimension, abs=1e-3)


def test_known_lyapunov_exponents():
    columns = [np.random.default_rng(0).random(200)]
    while len(columns) < 200:
        columns.append(4 * columns[-1] * (1 - columns[-1]))
    assert lyapunov_exponent(as_image(np.array(columns).T)) == pytest.approx(np.log(2), abs=0.05)
    assert lyapunov_exponent(as_image(np.full((9, 9), 5))) == 0


@given(seeds, st.sampled_from([1, 2, 7, 256]), st.sampled_from([1.0, 0.7]))
def test_fractal_and_lyapunov_match_the_reference(seed, values, share):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, values, rng.integers(2, 20, 2)).astype(np.uint8) + np.uint8(values == 1 and seed % 2)
    valid = rng.random(image.shape) < share
    valid[0, 0] = True
    picture = as_image(image, valid)
    assert fractal_dimension(picture) == pytest.approx(papers.fractal_dimension(image, valid), abs=1e-9)
    assert lyapunov_exponent(picture) == pytest.approx(papers.lyapunov_exponent(image, valid), abs=1e-9)


@given(seeds, st.integers(1, 7), st.sampled_from([1.0, 0.8]))
def test_correlative_matches_the_reference(seed, max_lag, share):
    rng = np.random.default_rng(seed)
    image = rng.normal(size=rng.integers(14, 50, 2)).cumsum(axis=0).cumsum(axis=1) + 1e4
    valid = rng.random(image.shape) < share
    found = tk.extract([image], "correlative", masks=[valid], max_lag=max_lag)
    assert_allclose(found.iloc[0], papers.correlative(image, valid, max_lag), atol=1e-8)


def test_correlative_in_bands():
    image = np.random.default_rng(0).integers(0, 9, (1500, 900)).cumsum(axis=0) % 251
    assert_allclose(tk.extract([image], "correlative").iloc[0], papers.correlative(image, image >= 0, 4), atol=1e-9)


@pytest.mark.parametrize("value", [0, 7, 0.1])
def test_a_constant_image_is_fully_correlated(value):
    assert_allclose(tk.extract([np.full((33, 47), value)], "correlative").iloc[0], [1] * 25 + [0] * 5, atol=1e-12)


def test_correlative_values_of_a_kylberg_image(data):
    row = tk.extract([data / "kylberg_6/seat2/seat2-a-p001.png"], "correlative").iloc[0].to_numpy()
    expected = [0.849969, 0.829587, 0.734212, -0.036137, -0.025742, -0.188068, -0.187392, 0.035372]
    assert_allclose(row[[0, 4, 24, 25, 26, 27, 28, 29]], expected, atol=1e-6)
