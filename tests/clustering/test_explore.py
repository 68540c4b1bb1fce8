"""Clusters, outliers, copies and the page."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import texturekit as tk
from texturekit.clustering import graph, structure
from texturekit.studies.synthetic import examples

KINDS = ("pores", "weave", "fibres")


def blobs(count, each, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(count * each) % count
    return 3 * rng.normal(size=(count, 40))[truth] + rng.normal(size=(len(truth), 40)), truth


@pytest.mark.parametrize("count", [2, 5, 12])
def test_it_picks_the_number_of_clusters(count):
    X, truth = blobs(count, 40)
    assert adjusted_rand_score(truth, tk.explore(X).clusters) == 1


def test_rows_past_the_sample_follow_their_neighbours(monkeypatch):
    monkeypatch.setattr(structure, "MOST_LANDMARKS", 100)
    X, truth = blobs(4, 400)
    X[777] *= -5
    found = tk.explore(X, clusters=4)
    assert found.outlier_scores.argmax() == 777
    assert adjusted_rand_score(np.delete(truth, 777), np.delete(found.clusters, 777)) == 1
    assert_array_equal(found.clusters, tk.explore(X, clusters=4, jobs=1).clusters)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_eigenvalues_are_those_of_a_dense_solver(seed, count):
    X, _ = blobs(count, 30, seed)
    gaps = np.linalg.norm(X[:, None] - X, axis=2) + np.diag(np.full(len(X), np.inf))
    links = graph.neighbour_graph(gaps)
    scale = links.toarray().sum(axis=1) ** -0.5
    expected = np.linalg.eigvalsh(scale[:, None] * links.toarray() * scale)[::-1]
    assert_allclose(graph.leading_eigenvectors(links, 30, np.random.default_rng(0))[0][:10], expected[:10], atol=1e-3)


def test_neighbours_on_the_map_share_a_cluster():
    X, truth = blobs(6, 30)
    places = tk.explore(X).places
    assert_array_equal(truth[np.linalg.norm(places[:, None] - places, axis=2).argsort()[:, 1]], truth)


def test_similar_takes_a_member_or_a_new_image():
    images, labels = examples(KINDS, 9, 64)
    found = tk.explore(images[:-1])
    assert {labels[row] for row in found.similar(images[-1], 4).index} == {"fibres"}
    near = found.similar(2, 30)
    assert len(near) == 25 and 2 not in near.index and near["distance"].is_monotonic_increasing


def test_too_few_images_or_too_many_clusters_are_refused():
    images, _ = examples(KINDS, 1)
    assert len(tk.explore(images).clusters) == 3
    with pytest.raises(tk.InputError, match="only 2 different images"):
        tk.explore([*images[:2], images[0]])
    with pytest.raises(tk.InputError, match="clusters must be"):
        tk.explore(images, clusters=4)


@pytest.fixture
def unsorted(cli):
    """Three kinds in one folder, with a copy, a stranger, and a name that a page or a spreadsheet could run."""
    Path("set").mkdir()
    images, labels = examples(KINDS, 12, 96)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(f"set/{label}_{number}.png")
    Path("set/pores_0.png").rename("set/pores_<img src=x onerror=document.title='run'>\",=1.png")
    Image.fromarray(images[13]).rotate(90).resize((80, 80)).save("set/weave_copy.jpg")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)).save("set/noise.png")
    return cli


def test_the_command_equals_the_function(unsorted):
    status, out, _ = unsorted("explore", "set", "-o", "p.html", "--table", "t.csv", "--clusters", 3, "--json")
    found = tk.explore("set", clusters=3)
    table = pd.read_csv("t.csv")
    assert status == 0 and json.loads(out).items() >= found.to_dict().items()
    pd.testing.assert_frame_equal(table, found.to_frame(), check_dtype=False)
    assert table.dropna()[["path", "copy_of"]].values.tolist() == [["set/weave_copy.jpg", "set/weave_13.png"]]
    assert table["path"][table["outlier_score"].idxmax()] == "set/noise.png"


@pytest.mark.parametrize(("name", "least"), [("kth_tips", 0.78), ("kather_800", 0.6), ("eurosat_1500", 0.53)])
def test_clusters_match_real_classes(data, name, least):
    labels = [path.parent.name for path in sorted((data / name).glob("*/*"))]
    assert adjusted_rand_score(labels, tk.explore(data / name, clusters=len(set(labels))).clusters) >= least
