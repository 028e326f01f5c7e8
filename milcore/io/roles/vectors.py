"""Text columns in which each cell contains an entire feature vector."""

import re
from dataclasses import replace

import numpy as np

from milcore.io.limits import check_column_count
from milcore.io.parsing.table import Column
from milcore.io.text import is_number
from milcore.utils import InputError

_VALUE_PATTERN = re.compile(r"[^\s,;\[\](){}]+")
_BRACKETS = ("[]", "()", "{}")


def expand_vector_column(column: Column) -> list[Column]:
    """Return the columns `name_0`, `name_1`, ... of a vector column, or else `[column]`."""
    is_text = isinstance(column.data, np.ndarray) and not column.is_numeric
    if not is_text or column.deferred_error or not _is_vector_cell(column.data[0]):
        return [column]
    length = len(_VALUE_PATTERN.findall(column.data[0]))
    check_column_count(column.rows.path, length)
    vectors = np.empty((len(column.data), length))
    for row_index, cell in enumerate(column.data):
        values = _VALUE_PATTERN.findall(str(cell))
        try:
            vectors[row_index] = np.array(values, float).reshape(length)
        except ValueError:
            raise InputError(
                f"{column.rows.format_location(row_index, column.name)} must contain a vector of "
                f"{length} numbers, as the first row does; it has {len(values)} values"
            ) from None
    return [
        replace(column, name=f"{column.name}_{index}", data=values)
        for index, values in enumerate(vectors.T)
    ]


def _is_vector_cell(cell: object) -> bool:
    """Return True for numbers in brackets, or for several numbers with decimal points.

    A single number with a decimal comma or with thousands separators has neither form.
    """
    if not isinstance(cell, str):
        return False
    values = _VALUE_PATTERN.findall(cell)
    if len(values) < 2 or not all(map(is_number, values)):
        return False
    text = cell.strip()
    return text[0] + text[-1] in _BRACKETS or sum("." in value for value in values) > 1
