"""Outlines, `inspect`, and a threshold that moves after training."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet
import pytest
import rasterio
from rasterio.features import rasterize

import texturekit as tk
from texturekit.anomaly import outlines
from texturekit.anomaly.scanning import AnomalyMap
from texturekit.io.images.reading import Reading
from texturekit.io.outputs import claim_folder, claim_output
from texturekit.io.rasters import open_raster
from texturekit.studies.synthetic import good_part, paste_flaw

COLUMNS = ["path", "x", "y", "width", "height", "area", "score"]


def parts(count, seed):
    rng = np.random.default_rng(seed)
    return [good_part(rng, (96, 120)) for _ in range(count)]


def spotted():
    [image] = parts(1, 5)
    image[21:30, 75:87] = 10
    return image


def covered(defect, shape):
    ring = [*defect.polygon.tolist(), defect.polygon[0].tolist()]
    return rasterize([{"type": "Polygon", "coordinates": [ring]}], shape) > 0


def defects_of(cells, image, mask=None):
    valid = np.ones(cells.shape, bool)
    anomalies = AnomalyMap(cells.astype(np.float32), valid, image.size)
    return outlines.find_defects(anomalies, open_raster(image, Reading(), mask), 1.0)


@pytest.fixture(scope="module")
def fitted():
    return tk.DefectDetector(jobs=1).fit(parts(20, 0))


@pytest.fixture
def detector(fitted):
    return copy(fitted)


@pytest.mark.parametrize("kind", ["crack", "scratch", "blot", "stain"])
def test_the_top_outline_fits_the_flaw(detector, kind):
    rng = np.random.default_rng(1)
    overlaps = []
    for part in parts(7, 2):
        image, truth = paste_flaw(part, kind, rng)
        result = detector.inspect(image)
        inside = covered(result.defects[0], image.shape)
        overlaps.append((inside & truth).sum() / (inside | truth).sum())
    assert np.median(overlaps) > 0.6


@pytest.mark.parametrize("seed", range(20))
def test_any_map_gives_true_boxes_and_areas_in_order(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(16, 150, 2))
    cells = rng.gamma(2, rng.uniform(0.05, 1), [-(-side // 8) for side in shape]).astype(np.float32)
    defects = defects_of(cells, rng.normal(size=shape) ** 3, rng.random(shape) > 0.1 * (seed % 2))
    scores = [defect.score for defect in defects]
    assert scores[:1] == [peak for peak in [cells.max()] if peak > 1]
    assert scores == sorted(scores, reverse=True) and all(score > 1 for score in scores)
    for defect in defects:
        inside = covered(defect, shape)
        assert (defect.area, defect.box) == (inside.sum(), cv2.boundingRect(inside.view(np.uint8)))


def test_a_hill_is_cut_by_its_own_height_and_a_shoulder_is_no_defect():
    cells = np.full((20, 40), 0.4)
    cells[3:12, 3:12] = 2  # a halo over the threshold
    cells[6:8, 6:8] = 20
    cells[10, 10] = 2.5
    cells[14:17, 30:33] = 1.2
    strong, weak = defects_of(cells, np.ones((160, 320)))
    assert (strong.box, weak.box) == ((48, 48, 16, 16), (240, 112, 24, 24))


def test_a_huge_defect_is_outlined_without_its_pixels(monkeypatch):
    monkeypatch.setattr("texturekit.io.rasters.Raster.read", None)
    [defect] = defects_of(np.full((200, 200), 3), np.zeros((1597, 1600), np.uint8))
    assert (defect.box, defect.area) == ((0, 0, 1600, 1597), 1597 * 1600)
    [crack] = defects_of(3 * np.eye(200), np.zeros((1600, 1600), np.uint8))
    assert (crack.box, crack.area) == ((0, 0, 1600, 1600), 399 * 64)


def test_inspect_agrees_with_the_other_methods_from_any_thread(detector):
    images = [*parts(3, 3), spotted(), np.zeros((96, 120)), np.tile(spotted(), (1, 12))]
    alone = [detector.inspect(image) for image in images]
    assert [result.score for result in alone] == (-detector.score_samples(images)).tolist()
    assert [result.defective for result in alone] == (detector.predict(images) == -1).tolist()
    assert {result.defective for result in alone} == {False, True}
    assert alone[3].defects[0].box == pytest.approx((75, 21, 12, 9), abs=1)
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(detector.set_params(jobs=2).inspect, images * 6))
    for result, expected in zip(together, alone * 6, strict=True):
        np.testing.assert_array_equal(result.heatmap, expected.heatmap)
        assert repr(result) == repr(expected)


def test_a_masked_flaw_is_not_outlined(detector):
    mask = np.ones((96, 120), bool)
    mask[:48, 60:] = False
    result = detector.inspect(spotted(), mask)
    assert np.array_equal(np.isnan(result.heatmap), ~mask)
    assert not any(covered(defect, mask.shape)[~mask].any() for defect in result.defects)
    assert result.score < detector.inspect(spotted()).score / 2


def test_a_changed_offset_is_heeded_and_saved(detector, tmp_path):
    images = [*parts(9, 4), spotted()]
    detector.offset_ = np.median(detector.score_samples(images))
    verdicts = detector.predict(images).tolist()
    assert verdicts.count(-1) == 5
    assert [-1 if detector.inspect(image).defects else 1 for image in images] == verdicts
    detector.save(tmp_path / "moved.tkm")
    assert tk.load_model(tmp_path / "moved.tkm").predict(images).tolist() == verdicts


def test_false_alarms_change_without_training(cli, detector):
    cv2.imwrite("part.png", spotted())
    detector.save("strict.tkm")
    strict = detector.inspect("part.png").score
    loose = detector.set_params(false_alarms="40%").inspect("part.png").score
    assert loose > strict
    detector.save("loose.tkm")
    assert tk.load_model("loose.tkm").false_alarms == 0.4
    for arguments in (["loose.tkm"], ["strict.tkm", "--false-alarms", "0.4"]):
        _, out, _ = cli("predict", *arguments, "part.png", "--json")
        assert json.loads(out)["predictions"][0]["score"] == pytest.approx(loose)
    detector.false_alarms = 0.05
    assert detector.inspect("part.png").score == strict


def test_outlines_as_tables_and_polygons(cli, detector):
    detector.save("m.tkm")
    cv2.imwrite("bad.png", spotted())
    cv2.imwrite("good.png", parts(1, 0)[0])
    defects = detector.inspect("bad.png").defects
    expected = [dict(zip(COLUMNS, ["bad.png", *d.box, d.area, round(d.score, 6)], strict=True)) for d in defects]
    for name in ("o.csv", "o.parquet", "o.geojson"):
        assert cli("predict", "m.tkm", "good.png", "bad.png", "--outlines", name)[0] == 0
        assert cli("predict", "m.tkm", "good.png", "--outlines", f"n{name}")[0] == 0
    written = list(csv.DictReader(Path("o.csv").read_text().splitlines()))
    assert written == [{name: str(cell) for name, cell in row.items()} for row in expected]
    assert pyarrow.parquet.read_table("o.parquet").to_pylist() == expected
    features = json.loads(Path("o.geojson").read_text())["features"]
    assert [feature["properties"] for feature in features] == expected
    assert features[0]["geometry"]["coordinates"][0][:-1] == defects[0].polygon.tolist()
    assert Path("no.csv").read_text() == ",".join(COLUMNS) + "\n"
    assert pyarrow.parquet.read_schema("no.parquet") == pyarrow.parquet.read_schema("o.parquet")
    assert json.loads(Path("no.geojson").read_text())["features"] == []


def test_a_scene_gives_polygons_on_its_map(cli, detector):
    detector.save("m.tkm")
    cv2.imwrite("plain.png", spotted())
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)}
    with rasterio.open("scene.tif", "w", "GTiff", 120, 96, 1, dtype="uint8", **place) as scene:
        scene.write(spotted(), 1)
    assert cli("predict", "m.tkm", "scene.tif", "--outlines", "o.geojson")[0] == 0
    collection = json.loads(Path("o.geojson").read_text())
    top = collection["features"][0]
    assert collection["crs"]["properties"]["name"].endswith("32633")
    x, y, width, height = detector.inspect(spotted()).defects[0].box
    west, north = 500_000 + 2 * x, 4_000_000 - 2 * y
    assert rasterio.features.bounds(top) == (west, north - 2 * height, west + 2 * width, north)
    assert (top["properties"]["physical_area"], top["properties"]["unit"]) == (4 * top["properties"]["area"], "m²")
    status, _, error = cli("predict", "m.tkm", "scene.tif", "plain.png", "--outlines", "mixed.geojson")
    assert (status, "cannot share" in error[-1], Path("mixed.geojson").exists()) == (2, True, False)


def test_options_that_cannot_apply_are_refused(cli, detector):
    detector.save("m.tkm")
    tk.TextureRegressor().fit([[1.0], [2.0], [3.0]], [10, 20, 30]).save("number.tkm")
    cv2.imwrite("a.png", spotted())
    Path("list.csv").write_text("path\na.png\n")
    for arguments, words in (
        (["number.tkm", "--outlines", "o.csv"], "--outlines needs a model of defects"),
        (["number.tkm", "--false-alarms", "1%"], "--false-alarms needs a model of defects"),
        (["m.tkm", "--outlines", "o.txt"], "must end in"),
        (["m.tkm", "--outlines", "list.csv"], "also an input"),
        (["m.tkm", "--outlines", "o.csv", "-o", "o.csv"], "a file of its own"),
    ):
        status, _, error = cli("predict", *arguments, "list.csv")
        assert (status, words in error[-1]) == (2, True), error


def test_the_next_run_clears_the_drafts_of_a_killed_one(cli, detector):
    detector.save("m.tkm")
    cv2.imwrite("a.png", spotted())
    dead = [Path("heat/.a.png.0123abcd.part"), Path("heat/day/.gone.tif.89abcdef.part")]
    kept = [Path("heat", name) for name in ("notes.part", ".t.csv.0123abcd.part", "busy/.b.png.0123abcd.part")]
    Path("heat").mkdir()
    with claim_output("heat/t.csv"), claim_folder("heat/busy", ["b.png"]):
        for path in dead + kept:
            path.parent.mkdir(exist_ok=True)
            path.touch()
        assert cli("predict", "m.tkm", "a.png", "--heatmaps", "heat")[0] == 0
    assert [path for path in dead + kept if path.exists()] == kept
