"""Newton's method for logit models with few weights, with one compiled pass per step.

The problem is

    minimize_W  1/2 ||W||^2 + sum_i c_i log(1 + sum_{j in group i} exp(u_j)),  u_j = m_j + <W, z_j>.

With p_j = exp(u_j) / (1 + sum exp(u)), the loss of a group has the gradient g = sum_j p_j z_j and
the Hessian sum_j p_j z_j z_j^T - g g^T.
"""

import math
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from milcore.core import ConvexForm, Solution
from milcore.linalg import FloatArray, to_dense
from milcore_solvers._gap_tracker import GapTracker
from milcore_solvers._jit import jit_cached
from milcore_solvers._linalg import build_instances
from milcore_solvers.smooth.descent import iter_lbfgs_steps
from milcore_solvers.smooth.hessian import Preconditioner, make_cholesky_preconditioner

# A cold start first fits subsamples of the groups. They cost little, and leave only two or three
# steps for the full data.
SUBSAMPLE_STRIDES = tuple(8**exponent for exponent in range(7, 0, -1))
MIN_SUBSAMPLE_GROUPS_PER_WEIGHT = 50
MAX_SUBSAMPLE_ITERATES = 10
SUBSAMPLE_TOL = 0.01
MAX_UNSHIFTED_SCORE = 500  # Scores are shifted only above this, where exp could overflow.


def minimize_logit(form: ConvexForm, tracker: GapTracker) -> Solution:
    """Minimize a form of one family over dense rows, from `tracker.W`."""
    objective = _LogitObjective(form)
    W = tracker.W
    if not W.any():
        for stride in SUBSAMPLE_STRIDES:
            if len(objective.costs) >= stride * MIN_SUBSAMPLE_GROUPS_PER_WEIGHT * W.size:
                objective.stride = stride
                W = _fit_subsample(objective, W)
    objective.stride = 1
    for iterate in islice(iter_lbfgs_steps(objective, W, is_convex=True), 1, None):
        lower_bound = iterate.objective - iterate.gradient_squared_norm / 2
        tracker.record_iteration(iterate.W, iterate.objective, lower_bound)
        if tracker.should_stop:
            break
    return tracker.make_solution()


class _LogitObjective:
    """The risk of every `stride`-th group, times `stride`. Each gradient includes the Hessian."""

    preconditioner_cost = 1

    def __init__(self, form: ConvexForm) -> None:
        (family,) = form.families
        self.points = form.points
        self.costs = family.weights
        self.stride = 1
        Z = to_dense(
            build_instances(form.points, family.instance_map, form.shape[0], family.intercept)
        )
        margins = np.full(len(Z), family.margins, np.float64)
        offsets = np.ascontiguousarray(family.offsets, np.int64).view(np.uint64)
        score_buffer = np.empty(int(np.diff(offsets).max()))
        gradient_buffer = np.empty(Z.shape[1])
        self._arrays = (Z, margins, offsets, self.costs, score_buffer, gradient_buffer)

    def compute_risk(self, W: FloatArray) -> tuple[float, FloatArray]:
        gradient = np.zeros(W.size)
        self.lower_hessian = np.zeros((W.size, W.size))
        # A tuple's length is part of its Numba type, so the loops over it are unrolled.
        weights = tuple(W.ravel().tolist())
        risk = _add_derivatives(self._arrays, weights, self.stride, gradient, self.lower_hessian)
        return self.stride * risk, self.stride * gradient

    def make_preconditioner(self, W: FloatArray) -> Preconditioner:
        return make_cholesky_preconditioner(self.stride * self.lower_hessian)


def _fit_subsample(objective: _LogitObjective, W: FloatArray) -> FloatArray:
    """Return the weights after a few steps from W."""
    iterates = islice(iter_lbfgs_steps(objective, W, is_convex=True), MAX_SUBSAMPLE_ITERATES)
    for previous, current in pairwise(iterates):
        W = current.W
        if previous.objective - current.objective < SUBSAMPLE_TOL * previous.objective:
            break
    return W


@jit_cached
def _add_derivatives(
    arrays: tuple[FloatArray, FloatArray, NDArray[np.uint64], FloatArray, FloatArray, FloatArray],
    weights: tuple[float, ...],
    stride: int,
    gradient: FloatArray,
    hessian: FloatArray,
) -> float:
    """Return the risk of every `stride`-th group, and add its derivatives to the outputs.

    Args:
        arrays: `Z` (n_instances, n_weights), `margins` (n_instances,), `offsets` (n_groups + 1,),
            `costs` (n_groups,), and buffers of the shapes (max_group_size,) and (n_weights,).
        weights: The flattened W.
        stride: The step between the groups that are used.
        gradient: Shape (n_weights,).
        hessian: Shape (n_weights, n_weights). Only the lower triangle is written.
    """
    Z, margins, offsets, costs, buffer, group_gradient = arrays
    risk = 0.0
    for group in range(0, len(costs), stride):
        start = offsets[group]
        end = offsets[group + 1]
        cost = costs[group]
        max_score = 0.0
        for j in range(start, end):
            score = margins[j]
            for row in range(len(weights)):
                score += Z[j, row] * weights[row]
            buffer[j - start] = score
            max_score = score if score > max_score else max_score
        shift = max_score if max_score > MAX_UNSHIFTED_SCORE else 0.0
        total = 0.0
        for j in range(end - start):
            buffer[j] = math.exp(buffer[j] - shift)
            total += buffer[j]
        risk += cost * (shift + math.log(total) if shift else math.log1p(total))
        normalizer = 1 / (total if shift else 1 + total)
        for row in range(len(weights)):
            group_gradient[row] = 0.0
        for j in range(start, end):
            for row in range(len(weights)):
                term = buffer[j - start] * normalizer * Z[j, row]
                group_gradient[row] += term
                for column in range(row + 1):
                    hessian[row, column] += cost * term * Z[j, column]
        for row in range(len(weights)):
            gradient[row] += cost * group_gradient[row]
            for column in range(row + 1):
                hessian[row, column] -= cost * group_gradient[row] * group_gradient[column]
    return risk
