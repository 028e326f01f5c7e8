"""Missing values: detect them, and reject or exclude the examples that have them."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from milcore.io.column_roles import PER_EXAMPLE_ROLES
from milcore.io.log import ReadLog
from milcore.io.options import SKIP_MISSING_HINT, RoleOptions, TargetOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import matches_any_value, parse_value
from milcore.io.roles.instance_table import ColumnsByRole, InstanceTable
from milcore.io.text import format_quoted_list, normalize_column_name, quote_value
from milcore.linalg import AnyArray, BoolArray
from milcore.utils import InputError, MilcoreWarning, Option

_ID_LIKE_ROLES = ("extra", "keep_together")  # These may hold ids, and NA is a valid id.
_REQUIRED_ROLES = ("event", "time", "extra", "covariate", "weight", "keep_together", "site")
_MAX_CLASS_COUNT = 20  # A label with more distinct values is continuous.
_MAX_BALANCE_WARNINGS = 3  # One warning per class would flood the output.


def clear_missing_values(
    columns: ColumnsByRole, role_options: RoleOptions, target_options: TargetOptions, log: ReadLog
) -> ColumnsByRole:
    """Replace each missing value in the per-example columns by an empty cell."""
    missing_codes = role_options.missing_codes

    def clear_column(column: TextColumn, role: str) -> TextColumn:
        classes = role_options.get_classes(column.name)
        present_values = column.clear_missing(missing_codes).values
        has_text = any(isinstance(parse_value(text, booleans=True), str) for text in present_values)
        if (role in _ID_LIKE_ROLES and has_text) or classes == []:
            return column.map_values(
                lambda text: "" if text == "?" or matches_any_value(text, missing_codes) else text
            )
        valid_values = [*(classes or ()), *target_options.event_values]
        cleared = column.clear_missing(missing_codes, valid_values)
        removed_values = set(column.values) - {"", "?", *cleared.values}
        if has_text and removed_values:
            content = "label" if role in ("label", "event") else "value"
            log.warn_assumption(
                f"in column {quote_value(column.name)}, "
                f"{format_quoted_list(sorted(removed_values))} is read as no {content}"
            )
        return cleared

    result = dict(columns)
    for role in PER_EXAMPLE_ROLES:
        if role in columns and role != "task":
            result[role] = [clear_column(column, role) for column in columns[role]]
    return result


def exclude_rows_without_id(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """With `skip_missing`, exclude the rows that have no example id or no task."""
    if not role_options.skip_missing:
        return table
    for role in (table.id_role, "task"):
        # The columns are looked up by index, because each exclusion replaces the table.
        for index in range(len(table.columns.get(role, ()))):
            column = table.columns[role][index]
            drop_mask = column.nonempty_codes < 0
            if not drop_mask.any():
                continue
            slides = table.get_column("slide")
            names: Iterable[object] = map(column.rows.format_row, np.flatnonzero(drop_mask))
            if slides is not None:
                names = slides.texts[drop_mask]
            reason = f"rows without {quote_value(column.name)}"
            table = exclude_rows(table, drop_mask, reason, names, role_options, log)
    return table


def exclude_incomplete_examples(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """In training, reject examples that lack a required value; with `skip_missing`, drop them."""
    if role_options.is_prediction:
        return table
    for role, indices in _iter_requirements(table, role_options):
        columns = [table.columns[role][index] for index in indices]
        grouping = table.grouping
        if not all("" in column.values for column in columns):
            continue
        has_value = np.any([column.nonempty_codes >= 0 for column in columns], axis=0)
        is_incomplete = ~grouping.reduce_any(has_value)
        drop_mask = is_incomplete[grouping.example_indices]
        if not drop_mask.any():
            continue

        column = columns[0]
        is_label = role == "label"
        if not role_options.skip_missing:
            row = int(np.argmax(drop_mask))
            hint: list[object] = list(SKIP_MISSING_HINT)
            if is_label:
                hint += [", or ", Option("unlabelled", True), " to keep them"]
            raise InputError(
                f"{column.rows.format_location(row, column.name)}: {grouping.format_example(row)} "
                f"has no {'label' if is_label else 'value'} ({is_incomplete.sum():,} of "
                f"{grouping.example_count:,} have none); fill them in, or ",
                *hint,
            )
        example_ids = grouping.example_ids
        names: Iterable[object] = map(table.rows.format_row, np.flatnonzero(drop_mask))
        if example_ids is not None:
            names = example_ids[is_incomplete]
        reason = "missing labels" if is_label else f"missing {quote_value(column.name)}"
        table = exclude_rows(table, drop_mask, reason, names, role_options, log)
    return table


def _iter_requirements(
    table: InstanceTable, role_options: RoleOptions
) -> Iterator[tuple[str, list[int]]]:
    """Yield (role, column indices) such that each example needs a value in one of the columns."""
    label_indices = list(range(len(table.columns.get("label", ()))))
    if role_options.requires_labels and label_indices:
        # A bag may lack some of several labels. A flat row needs all of them.
        if "bag" in table.columns:
            yield "label", label_indices
        else:
            for index in label_indices:
                yield "label", [index]
    nullable_names = set(map(normalize_column_name, role_options.nullable_columns))
    for role in _REQUIRED_ROLES:
        for index, column in enumerate(table.columns.get(role, ())):
            if normalize_column_name(column.name) not in nullable_names:
                yield role, [index]


def exclude_rows(
    table: InstanceTable,
    drop_mask: BoolArray,
    reason: str,
    names: Iterable[object],
    role_options: RoleOptions,
    log: ReadLog,
) -> InstanceTable:
    """Drop the rows in `drop_mask`, and record `names` in `log` under `reason`."""
    if drop_mask.all():
        raise InputError(f"{table.rows.path}: no rows remain after excluding {reason}")
    check_training_exclusion(table.columns, drop_mask, reason, role_options)
    log.record_exclusion(reason, names)
    return table.drop_rows(drop_mask)


def check_training_exclusion(
    columns: ColumnsByRole, drop_mask: BoolArray, reason: str, role_options: RoleOptions
) -> None:
    """In training with one event or label column, apply `check_exclusion_balance` to it."""
    targets = columns.get("event") or columns.get("label", [])
    if len(targets) == 1 and not role_options.is_prediction:
        labels = targets[0].clear_missing(role_options.missing_codes).texts
        check_exclusion_balance(labels, drop_mask, reason)


def check_exclusion_balance(labels: AnyArray, drop_mask: BoolArray, reason: str) -> None:
    """Warn if a class retains less than half the fraction of rows that another class does.

    Raises:
        InputError: If dropping the rows in `drop_mask` would leave a single class.
    """
    fractions = compute_retained_fractions(labels, drop_mask)
    depleted_classes = [
        label for label, fraction in fractions.items() if fraction < max(fractions.values()) / 2
    ]
    remaining_class_count = sum(fraction > 0 for fraction in fractions.values())
    if depleted_classes and remaining_class_count == 1:
        raise InputError(
            f"excluding {reason} would remove every example of {quote_value(depleted_classes[0])}, "
            "and leave a single class; fill in the missing values"
        )
    for label in depleted_classes[:_MAX_BALANCE_WARNINGS]:
        warnings.warn(
            f"excluding {reason} removes {1 - fractions[label]:.0%} of the examples of "
            f"{quote_value(label)}",
            MilcoreWarning,
            stacklevel=2,
        )


def compute_retained_fractions(labels: AnyArray, drop_mask: BoolArray) -> dict[object, float]:
    """Return the fraction of each class's rows outside `drop_mask`; {} for continuous labels."""
    classes = [label for label in dict.fromkeys(labels.tolist()) if label not in ("", None)]
    if len(classes) > _MAX_CLASS_COUNT:
        return {}
    return {label: 1 - float(drop_mask[labels == label].mean()) for label in classes}
