"""The `store_summary` argument of `fit`."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from milcore import CalibratedClassifier, Learner, MILClassifier, MILClassifierCV, ScaledModel
from milcore.datasets import make_witness_bags
from milcore.evaluation import cross_validate

BAGS, Y = make_witness_bags(30, 6, 4, 1, 5.0, random_state=0)
parametrize_estimators = pytest.mark.parametrize(
    "estimator",
    [
        MILClassifier(),
        Learner("mil"),
        ScaledModel(MILClassifier()),
        CalibratedClassifier(MILClassifier(), cv=2),
        ScaledModel(MILClassifierCV(cv=2, pooling="mean")),
    ],
    ids=["untuned", "learner", "scaled", "calibrated", "tuned"],
)


class CustomFitClassifier(MILClassifier):
    """A subclass whose `fit` has no `store_summary` parameter."""

    def fit(self, X, y):
        return super().fit(X, y)


@parametrize_estimators
def test_store_summary_affects_only_summary(estimator):
    default_model = clone(estimator).fit(BAGS, Y)
    assert default_model.training_summary_ is not None
    assert "rows" in default_model.training_

    model = clone(estimator).fit(BAGS, Y, store_summary=False)
    assert model.training_summary_ is None
    assert model.training_ == {}
    assert_array_equal(model.decision_function(BAGS), default_model.decision_function(BAGS))


@parametrize_estimators
def test_cross_validate_stores_no_summary(estimator):
    evaluation = cross_validate(estimator, BAGS, Y, folds=2)
    assert [model.training_summary_ for model in evaluation.models] == [None, None]


@pytest.mark.parametrize("estimator", [CustomFitClassifier(), ScaledModel(CustomFitClassifier())])
def test_cross_validate_accepts_fit_without_store_summary(estimator):
    assert len(cross_validate(estimator, BAGS, Y, folds=2).models) == 2
