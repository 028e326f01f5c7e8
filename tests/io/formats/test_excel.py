import datetime

import pytest

from milcore.io import read
from milcore.utils import InputError, MilcoreWarning

openpyxl = pytest.importorskip("openpyxl")
pytestmark = pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")

CODEBOOK_ROWS = [["Notes"], ["variable", "meaning", "meaning"], ["y", "the outcome", "OS"]]
AMBIGUOUS_ROWS = [["id", "f", "y"], ["a", "2", 1.234], ["b", 3, "2,050"]]


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that writes a codebook sheet, followed by `rows` in the sheet Data."""

    def write(rows, merged_ranges=()):
        workbook = openpyxl.Workbook()
        for row in CODEBOOK_ROWS:
            workbook.active.append(row)
        sheet = workbook.create_sheet("Data")
        for row in rows:
            sheet.append(row)
        for cell_range in merged_ranges:
            sheet.merge_cells(cell_range)
        # A formatted empty cell in the last row must not make the reader visit every cell.
        sheet.cell(1_048_576, 900).fill = openpyxl.styles.PatternFill("solid", fgColor="FFFF00")
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


@pytest.fixture(params=["instance table", "clinical table"])
def read_rows(request, write_workbook, write_file):
    """Return a function that reads rows with the columns id and y from a workbook."""

    def write_and_read(rows, merged_ranges=(), **options):
        path = write_workbook(rows, merged_ranges)
        if request.param == "instance table":
            return read(path, bag="id", label="y", **options)
        return read(write_file("id,x\na,1\nb,2\n"), labels=path, bag="id", label="y", **options)

    return write_and_read


@pytest.mark.parametrize("merged_ranges", [("A1:A2", "B1:C1", "D1:D2"), ("B1:C1",)])
def test_excel_reads_data_between_two_row_header_and_total(read_rows, merged_ranges):
    header = [["id", "Measured", None, "y"], [None, "f", "g", None]]
    rows = [*header, ["a", 1, 2, 0], [], ["b", 3, 4, 1], ["Total", "=B3+B5"]]
    data = read_rows(rows, merged_ranges)
    assert data.ids.tolist() == ["a", "b"]
    assert data.y.tolist() == [0, 1]


def test_excel_rejects_ambiguous_text_number(read_rows):
    with pytest.raises(InputError, match="'2,050' may mark decimals or thousands"):
        read_rows(AMBIGUOUS_ROWS)


@pytest.mark.parametrize(("decimal", "expected"), [(".", [1.234, 2050]), (",", [1.234, 2.05])])
def test_excel_decimal_option_applies_only_to_text_cells(read_rows, decimal, expected):
    assert read_rows(AMBIGUOUS_ROWS, decimal=decimal).y.tolist() == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ((datetime.date(2020, 1, 2), datetime.date(2021, 3, 4)), "contains dates"),
        ((1, "=B3*2"), "row 3, column 'y' contains a formula"),
    ],
)
def test_excel_rejects_dates_and_uncomputed_formulas_as_labels(read_rows, labels, message):
    rows = [["id", "f", "y"], ["a", 1, labels[0]], ["b", 2, labels[1]]]
    with pytest.raises(InputError, match=message):
        read_rows(rows, skip_missing=True)


def test_excel_error_reports_worksheet_row(write_workbook):
    path = write_workbook([["bag", "y", "mass"], ["007", 1, 1.5], [], [7, 0, "n/a"]])
    with pytest.raises(InputError, match="row 4, column 'mass'"):
        read(path, bag="bag", label="y", sheet="data")


def test_excel_selects_sheet_with_requested_columns(write_workbook):
    path = write_workbook([["bag", "y", "mass"], ["007", 1, 1.5], [], [7, 0, 2]])
    with pytest.warns(MilcoreWarning, match="sheet 'Data' is read") as warnings:
        data = read(path, bag="bag", label="y")
    assert len(warnings) == 1
    assert data.ids.tolist() == ["007", "7"]
    assert data.X.tolist() == [[1.5], [2]]
