"""The RBF kernel, accurate to rounding error at any distance from the origin.

The expansion |a - b|^2 = |a|^2 - 2 <a, b> + |b|^2 needs one matrix product, but suffers from
cancellation when the rows are farther from the origin than from each other. Such rows are centered
first. Pairs for which that is not enough are computed from their differences.
"""

import numpy as np
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from milcore.linalg import BoolArray, FloatArray, Matrix, is_sparse, to_dense

MAX_TEMPORARY_VALUES = 2**21  # 16 MB of float64.
# Up to this gamma * |a|^2, the expansion loses fewer than two digits.
_CENTERING_THRESHOLD = 30.0
# Above this gamma * |a|^2 it loses more than four, which justifies pairwise differences.
_PAIRWISE_THRESHOLD = 1e4
# exp(-40) is below the float64 rounding error of 1.
_MIN_EXPONENT = -40.0
# The expansion's error, as a fraction of gamma * |a|^2.
_EXPANSION_RELATIVE_ERROR = 1e-14


def compute_rbf_kernel(A: Matrix, B: Matrix, gamma: float) -> FloatArray:
    """Return exp(-gamma |a - b|^2) for all pairs of rows, of shape (A.shape[0], B.shape[0]).

    `A` and `B` are dense or sparse float64 matrices.
    """
    column_blocks = [(A, B)]
    if gamma * row_norms(A, squared=True).max(initial=0) > _CENTERING_THRESHOLD:
        column_blocks = _center_columns(A, B)
    a_norms = gamma * np.add.reduce([row_norms(a, squared=True) for a, _ in column_blocks])
    b_norms = gamma * np.add.reduce([row_norms(b, squared=True) for _, b in column_blocks])
    products = (safe_sparse_dot(2 * gamma * a, b.T, dense_output=True) for a, b in column_blocks)
    exponents = next(products)
    for product in products:
        exponents += product
    exponents -= a_norms[:, None]
    exponents -= b_norms
    _recompute_inexact_exponents(exponents, A, B, a_norms, gamma)
    return np.asarray(np.exp(exponents, out=exponents))


def _recompute_inexact_exponents(
    exponents: FloatArray, A: Matrix, B: Matrix, a_norms: FloatArray, gamma: float
) -> None:
    """Overwrite the non-negligible exponents of distant rows of `A` with exact values."""
    distant_rows = np.flatnonzero(a_norms > _PAIRWISE_THRESHOLD)
    if len(distant_rows) == 0:
        return
    thresholds = _MIN_EXPONENT - _EXPANSION_RELATIVE_ERROR * a_norms[distant_rows, None]
    local_indices, b_indices = np.nonzero(exponents[distant_rows] > thresholds)
    a_indices = distant_rows[local_indices]
    batch_size = max(1, MAX_TEMPORARY_VALUES * A.shape[0] // A.size)
    for start in range(0, len(a_indices), batch_size):
        a_batch = a_indices[start : start + batch_size]
        b_batch = b_indices[start : start + batch_size]
        differences = _subtract_rows(A[a_batch], B[b_batch])
        exponents[a_batch, b_batch] = -gamma * row_norms(differences, squared=True)


def _center_columns(A: Matrix, B: Matrix) -> list[tuple[Matrix, Matrix]]:
    """Subtract the mean of `A` in the mostly nonzero columns; the other columns stay sparse.

    Returns:
        One or two pairs of column blocks of `A` and `B`, which together cover all columns.
    """
    if not is_sparse(A) and not is_sparse(B):
        center = A.mean(axis=0)
        return [(A - center, B - center)]
    # Both must be mostly nonzero: if `A` has few rows, any column that it uses qualifies in `A`.
    is_dense_column = _is_mostly_nonzero(A) & _is_mostly_nonzero(B)
    if not is_dense_column.any():
        return [(A, B)]
    blocks = _center_columns(to_dense(A[:, is_dense_column]), to_dense(B[:, is_dense_column]))
    if not is_dense_column.all():
        blocks.append((A[:, ~is_dense_column], B[:, ~is_dense_column]))
    return blocks


def _is_mostly_nonzero(X: Matrix) -> BoolArray:
    """Return whether each column is nonzero in more than half of the rows."""
    nonzero_counts = np.ravel(X.astype(bool).sum(axis=0))
    return np.asarray(2 * nonzero_counts > X.shape[0])


def _subtract_rows(A: Matrix, B: Matrix) -> Matrix:
    if is_sparse(A) and is_sparse(B):
        return A - B
    return to_dense(A) - to_dense(B)
