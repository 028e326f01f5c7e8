"""Excel workbooks, whose cells keep their types."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from milcore.io.array_types import ObjectArray
from milcore.io.column_roles import ColumnRoles
from milcore.io.formats.reader import Reader, Request, Source, import_optional
from milcore.io.limits import check_expansion
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions
from milcore.io.parsing.layout import SAMPLE_ROW_COUNT, Layout, Record, detect_layout
from milcore.io.parsing.table import NumberFormat, Table
from milcore.io.parsing.text_column import RowLocations
from milcore.io.parsing.trimming import drop_summary_rows, drop_unnamed_columns
from milcore.io.parsing.values import format_cell, is_decimal, parse_measurement
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.features import build_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list, normalize_column_name, quote_value
from milcore.linalg import IntArray
from milcore.utils import InputError, Option, translate_read_errors

_FORMAT_LITERALS = re.compile(r'"[^"]*"|\\.')  # A quoted or escaped % does not scale the number.


class ExcelReader(Reader):
    name = "excel"
    suffixes = (".xlsx", ".xlsm")

    def read(self, source: Source, request: Request) -> InstanceTable:
        log = source.log
        if len(request.parse.sheets) > 1:
            raise InputError("the features must be in one sheet; pass ", Option("sheet"), " once")
        sheets = read_sheets(source.path, request.parse.sheets)
        expected_names = request.roles.expected_header_names
        sheet = max(sheets, key=lambda sheet: _score_sheet(sheet, expected_names))
        if len(sheets) > 1:
            titles = format_quoted_list(other.title for other in sheets)
            log.warn_assumption(
                f"the sheet {quote_value(sheet.title)} is read, of {titles}; see ", Option("sheet")
            )
        layout = detect_layout(source.path, sheet.sample_records, request.parse, request.roles, log)
        roles = assign_roles(layout.header, request.roles, log)
        table = sheet.to_table(layout, roles, request.parse.decimal, log)
        table = drop_unnamed_columns(table, roles, request.roles, log)
        return build_instance_table(table, roles, request.roles, log)


@dataclass(frozen=True)
class Sheet:
    """The non-empty rows of a worksheet.

    Attributes:
        cells: Shape (n_rows, n_columns), with "" for an empty cell.
        row_numbers: Shape (n_rows,); each row's one-based number in the worksheet.
        uncomputed_formulas: The one-based (row, column) of each formula without a stored value.
    """

    title: str
    cells: ObjectArray
    row_numbers: IntArray
    uncomputed_formulas: list[tuple[int, int]]

    @property
    def sample_records(self) -> list[Record]:
        """The first rows as text, for detecting the layout."""
        rows = zip(self.cells[:SAMPLE_ROW_COUNT], self.row_numbers.tolist(), strict=False)
        return [
            Record([" ".join(format_cell(cell).splitlines()) for cell in row], number, number)
            for row, number in rows
        ]

    def to_table(
        self, layout: Layout, roles: ColumnRoles, decimal: str | None, log: ReadLog
    ) -> Table:
        """Return the data rows. `decimal` is the user's decimal mark for text cells."""
        path = layout.header.path
        if not layout.sample_rows:
            raise InputError(f"{path}: the sheet {quote_value(self.title)} has no rows of data")
        is_data_row = self.row_numbers > layout.skipped_line_count
        rows = RowLocations(path, self.row_numbers[is_data_row], "row")
        arrays = list(self.cells[is_data_row].T)
        for index in set(roles.get("features", ())) - set(roles.get("categorical", ())):
            if not any(isinstance(cell, str) for cell in arrays[index]):
                arrays[index] = np.array(arrays[index].tolist())
        number_format = NumberFormat(user_mark=decimal, default_mark="")
        table = Table.from_arrays(layout.header, rows, arrays, number_format)
        table = drop_summary_rows(table, roles, log)

        data_row_numbers = set(table.rows.numbers.tolist())
        errors = {}
        for row_number, column_number in self.uncomputed_formulas:
            index = column_number - 1
            if row_number in data_row_numbers and index not in errors:
                errors[index] = InputError(
                    f"{path}, row {row_number}, column {quote_value(table.columns[index].name)} "
                    "contains a formula whose value is not stored; open the workbook in a "
                    "spreadsheet program, recalculate it, and save it"
                )
        return table.replace_column_field("deferred_error", errors)


def check_sheet_option(parse_options: ParseOptions, paths: Sequence[Path]) -> None:
    """Raise `InputError` if `sheet` was passed and none of `paths` is a workbook."""
    has_workbook = any(path.suffix.lower() in ExcelReader.suffixes for path in paths)
    if parse_options.sheets and not has_workbook:
        raise InputError(Option("sheet"), " selects a sheet, but no .xlsx file is being read")


def read_sheets(path: Path, requested_titles: Sequence[str]) -> list[Sheet]:
    """Return the non-empty sheets among `requested_titles`, or by default among the visible."""
    openpyxl = import_optional(path, "openpyxl", "excel")
    # openpyxl warns about each style and extension that it would not write back.
    with translate_read_errors(path, Exception), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            check_expansion(path, sum(member.file_size for member in archive.infolist()))
        workbook = openpyxl.load_workbook(path, keep_links=False)
        worksheets = _select_worksheets(path, workbook.worksheets, requested_titles)
        value_workbook = workbook
        if any(cell.data_type == "f" for sheet in worksheets for cell in _list_filled_cells(sheet)):
            value_workbook = openpyxl.load_workbook(path, keep_links=False, data_only=True)
        sheets = [
            _convert_worksheet(path, sheet, value_workbook[sheet.title]) for sheet in worksheets
        ]
    sheets = [sheet for sheet in sheets if sheet.cells.size]
    if not sheets:
        raise InputError(f"{path} is empty")
    return sheets


def _score_sheet(sheet: Sheet, expected_names: set[str]) -> tuple[int, int]:
    """Rank by the expected names in one row (a codebook has one per row), and then by size."""
    match_count = max(
        len(expected_names.intersection(map(normalize_column_name, record.cells)))
        for record in sheet.sample_records
    )
    return match_count, sheet.cells.size


def _select_worksheets(
    path: Path, worksheets: list[Any], requested_titles: Sequence[str]
) -> list[Any]:
    if not requested_titles:
        return [sheet for sheet in worksheets if sheet.sheet_state == "visible"]
    normalized_titles = set(map(normalize_column_name, requested_titles))
    selected = [
        sheet for sheet in worksheets if normalize_column_name(sheet.title) in normalized_titles
    ]
    if not selected:
        titles = format_quoted_list(sheet.title for sheet in worksheets)
        raise InputError(
            f"{path} has no sheet {format_quoted_list(requested_titles)}, only {titles}"
        )
    return selected


def _list_filled_cells(worksheet: Any) -> list[Any]:
    # The public iterators would create every cell up to the last formatted one.
    return [cell for cell in worksheet._cells.values() if format_cell(cell.value)]


def _convert_to_fraction(text: str) -> str | float:
    """Convert text in a column of percentages to the stored scale: "<1%" becomes "<0.01"."""
    measurement = parse_measurement(text.strip())
    if measurement is None or not is_decimal(measurement.digits):
        return text
    relation, digits, unit = measurement
    if unit != "%" and (unit or not relation):
        return text
    fraction = float(Decimal(digits.replace(",", ".")).scaleb(-2))
    return f"{relation}{fraction}" if relation else fraction


def _convert_worksheet(path: Path, worksheet: Any, value_worksheet: Any) -> Sheet:
    """`value_worksheet` is the same worksheet, with the stored results in place of formulas."""
    filled_cells = _list_filled_cells(worksheet)
    values = {
        (cell.row, cell.column): value_worksheet.cell(cell.row, cell.column).value
        for cell in filled_cells
    }
    # Libraries that write formulas store no result, or 0. A genuine result of "" has a text type.
    formulas = [(cell.row, cell.column) for cell in filled_cells if cell.data_type == "f"]
    if len(formulas) > 2 and all(str(values[address]) == "0" for address in formulas):
        uncomputed = formulas
    else:
        uncomputed = sorted(
            address
            for address in formulas
            if values[address] is None and value_worksheet.cell(*address).data_type == "n"
        )
    values |= {address: str(worksheet.cell(*address).value) for address in uncomputed}
    values = {address: value for address, value in values.items() if format_cell(value)}
    percent_columns = {
        cell.column
        for cell in filled_cells
        if "%" in cell.number_format
        and "%" in _FORMAT_LITERALS.sub("", cell.number_format)
        and isinstance(values.get((cell.row, cell.column)), int | float)
    }
    for address, value in values.items():
        if address[1] in percent_columns and isinstance(value, str):
            values[address] = _convert_to_fraction(value)

    row_numbers = np.unique([row_number for row_number, _ in values]).astype(int)
    width = max((column_number for _, column_number in values), default=0)
    check_expansion(path, 8 * len(row_numbers) * width)
    cells = np.full((len(row_numbers), width), "", object)
    index_by_row_number = {number: index for index, number in enumerate(row_numbers.tolist())}
    for (row_number, column_number), value in values.items():
        cells[index_by_row_number[row_number], column_number - 1] = value
    # A patient's cell is often merged across the rows of the patient's slides.
    for merged_range in worksheet.merged_cells.ranges:
        value = values.get((merged_range.min_row, merged_range.min_col))
        if value is not None:
            row_mask = (row_numbers > merged_range.min_row) & (row_numbers <= merged_range.max_row)
            cells[row_mask, merged_range.min_col - 1] = value
    return Sheet(worksheet.title, cells, row_numbers, uncomputed)
