import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import multiscale as reference
from reference.multiscale import texture
from texturekit.features.multiscale import lbp
from texturekit.features.multiscale import measure as multiscale
from texturekit.image.image import as_image


def shares(image):
    return dict(zip(lbp.COLUMNS, lbp.measure([as_image(image)])[0] ** 2, strict=True))


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1), st.integers(2, 50), st.integers(2, 50), st.sampled_from([2, 5, 256]))
def test_matches_the_naive_formula(seed, height, width, levels):
    image = np.random.default_rng(seed).integers(1, levels + 1, (height, width))
    expected = reference.lbp(reference.standardised(image.astype(float))[0])
    expected = {name: value**2 for name, value in expected.items()}
    assert shares(image) == pytest.approx(expected, abs=1.1 / image.size if image.size > 400 else 1e-6)


def test_a_constant_picture_has_one_pattern():
    found = {name for name, share in shares(np.full((20, 20), 0.1)).items() if share}
    assert found == {name for name in lbp.COLUMNS if name.endswith("dark_arc0")}


def test_the_dark_side_of_an_edge_sees_an_arc_of_three():
    image = np.zeros((10, 20))
    image[:, 10:] = 1
    found = shares(image)
    assert found["lbp_r1_sign_dark_arc3"] == pytest.approx(1 / 20)
    assert found["lbp_r1_sign_bright_arc0"] == pytest.approx(1 / 2)


def test_flat_patches_give_the_same_patterns_despite_rounding():
    patches = texture(0, (6, 6)).repeat(12, axis=0).repeat(12, axis=1)
    jitter = 1 + 1e-7 * np.random.default_rng(0).normal(size=patches.shape)
    for copy in (patches.astype(np.uint16) * 257, (patches / 255).astype(np.float32), patches * jitter):
        assert shares(copy) == shares(patches)


def test_an_offset_changes_nothing():
    image = texture(1, (40, 40))
    assert shares(image - 300.0) == pytest.approx(shares(image), abs=1.1 / image.size)


def test_multiscale_holds_the_same_columns():
    picture = as_image(texture(2, (30, 50, 3)))
    places = [multiscale.COLUMNS.index(f"ms_{name}") for name in lbp.COLUMNS]
    np.testing.assert_array_equal(multiscale.measure([picture])[:, places], lbp.measure([picture]))
