import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit

from milcore.metrics.curves import compute_calibration_line


def test_calibration_slope_of_nearly_constant_probabilities(rng):
    log_odds = rng.normal(size=60)
    y_true = rng.random(60) < expit(log_odds)
    probabilities = expit(log_odds / 50 - 5)
    expected = sm.Logit(y_true, sm.add_constant(logit(probabilities))).fit(disp=0).params[1]
    line = compute_calibration_line(y_true, probabilities, np.ones(60))
    assert line["calibration_slope"] == pytest.approx(expected)
