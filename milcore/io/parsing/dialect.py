"""Detect the separator, the comments and the decimal mark of delimited text."""

import csv
import io
import re
from collections.abc import Container, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from milcore.io.limits import check_column_count
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.layout import (
    SAMPLE_ROW_COUNT,
    HeaderPredicate,
    Layout,
    Record,
    detect_layout,
    find_mode,
)
from milcore.io.parsing.values import detect_decimal_mark, is_decimal
from milcore.utils import InputError

if TYPE_CHECKING:
    from _csv import Reader as CsvRowReader

# In a tie the earlier one wins: a comma may be a decimal mark, but a semicolon never is.
_SEPARATORS = "\t;|,"
_MAX_SAMPLE_BYTES = 2**17  # Wide tables are sampled by size instead of by row count,
_MIN_SAMPLE_LINES = 12  # but with at least this many non-blank lines.
_MAX_SCANNED_LINES = 50 * SAMPLE_ROW_COUNT  # Includes blank lines.


def detect_text_layout(
    path: Path,
    data: bytes,
    parse_options: ParseOptions,
    role_options: RoleOptions,
    log: ReadLog,
    is_header: HeaderPredicate | None = None,
    known_ids: Container[str] | None = None,
) -> Layout:
    """Detect the separator of the text `data`, and then its layout as `detect_layout` does."""
    if data.isspace():
        raise InputError(f"{path} is empty")
    lines = read_sample_lines(data)
    check_column_count(path, max(line.count(mark) for line in lines for mark in _SEPARATORS))
    separator = parse_options.separator or _detect_separator(lines)
    try:
        records = _parse_records(lines, separator)
    except csv.Error as error:
        raise InputError(f"{path} is not a table, or has an unclosed quote: {error}") from None
    layout = detect_layout(path, records, parse_options, role_options, log, is_header, known_ids)
    return replace(layout, separator=separator)


def read_sample_lines(data: bytes) -> list[str]:
    """Return the leading lines of `data`, from which its dialect is detected."""
    stream = io.BytesIO(data)
    lines = []
    non_blank_count = 0
    for line in islice(stream, _MAX_SCANNED_LINES):
        lines.append(line.decode())
        non_blank_count += not line.isspace()
        is_large = non_blank_count >= _MIN_SAMPLE_LINES and stream.tell() > _MAX_SAMPLE_BYTES
        if non_blank_count == SAMPLE_ROW_COUNT or is_large:
            break
    return lines


def make_row_reader(
    lines: Iterable[str], separator: str, *, strict: bool = False
) -> "CsvRowReader":
    """Return a `csv.reader`. The separator " " stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def detect_file_decimal_mark(layout: Layout, data: bytes, feature_indices: set[int]) -> str:
    """Return the decimal mark of the feature columns. With semicolons it is usually a comma."""
    has_semicolons = layout.separator == ";"
    if has_semicolons and not feature_indices:
        feature_indices = set(range(len(layout.header.names)))
    cells = [
        cell
        for row in layout.sample_rows
        for index, cell in enumerate(row)
        if index in feature_indices
    ]
    with_comma = [cell for cell in cells if "," in cell and is_decimal(cell)]
    with_point = [cell for cell in cells if "." in cell and is_decimal(cell)]
    if len(with_point) > len(with_comma):
        return "."
    if has_semicolons:
        return "," if with_comma or (b"," in data and b"." not in data) else "."
    return detect_decimal_mark(with_comma + with_point, ".", lambda _: layout.header.path)


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    lines = [line for line in lines if not line.isspace() and not line.startswith("#")] or lines

    def count_consistent_rows(separator: str) -> int:
        try:
            widths = [len(row) for row in make_row_reader(lines, separator) if len(row) > 1]
        except csv.Error:
            return 0
        return widths.count(find_mode(widths))

    best_separator = max(_SEPARATORS, key=count_consistent_rows)
    best_count = count_consistent_rows(best_separator)
    if best_count < len(lines) / 2 < count_consistent_rows(" "):
        return " "
    return best_separator if best_count else ","


def _parse_records(lines: list[str], separator: str) -> list[Record]:
    """Return the non-blank rows. Leading comments are flagged, and later comments are dropped."""
    comment_count = _count_leading_comments(lines, separator)
    comments = [line.removeprefix("#") for line in lines[:comment_count]]
    reader = make_row_reader(comments + lines[comment_count:], separator)
    records: list[Record] = []
    line_number = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        is_leading_comment = line_number <= comment_count
        is_short = not is_leading_comment and bool(records) and len(cells) < len(records[-1].cells)
        if any(cells) and not (is_short and cells[0].startswith("#")):
            records.append(Record(cells, line_number, reader.line_num, is_leading_comment))
        line_number = reader.line_num + 1
    return records


def _count_leading_comments(lines: list[str], separator: str) -> int:
    """Return the number of leading comment lines. A header or an id may also start with #."""
    certain_count = _count_leading_matches(lines, r"#\s|\s*$")
    possible_count = _count_leading_matches(lines, r"#|\s*$")
    if possible_count in (certain_count, len(lines)):
        return certain_count
    ambiguous_lines = [line for line in lines[certain_count:possible_count] if not line.isspace()]
    next_line = lines[possible_count]
    is_last_short = ambiguous_lines[-1].count(separator) < next_line.count(separator)
    is_next_header = not any(is_decimal(cell.strip('" \n')) for cell in next_line.split(separator))
    if is_last_short or (len(ambiguous_lines) > 1 and is_next_header):
        return possible_count
    return possible_count - 1


def _count_leading_matches(lines: list[str], pattern: str) -> int:
    for index, line in enumerate(lines):
        if not re.match(pattern, line):
            return index
    return len(lines)
