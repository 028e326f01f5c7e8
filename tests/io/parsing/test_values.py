"""The parsing of numbers with decimal marks and thousands separators."""

import pytest

from milcore.io import read
from milcore.utils import InputError, Option


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["310", "1,234"], ".", [310, 1234]),
        (["310", "1,234"], ",", [310, 1.234]),
        (["1,234.5", "1 200", "2,000,000"], None, [1234.5, 1200, 2e6]),
        (["12,5 nM", "3 nM"], None, [12.5, 3]),
    ],
)
def test_read_parses_unambiguous_separators(write_file, cells, decimal, expected):
    text = "y\tf\n" + "".join(f"{cell}\t1\n" for cell in cells)
    assert read(write_file(text), label="y", decimal=decimal).y.tolist() == expected


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_read_rejects_ambiguous_separator(write_file, cell):
    path = write_file(f"bag\ty\tf\na\t310\t0.5\nb\t{cell}\t0.5\n")
    with pytest.raises(InputError, match="decimals or thousands") as error:
        read(path, bag="bag", label="y")
    assert set(error.value.options) == {Option("decimal", "."), Option("decimal", ",")}
