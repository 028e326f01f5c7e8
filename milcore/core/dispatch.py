"""Dispatches a problem to a solver, and validates the solution."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milcore.core.problem import MILProblem
from milcore.core.registry import get_solver, get_solver_by_role, solvers
from milcore.core.solver import (
    ConvexSolver,
    Settings,
    Solution,
    Solver,
    Variant,
    find_unsupported_reason,
)
from milcore.linalg import KernelPoints, strip_auxiliary_rows
from milcore.utils import SolverError, UnsupportedError

# Recomputing the objective adds rounding error to the gap. The status "optimal" is therefore
# checked with at least this relative tolerance, multiplied by this factor.
_MIN_RELATIVE_GAP = 1e-6
_GAP_TOLERANCE_FACTOR = 2


def solve(
    problem: MILProblem,
    solver: str | Solver | None = None,
    settings: Settings | None = None,
    start: Solution | None = None,
) -> Solution:
    """Minimize `problem`, and recompute the objective and the gap from the solver's weights.

    Args:
        problem: The problem to solve.
        solver: A solver or its name. None selects the solver with the role "default".
        settings: The tolerance, iteration limit and seed.
        start: The solution of a similar problem, for a warm start.

    Raises:
        UnsupportedError: If the solver does not support `problem`.
        SolverError: If the solver returns an invalid solution.
    """
    settings = settings or Settings()
    solution = _resolve_solver(solver, [problem]).solve(problem, settings, start)
    _check_weights(solution, problem)
    objective = problem.compute_objective(solution.W)
    if solution.gap is None:
        return replace(solution, objective=objective)
    if not problem.is_convex:
        raise SolverError(f"{solution.solver!r} reports a gap for a problem that is not convex")
    lower_bound = solution.objective - solution.gap
    gap = max(0.0, objective - lower_bound)
    gap_tolerance = max(max(settings.tol, _MIN_RELATIVE_GAP) * abs(objective), solution.allowance)
    if solution.status == "optimal" and gap > _GAP_TOLERANCE_FACTOR * gap_tolerance:
        solution = replace(solution, status="stalled")
    return replace(solution, objective=objective, gap=gap)


def solve_many(
    problem: MILProblem,
    variants: Sequence[Variant],
    solver: str | Solver | None = None,
    settings: Settings | None = None,
) -> list[Solution]:
    """Minimize each of the `variants` of `problem`.

    Unlike `solve`, this does not recompute the objectives, which would cost one pass per variant.
    """
    resolved_solver = _resolve_solver(solver, make_distinct_problems(problem, variants))
    solutions = resolved_solver.solve_many(problem, variants, settings or Settings())
    for solution in solutions:
        _check_weights(solution, problem)
    return solutions


def list_compatible_solvers(problem: MILProblem) -> list[str]:
    """Return the sorted names of the installed solvers that support `problem`."""
    names = []
    for name, solver_class in solvers().items():
        try:
            if find_unsupported_reason(solver_class(), problem) is None:
                names.append(name)
        except Exception:
            continue  # A faulty plugin must not hide the others. Selecting it raises its error.
    return sorted(names)


def make_distinct_problems(problem: MILProblem, variants: Sequence[Variant]) -> list[MILProblem]:
    """Return one problem per distinct (pooling, mirrored) pair, to check for solver support."""
    pairs = {(variant.pooling, variant.mirrored) for variant in variants}
    return [
        Variant(problem.C, pooling=pooling, mirrored=mirrored).apply_to_problem(problem)
        for pooling, mirrored in pairs
    ]


def _resolve_solver(requested: str | Solver | None, problems: Sequence[MILProblem]) -> Solver:
    """Return a solver for all `problems`. A convex solver is wrapped in DCA if necessary."""
    solver = get_solver_by_role("default") if requested is None else get_solver(requested)
    for problem in problems:
        reason = find_unsupported_reason(solver, problem)
        if reason is not None:
            compatible_names = ", ".join(list_compatible_solvers(problem)) or "none"
            raise UnsupportedError(
                f"the solver {solver.name!r} does not support this problem: {reason}. "
                f"Compatible solvers: {compatible_names}"
            )
    if isinstance(solver, ConvexSolver) and not all(problem.is_convex for problem in problems):
        solver = get_solver_by_role("descent", inner=solver)
    _warn_if_kernel_is_slow(problems[0])
    return solver


def _check_weights(solution: Solution, problem: MILProblem) -> None:
    if solution.W.shape != problem.shape or not np.isfinite(solution.W).all():
        raise SolverError(
            f"the solver {solution.solver!r} did not return finite weights of shape "
            f"{problem.shape}; its status was {solution.status!r}"
        )


def _warn_if_kernel_is_slow(problem: MILProblem) -> None:
    points = strip_auxiliary_rows(problem.points)
    if not isinstance(points, KernelPoints):
        return
    # Under a smooth pooling, every instance is a support vector in every iteration.
    needs_all_rows = any(term.pooling.smooth and term.nonlinear.any() for term in problem.terms)
    warning = points.get_performance_warning(needs_all_rows)
    if warning is not None:
        warnings.warn(warning, stacklevel=3)
