"""A feature matrix whose rows are indices into a smaller array."""

from functools import cached_property

from milcore.linalg.points import ArrayPoints, Points
from milcore.linalg.sparse import make_selection_matrix
from milcore.linalg.types import FloatArray, IntArray, Matrix, SparseMatrix


class IndexedPoints(Points):
    """The matrix `X[index]`, which is never materialized. `index` may repeat rows.

    A solver may check for this class and operate on `X` directly.
    """

    def __init__(self, X: Matrix, index: IntArray) -> None:
        self.X = X
        self.index = index
        self.shape = (len(index), X.shape[1])
        self._distinct_points = ArrayPoints(X)

    @property
    def values_per_row(self) -> float:
        return self._distinct_points.values_per_row

    def compute_inner_products(self, V: FloatArray) -> FloatArray:
        return self._distinct_points.compute_inner_products(V)[self.index]

    def compute_weighted_sums(self, A: Matrix) -> Matrix:
        return self._distinct_points.compute_weighted_sums(A @ self._selection_matrix)

    def get_rows(self, indices: IntArray) -> Matrix:
        return self.X[self.index[indices]]

    def compute_squared_row_norms(self) -> FloatArray:
        return self._distinct_points.compute_squared_row_norms()[self.index]

    @cached_property
    def _selection_matrix(self) -> SparseMatrix:
        return make_selection_matrix(self.index, self.X.shape[0])
