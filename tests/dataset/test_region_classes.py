"""What a job says of its polygons: which have no row, and whose classes count."""

import logging

import numpy as np
import pandas as pd
import pytest
import tifffile

import texturekit as tk
from texturekit.dataset.loading import load_samples
from writers import geojson, rectangle


@pytest.fixture
def manifest(tmp_path):
    paths = [str(tmp_path / f"{number}.tif") for number in range(4)]
    for seed, path in enumerate(paths):
        tifffile.imwrite(path, np.random.default_rng(seed).integers(0, 255, (40, 40), np.uint8))
    return pd.DataFrame({"path": paths, "label": list("aabb")})


@pytest.fixture
def polygons(tmp_path):
    places = (("Tumor", 0), ("Tumor", 500), ("Stroma", 20))
    features = [([rectangle(at, at, at + 20, at + 20, placed=False)], {"class": name}) for name, at in places]
    return geojson(tmp_path / "a.geojson", *features, crs=None)


def test_each_image_names_the_polygons_that_miss_it(manifest, polygons, caplog):
    assert len(tk.extract(manifest, "glcm", regions=polygons)) == 8
    notice = "left out 1 of 3 regions; with no pixel in the image: 2"
    assert [line for line in caplog.messages if "left out" in line] == [f"{path}: {notice}" for path in manifest.path]


def test_the_classes_of_polygons_win_and_the_run_says_so(manifest, polygons, caplog):
    with caplog.at_level(logging.INFO, "texturekit"):
        samples = load_samples(manifest, features="glcm", regions=polygons)
    assert samples.target.tolist() == ["Tumor", "Stroma"] * 4
    assert "classes from the regions;" in samples.dataset.summary()
    assert "the regions' own (Stroma, Tumor), not those of the column 'label'" in caplog.text
    assert "classes from the column" not in caplog.text


def test_a_class_column_that_is_named_wins(manifest, polygons):
    manifest.loc[1, "label"] = ""
    samples = load_samples(manifest, features="glcm", regions=polygons, class_column="label")
    assert samples.target.tolist() == list("aabbbb")
    assert "classes from the column 'label'" in samples.dataset.summary()
