"""Find the key column: the column of the clinical tables that identifies the slides."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from milcore.data.barcodes import extract_patient_barcode, is_normal_tissue
from milcore.io.cohorts.clinical import make_missing_column_error
from milcore.io.cohorts.matching import Matches, SlideCatalog
from milcore.io.column_roles import make_column_option
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.table import Column, NumberFormat, Table
from milcore.io.roles.assignment import is_patient_column_name
from milcore.io.text import format_quoted_list, normalize_column_name, quote_value
from milcore.linalg import IntArray
from milcore.utils import InputError, Option

_NON_KEY_ROLES = ("label", "task", "time", "event")
_ID_COLUMN_NAME = re.compile(r"barcode|sample|folder|slide|id$")
_BARCODE_PROBE_COUNT = 20  # Ids of a column that are searched for a TCGA barcode.


@dataclass(frozen=True, eq=False)
class SlideKey:
    """A candidate for the key column, and the slides that its cells match."""

    table: Table
    column: Column
    matches: Matches

    @property
    def name(self) -> str:
        return self.column.option_name

    @property
    def match_count(self) -> int:
        return len(self.matches.index_by_id)

    @property
    def score(self) -> tuple[int, int]:
        """Higher is better: more matches, and then fewer inexact ones."""
        return self.match_count, -len(self.matches.inexact_ids)

    @property
    def nonempty_count(self) -> int:
        return int(np.sum(self.column.text.nonempty_codes >= 0))

    @property
    def is_unique(self) -> bool:
        """True if the column matches some slide and has no duplicate ids."""
        distinct_count = len(set(self.column.text.values) - {""})
        return self.match_count > 0 and self.nonempty_count == distinct_count

    @cached_property
    def slide_indices(self) -> IntArray:
        """The index of each row's slide, or -1."""
        index_by_id = self.matches.index_by_id
        return np.array([index_by_id.get(text, -1) for text in self.column.text.texts])


class _Candidates(NamedTuple):
    """The columns of all tables, by what the options say about them.

    Attributes:
        requested: The columns that the user specified as the key.
        bags: The columns that the option `bag` names.
        targets: The label, task and survival columns.
        others: All columns that could be the key, except the targets.
        matching: Those of `others` that have a name and match a slide.
    """

    requested: list[SlideKey]
    bags: list[SlideKey]
    targets: list[SlideKey]
    others: list[SlideKey]
    matching: list[SlideKey]


class _PrefixMatch(NamedTuple):
    """The slides whose names start with each id of `key`, other than exact matches."""

    key: SlideKey
    indices_by_id: dict[str, list[int]]
    slide_count: int


def find_slide_key(
    tables: list[Table], slides: SlideCatalog, role_options: RoleOptions, log: ReadLog
) -> SlideKey:
    """Return the column that the user specified, or else the one that matches the most slides."""
    candidates = _collect_candidates(tables, slides, role_options)
    keys = candidates.requested or candidates.matching or candidates.others
    if not keys:
        keys = [_make_key(tables[0], tables[0].columns[0], slides)]
    best_score = max(key.score for key in keys)
    best_keys = [key for key in keys if key.score == best_score]
    has_matches = best_keys[0].match_count > 0

    prefix_keys = best_keys
    if not has_matches:
        prefix_keys = candidates.requested or candidates.bags or candidates.others
    prefix_match = _find_prefix_match(prefix_keys, candidates, slides)
    if prefix_match is not None:
        if not role_options.is_prediction:
            log.warn_assumption(
                f"each {slides.item_type} is assigned to the {quote_value(prefix_match.key.name)} "
                "that its name begins with"
            )
        return _expand_to_slides(prefix_match, slides)
    if not has_matches:
        return _select_key_for_error(best_keys, candidates.bags)

    # Of two tables that match the slides equally well, the one with the targets is primary.
    target_tables = {key.table for key in best_keys} & {key.table for key in candidates.targets}
    key = min(best_keys, key=lambda key: key.table not in target_tables)
    if paired_key := _resolve_disjoint_keys(key, candidates):
        return paired_key
    tied_keys = [other for other in best_keys if other.table is key.table]
    _check_unambiguous(key, tied_keys, target_tables, slides.item_type)

    key = min(
        tied_keys, key=lambda key: (key not in candidates.bags, is_patient_column_name(key.name))
    )
    close_keys = [
        other
        for other in keys
        if other.table is key.table
        and other not in best_keys
        and 2 * other.match_count > key.match_count
    ]
    if close_keys and not role_options.is_prediction:
        log.warn_assumption(
            f"column {quote_value(key.name)} is used to identify the {slides.item_type}s, as it "
            f"matches them better than {quote_value(close_keys[0].name)}; ",
            make_column_option("slide"),
            " selects another",
        )
    return key


def _make_key(table: Table, column: Column, slides: SlideCatalog) -> SlideKey:
    return SlideKey(table, column, slides.name_index.match(column.text.values))


def _collect_candidates(
    tables: list[Table], slides: SlideCatalog, role_options: RoleOptions
) -> _Candidates:
    @cache  # Keys compare by identity, so each column must have exactly one.
    def get_key(table: Table, column: Column) -> SlideKey:
        return _make_key(table, column, slides)

    def find_keys(names: Sequence[str]) -> list[SlideKey]:
        return [
            get_key(table, column)
            for table in tables
            for name in names
            for column in table.find_columns(name)
        ]

    slide_names = role_options.get_columns("slide")
    requested = find_keys(slide_names)
    is_optional = role_options.is_prediction or "slide" in role_options.optional_roles
    if slide_names and not requested and not is_optional:
        raise make_missing_column_error(tables, slide_names[0], "slide")
    bag_names = role_options.get_columns("bag")
    bags = find_keys(bag_names) if len(bag_names) == 1 else []
    # A `bag` column that lists each slide once is the key, and joins no slides.
    if not requested:
        requested = [key for key in bags if key.is_unique and not is_patient_column_name(key.name)]

    target_names = [name for role in _NON_KEY_ROLES for name in role_options.get_columns(role)]
    targets = find_keys([*target_names, "label"])
    others = []
    for table in tables:
        has_numeric_names = slides.name_index.has_numeric_names
        columns = table.columns if has_numeric_names else table.non_numeric_columns
        keys = (get_key(table, column) for column in columns)
        others += [key for key in keys if key not in targets]
    named_columns = {column for table in tables for column in table.named_columns}
    matching = [key for key in others if key.column in named_columns and key.match_count]
    return _Candidates(requested, bags, targets, others, matching)


def _select_key_for_error(keys: list[SlideKey], bags: list[SlideKey]) -> SlideKey:
    """No column matches a slide; return the most plausible one, for the error message."""
    named_columns = {
        column for table in {key.table for key in keys} for column in table.named_columns
    }
    plausible = [key for key in keys if key.matches.ambiguous or key.column in named_columns]
    return max(
        [*bags, *plausible, *keys],
        key=lambda key: (len(key.matches.ambiguous), len(key.column.text.values)),
    )


def _check_unambiguous(
    key: SlideKey, tied_keys: list[SlideKey], target_tables: set[Table], item_type: str
) -> None:
    """Raise `InputError` if an equally good column or table would give other labels."""
    matched_slides = f"{key.match_count:,} of the {item_type}s"
    for other in tied_keys:
        if not np.array_equal(other.slide_indices, key.slide_indices):
            raise InputError(
                f"{key.table.title}: the columns {quote_value(key.name)} and "
                f"{quote_value(other.name)} each match {matched_slides}, in a different order; "
                "select one with ",
                make_column_option("slide"),
            )
    if len(target_tables) > 1:
        titles = " and ".join(sorted(table.title for table in target_tables))
        raise InputError(
            f"{titles} each have labels for {matched_slides}; pass only one, or select a sheet "
            "with ",
            Option("sheet", placeholder="NAME"),
        )


def _resolve_disjoint_keys(key: SlideKey, candidates: _Candidates) -> SlideKey | None:
    """If columns such as train and test list different slides, return the one with the labels.

    Return None if the table has no such columns.
    """
    targets = [target for target in candidates.targets if target.table is key.table]
    matched_indices = set(key.matches.index_by_id.values())
    disjoint_keys = [key] + [
        other
        for other in candidates.matching
        if other.table is key.table
        and other.is_unique
        and 2 * other.match_count > other.nonempty_count
        and matched_indices.isdisjoint(other.matches.index_by_id.values())
    ]
    if len(disjoint_keys) == 1 or not targets:
        return None

    # A target belongs to the column with which it has a distinctive token in common.
    common_tokens = set.intersection(*map(_tokenize_name, disjoint_keys))
    distinctive_tokens = set.union(*map(_tokenize_name, targets)) - common_tokens
    labeled_keys = [other for other in disjoint_keys if _tokenize_name(other) & distinctive_tokens]
    is_requested = bool(candidates.requested)
    if labeled_keys == [key] or (is_requested and not labeled_keys):
        return key
    if len(labeled_keys) == 1 and not is_requested:
        return labeled_keys[0]

    slide_option = make_column_option("slide")
    if len(labeled_keys) == 1:
        slide_option = Option("slide", labeled_keys[0].name)
    names = format_quoted_list(other.name for other in disjoint_keys)
    raise InputError(
        f"{key.table.title}: columns {names} list different slides; specify which of them "
        f"{quote_value(targets[0].name)} belongs to with ",
        slide_option,
        ", or pass the labels of the other with ",
        make_column_option("label"),
    )


def _tokenize_name(key: SlideKey) -> set[str]:
    return set(re.findall("[a-z]+|[0-9]+", key.name.lower()))


def _find_prefix_match(
    keys: list[SlideKey], candidates: _Candidates, slides: SlideCatalog
) -> _PrefixMatch | None:
    """Find a column of patient or sample ids that are prefixes of the slide names."""
    prefix_matches = []
    for key in keys:
        probed_ids = key.column.text.values[:_BARCODE_PROBE_COUNT]
        has_barcodes = any(map(extract_patient_barcode, probed_ids))
        is_patient_key = is_patient_column_name(key.name)
        if slides.name_index.are_files:
            name = normalize_column_name(key.name)
            has_id_name = key in candidates.bags or bool(_ID_COLUMN_NAME.search(name))
            may_be_prefix = is_patient_key or (has_id_name and not key.match_count)
        else:
            # The column that both tables have contains the same ids in both.
            may_be_prefix = is_patient_key and key not in candidates.requested
        if has_barcodes or may_be_prefix:
            prefix_matches.append(_match_by_prefix(key, slides))
    max_slide_count = max((match.slide_count for match in prefix_matches), default=0)
    if not max_slide_count:
        return None

    # A sample id is more specific than its patient id, which matches the other samples too.
    def compute_specificity(match: _PrefixMatch) -> tuple[float, int]:
        mean_id_length = float(np.mean(list(map(len, match.indices_by_id))))
        return mean_id_length, match.slide_count

    eligible_matches = [
        match for match in prefix_matches if 2 * match.slide_count > max_slide_count
    ]
    best_match = max(eligible_matches, key=compute_specificity)
    # If nearly all ids match a slide exactly, the remaining ids have no slide.
    exact_count = best_match.key.match_count
    if exact_count and (len(keys) > 1 or 4 * len(best_match.indices_by_id) < exact_count):
        return None
    return best_match


def _match_by_prefix(key: SlideKey, slides: SlideCatalog) -> _PrefixMatch:
    """Ids and slides that already have an exact match are not matched by prefix."""
    exact_matches = key.matches.index_by_id
    matched_indices = set(exact_matches.values())
    indices_by_id = {
        item_id: [index for index in indices if index not in matched_indices]
        for item_id, indices in slides.name_index.match_prefixes(key.column.text.values).items()
        if item_id not in exact_matches
    }
    return _PrefixMatch(key, indices_by_id, sum(map(len, indices_by_id.values())))


def _expand_to_slides(prefix_match: _PrefixMatch, slides: SlideCatalog) -> SlideKey:
    """Repeat each row once per slide, and return a new key column with the slide names."""
    key = prefix_match.key
    names = slides.display_names
    indices_by_id = {item_id: [index] for item_id, index in key.matches.index_by_id.items()}
    indices_by_id |= _drop_normal_tissue(prefix_match.indices_by_id, names)

    row_indices = []
    cells = []
    index_by_name = {}
    for row, item_id in enumerate(key.column.text.texts.tolist()):
        slide_indices = indices_by_id.get(item_id, [])
        index_by_name.update({names[index]: index for index in slide_indices})
        row_cells = [names[index] for index in slide_indices] or [item_id]
        cells += row_cells
        row_indices += [row] * len(row_cells)
    table = key.table.take(np.array(row_indices))
    column = Column(
        f"name of the {slides.item_type}",
        len(table.columns),
        table.rows,
        np.array(cells, object),
        NumberFormat(user_mark=key.column.number_format.user_mark),
    )
    table = replace(table, columns=[*table.columns, column])
    return SlideKey(table, column, Matches(index_by_name, {}, []))


def _drop_normal_tissue(
    indices_by_id: dict[str, list[int]], slide_names: Sequence[str]
) -> dict[str, list[int]]:
    """A TCGA patient's row describes the tumor, unless all slides are of normal tissue."""
    tumor_indices_by_id = {}
    for item_id, indices in indices_by_id.items():
        if extract_patient_barcode(item_id) == item_id.upper():
            indices = [index for index in indices if not is_normal_tissue(slide_names[index])]
        tumor_indices_by_id[item_id] = indices
    return tumor_indices_by_id if any(tumor_indices_by_id.values()) else indices_by_id
