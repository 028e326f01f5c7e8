"""All convex solvers against an independent CVXPY model, and the conformance checks."""

from importlib.util import find_spec
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import milcore
from milcore.core import ConvexSolver, Loss, Pooling, Settings, get_solver, solve
from milcore.linalg import to_dense
from milcore.testing import solver_checks
from milcore.testing._generators import (
    LOSS_NAMES,
    POOLING_NAMES,
    STORAGE_FORMATS,
    make_random_problem,
)

EXTRA_BACKEND_SOLVERS = [
    get_solver("cvxpy", backend=name) for name in ("ecos", "osqp") if find_spec(name)
]
CONVEX_SOLVERS = [
    *(cls() for cls in milcore.solvers().values() if issubclass(cls, ConvexSolver)),
    *EXTRA_BACKEND_SOLVERS,
]
CONFORMANCE_CHECKS = [
    check
    for solver in [*milcore.solvers().values(), *EXTRA_BACKEND_SOLVERS]
    for check in solver_checks(solver)
]

REFERENCE_LOSSES = {
    "hinge": lambda margin: cp.pos(1 - margin),
    "squared_hinge": lambda margin: cp.square(cp.pos(1 - margin)),
    "logistic": lambda margin: cp.logistic(-margin),
    "linear": lambda margin: -margin,
}
REFERENCE_POOLINGS = {
    "max": cp.max,
    "mean": lambda values: cp.sum(values) / values.size,
    "softmax": cp.log_sum_exp,
    "top2": lambda values: (cp.sum_largest(values, 2) if values.size > 2 else cp.sum(values)) / 2,
    "logmeanexp": lambda values: cp.log_sum_exp(values) - np.log(values.size),
    "pnorm": lambda values: cp.pnorm(cp.pos(values + 1), 3) / values.size ** (1 / 3) - 1,
}


def compute_reference_minimum(problem):
    """Model the problem bag by bag in CVXPY, without milcore's canonicalization."""
    X = np.column_stack([to_dense(problem.points.X), problem.points.constants])
    Z = problem.scale * to_dense(problem.instance_map) @ np.kron(X, np.eye(problem.n_blocks))
    bags = [Z[start:end] for start, end in pairwise(problem.offsets)]
    w = cp.Variable(Z.shape[1])
    objective = cp.sum_squares(w) / 2
    for bag, label, weight in zip(bags, problem.labels, problem.weights, strict=True):
        values = REFERENCE_LOSSES[problem.f2.name](-bag @ w)
        is_identity = len(bag) == 1 and not problem.pooling.p
        pooled = REFERENCE_POOLINGS["mean" if is_identity else problem.pooling.name](values)
        objective += problem.C * weight * REFERENCE_LOSSES[problem.f1.name](label * pooled)
    links = problem.links
    if links is not None:
        features = slice(-problem.n_blocks)  # Links do not use the intercepts.
        bag_scores = [bag[:, features].mean(axis=0) @ w[features] for bag in bags]
        for (i, j), weight in zip(links.pairs, links.weights, strict=True):
            difference = links.scales[i] * bag_scores[i] - links.scales[j] * bag_scores[j]
            objective += weight * cp.abs(difference)
    constraints = [] if problem.max_norm is None else [cp.norm(w) <= problem.max_norm]
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")


@pytest.mark.filterwarnings("ignore:.*(approximated|inaccurate)")
@pytest.mark.parametrize("pooling", POOLING_NAMES)
@settings(max_examples=10)
@given(
    seed=st.integers(0, 2**16),
    f1=st.sampled_from([*LOSS_NAMES, "linear"]),
    f2=st.just("linear") | st.sampled_from(LOSS_NAMES),
    storage=st.sampled_from(STORAGE_FORMATS),
    C=st.sampled_from([1, 0.05, 10]),
    scale=st.sampled_from([1, 0.3, 2]),
    max_norm=st.sampled_from([None, None, 0.3]),
)
def test_convex_solvers_reach_reference_minimum_with_valid_gap(
    pooling, seed, f1, f2, storage, C, scale, max_norm
):
    problem = make_random_problem(
        np.random.default_rng(seed),
        n_bags=7,
        storage=storage,
        linked=pooling == "mean" and f2 == "linear" and seed % 2 == 0,
        f1=Loss.named(f1),
        f2=Loss.named(f2),
        pooling=Pooling.named(pooling),
        C=C,
        scale=scale,
        max_norm=max_norm,
    )
    minimum = compute_reference_minimum(problem)
    compatible_solvers = [solver for solver in CONVEX_SOLVERS if solver.refusal(problem) is None]
    assert compatible_solvers
    for solver in compatible_solvers:
        solution = solve(problem, solver, Settings(tol=1e-5))
        context = (solver.name, vars(solver))
        assert solution.objective == pytest.approx(minimum, rel=1e-4, abs=1e-7), context
        assert solution.status == "optimal" or abs(minimum) < 1e-3, context  # tol is relative.
        assert solution.objective - solution.gap <= minimum + 1e-6 * max(1, abs(minimum)), context


@pytest.mark.parametrize("check", CONFORMANCE_CHECKS, ids=str)
def test_installed_solvers_pass_conformance_checks(check):
    check()
