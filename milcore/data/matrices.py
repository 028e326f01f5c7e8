"""Instance matrices: in memory, sparse, memory-mapped, lazily read, or on Dask."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from milcore.linalg import (
    AnyArray,
    ArrayPoints,
    FloatArray,
    IntArray,
    Matrix,
    Points,
    is_sparse,
    to_dense,
)
from milcore.utils import InputError

_MAX_MAGNITUDE = np.float64(1e150)  # The square of a much larger value overflows float64.


class LazyRows(ABC):
    """A 2-D array whose rows are read or computed on access."""

    ndim = 2
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @abstractmethod
    def __getitem__(self, rows: slice | IntArray) -> FloatArray:
        """Return the selected rows as an in-memory array, shape (n_selected, n_features)."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(self[:], dtype=dtype)


class RowView(LazyRows):
    """The rows `index` of the on-disk array `base`."""

    def __init__(self, base: FloatArray | LazyRows, index: IntArray) -> None:
        self.base = base
        self.index = index
        self.shape = (len(index), base.shape[1])
        self.dtype = base.dtype

    def __getitem__(self, rows: slice | IntArray) -> FloatArray:
        return self.base[self.index[rows]]


def as_lazy_matrix(rows: LazyRows) -> Matrix:
    """Type `rows` as a `Matrix`. Like a Dask array, it substitutes for a dense NumPy array.

    Code that needs more than `shape`, `dtype` and row indexing must use `make_points`.
    """
    return cast(FloatArray, rows)


class MatrixEntry(NamedTuple):
    """The location and value of one entry of a matrix."""

    row: int
    column: int
    value: float


def is_dask(X: object) -> bool:
    """Return True if `X` is a Dask array, without importing Dask."""
    return hasattr(X, "__dask_graph__") and hasattr(X, "chunks")


def is_in_memory(X: object) -> bool:
    """Return True unless `X` is memory-mapped, lazily read, or a Dask array."""
    is_memory_mapped = isinstance(X, np.memmap) and X.filename is not None
    return not (is_memory_mapped or isinstance(X, LazyRows) or is_dask(X))


def get_column_names(X: object) -> tuple[str, ...] | None:
    """Return the column names of a DataFrame if all are strings, and otherwise None."""
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_matrix(X: Any, description: str) -> Matrix:
    """Validate `X` as a 2-D array of real numbers.

    In-memory data is converted to a dense or CSR array of float32 or float64, and is copied only
    if it is not one already. Memory-mapped, lazy and Dask arrays are not loaded.

    Args:
        X: Shape (n_instances, n_features).
        description: The name of `X` in error messages, such as "X" or "bag 3".
    """
    if is_sparse(X) and X.ndim == 2:
        X = _to_canonical_csr(X)
    elif is_in_memory(X):
        X = _to_numeric_array(X, description)
    if X.ndim != 2:
        raise InputError(
            f"{description} has the shape {X.shape}; it must be 2-D, with one row per instance"
        )
    if X.dtype.kind not in "biuf":
        raise InputError(f"{description} must contain real numbers, not {X.dtype}")
    if is_dask(X) and np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if is_dask(X) and isinstance(X._meta, np.ma.MaskedArray):
        X = X.map_blocks(_fill_masked_with_nan, meta=np.empty((0, 0)))
    if X.shape[1] == 0:
        raise InputError(f"{description} has no features")
    if is_in_memory(X) and X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float64)
    matrix: Matrix = X
    return matrix


def _to_canonical_csr(X: Any) -> Matrix:
    X = X.tocsr()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    matrix: Matrix = X
    return matrix


def _fill_masked_with_nan(X: AnyArray) -> FloatArray:
    """Treat masked entries as missing values, whose location `fit` then reports."""
    return np.asarray(np.ma.filled(X.astype(np.float64), np.nan))


def _to_numeric_array(X: object, description: str) -> AnyArray:
    """Convert `X` to an array. A 2-D array of strings or objects is parsed as float64."""
    if isinstance(X, np.ma.MaskedArray):
        X = _fill_masked_with_nan(X)
    try:
        array = np.asarray(X)
    except ValueError:
        raise InputError(f"the rows of {description} differ in length") from None
    if array.dtype.kind not in "OUS" or array.ndim != 2:
        return array
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        for (row, column), cell in np.ndenumerate(array):
            try:
                float(cell)
            except (TypeError, ValueError):
                column_name = (get_column_names(X) or range(array.shape[1]))[column]
                raise InputError(
                    f"{description} contains {str(cell)!r} in row {row}, column {column_name!r}, "
                    "which is not a number"
                ) from None
        raise


def select_rows(X: Any, rows: IntArray) -> Matrix:
    """Return `X[rows]`: a view if `rows` is consecutive, and never loaded from disk."""
    is_consecutive = len(rows) > 0 and np.all(np.diff(rows) == 1)
    selection: Matrix
    if is_consecutive and not isinstance(X, LazyRows):
        selection = X[rows[0] : rows[-1] + 1]
    elif is_in_memory(X) or is_dask(X):
        selection = X[rows]
    else:
        selection = as_lazy_matrix(RowView(X, rows))
    return selection


def make_points(X: Matrix | LazyRows) -> Points:
    """Wrap `X` in the `Points` implementation for its storage."""
    X = cast(Matrix, X)  # `Points` only slices rows, which lazy and Dask arrays also support.
    if is_dask(X):
        from milcore.data.dask_points import DaskPoints

        return DaskPoints(X)
    return ArrayPoints(X)


def find_non_finite(X: Matrix) -> MatrixEntry | None:
    """Return the first entry that is NaN, infinite or too large to square, or None."""
    if is_sparse(X):
        invalid_entries = np.flatnonzero(~(np.abs(X.data) < _MAX_MAGNITUDE))
        if not len(invalid_entries):
            return None
        entry = invalid_entries[0]
        row = np.searchsorted(X.indptr, entry, side="right") - 1
        return MatrixEntry(int(row), int(X.indices[entry]), float(X.data[entry]))

    # Row sums propagate non-finite values, so one product locates the row.
    points = make_points(X)
    with np.errstate(all="ignore"):
        row_sums = points.compute_inner_products(np.ones((1, points.shape[1])))
    invalid_rows = np.flatnonzero(~(np.abs(row_sums) < _MAX_MAGNITUDE).all(axis=1))
    if not len(invalid_rows):
        return None
    values = to_dense(points.get_rows(invalid_rows[:1]))[0]
    column = np.argmax(np.where(np.isfinite(values), np.abs(values), np.inf))
    return MatrixEntry(int(invalid_rows[0]), int(column), float(values[column]))
