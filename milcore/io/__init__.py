"""Read data files of many formats into a `Dataset`, and write result tables.

`read` runs three stages, each with its own immutable options:

1. Parse (`ParseOptions`): a file becomes a table of named columns.
2. Assign roles (`RoleOptions`): each column becomes a feature, a label, a bag id, and so on.
3. Join (`JoinOptions`): clinical tables are joined, and rows are grouped into examples.

All stages report assumptions and excluded data to one `ReadLog`.
"""

from milcore.io.cohorts.splits import read_splits
from milcore.io.dataset import Dataset
from milcore.io.dispatch import FORMATS, read
from milcore.io.edges import Edges, read_edges
from milcore.io.formats.reader import Instances, Reader, Request, Source
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.provenance import Provenance
from milcore.io.text import normalize_column_name
from milcore.read_options import ReadOptions
from milcore.utils import write_table

__all__ = [
    "FORMATS",
    "Dataset",
    "Edges",
    "Instances",
    "ParseOptions",
    "Provenance",
    "ReadLog",
    "ReadOptions",
    "Reader",
    "Request",
    "RoleOptions",
    "Source",
    "normalize_column_name",
    "read",
    "read_edges",
    "read_splits",
    "write_table",
]
