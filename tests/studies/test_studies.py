import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import convolve2d

from texturekit.features.papers.like_matlab import full_box_mean, padded_box_dimension, stretched


def test_the_spectral_study_on_kth_tips(cli, data):
    result = json.loads(cli("reproduce", "spectral", data / "kth_tips", "--splits", "300", "--json")[1])
    cases = result["cases"]
    assert [case["case"] for case in cases] == list(range(1, 15))
    for case in cases[7:]:
        assert 100 * case["accuracy"]["mean"] == pytest.approx(case["paper"]["mean"], abs=3.5)
    assert cases[13]["accuracy"]["mean"] >= 0.84 and cases[7]["n_features"] == 87
    assert cases[0]["misclassified"] == pytest.approx(486 * (1 - cases[0]["accuracy"]["mean"]))


def test_the_spectral_study_on_other_data(cli, textures):
    status, out, _ = cli(
        "reproduce", "spectral", textures, "--splits", "4", "--q-scan", "--pairs", "--report", "r.html"
    )
    assert status == 0 and "72.28" not in out and "sees the test images" in out
    for text in (out, Path("r.html").read_text()):
        assert all(part in text for part in ("gaussian", "mlp", "training rows", "Case 14: % of errors", "Tsallis"))


def test_the_correlative_study(cli, textures):
    result = json.loads(cli("reproduce", "correlative", textures, "--json", "--report", "r.html")[1])
    experiments = result["experiments"]
    assert [one["n_subsets"] for one in experiments] == [1, 1, 1, 30, 4060, 1000, 27405, 1000, 142506]
    assert experiments[-1]["best"][0]["accuracy"] >= experiments[-2]["best"][0]["accuracy"]
    assert "not been reproduced" in result["note"] and "Table 5" in Path("r.html").read_text()


def test_the_matlab_steps():
    ramp = np.arange(200.0).reshape(10, 20)
    assert stretched(ramp).ravel()[[0, 2, 3, 196, 197, 199]].tolist() == [0, 0, 1, 254, 255, 255]
    image = np.random.default_rng(0).integers(0, 256, (7, 9), np.uint8)
    assert_array_equal(full_box_mean(image), np.floor(convolve2d(image, np.ones((5, 5))) / 25 + 0.5))
    assert padded_box_dimension(np.ones((8, 8), bool)) == pytest.approx(2)
    # On a canvas of 4, a 3×3 square fills 9, 4 and 1 boxes.
    assert padded_box_dimension(np.ones((3, 3), bool)) == pytest.approx(np.log2(9) / 2)


def test_like_matlab_brings_all_fourteen_cases_near_the_paper(cli, data):
    cases = json.loads(cli("reproduce", "spectral", data / "kth_tips", "--like-matlab", "--splits", 300, "--json")[1])
    gaps = [abs(100 * case["accuracy"]["mean"] - case["paper"]["mean"]) for case in cases["cases"]]
    assert len(gaps) == 14 and max(gaps) <= 3.2 and np.mean(gaps) <= 1.3
