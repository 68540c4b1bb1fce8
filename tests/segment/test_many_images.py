"""The segment command on many images: their files, the table of shares, and polygons."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import features, warp

import texturekit as tk
from texturekit.io.labels.polygons import Polygons
from texturekit.segment import task
from texturekit.studies.synthetic import texture
from writers import geotiff, north_up

CLASSES = {"=pores": "pores", "007": "weave", "Ignore": "fibres"}  # in the class image: 007, =pores, Ignore


@pytest.fixture(scope="module")
def sheets():
    rng = np.random.default_rng(0)
    return {name: texture(kind, (160, 160), rng) for name, kind in CLASSES.items()}


@pytest.fixture(scope="module")
def model_file(sheets, tmp_path_factory):
    corners = [(y, x) for y in range(0, 129, 32) for x in range(0, 129, 32)]
    tiles = [sheet[y : y + 32, x : x + 32] for sheet in sheets.values() for y, x in corners]
    path = tmp_path_factory.mktemp("model") / "m.tkm"
    tk.TextureClassifier(zoom=False).fit(tiles, np.repeat(list(sheets), len(corners))).save(path)
    return path


@pytest.fixture
def micrograph(sheets):
    """An island of pores in a weave, above an information strip."""
    image = sheets["007"].copy()
    image[35:90, 50:110] = sheets["=pores"][35:90, 50:110]
    image[128:] = sheets["Ignore"][128:]
    return image


@pytest.fixture
def images(cli, model_file, micrograph):
    shutil.copy(model_file, "m.tkm")
    os.makedirs("in/deep")
    Image.fromarray(micrograph).save("in/s_1.png")
    Image.fromarray(micrograph[:, :100]).save("in/s_3.png")
    tifffile.imwrite("in/deep/s_1.tif", micrograph, imagej=True, resolution=(2, 2), metadata={"unit": "um"})


def written(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_a_folder_of_numbered_micrographs_gives_files_for_each_and_one_table(cli, images):
    status, out, err = cli("segment", "m.tkm", "in", "-o", "out", "--table", "out/t.parquet")
    assert (status, err) == (0, []) and "3 images in out" in out
    endings = (".tif", "_confidence.tif", "_overlay.png", "_unfamiliar.tif")
    assert written("out") == [stem + end for stem in ("deep/s_1", "s_1", "s_3") for end in endings] + ["t.parquet"]
    table = pd.read_parquet("out/t.parquet")
    assert list(table.columns[:6]) == ["path", "class", "pixels", "share", "area", "unit"]
    assert table["class"].tolist() == ["007", "=pores"] * 3
    for path, rows in table.groupby("path"):
        counts = np.bincount(tifffile.imread(Path("out", Path(path).relative_to("in")).with_suffix(".tif")).ravel())
        assert counts[3] > 0 and rows["pixels"].tolist() == counts[1:3].tolist()
        assert_allclose(rows["share"], counts[1:3] / counts[1:3].sum())
        if path.endswith(".tif"):
            assert set(rows["unit"]) == {"µm²"} and rows["area"].tolist() == (counts[1:3] / 4).tolist()
        else:
            assert rows[["area", "unit"]].isna().all(axis=None)
    assert table["share"][1] == pytest.approx(55 * 60 / (128 * 160), abs=0.04)


def test_one_image_gives_the_same_alone_as_in_a_folder(cli, images):
    many = json.loads(cli("segment", "m.tkm", "in", "-o", "out", "--json")[1])
    alone = json.loads(cli("segment", "m.tkm", "in/s_1.png", "-o", "c.tif", "--json", "--table", "t.csv")[1])
    assert many["images"][1]["output"] == os.path.join("out", "s_1.tif")
    assert many["images"][1]["classes"] == alone["classes"]
    assert [(entry["class"], entry["value"]) for entry in alone["ignored"]] == [("Ignore", 3)]
    assert Path("c.tif").read_bytes() == Path("out/s_1.tif").read_bytes()
    assert ",=pores" not in Path("t.csv").read_text()


def test_large_images_go_by_tiles_and_keep_their_place_in_the_table(cli, images, monkeypatch):
    cli("segment", "m.tkm", "in", "-o", "out", "--table", "small.csv")
    monkeypatch.setattr(task, "_MOST_FOR_ONE_THREAD", 160 * 100)
    cli("segment", "m.tkm", "in", "-o", "out", "--table", "large.csv")
    assert Path("large.csv").read_text() == Path("small.csv").read_text()


def test_a_manifest_gives_its_masks_and_notes(cli, images):
    Image.fromarray(np.repeat(np.uint8([1, 2]), 80) * np.ones((160, 1), np.uint8)).save("mask.png")
    Path("list.csv").write_text("path,mask,mask_value,heat\nin/s_1.png,mask.png,2,A7\nin/s_3.png,,,B2\ngone.png,,,C\n")
    status, _, err = cli("segment", "m.tkm", "list.csv", "-o", "out", "--table", "t.csv")
    assert status == 1 and "gone.png" in err[0]
    assert pd.read_csv("t.csv")["heat"].tolist() == ["A7", "A7", "B2", "B2"]
    assert (tifffile.imread("out/s_1.tif") > 0).all(axis=0).tolist() == [False] * 80 + [True] * 80


def test_masks_are_paired_by_name(cli, images):
    os.mkdir("masks")
    Image.fromarray(np.arange(160)[:, None] < np.full(100, 64)).save("masks/s_3.png")
    status, _, err = cli("segment", "m.tkm", "in", "-o", "out", "--mask", "masks")
    assert status == 1 and "must hold one image named like" in err[0]
    assert np.count_nonzero(tifffile.imread("out/s_3.tif")) == 6400 and len(written("out")) == 4


def test_a_damaged_image_does_not_lose_the_others(cli, images):
    Path("in/s_2.png").write_bytes(Path("in/s_1.png").read_bytes()[:200])
    status, out, err = cli("segment", "m.tkm", "in", "-o", "out", "--table", "t.csv", "--json")
    assert status == 1 and err[0].count("s_2.png") == 1
    assert [Path(entry["path"]).name for entry in json.loads(out)["failed"]] == ["s_2.png"]
    assert pd.read_csv("t.csv")["path"].nunique() == 3 and len(written("out")) == 12


@pytest.mark.parametrize("name", ["s_1.jpg", "S_1_confidence.tif"])
def test_names_that_clash_are_refused_before_any_work(cli, images, name):
    Image.open("in/s_1.png").save(f"in/{name}")
    status, _, err = cli("segment", "m.tkm", "in", "-o", "out")
    assert status == 2 and "would both give" in err[0] and not os.path.exists("out")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "in"], "also an input"),
        (["-o", "c.tif"], "must be a folder"),
        (["-o", "theirs"], "s_3.tif would be replaced"),
        (["-o", "drawn", "--polygons"], "s_3.geojson would be replaced"),
        (["-o", "out", "--stride", "0"], "stride must be"),
        (["-o", "out", "--table", "t.txt"], "must end in"),
    ],
)
def test_a_job_that_would_lose_a_file_or_cannot_work_changes_nothing(cli, images, options, words):
    os.mkdir("theirs")
    os.mkdir("drawn")
    shutil.copy("in/deep/s_1.tif", "theirs/s_3.tif")
    Path("drawn/s_3.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    before = {name: Path(name).read_bytes() for name in written(".")}
    status, _, err = cli("segment", "m.tkm", "in", *options)
    assert (status, len(err)) == (2, 1) and words in err[0]
    assert {name: Path(name).read_bytes() for name in written(".")} == before


@pytest.mark.parametrize("output", ["in/out", "in"])
def test_a_rerun_does_not_segment_its_own_outputs(cli, images, output):
    shutil.rmtree("in/deep")
    command = ("segment", "m.tkm", "in", "-o", output, "--polygons", "--table", f"{output}/t.csv")
    assert cli(*command)[0] == 0
    first = written("in"), Path(output, "t.csv").read_text()
    assert cli(*command)[0] == 0
    assert (written("in"), Path(output, "t.csv").read_text()) == first


def test_an_image_that_is_all_ignored_has_no_shares(cli, images, sheets):
    Image.fromarray(sheets["Ignore"]).save("in/strip.png")
    status, out, _ = cli("segment", "m.tkm", "in", "-o", "out", "--table", "t.csv")
    last = pd.read_csv("t.csv").iloc[-1]
    assert status == 0 and "nan" not in out and last["pixels"] == 0 and np.isnan(last["share"])


def test_polygons_are_in_pixels_with_qupaths_classes_and_with_holes(cli, images):
    Image.fromarray(np.arange(160) < np.full((160, 1), 150)).save("mask.png")
    assert cli("segment", "m.tkm", "in/s_1.png", "-o", "c.tif", "--polygons", "--mask", "mask.png")[0] == 0
    patches = json.loads(Path("c.geojson").read_text())["features"]
    drawn = features.rasterize([(patch["geometry"], patch["properties"]["value"]) for patch in patches], (160, 160))
    assert_array_equal(drawn, tifffile.imread("c.tif"))
    weave = next(patch for patch in patches if patch["properties"]["class"] == "007")
    assert len(weave["geometry"]["coordinates"]) > 1
    assert weave["properties"]["classification"] == {"name": "007", "color": [31, 119, 180]}
    assert {tag.class_name for tag in Polygons("c.geojson").tags} == set(CLASSES)


@pytest.mark.parametrize("crs", ["EPSG:32633", "+proj=laea +lat_0=40 +lon_0=11 +datum=WGS84"])
def test_polygons_lie_on_the_map(cli, images, micrograph, crs):
    geotiff("scene.tif", micrograph, crs=crs, transform=north_up(300_000, 400_000))
    assert cli("segment", "m.tkm", "scene.tif", "-o", "c.tif", "--polygons")[0] == 0
    document = json.loads(Path("c.geojson").read_text())
    own_crs = document["crs"]["properties"]["name"] if crs.startswith("EPSG") else "OGC:CRS84"
    patches = [
        (warp.transform_geom(own_crs, crs, p["geometry"]), p["properties"]["value"]) for p in document["features"]
    ]
    with rasterio.open("scene.tif") as scene:
        assert_array_equal(
            features.rasterize(patches, scene.shape, transform=scene.transform), tifffile.imread("c.tif")
        )


def test_dask_workers_give_the_same_files(cli, images):
    distributed = pytest.importorskip("distributed")
    cli("segment", "m.tkm", "in", "-o", "here")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert cli("segment", "m.tkm", "in", "-o", "there", "--scheduler", cluster.scheduler_address)[0] == 0
        assert cli("segment", "m.tkm", "in/s_1.png", "-o", "c.tif", "--scheduler", cluster.scheduler_address)[0] == 0
    assert all(Path("there", name).read_bytes() == Path("here", name).read_bytes() for name in written("here"))
    assert Path("c.tif").read_bytes() == Path("here/s_1.tif").read_bytes()


def test_a_rerun_without_polygons_removes_only_our_own(cli, images):
    assert cli("segment", "m.tkm", "in", "-o", "out", "--polygons")[0] == 0
    Path("out/s_3.geojson").write_text("{}")
    assert cli("segment", "m.tkm", "in", "-o", "out")[0] == 0
    assert [name for name in written("out") if name.endswith(".geojson")] == ["s_3.geojson"]


@pytest.mark.parametrize(("size", "n_notices"), [(0.5, 0), (3, 1)])
def test_a_voxel_size_that_the_files_overrule_gets_one_notice(cli, images, size, n_notices):
    shutil.copy("in/deep/s_1.tif", "in/deep/other.tif")
    status, _, err = cli("segment", "m.tkm", "in", "-o", "out", "--voxel-size", size)
    assert status == 0 and sum("voxel size" in line for line in err) == n_notices
