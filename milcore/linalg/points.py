"""The feature matrix interface that solvers use, and its implementation for arrays."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from scipy import sparse

from milcore.linalg.chunks import compute_bag_sums, iter_bag_chunks, stack_rows
from milcore.linalg.segments import SegmentPooling, make_mean_weights
from milcore.linalg.sparse import make_csr
from milcore.linalg.types import (
    AnyArray,
    FloatArray,
    IntArray,
    Matrix,
    SparseMatrix,
    is_sparse,
    to_dense,
)

T = TypeVar("T")

# Smaller float32 data is computed in float64, so that both dtypes give the same model.
MAX_UPCAST_VALUES = 2**22
READ_CHUNK_VALUES = 2**23  # Large enough to use all BLAS threads.
CAST_CHUNK_VALUES = 2**16  # Small enough that the converted copy stays in the CPU cache.
BAG_CHUNK_VALUES = 2**21  # Small enough that a second product finds the chunk in the CPU cache.
MAX_GATHER_FRACTION = 1 / 8  # Below this fraction of the rows, indexing is faster than a pass.


class Points(ABC):
    """A feature matrix of shape (n, d), with a constant feature for the intercept.

    Weights `W` have shape (k, d + 1), with one row per block and the weight of the constant
    feature last. `V` is `W` without that column. The abstract methods ignore the constant feature.

    Attributes:
        shape: (n, d).
        constant: The value of the constant feature, as a scalar or of shape (n,).
        explicit: False if the rows are defined only implicitly, by a kernel.
    """

    shape: tuple[int, int]
    constant: float | FloatArray = 0.0
    explicit = True
    _score_cache: tuple[FloatArray, FloatArray] | None = None  # (W, scores)
    _bag_mean_cache: tuple[IntArray, Matrix] | None = None  # (offsets, means)

    @abstractmethod
    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        """Return a new (n, k) array of the inner products of the rows with the rows of `V`."""

    @abstractmethod
    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        """Return `A @ X`, of shape (m, d), for dense or sparse `A` of shape (m, n)."""

    @abstractmethod
    def get_rows(self, indices: IntArray) -> Matrix:
        """Return the rows at `indices`, which must be strictly increasing, in memory."""

    @abstractmethod
    def compute_squared_row_norms(self) -> FloatArray:
        """Return the squared norm of each row, of shape (n,)."""

    def compute_gram(self, indices: IntArray) -> FloatArray:
        """Return the dense Gram matrix of the rows at `indices`."""
        rows = self.get_rows(indices).astype(np.float64)
        return to_dense(rows @ rows.T)

    def metric(self, V: Matrix) -> FloatArray:
        """Return M(V), such that the inner product of U and V is sum(U * M(V))."""
        return to_dense(V)

    def lift_weights(self, W: FloatArray) -> FloatArray:
        """Express `W` in the coordinates of the points that these were derived from.

        This inverts the change of coordinates by `take` or `make_linear_combinations`.
        """
        return W

    def make_linear_combinations(self, A: Matrix) -> "Points":
        """Return the points with the rows `A @ X`, for `A` of shape (m, n)."""
        return self._make_combined_points(A).with_constant(A @ self.constants)

    def take(self, indices: IntArray) -> "Points":
        """Return the rows at `indices` as in-memory points."""
        return ArrayPoints(self.get_rows(indices)).with_constant(self.constants[indices])

    def with_constant(self, value: float | FloatArray) -> Self:
        """Return a shallow copy with this constant feature. A `value` of 0 means no intercept."""
        points = copy.copy(self)
        points.constant = value
        points._score_cache = None
        vars(points).pop("constants", None)
        return points

    @cached_property
    def constants(self) -> FloatArray:
        """The constant feature of every row, of shape (n,)."""
        return np.broadcast_to(self.constant, self.shape[0])

    @property
    def values_per_row(self) -> float:
        """The mean number of stored values per row."""
        return self.shape[1]

    def scores(self, W: FloatArray, intercept: bool = True) -> FloatArray:
        """Return the read-only (n, k) scores under `W`. The result for the last `W` is cached.

        Auxiliary columns of `W`, between the d feature weights and the intercept, are ignored.
        """
        cache = self._score_cache
        if cache is None or not np.array_equal(cache[0], W):
            V = W[:, :-1][:, : self.shape[1]]
            if W.any():
                scores = self.compute_inner_products(V)
            else:
                scores = np.zeros((self.shape[0], len(W)))
            scores += np.multiply.outer(self.constant, W[:, -1])
            scores.flags.writeable = False
            cache = (W.copy(), scores)
            self._score_cache = cache
        if intercept:
            return cache[1]
        return np.asarray(cache[1] - np.multiply.outer(self.constant, W[:, -1]))

    def combine_rows(self, A: FloatArray, intercept: bool = True) -> FloatArray:
        """Apply the adjoint of `scores` to `A` of shape (n, k).

        Returns:
            The W of shape (k, d + 1) whose block b is sum_r A[r, b] * (row r).
        """
        intercepts = A.T @ self.constants.copy() if intercept else np.zeros(A.shape[1])
        return np.column_stack([to_dense(self.compute_weighted_sums(A.T)), intercepts])

    def compute_squared_norm(self, W: FloatArray) -> float:
        """Return ||W||^2, including the auxiliary columns and the intercept."""
        if self.explicit:
            return float(np.vdot(W, W))
        V = W[:, : self.shape[1]]
        linear_weights = W[:, self.shape[1] :]
        return float(np.vdot(V, self.metric(V)) + np.vdot(linear_weights, linear_weights))

    def map_bag_chunks(
        self, function: Callable[..., T], offsets: IntArray, *bag_arrays: AnyArray
    ) -> list[T]:
        """Return `function(rows, offsets, *bag_arrays)` for each chunk of consecutive bags.

        `function` runs in the process that stores the rows. It receives the chunk's zero-based
        offsets and its slice of each of `bag_arrays`, which have one entry per bag.
        """
        rows_per_chunk = max(1, int(BAG_CHUNK_VALUES // self.values_per_row))
        chunks = iter_bag_chunks(offsets, np.arange(0, offsets[-1], rows_per_chunk), bag_arrays)
        return [
            function(self._read_row_range(start, end), *arguments)
            for start, end, arguments in chunks
        ]

    def map_score_chunks(
        self, W: FloatArray, function: Callable[..., T], offsets: IntArray, *bag_arrays: AnyArray
    ) -> list[T]:
        """Like `map_bag_chunks`, but `function` receives the scores under `W` instead of rows."""
        return [function(self.scores(W), offsets, *bag_arrays)]

    def compute_pooled_scores(
        self, W: FloatArray, offsets: IntArray, pooling: SegmentPooling
    ) -> FloatArray:
        """Return the pooled score of each bag in each block, of shape (n_bags, k)."""

        def pool_chunk(scores: FloatArray, chunk_offsets: IntArray, bags: IntArray) -> FloatArray:
            return pooling.restricted(bags)(scores, chunk_offsets)

        bag_indices = np.arange(len(offsets) - 1)
        return np.concatenate(self.map_score_chunks(W, pool_chunk, offsets, bag_indices))

    def compute_bag_means(self, offsets: IntArray) -> Matrix:
        """Return each bag's mean row, of shape (n_bags, d). It is cached, so do not modify it."""
        if self._bag_mean_cache is None or not np.array_equal(self._bag_mean_cache[0], offsets):
            means = stack_rows(self.map_bag_chunks(_compute_chunk_means, offsets))
            self._bag_mean_cache = (offsets, means)
        return self._bag_mean_cache[1]

    def _read_row_range(self, start: int, end: int) -> Matrix:
        return self.get_rows(np.arange(start, end))

    def _make_combined_points(self, A: Matrix) -> "Points":
        return ArrayPoints(self.compute_weighted_sums(A))


def _compute_chunk_means(rows: Matrix, offsets: IntArray) -> Matrix:
    return compute_bag_sums(make_mean_weights(offsets), rows, offsets)


class ArrayPoints(Points):
    """A dense, CSR or memory-mapped array, which is read in chunks and never copied.

    Args:
        X: The feature matrix, of shape (n, d).
        max_upcast_values: A float32 or float16 `X` with more values than this is computed in
            float32. Any other is computed in float64.
    """

    def __init__(self, X: Matrix, max_upcast_values: int = MAX_UPCAST_VALUES) -> None:
        self.X = X
        self.shape = (X.shape[0], X.shape[1])
        value_count = max(1, X.nnz if is_sparse(X) else X.shape[0] * X.shape[1])
        use_float32 = X.dtype in (np.float32, np.float16) and value_count > max_upcast_values
        self.dtype = np.dtype(np.float32 if use_float32 else np.float64)
        if X.dtype != self.dtype:
            chunk_values = CAST_CHUNK_VALUES
        elif is_sparse(X):
            chunk_values = value_count
        else:
            chunk_values = READ_CHUNK_VALUES
        self._rows_per_chunk = max(1, chunk_values * X.shape[0] // value_count)

    @property
    def values_per_row(self) -> float:
        return max(1, self.X.nnz / self.shape[0]) if is_sparse(self.X) else self.shape[1]

    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        products = np.empty((self.shape[0], len(V)))
        columns = np.ascontiguousarray(V.T, dtype=self.dtype)
        for row_slice, chunk in self._iter_chunks():
            if isinstance(chunk, np.ndarray):
                np.matmul(chunk, columns, out=products[row_slice])
            else:
                products[row_slice] = chunk @ columns
        return products

    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        if is_sparse(A):
            return self._compute_sparse_weighted_sums(A.tocsr())
        row_count = self.shape[0]
        if row_count > self._rows_per_chunk:
            used_rows = np.flatnonzero(A.any(axis=0))
            if len(used_rows) < MAX_GATHER_FRACTION * row_count:
                return np.asarray(A[:, used_rows] @ self.get_rows(used_rows), dtype=float)
        sums = np.zeros((A.shape[0], self.shape[1]))
        for row_slice, chunk in self._iter_chunks():
            sums += A[:, row_slice].astype(self.dtype, copy=False) @ chunk
        return sums

    def get_rows(self, indices: IntArray) -> Matrix:
        if len(indices) != self.shape[0]:
            return self.X[indices]
        # Slicing copies a sparse matrix, and loads an array that is stored in files.
        return self.X if is_sparse(self.X) else self.X[:]

    def compute_squared_row_norms(self) -> FloatArray:
        squared_norms = np.empty(self.shape[0])
        for row_slice, chunk in self._iter_chunks():
            if is_sparse(chunk):
                squared_norms[row_slice] = np.ravel(chunk.multiply(chunk).sum(axis=1))
            else:
                squared_norms[row_slice] = np.einsum("ij,ij->i", chunk, chunk)
        return squared_norms

    def _read_row_range(self, start: int, end: int) -> Matrix:
        if end - start >= self.shape[0] and is_sparse(self.X):
            return self.X.astype(self.dtype, copy=False)
        return self.X[start:end].astype(self.dtype, copy=False)

    def _iter_chunks(self) -> Iterator[tuple[slice, Matrix]]:
        for start in range(0, self.shape[0], self._rows_per_chunk):
            end = start + self._rows_per_chunk
            yield slice(start, end), self._read_row_range(start, end)

    def _compute_sparse_weighted_sums(self, A: SparseMatrix) -> Matrix:
        """Return `A @ X` for a CSR matrix `A`, without converting all of X to another dtype."""
        X = self.X
        if is_sparse(X):
            product: SparseMatrix = sparse.csr_array(A.astype(self.dtype) @ X)
            return product
        if type(X) is np.ndarray and X.dtype == np.float64 and X.flags.c_contiguous:
            return A @ X
        if isinstance(X, np.ndarray) and np.array_equal(A.indptr, np.arange(A.shape[0] + 1)):
            # Each row of A has exactly one entry.
            return np.asarray(X[A.indices] * A.data[:, None], dtype=float)
        if A.nnz * self.shape[1] <= READ_CHUNK_VALUES:
            used_rows, local_indices = np.unique(A.indices, return_inverse=True)
            A = make_csr(A.data, local_indices, A.indptr, len(used_rows))
            return A @ self.get_rows(used_rows).astype(np.float64)
        sums = np.zeros((A.shape[0], self.shape[1]))
        by_column = sparse.csc_array(A, dtype=self.dtype)
        for row_slice, chunk in self._iter_chunks():
            weights = by_column[:, row_slice].tocsr()
            nonempty_rows = np.flatnonzero(np.diff(weights.indptr))
            sums[nonempty_rows] += weights[nonempty_rows] @ chunk
        return sums
