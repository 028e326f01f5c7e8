"""Points in the feature space of a kernel, in representer coordinates.

Block b of the weights represents sum_r V[b, r] * Phi(x_r). A row is therefore a unit vector, and
the metric is the Gram matrix K.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from milcore.linalg.points import Points
from milcore.linalg.sparse import make_csr, make_selection_matrix
from milcore.linalg.types import FloatArray, IntArray, Matrix, SparseMatrix, is_sparse, to_dense
from milcore.utils import MilcoreWarning, Option, TooLargeError

Kernel = Callable[[Matrix, Matrix], FloatArray]

MAX_GRAM_ROWS = 20_000  # A Gram matrix with this many rows takes 3.2 GB.
SLOW_KERNEL_ROW_COUNT = 30_000  # From here, even a fit with few support vectors takes seconds.
_KERNEL_CHUNK_VALUES = 2**21  # Limits each temporary block of kernel values to 16 MB.
_MIN_BLAS_DENSITY = 1 / 4  # From this fraction of nonzeros, BLAS is faster than a sparse product.
_DIAGONAL_CHUNK_ROWS = 128  # The diagonal is read from small blocks, to limit off-diagonal work.


def check_gram_size(row_count: int, limit: int = MAX_GRAM_ROWS) -> None:
    """Raise `TooLargeError` if a Gram matrix would have more than `limit` rows."""
    if row_count > limit:
        gigabytes = 8 * row_count * row_count / 1e9
        raise TooLargeError(
            f"this needs a {row_count:,} x {row_count:,} Gram matrix ({gigabytes:,.1f} GB), and "
            f"the limit is {limit:,} rows; set ",
            Option("n_components"),
            " for a Nyström approximation",
        )


class GramPoints(Points):
    """Points that are defined by a precomputed Gram matrix `K`, of shape (n, n)."""

    explicit = False
    # The coefficients of these points over the points that they were derived from.
    _source_coefficients: Matrix | None = None
    _metric_cache: tuple[FloatArray, FloatArray] | None = None  # (V, V @ K)

    def __init__(self, K: FloatArray) -> None:
        self.K = K
        self.shape = (len(K), len(K))

    def metric(self, V: Matrix) -> FloatArray:
        if is_sparse(V):
            return self._multiply_by_gram(V)
        # A solver step changes few coordinates, so updating the cached product is cheaper.
        base_product: FloatArray | float = 0.0
        update = V
        if self._metric_cache is not None and self._metric_cache[0].shape == V.shape:
            difference = V - self._metric_cache[0]
            if np.count_nonzero(difference) < np.count_nonzero(V):
                base_product = self._metric_cache[1]
                update = difference
        product = base_product + self._multiply_by_gram(update)
        self._metric_cache = (V.copy(), product)
        return product.copy()

    def compute_gram(self, indices: IntArray) -> FloatArray:
        return self.K if len(indices) == len(self.K) else self.K[np.ix_(indices, indices)]

    def compute_squared_row_norms(self) -> FloatArray:
        return self.K.diagonal()

    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        return np.ascontiguousarray(self.metric(V).T)

    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        return A

    def get_rows(self, indices: IntArray) -> Matrix:
        return make_selection_matrix(indices, self.shape[0])

    def take(self, indices: IntArray) -> Points:
        subset = GramPoints(self.compute_gram(indices))
        subset._source_coefficients = self.get_rows(indices)
        return subset.with_constant(self.constants[indices])

    def lift_weights(self, W: FloatArray) -> FloatArray:
        if self._source_coefficients is None:
            return W
        return np.column_stack([W[:, :-1] @ self._source_coefficients, W[:, -1]])

    def _multiply_by_gram(self, V: Matrix) -> FloatArray:
        """Return `V @ K`."""
        if not is_sparse(V):
            support = np.flatnonzero(V.any(axis=0))
            if len(support) < _MIN_BLAS_DENSITY * len(self.K):
                return np.asarray(V[:, support] @ self.K[support])
        return np.asarray(V @ self.K)

    def _make_combined_points(self, A: Matrix) -> Points:
        check_gram_size(A.shape[0])
        coefficients = sparse.csr_array(A)
        rows_per_chunk = max(1, 4 * _KERNEL_CHUNK_VALUES // self.shape[0])
        gram_chunks = [
            self.metric(coefficients[start : start + rows_per_chunk]) @ coefficients.T
            for start in range(0, A.shape[0], rows_per_chunk)
        ]
        combined_points = GramPoints(np.vstack(gram_chunks))
        combined_points._source_coefficients = coefficients
        return combined_points


class KernelPoints(GramPoints):
    """The rows of `X` under `kernel`. Rows of K are computed on demand.

    Args:
        X: The feature matrix, of shape (n, d).
        kernel: A function from two matrices to their Gram matrix.
        cache_bytes: The maximum size of the cache of rows of K.
    """

    def __init__(self, X: Matrix, kernel: Kernel, cache_bytes: int = 2**29) -> None:
        row_count = X.shape[0]
        self.X = X
        self.kernel = kernel
        self.shape = (row_count, row_count)
        cache_capacity = min(row_count, cache_bytes // (8 * row_count))
        self._cache = np.empty((cache_capacity, row_count))  # Pages are allocated on first write.
        self._cache_slots = np.full(row_count, -1)  # The cache row of each point, or -1.

    def get_performance_warning(self, needs_all_rows: bool) -> MilcoreWarning | None:
        """Return a warning if Nyström features would be much faster, or None.

        Args:
            needs_all_rows: Whether the fit may use every row of K.
        """
        row_count = self.shape[0]
        exceeds_cache = needs_all_rows and row_count > len(self._cache)
        if row_count < SLOW_KERNEL_ROW_COUNT and not exceeds_cache:
            return None
        return MilcoreWarning(
            f"an exact kernel on {row_count:,} instances may be slow, as its cost is up to "
            "quadratic in the instance count; a Nyström approximation, such as ",
            Option("n_components", 500),
            ", would be much faster",
        )

    def compute_gram(self, indices: IntArray) -> FloatArray:
        check_gram_size(len(indices))
        if (self._cache_slots[indices] >= 0).all():
            return np.asarray(self._cache[np.ix_(self._cache_slots[indices], indices)])
        return to_dense(self.kernel(self.X[indices], self.X[indices]))

    def compute_squared_row_norms(self) -> FloatArray:
        chunk_count = 1 + self.shape[0] // _DIAGONAL_CHUNK_ROWS
        chunks = np.array_split(np.arange(self.shape[0]), chunk_count)
        return np.concatenate([self.compute_gram(indices).diagonal() for indices in chunks])

    def _multiply_by_gram(self, V: Matrix) -> FloatArray:
        by_column = sparse.csc_array(V)
        support = np.flatnonzero(np.diff(by_column.indptr))
        is_cached = self._cache_slots[support] >= 0
        product = self._multiply_by_cached_rows(by_column, support[is_cached])
        uncached_support = support[~is_cached]
        rows_per_chunk = max(1, _KERNEL_CHUNK_VALUES // self.shape[0])
        for start in range(0, len(uncached_support), rows_per_chunk):
            indices = uncached_support[start : start + rows_per_chunk]
            gram_rows = self.kernel(self.X[indices], self.X)
            weights = by_column[:, indices]
            nonempty_rows = np.unique(weights.indices)
            product[nonempty_rows] += weights.tocsr()[nonempty_rows] @ gram_rows
            self._add_to_cache(indices, gram_rows)
        return product

    def _multiply_by_cached_rows(self, V: SparseMatrix, indices: IntArray) -> FloatArray:
        """Return `V[:, indices] @ K[indices]`, for rows of K that are in the cache."""
        weights = V[:, indices].tocsr()
        cached_rows = self._cache[: self._cache_slots.max() + 1]
        slots = self._cache_slots[indices][weights.indices]
        weights_by_slot = make_csr(weights.data, slots, weights.indptr, len(cached_rows))
        if weights_by_slot.nnz > _MIN_BLAS_DENSITY * V.shape[0] * len(cached_rows):
            return weights_by_slot.toarray() @ cached_rows
        return weights_by_slot @ cached_rows

    def _add_to_cache(self, indices: IntArray, gram_rows: FloatArray) -> None:
        """Cache `gram_rows`, which are `K[indices]`, if they fit. Nothing is evicted."""
        start = self._cache_slots.max() + 1
        end = start + len(indices)
        if end <= len(self._cache):
            self._cache_slots[indices] = np.arange(start, end)
            self._cache[start:end] = gram_rows
