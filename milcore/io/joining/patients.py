"""Find each example's patient and hospital, and the groups that splits must not separate."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from milcore.data.barcodes import extract_patient_barcode
from milcore.io.array_types import ObjectArray
from milcore.io.joining.labels import reduce_categories
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.text_column import TextColumn
from milcore.io.roles.assignment import is_case_control_flag
from milcore.io.roles.categories import unify_spelling
from milcore.io.roles.grouping import RowGrouping
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list
from milcore.linalg import IntArray
from milcore.utils import InputError, Option

_BARCODE_SITE = slice(5, 7)  # The tissue source site, AB in TCGA-AB-1234.


def compute_patient_fields(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> dict[str, Any]:
    """Return the `Dataset` fields for patients, sites and groups."""
    grouping = table.grouping
    patient_columns = []
    if role_options.patient_pattern is not None:
        patient_columns.append(_extract_patients(table, role_options.patient_pattern))
    for column in table.columns.get("patient", ()):
        column = column.clear_missing(role_options.missing_codes)
        if any(column.values) and not is_case_control_flag(column):
            patient_columns.append(
                column.map_values(lambda text: extract_patient_barcode(text) or text)
            )
    barcodes = _extract_barcodes(table)
    fields: dict[str, Any] = {"sites": _find_sites(table, barcodes, role_options, log)}

    # Barcodes take precedence over a patient column if they give fewer patients.
    candidates = [
        (_reduce_patients(column, grouping), column.name) for column in patient_columns[:1]
    ]
    if barcodes is not None:
        candidates.append((_reduce_patients(barcodes, grouping), "barcode"))
    if candidates:
        patients, source_name = min(candidates, key=lambda candidate: len(set(candidate[0])))
        fields["patients"] = patients
        fields["patient_column"] = source_name

    patient_sources = [(column, column.name) for column in patient_columns]
    if barcodes is not None:
        patient_sources.append((barcodes, "TCGA barcode"))
    groups: IntArray = np.arange(grouping.example_count)
    group_sources = []
    for column, source_name in patient_sources:
        merged_groups = _merge_groups(groups, column, grouping)
        # A patient column is reported only if it merges further examples.
        if merged_groups.max() < groups.max():
            groups = merged_groups
            group_sources.append(f"patients ({source_name})")
    for column in table.columns.get("keep_together", ()):
        groups = _merge_groups(groups, column, grouping)
        group_sources.append(column.name)
    if group_sources:
        fields["groups"] = groups
        fields["kept_together"] = tuple(group_sources)
    return fields


def _extract_patients(table: InstanceTable, pattern: re.Pattern[str]) -> TextColumn:
    """Return each row's patient, which is the first group of `pattern` in its id or its path."""
    option = Option("patient_pattern", pattern.pattern)
    ids = table.grouping.ids
    if ids is None:
        raise InputError(option, " applies to ids; name their column with ", Option("bag"))
    # The id of a file omits its directory, which the slide column has.
    file_paths = table.get_column("slide")
    if file_paths is not None and not all(map(pattern.search, ids.values)):
        ids = file_paths
    patients = {text: match[1] for text in ids.values if (match := pattern.search(text))}
    unmatched_ids = [text for text in ids.values if not patients.get(text)]
    if unmatched_ids:
        raise InputError(
            f"{table.rows.path}: ",
            option,
            f" finds no patient in {len(unmatched_ids):,} of {len(ids.values):,} ids "
            f"({format_quoted_list(unmatched_ids, 5)}); pass a pattern that matches every id",
        )
    return replace(ids.map_values(patients.__getitem__), name="patient pattern")


def _extract_barcodes(table: InstanceTable) -> TextColumn | None:
    """Return each row's TCGA patient barcode, from the first id column that contains any."""
    for role in ("slide", "bag", "id", "patient"):
        for column in table.columns.get(role, ()):
            if extract_patient_barcode(" ".join(column.values)):
                return column.map_values(extract_patient_barcode)
    return None


def _find_sites(
    table: InstanceTable, barcodes: TextColumn | None, role_options: RoleOptions, log: ReadLog
) -> ObjectArray | None:
    """Use the `site` column, or else the first complete and consistent inferred source."""
    site_column = table.get_column("site")
    if site_column is not None:
        return reduce_categories(site_column, table.grouping, role_options, log)
    candidates = [
        column.clear_missing(role_options.missing_codes)
        for column in table.columns.get("hospital", ())
    ]
    if barcodes is not None:
        candidates.append(barcodes.map_values(lambda barcode: barcode[_BARCODE_SITE]))
    for column in candidates:
        column = unify_spelling(column, role_options, log)
        if "" not in column.values and table.grouping.is_consistent(column.codes):
            return reduce_categories(column, table.grouping, role_options, log)
    return None


def _reduce_patients(column: TextColumn, grouping: RowGrouping) -> ObjectArray:
    """Return each example's patient. An example without one gets a unique placeholder."""
    example_codes = grouping.reduce_max(column.nonempty_codes)
    patients: ObjectArray = np.array([*column.values, ""], object)[example_codes]
    for index in np.flatnonzero(patients == ""):
        patients[index] = f"(unknown {index + 1})"
    return patients


def _merge_groups(groups: IntArray, column: TextColumn, grouping: RowGrouping) -> IntArray:
    """Merge the groups that have a value of `column` in common, and renumber them from 0.

    The merged groups are the connected components of the bipartite graph of groups and values.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes = column.map_values(str.casefold).nonempty_codes
    has_value = codes >= 0
    group_nodes = groups[grouping.example_indices][has_value]
    value_nodes = grouping.example_count + codes[has_value]
    node_count = grouping.example_count + len(column.values)
    edge_flags = np.ones(len(group_nodes), bool)
    graph = coo_array((edge_flags, (group_nodes, value_nodes)), shape=(node_count, node_count))
    _, components = connected_components(graph)
    return np.unique(components[groups], return_inverse=True)[1]
