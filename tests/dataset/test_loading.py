"""From a user's data to samples: targets, features and the rows that stay together."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import texturekit as tk
from texturekit.dataset.loading import load_samples
from texturekit.studies.synthetic import PATTERNS, examples, texture

RNG = np.random.default_rng(0)


def as_file(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


@pytest.fixture(params=["file", "frame"])
def load(request, tmp_path):
    return lambda frame, **more: load_samples(as_file(frame, tmp_path) if request.param == "file" else frame, **more)


def table(labels, **columns):
    return pd.DataFrame({"label": labels, "a": RNG.random(len(labels)), **columns})


def test_labels_that_are_measurements_are_refused(load):
    for labels in (RNG.random(120).round(4), RNG.integers(0, 1000, 120)):
        with pytest.raises(tk.InputError, match="--target"):
            load(table(labels))
    assert len(set(load(table([0.5, 1.5, 2.5] * 10)).target)) == 3
    assert len(set(load(table(np.arange(100) // 2)).target)) == 50


def test_a_slip_of_case_is_one_class_and_a_code_is_not(load, caplog):
    assert set(load(table(["granite"] * 9 + ["Granite"] + ["slate"] * 10)).target) == {"granite", "slate"}
    assert "'Granite'" in caplog.text
    assert set(load(table(["AA", "Aa", "aa"] * 6)).target) == {"AA", "Aa", "aa"}
    assert len(set(load(table(["gre\u0300s", "grès", "slate"] * 2)).target)) == 2


def test_row_order_never_changes_the_features(load):
    frame = table(
        ["p", "q"] * 10,
        original_glcm_Id=RNG.random(20),
        area=np.sort(RNG.choice(900, 20, replace=False)),
        sample_id=RNG.choice(900, 20),
        running=np.arange(101, 121),
    )
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        assert load(rows).names == ("a", "original_glcm_Id", "area")


def test_hidden_values_of_a_masked_array_are_missing():
    values = np.ma.masked_greater([[1, 2], [3, 999], [5, 6], [7, 8]], 100)
    assert_array_equal(load_samples(values, [0, 0, 1, 1]).values, [[1, 2], [3, np.nan], [5, 6], [7, 8]])


def test_a_manifests_other_columns_are_kept_and_never_become_features(cli, textures):
    paths = sorted(textures.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    notes = {"depth": np.unique(labels, return_inverse=True)[1] + 0.5, "site": "=007"}
    pd.DataFrame({"path": paths, "label": labels, **notes}).to_csv("m.csv", index=False)
    assert cli("extract", "m.csv", "-o", "t.csv", "--features", "correlative")[0] == 0
    written = pd.read_csv("t.csv")
    assert list(written.columns[:4]) == ["path", "label", "depth", "site"] and set(written["site"]) == {"'=007"}
    for data in ("t.csv", written):
        assert len(load_samples(data).columns) == 30
        assert_array_equal(load_samples(data, task="numbers", target="depth").target, notes["depth"])
    assert load_samples(written.assign(own=RNG.random(48))).names[-1] == "own"


def test_columns_know_their_family_and_band():
    frame = tk.extract(list(RNG.random((4, 5, 16, 16))), "glcm,lbp", channel_axis=0, band=[4, 2]).assign(age=3.5)
    facts = {(column.family, column.band) for column in load_samples(frame, [0, 0, 1, 1]).columns}
    assert facts == {("glcm", 4), ("glcm", 2), ("lbp", 4), ("lbp", 2), ("", None)}


def resized(image):
    return np.asarray(Image.fromarray(image[:, ::-1]).resize((70, 70)))


def test_copies_are_found_through_a_table_however_it_is_shuffled_or_scaled():
    images, labels = examples(PATTERNS, 3, 96)
    frame = tk.extract([*images, *map(resized, images)], "haralick")
    pairs = np.arange(36) % 18
    order = RNG.permutation(36)
    shuffled = frame.iloc[order].reset_index(drop=True).iloc[:, :40]
    for rows, expected in ((frame, pairs), (shuffled, pairs[order]), (frame / frame.std(), pairs)):
        samples = load_samples(rows, np.array(labels)[expected])
        assert_array_equal(samples.units[:, None] == samples.units, expected[:, None] == expected)
        assert samples.n_copies == 18 and "18 copies" in samples.kept_together


def test_a_table_that_remembers_its_images_still_saves(tmp_path):
    frame = tk.extract(examples(["pores"], 2)[0], "glcm")
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_pickle(tmp_path / "t.pickle")
    assert pd.read_parquet(tmp_path / "t.parquet").equals(frame) and pd.read_pickle(tmp_path / "t.pickle").equals(frame)


def test_copies_with_different_labels_are_named(tmp_path, textures, caplog):
    shutil.copytree(textures, tmp_path / "set")
    Image.open(textures / "veins/veins_01.png").rotate(90).save(tmp_path / "set/pores/turned.png")
    assert load_samples(tmp_path / "set", features="glcm").n_groups == 48
    assert "veins_01.png (veins)" in caplog.text and "turned.png (pores)" in caplog.text


def test_subfolders_group_a_folder_a_list_of_its_paths_and_its_table(cli, textures):
    for number, path in enumerate(sorted(textures.glob("*/*.png"))):
        folder = Path("set", path.parent.name, f"specimen_{number % 4}")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    paths = sorted(Path("set").rglob("*.png"))
    labels = [path.parts[1] for path in paths]
    cli("extract", "set", "-o", "t.csv", "--features", "glcm")
    for data, y in (("set", None), (paths, labels), (tk.extract(paths, "glcm"), labels), ("t.csv", None)):
        assert load_samples(data, y, features="glcm").group == [path.parent.name for path in paths]
        assert load_samples(data, y, features="glcm", group_by="none").n_groups == 48


def test_one_image_under_several_masks_stays_together(tmp_path, textures):
    for half, name in enumerate(("left.png", "right.png")):
        Image.fromarray(np.indices((48, 48))[1] // 24 == half).save(tmp_path / name)
    rows = [(path, path.parent.name, mask) for path in textures.glob("*/*.png") for mask in ("left.png", "right.png")]
    manifest = as_file(pd.DataFrame(rows, columns=["path", "label", "mask"]), tmp_path)
    samples = load_samples(manifest, features="glcm")
    assert (samples.n_items, samples.n_groups) == (96, 48)


def test_tiles_stay_with_their_image():
    images, labels = examples(["pores", "weave"], 3, 64)
    frame = tk.extract(images, "glcm", tile=32)
    for samples in (load_samples(images, labels, features="glcm", tile=32), load_samples(frame, np.repeat(labels, 4))):
        assert (len(samples), samples.n_items, samples.n_groups) == (24, 6, 6)


def test_with_one_image_a_class_blocks_are_held_out_and_called_optimistic():
    images = [texture(name, (192, 192), RNG) for name in ("pores", "weave")]
    samples = load_samples(images, ["p", "w"], features="glcm", tile=32)
    assert (len(samples), samples.n_groups) == (72, 18) and "optimistic" in samples.kept_together
    first_block = [tile for tile, unit in zip(samples.tile, samples.units, strict=True) if unit == samples.units[0]]
    assert first_block == ["y0_x0", "y0_x32", "y32_x0", "y32_x32"]


def test_a_copy_on_the_test_side_joins_its_original():
    images, labels = examples(["pores", "weave"], 3, 96)
    fresh = texture("pores", (96, 96), RNG)
    samples = load_samples(images, labels, features="glcm", test=([fresh, resized(images[4])], ["pores", "weave"]))
    assert samples.in_test.tolist() == [False] * 6 + [True] * 2
    assert samples.units[7] == samples.units[4] and samples.n_groups == 7


def test_zoomed_copies_share_their_images_origin():
    images, labels = examples(["pores", "weave"], 3, 96)
    samples = load_samples(images, labels, zoom=True)
    assert samples.zoomed.any() and (samples.n_items, samples.n_groups) == (6, 6)
    assert_array_equal(samples.values[~samples.zoomed], tk.extract(images))
    assert_array_equal(samples.target, np.array(labels)[samples.source])


def test_the_cells_of_a_single_image_can_be_held_out_one_by_one(load):
    frame = table(["live", "dead"] * 10, path="missing.png", **{f"f{i}": RNG.random(20) for i in range(8)})
    assert load(frame).n_groups == 20 and "optimistic" in load(frame).kept_together
    assert load(frame.assign(path=[f"{row // 4}.png" for row in range(20)])).n_groups == 5


@pytest.mark.parametrize(("shared", "n_groups"), [(0, 3), (1, 3), (5, 2)])
def test_a_stray_copy_follows_its_original_and_many_join_two_groups(shared, n_groups):
    values = RNG.random((30, 6))
    values[10 : 10 + shared] = values[:shared]
    samples = load_samples(values, np.arange(30) % 2, groups=np.arange(30) // 10)
    assert samples.n_groups == n_groups
    assert_array_equal(samples.units[10 : 10 + shared], samples.units[:shared])
