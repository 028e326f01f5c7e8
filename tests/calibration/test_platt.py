import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from milcore.calibration import fit_platt_scaling


def test_platt_scaling_matches_logistic_regression_on_large_sample(rng):
    scores = rng.normal(3, 5, size=(5000, 1))
    y_true = rng.logistic(size=(5000, 1)) < 0.4 * scores - 2
    reference = LogisticRegression(C=1e6).fit(scores, y_true[:, 0])
    expected = [reference.coef_[0], reference.intercept_]
    np.testing.assert_allclose(fit_platt_scaling(scores, y_true, 1.0), expected, rtol=0.01)


@pytest.mark.parametrize("class_gap", [0.0, 1e-15, -1.0])
def test_platt_scaling_returns_base_rate_for_constant_or_reversed_scores(class_gap):
    y_true = (np.arange(200) % 4 == 0)[:, None]
    slope, intercept = fit_platt_scaling(5 + class_gap * y_true, y_true, 1.0)
    assert slope == 0
    assert expit(intercept) == pytest.approx(0.25, abs=0.005)


def test_platt_scaling_detects_separable_rare_class(rng):
    y_true = (np.arange(60) < 3)[:, None]
    scores = rng.normal(size=(60, 20)) + 8 * y_true
    slopes, intercepts = fit_platt_scaling(scores, y_true, 1.0)
    assert np.array_equal(slopes * scores + intercepts > 0, y_true.repeat(20, axis=1))
