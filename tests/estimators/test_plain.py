"""The parameters and behavior that `PlainEstimator` subclasses have in common."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import recall_score
from sklearn.utils.class_weight import compute_sample_weight

from milcore import (
    ComplementaryClassifier,
    GraphMILClassifier,
    Learner,
    MILClassifier,
    MilcoreWarning,
    MulticlassClassifier,
    MultilabelClassifier,
    MultitaskClassifier,
    Top1Ranker,
)
from milcore.core import Solution, Solver
from milcore.utils import SolverError

LOSSES = ("hinge", "squared_hinge", "logistic")
LOSS_POOLING_PAIRS = list(product(LOSSES, ("max", "mean", "softmax", 3)))


class FailingSolver(Solver):
    name = "failing"

    def refusal(self, problem):
        return None

    def solve(self, problem, settings, start=None):
        return Solution(np.full(problem.shape, np.nan), 0.0, None, "stalled", self.name, 1)


@pytest.mark.parametrize(("loss", "pooling"), LOSS_POOLING_PAIRS)
@pytest.mark.parametrize(
    "estimator_class",
    [MILClassifier, MulticlassClassifier, ComplementaryClassifier, Top1Ranker, Learner],
)
def test_predict_proba_requires_logistic_loss_and_softmax(estimator_class, loss, pooling):
    expected = (loss, pooling) == ("logistic", "softmax")
    assert hasattr(estimator_class(loss=loss, pooling=pooling), "predict_proba") == expected


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("estimator_class", [MultilabelClassifier, MultitaskClassifier])
def test_predict_proba_without_pooling_requires_logistic_loss(estimator_class, loss):
    assert hasattr(estimator_class(loss=loss), "predict_proba") == (loss == "logistic")


@pytest.mark.parametrize(("loss", "pooling"), LOSS_POOLING_PAIRS)
def test_predict_proba_is_absent_without_likelihood(loss, pooling):
    assert not hasattr(MultilabelClassifier(loss=loss, perfectionistic=True), "predict_proba")
    assert not hasattr(GraphMILClassifier(loss=loss, pooling=pooling), "predict_proba")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("loss", "pooling"), LOSS_POOLING_PAIRS)
def test_fit_generalizes_with_each_loss_and_pooling(make_bags, loss, pooling, kernel):
    model = MILClassifier(loss=loss, pooling=pooling, kernel=kernel).fit(*make_bags(60))
    assert model.score(*make_bags(100)) > 0.8


@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_sample_weight_equals_repeating_bags(make_bags, rng, pooling):
    bags, y = make_bags(shift=4)
    counts = rng.integers(0, 4, 40)
    repeated_indices = np.repeat(np.arange(40), counts)
    model = MILClassifier(pooling=pooling, tol=1e-8)
    expected = model.fit([bags[index] for index in repeated_indices], y[repeated_indices]).weights_
    assert_allclose(model.fit(bags, y, counts).weights_, expected, atol=1e-3)
    is_correct = model.predict(bags) == y
    assert model.score(bags, y, counts) == pytest.approx(is_correct[repeated_indices].mean())


@pytest.mark.parametrize("class_weight", ["balanced", {1: 5.0}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weight_matches_sklearn(make_bags, class_weight, n_classes):
    bags, y = make_bags(shift=2, n_classes=n_classes)
    y[:10] = 0
    expected = MILClassifier().fit(bags, y, compute_sample_weight(class_weight, y)).weights_
    model = MILClassifier(class_weight=class_weight).fit(bags, y)
    assert_allclose(model.weights_, expected, atol=1e-6)


@pytest.fixture
def imbalanced_data(rng):
    y = np.repeat([0, 1], [4000, 500])
    bags = rng.normal(size=(4500, 3, 4))
    bags[y == 1, 0, 0] += 1.5
    return bags, y


def test_imbalance_warning_suggests_class_weight(imbalanced_data):
    with pytest.warns(MilcoreWarning, match=r"imbalanced \(4000 to 500\).*balanced"):
        MILClassifier(C=0.001).fit(*imbalanced_data)


def test_balanced_class_weight_detects_rare_class(imbalanced_data):
    bags, y = imbalanced_data
    predictions = MILClassifier(class_weight="balanced").fit(bags, y).predict(bags)
    assert recall_score(y, predictions, average=None).min() > 0.6


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_warm_start_reduces_iterations(make_rows, kernel):
    X, y = make_rows(600, shift=1)
    model = MulticlassClassifier(kernel=kernel, warm_start=True)
    cold_iteration_count = model.fit(X, y).n_iter_
    assert model.fit(X, y).n_iter_ < cold_iteration_count


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_warm_start_reaches_cold_start_objective(make_rows, kernel):
    X, y = make_rows(600, shift=1)
    model = MulticlassClassifier(kernel=kernel, warm_start=True).fit(X, y)
    for C, n_rows in [(10, 600), (0.01, 600), (1, 200)]:
        cold_model = MulticlassClassifier(kernel=kernel, C=C).fit(X[:n_rows], y[:n_rows])
        model.set_params(C=C).fit(X[:n_rows], y[:n_rows])
        assert model.solution_.objective == pytest.approx(cold_model.solution_.objective, rel=2e-3)


@pytest.mark.parametrize("params", [{}, {"kernel": "rbf"}, {"pooling": "mean"}])
def test_warm_start_accepts_different_bags_and_classes(make_bags, params):
    model = MILClassifier(warm_start=True, **params)
    for n_bags, n_classes in [(40, 2), (40, 2), (70, 2), (60, 3)]:
        bags, y = make_bags(n_bags, n_classes)
        assert model.fit(bags, y).score(bags, y) > 0.8


def test_max_norm_bounds_weights(make_bags):
    model = MILClassifier(max_norm=0.5).fit(*make_bags())
    assert model.norm_ == pytest.approx(0.5, abs=1e-4)
    assert np.linalg.norm(model.weights_) == pytest.approx(model.norm_)


def test_random_state_defaults_to_fixed_seed(make_rows):
    X, y = make_rows()

    def fit_weights(random_state):
        model = MulticlassClassifier(kernel="rbf", n_components=9, random_state=random_state)
        return model.fit(X, y).weights_

    default_weights = fit_weights(None)
    assert_array_equal(fit_weights(None), default_weights)
    assert not np.allclose(fit_weights(1), default_weights)


def test_fit_prints_nothing_by_default(make_rows, capsys):
    MulticlassClassifier().fit(*make_rows())
    assert tuple(capsys.readouterr()) == ("", "")


def test_verbose_prints_objective_and_gap_to_stderr(make_rows, capsys):
    model = MulticlassClassifier(verbose=True).fit(*make_rows())
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert f"objective {model.solution_.objective:.6g}  gap" in stderr


def test_failed_fit_restores_previous_state(make_bags):
    bags, y = make_bags()
    model = MILClassifier().fit(bags, y)
    with pytest.raises(SolverError, match="stalled"):
        model.set_params(solver=FailingSolver()).fit(bags, np.where(y, "a", "b"))
    assert_array_equal(model.predict(bags), y)


def test_predict_requires_fit(make_bags):
    bags, _ = make_bags()
    with pytest.raises(NotFittedError):
        MILClassifier().predict(bags)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("C", {"C": 0}),
        ("C", {"C": "1"}),
        ("tol", {"tol": np.nan}),
        ("max_iter", {"max_iter": 2.5}),
        ("n_init", {"n_init": 0}),
        ("loss", {"loss": "huber"}),
        ("loss", {"loss": "linear"}),
        ("pooling", {"pooling": 0.5}),
        ("kernel", {"kernel": "precomputed"}),
        ("gamma", {"gamma": -1, "kernel": "rbf"}),
        ("coef0", {"coef0": -1, "kernel": "poly"}),
        ("class_weight", {"class_weight": "even"}),
        ("class_weight", {"class_weight": {"x": 2}}),
        ("normalize_bags", {"normalize_bags": True}),
        ("solver", {"solver": "simplex"}),
    ],
)
def test_fit_error_names_invalid_parameter(make_bags, name, params):
    with pytest.raises(ValueError, match=name):
        MILClassifier(**params).fit(*make_bags())
