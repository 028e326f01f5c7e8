"""The DCA loop for one initialization, and the published form of its upper bound."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from milcore.core import (
    HINGE,
    LINEAR,
    LOGISTIC,
    ConvexForm,
    ConvexSolver,
    MILProblem,
    Settings,
    Solution,
    Status,
)
from milcore.core.canonicalization import GroupFamily, make_convex_form
from milcore.linalg import FloatArray

DEFAULT_MAX_ITER = 200
INITIAL_INNER_TOL = 0.03  # The first iterations are far from the optimum, and need little accuracy.
INNER_TOL_DIVISOR = 5  # The inner tolerance is the last relative decrease divided by this.
# A run is abandoned if this many repetitions of its last decrease would not reach the cutoff.
MAX_EXTRAPOLATED_ITERATIONS = 6


@dataclass(frozen=True)
class DCALoop:
    """Minimizes a sequence of convex upper bounds.

    Attributes:
        make_upper_bound: A function with the signature of `make_convex_form`.
    """

    solver_name: str
    inner_solver: ConvexSolver
    make_upper_bound: Callable[[MILProblem, FloatArray, dict[int, GroupFamily]], ConvexForm]
    settings: Settings

    def run(
        self,
        problem: MILProblem,
        W: FloatArray,
        start: Solution | None = None,
        cutoff: float = np.inf,
    ) -> Solution:
        """Run DCA from W.

        Args:
            problem: A nonconvex problem.
            W: The initial weights. The first step is always accepted, so their scale is free.
            start: A warm start for the inner solver.
            cutoff: The objective of another run. This run stops early if it progresses too slowly
                to reach that value.
        """
        tol = self.settings.tol
        max_iter = self.settings.max_iter or DEFAULT_MAX_ITER
        inner_name = self.inner_solver.name
        inner_solution = None if start is None else replace(start, solver=inner_name)
        inner_tol = max(tol, INITIAL_INNER_TOL)
        family_cache: dict[int, GroupFamily] = {}
        history: list[float] = []
        status: Status = "max_iter"
        message = ""
        for iteration in range(1, max_iter + 1):
            if iteration == max_iter:
                inner_tol = tol
            settings = Settings(tol=inner_tol, seed=self.settings.seed, polish=inner_tol == tol)
            form = self.make_upper_bound(problem, W, family_cache)
            inner_solution = self.inner_solver.minimise(form, settings, inner_solution)
            objective = problem.compute_objective(inner_solution.W)
            relative_decrease = np.inf
            if history:
                relative_decrease = (history[-1] - objective) / max(abs(objective), 1e-300)
            if relative_decrease >= 0:  # An inexact solve can increase the objective.
                W = inner_solution.W
                history.append(objective)
                self.settings.report(self.solver_name, objective, None)

            inner_gap = inner_solution.gap
            if inner_solution.status != "optimal":
                status = "stalled"
                message = f"{inner_name} ended a step with the status {inner_solution.status!r}"
                if inner_gap is not None:
                    message += f" and a gap of {inner_gap:.3g}"
                break
            has_small_gap = inner_gap is not None and inner_gap <= tol * abs(objective)
            if relative_decrease <= tol and (inner_tol == tol or has_small_gap):
                status = "local_optimum"
                break
            projected_decrease = MAX_EXTRAPOLATED_ITERATIONS * relative_decrease * abs(objective)
            if relative_decrease > 0 and objective - projected_decrease > cutoff:
                break
            inner_tol = max(tol, min(inner_tol, relative_decrease / INNER_TOL_DIVISOR))
        return Solution(
            W=W,
            objective=history[-1],
            gap=None,
            status=status,
            solver=self.solver_name,
            n_iter=len(history),
            history=tuple(history),
            message=message,
            duals=inner_solution.duals if inner_solution else None,
        )


def find_published_form_unsupported_reason(problem: MILProblem) -> str | None:
    """Return why `make_published_form` does not apply to `problem`, or None if it does."""
    has_supported_losses = problem.f1 in (HINGE, LOGISTIC) and problem.f2 == LINEAR
    is_supported = has_supported_losses and not problem.extra_terms and problem.pooling.commutes
    if problem.is_convex or is_supported:
        return None
    return "the published form needs the hinge or logistic loss, one term, and no p-norm"


def make_published_form(
    problem: MILProblem, W: FloatArray, cache: dict[int, GroupFamily] | None = None
) -> ConvexForm:
    """Return a convex upper bound on the objective that is tight at W.

    For a positive bag with the pooled score m, the hinge loss is 1 + max(0, m - 1) - m, and the
    logistic loss is log(1 + exp(m)) - m. Only the concave term -m is linearized.
    """
    is_positive = problem.labels > 0
    form = make_convex_form(replace(problem, weights=problem.weights * ~is_positive), W, cache)
    positive_problem = replace(problem, weights=problem.weights * is_positive, links=None)
    convex_terms = make_convex_form(replace(positive_problem, labels=-problem.labels), W).families
    linear_terms = make_convex_form(replace(positive_problem, f1=LINEAR), W).families
    if problem.f1 == HINGE:
        convex_terms = tuple(replace(term, margins=term.margins - 2) for term in convex_terms)
        linear_terms = tuple(replace(term, margins=term.margins + 1) for term in linear_terms)
    return replace(form, families=form.families + convex_terms + linear_terms)
