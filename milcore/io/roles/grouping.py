"""The assignment of rows to examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from milcore.io.array_types import ObjectArray
from milcore.io.options import SKIP_MISSING_HINT
from milcore.io.parsing.text_column import TextColumn
from milcore.io.text import quote_value
from milcore.linalg import BoolArray, IntArray
from milcore.utils import InputError

Scalar = TypeVar("Scalar", bound=np.number)


@dataclass(frozen=True)
class RowGrouping:
    """Row i belongs to example `example_indices[i]`.

    Attributes:
        example_indices: Shape (n_rows,).
        ids: The id of each row's example; None for flat rows without ids.
        example_type: What an example is, such as "bag", "group" or "row".
    """

    example_indices: IntArray
    example_count: int
    ids: TextColumn | None
    example_type: str

    @classmethod
    def from_ids(cls, ids: TextColumn, example_type: str) -> Self:
        return cls(ids.codes, len(ids.values), ids, example_type)

    @property
    def example_ids(self) -> ObjectArray | None:
        """The id of each example, with shape (n_examples,)."""
        if self.ids is None:
            return None
        return self.ids.texts if self.example_type == "row" else np.array(self.ids.values, object)

    def format_example(self, row: int) -> str:
        """Return text such as "bag 'a'" for the example of `row`."""
        if self.ids is None:
            return f"this {self.example_type}"
        return f"{self.example_type} {quote_value(self.ids.values[self.ids.codes[row]])}"

    def reduce_max(self, row_values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Return the maximum of -1 and each example's values, with shape (n_examples,)."""
        maxima = np.full(self.example_count, -1, row_values.dtype)
        np.maximum.at(maxima, self.example_indices, row_values)
        return maxima

    def reduce_any(self, row_mask: BoolArray) -> BoolArray:
        """Return whether `row_mask` selects a row of each example, with shape (n_examples,)."""
        return np.bincount(self.example_indices[row_mask], minlength=self.example_count) > 0

    def is_consistent(self, codes: IntArray) -> bool:
        """Return True if the rows of each example have the same code, ignoring -1."""
        expected_codes = self.reduce_max(codes)[self.example_indices]
        return bool(((codes == expected_codes) | (codes < 0)).all())

    def reduce_consistent(self, column: TextColumn, codes: IntArray, *hint: object) -> IntArray:
        """Return the common code of each example's rows. The code -1 (empty) matches any other.

        Raises:
            InputError: If two rows of an example differ. It quotes them from `column`, and ends in
                `hint`.
        """
        example_codes = self.reduce_max(codes)
        is_expected = codes == example_codes[self.example_indices]
        conflict_mask = ~is_expected & (codes >= 0)
        if not conflict_mask.any():
            return example_codes
        row = int(np.argmax(conflict_mask))
        is_same_example = self.example_indices == self.example_indices[row]
        other_row = int(np.argmax(is_same_example & is_expected))
        texts = column.texts
        conflict = " and ".join(
            f"{quote_value(texts[index])} at {column.rows.format_row(index)}"
            for index in sorted((row, other_row))
        )
        raise InputError(
            f"{column.rows.path}: in column {quote_value(column.name)}, "
            f"{self.format_example(row)} has {conflict}; ",
            *hint,
        )


def combine_id_columns(columns: Sequence[TextColumn]) -> TextColumn:
    """Combine columns, such as a patient and a slide number, into ids such as "p1/2"."""
    for column in columns:
        column.reject_empty_cells("; fill in the empty cells, or ", *SKIP_MISSING_HINT)
    if len(columns) == 1:
        return columns[0]
    import pandas as pd

    codes, id_tuples = pd.MultiIndex.from_arrays([column.texts for column in columns]).factorize()
    name = "/".join(column.name for column in columns)
    return TextColumn(name, columns[0].rows, codes, list(map("/".join, id_tuples)))
