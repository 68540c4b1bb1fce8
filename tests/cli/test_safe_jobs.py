"""What every command owes its user: no lost file, no traceback, and no hang."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from texturekit.cli.console import print_json, print_tables
from texturekit.cli.main import run
from texturekit.io.outputs import claim_output
from texturekit.report.tables import TextTable

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX files")
QUICK = ["--features", "correlative"]

# Each way to write a file, with {} for its name. Every one of them reads the image x.tif through the mosaic.
WRITERS = [
    ("extract set -o {}", ".csv"),
    ("predict m.tkm set -o {}", ".csv"),
    ("train set -o {}", ".tkm"),
    ("train set/veins/m.vrt --labels other.tif -o {}", ".tkm"),
    ("train other.tif --labels set/veins/m.vrt -o {}", ".tkm"),
    ("evaluate set --report {}", ".html"),
    ("evaluate set --predictions {}", ".csv"),
    ("evaluate plain --test set --report {}", ".html"),
    ("evaluate plain --mask set/veins/m.vrt --report {}", ".html"),
    ("extract plain --regions set/veins/m.vrt -o {}", ".csv"),
    ("train set --defects -o {}", ".tkm"),
    ("evaluate set --defects --report {}", ".html"),
    ("explore set -o {}", ".html"),
    ("explore set -o page.html --table {}", ".csv"),
    ("reproduce spectral set --report {}", ".html"),
    ("inspect set/veins/m.vrt -o {}", ".png"),
    ("map set/veins/m.vrt -o {}", ".tif"),
    ("map other.tif --mask set/veins/m.vrt -o {}", ".tif"),
    ("map set/veins/m.vrt -o maps.tif --preview {}", ".png"),
    ("segment m.tkm set/veins/m.vrt -o {}", ".tif"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory, textures):
    path = tmp_path_factory.mktemp("model") / "m.tkm"
    assert run(["train", str(textures), "-o", str(path), "--no-cache", "--classifier", "nearest", *QUICK]) == 0
    return path


@pytest.fixture
def files(cli, textures, model, capsys):
    capsys.readouterr()
    shutil.copytree(textures, "set")
    Path("plain").symlink_to(textures)
    shutil.copy(model, "m.tkm")
    for name in ("x.tif", "other.tif"):
        tifffile.imwrite(name, np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8))
    Path("set/veins/m.vrt").write_text(
        '<VRTDataset rasterXSize="96" rasterYSize="96"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        '<SourceFilename relativeToVRT="1">../../x.tif</SourceFilename><SourceBand>1</SourceBand>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )


@posix
@pytest.mark.parametrize(("command", "ending"), WRITERS)
def test_every_output_is_claimed_before_the_work(cli, files, command, ending):
    earlier, listing = Path("x.tif").read_bytes(), sorted(os.listdir())
    Path(f"link{ending}").symlink_to("x.tif")
    status, _, errors = cli(*command.format(f"link{ending}").split())
    assert (status, len(errors)) == (2, 1) and "also an input" in errors[0] and Path("x.tif").read_bytes() == earlier
    with claim_output(f"busy{ending}"):
        status, _, errors = cli(*command.format(f"busy{ending}").split())
    assert (status, len(errors)) == (2, 1) and "another command" in errors[0]
    assert sorted(os.listdir()) == sorted([*listing, f"link{ending}"])


def test_segment_replaces_its_own_overlay_but_not_the_users(cli, files):
    command = ["segment", "m.tkm", "x.tif", "-o", "out.tif"]
    assert cli(*command)[0] == cli(*command)[0] == 0
    shutil.copy("set/weave/weave_01.png", "out_overlay.png")
    status, _, errors = cli(*command)
    assert status == 2 and "out_overlay.png would be replaced" in errors[0]
    assert Path("out_overlay.png").read_bytes() == Path("set/weave/weave_01.png").read_bytes()


@posix
def test_pipes_and_link_loops_are_named_and_the_rest_go_on(cli, textures):
    shutil.copytree(textures, "set")
    os.mkfifo("set/veins/pipe.png")
    os.symlink("loop", "set/loop")
    for command in (["extract", "set", "-o", "t.csv"], ["evaluate", "set", "--classifier", "bayes"]):
        status, out, _ = cli(*command, *QUICK, "--json")
        result = json.loads(out)
        assert (status, result["n_images"]) == (1, 48)
        assert [failure["path"] for failure in result["failed"]] == ["set/loop", "set/veins/pipe.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_latin_1_names(cli, files):
    name = os.fsdecode(b"gr\xe8s")
    os.remove("set/veins/m.vrt")
    os.rename("set/veins/veins_01.png", f"set/veins/{name}.png")
    os.rename("set/veins", f"set/{name}")
    os.rename("x.tif", f"{name}.tif")
    Path(f"set/weave/{name}.png").touch()
    results = {}
    for command in (
        ["extract", "set", "-o", f"{name}.parquet", *QUICK],
        ["evaluate", "set", "--report", "r.html", "--predictions", "p.csv", "--classifier", "bayes", *QUICK],
        ["train", "set", "-o", f"{name}.tkm", "--classifier", "nearest", *QUICK],
        ["predict", f"{name}.tkm", "set"],
        ["segment", f"{name}.tkm", f"{name}.tif", "-o", f"{name}_classes.tif"],
    ):
        status, out, errors = cli(*command, "--json")
        assert status == (command[0] != "segment"), errors
        results[command[0]] = json.loads(out)
    assert name in results["evaluate"]["classes"] and os.path.exists(results["train"]["failed"][0]["path"])
    assert name in [area["class"] for area in results["segment"]["classes"]]
    assert all(os.path.exists(row["path"]) for row in results["predict"]["predictions"])


def test_wildcards_that_the_shell_left_are_expanded(cli, textures):
    assert cli("extract", textures / "veins" / "*_0[1-3].png", "-o", "t.csv", *QUICK)[0] == 0
    assert [Path(path).stem for path in pd.read_csv("t.csv")["path"]] == ["veins_01", "veins_02", "veins_03"]


def test_a_table_of_forty_distances_can_be_read_back(cli, textures):
    options = ["--features", "glcm", "--levels", "4", "--distances", ",".join(map(str, range(1, 41)))]
    assert cli("extract", textures, "-o", "t.csv", *options, "--jobs", 10**20)[0] == 0
    from_table, from_images = (
        json.loads(cli("evaluate", *data, "--classifier", "nearest", "--json")[1])
        for data in (["t.csv"], [textures, *options])
    )
    assert from_table["n_features"] >= 1000 and from_table["accuracy"] == from_images["accuracy"]


def test_a_bug_is_reported_as_ours(cli, textures, monkeypatch):
    monkeypatch.delenv("TEXTUREKIT_TRACEBACK", raising=False)
    monkeypatch.setattr("texturekit.io.outputs.remove_drafts", lambda path: [][1])
    status, _, errors = cli("extract", textures, "-o", "t.csv")
    assert (status, len(errors)) == (2, 1) and "bug in texturekit" in errors[0]
    assert "IndexError in io/outputs.py, line" in errors[0] and not os.listdir()
    monkeypatch.setenv("TEXTUREKIT_TRACEBACK", "1")
    with pytest.raises(IndexError):
        cli("extract", textures, "-o", "t.csv")


def test_piped_tables_keep_every_cell_as_it_is(capsys):
    long = "[red]x[/] :smile: " + "y " * 200 + "z"
    print_tables([TextTable("[b]Title", ["[i]Class", ">n"], [[long, "1"], ["\x1b[2J漢", "22"]], "[u]note")])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "[b]Title" and lines[1].split() == ["[i]Class", "n"] and lines[4] == "[u]note"
    assert lines[2] == f"  {long}   1" and lines[3].split() == ["\\x1b[2J漢", "22"]
    assert len(lines[3]) == len(lines[2]) - 1  # 漢 is two cells wide


def test_json_is_strict(capsys):
    print_json({"a": np.array([[1.5, np.nan]]), "b": (np.int64(2), np.bool_(True), -np.inf), "c": Path("p")})
    assert capsys.readouterr().out == '{"a": [[1.5, null]], "b": [2, true, null], "c": "p"}\n'
