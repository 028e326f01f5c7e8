"""The code paths of `working_set` that only larger or ill-conditioned problems reach."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification

from milcore import MILClassifier, MulticlassClassifier
from milcore_solvers.working_set import driver, dual_ascent


@pytest.fixture(scope="module")
def dataset():
    return make_classification(600, 8, n_informative=6, n_classes=5, random_state=0)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize(("C", "scale"), [(0.01, 1), (100, 1), (1, 300)])
def test_working_set_matches_cvxpy_with_valid_gap(dataset, loss, C, scale):
    X, y = dataset
    X = X * scale
    minimum = MulticlassClassifier(C=C, loss=loss, solver="cvxpy").fit(X, y).solution_.objective
    for features in (X, sparse.csr_array(X)):
        solution = MulticlassClassifier(C=C, loss=loss, tol=1e-5).fit(features, y).solution_
        assert solution.solver == "working_set"
        assert solution.status == "optimal"
        assert solution.objective - solution.gap <= minimum * (1 + 1e-9)
        assert solution.objective == pytest.approx(minimum, rel=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_working_set_row_limit_does_not_change_minimum(dataset, kernel, monkeypatch):
    model = MulticlassClassifier(C=0.1, kernel=kernel, tol=1e-4)
    expected = model.fit(*dataset).solution_.objective
    monkeypatch.setattr(dual_ascent, "INITIAL_GRAM_ROWS", 100)
    monkeypatch.setattr(dual_ascent, "MAX_ROW_VALUES", 0)
    assert model.fit(*dataset).solution_.objective == pytest.approx(expected, rel=2e-4)


def test_working_set_warm_start_at_optimum_needs_one_iteration(dataset):
    assert MulticlassClassifier(C=0.1).fit(*dataset).n_iter_ > 1
    model = MulticlassClassifier(C=0.1, tol=1e-6, warm_start=True).fit(*dataset)
    assert model.set_params(tol=1e-3).fit(*dataset).n_iter_ == 1


def test_working_set_is_deterministic_given_random_state(dataset):
    X, y = dataset
    bags = X.reshape(200, 3, 8)
    bag_labels = y[:200] < 2
    first_model = MILClassifier(n_init=6, random_state=3).fit(bags, bag_labels)
    second_model = MILClassifier(n_init=6, random_state=3).fit(bags, bag_labels)
    np.testing.assert_array_equal(first_model.weights_, second_model.weights_)


@pytest.mark.filterwarnings("ignore:the model predicts")
def test_working_set_converges_with_large_feature_offset():
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 1)) + 6 * y[:, None] + 100
    solution = MulticlassClassifier().fit(X, y).solution_
    reference = MulticlassClassifier(solver="cvxpy").fit(X, y).solution_
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(reference.objective, rel=1e-3)


@pytest.mark.parametrize(
    ("row_count", "C", "expects_active_set"), [(600, 0.01, False), (50, 0.01, True), (220, 9, True)]
)
def test_working_set_selects_active_set_for_tiny_or_hard_margin_problem(
    dataset, monkeypatch, row_count, C, expects_active_set
):
    X, y = dataset
    run_active_set = Mock(wraps=driver._run_active_set)
    monkeypatch.setattr(driver, "_run_active_set", run_active_set)
    model = MulticlassClassifier(C=C).fit(X[:row_count], y[:row_count])
    assert model.solution_.status == "optimal"
    assert run_active_set.called == expects_active_set
