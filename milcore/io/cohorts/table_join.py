"""Find the key columns by which two clinical tables are joined."""

from dataclasses import dataclass
from itertools import product

from milcore.io.cohorts.matching import NameIndex
from milcore.io.parsing.table import Column, Table
from milcore.io.parsing.values import is_missing
from milcore.io.roles.assignment import has_patient_ids
from milcore.io.text import format_quoted_list, normalize_column_name
from milcore.utils import InputError

# A key distinguishes most rows, unlike another common column such as the site.
_MIN_KEY_UNIQUENESS = 0.5


@dataclass(frozen=True)
class TableJoin:
    """A left join of two tables.

    Attributes:
        right_rows: For each left row, the indices of its right rows, or [-1] if it has none.
        is_inferred: Whether the keys were chosen by their values only, and not by their names.
    """

    left_key: Column
    right_key: Column
    right_rows: list[list[int]]
    is_inferred: bool

    @property
    def unmatched_right_ids(self) -> list[str]:
        """The ids that occur only in the right table."""
        matched_rows = {row for rows in self.right_rows for row in rows}
        ids = (
            text for row, text in enumerate(self.right_key.text.texts) if row not in matched_rows
        )
        return [text for text in dict.fromkeys(ids) if not is_missing(text)]


def find_best_joins(left: Table, right: Table) -> list[TableJoin]:
    """Return the distinct joins whose pair of key columns matches the most ids."""
    key_pairs = _find_key_pairs_by_name(left, right)
    is_inferred = not key_pairs
    if is_inferred:
        right_keys = [column for column in right.named_columns if _is_mostly_unique(column)]
        key_pairs = list(product(left.named_columns, right_keys))
    matches = {
        (left_key, right_key): _match_keys(left_key, right_key) for left_key, right_key in key_pairs
    }
    max_match_count = max([1, *map(len, matches.values())])

    joins: list[TableJoin] = []
    for (left_key, right_key), code_by_id in matches.items():
        if len(code_by_id) < max_match_count:
            continue
        rows_by_code: list[list[int]] = [[] for _ in right_key.text.values]
        for row, code in enumerate(right_key.text.codes):
            rows_by_code[code].append(row)
        right_rows = [
            rows_by_code[code_by_id[text]] if text in code_by_id else [-1]
            for text in left_key.text.texts
        ]
        if all(right_rows != join.right_rows for join in joins):
            joins.append(TableJoin(left_key, right_key, right_rows, is_inferred))
    return joins


def find_unique_join(left: Table, right: Table) -> TableJoin:
    """Return the best join. Raise `InputError` if there is none, or several."""
    joins = find_best_joins(left, right)
    if not joins:
        raise InputError(
            f"no column of {right.title} matches one of {left.title}; both need the patient id"
        )
    if len(joins) > 1:
        keys = format_quoted_list(f"{join.left_key.name} = {join.right_key.name}" for join in joins)
        raise InputError(
            f"{left.title} and {right.title} can be joined in several ways: {keys}; "
            "name the patient column case_id in both"
        )
    return joins[0]


def _find_key_pairs_by_name(left: Table, right: Table) -> list[tuple[Column, Column]]:
    """Return the pairs of patient columns and, unless one is unique, of equally named columns."""
    left_patients, right_patients = (
        [column for column in table.named_columns if has_patient_ids(column)]
        for table in (left, right)
    )
    pairs = list(product(left_patients, right_patients))
    unique_pairs = [pair for pair in pairs if _compute_uniqueness(pair[1]) == 1]
    if unique_pairs:
        return unique_pairs
    right_by_name = {normalize_column_name(column.name): column for column in right.named_columns}
    for left_key in left.named_columns:
        right_key = right_by_name.get(normalize_column_name(left_key.name))
        if right_key is not None and _is_mostly_unique(right_key):
            pairs.append((left_key, right_key))
    return pairs


def _match_keys(left_key: Column, right_key: Column) -> dict[str, int]:
    """Map each matched left id to its code in the right column."""
    left_ids = filter(None, left_key.text.values)
    return NameIndex(right_key.text.values).match(left_ids).index_by_id


def _compute_uniqueness(column: Column) -> float:
    return len(column.text.values) / len(column.rows)


def _is_mostly_unique(column: Column) -> bool:
    return _compute_uniqueness(column) > _MIN_KEY_UNIQUENESS
