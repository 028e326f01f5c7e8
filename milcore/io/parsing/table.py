"""The columns of a file in any format, before roles are assigned."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from milcore.io.column_roles import VALUE_ROLES
from milcore.io.options import RoleOptions
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.parsing.values import (
    detect_decimal_mark,
    format_cell,
    is_decimal,
    normalize_number,
)
from milcore.io.text import format_quoted_list, is_number, normalize_column_name, quote_value
from milcore.linalg import AnyArray, IntArray
from milcore.utils import InputError, Option

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# The names that pandas, pyarrow and readr give to a column that was written without a name.
is_saved_index = re.compile(r"Unnamed: [0-9.]+|__index_level_[0-9]+__|\.\.\.[0-9]+").fullmatch

_HEAD_ROW_COUNT = 10  # A table may have thousands of gene columns, so only their heads are probed.


@dataclass(frozen=True, eq=False)
class Header:
    """The column names of a file. Without `has_names`, they are one-based column numbers."""

    path: Path
    names: Sequence[str]
    has_names: bool = True

    @cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[normalize_column_name(name)].append(index)
        return indices

    def find_indices(self, name: str, *, allow_number: bool = True) -> list[int]:
        """Return the columns that match `name` exactly, or else normalized, or else as a number."""
        matches = self._indices_by_normalized_name.get(normalize_column_name(name), [])
        if allow_number and not matches and re.fullmatch("-?[1-9][0-9]{0,8}", name):
            number = int(name)
            index = number - 1 if number > 0 else len(self.names) + number
            return [index] if 0 <= index < len(self.names) else []
        exact_matches = [index for index in matches if self.names[index] == name]
        return exact_matches or matches

    def find_index(self, name: str, *, allow_number: bool = True) -> int | None:
        """Like `find_indices`, but raise `InputError` if several columns match."""
        indices = self.find_indices(name, allow_number=allow_number)
        if len(indices) > 1:
            raise InputError(
                f"{self.path} has {len(indices)} columns named {quote_value(name)}; rename them"
            )
        return indices[0] if indices else None

    def describe_columns(self) -> tuple[object, ...]:
        """Return message parts that list the available columns."""
        if self.has_names:
            return (f"its columns are {format_quoted_list(self.names)}",)
        return (
            f"its columns are numbered 1 to {len(self.names)}, as no header was detected (see ",
            Option("header"),
            ")",
        )


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """What is known about the way a file writes numbers.

    Attributes:
        user_mark: The option `decimal`, which overrides detection.
        default_mark: The file's decimal mark; "" if its cells have types, as in a workbook.
        separator: The file's field separator.
    """

    user_mark: str | None
    default_mark: str = "."
    separator: str = ","


@dataclass(frozen=True)
class SparseCells:
    """A sparse column in which row `row_indices[i]` contains `cells[i]`, and other rows 0."""

    row_indices: list[int] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Column:
    """A parsed column.

    Attributes:
        index: Its zero-based index in the table.
        data: A numeric or object array of shape (n_rows,), `SparseCells`, or None if it was
            skipped.
        declared_values: The values that the file's header allows, if it declares any.
        is_categorical: Whether the file stores the column with a categorical type.
        deferred_error: Raised if the column is used; unused columns may be invalid.
    """

    name: str
    index: int
    rows: RowLocations
    data: Any
    number_format: NumberFormat
    declared_values: Sequence[str] = ()
    is_categorical: bool = False
    deferred_error: InputError | None = None

    @property
    def option_name(self) -> str:
        """The name or number by which an option refers to the column."""
        return self.name or str(self.index + 1)

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.data, np.ndarray) and self.data.dtype.kind in "biuf"

    @property
    def head(self) -> list[str]:
        """The text of the first cells."""
        return list(map(format_cell, self.data[:_HEAD_ROW_COUNT]))

    @cached_property
    def text(self) -> TextColumn:
        """The cells, verbatim."""
        column = TextColumn.from_cells(self.name, self.rows, self.data, self.declared_values)
        return replace(column, is_categorical=self.is_categorical)

    def to_text(self, role: str, role_options: RoleOptions) -> TextColumn:
        """Return the cells for use in `role`: ids verbatim, and numbers with decimal points."""
        if self.deferred_error is not None:
            raise self.deferred_error
        column = self.text
        classes = role_options.get_classes(self.name)
        if role not in (*VALUE_ROLES, "features") or self.declared_values or classes == []:
            return column
        if role == "label" and role_options.label_separator:
            return column

        user_mark = self.number_format.user_mark
        default_mark = self.number_format.default_mark
        # Among integers, 1.234 may have a thousands separator, unless commas separate the fields.
        if (
            default_mark == "."
            and self.number_format.separator != ","
            and any(len(text) > 1 and text.isdigit() for text in column.values)
        ):
            default_mark = ""
        if (user_mark or default_mark) == "." and all(map(is_number, filter(None, column.values))):
            return column

        # Cells that the file stores as numbers are unambiguous, and known classes stay verbatim.
        string_cells = {cell.strip() for cell in set(self.data) if isinstance(cell, str)}
        string_cells -= set(classes or ())
        texts = [text for text in column.values if text in string_cells]
        mark = user_mark or detect_decimal_mark(texts, default_mark, column.format_location)
        return column.map_values(
            lambda text: normalize_number(text, mark) if text in string_cells else text
        )

    def to_numbers(self, role_options: RoleOptions) -> AnyArray:
        """Return the column as a feature, with NaN for each cell that is not a number."""
        if self.is_numeric and self.deferred_error is None:
            return np.asarray(self.data)
        return self.to_text("features", role_options).numbers


@dataclass(frozen=True, eq=False)
class Table:
    """Columns with common `rows`. `title` identifies the table in messages."""

    title: str
    rows: RowLocations
    columns: Sequence[Column]
    has_names: bool = True

    @classmethod
    def from_arrays(
        cls,
        header: Header,
        rows: RowLocations,
        arrays: Iterable[object],
        number_format: NumberFormat,
    ) -> Self:
        """Make a table with one column per array. Arrays beyond the header get the name ""."""
        if not len(rows):
            raise InputError(f"{header.path} has no rows of data")
        names = iter(header.names)
        columns = [
            Column(next(names, ""), index, rows, array, number_format)
            for index, array in enumerate(arrays)
        ]
        return cls(str(header.path), rows, columns, header.has_names)

    @classmethod
    def from_dataframe(cls, path: Path, frame: "DataFrame", decimal: str | None) -> Self:
        """Convert a DataFrame. `decimal` is the user's decimal mark for text cells."""
        header = Header(path, [str(name).strip() for name in frame])
        rows = RowLocations.from_count(path, len(frame))
        arrays = (_convert_series(series) for _, series in frame.items())
        number_format = NumberFormat(user_mark=decimal, default_mark="")
        table = cls.from_arrays(header, rows, arrays, number_format)
        indices = [index for index, dtype in enumerate(frame.dtypes) if dtype.name == "category"]
        return table.replace_column_field("is_categorical", dict.fromkeys(indices, True))

    @cached_property
    def header(self) -> Header:
        return Header(self.rows.path, [column.name for column in self.columns], self.has_names)

    @cached_property
    def named_columns(self) -> list[Column]:
        """The columns that have a name, other than a saved index."""
        return [
            column for column in self.columns if column.name and not is_saved_index(column.name)
        ]

    @cached_property
    def non_numeric_columns(self) -> list[Column]:
        """The columns whose first cells are not all numbers."""
        return [column for column in self.columns if not all(map(is_decimal, column.head))]

    def find_column(self, name: str) -> Column | None:
        """Return the column with a name or number. Raise `InputError` if several match."""
        index = self.header.find_index(name)
        return None if index is None else self.columns[index]

    def find_columns(self, name: str) -> list[Column]:
        """Return all columns with a name or number; an unrelated sheet may repeat a name."""
        return [self.columns[index] for index in self.header.find_indices(name)]

    def take(self, indices: IntArray) -> Self:
        """Select rows."""
        rows = self.rows.take(indices)
        columns = [replace(column, rows=rows, data=column.data[indices]) for column in self.columns]
        return replace(self, rows=rows, columns=columns)

    def replace_column_field(self, field_name: str, values_by_index: Mapping[int, Any]) -> Self:
        """Return the table with a field of `Column` replaced, in the columns at some indices."""
        columns = list(self.columns)
        for index, value in values_by_index.items():
            columns[index] = replace(columns[index], **{field_name: value})
        return replace(self, columns=columns)


def _convert_series(series: "Series") -> AnyArray:
    """Return a numeric array if possible, and otherwise objects with "" for missing values."""
    if not series.hasnans:
        array = np.asarray(series)
        if array.dtype.kind in "biuf":
            return array
    return np.where(series.isna(), "", series.to_numpy(object))
