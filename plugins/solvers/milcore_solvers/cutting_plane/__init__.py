"""The cutting-plane method with one slack variable, or two for linked bags (Zhang et al. 2011).

The problem is

    minimize_W  1/2 ||W||^2 + R_labels(W) + R_edges(W),

where each R is a convex risk: a sum of terms c_i loss(-pooling{inner(-u_j) : j in group i}) with
u_j = m_j + <W, z_j>. A cut is a tangent of one R. For the hinge loss, it is the weighted sum of
each group's most violated instance. The master problem replaces each R by the maximum of its cuts,
so its minimum is a lower bound, which gives the gap.
"""

from dataclasses import replace
from itertools import islice
from numbers import Real

import numpy as np

from milcore.core import ConvexForm, ConvexSolver, MILProblem, Settings, Solution, Solver, hookimpl
from milcore.utils import InputError
from milcore_solvers._gap_tracker import GapTracker
from milcore_solvers._reasons import MAX_NORM_REASON

DEFAULT_MAX_ITER = 2000


class CuttingPlane(ConvexSolver):
    """Supports any convex form without `max_norm`. More data does not need more iterations.

    Args:
        patience: The number of iterations for which a cut may be inactive before it is removed.
        eps1: If set, the paper's stopping rule replaces `tol`: a cut is added only while the mean
            loss of the labels exceeds their slack variable by more than `eps1`.
        eps2: The same threshold for the edges. Each of the two defaults to the other.
    """

    name = "cutting_plane"
    priority = 10

    def __init__(
        self, patience: int = 20, eps1: float | None = None, eps2: float | None = None
    ) -> None:
        if not isinstance(patience, int) or patience < 1:
            raise InputError(f"patience must be an integer of at least 1, not {patience!r}")
        for name, value in (("eps1", eps1), ("eps2", eps2)):
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise InputError(f"{name} must be a positive number, not {value!r}")
        self.patience = patience
        self.eps1 = eps1 or eps2 or 0.0
        self.eps2 = eps2 or eps1 or 0.0

    def refusal(self, problem: MILProblem) -> str | None:
        return None if problem.max_norm is None else MAX_NORM_REASON

    def minimise(self, form: ConvexForm, settings: Settings, start: Solution | None) -> Solution:
        from milcore_solvers.cutting_plane.master import iter_cutting_plane_steps

        W = np.zeros(form.shape) if start is None else start.W
        tracker = GapTracker(self.name, settings, W, DEFAULT_MAX_ITER)
        iterates = iter_cutting_plane_steps(form, W, self.patience, (self.eps1, self.eps2))
        for iterate in islice(iterates, tracker.max_iter):
            tracker.record_iteration(iterate.W, iterate.objective, iterate.lower_bound)
            if tracker.has_converged and not self.eps1:
                break
        solution = tracker.make_solution()
        allowed_gap = sum(
            (self.eps1 if family.intercept else self.eps2) * float(family.weights.sum())
            for family in form.families
        )
        if allowed_gap > 0 and tracker.gap <= allowed_gap:
            return replace(solution, status="optimal", allowance=allowed_gap)
        return solution


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [CuttingPlane]
