"""ARFF: Weka's flat and relational files, and the multi-label files of Mulan and MEKA."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from milcore.io.column_roles import ColumnRoles, collect_column_indices
from milcore.io.formats.arff_labels import get_default_roles
from milcore.io.formats.arff_syntax import (
    ArffHeader,
    ArffRow,
    NumberedLines,
    parse_data_line,
    parse_header,
)
from milcore.io.formats.reader import Reader, Request, Source
from milcore.io.limits import check_cell_count
from milcore.io.log import ReadLog
from milcore.io.options import SKIP_MISSING_HINT, RoleOptions
from milcore.io.parsing.table import Header, NumberFormat, SparseCells, Table
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.parsing.values import is_nominal
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.features import build_instance_table
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list, quote_value
from milcore.utils import InputError

_DECLARATION = re.compile(rb"(?im)^[ \t]*+@(?:relation|attribute)\s")
_DETECTION_BYTES = 2**16  # Long comments may precede the first declaration.


class ArffReader(Reader):
    name = "arff"
    suffixes = (".arff",)
    takes_label_list = True

    def recognises(self, source: Source) -> bool:
        return bool(_DECLARATION.search(source.text[:_DETECTION_BYTES]))

    def read(self, source: Source, request: Request) -> InstanceTable:
        all_lines = enumerate(map(str.strip, source.text.decode().split("\n")), 1)
        lines = ((number, line) for number, line in all_lines if line and line[0] != "%")
        arff_header = parse_header(source.path, lines)
        header = Header(source.path, arff_header.names)
        default_roles = get_default_roles(source.path, arff_header, request.roles, source.log)
        roles = assign_roles(header, request.roles, source.log, default_roles)
        categorical_indices = collect_column_indices(roles, "categorical") | {
            index for index, values in arff_header.declared_values.items() if is_nominal(values)
        }

        implied_cell_count = _count_implied_cells(arff_header, roles, categorical_indices)
        rows, line_numbers, weights = _parse_instances(
            source, lines, arff_header, implied_cell_count, request.roles
        )
        table = Table.from_arrays(
            header,
            RowLocations(source.path, np.array(line_numbers)),
            _transpose_rows(rows, arff_header, roles, categorical_indices),
            NumberFormat(user_mark=request.parse.decimal),
        )
        table = table.replace_column_field("declared_values", arff_header.declared_values)
        instances = build_instance_table(table, roles, request.roles, source.log)
        if set(weights) != {1}:
            instances = replace(instances, weights=np.array(weights))

        has_default_bags = roles.get("bag", []) == default_roles.get("bag", [])
        if arff_header.inner_indices is not None and has_default_bags and not roles.get("group"):
            return _group_by_line(instances, source.log)
        return instances


def _count_implied_cells(
    header: ArffHeader, roles: ColumnRoles, categorical_indices: set[int]
) -> int:
    """Return how many cells are stored per instance, even if its text omits them."""
    outer_count = len(header.names) - len(header.inner_indices or roles["features"])
    dense_feature_count = sum(
        header.get_default_value(index) != "0" or index in categorical_indices
        for index in roles["features"]
    )
    return outer_count + dense_feature_count


def _parse_instances(
    source: Source,
    lines: NumberedLines,
    header: ArffHeader,
    implied_cell_count: int,
    role_options: RoleOptions,
) -> tuple[list[ArffRow], list[int], list[float]]:
    """Return the cells, the line number and the weight of each instance."""
    rows: list[ArffRow] = []
    line_numbers = []
    weights = []
    empty_bags = []
    for line_number, line in lines:
        max_row_count = len(rows) + line.count("\\n") + 1
        check_cell_count(source.path, implied_cell_count * max_row_count, source.text)
        location = f"{source.path}, line {line_number}"
        instances, weight, has_instance_weights = parse_data_line(location, line, header)
        if not instances:
            if not (role_options.skip_missing or role_options.is_prediction):
                raise InputError(
                    f"{location} has an empty bag; remove empty bags, or ", *SKIP_MISSING_HINT
                )
            empty_bags.append(f"line {line_number}")
        if has_instance_weights:
            source.log.warn_assumption("the weights of instances within a bag are not used")
        rows += instances
        line_numbers += [line_number] * len(instances)
        weights += [weight] * len(instances)
    source.log.record_exclusion("empty bags", empty_bags)
    return rows, line_numbers, weights


def _transpose_rows(
    rows: list[ArffRow], header: ArffHeader, roles: ColumnRoles, categorical_indices: set[int]
) -> Iterable[object]:
    """Return the data of each column. If any row is sparse, the numeric features stay sparse."""
    if all(isinstance(row, list) for row in rows):
        return np.array(rows, object).T
    sparse_rows = [row if isinstance(row, dict) else dict(enumerate(row)) for row in rows]
    dense_indices = collect_column_indices(roles, *roles.keys() - {"features", "ignore"})
    dense_indices |= categorical_indices.intersection(roles["features"])

    sparse_columns = {
        index: SparseCells() for index in roles["features"] if index not in dense_indices
    }
    # An omitted nominal attribute has its first declared value, which need not be 0.
    nonzero_defaults = {
        index: header.get_default_value(index)
        for index in sparse_columns
        if header.get_default_value(index) != "0"
    }
    for row_index, row in enumerate(sparse_rows):
        for index, cell in (nonzero_defaults | row).items():
            if index in sparse_columns:
                sparse_columns[index].row_indices.append(row_index)
                sparse_columns[index].cells.append(cell)

    columns: dict[int, object] = dict(sparse_columns)
    for index in dense_indices:
        default_value = header.get_default_value(index)
        columns[index] = np.array([row.get(index, default_value) for row in sparse_rows], object)
    return [columns.get(index) for index in range(len(header.names))]


def _group_by_line(table: InstanceTable, log: ReadLog) -> InstanceTable:
    """Make each line a bag, as Weka does, whatever its id. Bags without an id are numbered."""
    _, first_rows, bag_indices = np.unique(
        table.rows.numbers, return_index=True, return_inverse=True
    )
    id_column = table.get_column("bag")
    if id_column is None:
        ids = [str(number) for number in range(1, len(first_rows) + 1)]
    else:
        ids = id_column.texts[first_rows].tolist()

    id_counts: Counter[str] = Counter()
    for index, bag_id in enumerate(ids):
        id_counts[bag_id] += 1
        if id_counts[bag_id] > 1:
            ids[index] = f"{bag_id} ({id_counts[bag_id]})"
    duplicate_ids = [bag_id for bag_id, count in id_counts.items() if count > 1]
    if duplicate_ids:
        log.warn_assumption(
            f"several rows have the id {format_quoted_list(duplicate_ids)}; each is a separate "
            f"bag, as in Weka, and the second is named {quote_value(duplicate_ids[0] + ' (2)')}"
        )
    name = "bag" if id_column is None else id_column.name
    return table.with_columns(bag=[TextColumn(name, table.rows, bag_indices, ids)])
