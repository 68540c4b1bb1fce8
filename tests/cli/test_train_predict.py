import csv
import io
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import texturekit as tk
from texturekit.studies.synthetic import examples

ANSWERS = ["prediction", "probability", "unfamiliar"]


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def model(textures, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.tkm"
    tk.TextureClassifier("lbp").fit(textures).save(path)
    return path


@pytest.mark.parametrize("options", [{}, {"tile": 24}, {"features": "glcm", "levels": 8, "classifier": "bayes"}])
def test_the_commands_and_the_estimator_give_equal_results(cli, textures, options):
    assert cli("train", textures, "-o", "m.tkm", *(f"--{name}={value}" for name, value in options.items()))[0] == 0
    paths = sorted(textures.glob("*/*.png"))
    twin = tk.TextureClassifier(**options).fit(paths, [path.parent.name for path in paths])
    twin.save("twin.tkm")
    assert Path("twin.tkm").read_bytes() == Path("m.tkm").read_bytes()
    table = pd.read_csv(io.StringIO(cli("predict", "m.tkm", textures)[1]))
    assert table["prediction"].tolist() == twin.predict(paths).tolist()
    assert table["unfamiliar"].tolist() == twin.unfamiliar(paths).tolist()
    assert_allclose(table["probability"], twin.predict_proba(paths).max(axis=1), atol=1e-6)


def test_train_uses_only_the_training_side_of_a_fixed_split(cli, textures):
    for side, names in (("train", ["pores", "weave"]), ("test", ["pores", "veins"])):
        for name in names:
            shutil.copytree(textures / name, f"data/{side}/{name}")
    result = json.loads(cli("train", "data", "-o", "m.tkm", "--features", "lbp", "--json")[1])
    assert (result["n_images"], result["classes"]) == (16, ["pores", "weave"])


def test_predict_keeps_what_the_input_says_after_its_own_columns(cli, model, textures):
    image = next(textures.glob("weave/*.png"))
    assert list(rows_of(cli("predict", model, image)[1])[0]) == ["path", *ANSWERS]
    assert rows_of(cli("predict", model, textures)[1])[0]["label"] == "fibres"
    Path("list.csv").write_text(f"path,label,Prediction,depth,note\n{image},01,old,007,=1+1\n{image},,,,\n")
    first, second = rows_of(cli("predict", model, "list.csv")[1])
    assert list(first) == ["path", *ANSWERS, "label", "input_Prediction", "depth", "note"]
    assert [first["prediction"], *list(first.values())[4:]] == ["weave", "01", "old", "007", "'=1+1"]
    assert list(second.values())[4:] == [""] * 4


def test_a_table_of_features_is_answered_as_its_images_are(cli, textures):
    cli("extract", textures, "-o", "tiles.csv", "--features", "lbp", "--tile", 24)
    assert cli("train", "tiles.csv", "-o", "m.tkm")[0] == 0
    from_table = pd.read_csv(io.StringIO(cli("predict", "m.tkm", "tiles.csv")[1]))
    from_images = pd.read_csv(io.StringIO(cli("predict", "m.tkm", textures)[1]))
    assert len(from_table) == 48
    pd.testing.assert_frame_equal(from_table, from_images)


def test_each_region_gets_a_row(cli, model):
    images, _ = examples(("pores", "weave"), 1)
    regions = np.hstack([np.full((48, 48), 9), np.full((48, 48), 4)]).astype(np.uint8)
    regions[0, 0] = 5
    cv2.imwrite("scene.png", np.hstack(images))
    cv2.imwrite("regions.png", regions)
    status, out, err = cli("predict", model, "scene.png", "--regions", "regions.png")
    assert list(rows_of(out)[0]) == ["path", "region", *ANSWERS]
    assert [(row["region"], row["prediction"]) for row in rows_of(out)] == [("4", "weave"), ("5", ""), ("9", "pores")]
    assert status == 0 and "1 of 3 regions are too small" in err[0]
    cli("extract", "scene.png", "--regions", "regions.png", "--features", "lbp", "-o", "regions.csv")
    assert cli("predict", model, "regions.csv")[1] == out
    cli("predict", model, "scene.png", "--regions", "regions.png", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["probability"].isna().tolist() == [False, True, False]


def test_a_model_remembers_the_masks_value_until_told_another(cli, textures):
    cv2.imwrite("mask.png", np.tile(np.uint8([1, 2]).repeat(24), (48, 1)))
    cli("train", textures, "-o", "m.tkm", "--features", "lbp", "--mask", "mask.png", "--mask-value", 2)
    images, _ = examples(("pores", "weave"), 1)
    cv2.imwrite("both.png", np.hstack([images[0][:, :24], images[1][:, :24]]))
    for extra, expected in (([], "weave"), (["--mask-value", 1], "pores")):
        assert (
            rows_of(cli("predict", "m.tkm", "both.png", "--mask", "mask.png", *extra)[1])[0]["prediction"] == expected
        )
    assert cli("predict", "m.tkm", "both.png")[0] == 0


def test_an_image_that_the_model_cannot_take_is_named_and_the_rest_go_on(cli, model, textures):
    np.save("bands.npy", np.random.default_rng(0).random((48, 48, 5)))
    status, out, _ = cli("predict", model, "bands.npy", textures / "weave", "--json")
    result = json.loads(out)
    assert (status, len(result["predictions"])) == (1, 8)
    assert result["failed"][0]["path"] == "bands.npy" and "grey or RGB" in result["failed"][0]["reason"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--target", "size", "--pca", "3"], "--pca does not go with --target"),
        (["--defects", "--target", "size"], "--target does not go with --defects"),
        (["--window", "16"], "--window goes with --labels"),
        (["--levels", "8"], "levels has no effect"),
        (["-o", "labels.csv"], "name of an image or a table"),
    ],
)
def test_options_that_would_have_no_effect_are_refused(cli, textures, extra, message):
    status, _, err = cli("train", textures, "-o", "m.tkm", *extra)
    assert status == 2 and message in err[0] and len(err) == 1
