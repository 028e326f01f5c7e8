"""Whether the highest or the lowest instance scores determine a bag's target."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import milcore
from milcore import InputError, Learner, MILOrdinalClassifier, MILRegressor, MILSurvival
from milcore.bounds import generalization_bound
from milcore.datasets import make_witness_bags

X = np.random.default_rng(0).normal(size=(80, 6, 3))
INSTANCE_ENERGY = X[:, :, 0] - X[:, :, 1]
MIN_ENERGY = INSTANCE_ENERGY.min(axis=1)
GRADES = MIN_ENERGY.argsort().argsort() * 3 // 80


@pytest.fixture(
    scope="module", params=[{}, {"kernel": "rbf", "n_components": 30}], ids=["linear", "rbf"]
)
def regressors(request):
    """Models of `MIN_ENERGY`, a minimum over instances, and of its negative, a maximum."""
    return [MILRegressor(**request.param).fit(X, y) for y in (MIN_ENERGY, -MIN_ENERGY)]


@pytest.fixture(scope="module")
def ordinal_classifiers():
    """Models of `GRADES`, and of the same grades in reverse order."""
    return [MILOrdinalClassifier().fit(X, y) for y in (GRADES, 2 - GRADES)]


def test_regressor_infers_direction(regressors):
    assert [model.direction_ for model in regressors] == ["lowest", "highest"]


def test_lowest_direction_mirrors_highest(regressors):
    min_model, max_model = regressors
    assert_allclose(min_model.predict(X), -max_model.predict(X), atol=0.02)
    assert_allclose(
        min_model.instance_scores(X), -np.array(max_model.instance_scores(X)), atol=0.05
    )


def test_witnesses_follow_lowest_direction(regressors):
    min_model, _ = regressors
    assert np.mean(min_model.witnesses(X) == INSTANCE_ENERGY.argmin(axis=1)) > 0.7


def test_save_preserves_direction(regressors, tmp_path):
    min_model, _ = regressors
    min_model.save(tmp_path / "model")
    assert_array_equal(milcore.load(tmp_path / "model").predict(X), min_model.predict(X))


def test_ordinal_lowest_direction_mirrors_probabilities(ordinal_classifiers):
    min_model, max_model = ordinal_classifiers
    assert min_model.direction_ == "lowest"
    assert_allclose(min_model.predict_proba(X), max_model.predict_proba(X)[:, ::-1], atol=0.02)


def test_bound_is_independent_of_direction(ordinal_classifiers):
    min_model, max_model = ordinal_classifiers
    expected = generalization_bound(max_model, X, 2 - GRADES).empirical_risk
    actual = generalization_bound(min_model, X, GRADES).empirical_risk
    assert actual == pytest.approx(expected, abs=0.01)


def test_survival_infers_lowest_direction():
    y = np.column_stack([np.ones(80), np.exp(-MIN_ENERGY)])
    model = MILSurvival().fit(X, y)
    assert model.direction_ == "lowest"
    assert model.score(X, y) > 0.9


def test_explicit_highest_direction_overrides_data():
    assert MILRegressor(direction="highest").fit(X, MIN_ENERGY).score(X, MIN_ENERGY) < 0.7


@pytest.mark.parametrize(("pooling", "y"), [(None, -MIN_ENERGY), ("mean", MIN_ENERGY)])
def test_explicit_lowest_direction_overrides_data(pooling, y):
    assert MILRegressor(direction="lowest", pooling=pooling).fit(X, y).direction_ == "lowest"


def test_explicit_direction_applies_to_all_outputs():
    model = MILRegressor(direction="lowest").fit(X, np.column_stack([MIN_ENERGY, -MIN_ENERGY]))
    assert model.directions_ == ["lowest", "lowest"]


def test_fit_rejects_unknown_direction():
    with pytest.raises(InputError, match="direction must be"):
        MILRegressor(direction="min").fit(X, MIN_ENERGY)


def test_classifier_rejects_lowest_direction():
    bags, y = make_witness_bags(60, 10, 5, 1, 4.0, random_state=0)
    with pytest.raises(InputError, match="direction='lowest' does not apply"):
        Learner("mil", direction="lowest").fit(bags, y)
