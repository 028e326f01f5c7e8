"""Quasi-Newton and Newton methods for a convex form with a differentiable pooling.

The problem is

    minimize_W  1/2 ||W||^2 + sum_i c_i loss(-pooling{inner(-u_j) : j in group i}),
    u_j = m_j + <W, z_j>,

for instances z_j with margins m_j, and groups with costs c_i. The objective is 1-strongly convex,
so at any W it exceeds its minimum by at most 1/2 ||gradient||^2, which serves as the duality gap.
A hinge loss is smoothed by an augmented Lagrangian, which adds a term to that gap.
"""

import numpy as np

from milcore.core import (
    HINGE,
    LINEAR,
    LOGISTIC,
    MAX,
    SOFTMAX,
    SQUARED_HINGE,
    ConvexForm,
    ConvexSolver,
    MILProblem,
    Settings,
    Solution,
    Solver,
    hookimpl,
    outline,
)
from milcore.linalg import ArrayPoints, is_sparse
from milcore_solvers._gap_tracker import GapTracker
from milcore_solvers._reasons import MAX_NORM_REASON
from milcore_solvers.smooth.certified import minimize_with_gap

DEFAULT_MAX_ITER = 5000
# The compiled Newton method unrolls its loops over the weights, and materializes the instances.
MAX_LOGIT_WEIGHTS = 16
MAX_LOGIT_VALUES = 2**25


class Smooth(ConvexSolver):
    """Supports a differentiable pooling with a differentiable loss or the hinge, and kernels."""

    name = "smooth"
    priority = 20

    def refusal(self, problem: MILProblem) -> str | None:
        loss, pooling, inner_loss = outline(problem)
        if problem.links is not None:
            return "links are not differentiable"
        if not pooling.smooth:
            return f"{pooling.name} pooling is not differentiable"
        if not inner_loss.smooth:
            return f"the {inner_loss.name} loss inside the pooling is not differentiable"
        if not (loss.smooth or loss == HINGE):
            return f"the {loss.name} loss is not differentiable"
        if pooling.p is not None and inner_loss == LINEAR and loss not in (HINGE, SQUARED_HINGE):
            return f"the {loss.name} loss of a p-norm is not differentiable where the norm is zero"
        return None if problem.max_norm is None else MAX_NORM_REASON

    def minimise(self, form: ConvexForm, settings: Settings, start: Solution | None) -> Solution:
        W = np.zeros(form.shape) if start is None else start.W
        tracker = GapTracker(self.name, settings, W, DEFAULT_MAX_ITER)
        if _is_small_logit(form):
            from milcore_solvers.smooth.logit import minimize_logit

            return minimize_logit(form, tracker)
        multipliers = start.duals if start is not None and start.solver == self.name else None
        return minimize_with_gap(form, tracker, multipliers)


def _is_small_logit(form: ConvexForm) -> bool:
    """Return True if the form is a (multinomial) logit model on dense rows, with few weights."""
    points = form.points
    if len(form.families) != 1 or not isinstance(points, ArrayPoints) or is_sparse(points.X):
        return False
    (family,) = form.families
    n_instances = family.instance_map.shape[0]
    n_weights = form.shape[0] * form.shape[1]
    n_values = max(n_instances, points.shape[0]) * n_weights
    if n_weights > MAX_LOGIT_WEIGHTS or n_values > MAX_LOGIT_VALUES:
        return False
    has_singleton_groups = family.pooling == MAX and n_instances == len(family.weights)
    is_softmax = family.pooling == SOFTMAX or has_singleton_groups
    return is_softmax and family.loss == LOGISTIC and family.inner == LINEAR


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [Smooth]
