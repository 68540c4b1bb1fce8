"""`extract --pyradiomics` against pyradiomics' own values, through every form of input."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import pywt
import SimpleITK as sitk

import texturekit as tk
from pyradiomics.cases import CASES, VALUES, summary, write_scans
from texturekit.pyradiomics.laplacian import laplacian_of_gaussian
from texturekit.pyradiomics.parameters import load_parameters
from texturekit.pyradiomics.preparing import _by_spline_matrices, _interpolated
from texturekit.pyradiomics.scans import Scan
from texturekit.pyradiomics.wavelets import _bands

MEANS = {"featureClass": {"firstorder": ["Mean", "Variance"]}}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    write_scans(folder)
    return folder


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.mark.parametrize("name", CASES)
def test_columns_and_values_are_pyradiomics(scans, name):
    image, mask, parameters = CASES[name]
    row = tk.extract(scans / image, masks=scans / mask, pyradiomics=parameters).iloc[0]
    ours = summary(row.index, row.tolist())
    theirs = json.loads(VALUES.read_text())[name]
    assert ours["names"] == theirs["names"]
    np.testing.assert_allclose(ours["values"], theirs["values"], rtol=1e-5, atol=1e-7)


def test_the_ct_parameter_file(data):
    folder = data / "ibsi" / "ct"
    table = tk.extract(folder / "image.nii.gz", masks=folder / "mask.nii.gz", pyradiomics=folder / "pyradiomics.yaml")
    expected = pd.read_csv(folder / "pyradiomics.csv")
    assert list(table.columns) == list(expected["feature"])
    np.testing.assert_allclose(table.iloc[0], expected["value"], rtol=5e-5)


@pytest.mark.parametrize("seed", range(6))
def test_the_quick_filters_equal_simple_itk(seed):
    rng = np.random.default_rng(seed)
    ndim = 2 + seed % 2
    values = rng.normal(0, 300, rng.integers(8, 20 if ndim == 3 else 300, ndim)).astype(["i2", "f4", "f8"][seed % 3])
    scan = Scan(values, rng.uniform(0.5, 2, ndim), rng.normal(size=ndim), np.eye(ndim))
    box = tuple(slice(rng.integers(4), length - rng.integers(4)) for length in values.shape)
    laplacian = sitk.LaplacianRecursiveGaussian(scan.to_itk(), 1.5, normalizeAcrossScale=True)
    np.testing.assert_allclose(laplacian_of_gaussian(scan, box, 1.5), sitk.GetArrayFromImage(laplacian)[box], atol=1e-4)
    grid = Scan(values, rng.uniform(0.5, 2, ndim), scan.origin + rng.normal(size=ndim), scan.direction)
    np.testing.assert_allclose(_by_spline_matrices(scan, grid), _interpolated(scan, grid, "sitkBSpline"), atol=1e-4)


@pytest.mark.parametrize("wavelet", ["haar", "coif1", "db4", "bior2.2", "sym8"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_wavelet_bands_equal_pywavelets(wavelet, dtype):
    values = np.random.default_rng(0).normal(0, 300, (4, 10, 22)).astype(dtype)
    [expected] = pywt.swtn(values, wavelet, level=1, axes=(2, 1, 0))
    for band, name in zip(_bands(values, wavelet, [2, 1, 0]), sorted(expected), strict=True):
        np.testing.assert_allclose(band, expected[name], atol=1e-3 if dtype == "f4" else 1e-10)


def test_a_batch_file_gives_each_label_and_layer(scans):
    batch = pd.DataFrame({"Image": "mr.nrrd", "Mask": "mr_layers.nrrd", "Label": ["1", "2", ""], "age": [50, 60, 70]})
    batch["Label_channel"] = [1, 1, 0]
    batch.to_csv(scans / "batch.csv", index=False)
    values, mask = voxels(scans / "mr.nrrd").astype(float), voxels(scans / "mr_mask.nrrd")
    expected = [values[inside].mean() for inside in (mask == 1, mask == 2, mask != 2)]
    frame = batch.assign(Image=str(scans / "mr.nrrd"), Mask=str(scans / "mr_layers.nrrd"))
    for data in (scans / "batch.csv", frame):
        np.testing.assert_allclose(tk.extract(data, pyradiomics=MEANS)["original_firstorder_Mean"], expected)


def test_arrays_and_regions_give_what_files_do(scans):
    parameters = CASES["defaults"][2]
    image, mask = scans / "mr.nrrd", scans / "mr_mask.nrrd"
    files = pd.concat(tk.extract(image, masks=mask, mask_value=label, pyradiomics=parameters) for label in (1, 2))
    options = {"pyradiomics": parameters, "volume": True, "voxel_size": (0.8, 0.9, 2.5)}
    np.testing.assert_allclose(tk.extract([voxels(image)], masks=[voxels(mask)], **options), files[:1])
    np.testing.assert_allclose(tk.extract([voxels(image)], regions=[voxels(mask)], **options), files)


def test_a_written_table_is_evaluated_without_its_notes_or_failures(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(12):
        np.save(tmp_path / f"{number}.npy", rng.normal(100 * (number % 2), 10, (12, 12)))
    paths = [f"{number}.npy" for number in range(13)]
    manifest = pd.DataFrame({"path": paths, "label": list("ab" * 7)[:13], "age": rng.normal(60, 5, 13)})
    manifest.to_csv(tmp_path / "list.csv", index=False)
    (tmp_path / "params.json").write_text(json.dumps(MEANS, indent="\t"))

    def run(command):
        arguments = [sys.executable, "-m", "texturekit", *command.split(), "--json", "--no-cache"]
        return json.loads(subprocess.run(arguments, cwd=tmp_path, capture_output=True).stdout)

    assert len(run("extract list.csv --pyradiomics params.json -o table.csv")["failed"]) == 1
    assert list(pd.read_csv(tmp_path / "table.csv").columns[:3]) == ["path", "label", "age"]
    result = tk.evaluate(tmp_path / "table.csv").to_dict()
    assert result["n_features"] == 2
    assert result["accuracy"]["mean"] == 1


def test_the_cache_tells_parameters_apart(scans):
    for shift in (0, 100, 0):
        parameters = {"setting": {"voxelArrayShift": shift}, "featureClass": {"firstorder": ["RootMeanSquared"]}}
        table = tk.extract(scans / "ct.nii.gz", pyradiomics=parameters, cache=True)
        assert table.iloc[0, 0] == pytest.approx(np.sqrt(np.mean((voxels(scans / "ct.nii.gz") + 1.0 * shift) ** 2)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("imageType: {LBP3D: {}}", "LBP3D is not supported"),
        ("voxelSetting: {kernelRadius: 2}", "voxelSetting"),
        ("setting: {binwidth: 5}", "unknown setting 'binwidth'"),
        ("setting: {binWidth: -1}", "binWidth must be above 0"),
        ("setting: {force2D: 3}", "force2D must be true or false"),
        ("imageType: {Wavelet: {wavelet: nope}}", "unknown wavelet"),
        ("featureClass: {glcm: [Nope]}", "unknown glcm feature 'Nope'"),
        ("setting: !!python/object/apply:math.sqrt [4]", "not plain YAML"),
        ("[1, 2]", "name: value"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_refused_in_one_line_before_any_image(tmp_path, text, words):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(tk.InputError, match=words) as caught:
        tk.extract("missing.nii", pyradiomics=tmp_path / "params.yaml")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("option", [{"features": "glcm"}, {"bin_width": 5}, {"levels": 64}, {"tile": 16}])
def test_our_options_of_measuring_are_refused(option):
    with pytest.raises(tk.InputError, match=f"{next(iter(option))} cannot go with pyradiomics"):
        tk.extract("missing.nii", pyradiomics=MEANS, **option)


@pytest.mark.parametrize(
    ("mask", "setting", "words"),
    [
        ("mr_cropped.nrrd", {}, "correctMask"),
        ("mr_mask.nrrd", {"label": 3}, "label 3"),
        ("mr_mask.nrrd", {"minimumROISize": 48, "label": 2}, "minimumROISize"),
        ("mr_mask.nrrd", {"force2D": True}, "shape2D needs a mask of one slice"),
    ],
)
def test_masks_that_pyradiomics_refuses_fail(scans, mask, setting, words):
    with pytest.raises(tk.InputError, match=words):
        tk.extract(scans / "mr.nrrd", masks=scans / mask, pyradiomics={"setting": setting})


def test_a_file_is_read_as_yaml_1_2(tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text("setting:\n  binWidth: 010\n  geometryTolerance: 1e-4")
    setting = load_parameters(file).setting
    assert (setting.binWidth, setting.geometryTolerance) == (10, 1e-4)
    file.write_text("setting:\n  binWidth: 10\nsetting:\n  label: 1")
    with pytest.raises(tk.InputError, match="duplicate key"):
        load_parameters(file)
