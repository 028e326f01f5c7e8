"""Column statistics for feature scaling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from milcore.preprocessing.scaling import compute_mean_and_scale, to_dense_scale

INLIERS = np.random.default_rng(0).normal(5, [1, 10, 0.1], size=(200, 3))


@pytest.fixture(params=[300, 1e4, 1e12])
def rows_with_outliers(request):
    return np.vstack([INLIERS[:3] * request.param, INLIERS])


def test_dense_statistics_exclude_outliers(rows_with_outliers):
    mean, scale = compute_mean_and_scale(rows_with_outliers)
    assert_allclose(mean, INLIERS.mean(axis=0), rtol=1e-6)
    assert_allclose(scale, INLIERS.std(axis=0), rtol=1e-6)


def test_sparse_statistics_exclude_outliers(rows_with_outliers):
    _, scale = compute_mean_and_scale(sparse.csr_array(rows_with_outliers))
    assert_allclose(np.log2(to_dense_scale(scale)), np.log2(np.abs(INLIERS).max(axis=0)), atol=0.5)


def test_statistics_include_tail_of_skewed_feature(rng):
    X = np.column_stack([rng.lognormal(0, 3, 500), rng.normal(size=(500, 4))])
    _, scale = compute_mean_and_scale(X)
    assert_allclose(scale, X.std(axis=0))
