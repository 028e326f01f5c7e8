"""A feature matrix augmented with auxiliary rows, which represent covariates and thresholds.

The augmented matrix is blockdiag(X, S), so W has one auxiliary column per column of S. A bag term
is then a sparse combination of rows, like an instance, and solvers need no special case for it.
"""

import copy
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from milcore.linalg.kernel_points import GramPoints
from milcore.linalg.points import ArrayPoints, Points
from milcore.linalg.types import FloatArray, IntArray, Matrix, is_sparse, to_dense


class AugmentedPoints(Points):
    """The block-diagonal matrix of `base` and the small dense matrix `auxiliary_rows`."""

    def __init__(self, base: Points, auxiliary_rows: FloatArray) -> None:
        self.base = base
        self.auxiliary_rows = auxiliary_rows
        self.shape = (
            base.shape[0] + auxiliary_rows.shape[0],
            base.shape[1] + auxiliary_rows.shape[1],
        )

    @cached_property
    def constant(self) -> FloatArray:  # type: ignore[override]
        """The constant feature of every row, which is 0 for the auxiliary rows."""
        return np.concatenate([self.base.constants, np.zeros(len(self.auxiliary_rows))])

    @property
    def values_per_row(self) -> float:
        return self.base.values_per_row

    def with_constant(self, value: float | FloatArray) -> Self:
        if np.ndim(value):
            value = np.ravel(value)[: self.base.shape[0]]
        points = copy.copy(self)
        points.base = self.base.with_constant(value)
        for cached_name in ("constant", "constants"):
            vars(points).pop(cached_name, None)
        return points

    def scores(self, W: FloatArray, intercept: bool = True) -> FloatArray:
        auxiliary_scores = self.auxiliary_rows @ W[:, self.base.shape[1] : self.shape[1]].T
        return np.vstack([self.base.scores(W, intercept), auxiliary_scores])

    def take(self, indices: IntArray) -> Points:
        base_indices = indices[indices < self.base.shape[0]]
        auxiliary_count = len(indices) - len(base_indices)
        constants = np.pad(self.base.constants[base_indices], (0, auxiliary_count))
        return ArrayPoints(self.get_rows(indices)).with_constant(constants)

    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        base_weights, auxiliary_weights = np.hsplit(V, [self.base.shape[1]])
        base_products = self.base.compute_inner_products(base_weights)
        return np.vstack([base_products, self.auxiliary_rows @ auxiliary_weights.T])

    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        base_count = self.base.shape[0]
        if is_sparse(A):
            A = sparse.csr_array(A)
        base_sums = self.base.compute_weighted_sums(A[:, :base_count])
        auxiliary_sums = A[:, base_count:] @ self.auxiliary_rows
        if not is_sparse(base_sums):
            return np.hstack([base_sums, auxiliary_sums])
        sums: Matrix = sparse.hstack([base_sums, sparse.csr_array(auxiliary_sums)], format="csr")
        return sums

    def get_rows(self, indices: IntArray) -> Matrix:
        base_indices, auxiliary_rows = self._split_selection(indices)
        base_rows = self.base.get_rows(base_indices)
        rows: Matrix
        if is_sparse(base_rows):
            rows = sparse.block_diag([base_rows, sparse.csr_array(auxiliary_rows)], format="csr")
        else:
            rows = block_diag(base_rows, auxiliary_rows)
        return rows

    def compute_gram(self, indices: IntArray) -> FloatArray:
        base_indices, auxiliary_rows = self._split_selection(indices)
        base_gram = self.base.compute_gram(base_indices) if len(base_indices) else np.empty((0, 0))
        return np.asarray(block_diag(base_gram, auxiliary_rows @ auxiliary_rows.T))

    def compute_squared_row_norms(self) -> FloatArray:
        auxiliary_norms = np.sum(self.auxiliary_rows**2, axis=1)
        return np.concatenate([self.base.compute_squared_row_norms(), auxiliary_norms])

    def _split_selection(self, indices: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the `indices` that refer to `base`, and the auxiliary rows at the others."""
        base_count = self.base.shape[0]
        auxiliary_indices = indices[indices >= base_count] - base_count
        return indices[indices < base_count], self.auxiliary_rows[auxiliary_indices]


class AugmentedGramPoints(GramPoints, AugmentedPoints):
    """Kernel points with unit auxiliary rows that stay linear: the Gram matrix blockdiag(K, I)."""

    def __init__(self, base: Points, auxiliary_count: int) -> None:
        AugmentedPoints.__init__(self, base, np.eye(auxiliary_count))

    compute_gram = AugmentedPoints.compute_gram
    compute_squared_row_norms = AugmentedPoints.compute_squared_row_norms

    def metric(self, V: Matrix) -> FloatArray:
        base_count = self.base.shape[0]
        # `base` is a `GramPoints`, whose metric also accepts sparse weights.
        weights = sparse.csr_array(V) if is_sparse(V) else V
        base_product = self.base.metric(weights[:, :base_count])
        return np.hstack([base_product, to_dense(weights[:, base_count:])])


def strip_auxiliary_rows(points: Points) -> Points:
    """Return `points` without auxiliary rows."""
    return points.base if isinstance(points, AugmentedPoints) else points
