"""Single steps of `BatchLBFGS`, with the options that the `smooth` solver uses."""

import numpy as np
import pytest

from milcore.optimize import BatchLBFGS


def test_lbfgs_step_with_exact_preconditioner_minimizes_quadratic(rng):
    curvatures, minimizer = 10 ** rng.uniform(-3, 3, (2, 1, 6))

    def compute_quadratic(x, indices):
        return np.sum(curvatures * (x - minimizer) ** 2, axis=1) / 2, curvatures * (x - minimizer)

    lbfgs = BatchLBFGS(compute_quadratic, np.zeros((1, 6)))
    lbfgs.set_preconditioner(lambda rows: rows / curvatures, clear_history=True)
    assert lbfgs.step()
    np.testing.assert_allclose(lbfgs.x, minimizer)


@pytest.mark.parametrize(("noise", "expected_accepted"), [(0, False), (1e-7, True)])
def test_lbfgs_step_uses_slope_when_decrease_is_below_noise(noise, expected_accepted):
    def compute_noisy_quadratic(x, indices):
        return 1 + 1e-9 * (x[:, 0] < 1) + 1e-12 * x[:, 0] ** 2, 2e-12 * x

    lbfgs = BatchLBFGS(compute_noisy_quadratic, np.ones((1, 1)), noise=noise)
    assert bool(lbfgs.step()) == expected_accepted
