"""Concatenation of a list of per-bag arrays into one instance matrix."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from milcore.data.ids import describe_example
from milcore.data.matrices import as_matrix, get_column_names
from milcore.linalg import FloatArray, IntArray, Matrix, offsets_of
from milcore.utils import InputError

FLAT_ARRAY_MESSAGE = (
    "expected a list of bags, each a 2-D array of instances, but got one flat 2-D array; "
    "group its rows with Bags.from_ids(X, bag_ids)"
)


class StackedBags(NamedTuple):
    """The instances of all bags: bag i is `X[offsets[i]:offsets[i + 1]]`."""

    X: Matrix
    offsets: IntArray
    feature_names: tuple[str, ...] | None


def stack_bags(arrays: list[Any], ids: ArrayLike | None) -> StackedBags:
    """Validate and concatenate one array, DataFrame or sparse matrix per bag.

    The result is sparse if any bag is. `ids` is used only in error messages.
    """
    if not arrays:
        raise InputError("there are no bags")
    feature_names = None
    matrices: list[Matrix] = []
    for index, array in enumerate(arrays):
        column_names = None
        matrix: Matrix
        if type(array) is np.ndarray and array.ndim == 2 and array.dtype.kind == "f":
            matrix = array
        elif isinstance(array, list | tuple | np.ndarray) and len(array) == 0:
            raise make_empty_bag_error(index, ids)
        elif index == 0 and all(map(_is_single_row, arrays)):
            raise InputError(FLAT_ARRAY_MESSAGE)
        else:
            matrix = as_matrix(array, describe_example(index, ids))
            column_names = get_column_names(array)
        matrices.append(matrix)
        if matrix.shape[1] != matrices[0].shape[1]:
            raise InputError(
                f"{describe_example(index, ids)} has {matrix.shape[1]} features; "
                f"the first bag has {matrices[0].shape[1]}"
            )
        feature_names = feature_names or column_names
        if feature_names and column_names and column_names != feature_names:
            name_pairs = zip(column_names, feature_names, strict=True)
            actual, expected = next(pair for pair in name_pairs if pair[0] != pair[1])
            raise InputError(
                f"{describe_example(index, ids)} has the column {actual!r} where earlier bags "
                f"have {expected!r}; all bags must have the same columns in the same order"
            )

    offsets = offsets_of([matrix.shape[0] for matrix in matrices])
    if any(map(sparse.issparse, matrices)):
        X = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    else:
        X = np.concatenate(cast(list[FloatArray], matrices))
    return StackedBags(X, offsets, feature_names)


def make_empty_bag_error(index: int, ids: ArrayLike | None) -> InputError:
    """Return the error to raise if the bag at `index` has no instances."""
    return InputError(
        f"{describe_example(index, ids)} is empty; every bag needs at least one instance"
    )


def _is_single_row(array: Any) -> bool:
    if isinstance(array, list | tuple):
        return len(array) > 0 and np.isscalar(array[0])
    return getattr(array, "ndim", 0) == 1 and array.dtype != object
