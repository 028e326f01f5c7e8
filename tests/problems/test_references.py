"""On single-instance bags, each problem is a standard model that another library implements."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVR

from milcore import (
    Bags,
    Learner,
    MILOrdinalClassifier,
    MILRegressor,
    MILSurvival,
    ProportionClassifier,
)


@pytest.fixture
def regression_data(rng):
    """Correlated, uncentered features, and a noisy linear function of them."""
    X = rng.normal(size=(300, 4)) @ (np.eye(4) + 0.4) + [3, -2, 0, 5]
    return X, X @ [1, -0.5, 0.25, 0] + rng.logistic(size=300)


@pytest.fixture(scope="module")
def gbsg2():
    datasets = pytest.importorskip("lifelines.datasets")
    return pd.get_dummies(datasets.load_gbsg2(), drop_first=True)


@pytest.fixture(scope="module")
def cox_model(gbsg2):
    return pytest.importorskip("lifelines").CoxPHFitter().fit(gbsg2, "time", "cens")


@pytest.fixture(scope="module", params=["features", "covariates"])
def survival_fit(request, gbsg2):
    """A fitted model with its bags and targets. The predictors are features or covariates."""
    y = gbsg2[["cens", "time"]].rename(columns={"cens": "event"})  # cens == 1 is a recurrence.
    X = gbsg2.drop(columns=["cens", "time"]).astype(float)
    offsets = np.arange(len(X) + 1)
    if request.param == "features":
        bags = Bags(X.to_numpy(), offsets)
    else:
        bags = Bags(np.zeros((len(X), 1)), offsets, covariates=X)
    return MILSurvival().fit(bags, y), bags, y


@pytest.mark.parametrize("C", [0.002, 1])
def test_squared_loss_matches_ridge_with_unpenalized_intercept(regression_data, C):
    X, y = regression_data
    y = 1000 + 40 * y
    model = MILRegressor(C=C, tol=1e-8).fit(X[:, None], y)
    ridge = Ridge(1 / (2 * C)).fit(X, y)
    assert_allclose(model.coef_[0], ridge.coef_, atol=0.02)
    assert_allclose(model.predict(X[:, None]), ridge.predict(X), atol=0.1)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_absolute_loss_matches_support_vector_regression(regression_data, kernel):
    X, y = regression_data
    X_train = X[:120]
    y_train = y[:120]
    params = {"kernel": kernel, "gamma": 0.2, "epsilon": 0.5, "tol": 1e-7}
    model = MILRegressor(loss="absolute", C=0.5, **params).fit(X_train[:, None], y_train)
    # The C of MILRegressor applies to standardized targets.
    svr = SVR(C=0.5 * y_train.std(), **params).fit(X_train, y_train)
    assert_allclose(model.predict(X[:, None]), svr.predict(X), atol=0.02)


def test_ordinal_matches_statsmodels_ordered_logit(regression_data):
    ordinal_model = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    X, latent = regression_data
    y = np.digitize(latent, [2.5, 4, 6])
    reference = ordinal_model.OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False)
    expected_probabilities = reference.predict(X)
    expected_medians = np.sum(expected_probabilities.cumsum(axis=1) < 0.5, axis=1)

    model = MILOrdinalClassifier(C=100).fit(X[:, None], y)

    assert np.abs(model.predict_proba(X[:, None]) - expected_probabilities).mean() < 0.01
    assert np.mean(model.predict(X[:, None]) == expected_medians) > 0.93


def test_survival_score_matches_lifelines_concordance(survival_fit):
    model, bags, y = survival_fit
    utils = pytest.importorskip("lifelines.utils")
    expected = utils.concordance_index(y.time, -model.predict(bags), y.event)
    assert model.score(bags, y) == pytest.approx(expected)


def test_survival_concordance_matches_cox_model(survival_fit, cox_model):
    model, bags, y = survival_fit
    assert model.score(bags, y) == pytest.approx(cox_model.concordance_index_, abs=0.01)


def test_survival_function_matches_cox_model(survival_fit, cox_model, gbsg2):
    model, bags, _ = survival_fit
    times = [365, 1000, 1800]
    expected = cox_model.predict_survival_function(gbsg2, times).T.to_numpy()
    assert np.abs(model.predict_survival_function(bags, times) - expected).mean() < 0.02


@pytest.mark.parametrize("model", [ProportionClassifier(), Learner("instance_mil")], ids=repr)
def test_instance_labeling_matches_logistic_regression(regression_data, model):
    X, latent = regression_data
    y = (latent > 4).astype(int)
    model.set_params(tol=1e-8, fit_intercept=False).fit(X[:, None], y)
    reference = LogisticRegression(fit_intercept=False, tol=1e-8).fit(X, y)
    assert model.solution_.status == "optimal"
    assert_allclose(model.coef_, reference.coef_, atol=1e-3)
