"""Column standardization of instance matrices of any size and storage.

The matrix is processed in chunks, so that no temporary array is as large as the data.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from milcore.data import LazyRows, is_dask, is_in_memory, make_points
from milcore.data.matrices import as_lazy_matrix
from milcore.linalg import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    SparseMatrix,
    is_sparse,
    spread,
    to_dense,
)
from milcore.utils import InputError

_READ_CHUNK_VALUES = 2**20  # Bounds the memory of one read from disk.
_CACHE_CHUNK_VALUES = 2**15  # A chunk of this size stays in the CPU cache.
_MAX_LOADED_VALUES = 2**25  # A larger on-disk matrix is scaled lazily, not loaded.
# A standard deviation below this fraction of the mean is the rounding error of a constant.
_CONSTANT_COLUMN_TOLERANCE = 1e-12

_OUTLIER_SAMPLE_SIZE = 500  # Enough rows to show whether outliers have inflated the scale.
_MIN_MEDIAN_SQUARED_Z_SCORE = 0.5  # A smaller value in that sample suggests an inflated scale.
_INLIER_QUANTILE = 0.95  # At most 5% of the rows can be outliers.
_OUTLIER_NORM_RATIO = 10.0  # An outlier's norm exceeds that quantile by this factor.


def compute_mean_and_scale(
    X: Matrix, row_mask: BoolArray | None = None, row_weights: FloatArray | None = None
) -> tuple[FloatArray | None, Matrix]:
    """Compute the parameters of `scale_features`, excluding rows that are extreme outliers.

    Args:
        X: Shape (n_rows, n_features), in any storage.
        row_mask: The rows to include, shape (n_rows,); all by default.
        row_weights: The weight of each row in the moments, shape (n_rows,); equal by default.

    Returns:
        For dense `X`, the column means and standard deviations, each of shape (n_features,). A
        constant column has the scale 1. For sparse `X`, which centering would densify, None and
        the rounded maximum magnitude of each column. The latter is a sparse row of shape
        (1, n_features), so its memory does not grow with n_features.
    """
    if row_mask is None:
        row_mask = np.ones(X.shape[0], dtype=bool)
    if is_sparse(X):
        return None, _compute_max_magnitudes(X, row_mask)
    with np.errstate(all="ignore"):
        mean, scale = _compute_chunked_moments(X, row_mask, row_weights)
        inlier_mask = _find_dense_inliers(X, row_mask, scale)
        if inlier_mask.sum() < row_mask.sum():
            mean, scale = _compute_chunked_moments(X, inlier_mask, row_weights)
    overflowed_columns = np.flatnonzero(~np.isfinite(scale))
    if len(overflowed_columns):
        raise InputError(
            f"the values of feature {overflowed_columns[0] + 1} are too large to scale"
        )
    return mean, scale


def to_dense_scale(scale: Matrix) -> FloatArray:
    """Return `scale` with the shape (n_features,). Columns that were empty in training get 1."""
    values = to_dense(scale).ravel()
    return np.where(values > 0, values, 1.0)


def scale_features(
    X: Matrix, mean: FloatArray | None, scale: Matrix, overwrite: bool = False
) -> Matrix:
    """Return `(X - mean) / scale`. A large matrix that is not in memory is scaled lazily.

    With `overwrite`, a writeable in-memory array is scaled in place.
    """
    if is_sparse(X) and mean is None:
        sparse_scale = sparse.csr_array(scale if is_sparse(scale) else scale.reshape(1, -1))
        scale_indices = pd.Index(sparse_scale.indices).get_indexer(X.indices)
        divisors = np.r_[sparse_scale.data, 1.0][scale_indices]  # The index -1 selects the 1.
        return _with_values(X, (X.data / divisors).astype(X.dtype, copy=False))
    lazy_rows = _ScaledRows(X, 0.0 if mean is None else mean, to_dense_scale(scale))
    if is_dask(X) and not is_sparse(X):
        return ((X - lazy_rows.mean) / lazy_rows.scale).astype(lazy_rows.dtype)
    # joblib memory-maps even small arrays for its workers, and that must not change a model.
    if not is_in_memory(X) and X.shape[0] * X.shape[1] > _MAX_LOADED_VALUES:
        return as_lazy_matrix(lazy_rows)
    if overwrite and type(X) is np.ndarray and X.flags.writeable:
        scaled_rows = X
    else:
        scaled_rows = np.empty(X.shape, lazy_rows.dtype)
    for rows in _iter_row_chunks(X, _READ_CHUNK_VALUES):
        lazy_rows.scale_into(scaled_rows[rows], to_dense(X[rows]))
    return scaled_rows


def clip_features(X: Matrix, limit: float) -> Matrix:
    """Return `X` with its values clipped to [-limit, limit]. Lazy rows stay lazy."""
    if isinstance(X, LazyRows):
        return as_lazy_matrix(_ScaledRows(X, 0.0, np.ones(X.shape[1]), limit))
    if is_sparse(X):
        return _with_values(X, X.data.clip(-limit, limit))
    return X.clip(-limit, limit)


# The functions of this section take in-memory rows and compute in their precision, which is
# float32 in the tuner. They reject no outliers.


def compute_column_moments(X: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the column means and standard deviations. A constant column has exactly 0."""
    mean = X.mean(axis=0, dtype=float)
    std = np.sqrt(compute_squared_row_norms((X - mean.astype(X.dtype)).T) / len(X))
    rounding_error = 10 * np.finfo(X.dtype).eps * np.abs(mean)
    return mean, np.where(std > rounding_error, std, 0)


def compute_total_variance(X: Matrix) -> float:
    """Return the sum of the column variances; infinity if it is 0, so that it can be a divisor."""
    mean_squared_norm = float(compute_squared_row_norms(X).mean(dtype=float))
    if is_sparse(X):
        mean = sparse.csr_array(X).mean(axis=0)
        variance = mean_squared_norm - float(np.sum(np.square(mean, dtype=float)))
    else:
        variance = float(np.sum(compute_column_moments(X)[1] ** 2))
    rounding_error = (100 * np.finfo(X.dtype).eps) ** 2 * mean_squared_norm
    return variance if variance > rounding_error else np.inf


def compute_standardization(X: Matrix) -> tuple[FloatArray | None, FloatArray]:
    """Return the `center` and `factors` with which `apply_scaling` standardizes each column.

    Sparse columns are not centered, and are divided by their rounded maximum magnitude. A column
    without variation gets the factor 0.
    """
    if is_sparse(X):
        center = None
        scale = to_dense(sparse.csr_array(abs(X)).max(axis=0)).ravel()
        scale[scale > 0] = _round_magnitudes(scale[scale > 0])
    else:
        center, scale = compute_column_moments(X)
    return center, 1 / np.where(scale > 0, scale, np.inf)


def compute_centering(X: Matrix, total_variance: float) -> tuple[FloatArray | None, FloatArray]:
    """Return the `center` and equal `factors` that give the columns this `total_variance`.

    Sparse columns are not centered.
    """
    factors = np.full(X.shape[1], np.sqrt(total_variance / compute_total_variance(X)))
    return None if is_sparse(X) else X.mean(axis=0, dtype=float), factors


def apply_scaling(
    rows: Matrix, center: FloatArray | None, factors: FloatArray, limit: float | None = None
) -> Matrix:
    """Return `(rows - center) * factors` in the dtype of `rows`, clipped to [-limit, limit].

    `center` is None if and only if `rows` is sparse.
    """
    scaled_rows: Matrix
    if is_sparse(rows):
        scaled_rows = rows.copy()
        values = scaled_rows.data
        values *= factors[scaled_rows.indices]
    else:
        assert center is not None
        scaled_rows = values = rows - center.astype(rows.dtype)
        values *= factors.astype(rows.dtype)
    if limit is not None:
        values.clip(-limit, limit, out=values)
    return scaled_rows


def compute_squared_row_norms(rows: Matrix) -> FloatArray:
    """Return the squared Euclidean norm of each row in the dtype of `rows`, shape (n_rows,)."""
    if is_sparse(rows):
        return np.ravel(rows.multiply(rows).sum(axis=1))
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


class _ScaledRows(LazyRows):
    """`(X - mean) / scale`, clipped to [-limit, limit], computed on access."""

    def __init__(
        self, X: Matrix, mean: FloatArray | float, scale: FloatArray, limit: float | None = None
    ) -> None:
        self.X = X
        self.mean = mean
        self.scale = scale
        self.limit = limit
        self.shape = X.shape
        self.dtype = np.result_type(X.dtype, np.float32)

    def __getitem__(self, rows: slice | IntArray) -> FloatArray:
        raw_rows = to_dense(self.X[rows])
        scaled_rows = np.empty(raw_rows.shape, self.dtype)
        self.scale_into(np.atleast_2d(scaled_rows), np.atleast_2d(raw_rows))
        return scaled_rows

    def scale_into(self, out: FloatArray, raw_rows: FloatArray) -> None:
        for rows in _iter_row_chunks(raw_rows, _CACHE_CHUNK_VALUES):
            np.divide(raw_rows[rows] - self.mean, self.scale, out=out[rows])
        if self.limit is not None:
            out.clip(-self.limit, self.limit, out=out)


def _with_values(X: SparseMatrix, values: FloatArray) -> SparseMatrix:
    """Return a CSR array with the sparsity pattern of `X` and the stored `values`."""
    matrix: SparseMatrix = sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)
    return matrix


def _iter_row_chunks(X: Matrix, max_values: int) -> Iterator[slice]:
    """Yield consecutive row slices of at most `max_values` values, and at least one row."""
    chunk_size = max(1, max_values // X.shape[1])
    return (slice(start, start + chunk_size) for start in range(0, X.shape[0], chunk_size))


def _compute_max_magnitudes(X: SparseMatrix, row_mask: BoolArray) -> SparseMatrix:
    """Return each column's rounded maximum magnitude over the inliers; shape (1, n_features)."""
    inlier_mask = _find_inliers(make_points(X).compute_squared_row_norms(), row_mask)
    entry_mask = spread(inlier_mask, X.indptr)
    magnitudes = pd.Series(np.abs(X.data[entry_mask]), dtype=float)
    maxima = magnitudes.groupby(X.indices[entry_mask]).max()
    maxima = maxima[maxima > np.finfo(X.dtype).tiny]
    scales = _round_magnitudes(maxima.to_numpy())
    row: SparseMatrix = sparse.csr_array(
        (scales, maxima.index.to_numpy(), [0, len(maxima)]), shape=(1, X.shape[1])
    )
    return row


def _round_magnitudes(magnitudes: FloatArray) -> FloatArray:
    """Round positive values to their geometric mean times a power of two.

    Model files store column scales, and an exact maximum would be a value of one training row.
    """
    if len(magnitudes) == 0:
        return magnitudes
    exponents = np.log2(magnitudes, dtype=float)
    mean_exponent = exponents.mean()
    # Counts often have ratios of exactly sqrt(2) to their mean. Such ties must round consistently.
    steps = np.round(np.round(exponents - mean_exponent, 4))
    return np.asarray(np.exp2(mean_exponent + steps))


def _find_dense_inliers(X: FloatArray, row_mask: BoolArray, scale: FloatArray) -> BoolArray:
    """Return `row_mask` without outliers. All rows are read only if a sample suggests some."""
    rows = np.flatnonzero(row_mask)
    sample = to_dense(make_points(X).get_rows(rows[:: 1 + len(rows) // _OUTLIER_SAMPLE_SIZE]))
    center = np.median(sample, axis=0)
    if np.median(_compute_mean_squared_z(sample, center, scale)) < _MIN_MEDIAN_SQUARED_Z_SCORE:
        squared_norms = [
            _compute_mean_squared_z(np.asarray(X[chunk]), center, scale)
            for chunk in _iter_row_chunks(X, _READ_CHUNK_VALUES)
        ]
        return _find_inliers(np.concatenate(squared_norms), row_mask)
    return row_mask


def _compute_mean_squared_z(rows: FloatArray, center: FloatArray, scale: FloatArray) -> FloatArray:
    return np.asarray(np.mean(((rows - center) / scale) ** 2, axis=1))


def _find_inliers(squared_norms: FloatArray, row_mask: BoolArray) -> BoolArray:
    """Return `row_mask` without the rows whose norm is that of an outlier."""
    reference = np.quantile(squared_norms[row_mask], _INLIER_QUANTILE, method="lower")
    if reference > 0:
        return np.asarray(row_mask & (squared_norms <= _OUTLIER_NORM_RATIO**2 * reference))
    return row_mask


def _compute_chunked_moments(
    X: Any, row_mask: BoolArray, row_weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the column means and standard deviations over `row_mask`, in float64.

    A constant column has the standard deviation 1.
    """
    if is_dask(X):
        selected_rows = X[np.flatnonzero(row_mask)].astype(np.float64)
        weights = np.ones(row_mask.sum()) if row_weights is None else row_weights[row_mask]
        weights = weights[:, None] / weights.sum()
        mean = (weights * selected_rows).sum(axis=0).compute()
        std = np.sqrt((weights * (selected_rows - mean) ** 2).sum(axis=0).compute())
    else:
        # Subtracting the mean of the first rows avoids cancellation if there is a large offset.
        first_rows = np.flatnonzero(row_mask)[: max(1, _READ_CHUNK_VALUES // X.shape[1])]
        origin = np.asarray(X[first_rows]).mean(axis=0, dtype=float)
        sums = np.zeros(X.shape[1])
        squared_sums = np.zeros(X.shape[1])
        for chunk in _iter_row_chunks(X, _READ_CHUNK_VALUES):
            block = np.asarray(X[chunk])
            if not row_mask[chunk].all():
                block = block[row_mask[chunk]]
            if row_weights is not None:
                block_weights = row_weights[chunk][row_mask[chunk]]
            for rows in _iter_row_chunks(block, _CACHE_CHUNK_VALUES):
                centered_rows = block[rows] - origin
                weighted_rows = centered_rows
                if row_weights is not None:
                    weighted_rows = centered_rows * block_weights[rows, None]
                sums += weighted_rows.sum(axis=0)
                squared_sums += np.einsum("ij,ij->j", weighted_rows, centered_rows)
        total_weight = row_mask.sum() if row_weights is None else row_weights[row_mask].sum()
        shift = sums / total_weight
        mean = origin + shift
        std = np.sqrt(np.maximum(squared_sums / total_weight - shift**2, 0))
    return mean, np.where(std <= _CONSTANT_COLUMN_TOLERANCE * np.abs(mean), 1.0, std)
