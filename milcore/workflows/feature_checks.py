"""Reject the feature columns of a training table that leak the label, or that have no effect."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from milcore.core import LabelKind
from milcore.data.matrices import make_points
from milcore.io import Dataset
from milcore.io.text import format_quoted_list, match_column_names, quote_value
from milcore.linalg import AnyArray, FloatArray, IntArray, is_sparse, spread
from milcore.utils import InputError, Option
from milcore.workflows.column_leakage import (
    MAX_CODE_COUNT,
    FeatureColumn,
    restates_classes,
    restates_numbers,
    restates_row_order,
)

# The probability that any column of a table matches the label by chance.
_SIGNIFICANCE_LEVEL = 0.001
# Enough rows to recognize a measured feature, whose other rows then need not be read.
_SAMPLE_ROW_COUNT = 256
# Bounds the memory of the columns that are read at a time.
_BATCH_VALUES = 2**25


def check_feature_columns(
    path: Path,
    dataset: Dataset,
    kind: type[LabelKind],
    allowed_patterns: Sequence[str],
    is_linear: bool,
) -> None:
    """Raise `InputError` for the columns that restate the label or the row order, or that cancel.

    Args:
        allowed_patterns: The names or glob patterns of the columns that are exempt.
        is_linear: Whether the model is linear. Only then does a feature cancel in a choice set.
    """
    indices_by_name = _get_feature_indices(dataset)
    names = list(indices_by_name)
    for pattern in allowed_patterns:
        allowed_indices = match_column_names(pattern, names)
        if not allowed_indices:
            raise InputError(
                f"{path} has no feature column {quote_value(pattern)}, for ",
                Option("allow_feature"),
            )
        for index in allowed_indices:
            indices_by_name.pop(names[index], None)
    if not indices_by_name or is_sparse(dataset.rows):
        return

    row_offsets = np.arange(len(dataset.lines) + 1)
    offsets = row_offsets if dataset.offsets is None else dataset.offsets
    file_order = np.lexsort((dataset.lines, dataset.file_index))
    class_targets, numeric_targets = _encode_targets(dataset, kind)
    test_count = len(names) * max(1, len(class_targets) + len(numeric_targets))
    min_surprisal = float(np.log(test_count / _SIGNIFICANCE_LEVEL))
    if not kind.is_choice:
        is_measured = _find_measured_features(dataset, offsets, file_order)
        indices_by_name = {
            name: indices
            for name, indices in indices_by_name.items()
            if not is_measured[indices[0]]
        }

    names_by_subject: dict[str, list[str]] = {}
    constant_names = []
    for name, values in _iter_columns(dataset, offsets, indices_by_name):
        column = FeatureColumn(values, offsets)
        if len(column.distinct_values) == 1:
            continue
        # In choice sets, each row has a label.
        labeled_column = FeatureColumn(values, row_offsets) if kind.is_choice else column
        if any(restates_classes(labeled_column, y, min_surprisal) for y in class_targets) or any(
            restates_numbers(labeled_column, y, min_surprisal) for y in numeric_targets
        ):
            names_by_subject.setdefault("the label", []).append(name)
        elif len(indices_by_name[name]) == 1 and restates_row_order(column, file_order):
            names_by_subject.setdefault("the row order", []).append(name)
        elif kind.is_choice and is_linear and column.is_constant_within_examples:
            constant_names.append(name)
    if names_by_subject:
        raise _make_leakage_error(path, names_by_subject)
    if constant_names:
        raise InputError(
            f"{path}: a feature that is constant within every choice set cancels in each "
            f"comparison: {format_quoted_list(constant_names)}. To use its products with the other "
            "features, pass ",
            Option("interact", constant_names),
            "; to exclude it, pass ",
            Option("ignore", constant_names),
        )


def _make_leakage_error(path: Path, names_by_subject: dict[str, list[str]]) -> InputError:
    findings = [
        f"{subject} is restated by column {format_quoted_list(names)}"
        for subject, names in names_by_subject.items()
    ]
    all_names = [name for names in names_by_subject.values() for name in names]
    return InputError(
        f"{path}: {', and '.join(findings)}. A model would learn from such a column instead of "
        "the measurements; exclude it with ",
        Option("ignore", all_names),
        ", or if it is a measurement that new data will also have, pass ",
        Option("allow_feature", all_names),
    )


def _get_feature_indices(dataset: Dataset) -> dict[str, list[int]]:
    """Map each table column to its features: one, or the indicators of a categorical column."""
    levels_by_name = dataset.options.get("categorical") or {}
    feature_names = dataset.feature_names
    if feature_names is None:
        feature_names = _list_column_numbers(dataset)
    column_names = {
        f"{name}={level}": name for name, levels in levels_by_name.items() for level in levels
    }
    input_names = dataset.options["features"]
    # The features of an array, an embedding column or an interaction are not table columns.
    known_names = set(input_names if isinstance(input_names, list) else feature_names)
    indices_by_name: dict[str, list[int]] = {}
    for index, feature_name in enumerate(feature_names):
        name = column_names.get(feature_name, feature_name)
        if name in known_names or name in levels_by_name:
            indices_by_name.setdefault(name, []).append(index)
    return indices_by_name


def _list_column_numbers(dataset: Dataset) -> tuple[str, ...]:
    """Return the feature names of a table without a header, which are its column numbers."""
    if dataset.format != "csv":
        return ()
    role_numbers = {
        name for names in dataset.options.values() if isinstance(names, list) for name in names
    }
    levels_by_name = dataset.options.get("categorical") or {}
    feature_count = dataset.rows.shape[1]
    names: list[str] = []
    for number in map(str, range(1, feature_count + len(role_numbers) + 1)):
        if number in levels_by_name:
            names += [f"{number}={level}" for level in levels_by_name[number]]
        elif number not in role_numbers:
            names.append(number)
    return tuple(names[:feature_count])


def _encode_targets(
    dataset: Dataset, kind: type[LabelKind]
) -> tuple[list[IntArray], list[FloatArray]]:
    """Return the class codes of each discrete label column, and the values of each other one."""
    y: AnyArray | None = dataset.grades if kind.is_choice else dataset.y
    assert y is not None
    columns: list[AnyArray] = list(y.reshape(len(y), -1).T)
    if y.dtype.names:
        columns = [y["event"], y["time"]]
    class_targets = []
    numeric_targets = []
    for column in columns:
        codes, classes = pd.factorize(column)
        if (kind.is_continuous or kind.is_time_to_event) and len(classes) > MAX_CODE_COUNT:
            numeric_targets.append(np.asarray(pd.to_numeric(column, errors="coerce"), float))
        elif len(classes) > 1:
            class_targets.append(codes)
    return class_targets, numeric_targets


def _find_measured_features(dataset: Dataset, offsets: IntArray, file_order: IntArray) -> AnyArray:
    """Return a mask of the features that a sample of rows proves to be neither a code nor an id."""
    row_count = len(file_order)
    run_length = _SAMPLE_ROW_COUNT // 2
    # Consecutive rows show variation within an example, and spaced rows that between examples.
    positions = np.r_[: min(run_length, row_count), 0 : row_count : max(1, row_count // run_length)]
    rows = file_order[np.unique(positions)]
    sorted_rows, inverse = np.unique(rows, return_inverse=True)  # As `get_rows` requires.
    sample = np.asarray(make_points(dataset.rows).get_rows(sorted_rows), float)[inverse]
    example_indices = spread(np.arange(len(offsets) - 1), offsets)[rows]
    order = np.argsort(example_indices, kind="stable")
    is_same_example = np.diff(example_indices[order]) == 0
    varies_within_examples = np.diff(sample[order], axis=0)[is_same_example].any(axis=0)
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    steps = np.diff(sample, axis=0)
    is_unordered = (steps > 0).any(axis=0) & (steps < 0).any(axis=0)
    may_be_shuffled_id = (distinct_counts == len(rows)) & (sample % 1 == 0).all(axis=0)
    is_measured = varies_within_examples & is_unordered & (distinct_counts > MAX_CODE_COUNT)
    return np.asarray(is_measured & ~may_be_shuffled_id)


def _iter_columns(
    dataset: Dataset, offsets: IntArray, indices_by_name: dict[str, list[int]]
) -> Iterator[tuple[str, FloatArray]]:
    """Yield each column's name and values; for a categorical column, the codes of its levels."""
    names = list(indices_by_name)
    batch_size = max(1, _BATCH_VALUES // len(dataset.lines))
    for start in range(0, len(names), batch_size):
        batch_names = names[start : start + batch_size]
        indices = [index for name in batch_names for index in indices_by_name[name]]
        features = _read_features(dataset, offsets, indices)
        ends = np.cumsum([len(indices_by_name[name]) for name in batch_names])
        for name, block in zip(batch_names, np.split(features, ends[:-1]), strict=True):
            yield name, np.arange(1.0, len(block) + 1) @ block


def _read_features(dataset: Dataset, offsets: IntArray, indices: list[int]) -> AnyArray:
    """Return the features at `indices`, shape (len(indices), n_rows)."""
    points = make_points(dataset.rows)
    chunks = points.map_bag_chunks(lambda rows, _: rows[:, indices].T, offsets)
    return np.ascontiguousarray(np.hstack(chunks))
