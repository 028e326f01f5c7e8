"""Join clinical tables to a single table of instances."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import numpy as np

from milcore.io.cohorts.clinical import read_clinical_tables
from milcore.io.cohorts.linking import check_single_slide_bags, get_slide_indices, link_tables
from milcore.io.cohorts.matching import NameIndex, SlideCatalog
from milcore.io.column_roles import (
    INFERRED_ROLES,
    PER_EXAMPLE_ROLES,
    STUDY_ROLES,
    make_column_option,
)
from milcore.io.joining.measurements import normalize_measurements
from milcore.io.joining.missing import clear_missing_values
from milcore.io.log import ReadLog
from milcore.io.options import JoinOptions, ParseOptions, RoleOptions, TargetOptions
from milcore.io.parsing.table import Table
from milcore.io.parsing.text_column import TextColumn
from milcore.io.roles.grouping import RowGrouping, combine_id_columns
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import is_number, match_column_names, normalize_column_name, quote_value
from milcore.utils import InputError, Option

_SLIDE_COLUMN_NAME = re.compile("slide|file|wsi|image")


def read_and_join_instances(
    path: Path,
    read_instances: Callable[[RoleOptions], InstanceTable],
    parse_options: ParseOptions,
    role_options: RoleOptions,
    join_options: JoinOptions,
    log: ReadLog,
) -> InstanceTable:
    """Read the instances in `path`, and add the clinical columns of each row's bag or slide.

    `read_instances` is a callback, because the clinical tables determine which roles to look for.
    """
    if not join_options.table_paths:
        return _read_without_tables(path, read_instances, role_options, join_options, log)
    tables = read_clinical_tables(join_options.table_paths, (), parse_options, role_options, log)
    instance_options = _make_instance_options(role_options, tables)
    instances = read_instances(instance_options)

    bag_names = role_options.get_columns("bag")
    id_role = _find_id_role(instances, tables[0], bag_names)
    id_columns = instances.columns[id_role]
    ids = combine_id_columns(id_columns[:1] if id_role == "slide" else id_columns)
    clinical_columns = {
        role: names for role, names in role_options.columns.items() if role in PER_EXAMPLE_ROLES
    }
    # The numbers of ignored columns and of id columns refer to the instances.
    clinical_columns["ignore"] = list(filterfalse(is_number, role_options.get_columns("ignore")))
    clinical_columns["slide"] = list(filterfalse(is_number, [ids.name]))
    if bag_names and id_role == "slide":
        clinical_columns["bag"] = bag_names
    clinical_options = replace(
        role_options,
        columns=clinical_columns,
        optional_roles=instance_options.optional_roles - {"bag"},
    )
    slides = SlideCatalog(path, NameIndex(ids.values), ids.values, ids.values, "bag")
    linked = link_tables(tables, slides, clinical_options, log)

    clinical = _broadcast_to_instances(
        linked, instances, ids, role_options, join_options.targets, log
    )
    joined = _merge_columns(instances, clinical, tables[0], role_options)
    if id_role == "slide" and "bag" not in clinical.columns:
        joined = joined.with_columns(bag=[ids])
    return joined.drop_rows(~np.isin(ids.codes, get_slide_indices(linked)))


def _read_without_tables(
    path: Path,
    read_instances: Callable[[RoleOptions], InstanceTable],
    role_options: RoleOptions,
    join_options: JoinOptions,
    log: ReadLog,
) -> InstanceTable:
    model_merges_slides = (
        role_options.is_prediction and {"bag", "slide"} <= role_options.columns.keys()
    )
    if not model_merges_slides:
        return read_instances(role_options)
    instances = read_instances(replace(role_options, optional_roles=frozenset(["bag"])))
    if "bag" in instances.columns:
        return instances
    check_single_slide_bags(path, role_options, join_options.each_slide, log)
    return instances.with_columns(bag=instances.columns.get("slide", []))


def _make_instance_options(role_options: RoleOptions, tables: list[Table]) -> RoleOptions:
    """Return the options for the instances, which need not have the columns of `tables`."""
    clinical_names = {
        normalize_column_name(column.name): column.name
        for table in tables
        for column in table.named_columns
    }
    columns = dict(role_options.columns)
    for role in columns.keys() & set(PER_EXAMPLE_ROLES):
        names = (_resolve_column_number(name, tables) for name in columns[role])
        columns[role] = list(filter(None, names))
    # A copy of the labels in the table of instances must not become a feature.
    if "event" not in columns and "label" in clinical_names:
        columns.setdefault("label", [clinical_names["label"]])
    slide_names = list(filter(_SLIDE_COLUMN_NAME.search, clinical_names))
    bag_names = set(map(normalize_column_name, role_options.get_columns("bag")))
    if slide_names and bag_names and bag_names.isdisjoint(slide_names):
        columns.setdefault("slide", [clinical_names[name] for name in slide_names])

    optional_roles = {"bag", "slide", *PER_EXAMPLE_ROLES}
    table_names = list(clinical_names.values())
    if any(match_column_names(name, table_names) for name in columns.get("ignore", ())):
        optional_roles.add("ignore")
    return replace(role_options, columns=columns, optional_roles=frozenset(optional_roles))


def _resolve_column_number(name: str, tables: list[Table]) -> str:
    """Replace the number of a clinical column by its name, or by "" if it has none."""
    columns = [column for table in tables for column in table.find_columns(name)]
    if not (columns and is_number(name)):
        return name
    return "" if is_number(columns[0].name) else columns[0].name


def _find_id_role(instances: InstanceTable, table: Table, bag_names: Sequence[str]) -> str:
    """Return the role of the instance column by which the clinical tables are joined."""
    for role in ("bag", "id", "slide"):
        if role in instances.columns:
            return role
    message = f"{instances.rows.path} must be joined to {table.title}"
    if bag_names:
        message += f" and has no column {quote_value(bag_names[0])}"
    raise InputError(
        f"{message}; specify the id column that they have in common with ",
        make_column_option("slide" if bag_names else "bag"),
    )


def _broadcast_to_instances(
    linked: InstanceTable,
    instances: InstanceTable,
    ids: TextColumn,
    role_options: RoleOptions,
    target_options: TargetOptions,
    log: ReadLog,
) -> InstanceTable:
    """Return `instances` with the columns of `linked`. Clinical rows with one id must agree."""
    id_codes = get_slide_indices(linked)
    row_ids = TextColumn.from_cells(ids.name, linked.rows, np.array(ids.values, object)[id_codes])
    grouping = RowGrouping(id_codes, len(ids.values), row_ids, "bag")
    columns = clear_missing_values(linked.columns, role_options, target_options, log)
    columns, options = normalize_measurements(columns, grouping, role_options, target_options, log)
    if "slide" not in linked.prediction_options:  # The instances have the bag ids themselves.
        del columns["bag"]

    row_indices = np.arange(len(linked.rows))
    last_rows = grouping.reduce_max(row_indices)
    result = {"patient": list(instances.columns.get("patient", ()))}
    for role, role_columns in columns.items():
        hint: list[object] = ["the tables must have one value for it"]
        if role == "label":
            hint += ["; to average measurements, pass ", Option("average", True)]
        for column in role_columns:
            codes = column.nonempty_codes
            if role in INFERRED_ROLES and not grouping.is_consistent(codes):
                continue
            grouping.reduce_consistent(column, codes, *hint)
            last_filled_rows = grouping.reduce_max(np.where(codes < 0, -1, row_indices))
            source_rows = np.where(last_filled_rows < 0, last_rows, last_filled_rows)
            result.setdefault(role, []).append(column.take(source_rows[ids.codes]))

    options |= {role: names for role, names in linked.prediction_options.items() if role in result}
    if ignored_names := linked.prediction_options.get("ignore"):
        instance_ignored = instances.prediction_options.get("ignore", ())
        options["ignore"] = list(dict.fromkeys([*instance_ignored, *ignored_names]))
    return replace(instances, columns=result, prediction_options=options)


def _merge_columns(
    instances: InstanceTable, clinical: InstanceTable, table: Table, role_options: RoleOptions
) -> InstanceTable:
    """Add the `clinical` columns to `instances`. A role may have columns in both."""
    columns = dict(clinical.columns)
    options = dict(clinical.prediction_options)
    for role in PER_EXAMPLE_ROLES:
        candidates = [*instances.columns.get(role, ()), *clinical.columns.get(role, ())]
        column_by_name = {normalize_column_name(column.name): column for column in candidates}
        role_columns = []
        for name in role_options.get_columns(role):
            column = column_by_name.get(normalize_column_name(name))
            is_required = role in STUDY_ROLES or not role_options.is_prediction
            if column is not None:
                role_columns.append(column)
            elif is_required and not name.lstrip("-").isdigit():
                raise InputError(
                    f"neither {instances.rows.path} nor {table.title} has a column "
                    f"{quote_value(name)}, for ",
                    Option(role),
                    "; in the second, ",
                    *table.header.describe_columns(),
                )
        if role_columns:
            columns[role] = role_columns
            if role not in STUDY_ROLES:
                options[role] = [column.name for column in role_columns]
    return instances.with_columns(**columns).with_prediction_options(**options)
