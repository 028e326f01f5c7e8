"""Read a directory with one file per slide, and join it to its clinical tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from milcore.data.barcodes import extract_patient_barcode
from milcore.io.cohorts.clinical import read_clinical_tables
from milcore.io.cohorts.directory_scan import (
    DirectoryContents,
    describe_single_file,
    get_stem,
    scan_directory,
)
from milcore.io.cohorts.linking import check_single_slide_bags, get_slide_indices, link_tables
from milcore.io.cohorts.slide_files import INSTANCE_ROLES, SlideLoader
from milcore.io.column_roles import PER_EXAMPLE_ROLES, STUDY_ROLES
from milcore.io.dataset import Dataset
from milcore.io.formats.anndata import check_layer_option
from milcore.io.formats.excel import check_sheet_option
from milcore.io.formats.reader import Reader
from milcore.io.joining.assembly import assemble_dataset
from milcore.io.joining.missing import exclude_rows
from milcore.io.log import ReadLog
from milcore.io.options import (
    LABELS_FILE_OPTION,
    SKIP_MISSING_HINT,
    JoinOptions,
    ParseOptions,
    RoleOptions,
    collect_reusable_options,
)
from milcore.io.parsing.table import Table
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.roles.assignment import is_patient_column_name
from milcore.io.roles.grouping import RowGrouping, combine_id_columns
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list, quote_value
from milcore.linalg import offsets_of
from milcore.utils import InputError, Option

# The key in `Dataset.left_out` for tables that lie among array files and are not examples.
NON_BAG_TABLES_REASON = "tables among arrays"
_CLINICAL_ROLES = ("bag", "slide", "ignore", *PER_EXAMPLE_ROLES)


def read_directory(
    path: Path,
    readers: Sequence[Reader],
    file_reader: Reader | None,
    parse_options: ParseOptions,
    role_options: RoleOptions,
    join_options: JoinOptions,
    log: ReadLog,
) -> Dataset:
    """Read the bags in the directory `path`; with `file_reader`, the one bag in the file `path`."""
    if file_reader is None:
        excluded_paths = (*join_options.table_paths, *join_options.split_paths)
        contents = scan_directory(path, readers, excluded_paths)
    else:
        contents = describe_single_file(path, file_reader)
    check_layer_option(parse_options, path, contents.bag_files.values())
    has_only_arrays = all(reader.one_bag for reader in contents.bag_files.values())
    supported_roles = _CLINICAL_ROLES if has_only_arrays else _CLINICAL_ROLES + INSTANCE_ROLES
    role_options.check_supported_roles(path, "it has one file per bag", supported_roles)

    # The labels are validated before any large file is read.
    table_paths = join_options.table_paths or _select_label_table(contents, role_options)
    check_sheet_option(parse_options, table_paths)
    if table_paths:
        known_ids = contents.slides.name_index
        tables = read_clinical_tables(table_paths, known_ids, parse_options, role_options, log)
        linked = link_tables(tables, contents.slides, role_options, log)
    else:
        linked = _link_by_file_names(contents, role_options, join_options.each_slide, log)

    clinical_ignored = linked.prediction_options.get("ignore", ())
    unknown_names = set(role_options.get_columns("ignore")) - set(clinical_ignored)
    if unknown_names and has_only_arrays and not role_options.is_prediction:
        raise InputError(
            f"no table has the column {quote_value(min(unknown_names))}, for ", Option("ignore")
        )
    loader = SlideLoader(parse_options, role_options, clinical_ignored, log)
    bags = _load_bags(linked, contents, loader, role_options, join_options, log)
    if table_paths and all(slide.X.shape[0] == 1 for slide in loader.instances.values()):
        _check_tile_files(linked, contents, tables)
    reusable_options = collect_reusable_options(parse_options, role_options, join_options)
    bags = replace(bags, options={**bags.options, **reusable_options})
    return _expand_slides(bags, contents, loader, join_options)


def _select_label_table(contents: DirectoryContents, role_options: RoleOptions) -> list[Path]:
    """Return labels.*, the table named like the directory (as in dsmil), or the only table."""
    # In prediction the directory may contain earlier results, so tables are read only on request.
    if role_options.is_prediction:
        return []
    root = contents.slides.path
    paths = contents.table_paths
    for stem in ("labels", root.resolve().name.lower()):
        paths = [path for path in paths if get_stem(path).lower() == stem] or paths
    is_required = not {"bag", "slide", *PER_EXAMPLE_ROLES}.isdisjoint(role_options.columns)
    if len(paths) > 1 or (is_required and not paths):
        names = f" ({format_quoted_list(path.name for path in paths)})" if paths else ""
        raise InputError(
            f"{root} contains {len(paths)} tables{names}; specify the label table with ",
            LABELS_FILE_OPTION,
        )
    return paths


def _link_by_file_names(
    contents: DirectoryContents, role_options: RoleOptions, each_slide: bool, log: ReadLog
) -> InstanceTable:
    """Return a table as `link_tables` does, for a directory without clinical tables."""
    slides = contents.slides
    for role in STUDY_ROLES:
        if role in role_options.columns:
            raise InputError(
                Option(role), " refers to a column, so pass its table with ", LABELS_FILE_OPTION
            )
    readers = list(contents.bag_files.values())
    table_indices = [
        index for index in sorted(slides.optional_indices) if not readers[index].one_bag
    ]
    table_names = [slides.display_names[index] for index in table_indices]
    log.record_exclusion(NON_BAG_TABLES_REASON, table_names)
    slide_indices = np.setdiff1d(np.arange(len(slides.ids)), table_indices)
    ids = [slides.ids[index] for index in slide_indices]

    slide_names = role_options.get_columns("slide")
    bag_names = role_options.get_columns("bag")
    if slide_names and bag_names:
        barcodes = list(map(extract_patient_barcode, ids))
        if len(bag_names) == 1 and is_patient_column_name(bag_names[0]) and all(barcodes):
            ids = barcodes
        elif bag_names != slide_names:
            check_single_slide_bags(slides.path, role_options, each_slide or len(ids) == 1, log)
    rows = RowLocations(slides.path, np.zeros(len(slide_indices), int))
    bag_column = TextColumn.from_cells("bag", rows, ids)
    return InstanceTable(rows, slide_indices[:, None], {"bag": [bag_column]})


def _load_bags(
    linked: InstanceTable,
    contents: DirectoryContents,
    loader: SlideLoader,
    role_options: RoleOptions,
    join_options: JoinOptions,
    log: ReadLog,
) -> Dataset:
    """Group the `linked` rows into bags of slide indices, and load their files into `loader`."""
    paths = list(contents.bag_files)
    linked = _add_slide_column(linked, contents.slides.display_names)
    bags = assemble_dataset(linked, role_options, join_options.targets, log)
    used_indices = list(dict.fromkeys(np.asarray(bags.X)[:, 0]))
    loader.load_files({paths[index]: contents.bag_files[paths[index]] for index in used_indices})

    empty_indices = [index for index in used_indices if paths[index] not in loader.instances]
    if empty_indices:
        linked = _exclude_empty_files(
            linked, contents, empty_indices, len(used_indices), role_options, log
        )
        bags = assemble_dataset(linked, role_options, join_options.targets, log)
    return bags


def _check_tile_files(
    linked: InstanceTable, contents: DirectoryContents, tables: Sequence[Table]
) -> None:
    """Raise `InputError` if a table row labels a directory of one-vector files as separate bags."""
    paths = list(contents.bag_files)
    bag_column = linked.columns["bag"][0]
    bags_by_directory = defaultdict(set)
    for row_number, slide_index, bag_code in zip(
        linked.rows.numbers, get_slide_indices(linked), bag_column.codes, strict=True
    ):
        directory = paths[slide_index].parent
        if row_number > 0 and directory != contents.slides.path:
            bags_by_directory[row_number, directory].add(bag_code)
    for (_, directory), bag_codes in bags_by_directory.items():
        if len(bag_codes) == 1:
            continue
        columns = [column for table in tables for column in table.named_columns]
        id_names = [column.name for column in columns if directory.name in column.text.values]
        if id_names:
            raise InputError(
                f"{directory} has one row in {linked.rows.path}, but {len(bag_codes):,} files of "
                "one vector each, which would be separate bags. To join them into one bag, pass ",
                Option("bag", id_names[0]),
            )


def _expand_slides(
    bags: Dataset, contents: DirectoryContents, loader: SlideLoader, join_options: JoinOptions
) -> Dataset:
    """Replace each slide index in `bags` by the instances of that slide's file."""
    assert bags.offsets is not None
    paths = list(contents.bag_files)
    # A slide may have several rows in the tables, and is loaded once.
    row_groups = np.split(np.asarray(bags.X)[:, 0], bags.offsets[1:-1])
    slides_by_bag = [list(dict.fromkeys(rows)) for rows in row_groups]
    slide_order = [index for indices in slides_by_bag for index in indices]
    file_offsets = offsets_of(list(map(len, slides_by_bag)))
    ordered_paths = [paths[index] for index in slide_order]
    dataset = loader.build_dataset(bags, ordered_paths, file_offsets, join_options)
    return replace(dataset, slides=tuple(contents.slides.ids[index] for index in slide_order))


def _add_slide_column(linked: InstanceTable, file_names: Sequence[str]) -> InstanceTable:
    """Add each row's file name in the role "slide", and check that no file is in two bags."""
    row_names = np.array(file_names, object)[get_slide_indices(linked)]
    files = TextColumn.from_cells("file", linked.rows, row_names)
    bag_columns = linked.columns["bag"]
    if not any("" in column.values for column in bag_columns):
        ids = combine_id_columns(bag_columns)
        grouping = RowGrouping.from_ids(files, "file")
        grouping.reduce_consistent(ids, ids.codes, "a slide must belong to one bag")
    return linked.with_columns(slide=[files])


def _exclude_empty_files(
    linked: InstanceTable,
    contents: DirectoryContents,
    empty_indices: list[int],
    file_count: int,
    role_options: RoleOptions,
    log: ReadLog,
) -> InstanceTable:
    drop_mask = np.isin(get_slide_indices(linked), empty_indices)
    # Prediction may skip entire patients, but must not use a subset of a patient's slides.
    bag_codes = linked.columns["bag"][0].codes
    has_partial_bag = np.isin(bag_codes[drop_mask], bag_codes[~drop_mask]).any()
    may_exclude = role_options.skip_missing or (role_options.is_prediction and not has_partial_bag)
    are_all_empty = len(empty_indices) == file_count
    if are_all_empty or not may_exclude:
        first_path = list(contents.bag_files)[empty_indices[0]]
        hint = ("there are no other files",) if are_all_empty else SKIP_MISSING_HINT
        raise InputError(
            f"{first_path} is empty ({len(empty_indices):,} of {file_count:,} files are), "
            "and a bag needs at least one instance; ",
            *hint,
        )
    names = [contents.slides.display_names[index] for index in empty_indices]
    return exclude_rows(linked, drop_mask, "empty files", names, role_options, log)
