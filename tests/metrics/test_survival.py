"""Survival metrics agree with lifelines and with a loop over pairs."""

from itertools import permutations

import numpy as np
import pytest

from milcore.metrics import compute_concordance, compute_kaplan_meier

EXAMPLE_COUNT = 90
RNG = np.random.default_rng(0)
TRUE_RISK = RNG.normal(size=EXAMPLE_COUNT).round(1)
RISK = (TRUE_RISK + RNG.normal(size=EXAMPLE_COUNT)).round(1)
EVENT = RNG.random(EXAMPLE_COUNT) < 0.6
TIME = np.ceil(5 * np.exp(-TRUE_RISK))
BOOTSTRAP_COUNTS = RNG.multinomial(EXAMPLE_COUNT, np.full(EXAMPLE_COUNT, 1 / EXAMPLE_COUNT), size=3)


def compute_lifelines_concordance(event, time, risk):
    return pytest.importorskip("lifelines.utils").concordance_index(time, -risk, event)


def compute_concordance_by_loop(event, time, risk, weights):
    concordant_weight = 0
    total_weight = 0
    for i, j in permutations(range(len(time)), 2):
        if event[i] and (time[i] < time[j] or (time[i] == time[j] and not event[j])):
            credit = 0.5 if risk[i] == risk[j] else risk[i] > risk[j]
            concordant_weight += weights[i] * weights[j] * credit
            total_weight += weights[i] * weights[j]
    return concordant_weight / total_weight


def test_concordance_matches_lifelines():
    expected = compute_lifelines_concordance(EVENT, TIME, RISK)
    assert compute_concordance(EVENT, TIME, RISK) == pytest.approx(expected)


def test_concordance_treats_weight_rows_as_resamples():
    expected = [
        compute_lifelines_concordance(*np.repeat([EVENT, TIME, RISK], counts, axis=1))
        for counts in BOOTSTRAP_COUNTS
    ]
    assert compute_concordance(EVENT, TIME, RISK, BOOTSTRAP_COUNTS) == pytest.approx(expected)


def test_concordance_matches_loop_without_weights():
    expected = compute_concordance_by_loop(EVENT, TIME, RISK, np.ones(EXAMPLE_COUNT))
    assert compute_concordance(EVENT, TIME, RISK) == pytest.approx(expected)


def test_concordance_matches_loop_with_ties_and_weights(rng):
    event, time, risk, weights = rng.integers([[2], [6], [4], [3]], size=(4, 40))
    expected = compute_concordance_by_loop(event, time, risk, weights)
    assert compute_concordance(event, time, risk, weights) == pytest.approx(expected)


def test_concordance_is_nan_without_events():
    assert np.isnan(compute_concordance(np.zeros(EXAMPLE_COUNT), TIME, RISK))


def test_concordance_compares_pairs_within_folds(rng):
    fold = np.arange(60) // 25
    event = rng.random(60) < 0.5
    time = rng.random(60)
    risk = rng.normal(size=60) + event + 10 * fold
    is_comparable = (fold[:, None] == fold) & event[:, None] & (time[:, None] < time)
    expected = (risk[:, None] > risk)[is_comparable].mean()
    assert compute_concordance(event, time, risk, fold=fold) == pytest.approx(expected)


def test_kaplan_meier_matches_lifelines():
    reference = pytest.importorskip("lifelines").KaplanMeierFitter().fit(TIME, EVENT)
    curve = compute_kaplan_meier(EVENT, TIME)
    np.testing.assert_allclose(curve["survival"], reference.predict(curve["time"]), atol=1e-12)
