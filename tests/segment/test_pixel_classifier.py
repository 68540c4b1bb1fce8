from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import texturekit as tk
from reference import pixels as reference
from texturekit.features.pixels.planes import depth_planes, depth_sigmas
from texturekit.features.pixels.pyramid import pyramid_maps, values_at
from texturekit.image.grid import Grid, whole_box
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import open_raster
from texturekit.learn.base import Training
from texturekit.learn.network import Network, Schedule
from texturekit.learn.novelty import Novelty
from texturekit.segment import pixels
from texturekit.segment.pixels import Design, classify_tiles, novelty_columns, smoothed

SIDES = st.integers(1, 45)
SEEDS = st.integers(0, 2**16)


@given(SIDES, SIDES, st.integers(0, 4), SEEDS)
def test_maps_equal_the_reference(height, width, level, seed):
    plane = np.random.default_rng(seed).normal(size=(height, width)).astype(np.float32)
    found = list(pyramid_maps([plane], [], range(level, level + 1)))
    for kind, expected in reference.level_maps(plane.astype(float), level).items():
        own = [each.values for each in found if each.kind == kind]
        if kind == "shape":
            own = [np.copysign(each**2, each) for each in own]
        np.testing.assert_allclose(own, expected, atol=2e-3)


def test_a_level_has_the_same_maps_whichever_others_are_computed():
    plane, minor = np.random.default_rng(0).normal(size=(2, 70, 50)).astype(np.float32)
    together = list(pyramid_maps([plane], [minor], range(7)))
    for level in range(7):
        alone = [each.values for each in pyramid_maps([plane], [minor], range(level, level + 1))]
        np.testing.assert_array_equal(alone, [each.values for each in together if each.level == level])


def test_filters_across_slices_follow_the_voxel_size():
    assert depth_sigmas(Grid(spacing=(2.0, 2.0, 2.0))) == (1, 2.5)
    assert max(depth_sigmas(Grid(spacing=(50.0, 9.0, 9.0)))) < 1
    volume = np.random.default_rng(0).normal(size=(15, 4, 5)).astype(np.float32)
    smooth, slope, _ = depth_planes(list(volume), 7, [2.0])
    np.testing.assert_allclose(smooth, ndimage.gaussian_filter1d(volume, 2, 0, truncate=2.5)[7], atol=1e-5)
    np.testing.assert_allclose(slope, abs(2 * ndimage.gaussian_filter1d(volume, 2, 0, 1, truncate=2.5)[7]), atol=1e-5)


def test_the_network_learns_what_no_line_separates():
    X = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32) * 50 + 900
    y = ((X[:, 0] > 900) ^ (X[:, 1] > 900)).astype(int)
    X[:, 2] = y
    options = {"gains": np.array([1.0, 1, 0]), "noise": np.zeros(3), "shares": np.ones(1000)}
    network = Network.fit(X[:1000], y[:1000], 2, schedule=Schedule(400, 0.02, 0), seed=0, **options)
    assert not network.inner[:, 2].any()
    assert (network.probabilities(X[1000:]).argmax(axis=1) == y[1000:]).mean() > 0.97


@pytest.fixture(scope="module")
def trained(scene):
    return tk.TextureClassifier().fit_painted(scene[0], scene[2]).model_.classifier


def with_random_network(classifier, design, **changes):
    maker = replace(classifier.maker, **changes)
    rng = np.random.default_rng(0)
    shapes = [(8, len(maker.kinds(design.levels))), (8,), (3, 8), (3,)]
    network = Network(*(rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes))
    width = len(novelty_columns(maker, design, design.levels))
    rows = rng.normal(size=(60, width))
    novelty = Novelty.fit(Training(rows, np.arange(60) % 3, np.arange(60), 3, None))
    novelty = classifier.novelty if width == classifier.novelty.landmarks.shape[1] else novelty
    return replace(classifier, maker=maker, design=design, network=network, novelty=novelty)


def answers(classifier, image, box=(), executor=None):
    raster = open_raster(image, Reading(volume=image.ndim == 3), volumes=True)
    found = np.full((3, *image.shape), -2.0)
    for tile in classify_tiles(classifier, raster, box, executor):
        found[:, *tile.core] = tile[1:]
    return found


DESIGNS = [Design(0), Design(1), Design(4), Design(5), Design(2, regions=True), Design(3, regions=True)]


@given(SIDES, SIDES, st.sampled_from(DESIGNS), SEEDS)
def test_sums_on_the_pyramid_equal_the_network_on_each_pixel(trained, height, width, design, seed):
    image = np.random.default_rng(seed).integers(256, size=(height, width), dtype=np.uint8)
    classifier = with_random_network(trained, design)
    maker = classifier.maker
    raster = open_raster(image, Reading())
    scene = maker.scene(raster)
    tile = maker.tile(whole_box(image.shape), image.shape, scene, design.levels)
    (maps,) = maker.maps(raster.read(), tile, scene, design.levels)
    if design.regions:
        coarse = classifier.network.probabilities(
            np.moveaxis(maps[design.level], 0, -1).reshape(-1, len(maps[design.level]))
        )
        logs = np.log(smoothed(coarse.T.reshape(3, *maps[design.level].shape[1:])) + 1e-9)
        expected = np.exp([reference.at_every_pixel(each, design.level, image.shape).ravel() for each in logs]).T
        expected /= expected.sum(axis=1, keepdims=True)
    else:
        rows = [reference.at_every_pixel(each, level, image.shape).ravel() for level in maps for each in maps[level]]
        np.testing.assert_allclose(values_at(maps, *np.indices(image.shape).reshape(2, -1)).T, rows, atol=1e-4)
        expected = classifier.network.probabilities(np.transpose(rows))
    codes, confidence, _ = answers(classifier, image).reshape(3, -1)
    np.testing.assert_allclose(confidence, expected.max(axis=1), atol=1e-4)
    np.testing.assert_allclose(expected[np.arange(len(codes)), codes.astype(int)], confidence, atol=1e-4)


@pytest.mark.parametrize("design", DESIGNS)
def test_tiles_and_boxes_leave_no_seams(trained, scene, monkeypatch, design):
    image = np.tile(scene[0], (3, 3))[:571, :613]
    image[100:300, 150:420] = np.random.default_rng(0).integers(256, size=(200, 270))
    classifier = with_random_network(trained, design)
    whole = answers(classifier, image)
    assert design.level < 3 or 0 < whole[2].mean() < 1
    monkeypatch.setattr(pixels, "_TILE_SIDE", 150)
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_allclose(answers(classifier, image, executor=executor)[1:], whole[1:], atol=1e-4)
    box = np.s_[133:301, 255:613]
    np.testing.assert_allclose(answers(classifier, image, box)[1:, *box], whole[1:, *box], atol=1e-4)


def test_slabs_of_a_volume_leave_no_seams(trained, monkeypatch):
    volume = np.random.default_rng(0).integers(256, size=(30, 20, 25), dtype=np.uint8)
    classifier = with_random_network(trained, Design(2), is_volume=True)
    whole = answers(classifier, volume)
    monkeypatch.setattr(pixels, "_MOST_SLICES", 4)
    np.testing.assert_allclose(answers(classifier, volume)[1], whole[1], atol=1e-4)
    np.testing.assert_allclose(answers(classifier, volume, np.s_[:1,])[1, 0], whole[1, 0], atol=1e-4)


class FakeBackbone:
    """Each token depends on its whole window, and on its place in it, as a transformer's does."""

    patch_side, width, depth = 14, 4, 12

    class weights:
        fingerprint = "fake"

    def token_grids(self, image, layers):
        means = image.reshape(len(image) // 14, 14, -1, 14).mean(axis=(1, 3))
        return dict.fromkeys(layers, np.dstack([means, means * image.mean(), *np.indices(means.shape) / 30]))


@pytest.mark.parametrize(("shape", "design"), list(product([(700, 495), (30, 950)], DESIGNS[2::3])))
def test_tokens_leave_no_seams(trained, monkeypatch, shape, design):
    monkeypatch.setattr("texturekit.features.pixels.maps.load_backbone", lambda _: FakeBackbone())
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    classifier = with_random_network(
        trained, design, weights="fake", token_axes=np.tile(np.eye(4, dtype="f"), (3, 1, 1))
    )
    whole = answers(classifier, image)
    monkeypatch.setattr(pixels, "_TILE_SIDE", 224)
    np.testing.assert_allclose(answers(classifier, image)[1], whole[1], atol=1e-4)
    box = np.s_[10:25, 433:440]
    np.testing.assert_allclose(answers(classifier, image, box)[1, *box], whole[1, *box], atol=1e-4)


def phases(seed, shift=0.0):
    """A tenth of small dark pores, its truth, and strokes that keep a pixel from the borders."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(160, 160)), 2.5)
    truth = 1 + (field > np.quantile(field, 0.9))
    inside = ndimage.minimum_filter(truth, 3) == ndimage.maximum_filter(truth, 3)
    strokes = truth * inside * (np.arange(160) % 12 == 0)
    return (200 - 60 * truth + rng.normal(0, 8, truth.shape) + shift).astype(np.float32), truth, strokes


def test_fine_structure_gets_a_narrow_window_and_the_true_share():
    images, _, strokes = zip(*map(phases, range(3)), strict=True)
    model = tk.TextureClassifier().fit_painted(list(images), list(strokes))
    assert model.model_.classifier.choices()["window"] == 8
    assert model.segment(phases(3)[0])[0].mean() == pytest.approx(0.1, abs=0.01)


def test_a_known_phase_alone_is_familiar_and_a_brighter_image_is_not():
    image, _, strokes = phases(0)
    model = tk.TextureClassifier().fit_painted(image, strokes)
    matrix = np.random.default_rng(1).normal(140, 8, image.shape)
    assert not model.segment(matrix).unfamiliar.any()
    assert model.segment(phases(1, shift=30)[0]).unfamiliar.mean() > 0.9


def test_an_undeclared_fill_value_is_named():
    image, _, strokes = phases(0)
    image[:8, :8] = -3.4e38
    with pytest.raises(tk.InputError, match=r"holds -3\.4e\+38, which looks like a mark for no data"):
        tk.TextureClassifier().fit_painted(image, strokes)


def test_images_that_differ_in_brightness_are_standardised():
    images, _, strokes = zip(*map(phases, range(3), (-70, 0, 70)), strict=True)
    model = tk.TextureClassifier().fit_painted(list(images), list(strokes))
    assert not model.model_.classifier.choices()["absolute_intensity"]
    assert model.segment(phases(3, shift=300)[0])[0].mean() == pytest.approx(0.1, abs=0.01)


def test_classes_that_differ_only_in_direction_are_told_apart():
    noise = np.random.default_rng(0).normal(size=(200, 300))
    truth = (np.indices(noise.shape)[1] >= 150).astype(int)
    image = np.choose(truth, [ndimage.gaussian_filter(noise, sigma) for sigma in ((0.7, 3), (3, 0.7))])
    strokes = np.zeros(truth.shape, int)
    strokes[30::60, 20:120] = 1
    strokes[30::60, 180:280] = 2
    model = tk.TextureClassifier().fit_painted(image, strokes)
    assert (model.segment(image)[0] == truth).mean() > 0.96


@pytest.mark.parametrize(
    ("name", "features", "least"),
    [
        ("steel", None, 0.6),
        ("superalloy", None, 0.8),
        ("glands", None, 0.55),
        ("sandstone", None, 0.85),
        ("glands", "deep", 0.66),
    ],
)
def test_real_sets(data, name, features, least):
    folder = data / "painted" / name
    model = tk.TextureClassifier(features).fit_painted(folder / "train/images", folder / "train/painted")
    paths = sorted((folder / "test/images").iterdir())
    found = np.concatenate([model.classes_[model.segment(path)[0]].ravel() for path in paths])
    truth = np.concatenate([tk.read_image(folder / "test/truth" / path.name).ravel() for path in paths])
    ious = [((found == c) & (truth == c)).sum() / ((found == c) | (truth == c)).sum() for c in model.classes_]
    assert np.mean(ious) > least
