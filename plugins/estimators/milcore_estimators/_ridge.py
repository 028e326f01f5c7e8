"""Ridge regression with a cross-validated penalty."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from milcore.linalg import AnyArray, FloatArray, Matrix, is_sparse, to_dense

# Relative to the mean squared norm of a centered example.
_PENALTY_GRID = np.logspace(-4, 2, 13)
_INNER_FOLD_COUNT = 4


class LinearMap(NamedTuple):
    """The map `X @ weights + intercepts`, of shapes (n_features, n_outputs) and (n_outputs,)."""

    weights: FloatArray
    intercepts: FloatArray

    def apply(self, X: Matrix) -> FloatArray:
        """Return the outputs, of shape (n_rows, n_outputs)."""
        return np.asarray(X @ self.weights + self.intercepts)


def fit_tuned_ridge(
    X: Matrix, targets: FloatArray, weights: FloatArray, groups: AnyArray
) -> tuple[LinearMap, FloatArray]:
    """Fit a ridge regression, whose penalty is selected on folds that keep `groups` together.

    Args:
        X: Shape (n, n_features), in float64.
        targets: Shape (n, n_outputs), with NaN for missing values.
        weights: Positive, of shape (n,).
        groups: Shape (n,).

    Returns:
        The solution, and the held-out predictions for its penalty, of shape (n, n_outputs).
    """
    is_missing = np.isnan(targets)
    if not is_missing.any():
        penalty, held_out = _select_penalty(X, targets, weights, groups)
        return next(iter_ridge_path(X, targets, weights, np.array([penalty]))), held_out
    held_out = np.full(targets.shape, np.nan)
    result = LinearMap(np.zeros((X.shape[1], targets.shape[1])), np.zeros(targets.shape[1]))
    for column in np.flatnonzero(~is_missing.all(axis=0)):
        rows = np.flatnonzero(~is_missing[:, column])
        column_map, held_out[rows, column : column + 1] = fit_tuned_ridge(
            X[rows], targets[rows, column, None], weights[rows], groups[rows]
        )
        result.weights[:, column] = column_map.weights[:, 0]
        result.intercepts[column] = column_map.intercepts[0]
    return result, held_out


def iter_ridge_path(
    X: Matrix, targets: FloatArray, weights: FloatArray, penalties: FloatArray
) -> Iterator[LinearMap]:
    """Yield the solution for each of `penalties`, from one eigendecomposition.

    Dense features are standardized. Sparse features are only centered.
    """
    weights = weights / weights.sum()
    root_weights = np.sqrt(weights)[:, None]
    target_mean = weights @ targets
    weighted_targets = root_weights * (targets - target_mean)
    mean = weights @ X
    scale = np.ones(X.shape[1])
    is_tall = X.shape[1] <= X.shape[0]
    if not is_sparse(X):
        scale = np.sqrt(weights @ (X - mean) ** 2)
        scale[scale <= 1e-9 * np.abs(mean)] = np.inf  # A constant column gets the weight 0.
    # `X - offset` is centered. A wide sparse matrix is centered implicitly, to stay sparse.
    offset = mean
    if is_tall or not is_sparse(X):
        X = (to_dense(X) - mean) / scale
        offset = np.zeros(X.shape[1])

    if is_tall:
        weighted_features = root_weights * X
        eigenvalues, eigenvectors = np.linalg.eigh(weighted_features.T @ weighted_features)
        projected_targets = eigenvectors.T @ (weighted_features.T @ weighted_targets)
    else:
        products = X @ offset
        kernel = to_dense(X @ X.T) - products[:, None] - products + offset @ offset
        eigenvalues, eigenvectors = np.linalg.eigh(root_weights * kernel * root_weights.T)
        projected_targets = eigenvectors.T @ weighted_targets
    total_variance = eigenvalues.sum()
    if total_variance <= 1e-12:
        total_variance = np.inf

    for penalty in penalties:
        shrinkage = (eigenvalues + penalty * total_variance)[:, None]
        coefficients = eigenvectors @ (projected_targets / shrinkage)
        if not is_tall:
            dual = root_weights * coefficients
            coefficients = X.T @ dual - np.outer(offset, dual.sum(axis=0))
        coefficients = coefficients / scale[:, None]
        yield LinearMap(coefficients, target_mean - mean @ coefficients)


def _select_penalty(
    X: Matrix, targets: FloatArray, weights: FloatArray, groups: AnyArray
) -> tuple[float, FloatArray]:
    """Return the penalty with the least held-out squared error, and its held-out predictions."""
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    if len(distinct_groups) == 1:  # No validation is possible.
        return float(_PENALTY_GRID[0]), np.broadcast_to(targets.mean(axis=0), targets.shape)
    group_folds = np.random.default_rng(0).permutation(len(distinct_groups)) % _INNER_FOLD_COUNT
    folds = group_folds[group_indices]
    predictions = np.empty((len(_PENALTY_GRID), *targets.shape))
    for fold in np.unique(folds):
        train = np.flatnonzero(folds != fold)
        test = np.flatnonzero(folds == fold)
        X_test = X[test]
        path = iter_ridge_path(X[train], targets[train], weights[train], _PENALTY_GRID)
        for index, solution in enumerate(path):
            predictions[index, test] = solution.apply(X_test)
    best_index = np.argmin(((predictions - targets) ** 2).sum(axis=2) @ weights)
    return float(_PENALTY_GRID[best_index]), predictions[best_index]
