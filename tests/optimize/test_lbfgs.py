import numpy as np
import pytest

from milcore.optimize import minimize_batch

MINIMIZERS = np.array([[1.0, -2.0, 3.0], [0.5, 0.0, -1.0], [10.0, 20.0, -30.0]])
CURVATURES = np.array([[1.0, 1.0, 1.0], [1.0, 10.0, 100.0], [0.1, 1.0, 5.0]])


def evaluate_quadratics(x, problem_indices):
    residuals = x - MINIMIZERS[problem_indices]
    gradients = CURVATURES[problem_indices] * residuals
    return 1 + np.sum(residuals * gradients, axis=1) / 2, gradients


def test_minimize_batch_finds_minimizer_of_each_problem():
    result = minimize_batch(evaluate_quadratics, np.zeros((3, 3)), tol=1e-12, max_iter=200)
    assert result.converged.all()
    assert result.x == pytest.approx(MINIMIZERS, abs=1e-5)


def test_minimize_batch_reports_iteration_limit():
    result = minimize_batch(evaluate_quadratics, np.zeros((3, 3)), tol=1e-12, max_iter=2)
    assert not result.converged.any()
    assert result.n_iter.tolist() == [2, 2, 2]
