"""L-BFGS on a differentiable objective, without a convex upper bound.

The problem is

    minimize_W  1/2 ||W||^2 + C sum_i weight_i f1(y_i F_i),
    F_i = pooling{f2(<W, z>) : z in bag i} + <W, u_i> + shift_i,

for differentiable f1, f2 and pooling. If it is nonconvex, the result is a local optimum, which DCA
would reach only by solving a convex problem for each short step. If it is convex, the gradient
norm certifies the optimum.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from milcore.core import MILProblem, Settings, Solution, Solver, hookimpl
from milcore.core.canonicalization import simplify_problem
from milcore.linalg import FloatArray
from milcore_solvers._initialization import INITIALIZATION_TOL, iter_initial_weights
from milcore_solvers._local import solve_blocks_separately
from milcore_solvers._reasons import MAX_NORM_REASON
from milcore_solvers.quasi_newton.descent import (
    SOLVER_NAME,
    ExactObjective,
    minimize_objective,
    minimize_with_surrogates,
)
from milcore_solvers.quasi_newton.surrogate import SurrogateBuilder, should_use_surrogates
from milcore_solvers.smooth import Smooth


class QuasiNewton(Solver):
    """Preconditioned L-BFGS from several initializations, for a smooth loss and pooling."""

    name = SOLVER_NAME
    role = "direct"
    general = True

    def refusal(self, problem: MILProblem) -> str | None:
        if not problem.is_smooth:
            return "it needs a differentiable loss and pooling, and no links"
        if any(term.pooling.p is not None for term in problem.terms):
            return "a p-norm is not differentiable where the norm is zero"
        return None if problem.max_norm is None else MAX_NORM_REASON

    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        if problem.is_convex:
            return _ConvexQuasiNewton().solve(problem, settings, start)
        return solve_blocks_separately(_solve_block, problem, settings, start)


class _ConvexQuasiNewton(Smooth):
    """The same L-BFGS on the convex form, which needs one initialization and gives a gap."""

    name = SOLVER_NAME


def _solve_block(problem: MILProblem, settings: Settings, start: Solution | None) -> Solution:
    fit_convex = partial(_fit_approximately, settings.seed)
    initial_weights: Iterable[FloatArray]
    if should_use_surrogates(problem):
        builder = SurrogateBuilder(problem, settings.seed)
        initial_weights = iter_initial_weights(
            problem, settings, fit_convex, lambda W: builder.compute_score_variance(W) ** 0.5
        )
        return minimize_with_surrogates(builder, [start.W] if start else initial_weights, settings)
    # At W = 0 all instances have equal weight, so the first steps are those of mean pooling.
    remaining_settings = replace(settings, n_init=settings.n_init - 1)
    other_weights = iter_initial_weights(problem, remaining_settings, fit_convex)
    initial_weights = [start.W] if start else chain([np.zeros(problem.shape)], other_weights)
    objective = ExactObjective(problem, settings.seed)
    solutions = (minimize_objective(objective, W, settings) for W in initial_weights)
    return min(solutions, key=lambda solution: solution.objective)


def _fit_approximately(seed: int, problem: MILProblem) -> FloatArray:
    """Return W for a convex problem, accurately enough for an initialization."""
    simplified_problem, restore_weights = simplify_problem(problem)
    objective = ExactObjective(simplified_problem, seed)
    initial_W = np.zeros(simplified_problem.shape)
    solution = minimize_objective(objective, initial_W, Settings(tol=INITIALIZATION_TOL))
    return restore_weights(solution.W)


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [QuasiNewton]
