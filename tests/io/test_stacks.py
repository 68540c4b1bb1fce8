"""One sample from several files."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio.transform import from_origin

import texturekit as tk
from texturekit.studies.synthetic import examples

RNG = np.random.default_rng(0)


@pytest.fixture
def wells(tmp_path, monkeypatch):
    """Only the second stain tells the class."""
    monkeypatch.chdir(tmp_path)
    stains, labels = examples(("pores", "weave"), 5, 32)
    nuclei = list(RNG.integers(0, 4096, (10, 32, 32), np.uint16))
    Path("plate").mkdir()
    for well in range(10):
        tifffile.imwrite(f"plate/{well}_w1.tif", nuclei[well])
        Image.fromarray(stains[well]).convert("RGB").save(f"plate/{well}_w2.png")
    table = pd.DataFrame({"path:DAPI": [f"{n}_w1.tif" for n in range(10)], "Path: GFP": [f"{n}_w2" for n in range(10)]})
    table.assign(label=labels).to_csv("plate/m.csv", index=False)
    return [np.stack(pair) for pair in zip(nuclei, stains, strict=True)], labels


def test_the_files_measure_as_their_stack_in_every_form(cli, wells):
    stacks, _ = wells
    expected = tk.extract(stacks, "glcm", channel_axis=0)
    assert cli("manifest", "plate/m.csv", "-o", "again.parquet")[0] == 0
    in_memory = pd.DataFrame({"path:DAPI": [stack[0] for stack in stacks], "path:GFP": [stack[1] for stack in stacks]})
    for data in ("plate/m.csv", "again.parquet", pd.read_parquet("again.parquet"), in_memory):
        assert_array_equal(tk.extract(data, "glcm"), expected)
    assert_array_equal(tk.extract("plate/m.csv", "glcm", band="gfp"), expected.filter(like="@band=2"))
    cli("extract", "plate/m.csv", "--features", "glcm", "-o", "t.csv")
    assert_array_equal(tk.extract("t.csv", "glcm"), expected)


def test_a_model_finds_its_channels_by_name_and_the_cache_sees_every_file(cli, wells):
    _, labels = wells
    cli("train", "plate/m.csv", "--features", "glcm", "-o", "m.tkm")
    pd.read_csv("plate/m.csv").iloc[:, ::-1].to_csv("plate/turned.csv", index=False)

    def predictions():
        return [
            row["prediction"]
            for row in json.loads(cli("predict", "m.tkm", "plate/turned.csv", "--json")[1])["predictions"]
        ]

    assert predictions() == labels
    before = tk.extract("plate/m.csv", "glcm", cache=True)
    os.replace("plate/9_w2.png", "plate/0_w2.png")
    Image.open("plate/8_w2.png").save("plate/9_w2.png")
    assert not before.iloc[0].equals(tk.extract("plate/m.csv", "glcm", cache=True).iloc[0])


def test_a_feature_table_never_mixes_up_the_channels(cli, wells):
    pd.read_csv("plate/m.csv").iloc[:, ::-1].to_csv("plate/turned.csv", index=False)
    for name in ("m", "turned"):
        cli("extract", f"plate/{name}.csv", "--features", "glcm", "-o", f"{name}_features.csv")
    cli("train", "m_features.csv", "-o", "of_table.tkm")
    cli("train", "plate/m.csv", "--features", "glcm", "-o", "of_images.tkm")
    assert cli("predict", "of_table.tkm", "plate/m.csv")[0] == cli("predict", "of_images.tkm", "m_features.csv")[0] == 0
    for command in (
        ("predict", "of_table.tkm", "plate/turned.csv"),
        ("predict", "of_images.tkm", "turned_features.csv"),
        ("evaluate", "m_features.csv", "--test", "turned_features.csv"),
    ):
        status, _, message = cli(*command)
        assert status != 0 and "has path:DAPI, path:GFP" in message[-1]
    for table in (pd.read_csv("turned_features.csv"), tk.extract("plate/turned.csv", "glcm")):
        with pytest.raises(tk.InputError, match="has path:DAPI, path:GFP"):
            tk.load_model("of_images.tkm").predict(table)


def test_a_band_that_is_a_number_and_another_channels_name_is_refused():
    table = pd.DataFrame({f"path:{name}": [RNG.random((20, 20))] for name in (2, 3, 4)})
    with pytest.raises(tk.InputError, match="band 2 could be 'path:2' or 'path:3'"):
        tk.extract(table, "glcm", band="2,3")
    assert_array_equal(tk.extract(table, "glcm", band=4), tk.extract(table["path:4"].tolist(), "glcm"))


def write_band(path, values, size, west=500_000, crs="EPSG:32633"):
    height, width = values.shape
    place = {"crs": crs, "transform": from_origin(west, 6_000_000, size, size)}
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype=values.dtype, **place) as file:
        file.write(values, 1)
    return path


def test_a_coarser_band_is_placed_by_geometry_and_what_it_misses_is_not_measured(tmp_path):
    fine, coarse = RNG.integers(1, 999, (40, 40), np.uint16), RNG.integers(1, 999, (20, 15), np.uint16)
    files = {
        "path:B4": write_band(tmp_path / "b4.tif", fine, 10),
        "path:B11": write_band(tmp_path / "b11.tif", coarse, 20, 500_100),
    }
    by_hand = np.stack([fine[:, 10:], coarse.repeat(2, 0).repeat(2, 1)])
    assert_array_equal(tk.extract(pd.DataFrame([files]), "glcm"), tk.extract([by_hand], "glcm", channel_axis=0))
    files["path:B11"] = write_band(tmp_path / "far.tif", coarse, 20, 900_000)
    with pytest.raises(tk.InputError, match=r"B11.*does not overlap"):
        tk.extract(pd.DataFrame([files]), "glcm")


def test_a_sequence_that_is_stored_the_other_way_round_is_turned(tmp_path):
    t1, t2 = RNG.random((2, 10, 12, 8)).astype(np.float32)
    affine = np.diag([2.0, 2, 3, 1])
    flipped = affine @ [[-1, 0, 0, 9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    for name, volume, place in (("t1", t1, affine), ("t2", t2, affine), ("back", t2[::-1], flipped)):
        nibabel.save(nibabel.Nifti1Image(volume, place), tmp_path / f"{name}.nii")
    rows = pd.DataFrame({"path:T1": tmp_path / "t1.nii", "path:T2": [tmp_path / "t2.nii", tmp_path / "back.nii"]})
    table = tk.extract(rows, "glcm")
    assert_array_equal(table.iloc[0], table.iloc[1])


def test_what_cannot_be_stacked_is_named(cli, wells):
    Image.new("L", (16, 16)).save("plate/1_w2.png")
    Path("plate/2_w2.png").unlink()
    table = pd.read_csv("plate/m.csv")
    table.iloc[3, 1] = None
    table.to_csv("plate/m.csv", index=False)
    status, _, notices = cli("extract", "plate/m.csv", "--features", "glcm", "-o", "t.csv")
    assert status == 1 and len(pd.read_csv("t.csv")) == 7
    assert "GFP" in notices[0] and "differs from the first channel's" in notices[0]
    assert "2_w2: no such file" in notices[1] and "is empty" in notices[2]
    with pytest.raises(tk.InputError, match="name its channel too"):
        tk.extract(pd.DataFrame({"path": ["plate/0_w1.tif"], "path:GFP": ["plate/0_w2.png"]}))
