import csv
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from texturekit import InputError
from texturekit.dataset.loading import load_samples
from texturekit.io.tables import delimited
from texturekit.io.tables.reading import frame_table, read_table
from texturekit.io.tables.writing import write_table

CLEAN = "label,a,b\n01,1.5,-2000.25\nNA,0.125,3\n1e3,7,1e-05\n"
VALUES = [[1.5, -2000.25], [0.125, 3], [7, 1e-5]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(tmp_path / "t.csv")


def load(tmp_path, text):
    return load_samples(saved(tmp_path, text))


def in_blocks_of(size):
    """Read a small file as a large one is read: by pyarrow, wherever it will."""
    sizes = dict.fromkeys(("_FIRST_BLOCK_BYTES", "_LEAST_BLOCK_BYTES", "_MOST_BLOCK_BYTES"), size)
    return mock.patch.multiple(delimited, _SMALL_BYTES=0, **sizes)


@pytest.fixture(params=["small", "large"])
def either_parser(request):
    with in_blocks_of(1) if request.param == "large" else nullcontext():
        yield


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
        CLEAN.replace("NA,", "\ufefflabel,a,b\nNA,"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("NA,", ' "NA", '),
        with_first_column("specimen", ["15_1", "15_2", "16_7"]),
        with_first_column("", "012"),
        with_first_column("Unnamed: 0", "012"),
        with_first_column("Sample ID", "739"),
        with_first_column("class", "011"),
        with_first_column("remarks", ["", "", ""]),
        with_first_column("notes", ["wet", "", "dry"]),
    ],
)
def test_a_table_as_people_save_it(tmp_path, either_parser, text):
    table = load(tmp_path, text)
    assert (table.target.tolist(), table.names, table.values.tolist()) == (["01", "NA", "1e3"], ("a", "b"), VALUES)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "#N/A", "inf", "-"])
def test_missing_values(tmp_path, either_parser, gap):
    assert_array_equal(np.isnan(load(tmp_path, CLEAN.replace("0.125", gap)).values), [[0, 0], [1, 0], [0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", "O.125"), "row 3, column 'a' holds 'O.125'"),
        (CLEAN.replace("0.125", "0,125"), "row 3 has 4 cells"),
        (CLEAN.replace("0.125,3", "0.125"), "row 3 has 2 cells"),
        (CLEAN.replace("0.125", '"1,125"'), "'1,125' in row 3, column 'a'"),
        (SEMICOLONS.replace(";3", ";3.000"), "'3.000' in row 3, column 'b'"),
        ('label,a\nx,"1,125"\ny,3\n', "row 2, column 'a' could mark decimals or thousands"),
        (CLEAN.replace("NA,", '"NA,'), "row 3"),
        ('label,a,note\nx,1,\ny,2,"wet\nx,3,\ny,4,\n', "row 3, column 'note' runs over other rows"),
        (CLEAN.replace("label", "kind"), "'label' column"),
        (CLEAN.replace(",b", ",a"), "two columns are named 'a'"),
        (CLEAN.replace("NA", "grès").encode("cp1252"), "CSV UTF-8"),
        ("label,a\n", "no rows"),
        ("", "no header"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, either_parser, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_other_columns_keep_their_text(tmp_path, either_parser):
    table = read_table(saved(tmp_path, "path,Patient,dose,a\nx,007,1.50,1\n\ny,NA,,2\nz,'=1,2e3,3\nTotal,,,6"))
    assert table.others == ["Patient", "dose", "a"]
    assert table.notes(["patient", "dose"]) == {"patient": ["007", "NA", "=1"], "dose": ["1.50", "", "2e3"]}
    table.check_numbers(["dose", "a"])
    with pytest.raises(InputError, match="row 5, column 'Patient' holds"):
        table.check_numbers(["Patient"])


@pytest.mark.parametrize("name", ["Grain size", "label", "group"])
def test_any_column_can_be_the_target(tmp_path, either_parser, name):
    text = f"Survey\nsite;{name};a\nn;1,5;1\ne;1.200,5;2\ns;3;4\n" + "Total;1205;7\n" * (name != "label")
    assert read_table(saved(tmp_path, text), [name]).numbers(name.lower()).tolist() == [1.5, 1200.5, 3]
    for gap in ("", "NA", "-", "inf"):
        table = read_table(saved(tmp_path, text.replace(";3;", f";{gap};")), [name])
        assert_array_equal(table.numbers(name), [1.5, 1200.5, np.nan])
    with pytest.raises(InputError, match=f"row 5, column '{name}' holds '3 mm'"):
        read_table(saved(tmp_path, text.replace(";3;", ";3 mm;")), [name]).numbers(name)


def test_a_repeated_header_of_numbers_and_a_note_of_several_lines(tmp_path, either_parser):
    table = read_table(saved(tmp_path, 'label,0,1,note\nx,5,6,\nlabel,0,1,note\ny,7,8,"wet, cold,\nand dark, too"\n'))
    assert (table.rows, table.values.tolist()) == ([2, 4], [[5, 6], [7, 8]])
    assert table.cells("note") == ["", "wet, cold,\nand dark, too"]


def test_parquet_of_any_number_types(tmp_path):
    columns = {
        "path": ["x", "y"],
        "n": pd.array([2**60, None], "Int64"),
        "h": np.float16([0.5, 2]),
        "ok": [True, False],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "t.parquet")
    table = read_table(str(tmp_path / "t.parquet"))
    assert_array_equal(table.values, [[2.0**60, 0.5, 1], [np.nan, 2, 0]])
    assert table.notes(["n", "ok"]) == {"n": [str(2**60), ""], "ok": ["True", "False"]}


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_empty_cells_are_written_even_at_the_start(tmp_path, ending):
    cells = [None] * 5000 + [0.5] + [None] * 5000
    write_table(tmp_path / f"t{ending}", ["path", "p"], [], [(["x", cell], np.empty(0)) for cell in cells])
    assert_array_equal(read_table(str(tmp_path / f"t{ending}")).values[:, 0], np.array(cells, float))


def test_a_header_longer_than_a_csv_field_may_be(tmp_path):
    names = [f"a_long_name_of_a_feature_{number}" for number in range(8000)]
    values = np.random.default_rng(0).normal(size=(5, len(names)))
    write_table(tmp_path / "t.csv", ["label"], names, [(["x"], row) for row in values])
    table = read_table(str(tmp_path / "t.csv"))
    assert table.names == names and np.array_equal(table.values, values)


def test_a_small_table_needs_no_pyarrow_and_a_large_one_no_pandas(tmp_path):
    script = (
        "import sys; from texturekit.io.tables.reading import read_table\n"
        "for path in sys.argv[1:]: read_table(path); print('pyarrow' in sys.modules, 'pandas' in sys.modules)"
    )
    (tmp_path / "large.csv").write_text(CLEAN + "x,0.5,0.25\n" * 200_000)
    command = [sys.executable, "-c", script, saved(tmp_path, CLEAN), tmp_path / "large.csv"]
    assert subprocess.check_output(command, text=True).split() == ["False", "False", "True", "False"]


def test_a_manifest_as_people_save_it(tmp_path, textures):
    (tmp_path / "pics").symlink_to(textures)
    rows = "0;pics\\veins\\veins_01.png;01;s1;34\n\n1; pics/weave/weave_01.png ;NA;s2;51\n"
    table = load(tmp_path, f"\ufeffMy samples;;;;\n;File Name; CLASS ;Group;age\n{rows}")
    assert (table.target.tolist(), table.group, len(table.forms)) == (["01", "NA"], ["s1", "s2"], 2)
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
    expected = labels if ending == ".csv" else [label.strip() for label in labels]
    assert table.text == {"path": expected, "label": expected}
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
        found = list(zip(table.target.tolist(), table.values.tolist(), strict=True))
        assert all(
            row in found for i, row in enumerate(zip(["01", "NA", "1e3"], VALUES, strict=True)) if i not in touched
        )


def test_an_accent_typed_two_ways_is_one_class(tmp_path):
    table = load(tmp_path, "label,x\ngr\u00e8s,1.5\nchalk,0.5\ngre\u0300s,2.5\n")
    assert table.target.tolist() == ["gr\u00e8s", "chalk", "gr\u00e8s"]


CELLS = st.sampled_from(
    ["1", "-2", "0.5", "1e3", "+4", ".5", " 7 ", "1,5", "1,234", "1.234,5", "", " ", "NA", "nan", "inf", "-", "0x1"]
) | st.text("ab1.,;\"' \t\r\n_\xa0é", max_size=3)


def outcome(path):
    try:
        table = read_table(path)
    except InputError as error:
        assert "\n" not in str(error)
        return "refused"
    doubtful = bool(table.flaw), list(table.bad_cells.values())
    return table.rows, table.notes(table.header), table.names, str(table.values.tolist()), table.words, doubtful


@settings(max_examples=300)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=6), st.sampled_from(",;\t"), st.integers(1, 30))
def test_pyarrow_and_the_csv_module_agree(tmp_path, rows, delimiter, block_bytes):
    path = tmp_path / "t.csv"
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["label", "a", "b"], *(["x", *row] for row in rows)])
    expected = outcome(str(path))
    with in_blocks_of(block_bytes):
        assert outcome(str(path)) == expected


@settings(max_examples=200)
@given(
    st.sampled_from([b"", b"label,a\n", b"path;a;\r"]), st.binary(max_size=30) | st.text('1.,;"\0\r\n').map(str.encode)
)
def test_any_bytes_give_a_table_or_one_line(tmp_path, header, junk):
    for reading in (nullcontext(), in_blocks_of(2)):
        with reading:
            result = outcome(saved(tmp_path, header + junk))
        assert result == "refused" or all(len(cells) == len(result[0]) for cells in result[1].values())


def random_frame(rng):
    """Columns of every type that people use, with gaps, and perhaps an index and a closing row of totals."""
    count = int(rng.integers(3, 9))

    def pick(*choices):
        return [choices[0], *(choices[index] for index in rng.integers(len(choices), size=count - 1))]

    optional = {
        "GROUP": pick("p1", "p1\xa0", " p2", None),
        " Split": pd.Categorical(pick("train", "test", None)),
        "Mask Value": pd.array(pick(1, 2, None), "Int64"),
        "defect_mask": pick("m.png", np.nan),
        "a": pick(0.25, -1e-7, np.nan, np.inf),
        7: rng.normal(size=count),
        "count": pd.array(pick(3, 40, None), "Int32"),
        "as text": pick("1.5", " 2 ", "NA", None),
        "mixed": pd.array(pick(1, 2.5, "3", "wet", pd.NA), object),
        "levels": pd.Categorical(pick(1, 5)),
        "ok": pick(True, False),
        "maybe": pd.array(pick(True, False, None), "boolean"),
        "note": pd.array(pick("wet", "true", "dry, cold", None), "string"),
        "day": pd.to_datetime(pick("2024-03-01", None)),
        "nothing": [None] * count,
    }
    names = [name for name in optional if rng.random() < 0.6]
    frame = pd.DataFrame({"File Name": [f"{row}.png" for row in range(count)], "Class": pick("01", "NA", " b ")})
    frame = frame.assign(**{str(name): optional[name] for name in names}).rename(columns={"7": 7})
    if rng.random() < 0.3:
        frame.loc[count - 1, "File Name"] = "Total"
    frame = frame.iloc[:, rng.permutation(frame.shape[1])]
    frame.index = rng.integers(3, size=count)
    return frame.set_index("File Name") if rng.random() < 0.4 else frame


def contents(table):
    bad_cells = {name: (table.rows.index(cell.row), cell.text) for name, cell in table.bad_cells.items()}
    numbers = table.names, str(table.values.tolist()), bad_cells, table.flaw
    return table.header, table.roles, table.text, numbers, table.notes(table.words)


@pytest.mark.parametrize("seed", range(40))
def test_csv_parquet_and_dataframe_give_one_table(tmp_path, either_parser, seed):
    frame = random_frame(np.random.default_rng(seed))
    before = frame.copy()
    frame.to_csv(tmp_path / "t.csv", index=frame.index.name is not None)
    one_type_a_column = frame.astype({"mixed": "string"}) if "mixed" in frame else frame
    one_type_a_column.rename(columns=str).to_parquet(tmp_path / "t.parquet")
    expected = contents(read_table(str(tmp_path / "t.csv")))
    assert contents(read_table(str(tmp_path / "t.parquet"))) == expected
    assert contents(frame_table(frame)) == expected
    pd.testing.assert_frame_equal(frame, before)


def test_a_dataframe_keeps_its_objects():
    images = [np.zeros((90, 90)), Image.new("L", (9, 9)), Path("a.png"), " b.png "]
    frame = pd.DataFrame({"path": pd.Series(images, dtype=object), "label": [1, 2, 1, 2], "group": [3, None, 4, 4.5]})
    table = frame_table(frame)
    assert table.text["path"] == ["<image in row 0>", "<image in row 1>", "a.png", "b.png"]
    assert table.objects("path")[0] is images[0] and table.objects("path")[2:] == [Path("a.png"), "b.png"]
    assert (table.objects("label"), table.text["group"]) == ([1, 2, 1, 2], ["3", "", "4", "4.5"])
    with pytest.raises(InputError, match=r"^the table: row 1, column 'group' is empty"):
        table.filled("group")


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 9, 2, name="age"), pd.Index([5, 7], name="age")])
def test_an_index_is_a_column_but_never_a_feature(tmp_path, index):
    frame = pd.DataFrame({"a": [0.5, 1.5]}, index)
    for indexed, header in ((frame, ["age", "a"]), (frame.rename_axis("a"), ["a"]), (frame.rename_axis(None), ["a"])):
        indexed.to_parquet(tmp_path / "t.parquet")
        for table in (frame_table(indexed), read_table(str(tmp_path / "t.parquet"))):
            assert (table.header, table.names, table.values.tolist()) == (header, ["a"], [[0.5], [1.5]])
            assert table.numbers(header[0]).tolist() == ([5, 7] if "age" in header else [0.5, 1.5])


def test_empty_rows_are_left_out_in_every_form(tmp_path):
    path = saved(tmp_path, "path,label,note,a\nx,p,wet,1\n,,,\n,,dry,\ny,q,,2\nTotal,,,3\n,,,\n")
    pd.read_csv(path).to_parquet(tmp_path / "t.parquet")
    for table in (read_table(path), read_table(str(tmp_path / "t.parquet")), frame_table(pd.read_csv(path))):
        assert (table.objects("path"), table.cells("note")) == (["x", "", "y"], ["wet", "dry", ""])
        assert_array_equal(table.numbers("a"), [1, np.nan, 2])
