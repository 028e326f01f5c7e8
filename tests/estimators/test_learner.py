"""`Learner`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier, is_regressor

from milcore import InputError, Learner, MILRegressor, MulticlassClassifier, problems


def test_learner_uses_default_loss_of_problem(make_molecules):
    bags, potency = make_molecules()
    expected = MILRegressor().fit(bags, potency).predict(bags)
    assert_allclose(Learner("regression").fit(bags, potency).predict(bags), expected)


def test_estimator_type_follows_problem():
    assert is_regressor(Learner("regression"))
    assert is_classifier(Learner("ordinal"))


def test_columns_are_sorted_despite_classes_parameter(make_rows):
    X, y = make_rows()
    params = {"loss": "logistic", "pooling": "softmax"}
    classes = ["mid", "low", "high"]
    model = Learner("multiclass", classes=classes, **params)
    model.fit(X, np.array(["low", "mid", "high"])[y])
    assert model.classes_.tolist() == sorted(classes)
    expected = MulticlassClassifier(**params).fit(X, y).predict_proba(X)[:, [2, 0, 1]]
    assert_allclose(model.predict_proba(X), expected, atol=0.02)


def test_score_accepts_classes_if_reduction_predicts_one_label(make_rows, monkeypatch):
    def predict_best_class(self, sample, h):  # As a plugin for partial labels does.
        return self.decision(sample, h).argmax(axis=1)

    monkeypatch.setattr(problems()["multilabel"], "predict", predict_best_class)
    X, y = make_rows(shift=1.5)
    model = Learner("multilabel").fit(X, np.eye(3)[y])
    assert 0.6 < model.score(X, y) == np.mean(model.predict(X) == y) < 1


def test_fit_rejects_undeclared_extra(make_rows):
    X, y = make_rows()
    with pytest.raises(InputError, match=r"takes no 'task'.*is_true"):
        Learner("complementary").fit(X, y, task=y)


def test_fit_rejects_missing_extra(make_rows):
    X, y = make_rows()
    with pytest.raises(InputError, match="task="):
        Learner("multitask").fit(X, y > 0)


def test_unknown_problem_error_lists_choices(make_rows):
    with pytest.raises(ValueError, match=r"choose from .*multiclass"):
        Learner("multi_class").fit(*make_rows())
