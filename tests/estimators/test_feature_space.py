"""Estimators with exact kernels and with Nyström features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel, pairwise_kernels
from sklearn.svm import SVC, LinearSVC

from milcore import InputError, Learner, MILClassifier, MulticlassClassifier, problems

KERNEL_PARAMS = {
    "linear": {},
    "rbf": {"gamma": 0.2},
    "poly": {"gamma": 0.2, "degree": 2, "coef0": 1},
}
BUILTIN_PROBLEMS = [
    name for name, reduction in problems().items() if "milcore_problems" in reduction.__module__
]
parametrize_storage = pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])


def compute_svm_scores(gram, y):
    """Return the training scores of the SVM on `gram`, with a regularized intercept."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    features = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    svm = LinearSVC(loss="hinge", tol=1e-9, max_iter=10**6)
    return svm.fit(features, y).decision_function(features)


@pytest.fixture
def make_problem_data(make_bags, make_rows, make_sets):
    """Return a function that generates X, y and extras for a `Reduction` class."""

    def make_data(reduction):
        kind = reduction.label_kind()
        if kind.is_choice:
            X, y = make_sets()
        else:
            make_examples = make_bags if reduction.takes_bags else make_rows
            X, y = make_examples(40, 2 if reduction.binary else 3)
        indices = np.arange(40)
        if kind.is_proportion:
            y = [np.mean(bag[:, 3] > 0) for bag in X]
        elif kind.is_time_to_event:
            y = np.column_stack([indices % 4 > 0, 1.0 + y + indices / 40])
        elif kind.is_multioutput:
            y = np.column_stack([y == 1, np.where(indices % 4, y == 2, np.nan)])
        extras = {"task": indices % 3} if "task" in reduction.extras else {}
        return X, y, extras

    return make_data


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_singleton_bags_match_svc(make_rows, kernel, gamma):
    X_train, y = make_rows(n_classes=2, shift=1.5)
    X_test, _ = make_rows()
    params = {"kernel": kernel, "gamma": gamma, "coef0": 1, "tol": 1e-8}
    model = MILClassifier(intercept_scaling=30, **params).fit(X_train[:, None], y)
    svc = SVC(**params).fit(X_train, y)
    scores = model.decision_function(X_test[:, None])
    assert_allclose(scores, svc.decision_function(X_test), atol=0.02)
    assert len(set(model.support_) ^ set(svc.support_)) <= 2


@parametrize_storage
@pytest.mark.parametrize("kernel", KERNEL_PARAMS)
@pytest.mark.parametrize("normalize_bags", [False, True])
@pytest.mark.parametrize("n_components", [None, 1000])
def test_mean_pooling_matches_set_kernel(
    make_bags, to_matrix, kernel, normalize_bags, n_components
):
    bags, y = make_bags(16, shift=3)
    instance_gram = pairwise_kernels(np.vstack(bags), metric=kernel, **KERNEL_PARAMS[kernel])
    membership = np.repeat(np.eye(16), [len(bag) for bag in bags], axis=0)
    mean_weights = membership / membership.sum(axis=0)
    bag_gram = mean_weights.T @ instance_gram @ mean_weights
    if normalize_bags:
        bag_gram /= np.sqrt(np.outer(bag_gram.diagonal(), bag_gram.diagonal()))

    model = MILClassifier(kernel=kernel, pooling="mean", tol=1e-9, **KERNEL_PARAMS[kernel])
    model.set_params(normalize_bags=normalize_bags, n_components=n_components)
    bags = [to_matrix(bag) for bag in bags]
    scores = model.fit(bags, y).decision_function(bags)
    assert_allclose(scores, compute_svm_scores(bag_gram, y), atol=1e-3)


@parametrize_storage
@pytest.mark.parametrize("problem", BUILTIN_PROBLEMS)
def test_linear_kernel_function_matches_linear_model(make_problem_data, problem, to_matrix):
    reduction = problems()[problem]
    X, y, extras = make_problem_data(reduction)
    X = [to_matrix(bag) for bag in X] if reduction.takes_bags else to_matrix(X)
    linear_scores, kernel_scores = (
        Learner(problem, kernel=kernel, tol=1e-7).fit(X, y, **extras).decision_function(X, **extras)
        for kernel in ("linear", linear_kernel)
    )
    assert_allclose(kernel_scores, linear_scores, atol=0.01)


def test_decision_function_matches_kernel_expansion(make_rows):
    X, y = make_rows(300)
    model = MulticlassClassifier(kernel="rbf", gamma=0.1).fit(X, y)
    assert len(model.support_) < 150
    assert_array_equal(model.support_vectors_, X[model.support_])
    gram = pairwise_kernels(X, model.support_vectors_, metric="rbf", gamma=0.1)
    assert_allclose(model.decision_function(X), gram @ model.dual_coef_.T + model.intercept_)


def test_weight_attributes_depend_on_kernel(make_rows):
    X, y = make_rows()
    model = MulticlassClassifier(kernel="rbf", gamma=0.1).fit(X, y)
    assert not hasattr(model, "coef_")
    model.set_params(kernel="linear").fit(X, y)
    assert not hasattr(model, "support_vectors_")


def test_nystroem_features_learn_circular_boundary(rng):
    X = rng.normal(size=(2000, 2))
    y = np.linalg.norm(X, axis=1) > 1.2
    model = MulticlassClassifier(kernel="rbf", n_components=30).fit(X[:1000], y[:1000])
    assert model.support_vectors_.shape == (30, 2)
    assert model.score(X[1000:], y[1000:]) > 0.97


def test_rbf_kernel_is_invariant_to_large_offset(make_rows):
    X, y = make_rows()
    model = MulticlassClassifier(kernel="rbf", gamma=0.1, tol=1e-7)
    expected = model.fit(X, y).decision_function(X)
    assert_allclose(model.fit(X + 1e9, y).decision_function(X + 1e9), expected, atol=0.01)


@pytest.mark.parametrize("n_components", [None, 10])
def test_fit_rejects_indefinite_kernel(make_bags, n_components):
    model = MILClassifier(kernel=lambda A, B: -A @ B.T, n_components=n_components)
    with pytest.raises(InputError, match=r"not positive semi-?definite"):
        model.fit(*make_bags())


def test_fit_rejects_overflowing_kernel(make_rows):
    with pytest.raises(InputError, match="overflow"):
        MulticlassClassifier(kernel="poly", gamma=100, degree=200).fit(*make_rows())


@pytest.mark.parametrize("kernel", [lambda A, B: A, lambda A, B: A @ B.T * np.nan])
def test_fit_rejects_invalid_kernel_matrix(make_rows, kernel):
    with pytest.raises(InputError, match="kernel must"):
        MulticlassClassifier(kernel=kernel).fit(*make_rows())
