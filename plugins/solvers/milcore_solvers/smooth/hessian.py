"""Preconditioners of the form (I + U^T U)^-1, where I + U^T U approximates a form's Hessian.

The Hessian is I + sum_i c_i loss_i'' g_i g_i^T + sum_i c_i |loss_i'| H_i, where g_i and H_i are
the gradient and the Hessian of the pooled score of group i. The rows of U are a sample of the g_i,
and a sample of instances for the diagonal part of the H_i.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from milcore.core import ConvexForm
from milcore.core.canonicalization import GroupFamily
from milcore.linalg import (
    BoolArray,
    FloatArray,
    Matrix,
    Points,
    SparseMatrix,
    make_segment_sum_matrix,
    spread,
    stack_rows,
    to_dense,
)
from milcore_solvers._linalg import apply_metric, build_instances

MAX_CHOLESKY_SIZE = 1600  # A larger matrix takes too long to factorize.
MAX_CONDITION_NUMBER = 1e13  # A ridge keeps the factorized matrix below this.
MAX_WOODBURY_CONDITION_NUMBER = 1e11  # The Woodbury identity subtracts two similar vectors.

# The sample size for each of the two kinds of rows of U. The upper limit grows with many groups.
# If U cannot span all weights, the minimum is used.
SAMPLES_PER_WEIGHT = 30
MIN_SAMPLE_SIZE = 300
MAX_SAMPLE_SIZE = 1500

# The cost model, in multiplications.
GRADIENT_OVERHEAD = 2e6  # The Python code of one gradient evaluation.
ESTIMATE_OVERHEAD = 8 * GRADIENT_OVERHEAD  # The Python code of one Hessian estimate.
INSTANCE_OVERHEAD = 100  # The loss and the pooling of one instance.
MATMUL_SPEEDUP = 8  # A matrix-matrix product multiplies this many times as fast as a pass.
MIN_ESTIMATE_COST = 4  # Computing the sampling weights costs this many gradient evaluations.

# Multiplies a result of `pack_weights` by an approximate inverse Hessian.
Preconditioner = Callable[[FloatArray], FloatArray]


def pack_weights(points: Points, W: FloatArray) -> FloatArray:
    """Return W as a row of the shape (1, n_weights).

    With a kernel, `apply_metric(W)` is appended, so that inner products need no pass.
    """
    if points.explicit:
        return W.reshape(1, -1)
    return np.append(W, apply_metric(points, W.reshape(-1, points.shape[1] + 1)))[None]


class _OuterProducts(NamedTuple):
    """The matrix sum_k weights[k] v_k v_k^T, where the v_k are combinations of instances."""

    combinations: SparseMatrix | None  # (n_vectors, n_instances); None for the identity
    weights: FloatArray  # (n_vectors,)


class HessianEstimator:
    """Estimates the Hessians of forms of a similar size, by importance sampling.

    Attributes:
        cost: The cost of one estimate, in gradient evaluations.
    """

    def __init__(
        self, points: Points, n_weights: int, n_groups: int, n_instances: int, seed: int
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.sample_size = MIN_SAMPLE_SIZE
        if points.explicit and n_weights <= MAX_CHOLESKY_SIZE:
            max_size = max(MAX_SAMPLE_SIZE, n_groups // 10)
            self.sample_size = min(max(SAMPLES_PER_WEIGHT * n_weights, MIN_SAMPLE_SIZE), max_size)
        n_rows = min(self.sample_size, n_groups) + min(self.sample_size, n_instances)
        gram_work = n_rows * n_weights * min(n_rows, n_weights) / MATMUL_SPEEDUP
        pass_work = points.shape[0] * points.values_per_row + INSTANCE_OVERHEAD * n_instances
        relative_cost = (ESTIMATE_OVERHEAD + gram_work) / (GRADIENT_OVERHEAD + pass_work)
        self.cost = max(MIN_ESTIMATE_COST, int(relative_cost))

    def make_preconditioner(self, form: ConvexForm, W: FloatArray) -> Preconditioner:
        """Return an approximate inverse of the form's Hessian at W."""
        if not form.families:
            return lambda x: x
        terms_by_family = [
            _decompose_hessian(family, family.compute_scores(form.points, W))
            for family in form.families
        ]
        row_maps = []
        sampled_masks = []
        for terms in zip(*terms_by_family, strict=True):  # The g_i first, and then the instances.
            total_weight = sum(term.weights.sum() for term in terms)
            n_nonzero = sum(np.count_nonzero(term.weights) for term in terms)
            for family, (combinations, weights) in zip(form.families, terms, strict=True):
                if n_nonzero <= self.sample_size:
                    probabilities = 1.0 * (weights > 0)
                else:
                    probabilities = np.clip(weights * self.sample_size / total_weight, 0, 1)
                indices = np.flatnonzero(self.rng.random(len(weights)) < probabilities)
                if combinations is None:
                    row_map = family.instance_map[indices]
                else:
                    row_map = combinations[indices] @ family.instance_map
                row_scales = np.sqrt(weights[indices] / probabilities[indices])
                row_map.data *= spread(row_scales, row_map.indptr)
                row_maps.append(row_map)
                sampled_masks.append(probabilities[indices] < 1)
        U = build_instances(form.points, stack_rows(row_maps), len(W))
        return make_low_rank_preconditioner(form.points, U, np.concatenate(sampled_masks))


def _decompose_hessian(
    family: GroupFamily, scores: FloatArray
) -> tuple[_OuterProducts, _OuterProducts]:
    """Return the family's g_i g_i^T terms, and the diagonal part of its H_i terms."""
    pooling = family.pooling
    offsets = family.offsets
    values = family.inner(-scores)
    inner_slopes = -family.inner.slope(-scores)
    margins = -pooling(values, offsets)
    pooling_gradient = pooling.shares(values, offsets)
    diagonal = pooling_gradient * family.inner.curvature(-scores)
    if pooling.curvature is not None and len(scores) > len(margins):
        pooling_diagonal, rank_one_factor = pooling.curvature(values, offsets)
        diagonal += np.maximum(pooling_diagonal - rank_one_factor**2, 0) * inner_slopes**2
    diagonal *= spread(-family.weights * family.loss.slope(margins), offsets)
    group_gradients = make_segment_sum_matrix(pooling_gradient * inner_slopes, offsets)
    group_curvatures = family.weights * family.loss.curvature(margins)
    return _OuterProducts(group_gradients, group_curvatures), _OuterProducts(None, diagonal)


def make_cholesky_preconditioner(gram: FloatArray, ridge: float = 1.0) -> Preconditioner:
    """Invert `gram + ridge * I`, reading only the lower triangle. This modifies `gram`."""
    ridge = max(ridge, np.trace(gram) / MAX_CONDITION_NUMBER)
    while True:
        gram.flat[:: len(gram) + 1] += ridge
        try:  # Factorize with NumPy: SciPy's BLAS has a separate thread pool, which would compete.
            factor = (np.linalg.cholesky(gram).T, False)
        except np.linalg.LinAlgError:
            ridge *= 100
            if not np.isfinite(ridge):
                raise
        else:
            return lambda x: cho_solve(factor, x.T, check_finite=False).T if x.size else x


def make_low_rank_preconditioner(
    points: Points, U: Matrix, sampled_mask: BoolArray
) -> Preconditioner:
    """Return an approximate inverse of I + U^T U, through the smaller Gram matrix of U.

    Args:
        points: Defines the inner product.
        U: Shape (n_rows, n_weights).
        sampled_mask: Shape (n_rows,). True for a row that represents other, omitted rows.
    """
    n_rows, n_weights = U.shape
    if points.explicit and n_weights <= min(n_rows, MAX_CHOLESKY_SIZE):
        return make_cholesky_preconditioner(to_dense(U.T @ U))
    metric_rows = U
    if not points.explicit:
        block_rows = sparse.csr_array(U.reshape(-1, points.shape[1] + 1))
        metric_rows = apply_metric(points, block_rows).reshape(U.shape)
    gram = to_dense(U @ metric_rows.T)
    ridge = 1 + np.trace(gram) / MAX_WOODBURY_CONDITION_NUMBER
    if sampled_mask.any():
        # The sample spans too few directions. Its median eigenvalue, which excludes the few
        # dominant directions, estimates the curvature in all the others.
        ridge += abs(np.median(np.linalg.eigvalsh(gram[np.ix_(sampled_mask, sampled_mask)])))
    solve_gram = make_cholesky_preconditioner(gram, ridge)

    def apply_woodbury(x: FloatArray) -> FloatArray:
        coefficients = solve_gram(U @ x[0, -n_weights:])
        correction = coefficients @ U
        if not points.explicit:
            correction = np.append(correction, coefficients @ metric_rows)
        return np.asarray((x - correction) / ridge)

    return apply_woodbury
