"""Numeric columns with units, censoring signs (such as >10 nM) and replicates."""

import re
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions, TargetOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import (
    MOLAR_EXPONENTS,
    format_cell,
    is_date,
    is_unit,
    parse_measurement,
    parse_relation,
)
from milcore.io.roles.grouping import RowGrouping
from milcore.io.roles.instance_table import ColumnsByRole
from milcore.io.text import format_quoted_list, is_number, quote_value
from milcore.utils import InputError, Option

# A number followed by other text, which is captured.
_NUMBER_WITH_SUFFIX = re.compile(r"[<>=~≤≥ ]*[+-]?[0-9][0-9.,]*\s*([^0-9.,+].*)")
_MAX_SUFFIXED_CLASSES = 20  # More such values are not class names like 2a and 2b,
_MAX_SUFFIX_REPEATS = 3  # and a suffix that occurs more often is a unit.
_MAX_RANGE_CLASSES = 3  # A few censored values alone, such as <60 and >=60, are class names.
_CENSORING_SIGNS = ["<", ">"]
_MIXED_UNITS_HINT = "convert the values to one unit, or remove the rows that have another"


class _MeasuredColumn(NamedTuple):
    """The numbers of a column, each row's "<", "=" or ">", and the common unit."""

    values: TextColumn
    relations: TextColumn
    unit: str


def normalize_measurements(
    columns: ColumnsByRole,
    grouping: RowGrouping,
    role_options: RoleOptions,
    target_options: TargetOptions,
    log: ReadLog,
) -> tuple[ColumnsByRole, dict[str, object]]:
    """Strip units and censoring signs from the cells of labels, times and covariates.

    Returns:
        columns: With bare numbers; the censoring signs of labels are in the role "relation".
        prediction_options: The keywords that convert new data in the same way; empty unless a label
            has a unit or a censoring sign.
    """
    columns = dict(columns)
    for role in ("time", "covariate"):
        if role in columns:
            columns[role] = [
                _to_exact_numbers(column, role_options, must_be_numeric=role == "time")
                for column in columns[role]
            ]
    labels = list(columns.get("label", []))
    relation_columns = columns.pop("relation", [])
    if not labels or role_options.label_separator:
        return columns, {}
    if len(relation_columns) not in (0, len(labels)):
        raise InputError("pass ", Option("relation"), f" once for each of the {len(labels)} labels")
    has_bare_numbers = all(is_number(text or "0") for label in labels for text in label.values)
    if has_bare_numbers and not (relation_columns or target_options.average or "unit" in columns):
        return columns, {}

    must_be_numeric = target_options.numeric or target_options.average or bool(relation_columns)
    has_signs_or_units = bool(relation_columns)
    label_relations = []
    units = []
    for index, label in enumerate(labels):
        if not _is_measurement_column(label, role_options, must_be_numeric):
            continue
        label = _append_units(label, columns.pop("unit", []))
        target_unit = target_options.units[index] if index < len(target_options.units) else ""
        values, relations, unit = _split_measurements(label, target_unit)
        if relation_columns:
            relations = _merge_relations(relations, relation_columns[index])
        if unit or _has_censoring(relations):
            has_signs_or_units = True
        if target_options.average:
            values, relations = _average_replicates(values, relations, grouping)
        if not relation_columns and _has_censoring(relations):
            log.warn_assumption(
                f"column {quote_value(label.name)} has censored values, whose signs are read as "
                "relations"
            )
        labels[index] = values
        label_relations.append(relations)
        units.append(unit)

    columns["label"] = labels
    if not has_signs_or_units:
        return columns, {}
    if len(units) < len(labels):
        raise InputError(
            f"{labels[0].rows.path}: some label columns are measurements, and others are classes"
        )
    columns["relation"] = label_relations
    return columns, {"numeric": True, "unit": units}


def _has_censoring(relations: TextColumn) -> bool:
    return not set(relations.values).isdisjoint(_CENSORING_SIGNS)


def _is_measurement_column(
    column: TextColumn, role_options: RoleOptions, must_be_numeric: bool
) -> bool:
    """Return True for numbers with optional signs and units, and False for classes.

    Raises:
        InputError: For dates, or a few text cells among numbers: each distinct value would become a
            class.
    """
    has_classes = column.declared_values or role_options.get_classes(column.name) is not None
    is_categorical = column.is_categorical and not role_options.is_prediction
    if (has_classes or is_categorical) and not must_be_numeric:
        return False
    parsed = {text: parse_measurement(text) for text in column.values if text}
    non_numbers = [
        text
        for text, measurement in parsed.items()
        if not (measurement and is_number(measurement.digits))
    ]
    if not non_numbers:
        has_exact_value = any(value and not value.relation for value in parsed.values())
        return must_be_numeric or len(parsed) > _MAX_RANGE_CLASSES or has_exact_value
    if 2 * len(list(filter(is_date, non_numbers))) > len(parsed):
        column.reject_values(
            non_numbers, ": the column contains dates; convert them to numbers, such as days"
        )

    is_mostly_numeric = 3 * len(non_numbers) < len(parsed)
    if must_be_numeric or is_mostly_numeric or _has_unknown_suffixes(non_numbers):
        hint: list[object] = [Option("missing", non_numbers[:12])]
        if not must_be_numeric:
            hint += ["; for categories, pass ", Option("categorical", column.name)]
        column.reject_values(
            non_numbers,
            ", which is not a number; correct it, or if it denotes a missing value, pass ",
            *hint,
        )
    return False


def _has_unknown_suffixes(texts: list[str]) -> bool:
    """Return True if most `texts` are numbers followed by an unknown unit or an error margin."""
    matches = map(_NUMBER_WITH_SUFFIX.fullmatch, texts)
    suffix_counts = Counter(match[1] for match in matches if match)
    if 2 * suffix_counts.total() <= len(texts):
        return False
    return max(suffix_counts.values()) > _MAX_SUFFIX_REPEATS or len(texts) > _MAX_SUFFIXED_CLASSES


def _to_exact_numbers(
    column: TextColumn, role_options: RoleOptions, *, must_be_numeric: bool
) -> TextColumn:
    """Strip the units of a time or a covariate, which must not be censored."""
    if not _is_measurement_column(column, role_options, must_be_numeric):
        return column
    values, relations, _ = _split_measurements(column, "")
    censored_texts = sorted(set(column.texts[np.isin(relations.texts, _CENSORING_SIGNS)]))
    column.reject_values(
        censored_texts,
        ", but only a label can be censored; replace it by a number, or pass ",
        Option("missing", censored_texts),
    )
    return values


def _append_units(column: TextColumn, unit_columns: list[TextColumn]) -> TextColumn:
    """Append to each cell its unit from the first of `unit_columns` that holds only units."""
    for unit_column in unit_columns:
        row_units = np.where(column.texts == "", "", unit_column.clear_missing().texts)
        units = sorted(set(row_units) - {""})
        if units and all(map(is_unit, units)):
            pairs = zip(column.texts, row_units, strict=True)
            return column.with_texts(
                [f"{text} {unit}" if text[-1:].isdigit() else text for text, unit in pairs]
            )
        if len(units) > 1 and any(map(is_unit, unit_column.values)):
            raise InputError(
                f"{unit_column.description} has the units {format_quoted_list(units)}; "
                f"{_MIXED_UNITS_HINT}"
            )
    return column


def _split_measurements(column: TextColumn, target_unit: str) -> _MeasuredColumn:
    """Parse the cells, and convert them to `target_unit` or else to the most frequent unit."""
    measurements = {}
    unit_counts: Counter[str] = Counter()
    for text, count in column.value_counts.items():
        if measurement := parse_measurement(text):
            measurements[text] = measurement
            if measurement.unit:
                unit_counts[measurement.unit] += count
    unit = target_unit or max(unit_counts, key=unit_counts.__getitem__, default="")
    all_units = {unit, *unit_counts} - {""}

    # Molar units are converted. Other units must be equal, apart from case and a plural s.
    is_molar = all_units <= MOLAR_EXPONENTS.keys()
    has_ambiguous_cells = len(unit_counts) > 1 and not all(
        measurement.unit for measurement in measurements.values()
    )
    unit_stems = {name.lower().removesuffix("s") for name in all_units}
    has_mixed_units = has_ambiguous_cells if is_molar else len(unit_stems) > 1
    if has_mixed_units:
        names = sorted(all_units) + (["none"] if has_ambiguous_cells else [])
        raise InputError(
            f"{column.description} has the units {format_quoted_list(names)}; {_MIXED_UNITS_HINT}"
        )

    def convert_to_unit(text: str) -> str:
        _, digits, cell_unit = measurements[text]
        if not is_molar or cell_unit in ("", unit):
            return digits
        exponent = MOLAR_EXPONENTS[cell_unit] - MOLAR_EXPONENTS[unit]
        return format_cell(float(Decimal(digits).scaleb(exponent)))

    relations = column.map_values(lambda text: text and (measurements[text].relation or "="))
    values = column.map_values(lambda text: text and convert_to_unit(text))
    return _MeasuredColumn(values, relations, unit)


def _merge_relations(label_relations: TextColumn, relation_column: TextColumn) -> TextColumn:
    """Combine the signs in the label's cells with those in a separate column."""
    invalid_values = [text for text in relation_column.values if text and not parse_relation(text)]
    relation_column.reject_values(invalid_values, "; a relation is <, = or >")
    column_signs = relation_column.map_values(lambda text: parse_relation(text) or "=").texts
    label_signs = label_relations.texts
    conflict_mask = (
        np.isin(label_signs, _CENSORING_SIGNS)
        & (column_signs != "=")
        & (column_signs != label_signs)
    )
    if conflict_mask.any():
        row = int(np.argmax(conflict_mask))
        raise InputError(
            f"{relation_column.rows.format_location(row, relation_column.name)} contradicts the "
            f"censoring sign in column {quote_value(label_relations.name)}"
        )
    return relation_column.with_texts(np.where(label_signs == "=", column_signs, label_signs))


def _average_replicates(
    values: TextColumn, relations: TextColumn, grouping: RowGrouping
) -> tuple[TextColumn, TextColumn]:
    """Give each row the mean of its example's exact values, or else the tightest bound."""
    numbers = values.numbers
    signs = relations.texts
    example_indices = grouping.example_indices
    is_exact = signs == "="
    exact_counts = np.bincount(example_indices, is_exact)
    exact_sums = np.bincount(example_indices, np.where(is_exact, numbers, 0))
    example_values = exact_sums / np.where(exact_counts, exact_counts, np.nan)
    example_signs = np.where(exact_counts > 0, "=", "")

    has_only_bounds = exact_counts[example_indices] == 0
    is_upper_bound = (signs == "<") & has_only_bounds
    is_lower_bound = (signs == ">") & has_only_bounds
    bound_codes = np.select([is_upper_bound, is_lower_bound], [0, 1], -1)
    grouping.reduce_consistent(relations, bound_codes, "upper and lower bounds cannot be averaged")
    for sign, mask, reduction in (("<", is_upper_bound, np.fmin), (">", is_lower_bound, np.fmax)):
        reduction.at(example_values, example_indices[mask], numbers[mask])
        example_signs[example_indices[mask]] = sign

    texts = np.array(
        ["" if np.isnan(value) else f"{value:.15g}" for value in example_values], object
    )
    averages = replace(
        values.with_texts(texts[example_indices]), declared_values=(), is_categorical=False
    )
    return averages, relations.with_texts(example_signs[example_indices])
