import json

import cv2
import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from sklearn.metrics import recall_score, roc_auc_score

import texturekit as tk
from texturekit._core.errors import InputError
from texturekit.classification.report import calibration


def table(n=90, signal=1.5, seed=0):
    y = (np.arange(n) % 3 == 0).astype(int)
    return np.random.default_rng(seed).normal(size=(n, 4)) + signal * y[:, None] * [1, 0, 0, 0], y


@pytest.fixture
def manifest(tmp_path):
    """Equal textures in masks of two sizes. `age` tells the classes apart too, and `noise` tells nothing."""
    rng = np.random.default_rng(0)
    rows = []
    for number in range(30):
        side = (12, 30)[number % 2] + int(rng.integers(3))
        mask = np.zeros((40, 40), np.uint8)
        mask[:side, :side] = 255
        cv2.imwrite(str(tmp_path / f"{number}.png"), rng.integers(0, 256, (40, 40), np.uint8))
        cv2.imwrite(str(tmp_path / f"{number}_mask.png"), mask)
        rows.append([f"{number}.png", f"{number}_mask.png", number % 2, 2 * side + rng.random(), rng.random()])
    pd.DataFrame(rows, columns=["path", "mask", "label", "age", "noise"]).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"classifier": "bayes", "splits": 40},
        {"classifier": "nearest", "leave_one_out": True},
        {"test": table(seed=1)},
    ],
)
def test_the_auc_is_of_the_predictions_under_every_protocol(options):
    result = tk.evaluate(*table(), **options)
    frame = result.to_frame()
    assert result.positive == 1
    assert result.auc == pytest.approx(roc_auc_score(frame["label"], frame["probability_1"]))
    assert np.allclose(frame["probability_0"] + frame["probability_1"], 1)
    assert [result.specificity, result.sensitivity] == pytest.approx(result.recall)
    assert list(result.intervals) == ["accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity"]
    for key, (low, high) in result.intervals.items():
        assert 0 < low < getattr(result[key], "mean", result[key]) < high <= 1


def test_the_positive_class_can_be_named_as_text():
    result = tk.evaluate(*table(), classifier="bayes", positive="0")
    frame = result.to_frame()
    assert result.positive == 0
    assert result.sensitivity == pytest.approx(recall_score(frame["label"], frame["prediction"], pos_label=0))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.arange(90) % 2, {"positive": "ill"}, "one of the classes, 0 or 1"),
        (np.arange(90) % 3, {"positive": 1}, "needs two classes"),
        (np.arange(90.0), {"positive": 1, "target": True}, "positive does not go with target"),
        (np.arange(90) % 2, {"covariates": ["age"], "defects": True}, "covariates does not go with defects"),
        (np.arange(90) % 2, {"learning_curve": True, "defects": True}, "learning_curve does not go with defects"),
    ],
)
def test_options_that_cannot_apply_are_refused(y, options, message):
    with pytest.raises(InputError, match=message):
        tk.evaluate(table()[0], y, **options)


@pytest.mark.parametrize(("n_classes", "n_columns"), [(3, 3), (20, 20), (21, 0)])
def test_probabilities_are_listed_for_up_to_twenty_classes(n_classes, n_columns):
    result = tk.evaluate(table()[0], np.arange(90) % n_classes, classifier="bayes")
    assert result.to_frame().columns.str.startswith("probability_").sum() == n_columns
    assert (result.auc, result.positive, result.size_baseline, result.learning_curve) == (None,) * 4


def test_equal_textures_in_masks_of_two_sizes_are_shown_beside_size_alone(cli, manifest, tmp_path):
    arguments = ["evaluate", manifest, "--features", "radiomics", "--covariates", "noise"]
    found = json.loads(cli(*arguments, "--json")[1])
    assert found["accuracy"]["mean"] > 0.9
    assert found["size_baseline"] == found["baselines"]["size"]["auc"] == 1
    assert found["covariate_baseline"] == found["baselines"]["covariate"]["accuracy"] < 0.75
    assert "the covariates noise" in found["methods"]
    out = cli(*arguments, "--report", tmp_path / "page.html")[1]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for words in ("Size alone", "Covariates alone", "95 % interval", found["scope"][:40]):
        assert words in out
        assert words in page
    assert str(escape(found["methods"])) in page
    assert 'alt="ROC curve' in page
    assert 'alt="Calibration' in page


def test_a_baseline_is_scored_on_the_same_splits(manifest):
    rows = pd.read_csv(manifest)
    options = {"classifier": "nearest", "splits": 3, "seed": 4}
    result = tk.evaluate(manifest, features="statistics", covariates=["noise"], **options)
    alone = tk.evaluate(rows[["noise"]].to_numpy(), rows["label"], **options)
    assert (result.covariate_baseline, result.baselines["covariate"]["auc"]) == (alone.accuracy.mean, alone.auc)


def test_a_number_has_intervals_baselines_and_a_curve(manifest):
    result = tk.evaluate(manifest, features="statistics", target="age", learning_curve=True)
    assert result.size_baseline == result.baselines["size"]["mae"] < 0.2 * result.baseline_mae
    assert result.learning_curve[-1]["mae"] == pytest.approx(result.mae)
    for key in ("mae", "rmse", "r2"):
        assert result.intervals[key][0] < result[key] < result.intervals[key][1]
    assert str(escape(result.methods)) in result.to_html()


def test_the_learning_curve_says_whether_more_specimens_would_help():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 10
    centres = rng.normal(size=(10, 60))
    noise = rng.normal(size=(300, 60))
    hard, easy = (tk.evaluate(noise + gap * centres[y], y, classifier="bayes", learning_curve=True) for gap in (0.4, 5))
    assert [point["n_images"] for point in hard.learning_curve] == [30, 60, 120, 180, 240]
    assert hard.learning_curve[-1]["accuracy"] == hard.accuracy.mean
    assert hard.learning_curve_verdict.startswith("More specimens would probably help")
    assert easy.learning_curve_verdict.startswith("There is no sign")
    assert "Would more specimens help?" in hard.to_html()


def test_balanced_accuracy_lies_between_its_worst_and_best_where_folds_lack_classes():
    y = np.repeat([0, 1, 2, 3], [8, 7, 1, 1])
    result = tk.evaluate((y + np.linspace(0, 0.1, 17))[:, None], y, classifier="nearest")
    balanced = result.balanced_accuracy
    assert balanced.min < balanced.mean == 0.5 < balanced.max


def test_calibration_gives_the_share_of_positives_at_each_probability():
    probabilities = np.repeat([0.2, 0.9], 20)
    assert np.allclose(calibration(probabilities, np.arange(40) >= 15), [[0.2, 0.9], [0.25, 1]])


def test_an_angle_as_the_target_is_sent_to_features_that_see_direction():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 180, 80)
    images = []
    for angle in angles:
        fibres = cv2.GaussianBlur(rng.random((96, 96)), (0, 0), 4, sigmaY=0.8)
        turned = cv2.warpAffine(fibres, cv2.getRotationMatrix2D((48, 48), angle, 1), (96, 96))[24:72, 24:72]
        images.append(cv2.normalize(turned, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8))
    note = tk.evaluate(images, angles, target=True).tables()[1].note
    assert "ignore direction" in note
    assert "--features haralick" in note
    seeing = tk.evaluate(images, angles, target=True, features="haralick")
    assert seeing.mae < 0.4 * seeing.baseline_mae
    assert not seeing.tables()[1].note


def test_defects_have_intervals_and_methods():
    images = np.random.default_rng(0).normal(100, 5, (24, 48, 48))
    images[18:, 20:28, 20:28] = 30
    result = tk.evaluate(list(images), ["good"] * 18 + ["hole"] * 6, defects=True)
    assert result.detection_rate == 1
    assert result.intervals["detection_rate"] == pytest.approx([0.025 ** (1 / 6), 1], abs=0.04)  # exact, for 6 of 6
    assert result.intervals["image_auroc"][0] < result.image_auroc
    assert np.isnan(result.intervals["pixel_auroc"]).all()
    assert str(escape(result.methods)) in result.to_html()
