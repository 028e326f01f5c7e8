import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from milcore import MILClassifier, MILRegressor
from milcore.evaluation import cross_validate, summary
from milcore.evaluation.by_target import adjust_p_values


def test_adjust_p_values_matches_statsmodels_and_skips_nan(rng):
    p_values = rng.random(8) ** 3
    expected = np.r_[np.nan, multipletests(p_values, method="holm")[1]]
    np.testing.assert_allclose(adjust_p_values(np.r_[np.nan, p_values]), expected)


@pytest.mark.parametrize("is_binary", [True, False], ids=["labels", "numbers"])
def test_cross_validate_judges_each_target(is_binary, rng):
    X = rng.normal(size=(120, 3, 2))
    values = np.c_[X[:, :, 0].mean(axis=1) + 0.2 * rng.normal(size=120), rng.normal(size=120)]
    model = MILClassifier(pooling="mean") if is_binary else MILRegressor(pooling="mean")
    y = values > 0 if is_binary else values
    evaluation = cross_validate(model, X, y, folds=2, label_names=["signal", "noise"])

    targets = summary(evaluation)["by_target"]

    assert targets["signal"]["verdict"].startswith("better than chance, but")
    assert targets["noise"]["verdict"] == "no better than chance"
    assert "for noise it is no better than chance" in evaluation.verdict
    baselines = [result.baselines["bag_means"] for result in evaluation.by_target.values()]
    assert baselines[0].value.value > 0.8 > baselines[1].value.value
    mean_gain = np.mean([baseline.gain.value for baseline in baselines])
    assert mean_gain == pytest.approx(evaluation.baselines["bag_means"].gain.value)
