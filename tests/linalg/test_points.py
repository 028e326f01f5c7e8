import numpy as np
import pytest
from scipy import sparse

from milcore.linalg import ArrayPoints, to_dense

ROW_COUNT = 9000  # As float32, this is more than one chunk.


@pytest.fixture
def X(rng):
    return rng.integers(-2, 3, (ROW_COUNT, 10)).astype(float)


@pytest.fixture
def X_with_constant(X):
    return np.column_stack([X, np.full(ROW_COUNT, 2.0)])


@pytest.fixture(params=[np.asarray, np.float32, sparse.csr_array])
def points(request, X):
    return ArrayPoints(request.param(X)).with_constant(2.0)


def test_scores_include_constant_feature(rng, points, X_with_constant):
    W = rng.standard_normal((3, 11))
    np.testing.assert_allclose(points.scores(W), X_with_constant @ W.T)


def test_scores_cache_detects_in_place_modification(rng, points, X):
    W = rng.standard_normal((3, 11))
    points.scores(W)
    W[0, 0] += 1
    np.testing.assert_allclose(points.scores(W, intercept=False), X @ W[:, :-1].T)


def test_combine_rows_is_adjoint_of_scores(rng, points, X_with_constant):
    A = rng.standard_normal((ROW_COUNT, 3))
    np.testing.assert_allclose(points.combine_rows(A), A.T @ X_with_constant)


def test_compute_weighted_sums_accepts_sparse_weights(rng, points, X):
    A = rng.standard_normal((3, ROW_COUNT))
    np.testing.assert_allclose(to_dense(points.compute_weighted_sums(sparse.csr_array(A))), A @ X)


def test_compute_squared_row_norms_excludes_constant_feature(points, X):
    np.testing.assert_allclose(points.compute_squared_row_norms(), (X**2).sum(axis=1))
