"""Resuming from a table of labels: matching its rows, the proposals, and the order of review."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import texturekit as tk
from texturekit.clustering.proposals import greedy_cover
from texturekit.studies.synthetic import examples

KINDS = ("pores", "weave", "fibres")
LABELS = ["pores", "pores", "", "", "", "", "weave", "weave", "", "", "", ""]


@pytest.fixture
def slabs(cli):
    """Two folders whose files have the same names, and a table that labels four and leaves one out."""
    images, _ = examples(KINDS[:2], 6, 64)
    for number, image in enumerate(images):
        folder = Path(f"set/slab_{number // 6}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number % 6}.png")
    paths = [Path("set", f"slab_{name}.png").resolve() for name in ("0/0", "0/1", "0/2", "1/0", "1/1")]
    table = pd.DataFrame({"path": paths, "label": ["pores", "pores", None, "weave", "weave"]})
    table.to_csv("labels.csv", index=False)
    return table


def test_a_file_and_a_data_frame_give_the_same_proposals(slabs):
    found = tk.explore("set", labels="labels.csv")
    assert found.labels == LABELS
    assert np.flatnonzero(found.left_out_by_user).tolist() == [2]
    assert found.proposals == [""] * 3 + ["pores"] * 3 + [""] * 2 + ["weave"] * 4
    assert sorted(found.review_order) == np.flatnonzero(found.certainty > 0.5).tolist() == [3, 4, 5, 8, 9, 10, 11]
    pd.testing.assert_frame_equal(found.to_frame(), tk.explore("set", labels=slabs).to_frame())
    assert tk.explore(tk.extract("set"), labels=slabs).proposals == found.proposals


def test_the_written_table_resumes_too(slabs, cli):
    status, out, _ = cli("explore", "set", "--labels", "labels.csv", "-o", "p.html", "--table", "t.csv", "--json")
    assert status == 0 and json.loads(out)["n_labelled"] == 4
    assert pd.read_csv("t.csv")["proposal"].count() == 7
    again = tk.explore("set", labels="t.csv")
    assert again.labels == LABELS and np.flatnonzero(again.left_out_by_user).tolist() == [2]


def test_the_table_may_not_overwrite_the_labels(slabs, cli):
    before = Path("labels.csv").read_bytes()
    assert cli("explore", "set", "--labels", "labels.csv", "-o", "p.html", "--table", "labels.csv")[0] == 2
    assert Path("labels.csv").read_bytes() == before


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_folder_still_matches(slabs, move):
    move("set", "elsewhere/renamed")
    assert tk.explore("elsewhere", labels="labels.csv").labels == LABELS


def test_another_batch_with_some_of_the_same_names_gets_no_labels(slabs):
    shutil.move("set", "batch")
    assert 'id="moved"' in tk.explore("batch", labels=slabs).to_html()
    Path("batch/slab_0/1.png").unlink()
    with pytest.raises(tk.InputError, match=r"only 4 of those 5 .* replace the first folder"):
        tk.explore("batch", labels=slabs)


def test_a_blank_frame_gets_no_proposal(slabs):
    Image.new("L", (64, 64)).save("set/slab_1/black.png")
    found = tk.explore("set", labels=slabs)
    assert found.proposals[-1] == "" and np.isnan(found.certainty[-1])
    assert found.to_frame()["proposal"].count() == 7


def test_folder_names_are_not_labels(slabs, caplog):
    shutil.copy("set/slab_0/0.png", "set/slab_1/copy.png")
    with caplog.at_level("INFO", "texturekit"):
        assert tk.explore("set").n_copies == 1
    assert "13 images" in caplog.text and "labels" not in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_is_named(slabs, cli):
    Path("set/slab_0/5.png").rename(os.fsdecode(b"set/slab_0/caf\xe9.png"))
    status, _, err = cli("explore", "set", "-o", "p.html")
    assert status == 0 and any("rename" in line and r"caf\xe9.png" in line for line in err)
    assert r"caf\xe9.png" in Path("p.html").read_text().partition('id="unsavable"')[2].partition("</div>")[0]


def test_a_namesake_in_another_folder_gets_no_label(slabs):
    with pytest.raises(tk.InputError, match="no row of the table names one of the images"):
        tk.explore("set/slab_1", labels=slabs[:2])
    with pytest.raises(tk.InputError, match="could be those in any of"):
        tk.explore("set", labels=pd.DataFrame({"path": ["0.png"], "label": ["pores"]}))


def test_rows_that_match_no_image_are_named(slabs, cli):
    Path("set/slab_0/1.png").unlink()
    status, out, err = cli("explore", "set", "--labels", "labels.csv", "-o", "p.html", "--json")
    assert status == 0 and "slab_0/1.png" in err[0]
    assert json.loads(out)["unmatched_labels"] == [{"path": str(slabs["path"][1]), "label": "pores"}]
    assert json.loads(out)["n_labelled"] == 3


def test_bad_tables_are_refused(slabs):
    with pytest.raises(tk.InputError, match="different labels"):
        tk.explore("set", labels=pd.concat([slabs, slabs[:1].assign(label="weave")]))
    with pytest.raises(tk.InputError, match="no column 'label'"):
        tk.explore("set", labels=slabs[["path"]])
    with pytest.raises(tk.InputError, match="a table file or a DataFrame"):
        tk.explore("set", labels=LABELS)


def test_arrays_go_by_position_and_one_label_for_each_class_is_enough():
    images, labels = examples(KINDS, 5, 64)
    found = tk.explore(images, labels=pd.DataFrame({"path": [0, 5, 10], "label": KINDS}))
    assert [given or proposed for given, proposed in zip(found.labels, found.proposals, strict=True)] == list(labels)


def test_one_class_gives_no_proposals(slabs):
    found = tk.explore("set", labels=slabs[:2])
    assert not any(found.proposals) and np.isnan(found.certainty).all()
    assert_array_equal(np.sort(found.review_order), np.arange(2, 12))


def test_bands_that_cancel_are_not_blank():
    greys = np.random.default_rng(0).integers(256, size=(12, 48, 48), dtype=np.uint8)
    images = [np.dstack([grey, 255 - grey]) for grey in (*greys, 0 * greys[0])]
    assert np.flatnonzero(tk.explore(images, channel_axis=-1).is_outlier).tolist() == [12]


def test_blank_frames_are_outliers():
    images, _ = examples(KINDS, 10, 64)
    blanks = [np.full((64, 64), level, np.uint8) for level in (0, 0, 0, 90, 255)]
    assert np.flatnonzero(tk.explore([*images, *blanks]).is_outlier).tolist() == [30, 31, 32, 33, 34]
    with pytest.raises(tk.InputError, match="5 of the 5 images are blank"):
        tk.explore(blanks)


@pytest.mark.parametrize("seed", range(5))
def test_the_greedy_cover_equals_a_search_of_every_row(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(60, 6))
    similarity, weights, covered = points @ points.T, rng.random(60), rng.random(60)
    for row in greedy_cover(similarity, weights, covered, 10):
        totals = [weights @ np.maximum(covered, column) for column in similarity]
        assert totals[row] == pytest.approx(max(totals))
        covered = np.maximum(covered, similarity[row])


def test_without_labels_the_order_visits_every_kind_and_ends_with_blanks_and_copies():
    images, labels = examples(KINDS, 10, 64)
    order = tk.explore([np.zeros((64, 64), np.uint8), *images, images[4][::-1]]).review_order
    assert {labels[row - 1] for row in order[:3]} == set(KINDS)
    assert order[-2:].tolist() == [0, 31] and sorted(order) == list(range(32))


def test_an_unlabelled_kind_comes_first():
    images, labels = examples(KINDS, 10, 64)
    rows = [0, 1, 2, 10, 11, 12]
    found = tk.explore(images, labels=pd.DataFrame({"path": rows, "label": [labels[row] for row in rows]}))
    assert labels[found.review_order[0]] == "fibres"


def test_labels_for_every_image_leave_nothing_to_review():
    images, labels = examples(KINDS, 3, 64)
    found = tk.explore(images, labels=pd.DataFrame({"path": range(9), "label": labels}))
    assert not len(found.review_order) and not any(found.proposals)
