import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import texturekit as tk
from reference.segmentation import vote_shares
from texturekit.image.image import as_image
from texturekit.segment import sliding
from texturekit.segment.segmentation import segment_image
from texturekit.segment.voting import Verdicts, elect
from texturekit.studies.synthetic import examples, texture


@pytest.fixture(scope="module")
def model(scene):
    """A model of whole images: windows of 32 from three quarters of the scene."""
    quarters = {1: (0, 0), 5: (0, 120), 7: (100, 0)}
    corners = [(y, x) for y in range(0, 69, 11) for x in range(0, 89, 11)]
    windows = [scene[0][top + y :, left + x :][:32, :32] for top, left in quarters.values() for y, x in corners]
    return tk.TextureClassifier(zoom=False).fit(windows, np.repeat(list(quarters), len(corners)))


@pytest.fixture
def files(cli, scene, model):
    Image.fromarray(scene[0]).save("scene.png")
    model.save("m.tkm")


def far_from_seams(truth, window):
    return ndimage.maximum_filter(truth, window + 1) == ndimage.minimum_filter(truth, window + 1)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([3, 8, 11, 18, 24]), st.sampled_from([0, 0.3]))
def test_the_vote_matches_the_naive_formula(seed, window, holes):
    rng = np.random.default_rng(seed)
    image = rng.random(rng.integers(24, 50, 2))
    image[rng.random(image.shape) < holes] = np.nan
    tops, lefts = ({*range(0, length - window, window // 2), length - window} for length in image.shape)
    corners = np.array([(top, left) for top in tops for left in lefts])
    corners = corners[[np.isfinite(image[y : y + window, x : x + window]).sum() > 5 for y, x in corners]]
    probabilities = rng.dirichlet([0.2] * 3, len(corners))
    verdicts = Verdicts(corners, probabilities, np.zeros(len(corners), bool))
    codes, confidence, _ = elect(as_image(image), (window, window), verdicts, slice(0, len(image)))
    shares = vote_shares(image, window, corners, probabilities)
    known = np.isfinite(image) & shares.any(axis=2)
    assert_array_equal(codes >= 0, known)
    assert_allclose(confidence[known], shares.max(axis=2)[known], atol=1e-4)
    assert_allclose(np.take_along_axis(shares, codes[..., None], 2)[known, 0], confidence[known], atol=1e-4)


def test_a_stride_classifies_every_window_of_its_grid(scene, model):
    image = scene[0][60:141, 80:163]
    tops, lefts = ({*range(0, length - 32, 7), length - 32} for length in image.shape)
    corners = np.array([(top, left) for top in tops for left in lefts])
    probabilities = model.predict_proba([image[y : y + 32, x : x + 32] for y, x in corners])
    expected = vote_shares(image.astype(float), 32, corners, probabilities)
    assert_allclose(model.segment(image, stride=7)[1], expected.max(axis=2), atol=1e-4)


@pytest.mark.parametrize(("window", "stride"), [(32, None), (17, None), (25, 25), (30, 11)])
def test_strips_and_threads_change_nothing(scene, model, monkeypatch, window, stride):
    image = np.ma.masked_array(scene[0][:, 90:163], np.indices((200, 73)).sum(axis=0) % 90 < 12)
    whole = model.set_params(jobs=1).segment(image, window, stride)
    monkeypatch.setattr(sliding, "_STRIP_VALUES", 1)
    in_strips = model.set_params(jobs=3).segment(image, window, stride)
    assert_array_equal(in_strips[0], whole[0])
    assert_allclose(in_strips[1], whole[1], atol=1e-5)
    assert_array_equal(in_strips.unfamiliar, whole.unfamiliar)
    assert_array_equal(whole[0] < 0, image.mask)


def test_strips_on_workers_change_nothing(scene, model, monkeypatch):
    whole = model.segment(scene[0])
    monkeypatch.setattr(sliding, "_STRIP_VALUES", 1)
    with ThreadPoolExecutor(2) as executor:
        shared = segment_image(model.model_, scene[0], executor=executor)
    assert_array_equal(shared[0], whole[0])
    assert_allclose(shared[1], whole[1], atol=1e-5)


def test_patches_of_one_and_a_half_windows_are_found_wherever_they_lie(scene, model):
    image = np.pad(scene[0][:100, :120], ((0, 300), (0, 280)), "symmetric")
    corners = [(30 + 132 * i + 4 * j, 30 + 132 * j + 8 * i) for i in range(3) for j in range(3)]
    for top, left in corners:
        image[top : top + 48, left : left + 48] = scene[0][20:68, 150:198]
    codes = model.segment(image)[0]
    assert all(codes[top + 24, left + 24] == 1 for top, left in corners)
    assert np.mean(codes == 1) == pytest.approx(9 * 48**2 / image.size, rel=0.35)


def test_an_image_of_one_window_gets_that_windows_prediction(textures):
    paths = sorted(textures.glob("*/*.png"))
    model = tk.TextureClassifier().fit(paths, [path.parent.name for path in paths])
    codes, confidence = model.segment(paths[0])
    assert_array_equal(model.classes_[codes], model.predict(paths[:1])[0])
    assert_allclose(confidence, model.predict_proba(paths[:1]).max(), rtol=1e-5)


def test_a_model_trained_on_tiles_takes_them_for_its_window(cli):
    images, labels = examples(("pores", "weave"), 3)
    tk.TextureClassifier(tile=24).fit(images, labels).save("m.tkm")
    Image.fromarray(np.hstack([images[0], images[-1]])).save("scene.png")
    assert json.loads(cli("segment", "m.tkm", "scene.png", "-o", "c.tif", "--json")[1])["window"] == [24, 24]
    assert tifffile.imread("c.tif")[10, [10, -10]].tolist() == [1, 2]


def test_the_command_writes_what_the_estimator_returns(cli, files, scene, model):
    mask = (scene[1] + 1).astype(np.uint8)
    Image.fromarray(mask).save("mask.png")
    status, out, _ = cli(
        "segment", "m.tkm", "scene.png", "-o", "c.tif", "--mask", "mask.png", "--mask-value", 1, "--json"
    )
    result = pickle.loads(pickle.dumps(model.segment(scene[0], mask=mask, mask_value=1)))
    codes, confidence = result
    assert status == 0
    assert_array_equal(codes >= 0, mask == 1)
    assert_array_equal(tifffile.imread("c.tif"), np.array([1, 5, 7, 0])[codes])
    assert_array_equal(tifffile.imread("c_confidence.tif"), np.rint(256 * confidence) / 256)
    assert_array_equal(tifffile.imread("c_unfamiliar.tif"), result.unfamiliar)
    printed = json.loads(out)
    assert_allclose(
        [entry["share"] for entry in printed["classes"]], [np.mean(codes[mask == 1] == c) for c in range(3)]
    )
    assert printed["area_unit"] is None


@pytest.fixture(scope="module")
def sheets():
    """A model of two textures in tiles of 64, and an image of unseen parts of those and then of a third."""
    rng = np.random.default_rng(0)
    sheets = [texture(name, (448, 384), rng) for name in ("grains", "fibres", "ripples")]
    tiles = [
        sheet[y : y + 64, x : x + 64] for sheet in sheets[:2] for y in range(0, 320, 64) for x in range(0, 384, 64)
    ]
    model = tk.TextureClassifier().fit(tiles, np.repeat([0, 1], 30))
    return model, np.hstack([sheet[320:, 96:288] for sheet in sheets])


def test_a_foreign_texture_is_marked_and_its_share_is_printed(cli, sheets):
    model, image = sheets
    model.save("m.tkm")
    Image.fromarray(image).save("scene.png")
    _, out, _ = cli("segment", "m.tkm", "scene.png", "-o", "c.tif")
    marks = tifffile.imread("c_unfamiliar.tif")
    assert marks[:, :368].mean() < 0.05 and marks[:, 400:].mean() > 0.95
    assert f"Unfamiliar: {100 * marks.mean():.1f} %" in out


def test_small_windows_of_a_known_texture_are_not_called_unfamiliar(sheets):
    model, image = sheets
    assert model.unfamiliar([image[:16, x : x + 16] for x in range(0, 384, 16)]).mean() > 0.9
    marks = model.segment(image, window=16).unfamiliar
    assert marks[:, :384].mean() < 0.2 and marks[:, 384:].mean() > 0.9


@pytest.mark.parametrize("name", ["c_overlay.png", "c_confidence.tif", "c_unfamiliar.tif"])
def test_only_our_own_earlier_files_are_replaced_unasked(cli, files, name):
    Image.new("L", (4, 4)).save(name)
    own = Path(name).read_bytes()
    status, _, err = cli("segment", "m.tkm", "scene.png", "-o", "c.tif")
    assert status == 2 and name in err[0] and Path(name).read_bytes() == own and not Path("c.tif").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_latin_1_class_name_works_and_a_rerun_replaces_its_files(cli):
    for image, label in zip(*examples(("pores", "weave"), 3), strict=True):
        folder = Path("data", os.fsdecode(b"gr\xe8s") if label == "pores" else label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{image.sum()}.png")
    Image.fromarray(image).save("scene.png")
    assert cli("train", "data", "-o", "m.tkm")[0] == 0
    for options in ((), ("--json",)):
        assert cli("segment", "m.tkm", "scene.png", "-o", "c.tif", *options)[0] == 0
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning), rasterio.open("c.tif") as classes:
        assert classes.tags()["LEGEND_1"] == "1: grès"


def test_the_overlay_keeps_the_scenes_colours(cli, files, scene):
    gains = np.where(np.arange(240)[:, None] < 120, (1, 0.2, 0.2), (0.2, 1, 0.2))
    Image.fromarray((scene[0][:100, :120, None].repeat(2, axis=1) * gains).astype(np.uint8)).save("scene.png")
    assert cli("segment", "m.tkm", "scene.png", "-o", "c.tif")[0] == 0
    red, green, blue = np.moveaxis(np.asarray(Image.open("c_overlay.png").convert("RGB"), int), 2, 0)
    assert np.mean(red > np.maximum(green, blue) + 30) > 0.12 and np.mean(green > np.maximum(red, blue) + 30) > 0.12


def test_a_mask_that_leaves_nothing_is_an_error_and_leaves_no_files(cli, files):
    Image.fromarray(np.pad(np.ones((3, 3), bool), ((0, 197), (0, 237)))).save("mask.png")
    status, _, err = cli("segment", "m.tkm", "scene.png", "-o", "c.tif", "--mask", "mask.png")
    assert status == 2 and "no window" in err[0] and not list(Path().glob("c*"))


def test_a_mosaic_of_unseen_kth_tips_images(data):
    rng = np.random.default_rng(0)
    paths = rng.permutation(sorted((data / "kth_tips").glob("*/*.png")))
    model = tk.TextureClassifier().fit(paths[:405], [path.parent.name for path in paths[:405]])
    unseen = [path for path in paths[405:] if tk.read_image(path).shape == (200, 200)][:36]
    mosaic = np.block([list(map(tk.read_image, unseen[i : i + 6])) for i in range(0, 36, 6)])
    square = np.kron(np.arange(36).reshape(6, 6), np.ones((200, 200), int))
    result = model.segment(mosaic)
    right = model.classes_[result[0]] == np.array([path.parent.name for path in unseen])[square]
    assert right[far_from_seams(square, 128)].mean() >= 0.95
    assert right.mean() >= 0.88
    assert result.unfamiliar.mean() < 0.1


def test_a_model_of_foil_and_sandpaper_does_not_know_corduroy(data):
    paths = [path for name in ("aluminium_foil", "sandpaper") for path in sorted((data / "kth_tips" / name).glob("*"))]
    model = tk.TextureClassifier().fit(paths[::2], [path.parent.name for path in paths[::2]])
    fabric = sorted((data / "kth_tips" / "corduroy").glob("*"))
    assert np.mean([model.segment(path).unfamiliar.mean() for path in fabric[::8]]) > 0.8
    assert np.mean([model.segment(path).unfamiliar.mean() for path in paths[1::16]]) < 0.15
