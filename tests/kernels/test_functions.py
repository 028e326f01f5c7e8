import numpy as np
import pytest
from scipy import sparse

from milcore import Bags, MILClassifier
from milcore.kernels import KernelFunction, resolve_gamma
from milcore.linalg import ArrayPoints

MATRIX_TYPES = [np.asarray, sparse.csr_array, sparse.csr_matrix]


def compute_reference_rbf(A, B, gamma):
    return np.exp(-gamma * ((A[:, None] - B[None]) ** 2).sum(axis=2))


def make_shifted_rows(rng, offset, layout):
    X = rng.normal(size=(60, 6))
    if layout == "one column":
        X[:, 1:] *= rng.random((60, 5)) < 0.3
        X[:, 0] += offset
    elif layout == "a few rows":
        X *= rng.random(X.shape) < 0.3
        X[::5, :2] += offset
    else:
        X += offset * (rng.choice([-1, 1], (60, 1)) if layout == "two clusters" else 1)
    return X


@pytest.mark.parametrize("layout", ["all", "one column", "a few rows", "two clusters"])
@pytest.mark.parametrize("offset", [0, 1e2, 1e4, 1e9])
def test_rbf_is_accurate_far_from_origin(rng, offset, layout):
    X = make_shifted_rows(rng, offset, layout)
    for a_type, b_type in zip(MATRIX_TYPES * 2, MATRIX_TYPES + MATRIX_TYPES[::-1], strict=True):
        for A in (X, X[:1]):
            K = KernelFunction("rbf", 0.1)(a_type(A), b_type(X))
            np.testing.assert_allclose(K, compute_reference_rbf(A, X, 0.1), rtol=0, atol=2e-11)


@pytest.mark.parametrize("matrix_type", MATRIX_TYPES[:2])
@pytest.mark.parametrize("offset", [0, 1e3, 1e9])
def test_resolve_gamma_is_invariant_to_offset(rng, offset, matrix_type):
    X = rng.normal(size=(50, 4))
    gamma = resolve_gamma("scale", ArrayPoints(matrix_type(X + offset)))
    assert gamma == pytest.approx(1 / (4 * X.var()), rel=1e-6)


@pytest.mark.parametrize("matrix_type", MATRIX_TYPES[:2])
@pytest.mark.parametrize("offset", [0, 1e3, 1e9])
def test_resolve_gamma_is_one_for_constant_values(offset, matrix_type):
    X = np.full((50, 4), offset + 0.1)
    assert resolve_gamma("scale", ArrayPoints(matrix_type(X))) == 1


@pytest.mark.parametrize(("offset", "matrix_type"), [(1e3, np.asarray), (1e6, sparse.csr_array)])
def test_rbf_model_objective_matches_formula(rng, offset, matrix_type):
    X = rng.normal(size=(80, 6))
    signs = np.sign(X[:, 0] + rng.normal(size=80))
    X += offset
    model = MILClassifier(pooling="mean", kernel="rbf", C=1e6)
    model.fit(Bags(matrix_type(X), np.arange(81)), signs)
    K = compute_reference_rbf(X, X[model.support_], model.gamma_)
    coef = model.dual_coef_[0]
    intercept = model.intercept_[0]
    losses = np.maximum(0, 1 - signs * (K @ coef + intercept))
    objective = (coef @ K[model.support_] @ coef + intercept**2) / 2 + 1e6 * losses.sum()
    assert model.solution_.objective == pytest.approx(objective, rel=1e-6)
