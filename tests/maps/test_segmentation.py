import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from scipy.interpolate import interpn

import texturekit as tk
from texturekit.maps import segmentation
from texturekit.studies.synthetic import texture


@pytest.fixture(scope="module")
def scene():
    rng = np.random.default_rng(0)
    truth = np.kron([[0, 1], [2, 0]], np.ones((100, 120), int))
    image = np.choose(truth, [texture(name, truth.shape, rng) for name in ("weave", "pores", "fibres")])
    painted = np.zeros(truth.shape, np.uint8)
    painted[50, 20:100], painted[20:80, 180], painted[150, 20:100] = 1, 5, 7
    return image, truth, painted


def far_from_seams(truth, window):
    return ndimage.maximum_filter(truth, window + 1) == ndimage.minimum_filter(truth, window + 1)


@pytest.mark.parametrize("form", ["numbers", "palette", "colours on white"])
def test_painted_strokes_train_a_model_that_segments(cli, scene, form):
    image, truth, painted = scene
    alpha = np.full_like(image, 255)
    alpha[:10] = 0
    Image.fromarray(np.dstack([image, alpha])).save("scene.png")
    marks = Image.fromarray(painted)
    if form != "numbers":
        marks.putpalette([255, 255, 255, *(c for i in range(1, 8) for c in (30 * i, 0, 0))])
    (marks.convert("RGB") if form == "colours on white" else marks).save("painted.png")
    assert cli("train", "scene.png", "--labels", "painted.png", "-o", "m.tkm")[0] == 0
    status, out, _ = cli("segment", "m.tkm", "scene.png", "-o", "c.tif", "--json")
    classes, confidence = tifffile.imread("c.tif"), tifffile.imread("c_confidence.tif")
    values = np.array([1, 2, 3] if form == "colours on white" else [1, 5, 7])
    assert status == 0 and Path("c_overlay.png").exists()
    assert not classes[:10].any() and np.isnan(confidence[:10]).all()
    assert confidence[10:].min() >= 1 / 3 and confidence[10:].max() <= 1
    assert np.mean((classes == values[truth])[10:][far_from_seams(truth, 32)[10:]]) > 0.95
    assert_allclose([c["share"] for c in json.loads(out)["classes"]], [np.mean(classes[10:] == v) for v in values])


@pytest.mark.parametrize(("window", "stride", "band_windows"), [(24, 7, 1), (25, 25, 1), (32, 4, 150), (16, 5, 4096)])
def test_segmentation_equals_a_naive_vote_whatever_the_bands(scene, monkeypatch, window, stride, band_windows):
    image, _, painted = scene
    model, image = tk.TextureClassifier().fit_painted(image, painted, window=window), image[50:151, 70:173]
    tops, lefts = (np.array(sorted({*range(0, n - window, stride), n - window})) for n in image.shape)
    chances = model.predict_proba([image[y : y + window, x : x + window] for y in tops for x in lefts])
    votes = (chances / (1.001 - chances.max(axis=1, keepdims=True))).reshape(len(tops), len(lefts), -1)
    gaps = [abs(starts[:, None] - starts) / window for starts in (tops, lefts)]
    grid = np.einsum("ay,bx,yxc->abc", *((1 - gap / 0.6) * (gap <= 0.5) for gap in gaps), votes)
    corners = np.clip(np.moveaxis(np.indices(image.shape), 0, -1) - (window - 1) / 2, 0, (tops[-1], lefts[-1]))
    shares = interpn((tops, lefts), grid / grid.sum(axis=2, keepdims=True), corners)
    monkeypatch.setattr(segmentation, "_BAND_WINDOWS", band_windows)
    codes, confidence = model.segment(image, stride=stride)
    assert model.classes_.tolist() == [1, 5, 7]
    assert_allclose(confidence, shares.max(axis=2), atol=1e-3)
    assert_allclose(np.take_along_axis(shares, codes[..., None], 2)[..., 0], confidence, atol=1e-3)


def test_an_image_of_one_window_gets_that_windows_prediction(textures):
    paths = sorted(textures.glob("*/*.png"))
    model = tk.TextureClassifier().fit(paths, [path.parent.name for path in paths])
    codes, confidence = model.segment(paths[0])
    assert_array_equal(model.classes_[codes], model.predict(paths[:1])[0])
    assert_allclose(confidence, model.predict_proba(paths[:1]).max(), rtol=1e-6)


def test_a_mosaic_of_unseen_kth_tips_images(data):
    rng = np.random.default_rng(0)
    paths = rng.permutation(sorted((data / "kth_tips").glob("*/*.png")))
    model = tk.TextureClassifier().fit(paths[:405], [path.parent.name for path in paths[:405]])
    unseen = [path for path in paths[405:] if tk.read_image(path).shape == (200, 200)][:36]
    mosaic = np.block([list(map(tk.read_image, unseen[i : i + 6])) for i in range(0, 36, 6)])
    square = np.kron(np.arange(36).reshape(6, 6), np.ones((200, 200), int))
    right = model.classes_[model.segment(mosaic)[0]] == np.array([path.parent.name for path in unseen])[square]
    assert right[far_from_seams(square, model.model_.window_for(mosaic.shape)[0])].mean() >= 0.9
    assert right.mean() >= 0.85
