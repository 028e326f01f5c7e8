"""The result of stage 2: features and role columns, with the rows in file order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from milcore.io.array_types import AnyMatrix
from milcore.io.column_roles import make_column_option
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.provenance import Provenance
from milcore.io.roles.grouping import RowGrouping, combine_id_columns
from milcore.linalg import BoolArray, FloatArray
from milcore.utils import InputError, Option

ColumnsByRole: TypeAlias = dict[str, list[TextColumn]]


@dataclass(frozen=True)
class InstanceTable:
    """A feature matrix, and the text columns of the other roles.

    Attributes:
        X: Shape (n_rows, n_features); dense or CSR.
        columns: Maps each role that is present to its columns.
        coords: Shape (n_rows, n_axes).
        prediction_options: The keywords with which `read` loads new data in the same way.
        has_instance_labels: Whether the format labels instances instead of bags.
        weights: Shape (n_rows,); weights that the format stores outside any column.
        has_named_columns: Whether options can refer to columns in this format.
        provenance: What the file records about the computation of its features.
    """

    rows: RowLocations
    X: AnyMatrix
    columns: ColumnsByRole
    feature_names: tuple[str, ...] | None = None
    coords: FloatArray | None = None
    prediction_options: Mapping[str, Any] = field(default_factory=dict)
    has_instance_labels: bool = False
    weights: FloatArray | None = None
    has_named_columns: bool = True
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def id_role(self) -> str:
        """The role that identifies examples: "bag", "group" or "id"."""
        roles = [role for role in ("bag", "group", "id") if role in self.columns]
        if len(roles) > 1:
            raise InputError(
                f"{self.rows.path}: ",
                Option(roles[0]),
                " and ",
                Option(roles[1]),
                " both identify the examples; pass only one. For the id of each instance, use ",
                Option("instance"),
            )
        return roles[0] if roles else "id"

    @cached_property
    def grouping(self) -> RowGrouping:
        """The assignment of rows to examples."""
        role = self.id_role
        if "choice" in self.columns and role == "id":
            raise InputError(
                Option("choice"),
                " requires ",
                make_column_option("group"),
                ", which identifies each choice set",
            )
        ids = combine_id_columns(self.columns[role]) if role in self.columns else None
        if ids is None or role == "id":
            return RowGrouping(np.arange(len(self.rows)), len(self.rows), ids, "row")
        return RowGrouping.from_ids(ids, role)

    def get_column(self, role: str) -> TextColumn | None:
        """Return the column of a role that has at most one."""
        return self.columns[role][0] if role in self.columns else None

    def with_columns(self, **columns_by_role: list[TextColumn]) -> Self:
        """Return the table with the columns of some roles replaced. [] removes a role."""
        merged = self.columns | columns_by_role
        non_empty = {role: columns for role, columns in merged.items() if columns}
        return replace(self, columns=non_empty)

    def with_prediction_options(self, **options: object) -> Self:
        return replace(self, prediction_options={**self.prediction_options, **options})

    def drop_rows(self, drop_mask: BoolArray) -> Self:
        if not drop_mask.any():
            return self
        indices = np.flatnonzero(~drop_mask)
        return replace(
            self,
            rows=self.rows.take(indices),
            X=self.X[indices],
            columns={
                role: [column.take(indices) for column in columns]
                for role, columns in self.columns.items()
            },
            coords=None if self.coords is None else self.coords[indices],
            weights=None if self.weights is None else self.weights[indices],
        )
