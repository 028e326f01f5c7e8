from functools import partial

import numpy as np
import pytest
from scipy import stats

from milcore.metrics import Jackknife, compute_auc, compute_weighted_mean

VALUES = np.random.default_rng(0).standard_normal(200)


def make_jackknife(groups):
    return Jackknife(groups, np.arange(len(groups)), np.ones(len(groups)))


def make_mean_metric(values, name="mean"):
    return lambda weights: {name: compute_weighted_mean(values, weights)}


def compute_perfect_wilson_interval(trial_count):
    return stats.binomtest(trial_count, trial_count).proportion_ci(method="wilson")


@pytest.mark.parametrize("group_count", [4, 200])
def test_mean_interval_matches_t_interval_over_groups(group_count):
    jackknife = make_jackknife(np.arange(200) % group_count)
    interval = jackknife.compute_intervals(make_mean_metric(VALUES))["mean"]
    group_means = VALUES.reshape(-1, group_count).mean(axis=0)
    assert interval[1:] == pytest.approx(stats.ttest_1samp(group_means, 0).confidence_interval())


def test_difference_interval_matches_paired_t_interval():
    other_values = VALUES + 0.1 * np.random.default_rng(1).standard_normal(200)
    intervals = make_jackknife(np.arange(200)).compute_difference_intervals(
        make_mean_metric(VALUES), make_mean_metric(other_values), cross_validated=False
    )
    expected = stats.ttest_rel(VALUES, other_values).confidence_interval()
    assert intervals["mean"][1:] == pytest.approx(expected)


@pytest.mark.parametrize("examples_per_group", [1, 4])
def test_perfect_accuracy_interval_counts_groups(examples_per_group):
    groups = np.arange(10).repeat(examples_per_group)
    metric = make_mean_metric(np.ones(len(groups)), "accuracy")
    interval = make_jackknife(groups).compute_intervals(metric)["accuracy"]
    assert interval[1:] == pytest.approx(compute_perfect_wilson_interval(10))


def test_perfect_accuracy_interval_counts_patients_when_groups_are_sites():
    indices = np.arange(200)
    jackknife = Jackknife(indices % 4, indices, np.ones(200), patients=indices // 2)
    interval = jackknife.compute_intervals(make_mean_metric(np.ones(200), "accuracy"))["accuracy"]
    assert interval[1:] == pytest.approx(compute_perfect_wilson_interval(100))


def test_interval_is_nan_for_one_group():
    jackknife = make_jackknife(np.zeros(200, dtype=int))
    interval = jackknife.compute_intervals(make_mean_metric(VALUES))["mean"]
    assert np.isnan(interval[1:]).all()


def test_auc_interval_has_nominal_coverage_with_three_groups():
    rng = np.random.default_rng(0)
    y_true = np.arange(120) % 2
    true_auc = stats.norm.cdf(2**-0.5)
    jackknife = make_jackknife(np.arange(120) // 40)

    def compute_metrics(scores, weights):
        return {"auc": compute_auc(y_true, scores, weights)}

    covered_count = 0
    for _ in range(100):
        scores = rng.normal(size=120) + y_true
        interval = jackknife.compute_intervals(partial(compute_metrics, scores))["auc"]
        covered_count += interval.low <= true_auc <= interval.high
    assert covered_count >= 93
