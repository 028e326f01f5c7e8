"""Choice sets, and the grade of each of their rows."""

import re

import numpy as np

from milcore.io.column_roles import make_column_option
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.values import parse_value
from milcore.io.roles.grouping import RowGrouping
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import quote_value
from milcore.linalg import BoolArray, FloatArray
from milcore.utils import InputError, Option

_RANK_COLUMN_NAME = re.compile(r"rank|place|placing|position|finish|order|^pos$", re.IGNORECASE)
_CHOICE_HINT = (Option("choice"), " needs 1 on the chosen row and 0 on the others, or grades")


def compute_grades(
    table: InstanceTable, role_options: RoleOptions, is_ranks: bool | None, log: ReadLog
) -> tuple[InstanceTable, FloatArray | None]:
    """Convert the choice column to grades, where higher is better and an empty cell is 0.

    `is_ranks` is the option `ranks`; None infers it in training.

    Returns:
        table: In training, without the choice sets that have no winner.
        grades: Shape (n_rows,); None if there is no choice column.
    """
    is_training = not role_options.is_prediction
    column = table.get_column("choice")
    if column is None:
        if is_ranks is not None and is_training:
            raise InputError(Option("ranks", is_ranks), " requires ", make_column_option("choice"))
        return table, None
    grouping = table.grouping
    if is_training and grouping.example_count == len(table.rows):
        log.warn_assumption(
            "each choice set has one row, so there is nothing to choose; if the table is in wide "
            "format, reshape it to long format, with one row per alternative"
        )
    values = {text: parse_value(text, booleans=True) for text in column.values}
    non_numbers = (text for text, value in values.items() if isinstance(value, str))
    column.reject_values(non_numbers, "; ", *_CHOICE_HINT)
    grades = np.array(list(values.values()), float)[column.codes]

    if is_ranks is None and is_training:
        is_ranks = _infer_ranks(column.name, grades, grouping, log)
    if is_ranks:
        table = table.with_prediction_options(ranks=True)
        grades = np.fmax.reduce(grades) + 1 - grades
    grades = np.nan_to_num(grades)
    if not is_training:
        return table, grades
    drop_mask = _find_rows_without_winner(table, grades, log)
    return table.drop_rows(drop_mask), grades[~drop_mask]


def _find_rows_without_winner(table: InstanceTable, grades: FloatArray, log: ReadLog) -> BoolArray:
    """Return the row mask of the sets without a positive grade, and report them and any ties."""
    grouping = table.grouping
    set_count = grouping.example_count
    best_grades = grouping.reduce_max(grades)
    has_no_winner = best_grades <= 0
    is_best_row = grades == best_grades[grouping.example_indices]
    best_row_counts = np.bincount(grouping.example_indices, is_best_row)
    tie_count = np.count_nonzero(~has_no_winner & (best_row_counts > 1))
    if has_no_winner.all() or (tie_count and is_best_row.all()):
        raise InputError(f"{table.rows.path}: no choice set has a distinct winner; ", *_CHOICE_HINT)
    log.record_exclusion(
        "choice sets without a winner",
        np.asarray(grouping.example_ids)[has_no_winner],
        f"{has_no_winner.sum()} of {set_count} choice sets have no winner and are excluded",
    )
    if tie_count:
        log.warn_assumption(
            f"{tie_count} of {set_count} choice sets have several winners; the first is used"
        )
    return has_no_winner[grouping.example_indices]


def _infer_ranks(column_name: str, grades: FloatArray, grouping: RowGrouping, log: ReadLog) -> bool:
    """Return True if the column's name and values both indicate ranks. Warn if it is ambiguous."""
    if not np.any(grades > 1):
        return False
    # Ranks run from 1 to at most the size of the set.
    set_indices = grouping.example_indices
    set_sizes = np.bincount(set_indices)[set_indices]
    has_rank_values = np.nanmin(grades) == 1 and not np.any(grades > set_sizes)
    has_rank_name = _RANK_COLUMN_NAME.search(column_name)
    subject = f"column {quote_value(column_name)} is read as "
    if has_rank_values and has_rank_name:
        log.warn_assumption(
            subject, "ranks, so 1 wins; if the highest wins, pass ", Option("ranks", False)
        )
        return True
    if has_rank_name or (has_rank_values and not _has_ties(grades, grouping)):
        log.warn_assumption(
            subject,
            "grades, so the highest wins; if it contains ranks and the lowest wins, pass ",
            Option("ranks", True),
        )
    return False


def _has_ties(grades: FloatArray, grouping: RowGrouping) -> bool:
    return len(np.unique(np.c_[grouping.example_indices, grades], axis=0)) < len(grades)
