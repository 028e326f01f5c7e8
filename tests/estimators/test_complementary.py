"""`ComplementaryClassifier`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from milcore import ComplementaryClassifier, InputError, MilcoreWarning, MulticlassClassifier
from milcore.datasets import make_complementary_labels


@pytest.mark.parametrize("true_label_fraction", [0, 0.3])
def test_score_estimates_true_accuracy(make_rows, true_label_fraction):
    X, y = make_rows(20_000, 4, shift=2)
    labels, is_true = make_complementary_labels(y, true_label_fraction, random_state=0)
    model = ComplementaryClassifier(C=0.1).fit(X[:600], labels[:600], is_true[:600])
    accuracy = np.mean(model.predict(X) == y)
    assert 0.7 < accuracy < 0.9
    assert model.score(X, labels, is_true) == pytest.approx(accuracy, abs=0.02)


@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
def test_grid_search_needs_no_true_labels(rng):
    X = rng.normal(size=(600, 2))
    y = np.digitize(np.linalg.norm(X, axis=1), [0.9, 1.5])
    labels, _ = make_complementary_labels(y, random_state=0)
    grid = {"kernel": ["linear", "rbf"], "C": [1e-3, 3]}
    search = GridSearchCV(ComplementaryClassifier(), grid, cv=3).fit(X, labels)
    assert search.best_params_ == {"kernel": "rbf", "C": 3}
    assert np.mean(search.predict(X) == y) > 0.8


# "c" is consistent with every row, so the model may warn that it predicts one class.
@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
def test_classes_may_include_class_absent_from_labels(make_rows):
    X, y = make_rows()
    model = ComplementaryClassifier(classes=["c", "b", "a"]).fit(X, np.where(y == 0, "b", "a"))
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert "c" in model.predict(X)


def test_fit_rejects_undeclared_label(make_rows):
    X, y = make_rows()
    with pytest.raises(InputError, match=r"label a.*not in classes"):
        ComplementaryClassifier(classes=["b", "c"]).fit(X, np.where(y == 0, "b", "a"))


def test_true_labels_match_multiclass_classifier(make_rows):
    X, y = make_rows()
    model = ComplementaryClassifier().fit(X, y, is_true=[True] * len(y))
    assert_allclose(model.coef_, MulticlassClassifier().fit(X, y).coef_)


def test_score_warns_if_is_true_is_omitted(make_rows):
    X, y = make_rows()
    model = ComplementaryClassifier().fit(X, y, is_true=[True] * len(y))
    with pytest.warns(MilcoreWarning, match="is_true"):
        model.score(X, y)


def test_fit_rejects_non_boolean_is_true(make_rows):
    X, y = make_rows()
    with pytest.raises(InputError, match=r"is_true must be .*entry 0"):
        ComplementaryClassifier().fit(X, y, is_true=y + 2)
