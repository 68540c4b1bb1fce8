import io
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import texturekit as tk


def test_the_demo(cli):
    status, out, _ = cli("demo")
    assert status == 0 and "synthetic" in out and "texturekit evaluate YOUR_FOLDER" in out and not os.listdir()
    assert float(re.search(r"Accuracy +([\d.]+)", out)[1]) > 90


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_folder_manifest_and_table_agree(cli, textures, ending):
    assert cli("extract", textures, "-o", f"t.{ending}")[0] == 0
    table = pd.read_parquet("t.parquet") if ending == "parquet" else pd.read_csv("t.csv")
    assert list(table.columns[:2]) == ["path", "label"]
    assert_allclose(table.iloc[:, 2:], tk.extract(textures), atol=1e-13)
    table[["path", "label"]].to_csv("manifest.csv")
    results = [json.loads(cli("evaluate", data, "--json")[1]) for data in (textures, "manifest.csv", f"t.{ending}")]
    assert len({result.pop("dataset")["summary"] for result in results}) == 3
    assert len({result.pop("methods") for result in results}) == 3  # each quotes its summary
    assert results[0] == results[1] == results[2]
    assert results[0]["accuracy"] == tk.evaluate(table, table["label"]).to_dict()["accuracy"]
    assert results[0]["protocol"] == "5 stratified folds" and np.sum(results[0]["confusion"]) == 48
    cli("train", f"t.{ending}", "-o", "m.tkm")
    outputs = {cli("predict", "m.tkm", data)[1] for data in (textures, "manifest.csv", f"t.{ending}")}
    predicted = pd.read_csv(io.StringIO(outputs.pop()))
    assert not outputs and list(predicted.columns) == ["path", "prediction", "probability", "unfamiliar", "label"]
    assert predicted["prediction"].equals(table["label"])


def test_select_then_train_on_the_chosen_columns(cli, textures):
    status, out, errors = cli("select", textures, "--features", "correlative", "--size", "2", "--top", "3", "--json")
    result = json.loads(out)
    assert status == 0 and re.search("435 subsets.*about", errors[0])
    assert (result["n_subsets"], len(result["subsets"])) == (435, 3) and 0 < result["held_out_accuracy"] <= 1
    cli(
        "train",
        textures,
        "-o",
        "m.tkm",
        "--classifier",
        "nearest",
        "--columns",
        ",".join(result["subsets"][0]["features"]),
    )
    assert tk.load_model("m.tkm").columns == result["subsets"][0]["features"]
    assert len(json.loads(cli("predict", "m.tkm", textures, "--json")[1])["predictions"]) == 48


def test_groups_by_pattern_and_by_manifest(cli, textures):
    by_pattern = json.loads(cli("evaluate", textures, "--group-by", r"_0([1-8])\.", "--leave-one-out", "--json")[1])
    paths = sorted(textures.glob("*/*.png"))
    pd.DataFrame({"path": paths, "label": [p.parent.name for p in paths], "group": [p.stem[-1] for p in paths]}).to_csv(
        "m.csv"
    )
    cli("extract", "m.csv", "-o", "t.csv")
    for data in ("m.csv", "t.csv"):
        by_column = json.loads(cli("evaluate", data, "--leave-one-out", "--json")[1])
        words = {"kept_together": "Kept together: 8 groups, from the group column.", "dataset": by_column["dataset"]}
        assert "8 groups from the group column" in by_column["methods"]
        assert by_column == by_pattern | words | {"methods": by_column["methods"]}
    assert by_pattern["n_splits"] == 8


def test_masks_and_regions_are_matched_by_name(cli, textures):
    ids = (np.indices((48, 48))[1] // 16).astype(np.uint8)
    Path("marks").mkdir()
    paths = sorted((textures / "veins").iterdir())
    for path in paths:
        Image.fromarray(ids).save(f"marks/{path.stem}_labels.tif")
    options = ["--features", "glcm", "-o", "t.parquet"]
    assert cli("extract", textures / "veins", "--regions", "marks", *options)[0] == 0
    table = pd.read_parquet("t.parquet")
    assert table["region"].tolist() == [1, 2] * 8
    assert_array_equal(table.iloc[:, 2:], tk.extract(paths, "glcm", regions=[ids] * 8))
    cli("extract", textures / "veins", "--mask", "marks", *options)
    assert_array_equal(pd.read_parquet("t.parquet").iloc[:, 1:], tk.extract(paths, "glcm", masks=[ids > 0] * 8))


@pytest.mark.parametrize("classes", [2, 28])
def test_the_page_is_self_contained_and_keeps_text_as_text(cli, classes):
    rng = np.random.default_rng(0)
    for name in ["<b>$x^$", "=1+1", *(f"_{i}" for i in range(classes - 2))]:
        Path("set", name).mkdir(parents=True)
        for i in range(4):
            Image.fromarray(rng.integers(0, 256, (16, 16), np.uint8)).save(f'set/{name}/"><i>{i}.png')
    assert cli("evaluate", "set", "--report", "r.html", "--seed", "7")[0] == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed(Path("r.html").read_text())
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) > 2 and all(source.startswith("data:") for source in sources)
    assert "<b>$x^$" in texts and not {"i", "link"} & {tag for tag, _ in tags}
    assert [attributes for tag, attributes in tags if tag == "script"] == [{}]  # the page's own
    assert texts[texts.index("Seed") + 1] == "7"


def test_inspect(cli, textures):
    assert cli("inspect", textures / "weave/weave_01.png", "-o", "f.png")[0] == 0
    assert np.asarray(Image.open("f.png").convert("L")).std() > 20


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("extract nowhere -o old.csv", "nowhere does not exist"),
        ("extract empty -o old.csv", "no images in empty"),
        ("extract tiny.png -o old.csv", "too small"),
        ("extract set -o old.csv --features gabor", "unknown feature set 'gabor'"),
        ("extract set -o old.csv --features glcm --levels 1", "levels must be"),
        ("extract set -o old.csv --levels 16", "levels has no effect"),
        ("extract set -o old.csv --jobs 0", "jobs must be"),
        ("extract set -o old.csv --regions empty", "must hold one image named like"),
        ("extract set -o t.xlsx", "must end in .csv or .parquet"),
        ("extract set -o nowhere/t.csv", "nowhere does not exist"),
        ("extract old.csv -o old.csv", "also an input"),
        ("extract set", "--output"),
        ("evaluate one", "only one class"),
        ("evaluate one/veins", "no class folders"),
        ("evaluate tiny.png", "one file"),
        ("evaluate set --classifier forest", "unknown classifier"),
        ("evaluate set --pca some", "pca"),
        ("evaluate set --splits many", "--splits"),
        ("evaluate set --group-by (", "not a regular expression"),
        ("evaluate set --group-by slide", "does not match"),
        ("train set -o old.tkm --columns nothing", "no column is named nothing"),
        ("train set -o tiny.png", "name of an image"),
        ("predict old.tkm set -o old.csv", "not a texturekit model"),
        ("predict none.tkm set", "no such file"),
        ("select set --size 10", "forward"),
        ("inspect tiny.png -o f.png", "too small"),
        ("map old.tkm -o m.tif", "not a PNG"),
        ("reproduce everything set", "unknown study"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_gets_one_line_and_harms_nothing(cli, textures, command, message):
    Path("set").symlink_to(textures)
    shutil.copytree(textures / "veins", "one/veins")
    Path("empty").mkdir()
    Image.new("L", (1, 1)).save("tiny.png")
    for name in ("old.csv", "old.tkm"):
        Path(name).write_text("earlier")
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    status, out, errors = cli(*command.split())
    assert (status, out, len(errors)) == (2, "", 1) and message in errors[0]
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before


def test_the_papers_pipeline_on_half_of_kth_tips(cli, data):
    paths = np.random.default_rng(0).permutation(sorted((data / "kth_tips").glob("*/*.png")))
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    table[:405].to_csv("train.csv")
    table[405:].to_csv("test.csv")
    cli("train", "train.csv", "-o", "m.tkm", "--features", "spectral", "--classifier", "bayes", "--pca", "auto")
    cli("predict", "m.tkm", "test.csv", "-o", "p.csv")
    assert np.mean(pd.read_csv("p.csv")["prediction"].to_numpy() == table["label"][405:].to_numpy()) >= 0.82


@pytest.mark.parametrize(("name", "least"), [("kth_tips", 0.995), ("kather_800", 0.915), ("eurosat_1500", 0.91)])
def test_accuracy_with_default_options(cli, data, name, least):
    # The views of each material in kth_tips overlap, and papers split them at random.
    protocol = ["--splits", "60", "--train", "0.4", *(["--group-by", "none"] if name == "kth_tips" else [])]
    assert json.loads(cli("evaluate", data / name, *protocol, "--json")[1])["accuracy"]["mean"] >= least


def test_regions_of_one_image_stay_together(cli, textures):
    Image.fromarray((1 + np.indices((48, 48))[1] // 16).astype(np.uint8)).save("thirds.png")
    cli("extract", textures, "--regions", "thirds.png", "--features", "glcm", "-o", "t.csv")
    assert (
        json.loads(cli("evaluate", "t.csv", "--classifier", "bayes", "--leave-one-out", "--json")[1])["n_splits"] == 48
    )
    for table in (pd.read_csv("t.csv"), tk.extract(textures, "glcm", regions="thirds.png")):
        assert len(tk.evaluate(table, np.arange(144) // 24, classifier="bayes", leave_one_out=True).accuracies) == 48
