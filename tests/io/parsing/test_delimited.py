import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milcore.io import read
from milcore.io.parsing import delimited
from milcore.utils import InputError, MilcoreWarning

CLEAN_CSV = "molecule,active,mass,log_p\nCafé,1,180.16,-0.5\n007,0,46.07,2\nCafé,1,1234.5,1e-3\n"
EXPECTED_X = [[180.16, -0.5], [1234.5, 0.001], [46.07, 2]]
ROLES = {"bag": "molecule", "label": "active"}
DECIMAL_COMMA_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
NON_NUMERIC_CELLS = ["", "n/a", "NaN", "inf", "1e999", "1.2.3", "1_000"]
LARGE_ROW_COUNT = 2**18  # More than one internal chunk of pandas.


def compress_zip(text):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("export/data.csv", text)
        archive.writestr("__MACOSX/export/._data.csv", "\0")
    return file.getvalue()


VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": DECIMAL_COMMA_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "tabs and decimal commas": DECIMAL_COMMA_CSV.replace(";", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "spaces": CLEAN_CSV.replace(",", "   "),
    "padding": CLEAN_CSV.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN_CSV.splitlines()),
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "windows-1252": CLEAN_CSV.encode("cp1252"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.strip(),
    "blank rows": "\n" + CLEAN_CSV.replace("\n", "\n \n,,,\n"),
    "title": "Assay results, 2024\n\n" + CLEAN_CSV,
    "padded title": "Assay results;;;\n;;;\n" + DECIMAL_COMMA_CSV,
    "excel hint": "sep=;\n" + DECIMAL_COMMA_CSV,
    "commented header": "# made by a script\n# " + CLEAN_CSV,
    "comments without a space": "#export\n#molecule,is active,weight,x\n" + CLEAN_CSV,
    "trailing comment": CLEAN_CSV + "# exported by the lab, in May\n",
    "unit row": CLEAN_CSV.replace("\n", "\n,,g/mol,log units\n", 1),
    "repeated header": CLEAN_CSV + CLEAN_CSV.splitlines()[0] + "\n",
    "zip": compress_zip(CLEAN_CSV),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "respelled names": CLEAN_CSV.replace("molecule,active", " MOLECULE , Active"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_read_csv_is_invariant_to_dialect(write_file, name):
    data = read(write_file(VARIANTS[name]), **ROLES)
    assert data.X.tolist() == EXPECTED_X
    assert data.offsets.tolist() == [0, 2, 3]
    assert data.ids.tolist() == ["Café", "007"]
    assert data.y.tolist() == [1, 0]
    assert data.feature_names == ("mass", "log_p")


@pytest.mark.parametrize("name", ["clean", "decimal commas", "title", "blank rows", "spaces"])
def test_read_csv_detects_header_with_numbered_roles(write_file, name):
    assert read(write_file(VARIANTS[name]), bag=1, label=2).X.tolist() == EXPECTED_X


def test_read_csv_without_header_keeps_first_row(write_file):
    data = read(write_file("a,0.5,1\na,1.5,1\nb,2.5,0\n"), bag=1, label=-1)
    assert data.X.tolist() == [[0.5], [1.5], [2.5]]
    assert data.y.tolist() == [1, 0]
    assert data.feature_names is None


def test_read_csv_rejects_ambiguous_header(write_file):
    path = write_file("0,1,2\n5,6,7\n")
    with pytest.raises(InputError, match="header=True or header=False"):
        read(path)


@pytest.mark.parametrize(("header", "expected_row_count"), [(True, 1), (False, 2)])
def test_read_csv_header_option_resolves_ambiguity(write_file, header, expected_row_count):
    assert len(read(write_file("0,1,2\n5,6,7\n"), header=header)) == expected_row_count


def test_read_csv_keeps_ids_verbatim(write_file):
    ids = ["007", "7", "7.0", "NA", "nan", "é", "e", "#1"]
    path = write_file("bag,x\n" + "".join(f"{name},1\n" for name in ids))
    assert read(path, bag="bag").ids.tolist() == read(path, id="bag").ids.tolist() == ids


def test_dataset_source_returns_line_number(write_file):
    path = write_file('title\nbag,note,x\n\nb,"two\nlines",1\na,,2\n,,\nb,,3\n')
    data = read(path, bag="bag", ignore="note")
    assert data.X.ravel().tolist() == [1, 3, 2]
    assert [data.source(row) for row in range(3)] == [(path, 4), (path, 8), (path, 6)]


@pytest.mark.parametrize("cell", NON_NUMERIC_CELLS)
def test_read_csv_rejects_non_numeric_feature(write_file, cell):
    path = write_file(CLEAN_CSV.replace("46.07", cell))
    with pytest.raises(InputError, match=r"data.csv, line 3, column 'mass'.*ignore='mass'"):
        read(path, **ROLES)


@pytest.mark.parametrize("cell", NON_NUMERIC_CELLS)
def test_read_csv_ignore_excludes_non_numeric_column(write_file, cell):
    path = write_file(CLEAN_CSV.replace("46.07", cell))
    assert read(path, **ROLES, ignore="mass").X.tolist() == [[-0.5], [0.001], [2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("molecule,active,x\n", "no rows"),
        ("molecule,active\na,1\n", "no feature columns"),
        ("molecule,active,x,x\na,1,2,3\n", "2 columns named 'x'"),
        ("molecule,activ,x\na,1,2\n", "no column 'active', for label.*'activ'"),
        (CLEAN_CSV + "b,0,1\n", "line 5, column 'log_p' is empty"),
        (CLEAN_CSV + "b,0,1,2,3\n", "line 5 has '3' after the last column"),
        (CLEAN_CSV + "b,0,1,2\n" * 300 + "b,0,1,2,3\n", "line 305 has 5 cells"),
        (CLEAN_CSV + ",0,1,2\n", "line 5, column 'molecule' is empty"),
        (CLEAN_CSV + '"b,0,1,2\n"c",0,1,2\n', "line 5 has a quote"),
        ("molecule\tactive\tx\na\t1\t1,234\n", "decimals or thousands"),
        (DECIMAL_COMMA_CSV + "b;0;1.234;2\n", "line 5.*decimal"),
        ("PK\x03\x04", "not a zip file"),
    ],
)
def test_read_csv_error_reports_location(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text), **ROLES)


def test_read_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        read(tmp_path / "absent.csv")


def test_read_csv_ignores_unnamed_index_column(write_file):
    with pytest.warns(MilcoreWarning, match="column 1 has no name"):
        assert read(write_file(",x,y\n0,5,1\n1,6,0\n"), label="y").X.tolist() == [[5], [6]]


@pytest.mark.parametrize(
    "rows", ["Total,2,1460.73,1.501", "TOTAL:,,1460.73,\nMean,,486.9,n/a", "* weighed dry in May"]
)
def test_read_csv_skips_summary_rows(write_file, rows):
    with pytest.warns(MilcoreWarning, match="is a total or a note"):
        assert read(write_file(CLEAN_CSV + rows), **ROLES).X.tolist() == EXPECTED_X


def test_prediction_matches_columns_by_name(write_file):
    options = json.loads(json.dumps(read(write_file(CLEAN_CSV), **ROLES).options))
    new_data = read(write_file("note,Log P,molecule,MASS\nhello,2,m,1\n"), **options)
    assert new_data.X.tolist() == [[1, 2]]
    assert new_data.y is None
    assert new_data.feature_names == ("mass", "log_p")


def test_prediction_rejects_missing_feature(write_file):
    options = read(write_file(CLEAN_CSV), **ROLES).options
    with pytest.raises(InputError, match="no column 'log_p', which the model was trained on"):
        read(write_file("molecule,mass\nm,1\n"), **options)


@pytest.mark.parametrize(("row", "label"), [("1,a,5,6", 1), ("a,1,5,6", 2), ("a,5,6,1", -1)])
def test_prediction_without_header_allows_omitted_label(write_file, row, label):
    path = write_file(f"{row}\n" * 2)
    options = read(path, bag=2 if label == 1 else 1, label=label).options
    assert read(path, **options).y.tolist() == [1]
    new_data = read(write_file("b,7,8\nb,9,3\n"), **options)
    assert new_data.X.tolist() == [[7, 8], [9, 3]]
    assert new_data.ids.tolist() == ["b"]
    assert new_data.y is None


@pytest.mark.parametrize("tail", ["", "\nb,0,1,2\n", ' "b,c",0,1,2\n', '"b\nc",0,1,2\n'])
def test_read_csv_from_disk_matches_stream(write_file, monkeypatch, tail):
    path = write_file(CLEAN_CSV + tail)
    streamed = read(path, **ROLES)
    monkeypatch.setattr(delimited, "_MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr("pandas.__version__", "3.1")
    data = read(path, **ROLES)
    for field in ("X", "offsets", "ids", "y", "lines"):
        np.testing.assert_array_equal(getattr(data, field), getattr(streamed, field))


@pytest.fixture(scope="module")
def large_csv_lines():
    rows = [f"bag-{row // 8},{row // 8 % 2},{row},0.125\n" for row in range(LARGE_ROW_COUNT)]
    return ("molecule,active,a,b\n", *rows)


def test_read_large_csv_keeps_row_order(write_file, large_csv_lines):
    data = read(write_file("".join(large_csv_lines)), **ROLES)
    np.testing.assert_array_equal(data.X[:, 0], np.arange(LARGE_ROW_COUNT))
    assert data.ids[-1] == f"bag-{LARGE_ROW_COUNT // 8 - 1}"


def test_read_large_csv_reports_long_row_at_chunk_start(write_file, large_csv_lines):
    lines = list(large_csv_lines)
    line_number = LARGE_ROW_COUNT // 2 + 2
    lines[line_number - 1] = "b,0,1,2,3\n"
    with pytest.raises(InputError, match=f"line {line_number} has 5 cells"):
        read(write_file("".join(lines)), **ROLES)


@pytest.mark.filterwarnings("error::milcore.MilcoreWarning")
@pytest.mark.parametrize("mark", ".,")
def test_read_csv_keeps_precision_of_small_decimals(write_file, mark):
    path = write_file(f"y;f\n0;0{mark}000000000000000000123456789\n1;1{mark}5\n")
    np.testing.assert_allclose(read(path, label="y").X[:, 0], [1.23456789e-19, 1.5], rtol=1e-14)


def test_read_csv_rejects_unnamed_data_column(write_file):
    with pytest.raises(InputError, match=r"column 2 has values and no name.*ignore=2"):
        read(write_file("y,,f\n0,0.5,1\n1,2,3\n"), label="y")


@given(
    rows=st.lists(
        st.tuples(
            st.text("ab7 0,;\"'é#=.", min_size=1).map(str.strip).filter(bool),
            st.floats(-1e30, 1e30),
            st.integers(-99, 99),
        ),
        min_size=1,
    ),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_read_csv_round_trip(tmp_path_factory, rows, separator, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("bag", "x", "n"), *rows])
    path = tmp_path_factory.getbasetemp() / "property.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    data = read(path, bag="bag")
    ids = list(dict.fromkeys(row[0] for row in rows))
    assert data.ids.tolist() == ids
    for name, start, stop in zip(ids, data.offsets, data.offsets[1:], strict=False):
        expected = [row[1:] for row in rows if row[0] == name]
        np.testing.assert_allclose(data.X[start:stop], expected, rtol=1e-12, atol=1e-300)
