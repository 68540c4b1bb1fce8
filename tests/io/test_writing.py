import os
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import Affine

from texturekit import InputError
from texturekit.image.grid import Grid, patient_grid
from texturekit.io import writing
from texturekit.io.images.gdal import map_grid
from texturekit.io.images.reading import Reading
from texturekit.io.labels.masks import load_mask
from texturekit.io.outputs import is_our_image
from texturekit.io.rasters import open_raster
from texturekit.io.writing import map_writer, output_endings, rounded_confidence, tiff_writer

PLACE = Affine(10, 0, 500_000, 0, -10, 4_000_000)
SCAN = patient_grid(np.array([[0, 0.3, -0.8, 12], [0, 0.4, 0.6, -7], [2.5, 0, 0, 30], [0, 0, 0, 1]]), 3)
LEGEND = ["1: pore", "2: grain"]
COLOURS = {1: (255, 0, 0), 2: (0, 9, 9)}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(writing, "_TILE_SIDE", 16)
    monkeypatch.setattr(writing, "_LONGEST_UNTILED", 64)
    monkeypatch.setattr(writing, "_STRIP_BYTES", 200)


def classes(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 3, shape).astype(dtype)


def write_in_strips(path, bands, grid, *described, seed=0, writer=tiff_writer):
    like = SimpleNamespace(shape=bands.shape[1:], grid=grid)
    length = like.shape[0]
    edges = sorted({0, length - 1, length, *np.random.default_rng(seed).integers(0, length, 3 * seed).tolist()})
    with writer(path, like, list("abc"[: len(bands)]), bands.dtype.type, *described) as write:
        for start, stop in pairwise(edges):
            write(start, bands[:, start:stop])
    return like


@pytest.mark.parametrize("seed", [0, 1, 9])
@pytest.mark.parametrize("shape", [(1, 40, 50), (1, 70, 101), (3, 65, 33), (1, 1, 130), (1, 5, 9, 70), (2, 5, 9, 70)])
def test_strips_of_any_height_make_the_image(tmp_path, small_tiles, shape, seed):
    bands = classes(shape, np.float32)
    write_in_strips(tmp_path / "a.tif", bands, Grid(), seed=seed)
    expected = bands.swapaxes(0, 1) if len(shape) == 4 else bands
    assert_array_equal(tifffile.imread(tmp_path / "a.tif").squeeze(), expected.squeeze())
    pixels = open_raster(tmp_path / "a.tif", Reading(), volumes=True).whole().pixels
    assert_array_equal(pixels.squeeze(), np.moveaxis(bands, 0, -1).squeeze())
    assert is_our_image(tmp_path / "a.tif")
    assert os.listdir(tmp_path) == ["a.tif"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_large_class_image_is_compressed_and_tiled_with_overviews(tmp_path, small_tiles, dtype):
    path = tmp_path / "a.tif"
    bands = classes((1, 70, 101), dtype)
    grid = map_grid(PLACE, rasterio.CRS.from_epsg(32633).to_wkt())
    like = write_in_strips(path, bands, grid, LEGEND, COLOURS, seed=9)
    with rasterio.open(path) as file:
        assert (file.transform, file.crs.to_epsg(), file.nodata) == (PLACE, 32633, 0)
        assert (file.compression.name, file.block_shapes, file.overviews(1)) == ("deflate", [(16, 16)], [2, 4, 8])
        assert file.colormap(1)[2] == (0, 9, 9, 255)
    for level, step in enumerate([2, 4, 8]):
        with rasterio.open(path, overview_level=level) as file:
            assert_array_equal(file.read(), bands[:, ::step, ::step])
    assert_array_equal(load_mask(path, like, "grain"), bands[0] == 2)
    assert is_our_image(path)


@pytest.mark.parametrize("writer", [tiff_writer, map_writer])
def test_a_micrograph_keeps_its_pixel_size(tmp_path, small_tiles, writer):
    write_in_strips(tmp_path / "a.tif", classes((1, 70, 101)), Grid((0.5, 0.25), unit="µm"), writer=writer)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.pages.first.get_resolution("micrometer") == (4, 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("grid", [Grid(), Grid((2.0, 0.5, 0.3)), Grid((2.0, 0.5, 0.3), unit="µm"), SCAN])
def test_a_stack_keeps_its_voxel_size_and_is_a_mask_of_its_input(tmp_path, grid, dtype):
    bands = classes((1, 4, 9, 3), dtype)
    like = write_in_strips(tmp_path / "a.tif", bands, grid, LEGEND, COLOURS)
    found = open_raster(tmp_path / "a.tif", Reading(), volumes=True).grid
    assert (found.spacing, found.unit) == (grid.spacing, "mm" if grid.space else grid.unit)
    assert_array_equal(load_mask(tmp_path / "a.tif", like, "grain"), bands[0] == 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd"])
def test_a_scans_output_may_be_a_scan(tmp_path, ending, dtype):
    sitk = pytest.importorskip("SimpleITK")
    path = tmp_path / f"a{ending}"
    bands = classes((1, 5, 9, 7), dtype)
    like = write_in_strips(path, bands, SCAN, LEGEND, seed=1)
    assert ending in output_endings(like)
    assert_allclose(open_raster(path, Reading(), volumes=True).grid.affine, SCAN.affine, atol=1e-6)
    assert_array_equal(load_mask(path, like, "grain" if ending == ".nrrd" else 2), bands[0] == 2)
    image = sitk.ReadImage(path)
    assert_array_equal(sitk.GetArrayFromImage(image), bands[0])
    assert_allclose(image.TransformIndexToPhysicalPoint((3, 2, 1)), (SCAN.affine @ np.array([1, 2, 3, 1]))[:3], 1e-5)
    assert is_our_image(path)
    sitk.WriteImage(sitk.GetImageFromArray(bands[0]), path)
    assert not is_our_image(path)


def test_only_a_scans_output_may_be_a_scan(tmp_path):
    with pytest.raises(InputError, match="not a medical scan"):
        write_in_strips(tmp_path / "a.nii", classes((1, 5, 9, 7)), Grid())


@pytest.mark.parametrize("name", ["a.tif", "a.nrrd"])
def test_a_failure_leaves_the_earlier_output(tmp_path, name):
    like = write_in_strips(tmp_path / name, classes((1, 5, 9, 7)), SCAN)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(KeyboardInterrupt), tiff_writer(tmp_path / name, like, ["a"], np.uint8):
        raise KeyboardInterrupt
    assert (tmp_path / name).read_bytes() == before
    assert os.listdir(tmp_path) == [name]


def test_rounded_confidence_is_close_and_keeps_nan():
    confidence = np.array([0.3337, 1, np.nan], np.float32)
    rounded = rounded_confidence(confidence)
    assert rounded.dtype == np.float32
    assert_array_equal(rounded, [85 / 256, 1, np.nan])
