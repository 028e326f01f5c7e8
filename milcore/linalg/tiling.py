"""Problems whose instances are the unmodified rows, repeated (tiled) once per block.

If every block pools the same bags of rows, a problem can be evaluated chunk by chunk in the process
that stores the rows, with no per-row arrays.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from milcore.linalg.augmented_points import AugmentedPoints
from milcore.linalg.points import Points
from milcore.linalg.segments import SegmentPooling
from milcore.linalg.sparse import make_csr, make_selection_matrix
from milcore.linalg.types import FloatArray, IntArray, SparseMatrix


class TiledInstanceMap(sparse.csr_array):
    """The instance map in which instance b * n_rows + r is row r in block b.

    The CSR arrays are built on first access, and every derived matrix is an ordinary CSR array. A
    solver may therefore check for this class and operate on the rows directly.
    """

    n_rows: int
    n_blocks: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # SciPy constructs the results of operations by calling the operand's class.
        return sparse.csr_array(*args, **kwargs)

    @staticmethod
    def from_dimensions(n_rows: int, n_blocks: int, n_points: int) -> "TiledInstanceMap":
        """Return the map of the first `n_rows` of `n_points` points, in each of `n_blocks`."""
        instance_map: TiledInstanceMap = object.__new__(TiledInstanceMap)
        instance_map.n_rows = n_rows
        instance_map.n_blocks = n_blocks
        instance_map.maxprint = 50  # SciPy's default, which its constructor would set.
        instance_map._shape = (n_rows * n_blocks, n_points * n_blocks)
        return instance_map

    def __reduce__(self) -> tuple[Any, ...]:
        n_points = self.shape[1] // self.n_blocks
        return TiledInstanceMap.from_dimensions, (self.n_rows, self.n_blocks, n_points)

    @cached_property
    def data(self) -> FloatArray:
        return np.ones(self.shape[0])

    @cached_property
    def indptr(self) -> IntArray:
        return np.arange(self.shape[0] + 1, dtype=np.int32 if self.shape[1] < 2**31 else np.int64)

    @cached_property
    def indices(self) -> IntArray:
        return self.indptr[:-1].reshape(self.n_rows, self.n_blocks).T.flatten()

    def __getitem__(self, index: object) -> Any:
        if not (isinstance(index, np.ndarray) and index.ndim == 1 and index.dtype.kind == "i"):
            return super().__getitem__(index)
        blocks, rows = np.divmod(index, self.n_rows)
        columns = rows * self.n_blocks + blocks % self.n_blocks
        return make_selection_matrix(columns, self.shape[1])

    def __matmul__(self, other: Any) -> Any:
        is_materialized = "data" in vars(self)
        if is_materialized or np.shape(other) != self.shape[1:]:
            return super().__matmul__(other)
        return np.reshape(other, (-1, self.n_blocks))[: self.n_rows].T.flatten()


@dataclass(frozen=True, eq=False)
class Tiling:
    """The structure of a tiled problem with n bags of rows.

    Segment b * n + i consists of the rows `offsets[i]:offsets[i + 1]` of `base`, in block b.

    Attributes:
        base: The points, without auxiliary rows.
        offsets: The row offsets of the bags, of shape (n + 1,).
        auxiliary_rows: The auxiliary rows; may be empty.
        bag_term_map: The map from the auxiliary rows' scores to the bag terms, or None.
    """

    base: Points
    offsets: IntArray
    auxiliary_rows: FloatArray
    bag_term_map: SparseMatrix | None

    @staticmethod
    def from_instance_map(
        points: Points,
        instance_map: SparseMatrix,
        offsets: IntArray,
        outside: SparseMatrix | None,
        pooling: SegmentPooling,
    ) -> "Tiling | None":
        """Return the tiling of a `MILProblem` with these fields, or None if it is not tiled."""
        if not isinstance(instance_map, TiledInstanceMap):
            return None
        base = points
        auxiliary_rows: FloatArray = np.empty((0, 0))
        if isinstance(points, AugmentedPoints):
            base = points.base
            auxiliary_rows = points.auxiliary_rows
        if instance_map.n_rows != base.shape[0] or np.ndim(base.constant):
            return None

        n_blocks = instance_map.n_blocks
        bag_offsets = offsets[: (len(offsets) - 1) // n_blocks + 1]
        if not np.array_equal(np.diff(offsets), np.tile(np.diff(bag_offsets), n_blocks)):
            return None
        if n_blocks > 1 and pooling.restricted(np.arange(1)) is not pooling:
            return None  # The pooling depends on the segment, so it may differ between blocks.

        if outside is None:
            return Tiling(base, bag_offsets, auxiliary_rows, None)
        first_auxiliary_column = instance_map.n_rows * n_blocks
        if np.any(outside.indices < first_auxiliary_column):
            return None
        columns = outside.indices - first_auxiliary_column
        column_count = len(auxiliary_rows) * n_blocks
        bag_term_map = make_csr(outside.data, columns, outside.indptr, column_count)
        return Tiling(base, bag_offsets, auxiliary_rows, bag_term_map)

    def compute_bag_terms(self, W: FloatArray) -> FloatArray | float:
        """Return <W, u> for every bag, or 0.0 if there are no bag terms."""
        if self.bag_term_map is None:
            return 0.0
        auxiliary_scores = self.auxiliary_rows @ W[:, self.base.shape[1] : -1].T
        return np.asarray(self.bag_term_map @ auxiliary_scores.ravel())

    def shift_bag_term_map(self, n_rows: int, n_blocks: int) -> SparseMatrix | None:
        """Return `bag_term_map` for points in which `n_rows` rows precede the auxiliary rows."""
        term_map = self.bag_term_map
        if term_map is None:
            return None
        shift = n_rows * n_blocks
        columns = term_map.indices + np.int64(shift)
        return make_csr(term_map.data, columns, term_map.indptr, term_map.shape[1] + shift)
