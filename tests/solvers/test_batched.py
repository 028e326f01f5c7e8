"""The `batched` solver, and the `Variant` problems that it solves."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize

from milcore.core import (
    MEAN,
    SOFTMAX,
    LogMeanExp,
    Sample,
    Settings,
    Variant,
    get_problem,
    get_solver,
    solve_many,
)
from milcore.linalg import ArrayPoints, IndexedPoints
from milcore.testing import check_solver
from milcore.utils import UnsupportedError

BAG_COUNT = 24
BAG_SIZE = 3
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
ROW_INDICES = RNG.integers(40, size=BAG_SIZE * BAG_COUNT)
COVARIATES = np.random.default_rng(1).normal(size=(BAG_COUNT, 2))
HIDDEN_ROWS = np.array([0, 1, 2, 4, 9, 10])  # All rows of bag 0, and some of bags 1 and 3.
# Maps a problem's name to (y, n_classes).
TARGETS = {
    "mil": (np.arange(BAG_COUNT) % 2, 2),
    "miml": (RNG.integers(2, size=(BAG_COUNT, 3)), 3),
    "ordinal": (np.arange(BAG_COUNT) % 3, 3),
    "regression": (RNG.normal(size=BAG_COUNT), 0),
}
REGRESSION_Y, _ = TARGETS["regression"]


def make_problem(name, points=None, pooling="logmeanexp"):
    points = (points or IndexedPoints(X, ROW_INDICES)).with_constant(2.0)
    offsets = BAG_SIZE * np.arange(BAG_COUNT + 1)
    sample = Sample(points, offsets, *TARGETS[name], np.ones(BAG_COUNT), covariates=COVARIATES)
    loss = "squared" if name == "regression" else "logistic"
    return get_problem(name, loss=loss, pooling=pooling).alpha(sample)


def minimize_with_scipy(problem, initial_W):
    def compute_value_and_gradient(w):
        risk, gradient = problem.compute_risk(w.reshape(problem.shape))
        return risk + w @ w / 2, gradient.ravel() + w

    return minimize(compute_value_and_gradient, initial_W.ravel(), jac=True).fun


@pytest.mark.parametrize("name", TARGETS)
def test_batched_reaches_local_minimum_of_each_variant(name):
    train_weights = 1.0 * (np.arange(BAG_COUNT) % 4 > 0)
    poolings = [None, LogMeanExp(3), MEAN, SOFTMAX]
    variants = [
        Variant(0.3, train_weights, pooling, mirrored)
        for pooling, mirrored in product(poolings, (False, True))
    ]
    for pooling in (LogMeanExp(3), MEAN):
        variants.append(Variant(0.3, pooling=pooling, hidden=HIDDEN_ROWS))
    solutions = solve_many(make_problem(name), variants, "batched", Settings(tol=1e-5))
    for variant, solution in zip(variants, solutions, strict=True):
        problem = variant.apply_to_problem(make_problem(name, ArrayPoints(X[ROW_INDICES])))
        assert solution.objective == pytest.approx(problem.compute_objective(solution.W))
        assert solution.objective == pytest.approx(minimize_with_scipy(problem, solution.W))
        assert solution.status == ("optimal" if variant.pooling == MEAN else "local_optimum")


def test_batched_matches_sequential_solver():
    variants = [Variant(C, pooling=MEAN) for C in (0.1, 2.0)]

    def compute_objectives(solver):
        solutions = solve_many(make_problem("mil"), variants, solver, Settings(tol=1e-7))
        return [solution.objective for solution in solutions]

    np.testing.assert_allclose(
        compute_objectives("cvxpy"), compute_objectives("batched"), rtol=1e-5
    )


def test_batched_rejects_max_pooling():
    with pytest.raises(UnsupportedError, match="log-mean-exp pooling"):
        solve_many(make_problem("mil", pooling="max"), [Variant(1.0)], "batched")


def test_batched_passes_conformance_checks():
    check_solver(get_solver("batched"))


def test_mirrored_variant_pools_lowest_scores():
    problem = make_problem("regression", pooling="max")
    W = np.random.default_rng(2).normal(size=problem.shape)
    scores = -(X[ROW_INDICES] @ W[0, :3] + problem.points.base.constant * W[0, -1])
    min_scores = scores.reshape(BAG_COUNT, BAG_SIZE).min(axis=1)
    residuals = min_scores - COVARIATES @ W[0, 3:5] - REGRESSION_Y
    mirrored_problem = Variant(1.0, mirrored=True).apply_to_problem(problem)
    np.testing.assert_allclose(mirrored_problem.compute_example_losses(W), residuals**2)


def test_variant_excludes_hidden_rows_and_empty_bags():
    problem = make_problem("regression", pooling="max")
    W = np.random.default_rng(2).normal(size=problem.shape) * [1, 1, 1, 0, 0, 0]
    scores = X[ROW_INDICES] @ W[0, :3]
    scores[HIDDEN_ROWS] = -np.inf
    residuals = scores.reshape(BAG_COUNT, BAG_SIZE).max(axis=1) - REGRESSION_Y
    losses = Variant(1.0, hidden=HIDDEN_ROWS).apply_to_problem(problem).compute_example_losses(W)
    np.testing.assert_allclose(losses, [0, *residuals[1:] ** 2])
