"""Initial weights for instance labeling: ridge regression of positive fractions on bag means.

If a fraction p of a bag is positive, its mean is about p times the mean positive row plus 1 - p
times the mean negative row. The coefficients therefore point from one class to the other.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from milcore.core import MILProblem, Sample
from milcore.linalg import FloatArray, make_mean_weights, make_segment_sum_matrix

# In units of the total variance of the bag means, so that the feature scale has no effect. There is
# one per default start, because a generic start can reach a lower objective with a worse model, by
# labeling a single outlier in each bag as positive.
RIDGE_PENALTIES = (0.3, 3.0, 0.03)
MAX_KERNEL_BAGS = 4000  # With more bags, the Gram matrix of the means is too large.
LOGIT_SLOPE = 4  # The derivative of the logit at 1/2, which converts a fraction to log-odds.


def iter_ridge_starts(
    sample: Sample, positive_fractions: FloatArray, problem: MILProblem
) -> Iterator[FloatArray]:
    """Yield one W per penalty. The sample weights are read from the bag weights of `problem`."""
    bag_count = len(sample)
    if not sample.points.explicit and bag_count > MAX_KERNEL_BAGS:
        return
    weights = np.bincount(problem.owners, problem.weights, bag_count) / np.bincount(problem.owners)
    normalized_weights = weights / weights.sum()
    sqrt_weights = np.sqrt(weights / weights[weights > 0].mean())
    mean_matrix = make_segment_sum_matrix(make_mean_weights(sample.offsets), sample.offsets)
    means = sample.points.make_linear_combinations(mean_matrix)

    def to_primal(dual: FloatArray) -> FloatArray:
        """Return the linear combination `dual` of the weighted, centered means."""
        coefficients = sqrt_weights * dual - normalized_weights * (sqrt_weights @ dual)
        return means.combine_rows(coefficients[:, None], intercept=False)

    def apply_regularized_gram(penalty: float, dual: FloatArray) -> FloatArray:
        scores = means.scores(to_primal(dual))[:, 0]
        return np.asarray(sqrt_weights * (scores - normalized_weights @ scores) + penalty * dual)

    mean_squared_norm = normalized_weights @ means.compute_squared_row_norms()
    centroid = means.combine_rows(normalized_weights[:, None], intercept=False)
    variance = mean_squared_norm - means.compute_squared_norm(centroid)
    if not variance > 0:
        return
    targets = sqrt_weights * (positive_fractions - normalized_weights @ positive_fractions)
    constant = normalized_weights @ means.constants
    for penalty in np.multiply(RIDGE_PENALTIES, variance):
        matvec = partial(apply_regularized_gram, penalty)
        operator = LinearOperator((bag_count, bag_count), matvec, dtype=float)
        dual, _ = cg(operator, targets, rtol=1e-3, maxiter=100)
        ridge_weights = to_primal(dual)
        W = np.zeros(problem.shape)
        W[:, : sample.points.shape[1]] = means.lift_weights(ridge_weights)[:, :-1]
        if constant:
            residuals = positive_fractions - means.scores(ridge_weights)[:, 0]
            W[0, -1] = (normalized_weights @ residuals - 0.5) / constant
        yield LOGIT_SLOPE * W
