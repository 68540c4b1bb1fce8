import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from reference import resampling as reference
from texturekit import InputError
from texturekit.image.channels import GREY, RGB, Channels
from texturekit.image.grid import Grid
from texturekit.image.image import Image
from texturekit.image.resampling import resample

seeds = st.integers(0, 2**32 - 1)
interpolations = st.sampled_from(["linear", "cubic"])


def image_of(pixels, spacing, valid=None, channels=GREY):
    return Image(np.ascontiguousarray(pixels), valid, channels, grid=Grid(spacing=tuple(spacing)))


def valid_of(image):
    return np.ones(image.shape, bool) if image.valid is None else image.valid


def random_case(rng, axes):
    shape = rng.integers(1, 50 if axes == 2 else 14, axes)
    box = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False).tolist())) for n in shape)
    mask = np.zeros(shape, bool)
    mask[box] = rng.random(mask[box].shape) < 0.8
    old, new = rng.choice([0.5, 0.977, 1, 2, 3], (2, axes)).tolist()
    return rng.normal(0, 100, shape), mask, box, old, new


@given(seeds, st.sampled_from([2, 3]), interpolations)
def test_the_surroundings_match_the_whole_image_resampled(seed, axes, interpolation):
    values, mask, box, old, new = random_case(np.random.default_rng(seed), axes)
    expected, inside = reference.resample(values, mask, old, new, 3 if interpolation == "cubic" else 1)
    found = resample(image_of(values, old), mask[box], box, tuple(new[::-1]), interpolation)
    if not inside.any():
        assert found is None
        return
    tight = tuple(slice(each.min(), each.max() + 1) for each in np.nonzero(inside))
    assert_array_equal(valid_of(found), inside[tight])
    assert_allclose(found.pixels, expected[tight], atol=1e-4)
    assert found.grid.spacing == tuple(new)


@given(seeds, interpolations)
def test_the_order_and_direction_of_the_axes_change_nothing(seed, interpolation):
    rng = np.random.default_rng(seed)
    values, mask, _, old, _ = random_case(rng, 3)
    values = values.round().astype(np.float32)
    order = rng.permutation(3)

    def stored(array):
        return array[::-1, :, ::-1].transpose(order)

    first = resample(image_of(values, old), mask, None, (1.0,), interpolation)
    second = resample(image_of(stored(values), np.take(old, order)), stored(mask), None, (1.0,), interpolation)
    assert (first is None) == (second is None)
    if first is not None:
        assert_array_equal(stored(first.pixels), second.pixels)
        assert_array_equal(stored(valid_of(first)), valid_of(second))
        assert_array_equal(first.pixels, first.pixels.round())


def test_two_numbers_leave_the_slices_and_three_suit_a_flat_image():
    volume = resample(image_of(np.ones((5, 8, 12)), (3, 1, 1)), None, None, (4.0, 2.0), "linear")
    assert volume.shape == (5, 4, 3) and volume.grid.spacing == (3, 2, 4)
    assert resample(image_of(np.ones((8, 12)), (1, 1)), None, None, (4.0, 2.0, 9.0), "linear").shape == (4, 3)


def test_a_spacing_stored_in_float32_gives_the_same_grid():
    stored = float(np.float32(0.1))
    assert resample(image_of(np.ones((30, 30)), (stored, stored)), None, None, (0.3,), "linear").shape == (10, 10)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_nodata_does_not_leak_into_its_neighbours(interpolation):
    values = np.full((20, 20), 7.5)
    values[5:9, 5:9] = np.nan
    values[12:, 12:] = -3e38
    found = resample(image_of(values, (1, 1), values == 7.5), None, None, (0.4,), interpolation)
    assert_allclose(found.pixels[found.valid], 7.5)
    assert found.valid.mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("channels", [RGB, Channels("bands", (1, 2, 3), ("", "", ""))])
def test_each_channel_is_resampled_like_a_grey_image(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8)
    found = resample(image_of(pixels, (1, 1), channels=channels), None, None, (0.7,), "cubic")
    grey = resample(image_of(pixels[..., 1], (1, 1)), None, None, (0.7,), "cubic").pixels
    assert grey.min() < 0
    assert_array_equal(found.pixels[..., 1], grey.clip(0, 255) if channels == RGB else grey)


def test_refusals():
    with pytest.raises(InputError, match="voxel_size"):
        resample(Image(np.ones((4, 4))), None, None, (2.0,), "linear")
    with pytest.raises(InputError, match="64,000,000,000 voxels"):
        resample(image_of(np.ones((4, 4, 4)), (1, 1, 1)), None, None, (0.001,), "linear")
    with pytest.raises(InputError, match="larger spacing"):
        resample(image_of(np.ones((4, 4, 4)), (1, 1, 1)), None, None, (1e-320,), "linear")
