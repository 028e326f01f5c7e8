"""The roles that a column can have.

A role is the name of an option of `read` that takes columns (such as "bag" or "label"),
"features", or one of `INFERRED_ROLES`.
"""

from typing import TypeAlias

from milcore.utils import Option

# Maps each role to the zero-based indices of its columns.
ColumnRoles: TypeAlias = dict[str, list[int]]

TARGET_ROLES = ("label", "choice", "time", "event", "relation")
# Used in training and evaluation only; a fitted model does not need them.
STUDY_ROLES = ("weight", "site", "keep_together", "subgroup", "split")
PER_EXAMPLE_ROLES = (
    "label",
    "time",
    "event",
    "relation",
    "task",
    "extra",
    "covariate",
    *STUDY_ROLES,
)
# Cells of these roles may be numbers. The other roles hold ids, which are kept verbatim.
VALUE_ROLES = frozenset({*PER_EXAMPLE_ROLES, "choice", "marks"} - {"task"})
# The parser may convert these to numbers. It keeps the cells of other roles as text.
NON_TEXT_ROLES = ("features", "coords", "ignore")
# Inferred from the column name; no option sets them.
INFERRED_ROLES = ("patient", "hospital", "unit")


def collect_column_indices(roles: ColumnRoles, *role_names: str) -> set[int]:
    """Return the indices of the columns that have any of `role_names`."""
    return {index for role in role_names for index in roles.get(role, ())}


def make_column_option(role: str) -> Option:
    """Return the option of `role` for use in a message, such as `bag=COLUMN`."""
    return Option(role, placeholder="COLUMN")
