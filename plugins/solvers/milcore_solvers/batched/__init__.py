"""Solves many variants of one problem together, as the columns of one matrix product.

Each variant has its own C, example weights and sharpness t in

    minimize_W  1/2 ||W||^2 + C sum_i weight_i f1(y_i F_i),
    F_i = log(sum_{z in bag i} a_z exp(t <W, z>)) / t + <W, u_i> + shift_i.

Softmax pooling has a_z = 1 and t = 1. Log-mean-exp pooling has a_z = 1 / bag size, and mean pooling
is its limit for t -> 0.

The method is L-BFGS in the precision of the rows. For a convex variant, 1/2 ||gradient||^2 bounds
the gap. Otherwise the result is a local optimum near the initial weights.
"""

from collections.abc import Sequence

import numpy as np

from milcore.core import MILProblem, Settings, Solution, Solver, Status, Variant, hookimpl
from milcore.linalg import ArrayPoints, IndexedPoints
from milcore.optimize import PooledLoss, get_base_points, minimize_batch
from milcore_solvers._reasons import MAX_NORM_REASON
from milcore_solvers.batched.objective import BatchObjective, get_sharpness

DEFAULT_MAX_ITER = 1000


class Batched(Solver):
    """L-BFGS for a differentiable loss with mean, softmax or log-mean-exp pooling."""

    name = "batched"
    role = "batch"
    general = True

    def refusal(self, problem: MILProblem) -> str | None:
        if problem.max_norm is not None:
            return MAX_NORM_REASON
        if not isinstance(get_base_points(problem), ArrayPoints | IndexedPoints):
            return "it needs explicit features in memory"
        for term in problem.terms:
            if not term.f1.smooth:
                return "it needs a differentiable loss"
            if get_sharpness(term.pooling) is None and term.nonlinear.any():
                return "it needs mean, softmax or log-mean-exp pooling"
        return PooledLoss.find_unsupported_reason(problem)

    def solve(
        self, problem: MILProblem, settings: Settings, start: Solution | None = None
    ) -> Solution:
        initial_W = start.W if start is not None and start.W.shape == problem.shape else None
        return self.solve_many(problem, [Variant(problem.C, start=initial_W)], settings)[0]

    def solve_many(
        self, problem: MILProblem, variants: Sequence[Variant], settings: Settings
    ) -> list[Solution]:
        objective = BatchObjective(problem, variants)
        # A gap below `tol` needs a much smaller tolerance on the decrease, so it is optional.
        tol = settings.tol**2 if settings.polish else settings.tol
        max_iter = settings.max_iter or DEFAULT_MAX_ITER
        # A step that overflows is rejected and shortened.
        with np.errstate(over="ignore", invalid="ignore"):
            result = minimize_batch(objective, objective.initial_x, tol, max_iter)
        if settings.polish:
            gaps = objective.compute_gaps(result.x)
        else:
            gaps = np.full(len(variants), np.inf)
        weights = objective.unpack_weights(result.x)

        solutions = []
        for index, variant_problem in enumerate(objective.problems):
            value = variant_problem.C * float(result.values[index])
            gap = float(gaps[index])
            has_gap = variant_problem.is_convex and gap < np.inf
            status: Status
            if variant_problem.is_convex and gap <= settings.tol * abs(value):
                status = "optimal"
            elif not result.converged[index]:
                status = "max_iter"
            else:
                status = "stalled" if variant_problem.is_convex else "local_optimum"
            n_iter = int(result.n_iter[index])
            solutions.append(
                Solution(weights[index], value, gap if has_gap else None, status, self.name, n_iter)
            )
        settings.report(self.name, solutions[0].objective, solutions[0].gap)
        return solutions


@hookimpl
def register_solvers() -> list[type[Solver]]:
    return [Batched]
