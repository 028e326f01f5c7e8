"""Remove the rows and columns of a table that are not data: totals, footnotes and indices."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milcore.io.column_roles import ColumnRoles, collect_column_indices
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.table import Column, Table, is_saved_index
from milcore.io.parsing.values import format_cell
from milcore.io.text import quote_value
from milcore.utils import InputError, Option

_FOOTER_ROW_COUNT = 8  # Summary rows are searched for this close to the end of the table.
_TOTAL_PATTERN = r"((grand|sub|column)[- ]?)?totals?"
_SUMMARY_CAPTION = re.compile(
    rf"(?i)({_TOTAL_PATTERN}|sum|overall|mean|average|median|sd|std|stdev|min|max|count"
    r"|gesamt|summe)\s*(\(.*\))?:?"
)


def drop_summary_rows(table: Table, roles: ColumnRoles, log: ReadLog) -> Table:
    """Drop a first row captioned Total, and trailing rows that are summaries or footnotes."""
    row_count = len(table.rows)
    id_indices = sorted(collect_column_indices(roles, "bag", "group", "id"))
    caption_columns = [*table.columns[:2], *(table.columns[index] for index in id_indices)]

    captions = {}
    first_caption = _get_summary_caption(caption_columns, 0)
    if re.fullmatch(_TOTAL_PATTERN, first_caption.lower()):
        captions[0] = first_caption
    for row in range(row_count - 1, max(row_count - _FOOTER_ROW_COUNT, 1), -1):
        caption = _get_summary_caption(caption_columns, row) or _get_footnote(table, row)
        if not caption:
            break
        captions[row] = caption

    for row, caption in captions.items():
        log.warn_assumption(
            f"{table.rows.format_row(row)}, {quote_value(caption)}, is a total or a note, "
            "and is skipped"
        )
    if len(captions) == row_count:
        raise InputError(f"{table.rows.path} has no rows of data")
    if not captions:
        return table
    return table.take(np.delete(np.arange(row_count), list(captions)))


def drop_unnamed_columns(
    table: Table, roles: ColumnRoles, role_options: RoleOptions, log: ReadLog
) -> Table:
    """Drop trailing unnamed columns, and validate the other unnamed ones.

    Raises:
        InputError: If an unnamed column has values, unless it is a leading column or numbers the
            rows.
    """
    names = table.header.names
    used_indices = collect_column_indices(roles, *roles)
    user_ignored = set(role_options.get_columns("ignore"))
    for index, column in enumerate(table.columns):
        # pandas renames an unnamed column to "Unnamed: 3"; "Unnamed: 0" is a saved index.
        has_generated_name = (
            column.name == f"Unnamed: {index}"
            and index > 0
            and index in roles.get("ignore", ())
            and user_ignored.isdisjoint([column.name, str(index + 1)])
        )
        if (column.name or index in used_indices) and not has_generated_name:
            continue
        filled_rows = np.flatnonzero(column.text.nonempty_codes >= 0)
        if not filled_rows.size:
            continue
        if not any(names[index:]):
            row = filled_rows[0]
            raise InputError(
                f"{table.rows.format_location(row)} has {quote_value(column.text.texts[row])} "
                "after the last column; name every column in the header, or quote cells that "
                "contain the separator"
            )
        if role_options.is_prediction:
            continue
        is_row_counter = (np.diff(column.text.numbers) == 1).all()
        follows_named_column = any(name and not is_saved_index(name) for name in names[:index])
        if follows_named_column and not is_row_counter:
            raise InputError(
                f"{table.rows.path}: column {index + 1} has values and no name; "
                "name it, or exclude it with ",
                Option("ignore", index + 1),
            )
        if not has_generated_name:
            log.warn_assumption(f"column {index + 1} has no name and is ignored")
    named_indices = [index for index, name in enumerate(names) if name]
    last_index = max([*used_indices, *named_indices], default=0)
    return replace(table, columns=table.columns[: last_index + 1])


def _get_summary_caption(columns: Sequence[Column], row: int) -> str:
    """Return a caption such as "Mean" that occurs only in `row` of its column, or ""."""
    for column in columns:
        if column.is_numeric:
            continue
        text = format_cell(column.data[row])
        if _SUMMARY_CAPTION.fullmatch(text) and (column.data == column.data[row]).sum() == 1:
            return text
    return ""


def _get_footnote(table: Table, row: int) -> str:
    """Return the first cell of `row` if it is a sentence or punctuation and the rest are empty."""
    first_cell, *other_cells = (format_cell(column.data[row]) for column in table.columns)
    is_note = len(first_cell.split()) > 2 or not any(map(str.isalnum, first_cell))
    if is_note and len(other_cells) > 1 and not any(other_cells):
        return first_cell
    return ""
