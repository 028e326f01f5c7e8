"""Splits that the user defines: by a splitter, by index pairs, or by a fold name per example."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.linalg import AnyArray, IntArray
from milcore.model_selection.splits import Split
from milcore.utils import InputError, Option, format_list, natural_sort_key, warn

PARTITION_NAMES = ("train", "val", "test")
_PARTITION_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "held-out", "external"), "test"),
}


def make_predefined_splits(fold_names: ArrayLike) -> list[Split]:
    """Return the splits that one name per example defines.

    The names "train", "val" and "test" define a single split, which tests on "val" only if there
    is no "test". Any other names are folds, each tested in turn. Beside folds, "val" and "test"
    are reserved for a later validation and are in no split, as None is.
    """
    names = pd.Series(np.asarray(fold_names, dtype=object)).map(_normalize_partition_name)
    distinct_names = sorted(names.dropna().unique(), key=natural_sort_key)
    folds = [name for name in distinct_names if name not in PARTITION_NAMES]
    if not distinct_names:
        return []
    if not folds:
        test_name = "test" if "test" in distinct_names else "val"
        return [Split(np.flatnonzero(names == "train"), np.flatnonzero(names == test_name))]
    if "train" in distinct_names:
        raise InputError(
            f"a split that uses 'train' allows only train, val and test, not {folds[0]!r}"
        )
    is_reserved = names.isin(PARTITION_NAMES)
    if is_reserved.any():
        warn(
            f"the {is_reserved.sum():,} examples of {format_list(names[is_reserved].unique())} are "
            "in no fold, so they are neither trained nor tested on"
        )
    is_in_fold = names.isin(folds)
    return [
        Split(np.flatnonzero(is_in_fold & (names != name)), np.flatnonzero(names == name))
        for name in folds
    ]


def _normalize_partition_name(name: object) -> object:
    return _PARTITION_BY_NAME.get(name.strip().lower(), name) if isinstance(name, str) else name


def resolve_cv(
    cv: object,
    example_ids: AnyArray,
    labeled_indices: IntArray,
    strata: ArrayLike | None,
    groups: IntArray,
) -> list[Split]:
    """Convert the `cv` argument to validated splits.

    Args:
        cv: A scikit-learn splitter, (train, test) pairs of indices or masks, or one fold name per
            example.
        example_ids: Shape (n,), for error messages.
        labeled_indices: The examples that can be tested, shape (m,). Others are dropped from the
            test sets.
        strata: Shape (m,). A splitter receives their codes as `y`.
        groups: Shape (n,). A splitter receives them as `groups`.
    """
    example_count = len(example_ids)
    if hasattr(cv, "split") and not isinstance(cv, str):
        stratum_codes = np.full(example_count, -1)
        if strata is not None:
            stratum_codes[labeled_indices] = pd.factorize(np.asarray(strata))[0]
        pairs = _run_splitter(cv, stratum_codes, groups)
    else:
        pairs = _parse_split_pairs(cv, example_count)
    splits = []
    for number, (train, test) in enumerate(pairs, 1):
        train_indices = _validate_indices(train, example_count)
        test_indices = np.intersect1d(_validate_indices(test, example_count), labeled_indices)
        if len(train_indices) == 0:
            raise InputError(f"split {number} has nothing to train on")
        if len(test_indices) == 0:
            raise InputError(f"split {number} has nothing to test on")
        overlap = np.intersect1d(train_indices, test_indices)
        if len(overlap) > 0:
            raise InputError(
                f"split {number} both trains and tests on {format_list(example_ids[overlap])}"
            )
        splits.append(Split(train_indices, test_indices))
    if not splits:
        raise InputError(Option("cv"), " contains no split")
    return splits


def _run_splitter(
    splitter: Any, y: IntArray, groups: IntArray
) -> list[tuple[ArrayLike, ArrayLike]]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        try:
            return list(splitter.split(np.zeros(len(y)), y, groups))
        except ValueError as error:
            raise InputError(Option("cv"), f" cannot split these examples: {error}") from None


def _parse_split_pairs(cv: object, example_count: int) -> list[tuple[ArrayLike, ArrayLike]]:
    items: list[Any] = list(cv) if isinstance(cv, Iterable) else [cv]
    if len(items) == example_count and all(item is None or np.isscalar(item) for item in items):
        return list(make_predefined_splits(items))
    if not all(isinstance(item, tuple | list | np.ndarray) and len(item) == 2 for item in items):
        raise InputError(
            Option("cv"), " must be a splitter, (train, test) pairs, or one fold name per example"
        )
    return items


def _validate_indices(selection: ArrayLike, example_count: int) -> IntArray:
    """Convert a boolean mask or a list of indices to sorted, distinct indices."""
    array = np.asarray(selection)
    if array.dtype == bool and array.shape == (example_count,):
        return np.flatnonzero(array)
    if array.size and not (
        array.dtype.kind in "iu" and array.min() >= 0 and array.max() < example_count
    ):
        raise InputError(Option("cv"), f" must contain indices from 0 to {example_count - 1}")
    return np.unique(array).astype(int)
