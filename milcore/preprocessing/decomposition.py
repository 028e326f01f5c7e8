"""Principal component analysis of dense rows."""

from typing import NamedTuple

import numpy as np

from milcore.linalg import FloatArray, Matrix

MAX_EXACT_PCA_COLUMNS = 1100  # Beyond this, a randomized SVD is faster than the full covariance.
EIGENVALUE_TOLERANCE = 1e-6  # Relative to the largest eigenvalue; smaller ones are rounding error.


class PrincipalAxes(NamedTuple):
    """The leading principal components, in order of decreasing variance.

    Attributes:
        mean: Shape (n_features,).
        variances: Shape (n_components,).
        axes: Shape (n_features, n_components). The axis of a component that is only rounding error
            is zero.
    """

    mean: FloatArray
    variances: FloatArray
    axes: FloatArray


def compute_principal_axes(X: FloatArray, max_count: int, seed: int) -> PrincipalAxes:
    """Return between 1 and `max_count` principal components of `X`."""
    mean = X.mean(axis=0, dtype=float)
    centered_rows = X - mean.astype(X.dtype)
    if X.shape[1] <= MAX_EXACT_PCA_COLUMNS:
        covariance = centered_rows.T @ centered_rows / len(X)
        variances, axes = _compute_leading_eigenpairs(covariance, max_count)
    else:
        basis = approximate_right_singular_vectors(centered_rows, max_count, seed)
        projected_rows = centered_rows @ basis
        covariance = projected_rows.T @ projected_rows / len(X)
        variances, axes = _compute_leading_eigenpairs(covariance, max_count)
        axes = basis @ axes
    # Centering constant rows leaves the rounding error of the mean, which must not be amplified.
    is_significant = variances > (10 * np.finfo(X.dtype).eps * np.abs(mean).max()) ** 2
    return PrincipalAxes(mean, variances, axes * is_significant)


def approximate_right_singular_vectors(X: Matrix, count: int, seed: int) -> FloatArray:
    """Return the leading right singular vectors by a randomized SVD; shape (n_features, count)."""
    from sklearn.utils.extmath import randomized_svd

    return np.asarray(randomized_svd(X, count, n_iter=2, random_state=seed)[2].T)


def _compute_leading_eigenpairs(
    covariance: FloatArray, max_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the largest eigenvalues (at least one, all positive) and their eigenvectors."""
    values, vectors = np.linalg.eigh(covariance.astype(float))
    rank = int(np.sum(values > EIGENVALUE_TOLERANCE * values[-1]))
    count = max(1, min(max_count, rank))
    return np.maximum(values[::-1][:count], 1e-150), vectors[:, ::-1][:, :count].copy()
