"""A failing backend or an oversized problem gives an error or a warning."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import osqp
import pytest
from sklearn.exceptions import ConvergenceWarning

from milcore import MulticlassClassifier
from milcore.core import get_solver, solve
from milcore.datasets import make_artificial
from milcore.testing._generators import make_random_problem
from milcore.utils import PluginError, SolverError, TooLargeError, UnsupportedError


@pytest.fixture(params=[True, False], ids=["convex", "inside_dca"])
def problem(request):
    return make_random_problem(np.random.default_rng(0), convex=request.param)


def test_cvxpy_propagates_backend_error(problem, monkeypatch):
    def raise_solver_error(self, **options):
        raise cp.SolverError("singular matrix")

    monkeypatch.setattr(cp.Problem, "solve", raise_solver_error)
    with pytest.raises(SolverError, match=r"clarabel.*singular matrix"):
        solve(problem, "cvxpy")


def test_cvxpy_raises_on_failure_status(problem, monkeypatch):
    monkeypatch.setattr(cp.Problem, "status", "infeasible")
    with pytest.raises(SolverError, match="'infeasible'"):
        solve(problem, "cvxpy")


def test_cutting_plane_raises_on_failure_status_despite_finite_solution(problem, monkeypatch):
    real_solve = osqp.OSQP.solve

    def solve_with_failure_status(self, **options):
        result = real_solve(self, **options)
        result.info.status_val = int(osqp.SolverStatus.OSQP_NON_CVX)
        result.info.status = "problem non convex"
        return result

    monkeypatch.setattr(osqp.OSQP, "solve", solve_with_failure_status)
    with pytest.raises(SolverError, match=r"OSQP.*problem non convex"):
        solve(problem, "cutting_plane")


@pytest.mark.parametrize("solver", ["cvxpy", "cutting_plane"])
def test_fit_warns_when_backend_reaches_max_iter(solver):
    X, y = make_artificial(1, 20, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        MulticlassClassifier(solver=solver, max_iter=2).fit(X, y)


def test_cvxpy_raises_plugin_error_for_missing_backend(problem, monkeypatch):
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["CLARABEL", "OSQP"])
    with pytest.raises(PluginError, match="'ecos' extra"):
        solve(problem, get_solver("cvxpy", backend="ecos"))


def test_cvxpy_raises_unsupported_error_for_incompatible_backend(problem):
    with pytest.raises(UnsupportedError, match="quadratic programs"):
        solve(replace(problem, max_norm=1.0), get_solver("cvxpy", backend="osqp"))


@pytest.mark.parametrize(
    ("params", "pattern"),
    [
        pytest.param({}, r"24,000,000 entries.*solver='auto'", id="linear"),
        pytest.param({"kernel": "rbf"}, r"10,000 x 10,000.*Nyström", id="kernel"),
    ],
)
def test_cvxpy_rejects_large_model_with_size_and_alternative(params, pattern):
    X, y = make_artificial(3, 10_000, random_state=0)
    with pytest.raises(TooLargeError, match=pattern):
        MulticlassClassifier(solver="cvxpy", **params).fit(X, y)
