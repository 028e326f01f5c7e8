"""Parse CSV, TSV and other delimited text with pandas, keeping each row's line number."""

import csv
import io
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from milcore.io.column_roles import NON_TEXT_ROLES, ColumnRoles, collect_column_indices
from milcore.io.limits import check_cell_count
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.dialect import detect_file_decimal_mark, make_row_reader
from milcore.io.parsing.layout import Layout
from milcore.io.parsing.table import NumberFormat, Table
from milcore.io.parsing.text_column import RowLocations
from milcore.io.parsing.trimming import drop_summary_rows, drop_unnamed_columns
from milcore.io.text import is_number
from milcore.linalg import IntArray
from milcore.utils import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

_SCAN_CHUNK_BYTES = 2**18  # Small enough to stay in the CPU cache.
_MIN_PARALLEL_BYTES = 2**22  # Smaller files do not benefit from the parallel parser.
# Before version 3, the fast float parser of pandas counts leading zeros among the 17 digits that
# it reads. This matches the numbers that would lose precision; %b is the decimal mark.
_LEADING_ZEROS_PATTERN = rb"%b0000(?=[0-9]{14})0*[1-9]"


class _DataLines(NamedTuple):
    """The data lines `text[start:]`, their line numbers, and their total number of separators."""

    text: bytes
    start: int
    line_numbers: IntArray
    separator_count: int


def parse_delimited(
    data: bytes,
    layout: Layout,
    roles: ColumnRoles,
    parse_options: ParseOptions,
    role_options: RoleOptions,
    log: ReadLog,
) -> Table:
    """Parse the text `data`. Columns stay text unless their `roles` allow numbers."""
    path = layout.header.path
    if not layout.sample_rows:
        raise InputError(f"{path} has no rows of data")
    text_indices = collect_column_indices(roles, *roles.keys() - NON_TEXT_ROLES)
    feature_indices = collect_column_indices(roles, "features") - text_indices
    decimal_mark = parse_options.decimal or detect_file_decimal_mark(layout, data, feature_indices)
    frame, line_numbers = _read_dataframe(layout, data, decimal_mark, text_indices)

    arrays = (series.to_numpy() for _, series in frame.items())
    number_format = NumberFormat(
        user_mark=parse_options.decimal, default_mark=decimal_mark, separator=layout.separator
    )
    rows = RowLocations(path, line_numbers)
    table = Table.from_arrays(layout.header, rows, arrays, number_format)
    table = drop_summary_rows(table, roles, log)
    return drop_unnamed_columns(table, roles, role_options, log)


def _read_dataframe(
    layout: Layout, data: bytes, decimal_mark: str, text_indices: set[int]
) -> tuple["DataFrame", IntArray]:
    """Return the data rows, and the line number at which each starts."""
    import pandas as pd

    path = layout.header.path
    width = max(len(layout.header.names), *map(len, layout.sample_rows))
    lines = _select_data_lines(data, layout)
    line_numbers = lines.line_numbers
    check_cell_count(path, len(line_numbers) * width, data)

    precision_options = {}
    leading_zeros = _LEADING_ZEROS_PATTERN % re.escape(decimal_mark).encode()
    if pd.__version__ < "3" and re.search(leading_zeros, data):
        precision_options["float_precision"] = "round_trip"
    # From version 3.1 pandas parses in parallel, but only a file that it opens itself.
    reads_from_disk = (
        pd.__version__ >= "3.1"
        and layout.skipped_line_count <= 1
        and len(lines.text) >= _MIN_PARALLEL_BYTES
        and _equals_file_contents(lines.text, path)
    )
    stream = io.BytesIO(lines.text)
    stream.seek(lines.start)
    try:
        # Columns of mixed types are parsed cell by cell later.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path.absolute() if reads_from_disk else stream,
                skiprows=layout.skipped_line_count if reads_from_disk else 0,
                compression=None,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                names=range(width),
                decimal=decimal_mark,
                na_filter=False,
                dtype=dict.fromkeys(text_indices, object),
                skipinitialspace=True,
                **precision_options,
            )
        if not isinstance(frame.index, pd.RangeIndex):
            raise ValueError("its first row has too many cells")
    except (ValueError, OverflowError) as error:
        _validate_rows(layout, lines, width)  # Raises a more specific error if it can.
        raise InputError(f"{path} cannot be read as a table: {error}") from None

    # pandas silently truncates a row that is too long if it starts one of its internal chunks.
    max_separator_count = len(line_numbers) * (width - 1)
    may_have_long_row = layout.separator != " " and lines.separator_count > max_separator_count
    if len(frame) != len(line_numbers) or may_have_long_row:
        line_numbers = _validate_rows(layout, lines, width)
    if len(frame) != len(line_numbers):
        raise InputError(f"{path}: its quotes make the row boundaries ambiguous")
    return frame, line_numbers


def _equals_file_contents(data: bytes, path: Path) -> bool:
    if not path.is_file() or path.stat().st_size != len(data):
        return False
    with path.open("rb") as file:
        offsets = range(0, len(data), _SCAN_CHUNK_BYTES)
        return all(data.startswith(file.read(_SCAN_CHUNK_BYTES), offset) for offset in offsets)


def _select_data_lines(data: bytes, layout: Layout) -> _DataLines:
    """Remove blank lines, comments and repeated headers. `data` is copied only if it has any."""
    header = layout.header
    separator = layout.separator.encode()
    byte_values = np.frombuffer(data, np.uint8)
    line_ends = []
    separator_count = 0
    for offset in range(0, len(byte_values), _SCAN_CHUNK_BYTES):
        chunk = byte_values[offset : offset + _SCAN_CHUNK_BYTES]
        line_ends.append(np.flatnonzero(chunk == ord("\n")) + (offset + 1))
        separator_count += int(np.count_nonzero(chunk == separator[0]))
    line_offsets = np.concatenate([[0], *line_ends])[layout.skipped_line_count :]
    data_start = line_offsets[0]
    line_starts = line_offsets[:-1]
    line_lengths = np.diff(line_offsets)
    first_bytes = byte_values[line_starts]

    # The first and last bytes select the few lines that need to be inspected in Python.
    blank_bytes = b' \t\n"' + separator
    skip_mask = line_lengths == 1
    starts_blank = np.isin(first_bytes, list(blank_bytes + b"#"), kind="table")
    candidates = np.flatnonzero(starts_blank & ~skip_mask)
    ends_blank = np.isin(byte_values[line_offsets[candidates + 1] - 2], list(blank_bytes))
    for index in candidates[ends_blank | (first_bytes[candidates] == ord("#"))]:
        line = data[line_starts[index] : line_offsets[index + 1]]
        is_comment = line.startswith(b"#") and line.count(separator) < len(header.names) - 1
        is_blank = not line.strip(blank_bytes)
        # An unpaired quote closes a multi-line cell.
        skip_mask[index] = (is_comment or is_blank) and line.count(b'"') % 2 == 0

    # Concatenated files repeat their header.
    if header.has_names and layout.skipped_line_count and not all(map(is_number, header.names)):
        header_line = data[:data_start].splitlines(keepends=True)[-1]
        may_be_header = (line_lengths == len(header_line)) & (first_bytes == header_line[0])
        for index in np.flatnonzero(may_be_header):
            skip_mask[index] |= data.startswith(header_line, line_starts[index])

    line_numbers = np.flatnonzero(~skip_mask) + (layout.skipped_line_count + 1)
    if not skip_mask.any():
        separator_count -= data.count(separator, 0, data_start)
        return _DataLines(data, data_start, line_numbers, separator_count)
    text = byte_values[data_start:][np.repeat(~skip_mask, line_lengths)].tobytes()
    return _DataLines(text, 0, line_numbers, text.count(separator))


def _validate_rows(layout: Layout, lines: _DataLines, width: int) -> IntArray:
    """Parse with the slow, strict `csv` module, and return the line at which each row starts."""
    decoded_lines = map(bytes.decode, io.BytesIO(lines.text[lines.start :]))
    reader = make_row_reader(decoded_lines, layout.separator, strict=True)
    row_starts = [0]

    def format_current_location() -> str:
        return f"{layout.header.path}, line {lines.line_numbers[row_starts[-1]]}"

    try:
        for row in reader:
            if len(row) > width:
                raise InputError(
                    f"{format_current_location()} has {len(row)} cells where {width} were "
                    "expected; quote cells that contain the separator"
                )
            row_starts.append(reader.line_num)
    except csv.Error as error:
        raise InputError(
            f"{format_current_location()} has a quote that is not closed ({error})"
        ) from None
    return lines.line_numbers[row_starts[:-1]]
