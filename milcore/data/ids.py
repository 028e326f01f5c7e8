"""Bag ids: conversion to arrays, use in messages, and alignment of pandas objects to them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import AnyArray
from milcore.utils import InputError

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

# Maps the index of an example to its description in a message: "bag 3", "row 3" or "set 3".
ExampleDescriber: TypeAlias = Callable[[int], str]


def as_label_array(values: ArrayLike) -> AnyArray:
    """Convert ids or labels to an array.

    A list that mixes strings with numbers or NaN becomes an object array, where `np.asarray`
    would convert every element to a string.
    """
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        objects = np.array(values, dtype=object)
        if not all(isinstance(value, str) for value in objects.flat):
            return objects
    return array


def describe_example(index: int, ids: ArrayLike | None, example_type: str = "bag") -> str:
    """Return "bag 'MUSK-188'" if `ids` has an entry at `index`, and otherwise "bag 3"."""
    if ids is not None:
        id_array = np.atleast_1d(as_label_array(ids))
        if index < len(id_array):
            return f"{example_type} {id_array[[index]].tolist()[0]!r}"
    return f"{example_type} {index}"


def align_to_ids(values: T, ids: AnyArray | None, parameter_name: str) -> T:
    """Reorder a Series or DataFrame that is indexed by bag id to the order of `ids`.

    Any other value is returned unchanged, and is then matched to the bags by position. The same
    holds for an index that contains none of `ids`, and for pandas' default row numbers.

    Args:
        values: An argument with one entry per bag.
        ids: The bag ids, shape (n_bags,).
        parameter_name: The name of `values` in error messages.

    Raises:
        InputError: If the index lacks some of `ids`, has duplicates, or is ambiguous.
    """
    if ids is None or not hasattr(values, "iloc"):
        return values
    aligned: T = _align_pandas_object(values, ids, parameter_name)
    return aligned


def _align_pandas_object(
    values: "pd.Series | pd.DataFrame", ids: AnyArray, parameter_name: str
) -> "pd.Series | pd.DataFrame":
    import pandas as pd

    index = pd.Index(values.index.map(str))
    bag_index = pd.Index(ids).map(str)
    if index.equals(bag_index):
        return values
    is_in_index = bag_index.isin(index)
    if not is_in_index.any():
        return values

    hint = f"{parameter_name}.to_numpy() matches by position"
    if values.index.name is None and values.index.dtype.kind in "iu":
        row_numbers = pd.RangeIndex(len(values))
        if len(values) != len(ids) or not is_in_index.all() or values.index.equals(row_numbers):
            return values
        if values.index.sort_values().equals(row_numbers):
            raise InputError(
                f"the index of {parameter_name} could be bag ids or shuffled row numbers; a "
                f"named index matches by id, and {hint}"
            )
    if not is_in_index.all():
        missing_id = ids[~is_in_index].tolist()[0]
        raise InputError(
            f"{parameter_name} is indexed by bag id, but lacks {missing_id!r}. Before splitting "
            f"the data, reorder it with {parameter_name}.loc[bags.ids]; {hint}"
        )
    if index.has_duplicates:
        duplicate_id = index[index.duplicated()][0]
        raise InputError(f"the index of {parameter_name} repeats {duplicate_id!r}; {hint}")
    return values.iloc[index.get_indexer(bag_index)]
