"""The same data gives the same answer, however it arrives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

import texturekit as tk
from texturekit.cli.main import run
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import load_samples
from texturekit.features.request import Request
from texturekit.studies.synthetic import examples, texture

QUICK = {"features": "glcm", "classifier": "nearest"}
KINDS = ("pores", "weave", "veins")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return Path(path).as_posix()


def write_data(root, rng, labels=KINDS[:2], specimens=3, sides=("",), count=2):
    """Write root/[side/]label/[specimen/]n.png, with one copy among them, and return the manifest in folder order."""
    rows = []
    for side in sides:
        for label in labels if side != "train" or "good" not in labels else ["good"]:
            for specimen in range(specimens or 3):
                name = f"{side}{label}{specimen}"
                for number in range(count):
                    image = texture(rng.choice(KINDS[:2]) if label != "good" else "pores", (32, 32), rng)
                    path = Path(root, side, label, name if specimens else "", f"{name}_{number}.png")
                    rows.append({"path": save(path, image), "label": label, "group": name, "split": side})
    copy = rows[0] | {"path": rows[0]["path"].replace(".png", "_copy.png")}
    save(copy["path"], np.asarray(Image.open(rows[0]["path"]))[::-1])
    table = pd.DataFrame([*rows, copy]).sort_values("path", ignore_index=True)
    return table.drop(columns=["group"] * (not specimens) + ["split"] * (sides == ("",)))


def table_forms(table):
    """A table as files and as DataFrames, the way people hold them."""
    table.to_csv("t.csv", index=False)
    table.rename(columns=str.upper).to_csv("semicolons.csv", index=False, sep=";", encoding="utf-8-sig")
    table.to_parquet("t.parquet")
    capitals = table.rename(columns={"path": "PATH", "group": "Group", "split": "Split", "label": "Label"})
    return ["t.csv", "semicolons.csv", "t.parquet", table, capitals, table.set_index("path")]


def outcome(result):
    """The scores, and each sample's answer and group."""
    words = ("kept_together", "dataset", "methods", "target")
    scores = {key: value for key, value in result.to_dict().items() if key not in words}
    rows = result.to_frame()
    rows = rows[[name for name in ("path", "prediction", "score", "group") if name in rows]]
    return json.dumps(scores, default=str), rows.sort_values("path").to_numpy().tolist()


LAYOUTS = {
    "seed": st.integers(0, 999),
    "specimens": st.sampled_from([0, 3, 4]),
    "sides": st.sampled_from([("",), ("train", "test"), ("Train", "holdout"), ("train", "val", "test")]),
}


@settings(phases=[Phase.generate], max_examples=8)
@given(**LAYOUTS)
def test_classes_score_alike_in_every_form(seed, specimens, sides):
    shutil.rmtree("set", ignore_errors=True)
    table = write_data("set", np.random.default_rng(seed), specimens=specimens, sides=sides)
    assert run(["manifest", "set", "-o", "written.csv"]) == 0
    assert run(["extract", "set", "-o", "features.csv", "--features", "glcm"]) == 0
    forms = [(data, None) for data in table_forms(table)]
    forms += [(table[["path", "label"]], None), ("written.csv", None), (table["path"].tolist(), table["label"])]
    forms += [("features.csv", None), (pd.read_csv("features.csv"), None), (tk.extract("set", "glcm"), None)]
    expected = tk.evaluate("set", **QUICK)
    assert expected.n_copies == 1
    assert ("fixed" in expected.protocol) == (len(sides) > 1)
    for data, y in forms:
        assert outcome(tk.evaluate(data, y, **QUICK)) == outcome(expected)


@settings(phases=[Phase.generate], max_examples=4)
@given(**LAYOUTS)
def test_numbers_score_alike_in_every_form(seed, specimens, sides):
    shutil.rmtree("set", ignore_errors=True)
    rng = np.random.default_rng(seed)
    table = write_data("set", rng, specimens=specimens, sides=sides).drop(columns="label")
    table["size"] = np.where(np.arange(len(table)) == 3, np.nan, rng.random(len(table)).round(3))
    forms = table_forms(table)
    assert run(["manifest", "t.csv", "--target", "size", "-o", "written.csv"]) == 0
    assert run(["extract", "t.csv", "-o", "features.csv", "--features", "glcm"]) == 0
    expected = outcome(tk.evaluate("t.csv", target="size", features="glcm"))
    for data in [*forms, "features.csv", pd.read_csv("features.csv", float_precision="round_trip"), "written.csv"]:
        assert outcome(tk.evaluate(data, target="size", features="glcm")) == expected
    as_list = tk.evaluate(table["path"], table["size"], target=True, groups=table.get("group"), features="glcm")
    assert outcome(as_list) == expected


@settings(phases=[Phase.generate], max_examples=2)
@given(LAYOUTS["seed"], st.sampled_from([("",), ("train", "test")]))
def test_defects_score_alike_in_every_form(seed, sides):
    shutil.rmtree("set", ignore_errors=True)
    table = write_data("set", np.random.default_rng(seed), ("good", "crack"), sides=sides)
    assert run(["manifest", "set", "--defects", "-o", "written.csv"]) == 0
    csv, _, parquet, _, capitals, _ = table_forms(table)
    expected = outcome(tk.evaluate("set", defects=True))
    for data in (csv, parquet, capitals, "written.csv", table["path"].tolist()):
        assert outcome(tk.evaluate(data, defects=True)) == expected


@settings(phases=[Phase.generate], max_examples=3)
@given(**LAYOUTS)
def test_exploring_finds_the_same_in_every_form(seed, specimens, sides):
    shutil.rmtree("set", ignore_errors=True)
    table = write_data("set", np.random.default_rng(seed), specimens=specimens, sides=sides)
    assert run(["extract", "set", "-o", "features.parquet", "--features", "glcm"]) == 0
    expected = tk.explore("set", "glcm").to_frame()
    assert expected["copy_of"].notna().sum() == 1
    for data in [*table_forms(table), table["path"].tolist(), "features.parquet", tk.extract("set", "glcm")]:
        assert tk.explore(data, "glcm").to_frame().equals(expected)


def test_joined_tables_keep_every_image_and_its_copies():
    images, labels = examples(KINDS, 6, 64)
    blurred = [np.asarray(Image.fromarray(image).resize((48, 48))) for image in images[:6]]
    parts = [images[:6], images[6:12], images[12:], blurred]
    y = labels + labels[:6]
    expected = tk.evaluate([*images, *blurred], y, **QUICK)
    assert (expected.n_images, expected.n_copies) == (24, 6)
    for renumbered in (False, True):
        table = pd.concat([tk.extract(part, "glcm") for part in parts], ignore_index=renumbered)
        assert tk.evaluate(table, y, classifier="nearest").to_dict()["confusion"] == expected.to_dict()["confusion"]
        assert load_samples(table, y).n_groups == 18


def test_joined_tables_of_tiles_keep_their_images_apart():
    images, labels = examples(KINDS[:2], 4, 32)
    table = pd.concat([tk.extract(part, "glcm", tile=16) for part in (images[:4], images[4:])])
    table.to_csv("t.csv")
    for data in (table, pd.read_csv("t.csv")):
        assert load_samples(data, np.repeat(labels, 4)).n_items == 8


def test_a_train_and_a_test_table_can_be_joined_or_given_apart():
    images, labels = examples(KINDS[:2], 6)
    train, test = (tk.extract(images[side::2], "glcm").assign(label=labels[side::2]) for side in (0, 1))
    apart = tk.evaluate(train, test=test, classifier="nearest")
    together = tk.evaluate(pd.concat([train.assign(split="train"), test.assign(split="test")]), classifier="nearest")
    assert apart.protocol == together.protocol == "a fixed split, 6 for training and 6 for testing"
    assert apart.accuracy == together.accuracy


@pytest.fixture
def manifest():
    return write_data("set", np.random.default_rng(0), specimens=0, count=3)


def test_numeric_notes_never_stand_in_for_the_images(manifest):
    size = np.random.default_rng(0).random(len(manifest))
    table = manifest.assign(size=size, **{f"note{n}": size * n for n in range(1, 10)})
    for data in table_forms(table):
        assert load_samples(data, task="numbers", target="size").settings.sets == ["multiscale"]
    assert load_samples(table, task="numbers", target="size", columns=["note1"]).names == ("note1",)


def test_columns_before_the_measured_ones_are_notes_in_every_form(manifest):
    features = tk.extract(manifest["path"], "glcm")
    table = pd.concat([manifest.assign(age=np.arange(len(manifest)) % 5 + 0.5), features], axis=1)
    for data in [*table_forms(table), table.drop(columns="path")]:
        assert load_samples(data).names == tuple(features.columns)


@pytest.mark.parametrize("words", [("train", "holdout"), ("TRAIN", "Dev"), ("Training", "eval"), ("", "external")])
def test_any_one_other_word_is_the_test_side(manifest, words):
    tested = np.arange(len(manifest)) % 3 == 2
    for data in table_forms(manifest.assign(split=np.where(tested, words[1], words[0]))):
        assert load_samples(data, features="glcm").in_test.tolist() == tested.tolist()
        assert load_samples(data, features="glcm", training=True).paths == manifest["path"][~tested].tolist()


def test_copies_are_found_through_a_table_while_its_images_exist(cli, textures):
    shutil.copytree(textures, "set")
    for path in list(Path("set").glob("*/*.png")):
        Image.open(path).save(path.with_suffix(".jpg"), quality=90)
    cli("extract", "set", "-o", "f.csv", "--features", "glcm")
    assert load_samples("f.csv").n_copies == load_samples("set", features="glcm").n_copies == 48
    shutil.rmtree("set")
    assert "Copies were not checked" in load_samples("f.csv").kept_together


def test_group_names_that_look_alike_are_one_group(manifest):
    spellings = ["slab 1", "slab 1\xa0", "slab\xa01", "Slab 1", "\u200bslab  1", "3", "3.0"]
    for data in table_forms(manifest.assign(group=np.resize(spellings, len(manifest)))):
        assert set(load_samples(data, features="glcm").group) == {"slab 1", "3"}


@pytest.mark.parametrize(("column", "option"), [("size", "--target"), ("kind", "--class-column")])
def test_rows_with_no_target_are_named_and_left_out(cli, manifest, column, option):
    table = manifest.assign(size=np.linspace(1, 2, len(manifest)), kind=manifest["label"])
    table.loc[[4, 7], column] = None
    table.to_csv("m.csv", index=False)
    status, out, notices = cli("evaluate", "m.csv", option, column, "--features", "glcm", "--json")
    result = json.loads(out)
    assert status == 0 and result["n_images"] == len(table) - 2
    assert [row["path"] for row in result["dataset"]["left_out"]] == table["path"][[4, 7]].tolist()
    assert f"from the column {column!r}" in result["dataset"]["summary"] and table["path"][7] in notices[0]


def test_a_class_column_of_another_name_is_suggested_and_works(cli, manifest):
    table = manifest.assign(lung_metastasis=manifest.pop("label").eq("pores").astype(int), age=range(len(manifest)))
    table.to_csv("m.csv", index=False)
    status, _, notices = cli("evaluate", "m.csv")
    assert status == 2 and "--class-column (perhaps lung_metastasis)" in notices[0]
    assert cli("train", "m.csv", "--class-column", "Lung metastasis", "--features", "glcm", "-o", "m.tkm")[0] == 0
    assert tk.load_model("m.tkm").classes_.tolist() == ["0", "1"]
    assert tk.TextureClassifier("glcm", class_column="lung_metastasis").fit(table).classes_.tolist() == [0, 1]


def test_pyradiomics_diagnostics_are_notes(manifest):
    values = np.random.default_rng(0).random((len(manifest), 3))
    names = ["diagnostics_Image-original_Mean", "original_firstorder_Mean", "wavelet-LLH_glcm_Idm"]
    for data in table_forms(manifest.assign(**dict(zip(names, values.T, strict=True))))[::2]:
        assert load_samples(data).names == tuple(names[1:])


def test_a_label_that_could_pick_a_value_of_the_mask_is_refused(manifest):
    thirds = save("thirds.png", (np.indices((32, 32))[1] // 11).astype(np.uint8))
    batch = pd.DataFrame({"Image": manifest["path"][:2], "Mask": thirds, "Label": [2, 2]})
    with pytest.raises(tk.InputError, match="mask_value"):
        tk.extract(batch, "glcm")
    picked = tk.extract(batch.rename(columns={"Label": "mask_value"}), "glcm")
    assert picked.equals(tk.extract(batch["Image"], "glcm", masks=thirds, mask_value=2))
    assert len(tk.extract(batch.assign(Mask=save("whole.png", np.ones((32, 32), np.uint8))), "glcm")) == 2


def test_an_estimator_takes_its_labels_exactly():
    images, _ = examples(KINDS[:2], 4)
    model = tk.TextureClassifier("glcm").fit(images, ["Wild"] * 4 + ["wild"] * 4)
    assert model.classes_.tolist() == ["Wild", "wild"]


def test_good_images_with_an_empty_split_are_learnt(cli):
    table = write_data("set", np.random.default_rng(0), ("good", "crack"), specimens=0)
    words = np.where(table["label"] == "crack", "test", np.resize(["", "", "train", "test"], len(table)))
    table.assign(split=words).to_csv("m.csv", index=False)
    _, out, _ = cli("train", "m.csv", "--defects", "-o", "m.tkm", "--json")
    assert json.loads(out)["n_images"] == np.count_nonzero(words != "test")


def test_no_zoom_trains_as_on_the_table(cli, textures):
    cli("extract", textures, "-o", "f.parquet")
    answers = []
    for data in (["f.parquet"], [textures, "--no-zoom"], [textures]):
        cli("train", *data, "-o", "m.tkm")
        answers.append(tk.load_model("m.tkm").predict_proba(pd.read_parquet("f.parquet")))
    assert np.array_equal(answers[0], answers[1]) and not np.allclose(answers[0], answers[2])


def test_the_manifest_says_what_was_inferred_and_can_be_edited(capsys):
    table = write_data("set", np.random.default_rng(0), sides=("train", "val", "test"))
    Path("out").mkdir()
    assert run(["manifest", "set", "-o", "out/m.csv"]) == 0
    assert capsys.readouterr().err.splitlines()[0] == (
        "texturekit: data: 25 images; classes from the folders' names; 12 groups from subfolders; "
        "a fixed split from the folders; 12 left out"
    )
    written = pd.read_csv("out/m.csv")
    assert written.columns.tolist() == ["path", "label", "group", "split", "left_out"]
    assert sorted(written["path"]) == ("../" + table["path"]).tolist()
    written.replace({"split": {"validation": "train"}}).fillna({"group": "more"}).to_csv("out/m.csv", index=False)
    assert "25 for training" in tk.evaluate("out/m.csv", **QUICK).protocol


def test_the_manifest_of_an_unlabelled_folder_is_one_to_fill_in(cli, textures):
    _, out, _ = cli("manifest", textures / "veins")
    assert out.splitlines()[:2] == ["path,label", f"{textures / 'veins' / 'veins_01.png'},"]


def test_the_manifest_of_several_series_in_one_folder_reads_back(cli):
    rng = np.random.default_rng(0)
    for name in ("a/x", "a/y", "b/x", "b/y"):
        for number in range(3):
            save(f"set/{name}_z{number}.png", rng.integers(0, 256, (8, 8), np.uint8))
    cli("manifest", "set", "--volume", "-o", "m.csv")
    assert tk.extract("m.csv", "glcm", volume=True).equals(tk.extract("set", "glcm", volume=True))


def test_specimen_folders_stay_groups_whatever_the_labels_say():
    table = write_data("set", np.random.default_rng(0)).drop(columns="group")
    expected = [Path(path).parent.name for path in table["path"]]
    corrected = table.assign(label=["weave", *table["label"][1:]])
    stray = pd.DataFrame({"path": [save("elsewhere/x.png", texture("pores", (32, 32), np.random.default_rng(1)))]})
    assert load_samples(corrected, features="glcm").group == expected
    assert load_samples(pd.concat([table, stray.assign(label="pores")]), features="glcm").group[:-1] == expected
    for data in ("set", table):
        assert load_samples(data, np.arange(len(table)) / 7, task="numbers", features="glcm").group == expected


def test_one_image_from_elsewhere_does_not_undo_a_fixed_split():
    table = write_data("set", np.random.default_rng(0), specimens=0, sides=("train", "test"))
    stray = pd.DataFrame({"path": [save("elsewhere/x.png", texture("pores", (32, 32), np.random.default_rng(1)))]})
    both = pd.concat([table.drop(columns="split"), stray.assign(label="pores")])
    assert load_samples(both, features="glcm").in_test.tolist() == [*table["split"].eq("test"), False]
    paths, labels = table["path"].tolist(), table["label"]
    for chosen in (paths, tk.extract(paths, "glcm")):
        assert len(load_samples(chosen, labels, features="glcm", training=True)) == len(table)


def test_lots_of_good_images_are_groups_with_labels_or_without():
    table = write_data("set", np.random.default_rng(0), ["good"])
    for data in ("set/good", table[["path"]], table[["path", "label"]]):
        assert load_dataset(data, task="defects", request=Request.of())["group"] == table["group"].tolist()


def test_index_pairs_are_refused_where_rows_were_left_out(manifest):
    manifest.loc[0, "label"] = None
    with pytest.raises(tk.InputError, match="as they were given"):
        tk.evaluate(manifest, cv=[(range(0, 16, 2), range(1, 16, 2))], **QUICK)


def test_the_targets_own_column_and_empty_rows_are_not_learnt():
    table = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=["a", "b", "thickness"])
    table.loc[:2, ["a", "b"]] = np.nan
    samples = load_samples(table, table["thickness"], task="numbers")
    assert (samples.names, len(samples), samples.n_copies) == (("a", "b"), 27, 0)


def test_a_manifest_keeps_the_choice_of_no_groups(cli):
    table = write_data("set", np.random.default_rng(0))
    assert cli("manifest", "set", "--group-by", "none", "-o", "m.csv")[0] == 0
    assert load_samples("m.csv", features="glcm").n_groups == len(table) - 1  # one is a copy
