"""Edge lists: two ids per line, and an optional weight."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from milcore.io.array_types import ObjectArray
from milcore.io.column_roles import ColumnRoles
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.delimited import parse_delimited
from milcore.io.parsing.dialect import detect_text_layout
from milcore.io.parsing.layout import TextRows
from milcore.io.parsing.table import Header, Table
from milcore.io.parsing.values import is_decimal
from milcore.io.roles.assignment import assign_roles
from milcore.io.text import format_quoted_list, load_text, normalize_column_name, quote_value
from milcore.linalg import FloatArray, IntArray
from milcore.utils import InputError, translate_read_errors

# Conventional normalized names of the source and target columns.
_ENDPOINT_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("u", "v"),
    ("node1", "node2"),
    ("fromnodeid", "tonodeid"),
    ("citing", "cited"),
)


@dataclass(frozen=True, eq=False)
class Edges:
    """An edge list as it is in the file, including self-loops and duplicates.

    Attributes:
        ids: Shape (n_edges, 2); the ids of both endpoints, verbatim.
        weights: Shape (n_edges,); None if the file has no weights.
        path, lines: The file, and the line number of each edge.
    """

    ids: ObjectArray
    weights: FloatArray | None
    path: Path
    lines: IntArray

    def positions(self, bag_ids: Iterable[object]) -> IntArray:
        """Return the endpoints as indices into `bag_ids`, with shape (n_edges, 2)."""
        index_by_id = {str(bag_id): index for index, bag_id in enumerate(bag_ids)}
        flat_indices = [index_by_id.get(bag_id, -1) for bag_id in self.ids.ravel().tolist()]
        indices = np.array(flat_indices, int).reshape(-1, 2)
        if (indices < 0).any():
            edge, endpoint = np.argwhere(indices < 0)[0]
            source_id, target_id = map(quote_value, self.ids[edge])
            message = (
                f"{self.path}, line {self.lines[edge]}: the edge from {source_id} to {target_id} "
                f"refers to the bag {quote_value(self.ids[edge, endpoint])}, which does not exist"
            )
            if edge == 0:
                message += "; if this line is a header, name its columns source and target"
            raise InputError(message)
        return indices


def read_edges(
    path: str | os.PathLike[str],
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Edges:
    """Read an edge list from a delimited text file.

    `source`, `target` and `weight` are column names or one-based column numbers. They default to
    the columns of those names, or else to the first, the second and any third column.
    """
    path = Path(path)
    user_columns = {"source": source, "target": target, "weight": weight}
    role_options = RoleOptions(
        columns={role: [str(name)] for role, name in user_columns.items() if name is not None}
    )
    parse_options = ParseOptions(header=header)
    log = ReadLog(path)
    with translate_read_errors(path):
        data = load_text(path, encoding)
        layout = detect_text_layout(path, data, parse_options, role_options, log, _is_header)
        if not layout.sample_rows:
            return Edges(np.empty((0, 2), object), None, path, np.empty(0, int))
        roles = assign_roles(layout.header, role_options, log, _get_default_roles(layout.header))
        table = parse_delimited(data, layout, roles, parse_options, role_options, log)
    if not (roles["source"] and roles["target"]):
        raise InputError(f"{path} needs two columns of ids, for the endpoints of each edge")

    sources = table.columns[roles["source"][0]].text
    targets = table.columns[roles["target"][0]].text
    for endpoints in (sources, targets):
        endpoints.reject_empty_cells("; fill it in, or remove the row")
    ids = np.c_[sources.texts, targets.texts]
    return Edges(ids, _read_weights(table, roles, role_options), path, table.rows.numbers)


def _get_default_roles(header: Header) -> ColumnRoles:
    names = list(map(normalize_column_name, header.names))
    endpoints = [index for index, name in enumerate(names) if name not in ("", "weight")]
    for pair in _ENDPOINT_NAMES:
        if set(pair) <= set(names):
            endpoints = [names.index(name) for name in pair]
            break
    weights = header.find_indices("weight")
    return {"source": endpoints[:1], "target": endpoints[1:2], "weight": weights[:1]}


def _read_weights(table: Table, roles: ColumnRoles, role_options: RoleOptions) -> FloatArray | None:
    """Return the weight column, or else the only column besides the endpoints."""
    candidates = [table.columns[index] for index in roles["weight"] or roles["features"]]
    if len(candidates) == 1:
        return candidates[0].to_text("weight", role_options).to_weights()
    numeric_names = [
        column.name for column in candidates if any(map(is_decimal, column.text.values))
    ]
    if numeric_names:
        raise InputError(
            f"{table.rows.path}: the edge weights could be in {format_quoted_list(numeric_names)}; "
            "name their column weight, or remove all columns but the endpoints and the weights"
        )
    return None


def _is_header(row: list[str], rows_below: TextRows) -> bool:
    """Ids can be any text, so a header needs conventional names or a non-numeric third cell."""
    names = set(map(normalize_column_name, row))
    if "weight" in names or any(set(pair) <= names for pair in _ENDPOINT_NAMES):
        return True
    return len(row) > 2 and all(row) and not any(map(is_decimal, row))
