"""An array with a last axis of 1, as cameras and neural networks give it, is grey."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal, assert_equal

import texturekit as tk
from texturekit.io.images.reading import Reading
from texturekit.io.labels.masks import load_mask
from texturekit.io.labels.regions import load_regions
from texturekit.io.rasters import load_image

RNG = np.random.default_rng(0)
FRAME = RNG.integers(0, 256, (64, 80), np.uint8)
VOLUME = RNG.integers(0, 256, (6, 12, 14), np.uint8)


@pytest.mark.parametrize("pixels", [FRAME, VOLUME], ids=["frame", "volume"])
def test_arrays_files_and_masks(tmp_path, pixels):
    reading = Reading(volume=pixels.ndim == 3)
    inside = pixels > 40
    np.save(tmp_path / "a.npy", pixels[..., None])
    tifffile.imwrite(tmp_path / "a.tif", pixels[..., None])
    for item in (pixels[..., None], pixels[..., None].tolist(), tmp_path / "a.npy", tmp_path / "a.tif"):
        assert_array_equal(load_image(item, reading).pixels, pixels, strict=False)
    assert_array_equal(tk.read_image(tmp_path / "a.npy"), pixels, strict=True)
    image = load_image(np.ma.masked_array(pixels, ~inside)[..., None], reading)
    assert_array_equal(image.valid, inside, strict=True)
    np.save(tmp_path / "mask.npy", inside[..., None])
    for mask in (inside[..., None], tmp_path / "mask.npy"):
        assert_array_equal(load_mask(mask, image), inside, strict=True)
    assert load_regions(pixels[..., None] // 100, image).numbers.tolist() == [1, 2]


@pytest.mark.parametrize("pixels", [FRAME, VOLUME], ids=["frame", "volume"])
def test_haralick(pixels):
    volume = pixels.ndim == 3
    found = tk.haralick(pixels[..., None], mask=pixels[..., None] > 40, volume=volume)
    assert_equal(found, tk.haralick(pixels, mask=pixels > 40, volume=volume))


def test_texture_map():
    found = tk.texture_map(FRAME[..., None], features="contrast", mask=FRAME[..., None] > 40)
    assert_equal(found, tk.texture_map(FRAME, features="contrast", mask=FRAME > 40))


def test_painting_and_segmenting():
    scene = FRAME.copy()
    scene[:, 40:] = np.sort(scene[:, 40:], axis=0)
    labels = np.zeros_like(scene)
    labels[8:56, 12], labels[8:56, 68] = 1, 2
    expected = tk.TextureClassifier().fit_painted(scene, labels, window=16).segment(scene)
    model = tk.TextureClassifier().fit_painted(scene[..., None], labels[..., None], window=16)
    assert_equal(tuple(model.segment(scene[..., None])), tuple(expected))


def test_defects():
    frames = list(np.random.default_rng(1).integers(0, 256, (6, 64, 64), np.uint8))
    expected = tk.DefectDetector().fit(frames[:5]).score_samples(frames[5:])
    with_axis = [frame[..., None] for frame in frames]
    assert_array_equal(tk.DefectDetector().fit(with_axis[:5]).score_samples(with_axis[5:]), expected)
