"""Dictionary-encoded text columns that record the location of each row, for error messages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from milcore.io.array_types import ObjectArray
from milcore.io.parsing.values import find_missing_values, format_cell, parse_number
from milcore.io.text import quote_value
from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError


@dataclass(frozen=True, eq=False)
class RowLocations:
    """The one-based line (or row, in a binary file) from which each row was read.

    The number 0 denotes a row that is not in the file.
    """

    path: Path
    numbers: IntArray
    unit: str = "line"

    @classmethod
    def from_count(cls, path: Path, row_count: int) -> Self:
        return cls(path, np.arange(1, row_count + 1), "row")

    def __len__(self) -> int:
        return len(self.numbers)

    def format_row(self, row: int | np.integer) -> str:
        """Return text such as "line 3"."""
        return f"{self.unit} {self.numbers[row]}"

    def format_location(self, row: int, column_name: str | None = None) -> str:
        """Return text such as "data.csv, line 3, column 'age'"."""
        location = str(self.path)
        if self.numbers[row]:
            location += f", {self.format_row(row)}"
        if column_name is not None:
            location += f", column {quote_value(column_name)}"
        return location

    def take(self, indices: IntArray) -> Self:
        """Select rows. The index -1 gives a row that is not in the file."""
        return replace(self, numbers=np.where(indices < 0, 0, self.numbers[indices]))


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A column of text in which row i contains `values[codes[i]]`.

    Attributes:
        codes: Shape (n_rows,).
        values: The distinct cells, in order of first appearance.
        declared_values: The values that the file's header allows, if it declares any.
        is_categorical: Whether the file stores the column with a categorical type.
    """

    name: str
    rows: RowLocations
    codes: IntArray
    values: list[str]
    declared_values: Sequence[str] = ()
    is_categorical: bool = False

    @classmethod
    def from_cells(
        cls, name: str, rows: RowLocations, cells: ArrayLike, declared_values: Sequence[str] = ()
    ) -> Self:
        """Encode `cells`, of shape (n_rows,) and any type."""
        import pandas as pd

        # The rows of a bag mostly repeat the previous cell, and comparing is cheaper than hashing.
        cells = np.asarray(cells, object)
        run_starts = np.flatnonzero(np.append(len(cells) > 0, cells[1:] != cells[:-1]))
        run_codes, distinct_cells = pd.factorize(cells[run_starts], use_na_sentinel=False)
        codes = np.repeat(run_codes, np.diff(run_starts, append=len(cells)))
        column = cls(name, rows, codes, distinct_cells.tolist(), declared_values)
        return column.map_values(format_cell)

    @property
    def texts(self) -> ObjectArray:
        """The text of each row."""
        return np.array(self.values, object)[self.codes]

    @property
    def numbers(self) -> FloatArray:
        """The number in each row, or NaN."""
        return np.array(list(map(parse_number, self.values)), float)[self.codes]

    @property
    def nonempty_codes(self) -> IntArray:
        """`codes`, with -1 for an empty cell."""
        empty_code = [*self.values, ""].index("")
        return np.where(self.codes == empty_code, -1, self.codes)

    @property
    def value_counts(self) -> dict[str, int]:
        """The number of rows that contain each value."""
        return dict(zip(self.values, np.bincount(self.codes).tolist(), strict=True))

    @property
    def description(self) -> str:
        """The file and the column name, for a message."""
        return f"{self.rows.path}: column {quote_value(self.name)}"

    def with_texts(self, texts: ArrayLike) -> Self:
        """Return the column with a new text in each row."""
        column = self.from_cells(self.name, self.rows, texts)
        return replace(self, codes=column.codes, values=column.values)

    def clear_missing(
        self, missing_codes: Sequence[str] = (), valid_values: Sequence[str] = ()
    ) -> Self:
        """Replace missing values, including `missing_codes` but not `valid_values`, by ""."""
        missing = find_missing_values(self.values, missing_codes)
        missing -= {*self.declared_values, *valid_values}
        if not missing:
            return self
        return self.map_values(lambda text: "" if text in missing else text)

    def map_values(self, function: Callable[[str], str]) -> Self:
        """Apply `function` to each distinct value, and merge values that become equal."""
        code_by_value: dict[str, int] = {}
        new_codes = [
            code_by_value.setdefault(function(value), len(code_by_value)) for value in self.values
        ]
        has_merged_values = len(code_by_value) < len(new_codes)
        codes = np.array(new_codes)[self.codes] if has_merged_values else self.codes
        return replace(self, codes=codes, values=list(code_by_value))

    def take(self, indices: IntArray) -> Self:
        """Select rows. The index -1 gives an empty cell."""
        texts = np.append(self.texts, "")[indices]
        return replace(self, rows=self.rows.take(indices)).with_texts(texts)

    def format_location(self, value: str) -> str:
        """Return the location of the first cell that contains `value`."""
        row = int(np.argmax(self.codes == self.values.index(value)))
        return self.rows.format_location(row, self.name)

    def reject_values(self, invalid_values: Iterable[str], *message_suffix: object) -> None:
        """Raise `InputError` with the location of the first of `invalid_values`, if any."""
        for value in invalid_values:
            content = f"contains {quote_value(value)}" if value else "is empty"
            raise InputError(f"{self.format_location(value)} {content}", *message_suffix)

    def reject_empty_cells(self, *message_suffix: object) -> None:
        """Raise `InputError` with the location of the first empty cell, if any."""
        if "" in self.values:
            self.reject_values([""], *message_suffix)

    def to_weights(self, *, allow_empty: bool = False) -> FloatArray:
        """Return `numbers`, after checking that they are finite and non-negative."""
        texts = filter(None, self.values) if allow_empty else self.values
        invalid_values = (text for text in texts if not 0 <= parse_number(text) < np.inf)
        self.reject_values(invalid_values, "; a weight must be a number, 0 or more")
        return self.numbers
