"""The `smooth` solver, and `quasi_newton` on a convex problem, where it uses the same method."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from milcore import MulticlassClassifier


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("n_features", [3, 6], ids=["few_weights", "many_weights"])
def test_smooth_converges_quickly_on_large_feature_scale(loss, n_features):
    X, y = make_classification(
        200, n_features, n_informative=3, n_redundant=0, n_classes=3, random_state=0
    )
    params = {"loss": loss, "pooling": "softmax", "fit_intercept": False}
    solution = MulticlassClassifier(C=1, **params).fit(1e6 * X, y).solution_
    # Both problems have a negligible regularizer, so their objectives are proportional to C.
    reference = MulticlassClassifier(C=1e4, solver="cvxpy", **params).fit(X, y).solution_
    assert solution.solver == "smooth"
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(reference.objective / 1e4, rel=2e-3)
    assert solution.n_iter < 100


def test_smooth_warm_start_reuses_hinge_multipliers():
    X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)
    model = MulticlassClassifier(pooling="softmax", tol=1e-5, warm_start=True)
    cold_n_iter = model.fit(X, y).n_iter_
    assert model.fit(X, y).n_iter_ <= cold_n_iter / 4


def test_small_logit_matches_scikit_learn():
    X, y = make_classification(
        20_000, 4, n_informative=4, n_redundant=0, n_classes=3, random_state=0
    )
    params = {"C": 10, "fit_intercept": False, "tol": 1e-10}
    model = MulticlassClassifier(loss="logistic", pooling="softmax", **params).fit(X, y)
    np.testing.assert_allclose(model.coef_, LogisticRegression(**params).fit(X, y).coef_, atol=1e-4)


def test_quasi_newton_certifies_convex_problem():
    X, y = make_classification(600, 8, n_informative=6, n_classes=5, random_state=0)
    params = {"C": 0.5, "fit_intercept": False, "tol": 1e-10}
    model = MulticlassClassifier(
        loss="logistic", pooling="softmax", solver="quasi_newton", **params
    ).fit(X, y)
    assert model.solution_.solver == "quasi_newton"
    assert model.solution_.status == "optimal"
    np.testing.assert_allclose(model.coef_, LogisticRegression(**params).fit(X, y).coef_, atol=1e-3)
