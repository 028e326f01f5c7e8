"""`MILRegressor`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

from milcore import MILRegressor, MILRegressorCV
from milcore.datasets import make_witness_bags

BAGS, _ = make_witness_bags(60, 6, 4, 1, 5.0, random_state=0)
LOG_CONCENTRATIONS = 5 - 2 * np.maximum.reduceat(BAGS.X[:, 1], BAGS.offsets[:-1])


@pytest.fixture(scope="module", params=["squared", "absolute"])
def model(request, make_molecules):
    return MILRegressor(loss=request.param, epsilon=0.1).fit(*make_molecules())


def test_fit_is_equivariant_to_offset_and_unit(model, make_molecules):
    bags, potency = make_molecules()
    molar_model = MILRegressor(loss=model.loss, epsilon=1e-10).fit(bags, 5e-6 + 1e-9 * potency)
    assert_allclose((molar_model.predict(bags) - 5e-6) * 1e9, model.predict(bags), atol=0.02)


def test_score_is_r2(model, make_molecules):
    bags, potency = make_molecules()
    assert model.score(bags, potency) == pytest.approx(r2_score(potency, model.predict(bags)))


def test_instance_scores_match_coef(model, make_molecules):
    bags, _ = make_molecules()
    assert_allclose(model.instance_scores(bags)[0], bags[0] @ model.coef_[0] + model.intercept_)


def test_tuned_regressor_fits_concentrations_on_log_scale():
    model = MILRegressorCV(cv=2).fit(BAGS, 10**LOG_CONCENTRATIONS)
    reference = MILRegressorCV(cv=2).fit(BAGS, LOG_CONCENTRATIONS)
    assert model.log_scale_
    assert not reference.log_scale_
    assert_allclose(np.log10(model.predict(BAGS)), reference.predict(BAGS), atol=0.02)


def test_untuned_regressor_never_uses_log_scale():
    assert not MILRegressor().fit(BAGS, 10**LOG_CONCENTRATIONS).log_scale_
