"""A manifest's own columns beside the features, and the simpler values that the features must beat."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import texturekit as tk
from texturekit.dataset.loading import load_samples
from texturekit.studies.synthetic import texture


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """The risk adds up from the texture, the age and the site, so none of them is enough alone."""
    folder = tmp_path_factory.mktemp("patients")
    rng = np.random.default_rng(0)
    is_woven = rng.random(150) < 0.5
    table = pd.DataFrame({"path": [str(folder / f"{row}.png") for row in range(150)]})
    for path, woven in zip(table["path"], is_woven, strict=True):
        Image.fromarray(texture("weave" if woven else "pores", (32, 32), rng)).save(path)
    table["age"] = rng.uniform(30, 80, 150).round(1)
    table["site"] = rng.choice(["Lyon", "Oslo", "Pune"], 150)
    table["risk"] = is_woven + (table["age"] - 55) / 25 + (table["site"] == "Oslo")
    return table.assign(label=np.where(table["risk"] > 0.85, "high", "low"))


def test_numbers_and_words_follow_the_features(patients):
    untidy = patients[:4].assign(age=["61,5", "NA", "40", "50"], site=["Oslo", "oslo ", "", "Pune"], label=list("abab"))
    samples = load_samples(untidy, features="glcm", covariates=["Age", "site"])
    assert samples.names[-3:] == ("age", "site=oslo", "site=pune")
    nan = np.nan
    assert_array_equal(samples.values[:, -3:], [[61.5, 1, 0], [nan, 1, 0], [40, nan, nan], [50, 0, 1]])
    assert_array_equal(samples.baselines()["covariate"].values, samples.values[:, -3:])


@pytest.mark.parametrize("features", ["multiscale", "glcm"])
def test_both_together_beat_either_alone(patients, features):
    def error(**options):
        model = tk.TextureRegressor(features, **options).fit(patients[:100], patients["risk"][:100])
        return np.abs(model.predict(patients[100:]) - patients["risk"][100:]).mean()

    # The covariates alone cannot know the texture, which is worth an error of 0.5.
    assert error(covariates=["age", "site"]) < 0.25 < 0.5 < error()


def test_a_saved_model_takes_them_from_a_manifest_or_a_table_and_needs_them(cli, patients, textures):
    patients.to_csv("m.csv", index=False)
    assert cli("train", "m.csv", "--covariates", "age,site", "-o", "m.tkm")[0] == 0
    cli("extract", "m.csv", "-o", "t.parquet")
    model = tk.load_model("m.tkm")
    expected = tk.TextureClassifier(covariates=["age", "site"]).fit(patients).predict_proba(patients)
    assert model.covariates == ["age", "site"]
    assert_allclose(model.predict_proba(pd.read_parquet("t.parquet")), expected, atol=1e-6)
    for data in ("m.csv", "t.parquet"):
        rows = json.loads(cli("predict", "m.tkm", data, "--json")[1])["predictions"]
        assert_allclose([row["probability"] for row in rows], expected.max(axis=1), atol=1e-5)
    status, _, notices = cli("predict", "m.tkm", textures / "veins")
    assert status == 2 and "covariate 'age'" in notices[0]
    status, _, notices = cli("segment", "m.tkm", patients["path"][0], "-o", "s.tif")
    assert status == 2 and "covariates" in notices[0]


def test_a_new_category_counts_as_missing_and_is_named(patients, caplog):
    model = tk.TextureClassifier("glcm", covariates=["site"]).fit(patients)
    assert_array_equal(*(model.predict_proba(patients[:3].assign(site=site)) for site in ("Rome", None)))
    assert "rome" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [("height", "other columns are age"), ("label", "besides its path and target"), ("id", "150 different words")],
)
def test_a_bad_covariate_is_named(patients, name, message):
    with pytest.raises(tk.InputError, match=message):
        load_samples(patients.assign(id=patients["path"]), covariates=[name])
    with pytest.raises(tk.InputError, match="'>80' among its numbers"):
        load_samples(patients.assign(age=[">80", *patients["age"][1:]]), covariates=["age"])


@pytest.mark.parametrize("options", [{}, {"tile": 8}, {"voxel_size": 2}])
def test_the_size_is_that_of_the_mask(options):
    images = list(np.random.default_rng(0).random((4, 32, 32)))
    masks = [np.indices((32, 32))[0] < height for height in (8, 16, 24, 32)]
    samples = load_samples(images, list("aabb"), masks=masks, features="glcm", **options).baselines()["size"]
    expected = np.array([256, 512, 768, 1024]) * options.get("voxel_size", 1) ** 2
    assert_allclose(np.exp(samples.values[:, 0]), expected[samples.source])
    assert not load_samples(images, list("aabb"), features="glcm").baselines()
