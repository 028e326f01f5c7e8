"""Survival statistics agree with statsmodels, lifelines and their definitions."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.api import PHReg, SurvfuncRight, survdiff

from milcore import Bags, InputError, MILSurvival
from milcore.evaluation import cross_validate, validate

HORIZON = 0.5


def make_survival_cohort(patient_count, seed, bag_effect=1.0):
    """Return bags and (event, time) labels whose hazard depends on the bag mean and on age."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(patient_count, 2, 2))
    age = rng.normal(60, 10, patient_count)
    log_hazard = bag_effect * X[:, :, 0].mean(axis=1) + (age - 60) / 10
    event_time = rng.exponential(np.exp(-log_hazard))
    censoring_time = rng.exponential(2, patient_count)
    sex = rng.choice(["f", "m"], patient_count, p=[0.7, 0.3])
    bags = Bags.from_list(X, covariates=pd.DataFrame({"age": age, "sex": sex}))
    return bags, np.c_[event_time < censoring_time, np.minimum(event_time, censoring_time)]


@pytest.fixture(scope="module")
def training_cohort():
    return make_survival_cohort(120, seed=0)


@pytest.fixture(scope="module")
def evaluation(training_cohort):
    model = MILSurvival(pooling="mean", direction="highest").fit(*training_cohort)
    return validate(model, *make_survival_cohort(150, seed=1), at=HORIZON)


@pytest.fixture(scope="module")
def table(evaluation, training_cohort):
    """The predictions with the covariates, and whether the risk exceeds the training median."""
    training_bags, _ = training_cohort
    cutoff = np.median(evaluation.models[0].predict(training_bags))
    table = pd.DataFrame(evaluation.table()).join(evaluation.examples.X.covariates)
    return table.assign(
        time=table["truth"], event=table["event"] == 1, high=table["score"] > cutoff
    )


@pytest.fixture(scope="module")
def cox_features(table):
    bag_scores = table["bag_score"]
    return np.c_[bag_scores / bag_scores.std(ddof=0), table["age"], table["sex"] == "m"]


@pytest.fixture(scope="module")
def censoring_weights(table):
    """The inverse probability of being uncensored at the event time or the horizon."""
    curve = SurvfuncRight(table["time"], ~table["event"])
    rows = np.searchsorted(curve.surv_times, np.minimum(table["time"], HORIZON))
    return 1 / np.r_[1, curve.surv_prob][rows]


def get_status_at_horizon(table):
    """Return the masks of the patients with an event by the horizon, and of the survivors."""
    survived = table["time"].to_numpy() > HORIZON
    return table["event"].to_numpy() & ~survived, survived


def compute_weighted_concordance(table, pair_weights):
    risks = table["score"].to_numpy()
    return np.average(risks[:, None] > risks, weights=pair_weights)


def test_cox_hazard_ratios_match_statsmodels(evaluation, table, cox_features):
    reference = PHReg(table["time"], cox_features, table["event"]).fit()
    expected = np.exp(np.c_[reference.params, reference.conf_int()])
    terms = evaluation.survival.cox.adjusted
    assert list(terms) == ["bag score (per SD)", "age", "sex: m against f"]
    np.testing.assert_allclose([term.hazard_ratio for term in terms.values()], expected, rtol=1e-4)


def test_cox_likelihood_ratio_matches_statsmodels(evaluation, table, cox_features):
    full_fit = PHReg(table["time"], cox_features, table["event"]).fit()
    covariate_fit = PHReg(table["time"], cox_features[:, 1:], table["event"]).fit()
    expected = 2 * (full_fit.llf - covariate_fit.llf)
    assert evaluation.survival.cox.likelihood_ratio.statistic == pytest.approx(expected)


def test_bag_score_excludes_covariates(table):
    assert abs(table["bag_score"].corr(table["age"])) < 0.2
    assert table["score"].corr(table["age"]) > 0.6


def test_proportional_hazards_test_matches_lifelines(evaluation, table):
    lifelines = pytest.importorskip("lifelines")
    frame = table[["bag_score", "time", "event"]]
    fit = lifelines.CoxPHFitter().fit(frame, "time", "event")
    reference = lifelines.statistics.proportional_hazard_test(fit, frame, time_transform="rank")
    (term,) = evaluation.survival.cox.alone.values()
    assert term.proportional_hazards_p == pytest.approx(reference.p_value[0], abs=1e-4)


def test_kaplan_meier_band_matches_lifelines(evaluation, table):
    lifelines = pytest.importorskip("lifelines")
    low_risk = table[~table["high"]]
    reference = lifelines.KaplanMeierFitter().fit(low_risk["time"], low_risk["event"])
    curve = evaluation.survival.curves["low risk"]
    band = np.c_[curve["low"], curve["high"]]
    np.testing.assert_allclose(band, reference.confidence_interval_, atol=1e-9)


def test_risk_groups_split_at_training_median(evaluation, table):
    high_risk = table[table["high"]]
    reference = SurvfuncRight(high_risk["time"], high_risk["event"])
    curve = evaluation.survival.curves["high risk"]
    has_events = curve["events"] > 0
    np.testing.assert_allclose(curve["survival"][has_events], reference.surv_prob)
    np.testing.assert_allclose(curve["at_risk"][has_events], reference.n_risk)


def test_log_rank_matches_statsmodels(evaluation, table):
    expected = survdiff(table["time"], table["event"], table["high"])
    assert evaluation.survival.log_rank == pytest.approx(expected)


def test_median_follow_up_matches_statsmodels(evaluation, table):
    expected = SurvfuncRight(table["time"], ~table["event"]).quantile(0.5)
    assert evaluation.survival.median_follow_up == pytest.approx(expected)


def test_uno_concordance_matches_definition(evaluation, table, censoring_weights):
    had_event, _ = get_status_at_horizon(table)
    time = table["time"].to_numpy()
    pair_weights = (had_event * censoring_weights**2)[:, None] * (time[:, None] < time)
    expected = compute_weighted_concordance(table, pair_weights)
    assert evaluation.survival.uno.value == pytest.approx(expected)


def test_horizon_auc_matches_definition(evaluation, table, censoring_weights):
    had_event, survived = get_status_at_horizon(table)
    expected = compute_weighted_concordance(
        table, np.outer(had_event * censoring_weights, survived)
    )
    assert evaluation.survival.at[HORIZON].auc.value == pytest.approx(expected)


def test_horizon_brier_score_matches_definition(evaluation, table, censoring_weights):
    had_event, survived = get_status_at_horizon(table)
    squared_errors = (survived - table[f"survival_{HORIZON}"]) ** 2
    expected = np.mean((had_event | survived) * censoring_weights * squared_errors)
    assert evaluation.survival.at[HORIZON].brier.value == pytest.approx(expected)


def test_predicted_survival_is_within_observed_interval(evaluation):
    metrics = evaluation.survival.at[HORIZON]
    assert metrics.observed.low < metrics.predicted < metrics.observed.high


def test_survival_calibration_bins_cover_all_patients(evaluation):
    assert evaluation.survival.at[HORIZON].calibration["examples"].sum() == 150


@pytest.fixture(scope="module")
def age_only_evaluation():
    """The bags carry no signal, and each of 80 patients has two identical examples."""
    bags, y = make_survival_cohort(80, seed=2, bag_effect=0)
    patients = np.arange(160) // 2
    model = MILSurvival(pooling="mean", direction="highest")
    return cross_validate(model, bags[patients], y[patients], patients=patients, folds=2)


def test_verdict_ties_with_covariate_baseline(age_only_evaluation):
    assert "age and sex alone" in age_only_evaluation.verdict.partition("no better than")[2]


def test_cox_hazard_ratio_of_uninformative_bags_includes_one(age_only_evaluation):
    hazard_ratio = age_only_evaluation.survival.cox.adjusted["bag score (per SD)"].hazard_ratio
    assert hazard_ratio.low < 1 < hazard_ratio.high


def test_kaplan_meier_counts_each_patient_once(age_only_evaluation):
    curves = age_only_evaluation.survival.curves.values()
    assert sum(curve["at_risk"][0] for curve in curves) == 80


def test_cross_validate_rejects_time_beyond_follow_up():
    with pytest.raises(InputError, match="outside the follow-up"):
        cross_validate(MILSurvival(), *make_survival_cohort(20, seed=0), at=365)


@pytest.fixture(scope="module")
def model(training_cohort):
    return MILSurvival(pooling="mean", direction="highest").fit(*training_cohort)


def test_brier_at_administrative_censoring_equals_uncensored_brier(model):
    bags, y = make_survival_cohort(80, seed=2)
    event_time = y[:, 1]
    censored_y = np.c_[event_time <= HORIZON, np.minimum(event_time, HORIZON)]
    evaluation = validate(model, bags, censored_y, at=HORIZON)
    probabilities = evaluation.table()[f"survival_{HORIZON}"]
    expected = np.mean(((event_time > HORIZON) - probabilities) ** 2)
    assert evaluation.survival.at[HORIZON].brier.value == pytest.approx(expected)


def test_cross_validate_rejects_time_past_follow_up_of_test_set(training_cohort):
    bags, y = training_cohort
    partitions = np.where(y[:, 1] < 0.2, "test", "train")
    with pytest.raises(InputError, match="end of the follow-up"):
        cross_validate(MILSurvival(pooling="mean"), bags, y, cv=partitions, at=HORIZON)
