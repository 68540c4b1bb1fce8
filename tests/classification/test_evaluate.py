import json
import re
import shutil
from base64 import b64decode
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, LeaveOneGroupOut

import texturekit as tk
from texturekit.learn.contrasts import separating_features
from texturekit.studies.synthetic import texture

QUICK = {"features": "haralick", "classifier": "nearest"}
QUICK_FLAGS = ["--features", "haralick", "--classifier", "nearest"]


def write(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.ascontiguousarray(image))


def specimen(rng, count=1, side=40):
    """Images that share a grain and a skew, so that features tell specimens apart."""
    blur = rng.uniform(0.6, 3, 2)
    power = rng.uniform(0.5, 3)
    images = [cv2.GaussianBlur(rng.random((side, side)), (0, 0), blur[0], sigmaY=blur[1]) for _ in range(count)]
    return [(255 * ((image - image.min()) / np.ptp(image)) ** power).astype(np.uint8) for image in images]


def printed(cli, *arguments):
    status, out, _ = cli(*arguments, "--json")
    assert status == 0
    return json.loads(out)


@pytest.mark.parametrize(
    ("ending", "change"),
    [
        ("png", lambda image: image[::-1, ::-1]),
        ("png", lambda image: cv2.resize(image, (41, 41), interpolation=cv2.INTER_CUBIC)),
        ("jpg", lambda image: image),
        ("png", lambda image: (0.7 * image).astype(np.uint8)),
    ],
    ids=["turned", "resized", "recompressed", "darker"],
)
def test_random_labels_with_copies_score_at_chance(cli, ending, change):
    rng = np.random.default_rng(0)
    for number in range(100):
        image = specimen(rng)[0]
        write(f"set/{'ab'[number % 2]}/{number}.png", image)
        write(f"set/{'ab'[number % 2]}/copy_{number}.{ending}", change(image))
    result = printed(cli, "evaluate", "set", *QUICK_FLAGS)
    assert (result["n_copies"], result["n_groups"], result["baseline"]) == (100, 100, 0.5)
    assert result["accuracy"]["mean"] < 0.65
    paths = sorted(Path("set").glob("*/*"))
    table = tk.extract(paths, "haralick")
    labels = [path.parent.name for path in paths]
    assert tk.evaluate(table, labels, classifier="nearest", cv=KFold(5, shuffle=True)).accuracy.mean < 0.68
    selection = tk.select(table, labels, size=6, search="random", samples=20)
    assert selection.subsets[0].accuracy < 0.72 and selection.held_out_accuracy < 0.65


def test_specimen_folders_are_groups_and_each_gets_a_score(cli):
    rng = np.random.default_rng(0)
    for number in range(24):
        for shot, image in enumerate(specimen(rng, 5, side=64)):
            write(f"set/{'ab'[number % 2]}/specimen_{number}/{shot}.png", image)
    _, out, _ = cli("evaluate", "set", *QUICK_FLAGS)
    assert out.startswith("Kept together: 24 groups, from subfolders") and "Groups: the worst 10 of 24" in out
    result = tk.evaluate("set", **QUICK)
    assert result.accuracy.mean < 0.65 < 0.75 < tk.evaluate("set", group_by="none", **QUICK).accuracy.mean
    frame = result.to_frame()
    by_group = (frame["label"] == frame["prediction"]).groupby(frame["group"]).mean()
    assert {each["group"]: each["accuracy"] for each in result.groups} == pytest.approx(by_group.to_dict())
    assert tk.evaluate("set", cv=LeaveOneGroupOut(), **QUICK).n_splits == 24


def test_one_duplicate_is_named_as_such_and_not_as_groups(cli, textures):
    shutil.copytree(textures, "set")
    original = next(Path("set").glob("*/*"))
    shutil.copy(original, original.with_name("again.png"))
    _, out, _ = cli("evaluate", "set", *QUICK_FLAGS, "--predictions", "answers.csv")
    assert out.splitlines()[0] == "Kept together: 1 copy of another image." and "grouped" not in out
    assert pd.read_csv("answers.csv")["group"].value_counts().tolist() == [2] + [1] * 47


def test_a_fixed_split_is_scored_as_given_and_copies_across_it_do_not_help(cli):
    rng = np.random.default_rng(0)
    for number in range(60):
        image = specimen(rng)[0]
        label = "aab"[number % 3]
        write(f"set/train/{label}/{number}.png", image)
        if number < 42:
            write(f"set/test/{label}/{number}.png", image[::-1, ::-1])
    result = printed(cli, "evaluate", "set", *QUICK_FLAGS)
    assert result["classes"] == ["a", "b"] and np.sum(result["confusion"], axis=1).tolist() == [28, 14]
    assert result["accuracy"]["mean"] < 0.75 and result["baseline"] == pytest.approx(2 / 3)
    assert "42 images were left out of training" in result["kept_together"]
    apart = printed(cli, "evaluate", "set/train", "--test", "set/test", *QUICK_FLAGS)
    assert apart == result | {key: apart[key] for key in ("dataset", "methods")}
    assert np.sum(printed(cli, "evaluate", "set", "--folds", 3, *QUICK_FLAGS)["confusion"]) == 60
    assert tk.select("set", size=4, search="random", samples=9, features="haralick").held_out_accuracy < 0.75


def test_a_test_side_scores_as_a_model_trained_on_the_rest():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = rng.normal(size=(90, 5)) + 0.5 * y[:, None]
    result = tk.evaluate(X[:60], y[:60], test=(X[60:], y[60:]))
    model = tk.TextureClassifier().fit(X[:60], y[:60])
    frame = result.to_frame().sort_index()
    assert frame.index.tolist() == list(range(60, 90)) and result.n_splits == 1
    assert_allclose(frame["probability"], model.predict_proba(X[60:]).max(axis=1))
    with pytest.raises(tk.InputError, match="no class of the test side"):
        tk.evaluate(X[:60], y[:60], test=(X[60:], y[60:] + 3))


def test_tiles_are_scored_by_image_or_with_one_image_a_class_by_block():
    rng = np.random.default_rng(0)
    labels = ["pores", "weave"] * 3
    images = [texture(label, (192, 192), rng) for label in labels]
    result = tk.evaluate(images, labels, tile=32, cv=KFold(3), **QUICK)
    assert result.confusion.tolist() == [[3, 0], [0, 3]] and "each image's tiles" in result.kept_together
    alone = tk.evaluate(images[:2], labels[:2], tile=32, **QUICK)
    assert "optimistic" in alone.kept_together and alone.confusion.trace() == len(alone.to_frame()) > 2


def test_the_command_and_the_function_give_the_same(cli, textures):
    options = ["--classifier", "bayes", "--splits", 4, "--seed", 3, "--predictions", "answers.csv"]
    expected = printed(cli, "evaluate", textures, "--features", "haralick", *options)
    result = tk.evaluate(textures, features="haralick", classifier="bayes", splits=4, seed=3)
    assert result.to_dict() == expected and all(hasattr(result, key) for key in expected)
    written = pd.read_csv("answers.csv")
    each_class = [f"probability_{name}" for name in sorted(set(written["label"]))]
    assert list(written) == ["path", "label", "prediction", "probability", "label_probability", "group", *each_class]
    assert written["label_probability"].is_monotonic_increasing
    pd.testing.assert_frame_equal(written, result.to_frame().reset_index(drop=True))


@pytest.mark.parametrize("paths", [True, False])
def test_select_keeps_repeated_rows_together_by_command_and_in_python(cli, paths):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 9))).add_prefix("f").assign(label=["a", "b"] * 30)
    frame = pd.concat([frame, frame], ignore_index=True)
    frame = frame.assign(path=[f"{row}.png" for row in frame.index]) if paths else frame
    frame.to_csv("table.csv", index=False)
    expected = printed(cli, "select", "table.csv", "--size", 2)
    selection = tk.select(frame, frame["label"], size=2)
    assert selection.to_dict() == expected and all(hasattr(selection, key) for key in expected)
    assert selection.subsets[0].accuracy < 0.8 and selection.held_out_accuracy < 0.65
    assert selection.to_frame()["features"][0] == expected["subsets"][0]["features"]
    assert "<img" in selection.to_html() and len(selection.plot().axes[0].patches) == 10


def test_a_result_lists_the_images_that_failed(cli, textures):
    shutil.copytree(textures, "set")
    broken = next(Path("set").glob("*/*"))
    broken.write_bytes(b"no image")
    result = tk.evaluate("set", on_failure=lambda path, reason: None, **QUICK)
    assert [each["path"] for each in result.failed] == [str(broken)] and result.n_images == 47


def test_a_poor_score_with_the_default_features_suggests_deep(textures):
    paths = sorted(textures.glob("*/*"))
    assert "--features deep" in tk.evaluate(paths, np.arange(48) % 2, classifier="bayes")._repr_html_()
    assert "deep" not in tk.evaluate(paths, np.arange(48) % 2, **QUICK)._repr_html_()
    assert "deep" not in tk.evaluate(paths[:16], np.arange(16) // 8, classifier="nearest")._repr_html_()


def test_the_page_shows_every_class_s_surest_mistakes_and_one_mean(tmp_path):
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [200, 200, 12])
    X = rng.normal(size=(412, 4))
    X[:, 2] += 1.5 * (y == 1)
    names = np.array(["<b>$x^$", "common", "rare"])
    result = tk.evaluate(X, names[y], classifier="bayes", groups=rng.geometric(0.2, 412), splits=12)
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    frame = result.to_frame()
    assert f"Mistakes in all: {(frame['label'] != frame['prediction']).sum()}." in page
    gallery = page.split("Surest mistakes")[1].split("<details")[0]
    sureness = list(map(int, re.findall(r"called [^,]+, (\d+)\s%", gallery)))
    assert len(sureness) == 24 and sureness == sorted(sureness, reverse=True)
    rare = frame[(frame["label"] == "rare") & (frame["prediction"] != "rare")]
    rare_suspects = page.split("Surest mistakes")[0].count("<b>rare,")
    assert gallery.count("<b>rare,") == min(8, len(rare) - rare_suspects)
    assert "<b>x2</b><br>\n      Higher in common than in &lt;b&gt;$x^$" in page and "<b>$x" not in page
    histogram = re.search(r'base64,([^"]+)" alt="Distribution of accuracy', page)[1]
    mean = f"{100 * result.accuracy.mean:.2f}"
    assert mean != f"{100 * result.accuracies.mean():.2f}"
    assert f">{mean}<" in page and f"mean {mean} %" in b64decode(histogram).decode()
    assert result.plot()._repr_png_().startswith(b"\x89PNG") and "&lt;b&gt;" in result._repr_html_()


def test_the_page_explains_in_words_and_images_even_with_no_mistake():
    rng = np.random.default_rng(0)
    labels = ["pores", "weave"] * 8
    result = tk.evaluate([texture(label, (48, 48), rng) for label in labels], labels, classifier="nearest")
    page = result.to_html()
    assert result.accuracy.mean == 1 and "No image was misclassified" in page
    contrast = page.split("What parts the closest classes")[1]
    meanings = {column.name: column.meaning for column in result.samples.columns}
    shown = re.findall(r"<code>(.+?)</code>", contrast)
    assert len(shown) == 3 and all(escape(meanings[name][1:]) in contrast for name in shown)
    assert contrast.count("data:image/jpeg") == 10


def test_the_features_that_part_two_classes_are_the_best_that_differ():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2 == 0
    X = (rng.normal(size=(300, 5)) + np.outer(y, [0, 2, -1, 0, 0])).round(1)
    X[:, 3] = X[:, 1] + 0.4 * rng.normal(size=300)
    found = separating_features(X[y], X[~y], 2)
    assert [each.column for each in found] == [1, 2]
    assert_allclose([each.auc for each in found], [roc_auc_score(y, X[:, 1]), roc_auc_score(y, X[:, 2])])


def test_planted_wrong_labels_come_first(data):
    paths = sorted((data / "kather_800").glob("*/*"))
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    rng = np.random.default_rng(0)
    planted = rng.choice(800, 16, replace=False)
    labels[planted] = (labels[planted] + rng.integers(1, 8, 16)) % 8
    first = tk.evaluate(tk.extract(paths), labels).to_frame().index[:24]
    assert len(set(first) & set(planted)) >= 15
