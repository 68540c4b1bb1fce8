import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.shutil import copy

import texturekit as tk
from reference import glcm
from texturekit.maps import tiles

RUNNING = glcm.NAMES[:-1]


def check_pixel(maps, image, valid, y, x, window, **options):
    reach = window // 2
    box = np.s_[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
    span = image[valid].min(), image[valid].max()
    expected = tk.haralick(image[box], mask=valid[box], value_range=span, features=list(maps), **options)
    for name, values in expected.items():
        mean = np.nanmean(values) if valid[y, x] and not np.isnan(values).all() else np.nan
        assert_allclose(maps[name][y, x], mean, rtol=2e-6, atol=2e-6, err_msg=f"{name} at {y}, {x}")


@given(st.integers(0, 10**6), st.sampled_from([3, 5, 15]), st.sampled_from([2, 8, 64]), st.booleans())
def test_a_pixel_equals_haralick_on_its_window(seed, window, levels, symmetric):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, rng.choice([3, 256]), rng.integers(4, 40, 2)).astype(np.uint8)
    valid = rng.random(image.shape) < rng.choice([0.3, 0.9, 1])
    image[0, :2], valid[0, :2] = (0, 2), True
    offsets = None if seed % 2 else [(0, 1), *rng.integers(-4, 5, (2, 2)).tolist()]
    options = {"levels": levels, "symmetric": symmetric, "offsets": offsets}
    names = glcm.NAMES if seed % 10 == 0 else rng.choice(RUNNING, rng.choice([1, 3, 26]), replace=False).tolist()
    maps = tk.texture_map(image, window=window, mask=valid, features=names, **options)
    assert all(one.shape == image.shape and one.dtype == np.float32 for one in maps.values())
    for y, x in [(0, 0), np.subtract(image.shape, 1), *rng.integers(image.shape, size=(6, 2))]:
        check_pixel(maps, image, valid, y, x, window, **options)


@pytest.mark.parametrize(("window", "levels", "stride"), [(41, 256, 1), (7, 600, 1), (3, 8, 5), (9, 16, 3)])
def test_large_windows_many_levels_and_strides_equal_haralick(window, levels, stride):
    rng = np.random.default_rng(window)
    image = rng.integers(0, 4, (60, 45)) * 85.0  # the ends of the range give the largest sums
    valid = rng.random(image.shape) < 0.95
    options = {"levels": levels, "offsets": [(1, -1)]}
    middles = np.s_[stride // 2 :: stride]
    valid[middles, middles] |= stride > 1
    maps = tk.texture_map(image, window=window, mask=valid, features=RUNNING, stride=stride, **options)
    for y in np.arange(60)[middles][-10:]:  # every window of a stack, and a stack that is not full
        check_pixel(maps, image, valid, y, rng.choice(np.arange(45)[middles]), window, **options)


@pytest.mark.parametrize("name", RUNNING)
def test_each_statistic_alone_equals_itself_among_all(name):
    image = np.random.default_rng(0).random((20, 20))
    assert_array_equal(tk.texture_map(image, features=name)[name], tk.texture_map(image, features=RUNNING)[name])


def test_nothing_drifts_along_a_row():
    image = np.random.default_rng(0).random((9, 20_000))
    image[:, -40:], image[4, 19_900] = 0.5, np.nan
    maps = tk.texture_map(image, window=7)
    for x in (511, 512, 19_899, 19_900, 19_901, 19_990):
        check_pixel(maps, image, ~np.isnan(image), 4, x, 7)
    assert maps["entropy"][4, 19_990] == 0 and maps["correlation"][4, 19_990] == 1


def test_no_data_is_nan_and_a_boolean_image_has_two_levels():
    assert np.isnan(tk.texture_map(np.full((9, 9), np.nan), window=3)["contrast"]).all()
    assert_array_equal(tk.texture_map(np.indices((9, 9))[1] % 2 == 0, offsets=[(0, 1)])["contrast"], 1)


@pytest.mark.parametrize("stride", [2, 3, 20])
def test_a_stride_repeats_the_middle_pixel(stride):
    image = np.random.default_rng(0).random((120, 180))
    full, coarse = (tk.texture_map(image, stride=step, window=7) for step in (1, stride))
    for name, values in full.items():
        middles = values[stride // 2 :: stride, stride // 2 :: stride]
        assert_array_equal(coarse[name], np.kron(middles, np.ones((stride, stride), np.float32)))


@pytest.mark.parametrize("stride", [1, 4, 16])
def test_a_stride_leaves_no_gap_at_the_border(stride):
    image = np.random.default_rng(0).random((33, 49))
    assert np.isfinite(tk.texture_map(image, stride=stride, window=5)["contrast"]).all()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">"},
        {"tile": (64, 96), "compression": "zlib"},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"planarconfig": "separate", "tile": (32, 32)},
    ],
)
def test_tiled_equals_untiled(cli, monkeypatch, layout):
    rng = np.random.default_rng(0)
    image = (rng.integers(0, 9, (300, 1100, 3)) * np.arange(300)[:, None, None]).astype(np.uint16)
    mask, names = rng.random((300, 1100)) < 0.9, ["contrast", "entropy", "max_probability"]
    whole = tk.texture_map(image, features=names, mask=mask, jobs=1)
    tifffile.imwrite(
        "in.tif", np.moveaxis(image, -1, 0) if "planarconfig" in layout else image, photometric="rgb", **layout
    )
    Image.fromarray(mask).save("mask.png")
    monkeypatch.setattr(tiles, "_STRIP_VALUES", 1)
    assert cli("map", "in.tif", "-o", "out.tif", "--features", ",".join(names), "--mask", "mask.png")[0] == 0
    assert_array_equal(tifffile.imread("out.tif"), list(whole.values()))


@pytest.mark.parametrize(("name", "band"), [("landsat_rgb_nodata.tif", 2), ("float_nodata.tif", 1)])
def test_a_geotiff_keeps_its_place_and_its_nodata(cli, data, name, band):
    path = data / "ordinary" / name
    assert (
        cli("map", path, "-o", "out.tif", "--features", "contrast,entropy", "--band", band, "--preview", "p.png")[0]
        == 0
    )
    with rasterio.open(path) as source, rasterio.open("out.tif") as out:
        assert (out.crs, out.transform, out.descriptions) == (source.crs, source.transform, ("contrast", "entropy"))
        values = source.read(band, masked=True)
        assert values.mask.any() and not out.read_masks(1)[values.mask].any()
        assert_array_equal(out.read(1), tk.texture_map(values, features="contrast")["contrast"])


@pytest.mark.parametrize(
    ("name", "options"), [("a.jp2", {"reversible": True, "quality": 100}), ("a.tif", {"tiled": True})]
)
def test_rasters_that_gdal_wrote(cli, name, options):
    image = np.random.default_rng(0).integers(1, 4000, (80, 70)).astype(np.uint16)
    valid = np.indices(image.shape)[0] >= (10 if name == "a.tif" else 0)
    place = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    with rasterio.open(name, "w", width=70, height=80, count=1, dtype="uint16", **place, **options) as file:
        file.write(image, 1)
        if not valid.all():
            file.write_mask(valid)
    assert_array_equal(np.ma.filled(tk.read_image(name), 0), image * valid)
    assert cli("map", name, "-o", "out.tif", "--features", "contrast")[0] == 0
    with rasterio.open("out.tif") as out:
        assert {"crs": out.crs, "transform": out.transform} == place
        assert_array_equal(out.read(1), tk.texture_map(image, mask=valid)["contrast"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"window": 8}, "odd"), ({"window": 3, "distances": [3]}, "no pair fits"), ({"mask": np.ones((2, 2))}, "shape")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tk.InputError, match=message):
        tk.texture_map(np.zeros((9, 9)), **options)


def test_each_band_gets_its_own_named_maps(cli):
    bands = np.random.default_rng(0).integers(0, [[[9]], [[4000]], [[200]], [[77]]], (4, 30, 40)).astype(np.uint16)
    tifffile.imwrite("in.tif", bands, photometric="minisblack", planarconfig="separate")
    options = ("--features", "contrast,entropy", "--band", "4,2", "--preview", "p.png", "--json")
    result = json.loads(cli("map", "in.tif", "-o", "out.tif", *options)[1])
    maps = tk.texture_map(bands, features="contrast,entropy", channel_axis=0)
    assert result["bands"] == ["contrast@band=4", "entropy@band=4", "contrast@band=2", "entropy@band=2"]
    assert result["value_ranges"] == [[bands[i].min(), bands[i].max()] for i in (3, 1)]
    assert_array_equal(tifffile.imread("out.tif"), [maps[name] for name in result["bands"]])
    assert_array_equal(maps["entropy@band=3"], tk.texture_map(bands[2], features="entropy")["entropy"])


@pytest.mark.parametrize("option", ["-o", "--preview"])
def test_the_source_of_a_vrt_is_never_overwritten(cli, option):
    source = "src.tif" if option == "-o" else "src.png"
    Image.fromarray(np.eye(20, dtype=np.uint8)).save(source)
    copy(source, "m.vrt", driver="VRT")
    before = Path(source).read_bytes()
    status, _, err = cli("map", "m.vrt", "-o", "out.tif", option, source)
    assert status == 2 and "also an input" in err[0] and Path(source).read_bytes() == before


@pytest.mark.parametrize("outliers", [(65535,), (-9999, 1e30, 30_000), (20_000,) * 40])
@pytest.mark.parametrize("masked", [False, True])
def test_a_few_outliers_do_not_flatten_a_map(caplog, outliers, masked):
    image = np.random.default_rng(0).normal(1000, 100, (700, 500))
    mask = np.pad(np.ones((150, 160), bool), ((0, 550), (0, 340))) if masked else None
    options = {"features": "entropy", "mask": mask, "stride": 10, "window": 5}
    clean = tk.texture_map(image, **options)["entropy"]
    assert not caplog.text
    image[0, : len(outliers)] = outliers
    assert_array_equal(tk.texture_map(image, jobs=3, **options)["entropy"][10:], clean[10:])
    assert "outliers" in caplog.text


def test_a_hot_pixel_leaves_the_entropy_of_real_nuclei(cli, data):
    image = tk.read_image(data / "ordinary" / "nuclei_12bit.tif")
    clean = tk.texture_map(image, features="entropy", value_range=(image.min(), image.max()))["entropy"]
    assert_array_equal(tk.texture_map(image, features="entropy")["entropy"], clean)
    image[5, 5] = 65535
    tifffile.imwrite("hot.tif", image)
    _, _, err = cli("map", "hot.tif", "-o", "out.tif", "--features", "entropy")
    assert "percentiles" in err[0]
    assert tifffile.imread("out.tif").mean() == pytest.approx(clean.mean(), abs=0.01)


def test_rare_specks_on_a_flat_ground_are_not_outliers():
    image = np.zeros((200, 200))
    image[100, 100] = 5
    assert tk.texture_map(image, features="contrast")["contrast"][100, 100] > 0
