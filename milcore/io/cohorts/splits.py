"""Predefined splits: each example's subset or fold, from files like CLAM's and Patho-Bench's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from milcore.io.array_types import ObjectArray
from milcore.io.cohorts.clinical import SUBSET_NAMES, read_clinical_tables
from milcore.io.cohorts.matching import NameIndex
from milcore.io.dataset import Dataset
from milcore.io.log import ReadLog
from milcore.io.options import SKIP_MISSING_HINT, ParseOptions, RoleOptions, to_list
from milcore.io.parsing.layout import is_range_index
from milcore.io.parsing.table import Table
from milcore.io.parsing.text_column import TextColumn
from milcore.io.parsing.values import is_missing, parse_value
from milcore.io.text import (
    format_quoted_list,
    normalize_column_name,
    quote_value,
    strip_compression_suffix,
)
from milcore.read_options import File
from milcore.utils import InputError, translate_read_errors


class _SplitRow(NamedTuple):
    """An id in a split file, and the indices of its examples; a patient may have several."""

    id: str
    examples: list[int]


_Assignments: TypeAlias = list[tuple[_SplitRow, str]]  # (row, subset or fold name)

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_FOLD_COLUMN_NAME = re.compile(
    r"(k|cv)?[-.]?(fold|split|set|part|partition|subset)s?[-.]?(id|[0-9]*)"
)


def read_splits(
    paths: File | Iterable[File], data: Dataset, *, skip_missing: bool = False
) -> list[ObjectArray]:
    """Read predefined splits of the examples in `data`.

    `paths` are files, or directories of files. A file lists bags, slides or patients, in one of
    these layouts:

    - one column of ids per subset (CLAM);
    - ids, and one boolean column per subset;
    - ids, and columns of subset names, such as fold_0 (Patho-Bench), or one column of folds;
    - the ids of the one subset that the file is named after, such as train.csv.

    Returns:
        One array of shape (n_examples,) per split, with "train", "val", "test" or a fold name, and
        None for an example that is not listed.

    Raises:
        InputError: If an id matches no example, unless `skip_missing` is True.
    """
    return read_split_files(paths, data, skip_missing, ReadLog(data.files[0]))


def read_split_files(
    paths: File | Iterable[File], data: Dataset, skip_missing: bool, log: ReadLog
) -> list[ObjectArray]:
    """Like `read_splits`, and record the skipped ids in `log`."""
    files = [file for path in to_list(paths) for file in _list_split_files(Path(path))]
    if not files:
        return []
    example_index = _ExampleIndex(data)
    assignments_by_title: dict[str, _Assignments] = defaultdict(list)
    for path in files:
        with translate_read_errors(path):
            tables = read_clinical_tables(
                [path], example_index, ParseOptions(), RoleOptions(), ReadLog(path)
            )
            for table in tables:
                for title, assignments in _parse_splits(table, example_index, len(files) > 1):
                    assignments_by_title[title] += assignments
    if not assignments_by_title:
        raise InputError(f"none of {format_quoted_list(map(str, files))} defines a split")
    splits = []
    for title, assignments in assignments_by_title.items():
        splits.append(_make_split_array(title, assignments, data))
        unmatched_ids = dict.fromkeys(row.id for row, _ in assignments if not row.examples)
        if unmatched_ids and not skip_missing:
            raise InputError(
                f"{title} lists ids that match no example ({len(unmatched_ids):,}): "
                f"{format_quoted_list(unmatched_ids)}; correct the ids, or ",
                *SKIP_MISSING_HINT,
            )
        log.record_exclusion("split ids without an example", unmatched_ids)
    # The full table may repeat the split that train.csv and test.csv define.
    return list({tuple(split): split for split in splits}.values())


def normalize_subset_names(names: ObjectArray) -> ObjectArray:
    """Map "Training" to "train", "validation" to "val", and so on. Other values are unchanged."""
    normalized = [name and SUBSET_NAMES.get(name.lower(), name) for name in names.tolist()]
    return np.array(normalized, object)


def _list_split_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("[!.]*")
        if strip_compression_suffix(file).suffix.lower() in _TABLE_SUFFIXES
    ]
    # CLAM repeats each split as a boolean table, and writes its class counts to a third file.
    duplicates = {file.with_stem(f"{file.stem}_bool") for file in files}
    files = [
        file for file in files if file not in duplicates and not file.stem.endswith("_descriptor")
    ]
    if not files:
        raise InputError(f"{path} contains no split tables")
    return sorted(files, key=_pad_numbers)


def _pad_numbers(path: Path) -> str:
    """Return a sort key that orders splits_2 before splits_10."""
    return re.sub("[0-9]+", lambda match: match[0].zfill(9), str(path))


class _ExampleIndex:
    """Looks up examples by their ids, their slides or their patients."""

    def __init__(self, data: Dataset) -> None:
        self._lookups: list[tuple[NameIndex, list[list[int]]]] = []
        self.example_count = len(data)
        example_indices = np.arange(len(data))
        self._add_lookup(data.names, example_indices)
        if data.slide_index is not None and data.slides is not None and data.offsets is not None:
            row_examples = example_indices.repeat(np.diff(data.offsets))
            pair_codes = np.unique(data.slide_index * np.int64(len(data)) + row_examples)
            slide_indices, slide_examples = np.divmod(pair_codes, len(data))
            slide_names = np.array(data.slides, object)[slide_indices]
            self._add_lookup(slide_names, slide_examples, are_files=data.format == "folder")
        if data.patients is not None:
            self._add_lookup(data.patients, example_indices)
        names = (name for name_index, _ in self._lookups for name in name_index.names)
        self.ids_like_missing_values = list(filter(is_missing, names))  # Such as NA.

    def __contains__(self, item_id: object) -> bool:
        return any(item_id in name_index for name_index, _ in self._lookups)

    def find_examples(self, column: TextColumn) -> list[_SplitRow]:
        """Return each row's examples, using the type of id that matches the most examples."""
        candidates = []
        for name_index, examples_by_name in self._lookups:
            index_by_id = name_index.match(column.values).index_by_id
            examples_by_id = {text: examples_by_name[index] for text, index in index_by_id.items()}
            candidates.append(
                [_SplitRow(text, examples_by_id.get(text, [])) for text in column.texts]
            )
        return max(candidates, key=_count_distinct_examples)

    def _add_lookup(
        self,
        names: Iterable[object],
        example_indices: Iterable[np.integer],
        *,
        are_files: bool = False,
    ) -> None:
        examples_by_name: dict[str, list[int]] = defaultdict(list)
        for name, example in zip(names, example_indices, strict=True):
            examples_by_name[str(name)].append(int(example))
        name_index = NameIndex(list(examples_by_name), are_files=are_files)
        self._lookups.append((name_index, list(examples_by_name.values())))


def _count_distinct_examples(rows: list[_SplitRow]) -> int:
    return len({example for row in rows for example in row.examples})


def _assign_rows(rows: list[_SplitRow], subsets: Iterable[str]) -> _Assignments:
    """Pair each row with its subset, skipping rows whose id or subset is empty."""
    return [(row, subset) for row, subset in zip(rows, subsets, strict=True) if row.id and subset]


def _parse_splits(
    table: Table, example_index: _ExampleIndex, allow_full_table: bool
) -> Iterator[tuple[str, _Assignments]]:
    """Yield each split in `table`, with a title that is equal for all files of one split.

    With `allow_full_table`, a table that lists all examples may define no split.
    """
    row_count = len(table.rows)
    # A column of row numbers, as pandas saves them, contains no ids.
    columns = [
        column.text.clear_missing(valid_values=example_index.ids_like_missing_values)
        for column in table.columns
        if column in table.named_columns or not is_range_index(list(column.text.texts))
    ]
    subset_by_column = {
        column: SUBSET_NAMES[normalize_column_name(column.name)]
        for column in columns
        if normalize_column_name(column.name) in SUBSET_NAMES
    }
    assignments = []
    if not all(map(_is_boolean_column, subset_by_column)):
        for column, subset in subset_by_column.items():
            assignments += _assign_rows(example_index.find_examples(column), [subset] * row_count)
        yield table.title, assignments
        return

    split_columns = _find_split_columns(columns)
    id_columns = [column for column in columns if column not in (*split_columns, *subset_by_column)]
    # Of two columns that match as many examples, slide ids are more specific than patient ids.
    rows: list[_SplitRow] = max(
        map(example_index.find_examples, id_columns),
        key=lambda rows: (_count_distinct_examples(rows), -sum(len(row.examples) for row in rows)),
        default=[_SplitRow("", [])] * row_count,
    )
    stem = strip_compression_suffix(table.rows.path).stem.lower()
    subsets_in_stem = [token for token in re.findall("[a-z]+", stem) if token in SUBSET_NAMES]
    if subset_by_column:
        for column, subset in subset_by_column.items():
            subsets = [subset if parse_value(text, booleans=True) else "" for text in column.texts]
            assignments += _assign_rows(rows, subsets)
        yield table.title, assignments
    elif len(subsets_in_stem) == 1 and all(len(column.values) <= 1 for column in split_columns):
        title = table.rows.path.with_name(stem.replace(subsets_in_stem[0], "*"))
        yield str(title), _assign_rows(rows, [SUBSET_NAMES[subsets_in_stem[0]]] * row_count)
    elif split_columns:
        for column in split_columns:
            assignments = _assign_rows(rows, normalize_subset_names(column.texts))
            yield f"{table.title}, column {quote_value(column.name)}", assignments
    elif not (allow_full_table and _count_distinct_examples(rows) == example_index.example_count):
        raise InputError(
            f"{table.title} defines no split; it needs the columns train and test, a column with "
            "those values, or a column named fold; ",
            *table.header.describe_columns(),
        )


def _is_boolean_column(column: TextColumn) -> bool:
    return all(parse_value(text, booleans=True) in (0, 1) for text in column.values)


def _find_split_columns(columns: list[TextColumn]) -> list[TextColumn]:
    """Return the columns whose values are subset names, or else those named like "fold"."""
    subset_columns = [
        column
        for column in columns
        if any(column.values) and {text.lower() for text in column.values} <= {"", *SUBSET_NAMES}
    ]
    return subset_columns or [
        column
        for column in columns
        if _FOLD_COLUMN_NAME.fullmatch(normalize_column_name(column.name))
    ]


def _make_split_array(title: str, assignments: _Assignments, data: Dataset) -> ObjectArray:
    ids = data.names
    if not any(row.examples for row, _ in assignments):
        raise InputError(
            f"{title} lists none of the examples, which are {format_quoted_list(ids, 3)}"
        )
    subsets_by_example: dict[int, set[str]] = defaultdict(set)
    for row, subset in assignments:
        for example in row.examples:
            subsets_by_example[example].add(subset)

    split = np.full(len(data), None, object)
    conflicting_ids = []
    for example, subsets in subsets_by_example.items():
        # Some published splits use the same examples for validation and for testing.
        if subsets == {"val", "test"}:
            split[example] = "test"
        elif len(subsets) == 1:
            split[example] = subsets.pop()
        else:
            conflicting_ids.append(ids[example])
    if conflicting_ids:
        raise InputError(
            f"{title} assigns {format_quoted_list(conflicting_ids)} to several subsets; correct "
            "it, or if their slides are in different subsets, do not join them into one bag"
        )
    return split
