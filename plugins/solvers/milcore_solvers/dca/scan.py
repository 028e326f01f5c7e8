"""One pass over large bags that finds the top instances and the exact objective, for several W."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milcore.core import MILProblem
from milcore.linalg import FloatArray, IntArray, Matrix
from milcore_solvers._linalg import compute_chunk_scores

# The number of instances that a pass returns.
MIN_INSTANCES_PER_BAG = 8
INSTANCES_PER_WEIGHT = 3  # In total. Fewer would leave W underdetermined.
MAX_INSTANCE_FRACTION = 1 / 5  # Of all instances.


class ScanResult(NamedTuple):
    """The result of a pass at one W."""

    # (n_segments, top_count) in the order of decreasing score; a short segment repeats an index
    top_indices: IntArray
    bag_losses: FloatArray  # (n_bags,) weighted
    link_loss: float
    objective: float


def scan_bags(problems: Sequence[MILProblem], weights: Sequence[FloatArray]) -> list[ScanResult]:
    """Evaluate each max-pooled problem at the corresponding W, in one pass if possible.

    The `problems` are repetitions of one problem, or of the blocks that it was split into.
    """
    first_problem = problems[0]
    top_count = _compute_top_count(first_problem)
    tiling = first_problem.tiling
    results = []
    if tiling is None or first_problem.n_blocks > 1 or first_problem.links is not None:
        for problem, W in zip(problems, weights, strict=True):
            scores = problem.compute_instance_values(W)[:, None]
            indices, max_scores = _find_top_scores(top_count, scores, problem.offsets)
            results.append(_make_scan_result(problem, W, indices[:, :, 0], max_scores[:, 0]))
        return results

    points = tiling.base
    stacked_W = np.vstack(weights)
    if len(stacked_W) > 1 and points.explicit:  # Avoid storing a large matrix of all scores.
        task = partial(_find_top_rows, top_count, stacked_W, float(points.constant))
        chunk_results = points.map_bag_chunks(task, tiling.offsets)
    else:
        score_task = partial(_find_top_scores, top_count)
        chunk_results = points.map_score_chunks(stacked_W, score_task, tiling.offsets)
    indices = np.concatenate([chunk_indices for chunk_indices, _ in chunk_results])
    max_scores = np.concatenate([chunk_scores for _, chunk_scores in chunk_results])
    for column, (problem, W) in enumerate(zip(problems, weights, strict=True)):
        results.append(_make_scan_result(problem, W, indices[:, :, column], max_scores[:, column]))
    return results


def _compute_top_count(problem: MILProblem) -> int:
    """Return the number of instances to select from each segment."""
    values_per_row = problem.points.values_per_row if problem.points.explicit else 0
    total_count = min(
        INSTANCES_PER_WEIGHT * values_per_row * problem.n_blocks,
        MAX_INSTANCE_FRACTION * problem.offsets[-1],
    )
    return max(MIN_INSTANCES_PER_BAG, int(total_count / (len(problem.offsets) - 1)))


def _find_top_rows(
    top_count: int, W: FloatArray, constant: float, rows: Matrix, offsets: IntArray
) -> tuple[IntArray, FloatArray]:
    """Score a chunk of rows with the intercept feature `constant`, and call `_find_top_scores`."""
    indices, max_scores = _find_top_scores(top_count, compute_chunk_scores(rows, W).T, offsets)
    return indices, max_scores + constant * W[:, -1]


def _find_top_scores(
    top_count: int, scores: FloatArray, offsets: IntArray
) -> tuple[IntArray, FloatArray]:
    """Find each bag's top instances in each column of `scores` (n_instances, n_columns).

    Returns:
        indices: Shape (n_bags, top_count, n_columns), relative to the start of the bag.
        max_scores: Shape (n_bags, n_columns).
    """
    columns = np.ascontiguousarray(scores.T)
    indices = np.zeros((len(offsets) - 1, len(columns), top_count), np.int32)
    for bag, (start, end) in enumerate(pairwise(offsets.tolist())):
        if end - start > top_count:
            indices[bag] = columns[:, start:end].argpartition(-top_count)[:, -top_count:]
        else:
            indices[bag, :, : end - start] = np.arange(end - start)
    top_scores = columns[np.arange(len(columns))[:, None], indices + offsets[:-1, None, None]]
    sorted_indices = np.take_along_axis(indices, np.argsort(-top_scores, axis=2), axis=2)
    return sorted_indices.transpose(0, 2, 1), top_scores.max(axis=2)


def _make_scan_result(
    problem: MILProblem, W: FloatArray, local_indices: IntArray, max_scores: FloatArray
) -> ScanResult:
    margins = problem.labels * problem.add_bag_terms(max_scores, W)
    bag_losses = problem.weights * problem.f1(margins)
    link_loss = problem.compute_link_loss(W)
    regularizer = problem.points.compute_squared_norm(W) / 2
    objective = regularizer + problem.C * float(bag_losses.sum()) + link_loss
    return ScanResult(local_indices + problem.offsets[:-1, None], bag_losses, link_loss, objective)
