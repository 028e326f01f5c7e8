"""The inputs of the Rademacher complexity bound: Lipschitz constants and instance norms."""

import numpy as np
from scipy import sparse

from milcore.core import LINEAR, MAX, MEAN, SOFTMAX, Loss, MILProblem
from milcore.linalg import FloatArray, IntArray, Kernel, KernelPoints, Matrix, Points, spread
from milcore.utils import InputError

_GRAM_BATCH_ENTRIES = 256  # Keeps the Gram matrix of each batch of linear combinations small.
_LARGE_MARGIN = 1e100  # A loss that is bounded below has reached its minimum here.


class LazyKernelPoints(KernelPoints):
    """Points in a kernel's feature space whose rows are read only to compute a Gram matrix."""

    def __init__(self, input_points: Points, kernel: Kernel) -> None:
        self.input_points = input_points
        self.kernel = kernel
        self.shape = (input_points.shape[0], input_points.shape[0])

    def compute_gram(self, index: IntArray) -> FloatArray:
        rows = self.input_points.get_rows(index)
        return self.kernel(rows, rows)


def has_dependent_examples(problem: MILProblem, example_offsets: IntArray) -> bool:
    """Return True if a bag uses a row of an example other than its owner.

    Args:
        example_offsets: The row offsets of the examples, of shape (n_examples + 1,).
    """
    example_count = len(example_offsets) - 1
    bag_count = len(problem.labels)
    linear_maps = [(problem.instance_map, problem.offsets, problem.bag_segments)]
    if problem.outside is not None:
        linear_maps.append((problem.outside, np.arange(bag_count + 1), np.arange(bag_count)))
    for linear_map, segment_offsets, bag_segments in linear_maps:
        entries = sparse.coo_array(linear_map)
        row_indices = entries.col // problem.n_blocks
        example_indices = np.searchsorted(example_offsets, row_indices, side="right") - 1
        segment_indices = np.searchsorted(segment_offsets, entries.row, side="right") - 1
        # Auxiliary rows follow the last example's, and belong to no example.
        mask = (entries.data != 0) & (example_indices < example_count)
        examples_by_segment = sparse.csr_array(
            (np.ones(mask.sum()), (segment_indices[mask], example_indices[mask])),
            shape=(len(segment_offsets) - 1, example_count),
        )
        examples_by_bag = examples_by_segment[bag_segments]
        if np.any(examples_by_bag.indices != spread(problem.owners, examples_by_bag.indptr)):
            return True
    return False


def compute_example_sensitivities(
    problem: MILProblem, squared_norms: FloatArray, max_norm: float
) -> FloatArray:
    """Return, for each example, the sum over its bags of Lipschitz constant times feature norm.

    Args:
        squared_norms: The squared norm of each instance, of shape (n_instances,).
        max_norm: An upper bound on ||W||.
    """
    max_scores = max_norm * np.sqrt(squared_norms)
    score_slopes, bag_term_slopes = compute_bag_slopes(problem, max_scores)
    segment_norms = np.sqrt(np.add.reduceat(squared_norms, problem.offsets[:-1]))
    bag_sensitivities = score_slopes * problem.expand_to_bags(segment_norms)
    if problem.outside is not None:
        squared_term_norms = compute_squared_instance_norms(
            problem.points, problem.outside, problem.n_blocks
        )
        bag_sensitivities += bag_term_slopes * np.sqrt(squared_term_norms)
    return np.asarray(np.bincount(problem.owners, bag_sensitivities, problem.n_examples), float)


def compute_max_slopes(loss: Loss, max_losses: FloatArray) -> FloatArray:
    """Return the Lipschitz constant of `loss` where it is at most each of `max_losses`."""
    if callable(loss.lipschitz):
        slopes = loss.lipschitz(max_losses)
    else:
        slopes = np.full(len(max_losses), loss.lipschitz or np.inf)
    if not np.isfinite(slopes).all():
        raise InputError(
            f"the loss {loss.name!r} declares no Lipschitz constant that holds here, so no bound "
            "applies"
        )
    return slopes


def compute_bag_slopes(
    problem: MILProblem, max_scores: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the Lipschitz constants of each weighted bag loss.

    If no loss is negative, the clipped loss is constant wherever a bag's loss exceeds 1 / weight,
    so slopes in that region are ignored.

    Args:
        max_scores: An upper bound on the absolute score of each instance, of shape (n_instances,).

    Returns:
        score_slopes: The constants in the 2-norm of the bag's scores, of shape (n_bags,).
        bag_term_slopes: The constants in the term that is added after pooling, of shape (n_bags,).
    """
    is_clipping_effective = all(_is_nonnegative(term.f1) for term in problem.terms)
    term_ends = np.cumsum([term.offsets[-1] for term in problem.terms])
    max_scores_by_term = np.split(max_scores, term_ends[:-1])
    score_slopes = []
    bag_term_slopes = []
    for term, term_max_scores in zip(problem.terms, max_scores_by_term, strict=True):
        if term.pooling.lipschitz is None:
            raise InputError(
                f"the pooling {term.pooling.name!r} declares no Lipschitz constant, so no bound "
                "applies"
            )
        clipping_levels = 1 / np.where(term.weights > 0, term.weights, 1)
        max_outer_losses = np.where(is_clipping_effective, clipping_levels, np.inf)
        outer_slopes = term.weights * compute_max_slopes(term.f1, max_outer_losses)

        max_bag_scores = term.expand_to_bags(MAX(term_max_scores, term.offsets))
        max_inner_losses = term.f2(-term.scale * max_bag_scores)
        if not problem.is_general:
            unclipped_bounds = _bound_unclipped_inner_loss(term, clipping_levels)
            max_inner_losses = np.minimum(max_inner_losses, unclipped_bounds)
        inner_slopes = term.scale * compute_max_slopes(term.f2, max_inner_losses)

        pooling_slopes = term.expand_to_bags(term.pooling.lipschitz(np.diff(term.offsets)))
        score_slopes.append(outer_slopes * pooling_slopes * inner_slopes)
        bag_term_slopes.append(outer_slopes)
    return np.concatenate(score_slopes), np.concatenate(bag_term_slopes)


def _is_nonnegative(loss: Loss) -> bool:
    with np.errstate(all="ignore"):
        return bool(loss(np.array([_LARGE_MARGIN]))[0] >= 0)


def _bound_unclipped_inner_loss(
    problem: MILProblem, clipping_levels: FloatArray
) -> FloatArray | float:
    """Return the largest value of f2 at which a bag's loss can still be below its clipping level.

    This is finite only if the bag's loss is the pooled value of a non-negative f2.
    """
    if problem.f1 != LINEAR or np.any(problem.labels > 0) or not _is_nonnegative(problem.f2):
        return np.inf
    if problem.pooling.p is not None:
        return np.asarray(problem.sizes ** (1 / problem.pooling.p) * (clipping_levels + 1) - 1)
    if problem.pooling == MEAN:
        return np.asarray(problem.sizes * clipping_levels)
    if problem.pooling in (MAX, SOFTMAX):
        return clipping_levels
    return np.inf


def compute_squared_instance_norms(
    points: Points, instance_map: Matrix, n_blocks: int
) -> FloatArray:
    """Return the squared norm of each row of `instance_map`, including the constant feature."""
    # Blocks are orthogonal, so each (instance, block) pair is a separate combination of points.
    entries = sparse.coo_array(instance_map)
    point_indices, block_indices = np.divmod(entries.col, n_blocks)
    pair_codes = entries.row.astype(np.int64) * n_blocks + block_indices
    unique_pair_codes, pair_indices = np.unique(pair_codes, return_inverse=True)
    coefficients = sparse.csr_array(
        (entries.data, (pair_indices, point_indices)), (len(unique_pair_codes), points.shape[0])
    )
    # This is exact for a multiple of one point. Other combinations need a Gram matrix.
    squared_norms = coefficients**2 @ points.compute_squared_row_norms()
    entry_counts = np.diff(coefficients.indptr)
    combination_indices = np.flatnonzero(entry_counts > 1)
    if len(combination_indices) > 0:
        batch_numbers = np.cumsum(entry_counts[combination_indices]) // _GRAM_BATCH_ENTRIES
        batch_starts = np.flatnonzero(np.diff(batch_numbers)) + 1
        for batch_indices in np.split(combination_indices, batch_starts):
            batch = coefficients[batch_indices]
            used_points, local_indices = np.unique(batch.indices, return_inverse=True)
            batch = sparse.csr_array((batch.data, local_indices, batch.indptr))
            gram = points.compute_gram(used_points)
            squared_norms[batch_indices] = (batch * (batch @ gram)).sum(axis=1)
    squared_norms = np.maximum(squared_norms, 0) + (coefficients @ points.constants) ** 2
    instance_indices = unique_pair_codes // n_blocks
    return np.bincount(instance_indices, squared_norms, instance_map.shape[0]).astype(float)
