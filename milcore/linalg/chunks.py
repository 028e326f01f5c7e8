"""Chunks of consecutive complete bags: the unit of work for data on disk or on Dask workers."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import overload

import numpy as np
from scipy import sparse

from milcore.linalg.segments import make_segment_sum_matrix
from milcore.linalg.types import AnyArray, FloatArray, IntArray, Matrix, SparseMatrix, is_sparse

# From this many values per bag, one BLAS call per bag is faster than SciPy's sparse product.
MIN_BLAS_BAG_VALUES = 2**13


def iter_bag_chunks(
    offsets: IntArray, split_rows: IntArray, bag_arrays: Sequence[AnyArray]
) -> Iterator[tuple[int, int, list[AnyArray]]]:
    """Split the bags into chunks, at the first bag boundary at or after each of `split_rows`.

    Yields:
        The chunk's first row, its end row (exclusive), and a list of its zero-based offsets
        followed by its slice of each of `bag_arrays`, which have one entry per bag.
    """
    bag_count = len(offsets) - 1
    boundaries = np.unique(np.r_[0, np.searchsorted(offsets, split_rows), bag_count])
    for first_bag, end_bag in pairwise(boundaries):
        chunk_offsets = offsets[first_bag : end_bag + 1] - offsets[first_bag]
        chunk_arrays = [array[first_bag:end_bag] for array in bag_arrays]
        yield int(offsets[first_bag]), int(offsets[end_bag]), [chunk_offsets, *chunk_arrays]


def compute_bag_sums(weights: FloatArray, rows: Matrix, offsets: IntArray) -> Matrix:
    """Return each bag's weighted sum of `rows`, as float64 of shape (n_bags, n_features)."""
    weights = weights.astype(np.result_type(rows.dtype, np.float32), copy=False)
    if is_sparse(rows) or rows.size < MIN_BLAS_BAG_VALUES * (len(offsets) - 1):
        return (make_segment_sum_matrix(weights, offsets) @ rows).astype(np.float64, copy=False)
    sums = [weights[start:end] @ rows[start:end] for start, end in pairwise(offsets.tolist())]
    return np.array(sums, np.float64)


@overload
def stack_rows(matrices: Sequence[SparseMatrix]) -> SparseMatrix: ...
@overload
def stack_rows(matrices: Sequence[Matrix]) -> Matrix: ...
def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Stack `matrices` vertically. They must be all dense or all sparse."""
    if is_sparse(matrices[0]):
        stacked: Matrix = sparse.vstack(matrices, format="csr")
        return stacked
    return np.vstack([np.asarray(matrix) for matrix in matrices])
