from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from milcore import Bags, ProportionClassifier
from milcore.core import Sample, get_problem
from milcore.testing._generators import STORAGE_FORMATS, make_points


@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_proportions_initializer_matches_weighted_ridge_on_bag_means(rng, storage):
    X = 5 + rng.normal(size=(60, 3))
    fractions = rng.integers(5, size=15) / 4
    weights = np.arange(15) % 3 / 1.5
    sample = Sample(make_points(X, storage, 2.0), 4 * np.arange(16), fractions, 0, weights)
    problem = get_problem("proportions").alpha(sample)
    problem = replace(problem, weights=problem.weights * weights[problem.owners])

    W = next(problem.initializer(problem))

    means = X.reshape(15, 4, 3).mean(axis=1)
    variance = np.trace(np.cov(means.T, aweights=weights, bias=True))
    ridge_predictions = Ridge(0.3 * variance).fit(means, fractions, weights).predict(X)
    expected_scores = 4 * (ridge_predictions - 0.5)
    np.testing.assert_allclose(sample.points.scores(W)[:, 0], expected_scores, atol=0.02)


def test_proportions_recovers_low_variance_signal_among_correlated_features(rng):
    instance_labels = rng.random(3000) < np.repeat(rng.uniform(0, 0.3, 100), 30)
    noise = rng.normal(size=(3000, 40)) * np.geomspace(1, 12, 40)
    signal = 4 * np.outer(instance_labels, np.eye(40)[0])
    rotation, _ = np.linalg.qr(rng.normal(size=(40, 40)))
    bags = Bags(20 + (noise + signal) @ rotation, 30 * np.arange(101))

    model = ProportionClassifier().fit(bags, instance_labels.reshape(100, 30).mean(axis=1))

    assert roc_auc_score(instance_labels, np.concatenate(model.instance_scores(bags))) > 0.95
