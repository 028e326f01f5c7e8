"""Every reduction with every compatible solver, on dense, sparse and kernel points."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import milcore
from milcore.core import Settings, list_compatible_solvers, solve
from milcore.linalg import KernelPoints
from milcore.testing._generators import make_points, make_random_sample
from milcore.utils import InputError


@pytest.fixture(params=sorted(milcore.problems()))
def reduction_class(request):
    return milcore.problems()[request.param]


@pytest.fixture(params=["default", "smooth"])
def reduction(request, reduction_class):
    if request.param == "default":
        return reduction_class()
    try:
        return reduction_class("logistic", reduction_class.likelihood_pooling or "mean")
    except InputError:
        pytest.skip("the reduction has no smooth form")


def make_problem(reduction, storage):
    rng = np.random.default_rng(3)
    sample = reduction.example(make_random_sample(reduction, rng, 8), rng)
    X = sample.points.X
    points = KernelPoints(X, rbf_kernel) if storage == "rbf" else make_points(X, storage, 0)
    return reduction.alpha(replace(sample, points=points.with_constant(1.0)))


def test_general_solvers_support_every_reduction(reduction):
    names = set(list_compatible_solvers(make_problem(reduction, "dense")))
    assert {"auto", "cutting_plane", "cvxpy", "dca", "kernel_dca"} <= names
    assert {"working_set", "smooth"} & names


@pytest.mark.parametrize("storage", ["sparse", "rbf"])
def test_solver_support_is_independent_of_storage(reduction, storage):
    dense_names = set(list_compatible_solvers(make_problem(reduction, "dense")))
    names = set(list_compatible_solvers(make_problem(reduction, storage)))
    assert dense_names - names <= {"batched"}


@pytest.mark.parametrize("storage", ["dense", "sparse", "rbf"])
def test_compatible_solvers_converge_and_agree(reduction, storage):
    problem = make_problem(reduction, storage)
    solutions = {
        name: solve(problem, name, Settings(n_init=1)) for name in list_compatible_solvers(problem)
    }
    objective_at_zero = problem.compute_objective(np.zeros(problem.shape))
    best_objective = min(solution.objective for solution in solutions.values())
    for name, solution in solutions.items():
        assert solution.status == ("optimal" if problem.is_convex else "local_optimum"), name
        assert solution.objective < objective_at_zero, name
        if problem.is_convex:
            assert solution.objective - solution.gap <= best_objective * (1 + 1e-9), name
            assert solution.objective <= best_objective * 1.002, name
