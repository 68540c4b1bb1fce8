"""Whatever was labelled stays together, and each score says what it is for."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import texturekit as tk
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import load_samples
from texturekit.features.request import Request
from texturekit.studies.synthetic import texture


def study(n_patients=60, slices=5, seed=0):
    """Rows that resemble their patient's other rows, with random labels, and the notes that a study keeps."""
    rng = np.random.default_rng(seed)
    patient = np.arange(n_patients * slices) // slices
    values = rng.normal(size=(n_patients, 12))[patient] + 0.2 * rng.normal(size=(len(patient), 12))
    notes = {
        "label": rng.permutation(np.resize(["benign", "malignant"], n_patients))[patient],
        "sex": rng.choice(["f", "m"], n_patients)[patient],
        "scanner": rng.choice(["A", "B", "C"], n_patients)[patient],
        "Probe": [f"P{number}" for number in patient],
        "slice": [f"z{row % slices}" for row in range(len(patient))],
    }
    return pd.DataFrame(notes).join(pd.DataFrame(values).add_prefix("f"))


@pytest.mark.parametrize("seed", range(5))
def test_the_column_that_was_labelled_is_found_by_no_name(seed):
    table = study(seed=seed).sample(frac=1, random_state=0)
    table["diagnosis"] = table["label"].str.upper()
    table["block"] = table["Probe"] + table["slice"].str[1].astype(int).floordiv(3).astype(str)
    samples = load_samples(table)
    assert samples.group == table["Probe"].tolist() and "60 groups, from the column 'Probe'" in samples.kept_together
    assert not load_samples(table.drop(columns=["Probe", "block"])).group


def test_random_labels_score_chance_unless_the_user_asks_for_no_groups():
    table = study(120)
    assert abs(tk.evaluate(table, classifier="nearest").accuracy.mean - 0.5) < 0.1
    assert tk.evaluate(table, classifier="nearest", group_by="none").accuracy.mean > 0.95


def test_a_few_slips_and_gaps_do_not_hide_the_patients():
    table = study()
    table.loc[[0, 17, 101], "label"] = np.where(table["label"][[0, 17, 101]] == "benign", "malignant", "benign")
    table.loc[[5, 6], "Probe"] = [None, "p1 "]
    samples = load_samples(table)
    assert (samples.grouped_by, samples.n_groups) == ("the column 'Probe'", 61)


def test_with_few_specimens_the_finest_column_serves_and_chance_repeats_do_not():
    table = study(8, 10)
    table["farm"] = table["label"] + (table.groupby("label")["Probe"].rank("dense") % 2).astype(str)
    table["time"] = [f"t{row or 1}" for row in range(len(table))]
    assert load_samples(table).grouped_by == "the column 'Probe'"


def test_group_by_takes_a_column_and_names_the_columns_if_there_is_none():
    table = study().assign(ward=lambda rows: np.arange(len(rows)) % 7 + 0.5)
    assert load_samples(table, group_by="Scanner").n_groups == 3
    assert (
        load_samples(table, group_by="ward").n_groups == 7 and "ward" not in load_samples(table, group_by="ward").names
    )
    with pytest.raises(tk.InputError, match="other columns are sex, scanner"):
        load_samples(table, group_by="hospital")


def test_a_number_for_each_specimen_is_scored_on_new_specimens():
    table = study(150, 3).drop(columns="label")
    table["strength"] = np.random.default_rng(1).normal(size=150).repeat(3)
    result = tk.evaluate(table, target="strength")
    assert result.n_groups == 150 and result.r2 < 0.1 and 0.84 < result.coverage < 0.96


def photograph(rng, sigma, side=32):
    noise = gaussian_filter(rng.normal(size=(side, side)), sigma, mode="wrap")
    return np.clip(128 + 30 * noise / noise.std(), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_a_folder_for_each_specimen_is_found_under_any_labels(tmp_path, task):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"core_{row // 3}" / f"{row}.png" for row in range(36)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(photograph(rng, 1)).save(path)
    y = np.arange(36) // 3 % 2 if task == "classes" else rng.random(12).repeat(3)
    assert load_samples(paths, y, task=task, features="glcm").group == [path.parent.name for path in paths]


@pytest.fixture
def fields(tmp_path, monkeypatch):
    """The same 36 fields on six dates. Each has its own texture, and a random class."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    sigmas = rng.permutation(np.geomspace(0.5, 4, 36))
    features = []
    for field, crop in enumerate(rng.permutation(np.resize(["maize", "wheat"], 36))):
        y, x = field // 6 * 32, field % 6 * 32
        outline = [[x, y], [x + 32, y], [x + 32, y + 32], [x, y + 32], [x, y]]
        geometry = {"type": "Polygon", "coordinates": [outline]}
        features.append({"type": "Feature", "properties": {"class": crop}, "geometry": geometry})
    Path("fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    Path("dates").mkdir()
    for date in range(6):
        scene = np.block([[photograph(rng, sigma) for sigma in row] for row in sigmas.reshape(6, 6)])
        tifffile.imwrite(f"dates/{date}.tif", scene)
    return features


def test_fields_that_recur_on_several_dates_stay_together(cli, fields):
    cli("extract", "dates", "--regions", "fields.geojson", "--features", "glcm", "-o", "t.csv")
    for samples in (load_samples("dates", regions="fields.geojson", features="glcm"), load_samples("t.csv")):
        assert samples.n_groups == 36 and "regions that recur" in samples.kept_together
        assert all(len(set(samples.units[field::36])) == 1 for field in range(36))


def test_regions_that_are_too_small_are_counted_and_named(cli, fields):
    for field in fields[:5]:
        x, y = field["geometry"]["coordinates"][0][0]
        field["geometry"]["coordinates"] = [[[x, y], [x + 2, y], [x + 2, y + 2], [x, y + 2], [x, y]]]
        field["properties"]["class"] = "hedge"
    Path("fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": fields}))
    Path("m.csv").write_text("path\ndates/0.tif")
    for command in (["evaluate"], ["train", "-o", "m.tkm"]):
        status, out, notices = cli(*command, "m.csv", "--regions", "fields.geojson", "--json")
        result = json.loads(out)
        assert (status, result["n_images"]) == (1, 31)
        assert [failure["path"] for failure in result["failed"]] == [f"dates/0.tif#{n}" for n in range(1, 6)]
        assert any("5 of 36 regions" in line for line in notices) and any("'hedge'" in line for line in notices)
    assert len(tk.evaluate("m.csv", regions="fields.geojson").dataset["left_out"]) == 5


def test_each_score_says_what_it_is_for(textures):
    assert "new images of these same specimens" in load_samples(textures, features="glcm").scope
    assert "new specimens, if each group is one" in load_samples(study()).scope
    scenes = [texture(name, (96, 96), np.random.default_rng(0)) for name in ("pores", "weave")]
    assert "new views of the same specimen" in load_samples(scenes, ["p", "w"], features="glcm", tile=32).scope


def test_a_class_with_one_specimen_is_held_out_row_by_row_unless_the_groups_were_given():
    table = study(20)
    table.loc[table["Probe"] == "P0", "label"] = "cyst"
    samples = load_samples(table)
    assert samples.n_groups == 19 + 5 and "For 'cyst', the score is only for new views" in samples.scope
    assert load_samples(table, group_by="Probe").n_groups == 20


def test_a_coarser_column_that_divides_the_patients_does_not_serve(caplog):
    table = study(40, 6)
    table["run"] = table["label"] + (np.arange(len(table)) % 6).astype(str)
    assert load_samples(table).grouped_by == "the column 'Probe'" and "'run' also follows" in caplog.text


def test_patients_below_days_are_the_groups_and_parts_of_a_specimen_are_not(tmp_path):
    def groups(name):
        paths = [tmp_path / name(row, "ab"[row // 4 % 2]) for row in range(48)]
        labels = ["ab"[row // 4 % 2] for row in range(48)]
        return set(load_dataset(paths, labels, task="classes", request=Request.of())["group"])

    assert groups(lambda row, label: f"{label}/day{row % 2}/P{row // 4}/{row}.png") == {f"P{n}" for n in range(12)}
    assert groups(lambda row, label: f"{label}/slab{row // 24}/cut{row // 4}/{row}.png") == {"slab0", "slab1"}


def test_a_patients_number_is_no_feature_whatever_its_name():
    table = study()
    table["MRN"] = table.pop("Probe").str[1:].astype(int) * 7
    table["lesions"] = np.random.default_rng(0).integers(0, 12, len(table))
    samples = load_samples(table)
    assert (samples.grouped_by, samples.n_groups, samples.names[-1]) == ("the column 'MRN'", 60, "lesions")
    assert "MRN" not in samples.names


def test_a_column_that_repeats_with_mixed_targets_is_suggested(caplog):
    table = study().assign(label=np.random.default_rng(0).choice(["a", "b"], 300))
    assert not load_samples(table).group and "the values of Probe repeat" in caplog.text
