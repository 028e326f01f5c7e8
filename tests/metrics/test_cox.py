import numpy as np
import pytest
from statsmodels.duration.api import PHReg

from milcore.metrics.cox import fit_cox


def test_fit_cox_matches_statsmodels_with_ties_and_strata(rng):
    X = rng.normal(size=(90, 3))
    strata = np.arange(90) % 2
    event = rng.random(90) < 0.7
    time = np.ceil(5 * rng.exponential(np.exp(-X[:, 0])))
    reference = PHReg(time, X, event, strata=strata, ties="efron").fit()

    # The last column is constant within each stratum, so it has no coefficient.
    fit = fit_cox(np.c_[X, strata], event, time, strata)

    np.testing.assert_allclose(fit.coefficients, [*reference.params, np.nan], rtol=1e-5)
    np.testing.assert_allclose(fit.standard_errors[:3], reference.bse, rtol=1e-5)
    assert fit.log_likelihood == pytest.approx(reference.llf)
