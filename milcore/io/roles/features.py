"""Build an `InstanceTable` from a `Table` and the roles of its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from milcore.io.column_roles import (
    INFERRED_ROLES,
    NON_TEXT_ROLES,
    STUDY_ROLES,
    ColumnRoles,
    collect_column_indices,
    make_column_option,
)
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.table import Column, Table
from milcore.io.parsing.values import is_nominal
from milcore.io.roles.assignment import assign_roles, is_case_control_flag
from milcore.io.roles.categories import encode_categorical_feature
from milcore.io.roles.feature_matrix import build_dense_matrix, build_feature_matrix
from milcore.io.roles.instance_table import ColumnsByRole, InstanceTable
from milcore.io.roles.vectors import expand_vector_column
from milcore.io.text import format_quoted_list, normalize_column_name, quote_value
from milcore.linalg import Matrix
from milcore.utils import InputError, Option

_ID_COLUMN_NAME = re.compile(
    r"(?i:(.*[-_. ])?(id|idx|index)|level_0|row([-_. ]?(n|no|number))?)|.*[a-z]I[dD]|X"
)


def to_instance_table(
    reader_result: object,
    path: Path,
    parse_options: ParseOptions,
    role_options: RoleOptions,
    log: ReadLog,
) -> InstanceTable:
    """Convert the result of `Reader.read`, which is an `InstanceTable` or a DataFrame."""
    if isinstance(reader_result, InstanceTable):
        return reader_result
    table = Table.from_dataframe(path, reader_result, parse_options.decimal)
    roles = assign_roles(table.header, role_options, log)
    return build_instance_table(table, roles, role_options, log)


def build_instance_table(
    table: Table, roles: ColumnRoles, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """Stack the feature columns of `table`, with indicators for the categorical ones."""
    roles = _resolve_patient_columns(table, roles, role_options, log)
    columns = _get_feature_columns(table, roles, role_options)
    categorical_indices = collect_column_indices(roles, "categorical")
    if table.has_names and not role_options.is_prediction:
        numeric_columns = [column for column in columns if column.index not in categorical_indices]
        _warn_about_ids_and_codes(numeric_columns, log)

    features = []
    levels_by_name = {}
    for column in columns:
        # In prediction, only the model's options determine which columns are categorical.
        is_declared = column.is_categorical or is_nominal(column.declared_values)
        if (is_declared and not role_options.is_prediction) or column.index in categorical_indices:
            text = column.to_text("categorical", role_options)
            levels, codes = encode_categorical_feature(text, role_options, log)
            levels_by_name[column.name] = levels
            for code, level in enumerate(levels):
                features.append(replace(column, name=f"{column.name}={level}", data=codes == code))
        else:
            features += expand_vector_column(column)

    X = build_feature_matrix(features, roles, role_options)
    feature_names = tuple(column.name for column in features) if table.has_names else None
    instances = attach_role_columns(X, feature_names, table, roles, role_options)
    input_features = [column.name for column in columns] if table.has_names else len(columns)
    instances = instances.with_prediction_options(features=input_features)
    if levels_by_name:
        instances = instances.with_prediction_options(categorical=levels_by_name)
    return instances


def attach_role_columns(
    X: Matrix,
    feature_names: tuple[str, ...] | None,
    table: Table,
    roles: ColumnRoles,
    role_options: RoleOptions,
) -> InstanceTable:
    """Combine the features `X` with the columns of `table` that have other roles."""
    columns_by_role: ColumnsByRole = {}
    for role, indices in roles.items():
        if indices and role not in (*NON_TEXT_ROLES, "categorical"):
            columns = [table.columns[index] for index in indices]
            columns_by_role[role] = [column.to_text(role, role_options) for column in columns]
    axis_columns = [table.columns[index] for index in roles.get("coords", ())]
    coords = build_dense_matrix(axis_columns, role_options) if axis_columns else None
    options = _make_prediction_options(table, roles)
    return InstanceTable(table.rows, X, columns_by_role, feature_names, coords, options)


def _make_prediction_options(table: Table, roles: ColumnRoles) -> dict[str, list[str]]:
    """Return the keywords of `read` that assign the same roles in new data."""
    options: dict[str, list[str]] = {}
    for role, indices in roles.items():
        if not indices or role in (*INFERRED_ROLES, "categorical"):
            continue
        names = [table.columns[index].option_name for index in indices]
        if role not in (*STUDY_ROLES, "marks"):
            options.setdefault(role, []).extend(names)
        elif not table.has_names:
            # A model does not need these columns, but without a header they would become features.
            options.setdefault("ignore", []).extend(names)
    if "ignore" in options:
        id_roles = ("bag", "group", "id", "slide")
        id_names = {name for role in id_roles for name in options.get(role, ())}
        ignored_names = dict.fromkeys(options["ignore"])
        options["ignore"] = [name for name in ignored_names if name not in id_names]
    return options


def _get_feature_columns(
    table: Table, roles: ColumnRoles, role_options: RoleOptions
) -> list[Column]:
    """Return the validated feature columns; in prediction, under the model's feature names."""
    path = table.rows.path
    columns = [table.columns[index] for index in roles["features"]]
    if not columns:
        raise InputError(f"{path} has no feature columns")
    role_options.check_feature_count(path, len(columns))
    if table.has_names and role_options.feature_names is not None:
        pairs = zip(columns, role_options.feature_names, strict=True)
        columns = [replace(column, name=name) for column, name in pairs]
    name, count = Counter(column.name for column in columns).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} columns named {quote_value(name)}; rename them")
    return columns


def _resolve_patient_columns(
    table: Table, roles: ColumnRoles, role_options: RoleOptions, log: ReadLog
) -> ColumnRoles:
    """Turn a boolean column named "case" or "patient" into a feature; it holds no patient ids."""
    assigned_indices = collect_column_indices(roles, *roles.keys() - {"patient"})
    boolean_indices = []
    id_names = []
    for index in sorted(collect_column_indices(roles, "patient") - assigned_indices):
        column = table.columns[index]
        if is_case_control_flag(column.text):
            boolean_indices.append(index)
        else:
            id_names.append(column.name)
    if id_names and not role_options.is_prediction:
        log.warn_assumption(
            f"column {format_quoted_list(id_names)} identifies patients, so it is not a feature"
        )
    if not boolean_indices or role_options.feature_names is not None:
        return roles
    return roles | {
        "features": sorted(roles["features"] + boolean_indices),
        "patient": [index for index in roles["patient"] if index not in boolean_indices],
    }


def _warn_about_ids_and_codes(columns: Sequence[Column], log: ReadLog) -> None:
    """Ids and category codes parse as numbers, and an id leaks the label if rows are sorted."""
    for column in columns:
        is_integer = column.is_numeric and column.data.dtype.kind in "iu"
        if not (is_integer and _ID_COLUMN_NAME.fullmatch(column.name)):
            continue
        if normalize_column_name(column.name).endswith("id") or np.all(np.diff(column.data) == 1):
            log.warn_assumption(
                f"column {quote_value(column.name)} is read as a feature; ",
                "if it contains ids, exclude it with ",
                Option("ignore", column.name),
            )
    code_names = [
        column.name
        for column in columns
        if len(column.declared_values) > 2 and not is_nominal(column.declared_values)
    ]
    if code_names:
        log.warn_assumption(
            f"the declared values of {format_quoted_list(code_names)} are read as numbers; ",
            make_column_option("categorical"),
            " converts them to indicators",
        )
