"""MATLAB files: the layout of Andrews et al., and PRTools datasets with `milbag`."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from milcore.io.formats.reader import Reader, Request, Source
from milcore.io.isolation import parse_in_subprocess
from milcore.io.limits import MAX_SPARSE_INDEX, check_expansion
from milcore.io.log import ReadLog
from milcore.io.parsing.text_column import RowLocations, TextColumn
from milcore.io.roles.feature_matrix import check_finite, select_float_dtype
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import is_number, quote_value
from milcore.linalg import Matrix
from milcore.utils import InputError, TooLargeError

_PRESENCE_RULE = "presence"  # One positive instance makes its bag positive.
_COMBINE_RULE_PATH = "user.mil.combinerule"


class _MatlabData(NamedTuple):
    """The features, each instance's bag id and label, and the rule that combines the labels."""

    X: Matrix
    bag_ids: list[str]
    labels: list[str] | None
    combine_rule: str


class MatlabReader(Reader):
    name = "matlab"
    signatures = (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")
    suffixes = (".mat",)

    def read(self, source: Source, request: Request) -> InstanceTable:
        request.roles.check_supported_roles(source.path, "the file defines its bags and labels")
        X, bag_ids, labels, rule = parse_in_subprocess(_load_file, source.path)
        request.roles.check_feature_count(source.path, X.shape[1])
        rows = RowLocations.from_count(source.path, X.shape[0])
        check_finite(X, rows)
        columns = {"bag": [TextColumn.from_cells("bag", rows, bag_ids)]}
        if labels is not None:
            if rule != _PRESENCE_RULE:
                labels = _apply_combine_rule(bag_ids, labels, rule, source.log)
            columns["label"] = [TextColumn.from_cells("label", rows, labels)]
        return InstanceTable(rows, X, columns, has_instance_labels=True, has_named_columns=False)


def _apply_combine_rule(
    bag_ids: list[str], labels: list[str], rule: str, log: ReadLog
) -> list[str]:
    """Return each instance's bag label, by a combining rule of the MIL toolbox for PRTools."""
    counts_by_bag: dict[str, Counter[str]] = defaultdict(Counter)
    for bag_id, label in zip(bag_ids, labels, strict=True):
        counts_by_bag[bag_id][label] += 1
    if all(len(counts) == 1 for counts in counts_by_bag.values()):
        return labels

    other_labels = sorted(set(labels) - {"positive"})
    bags = counts_by_bag.items()
    if rule == "first":
        bag_labels = {bag_id: next(iter(counts)) for bag_id, counts in bags}
    elif (rule == "majority" or is_number(rule)) and len(other_labels) == 1:
        threshold = 0.5 if rule == "majority" else float(rule)
        bag_labels = {}
        for bag_id, counts in bags:
            is_positive = counts["positive"] > threshold * counts.total()
            bag_labels[bag_id] = "positive" if is_positive else other_labels[0]
    elif rule == "majority":
        bag_labels = {bag_id: counts.most_common(1)[0][0] for bag_id, counts in bags}
    else:
        log.warn_assumption(
            f"its combining rule {quote_value(rule)} is not supported, so presence is used"
        )
        return labels
    log.warn_assumption(
        f"bag labels are derived from instance labels by the file's rule {quote_value(rule)}"
    )
    return [bag_labels[bag_id] for bag_id in bag_ids]


def _load_file(path: Path) -> _MatlabData:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    with path.open("rb") as file:
        if matfile_version(file)[0] == 2:
            raise InputError(f"{path} is in MATLAB's 7.3 format; save it again with -v7")
        variables = {
            name: value for name, value in loadmat(file).items() if not name.startswith("__")
        }
    if {"features", "bag_ids"} <= set(variables):
        X = variables["features"]
        bag_ids = _to_strings(path, variables["bag_ids"])
        labels = _to_strings(path, variables["labels"]) if "labels" in variables else None
        rule = _PRESENCE_RULE
    else:
        dataset = _find_prtools_dataset(path, variables)
        X = dataset["data"]
        identifiers = dataset["ident"].flat
        bag_ids = [text for ident in identifiers for text in _to_strings(path, ident["milbag"])]
        labels = _get_prtools_labels(path, dataset)
        rule = _get_combine_rule(path, dataset)

    if labels is not None and len(labels) != len(bag_ids):
        distinct_ids = list(dict.fromkeys(bag_ids))
        if len(labels) != len(distinct_ids):
            raise InputError(f"{path} has {len(labels)} labels for {len(bag_ids)} instances")
        label_by_bag = dict(zip(distinct_ids, labels, strict=True))
        labels = [label_by_bag[bag_id] for bag_id in bag_ids]
    return _MatlabData(_validate_features(path, X, len(bag_ids)), bag_ids, labels, rule)


def _find_prtools_dataset(path: Path, variables: dict[str, Any]) -> Any:
    from scipy.io.matlab import MatlabOpaque

    datasets = [
        value.flat[0]
        for value in variables.values()
        if {"data", "nlab", "ident"} <= _get_field_names(value)
    ]
    if not datasets and any(isinstance(value, MatlabOpaque) for value in variables.values()):
        raise InputError(
            f"{path} contains an object of a MATLAB class, which only MATLAB can open; in MATLAB, "
            "save arrays named features, bag_ids and labels, with -v7"
        )
    if len(datasets) != 1 or "milbag" not in _get_field_names(datasets[0]["ident"]):
        raise InputError(
            f"{path} contains {', '.join(variables) or 'nothing'}; expected the variables "
            "features, bag_ids and labels, or one PRTools dataset with ident.milbag"
        )
    return datasets[0]


def _get_prtools_labels(path: Path, dataset: Any) -> list[str] | None:
    # nlab has one column per label list; the last row of lablist selects the active one.
    class_names = dataset["lablist"]
    class_numbers = dataset["nlab"]
    if not class_numbers.any():
        return None
    active_index = 0
    if class_names.dtype == object and class_names.shape[1] == 4:
        active_index = int(class_names[-1, 1].item()) - 1
        class_names = class_names[active_index, 0]
    classes = ["", *_to_strings(path, class_names)]
    return [classes[int(number)] for number in class_numbers[:, active_index]]


def _get_combine_rule(path: Path, dataset: Any) -> str:
    value = dataset
    for field_name in _COMBINE_RULE_PATH.split("."):
        if field_name not in (value.dtype.names or ()):
            return _PRESENCE_RULE
        value = value[field_name]
        if _get_field_names(value):
            value = value.flat[0]
    return "".join(_to_strings(path, value)).lower() or _PRESENCE_RULE


def _get_field_names(value: object) -> set[str]:
    return set(value.dtype.names or ()) if isinstance(value, np.ndarray) else set()


def _to_strings(path: Path, vector: Any) -> list[str]:
    """Convert a numeric vector (dense or sparse), a character matrix or a cell array."""
    if not isinstance(vector, np.ndarray):
        check_expansion(path, 8 * vector.shape[0] * vector.shape[1])
        _check_sparse_indices(vector)
        vector = vector.toarray()
    strings = []
    for value in vector.ravel().tolist():
        if isinstance(value, np.ndarray):
            value = value.item()
        text = str(value).strip()
        strings.append(text.removesuffix(".0") if isinstance(value, float) else text)
    return strings


def _validate_features(path: Path, X: Any, row_count: int) -> Matrix:
    from scipy.sparse import csr_array

    if X.ndim != 2 or X.dtype.kind not in "biuf" or X.shape[0] != row_count or not X.shape[1]:
        raise InputError(
            f"{path} has features of shape {X.shape} and type {X.dtype}; "
            f"expected real numbers, with one row for each of the {row_count} bag ids"
        )
    dtype = select_float_dtype(X.dtype)
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(X, dtype)
    if X.shape[1] > MAX_SPARSE_INDEX:
        raise TooLargeError(f"{path} has more than {MAX_SPARSE_INDEX:,} features")
    _check_sparse_indices(X)
    csr_matrix: Matrix = csr_array(X, dtype=dtype)
    return csr_matrix


def _check_sparse_indices(matrix: Any) -> None:
    """SciPy's conversions do not bounds-check CSC indices, and would write out of bounds."""
    if matrix.format == "csc":
        matrix.check_format()
