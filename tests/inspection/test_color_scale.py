import numpy as np
from scipy.special import expit

from milcore.inspection import ColorScale


def test_intensity_of_log_odds_is_linear_in_probability():
    log_odds = np.array([-4, -1, 0, 2, 4])
    expected = (expit(log_odds) - 0.5) / (expit(4) - 0.5)
    np.testing.assert_allclose(ColorScale().to_intensity(log_odds), expected)
