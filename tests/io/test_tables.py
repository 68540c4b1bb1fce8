import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from texturekit import InputError
from texturekit.data.dataset import Request, load_dataset
from texturekit.data.runner import Runner
from texturekit.io.tables.reading import read_table
from texturekit.io.tables.writing import write_table

CLEAN = "label,a,b\n01,1.5,-2000.25\nNA,0.125,3\n1e3,7,1e-05\n"
VALUES = [[1.5, -2000.25], [0.125, 3], [7, 1e-5]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def load(tmp_path, text, **request):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_dataset(str(tmp_path / "t.csv"), Request(**request), Runner(), pytest.fail)


def with_first_column(name, cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip([name, *cells], CLEAN.splitlines(), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        CLEAN + "Total,8.625,-1997.25\n",
        "sep=;\n" + SEMICOLONS.replace("-2000,25", "-2.000,25"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("label", " Label"),
        CLEAN.replace("-2000.25", '"−2,000.25"'),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        "Rock textures by class, 2024\nLabel,\n\n" + CLEAN,
        CLEAN.replace("NA,", "label,a,b\nNA,"),
        with_first_column("", "012"),
        with_first_column("Unnamed: 0", "012"),
        with_first_column("Sample ID", "739"),
        with_first_column("class", "011"),
        with_first_column("remarks", ["", "", ""]),
        with_first_column("notes", ["wet", "", "dry"]),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    table = load(tmp_path, text)
    assert (table.labels, table.names, table.values.tolist()) == (["01", "NA", "1e3"], ("a", "b"), VALUES)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "#N/A", "inf", "-"])
def test_missing_values(tmp_path, gap):
    assert_array_equal(np.isnan(load(tmp_path, CLEAN.replace("0.125", gap)).values), [[0, 0], [1, 0], [0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", "O.125"), "row 3, column 'a' holds 'O.125'"),
        (CLEAN.replace("NA,", ","), "row 3, column 'label' is empty"),
        (CLEAN.replace("0.125", "0,125"), "row 3 has 4 cells"),
        (CLEAN.replace("0.125,3", "0.125"), "row 3 has 2 cells"),
        (CLEAN.replace("0.125", '"1,125"'), "'1,125' in row 3, column 'a'"),
        (SEMICOLONS.replace(";3", ";3.000"), "'3.000' in row 3, column 'b'"),
        ('label,a\nx,"1,125"\ny,3\n', "row 2, column 'a' could mark decimals or thousands"),
        (CLEAN.replace("NA,", '"NA,'), "row 3"),
        (CLEAN.replace("label", "kind"), "'label' column"),
        (CLEAN.replace(",b", ",a"), "two columns are named 'a'"),
        (CLEAN.replace("NA", "grès").encode("cp1252"), "CSV UTF-8"),
        ("label,a\n", "no rows"),
        ("", "no header"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_counter_under_any_name_is_not_a_feature(tmp_path, caplog):
    text = "label,specimen,a\n" + "".join(f"{i // 5},{100 + 3 * i},{i * 7 % 4}\n" for i in range(10))
    assert load(tmp_path, text).names == ("a",) and "'specimen'" in caplog.text


def test_a_manifest_as_people_save_it(tmp_path, textures):
    (tmp_path / "pics").symlink_to(textures)
    rows = "0;pics\\veins\\veins_01.png;01;s1;34\n\n1; pics/weave/weave_01.png ;NA;s2;51\n"
    table = load(tmp_path, f"\ufeffMy samples;;;;\n;File Name; CLASS ;Group;age\n{rows}")
    assert (table.labels, table.groups, len(table.forms)) == (["01", "NA"], ["s1", "s2"], 2)
    assert table.paths[0] == str(tmp_path / "pics/veins/veins_01.png")


TRICKY = st.sampled_from(["=1+1", "+a", "-1", "@x", "'=a", "'", "''-", " a ", "\t=1", "<b>", 'a,"b";c', "01", "a\nb"])


@given(
    st.lists(TRICKY | st.text(min_size=1), min_size=1, max_size=5),
    st.sampled_from([".csv", ".parquet"]),
    st.floats(allow_infinity=False),
)
def test_text_stays_inert_and_comes_back_unchanged(tmp_path, labels, ending, number):
    path = str(tmp_path / f"t{ending}")
    write_table(path, ["path", "label"], ["a", "b"], [((label, label), np.array([number, 1])) for label in labels])
    table = read_table(path)
    assert table.text == {"path": labels, "label": labels}
    assert_array_equal(table.values, [[number, 1]] * len(labels))
    if ending == ".csv":
        with open(path, newline="", encoding="utf-8") as file:
            assert not any(row[1].startswith(("=", "@", "+a", "\t", "\r")) for row in csv.reader(file))
    else:
        assert pd.read_parquet(path)["label"].tolist() == labels


@settings(max_examples=400)
@given(
    st.sampled_from([CLEAN, SEMICOLONS]),
    st.integers(0, 10**6),
    st.binary(max_size=2) | st.sampled_from([b'"', b",", b"\n", b";"]),
    st.integers(0, 2),
)
def test_damage_gives_a_clear_error_or_leaves_the_other_rows_right(tmp_path, text, place, junk, cut):
    at = 10 + place % (len(text) - 10)
    touched = {text.count("\n", 0, end) - 1 for end in (at, at + cut)}
    try:
        table = load(tmp_path, text[:at].encode() + junk + text[at + cut :].encode())
    except InputError as error:
        assert "\n" not in str(error)
    else:
        found = list(zip(table.labels, table.values.tolist(), strict=True))
        assert all(
            row in found for i, row in enumerate(zip(["01", "NA", "1e3"], VALUES, strict=True)) if i not in touched
        )


def test_an_accent_typed_two_ways_is_one_class(tmp_path):
    table = load(tmp_path, "label,x\ngr\u00e8s,1.5\nchalk,0.5\ngre\u0300s,2.5\n")
    assert table.labels == ["gr\u00e8s", "chalk", "gr\u00e8s"]
