"""CSV output that is safe from formula injection, and conversion to JSON-compatible values."""

import csv
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from numpy.typing import NDArray

from milcore.utils.files import write_atomically

# Columns of equal length, by name.
ColumnTable = dict[str, NDArray[Any]]

# Spreadsheets evaluate a cell that starts with one of these, after any leading whitespace.
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_SIGNED_NUMBER = re.compile(r"[+-](?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?+[0-9]++)?+")
_SAFE_TOKENS = ("=", "+ve", "-ve")  # A relation and two common labels; none can call a function.


def write_table(
    destination: str | os.PathLike[str] | TextIO,
    header: Iterable[str],
    rows: Iterable[Iterable[object]],
    *,
    delimiter: str = ",",
) -> None:
    """Write CSV to an open text stream, or atomically to a path as UTF-8.

    A string that starts with `=`, `+`, `-` or `@` is prefixed with `'`, so that a spreadsheet does
    not evaluate it. Numbers, strings of signs such as `+/-`, and `+ve` and `-ve` are not escaped.
    None is written as an empty cell.
    """
    if isinstance(destination, str | os.PathLike):
        with (
            write_atomically(destination) as temporary_path,
            temporary_path.open(
                "w", encoding="utf-8", errors="backslashreplace", newline=""
            ) as file,
        ):
            write_table(file, header, rows, delimiter=delimiter)
        return
    writer = csv.writer(destination, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)


def to_json_compatible(value: object) -> Any:
    """Convert `value` recursively to the built-in types that JSON supports.

    Arrays become lists, named tuples become dicts, and NaN becomes None. Infinities and objects of
    other types become strings.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        if math.isnan(value):
            return None
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {_format_key(key): to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [to_json_compatible(item) for item in value]
    return str(value)


def _format_key(key: object) -> str:
    return f"{key:.10g}" if isinstance(key, float) else str(key)


def _escape_formula(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # Before Python 3.13, csv does not quote a bare carriage return, which would start a new row.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    if not text.lstrip().startswith(_FORMULA_PREFIXES):
        return text
    has_only_signs = not text.strip("+-/ ")
    if has_only_signs or text.lower() in _SAFE_TOKENS or _SIGNED_NUMBER.fullmatch(text):
        return text
    return f"'{text}"
