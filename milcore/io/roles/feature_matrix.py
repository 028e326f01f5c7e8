"""Stack columns into a feature matrix, and locate its invalid values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from milcore.io.array_types import AnyMatrix
from milcore.io.column_roles import ColumnRoles, collect_column_indices
from milcore.io.limits import check_memory
from milcore.io.options import RoleOptions
from milcore.io.parsing.table import Column, SparseCells
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.parsing.values import is_missing, parse_number, parse_relation
from milcore.io.text import format_quoted_list
from milcore.linalg import AnyArray, BoolArray, FloatArray, Matrix, SparseMatrix
from milcore.utils import InputError, Option

_CHUNK_VALUES = 2**15  # A chunk of rows stays in the CPU cache while it is filled and checked.
_MIN_CHUNK_ROWS = 1024  # Bounds the per-column Python overhead for wide tables.


def select_float_dtype(*dtypes: np.dtype[Any]) -> type[np.floating]:
    """Return float32 if some of `dtypes` are floats and all fit without rounding, else float64."""
    fits_float32 = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    has_floats = any(dtype.kind == "f" for dtype in dtypes)
    return np.float32 if fits_float32 and has_floats else np.float64


def select_index_dtype(entry_count: int) -> type[np.signedinteger]:
    """Return the smallest index dtype for a sparse matrix with `entry_count` entries."""
    return np.int32 if entry_count < 2**31 else np.int64


def check_finite(X: AnyMatrix, rows: RowLocations) -> None:
    """Raise `InputError` at the first NaN or infinity of a dense or CSR matrix."""
    finite_mask = np.isfinite(X if isinstance(X, np.ndarray) else X.data)
    if finite_mask.all():
        return
    if isinstance(X, np.ndarray):
        row, column = np.argwhere(~finite_mask)[0]
    else:
        entry = np.argmin(finite_mask)
        row = np.searchsorted(X.indptr, entry, "right") - 1
        column = X.indices[entry]
    raise InputError(
        f"{rows.format_location(row)}, feature {column + 1} is {X[row, column]}; "
        "features must be finite numbers"
    )


def build_feature_matrix(
    columns: Sequence[Column], roles: ColumnRoles, role_options: RoleOptions
) -> Matrix:
    """Return shape (n_rows, n_columns); CSR if any column holds `SparseCells`, else dense."""
    if any(isinstance(column.data, SparseCells) for column in columns):
        return _build_sparse_matrix(columns, role_options)
    X = build_dense_matrix(columns, role_options, roles)
    _check_missing_codes(X, columns, role_options.missing_codes)
    return X


def build_dense_matrix(
    columns: Sequence[Column], role_options: RoleOptions, roles: ColumnRoles | None = None
) -> FloatArray:
    """Stack `columns`. With `roles`, an error suggests other roles for a non-numeric column."""
    arrays = [column.to_numbers(role_options) for column in columns]
    row_count = len(arrays[0])
    dtype = np.dtype(select_float_dtype(*{array.dtype for array in arrays}))
    check_memory(columns[0].rows.path, row_count * len(arrays) * dtype.itemsize)
    X = np.empty((row_count, len(arrays)), dtype)
    chunk_rows = max(_MIN_CHUNK_ROWS, _CHUNK_VALUES // len(arrays))
    for start in range(0, row_count, chunk_rows):
        chunk = X[start : start + chunk_rows]
        np.stack([array[start : start + chunk_rows] for array in arrays], axis=1, out=chunk)
        if not np.isfinite(chunk).all():
            # In prediction the features are fixed, so no other role can be suggested.
            _check_numeric(columns, arrays, None if role_options.is_prediction else roles)
    return X


def _build_sparse_matrix(columns: Sequence[Column], role_options: RoleOptions) -> SparseMatrix:
    from scipy.sparse import csc_array

    row_indices = []
    nonzero_columns = []
    for column in columns:
        if isinstance(column.data, SparseCells):
            indices = np.array(column.data.row_indices, int)
            cells = column.data.cells
        else:
            indices = np.flatnonzero(column.data)
            cells = column.data[indices]
        row_indices.append(indices)
        nonzero_columns.append(replace(column, rows=column.rows.take(indices), data=cells))
    arrays = [column.to_numbers(role_options) for column in nonzero_columns]
    _check_numeric(nonzero_columns, arrays, None)

    indptr = np.cumsum([0, *map(len, row_indices)])
    index_dtype = select_index_dtype(indptr[-1])
    values = np.concatenate(arrays, dtype=float)
    all_row_indices = np.concatenate(row_indices, dtype=index_dtype)
    shape = (len(columns[0].rows), len(columns))
    X: SparseMatrix = csc_array(
        (values, all_row_indices, indptr.astype(index_dtype)), shape=shape
    ).tocsr()
    return X


def _check_numeric(
    columns: Sequence[Column], arrays: list[AnyArray], roles: ColumnRoles | None
) -> None:
    """Raise `InputError` at the first non-numeric cell, and list all columns that have one."""
    invalid_indices = [index for index, array in enumerate(arrays) if not np.isfinite(array).all()]
    if not invalid_indices:
        return
    first_column = columns[invalid_indices[0]].text
    finite_mask = np.isfinite(arrays[invalid_indices[0]])
    invalid_texts = first_column.texts[~finite_mask]
    names = [columns[index].name for index in invalid_indices]

    hint: list[object] = ["correct the cell"]
    if roles:
        has_bags = bool(collect_column_indices(roles, "bag", "group"))
        hint = _suggest_role(first_column, finite_mask, has_bags)
    if len(names) > 1:
        hint.append(f". In total, {len(names):,} columns have empty or non-numeric cells")
        if roles:
            hint += ["; to exclude them, pass ", Option("ignore", names)]
        else:
            hint.append(f": {format_quoted_list(names)}")
    problem = ", which is not a finite number; " if invalid_texts[0] else "; "
    first_column.reject_values(invalid_texts, problem, *hint)


def _suggest_role(column: TextColumn, finite_mask: BoolArray, has_bags: bool) -> list[object]:
    """Return message parts that suggest a remedy for a feature with non-numeric cells."""
    texts = {text for text in set(column.texts[~finite_mask]) if not is_missing(text)}
    if texts and all(map(parse_relation, texts)):
        return ["it flags censored labels, so pass ", Option("relation", column.name)]
    hint: list[object] = ["correct the cell"]
    is_mostly_text = 2 * finite_mask.sum() < len(finite_mask)
    if is_mostly_text and any(map(str.isalpha, "".join(texts))):
        hint = ["make indicators with ", Option("categorical", column.name)]
        if not has_bags and len(texts) < len(finite_mask):
            bag_option = Option("bag", column.name)
            hint = ["if it identifies each row's bag, pass ", bag_option, "; if not, ", *hint]
    return [*hint, ", or exclude the column with ", Option("ignore", column.name)]


def _check_missing_codes(
    X: FloatArray, columns: Sequence[Column], missing_codes: Sequence[str]
) -> None:
    """Raise `InputError` if a feature contains a user-defined missing code, such as -999."""
    if not missing_codes:
        return
    matches = np.argwhere(np.isin(X, list(map(parse_number, missing_codes))))
    if len(matches):
        row, column_index = matches[0]
        column = columns[column_index]
        raise InputError(
            f"{column.rows.format_location(row, column.name)} contains {X[row, column_index]:g}, "
            "which denotes a missing value; fill it in, or exclude the column with ",
            Option("ignore", column.name),
        )
