"""Regression metrics agree with scikit-learn and SciPy, and account for censoring."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import spearmanr
from sklearn.metrics import r2_score, root_mean_squared_error

from milcore.metrics import compute_r2, compute_regression_metrics, compute_rmse, compute_spearman

EXAMPLE_COUNT = 90
RNG = np.random.default_rng(0)
Y_TRUE = RNG.normal(size=EXAMPLE_COUNT).round(1)
Y_PRED = (Y_TRUE + RNG.normal(size=EXAMPLE_COUNT)).round(1)
CONSTANT = np.full(EXAMPLE_COUNT, 0.1)
BOOTSTRAP_COUNTS = RNG.multinomial(EXAMPLE_COUNT, np.full(EXAMPLE_COUNT, 1 / EXAMPLE_COUNT), size=3)

REFERENCE_CASES = {
    "r2": (compute_r2, r2_score, (Y_TRUE + 1e6, Y_PRED + 1e6)),
    "rmse": (compute_rmse, root_mean_squared_error, (Y_TRUE, Y_PRED)),
    "spearman": (compute_spearman, lambda *arrays: spearmanr(*arrays).statistic, (Y_TRUE, Y_PRED)),
}


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_metric_matches_reference(name):
    metric, reference, arrays = REFERENCE_CASES[name]
    assert metric(*arrays) == pytest.approx(reference(*arrays))


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_metric_treats_weight_rows_as_resamples(name):
    metric, reference, arrays = REFERENCE_CASES[name]
    expected = [reference(*np.repeat(arrays, counts, axis=1)) for counts in BOOTSTRAP_COUNTS]
    assert metric(*arrays, BOOTSTRAP_COUNTS) == pytest.approx(expected)


def test_r2_is_nan_for_constant_target():
    assert np.isnan(compute_r2(CONSTANT, Y_PRED))


def test_spearman_is_nan_for_constant_predictions():
    assert np.isnan(compute_spearman(Y_TRUE, CONSTANT))


@pytest.mark.parametrize("target_scale", [0, 1])
@pytest.mark.parametrize("noise_scale", [0, 1])
def test_r2_force_finite_matches_sklearn(rng, target_scale, noise_scale):
    y_true = target_scale * rng.random(9)
    y_pred = y_true + noise_scale * rng.random(9)
    weights = rng.random(9)
    expected = r2_score(y_true, y_pred, sample_weight=weights)
    assert compute_r2(y_true, y_pred, weights, force_finite=True) == pytest.approx(expected)


def test_censored_r2_is_relative_to_best_constant(rng):
    signs = rng.integers(-1, 2, EXAMPLE_COUNT)

    def compute_error(y_pred):
        residuals = y_pred - Y_TRUE
        return np.sum(residuals[signs * residuals <= 0] ** 2)

    expected = 1 - compute_error(Y_PRED) / minimize_scalar(compute_error).fun
    assert compute_r2(Y_TRUE, Y_PRED, censoring_signs=signs) == pytest.approx(expected)


@pytest.mark.parametrize(("allow_log_scale", "main_metric"), [(True, "r2_log10"), (False, "r2")])
def test_regression_metrics_lead_with_log_scale_for_wide_range(allow_log_scale, main_metric):
    metrics = compute_regression_metrics(
        10**Y_TRUE, 10**Y_PRED, np.ones(EXAMPLE_COUNT), None, allow_log_scale=allow_log_scale
    )
    assert next(iter(metrics)) == main_metric
