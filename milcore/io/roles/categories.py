"""Categorical columns: unify their spelling, and encode their levels."""

from collections import defaultdict

import numpy as np

from milcore.data.categories import is_case_sensitive, normalize_text
from milcore.io.limits import check_column_count, check_memory
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import is_missing, parse_value
from milcore.io.text import format_quoted_list, is_number, normalize_column_name, quote_value
from milcore.linalg import IntArray
from milcore.utils import Option

_INDICATOR_BYTES = 9  # Each indicator is first a bool, and then a float64.


def unify_spelling(column: TextColumn, role_options: RoleOptions, log: ReadLog) -> TextColumn:
    """Merge values that differ only in case or spacing into their most frequent spelling."""
    fixed_values = {*column.declared_values, *(role_options.get_classes(column.name) or ())}
    spellings_by_key: dict[str, list[str]] = defaultdict(list)
    for value in column.values:
        if not (is_number(value) or is_missing(value) or value in fixed_values):
            spellings_by_key[normalize_text(value)].append(value)

    counts = column.value_counts
    replacements: dict[str, str] = {}
    for key, spellings in spellings_by_key.items():
        if len(spellings) == 1:
            continue
        subject = f"in column {quote_value(column.name)}, {format_quoted_list(spellings)}"
        if is_case_sensitive(key):
            log.warn_assumption(
                f"{subject} are read as distinct values; if they are one, spell them identically"
            )
            continue
        canonical = max(spellings, key=lambda text: (text == role_options.positive, counts[text]))
        log.warn_assumption(f"{subject} are read as one value, {quote_value(canonical)}")
        replacements |= dict.fromkeys(spellings, canonical)
    return column.map_values(lambda value: replacements.get(value, value))


def encode_categorical_feature(
    column: TextColumn, role_options: RoleOptions, log: ReadLog
) -> tuple[list[str], IntArray]:
    """Return the levels of a feature (in prediction, those of training) and each row's level.

    The level index is -1 for a missing or an unseen value.
    """
    training_levels = {
        normalize_column_name(name): levels for name, levels in role_options.feature_levels.items()
    }
    levels = list(training_levels.get(normalize_column_name(column.name), column.declared_values))
    if not levels:
        column = column.clear_missing(role_options.missing_codes)
        column = unify_spelling(column, role_options, log)
        levels = sorted({parse_value(text): text for text in column.values if text}.values())
    if not levels:
        column.reject_values(
            [""], ", as is the rest of the column; pass ", Option("ignore", column.name)
        )
    check_column_count(column.rows.path, len(levels))
    check_memory(column.rows.path, _INDICATOR_BYTES * len(column.rows) * len(levels))

    exact_codes = {level: code for code, level in enumerate(levels)}
    normalized_codes = {
        parse_value(normalize_text(level)): code for level, code in exact_codes.items()
    }
    value_codes = [
        exact_codes.get(text, normalized_codes.get(parse_value(normalize_text(text)), -1))
        for text in column.values
    ]
    unmatched = [text for text, code in zip(column.values, value_codes, strict=True) if code < 0]
    unseen = [text for text in unmatched if not is_missing(text)]
    if not role_options.is_prediction:
        column.reject_values(
            unseen,
            f", which is not among the declared values {format_quoted_list(levels)}; "
            "correct the cell",
        )
    row_codes: IntArray = np.array(value_codes)[column.codes]
    if unmatched:
        problem = "a value that did not occur in training" if unseen else "no value"
        log.warn_assumption(
            f"in column {quote_value(column.name)}, {np.sum(row_codes < 0):,} rows have {problem} "
            f"({format_quoted_list(unmatched)}); their indicators are all 0"
        )
    return levels, row_codes
