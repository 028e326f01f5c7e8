"""Errors, warnings, text formatting and file output."""

from milcore.utils.errors import (
    InputError,
    Message,
    MilcoreError,
    MilcoreWarning,
    Option,
    PluginError,
    SolverError,
    TooLargeError,
    UnsupportedError,
)
from milcore.utils.files import (
    UniqueFileStems,
    compute_file_checksum,
    translate_read_errors,
    write_atomically,
)
from milcore.utils.formatting import (
    format_count,
    format_counts,
    format_list,
    join_words,
    natural_sort_key,
)
from milcore.utils.serialization import ColumnTable, to_json_compatible, write_table
from milcore.utils.warnings import warn

__all__ = [
    "ColumnTable",
    "InputError",
    "Message",
    "MilcoreError",
    "MilcoreWarning",
    "Option",
    "PluginError",
    "SolverError",
    "TooLargeError",
    "UniqueFileStems",
    "UnsupportedError",
    "compute_file_checksum",
    "format_count",
    "format_counts",
    "format_list",
    "join_words",
    "natural_sort_key",
    "to_json_compatible",
    "translate_read_errors",
    "warn",
    "write_atomically",
    "write_table",
]
