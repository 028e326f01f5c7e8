"""Reduce text columns with one cell per row to labels and other values with one per example.

At this point missing values are empty cells, and numbers have decimal points.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from milcore.io.array_types import ObjectArray
from milcore.io.limits import check_memory
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import CellValue, is_nominal, parse_value
from milcore.io.roles.categories import unify_spelling
from milcore.io.roles.grouping import RowGrouping
from milcore.io.text import format_quoted_list, quote_value
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.utils import InputError, Option

_MAX_COVARIATE_CATEGORIES = 10  # A covariate with more categories may be an id.


class _EncodedColumn(NamedTuple):
    """Each row's index into the sorted `classes`, or -1 for an empty cell."""

    codes: IntArray
    classes: AnyArray


def compute_label_fields(
    columns: list[TextColumn],
    grouping: RowGrouping,
    has_instance_labels: bool,
    role_options: RoleOptions,
    log: ReadLog,
) -> dict[str, Any]:
    """Return the `Dataset` fields `y`, `label_names`, `label_words` and `label_order`, if any."""
    if not any(any(column.values) for column in columns):
        return {}
    if len(columns) > 1:
        return _compute_multilabel_fields(columns, grouping, has_instance_labels, role_options, log)

    column = columns[0]
    codes, classes = _encode_label(column, role_options, log)
    if has_instance_labels and len(classes) > 2:
        check_memory(column.rows.path, 8 * grouping.example_count * len(classes))
        y = _make_presence_matrix(codes, len(classes), grouping)
        return {"y": y, "label_names": tuple(map(str, classes))}
    if (
        has_instance_labels
        and len(classes) == 2
        and (role_options.positive or not grouping.is_consistent(codes))
    ):
        positive_code = _find_positive_code(column, classes, role_options.positive)
        is_positive_example = grouping.reduce_any(codes == positive_code)
        codes = np.where(is_positive_example[grouping.example_indices], positive_code, codes)

    y = _reduce_encoded(column, _EncodedColumn(codes, classes), grouping, _make_label_hint(classes))
    label_order: Sequence[CellValue] = column.declared_values
    if not is_nominal(column.declared_values):
        label_order = list(map(parse_value, column.declared_values))
    return {"y": y, "label_order": tuple(label_order) or None}


def reduce_values(column: TextColumn, grouping: RowGrouping) -> AnyArray:
    """Return each example's value: a number if all cells are numbers or booleans, else text.

    A missing value is None.
    """
    return _reduce_encoded(column, _encode_parsed(column, booleans=True), grouping)


def reduce_categories(
    column: TextColumn, grouping: RowGrouping, role_options: RoleOptions, log: ReadLog
) -> ObjectArray:
    """Return each example's category as text with unified spelling, or None if it is missing."""
    column = unify_spelling(column, role_options, log)
    return _reduce_encoded(column, _encode_verbatim(column), grouping)


def reduce_covariate(
    column: TextColumn, grouping: RowGrouping, role_options: RoleOptions, log: ReadLog
) -> AnyArray:
    """Return each example's number or category. Reject a text column that looks like ids."""
    if role_options.get_classes(column.name) is not None:
        return reduce_categories(column, grouping, role_options, log)
    # In prediction, only the model's options determine which columns are categorical.
    if column.is_categorical and not role_options.is_prediction:
        values: AnyArray = reduce_categories(column, grouping, role_options, log)
    else:
        values = reduce_values(unify_spelling(column, role_options, log), grouping)
    category_count = len({value for value in values.tolist() if isinstance(value, str)})
    max_count = max(_MAX_COVARIATE_CATEGORIES, len(values) / 2)
    if category_count > max_count and not role_options.is_prediction:
        raise InputError(
            f"{column.rows.path}: the covariate {quote_value(column.name)} has {category_count:,} "
            f"categories for {len(values):,} examples, so a model could memorize the labels; "
            "merge categories, store it as numbers, or to use it anyway pass ",
            Option("categorical", column.name),
        )
    return values


def parse_marks(column: TextColumn) -> FloatArray:
    """Return 1, 0 or NaN for each row."""
    column = column.clear_missing()
    marks = {text: parse_value(text, booleans=True) for text in column.values}
    invalid_values = (text for text, mark in marks.items() if mark not in (None, 0, 1))
    column.reject_values(invalid_values, "; a mark is 1, 0 or empty")
    return np.array(list(marks.values()), float)[column.codes]


def _make_presence_matrix(codes: IntArray, class_count: int, grouping: RowGrouping) -> AnyArray:
    """Return shape (n_examples, n_classes): 1 if an instance has the class, NaN if none has any."""
    is_labeled_row = codes >= 0
    Y = np.zeros((grouping.example_count, class_count), np.int64)
    Y[grouping.example_indices[is_labeled_row], codes[is_labeled_row]] = 1
    is_labeled_example = Y.any(axis=1, keepdims=True)
    return Y if is_labeled_example.all() else np.where(is_labeled_example, Y, np.nan)


def _compute_multilabel_fields(
    columns: list[TextColumn],
    grouping: RowGrouping,
    has_instance_labels: bool,
    role_options: RoleOptions,
    log: ReadLog,
) -> dict[str, Any]:
    """`y` is numeric with NaN for a missing label, or if some classes are text, objects with None.

    If all columns are binary, `y` holds 0 and 1.
    """
    fields: dict[str, Any] = {"label_names": tuple(column.name for column in columns)}
    encodings = [_encode_parsed(column, booleans=True) for column in columns]
    if all(set(classes) <= {0, 1} or set(classes) <= {-1, 1} for _, classes in encodings):
        encodings = [
            _EncodedColumn(np.append(classes == 1, -1)[codes], np.arange(2))
            for codes, classes in encodings
        ]
        fields["label_words"] = {column.name: _find_binary_spellings(column) for column in columns}
    elif has_instance_labels:
        raise InputError(
            f"{columns[0].rows.path}: with several label columns, instance labels must be 0 or 1"
        )
    else:
        encodings = [_encode_label(column, role_options, log) for column in columns]

    labels = []
    for column, (codes, classes) in zip(columns, encodings, strict=True):
        if has_instance_labels:
            codes = grouping.reduce_max(codes)[grouping.example_indices]
        encoding = _EncodedColumn(codes, classes)
        labels.append(_reduce_encoded(column, encoding, grouping, _make_label_hint(classes)))
    Y = np.column_stack(labels)
    is_numeric = all(classes.dtype != object for _, classes in encodings)
    fields["y"] = Y.astype(float) if is_numeric and Y.dtype == object else Y
    return fields


def _find_binary_spellings(column: TextColumn) -> list[CellValue]:
    """Return the most frequent spellings of 0 and of 1."""
    counts = column.value_counts
    rarest_first = sorted(filter(None, counts), key=counts.__getitem__)
    spellings = {parse_value(text, booleans=True) == 1: parse_value(text) for text in rarest_first}
    return [spellings.get(False, 0), spellings.get(True, 1)]


def _find_positive_code(column: TextColumn, classes: AnyArray, positive: str | None) -> int:
    """Return the index of the class of which one instance makes a bag positive."""
    from milcore.data import find_customary_positive

    names = list(map(str, classes))
    if positive is None:
        code = find_customary_positive(classes)
        if code is None and classes.dtype.kind in "iuf":
            code = int(classes.argmax())
    else:
        spellings = (positive, str(parse_value(positive)))
        code = next((names.index(name) for name in spellings if name in names), None)
    if code is None:
        mismatch = "" if positive is None else f", and no {quote_value(positive)}"
        raise InputError(
            f"{column.description} contains {format_quoted_list(names)}{mismatch}; "
            "specify the class that makes a bag positive with ",
            Option("positive", placeholder="LABEL"),
        )
    return code


def _reduce_encoded(
    column: TextColumn, encoding: _EncodedColumn, grouping: RowGrouping, hint: Sequence[object] = ()
) -> AnyArray:
    """Return the common class of each example's rows, or None if they are all empty."""
    hint = hint or [f"it must contain one value for each {grouping.example_type}"]
    example_codes = grouping.reduce_consistent(column, encoding.codes, *hint)
    classes = encoding.classes
    if (example_codes < 0).any():
        classes = np.array([*classes.tolist(), None], object)
    return np.asarray(classes[example_codes])


def _make_label_hint(classes: AnyArray) -> list[object]:
    """Return the remedy for an example whose rows have different labels."""
    hint = ["if these are instance labels, pass ", Option("instance_labels", True)]
    if classes.dtype.kind == "f" or (classes.dtype.kind == "i" and len(classes) > 2):
        return ["if these are repeated measurements, pass ", Option("average", True), "; ", *hint]
    return hint


def _encode_label(column: TextColumn, role_options: RoleOptions, log: ReadLog) -> _EncodedColumn:
    if is_nominal(column.declared_values):
        return _encode_verbatim(column)
    return _encode_parsed(unify_spelling(column, role_options, log))


def _encode_verbatim(column: TextColumn) -> _EncodedColumn:
    return _encode_values(column, [text or None for text in column.values], object)


def _encode_parsed(column: TextColumn, *, booleans: bool = False) -> _EncodedColumn:
    """Encode with numeric classes if all cells are numbers, and otherwise with strings."""
    values = [parse_value(text, booleans=booleans) for text in column.values]
    if not any(isinstance(value, str) for value in values):
        return _encode_values(column, values, None)
    strings = [None if value is None else str(value) for value in map(parse_value, column.values)]
    return _encode_values(column, strings, object)


def _encode_values(
    column: TextColumn, values: Sequence[CellValue], dtype: DTypeLike | None
) -> _EncodedColumn:
    """`values` has the class, or None, for each of `column.values`."""
    classes = np.array(sorted({value for value in values if value is not None}), dtype)
    code_by_class = {value: code for code, value in enumerate(classes.tolist())}
    value_codes = np.array([code_by_class.get(value, -1) for value in values])
    return _EncodedColumn(value_codes[column.codes], classes)
