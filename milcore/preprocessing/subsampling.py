"""The in-memory form of a training set: statistics of each bag, and a subsample of its rows.

Rows and bags are ordered by their values alone, so results do not depend on the input order.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from milcore.data import Bags
from milcore.data.matrices import is_dask, is_in_memory
from milcore.linalg import (
    FloatArray,
    IntArray,
    Matrix,
    Points,
    SparseMatrix,
    is_sparse,
    make_csr,
    make_mean_weights,
    offsets_of,
    stack_rows,
    to_dense,
)
from milcore.preprocessing.bag_statistics import compute_bag_extremes, make_averaging_matrix
from milcore.preprocessing.feature_transforms import (
    RAW_INPUT,
    ColumnSelection,
    FeatureTransform,
    RangeClipping,
    Transforms,
    apply_transform_chain,
)

CLEAN_INPUT = "rows"  # The transform that every feature map starts from. Model files store it.

MIN_ROWS_PER_BAG = 48  # Takes precedence over the row budget, but not over MAX_LOADED_VALUES.
MAX_LOADED_VALUES = 2**25  # Bounds the memory of a subsample, and of data loaded from disk.
MAX_DEDUPLICATED_ROWS = 2**17  # Bounds the time that the search for duplicate rows takes.
TOP_ROW_FRACTION = 2 / 3  # Of a bag's subsample; the remainder represents its other rows.
MAX_MARKED_FRACTION = 1 / 4  # Of a bag's subsample, reserved for its marked witnesses.
MAX_SPARSE_COLUMNS = 50_000  # Only the most frequent columns of sparse rows are used.
MAX_DENSIFIED_COLUMNS = 256  # Sparse rows with at most this many used columns become dense.
# In multiples of a column's typical range, beyond that range. A value past the first distance is
# an artifact. Its column is clipped at the second, where a genuine outlier is still distinct.
ARTIFACT_DISTANCE = 20.0
CLIPPING_DISTANCE = 1.0
CLIPPING_RESOLUTION = 0.5  # The bounds are multiples of at most this fraction of that distance.
# The magnitudes whose squares can be summed in float32.
MIN_SAFE_MAGNITUDE = 1e-9
MAX_SAFE_MAGNITUDE = 1e9
HASH_CHUNK_VALUES = 2**16  # Bounds the float64 copy that hashing makes.

# Maps the rows and offsets of some bags to one priority per row.
RowPriority = Callable[[Matrix, IntArray], FloatArray]


@dataclass(frozen=True, eq=False)
class InstanceSubsample:
    """A subset of the instances of each bag.

    Attributes:
        rows: Matrix of shape (n_rows, n_features). The raw feature vectors. Several instances may
            refer to the same row.
        row_indices: Shape (n_instances,). The index in `rows` of each instance.
        offsets: Shape (n_bags + 1,). Bag i has the instances `offsets[i]:offsets[i + 1]`.
        instance_indices: Shape (n_instances,). The index of each instance in the full training set.
    """

    rows: Matrix
    row_indices: IntArray
    offsets: IntArray
    instance_indices: IntArray

    @property
    def row_count(self) -> int:
        """The number of stored rows."""
        return int(self.rows.shape[0])

    @cached_property
    def averaging(self) -> SparseMatrix:
        """The sparse (n_bags, n_rows) matrix that maps `rows` to bag means."""
        weights = make_mean_weights(self.offsets).astype(np.float32)
        return make_csr(weights, self.row_indices, self.offsets, self.row_count)


class TrainingBags:
    """Training bags in any storage, with their statistics and a subsample in memory.

    Args:
        bags: The training bags.
        points: The rows of `bags`.
        row_budget: The target size of a subsample.
        allow_subsampling: If False, all rows are loaded.

    Attributes:
        input_transforms: The chain from `RAW_INPUT` to `CLEAN_INPUT`.
        means: Matrix of shape (n_bags, n_features). The bag means of `CLEAN_INPUT`.
        extremes: Matrix of shape (n_bags, 2 * n_features). The bag minima and maxima of
            `CLEAN_INPUT`.
        canonical_order: Shape (n_bags,). The bag indices, in an order that depends only on the
            values.
        is_subsampled: False if `uniform_subsample` has every instance.
        uniform_subsample: The rows to which feature maps are fitted.
    """

    def __init__(
        self, bags: Bags, points: Points, row_budget: int, allow_subsampling: bool = True
    ) -> None:
        self.bags = bags
        self.points = points
        column_selection = _fit_column_selection(points, bags.offsets)
        self.input_transforms: dict[str, FeatureTransform] = {CLEAN_INPUT: column_selection}
        self.means, self.extremes = self._compute_statistics()
        clipping = (
            None if is_sparse(self.extremes) else _fit_range_clipping(np.asarray(self.extremes))
        )
        if clipping is not None:
            self.input_transforms = {clipping.parent: column_selection, CLEAN_INPUT: clipping}
            self.means, self.extremes = self._compute_statistics()
        self.canonical_order = np.lexsort((bags.sizes, _hash_rows(self.means)))

        max_row_count = int(MAX_LOADED_VALUES / points.values_per_row)
        self._max_rows_per_bag = _compute_max_rows_per_bag(bags.sizes, row_budget, max_row_count)
        all_instances = self._load_if_small(row_budget, allow_subsampling)
        self.is_subsampled = all_instances is None
        self.uniform_subsample = all_instances or self.make_subsample(_project_rows, top_fraction=0)

    def make_subsample(
        self, compute_priority: RowPriority, top_fraction: float = TOP_ROW_FRACTION
    ) -> InstanceSubsample:
        """Select each bag's rows of highest priority, and others at evenly spaced ranks.

        This takes one pass over the data. `top_fraction` of each bag's rows are of the first kind.
        """
        bags = self.bags
        marked_indices = [np.arange(0)] * len(bags)
        if bags.marks is not None:
            marked_indices = [np.flatnonzero(marks == 1) for marks in bags.split(bags.marks)]
        task = partial(_subsample_bags, compute_priority, self._max_rows_per_bag, top_fraction)
        ragged_indices = np.fromiter(marked_indices, dtype=object, count=len(bags))
        chunks = self.points.map_bag_chunks(task, bags.offsets, ragged_indices)
        bag_rows, bag_indices = zip(*(bag for chunk in chunks for bag in chunk), strict=True)
        offsets = offsets_of([len(indices) for indices in bag_indices])
        instance_indices = np.concatenate(bag_indices)
        instance_indices += np.repeat(bags.offsets[:-1], np.diff(offsets))
        rows = stack_rows([bag_rows[i] for i in self.canonical_order])
        storage_order = [np.arange(offsets[i], offsets[i + 1]) for i in self.canonical_order]
        row_indices = np.argsort(np.concatenate(storage_order))
        return InstanceSubsample(rows, row_indices, offsets, instance_indices)

    def _load_if_small(self, row_budget: int, allow_subsampling: bool) -> InstanceSubsample | None:
        """Return all instances, with duplicate rows stored once; None if they are too many."""
        X = self.bags.X
        row_count = X.shape[0]
        must_load = not allow_subsampling or self.bags.sizes.max() <= self._max_rows_per_bag
        value_count = row_count * self.points.values_per_row
        is_loadable = is_in_memory(X) or (not is_dask(X) and value_count <= MAX_LOADED_VALUES)
        if not (must_load or (is_loadable and row_count <= MAX_DEDUPLICATED_ROWS)):
            return None
        instance_indices = np.arange(row_count)
        rows = self.points.get_rows(instance_indices)
        _, unique_indices, row_indices = np.unique(
            _hash_rows(rows), return_index=True, return_inverse=True
        )
        if not must_load and len(unique_indices) > row_budget:
            return None
        return InstanceSubsample(
            rows[unique_indices], row_indices, self.bags.offsets, instance_indices
        )

    def _compute_statistics(self) -> tuple[Matrix, Matrix]:
        return _compute_bag_statistics(self.points, self.bags.offsets, self.input_transforms)


def compute_clipped_bag_means(points: Points, offsets: IntArray) -> Matrix:
    """Return each bag's mean row, after artifacts are clipped as they are in `TrainingBags`."""
    column_selection = _fit_column_selection(points, offsets)
    if column_selection.keep_sparse:
        return points.compute_bag_means(offsets)
    means, extremes = _compute_bag_statistics(points, offsets, {CLEAN_INPUT: column_selection})
    clipping = _fit_range_clipping(to_dense(extremes))
    if clipping is not None:
        transforms: Transforms = {clipping.parent: column_selection, CLEAN_INPUT: clipping}
        means, _ = _compute_bag_statistics(points, offsets, transforms)
    # The means of sparse rows stay sparse, so that a model does not standardize rare columns.
    return means if column_selection.column_indices is None else sparse.csr_array(means)


def _fit_column_selection(points: Points, offsets: IntArray) -> ColumnSelection:
    if not is_sparse(points.get_rows(np.arange(1))):
        return ColumnSelection(RAW_INPUT)
    means = sparse.csr_array(points.compute_bag_means(offsets))
    columns, bag_counts = np.unique(means.indices, return_counts=True)
    columns = np.sort(columns[np.argsort(-bag_counts, kind="stable")[:MAX_SPARSE_COLUMNS]])
    if len(columns) == 0:
        columns = np.arange(1)
    return ColumnSelection(RAW_INPUT, columns, len(columns) > MAX_DENSIFIED_COLUMNS)


def _compute_bag_statistics(
    points: Points, offsets: IntArray, input_transforms: Transforms
) -> tuple[Matrix, Matrix]:
    task = partial(_compute_means_and_extremes, input_transforms)
    means, extremes = zip(*points.map_bag_chunks(task, offsets), strict=True)
    return stack_rows(means), stack_rows(extremes)


def _compute_means_and_extremes(
    input_transforms: Transforms, rows: Matrix, offsets: IntArray
) -> tuple[Matrix, Matrix]:
    rows = apply_transform_chain(input_transforms, rows)
    means = make_averaging_matrix(offsets).astype(rows.dtype) @ rows
    return means, compute_bag_extremes(rows, offsets)


def _fit_range_clipping(extremes: FloatArray) -> RangeClipping | None:
    """Return a transform that removes artifacts and extreme magnitudes; None if there are none."""
    minima, maxima = np.hsplit(extremes.astype(float), 2)
    low = np.quantile(minima, 0.1, axis=0, method="higher")
    high = np.quantile(maxima, 0.9, axis=0, method="lower")
    # A mostly constant column gets an infinite range, so it is never clipped.
    typical_range = np.where(high > low, high - low, np.inf)
    excess = np.maximum(low - minima.min(axis=0), maxima.max(axis=0) - high)
    has_artifact = excess > ARTIFACT_DISTANCE * typical_range
    magnitude = float(np.abs([low, high]).max()) or 1.0
    # Model files store the factor and the bounds. Unless rounded, they reveal values of rows.
    factor = 1.0
    if not MIN_SAFE_MAGNITUDE < magnitude < MAX_SAFE_MAGNITUDE:
        factor = float(np.exp2(-np.round(np.log2(magnitude))))
    if not has_artifact.any() and factor == 1:
        return None
    bounds = np.outer([-1, 1], np.full(len(low), np.finfo(float).max / 2))
    margin = CLIPPING_DISTANCE * typical_range[has_artifact]
    step = np.exp2(np.floor(np.log2(CLIPPING_RESOLUTION * margin)))
    bounds[0, has_artifact] = step * np.round((low[has_artifact] - margin) / step)
    bounds[1, has_artifact] = step * np.round((high[has_artifact] + margin) / step)
    return RangeClipping("columns", bounds[0], bounds[1], factor)


def _compute_max_rows_per_bag(bag_sizes: IntArray, row_budget: int, max_row_count: int) -> int:
    """Return the limit per bag at which a subsample fills `row_budget`, within the hard limits."""
    sorted_sizes = np.sort(bag_sizes)
    preceding_row_counts = np.r_[0, np.cumsum(sorted_sizes[:-1])]
    remaining_bag_counts = np.arange(len(bag_sizes), 0, -1)

    def compute_limit(row_count: int) -> int:
        equal_split = (row_count - preceding_row_counts) // remaining_bag_counts
        return int(np.max(np.minimum(sorted_sizes, equal_split)))

    preferred_limit = max(MIN_ROWS_PER_BAG, compute_limit(row_budget))
    return max(2, min(preferred_limit, compute_limit(max_row_count)))


def _make_random_direction(column_count: int) -> FloatArray:
    return np.random.default_rng(0).standard_normal(column_count)


def _hash_rows(rows: Matrix) -> FloatArray:
    """Return a projection of each row. Equal rows get equal values, which BLAS does not ensure."""
    if is_sparse(rows):
        values = rows.data * np.sin(rows.indices + 1.0)
        weighted_rows = sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)
        return np.ravel(weighted_rows.sum(axis=1))
    direction = _make_random_direction(rows.shape[1])
    chunk_size = max(1, HASH_CHUNK_VALUES // rows.shape[1])
    hashes = []
    for start in range(0, len(rows), chunk_size):
        chunk = np.ascontiguousarray(rows[start : start + chunk_size], float)
        hashes.append(np.einsum("ij,j->i", chunk, direction))
    return np.concatenate(hashes)


def _project_rows(rows: Matrix, offsets: IntArray) -> FloatArray:
    """Return a pseudorandom priority that depends only on the values of each row."""
    if is_sparse(rows):
        return _hash_rows(rows)
    direction = _make_random_direction(rows.shape[1])
    return np.asarray(rows @ direction.astype(np.result_type(rows, np.float32)))


def _subsample_bags(
    compute_priority: RowPriority,
    max_rows: int,
    top_fraction: float,
    rows: Matrix,
    offsets: IntArray,
    marked_indices: Iterable[IntArray],
) -> list[tuple[Matrix, IntArray]]:
    """Return for each bag its selected rows, and their indices within the bag."""
    all_priorities = compute_priority(rows, offsets)
    max_marked_count = int(MAX_MARKED_FRACTION * max_rows)
    subsamples: list[tuple[Matrix, IntArray]] = []
    for (start, end), witnesses in zip(pairwise(offsets), marked_indices, strict=True):
        priorities = all_priorities[start:end]
        reserved_indices = witnesses[np.argsort(-priorities[witnesses])[:max_marked_count]]
        priorities[reserved_indices] = np.inf
        indices = np.argsort(-priorities)
        if len(indices) > max_rows:
            top_count = max(int(top_fraction * max_rows), len(reserved_indices))
            stride = (len(indices) - top_count) / (max_rows - top_count)
            spaced_ranks = top_count + stride * (np.arange(max_rows - top_count) + 0.5)
            indices = np.append(indices[:top_count], indices[spaced_ranks.astype(int)])
        subsamples.append((rows[start + indices], indices))
    return subsamples
