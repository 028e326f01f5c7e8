"""Read clinical tables from text files, Parquet files and the sheets of workbooks."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from milcore.io.formats.excel import ExcelReader, read_sheets
from milcore.io.formats.parquet import ParquetReader, convert_arrow_table, read_arrow_table
from milcore.io.log import ReadLog
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.delimited import parse_delimited
from milcore.io.parsing.dialect import detect_text_layout
from milcore.io.parsing.layout import TextRows, detect_layout
from milcore.io.parsing.table import Header, Table
from milcore.io.parsing.text_column import RowLocations
from milcore.io.parsing.values import is_decimal, parse_value
from milcore.io.roles.assignment import has_patient_ids
from milcore.io.text import format_quoted_list, load_text, normalize_column_name, quote_value
from milcore.utils import InputError, Option

_PRIMARY_FLAG = "diagnosis_is_primary_disease"
# Maps each spelling of a split's subsets to its standard name.
SUBSET_NAMES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "valid": "val",
    "validation": "val",
}


def read_clinical_tables(
    paths: Sequence[Path],
    known_ids: Container[str],
    parse_options: ParseOptions,
    role_options: RoleOptions,
    log: ReadLog,
) -> list[Table]:
    """Read the tables in `paths`. `known_ids` distinguishes a first data row from a header.

    Tables with the same columns and disjoint ids, such as those of two hospitals, are concatenated.
    """
    # A model's features are not among the columns of a clinical table.
    role_options = replace(role_options, features=None)
    tables: list[Table] = []
    for path in paths:
        for table in _read_file(path, known_ids, parse_options, role_options, log.with_path(path)):
            table = _select_primary_diagnoses(table, log.with_path(path))
            for index, previous in enumerate(tables):
                if _can_concatenate(previous, table):
                    tables[index] = _concatenate_tables(previous, table)
                    break
            else:
                tables.append(table)
    return tables


def describe_tables(tables: list[Table]) -> list[object]:
    """Return message parts that list the columns of each table."""
    message: list[object] = []
    for table in tables:
        message += [f"; in {table.title}, ", *table.header.describe_columns()]
    return message


def make_missing_column_error(tables: list[Table], name: str, role: str) -> InputError:
    titles = " or ".join(table.title for table in tables)
    return InputError(
        f"{titles} has no column {quote_value(name)}, for ", Option(role), *describe_tables(tables)
    )


def melt_split_columns(table: Table) -> Table:
    """Reshape columns such as train, train_label, test and test_label to slide, label and split.

    Any other table is returned unchanged.
    """
    columns = {normalize_column_name(column.name): column for column in table.columns}
    subsets = [name for name in columns if name in SUBSET_NAMES]
    has_label_pairs = all(f"{subset}label" in columns for subset in subsets)
    if len(subsets) < 2 or "label" in columns or not has_label_pairs:
        return table
    row_indices = []
    records = []
    for subset in subsets:
        slides = columns[subset]
        labels = columns[f"{subset}label"]
        for row in np.flatnonzero(slides.text.nonempty_codes >= 0):
            row_indices.append(row)
            records.append((slides.data[row], labels.data[row], SUBSET_NAMES[subset]))
    long_table = Table.from_arrays(
        Header(table.rows.path, ["slide", "label", "split"]),
        table.rows.take(np.array(row_indices, int)),
        np.array(records, object).T,
        table.columns[0].number_format,
    )
    return replace(long_table, title=table.title)


def _read_file(
    path: Path,
    known_ids: Container[str],
    parse_options: ParseOptions,
    role_options: RoleOptions,
    log: ReadLog,
) -> list[Table]:
    if path.suffix.lower() in ParquetReader.suffixes:
        arrow_table = read_arrow_table(path)
        field_types = arrow_table.schema.types
        flat_indices = [index for index, dtype in enumerate(field_types) if not dtype.num_fields]
        flat_table = arrow_table.select(flat_indices)
        return [convert_arrow_table(path, flat_table, parse_options, role_options)]

    is_header = partial(_is_header, path=path, known_ids=known_ids, log=log)
    if path.suffix.lower() not in ExcelReader.suffixes:
        text = load_text(path, parse_options.encoding)
        layout = detect_text_layout(
            path, text, parse_options, role_options, log, is_header, known_ids
        )
        names = layout.header.names
        # The placeholder role keeps all columns up to the last named one as text.
        roles = {"clinical": [index for index in range(len(names)) if any(names[index:])]}
        return [parse_delimited(text, layout, roles, parse_options, role_options, log)]

    tables = []
    errors = []
    for sheet in read_sheets(path, parse_options.sheets):
        try:
            layout = detect_layout(
                path, sheet.sample_records, parse_options, role_options, log, is_header, known_ids
            )
            table = sheet.to_table(layout, {}, parse_options.decimal, log)
        except InputError as error:  # A sheet may contain free text instead of a table.
            errors.append(error)
        else:
            tables.append(replace(table, title=f"{path} (sheet {quote_value(sheet.title)})"))
    if not tables:
        raise errors[0]
    return tables


def _select_primary_diagnoses(table: Table, log: ReadLog) -> Table:
    """Drop the rows of a GDC table that describe another tumor than that of the study."""
    flag_column = table.find_column(f"diagnoses.{_PRIMARY_FLAG}") or table.find_column(
        _PRIMARY_FLAG
    )
    if flag_column is None:
        return table
    flags = np.array([parse_value(text, booleans=True) for text in flag_column.text.texts], object)
    is_selected = flags != 0
    # A row without a flag is used only if no row of its patient is marked as primary.
    for column in filter(has_patient_ids, table.named_columns):
        codes = column.text.clear_missing().nonempty_codes
        has_primary_row = np.isin(codes, codes[flags == 1]) & (codes >= 0)
        is_selected &= (flags == 1) | ~has_primary_row
    if is_selected.all():
        return table
    if not is_selected.any():
        raise InputError(f"{flag_column.text.description} marks no diagnosis as primary")
    log.warn_assumption(
        f"{np.sum(~is_selected):,} rows are not used, as {quote_value(flag_column.name)} does not "
        "mark them as the primary diagnosis"
    )
    return table.take(np.flatnonzero(is_selected))


def _is_header(
    row: list[str], rows_below: TextRows, *, path: Path, known_ids: Container[str], log: ReadLog
) -> bool:
    if "label" in map(normalize_column_name, row):
        return True
    # pandas numbers the columns that have no name, and dsmil's ids are in such a column.
    number_indices = [index for index, cell in enumerate(row) if is_decimal(cell)]
    has_default_names = row[0] == "0" and all(row[index] == str(index) for index in number_indices)
    if has_default_names and not all(is_decimal(other[0]) for other in rows_below):
        return "0" not in known_ids
    if number_indices or any(cell in known_ids for cell in row):
        return False
    recurs_in_column = any(
        cell and [cell] == other[index : index + 1]
        for index, cell in enumerate(row)
        for other in rows_below[1:]
    )
    if recurs_in_column and path.suffix.lower() not in ExcelReader.suffixes:
        log.warn_assumption(
            f"{format_quoted_list(row)} is read as the header; if it is data, pass ",
            Option("header", False),
        )
    return True


def _can_concatenate(first: Table, second: Table) -> bool:
    """Return True if the tables have the same columns and decimal mark, and disjoint ids."""

    def get_schema(table: Table) -> list[tuple[str, bool]]:
        return [
            (normalize_column_name(column.name), column.number_format.default_mark == ",")
            for column in table.columns
        ]

    if get_schema(first) != get_schema(second) or not first.named_columns:
        return False
    first_ids = first.named_columns[0].text.values
    return set(first_ids).isdisjoint(second.named_columns[0].text.values)


def _concatenate_tables(first: Table, second: Table) -> Table:
    path = Path(f"{first.rows.path} or {second.rows.path}")
    rows = RowLocations(path, np.append(first.rows.numbers, second.rows.numbers), first.rows.unit)
    columns = []
    for upper, lower in zip(first.columns, second.columns, strict=True):
        # The decimal mark is unknown ("") if it is unknown in either table.
        default_mark = upper.number_format.default_mark and lower.number_format.default_mark
        column = replace(
            upper,
            rows=rows,
            data=np.append(upper.data.astype(object), lower.data),
            number_format=replace(upper.number_format, default_mark=default_mark),
            deferred_error=upper.deferred_error or lower.deferred_error,
        )
        columns.append(column)
    return Table(f"{first.title} and {second.title}", rows, columns, first.has_names)
