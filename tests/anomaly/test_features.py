import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from reference import defects as reference
from texturekit.anomaly.discriminator import with_flaws
from texturekit.anomaly.energies import Sums, cell_sums
from texturekit.anomaly.feature_maps import Extractor, edge_depths, regridded
from texturekit.image.channels import GREY, RGB
from texturekit.image.image import as_image
from texturekit.studies.synthetic import good_part

seeds = st.integers(0, 2**32 - 1)
sides = st.integers(1, 19)


@given(seeds, sides, sides, st.sampled_from([2, 4, 8]))
def test_cell_sums_match_the_reference_and_add_up_to_larger_cells(seed, height, width, side):
    tones, weights = np.random.default_rng(seed).random((2, height, width), np.float32)
    sums = cell_sums(tones, weights, side)
    np.testing.assert_allclose(sums, reference.cell_sums(tones, weights, side), rtol=1e-4, atol=1e-5)
    larger = Sums(sums, side).coarser(4 * side).cells
    np.testing.assert_allclose(larger, cell_sums(tones, weights, 4 * side), rtol=1e-4, atol=1e-5)


@given(seeds, sides, sides)
def test_edge_depths_match_the_reference(seed, height, width):
    valid = np.random.default_rng(seed).random((height, width)) < 0.85
    np.testing.assert_array_equal(edge_depths(valid)[valid], reference.edge_depths(valid)[valid])


def test_regridding_keeps_each_value_in_its_place():
    centres = np.stack(np.meshgrid((np.arange(4) + 0.5) * 21.5, (np.arange(3) + 0.5) * 16, indexing="ij"), axis=-1)
    fine = regridded(centres.astype(np.float32), (21.5, 16), (11, 6), 8)
    np.testing.assert_allclose(fine[1:9, 2, 0], (np.arange(1, 9) + 0.5) * 8, rtol=1e-5)
    np.testing.assert_allclose(fine[5, 1:5, 1], (np.arange(1, 5) + 0.5) * 8, rtol=1e-5)


def maps(pixels, mask=None, channels=GREY):
    extractor = Extractor(channels)
    return extractor.maps(extractor.surface(as_image(pixels, mask)))


@pytest.mark.parametrize(
    "change", [lambda a: a * np.uint16(257), lambda a: a / 255, lambda a: a * np.float32(1e-20), lambda a: a * 1e200]
)
def test_units_and_exposure_do_not_count(change):
    part = good_part(np.random.default_rng(0), (50, 70))
    for name, view in maps(change(part)).items():
        np.testing.assert_allclose(view.values, maps(part)[name].values, atol=1e-3)


def test_pixels_outside_the_mask_have_no_say():
    rng = np.random.default_rng(0)
    part = np.dstack([good_part(rng, (50, 70)) for _ in range(3)]).astype(float)
    mask = np.hypot(*(np.indices((50, 70)) - 25)) < 22
    hidden = maps(np.where(mask[..., None], part, np.nan), channels=RGB)
    for name, view in maps(np.where(mask[..., None], part, 1e9), mask, RGB).items():
        assert np.isfinite(view.values).all()
        np.testing.assert_array_equal(view.values, hidden[name].values)
        assert view.rows.shape[1] == Extractor(RGB).widths()[name]


@given(seeds)
def test_a_synthetic_flaw_changes_the_surface_near_its_marks_alone(seed):
    rng = np.random.default_rng(seed)
    surface = Extractor(GREY).surface(as_image(good_part(rng, (40, 90))))
    copy, marks = with_flaws(surface, rng)
    assume(marks.any())  # a line can leave the image at once
    changed = (copy.planes != surface.planes)[0]
    assert changed[marks > 0].mean() > 0.9
    marked_columns = np.flatnonzero(marks.any(axis=0))
    assert not changed[:, : max(marked_columns[0] - 8, 0)].any()
    assert not changed[:, marked_columns[-1] + 9 :].any()
