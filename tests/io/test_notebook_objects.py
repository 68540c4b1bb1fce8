"""DataArrays and GeoDataFrames work as their files do, and polygons keep their own ids."""

import json

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.transform import Affine

import texturekit as tk
from texturekit.io.images.reading import Reading
from texturekit.io.labels.polygons import Polygons
from texturekit.io.rasters import load_image
from writers import geotiff, rectangle

geopandas = pytest.importorskip("geopandas")
rioxarray = pytest.importorskip("rioxarray")
pytestmark = pytest.mark.filterwarnings(
    "ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:.*differ across", "ignore:Use `@` matmul"
)

BANDS = np.random.default_rng(0).integers(1, 250, (5, 48, 64), np.uint8)
BANDS[:, :6] = 0
FILES = {
    "grey": (BANDS[0], {"nodata": 0}),
    "float": (np.where(BANDS[0], BANDS[0], -3.4e38).astype(np.float32), {"nodata": -3.4e38}),
    "rgb": (BANDS[:3], {"nodata": 0}),
    "rgba": (np.concatenate([BANDS[:3], (BANDS[:1] > 0) * np.uint8(255)]), {}),
    "infrared": (BANDS[:4] + 1, {}),  # with masked=True, rioxarray itself blanks the pixels where it is 0
    "named": (BANDS[:3], {"names": ("VV", "VH", "angle")}),
    "rotated": (BANDS, {"transform": Affine(8, 6, 5e5, 6, -8, 4e6)}),
    "unplaced": (BANDS[0], {"crs": None, "transform": None}),
}


def assert_same(image, expected):
    assert image.form == expected.form
    assert_array_equal(image.valid, expected.valid)
    valid = ... if image.valid is None else image.valid
    assert_allclose(image.pixels[valid], expected.pixels[valid], rtol=1e-6)
    assert image.grid.affine == expected.grid.affine
    assert image.grid.crs == expected.grid.crs or CRS.from_wkt(image.grid.crs) == CRS.from_wkt(expected.grid.crs)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", FILES)
def test_a_data_array_is_read_as_its_file(tmp_path, kind, masked):
    bands, options = FILES[kind]
    path = geotiff(tmp_path / "a.tif", bands, **options)
    array = rioxarray.open_rasterio(path, masked=masked)
    assert_same(load_image(array), load_image(path))
    assert_same(load_image(array.transpose("x", "y", "band")), load_image(path))


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"mask_and_scale": True}])
@pytest.mark.parametrize("scales", [(0.5, 0.5), (0.5, 2)])
def test_a_data_array_is_scaled_once(tmp_path, options, scales):
    path = geotiff(tmp_path / "a.tif", BANDS[:2], nodata=0)
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = scales, (-200, -200)
    array = rioxarray.open_rasterio(path, **options)
    assert_same(load_image(array), load_image(path))
    assert_allclose(load_image(array.sel(band=2)).pixels[6:], BANDS[1, 6:] * float(scales[1]) - 200)


def test_scales_that_an_old_rioxarray_may_have_applied_are_refused(tmp_path, monkeypatch):
    path = geotiff(tmp_path / "a.tif", BANDS[:2], nodata=0)
    with rasterio.open(path, "r+") as file:
        file.scales = (0.5, 2)
    monkeypatch.setattr(rioxarray, "__version__", "0.17.0")
    assert_same(load_image(rioxarray.open_rasterio(path)), load_image(path))
    scaled = rioxarray.open_rasterio(path, mask_and_scale=True).assign_attrs(scales=(0.5, 2))  # as it leaves them
    with pytest.raises(tk.InputError, match=r"rioxarray 0\.18"):
        load_image(scaled)


def test_a_slice_of_a_data_array_has_its_own_place(tmp_path):
    array = rioxarray.open_rasterio(geotiff(tmp_path / "a.tif", BANDS[0]))
    grid = load_image(array[:, 10::2, 4:]).grid
    assert grid.spacing == (20, 10)
    assert [row[3] for row in grid.affine[:2]] == [500_045, 3_999_895]
    with pytest.raises(tk.InputError, match="evenly"):
        load_image(array[:, [0, 1, 5]])
    series = array.squeeze().expand_dims(time=3)
    with pytest.raises(tk.InputError, match="time"):
        load_image(series)
    assert load_image(series, Reading(volume=True)).shape == (3, 48, 64)


def features(ids, placed=True, **properties):
    rings = [rectangle(20 * n, 0, 20 * n + 16, 30, placed) for n in range(len(ids))]
    return [
        {"type": "Feature", "id": own, "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}
        for own, ring in zip(ids, rings, strict=True)
    ]


def fields(ids):
    frame = geopandas.GeoDataFrame.from_features(features(ids), crs="EPSG:32633")
    return frame.assign(id=ids, crop=["rye", "oat", "rye"])


def regions(image, polygons):
    return tk.extract([image], "glcm", regions=[polygons])


def region_names(table):
    return list(map(str, table.index.get_level_values("region")))


def test_objects_give_the_rows_of_their_files(tmp_path):
    path = geotiff(tmp_path / "a.tif", BANDS[0], nodata=0)
    frame = fields([7, 12, 40]).to_crs("EPSG:4326")
    frame.to_file(tmp_path / "a.gpkg")
    expected = regions(path, tmp_path / "a.gpkg")
    array = rioxarray.open_rasterio(path)
    for table in regions(array, frame), regions(path, frame.set_index("id")), tk.extract(array, "glcm", regions=frame):
        assert_array_equal(table, expected)
        assert region_names(table) == ["7", "12", "40"]
    assert region_names(regions(array, frame.geometry)) == ["1", "2", "3"]


def test_a_data_array_serves_as_a_mask(tmp_path):
    image = geotiff(tmp_path / "a.tif", BANDS[0])
    mask = geotiff(tmp_path / "m.tif", (BANDS[1] > np.median(BANDS[1])).astype(np.uint8))
    expected = tk.extract([image], "glcm", masks=[mask])
    assert_array_equal(tk.extract([image], "glcm", masks=[rioxarray.open_rasterio(mask)]), expected)


def test_models_and_maps_take_data_arrays(tmp_path):
    paths = [geotiff(tmp_path / f"{n}.tif", BANDS[n % 5] // (1 + n % 2 * 20), nodata=0) for n in range(6)]
    arrays = [rioxarray.open_rasterio(path, masked=True) for path in paths]
    from_files, from_arrays = (tk.TextureClassifier(features="glcm").fit(X, list("ababab")) for X in (paths, arrays))
    assert_array_equal(from_arrays.predict_proba(arrays), from_files.predict_proba(paths))
    assert_array_equal(from_files.segment(arrays[0])[1], from_files.segment(paths[0])[1])
    np.testing.assert_equal(tk.texture_map(arrays[0]), tk.texture_map(paths[0]))


def test_a_geopackages_key_is_the_id(tmp_path):
    fields([7, 12, 40]).to_file(tmp_path / "a.gpkg", FID="id")
    tags = Polygons(tmp_path / "a.gpkg").tags
    assert [(tag.number, tag.class_name) for tag in tags] == [(7, "rye"), (12, "oat"), (40, "rye")]


@pytest.mark.parametrize("ids", [[7, 12, 40], [0, 1, 2], ["a1-f", "07-c", "9b-e"]])
@pytest.mark.parametrize("properties", [{}, {"name": "Tumour", "measurements": {"Mean": float("nan")}}])
def test_features_keep_their_ids_and_may_hold_nan(tmp_path, ids, properties):
    (tmp_path / "a.geojson").write_text(json.dumps(features(ids, placed=False, **properties)))
    assert region_names(regions(BANDS[0], tmp_path / "a.geojson")) == list(map(str, ids))


def test_a_coordinate_that_is_nan_is_refused(tmp_path):
    (tmp_path / "a.geojson").write_text(json.dumps(features([1, 2], placed=False)).replace("36", "NaN"))
    with pytest.raises(tk.InputError, match="not a number"):
        Polygons(tmp_path / "a.geojson")


def test_a_dataset_is_refused_with_what_to_give():
    dataset = pytest.importorskip("xarray").Dataset({"red": (("y", "x"), BANDS[0])})
    for given in (dataset, [dataset]):
        with pytest.raises(tk.InputError, match="Dataset is not one image"):
            tk.extract(given, "statistics")
