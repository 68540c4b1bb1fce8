"""The `deep` set, on images of every kind."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import texturekit as tk
from texturekit.features.deep import measure
from texturekit.image.image import as_image
from texturekit.studies.synthetic import examples, texture


def sample(name="pores", shape=(48, 48), seed=0):
    return texture(name, shape, np.random.default_rng(seed))


def views_of(image):
    return measure.views_of(image, patches=256)


def deep(images, **options):
    return tk.extract(images, "deep", **options).to_numpy()


def test_neither_the_jobs_nor_the_other_images_change_a_row():
    images = [sample(), sample("weave", (30, 70)), np.dstack([sample(seed=seed) for seed in range(3)])]
    together = deep(images, jobs=1)
    np.testing.assert_array_equal(deep(images, jobs=3), together)
    np.testing.assert_array_equal(deep(images[1:2]), together[1:2])


@pytest.mark.parametrize("gain", [np.uint16(257), np.uint16(16), np.float32(1 / 255), 1e-30, 1e30])
def test_gain_and_bit_depth_change_nothing(gain):
    [view], [expected] = views_of(as_image(sample() * gain)), views_of(as_image(sample()))
    np.testing.assert_allclose(view.pixels, expected.pixels, atol=1e-5)


@pytest.mark.parametrize("offset", [-1000.0, 30_000.0, 1e12])
def test_a_texture_far_from_zero_or_beside_a_hot_pixel_is_still_seen(offset):
    pixels = sample(shape=(64, 64)) + offset
    pixels[5, 5] += 1e6
    [view] = views_of(as_image(pixels))
    assert np.ptp(np.quantile(view.pixels, [0.02, 0.98])) > 0.05


@given(st.integers(4, 700), st.integers(4, 700))
def test_a_view_keeps_the_aspect_within_the_budget(height, width):
    whole = views_of(as_image(np.zeros((height, width), np.uint8)))[0]
    rows, columns = np.divide(whole.pixels.shape, 14)
    assert rows * columns == len(whole.coverage) <= 256
    tolerance = 1.2 if max(height, width) < 2 * min(height, width) else 1.8
    assert 1 / tolerance < rows / columns / (height / width) < tolerance


@pytest.mark.parametrize("shape", [(1200, 1500), (40, 30_000)])
def test_a_large_image_keeps_its_finest_texture(shape):
    lines = np.resize(np.uint8([50, 150]), shape)
    views = views_of(as_image(lines))
    assert views[0].pixels.std() < 0.05
    assert sum(view.weight for view in views if view.pixels.std() > 0.15) >= views[0].weight


@pytest.mark.parametrize("side", [48, 700])
def test_pixels_outside_the_mask_change_nothing(side):
    image = sample(shape=(side, side)).astype(np.float32)
    rows, columns = np.indices(image.shape) - side // 2
    ring = abs(np.hypot(rows, columns) - 0.35 * side) < 0.1 * side
    first, second = (views_of(as_image(np.where(ring, image, other), ring)) for other in (np.nan, 1e30))
    for view, expected in zip(first, second, strict=True):
        np.testing.assert_array_equal(view.pixels, expected.pixels)
    assert first[0].coverage.mean() == pytest.approx(ring.mean(), abs=0.01)


def test_awkward_images_give_finite_rows():
    speck = np.zeros((40, 40), np.uint8)
    speck[3, 3] = 255
    corners = np.full((600, 600), np.nan)
    corners[0, 0] = corners[-1, -1] = 1
    far_ends = np.full((4, 3000), np.nan)
    far_ends[0, 0] = far_ends[-1, -1] = 1
    images = [np.zeros((4, 4)), np.full((20, 20), -7.0), sample() > 128, speck, corners, far_ends]
    assert np.isfinite(deep(images)).all()


def test_each_band_and_region_is_measured_as_an_image_of_its_own():
    first, second = sample(), sample("weave")
    alone = deep([first, second])
    np.testing.assert_array_equal(deep([np.stack([first, second])], channel_axis=0), alone.reshape(1, -1))
    regions = np.repeat([[1, 2]], 48, axis=1).repeat(48, axis=0)
    np.testing.assert_array_equal(deep([np.hstack([first, second])], regions=[regions]), alone)


def test_it_learns_textures_from_two_examples_each():
    images, labels = examples(("pores", "weave"), 8)
    labels = np.array(labels)
    train = np.concatenate([np.flatnonzero(labels == name)[:2] for name in set(labels)])
    test = np.setdiff1d(np.arange(16), train)
    model = tk.TextureClassifier(features="deep").fit([images[i] for i in train], labels[train])
    assert model.score([images[i] for i in test], labels[test]) == 1
