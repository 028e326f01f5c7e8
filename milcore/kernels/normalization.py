"""The normalized set kernel, which scales each bag's mean in feature space to unit norm."""

import numpy as np
from scipy import sparse

from milcore.data.bags import Bags
from milcore.data.matrices import make_points
from milcore.linalg import (
    FloatArray,
    IntArray,
    Kernel,
    Matrix,
    Points,
    make_segment_sum_matrix,
    spread,
)

_GRAM_CHUNK_ROWS = 256  # Bounds the memory for the Gram matrix of a large bag.


class ScaledPoints(Points):
    """The rows of `base`, each multiplied by its entry of `factors`, of shape (n_rows,)."""

    def __init__(self, base: Points, factors: FloatArray) -> None:
        self.base = base
        self.factors = factors
        self.shape = base.shape

    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        return np.asarray(self.factors[:, None] * self.base.compute_inner_products(V))

    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        return self.base.compute_weighted_sums(A @ sparse.diags_array(self.factors))

    def get_rows(self, indices: IntArray) -> Matrix:
        rows: Matrix = sparse.diags_array(self.factors[indices]) @ self.base.get_rows(indices)
        return rows

    def compute_squared_row_norms(self) -> FloatArray:
        return np.asarray(self.factors**2 * self.base.compute_squared_row_norms())


def compute_bag_normalizers(bags: Bags, kernel: Kernel | None) -> FloatArray:
    """Return the inverse norm of each bag's mean, of shape (n_bags,).

    The mean is taken in the feature space of `kernel`, or in the input space if that is None.
    """
    if kernel is None:
        instance_weights = spread(1 / bags.sizes, bags.offsets)
        averaging_matrix = make_segment_sum_matrix(instance_weights, bags.offsets)
        bag_means = make_points(bags.X).make_linear_combinations(averaging_matrix)
        return compute_inverse_norms(bag_means.compute_squared_row_norms())
    gram_sums = np.zeros(len(bags))
    for bag_index, bag in enumerate(bags):
        rows = make_points(bag).get_rows(np.arange(bag.shape[0]))
        for start in range(0, bag.shape[0], _GRAM_CHUNK_ROWS):
            gram_sums[bag_index] += kernel(rows[start : start + _GRAM_CHUNK_ROWS], rows).sum()
    return compute_inverse_norms(gram_sums / bags.sizes**2.0)


def compute_inverse_norms(squared_norms: FloatArray) -> FloatArray:
    """Return 1 / sqrt(squared_norms), with 0 for a zero norm."""
    return np.asarray(np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5)
