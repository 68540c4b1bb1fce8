import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.model_selection import KFold

import texturekit as tk
from texturekit.studies.synthetic import write_grains


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers") / "grains"
    write_grains(folder, np.random.default_rng(0), count=40, side=48)
    return folder / "labels.csv"


def paths_and_sizes(manifest):
    table = pd.read_csv(manifest)
    return [manifest.parent / name for name in table["path"]], table["size"].to_numpy()


def test_the_evaluate_command_and_its_python_twin_agree(cli, manifest):
    status, out, _ = cli("evaluate", manifest, "--target", "size", "--json", "--predictions", "held.csv")
    result = json.loads(out)
    paths, sizes = paths_and_sizes(manifest)
    twin = tk.evaluate(paths, sizes, target=True)
    assert status == 0 and result == twin.to_dict() | {key: result[key] for key in ("dataset", "methods")} | {
        "target": "size"
    }
    assert result["mae"] < result["baseline_mae"] / 2
    held_out = pd.read_csv("held.csv")
    assert list(held_out)[:6] == ["path", "label", "prediction", "low", "high", "group"]
    assert_allclose(held_out["prediction"], twin.to_frame()["prediction"])
    assert_allclose(twin.to_frame().sort_index()["label"], sizes)


def test_the_scores_are_those_of_fitting_each_fold_by_hand():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = np.exp(X[:, 0]) + rng.normal(size=60) / 4
    predicted = np.empty(60)
    interval = np.empty((60, 2))
    median = np.empty(60)
    for train, test in KFold(3).split(X):
        model = tk.TextureRegressor().fit(X[train], y[train])
        predicted[test] = model.predict(X[test])
        interval[test] = model.predict_interval(X[test])
        median[test] = np.median(y[train])
    result = tk.evaluate(X, y, target=True, cv=KFold(3))
    assert result.mae == pytest.approx(mean_absolute_error(y, predicted))
    assert result.rmse == pytest.approx(root_mean_squared_error(y, predicted))
    assert result.r2 == pytest.approx(r2_score(y, predicted))
    assert result.baseline_mae == pytest.approx(mean_absolute_error(y, median))
    assert result.coverage == pytest.approx(np.mean((interval[:, 0] <= y) & (y <= interval[:, 1])))


@pytest.mark.parametrize("options", [{}, {"tile": 24}])
def test_train_and_predict_agree_with_the_estimator(cli, manifest, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    trained = json.loads(cli("train", manifest, "--target", "Size", "-o", "m.tkm", "--json", *flags)[1])
    assert trained["n_images"] == 40
    table = pd.read_csv(io.StringIO(cli("predict", "m.tkm", manifest)[1]))
    assert list(table) == ["path", "prediction", "low", "high", "unfamiliar", "size"]
    paths, sizes = paths_and_sizes(manifest)
    twin = tk.TextureRegressor(**options).fit(paths, sizes)
    assert_allclose(table["prediction"], twin.predict(paths))
    assert_allclose(table[["low", "high"]], twin.predict_interval(paths))


def test_random_numbers_stay_unpredictable_when_each_image_has_a_mirrored_copy(manifest):
    images = list(map(tk.read_image, paths_and_sizes(manifest)[0]))
    numbers = np.random.default_rng(0).normal(size=40)
    result = tk.evaluate(images + [image[::-1] for image in images], np.tile(numbers, 2), target=True)
    assert result.n_copies == 40 and result.r2 < 0.2


@pytest.mark.parametrize("command", [["evaluate"], ["train", "-o", "m.tkm"]])
@pytest.mark.parametrize("cell", ["coarse", "2 mm"])
def test_a_target_that_is_no_number_names_its_row(cli, manifest, command, cell):
    paths = paths_and_sizes(manifest)[0]
    Path("list.csv").write_text(f"path,size\n{paths[0]},2\n{paths[1]},{cell}\n{paths[2]},4\n")
    status, _, err = cli(*command, "list.csv", "--target", "size")
    assert status == 2 and len(err) == 1 and "row 3" in err[0] and "size" in err[0]


def test_the_report_shows_each_group_and_keeps_users_text_as_text(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=60), "group": ["<b>", "east", "west"] * 20})
    table["<i>$size$"] = 10 ** table["a"] * np.where(table["group"] == "<b>", 5, 1)
    result = tk.evaluate(table, target="<i>$size$")
    assert result.groups[0]["group"] == "<b>" and result.groups[0]["bias"] < 0
    assert [axes.get_title() for axes in result.plot().axes] == ["Predicted against true", "Residuals"]
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<i>" not in page and "<td>&lt;b&gt;</td>" in page


def test_grain_sizes_of_real_sediment(data):
    result = tk.evaluate(data / "grain_size" / "labels.csv", target="median_px")
    assert result.mae < 22 and 0.85 < result.coverage < 0.95
