import hashlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import hadamard
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from milcore.preprocessing.random_features import KernelFeatureMap, encode_ramps


@pytest.mark.parametrize("feature_count", [2, 100, 3000])
def test_kernel_feature_map_approximates_rbf_kernel(feature_count, rng):
    X = 3 + rng.normal(size=(30, feature_count))
    gamma = 0.5 / feature_count
    origin = X.mean(axis=0)
    envelope, inputs, random_features = KernelFeatureMap(gamma, origin, 2048)(X)
    linear_term = 1 + 2 * gamma * (inputs - origin) @ (inputs - origin).T
    gram = np.outer(envelope, envelope) * linear_term + random_features @ random_features.T
    assert np.sqrt(np.mean((gram - rbf_kernel(X, gamma=gamma)) ** 2)) < 0.01


def test_kernel_feature_map_treats_sparse_rows_as_dense_ones(rng):
    X = sparse.random_array((9, 700), density=0.05, format="csr", rng=rng)
    feature_map = KernelFeatureMap(0.05, X.mean(axis=0), 512)
    features = feature_map(X)
    expected = feature_map(X.toarray())
    assert_allclose(features.envelope, expected.envelope)
    assert_allclose(features.random_features, expected.random_features, atol=1e-7)


def test_kernel_feature_map_matches_file_format(rng):
    """Model files store no frequencies, so their definition must not change."""
    X = rng.normal(size=(4, 64))
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"sketch").digest(8), np.uint8))
    phases = np.sqrt(2 * 0.01) * X * (2.0 * bits - 1) / 64
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"rotation").digest(24), np.uint8))
    for signs in 2.0 * bits.reshape(3, 64) - 1:
        phases = (phases * signs) @ hadamard(64)
    envelope = rbf_kernel(X, np.zeros((1, 64)), gamma=0.01)
    expected = np.hstack([np.cos(phases) - envelope, np.sin(phases) - envelope * phases]) / 8
    features = KernelFeatureMap(0.01, np.zeros(64), 64)(X)
    assert_allclose(features.random_features, expected, atol=1e-6)


def test_encode_ramps_gives_l1_distances_at_knots(rng):
    knots = np.array([-3, -1, 0, 0.5, 3])
    X = rng.choice(knots, size=(10, 4))
    assert_allclose(pdist(encode_ramps(X, knots), "sqeuclidean"), pdist(X, "cityblock"))
