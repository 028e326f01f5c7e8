"""Link the rows of clinical tables to the files of a directory, or to the bags of a table."""

from pathlib import Path
from typing import TypeAlias

import numpy as np

from milcore.data.barcodes import extract_patient_barcode
from milcore.io.cohorts.clinical import (
    describe_tables,
    make_missing_column_error,
    melt_split_columns,
)
from milcore.io.cohorts.keys import SlideKey, find_slide_key
from milcore.io.cohorts.matching import SlideCatalog
from milcore.io.cohorts.table_join import find_best_joins, find_unique_join
from milcore.io.cohorts.unmatched import select_rows_with_slides, select_slides_without_rows
from milcore.io.column_roles import PER_EXAMPLE_ROLES, STUDY_ROLES, make_column_option
from milcore.io.ids import check_visibly_distinct
from milcore.io.log import ReadLog
from milcore.io.options import LABELS_FILE_OPTION, SKIP_MISSING_HINT, RoleOptions
from milcore.io.parsing.table import Column, Table
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.parsing.values import parse_measurement, parse_relation
from milcore.io.roles.assignment import has_patient_ids, infer_role
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import (
    format_quoted_list,
    is_number,
    match_column_names,
    normalize_column_name,
    quote_value,
)
from milcore.linalg import IntArray
from milcore.utils import InputError, Option

_ClinicalColumns: TypeAlias = dict[str, list[Column]]  # By role.
# For each table in use, identified by its rows: the index of its row in each joined row.
_JoinedRows: TypeAlias = dict[RowLocations, IntArray]

_MIN_CONTINUOUS_VALUES = 4  # A label with fewer distinct values is categorical.
_MAX_RELATION_VALUES = 19  # A column with more distinct values does not hold relations.


def link_tables(
    tables: list[Table], slides: SlideCatalog, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """Join the clinical `tables`, and match their rows to `slides`.

    Returns:
        A table whose `X` has shape (n_rows, 1) and holds each row's index into `slides`, so
        that the index follows the row through exclusion and grouping. Its prediction options
        include "slide" if "bag" is another column, such as the patient.
    """
    expected_names = role_options.expected_header_names
    tables = [
        table if any(map(table.find_columns, expected_names)) else melt_split_columns(table)
        for table in tables
    ]
    key = find_slide_key(tables, slides, role_options, log)
    unmatched_ids = sorted(set(key.column.text.values) - key.matches.index_by_id.keys())
    check_visibly_distinct([*slides.ids, *unmatched_ids], f"{slides.path} and {key.table.title}")
    tables = [key.table, *(table for table in tables if table.title != key.table.title)]
    columns = _find_role_columns(tables, key, role_options)
    merges_slides = any(column is not key.column for column in columns.get("bag", ()))
    options = _make_prediction_options(tables, columns, role_options)
    options["slide" if merges_slides else "bag"] = [key.name]
    _warn_about_inexact_ids(key, slides, log)

    joined_rows, columns["patient"] = _join_tables(tables, columns, key, slides, role_options, log)
    ignored_names = set(map(normalize_column_name, options.get("ignore", ())))
    joined_tables = [table for table in tables if table.rows in joined_rows]
    columns |= _infer_role_columns(joined_tables, options.get("label", []), ignored_names)
    joined_columns = {
        role: [
            column.to_text(role, role_options).take(joined_rows[column.rows])
            for column in role_columns
        ]
        for role, role_columns in columns.items()
        if role_columns
    }

    key_rows = joined_rows[key.table.rows]
    has_slide = select_rows_with_slides(
        key, slides, key_rows, joined_columns, merges_slides, role_options, log
    )
    unlisted_slides = select_slides_without_rows(key, slides, merges_slides, role_options, log)
    if "relation" not in columns:
        for label in columns.get("label", ()):
            table = next(table for table in tables if table.rows is label.rows)
            label_rows = joined_rows[label.rows][has_slide]
            _check_unused_relations(table, label, label_rows, ignored_names, role_options)

    # Each slide without a row gets the row index -1, which selects empty cells.
    selected_rows = np.append(np.flatnonzero(has_slide), np.full(len(unlisted_slides), -1))
    slide_indices = np.append(key.slide_indices[key_rows[has_slide]], unlisted_slides)
    linked = InstanceTable(
        key.table.rows.take(key_rows).take(selected_rows),
        slide_indices[:, None],
        {
            role: [column.take(selected_rows) for column in role_columns]
            for role, role_columns in joined_columns.items()
        },
        prediction_options=options,
    )
    if merges_slides:
        return linked
    slide_ids = np.array(slides.ids, object)[slide_indices]
    return linked.with_columns(bag=[TextColumn.from_cells(key.name, linked.rows, slide_ids)])


def get_slide_indices(linked: InstanceTable) -> IntArray:
    """Return each row's slide index from a result of `link_tables`."""
    return np.asarray(linked.X)[:, 0]


def _make_prediction_options(
    tables: list[Table], columns: _ClinicalColumns, role_options: RoleOptions
) -> dict[str, list[str]]:
    options = {
        role: [column.option_name for column in role_columns]
        for role, role_columns in columns.items()
        if role not in STUDY_ROLES
    }
    ignored_names = [
        name
        for name in role_options.get_columns("ignore")
        if any(
            table.find_columns(name) or match_column_names(name, table.header.names)
            for table in tables
        )
    ]
    if ignored_names:
        options["ignore"] = ignored_names
    return options


def _warn_about_inexact_ids(key: SlideKey, slides: SlideCatalog, log: ReadLog) -> None:
    inexact_ids = key.matches.inexact_ids
    if inexact_ids:
        slide_name = slides.display_names[key.matches.index_by_id[inexact_ids[0]]]
        log.warn_assumption(
            f"{len(inexact_ids):,} ids in {key.table.title} match a {slides.item_type} that is "
            f"spelled differently, such as {format_quoted_list([inexact_ids[0], slide_name])}"
        )


def _find_role_columns(
    tables: list[Table], key: SlideKey, role_options: RoleOptions
) -> _ClinicalColumns:
    """Find each column that the options specify, in the first table that has it."""
    is_prediction = role_options.is_prediction
    columns: _ClinicalColumns = {}
    for role in ("bag", *PER_EXAMPLE_ROLES):
        is_required = role in ("task", *STUDY_ROLES) or not is_prediction
        for name in role_options.get_columns(role):
            column = next(filter(None, (table.find_column(name) for table in tables)), None)
            if column is not None:
                _check_column_number(tables, name, role)
                columns.setdefault(role, []).append(column)
            elif role == "bag" and is_prediction and "slide" in role_options.columns:
                raise InputError(
                    f"the model joins the slides of each {quote_value(name)}, and no table has "
                    "that column; specify the patient column, or the slide column, with ",
                    make_column_option("bag"),
                )
            elif is_required and role not in role_options.optional_roles:
                raise make_missing_column_error(tables, name, role)

    label_names = role_options.get_columns("label")
    if label_names:
        if is_prediction and len(columns.get("label", ())) < len(label_names):
            columns.pop("label", None)
    elif "event" not in role_options.columns and not (is_prediction and role_options.unlabelled):
        label = _infer_label_column(tables, key, columns)
        if label is not None:
            columns["label"] = [label]
        elif role_options.requires_labels and "extra" not in columns:
            raise InputError(
                "specify the label column with ",
                make_column_option("label"),
                *describe_tables(tables),
            )
    return columns


def _check_column_number(tables: list[Table], name: str, role: str) -> None:
    """Raise `InputError` if `name` is a column number that several joined tables have."""
    if not is_number(name):
        return
    titles = [table.title for table in _find_joinable_tables(tables) if table.find_columns(name)]
    if len(titles) > 1:
        raise InputError(
            Option(role, name),
            f" is a column of both {titles[0]} and {titles[1]}; specify the column by a name that "
            "only one of them has",
        )


def _infer_label_column(
    tables: list[Table], key: SlideKey, columns: _ClinicalColumns
) -> Column | None:
    """Return the column named "label", or else the only column without a role."""
    used_columns = {key.column}.union(*columns.values())
    candidates = [
        column
        for table in _find_joinable_tables(tables)
        for column in table.named_columns
        if column not in used_columns
    ]
    # In a table of two columns, the second is the label even if it is named "case".
    if len(candidates) > 1 or len(used_columns) > 1:
        candidates = [column for column in candidates if not _is_patient_column(column)]
    for column in candidates:
        if normalize_column_name(column.name) == "label":
            return column
    return candidates[0] if len(candidates) == 1 else None


def _infer_role_columns(
    tables: list[Table], label_names: list[str], ignored_names: set[str]
) -> _ClinicalColumns:
    """Return the hospital and unit columns, which are recognized by name."""
    columns: _ClinicalColumns = {}
    for table in tables:
        for column in table.named_columns:
            if column.deferred_error or normalize_column_name(column.name) in ignored_names:
                continue
            role = infer_role(column.name, label_names)
            if role in ("hospital", "unit"):
                columns.setdefault(role, []).append(column)
    return columns


def _find_joinable_tables(tables: list[Table]) -> list[Table]:
    """Return the first table, and those that have a unique join with it."""
    first, *others = tables
    return [first, *(table for table in others if len(find_best_joins(first, table)) == 1)]


def _is_patient_column(column: Column) -> bool:
    texts = list(filter(None, column.head))
    has_barcodes = bool(texts) and all(extract_patient_barcode(text) == text for text in texts)
    return has_barcodes or has_patient_ids(column)


def _join_tables(
    tables: list[Table],
    columns: _ClinicalColumns,
    key: SlideKey,
    slides: SlideCatalog,
    role_options: RoleOptions,
    log: ReadLog,
) -> tuple[_JoinedRows, list[Column]]:
    """Left-join the tables in use to the key's table. Also return their patient columns."""
    model_columns = [
        column for role in ("label", "event", "covariate") for column in columns.get(role, ())
    ]
    patient_columns = [
        column
        for table in tables
        for column in table.named_columns
        if column not in model_columns and _is_patient_column(column)
    ]
    # Tables are identified by their `rows`, to which their columns also refer.
    used_tables = {key.table.rows}
    for role_columns in columns.values():
        used_tables.update(column.rows for column in role_columns)
    # A table that contributes only the patients still determines which slides are related.
    patient_tables = {column.rows for column in patient_columns}
    if used_tables.isdisjoint(patient_tables):
        used_tables |= patient_tables & {table.rows for table in _find_joinable_tables(tables)}

    joined_rows: _JoinedRows = {key.table.rows: np.arange(len(key.slide_indices))}
    for table in tables[1:]:
        if table.rows not in used_tables:
            if table.rows.path != key.table.rows.path and not role_options.is_prediction:
                log.warn_assumption(f"no column of {table.title} is used")
            continue
        join = find_unique_join(key.table, table)
        key_values = [*join.left_key.text.values, *join.right_key.text.values]
        check_visibly_distinct(key_values, f"{key.table.title} and {table.title}")
        if join.is_inferred:
            key_names = format_quoted_list([join.left_key.name, join.right_key.name])
            log.warn_assumption(f"the tables are joined by the columns {key_names}")
        reason = f"rows without a {slides.item_type}"
        unmatched_ids = join.unmatched_right_ids
        if unmatched_ids and not (role_options.skip_missing or role_options.is_prediction):
            raise InputError(
                f"{table.title} has {reason} ({len(unmatched_ids):,}): "
                f"{format_quoted_list(unmatched_ids)}; ",
                *SKIP_MISSING_HINT,
            )
        log.record_exclusion(reason, unmatched_ids)
        if join.left_key not in (key.column, *patient_columns):
            patient_columns.append(join.left_key)

        right_rows = [join.right_rows[row] for row in joined_rows[key.table.rows]]
        repeat_counts = list(map(len, right_rows))
        joined_rows = {
            rows: np.repeat(indices, repeat_counts) for rows, indices in joined_rows.items()
        }
        joined_rows[table.rows] = np.concatenate(right_rows)
    usable_patient_columns = [
        column
        for column in patient_columns
        if column.rows in joined_rows and not column.deferred_error
    ]
    return joined_rows, usable_patient_columns


def _check_unused_relations(
    table: Table,
    label: Column,
    row_indices: IntArray,
    ignored_names: set[str],
    role_options: RoleOptions,
) -> None:
    """Raise `InputError` if a column marks labels as censored, which would be fitted as exact."""
    labels = label.to_text("label", role_options).take(row_indices)
    labels = labels.clear_missing(role_options.missing_codes)
    is_numeric = all(map(parse_measurement, filter(None, labels.values)))
    if len(labels.values) < _MIN_CONTINUOUS_VALUES or not is_numeric:
        return
    labeled_rows = row_indices[labels.nonempty_codes >= 0]
    for column in table.non_numeric_columns:
        is_ignored = normalize_column_name(column.name) in ignored_names
        if is_ignored or len(column.text.values) > _MAX_RELATION_VALUES:
            continue
        texts = column.text.take(labeled_rows).clear_missing().values
        signs = {parse_relation(text) for text in texts if text}
        if None not in signs and signs - {"="}:
            raise InputError(
                f"{table.title}: column {quote_value(column.name)} marks some values as censored; "
                f"if it refers to {quote_value(label.name)}, pass ",
                Option("relation", column.name),
                ", and otherwise ",
                Option("ignore", column.name),
            )


def check_single_slide_bags(
    path: Path, role_options: RoleOptions, each_slide: bool, log: ReadLog
) -> None:
    """A model of patients is applied to single slides only with `each_slide`."""
    if not each_slide:
        raise InputError(
            f"{path}: the model joins the slides of each "
            f"{format_quoted_list(role_options.columns['bag'])}, and that column is not available "
            "for these slides; pass their table with ",
            LABELS_FILE_OPTION,
            ", or to predict each slide separately, ",
            Option("each_slide", True),
        )
    log.warn_assumption(
        "each slide is a bag; to join slides as in training, pass ", LABELS_FILE_OPTION
    )
