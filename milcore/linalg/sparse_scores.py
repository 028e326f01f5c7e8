"""Scores for instance maps that use few (row, block) pairs, as when each row has its own task.

The full (n_rows, n_blocks) score matrix would then take much more memory than the data.
"""

import numpy as np
from scipy import sparse

from milcore.linalg.points import Points
from milcore.linalg.tiling import TiledInstanceMap
from milcore.linalg.types import FloatArray, IntArray, SparseMatrix, is_sparse

_MIN_SPARSITY_RATIO = 16  # Score pairs individually if the full matrix is this many times larger.
_CHUNK_VALUES = 2**20  # Limits the temporary copy of the rows to 8 MB.


def uses_few_pairs(points: Points, instance_map: SparseMatrix) -> bool:
    """Return True if `instance_map` uses only a small fraction of the score matrix."""
    if not points.explicit or isinstance(instance_map, TiledInstanceMap):
        return False
    return _MIN_SPARSITY_RATIO * instance_map.nnz < instance_map.shape[1]


def compute_paired_scores(
    points: Points, W: FloatArray, rows: IntArray, blocks: IntArray
) -> FloatArray:
    """Return `points.scores(W)[rows, blocks]`, avoiding the full score matrix if it is large."""
    if not points.explicit or _MIN_SPARSITY_RATIO * len(rows) >= points.shape[0] * len(W):
        return np.asarray(points.scores(W)[rows, blocks])
    scores = points.constants[rows] * W[blocks, -1]
    order = np.argsort(rows, kind="stable")
    pairs_per_chunk = max(1, int(_CHUNK_VALUES / points.values_per_row))
    for start in range(0, len(rows), pairs_per_chunk):
        chunk = order[start : start + pairs_per_chunk]
        distinct_rows, inverse = np.unique(rows[chunk], return_inverse=True)
        X = points.get_rows(distinct_rows)[inverse]
        if is_sparse(X):
            entries = sparse.coo_array(X)
            products = entries.data * W[blocks[chunk][entries.row], entries.col]
            scores[chunk] += np.bincount(entries.row, products, len(chunk))
        else:
            scores[chunk] += np.einsum("ij,ij->i", X, W[blocks[chunk], : X.shape[1]])
    return np.asarray(scores)


def compute_instance_scores(
    points: Points, instance_map: SparseMatrix, W: FloatArray, intercept: bool = True
) -> FloatArray:
    """Return a new array of <W, z> for each instance z, of shape (n_instances,)."""
    if not (intercept and uses_few_pairs(points, instance_map)):
        return np.asarray(instance_map @ points.scores(W, intercept).ravel())
    instance_count = instance_map.shape[0]
    rows, blocks = np.divmod(instance_map.indices, len(W))
    term_scores = instance_map.data * compute_paired_scores(points, W, rows, blocks)
    instance_indices = np.repeat(np.arange(instance_count), np.diff(instance_map.indptr))
    return np.bincount(instance_indices, term_scores, instance_count).astype(float, copy=False)
