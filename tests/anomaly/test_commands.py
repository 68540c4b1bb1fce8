"""The commands, on synthetic parts."""

import csv
import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from sklearn.metrics import roc_auc_score

import texturekit as tk
from texturekit.anomaly import predict
from texturekit.anomaly.feature_maps import Extractor
from texturekit.cli.main import run
from texturekit.dataset.running import runner
from texturekit.studies.synthetic import good_part, write_parts


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    write_parts(folder, np.random.default_rng(0), n_good=20, n_each=2)
    return folder


@pytest.fixture(scope="module")
def model(parts, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "parts.tkm"
    assert run(["train", str(parts), "--defects", "--no-cache", "-o", str(path)]) == 0
    return path


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_the_commands_and_python_agree(cli, parts, model):
    tk.DefectDetector().fit(parts / "train/good").save("python.tkm")
    assert Path("python.tkm").read_bytes() == model.read_bytes()
    detector = tk.load_model(model)

    status, out, _ = cli("predict", model, parts / "test", "--heatmaps", "heat")
    rows = rows_of(out)
    assert (status, list(rows[0])) == (0, ["path", "score", "defective", "label"])
    paths = [Path(row["path"]) for row in rows]
    scores = [float(row["score"]) for row in rows]
    np.testing.assert_allclose(scores, -detector.score_samples(paths), atol=1e-6)
    assert [row["defective"] == "True" for row in rows] == (detector.predict(paths) == -1).tolist()
    heats = [detector.heatmap(path) for path in paths]
    for path, heat in zip(paths, heats, strict=True):
        written = tk.read_image("heat" / path.relative_to(parts / "test"))
        np.testing.assert_allclose(written, 1 + 254 * heat**2 / (1 + heat**2), atol=0.501)

    status, out, _ = cli("evaluate", parts, "--defects", "--json", "--report", "r.html", "--predictions", "p.csv")
    result = json.loads(out)
    is_bad = np.array([path.parent.name != "good" for path in paths])
    truths = [parts / "ground_truth" / path.parent.name / f"{path.stem}_mask.png" for path in paths]
    masks = [tk.read_image(truth) > 0 if truth.exists() else np.zeros((128, 128), bool) for truth in truths]
    assert result["image_auroc"] == pytest.approx(roc_auc_score(is_bad, scores))
    assert result["pixel_auroc"] == pytest.approx(roc_auc_score(np.ravel(masks), np.ravel(heats)), abs=1e-4)
    low, high = result["intervals"]["pixel_auroc"]
    assert 0.5 < low < result["pixel_auroc"] <= high <= 1
    assert result["false_alarm_rate"] == np.mean(np.array(scores)[~is_bad] > 1)
    assert (result["detection_rate"], sorted(result["kinds"])) == (1, ["blot", "crack", "scratch"])
    assert sorted(float(row["score"]) for row in rows_of(Path("p.csv").read_text())) == sorted(scores)
    assert Path("r.html").read_text().count("data:image/jpeg") == len(scores)


def test_evaluate_holds_out_good_images_where_there_is_no_split(cli, parts):
    shutil.copytree(parts / "test/good", "mine/OK")
    shutil.copytree(parts / "test/crack", "mine/<b>crack")
    result = tk.evaluate("mine", defects=True)
    assert (result.n_train, result.n_good, result.n_defective, result.image_auroc) == (8, 2, 2, 1)
    assert np.isnan(result.pixel_auroc)
    assert "<b>crack" not in result.to_html()


def test_a_copy_of_a_good_test_image_is_not_learnt(cli, parts):
    shutil.copytree(parts / "test", "mine/test")
    shutil.copytree(parts / "test/good", "mine/train/good", ignore=shutil.ignore_patterns("00[1-9]*"))
    for name in ("001.png", "002.png"):
        shutil.copy(parts / "train/good" / name, "mine/train/good")
    Path("mine/test/blot/bad.png").write_text("no image")
    status, out, _ = cli("evaluate", "mine", "--defects", "--json")
    result = json.loads(out)
    assert (status, result["n_train"], result["pixel_auroc"]) == (1, 2, None)
    assert [Path(failure["path"]).name for failure in result["failed"]] == ["bad.png"]
    assert result["kept_together"].startswith(
        "Kept together: 1 copy of another image. 1 image was left out of training"
    )


def test_heat_maps_never_replace_a_users_file_or_each_other(cli, model):
    Path("in").mkdir()
    for name in ("a.png", "a.jpg"):
        cv2.imwrite(f"in/{name}", good_part(np.random.default_rng(0), (70, 50)))
    status, _, err = cli("predict", model, "in", "--heatmaps", "in")
    assert (status, sorted(path.name for path in Path("in").iterdir())) == (2, ["a.jpg", "a.png"])
    assert "a folder of its own" in err[-1]
    for _ in range(2):  # the second run finds the first one's heat maps below its input
        status, out, _ = cli("predict", model, "in", "--heatmaps", "in/heat")
        assert (status, len(rows_of(out))) == (0, 2)
    assert sorted(path.name for path in Path("in/heat").iterdir()) == ["a.jpg.png", "a.png.png"]
    Path("own").mkdir()
    shutil.copy("in/a.png", "own/a.png")
    assert cli("predict", model, "in/a.jpg", "--heatmaps", "own")[0] == 2
    assert Path("own/a.png").read_bytes() == Path("in/a.png").read_bytes()


def test_a_scenes_heat_map_lies_where_it_does(cli, model):
    scene = good_part(np.random.default_rng(0), (1400, 100))
    scene[:300] = 0
    scene[1200:1210, 40:50] = 30
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)}
    with rasterio.open("scene.tif", "w", "GTiff", 100, 1400, 1, dtype="uint8", nodata=0, **place) as file:
        file.write(scene, 1)
    assert rows_of(cli("predict", model, "scene.tif", "--heatmaps", "heat")[1])[0]["defective"] == "True"
    with rasterio.open("heat/scene.tif") as file:
        heat = file.read(1)
        assert (file.crs, file.transform) == (place["crs"], place["transform"])
    assert np.array_equal(heat == 0, scene == 0)
    assert heat[1205, 45] > 128 > heat[:1100].max()


@pytest.fixture
def described(monkeypatch):
    """An entry for each image, tile or crop that the detector looks at."""
    shapes = []
    surface = Extractor.surface

    def noting(self, image):
        shapes.append(image.shape)
        return surface(self, image)

    monkeypatch.setattr(Extractor, "surface", noting)
    return shapes


class Workers(ThreadPoolExecutor):
    """Pickles its tasks and their results, as a cluster does, and counts the images of each activity."""

    def __init__(self):
        super().__init__(2)
        self.images = Counter()

    def submit(self, function, *arguments):
        compute_batch, items, _ = sent = pickle.loads(pickle.dumps(arguments))
        self.images[compute_batch.__self__.activity] += len(items)
        return super().submit(lambda: pickle.loads(pickle.dumps(function(*sent))))


def test_workers_do_every_step_and_the_cache_spares_all_but_changed_images(cli, parts, model, described):
    shutil.copytree(parts, "parts")

    def evaluate():
        with Workers() as workers:
            return tk.evaluate("parts", defects=True, executor=workers, cache=True), +workers.images

    first, work = evaluate()
    n_tests = first.n_good + first.n_defective
    assert work == {"Reading": 20 + first.n_good, "Learning": 20, "Setting the threshold": 20, "Scoring": n_tests}
    scores = first.to_frame().set_index("path")["score"]
    np.testing.assert_allclose(scores, -tk.load_model(model).score_samples(list(scores.index)), atol=1e-6)

    described.clear()
    assert cli("train", "parts", "--defects", "-o", "m.tkm")[0] == 0
    assert (described, Path("m.tkm").read_bytes()) == ([], model.read_bytes())

    cv2.imwrite("parts/ground_truth/crack/000_mask.png", np.full((128, 128), 255, np.uint8))
    again, work = evaluate()
    assert work == {"Scoring": 1}
    assert again.to_frame().equals(first.to_frame())
    assert again.pixel_auroc < first.pixel_auroc


def test_predict_reuses_scores_only_of_the_same_model(cli, parts, model, described):
    first = cli("predict", model, parts / "test/crack")[1]
    assert (cli("predict", model, parts / "test/crack")[1], len(described)) == (first, 2)
    cli("predict", Path(__file__).with_name("saved") / "parts.tkm", parts / "test/crack")
    assert len(described) == 4


def test_a_stopped_predict_resumes_to_the_same_table_and_heat_maps(cli, parts, model, described, monkeypatch):
    command = ["predict", model, parts / "test/good", "--no-cache", "--jobs", 1]
    cli(*command, "-o", "whole.csv", "--heatmaps", "whole")
    n_images = len(described)
    write_heatmap = predict.write_heatmap

    def interrupted(path, *rest):
        if path.name == "003.png":
            raise KeyboardInterrupt
        write_heatmap(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "_BATCH_IMAGES", 2)
        patch.setattr(predict, "write_heatmap", interrupted)
        assert cli(*command, "-o", "resumed.csv", "--heatmaps", "resumed")[0] == 130
    described.clear()
    assert cli(*command, "-o", "resumed.csv", "--heatmaps", "resumed")[0] == 0
    assert len(described) == n_images - 4
    assert Path("resumed.csv").read_bytes() == Path("whole.csv").read_bytes()
    for path in Path("whole").glob("*.png"):
        assert Path("resumed", path.name).read_bytes() == path.read_bytes()


def test_predict_skips_the_slow_imports(parts, model):
    script = "import sys; from texturekit.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", model, parts / "test/crack"]
    loaded = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert not {"pandas", "sklearn", "matplotlib", "rich", "rasterio", "onnxruntime"} & set(loaded)


def test_refusals(cli, parts, model):
    shutil.copytree(parts / "test", "all/one/test")
    Path("m.csv").write_text(f"path,label\n{parts}/test/good/000.png,0\n{parts}/test/blot/000.png,1\n")
    for arguments, message in (
        (("train", "all", "--defects", "-o", "m.tkm"), "the folder of one product"),
        (("train", "m.csv", "--defects", "-o", "m.tkm"), "label those 'good'"),
        (("train", parts, "--defects", "--tile", 32, "-o", "m.tkm"), "tile has no effect"),
        (("evaluate", parts / "train", "--defects"), "no defective images"),
        (("evaluate", parts, "--defects", "--folds", 3), "folds"),
        (("predict", model, parts / "test", "--regions", parts / "ground_truth"), "--regions"),
    ):
        status, _, err = cli(*arguments)
        [error] = [line for line in err if not line.startswith("texturekit: Data: ")]
        assert status == 2
        assert message in error
