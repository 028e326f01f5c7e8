"""Reject or exclude clinical rows without a slide, and slides without a clinical row."""

import numpy as np

from milcore.data.barcodes import is_normal_tissue
from milcore.io.cohorts.keys import SlideKey
from milcore.io.cohorts.matching import SlideCatalog
from milcore.io.column_roles import make_column_option
from milcore.io.joining.missing import check_training_exclusion
from milcore.io.log import ReadLog
from milcore.io.options import SKIP_MISSING_HINT, RoleOptions
from milcore.io.roles.instance_table import ColumnsByRole
from milcore.io.text import quote_value
from milcore.linalg import BoolArray, IntArray
from milcore.utils import InputError, Option


def select_rows_with_slides(
    key: SlideKey,
    slides: SlideCatalog,
    key_rows: IntArray,
    columns: ColumnsByRole,
    merges_slides: bool,
    role_options: RoleOptions,
    log: ReadLog,
) -> BoolArray:
    """Return the mask of the joined rows that match a slide; the others are rejected or excluded.

    Args:
        key_rows: Shape (n_joined_rows,); each joined row's index in the key's table.
        columns: The columns of the joined rows.
        merges_slides: Whether a bag may consist of several slides.
    """
    has_slide: BoolArray = key.slide_indices[key_rows] >= 0
    if has_slide.all():
        return has_slide
    ids = key.column.text.texts
    unmatched_rows = np.unique(key_rows[~has_slide])
    for row in unmatched_rows:
        if ids[row] in key.matches.ambiguous:
            reason = slides.name_index.explain_mismatch(ids[row], key.matches, slides.display_names)
            raise InputError(
                f"{key.table.rows.format_location(row)}: bag {quote_value(ids[row])} has no unique "
                f"{slides.item_type}: {reason}; write the full name in the table, or pass only the "
                "intended directory"
            )

    # Prediction may skip entire patients, but must not use a subset of a patient's slides.
    bag_codes = columns["bag"][0].codes if merges_slides else np.arange(len(key_rows))
    is_bag_present = np.isin(bag_codes, bag_codes[has_slide])
    partial_bag_rows = key_rows[~has_slide & is_bag_present & (ids[key_rows] != "")]
    may_exclude = role_options.skip_missing or (
        role_options.is_prediction and not len(partial_bag_rows)
    )
    if not (may_exclude and has_slide.any()):
        row = int(partial_bag_rows[0] if len(partial_bag_rows) else unmatched_rows[0])
        raise _make_unmatched_row_error(key, slides, row, len(unmatched_rows), has_slide)

    reason = f"rows without a {slides.item_type}"
    check_training_exclusion(columns, ~has_slide, reason, role_options)
    names = (ids[row] or key.table.rows.format_row(row) for row in unmatched_rows)
    log.record_exclusion(reason, dict.fromkeys(names))
    return has_slide


def select_slides_without_rows(
    key: SlideKey,
    slides: SlideCatalog,
    merges_slides: bool,
    role_options: RoleOptions,
    log: ReadLog,
) -> IntArray:
    """Return the indices of the slides that have no row and are retained without a label.

    None are retained if labels are required, or with `merges_slides`, where each would be mistaken
    for a patient. They are then rejected or excluded.
    """
    item_type = slides.item_type
    names = slides.display_names
    matched_indices = set(key.matches.index_by_id.values())
    # Optional files are not part of the cohort, unless the table lists any of them.
    ignored_indices = slides.optional_indices
    if not ignored_indices.isdisjoint(matched_indices):
        ignored_indices = frozenset()
    reason = f"{item_type}s without a row"
    log.record_exclusion(reason, [names[index] for index in sorted(ignored_indices)])
    unmatched_indices = sorted(set(range(len(names))) - matched_indices - ignored_indices)
    if not (role_options.requires_labels or merges_slides):
        return np.array(unmatched_indices, int)

    unmatched_names = [names[index] for index in unmatched_indices]
    normal_names = [name for name in unmatched_names if is_normal_tissue(name)]
    other_names = [name for name in unmatched_names if not is_normal_tissue(name)]
    if normal_names and not role_options.skip_missing:
        raise InputError(
            f"{slides.path}: {len(normal_names):,} of the {item_type}s, such as {normal_names[0]}, "
            "are of normal tissue (TCGA's sample types 10 to 19), which a patient's row does not "
            f"describe; list them in separate rows in {key.table.title}, or ",
            *SKIP_MISSING_HINT,
        )
    if other_names and not role_options.skip_missing:
        hint: list[object] = list(SKIP_MISSING_HINT)
        if not merges_slides:
            hint += [", or ", Option("unlabelled", True), " to keep them"]
        raise InputError(
            f"{slides.path}: {item_type} {other_names[0]} has no row in {key.table.title} "
            f"({len(other_names):,} of {len(names):,} have none); add the rows, or ",
            *hint,
        )
    log.record_exclusion(f"{item_type}s of normal tissue", normal_names)
    log.record_exclusion(reason, other_names)
    return np.empty(0, int)


def _make_unmatched_row_error(
    key: SlideKey, slides: SlideCatalog, row: int, unmatched_count: int, has_slide: BoolArray
) -> InputError:
    rows = key.table.rows
    item_id = key.column.text.texts[row]
    problem = f"has no {slides.item_type} ({unmatched_count:,} of {len(rows):,} rows have none)"
    if item_id:
        message = f"{rows.format_location(row)}: bag {quote_value(item_id)} {problem}"
        reason = slides.name_index.explain_mismatch(item_id, key.matches, slides.display_names)
        if reason:
            message += f", and {reason}"
    else:
        message = f"{rows.format_location(row, key.column.name)} is empty, so the row {problem}"

    if not has_slide.any():
        return InputError(
            f"{message}; correct the ids, or specify their column with ",
            make_column_option("slide"),
        )
    header_hint = []
    if row == 0 and not key.table.has_names:
        header_hint = ["pass ", Option("header", True), " if this row is a header, "]
    return InputError(f"{message}; ", *header_hint, "correct the ids, or ", *SKIP_MISSING_HINT)
