import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import milcore
from milcore.core import Solution, Solver, get_problem, solve
from milcore.testing._generators import make_random_problem
from milcore.utils import SolverError, UnsupportedError


class StubSolver(Solver):
    """Returns the weights `W`, with an objective of 1 and a gap of 0.25."""

    name = "stub"

    def __init__(self, W):
        self.W = W

    def refusal(self, problem):
        return None

    def solve(self, problem, settings, start=None):
        return Solution(self.W, 1.0, 0.25, "optimal", self.name, 1)


class FalselyOptimalSolver(Solver):
    """Returns W = 0, with too low an objective and a gap of 0."""

    name = "falsely_optimal"

    def refusal(self, problem):
        return None

    def solve(self, problem, settings, start=None):
        return Solution(np.zeros(problem.shape), 0.5, 0.0, "optimal", self.name, 1)


def test_solve_recomputes_objective(rng):
    problem = make_random_problem(rng)
    solution = solve(problem, StubSolver(np.zeros(problem.shape)))
    assert solution.objective == problem.weights.sum()


def test_solve_preserves_lower_bound(rng):
    problem = make_random_problem(rng)
    solution = solve(problem, StubSolver(np.zeros(problem.shape)))
    assert solution.objective - solution.gap == pytest.approx(0.75)


@pytest.mark.parametrize(
    "corrupt_weights", [lambda W: W * np.nan, lambda W: W[:, 1:]], ids=["nan", "shape"]
)
def test_solve_rejects_invalid_weights(rng, corrupt_weights):
    problem = make_random_problem(rng)
    with pytest.raises(SolverError, match=r"'stub'.*finite weights"):
        solve(problem, StubSolver(corrupt_weights(np.ones(problem.shape))))


def test_solve_rejects_gap_for_nonconvex_problem(rng):
    problem = make_random_problem(rng, convex=False)
    with pytest.raises(SolverError, match="not convex"):
        solve(problem, StubSolver(np.zeros(problem.shape)))


def test_solve_unsupported_error_lists_compatible_solvers(rng):
    with pytest.raises(UnsupportedError, match=r"max_norm.*Compatible solvers: .*cvxpy") as error:
        solve(make_random_problem(rng, max_norm=1.0), "working_set")
    assert "cutting_plane" not in str(error.value)


def test_solve_rejects_general_problem_for_non_general_solver(make_sample):
    problem = get_problem("regression").alpha(make_sample([1, 1], [0.5, -1]))
    with pytest.raises(UnsupportedError, match="shifts"):
        solve(problem, StubSolver(np.zeros(problem.shape)))


@pytest.mark.parametrize(
    ("convex", "expected_name"), [(True, "working_set"), (False, "dca(working_set)")]
)
def test_solve_wraps_convex_solver_in_dca_if_nonconvex(rng, convex, expected_name):
    solution = solve(make_random_problem(rng, convex=convex), "working_set")
    assert solution.solver == expected_name


@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
def test_solve_downgrades_false_optimal_status():
    model = milcore.MulticlassClassifier(solver=FalselyOptimalSolver)
    with pytest.warns(ConvergenceWarning, match=r"gap\D+1\.5"):
        model.fit([[0.0], [1.0]], [0, 1])
    assert model.solution_.status == "stalled"
