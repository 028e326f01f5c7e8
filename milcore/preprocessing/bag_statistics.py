"""Column statistics of each bag. Bag i has the rows `offsets[i]:offsets[i + 1]`."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from milcore.linalg import (
    IntArray,
    Matrix,
    SparseMatrix,
    is_sparse,
    make_csr,
    make_mean_weights,
    spread,
)


def make_averaging_matrix(offsets: IntArray) -> SparseMatrix:
    """Return the sparse (n_bags, n_rows) matrix A for which `A @ X` is the mean of each bag."""
    row_weights = make_mean_weights(offsets)
    row_count = len(row_weights)
    return make_csr(row_weights, np.arange(row_count), offsets, row_count)


def compute_bag_extremes(X: Matrix, offsets: IntArray) -> Matrix:
    """Return each bag's column minima followed by its maxima; shape (n_bags, 2 * n_features)."""
    if is_sparse(X):
        return _compute_sparse_extremes(X, offsets)
    bags = (X[start:end] for start, end in pairwise(offsets))
    return np.array([np.append(bag.min(axis=0), bag.max(axis=0)) for bag in bags])


def _compute_sparse_extremes(X: SparseMatrix, offsets: IntArray) -> SparseMatrix:
    entries = sparse.coo_array(X)
    bag_sizes = np.diff(offsets)
    column_count = X.shape[1]
    # A cell is one column of one bag. Sorting by cell makes its entries contiguous.
    entry_cells = spread(np.arange(len(bag_sizes)), offsets)[entries.row] * column_count
    entry_cells += entries.col
    order = np.argsort(entry_cells, kind="stable")
    cells, starts, counts = np.unique(entry_cells[order], return_index=True, return_counts=True)
    has_implicit_zero = counts != bag_sizes[cells // column_count]
    shape = (len(bag_sizes), column_count)
    blocks = []
    for extremum in (np.minimum, np.maximum):
        values = extremum.reduceat(entries.data[order], starts)
        values = np.where(has_implicit_zero, extremum(values, 0), values)
        blocks.append(sparse.csr_array((values, np.divmod(cells, column_count)), shape))
    extremes: SparseMatrix = sparse.hstack(blocks, format="csr")
    return extremes
