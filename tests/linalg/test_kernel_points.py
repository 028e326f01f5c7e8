import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from milcore.linalg import KernelPoints


@pytest.mark.parametrize("cache_bytes", [0, 2000, 2**20])
def test_kernel_points_results_are_independent_of_cache_size(rng, cache_bytes):
    X = rng.standard_normal((30, 3))
    K = rbf_kernel(X)
    points = KernelPoints(X, rbf_kernel, cache_bytes)
    W = np.zeros((2, 31))
    for _ in range(10):
        W[:, rng.integers(30, size=4)] = rng.standard_normal((2, 4))
        V = W[:, :-1]
        np.testing.assert_allclose(points.scores(W), K @ V.T, atol=1e-12)
        assert points.compute_squared_norm(W) == pytest.approx(np.trace(V @ K @ V.T))
