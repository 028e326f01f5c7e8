"""The difference-of-convex algorithm (DCA), for problems with positive bags or with links.

The problem is

    minimize_W  1/2 ||W||^2 + C sum_i weight_i f1(y_i F_i) + sum_(p,q) mu_pq |s_p F_p - s_q F_q|,
    F_i = pooling{f2(<W, z>) : z in bag i} + <W, u_i> + shift_i,

where the links (p, q) use F without its intercept, bag term and shift. F_i is convex and f1 is
nonincreasing, so the bags with y_i = +1 and the links make the problem nonconvex. Each iteration
minimizes a convex upper bound that is tight at the current W, so the objective never increases.
The result is a local optimum that depends on the initialization.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from milcore.core import (
    ConvexSolver,
    MILProblem,
    Settings,
    Solution,
    Solver,
    find_unsupported_reason,
    get_solver,
    hookimpl,
)
from milcore.core.canonicalization import make_convex_form, split_blocks
from milcore.linalg import FloatArray, KernelPoints, Matrix, to_dense
from milcore.utils import InputError, UnsupportedError
from milcore_solvers._initialization import INITIALIZATION_TOL, iter_initial_weights
from milcore_solvers._local import solve_blocks_separately, split_warm_start
from milcore_solvers._reasons import NO_CONVEX_SOLVER_REASON
from milcore_solvers.auto import select_convex_solver
from milcore_solvers.dca.descent import (
    DCALoop,
    find_published_form_unsupported_reason,
    make_published_form,
)
from milcore_solvers.dca.working_set import minimize_on_working_sets, should_use_working_sets


class DCA(Solver):
    """Runs DCA from several initializations, and returns the solution with the lowest objective.

    Args:
        inner: The convex solver, by name or as an instance.
        form: "witness" linearizes the pooled score of each positive bag. "published" linearizes
            the entire concave part of its loss, which gives smaller steps.
        inner_options: The constructor arguments of `inner`, if that is a name.
    """

    name = "dca"
    role: ClassVar[str | None] = "descent"
    general = True

    def __init__(
        self,
        inner: str | Solver = "auto",
        form: str = "witness",
        inner_options: Mapping[str, object] | None = None,
    ) -> None:
        if form not in ("witness", "published"):
            raise InputError(f"form must be 'witness' or 'published', not {form!r}")
        solver = get_solver(inner, **(inner_options or {}))
        if not isinstance(solver, ConvexSolver) and inner != "auto":
            raise InputError(f"inner must be a convex solver or 'auto', not {solver.name!r}")
        self.inner = solver if isinstance(solver, ConvexSolver) else None
        self.form = form

    def refusal(self, problem: MILProblem) -> str | None:
        if self.form == "published":
            reason = find_published_form_unsupported_reason(problem)
            if reason:
                return reason
        inner_problem = self._make_inner_problem(problem)
        if self.inner is None:
            return None if select_convex_solver(inner_problem) else NO_CONVEX_SOLVER_REASON
        reason = find_unsupported_reason(self.inner, inner_problem)
        if not reason:
            return None
        return f"its inner solver {self.inner.name!r} rejects the problem because {reason}"

    def _make_inner_problem(self, problem: MILProblem) -> MILProblem:
        """Return a problem with the losses and poolings that the inner solver will receive."""
        if self.form == "published" and not problem.is_convex:
            # This form retains the pooling of every bag, as if all labels were -1.
            return replace(problem, labels=-np.abs(problem.labels))
        return problem

    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        inner_solver = self.inner or select_convex_solver(self._make_inner_problem(problem))
        if inner_solver is None:
            raise UnsupportedError(NO_CONVEX_SOLVER_REASON)
        name = f"{self.name}({inner_solver.name})"
        if problem.is_convex:
            return replace(inner_solver.solve(problem, settings, start), solver=name)
        make_upper_bound = make_published_form if self.form == "published" else make_convex_form
        loop = DCALoop(name, inner_solver, make_upper_bound, settings)
        if should_use_working_sets(problem):
            return _solve_large_bags(loop, problem, start)
        return solve_blocks_separately(partial(self._solve_block, loop), problem, settings, start)

    def _solve_block(
        self, loop: DCALoop, problem: MILProblem, settings: Settings, start: Solution | None
    ) -> Solution:
        loop = replace(loop, settings=settings)
        if start is not None:
            return loop.run(problem, start.W, start)
        fit_convex = partial(_fit_approximately, loop.inner_solver, settings.seed)
        initial_weights = iter_initial_weights(problem, settings, fit_convex)
        if self.form == "published":
            # This bound is tight only near the previous W, so the initial W needs the right scale.
            # One iteration of the witness form provides that.
            one_step = replace(
                loop, make_upper_bound=make_convex_form, settings=replace(settings, max_iter=1)
            )
            initial_weights = (one_step.run(problem, W).W for W in initial_weights)
        best_solution = loop.run(problem, next(initial_weights))
        for W in initial_weights:
            solution = loop.run(problem, W, cutoff=best_solution.objective)
            if solution.objective < best_solution.objective:
                best_solution = solution
        return best_solution


class KernelDCA(DCA):
    """DCA in representer coordinates, where each block of W is a linear combination of the rows.

    Kernel points already use these coordinates. Explicit features get the linear kernel, which can
    be faster if there are far more features than rows.
    """

    name = "kernel_dca"
    role = None

    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        if not problem.points.explicit:
            return super().solve(problem, settings, start)
        rows = problem.points.get_rows(np.arange(problem.points.shape[0]))
        points = KernelPoints(rows, _compute_linear_kernel).with_constant(problem.points.constant)
        solution = super().solve(replace(problem, points=points), settings)
        W = np.column_stack([solution.W[:, :-1] @ rows, solution.W[:, -1]])
        return replace(solution, W=W)


def _solve_large_bags(loop: DCALoop, problem: MILProblem, start: Solution | None) -> Solution:
    # `should_use_working_sets` has checked that all terms have the same loss and pooling.
    subproblems = split_blocks(replace(problem, extra_terms=()))
    warm_weights = [warm.W for warm in split_warm_start(subproblems, start) if warm is not None]
    if len(warm_weights) == len(subproblems):
        initial_weights = [np.vstack(warm_weights)]
    else:
        fit_convex = partial(_fit_approximately, loop.inner_solver, loop.settings.seed)
        initial_weights = list(iter_initial_weights(problem, loop.settings, fit_convex))
    return minimize_on_working_sets(loop, subproblems, initial_weights)


def _fit_approximately(inner_solver: ConvexSolver, seed: int, problem: MILProblem) -> FloatArray:
    """Return W for a convex problem, accurately enough for an initialization."""
    is_supported = find_unsupported_reason(inner_solver, problem) is None
    solver = inner_solver if is_supported else select_convex_solver(problem)
    if solver is None:
        raise UnsupportedError(
            f"the initialization needs a fit with mean pooling, and {NO_CONVEX_SOLVER_REASON}"
        )
    settings = Settings(tol=INITIALIZATION_TOL, seed=seed, polish=False)
    return np.vstack([solver.solve(block, settings).W for block in split_blocks(problem)])


def _compute_linear_kernel(left_rows: Matrix, right_rows: Matrix) -> FloatArray:
    return to_dense(left_rows.astype(np.float64) @ right_rows.T)


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [DCA, KernelDCA]
