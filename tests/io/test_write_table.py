import csv
import io

import numpy as np
import pytest

from milcore.io import write_table
from milcore.utils import InputError


def round_trip(header, row):
    stream = io.StringIO()
    write_table(stream, header, [row])
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))


@pytest.mark.parametrize(
    "cell", ["=1+1", "+cmd", "-x", "@SUM(A1)", "\t=1", "-1+1", "+ve(A1)", "==1"]
)
def test_write_table_escapes_formula(cell):
    assert round_trip([cell], [cell]) == [["'" + cell], ["'" + cell]]


@pytest.mark.parametrize("cell", ["-1", "+1.5e3", "a=b", 'a,"b"', "007", "+ve", "-VE", "="])
def test_write_table_keeps_harmless_text(cell):
    assert round_trip(["id"], [cell]) == [["id"], [cell]]


def test_write_table_converts_numbers_none_and_carriage_returns():
    assert round_trip(["id"], [np.float32(-0.5), None, "a\r=1"])[1] == ["-0.5", "", "a\n=1"]


def test_write_table_failure_keeps_previous_file(tmp_path):
    def generate_failing_rows():
        yield ["new"]
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.csv"
    write_table(path, ["id"], [["é"]])
    with pytest.raises(InputError, match="No space left"):
        write_table(path, ["id"], generate_failing_rows())
    assert path.read_bytes() == "id\né\n".encode()
    assert list(tmp_path.iterdir()) == [path]


def test_write_table_uses_delimiter(tmp_path):
    write_table(tmp_path / "t.tsv", ["id", "n"], [["a,b", 1]], delimiter="\t")
    assert (tmp_path / "t.tsv").read_text() == "id\tn\na,b\t1\n"
