import numpy as np
import pytest

import milcore
from milcore.testing import check_bag_estimator


class MeanRegression(milcore.BagEstimator):
    def fit_scores(self, bags, targets, sample_weight, groups):
        self.coef_ = np.linalg.lstsq(self.summarize(bags), targets.to_regression_targets())[0]

    def compute_scores(self, bags):
        return self.summarize(bags) @ self.coef_

    def summarize(self, bags):
        return np.array([[1, *bag.mean(axis=0)] for bag in bags])


class ReversedRisk(MeanRegression):
    target_types = ("survival",)

    def compute_scores(self, bags):
        return -super().compute_scores(bags)


class BatchCentering(MeanRegression):
    def compute_scores(self, bags):
        scores = super().compute_scores(bags)
        return scores - scores.mean(axis=0)


class FirstInstance(MeanRegression):
    def summarize(self, bags):
        return np.array([[1, *bag[0]] for bag in bags])


class TruncatedInstanceScores(MeanRegression):
    def instance_scores(self, X):
        return [bag[:1, 0] for bag in X]


@pytest.mark.parametrize(
    ("name", "params"),
    [("extra_trees", {"n_estimators": 10}), ("bag_means", {}), ("gaussian_process", {})],
)
def test_builtin_estimator_passes_checks(name, params):
    assert "model_file" not in check_bag_estimator(milcore.get_estimator(name, **params))


def test_check_bag_estimator_returns_skipped_checks():
    skipped = check_bag_estimator(MeanRegression)
    assert skipped.keys() == {"instance_scores", "sparse_input", "model_file"}


@pytest.mark.parametrize(
    ("estimator", "check_name"),
    [
        (ReversedRisk(), "learning"),
        (BatchCentering("number"), "bag_independence"),
        (FirstInstance("number"), "instance_order"),
        (TruncatedInstanceScores("number"), "instance_scores"),
    ],
)
def test_check_bag_estimator_names_violated_invariant(estimator, check_name):
    with pytest.raises(AssertionError, match=f"violates {check_name}"):
        check_bag_estimator(estimator)
