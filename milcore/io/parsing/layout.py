"""Locate the header and the first data row of a text file or a worksheet."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TypeAlias

from milcore.io.column_roles import TARGET_ROLES
from milcore.io.limits import check_column_count
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.table import Header
from milcore.io.parsing.values import (
    find_missing_values,
    is_decimal,
    is_missing,
    parse_measurement,
)
from milcore.io.text import normalize_column_name
from milcore.utils import InputError, Option

SAMPLE_ROW_COUNT = 200  # The layout is detected from this many leading rows.
_MAX_TITLE_ROWS = 50  # The header is searched for among this many rows.
_MAX_SUBHEADER_ROWS = 3  # Rows below the header that may hold units or alternative names.
_HEADER_TEST_ROW_COUNT = 20  # A candidate header is compared with this many rows below it.

TextRows: TypeAlias = list[list[str]]
# Takes a row and the rows below it, and returns True if the row is a header.
HeaderPredicate: TypeAlias = Callable[[list[str], TextRows], bool]


@dataclass(frozen=True)
class Layout:
    """The header, the number of lines above the data, the first data rows, and the separator."""

    header: Header
    skipped_line_count: int
    sample_rows: TextRows
    separator: str = ","


@dataclass(frozen=True, eq=False)
class Record:
    """A non-blank row. With a quoted cell, it may span several lines."""

    cells: list[str]
    first_line: int
    last_line: int
    is_comment: bool = False

    @property
    def filled_width(self) -> int:
        """The one-based column number of the last non-empty cell."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell)


def detect_layout(
    path: Path,
    records: list[Record],
    parse_options: ParseOptions,
    role_options: RoleOptions,
    log: ReadLog,
    is_header: HeaderPredicate | None = None,
    known_ids: Container[str] | None = None,
) -> Layout:
    """Detect the layout from the leading `records` of a file.

    Args:
        is_header: Replaces the default test for a header row.
        known_ids: The ids that occur in data rows, and therefore not in a header.
    """
    body = [record for record in records if not record.is_comment]
    if not body:
        raise InputError(f"{path} has no rows of data")
    check_column_count(path, max(len(record.cells) for record in records))
    width = find_mode(len(record.cells) for record in body)
    filled_width = find_mode(record.filled_width for record in body)
    full_records = [record for record in records if filled_width <= record.filled_width <= width]

    header = None
    if parse_options.header is not False:
        header = _find_header_by_names(records, full_records, role_options.expected_header_names)
        if header is None:
            is_required = bool(parse_options.header)
            header = _find_header_by_content(path, records, full_records, is_required, is_header)
    if header is None:
        return _make_headerless_layout(path, body, full_records, width, role_options)
    return _make_layout_below_header(path, header, body, log, known_ids)


def find_mode(sizes: Iterable[int]) -> int:
    """Return the most frequent size, the largest in a tie, or 0 if `sizes` is empty."""
    counts = Counter(sizes)
    return max(counts, key=lambda size: (counts[size], size), default=0)


def is_range_index(cells: list[str]) -> bool:
    """Return True if `cells` are 0, 1, 2, ..., the default row and column labels of pandas."""
    return cells == [str(index) for index in range(len(cells))]


def _make_headerless_layout(
    path: Path,
    body: list[Record],
    full_records: list[Record],
    width: int,
    role_options: RoleOptions,
) -> Layout:
    # A short row that contains a number is invalid data, which is reported later, and not a title.
    data_records = (
        record for record in body if record in full_records or any(map(is_decimal, record.cells))
    )
    first_line = next(data_records, body[0]).first_line
    sample_rows = [record.cells for record in body if record.first_line >= first_line]
    names = _make_column_numbers(sample_rows, width, role_options)
    return Layout(Header(path, names, has_names=False), first_line - 1, sample_rows)


def _make_layout_below_header(
    path: Path, header: Record, body: list[Record], log: ReadLog, known_ids: Container[str] | None
) -> Layout:
    names = header.cells
    # In a two-row header, a column that belongs to no group has its name in the upper row.
    for record in body:
        if record.last_line == header.first_line - 1 and sum(map(bool, record.cells)) > 1:
            pairs = zip_longest(names, record.cells, fillvalue="")
            names = [name or upper_name for name, upper_name in pairs]

    records_below = [record for record in body if record.first_line > header.last_line]
    rows_below = [record.cells for record in records_below]
    subheader_count = _count_subheader_rows(names, rows_below, known_ids)
    if subheader_count:
        log.warn_assumption(
            f"rows below the header that describe its columns are skipped ({subheader_count})"
        )
    sample_rows = rows_below[subheader_count:]

    # R's write.table numbers the rows, and writes no header cell for that column.
    has_row_numbers = len(sample_rows) > 1 and all(
        row[0] == str(number) and len(row) == len(names) + 1 and row[-1]
        for number, row in enumerate(sample_rows, 1)
    )
    if has_row_numbers:
        names = ["", *names]
    last_header_record = [header, *records_below][subheader_count]
    return Layout(Header(path, names), last_header_record.last_line, sample_rows)


def _make_column_numbers(sample_rows: TextRows, width: int, role_options: RoleOptions) -> list[str]:
    """Name the columns of a file without a header by the numbers that they had in training."""
    # A trailing separator on every line adds no column, unless an option refers to that column.
    is_last_requested = any(str(width) in names for names in role_options.columns.values())
    if not (is_last_requested or any(any(row[width - 1 :]) for row in sample_rows)):
        width -= 1
    omitted_columns: set[str] = set()
    if role_options.are_targets_omitted(width):
        omitted_columns = {name for role in TARGET_ROLES for name in role_options.get_columns(role)}
    training_width = width + len(omitted_columns)
    omitted_numbers = {
        str(training_width + 1 + int(name)) if re.fullmatch("-[0-9]+", name) else name
        for name in omitted_columns
    }
    numbers = map(str, range(1, training_width + 1))
    return [number for number in numbers if number not in omitted_numbers][:width]


def _drop_leading_comments(records: list[Record]) -> list[Record]:
    """Keep only the last comment, which may be a header as numpy.savetxt writes it."""
    comment_count = sum(record.is_comment for record in records)
    return records[max(comment_count - 1, 0) :]


def _find_header_by_names(
    records: list[Record], full_records: list[Record], expected_names: set[str]
) -> Record | None:
    """Return the row that contains the most `expected_names`, if any row contains one."""
    if not expected_names:
        return None
    records = _drop_leading_comments(records)
    scores = []
    for record in records[:_MAX_TITLE_ROWS]:
        match_count = len(expected_names.intersection(map(normalize_column_name, record.cells)))
        scores.append((match_count, record in full_records, not record.is_comment))
    best_score = max(scores)
    if best_score[0] == 0:
        return None
    return _select_header_row(records[scores.index(best_score) :])


def _find_header_by_content(
    path: Path,
    records: list[Record],
    full_records: list[Record],
    is_required: bool,
    is_header: HeaderPredicate | None,
) -> Record | None:
    """Return the first full row, or a row adjacent to it, if it passes the header test."""
    records = _drop_leading_comments(records)
    full_indices = (
        index
        for index, record in enumerate(records)
        if record in full_records and not record.is_comment
    )
    first = next(full_indices, 0)
    if is_required:
        return records[first]

    def is_header_at(index: int) -> bool:
        records_below = records[index + 1 : index + 1 + _HEADER_TEST_ROW_COUNT]
        rows_below = [record.cells for record in records_below]
        if is_header is None:
            return _has_text_above_numbers(path, records[index], rows_below)
        return is_header(records[index].cells, rows_below)

    if is_header_at(first):
        return _select_header_row(records[first:])
    if first == 1 and records[0].is_comment and records[0] in full_records and is_header_at(0):
        return _select_header_row(records)
    # A row with empty cells above the names groups the columns, as merged spreadsheet cells do.
    may_group_columns = len(records) > first + 1 and not all(records[first].cells)
    if is_header is not None and may_group_columns and is_header_at(first + 1):
        return records[first + 1]
    return None


def _select_header_row(records: list[Record]) -> Record:
    """Return the first record, or the second if it names columns that the first leaves unnamed."""
    upper = records[0]
    lower = records[1] if len(records) > 1 else upper
    pairs = list(zip_longest(upper.cells, lower.cells, fillvalue=""))
    # A group's name spans the columns to its right. Ungrouped names are merged vertically or
    # appear in the upper row only.
    has_group = any(not upper_cell and lower_cell for upper_cell, lower_cell in pairs[1:])
    has_ungrouped_name = any(
        upper_cell and lower_cell in ("", upper_cell) for upper_cell, lower_cell in pairs
    )
    if has_group and has_ungrouped_name and not any(map(is_decimal, lower.cells)):
        return lower
    return upper


def _has_text_above_numbers(path: Path, record: Record, rows_below: TextRows) -> bool:
    """The default header test. Raise `InputError` if the result is ambiguous."""
    cells_above_numbers = []
    for index, cell in enumerate(record.cells):
        number_count = sum(bool(is_decimal(text)) for text in _get_column(rows_below, index))
        if cell and 2 * number_count >= len(rows_below):
            cells_above_numbers.append(cell)
    numbers = list(filter(is_decimal, cells_above_numbers))
    if 2 * len(numbers) < len(cells_above_numbers):
        return True
    may_be_range_index = len(numbers) > 2 and is_range_index(numbers)
    is_data = len(numbers) == len(cells_above_numbers) and not may_be_range_index
    if record.is_comment or not rows_below or is_data:
        return False
    raise InputError(
        f"{path}, line {record.first_line} could be a header or a row of data; pass ",
        Option("header", True),
        " or ",
        Option("header", False),
    )


def _count_subheader_rows(
    names: list[str], rows: TextRows, known_ids: Container[str] | None
) -> int:
    """Return how many `rows` below the header hold units or alternative names, and not data."""
    candidates = rows[:_MAX_SUBHEADER_ROWS]
    # TCGA's tables have two such rows, and the second holds the CDE ids.
    for count, row in enumerate(candidates, 1):
        if any(cell.startswith("CDE_ID:") for cell in row):
            return count
    normalized_names = list(map(normalize_column_name, names))
    for count, row in enumerate(candidates):
        repeats_header = list(map(normalize_column_name, row)) == normalized_names
        data_rows = rows[_MAX_SUBHEADER_ROWS:] or rows[count + 1 :]
        if not (repeats_header or _is_subheader(row, data_rows, known_ids)):
            return count
    return len(candidates)


def _is_subheader(row: list[str], data_rows: TextRows, known_ids: Container[str] | None) -> bool:
    """Return True if `row` has text, and no numbers, above the numeric columns of `data_rows`."""
    if any(parse_measurement(cell) or (cell and cell in (known_ids or ())) for cell in row):
        return False
    text_cell_count = 0
    for index, cell in enumerate(row):
        if is_missing(cell):
            continue
        column = _get_column(data_rows, index)
        if cell in column and any(map(str.isalnum, cell)):
            return False  # It has a bag id or a class in common with other rows.
        values = set(column) - find_missing_values(column)
        if values and all(map(parse_measurement, values)):
            text_cell_count += 1
    # A single text cell may be a typo in a data row, unless the row is known to have no id.
    may_have_id = known_ids is None and any(row[:1])
    return text_cell_count > (1 if may_have_id else 0)


def _get_column(rows: TextRows, index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]
