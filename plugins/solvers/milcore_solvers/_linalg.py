"""Matrix operations that several solvers use."""

import numpy as np
from scipy import sparse

from milcore.linalg import FloatArray, Matrix, Points, SparseMatrix, is_sparse, spread, to_dense

# On rows in the CPU cache, up to this many matrix-vector products beat one matrix-matrix product.
MAX_SEPARATE_PRODUCTS = 4


def compute_chunk_scores(rows: Matrix, W: FloatArray) -> FloatArray:
    """Return the scores of a chunk of rows, without the intercept and in the rows' precision.

    Args:
        rows: Shape (n_rows, n_features).
        W: Shape (n_blocks, n_columns). Only the first `n_features` columns are used.

    Returns:
        Shape (n_blocks, n_rows).
    """
    coefficients = W[:, : rows.shape[1]].astype(np.result_type(rows.dtype, np.float32))
    if is_sparse(rows) or len(coefficients) > MAX_SEPARATE_PRODUCTS:
        return np.ascontiguousarray((rows @ coefficients.T).T)
    return np.array([rows @ vector for vector in coefficients])


def apply_metric(points: Points, W: Matrix) -> FloatArray:
    """Return M(W), of the shape of W, such that the inner product <V, W> is sum(V * M(W)).

    M is the identity for explicit features, and multiplies by the Gram matrix for a kernel.
    """
    return np.hstack([points.metric(W[:, :-1]), to_dense(W[:, [-1]])])


def factorize_gram(gram: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute explicit features that reproduce a Gram matrix of shape (n_rows, n_rows).

    Returns:
        features: Shape (n_rows, rank), with `gram = features @ features.T`.
        to_coefficients: Shape (rank, n_rows). Weights w on `features` are equivalent to the
            kernel coefficients `w @ to_coefficients`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    keep_mask = eigenvalues > 1e-13 * max(eigenvalues[-1], 1e-300)
    keep_mask[-1] = True
    roots = np.sqrt(np.maximum(eigenvalues[keep_mask], 1e-300))
    return eigenvectors[:, keep_mask] * roots, (eigenvectors[:, keep_mask] / roots).T


def split_map_by_block(instance_map: SparseMatrix, n_blocks: int) -> SparseMatrix:
    """Reshape an instance map so that row `j * n_blocks + b` builds block b of instance j.

    Args:
        instance_map: Shape (n_instances, n_rows * n_blocks).
        n_blocks: The number of rows of W.

    Returns:
        Shape (n_instances * n_blocks, n_rows).
    """
    if n_blocks == 1:
        return instance_map
    n_instances, n_columns = instance_map.shape
    rows, blocks = np.divmod(instance_map.indices, n_blocks)
    output_rows = spread(np.arange(n_instances) * n_blocks, instance_map.indptr) + blocks
    shape = (n_instances * n_blocks, n_columns // n_blocks)
    block_map: SparseMatrix = sparse.csr_array((instance_map.data, (output_rows, rows)), shape)
    return block_map


def build_instances(
    points: Points, instance_map: SparseMatrix, n_blocks: int, intercept: bool = True
) -> Matrix:
    """Materialize the instances, each in the layout of `W.ravel()`.

    Returns:
        Shape (n_instances, n_weights). It is sparse if the rows of `points` are.
    """
    block_map = split_map_by_block(instance_map, n_blocks)
    shape = (instance_map.shape[0], n_blocks * (points.shape[1] + 1))
    features = points.compute_weighted_sums(block_map)
    constants = intercept * (block_map @ points.constants)
    if is_sparse(features):
        constant_column = sparse.csr_array(constants[:, None])
        blocks: SparseMatrix = sparse.hstack([features, constant_column], format="csr")
        return blocks.reshape(*shape).tocsr()
    return np.column_stack([features, constants]).reshape(shape)
