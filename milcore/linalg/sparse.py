"""Constructors of sparse matrices."""

import numpy as np
from scipy import sparse

from milcore.linalg.types import FloatArray, IntArray, SparseMatrix


def make_csr(
    data: FloatArray, indices: IntArray, indptr: IntArray, column_count: int
) -> SparseMatrix:
    """Return the CSR array of shape (len(indptr) - 1, column_count) with these components."""
    shape = (len(indptr) - 1, column_count)
    matrix: SparseMatrix = sparse.csr_array((data, indices, indptr), shape)
    return matrix


def make_selection_matrix(indices: IntArray, column_count: int) -> SparseMatrix:
    """Return the CSR array S with `S @ X == X[indices]`, for any X with `column_count` rows."""
    return make_csr(np.ones(len(indices)), indices, np.arange(len(indices) + 1), column_count)
