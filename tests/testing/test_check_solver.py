from dataclasses import replace

import numpy as np
import pytest

from milcore.core import HINGE, MAX, Solver, get_solver
from milcore.testing import check_solver, solver_checks

NOISE_RNG = np.random.default_rng(0)


class ValidSolver(Solver):
    """Delegates problems with the hinge loss and max pooling to the built-in solvers."""

    name = "valid"

    def refusal(self, problem):
        return None if (problem.f1, problem.pooling) == (HINGE, MAX) else "it needs the hinge"

    def solve(self, problem, settings, start=None):
        return get_solver("auto").solve(problem, settings, start)


def make_subclass(**overrides):
    return type("FaultySolver", (ValidSolver,), overrides)


def override_solution(**field_functions):
    """Return a solver class that replaces each named field by its function of the solution."""

    def solve(self, problem, settings, start=None):
        solution = ValidSolver.solve(self, problem, settings, start)
        fields = {name: function(solution) for name, function in field_functions.items()}
        return replace(solution, **fields)

    return make_subclass(solve=solve)


def override_problem(**fields):
    """Return a solver class that solves the problem with these fields replaced."""

    def solve(self, problem, settings, start=None):
        return ValidSolver.solve(self, replace(problem, **fields), settings, start)

    return make_subclass(solve=solve)


def solve_and_modify_problem(self, problem, settings, start=None):
    problem.weights[:] *= 2
    return ValidSolver.solve(self, problem, settings, start)


def return_warm_start(self, problem, settings, start=None):
    return start or ValidSolver.solve(self, problem, settings)


# Maps the name of each invariant to solver classes that violate it.
FAULTY_SOLVERS = {
    "declaration_is_complete": [make_subclass(name=None)],
    "refusal_returns_reason": [make_subclass(refusal=lambda self, problem: False)],
    "solution_is_well_formed": [
        make_subclass(refusal=lambda self, problem: "it supports no problem"),
        override_solution(W=lambda solution: solution.W[:, :-1]),
        override_solution(W=lambda solution: solution.W * np.nan),
        override_solution(status=lambda solution: "solved"),
    ],
    "problem_is_left_unchanged": [make_subclass(solve=solve_and_modify_problem)],
    "objective_matches_weights": [
        override_solution(objective=lambda solution: 0.99 * solution.objective)
    ],
    "max_norm_is_satisfied": [override_problem(max_norm=None)],
    "convex_optimum_is_reached": [
        override_solution(W=lambda solution: 0 * solution.W, status=lambda solution: "max_iter"),
        override_problem(scale=1.0),
    ],
    "gap_is_valid_bound": [
        override_solution(objective=lambda solution: solution.objective + 0.01),
        override_solution(gap=lambda solution: 1.0),
    ],
    "nonconvex_solution_has_no_certificate": [override_solution(status=lambda solution: "optimal")],
    "local_optimum_is_stationary": [override_solution(W=lambda solution: 3 * solution.W)],
    "history_is_nonincreasing": [
        override_solution(history=lambda solution: (solution.objective - 1, solution.objective))
    ],
    "solution_is_deterministic": [
        override_solution(W=lambda solution: solution.W + 1e-6 * NOISE_RNG.random())
    ],
    "warm_start_reaches_optimum": [make_subclass(solve=return_warm_start)],
}


@pytest.mark.parametrize(
    ("invariant", "solver"),
    [(name, solver) for name, solvers in FAULTY_SOLVERS.items() for solver in solvers],
)
def test_solver_check_detects_violation(invariant, solver):
    (check,) = (check for check in solver_checks(solver) if check.name == invariant)
    with pytest.raises(AssertionError, match=f"violates {invariant}"):
        check()


def test_solver_checks_each_have_faulty_solver():
    assert {check.name for check in solver_checks(ValidSolver)} == set(FAULTY_SOLVERS)


def test_check_solver_accepts_valid_solver():
    check_solver(ValidSolver)


def test_check_solver_failure_message_includes_problem():
    with pytest.raises(AssertionError, match="violates solution_is_well_formed") as error_info:
        check_solver(make_subclass(solve=lambda self, *arguments: None))
    for expected in ("f1 = hinge", "X = [[", "labels = [-1.0, 1.0", "instances = +1 e"):
        assert expected in str(error_info.value)
