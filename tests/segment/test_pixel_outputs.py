"""What segment makes of a painted model, in flat images and volumes."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import texturekit as tk
from texturekit.segment import writing
from texturekit.segment.segmentation import segment_image


def porous(shape, seed=0):
    """Dark pores in a bright solid, each pixel's class, and a few of those classes painted as 3 and 8."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    is_solid = field > np.quantile(field, 0.25)
    image = rng.normal(np.where(is_solid, 170, 60), 8).astype(np.uint8)
    painted = np.zeros(shape, np.uint8)
    painted[..., 8:64:12, :] = np.where(is_solid, 8, 3)[..., 8:64:12, :]
    return image, is_solid, painted


@pytest.fixture(scope="module")
def flat_model():
    image, _, painted = porous((96, 96))
    return tk.TextureClassifier().fit_painted(image, painted)


@pytest.fixture(scope="module")
def volume_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    image, _, painted = porous((20, 48, 48))
    for name, values in (("rock.tif", image), ("painted.tif", painted)):
        tifffile.imwrite(folder / name, values, imagej=True, metadata={"axes": "ZYX"})
    return tk.TextureClassifier().fit_painted(folder / "rock.tif", folder / "painted.tif")


def test_an_image_of_several_tiles_is_written_as_the_estimator_returns_it(cli, flat_model, monkeypatch):
    image, is_solid, _ = porous((1300, 1250), seed=1)
    Image.fromarray(image).save("a.png")
    flat_model.save("m.tkm")
    monkeypatch.setattr(writing, "STRIP_PIXELS", 1250 * 301)
    status, _, err = cli("segment", "m.tkm", "a.png", "-o", "c.tif")
    with ThreadPoolExecutor(2) as executor:
        result = segment_image(flat_model.model_, image, executor=executor)
    codes, confidence = result
    assert (status, err) == (0, []) and codes.dtype == np.int32
    assert np.mean(codes == is_solid) > 0.97
    assert_array_equal(tifffile.imread("c.tif"), np.array([3, 8])[codes])
    assert_allclose(tifffile.imread("c_confidence.tif"), confidence, atol=1 / 512)
    assert_array_equal(tifffile.imread("c_unfamiliar.tif"), result.unfamiliar)
    red, _, blue = np.moveaxis(np.asarray(Image.open("c_overlay.png"))[:, :625], 2, 0)
    assert np.mean((red > blue) == is_solid[::2, ::2]) > 0.9  # the second class is orange


def test_a_window_and_a_stride_get_one_notice_and_change_nothing(cli, flat_model):
    flat_model.save("m.tkm")
    os.mkdir("in")
    for seed in (1, 2):
        Image.fromarray(porous((64, 64), seed)[0]).save(f"in/{seed}.png")
    assert cli("segment", "m.tkm", "in", "-o", "plain")[2] == []
    status, _, err = cli("segment", "m.tkm", "in", "-o", "asked", "--window", 16, "--stride", 4)
    assert (status, len(err)) == (0, 1) and "not used" in err[0]
    assert Path("asked/2.tif").read_bytes() == Path("plain/2.tif").read_bytes()


def test_a_stack_gives_volumes_and_cubic_micrometres(cli, volume_model):
    image, is_solid, _ = porous((37, 40, 52), seed=1)
    sizes = {"axes": "ZYX", "unit": "um", "spacing": 0.5}
    tifffile.imwrite("a.tif", image, imagej=True, resolution=(2, 2), metadata=sizes)
    volume_model.save("m.tkm")
    status, out, _ = cli("segment", "m.tkm", "a.tif", "-o", "c.tif", "--table", "t.csv")
    classes = tifffile.imread("c.tif")
    assert status == 0 and "Volume, µm³" in out
    assert np.mean((classes == 8) == is_solid) > 0.95
    assert_array_equal(classes, np.array([3, 8])[volume_model.segment("a.tif")[0]])
    assert tifffile.imread("c_confidence.tif").shape == tifffile.imread("c_unfamiliar.tif").shape == image.shape
    assert pd.read_csv("t.csv")["area"].tolist() == [np.sum(classes == value) / 8 for value in (3, 8)]
    red, _, blue = np.moveaxis(np.asarray(Image.open("c_overlay.png"))[4:320:8, 4:416:8], 2, 0)
    assert np.mean((red > blue) == (classes[18] == 8)) > 0.9


def test_folders_of_numbered_slices_are_volumes(cli, volume_model):
    for seed, name in enumerate(("core_a", "core_b")):
        os.makedirs(f"in/{name}")
        for number, pixels in enumerate(porous((12, 40, 40), seed)[0]):
            Image.fromarray(pixels).save(f"in/{name}/slice_{number}.png")
    volume_model.save("m.tkm")
    for _ in range(2):
        status, out, _ = cli("segment", "m.tkm", "in", "-o", "in/out", "--voxel-size", 2, "--json")
        images = json.loads(out)["images"]
        assert status == 0 and [Path(image["output"]).name for image in images] == ["core_a.tif", "core_b.tif"]
    assert sum(entry["area"] for entry in images[0]["classes"]) == 12 * 40 * 40 * 8


def test_a_scan_gives_scans_in_its_place_and_cubic_millimetres(cli, volume_model):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[0, 2, 0, 5], [-2, 0, 0, 7], [0, 0, 2, -3], [0, 0, 0, 1.0]])
    image, is_solid, _ = porous((16, 40, 44), seed=2)
    nibabel.save(nibabel.Nifti1Image(image.T, affine), "scan.nii.gz")
    volume_model.save("m.tkm")
    for _ in range(2):
        status, out, _ = cli("segment", "m.tkm", "scan.nii.gz", "-o", "c.nii.gz", "--json")
        assert status == 0 and json.loads(out)["area_unit"] == "mm³"
    assert_allclose(nibabel.load("c_confidence.nii.gz").affine, affine)
    assert np.mean((nibabel.load("c.nii.gz").get_fdata().T == 8) == is_solid) > 0.95


def test_polygons_of_a_volume_are_refused_before_any_work(cli, volume_model):
    volume_model.save("m.tkm")
    tifffile.imwrite("a.tif", porous((8, 32, 32))[0])
    status, _, err = cli("segment", "m.tkm", "a.tif", "-o", "out", "--polygons")
    assert status == 2 and "--polygons outlines flat images" in err[0] and not os.path.exists("out")
