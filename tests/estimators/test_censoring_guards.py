"""Censored targets are never scored as exact values."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_val_score

import milcore
from milcore import InputError, MILRegressor, ScaledModel
from milcore.evaluation import cross_validate

BAGS = np.random.default_rng(0).normal(size=(40, 3, 2))
TRUE_VALUES = BAGS[:, :, 0].mean(axis=1)
Y = np.minimum(TRUE_VALUES, 0)
RELATION = np.where(TRUE_VALUES > 0, ">", "=")


def make_search(**options):
    return GridSearchCV(MILRegressor(pooling="mean"), {"C": [0.001, 10]}, cv=2, **options)


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_search_rejects_relation_that_only_fit_receives(scoring):
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        make_search(scoring=scoring).fit(BAGS, Y, relation=RELATION)


def test_cross_val_score_rejects_relation_that_only_fit_receives():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        cross_val_score(ScaledModel(MILRegressor()), BAGS, Y, params={"relation": RELATION})


def test_search_scores_limits_with_metadata_routing():
    with config_context(enable_metadata_routing=True):
        assert make_search().fit(BAGS, Y, relation=RELATION).best_score_ > 0.95


def test_cross_validate_routes_relation_through_a_search():
    evaluation = cross_validate(make_search(), BAGS, Y, relation=RELATION, folds=2)
    assert all(search.best_score_ > 0.9 for search in evaluation.models)


def test_score_requires_relation_only_for_values_at_a_training_limit(tmp_path):
    MILRegressor(pooling="mean").fit(BAGS, Y, relation=RELATION).save(tmp_path / "model")
    model = milcore.load(tmp_path / "model")
    assert model.score(BAGS, TRUE_VALUES) > 0.9
    with pytest.raises(InputError, match="relation"):
        model.score(BAGS, Y)


@pytest.mark.parametrize("values", [[5.2, 6.1], [0.0, 1.0]])
def test_regressor_does_not_take_outputs_with_gaps_for_survival_pairs(values):
    outputs = np.column_stack([TRUE_VALUES, np.full(40, np.nan)])
    outputs[:2, 1] = values
    assert MILRegressor(pooling="mean").fit(BAGS, outputs).predict(BAGS).shape == (40, 2)
