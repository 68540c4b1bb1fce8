"""Feature tables of channels, regions and tiles, in Python and as a command."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import texturekit as tk
from texturekit.dataset.running import measuring
from texturekit.features.papers import autocorrelation
from texturekit.studies.synthetic import examples

PLANES = np.array(examples(["pores", "weave", "veins", "grains"], 1)[0])


def write_channels(path, planes, names):
    tifffile.imwrite(path, planes, ome=True, metadata={"axes": "CYX", "Channel": {"Name": names}})


def test_a_fourth_band_of_data_is_not_taken_for_alpha():
    bands = np.moveaxis(PLANES, 0, -1)
    for job in (lambda: tk.extract([bands], "glcm"), lambda: tk.DefectDetector().fit([bands])):
        with pytest.raises(tk.InputError, match="does not look like alpha"):
            job()
    assert tk.extract([bands], "glcm", channel_axis=-1).columns[-1].endswith("@band=4")
    opaque = np.dstack([bands[..., :3], np.full_like(PLANES[0], 255)])
    assert_array_equal(tk.extract([opaque], "glcm"), tk.extract([bands[..., :3]], "glcm"))


def test_extract_does_not_claim_that_a_manifest_has_no_groups(cli, textures):
    paths = sorted(textures.glob("*/*"))[::4]
    pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]}).to_csv("t.csv", index=False)
    assert "groups" not in cli("extract", "t.csv", "--features", "glcm", "-o", "f.csv", "--json")[1]
    assert "no groups" in cli("evaluate", "t.csv", "--features", "glcm", "--json")[1]


@pytest.mark.parametrize("features", ["multiscale", "spectral,correlative", "glcm"])
def test_each_channel_measures_as_its_own_grey_image(features):
    row = tk.extract(PLANES, features, channel_axis=0).iloc[0]
    for band, alone in enumerate(tk.extract(list(PLANES), features).iloc, 1):
        own = row[row.index.str.endswith(f"@band={band}")]
        assert len(own) >= 27
        assert_array_equal(own, alone[own.index.str.removesuffix(f"@band={band}")])


def test_an_array_that_could_be_channels_or_images_is_refused():
    with pytest.raises(tk.InputError, match=r"3 grey images.*list\(array\).*channel_axis=0"):
        tk.extract(PLANES[:3])
    assert len(tk.extract(np.concatenate([PLANES, PLANES]), "glcm")) == 8


def test_channels_go_by_name_and_an_odd_file_is_named_even_if_it_comes_first(cli):
    Path("set").mkdir()
    Image.fromarray(PLANES[0]).save("set/0.png")
    write_channels("set/1.ome.tif", PLANES[:2], ["DAPI", "GFP"])
    write_channels("set/2.ome.tif", PLANES[1::-1], ["GFP", "DAPI"])
    write_channels("set/3.ome.tif", PLANES[:2], ["DAPI", "RFP"])
    status, _, errors = cli("extract", "set", "-o", "t.csv", "--features", "glcm")
    table = pd.read_csv("t.csv", index_col="path")
    assert status == 1 and list(table.index) == ["set/1.ome.tif", "set/2.ome.tif"]
    assert_array_equal(table.iloc[0], table.iloc[1])
    assert "0.png: it has one grey channel" in errors[0] and "DAPI, RFP" in errors[1]


def test_a_tile_equals_its_own_crop():
    image = np.block([[PLANES[0], PLANES[1]], [PLANES[2], PLANES[3]]])
    table = tk.extract([np.pad(image, (0, 20))], "haralick", tile=48).loc[0]
    assert list(table.index) == ["y0_x0", "y0_x48", "y48_x0", "y48_x48"]
    assert_array_equal(table, tk.extract(list(PLANES), "haralick"))
    assert list(tk.extract([image], "glcm", tile=48, masks=[np.indices((96, 96))[0] < 60]).loc[0].index) == [
        "y0_x0",
        "y0_x48",
    ]


@pytest.mark.parametrize("options", [{}, {"tile": 16}, {"regions": "thirds.png"}, {"features": "glcm", "levels": 8}])
def test_the_command_equals_the_function(cli, textures, options):
    Image.fromarray((1 + np.indices((48, 48))[1] // 16).astype(np.uint8)).save("thirds.png")
    expected = tk.extract(textures / "veins", **options)
    for _ in ("measured", "from the cache"):
        cli("extract", textures / "veins", "-o", "t.parquet", *(f"--{key}={value}" for key, value in options.items()))
        assert pd.read_parquet("t.parquet").set_index(expected.index.names).equals(expected)


def test_very_many_regions_are_streamed(cli, monkeypatch):
    Image.fromarray(np.tile(PLANES[0], (10, 10))).save("a.png")
    tifffile.imwrite(
        "ids.tif", np.kron(np.arange(1, 6401, dtype=np.uint16).reshape(80, 80), np.ones((6, 6), np.uint16))
    )
    expected = tk.extract("a.png", "spectral", regions="ids.tif")
    monkeypatch.setattr(measuring, "_MOST_VALUES", 1000)
    tracemalloc.start()
    status, _, _ = cli("extract", "a.png", "--regions", "ids.tif", "--features", "spectral", "-o", "t.csv", "--jobs", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0 and peak < expected.to_numpy().nbytes / 2
    assert_allclose(pd.read_csv("t.csv").iloc[:, 2:], expected, atol=1e-12)


def test_a_bug_of_ours_is_not_blamed_on_the_file(cli, textures, monkeypatch):
    measure = autocorrelation.measure
    monkeypatch.setattr(autocorrelation, "measure", lambda greys, lag: measure(greys, lag // (greys[0].shape[0] != 9)))
    Image.fromarray(PLANES[0, :9]).save("odd.png")
    status, _, errors = cli("extract", "odd.png", textures / "veins", "--features", "correlative", "-o", "t.csv")
    assert status == 1 and len(pd.read_csv("t.csv")) == 8
    assert "a bug in texturekit" in errors[0] and "damaged" not in errors[0]
    with pytest.raises(ZeroDivisionError):
        tk.extract("odd.png", "correlative")


def test_a_changed_sidecar_or_mask_source_is_measured_again(tmp_path):
    def contrast(**options):
        return tk.extract([tmp_path / "a.tif"], "glcm", **options).iloc[0, 1]

    tifffile.imwrite(tmp_path / "a.tif", np.where(np.indices((48, 48))[0] < 9, 0, PLANES[0]).astype(np.uint8))
    before = contrast(cache=True)
    sidecar = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand></PAMDataset>'
    (tmp_path / "a.tif.aux.xml").write_text(sidecar)
    assert before != contrast(cache=True) == contrast()

    source = '<SimpleSource><SourceFilename relativeToVRT="1">m.tif</SourceFilename></SimpleSource>'
    band = f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>'
    (tmp_path / "m.vrt").write_text(f'<VRTDataset rasterXSize="48" rasterYSize="48">{band}</VRTDataset>')
    for side in (20, 30):
        mask = np.indices((48, 48))[1] < side
        tifffile.imwrite(tmp_path / "m.tif", mask.astype(np.uint8))
        assert contrast(masks=[tmp_path / "m.vrt"], cache=True) == contrast(masks=[mask])


@pytest.mark.parametrize("gain", [1e200, 1e-200])
def test_correlative_features_survive_extreme_values(gain):
    table = tk.extract([PLANES[0], PLANES[0] * gain], "correlative")
    assert np.allclose(table.iloc[1], table.iloc[0])


def test_one_row_for_each_nucleus_with_each_channels_columns(cli, data):
    cells, labels = data / "ordinary/cells.ome.tif", data / "ordinary/cells_labels.tif"
    assert cli("extract", cells, "--regions", labels, "--features", "glcm", "-o", "t.csv")[0] == 0
    table = pd.read_csv("t.csv")
    assert table["region"].tolist() == np.unique(tifffile.imread(labels))[1:].tolist()
    assert [table.columns.str.endswith(f"@band={band}").sum() for band in (1, 2, 3)] == [27] * 3


def test_a_dataframe_names_masks_as_a_manifest_does(tmp_path, textures):
    Image.fromarray((np.indices((48, 48))[1] // 16).astype(np.uint8)).save(mask := tmp_path / "thirds.png")
    frame = pd.DataFrame(
        {"path": textures / "veins/veins_01.png", "mask": [mask, mask, None], "mask_value": [1, 2, None]}
    )
    frame.to_csv(tmp_path / "m.csv", index=False)
    table = tk.extract(frame, "glcm")
    assert len(table.drop_duplicates()) == 3
    assert_array_equal(table, tk.extract(tmp_path / "m.csv", "glcm"))
