from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from milcore import Bags, MILClassifierCV
from milcore.datasets import make_witness_bags

WITNESS_RATE = 0.4
WITNESS_SHIFT = 3


@pytest.fixture(scope="module")
def scored_cohort():
    """A test cohort with frequent witnesses, and a tuned model's instance scores for it."""
    rng = np.random.default_rng(0)

    def make_cohort(bag_count):
        y = np.arange(bag_count) % 2
        is_witness = (rng.random((bag_count, 30)) < WITNESS_RATE) & (y[:, None] == 1)
        X = rng.normal(size=(bag_count, 30, 8))
        X[:, :, 0] += WITNESS_SHIFT * is_witness
        return SimpleNamespace(X=X, y=y, is_witness=is_witness)

    train = make_cohort(60)
    test = make_cohort(100)
    test.scores = np.array(MILClassifierCV(cv=3).fit(train.X, train.y).instance_scores(test.X))
    return test


def test_instance_scores_separate_frequent_witnesses_at_zero(scored_cohort):
    is_detected = scored_cohort.scores > 0
    assert np.mean(is_detected[~scored_cohort.is_witness]) < 0.08
    assert np.mean(is_detected[scored_cohort.is_witness]) > 0.8


def test_instance_scores_approximate_true_log_odds(scored_cohort):
    log_likelihood_ratios = WITNESS_SHIFT * (scored_cohort.X[..., 0] - WITNESS_SHIFT / 2)
    expected = expit(log_likelihood_ratios + logit(WITNESS_RATE))
    errors = np.abs(expit(scored_cohort.scores) - expected)
    assert errors[scored_cohort.y == 1].mean() < 0.07


@pytest.mark.parametrize("row_budget", [20_000, 1500], ids=["all_rows", "subsampled"])
def test_marks_improve_instance_scores(row_budget, set_search_config):
    set_search_config(subsample_row_budget=row_budget)
    options = (24, 200, 40, 2, 2.8)
    bags, y, is_witness = make_witness_bags(*options, return_witnesses=True, random_state=0)
    test_bags, _, y_true = make_witness_bags(*options, return_witnesses=True, random_state=1)

    def compute_instance_auc(train_bags):
        model = MILClassifierCV(cv=2).fit(train_bags, y)
        return roc_auc_score(y_true, np.concatenate(model.instance_scores(test_bags)))

    marked_bags = Bags(bags.X, bags.offsets, marks=1.0 * is_witness)
    assert compute_instance_auc(marked_bags) > max(0.85, compute_instance_auc(bags) + 0.1)
