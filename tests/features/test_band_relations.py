import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from reference import multiscale as reference
from texturekit.features.multiscale import relations
from texturekit.features.settings import Settings
from texturekit.image.channels import Channels
from texturekit.image.image import Image


def bands(seed, shape):
    """Textures that share a part, at unlike levels."""
    rng = np.random.default_rng(seed)
    shared = reference.texture(seed, shape[:2])[..., None] * rng.random(shape[2])
    return (shared + reference.texture(seed + 1, shape) + rng.random(shape)) * rng.uniform(0.2, 5, shape[2])


def measure(pixels, valid=None):
    numbers = tuple(range(1, pixels.shape[-1] + 1))
    image = Image(np.ascontiguousarray(pixels), valid, Channels("bands", numbers, ("",) * len(numbers)))
    return dict(zip((column.name for column in relations.columns(numbers)), relations.measure([image])[0], strict=True))


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(8, 40), st.integers(8, 40), st.integers(2, 9), st.sampled_from([0, -200]))
def test_matches_the_naive_formulas(seed, height, width, n_bands, offset):
    pixels = bands(seed, (height, width, n_bands)) + offset
    got, expected = measure(pixels), reference.relations(pixels)
    assert got == pytest.approx({name: expected[name] for name in got}, abs=2e-3)


@pytest.mark.parametrize("gain", [16, 1e-200, 1e300])
def test_a_common_gain_changes_nothing(gain):
    pixels = bands(0, (30, 40, 5))
    assert measure(pixels * gain) == pytest.approx(measure(pixels), abs=1e-4)


def test_the_gain_of_one_band_shows_in_its_level_but_not_in_its_coupling():
    pixels = bands(0, (30, 40, 2))
    before, after = measure(pixels), measure(pixels * (1000, 1))
    assert after["ms_level_b1_over_b2"] - before["ms_level_b1_over_b2"] == pytest.approx(np.log(1000), abs=0.02)
    assert after["ms_coupling_value_b1_with_b2"] == pytest.approx(before["ms_coupling_value_b1_with_b2"], abs=1e-4)


def test_bands_that_overlap_are_told_from_bands_that_avoid_each_other():
    spots = reference.texture(0, (40, 40)).astype(float)
    noise = reference.texture(1, (40, 40)) / 4
    together, apart = (measure(np.dstack([spots, other + noise])) for other in (spots, 255 - spots))
    for name in ("ms_coupling_value_b1_with_b2", "ms_coupling_detail_b1_with_b2"):
        assert together[name] > 1 and apart[name] < -1


def test_pixels_that_do_not_count_change_nothing():
    pixels = bands(0, (40, 300, 4))
    valid = np.random.default_rng(0).random((40, 300)) < 0.7
    spoilt = np.where(valid[..., None], pixels, np.nan)
    assert_array_equal(list(measure(spoilt, valid).values()), list(measure(pixels, valid).values()))
    assert np.isfinite(list(measure(spoilt, valid).values())).all()


@pytest.mark.parametrize("gains", [(0, 0, 0, 0), (1, 0, 0, 1), (1, -1, 1e-30, 1e30)])
def test_empty_and_signed_bands_give_finite_values(gains):
    assert np.isfinite(list(measure(bands(0, (12, 12, 4)) * gains).values())).all()


def test_hundreds_of_bands_get_a_few_columns_each():
    values = measure(bands(0, (16, 70, 200)))
    assert len(values) == 20 * 200
    assert np.isfinite(list(values.values())).all()


def test_columns_name_the_bands_that_were_chosen():
    columns = Settings.of("multiscale", band=(8, 4)).columns
    assert len({column.name for column in columns}) == len(columns)
    assert all(column.meaning for column in columns)
    image = Image(np.dstack([np.full((9, 9), 3.0), np.ones((9, 9))]), None, Channels("bands", (8, 4), ("", "")))
    values = Settings.of("multiscale", band=(8, 4)).measure([image])[0]
    position = [column.name.partition("@")[0] for column in columns].index("ms_level_b8_over_b4")
    assert_allclose(values[position], np.log(3), atol=1e-5)
