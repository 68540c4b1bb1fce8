"""Which images a defect detector learns, and which mask belongs to which image."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest

import texturekit as tk
from texturekit.anomaly import evaluation
from texturekit.anomaly.scanning import open_for_scanning
from texturekit.dataset.inference import load_dataset
from texturekit.features.request import Request
from texturekit.io.images.files import files_read
from texturekit.io.labels.masks import load_mask
from texturekit.io.sources import Source
from texturekit.studies.synthetic import good_part


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(names, image=None):
    for name in names.split():
        path = Path("set", f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(list(name.encode()))
        cv2.imwrite(str(path), good_part(rng, (64, 64)) if image is None else image)


def short(path):
    return path and Path(path).resolve().relative_to(Path("set").resolve()).with_suffix("").as_posix()


def load(data="set", y=None, training=True, **options):
    return load_dataset(data, y, task="defects", request=Request.of(), training=training, **options)


def defects(dataset):
    return {short(source.image): short(source.defect_mask) for source in dataset if source.label != "good"}


@pytest.mark.parametrize("folder", ["ground_truth/train", "train/ground_truth"])
@pytest.mark.parametrize("data", ["set", "set/train"])
def test_each_side_gets_its_own_masks(folder, data):
    write("train/good/0 train/crack/0 train/crack/1 test/good/0 test/crack/0")
    write(f"ground_truth/crack/0_mask {folder}/crack/0_mask")
    dataset = load(data)
    assert defects(dataset) == {"train/crack/0": f"{folder}/crack/0_mask", "train/crack/1": None}
    assert "2 defective to learn from, 1 with a defect mask" in dataset.summary()
    assert defects(load(training=False))["test/crack/0"] == "ground_truth/crack/0_mask"


@pytest.mark.parametrize("other", ["test", "monday"])
def test_a_test_images_mask_is_not_learnt(other, caplog):
    write(f"train/good/0 train/crack/0 train/crack/1 {other}/good/0 {other}/crack/0")
    write("ground_truth/crack/0_mask ground_truth/crack/1_mask")
    expected = {"train/crack/0": None, "train/crack/1": "ground_truth/crack/1_mask"}
    for data in ("set", "set/train", pd.DataFrame({"path": list(map(str, Path("set").glob("train/*/*")))})):
        caplog.clear()
        assert defects(load(data)) == expected
        assert "may be another image's" in caplog.text
    both = load("set/train", training=False, test=f"set/{other}")
    assert defects(both) == expected | {f"{other}/crack/0": "ground_truth/crack/0_mask"}


def test_a_mask_that_two_kinds_could_own_goes_to_neither():
    write("good/0 good/1 crack/0 crack/1 spot/0 mask/0 mask/1")
    assert defects(load()) == {"crack/0": None, "crack/1": "mask/1", "spot/0": None}


def test_a_folder_of_masks_is_no_kind_of_defect():
    write("good/0 NG/spot/0 mask/spot/0")
    paths = sorted(map(str, Path("set").rglob("*.png")))
    for data in ("set", paths, pd.DataFrame({"path": paths})):
        assert defects(load(data, training=False)) == {"NG/spot/0": "mask/spot/0"}


def test_masks_of_the_area_to_scan_are_not_masks_of_defects():
    write("good/0 NG/0 mask/good/0 mask/NG/0")
    assert defects(load(masks="set/mask")) == {"NG/0": None}


def test_a_second_folder_of_good_images_is_good():
    write("ok/0 ok_val/0 Good-2/0 not_ok/0 no_good/0 NOK/0 second_pass/0 val/0 line_2/good/0")
    dataset = load()
    assert dataset["label"].count("good") == 3
    assert set(defects(dataset)) == {"not_ok/0", "no_good/0", "NOK/0", "second_pass/0"}


@pytest.mark.parametrize("name", ["{}_{}", "{1}-{0}", "{} {}"])
def test_a_side_in_a_folders_name_makes_a_fixed_split(name):
    images = [("train", "good"), ("train", "spot"), ("test", "good"), ("test", "crack")]
    for side, kind in images:
        write("image")
        Path("set", name.format(side, kind)).mkdir()
        Path("set/image.png").rename(Path("set", name.format(side, kind), "0.png"))
    for data in ("set", pd.DataFrame({"path": list(map(str, Path("set").glob("*/*")))})):
        assert sorted((source.split, source.label) for source in load(data, training=False)) == sorted(images)
        assert sorted(short(source.image) for source in load(data)) == [f"{name.format(*own)}/0" for own in images[:2]]


def test_a_test_side_with_no_training_side_is_not_learnt():
    write("good/0 test_good/0 test_crack/0")
    with pytest.raises(tk.InputError, match="test_crack and test_good look like a test side"):
        load()


def test_a_folder_of_masks_may_be_named_after_its_images(caplog):
    write("good/0 NG/0 NG_mask/0 spot/0 spot-GT/0 dent/0")
    assert defects(load()) == {"NG/0": "NG_mask/0", "spot/0": "spot-GT/0", "dent/0": None}
    assert "no defect mask is used" not in caplog.text
    write("solder_mask/7")
    load()
    assert "solder_mask is taken to hold masks" in caplog.text


def test_masks_that_pair_with_nothing_get_a_notice(caplog):
    write("good/0 NG/0 mask/0_gt")
    assert defects(load()) == {"NG/0": None}
    assert "no defect mask is used from mask" in caplog.text


def test_labels_and_masks_may_be_stated():
    write("a b c marks/b")
    paths = ["set/a.png", "set/b.png", "set/c.png"]
    masks = [None, "set/marks/b.png", None]
    table = pd.DataFrame({"path": paths, "label": ["ok", "crack", "spot"], "defect_mask": masks})
    table.to_csv("m.csv", index=False)
    given = [load(paths, [1, -1, -1], defect_masks=each) for each in (masks, "set/marks")]
    for dataset in (load(table), load("m.csv"), *given):
        assert defects(dataset) == {"b": "marks/b", "c": None}
    for y, each, message in (
        (None, masks, "no image is defective"),
        ([1, -1, -1], masks[:2], "3 images but 2 defect masks"),
        ([1, 1, -1], "set/marks", "holds no mask"),
        ([-1, -1, -1], None, "says that an image is good"),
    ):
        with pytest.raises(tk.InputError, match=message):
            load(paths, y, defect_masks=each)


def test_the_masks_in_an_images_own_folder_are_joined():
    write("train/good/000 test/good/000 test/spot/000 test/spot/001")
    first, second = np.zeros((2, 64, 64), np.uint8)
    first[:8], second[-8:] = 240, 255
    write("ground_truth/spot/000/000 ground_truth/spot/001/000", first)
    write("ground_truth/spot/000/001", second)
    masks = [source.defect_mask for source in load(training=False) if source.label == "spot"]
    image = open_for_scanning(Source(first), Request.of())
    assert np.array_equal(load_mask(masks[0], image), (first | second) > 0)
    assert np.array_equal(load_mask(masks[1], image), first > 0)
    assert sum(name.endswith(".png") for name in files_read(masks[0])) == 2  # so the cache sees a change to either


@pytest.fixture
def learnt(monkeypatch):
    """The defective images that a detector is given."""
    names = []
    fit_model = evaluation.fit_model

    def noting(good, options, runner, defective):
        names.extend(short(source.image) for source in defective.values())
        return fit_model(good, options, runner)

    monkeypatch.setattr(evaluation, "fit_model", noting)
    return names


def test_evaluate_learns_nothing_that_is_related_to_a_test_image(learnt):
    write("train/good/0 train/good/1 train/good/2 train/crack/0 train/crack/mate test/good/0 test/crack/0")
    shutil.copy("set/test/crack/0.png", "set/train/crack/copy.png")
    shutil.copy("set/test/good/0.png", "set/train/good/copy.png")
    paths = sorted(map(str, Path("set").rglob("*.png")))
    groups = ["part" if short(path) in ("train/crack/mate", "test/crack/0") else path for path in paths]
    result = tk.evaluate(paths, groups=groups, defects=True)
    assert learnt == ["train/crack/0"]
    assert (result.n_train, result["n_train_defective"], result.n_good, result.n_defective) == (3, 1, 1, 1)
    assert "2 copies of other images" in result.kept_together
    assert "3 images were left out of training: 2 for copying, and 1 for overlapping or" in result.kept_together
    assert "a detector that learnt 3 good and 1 defective images" in result.kept_together
    assert "train would learn all 4 good and 3 defective" in result.kept_together


def test_group_mates_are_not_called_copies(learnt):
    write("train/good/a_0 train/good/b_0 train/good/c_0 test/good/a_1 test/crack/d_0")
    result = tk.evaluate("set", group_by=r"(\w)_\d", defects=True)
    assert (result.n_train, result.n_copies) == (2, 0)
    assert "1 image was left out of training: 1 for overlapping or sharing a group" in result.kept_together
    assert "cop" not in result.kept_together


def test_with_no_split_evaluate_learns_good_images_alone(learnt):
    write("good/0 good/1 good/2 good/3 NG/0")
    result = tk.evaluate("set", defects=True)
    assert (learnt, result.n_train_defective, result.n_defective) == ([], 0, 1)
    assert "train would learn the defective ones too" in result.kept_together
