import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.feature import canny

from texturekit.image.image import as_image
from texturekit.image.views import canny_view, gaussian_view, mean_view
from texturekit.studies.synthetic import texture

IMAGE = texture("veins", (80, 90), np.random.default_rng(0))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, float])
def test_smooth_views_match_scipy(dtype):
    picture, exact = as_image(IMAGE.astype(dtype)), IMAGE.astype(float)
    assert_allclose(mean_view(picture).pixels, ndimage.uniform_filter(exact, 5, mode="nearest"))
    assert_allclose(gaussian_view(picture).pixels, ndimage.gaussian_filter(exact, 2**0.5, mode="nearest", radius=5))


def test_a_masked_mean_averages_the_valid_pixels():
    valid = np.random.default_rng(1).random(IMAGE.shape) < 0.8
    expected = ndimage.generic_filter(np.where(valid, IMAGE, np.nan), np.nanmean, 5, mode="nearest")
    assert_allclose(mean_view(as_image(IMAGE, valid)).pixels[valid], expected[valid])


def test_a_step_edge_is_the_same_in_every_number_type():
    step = np.indices((40, 40))[1] >= 20
    forms = [step * np.uint8(200), step * np.uint16(3000) + np.uint16(7), step * 0.3, step]
    edges = [canny_view(as_image(form)).pixels for form in forms]
    assert (edges[0].sum(axis=1) == 1).all() and edges[0][:, 19:21].sum() == 40
    for other in edges:
        assert_array_equal(other, edges[0])


def test_a_flat_image_has_no_edges_even_beside_a_hole():
    valid = np.random.default_rng(1).random((30, 30)) < 0.8
    assert not canny_view(as_image(np.full((30, 30), 0.7), valid)).pixels.any()


def test_edges_lie_where_scikit_image_finds_them():
    smooth = ndimage.gaussian_filter(IMAGE.astype(float), 2**0.5, mode="nearest")
    high = np.percentile(np.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1)), 70)
    theirs = canny(IMAGE.astype(float), 2**0.5, 0.4 * high, high, mode="nearest")[2:-2, 2:-2]
    ours = canny_view(as_image(IMAGE)).pixels[2:-2, 2:-2]
    assert (ours & theirs).sum() > 0.85 * max(ours.sum(), theirs.sum())
