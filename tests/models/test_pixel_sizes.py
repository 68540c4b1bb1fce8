"""A model remembers the magnification of its training images."""

import cv2
import numpy as np
import pytest
import tifffile

import texturekit as tk

LABELS = ["fine", "coarse"] * 2


def micrograph(path, size, blur=1, unit="um"):
    noise = np.random.default_rng(list(path.name.encode())).normal(size=(64, 64))
    pixels = cv2.GaussianBlur(noise, (0, 0), blur).astype(np.float32)
    tifffile.imwrite(path, pixels, imagej=True, resolution=(1 / size, 1 / size), metadata={"unit": unit})
    return path


def trained(folder, sizes=(0.5, 0.5, 0.5, 0.5), unit="um", **options):
    paths = [micrograph(folder / f"{n}.tif", size, 1 + 3 * (n % 2), unit) for n, size in enumerate(sizes)]
    tk.TextureClassifier("glcm", **options).fit(paths, LABELS).save(folder / "model.tkm")
    return tk.load_model(folder / "model.tkm")


@pytest.mark.parametrize("options", [{}, {"tile": 32}])
@pytest.mark.parametrize(("size", "unit"), [(0.25, "um"), (1000, "nm"), (0.002, "mm")])
def test_another_magnification_is_refused(tmp_path, options, size, unit):
    model = trained(tmp_path, **options)
    other = micrograph(tmp_path / "other.tif", size, unit=unit)
    for apply in (lambda: model.predict([other]), lambda: model.segment(other, window=32)):
        with pytest.raises(tk.InputError, match=r"learnt from pixels of 0\.5 µm; train with --spacing"):
            apply()


def test_another_scanner_and_images_with_no_size_are_taken(tmp_path, caplog):
    model = trained(tmp_path, (0.5, 0.5, 0.46, 0.46))
    assert "--spacing" not in caplog.text
    similar = micrograph(tmp_path / "similar.tif", 0.42)
    photograph = micrograph(tmp_path / "photograph.tif", 1 / 300, unit="inch")
    assert model.predict([similar, photograph, tk.read_image(similar)]).tolist() == ["fine"] * 3


def test_a_model_that_knows_no_size_takes_any(tmp_path):
    model = trained(tmp_path, unit="pixel")
    assert model.predict([micrograph(tmp_path / "other.tif", 7)]) == ["fine"]


def test_a_model_with_spacing_takes_any_magnification(tmp_path, caplog):
    model = trained(tmp_path, (0.5, 0.5, 0.3, 0.3), spacing=0.5)
    assert "--spacing" not in caplog.text
    assert model.predict([micrograph(tmp_path / "other.tif", 0.19, blur=2)]) == ["fine"]


def test_training_on_mixed_magnifications_gets_one_notice(tmp_path, caplog):
    model = trained(tmp_path, (0.25, 0.25, 1, 1))
    assert caplog.text.count("range from 0.25 to 1 µm") == 1
    assert "--spacing" in caplog.text
    assert model.predict([micrograph(tmp_path / "between.tif", 0.5)]) == ["fine"]
