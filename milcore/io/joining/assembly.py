"""Group the rows of an `InstanceTable` into examples, and build the `Dataset`."""

from dataclasses import replace
from typing import Any

import numpy as np

from milcore.io.array_types import ObjectArray
from milcore.io.dataset import Dataset
from milcore.io.ids import check_visibly_distinct
from milcore.io.joining.choices import compute_grades
from milcore.io.joining.interactions import add_interactions
from milcore.io.joining.label_lists import expand_label_lists
from milcore.io.joining.labels import (
    compute_label_fields,
    parse_marks,
    reduce_categories,
    reduce_covariate,
    reduce_values,
)
from milcore.io.joining.measurements import normalize_measurements
from milcore.io.joining.missing import (
    clear_missing_values,
    exclude_incomplete_examples,
    exclude_rows_without_id,
)
from milcore.io.joining.patients import compute_patient_fields
from milcore.io.joining.survival import make_survival_labels, normalize_survival_columns
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions, TargetOptions
from milcore.io.roles.grouping import combine_id_columns
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import normalize_column_name
from milcore.linalg import AnyArray, FloatArray, IntArray, offsets_of, segment_argmax

_ID_ROLES = ("bag", "group", "id", "slide", "patient", "task", "keep_together")


def assemble_dataset(
    table: InstanceTable, role_options: RoleOptions, target_options: TargetOptions, log: ReadLog
) -> Dataset:
    """Return the examples of `table` in order of first appearance, each with contiguous rows."""
    table = _clean_columns(table, role_options, target_options, log)
    table = _record_classes(table, role_options)
    table = expand_label_lists(table, role_options, log)
    table = add_interactions(table, role_options)
    table, grades = compute_grades(table, role_options, target_options.ranks, log)

    grouping = table.grouping
    offsets = offsets_of(np.bincount(grouping.example_indices))
    row_order = _compute_row_order(grouping.example_indices)

    def reorder_rows(values: Any) -> Any:
        if row_order is None or values is None:
            return values
        if isinstance(values, np.ndarray):
            return values.take(row_order, axis=0)
        return values[row_order]

    grades = reorder_rows(grades)
    winners = None
    if grades is not None:
        best_rows = segment_argmax(grades, offsets)
        winners = np.where(grades[best_rows] > 0, best_rows - offsets[:-1], -1)
    slides = table.get_column("slide")
    instance_ids = table.get_column("instance")
    marks = table.get_column("marks")
    return Dataset(
        storage=reorder_rows(table.X),
        offsets=None if grouping.example_type == "row" else offsets,
        ids=grouping.example_ids,
        files=(table.rows.path,),
        lines=reorder_rows(table.rows.numbers),
        unit=table.rows.unit,
        options={"features": int(table.X.shape[1]), **table.prediction_options},
        feature_names=table.feature_names,
        named_columns=table.has_named_columns,
        grades=grades,
        winner=winners,
        coords=reorder_rows(table.coords),
        instance_ids=None if instance_ids is None else reorder_rows(instance_ids.texts),
        marks=None if marks is None else reorder_rows(parse_marks(marks)),
        slides=None if slides is None else tuple(slides.values),
        slide_index=None if slides is None else reorder_rows(slides.codes),
        **_compute_target_fields(table, role_options, target_options, log),
        weights=_compute_weights(table, role_options, log),
        extra={
            column.name: reduce_values(column, grouping)
            for column in table.columns.get("extra", ())
        },
        covariates=_compute_covariates(table, role_options, log),
        subgroups=_reduce_role(table, "subgroup", role_options, log),
        splits=list(_reduce_role(table, "split", role_options, log).values()),
        **compute_patient_fields(table, role_options, log),
    )


def _clean_columns(
    table: InstanceTable, role_options: RoleOptions, target_options: TargetOptions, log: ReadLog
) -> InstanceTable:
    """Normalize missing values, units and events, and exclude or reject incomplete examples."""
    for role in _ID_ROLES:
        for column in table.columns.get(role, ()):
            check_visibly_distinct(column.values, column.description)
    table = exclude_rows_without_id(table, role_options, log)
    columns = clear_missing_values(table.columns, role_options, target_options, log)
    columns, unit_options = normalize_measurements(
        columns, table.grouping, role_options, target_options, log
    )
    prediction_options = {**unit_options, **table.prediction_options}
    table = replace(table, columns=columns, prediction_options=prediction_options)
    table = normalize_survival_columns(table, target_options)
    return exclude_incomplete_examples(table, role_options, log)


def _record_classes(table: InstanceTable, role_options: RoleOptions) -> InstanceTable:
    """Record the categorical labels and covariates, so that new data has them in any format."""
    classes = {
        column.name: sorted(filter(None, column.values))
        for role in ("label", "covariate")
        for column in table.columns.get(role, ())
        if column.is_categorical and not role_options.is_prediction
    }
    classes |= role_options.classes
    return table.with_prediction_options(classes=classes) if classes else table


def _compute_row_order(example_indices: IntArray) -> IntArray | None:
    """Return the stable order that sorts rows by example, or None if they are already sorted."""
    if not (example_indices[1:] < example_indices[:-1]).any():
        return None
    # Sorting (example, row) as one integer is several times faster than a stable argsort.
    row_count = len(example_indices)
    sort_keys = example_indices * row_count + np.arange(row_count)
    return np.sort(sort_keys) % row_count


def _compute_target_fields(
    table: InstanceTable, role_options: RoleOptions, target_options: TargetOptions, log: ReadLog
) -> dict[str, Any]:
    """Return the `Dataset` fields for labels, tasks and relations."""
    columns = table.columns
    grouping = table.grouping
    has_instance_labels = target_options.instance_labels or table.has_instance_labels
    fields = compute_label_fields(
        columns.get("label", []), grouping, has_instance_labels, role_options, log
    )
    if "event" in columns and "time" in columns:
        fields["y"] = make_survival_labels(columns["event"][0], columns["time"][0], grouping)
    if "task" in columns:
        tasks = combine_id_columns(columns["task"])
        hint = f"a {grouping.example_type} must belong to one task"
        task_codes = grouping.reduce_consistent(tasks, tasks.codes, hint)
        fields["tasks"] = np.array(tasks.values, object)[task_codes]
    relations = [
        reduce_categories(column, grouping, role_options, log)
        for column in columns.get("relation", ())
    ]
    if any(set(signs) & {"<", ">"} for signs in relations):
        matrix = np.column_stack([[sign or "=" for sign in signs] for signs in relations])
        fields["relation"] = matrix if len(relations) > 1 else matrix[:, 0]
    return fields


def _compute_covariates(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> dict[str, AnyArray]:
    """Return the covariates by name; in prediction, by the model's spelling of the name."""
    model_names = {}
    if role_options.is_prediction:
        requested_names = role_options.get_columns("covariate")
        model_names = {normalize_column_name(name): name for name in requested_names}
    covariates = {}
    for column in table.columns.get("covariate", ()):
        name = model_names.get(normalize_column_name(column.name), column.name)
        covariates[name] = reduce_covariate(column, table.grouping, role_options, log)
    return covariates


def _reduce_role(
    table: InstanceTable, role: str, role_options: RoleOptions, log: ReadLog
) -> dict[str, ObjectArray]:
    """Return each example's category, for each column of `role`."""
    return {
        column.name: reduce_categories(column, table.grouping, role_options, log)
        for column in table.columns.get(role, ())
    }


def _compute_weights(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> FloatArray | None:
    """Return each example's weight, from the weight column or else from the format."""
    grouping = table.grouping
    column = table.get_column("weight")
    if column is not None:
        column.to_weights(allow_empty=True)  # Validates the cells.
        return reduce_values(column, grouping).astype(float)
    if table.weights is None or role_options.is_prediction:
        return None
    example_indices = grouping.example_indices
    max_weights = grouping.reduce_max(table.weights)
    if (max_weights[example_indices] == table.weights).all():
        return max_weights
    log.warn_assumption(
        f"the rows of a {grouping.example_type} differ in weight; their mean weight is used"
    )
    return np.bincount(example_indices, table.weights) / np.bincount(example_indices)
