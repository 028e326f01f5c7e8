"""Tuned fits of continuous, ordinal, survival and proportion targets, and of custom reductions."""

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import milcore
from milcore import (
    Bags,
    InputError,
    LearnerCV,
    MILClassifierCV,
    MILOrdinalClassifierCV,
    MILRegressorCV,
    MILSurvivalCV,
)
from milcore.core import Reduction, embed
from milcore.tuning.estimators import make_tuned_estimator

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6, 4))
AGE = RNG.normal(60, 10, 300)
BAG_MAXIMA = X[:, :, 0].max(axis=1)
BAGS = Bags.from_list(X)
BAGS_WITH_AGE = Bags(BAGS.X, BAGS.offsets, covariates=AGE)
TRAIN = slice(150)
TEST = slice(150, None)


@pytest.fixture
def save_and_load(tmp_path):
    def round_trip(model):
        model.save(tmp_path / "model")
        return milcore.load(tmp_path / "model")

    return round_trip


@pytest.mark.parametrize("sign", [1, -1], ids=["highest", "lowest"])
def test_regressor_learns_extreme_instance_and_covariate(sign, save_and_load):
    y = 500 + 30 * sign * BAG_MAXIMA + AGE
    model = save_and_load(MILRegressorCV(cv=3).fit(BAGS_WITH_AGE[TRAIN], y[TRAIN]))
    assert r2_score(y[TEST], model.predict(BAGS_WITH_AGE[TEST])) > 0.97
    assert np.mean(model.witnesses(BAGS) == X[:, :, 0].argmax(axis=1)) > 0.9


def test_regressor_is_accurate_with_recurring_rows(rng):
    train_bags = rng.normal(size=(300, 24))[rng.integers(300, size=(150, 6))]
    test_bags = rng.normal(size=(200, 6, 24))
    model = MILRegressorCV(cv=3).fit(train_bags, train_bags[:, :, 0].max(axis=1))
    assert model.score(test_bags, test_bags[:, :, 0].max(axis=1)) > 0.98


def test_ordinal_classifier_predicts_named_classes(save_and_load):
    classes = ["low", "middle", "high"]
    codes = np.digitize(BAG_MAXIMA, [1.0, 1.6])
    y = np.array(classes)[codes]
    model = save_and_load(MILOrdinalClassifierCV(cv=3, classes=classes).fit(X[TRAIN], y[TRAIN]))
    assert np.mean(model.predict(X[TEST]) == y[TEST]) > 0.85
    column_indices = np.searchsorted(model.classes_, y[TEST])
    assert model.predict_proba(X[TEST])[np.arange(150), column_indices].mean() > 0.75


def test_survival_model_recovers_true_hazard(save_and_load):
    rng = np.random.default_rng(1)
    hazard = np.exp(2 * BAG_MAXIMA - 2.5 + (AGE - 60) / 20)
    event_times = rng.exponential(1 / hazard)
    censoring_times = rng.exponential(3, 300)
    columns = [event_times < censoring_times, np.minimum(event_times, censoring_times)]
    y = np.rec.fromarrays(columns, names="event,time")

    model = save_and_load(MILSurvivalCV(cv=3).fit(BAGS_WITH_AGE[TRAIN], y[TRAIN]))

    assert np.corrcoef(model.predict(BAGS_WITH_AGE[TEST]), np.log(hazard[TEST]))[0, 1] > 0.9
    survival = model.predict_survival_function(BAGS_WITH_AGE[TEST], [0.5])[:, 0]
    assert np.abs(survival - np.exp(-0.5 * hazard[TEST])).mean() < 0.1


def test_classifier_learns_from_covariate_alone():
    y = AGE > 60
    model = MILClassifierCV(cv=3).fit(BAGS_WITH_AGE[TRAIN], y[TRAIN])
    assert model.score(BAGS_WITH_AGE[TEST], y[TEST]) > 0.9
    assert model.summary_.startswith("Nothing in the instances")


class PooledMarginReduction(Reduction):
    """A custom problem whose loss depends only on the pooled score."""

    name = "pooled_margin"
    takes_bags = True
    binary = True

    def original_loss(self, sample, h):
        return self.loss((2 * sample.y - 1) * self.decision(sample, h)[:, 0])

    def alpha(self, sample):
        return self.build(sample, embed(sample.rows), sizes=sample.sizes, labels=2 * sample.y - 1)


class SizeDependentReduction(PooledMarginReduction):
    """A custom problem that requires a smaller margin of a larger bag."""

    def original_loss(self, sample, h):
        margins = (2 * sample.y - 1) * self.decision(sample, h)[:, 0]
        return self.loss(margins + 0.1 - 0.1 / sample.sizes)

    def alpha(self, sample):
        labels = 2 * sample.y - 1
        shifts = labels * (0.1 - 0.1 / sample.sizes)
        return self.build(
            sample, embed(sample.rows), sizes=sample.sizes, labels=labels, shifts=shifts
        )


@pytest.mark.parametrize(
    "problem", [SizeDependentReduction, PooledMarginReduction("squared_hinge")]
)
def test_learner_tunes_unregistered_reduction(problem):
    y = np.where(BAG_MAXIMA > 1.3, "active", "idle")
    model = LearnerCV(problem, cv=2).fit(X[:80], y[:80])
    assert model.pos_label_ == "active"
    assert model.score(X[TEST], y[TEST]) > 0.8


def test_learner_classifies_instances_from_proportions(save_and_load):
    instance_labels = X[:, :, 0] > 0.5
    model = make_tuned_estimator("proportions").set_params(cv=2)
    model.fit(X[:60], instance_labels[:60].mean(axis=1))
    scores = np.array(save_and_load(model).instance_scores(X[TEST]))
    assert roc_auc_score(instance_labels[TEST].ravel(), scores.ravel()) > 0.95


def test_learner_rejects_problem_without_bags():
    with pytest.raises(InputError, match="tuning is for bags"):
        LearnerCV("multiclass").fit(X[:, 0], BAG_MAXIMA > 1)
