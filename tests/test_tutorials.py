"""Each tutorial, run as written. It must print what its page shows, and its files must hold the right answers.

Set TEXTUREKIT_BIN to run the tutorials on another installation; see `examples.py`.
"""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from examples import blocks, run, shown_output

DOCS = Path(__file__).parents[1] / "docs"
SET_UP = "texturekit demo --keep tour\ncd tour\n"
GAP = "..."  # stands for lines that a page leaves out
MEASURE = re.compile(r"(\d+\.\d+|\b\d{1,3},\d{3}\b|\d+(?=%))")  # counts under 1,000 must be exact
ROUNDING = 0.02
SECONDS = re.compile(r"^( *(?:fixed|exhaustive|random) +[\d,]+) +[\d.]+")  # of a search


def is_same_line(shown, printed, tolerance):
    """Compare the words exactly, and measured numbers nearly, as processors and libraries round differently."""
    ours, theirs = (MEASURE.split(" ".join(SECONDS.sub(r"\1", line).split())) for line in (shown, printed))
    if ours[::2] != theirs[::2]:
        return False
    return all(is_near(a, b, tolerance) for a, b in zip(ours[1::2], theirs[1::2], strict=True))


def is_near(shown, printed, tolerance):
    last_digit = 0.1 ** len(shown.partition(".")[2])
    a, b = (float(number.replace(",", "")) for number in (shown, printed))
    return math.isclose(a, b, rel_tol=tolerance, abs_tol=max(0.002, 1.5 * last_digit))


def is_same_output(shown, printed, tolerance=ROUNDING):
    """Return whether two lists of lines agree, where a `GAP` in the first matches any number of lines."""
    if not shown:
        return not printed
    if shown[0] == GAP:
        return any(is_same_output(shown[1:], printed[start:], tolerance) for start in range(len(printed) + 1))
    if not printed or not is_same_line(shown[0], printed[0], tolerance):
        return False
    return is_same_output(shown[1:], printed[1:], tolerance)


@pytest.mark.parametrize(
    ("shown", "is_same"),
    [
        (["AUC 94.0 of 80", "a", "b"], True),
        (["AUC 94.1 of 80", GAP], True),
        ([GAP, "b"], True),
        (["AUC 90.0 of 80", GAP], False),
        (["AUC 94.1 of 81", GAP], False),
        (["IoU 94.1 of 80", GAP], False),
        (["AUC 94.1 of 80", "b"], False),
        ([GAP, "b", "a"], False),
        ([], False),
    ],
)
def test_the_comparison_allows_rounding_and_gaps_alone(shown, is_same):
    assert is_same_output(shown, ["AUC  94.1 of 80", "a", "b"]) == is_same


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorials")
    run("bash", SET_UP, folder)
    return folder / "tour"


@pytest.fixture
def follow(tour, tmp_path, monkeypatch):
    """Run a tutorial in a fresh copy of the demo's folder, and compare what it prints with its page."""
    shutil.copytree(tour, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def follow_page(name, tolerance=ROUNDING):
        page = DOCS / "tutorials" / f"{name}.md"
        first, *commands = blocks(page, "bash")
        assert first == SET_UP
        for language, code in (("bash", commands), ("python", blocks(page, "python"))):
            printed = run(language, "".join(code), tmp_path)
            shown = shown_output(page, language)
            is_same = is_same_output(shown.splitlines(), printed.splitlines(), tolerance)
            assert is_same, f"SHOWN\n{shown}\nPRINTED\n{printed}"

    return follow_page


def pixels(path):
    return np.asarray(Image.open(path))


def text(path):
    return Path(path).read_text(encoding="utf-8")


def test_classes(follow):
    Path("model.tkm").unlink()  # the demo's own
    follow("classes")
    assert "Least sure answers" in text("report.html")


def test_number(follow):
    follow("number")
    assert "Predicted against true values" in text("sizes.html")


def test_segmentation(follow):
    follow("segmentation")
    assert (tifffile.imread("classes.tif") == pixels("regions.png")).mean() > 0.97
    assert pixels("classes_overlay.png").shape[0] == pixels("scene.png").shape[0]


def test_defects(follow):
    follow("defects", 0.12)  # OpenCV 4 paints the training's flaws a little differently, which acts as another seed
    outlines = pd.read_csv("outlines.csv")
    masks = {f"{path.parent.name}/{path.name.replace('_mask', '')}": path for path in Path().rglob("*_mask.png")}
    assert len(masks) == 12
    assert set(outlines["path"]) == {f"parts/test/{name}" for name in masks}
    for name, path in masks.items():
        truth = pixels(path) > 0
        box = next(outlines[outlines["path"] == f"parts/test/{name}"].itertuples())
        assert truth[box.y : box.y + box.height, box.x : box.x + box.width].any(), name
        heat = pixels(f"heat/{name}")
        assert np.median(heat[truth]) > max(128, np.median(heat[~truth])), name
    assert pixels("heat/good/000.png").max() < 128
    assert "Try another threshold" in text("defects.html")


def test_exploring(follow):
    follow("exploring")
    table = pd.read_csv("clusters.csv", index_col="path")
    assert table["outlier_score"].idxmax() == "unsorted/stray.png"
    table = table.drop(["unsorted/stray.png", "unsorted/copy.png"])
    counts = pd.crosstab(table.index.str.split("/").str[1], table["cluster"].to_numpy())
    assert counts.max().tolist() == [20] * 6  # each cluster is one whole folder
    assert "stray.png" in text("page.html")


def test_radiomics(follow):
    follow("radiomics")
    features = pd.read_csv("features.csv")
    assert features["patient"].nunique() == 40
    means = features.filter(like="statistics_mean@").squeeze()
    assert 80 < means.median() < 95  # the lesions are drawn at 90, on a ground of 20
    variances = features.filter(like="statistics_variance@").squeeze().groupby(features["label"]).median()
    assert variances["malignant"] > variances["benign"]
    assert "40 groups" in text("study.html").partition("<h2>Methods</h2>")[2]


def test_papers(follow):
    follow("papers", 0.06)  # the best of 100 splits moves by whole images
    assert pixels("weave.png").std() > 0


@pytest.mark.parametrize("page", sorted(DOCS.glob("tutorials/*.md")), ids=lambda page: page.stem)
def test_each_page_has_a_test_and_small_pictures(page):
    assert f"test_{page.stem}" in globals()
    pictures = re.findall(r"!\[.+\]\((.+)\)", text(page))
    assert 0 < max((page.parent / picture).stat().st_size for picture in pictures) <= 150_000
