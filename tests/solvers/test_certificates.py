"""The reported objective, gap and status are valid at any feature scale, feature offset and C."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from milcore.core import (
    Loss,
    MILProblem,
    Pooling,
    Settings,
    embed,
    find_unsupported_reason,
    get_solver,
    solve,
)
from milcore.kernels import KernelFunction
from milcore.linalg import ArrayPoints, KernelPoints
from milcore.utils import SolverError
from milcore_solvers.working_set import driver

BAG_COUNT = 24
NEGATIVE_BAG_SIZE = 2
REFERENCE_LOSSES = {
    "hinge": lambda margins: np.maximum(0, 1 - margins),
    "squared_hinge": lambda margins: np.maximum(0, 1 - margins) ** 2,
    "logistic": lambda margins: np.logaddexp(0, -margins),
}
REFERENCE_POOLINGS = {"max": np.max, "mean": np.mean, "softmax": np.logaddexp.reduce}


def make_problem(seed, scale, offset, C, loss, pooling, storage):
    """Return a convex problem, and a reference implementation of its objective in long double."""
    rng = np.random.default_rng(seed)
    labels = np.resize([-1.0, 1.0], BAG_COUNT)
    offsets = np.r_[0, np.cumsum(np.where(labels > 0, 1, NEGATIVE_BAG_SIZE))]
    X = rng.normal(size=(offsets[-1], 4))
    X[:, 0] += np.repeat(labels, np.diff(offsets)) * (4 if seed % 3 == 0 else 1)
    X = scale * (X + offset)
    features = X.astype(np.longdouble)
    if storage == "rbf":
        gamma = 0.2 / scale**2
        points = KernelPoints(X, KernelFunction("rbf", gamma))
        features = np.exp(-gamma * ((features[:, None] - features) ** 2).sum(axis=2))
        metric = features
    else:
        points = ArrayPoints(sparse.csr_array(X) if storage == "sparse" else X)
        metric = np.eye(4)

    def compute_objective(W):
        coefficients = W[0, :-1].astype(np.longdouble)
        intercept = W[0, -1]
        scores_by_bag = np.split(features @ coefficients + intercept, offsets[1:-1])
        pooled = np.array([REFERENCE_POOLINGS[pooling](scores) for scores in scores_by_bag])
        regularizer = (coefficients @ metric @ coefficients + intercept * intercept) / 2
        return float(regularizer + C * REFERENCE_LOSSES[loss](labels * pooled).sum())

    problem = MILProblem(
        points=points.with_constant(1.0),
        n_blocks=1,
        instance_map=embed(np.arange(len(X))).to_instance_map(len(X), 1),
        offsets=offsets,
        labels=labels,
        weights=np.ones(BAG_COUNT),
        owners=np.arange(BAG_COUNT),
        n_examples=BAG_COUNT,
        f1=Loss.named(loss),
        pooling=Pooling.named(pooling),
        C=C,
    )
    return problem, compute_objective


def solve_with_convex_solvers(problem):
    """Return the solutions by name. "dual_ascent" is `working_set` without its active-set path."""
    solutions = {}
    for name in ("working_set", "dual_ascent", "smooth", "cutting_plane", "cvxpy"):
        solver = get_solver("working_set" if name == "dual_ascent" else name)
        if find_unsupported_reason(solver, problem) is not None:
            continue
        with pytest.MonkeyPatch.context() as patch:
            if name == "dual_ascent":
                patch.setattr(driver, "MAX_ACTIVE_SET_GROUPS", 0)
            try:
                solutions[name] = solve(problem, solver, Settings(max_iter=60))
            except SolverError:
                assert name in ("cvxpy", "cutting_plane")  # Only an external backend may fail.
    return solutions


@settings(max_examples=25)
@example(1, 1e6, 0, 1e6, "hinge", "mean", "dense")
@example(1, 1e3, 0, 1e6, "hinge", "mean", "dense")
@example(1, 1e6, 1e3, 1, "hinge", "mean", "sparse")
@example(2, 1, 1e6, 1e6, "hinge", "max", "rbf")
@example(46, 1e3, 1e6, 1e3, "squared_hinge", "mean", "dense")
@example(240, 1e6, 1e3, 1e3, "squared_hinge", "mean", "dense")
@example(16909, 1e3, 1e6, 1e6, "squared_hinge", "max", "sparse")
@given(
    st.integers(0, 2**16),
    st.sampled_from([1, 1e-6, 1e3, 1e6]),
    st.sampled_from([0, 1e3, 1e6]),
    st.sampled_from([1, 1e-6, 1e3, 1e6]),
    st.sampled_from(sorted(REFERENCE_LOSSES)),
    st.sampled_from(sorted(REFERENCE_POOLINGS)),
    st.sampled_from(["dense", "sparse", "rbf"]),
)
def test_convex_solvers_report_valid_certificates(seed, scale, offset, C, loss, pooling, storage):
    problem, compute_objective = make_problem(seed, scale, offset, C, loss, pooling, storage)
    solutions = solve_with_convex_solvers(problem)
    objectives = {name: compute_objective(solution.W) for name, solution in solutions.items()}
    best_objective = min(objectives.values())
    rounding_error = 1e-14 * C * (1 + offset)  # The float64 error of the margins, times C.
    if loss == "hinge":  # With a smooth loss, the error is of second order.
        best_objective += rounding_error
    for name, solution in solutions.items():
        expected_objective = pytest.approx(objectives[name], rel=1e-5, abs=rounding_error)
        assert solution.objective == expected_objective, name
        assert solution.objective - solution.gap <= best_objective * (1 + 1e-6), name
        if solution.status == "optimal":
            assert objectives[name] <= best_objective * 1.003, name
