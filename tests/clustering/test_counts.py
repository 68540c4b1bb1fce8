"""The number of clusters that `explore` chooses, and the images that it marks as outliers."""

import numpy as np
import pandas as pd
import pytest

import texturekit as tk
from texturekit.studies.synthetic import PATTERNS, examples


@pytest.mark.parametrize("kind", PATTERNS)
def test_one_texture_gives_one_cluster(kind):
    found = tk.explore(examples([kind], 40, 96)[0])
    assert found.n_clusters == 1 and not found.is_outlier.any()


def test_one_cloud_of_other_features_gives_one_cluster():
    assert tk.explore(np.random.default_rng(0).normal(size=(200, 40))).n_clusters == 1


@pytest.mark.parametrize("count", [2, 3, 6])
def test_a_small_set_gives_a_cluster_for_each_kind(count):
    assert tk.explore(examples(list(PATTERNS)[:count], 14, 96)[0]).n_clusters == count


@pytest.mark.parametrize(("name", "kinds"), [("kth_tips", 10), ("kather_800", 8), ("eurosat_1500", 10)])
def test_small_real_sets_give_about_as_many_clusters_as_kinds(data, name, kinds):
    rng = np.random.default_rng(0)
    folders = sorted(folder for folder in (data / name).iterdir() if folder.is_dir())
    paths = [path for folder in folders for path in rng.permutation(sorted(folder.iterdir()))[: 400 // kinds]]
    table = tk.extract(paths)
    classes = pd.DataFrame(table.to_numpy(), columns=table.columns).groupby([path.parent for path in paths])
    # One subset's count can be off by several, so the sizes are judged together.
    counts = [tk.explore(classes.head(size // kinds)).n_clusters for size in (80, 120, 160, 240, 400)]
    assert min(counts) > 3 and abs(np.median(counts) - kinds) <= 3


def test_a_frame_with_only_a_caption_is_an_outlier():
    frame = np.zeros((64, 64), np.uint8)
    frame[2:6, 2:30:2] = 255
    images, _ = examples(("pores", "weave", "fibres"), 30, 64)
    assert np.flatnonzero(tk.explore([*images, frame]).is_outlier).tolist() == [90]


def test_a_blank_frame_is_known_by_its_features_alone():
    images, _ = examples(("pores", "weave"), 10, 64)
    table = tk.extract([*images, np.zeros((64, 64), np.uint8)])
    table = pd.DataFrame(table.to_numpy(), columns=table.columns)
    assert np.flatnonzero(tk.explore(table).is_outlier).tolist() == [20]
