from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from milcore import InputError, get_estimator, load
from milcore.model_selection.inner_folds import make_random_inner_folds
from milcore.preprocessing.bag_regression import RegressionTask
from milcore_estimators.gaussian_process import _regression
from milcore_estimators.gaussian_process._ridge import KERNEL_OFFSET

BAG_COUNT = 60
ALL_INDICES = np.arange(BAG_COUNT)
CHECKED_INDICES = range(0, BAG_COUNT, 7)


@pytest.fixture(params=[BAG_COUNT, 25], ids=["exact", "local"])
def max_local_bag_count(request, monkeypatch):
    monkeypatch.setattr(_regression, "MAX_LOCAL_BAG_COUNT", request.param)
    monkeypatch.setattr(_regression, "MIN_CLUSTER_GROUP_COUNT", 3)
    return request.param


@pytest.fixture(params=[True, False], ids=["leave_group_out", "fixed_folds"])
def regression(request, max_local_bag_count, rng):
    """A weighted data set with groups of two bags, and the Gaussian process fitted to it."""
    features = rng.normal(size=(BAG_COUNT, 3))
    weights = rng.uniform(0.5, 1.5, BAG_COUNT)
    weights /= weights.mean()
    y = np.sin(features[:, 0]) + rng.normal(0, 0.3, BAG_COUNT)
    y -= np.average(y, weights=weights)
    folds = make_random_inner_folds(3, ALL_INDICES, None, ALL_INDICES // 2, seed=0)
    folds = replace(folds, is_random=request.param)
    task = RegressionTask(
        y[:, None], weights[:, None], folds.groups, folds.make_holdout_sets(), ALL_INDICES
    )
    fit = get_estimator("gaussian_process").fit_features(features, task)
    return SimpleNamespace(features=features, y=y, weights=weights, folds=folds, fit=fit)


def predict_with_kernel_ridge(regression, bag_index, train_indices, target_mean=0):
    """Predict one bag from those of `train_indices` that belong to its local model."""
    fit = regression.fit
    distances = ((fit.centers - regression.features[bag_index]) ** 2).sum(axis=1)
    indices = np.intersect1d(train_indices, fit.neighborhoods[distances.argmin()])
    gram = rbf_kernel(regression.features, gamma=fit.kernel.gamma) + KERNEL_OFFSET
    ridge = KernelRidge(alpha=regression.fit.penalty, kernel="precomputed")
    targets = regression.y[indices] - target_mean
    ridge.fit(gram[np.ix_(indices, indices)], targets, regression.weights[indices])
    return ridge.predict(gram[bag_index, indices][None])[0]


def test_gaussian_process_uses_local_models_above_limit(regression, max_local_bag_count):
    has_local_models = len(regression.fit.centers) > 1
    assert has_local_models == (max_local_bag_count < BAG_COUNT)


def test_gaussian_process_out_of_fold_scores_match_kernel_ridge(regression):
    folds = regression.folds
    scores = regression.fit.predict_out_of_fold()
    for index in CHECKED_INDICES:
        if folds.is_random:
            train_indices = np.flatnonzero(folds.groups != folds.groups[index])
        else:
            train_indices = np.flatnonzero(folds.train_weights @ folds.test_weights[index])
        mean = np.average(regression.y[train_indices], weights=regression.weights[train_indices])
        expected = predict_with_kernel_ridge(regression, index, train_indices, mean)
        assert scores[index, 0] == pytest.approx(expected)


def test_gaussian_process_predictions_match_kernel_ridge(regression):
    transform = regression.fit.make_transform("input")
    for index in CHECKED_INDICES:
        prediction = transform(regression.features[[index]])[0, 0]
        expected = predict_with_kernel_ridge(regression, index, ALL_INDICES)
        assert prediction == pytest.approx(expected, abs=0.06)


def make_task(y):
    indices = np.arange(len(y))
    return RegressionTask(y[:, None] - y.mean(), np.ones((len(y), 1)), indices, [], indices)


@pytest.mark.parametrize(
    ("kernel", "storage", "tolerance"),
    [
        ("rbf", np.asarray, 0.2),
        ("rbf", sparse.csr_array, 0.2),
        ("laplacian", np.asarray, 0.2),
        ("linear", sparse.csr_array, 1e-5),
    ],
)
def test_gaussian_process_transform_approximates_exact_kernel(kernel, storage, tolerance, rng):
    X = rng.normal(0.5, 1, size=(300, 20)).clip(-3, 3)
    task = make_task(X[:200, 0] + X[:200, 1] ** 2 + rng.normal(size=200))
    fit = get_estimator("gaussian_process", kernel=kernel).fit_features(storage(X[:200]), task)
    gamma = fit.kernel.gamma
    if kernel == "linear":
        gram = gamma * X @ X.T + KERNEL_OFFSET
    else:
        gram = pairwise_kernels(X, metric=kernel, gamma=gamma) + KERNEL_OFFSET
    ridge = KernelRidge(alpha=fit.penalty, kernel="precomputed").fit(gram[:200, :200], task.targets)
    expected = ridge.predict(gram[200:, :200])
    errors = fit.make_transform("input")(storage(X[200:])) - expected
    assert np.sqrt(np.mean(errors**2)) < tolerance * expected.std()


def test_gaussian_process_stores_no_center_of_outlying_bag(monkeypatch, rng):
    monkeypatch.setattr(_regression, "MAX_LOCAL_BAG_COUNT", 50)
    X = rng.normal(size=(100, 3))
    X[0] = 100
    fit = get_estimator("gaussian_process").fit_features(X, make_task(X[:, 0]))
    assert np.abs(fit.centers).max() < 20


@pytest.mark.parametrize("target_type", ["class", "number", "grade", "survival"])
def test_gaussian_process_predicts_after_loading(target_type, rng, tmp_path):
    X = rng.normal(size=(200, 4, 3))
    values = X[:, :, 0].mean(axis=1) ** 2
    names = np.array(["low", "mid", "high"])
    labels = names[np.digitize(values, [0.1, 0.4])]
    y = {
        "class": labels,
        "number": values,
        "grade": pd.Categorical(labels, names, ordered=True),
        "survival": np.rec.fromarrays([values > 0, np.exp(-values)], names="event,time"),
    }[target_type]
    model = get_estimator("gaussian_process").fit(X[:150], y[:150])
    model.save(tmp_path / "model.milcore")
    loaded = load(tmp_path / "model.milcore")
    assert loaded.target_type_ == target_type
    assert loaded.score(X[150:], y[150:]) == model.score(X[150:], y[150:]) > 0.75


def test_gaussian_process_probabilities_are_calibrated(rng):
    X = rng.normal(size=(1000, 1, 2))
    probabilities = expit(2 * X[:, 0, 0] - 2)
    y = rng.random(1000) < probabilities
    model = get_estimator("gaussian_process").fit(X[:400], y[:400])
    loss = log_loss(y[400:], model.predict_proba(X[400:]))
    assert loss < log_loss(y[400:], probabilities[400:]) + 0.03


def test_gaussian_process_scores_do_not_depend_on_batch(rng):
    X = rng.normal(size=(90, 2, 30))
    model = get_estimator("gaussian_process").fit(X, X[:, 0, 0] ** 2)
    assert_allclose(model.predict(X[70:71]), model.predict(X)[70:71], rtol=1e-10)


@pytest.mark.parametrize("params", [{"kernel": "poly"}, {"width": 0}, {"width": "wide"}])
def test_gaussian_process_rejects_invalid_parameters(params, rng):
    with pytest.raises(InputError, match=next(iter(params))):
        get_estimator("gaussian_process", **params).fit(rng.normal(size=(6, 2, 2)), [0, 1] * 3)
