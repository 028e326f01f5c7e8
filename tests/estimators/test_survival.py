"""`MILSurvival`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import CensoredData, ecdf

from milcore import InputError, MILSurvival


@pytest.fixture(scope="module")
def data(make_molecules, make_targets):
    bags, potency = make_molecules()
    return bags, make_targets("survival", bags, potency)


@pytest.fixture(scope="module")
def model(data):
    return MILSurvival(n_intervals=5).fit(*data)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda y: pd.DataFrame(y)[["time", "event"]],
        np.ndarray.tolist,
        lambda y: pd.DataFrame(y).to_numpy(float),
    ],
    ids=["frame", "reordered frame", "pairs", "array"],
)
def test_fit_accepts_target_format(model, data, convert):
    bags, y = data
    predictions = MILSurvival(n_intervals=5).fit(bags, convert(y)).predict(bags)
    assert_allclose(predictions, model.predict(bags))


@pytest.mark.filterwarnings("ignore::milcore.MilcoreWarning")
@pytest.mark.parametrize(("mean_follow_up", "has_ties"), [(60, False), (3, False), (30, True)])
def test_survival_function_matches_kaplan_meier_without_signal(mean_follow_up, has_ties, rng):
    event_times = rng.exponential(12, 600)
    censoring_times = rng.exponential(mean_follow_up, 600)
    if has_ties:  # Some of the ties are at time 0.
        event_times = np.floor(event_times / 6)
        censoring_times = np.floor(censoring_times / 6)
    event = event_times <= censoring_times
    time = np.minimum(event_times, censoring_times)
    model = MILSurvival().fit(np.zeros((600, 1, 1)), np.column_stack([event, time]))
    times = model.times_[: 1 + len(model.times_) * 3 // 4]
    expected = ecdf(CensoredData.right_censored(time, ~event)).sf.evaluate(times)
    assert_allclose(model.predict_survival_function([[[0.0]]], times)[0], expected, atol=0.03)


def test_survival_function_defaults_to_interval_ends(model, data):
    bags, _ = data
    assert model.predict_survival_function(bags).shape == (90, 5)


def test_survival_function_decreases_with_time_and_risk(model, data):
    bags, _ = data
    curves = model.predict_survival_function(bags, np.r_[0, np.geomspace(1e-5, 1e3, 30)])
    assert_allclose(curves[:, 0], 1, atol=1e-3)
    assert np.all(np.diff(curves) <= 1e-12)
    risk_order = np.argsort(model.predict(bags))
    assert np.all(np.diff(curves[risk_order], axis=0) <= 1e-12)


def test_predict_proba_is_absent(model):
    assert not hasattr(model, "predict_proba")


def test_survival_function_requires_logistic_loss(data):
    bags, y = data
    model = MILSurvival(loss="hinge").fit(bags, y)
    with pytest.raises(InputError, match="loss='logistic'"):
        model.predict_survival_function(bags)
