"""Masks, regions and painted labels, from label images and from polygons."""

import json

import numpy as np
import pyogrio
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio import warp
from scipy import ndimage

import texturekit as tk
from texturekit.io.images import gdal, stored
from texturekit.io.images.reading import Reading
from texturekit.io.labels.masks import load_mask
from texturekit.io.labels.polygons import polygon_tags
from texturekit.io.labels.regions import load_regions, open_labels
from texturekit.io.rasters import load_image, open_raster
from writers import WEST, geojson, geotiff, north_up, rectangle

GREY = np.random.default_rng(0).integers(0, 255, (48, 64), np.uint8)
PLAIN = load_image(GREY)
MASK = np.zeros(GREY.shape, bool)
MASK[8:24, 4:20] = True
BYTES = MASK.view(np.uint8)


@pytest.fixture
def scene(tmp_path):
    return load_image(geotiff(tmp_path / "scene.tif", GREY))


def save(array, palette=None, **options):
    def write(path):
        image = Image.fromarray(array)
        if palette:
            image.putpalette(palette)
        image.save(path, **options)

    return write


MASKS = {
    "bool.tif": lambda path: tifffile.imwrite(path, MASK),
    "white_is_zero.tif": lambda path: tifffile.imwrite(path, BYTES, photometric="miniswhite"),
    "one_bit.png": save(MASK),
    **{f"zero_is_white.{ending}": save(BYTES, [255, 255, 255, 255, 0, 0]) for ending in ("png", "gif", "tif", "bmp")},
    "red.png": save(np.dstack([BYTES * 255, BYTES * 0, BYTES * 0])),
    "on_transparent.png": save(np.dstack([GREY | 1, BYTES * 255])),
    "nodata.tif": lambda path: geotiff(path, np.where(MASK, 1, 255).astype(np.uint8), nodata=255),
    "nan.tif": lambda path: tifffile.imwrite(path, np.where(MASK, -0.5, np.nan)),
    "instances.png": save(BYTES * (GREY // 8 + 1)),
    "ringing.jpg": save(BYTES * 255, quality=60),
    "array.npy": lambda path: np.save(path, MASK),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_read_as_its_stored_numbers(tmp_path, name):
    MASKS[name](tmp_path / name)
    assert_array_equal(load_mask(tmp_path / name, PLAIN), MASK, strict=True)


def test_a_mask_that_was_saved_again_is_read_again(tmp_path):
    for mask in (MASK, MASK[::-1]):
        save(mask)(tmp_path / "a.png")
        assert_array_equal(load_mask(tmp_path / "a.png", PLAIN), mask)


def test_a_soft_edge_is_inside_and_a_full_mask_keeps_everything():
    soft = ndimage.gaussian_filter(BYTES * 255, 1.5)
    assert_array_equal(load_mask(soft, PLAIN), soft > 0)
    assert load_mask(GREY | 255, PLAIN).all()


def test_a_mask_with_no_zero_needs_a_value(tmp_path):
    path = tmp_path / "a.png"
    save(2 - BYTES)(path)
    with pytest.raises(tk.InputError, match=r"a\.png: it holds 1, 2 and no 0.*--mask-value"):
        tk.extract([GREY], "glcm", masks=[path])
    assert_array_equal(tk.extract([GREY], "glcm", masks=[path], mask_value=1), tk.extract([GREY], "glcm", masks=[MASK]))
    assert_array_equal(load_mask(path, PLAIN, "2"), ~MASK)
    for value in (3, "tumour"):
        with pytest.raises(tk.InputError, match="1, 2"):
            load_mask(path, PLAIN, value)


def test_a_mask_value_may_be_zero_or_a_colour(tmp_path):
    MASKS["red.png"](tmp_path / "a.png")
    assert_array_equal(load_mask(tmp_path / "a.png", PLAIN, "#FF0000"), MASK)
    assert_array_equal(load_mask(BYTES, PLAIN, 0), ~MASK)
    with_nodata = geotiff(tmp_path / "a.tif", np.where(MASK, 0, 255).astype(np.uint8), nodata=255)
    assert_array_equal(load_mask(with_nodata, PLAIN, 0), MASK)
    with pytest.raises(tk.InputError, match="no pixel of it is 9"):
        open_raster(GREY, Reading(), BYTES, 9)


def test_a_jpeg_cannot_hold_regions(tmp_path):
    MASKS["ringing.jpg"](tmp_path / "a.jpg")
    for load in (load_regions, open_labels):
        with pytest.raises(tk.InputError, match="JPEG"):
            load(tmp_path / "a.jpg", PLAIN)


def test_a_shallow_png_keeps_its_numbers(tmp_path):
    path = geotiff(tmp_path / "a.png", GREY % 4, driver="PNG", nbits=2, nodata=1, crs=None, transform=None)
    assert load_regions(path, PLAIN).numbers.tolist() == [2, 3]


@pytest.mark.parametrize(("dtype", "first"), [(np.int64, 2**53), (np.uint64, 2**53), (np.uint64, 2**64 - 2)])
def test_the_largest_region_numbers_are_kept_apart(tmp_path, dtype, first):
    ids = np.zeros(GREY.shape, dtype)
    ids[:20] = first
    ids[30:] = first + 1
    tifffile.imwrite(tmp_path / "a.tif", ids)
    for item in (ids, tmp_path / "a.tif"):
        regions = load_regions(item, PLAIN)
        assert regions.numbers.tolist() == [first, first + 1]
        assert [regions.cut(position)[1].sum() for position in (0, 1)] == [20 * 64, 18 * 64]


@pytest.mark.parametrize("labels", [BYTES * 0.5, -MASK.astype(int), np.where(MASK, np.inf, 0)])
def test_regions_must_be_whole_numbers(labels):
    with pytest.raises(tk.InputError, match="whole numbers"):
        load_regions(labels, PLAIN)


@pytest.mark.parametrize(
    ("labels", "transform"),
    [
        (np.roll(BYTES, 32, axis=1), north_up(WEST - 320)),
        (BYTES[8:24, 4:20], north_up(WEST + 40, 4_000_000 - 80)),
        (BYTES[::4, ::4], north_up(size=40)),
        (BYTES.repeat(2, axis=0).repeat(2, axis=1), north_up(size=5)),
        (BYTES[::-1], type(north_up())(10, 0, WEST, 0, 10, 4_000_000 - 480)),
    ],
    ids=["shifted", "cropped", "coarser", "finer", "south up"],
)
def test_a_label_raster_marks_its_place_in_the_world(tmp_path, scene, labels, transform):
    path = geotiff(tmp_path / "labels.tif", labels * 7, transform=transform)
    assert_array_equal(load_mask(path, scene), MASK)
    assert load_regions(path, scene).boxes.tolist() == [[[8, 24], [4, 20]]]
    painted = open_labels(path, scene)
    assert_array_equal(np.vstack([painted.read((slice(top, top + 10),)) for top in range(0, 48, 10)]), BYTES * 7)


def test_a_label_raster_is_reprojected(tmp_path, scene):
    options = {"src_transform": north_up(), "src_crs": "EPSG:32633", "dst_crs": "EPSG:32634", "dst_resolution": 2}
    labels, transform = warp.reproject(BYTES.copy(), **options)
    path = geotiff(tmp_path / "labels.tif", labels, crs="EPSG:32634", transform=transform)
    assert_array_equal(load_mask(path, scene), MASK)
    assert_array_equal(open_labels(path, scene).read((slice(13, 30),)), BYTES[13:30])


@pytest.mark.parametrize("load", [load_mask, load_regions, open_labels])
def test_marks_that_lie_elsewhere_are_refused(tmp_path, scene, load):
    for path in (
        geotiff(tmp_path / "degrees.tif", BYTES, crs="EPSG:4326", transform=north_up(0, 0, 1)),
        geotiff(tmp_path / "next_door.tif", BYTES, transform=north_up(WEST + 640)),
        geojson(tmp_path / "next_door.geojson", ([rectangle(70, 0, 90, 9)], {"class": "a"})),
        geojson(tmp_path / "pacific.geojson", ([rectangle(-165, 0, -164, 1, placed=False)], {"class": "a"}), crs=None),
    ):
        with pytest.raises(tk.InputError, match="do not overlap"):
            load(path, scene)


def test_a_mask_that_marks_only_what_is_beside_the_image_is_refused(tmp_path, scene):
    with pytest.raises(tk.InputError, match="do not overlap"):
        load_mask(geotiff(tmp_path / "a.tif", BYTES, transform=north_up(WEST - 320)), scene)


def test_a_large_label_raster_is_read_in_windows(tmp_path, monkeypatch):
    path = geotiff(tmp_path / "labels.tif", np.pad(BYTES, 100), transform=north_up(WEST - 1000, 4_001_000))
    sizes = []
    read = gdal._values
    monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    monkeypatch.setattr("texturekit.image.tiling.STRIP_PIXELS", 1000)
    monkeypatch.setattr(gdal, "_values", lambda *given: sizes.append(read(*given).size) or read(*given))
    raster = open_raster(geotiff(tmp_path / "scene.tif", GREY), Reading(), mask=path)
    assert_array_equal(raster.read((slice(4, 16),)).valid, MASK[4:16])
    assert_array_equal(open_labels(path, raster).read((slice(4, 16),)), BYTES[4:16])
    assert 0 < max(sizes) <= 1000


FIELDS = (
    ([rectangle(4, 8, 20, 24)], {"id": 11, "name": "North field", "crop": "wheat", "area": 2.56}),
    ([rectangle(30, 4, 70, 30), rectangle(40, 10, 50, 20)], {"id": 12, "name": "Old wood", "crop": "forêt"}),
    ([rectangle(10, 20, 24, 40)], {"id": 15, "name": "Low field", "crop": "wheat"}),
)


def fields_as(path):
    source = geojson(path.with_name("source.geojson"), *FIELDS)
    if path.name == "degrees.geojson":
        shapes = [{"type": "Polygon", "coordinates": rings} for rings, _ in FIELDS]
        rings = [shape["coordinates"] for shape in warp.transform_geom("EPSG:32633", "EPSG:4326", shapes)]
        return geojson(path, *zip(rings, (properties for _, properties in FIELDS), strict=True), crs=None)
    if path.suffix == ".geojson":
        return geojson(path, *FIELDS, crs=None if path.stem == "unsaid" else "urn:ogc:def:crs:EPSG::32633")
    facts, _, geometry, cells = pyogrio.raw.read(source)
    pyogrio.raw.write(str(path), geometry, cells, facts["fields"], geometry_type="Polygon", crs=facts["crs"])
    return path


@pytest.mark.parametrize("name", ["named.geojson", "unsaid.geojson", "degrees.geojson", "a.gpkg", "a.shp"])
def test_polygons_serve_as_mask_regions_and_labels(tmp_path, scene, name):
    path = fields_as(tmp_path / name)
    wood, low = np.zeros((2, *GREY.shape), bool)
    wood[4:30, 30:] = True
    wood[10:20, 40:50] = False
    low[20:40, 10:24] = True
    assert_array_equal(load_mask(path, scene), MASK | wood | low)
    for value, expected in (("wheat", MASK | low), ("old wood", wood), (15, low)):
        assert_array_equal(load_mask(path, scene, value), expected)
    regions = load_regions(path, scene)
    assert regions.names == {11: "North field", 12: "Old wood", 15: "Low field"}
    for position, expected in enumerate((MASK, wood, low)):
        box, inside = regions.cut(position)
        assert inside.sum() == expected.sum()
        assert_array_equal(inside, expected[box])
    labels = open_labels(path, scene)
    assert labels.names == regions.classes == {11: "wheat", 12: "forêt", 15: "wheat"}
    assert_array_equal(labels.read((slice(12, 48),)) == 12, wood[12:])


def test_a_class_that_lies_off_the_image_is_named(tmp_path, scene):
    path = geojson(tmp_path / "a.geojson", *FIELDS, ([rectangle(90, 0, 99, 9)], {"id": 20, "crop": "rice"}))
    assert open_labels(path, scene).elsewhere == ("rice",)


def test_qupath_annotations_are_in_pixels(tmp_path):
    geometry = {"type": "MultiPolygon", "coordinates": [[rectangle(4, 8, 20, 24, placed=False)]]}
    properties = {"objectType": "annotation", "classification": {"name": "Tumor", "color": [200, 0, 0]}}
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [50, 40]}, "properties": None}
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps([{"type": "Feature", "geometry": geometry, "properties": properties}, point]))
    assert_array_equal(load_mask(path, PLAIN), MASK)
    assert open_labels(path, PLAIN).names == {1: "Tumor"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": []}', "not GeoJSON"),
        ('{"type": "FeatureCollection", "features": []}', "no polygons"),
        ('{"type": "Polygon", "coordinates": [[1, 2, 3]]}', "malformed"),
        ('{"type": "Feature", "crs": {"type": "link", "properties": {"href": "a.prj"}}}', "coordinate system"),
        ('{"type": "Feature", ', "damaged"),
    ],
)
def test_unusable_geojson_says_why(tmp_path, text, message):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(tk.InputError, match=message):
        load_mask(tmp_path / "a.geojson", PLAIN)


def test_map_polygons_need_an_image_on_a_map(tmp_path):
    with pytest.raises(tk.InputError, match="map coordinates"):
        load_mask(geojson(tmp_path / "a.geojson", *FIELDS), PLAIN)


KINDS = ["oak", "pine", "oak"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"name": ["a", "b", "c"], "Class_Name": KINDS}, KINDS),
        ({"class_id": [1, 2, 1], "class_name": KINDS}, KINDS),
        ({"class": [1, 2, 1], "essence": KINDS}, KINDS),
        ({"class": [1, 2, 3], "owner": ["a", "b", "c"]}, ["1", "2", "3"]),
        ({"fid": [1, 2, 3], "essence": KINDS, "surveyor": ["Ann"] * 3, "notes": ["", "wet", "dry"]}, KINDS),
        ({"type": ["field"] * 3, "name": KINDS}, KINDS),
        ({"code": [3.0, 7.0, 3.0], "Shape_Area": [10, 20, 30]}, ["3", "7", "3"]),
        ({"id": [1, 2, 1]}, ["1", "2", "1"]),
        ({"essence": KINDS, "owner": ["Ann", "Ann", "Bo"]}, "essence, owner could hold the class"),
        ({"slope": [0.1, 0.2, 0.3]}, "no column of class names"),
    ],
)
def test_the_class_column(columns, expected):
    tags, fault = polygon_tags([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
    if isinstance(expected, str):
        assert expected in fault
    else:
        assert [tag.class_name for tag in tags] == expected
