"""LIBSVM and its dialects: SVMlight, LETOR and XGBoost."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from milcore.io.formats.reader import Reader, Request, Source
from milcore.io.formats.sidecars import apply_sidecar_files, group_by_query
from milcore.io.limits import MAX_SPARSE_INDEX, check_cell_count, check_column_count
from milcore.io.log import ReadLog
from milcore.io.options import RoleOptions
from milcore.io.parsing.dialect import read_sample_lines
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.roles.feature_matrix import check_finite, select_index_dtype
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import NUMBER_PATTERN, is_number, quote_value
from milcore.linalg import SparseMatrix
from milcore.utils import InputError, Option, TooLargeError

_PAIR_PATTERN = rf"[0-9]++:{NUMBER_PATTERN}"
_ROW = re.compile(
    r"(?:(?P<labels>(?:[^\s:,]++,\s*+)*+[^\s:,]*+)(?:\s++|$))??"
    r"(?:qid:(?P<query>\S++)\s*+)?+"
    rf"(?:cost:(?P<cost>{NUMBER_PATTERN})\s*+)?+"
    rf"(?P<pairs>(?:{_PAIR_PATTERN}(?:\s++|$))*+)",
    re.ASCII,
)
# XGBoost allows a row to start with LABEL:WEIGHT, which looks like INDEX:VALUE.
_WEIGHTED_LABEL = re.compile(
    rf"(?P<label>{NUMBER_PATTERN}):(?P<weight>{NUMBER_PATTERN})(?:\s++|$)"
    r"(?=(?:qid:\S++\s*+)?+(?P<first_index>[0-9]*+))",
    re.ASCII,
)
_XGBOOST_FORMAT = "xgboost"


class _Row(NamedTuple):
    line_number: int
    labels: str
    query: str
    weight: str
    pairs: str


class LibsvmReader(Reader):
    name = "libsvm"
    aliases = ("letor", _XGBOOST_FORMAT)
    suffixes = (".svm", ".libsvm")

    def recognises(self, source: Source) -> bool:
        lines = filter(None, map(_strip_comment, read_sample_lines(source.text)))
        matches = [_ROW.fullmatch(line) or _ROW.fullmatch(_split_weight(line)[0]) for line in lines]
        sparse_row_count = sum(bool(match and match["pairs"]) for match in matches)
        return sparse_row_count > 0 and 2 * sparse_row_count >= matches.count(None)

    def read(self, source: Source, request: Request) -> InstanceTable:
        request.roles.check_supported_roles(
            source.path, "its columns have no names", supported=("bag", "group")
        )
        lines = list(map(_strip_comment, source.text.decode().split("\n")))
        has_weights = request.parse.format == _XGBOOST_FORMAT or _detect_weights(lines, source.log)
        parsed_rows = _parse_rows(source.path, lines, has_weights)
        line_numbers, labels, queries, weights, pairs = zip(*parsed_rows, strict=True)

        rows = RowLocations(source.path, np.array(line_numbers))
        X, is_zero_based = _build_matrix(pairs, rows, request, source.log)
        table = InstanceTable(
            rows, X, {}, prediction_options={"zero_based": is_zero_based}, has_named_columns=False
        )
        if set(weights) != {"1"}:
            weight_column = TextColumn.from_cells("weight", rows, weights)
            table = replace(table, weights=weight_column.to_weights())
        if any(labels):
            label_column = TextColumn.from_cells("label", rows, labels)
            table = table.with_columns(label=_expand_label_lists(label_column, source.text))
        elif request.roles.requires_labels:
            source.log.warn_assumption(
                "no row has a label; if each starts with LABEL:WEIGHT, pass ",
                Option("format", _XGBOOST_FORMAT),
            )
        if any(queries):
            query_column = TextColumn.from_cells("qid", rows, queries)
            table = group_by_query(table, query_column, request.roles)
        table = apply_sidecar_files(table, request.roles, source.log)

        grouping_roles = {"bag", "group"}
        if grouping_roles & set(request.roles.columns) and not grouping_roles & set(table.columns):
            raise InputError(f"{source.path} has no qid: field to group its rows by")
        return _resolve_zero_label(table, request.roles, source.log)


def _strip_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _split_weight(line: str) -> tuple[str, str]:
    """Return the line with a leading LABEL:WEIGHT reduced to LABEL, and the weight or ""."""
    match = _WEIGHTED_LABEL.match(line)
    if match is None:
        return line, ""
    return f"{match['label']} {line[match.end() :]}".strip(), match["weight"]


def _detect_weights(lines: list[str], log: ReadLog) -> bool:
    """Return True if the leading pair of some row cannot be a feature.

    A feature's index is a non-negative integer, follows any qid, and occurs once per row.
    """
    for match in filter(None, map(_WEIGHTED_LABEL.match, lines)):
        if (
            not match["label"].isdigit()
            or match.string.startswith("qid:", match.end())
            or match["label"] == match["first_index"]
        ):
            log.warn_assumption("rows that start with a pair are read as XGBoost's LABEL:WEIGHT")
            return True
    return False


def _parse_rows(path: Path, lines: list[str], has_weights: bool) -> list[_Row]:
    rows: list[_Row] = []
    for line_number, line in enumerate(lines, 1):
        content, weight = _split_weight(line) if has_weights else (line, "")
        match = _ROW.fullmatch(content)
        if match and (match["query"] or match["pairs"] or is_number(content.split(",")[0])):
            labels, query, cost, pairs = match.groups("")
            rows.append(_Row(line_number, labels, query, weight or cost or "1", pairs))
        # Text above the first row is a title, unless it contains a pair.
        elif line and (rows or re.search(r"(?:^|\s)[0-9]++:[^\s:]", line[:200])):
            raise _make_syntax_error(path, line_number, line)
    if not any(row.pairs for row in rows):
        raise InputError(f"{path} has no INDEX:VALUE pairs; is it a LIBSVM file?")
    return rows


def _make_syntax_error(path: Path, line_number: int, line: str) -> InputError:
    tokens = line.split()
    invalid_tokens = (
        token for token in tokens[1:] if not re.fullmatch(rf"{_PAIR_PATTERN}|qid:\S+", token)
    )
    invalid_token = next(invalid_tokens, tokens[0])
    return InputError(
        f"{path}, line {line_number} has {quote_value(invalid_token)}; a row must be "
        "LABEL INDEX:VALUE INDEX:VALUE ..., with finite numbers as values"
    )


def _build_matrix(
    pairs: Sequence[str], rows: RowLocations, request: Request, log: ReadLog
) -> tuple[SparseMatrix, bool]:
    """Return the CSR matrix of each row's INDEX:VALUE `pairs`, and whether indices start at 0."""
    from scipy.sparse import csr_array

    entry_counts = [line.count(":") for line in pairs]
    numbers = np.fromstring(" ".join(pairs).replace(":", " "), sep=" ")
    indices = numbers[::2]
    values = numbers[1::2].copy()

    def format_entry_location(entry: np.integer) -> str:
        return rows.format_location(int(np.searchsorted(np.cumsum(entry_counts), entry, "right")))

    if indices.max() > MAX_SPARSE_INDEX:
        raise TooLargeError(
            f"{format_entry_location(indices.argmax())} has the index {indices.max():,.0f}, past "
            f"the limit of {MAX_SPARSE_INDEX:,}; number the features consecutively"
        )
    has_index_zero = bool(indices.min() == 0)
    if has_index_zero and request.parse.zero_based is False:
        raise InputError(
            f"{format_entry_location(indices.argmin())} has the index 0, but indices start at 1"
        )
    is_zero_based = has_index_zero or bool(request.parse.zero_based)
    if not is_zero_based:
        indices = indices - 1

    model_feature_count = request.roles.feature_count or 0
    index_dtype = select_index_dtype(len(values))
    indptr = np.cumsum([0, *entry_counts]).astype(index_dtype)
    shape = (len(entry_counts), max(int(indices.max()) + 1, model_feature_count))
    X = csr_array((values, indices.astype(index_dtype), indptr.copy()), shape=shape)
    X.sum_duplicates()
    if X.nnz < len(values):
        row = int(np.argmax(X.indptr != indptr)) - 1
        raise InputError(f"{rows.format_location(row)} has one index twice; remove one of the two")
    check_finite(X, rows)
    if 0 < model_feature_count < X.shape[1]:
        surplus_count = np.count_nonzero(indices >= model_feature_count)
        log.warn_assumption(
            f"{surplus_count} values past the model's {model_feature_count} features are ignored"
        )
        X = X[:, :model_feature_count]
    return X, is_zero_based


def _expand_label_lists(labels: TextColumn, data: bytes) -> list[TextColumn]:
    """Return `[labels]`, or if any row lists several labels, one 0/1 column per label."""
    if not any("," in value for value in labels.values):
        return [labels]
    label_sets = [set(map(_normalize_label, value.split(","))) - {""} for value in labels.values]
    names = sorted(set().union(*label_sets), key=lambda name: (len(name), name))
    check_column_count(labels.rows.path, len(names))
    check_cell_count(labels.rows.path, len(names) * len(labels.codes), data)
    columns = []
    for name in names:
        value_flags = np.array([name in label_set for label_set in label_sets], np.int8)
        columns.append(TextColumn(name, labels.rows, value_flags[labels.codes], ["0", "1"]))
    return columns


def _normalize_label(label: str) -> str:
    label = label.strip()
    return f"{float(label):.15g}" if is_number(label) else label


def _resolve_zero_label(
    table: InstanceTable, role_options: RoleOptions, log: ReadLog
) -> InstanceTable:
    """In SVMlight, the label 0 alongside -1 and +1 denotes an unlabeled row."""
    labels = table.columns.get("label", [])
    if len(labels) != 1 or set(map(_normalize_label, labels[0].values)) != {"-1", "0", "1"}:
        return table
    if role_options.unlabelled:
        log.warn_assumption("the label 0 alongside -1 and +1 is read as no label, as in SVMlight")
        cleared = labels[0].map_values(lambda text: "" if float(text) == 0 else text)
        return table.with_columns(label=[cleared])
    if not role_options.is_prediction:
        log.warn_assumption(
            "-1, 0 and +1 are read as three classes; if 0 means no label, as in SVMlight, pass ",
            Option("unlabelled", True),
        )
    return table
