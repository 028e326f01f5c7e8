"""The conformance checks of a solver."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, get_args

import numpy as np

from milcore.core import (
    ConvexSolver,
    Settings,
    Solution,
    Solver,
    Status,
    find_unsupported_reason,
    get_solver_by_role,
)
from milcore.core.canonicalization import make_convex_form
from milcore.testing._runner import (
    Check,
    CheckSkipped,
    format_values,
    get_plugin_name,
    require,
    require_equal,
    run_checks,
)
from milcore.testing._solver_cases import (
    PROBLEM_CONFIGS,
    SolverCase,
    collect_problem_arrays,
    compute_reference_minimum,
    make_test_problem,
)
from milcore.utils import SolverError


def check_solver(solver: type[Solver] | Solver, *, tol: float = 1e-4) -> dict[str, str]:
    """Check that a solver satisfies all invariants, on small random problems.

    The solver may reject any of the problems, but not all of them. A check is skipped if the solver
    rejects every problem that the check applies to.

    Args:
        solver: An instance, or a class, which is instantiated with its default options.
        tol: The required relative accuracy on convex problems. The solver receives `tol / 10`.

    Returns:
        The reason for each skipped check, by its name. The reasons are also printed to stderr.

    Raises:
        AssertionError: If an invariant is violated. The message includes a counterexample.
    """
    return run_checks(solver_checks(solver, tol=tol))


def solver_checks(solver: type[Solver] | Solver, *, tol: float = 1e-4) -> list[Check[SolverCase]]:
    """Return the checks that `check_solver` runs, one per invariant."""
    name = get_plugin_name(solver, Solver)

    @cache  # All checks use the same cases, and so the same solutions.
    def get_all_cases() -> list[SolverCase]:
        instance = solver if isinstance(solver, Solver) else solver()
        return [SolverCase(instance, index, tol) for index in range(len(PROBLEM_CONFIGS))]

    def select_cases(invariant: _SolutionInvariant) -> list[SolverCase]:
        cases = [
            case
            for case in get_all_cases()
            if find_unsupported_reason(case.solver, case.problem) is None
        ]
        require(cases, "it rejects every problem")
        if invariant.is_convex is not None:
            cases = [case for case in cases if case.problem.is_convex == invariant.is_convex]
        return cases[:: invariant.stride]

    checks = [
        Check(name, check_declaration_is_complete, get_all_cases),
        Check(name, check_refusal_returns_reason, get_all_cases),
    ]
    for invariant in _SOLUTION_INVARIANTS:
        checks.append(Check(name, invariant.function, partial(select_cases, invariant)))
    return checks


def _get_rounding_tol(objective: float) -> float:
    return 1e-7 * max(1.0, abs(objective))


def check_declaration_is_complete(case: SolverCase) -> None:
    """It has a name."""
    require(isinstance(getattr(case.solver, "name", None), str), "it has no name")


def check_refusal_returns_reason(case: SolverCase) -> None:
    """`refusal` returns None, or a nonempty string with the reason."""
    reason = find_unsupported_reason(case.solver, case.problem)
    require(reason is None or (isinstance(reason, str) and reason), f"it returned {reason!r}")


def check_solution_is_well_formed(case: SolverCase) -> None:
    """W is finite and has the shape `problem.shape`, and the status is a valid one."""
    solution = case.solution
    shape = case.problem.shape
    require(isinstance(solution, Solution), f"it returned a {type(solution).__name__}")
    require(solution.W.shape == shape, f"W has the shape {solution.W.shape}, not {shape}")
    require(np.isfinite(solution.W).all(), format_values(W=solution.W))
    require(solution.status in get_args(Status), f"the status is {solution.status!r}")


def check_problem_is_left_unchanged(case: SolverCase) -> None:
    """`solve` does not modify the problem."""
    _ = case.solution  # This runs the solver, unless another check has.
    arrays = collect_problem_arrays(case.problem)
    for name, expected in collect_problem_arrays(make_test_problem(case.index)).items():
        require_equal(**{f"{name} before": expected, f"{name} after": arrays[name]})


def check_objective_matches_weights(case: SolverCase) -> None:
    """`solution.objective` is the problem's objective at `solution.W`."""
    reported = case.solution.objective
    expected = case.problem.compute_objective(case.solution.W)
    require(
        abs(reported - expected) <= 10 * _get_rounding_tol(expected),
        f"it reports {reported}, but the objective at W is {expected}",
    )


def check_max_norm_is_satisfied(case: SolverCase) -> None:
    """||W|| is at most `max_norm`. A solver that cannot enforce this must reject the problem."""
    norm = case.problem.points.compute_squared_norm(case.solution.W) ** 0.5
    max_norm = case.problem.max_norm
    if max_norm is None:
        raise CheckSkipped("it does not support max_norm")
    require(norm <= max_norm * (1 + 1e-6), f"||W|| is {norm}, and max_norm is {max_norm}")


def check_convex_optimum_is_reached(case: SolverCase) -> None:
    """On a convex problem, the objective matches that of the reference solver."""
    _require_optimal(case, case.solution)


def _require_optimal(case: SolverCase, solution: Solution) -> None:
    objective = case.problem.compute_objective(solution.W)
    minimum = compute_reference_minimum(case.index)
    require(
        abs(objective - minimum) <= case.tol * abs(minimum) + _get_rounding_tol(minimum),
        f"it reached {objective} with the status {solution.status!r}, but the minimum is {minimum}",
    )


def check_gap_is_valid_bound(case: SolverCase) -> None:
    """`objective - gap` is at most the minimum, and "optimal" implies a gap within `tol`."""
    converged_solution = case.solution
    minimum = compute_reference_minimum(case.index)
    early_settings = replace(case.settings, max_iter=2, polish=False)
    try:
        early_solution = case.run_solver(early_settings)
    except SolverError:  # That is acceptable with so few iterations.
        early_settings = replace(case.settings, tol=0.1, polish=False)
        early_solution = case.run_solver(early_settings)
    _require_valid_gap(converged_solution, case.settings.tol, minimum)
    _require_valid_gap(early_solution, early_settings.tol, minimum)


def _require_valid_gap(solution: Solution, tol: float, minimum: float) -> None:
    gap = solution.gap
    objective = solution.objective
    rounding_tol = _get_rounding_tol(minimum)
    summary = f"it reports objective={objective}, gap={gap} and status={solution.status!r}"
    if gap is not None:
        is_valid = gap >= 0 and objective - gap <= minimum + rounding_tol
        require(is_valid, f"{summary}, but the minimum is {minimum}")
    if solution.status == "optimal":
        is_within_tol = gap is not None and gap <= tol * abs(objective) + 10 * rounding_tol
        require(is_within_tol, f"{summary}, for tol={tol}")


def check_nonconvex_solution_has_no_certificate(case: SolverCase) -> None:
    """On a nonconvex problem, the gap is None and the status is not "optimal"."""
    gap = case.solution.gap
    status = case.solution.status
    require(gap is None and status != "optimal", f"it reports gap={gap} and status={status!r}")


def check_local_optimum_is_stationary(case: SolverCase) -> None:
    """From a solution with the status "local_optimum", an exact DCA step gives little decrease."""
    if case.solution.status != "local_optimum":
        raise CheckSkipped("it never reported a local optimum")
    reference_solver = get_solver_by_role("reference")
    assert isinstance(reference_solver, ConvexSolver)
    form = make_convex_form(case.problem, case.solution.W)
    next_W = reference_solver.minimise(form, Settings(), None).W
    objective = case.problem.compute_objective(case.solution.W)
    next_objective = case.problem.compute_objective(next_W)
    require(
        objective - next_objective <= 100 * case.tol * abs(objective),
        f"one step decreases the objective from {objective} to {next_objective}",
    )


def check_history_is_nonincreasing(case: SolverCase) -> None:
    """`history`, unless it is empty, is nonincreasing and ends at the objective."""
    history = case.solution.history
    objective = case.solution.objective
    if not history:
        raise CheckSkipped("it records no history")
    rounding_tol = _get_rounding_tol(objective)
    listing = format_values(history=history, objective=objective)
    require(np.all(np.diff([*history, objective]) <= rounding_tol), listing)
    require(history[-1] <= objective + rounding_tol, listing)


def check_solution_is_deterministic(case: SolverCase) -> None:
    """The same settings, including the seed, give the same W."""
    second_case = SolverCase(case.solver, case.index, case.tol)
    require_equal(first_W=case.solution.W, second_W=second_case.solution.W)


def check_warm_start_reaches_optimum(case: SolverCase) -> None:
    """It reaches the optimum when it starts from its solution for a different C."""
    start_case = SolverCase(case.solver, case.index, tol=0.1)
    start_case.problem = replace(start_case.problem, C=3 * start_case.problem.C)
    _require_optimal(case, case.run_solver(case.settings, start_case.solution))


class _SolutionInvariant(NamedTuple):
    """An invariant, and which of the supported problems it is tested on."""

    function: Callable[[SolverCase], None]
    is_convex: bool | None = None  # None selects both convex and nonconvex problems.
    stride: int = 1  # An invariant that needs additional solves uses fewer problems.


_SOLUTION_INVARIANTS = (
    _SolutionInvariant(check_solution_is_well_formed),
    _SolutionInvariant(check_problem_is_left_unchanged),
    _SolutionInvariant(check_objective_matches_weights),
    _SolutionInvariant(check_max_norm_is_satisfied),
    _SolutionInvariant(check_convex_optimum_is_reached, is_convex=True),
    _SolutionInvariant(check_gap_is_valid_bound, is_convex=True),
    _SolutionInvariant(check_nonconvex_solution_has_no_certificate, is_convex=False),
    _SolutionInvariant(check_local_optimum_is_stationary, is_convex=False),
    _SolutionInvariant(check_history_is_nonincreasing),
    _SolutionInvariant(check_solution_is_deterministic, stride=4),
    _SolutionInvariant(check_warm_start_reaches_optimum, is_convex=True, stride=4),
)
