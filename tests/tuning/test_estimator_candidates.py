import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict

import milcore
from milcore import Bags, InputError, MILClassifierCV
from milcore.data import encode_targets

BAG_COUNT = 90


def compute_serial_correlations(bags):
    """Return a feature that depends on the order of the rows, which the tuner cannot see."""
    return np.array([[np.corrcoef(bag[1:, 0], bag[:-1, 0])[0, 1]] for bag in bags])


class SerialEstimator(BaseEstimator):
    """A linear model of the serial correlation, for any target type."""

    def __init__(self, target_type=None):
        self.target_type = target_type

    def fit(self, X, y):
        targets = encode_targets(y, self.target_type)
        features = compute_serial_correlations(X)
        self.classes_ = targets.classes
        if self.classes_ is None:
            self.slope_ = np.polyfit(features[:, 0], targets.to_regression_targets()[:, 0], 1)[0]
        else:
            self.model_ = LogisticRegression(C=100).fit(features, targets.values)
        return self

    def predict(self, X):
        return self.slope_ * compute_serial_correlations(X)[:, 0]

    def predict_proba(self, X):
        return self.model_.predict_proba(compute_serial_correlations(X))


class MarginEstimator(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = RidgeClassifier().fit(compute_serial_correlations(X), y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self.model_.predict(compute_serial_correlations(X))

    def decision_function(self, X):
        return self.model_.decision_function(compute_serial_correlations(X))


def make_serial_bags(seed):
    """Return bags of equal distribution, and the level (0 to 2) of their serial correlation."""
    rng = np.random.default_rng(seed)
    levels = np.arange(BAG_COUNT) % 3
    X = np.sort(rng.normal(size=(BAG_COUNT, 24, 2)), axis=1)
    for bag, level in zip(X, levels, strict=True):
        bag[:] = bag[np.argsort(np.arange(24) + rng.normal(0, [100, 5, 0.1][level], 24))]
    return Bags.from_list(X), levels


BAGS, LEVELS = make_serial_bags(0)
TEST_BAGS, TEST_LEVELS = make_serial_bags(1)
NAMES = np.array(["low", "mid", "high"])


@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("MILRegressorCV", 10.0**LEVELS),
        ("MILSurvivalCV", np.rec.fromarrays([LEVELS >= 0, 3.0 - LEVELS], names="event,time")),
    ],
)
def test_candidates_rank_continuous_targets(name, y):
    model = getattr(milcore, name)(cv=2, candidates=[SerialEstimator()]).fit(BAGS, y)
    assert spearmanr(model.predict(TEST_BAGS), TEST_LEVELS).statistic > 0.8


@pytest.mark.parametrize(
    ("name", "y", "candidate"),
    [
        ("MILClassifierCV", NAMES[LEVELS], SerialEstimator()),
        ("MILClassifierCV", np.where(LEVELS == 0, "a", "b"), MarginEstimator()),
        ("MILClassifierCV", np.where(LEVELS == 0, "b", "a"), SerialEstimator()),
        ("MILOrdinalClassifierCV", pd.Categorical(NAMES[LEVELS], NAMES, True), SerialEstimator()),
    ],
)
def test_candidates_predict_classes(name, y, candidate):
    model = getattr(milcore, name)(cv=2, candidates=[candidate]).fit(BAGS, y)
    assert np.mean(model.predict(TEST_BAGS) == np.asarray(y)) > 0.75
    assert model.best_params_["view"] == type(candidate).__name__


def test_candidates_are_scored_on_inner_folds():
    y = LEVELS > 0
    folds = KFold(3, shuffle=True, random_state=0)
    model = MILClassifierCV(cv=folds, candidates=[MarginEstimator()]).fit(BAGS, y)
    margins = cross_val_predict(MarginEstimator(), BAGS, y, cv=folds, method="decision_function")
    transform = model.model_.transforms["estimator MarginEstimator"]
    assert abs(transform.offset[0]) == pytest.approx(abs(margins.mean()))


def test_candidates_are_saved_with_model(set_search_config, rng, tmp_path):
    set_search_config(top_candidate_count=50, min_member_weight=0)
    X = rng.normal(size=(60, 5, 3))
    y = np.abs(X[:, :, 0].mean(axis=1)) > 0.3
    model = MILClassifierCV(cv=2, candidates=["gaussian_process"]).fit(X, y)
    model.save(tmp_path / "model.milcore")
    loaded = milcore.load(tmp_path / "model.milcore")
    assert "estimator gaussian_process" in loaded.model_.transforms
    assert_allclose(loaded.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"candidates": "gaussian_process"}, LEVELS),
        ({"candidates": [SerialEstimator]}, LEVELS),
        ({"candidates": ["gaussian_process"], "pooling": "max"}, LEVELS),
        ({"candidates": ["gaussian_process"]}, np.eye(3, dtype=int)[LEVELS]),
    ],
    ids=["string", "class", "fixed_pooling", "multilabel"],
)
def test_candidates_reject_unusable_arguments(params, y):
    with pytest.raises(InputError, match="candidates"):
        MILClassifierCV(**params).fit(BAGS, y)
