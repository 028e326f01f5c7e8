import numpy as np

from milcore.optimize import minimize_batch


def test_minimize_batch_reaches_minimum_of_each_problem(rng):
    minimizers = rng.normal(size=(4, 6))
    curvatures = 10 ** rng.uniform(-1, 1, (4, 6))

    def compute_objective(x, problem_indices):
        offsets = x - minimizers[problem_indices]
        scales = curvatures[problem_indices]
        return np.sum(scales * np.cosh(offsets), axis=1), scales * np.sinh(offsets)

    result = minimize_batch(compute_objective, np.zeros((4, 6)), 1e-14, 200)
    np.testing.assert_allclose(result.x, minimizers, atol=1e-4)
