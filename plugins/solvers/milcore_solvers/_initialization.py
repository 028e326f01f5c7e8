"""Cheap initial weights for the local solvers.

An initial W only has to rank the instances within each bag well. Most come from replacing each bag
by a weighted mean of its instances, and then either fitting that convex problem or taking the
difference of the class means.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milcore.core import LINEAR, MAX, MEAN, SOFTMAX, MILProblem, Settings
from milcore.core.canonicalization import replace_bags_with_rows
from milcore.linalg import (
    ArrayPoints,
    AugmentedPoints,
    FloatArray,
    IntArray,
    Matrix,
    Points,
    make_mean_weights,
    spread,
    stack_rows,
    strip_auxiliary_rows,
)
from milcore_solvers._linalg import compute_chunk_scores, factorize_gram
from milcore_solvers._local import has_large_bags

# Annealing applies a softmax to standardized scores twice, with these inverse temperatures.
LOW_SHARPNESS = 1.5
HIGH_SHARPNESS = 3.0
# In a large bag, only rows with at least this z-score enter that softmax.
MIN_SOFTMAX_Z_SCORE = 1.5
# A fit that only initializes another one needs little accuracy.
INITIALIZATION_TOL = 0.03
# With fewer bags per weight, a fit to the bag means overfits.
MIN_BAGS_PER_WEIGHT = 2
# With uncorrelated features, that fit and the mean difference have a higher cosine similarity.
MIN_ALIGNED_COSINE = 0.7
# With a kernel, a fit to the bag means needs their Gram matrix.
MAX_KERNEL_BAGS = 4000
# On large bags, this many Nyström features replace the kernel.
LANDMARK_COUNT = 400

# Solves a convex problem approximately, and returns W.
ConvexFitter = Callable[[MILProblem], FloatArray]
# Returns the standard deviation of the instance scores under W.
ScoreStdFunction = Callable[[FloatArray], float]


def iter_initial_weights(
    problem: MILProblem,
    settings: Settings,
    fit_convex: ConvexFitter,
    compute_score_std: ScoreStdFunction | None = None,
) -> Iterator[FloatArray]:
    """Yield `settings.n_init` arrays of the shape `problem.shape`, each computed on demand.

    Those of `problem.initializer` come first, then a few data-driven ones, then random ones.
    `compute_score_std` replaces the pass that would otherwise compute that statistic.
    """
    if problem.extra_terms:
        generated = _initialize_sum(problem, fit_convex, settings.seed)
    elif not problem.points.explicit and has_large_bags(problem):
        generated = _initialize_with_landmarks(problem, fit_convex, settings.seed)
    else:
        generated = _initialize_single_term(problem, fit_convex, settings.seed, compute_score_std)
    suggestions = problem.initializer(problem) if problem.initializer else ()
    valid_suggestions = (W for W in suggestions if W.shape == problem.shape)
    return islice(chain(valid_suggestions, generated), settings.n_init)


class _AveragedProblem(NamedTuple):
    """A problem in which each bag is replaced by a weighted mean of its instances."""

    problem: MILProblem
    instance_weights: FloatArray  # (n_instances,)

    def compute_mean_difference(self) -> FloatArray:
        """Return, as W, the mean of the positive bags minus the mean of the negative bags."""
        problem = self.problem
        instance_map = problem.instance_map
        signed_weights = _compute_signed_weights(problem)
        # If each instance lies in one block, the blocks are independent and normalized separately.
        has_independent_blocks = instance_map.nnz == instance_map.shape[0]
        class_means = []
        for sign in (1, -1):
            segment_weights = np.maximum(sign * signed_weights, 0)
            weights = spread(segment_weights, problem.offsets) * self.instance_weights
            row_weights = (instance_map.T @ weights).reshape(-1, problem.n_blocks)
            totals = np.abs(row_weights).sum(axis=0) if has_independent_blocks else weights.sum()
            class_means.append(row_weights / np.where(totals > 0, totals, 1))
        return problem.points.combine_rows(class_means[0] - class_means[1])

    def to_convex_problem(self) -> MILProblem:
        """Return the equivalent problem with mean pooling."""
        problem = replace(self.problem, pooling=MEAN, f2=LINEAR, links=None)
        factors = self.instance_weights * spread(np.diff(problem.offsets), problem.offsets)
        if np.allclose(factors, 1):
            return problem
        return replace(problem, instance_map=sparse.diags_array(factors) @ problem.instance_map)


def _initialize_single_term(
    problem: MILProblem,
    fit_convex: ConvexFitter,
    seed: int,
    compute_score_std: ScoreStdFunction | None = None,
) -> Iterator[FloatArray]:
    """Yield an infinite sequence of initial weights, the most reliable first."""

    def normalize_scale(W: FloatArray) -> FloatArray:
        """Scale W so that the scores have unit variance, as a smooth pooling expects."""
        if problem.pooling == MAX:
            return W
        if compute_score_std is None:
            return W / (problem.compute_instance_values(W).std() or 1.0)
        return W / (compute_score_std(W) or 1.0)

    def fit_averaged(averaged: _AveragedProblem) -> FloatArray:
        return fit_convex(averaged.to_convex_problem())

    @cache
    def fit_bag_means() -> FloatArray:
        return fit_averaged(bag_means)

    @cache
    def average_at_low_sharpness() -> _AveragedProblem:
        return _average_bags(problem, mean_difference, LOW_SHARPNESS)

    def anneal_weights(estimate_weights: Callable[[_AveragedProblem], FloatArray]) -> FloatArray:
        """Re-estimate W twice, with increasing weight on each bag's top-scoring instances."""
        W = estimate_weights(average_at_low_sharpness())
        return estimate_weights(_average_bags(problem, W, HIGH_SHARPNESS))

    bag_means = _average_bags(problem)
    mean_difference = bag_means.compute_mean_difference()
    can_fit_means = problem.points.explicit or problem.n_examples <= MAX_KERNEL_BAGS
    has_many_large_bags = (
        has_large_bags(problem) and problem.n_examples >= MIN_BAGS_PER_WEIGHT * problem.shape[1]
    )
    if problem.segments is not None:
        # A continuous or ordinal target is poorly described by a difference of two means.
        if can_fit_means:
            yield anneal_weights(fit_averaged)
        yield normalize_scale(anneal_weights(_AveragedProblem.compute_mean_difference))
        yield fit_bag_means() if can_fit_means else normalize_scale(mean_difference)
    elif (
        problem.pooling == MAX
        and has_many_large_bags
        and _are_misaligned(mean_difference, fit_bag_means())
    ):
        # The mean difference favors high-variance features, and DCA would correct that slowly.
        W = fit_bag_means()
        for sharpness in (LOW_SHARPNESS, HIGH_SHARPNESS):
            W = fit_averaged(_average_bags(problem, W, sharpness))
        yield W
        yield anneal_weights(_AveragedProblem.compute_mean_difference)
        yield mean_difference
    else:
        yield normalize_scale(mean_difference)
        yield normalize_scale(anneal_weights(_AveragedProblem.compute_mean_difference))
        if can_fit_means:
            yield fit_bag_means()

    # A witness that is too rare to shift its bag's mean may still have an outlying norm.
    offsets = problem.offsets
    row_norms = np.repeat(problem.points.compute_squared_row_norms(), problem.n_blocks)
    largest_norm_weights = MAX.shares(abs(problem.instance_map) @ row_norms, offsets)
    yield normalize_scale(_AveragedProblem(problem, largest_norm_weights).compute_mean_difference())

    rng = np.random.default_rng(seed)
    while True:
        random_weights = SOFTMAX.shares(HIGH_SHARPNESS * rng.standard_normal(offsets[-1]), offsets)
        random_weights *= spread(rng.exponential(size=len(offsets) - 1), offsets)
        yield normalize_scale(_AveragedProblem(problem, random_weights).compute_mean_difference())


def _are_misaligned(first_W: FloatArray, second_W: FloatArray) -> bool:
    """Return True if the cosine similarity, without intercepts, is below `MIN_ALIGNED_COSINE`."""
    first = first_W[:, :-1].ravel()
    second = second_W[:, :-1].ravel()
    threshold = MIN_ALIGNED_COSINE * np.linalg.norm(first) * np.linalg.norm(second)
    return bool(first @ second < threshold)


def _average_bags(
    problem: MILProblem, W: FloatArray | None = None, sharpness: float = 0.0
) -> _AveragedProblem:
    """Weight each bag's instances by the softmax of their scores, or uniformly if W is None."""
    tiling = problem.tiling
    offsets = problem.offsets
    if tiling and tiling.base.explicit and has_large_bags(problem):
        if W is None:
            means = tiling.base.compute_bag_means(tiling.offsets)
        else:
            task = partial(_compute_softmax_means, W, sharpness)
            means_by_block = zip(*tiling.base.map_bag_chunks(task, tiling.offsets), strict=True)
            means = stack_rows(list(chain.from_iterable(means_by_block))).astype(float)
        return _AveragedProblem(replace_bags_with_rows(problem, means), np.ones(len(offsets) - 1))
    if W is None:
        return _AveragedProblem(problem, make_mean_weights(offsets))
    values = problem.compute_instance_values(W)
    logits = values * (sharpness / (values.std() or 1.0))
    return _AveragedProblem(problem, SOFTMAX.shares(logits, offsets))


def _compute_softmax_means(
    W: FloatArray, sharpness: float, rows: Matrix, offsets: IntArray
) -> list[Matrix]:
    """Return the softmax-weighted bag means of a chunk: one (n_bags, n_features) matrix per block.

    The scores are standardized within each bag.
    """
    dtype = np.result_type(rows.dtype, np.float32)
    means = []
    for scores in compute_chunk_scores(rows, W):
        scores -= spread(MEAN(scores, offsets).astype(dtype), offsets)
        stds = np.sqrt(MEAN(np.square(scores, dtype=float), offsets) + 1e-300)
        thresholds = np.minimum(MAX(scores, offsets), MIN_SOFTMAX_Z_SCORE * stds)
        top_indices = np.flatnonzero(scores >= spread(thresholds, offsets))
        top_offsets = np.searchsorted(top_indices, offsets)
        logits = scores[top_indices] * spread(sharpness / stds, top_offsets)
        weights = SOFTMAX.shares(logits, top_offsets).astype(dtype)
        shape = (len(top_offsets) - 1, len(scores))
        means.append(sparse.csr_array((weights, top_indices, top_offsets), shape) @ rows)
    return means


def _compute_signed_weights(problem: MILProblem) -> FloatArray:
    """Return one weight per segment: positive if it should score above average, else negative."""
    signed_weights = problem.weights * problem.labels
    if problem.segments is None:
        return np.asarray(signed_weights)
    if problem.shifts is not None:
        signed_weights *= -problem.f1.slope(problem.labels * problem.shifts)
    n_segments = len(problem.offsets) - 1
    signed_totals = np.bincount(problem.segments, signed_weights, n_segments)
    totals = np.bincount(problem.segments, problem.weights, n_segments)
    return np.asarray(signed_totals - totals * signed_totals.sum() / totals.sum())


def _initialize_with_landmarks(
    problem: MILProblem, fit_convex: ConvexFitter, seed: int
) -> Iterator[FloatArray]:
    """Yield kernel coefficients on a few landmark rows, which avoids the full Gram matrix."""
    points = problem.points
    base_points = strip_auxiliary_rows(points)
    permutation = np.random.default_rng(seed).permutation(base_points.shape[0])
    landmark_indices = np.sort(permutation[:LANDMARK_COUNT])
    landmarks = base_points.get_rows(landmark_indices)
    kernel_values = base_points.metric(landmarks)
    _, to_coefficients = factorize_gram(kernel_values[:, landmark_indices])
    features: Points = ArrayPoints(kernel_values.T @ to_coefficients.T)
    del kernel_values  # The generator's frame would keep this large array alive.
    features = features.with_constant(base_points.constant)
    if isinstance(points, AugmentedPoints):
        features = AugmentedPoints(features, points.auxiliary_rows)
    rank = len(to_coefficients)
    for W in _initialize_single_term(replace(problem, points=features), fit_convex, seed):
        yield np.hstack([W[:, :rank] @ to_coefficients @ landmarks, W[:, rank:]])


def _initialize_sum(
    problem: MILProblem, fit_convex: ConvexFitter, seed: int
) -> Iterator[FloatArray]:
    """Start with the negative gradient of the entire sum, because its terms may conflict."""
    _, gradient = problem.compute_risk(np.zeros(problem.shape))
    W = -gradient
    yield W / (problem.points.scores(W).std() or 1.0)
    yield np.zeros(problem.shape)
    term = next((term for term in problem.terms if not term.is_convex), problem.terms[0])
    yield from _initialize_single_term(term, fit_convex, seed)
