"""The direction of a model: whether the highest or the lowest instance scores set a bag's label."""

import numpy as np

from milcore.core import LINEAR, MAX, MEAN, MILProblem, Pooling, Reduction, Sample
from milcore.linalg import FloatArray, IntArray, Points, spread, to_dense

# A feature whose variance is below this fraction of the largest one is treated as constant.
_MIN_RELATIVE_VARIANCE = 1e-12


class MirroredPooling(Pooling):
    """`-pooling(-values)`, which turns a maximum into a minimum. It is used only to predict."""

    def __init__(self, pooling: Pooling) -> None:
        super().__init__(pooling.name)
        self.pooling = pooling

    def pool(self, values: FloatArray, offsets: IntArray) -> FloatArray:
        return -self.pooling(-values, offsets)


def is_symmetric(reduction: Reduction, sizes: IntArray) -> bool:
    """Return True if the direction has no effect on bags with these `sizes`."""
    return bool(reduction.pooling == MEAN or sizes.max() == 1)


def can_mirror_problem(reduction: Reduction, problem: MILProblem) -> bool:
    """Return True if `reduction` depends on a bag only through its pooled instance scores."""
    overrides_decision = type(reduction).decision is not Reduction.decision
    is_basic_form = not problem.extra_terms and problem.f2 == LINEAR and problem.links is None
    return is_basic_form and problem.pooling == reduction.pooling and not overrides_decision


def compute_direction_z_score(problem: MILProblem, sample: Sample) -> float:
    """Return `compute_direction_z_scores` for the labels of a problem with one block."""
    margins = problem.labels * (0 if problem.shifts is None else problem.shifts)
    # The negative gradient of each example's loss at the score 0. It is proportional to y for a
    # continuous target, and to ±1 for a class.
    bag_gradients = -problem.weights * problem.labels * problem.f1.slope(margins)
    example_gradients = np.bincount(problem.owners, bag_gradients, len(sample))
    targets = example_gradients / np.where(sample.weights > 0, sample.weights, 1)
    z_scores = compute_direction_z_scores(
        sample.points, sample.offsets, targets[:, None], sample.weights[:, None]
    )
    return float(z_scores[0])


def compute_direction_z_scores(
    points: Points, offsets: IntArray, targets: FloatArray, weights: FloatArray
) -> FloatArray:
    """Test whether each target correlates more with the minimum than the maximum instance score.

    Instances are scored along the covariance of the bag means with the target. This takes two
    passes over the instances, so a second fit is needed only if the test favors the minimum.

    Args:
        targets: Shape (n_bags, n_outputs).
        weights: Shape (n_bags, n_outputs).

    Returns:
        The difference of the correlations in standard errors, shape (n_outputs,). A positive
        value favors the minimum.
    """
    normalized_weights = weights / weights.sum(axis=0)

    def standardize(values: FloatArray) -> FloatArray:
        centered = values - np.sum(normalized_weights * values, axis=0)
        std = np.sqrt(np.sum(normalized_weights * centered**2, axis=0))
        return np.asarray(centered / np.where(std > 0, std, np.inf))

    weighted_targets = normalized_weights * standardize(targets)
    if points.explicit:
        bag_means = points.compute_bag_means(offsets)
        V = to_dense(weighted_targets.T @ bag_means)
        if isinstance(bag_means, np.ndarray):  # Make the scores independent of the feature units.
            variance = bag_means[normalized_weights.any(axis=1)].var(axis=0, dtype=float)
            V = V / np.where(variance > _MIN_RELATIVE_VARIANCE * variance.max(), variance, np.inf)
    else:
        row_weights = spread(weighted_targets / np.diff(offsets)[:, None], offsets)
        V = points.combine_rows(row_weights)[:, :-1]
    scores = points.scores(np.pad(V, ((0, 0), (0, 1))))  # The intercept is 0.
    difference = standardize(-MAX(-scores, offsets)) - standardize(MAX(scores, offsets))
    standard_error = np.sqrt(np.sum(normalized_weights**2, axis=0))
    return np.asarray(np.sum(weighted_targets * difference, axis=0) / standard_error)
