import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss

import milcore
from milcore import Bags, get_estimator
from milcore.datasets import make_witness_bags
from milcore_estimators._ridge import iter_ridge_path


@pytest.mark.parametrize("feature_count", [5, 40])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_ridge_path_matches_sklearn(is_sparse, feature_count, rng):
    X_train = rng.normal(2, 3, (20, feature_count))
    X_test = rng.normal(2, 3, (10, feature_count))
    targets = rng.normal(size=(20, 2))
    weights = rng.random(20)
    variances = np.cov(X_train.T, aweights=weights, ddof=0).diagonal()
    scale = 1 if is_sparse else np.sqrt(variances)
    alpha = 0.1 * weights.sum() * np.sum(variances / scale**2)
    expected = Ridge(alpha).fit(X_train / scale, targets, weights).predict(X_test / scale)

    convert = sparse.csr_array if is_sparse else np.asarray
    (solution,) = iter_ridge_path(convert(X_train), targets, weights, np.array([0.1]))

    np.testing.assert_allclose(solution.apply(convert(X_test)), expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_bag_score_is_mean_instance_score(convert):
    bags, y = make_witness_bags(40, 4, 3, 1, random_state=0)
    bags = bags.with_instances(convert(np.pad(bags.X, ((0, 0), (2, 0)))))
    model = get_estimator("bag_means").fit(bags, y)
    means = [scores.mean() for scores in model.instance_scores(bags)]
    np.testing.assert_allclose(model.decision_function(bags), means)


def test_probabilities_on_noise_are_near_prior(rng):
    bags = Bags(rng.normal(size=(200, 300)), np.arange(201))
    y = np.arange(200) % 2
    model = get_estimator("bag_means").fit(bags[:100], y[:100])
    assert log_loss(y[100:], model.predict_proba(bags[100:])) < 1.1 * np.log(2)


@pytest.mark.parametrize("target_type", ["class", "number", "grade"])
def test_saved_model_predicts_identically(target_type, tmp_path):
    bags, _ = make_witness_bags(30, 4, 3, 1, random_state=0)
    y = np.digitize([bag[:, 0].mean() for bag in bags], [-0.2, 0.4])
    model = get_estimator("bag_means", target_type=target_type).fit(bags, y)
    model.save(tmp_path / "model.milcore")
    loaded = milcore.load(tmp_path / "model.milcore")
    np.testing.assert_array_equal(loaded.predict(bags), model.predict(bags))
