"""Transformations of a `MILProblem` into equivalent problems that are cheaper to solve."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from milcore.core.instances import embed
from milcore.core.losses import LINEAR
from milcore.core.poolings import MEAN
from milcore.core.problem import MILProblem
from milcore.linalg import (
    ArrayPoints,
    AugmentedPoints,
    FloatArray,
    IntArray,
    Matrix,
    Points,
    SparseMatrix,
    TiledInstanceMap,
    Tiling,
    make_csr,
    make_selection_matrix,
    spread,
    uses_few_pairs,
)


def simplify_problem(problem: MILProblem) -> tuple[MILProblem, Callable[[FloatArray], FloatArray]]:
    """Return the cheapest equivalent problem, and the map from its W to the W of `problem`."""
    single_block_problem = _flatten_blocks(problem)
    if single_block_problem is not problem:
        return single_block_problem, lambda W: W[0, :-1].reshape(problem.shape)
    bag_mean_problem = _precompute_means(problem)
    if bag_mean_problem is not problem:
        return bag_mean_problem, bag_mean_problem.points.lift_weights
    return problem, lambda W: W


def replace_bags_with_rows(problem: MILProblem, rows: Matrix) -> MILProblem:
    """Return a tiled `problem` with each bag replaced by a single row, and with mean pooling.

    `rows` has one row per bag of the tiling, or one per segment.
    """
    tiling = problem.tiling
    assert tiling is not None
    n_blocks = problem.n_blocks
    row_count = rows.shape[0]
    points: Points = ArrayPoints(rows).with_constant(tiling.base.constant)
    if len(tiling.auxiliary_rows):
        points = AugmentedPoints(points, tiling.auxiliary_rows)
    segments = np.arange(len(problem.offsets) - 1)
    instance_map: SparseMatrix
    if row_count * n_blocks > len(segments):
        instances = embed(segments, segments * n_blocks // row_count)
        instance_map = instances.to_instance_map(points.shape[0], n_blocks)
    else:
        instance_map = TiledInstanceMap.from_dimensions(row_count, n_blocks, points.shape[0])
    return replace(
        problem,
        points=points,
        instance_map=instance_map,
        offsets=np.arange(len(segments) + 1),
        pooling=MEAN,
        outside=tiling.shift_bag_term_map(row_count, n_blocks),
    )


def split_blocks(problem: MILProblem) -> list[MILProblem]:
    """Return one problem per block if the blocks are tiled and independent, else `[problem]`."""
    tiling = problem.tiling
    n_blocks = problem.n_blocks
    if tiling is None or n_blocks == 1 or problem.links is not None or problem.max_norm is not None:
        return [problem]
    bag_blocks, block_segments = np.divmod(problem.bag_segments, len(tiling.offsets) - 1)
    outside = problem.outside
    if outside is not None:
        bag_term_blocks = outside.indices % n_blocks
        if np.any(bag_term_blocks != spread(bag_blocks, outside.indptr)):
            return [problem]
    bags_by_block = [np.flatnonzero(bag_blocks == block) for block in range(n_blocks)]
    if any(len(bags) == 0 for bags in bags_by_block):
        return [problem]
    return [_extract_block(problem, tiling, bags, block_segments[bags]) for bags in bags_by_block]


def _extract_block(
    problem: MILProblem, tiling: Tiling, bags: IntArray, segments: IntArray
) -> MILProblem:
    """Return the single-block problem of `bags`, which pool these `segments` of their block."""
    point_count = problem.points.shape[0]
    outside = None
    if problem.outside is not None:
        term_map = problem.outside[bags]
        columns = term_map.indices // problem.n_blocks
        outside = make_csr(term_map.data, columns, term_map.indptr, point_count)
    has_one_bag_per_segment = np.array_equal(segments, np.arange(len(tiling.offsets) - 1))
    return replace(
        problem,
        n_blocks=1,
        instance_map=TiledInstanceMap.from_dimensions(tiling.base.shape[0], 1, point_count),
        offsets=tiling.offsets,
        labels=problem.labels[bags],
        weights=problem.weights[bags],
        owners=problem.owners[bags],
        shifts=None if problem.shifts is None else problem.shifts[bags],
        outside=outside,
        segments=None if has_one_bag_per_segment else segments,
        initializer=None,
    )


def _flatten_blocks(problem: MILProblem) -> MILProblem:
    """Return an equivalent single-block problem over sparse rows, if that takes less memory.

    Its rows are the (row, block) pairs in use, and its weights are the flattened W.
    """
    points = problem.points
    instance_map = problem.instance_map
    n_blocks, width = problem.shape
    if problem.links is not None or problem.outside is not None:
        return problem
    if not uses_few_pairs(points, instance_map):
        return problem
    if instance_map.nnz * points.values_per_row > 2 * instance_map.shape[1]:
        return problem
    pairs, pair_indices = np.unique(instance_map.indices, return_inverse=True)
    rows, row_indices = np.unique(pairs // n_blocks, return_inverse=True)
    features = sparse.csr_array(points.get_rows(rows))
    constants = sparse.csr_array(points.constants[rows, None])
    X = sparse.hstack([features, constants], format="csr", dtype=float)[row_indices]
    columns = X.indices + spread(pairs % n_blocks * np.int64(width), X.indptr)
    return replace(
        problem,
        points=ArrayPoints(make_csr(X.data, columns, X.indptr, n_blocks * width)),
        n_blocks=1,
        instance_map=make_csr(instance_map.data, pair_indices, instance_map.indptr, len(pairs)),
    )


def _precompute_means(problem: MILProblem) -> MILProblem:
    """Return an equivalent problem whose points are the bag means, if there is one.

    There is one under mean pooling, if each bag lies within one block. Building it takes one pass
    over the data, after which a solver needs no more.
    """
    instance_map = problem.instance_map
    offsets = problem.offsets
    n_blocks = problem.n_blocks
    segment_count = len(offsets) - 1
    if problem.pooling != MEAN or problem.f2 != LINEAR or problem.extra_terms:
        return problem
    if instance_map.shape[0] == segment_count:
        return problem
    tiling = problem.tiling
    if tiling is not None and tiling.base.explicit:
        return replace_bags_with_rows(problem, tiling.base.compute_bag_means(tiling.offsets))

    entry_rows, entry_blocks = np.divmod(instance_map.indices, n_blocks)
    entry_offsets = instance_map.indptr[offsets]
    if not np.diff(entry_offsets).all():
        return problem
    segment_blocks = entry_blocks[entry_offsets[:-1]]
    if np.any(entry_blocks != spread(segment_blocks, entry_offsets)):
        return problem

    # Row i of `combinations` has the coefficients of new point i over the original points.
    coefficients = instance_map.data / spread(np.diff(offsets), entry_offsets)
    combinations = make_csr(coefficients, entry_rows, entry_offsets, problem.points.shape[0])
    mean_indices: IntArray = np.arange(segment_count)
    if n_blocks > 1:  # With several labels, the same mean occurs in every block.
        first_rows, mean_indices = _find_unique_rows(combinations)
        combinations = combinations[first_rows]
    outside = problem.outside
    if outside is not None:
        combinations, outside = _append_bag_term_rows(combinations, outside, n_blocks)
    return replace(
        problem,
        points=problem.points.make_linear_combinations(combinations),
        instance_map=make_selection_matrix(
            mean_indices * n_blocks + segment_blocks, combinations.shape[0] * n_blocks
        ),
        offsets=np.arange(segment_count + 1),
        outside=outside,
    )


def _append_bag_term_rows(
    combinations: SparseMatrix, outside: SparseMatrix, n_blocks: int
) -> tuple[SparseMatrix, SparseMatrix]:
    """Append the points that `outside` uses to `combinations`, and reindex `outside` to match."""
    mean_count, point_count = combinations.shape
    used_rows, local_rows = np.unique(outside.indices // n_blocks, return_inverse=True)
    selection = make_selection_matrix(used_rows, point_count)
    combinations = sparse.vstack([combinations, selection], format="csr")
    columns = (mean_count + local_rows) * n_blocks + outside.indices % n_blocks
    column_count = combinations.shape[0] * n_blocks
    return combinations, make_csr(outside.data, columns, outside.indptr, column_count)


def _find_unique_rows(matrix: SparseMatrix) -> tuple[IntArray, IntArray]:
    """Like `np.unique` with `return_index` and `return_inverse`, comparing CSR rows bytewise."""
    boundaries = matrix.indptr[1:-1]
    rows = zip(np.split(matrix.indices, boundaries), np.split(matrix.data, boundaries), strict=True)
    codes: dict[tuple[bytes, bytes], int] = {}
    inverse = np.array(
        [
            codes.setdefault((indices.tobytes(), data.tobytes()), len(codes))
            for indices, data in rows
        ]
    )
    return np.unique(inverse, return_index=True)[1], inverse
