import json
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.warp import transform_geom

import texturekit as tk
from texturekit.io.labels.class_names import read_class_names, write_class_names
from texturekit.io.sources import Source
from texturekit.segment import strokes
from texturekit.segment.held_out import PaintedScore
from texturekit.segment.painted import PaintedOptions, fit_rasters, load_painting, open_rasters, painted_images
from texturekit.segment.tuning import Tuned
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


def sampled(images, labels, **options):
    """Return what the pixel classifier would learn from."""
    found = load_painting(images, labels, PaintedOptions.of(**options)).strokes
    return painted_images(found, sorted({name for own in found for name in own.points}))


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


@pytest.mark.parametrize("valid_rows", [np.s_[:148], np.r_[:150, 151:200]])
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
    placed, matched = (sampled("scene.tif", labels)[0] for labels in ("part.tif", painted))
    assert_array_equal(placed.points, matched.points)
    assert_array_equal(placed.codes, matched.codes)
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


def test_a_chosen_band_is_the_only_one_used(scene, tmp_path):
    image, truth, painted = scene
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    tk.TextureClassifier(band=2).fit_painted(np.dstack([noise, image, noise[::-1]]), painted).save(tmp_path / "m.tkm")
    codes = tk.load_model(tmp_path / "m.tkm").segment(np.dstack([0 * image, image, 255 - image]))[0]
    assert np.mean(codes == truth) > 0.9


@pytest.mark.parametrize("n_strokes", [1, 4])
def test_strokes_that_mean_nothing_score_at_chance(n_strokes):
    """Neighbouring pixels would let a random split learn these labels by heart."""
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


def test_classes_that_were_not_held_out_have_no_score():
    nothing = PaintedScore.of(Tuned(None, np.empty(0), np.empty(0), "stroke", [0, 1]), [1, 2], 2, False)
    assert nothing.accuracy is None and nothing.unscored == [1, 2] and str(nothing).startswith("No score")
    tuned = Tuned(None, np.array([0, 0, 0, 0, 2]), np.array([0, 0, 0, 1, 2]), "stroke", [2])
    score = PaintedScore.of(tuned, list("abc"), 4, True)
    assert (score.accuracy, score.balanced_accuracy, score.recall) == (0.8, 0.875, {"a": 0.75, "c": 1.0})
    assert (score.held_out, score.optimistic, score.unscored) == ("polygon", ["c"], ["b"])
    assert "not the accuracy of the map" in str(score)


@pytest.mark.parametrize("cells", [2**22, 2**12])
def test_the_sample_is_even_and_strokes_are_whole_across_strips(monkeypatch, cells):
    monkeypatch.setattr(strokes, "STRIP_PIXELS", 2000)
    monkeypatch.setattr(strokes, "_MOST_CELLS", cells)
    painted = np.full((400, 300), 2, np.uint8)
    painted[:, :100] = 1
    painted[300:] = 0
    painted[350:360] = 1
    (image,) = sampled(np.random.default_rng(0).random(painted.shape), painted)
    assert_array_equal(painted[tuple(image.points.T)], image.codes + 1)
    assert np.bincount(image.codes).tolist() == [20_000, 20_000] and len(np.unique(image.points, axis=0)) == 40_000
    assert sorted(np.bincount(image.strokes)) == pytest.approx([20_000 / 11, 200_000 / 11, 20_000], rel=0.05)
    assert image.points[image.codes == 1].mean(axis=0) == pytest.approx([149.5, 199.5], abs=2)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros((40, 40), int), "nothing is painted"),
        (np.eye(40, dtype=int), "paint a second class"),
        (np.ones((40, 30), int), "shape"),
        (np.arange(1600).reshape(40, 40), "hard"),
    ],
)
def test_useless_labels_are_named(labels, message):
    with pytest.raises(tk.InputError, match=message):
        tk.TextureClassifier().fit_painted(np.eye(40), labels, window=8)


def two_phases(seed, edge=48):
    """Return a micrograph with a dark phase left of `edge`, its true labels, and a stroke on each phase."""
    rng = np.random.default_rng(seed)
    truth = np.where(np.indices((80, 96))[1] < edge, 1, 2).astype(np.uint8)
    image = np.choose(
        truth - 1, [texture("pores", truth.shape, rng) // 3, texture("weave", truth.shape, rng) // 2 + 128]
    )
    painted = np.zeros_like(truth)
    painted[10:70, 10:14] = 1
    painted[10:70, 82:86] = 2
    return image, truth, painted


@pytest.fixture
def micrographs(cli):
    """Five numbered images with a gap in their numbers. Three have strokes, and all have true labels."""
    for folder in ("images", "labels", "truth"):
        Path(folder).mkdir()
    for number in (1, 2, 3, 5, 8):
        image, truth, painted = two_phases(number, 30 + 4 * number)
        cv2.imwrite(f"images/m_{number}.png", image)
        cv2.imwrite(f"truth/m_{number}.png", truth)
        if number in (1, 3, 8):
            cv2.imwrite(f"labels/m_{number}_labels.tif", painted)


def test_a_folder_of_numbered_micrographs_trains_on_those_that_are_painted(cli, micrographs):
    status, out, err = cli("train", "images", "--labels", "labels", "-o", "m.tkm")
    assert status == 0 and not err
    assert "3 painted images (not used: 2 with no labels)" in out and "not the accuracy of the map" in out
    model = tk.load_model("m.tkm")
    assert model.predict(["images/m_2.png", "images/m_8.png"]).tolist() == [2, 1]
    assert model.predict_proba(["images/m_2.png"])[0] == pytest.approx([38 / 96, 58 / 96], abs=0.05)
    assert model.predict(["images/m_2.png"], regions=["truth/m_2.png"]).tolist() == [1, 2]
    assert model.unfamiliar(["images/m_1.png"]).tolist() == [False]
    rows = json.loads(cli("predict", "m.tkm", "images", "--json")[1])["predictions"]
    assert [row["probability"] for row in rows] == pytest.approx(model.predict_proba("images").max(axis=1), abs=1e-5)


def test_a_folder_lists_a_manifest_and_a_dataframe_give_the_same_pixels(micrographs):
    paths = [f"images/m_{number}.png" for number in (1, 2, 3, 8)]
    labels = ["labels/m_1_labels.tif", None, "labels/m_3_labels.tif", "labels/m_8_labels.tif"]
    frame = pd.DataFrame({"path": paths, "labels": labels})
    frame.rename(columns={"labels": "strokes"}).to_csv("list.csv", index=False)
    arrays = [list(map(tk.read_image, paths)), [path and tk.read_image(path) for path in labels]]
    expected = sampled("images", "labels")
    for form in [(paths, labels), (paths, "labels"), arrays, ("list.csv", "strokes"), (frame, frame["labels"])]:
        for own, other in zip(sampled(*form), expected, strict=True):
            assert_array_equal(own.raster.read().pixels, other.raster.read().pixels)
            assert_array_equal(own.points, other.points)


@pytest.mark.parametrize(
    ("name", "labels", "status", "message"),
    [
        ("m_9.png", np.ones((80, 96)), 2, "no image in images is named like labels/m_9.png"),
        ("m_2.png", np.ones((80, 90)), 2, "labels/m_2.png: the label image's shape (80, 90) differs"),
        ("m_1_labels.png", np.ones((80, 96)), 2, "holds m_1_labels.png, m_1_labels.tif"),
        ("m_2.jpg", np.ones((80, 96)), 2, "JPEG"),
        ("m_2.png", np.eye(80, 96)[..., None] * [0, 0, 255], 2, "numbers in labels/m_1_labels.tif, colours in"),
        ("m_2.png", np.zeros((80, 96)), 0, "nothing is painted on their valid pixels: images/m_2.png"),
    ],
)
def test_a_faulty_label_file_is_named(cli, micrographs, name, labels, status, message):
    cv2.imwrite(f"labels/{name}", labels.astype(np.uint8))
    done, _, err = cli("train", "images", "--labels", "labels", "-o", "m.tkm")
    assert done == status and message in err[0]


def test_one_label_file_does_not_serve_several_images(cli, micrographs):
    assert "5 images, and labels for 1" in cli("train", "images", "--labels", "truth/m_1.png", "-o", "m.tkm")[2][0]
    Path("images/more").mkdir()
    cv2.imwrite("images/more/m_1.png", two_phases(9)[0])
    assert "named like several images" in cli("train", "images", "--labels", "labels", "-o", "m.tkm")[2][0]


@pytest.mark.parametrize("levels", [4, 15, 255])
@pytest.mark.parametrize("background", [0, 255])
def test_a_soft_brush_is_refused(levels, background):
    layer = np.full((200, 200, 3), float(background))
    for row, colour in enumerate([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)]):
        cover = np.zeros(layer.shape[:2])
        cover[20 + 50 * row : 32 + 50 * row, 30:170] = 1
        cover = np.round(cv2.GaussianBlur(cover, (0, 0), 2) * levels)[..., None] / levels
        layer += cover * (np.array(colour) - background)
    with pytest.raises(tk.InputError, match="hard brush"):
        sampled(np.eye(200), layer.round().astype(np.uint8))


def test_palettes_must_agree(cli, micrographs):
    for number, palette in ((2, [0, 0, 0, 255, 0, 0, 0, 0, 255]), (5, [0, 0, 0, 0, 0, 255, 255, 0, 0])):
        marks = Image.fromarray(two_phases(0)[2])
        marks.putpalette(palette)
        marks.save(f"labels/m_{number}.png")
    assert "number their colours differently" in cli("train", "images", "--labels", "labels", "-o", "m.tkm")[2][0]
    write_class_names("labels", {1: "dark", 2: "light", "#ff0000": "dark", "#0000ff": "light"})
    found = load_painting("images", "labels", PaintedOptions.of()).strokes
    assert found[1].class_of == {1: "dark", 2: "light"} and found[3].class_of == {1: "light", 2: "dark"}


def test_grey_strokes_are_a_colour_among_colours():
    image, _, painted = two_phases(0)
    layers = [np.array([(0, 0, 0), (9, 9, 9), colour], np.uint8)[painted] for colour in ((255, 0, 0), (0, 0, 0))]
    found = load_painting([image, image], layers, PaintedOptions.of()).strokes
    assert [list(own.points) for own in found] == [["#090909", "#ff0000"], ["#090909"]]


def test_named_classes_keep_their_numbers_and_ignore_has_no_share(cli, micrographs):
    Path("labels/classes.csv").write_text("\ufeffValue;Class\r\n2;Ignore\r\n1;poré\r\n7;unused\r\n", "utf-8")
    trained = json.loads(cli("train", "images", "--labels", "labels", "-o", "m.tkm", "--json")[1])
    assert (trained["classes"], trained["values"], trained["n_images"]) == (["poré", "Ignore"], [1, 2], 3)
    assert tk.load_model("m.tkm").predict_proba(["images/m_2.png"]).tolist() == [[1, 0]]
    assert list(tk.evaluate("images", labels="labels").iou) == ["poré"]


def test_class_names_come_back_as_they_were_written(tmp_path):
    names = {1: "=a, b", 2: "007", 30: "NA", "#00ff00": "Föhre"}
    assert read_class_names(tmp_path) == {}
    write_class_names(tmp_path, names)
    assert read_class_names(tmp_path) == names


@pytest.mark.parametrize(
    ("rows", "message"),
    [("red,a", "row 2 has the value 'red'"), ("1,a\n1,b", "row 3 calls 1"), ("1,", "no class"), ("0,a", "not painted")],
)
def test_faulty_class_names_are_refused(tmp_path, rows, message):
    (tmp_path / "classes.csv").write_text(f"value,class\n{rows}\n")
    with pytest.raises(tk.InputError, match=message):
        read_class_names(tmp_path)


def test_open_rasters_can_be_trained_on_again_and_again():
    image, _, painted = two_phases(0)
    options = PaintedOptions.of()
    rasters = open_rasters([Source(np.dstack([image] * 3)), Source(image)], options)
    model, _ = fit_rasters(rasters, [painted, 0 * painted], {1: "pore"}, options)
    assert (model.classes, model.values, model.channels.kind) == (["pore", "2"], [1, 2], "grey")


def painted_volume():
    volume, truth, painted = map(np.array, zip(*map(two_phases, range(8)), strict=True))
    painted[[0, 2, 3, 4, 6, 7]] = 0
    return volume, truth, painted


def test_two_painted_slices_segment_a_volume():
    volume, truth, painted = painted_volume()
    model = tk.TextureClassifier().fit_painted(volume, painted)
    assert model.painted_score_.n_strokes == 4 and np.mean(model.segment(volume)[0] + 1 == truth) > 0.9


def test_a_volume_is_read_alike_from_an_array_a_file_or_its_slices(cli):
    volume, _, painted = painted_volume()
    tifffile.imwrite("volume.tif", volume)
    tifffile.imwrite("painted.tif", painted)
    for folder, stack in (("slices", volume), ("painted", painted)):
        Path(folder).mkdir()
        for number, plane in enumerate(stack):
            cv2.imwrite(f"{folder}/z{number}.png", plane)
    (expected,) = sampled(volume, painted)
    assert_array_equal(sampled("volume.tif", "painted.tif")[0].points, expected.points)
    for labels in ("painted.tif", "painted"):
        assert_array_equal(sampled("slices", labels, volume=True)[0].points, expected.points)
    assert len(sampled("slices", "painted")) == 2
    assert "only one has labels" in cli("evaluate", "volume.tif", "--labels", "painted.tif")[2][0]


def test_a_model_refuses_images_of_another_kind(cli):
    image, _, painted = two_phases(0)
    for name, size in (("a.tif", 0.5), ("near.tif", 0.7), ("far.tif", 0.8)):
        tifffile.imwrite(name, image, imagej=True, resolution=(1 / size, 1 / size), metadata={"unit": "um"})
    tifffile.imwrite("stack.tif", np.array([image] * 6))
    tk.TextureClassifier().fit_painted("a.tif", painted).save("m.tkm")
    model = tk.load_model("m.tkm")
    assert_array_equal(model.predict_proba(["near.tif"]), model.predict_proba([np.dstack([image] * 3)]))
    for other, message in [("far.tif", "0.8 µm"), ("stack.tif", "stack"), (image.astype(np.uint16), "16-bit")]:
        with pytest.raises(tk.InputError, match=message):
            model.predict([other])
    coloured = tk.TextureClassifier().fit_painted(np.dstack([image, image, 255 - image]), painted)
    with pytest.raises(tk.InputError, match="relies on colour"):
        coloured.predict([image])


@pytest.mark.parametrize("command", [["train", "-o", "m.tkm"], ["evaluate"]])
@pytest.mark.parametrize(
    "option", ["--features=glcm", "--classifier=bayes", "--pca=3", "--columns=a", "--spacing=2", "--tile=32"]
)
def test_options_with_no_meaning_for_pixels_are_refused(cli, micrographs, command, option):
    status, _, err = cli(*command, "images", "--labels", "labels", option)
    assert status == 2 and len(err) == 1 and option[2:].split("=")[0] in err[0]


def test_evaluate_says_whether_it_scored_strokes_or_the_map(cli, micrographs):
    on_strokes = json.loads(cli("evaluate", "images", "--labels", "labels", "--json")[1])
    assert not on_strokes["dense"] and on_strokes["share_error"] is None and on_strokes["n_images"] == 3
    assert np.sum(on_strokes["confusion"]) == 3 * 480 and "not the accuracy of the map" in on_strokes["scope"]
    status, out, _ = cli(
        "evaluate", "images", "--labels", "truth", "--folds=2", "--report=r.html", "--predictions=p.csv"
    )
    assert status == 0 and "Mean IoU on whole images" in out and "on whole images" in Path("r.html").read_text("utf-8")
    assert pd.read_csv("p.csv")["true_share"][::2].tolist() == pytest.approx(np.array([34, 38, 42, 50, 62]) / 96)


def test_a_fixed_split_scores_the_map_that_train_gives(cli):
    for number in range(4):
        side = "train" if number < 2 else "test"
        image, truth, painted = two_phases(number, 30 + 8 * number)
        for folder, pixels in (("images", image), ("labels", painted if side == "train" else truth)):
            Path(folder, side).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(f"{folder}/{side}/{number % 2}.png", pixels)
    result = tk.evaluate("images", labels="labels")
    model = tk.TextureClassifier().fit_painted("images", "labels")
    found = np.array([model.segment(f"images/test/{number}.png")[0] + 1 for number in range(2)])
    true = np.array([tk.read_image(f"labels/test/{number}.png") for number in range(2)])
    ious = {
        value: np.sum((found == value) & (true == value)) / np.sum((found == value) | (true == value))
        for value in (1, 2)
    }
    assert (
        result.dense and result.iou == pytest.approx(ious) and result.mean_iou == pytest.approx(sum(ious.values()) / 2)
    )
    assert result.share_error == pytest.approx(np.abs(np.mean(found - true, axis=(1, 2))).mean())
    low, high = result.intervals["mean_iou"]
    assert 0 <= low <= result.mean_iou <= high <= 1


def test_copies_are_left_out_together():
    images, truths, _ = map(list, zip(*map(two_phases, range(2)), strict=True))
    result = tk.evaluate([*images, images[0][::-1]], labels=[*truths, truths[0]])
    assert (result.n_images, result.n_groups, result.protocol) == (3, 2, "2 folds of whole images")


NOISE = np.random.default_rng(0).integers(0, 256, (60, 60), np.uint8)


def columns_of(values, widths):
    return np.tile(np.repeat(np.uint8(values), widths), (60, 1))


ON_WHITE = columns_of([255, 85, 255, 170, 255], [10, 4, 20, 4, 22])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([ON_WHITE, ON_WHITE], {85, 170}),
        ([ON_WHITE, ON_WHITE * (ON_WHITE != 255)], {85, 170}),
        ([ON_WHITE, columns_of([85, 170, 255], [20, 20, 20])], {85, 170, 255}),
        ([columns_of([85, 170, 255], [6, 6, 48])] * 2, {85, 170, 255}),
        ([columns_of([85, 255, 170], [13, 34, 13])] * 2, {85, 170, 255}),
        ([columns_of([85, 255], [4, 56])] * 2, {85, 255}),
    ],
)
def test_white_means_the_same_in_every_label_image(labels, classes, caplog):
    found = load_painting([NOISE, NOISE.T], labels, PaintedOptions.of()).strokes
    assert [set(own.points) for own in found] == [classes] * 2
    assert caplog.text.count("white (255) counts as " + ("a class" if 255 in classes else "not painted")) == 1


def test_dense_labels_that_leave_zeros_say_so(caplog):
    labels = columns_of([0, 1, 2], [6, 27, 27])
    images = [NOISE // 4 + 60 * labels, NOISE.T // 4 + 60 * labels]
    scope = tk.evaluate(images, labels=[labels] * 2).scope
    assert scope.startswith("10 % of the pixels") and "add 1" in scope and "accuracy of the map" not in scope
    tk.TextureClassifier().fit_painted(images[0], labels)
    assert "all but 10 %" in caplog.text


def test_a_fourth_band_of_data_is_not_taken_for_alpha():
    labels = columns_of([1, 0, 2], [10, 40, 10])
    bands = np.dstack([NOISE, NOISE.T, NOISE[::-1], NOISE[:, ::-1]])
    rgba = np.dstack([bands[..., :3], columns_of([0, 128, 255], [2, 1, 57])])
    model = tk.TextureClassifier().fit_painted(rgba, labels)
    assert (model.segment(rgba)[0] == -1).sum() == 120
    with pytest.raises(tk.InputError, match="channel_axis"):
        model.segment(bands)
    with pytest.raises(tk.InputError, match="channel_axis"):
        tk.TextureClassifier().fit_painted(bands, labels)
    assert (tk.TextureClassifier(channel_axis=-1).fit_painted(bands, labels).segment(bands)[0] >= 0).all()


def test_listed_label_files_go_with_the_images_of_their_names(cli):
    Path("in").mkdir()
    for name, value in (("a", 1), ("b", 2)):
        Image.fromarray(NOISE).save(f"in/{name}.png")
        Image.fromarray(columns_of([value, 0], [5, 55])).save(f"{name}_labels.png")
    labels = ["b_labels.png", "a_labels.png"]
    found = load_painting("in", labels, PaintedOptions.of()).strokes
    assert [(Path(own.raster.name).stem, *own.points) for own in found] == [("a", 1), ("b", 2)]
    with pytest.raises(tk.InputError, match="same order"):
        sampled(["in/a.png", "in/b.png"], labels)
    with pytest.raises(tk.InputError, match="does not pair"):
        sampled("in", ["a_labels.png", "other.png"])


def test_labels_for_some_slices_are_refused_with_advice(cli):
    for folder, numbers in (("slices", range(8)), ("labels", (2, 5))):
        Path(folder).mkdir()
        for number in numbers:
            tifffile.imwrite(f"{folder}/s{number}.tif", ON_WHITE)
    status, _, err = cli("train", "slices", "--labels", "labels", "--volume", "-o", "m.tkm")
    assert status == 2 and "2 of the 8 slices" in err[0]
