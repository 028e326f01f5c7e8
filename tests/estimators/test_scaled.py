"""`ScaledModel`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from milcore import (
    Bags,
    MILClassifier,
    MILRegressor,
    MILSurvival,
    MulticlassClassifier,
    ScaledModel,
    Top1Ranker,
)
from milcore.datasets import make_witness_bags

BAGS, Y = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
CONDITIONAL_METHODS = (
    "predict_proba",
    "predict_survival_function",
    "instance_scores",
    "witnesses",
    "unfamiliar",
    "rank",
)


@pytest.mark.parametrize("params", [{}, {"kernel": "rbf"}, {"kernel": "rbf", "n_components": 20}])
def test_zero_weight_equals_dropping_bag(params, rng):
    y = np.maximum.reduceat(BAGS.X[:, 1], BAGS.offsets[:-1])
    X = BAGS.X.copy()
    X[: BAGS.offsets[20]] += 4
    age = rng.random(60)
    age[:20] *= 50
    bags = Bags(X, BAGS.offsets, covariates=age)
    model = ScaledModel(MILRegressor(pooling="mean", tol=1e-6, **params))
    expected = model.fit(bags[20:], y[20:]).predict(bags[20:])
    model.fit(bags, y, sample_weight=np.arange(60) >= 20)
    assert_allclose(model.predict(bags[20:]), expected, atol=0.01)


def test_scaled_model_has_wrapped_estimator_type():
    assert is_classifier(ScaledModel(MILClassifier()))
    assert is_regressor(ScaledModel(MILRegressor()))


@pytest.mark.parametrize(
    "estimator", [MILClassifier(), MILSurvival(), MulticlassClassifier(), Top1Ranker()], ids=repr
)
def test_scaled_model_has_methods_of_wrapped_estimator(estimator):
    for name in CONDITIONAL_METHODS:
        assert hasattr(ScaledModel(estimator), name) == hasattr(estimator, name), name


def test_predict_requires_fit():
    with pytest.raises(NotFittedError):
        ScaledModel(MILClassifier()).predict(BAGS)


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_cross_val_score_stratifies_scaled_classifier(scoring):
    order = Y.argsort()
    model = ScaledModel(MILClassifier())
    assert cross_val_score(model, BAGS[order], Y[order], cv=2, scoring=scoring).mean() > 0.85
