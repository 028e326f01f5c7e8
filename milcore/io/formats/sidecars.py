"""The query and weight files that LightGBM and XGBoost keep next to a data file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import load_text, strip_compression_suffix
from milcore.linalg import IntArray
from milcore.utils import InputError


def apply_sidecar_files(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """Group the rows by DATA.query or DATA.group, and weight them by DATA.weight, if they exist."""
    data_path = table.rows.path
    row_count = len(table.rows)
    group_sizes = None
    is_grouped = "bag" in table.columns or "group" in table.columns
    if not is_grouped and (path := _find_sidecar(data_path, ".query", ".group")):
        group_sizes = _read_group_sizes(path, data_path, row_count)
        query_ids = np.repeat(np.arange(1, len(group_sizes) + 1), group_sizes)
        queries = TextColumn.from_cells("qid", table.rows, query_ids)
        table = group_by_query(table, queries, role_options)
        log.warn_assumption(f"its rows are grouped according to {path.name}")
    if table.weights is None and (path := _find_sidecar(data_path, ".weight")):
        weights = _read_single_column(path, "weight").to_weights()
        if group_sizes is not None and len(weights) == len(group_sizes):
            weights = np.repeat(weights, group_sizes)
        if len(weights) != row_count:
            raise InputError(f"{path} has {len(weights)} weights for {row_count} rows")
        table = replace(table, weights=weights)
        log.warn_assumption(f"its rows are weighted according to {path.name}")
    return table


def group_by_query(
    table: InstanceTable, queries: TextColumn, role_options: RoleOptions
) -> InstanceTable:
    """Make each query a choice set graded by the label; or a bag, with `bag` or several labels."""
    labels = table.columns.get("label", [])
    if "bag" in role_options.columns or len(labels) > 1:
        return table.with_columns(bag=[queries]).with_prediction_options(bag=["qid"])
    return table.with_columns(group=[queries], choice=labels, label=[])


def _read_group_sizes(path: Path, data_path: Path, row_count: int) -> IntArray:
    sizes = _read_single_column(path, "size").numbers
    if sizes.sum() != row_count or (sizes < 0).any() or (sizes % 1).any():
        raise InputError(
            f"{path} lists groups of {sizes.sum():g} rows in total, and {data_path} has "
            f"{row_count}; correct it, or move it elsewhere to read flat rows"
        )
    return sizes.astype(int)


def _find_sidecar(data_path: Path, *suffixes: str) -> Path | None:
    paths = (Path(f"{strip_compression_suffix(data_path)}{suffix}") for suffix in suffixes)
    return next((path for path in paths if path.is_file()), None)


def _read_single_column(path: Path, name: str) -> TextColumn:
    lines = np.array([line.strip() for line in load_text(path).decode().split("\n")], object)
    indices = np.flatnonzero(lines != "")
    return TextColumn.from_cells(name, RowLocations(path, indices + 1), lines[indices])
