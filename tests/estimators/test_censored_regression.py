"""Regression on censored targets, for which y is only an upper or a lower bound."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import milcore
from milcore import InputError, MILRegressor, MILRegressorCV
from milcore.evaluation import compare, cross_validate


class CensoredData(NamedTuple):
    bags: np.ndarray
    y_uncensored: np.ndarray
    y: np.ndarray
    relation: np.ndarray


def make_censored_data(n_bags, seed):
    """Return data in which the lowest 15% and the highest 35% of the targets are censored."""
    bags = np.random.default_rng(seed).normal(size=(n_bags, 4, 3))
    y_uncensored = 5 + 2 * (bags @ [1, -0.5, 0]).max(axis=1)
    lower, upper = np.quantile(y_uncensored, [0.15, 0.65])
    relation = np.select([y_uncensored < lower, y_uncensored > upper], ["<", ">"], "=")
    return CensoredData(bags, y_uncensored, y_uncensored.clip(lower, upper), relation)


def sum_censored_squared_errors(y_pred, y, relation):
    is_beyond_bound = ((relation == ">") & (y_pred > y)) | ((relation == "<") & (y_pred < y))
    return np.sum(np.where(is_beyond_bound, 0, y_pred - y) ** 2)


def compute_best_constant_error(data):
    return minimize_scalar(sum_censored_squared_errors, args=(data.y, data.relation)).fun


TEST_DATA = make_censored_data(200, seed=1)


@pytest.fixture(
    scope="module", params=[MILRegressor(), MILRegressorCV(cv=3)], ids=["untuned", "tuned"]
)
def model(request):
    data = make_censored_data(100, seed=0)
    return request.param.fit(data.bags, data.y, relation=data.relation)


def test_fit_recovers_uncensored_targets(model):
    assert model.score(TEST_DATA.bags, TEST_DATA.y_uncensored) > 0.85


def test_save_preserves_predictions(model, tmp_path):
    model.save(tmp_path / "model")
    predictions = milcore.load(tmp_path / "model").predict(TEST_DATA.bags)
    assert_allclose(predictions, model.predict(TEST_DATA.bags), rtol=1e-6)


def test_fit_without_relation_is_biased():
    data = make_censored_data(100, seed=0)
    model = MILRegressor().fit(data.bags, data.y)
    assert model.score(TEST_DATA.bags, TEST_DATA.y_uncensored) < 0.7


def test_tuner_selects_log_scale_with_censored_tail():
    train = make_censored_data(80, seed=0)
    test = make_censored_data(100, seed=1)
    concentrations = 10 ** (train.y_uncensored / 2)
    upper_bound = 10 ** np.quantile(train.y_uncensored / 2, 0.55)
    relation = np.where(concentrations > upper_bound, ">", "=")
    model = MILRegressorCV(cv=3)
    model.fit(train.bags, concentrations.clip(max=upper_bound), relation=relation)
    assert model.log_scale_
    assert np.corrcoef(np.log(model.predict(test.bags)), test.y_uncensored)[0, 1] > 0.95


class TestCensoredMetrics:
    DATA = make_censored_data(60, seed=0)

    @pytest.fixture(scope="class")
    @classmethod
    def evaluation(cls):
        model = MILRegressor(C=0.03, pooling="mean")
        return cross_validate(model, cls.DATA.bags, cls.DATA.y, relation=cls.DATA.relation, folds=3)

    def test_score_counts_no_error_beyond_bound(self):
        bags, _, y, relation = self.DATA
        model = MILRegressor(C=0.03, pooling="mean").fit(bags, y, relation=relation)
        error = sum_censored_squared_errors(model.predict(bags), y, relation)
        expected = 1 - error / compute_best_constant_error(self.DATA)
        assert model.score(bags, y, relation=relation) == pytest.approx(expected)

    def test_cross_validate_counts_no_error_beyond_bound(self, evaluation):
        table = evaluation.table()
        error = sum_censored_squared_errors(table["label"], self.DATA.y, table["relation"])
        expected_r2 = 1 - error / compute_best_constant_error(self.DATA)
        assert evaluation.pooled["r2"].value == pytest.approx(expected_r2)
        assert evaluation.pooled["rmse"].value == pytest.approx(np.sqrt(error / 60))

    def test_compare_counts_no_error_beyond_bound(self, evaluation):
        _, _, y, relation = self.DATA
        table = evaluation.table()
        error = sum_censored_squared_errors(table["label"], y, table["relation"])
        perfect_scores = np.where(relation == ">", y + 9, y)
        perfect_table = {"id": table["id"], "truth": y, "score": perfect_scores}
        expected = -error / compute_best_constant_error(self.DATA)
        assert compare(table, perfect_table).difference["r2"].value == pytest.approx(expected)

    def test_bag_means_baseline_is_close_to_mean_pooling(self, evaluation):
        assert abs(evaluation.baselines["bag_means"].gain.value) < 0.15


def test_multioutput_fit_uses_relation_per_output():
    bags, _, y, relation = make_censored_data(120, seed=0)
    mirrored_relation = np.select([relation == "<", relation == ">"], [">", "<"], "=")
    Y = np.column_stack([y, -y])
    relations = np.column_stack([relation, mirrored_relation]).astype(object)
    Y[::4, 0] = np.nan
    relations[::4, 0] = None
    model = MILRegressor().fit(bags, Y, relation=relations)
    Y_test = np.column_stack([TEST_DATA.y_uncensored, -TEST_DATA.y_uncensored])
    assert model.score(TEST_DATA.bags, Y_test) > 0.85
    assert model.score(bags, Y, relation=relations) > 0.9


@pytest.mark.parametrize(
    ("relation", "message"), [(["=", "!"] * 5, "entry 1 is '!'"), (["="] * 9, "relation")]
)
def test_fit_rejects_invalid_relation(relation, message):
    data = make_censored_data(10, seed=0)
    with pytest.raises(InputError, match=message):
        MILRegressor().fit(data.bags, data.y, relation=relation)
