"""Estimators with bag-level covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import milcore
from milcore import (
    Bags,
    GraphMILClassifier,
    InputError,
    InstanceTransformer,
    MILClassifier,
    MilcoreWarning,
    MILOrdinalClassifier,
    MILRegressor,
    MILSurvival,
    ProportionClassifier,
    Top1Ranker,
)


def make_patients(n_bags=90, seed=0):
    """Return bags and risks. Age and site dominate the risk; the top instance adds the rest."""
    rng = np.random.default_rng(seed)
    slides = rng.normal(size=(n_bags, 4, 3))
    table = pd.DataFrame(
        {"age": rng.normal(60, 10, n_bags), "site": rng.choice(["Lyon", "Oslo"], n_bags)}
    )
    risk = (table.age - 60) / 5 + 2 * (table.site == "Oslo") + slides[..., 0].max(axis=1) - 2
    return Bags.from_list(slides, covariates=table), risk.to_numpy()


def replace_covariates(bags, covariates):
    return Bags(bags.X, bags.offsets, covariates=covariates)


BAGS, RISK = make_patients()
TEST_BAGS, TEST_RISK = make_patients(seed=1)


@pytest.fixture(scope="module")
def regressor():
    return MILRegressor().fit(BAGS, RISK)


@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
@pytest.mark.parametrize(
    ("estimator", "make_targets"),
    [
        (MILClassifier(), lambda risk: np.where(risk > 0, "relapse", "well")),
        (MILClassifier(kernel="rbf"), lambda risk: risk > 0),
        (MILClassifier(kernel="rbf", pooling="mean", normalize_bags=True), lambda risk: risk > 0),
        (MILClassifier(), lambda risk: risk[:, None] > [-1, 1]),
        (GraphMILClassifier(), lambda risk: risk > 0),
        (MILRegressor(), lambda risk: risk),
        (MILOrdinalClassifier(), lambda risk: np.digitize(risk, [-1, 1])),
        (MILSurvival(), lambda risk: np.column_stack([np.ones(len(risk)), np.exp(-risk)])),
        (ProportionClassifier(), lambda risk: np.round(4 / (1 + np.exp(-risk))) / 4),
    ],
)
def test_covariates_affect_only_bag_predictions(estimator, make_targets, tmp_path):
    y_train = make_targets(RISK)
    y_test = make_targets(TEST_RISK)
    test_bags_without_covariates = replace_covariates(TEST_BAGS, None)
    baseline = clone(estimator).fit(replace_covariates(BAGS, None), y_train)
    baseline_score = baseline.score(test_bags_without_covariates, y_test)

    clone(estimator).fit(BAGS, y_train).save(tmp_path / "model")
    model = milcore.load(tmp_path / "model")
    assert model.score(TEST_BAGS, y_test) > max(0.7, baseline_score + 0.15)
    assert_array_equal(
        model.instance_scores(TEST_BAGS), model.instance_scores(test_bags_without_covariates)
    )


def test_covariate_coef_matches_ridge_on_singleton_bags(rng):
    X = rng.normal(size=(60, 3))
    age = rng.normal(60, 10, 60)
    y = X[:, 0] + age / 10 + rng.normal(size=60)
    model = MILRegressor(C=0.05, tol=1e-9).fit(Bags(X, np.arange(61), covariates=age), y)
    ridge = Ridge(alpha=10).fit(np.column_stack([X, (age - age.mean()) / age.std()]), y)
    assert_allclose(model.coef_[0], ridge.coef_[:3], atol=5e-3)
    assert model.covariate_coef_["0"] == pytest.approx(ridge.coef_[3] / age.std(), rel=5e-3)


def test_covariates_are_preserved_in_cross_validated_pipeline():
    pipeline = make_pipeline(InstanceTransformer(StandardScaler()), MILRegressor())
    assert cross_val_score(pipeline, BAGS, RISK, cv=3).min() > 0.9


def test_predict_matches_covariates_by_name(regressor):
    reordered_table = BAGS.covariates[["site", "age"]].assign(sex="F")
    predictions = regressor.predict(replace_covariates(BAGS, reordered_table))
    assert_array_equal(predictions, regressor.predict(BAGS))


def test_predict_uses_average_effect_for_unseen_category(regressor):
    def predict_at_site(site):
        return regressor.predict(replace_covariates(BAGS, BAGS.covariates.assign(site=site)))

    with pytest.warns(MilcoreWarning, match="'Kyiv'.*'site'.*not seen"):
        predictions = predict_at_site("Kyiv")
    assert np.all(predict_at_site("Lyon") < predictions)
    assert np.all(predictions < predict_at_site("Oslo"))


@pytest.mark.parametrize(
    ("covariates", "message"),
    [(BAGS.covariates[["site"]], "'age' is missing"), (None, r"\['age', 'site'\].*none")],
)
def test_predict_rejects_missing_covariates(regressor, covariates, message):
    with pytest.raises(InputError, match=message):
        regressor.predict(replace_covariates(BAGS, covariates))


def test_predict_rejects_unexpected_covariates():
    model = MILRegressor().fit(list(BAGS), RISK)
    with pytest.raises(InputError, match="fitted without"):
        model.predict(BAGS)


@pytest.mark.parametrize(
    ("age", "message"),
    [
        ([*range(19), np.nan], "bag 19 lacks .*'age'"),
        ([*range(19), np.inf], "bag 19 has inf .*'age'"),
        ([*map(str, range(19)), "unknown"], "numbers and text .*'unknown'"),
        (pd.date_range("2020", periods=20), "dates"),
        (range(19), "20 bags"),
    ],
)
def test_fit_rejects_invalid_covariates(age, message):
    bags, risk = make_patients(20)
    with pytest.raises(InputError, match=message):
        MILRegressor().fit(replace_covariates(bags, pd.DataFrame({"age": age})), risk)


def test_ranker_rejects_covariates():
    bags, _ = make_patients(20)
    with pytest.raises(InputError, match="takes no covariates"):
        Top1Ranker().fit(bags, np.zeros(20, dtype=int))
