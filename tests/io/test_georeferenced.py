"""Nodata, sidecars and places, as GDAL sees them."""

import os
import pickle
import sys

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

import texturekit as tk
from texturekit.io.areas import pixel_area
from texturekit.io.images import stored
from texturekit.io.images.files import files_read
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import open_raster
from texturekit.io.writing import tiff_writer
from writers import geotiff, north_up

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

GREY = np.random.default_rng(0).integers(100, 255, (48, 64), np.uint8)
HOLE = np.indices(GREY.shape)[0] >= 16
ZEROED = np.where(HOLE, 0, GREY)
WORLD = "10\n0\n0\n-10\n500005\n3999995\n"
NODATA_SIDECAR = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand></PAMDataset>'


def sparse(path):
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    lowest = np.finfo(np.float32).min
    geotiff(path, np.where(HOLE, lowest, GREY), nodata=float(lowest), **options)


def masked(internal):
    def write(path):
        geotiff(path, ZEROED, crs=None, transform=None)
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as file:
            file.write_mask(~HOLE)

    return write


def nodata_in_sidecar(path):
    Image.fromarray(ZEROED).save(path)
    path.with_name(f"{path.name}.aux.xml").write_text(NODATA_SIDECAR)


def vrt(path, source):
    path.write_text(
        '<VRTDataset rasterXSize="64" rasterYSize="48"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>'
    )
    return path


NODATA = {
    "sparse.tif": sparse,
    "lerc.tif": lambda path: geotiff(path, np.where(HOLE, np.float32("nan"), GREY), compress="lerc", nodata=np.nan),
    "external_mask.tif": masked(False),
    "internal_mask.tif": masked(True),
    "sidecar.tif": nodata_in_sidecar,
    "sidecar.png": nodata_in_sidecar,
    "alpha.tif": lambda path: geotiff(path, np.stack([GREY, ~HOLE * np.uint8(255)]), alpha="yes"),
}


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("name", NODATA)
def test_nodata_that_gdal_sees_does_not_count(tmp_path, monkeypatch, name, on_disk):
    NODATA[name](tmp_path / name)
    if on_disk:
        monkeypatch.setattr(stored, "SMALL_SAMPLES", 0)
    image = tk.read_image(tmp_path / name)
    assert_array_equal(image.mask, HOLE)
    assert_array_equal(image.data[:16], GREY[:16])
    reader = open_raster(tmp_path / name, Reading()).reader((slice(10, 30),))
    assert_array_equal(pickle.loads(pickle.dumps(reader))().valid, ~HOLE[10:30])


def test_a_stack_with_a_nodata_tag_keeps_every_page(tmp_path):
    stack = np.stack([ZEROED, GREY, ZEROED[::-1], GREY, GREY])
    tifffile.imwrite(tmp_path / "a.tif", stack, extratags=[(42113, "s", 0, "0")])
    assert_array_equal(tk.read_image(tmp_path / "a.tif").mask, stack == 0)


def test_a_place_does_not_change_a_photograph(tmp_path):
    colours = np.stack([GREY, GREY[::-1], ZEROED])
    Image.fromarray(np.dstack(colours)).save(tmp_path / "a.jpg")
    plain = tk.read_image(tmp_path / "a.jpg")
    (tmp_path / "a.jgw").write_text(WORLD)
    assert_array_equal(tk.read_image(tmp_path / "a.jpg"), plain)
    path = geotiff(tmp_path / "why? #1!.tif", colours, compress="jpeg", photometric="ycbcr")
    assert_array_equal(tk.read_image(path), tifffile.imread(path))
    assert open_raster(path, Reading()).grid.spacing == (10, 10)


def with_world_file(world):
    def write(path):
        Image.fromarray(GREY).save(path)
        path.with_name(world).write_text(WORLD)

    return write


def with_control_points(path):
    points = [GroundControlPoint(*point) for point in ((0, 0, 10, 50), (0, 64, 11, 50), (48, 0, 10, 49))]
    source = geotiff(path.with_name("points.tif"), GREY, crs="EPSG:4326", transform=None, gcps=points)
    rasterio.shutil.copy(source, path, driver="VRT")


PLACED = {
    "big_endian.tif": lambda path: geotiff(path, GREY, endianness="big"),
    "turned.tif": lambda path: geotiff(path, GREY, transform=Affine(8, 6, 500_000.1, 6, -8, 4_000_000.3)),
    "sidecar.tif": lambda path: geotiff(path, GREY, profile="BASELINE"),
    "sidecar.png": lambda path: geotiff(path, GREY, driver="PNG"),
    "points.vrt": with_control_points,
    "UP.TIF": with_world_file("UP.TFW"),
    "MIXED.TIF": with_world_file("MIXED.tfw"),
    "a.jpg": with_world_file("a.jpgw"),
    "b.png": with_world_file("b.pngw"),
    "c.bmp": with_world_file("c.bpw"),
    "d.png": with_world_file("d.wld"),
}


def place(path):
    with rasterio.open(path) as file:
        points, crs = file.gcps
        return file.crs, file.transform, [(point.row, point.col, point.x, point.y) for point in points], crs


def write_like(source, output, name="contrast"):
    with tiff_writer(output, open_raster(source, Reading()), [name], np.float32) as write:
        write(0, GREY[None, :20])
        write(20, GREY[None, 20:])


@pytest.mark.parametrize("name", PLACED)
def test_an_output_lies_where_its_input_does(tmp_path, name):
    PLACED[name](tmp_path / name)
    before = set(os.listdir(tmp_path))
    write_like(tmp_path / name, tmp_path / "out.tif")
    expected = place(tmp_path / name)
    assert expected[2] or not expected[1].is_identity
    assert place(tmp_path / "out.tif") == expected
    assert_array_equal(tifffile.imread(tmp_path / "out.tif"), GREY)
    assert set(os.listdir(tmp_path)) == before | {"out.tif"}


def test_an_output_does_not_inherit_the_sidecars_of_the_file_it_replaces(tmp_path):
    output = tmp_path / "out.tif"
    write_like(GREY, output)
    with rasterio.open(output) as file:
        file.stats()  # as QGIS does
    (tmp_path / "out.tfw").write_text(WORLD)
    write_like(GREY, output, "entropy")
    with rasterio.open(output) as file:
        assert file.descriptions == ("entropy",)
        assert file.transform.is_identity
    assert os.listdir(tmp_path) == ["out.tif"]


def test_a_class_image_has_its_legend_and_colours(tmp_path):
    raster = open_raster(geotiff(tmp_path / "a.tif", GREY), Reading())
    legend = ["1: pins & <épicéas>", os.fsdecode(b"2: for\xeat")]
    with tiff_writer(
        tmp_path / "out.tif", raster, ["class"], np.uint8, legend, {1: (255, 0, 0), 2: (0, 9, 9)}
    ) as write:
        write(0, HOLE[None] + 1)
    with rasterio.open(tmp_path / "out.tif") as file:
        assert [file.tags()[f"LEGEND_{number}"] for number in (1, 2)] == [legend[0], "2: forêt"]
        assert file.colormap(1)[2] == (0, 9, 9, 255)
        assert file.nodata == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_names_need_not_be_utf_8(tmp_path):
    source, output = (tmp_path / os.fsdecode(name) for name in (b"for\xeat.tif", b"r\xe9sultat.tif"))
    geotiff(tmp_path / "a.tif", GREY).rename(source)
    for _ in range(2):
        write_like(source, output)
    assert place(output.rename(tmp_path / "out.tif"))[1] == north_up()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (100, "m²")),
        ({"transform": Affine(8, 6, 5e5, 6, -8, 0)}, (100, "m²")),
        ({"crs": "EPSG:2263", "transform": north_up(1e6, 2e5)}, (100, "US ft²")),
        ({"crs": None}, (100, "map units²")),
        ({"crs": "EPSG:4326", "transform": north_up(10, 50, 1e-4)}, None),
        ({"crs": None, "transform": None}, None),
    ],
)
def test_the_area_of_a_pixel(tmp_path, options, expected):
    area = pixel_area(open_raster(geotiff(tmp_path / "a.tif", GREY, **options), Reading()))
    assert (area and (area.size, area.unit)) == expected


def test_a_vrt_is_read_from_its_sources_and_their_sidecars(tmp_path):
    with_world_file("a.tfw")(tmp_path / "a.tif")
    vrt(tmp_path / "inner.vrt", "a.tif")
    outer = vrt(tmp_path / "outer.vrt", "inner.vrt")
    assert_array_equal(tk.read_image(outer), GREY)
    assert list(map(os.path.basename, files_read(outer))) == ["outer.vrt", "inner.vrt", "a.tif", "a.tfw"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("/vsicurl/https://example.invalid/a.tif", "only local files"),
        ("https://example.invalid/a.tif", "only local files"),
        ("remote.vrt", "only local files"),
        ("service.tif", "only local files"),
        ("missing.tif", "missing.tif: no such file"),
        ("a.vrt", "its own source"),
    ],
)
def test_a_vrt_is_refused_before_gdal_can_follow_it(tmp_path, monkeypatch, source, message):
    monkeypatch.setattr(rasterio, "DatasetReader", lambda *_, **__: pytest.fail("GDAL was given the file"))
    vrt(tmp_path / "remote.vrt", "/vsis3/bucket/a.tif")
    (tmp_path / "service.tif").write_text("<GDAL_WMS></GDAL_WMS>")
    with pytest.raises(tk.InputError, match=message):
        tk.read_image(vrt(tmp_path / "a.vrt", source))


def test_a_cut_geotiff_is_refused(tmp_path):
    path = geotiff(tmp_path / "a.tif", GREY)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(tk.InputError, match="cut short"):
        tk.read_image(path)
