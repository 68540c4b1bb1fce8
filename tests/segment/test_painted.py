import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.warp import transform_geom

import texturekit as tk
from texturekit.features.request import Request
from texturekit.segment import strokes
from texturekit.segment.painted import painted_samples
from texturekit.studies.synthetic import texture

CRS = rasterio.CRS.from_epsg(32633)


def position(column, row):
    return 5e5 + 10 * column, 4e6 - 10 * row


def starting_at(column, row):
    east, north = position(column, row)
    return rasterio.Affine(10, 0, east, 0, -10, north)


TRANSFORM = starting_at(0, 0)


def write_geotiff(name, bands, transform=TRANSFORM):
    count, height, width = bands.shape
    with rasterio.open(name, "w", "GTiff", width, height, count, CRS, transform, bands.dtype) as file:
        file.write(bands)


def write_fields(name, fields):
    """Each field is a class, then top, left, bottom and right in pixels. GeoJSON is in degrees."""
    features = []
    for label, top, left, bottom, right in fields:
        ring = [position(*place) for place in ((left, top), (right, top), (right, bottom), (left, bottom), (left, top))]
        geometry = transform_geom(CRS, "EPSG:4326", {"type": "Polygon", "coordinates": [ring]})
        features.append({"type": "Feature", "properties": {"class": label}, "geometry": geometry})
    Path(name).write_text(json.dumps({"type": "FeatureCollection", "features": features}))


@pytest.fixture
def four_bands(cli):
    """One texture throughout. Only near infrared parts the quarters, and GDAL tags that band as alpha."""
    rng = np.random.default_rng(0)
    truth = np.kron([[0, 1], [2, 0]], np.ones((100, 120), int))
    bands = np.array([texture("grains", truth.shape, rng) // 2 for _ in range(4)])
    bands[3] = bands[3] * np.array([1, 2, 0])[truth]
    write_geotiff("scene.tif", bands)
    return truth


FIELDS = [
    ("maïs", 0, 0, 100, 120),
    ("maïs", 120, 140, 190, 230),
    ("wood", 10, 130, 90, 230),
    ("water", 110, 10, 190, 110),
]


def test_four_bands_and_polygons_become_a_named_class_map_in_its_place(cli, four_bands):
    write_fields("fields.geojson", FIELDS)
    status, out, _ = cli("train", "scene.tif", "--labels", "fields.geojson", "--window", 16, "-o", "m.tkm", "--json")
    trained = json.loads(out)
    assert status == 0 and trained["classes"] == ["maïs", "water", "wood"]
    assert (
        trained["accuracy"] > 0.95 and trained["held_out"] == "polygon" and trained["optimistic"] == ["water", "wood"]
    )
    result = json.loads(cli("segment", "m.tkm", "scene.tif", "-o", "c.tif", "--json")[1])
    with rasterio.open("c.tif") as classes:
        assert (classes.crs, classes.transform, classes.tags()["LEGEND_2"]) == (CRS, TRANSFORM, "2: water")
        assert np.mean(classes.read(1) == np.array([1, 3, 2])[four_bands]) > 0.96
    assert result["area_unit"] == "m²"
    assert sum(entry["area"] for entry in result["classes"]) == pytest.approx(2000 * 2400)


@pytest.mark.parametrize("field", [("lost", 500, 500, 600, 600), ("lost", 20.6, 20.6, 20.7, 20.7)])
def test_a_class_of_polygons_that_holds_no_pixel_is_an_error(cli, four_bands, field):
    write_fields("fields.geojson", [field, *FIELDS])
    status, _, err = cli("train", "scene.tif", "--labels", "fields.geojson", "-o", "m.tkm")
    assert status == 2 and "class lost" in err[0]


@pytest.mark.parametrize("valid_rows", [np.s_[:148], np.r_[:120, 150]])
def test_a_class_painted_where_nothing_can_be_measured_is_an_error(scene, valid_rows):
    image, _, painted = scene
    mask = np.zeros(image.shape, bool)
    mask[valid_rows] = True
    with pytest.raises(tk.InputError, match="painted class 7"):
        tk.TextureClassifier().fit_painted(image, painted, mask=mask)


def test_a_label_raster_is_placed_by_its_geometry(cli, scene):
    image, _, painted = scene
    write_geotiff("scene.tif", image[None])
    write_geotiff("part.tif", painted[None, 10:160, 15:190], starting_at(15, 10))
    write_geotiff("far.tif", painted[None], starting_at(5000, 0))
    placed, matched = (painted_samples("scene.tif", labels, Request.of()) for labels in ("part.tif", painted))
    assert_array_equal(placed.values, matched.values)
    status, _, err = cli("train", "scene.tif", "--labels", "far.tif", "-o", "m.tkm")
    assert status == 2 and "overlap" in err[0]


@pytest.mark.parametrize("form", ["numbers", "palette", "colours on white"])
def test_painted_strokes_train_a_model_that_segments(cli, scene, form):
    image, truth, painted = scene
    alpha = np.full_like(image, 255)
    alpha[:10] = 0
    Image.fromarray(np.dstack([image, alpha])).save("scene.png")
    marks = Image.fromarray(painted)
    if form != "numbers":
        marks.putpalette([255, 255, 255, *(c for i in range(1, 8) for c in (30 * i, 0, 0))])
    (marks.convert("RGB") if form == "colours on white" else marks).save("painted.png")
    assert cli("train", "scene.png", "--labels", "painted.png", "-o", "m.tkm")[0] == 0
    model = tk.load_model("m.tkm")
    codes, confidence = model.segment("scene.png")
    assert model.classes_.tolist() == (["#1e0000", "#960000", "#d20000"] if form == "colours on white" else [1, 5, 7])
    assert (codes[:10] == -1).all() and np.isnan(confidence[:10]).all()
    assert confidence[10:].min() >= 1 / 3 and confidence[10:].max() <= 1
    assert np.mean((codes == truth)[10:]) > 0.95


def test_the_command_and_the_estimator_agree(cli, scene):
    image, _, painted = scene
    tifffile.imwrite("scene.tif", image)
    tifffile.imwrite("painted.tif", painted)
    model = tk.TextureClassifier().fit_painted(image, painted, window=16)
    _, out, _ = cli("train", "scene.tif", "--labels", "painted.tif", "--window", 16, "-o", "m.tkm")
    assert str(model.painted_score_) in out and "optimistic" in out
    assert_allclose(tk.load_model("m.tkm").segment(image)[1], model.segment(image)[1], atol=1e-5)


@pytest.mark.parametrize("suffix", ["", "@band=2"])
def test_columns_with_a_band_use_that_band(scene, suffix):
    image, truth, painted = scene
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    columns = [f"ms_shape_{name}_mean{suffix}" for name in ("slope1", "slope4", "valley2", "ridge2", "bend2", "spot1")]
    colour = np.dstack([noise, image, noise.T.reshape(image.shape)])
    model = tk.TextureClassifier(columns=columns, band=2).fit_painted(colour, painted)
    assert np.mean(model.segment(colour)[0] == truth) > 0.9


@pytest.mark.parametrize("n_strokes", [1, 4])
def test_strokes_that_mean_nothing_score_at_chance(n_strokes):
    """Overlapping windows would let a random split learn these labels by heart."""
    scores = []
    for seed in range(3):
        image = np.random.default_rng(seed).integers(0, 256, (400, 200), np.uint8)
        painted = np.zeros(image.shape, np.uint8)
        for stroke in range(2 * n_strokes):
            painted[20 + 45 * stroke : 30 + 45 * stroke, 20 : 20 + 160 // n_strokes] = 1 + stroke % 2
        score = tk.TextureClassifier().fit_painted(image, painted).painted_score_
        assert score.n_strokes == 2 * n_strokes and score.optimistic == ([1, 2] if n_strokes == 1 else [])
        scores.append(score.accuracy)
    assert np.mean(scores) < 0.7


def test_dabs_too_small_to_hold_out_give_no_score(scene):
    painted = np.zeros_like(scene[2])
    painted[50, 50:60] = 1
    painted[50, 170:180] = 2
    score = tk.TextureClassifier().fit_painted(scene[0], painted).painted_score_
    assert score.accuracy is None and score.unscored == [1, 2] and str(score).startswith("No score")


def test_a_learner_that_needs_more_windows_than_a_fold_has_still_trains(scene):
    image, truth, painted = scene
    model = tk.TextureClassifier(pca=28).fit_painted(image, painted)
    assert model.painted_score_.accuracy is None
    assert np.mean(model.segment(image)[0] == truth) > 0.8


def test_windows_keep_inside_broad_areas_and_every_stroke_has_its_turn(monkeypatch):
    monkeypatch.setattr(strokes, "_STRIP_VALUES", 1)
    painted = np.full((300, 200), 2, np.uint8)
    painted[:, :101] = 1
    painted[250:] = 0
    painted[280, 20:60] = 1
    image = np.random.default_rng(0).random(painted.shape)
    samples = painted_samples(image, painted, Request.of("lbp"), window=16)
    rows, columns = (samples.corners + 8).T
    assert_array_equal(painted[rows, columns], samples.target)
    assert np.bincount(samples.target).tolist() == [0, 400, 400]
    assert np.count_nonzero(rows == 280) == 10
    assert np.abs(columns - 100.5).min() >= 6


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros((40, 40), int), "nothing is painted"),
        (np.eye(40, dtype=int), "at least two"),
        (np.arange(1600).reshape(40, 40), "hard"),
    ],
)
def test_useless_labels_are_named(labels, message):
    with pytest.raises(tk.InputError, match=message):
        tk.TextureClassifier().fit_painted(np.eye(40), labels, window=8)
