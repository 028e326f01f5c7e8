"""Kaplan-Meier statistics, and survival metrics that are weighted for censoring.

Unless stated otherwise, arrays have shape (n_subjects,), and `event` is False where `time` is
censored.
"""

import numpy as np
from scipy.stats import CensoredData, logrank

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.metrics import (
    compute_kaplan_meier,
    compute_ratio_within_folds,
    count_concordant_pairs,
)
from milcore.metrics.confidence_intervals import NORMAL_QUANTILE, Interval, MetricFunction
from milcore.metrics.curves import assign_quantile_bins
from milcore.utils import ColumnTable

# For the number of calibration bins, an event is as informative as this many examples.
_EXAMPLES_PER_EVENT = 3


def compute_kaplan_meier_band(event: BoolArray, time: FloatArray) -> ColumnTable:
    """Return the Kaplan-Meier table with Greenwood's log-log 95% band, `low` to `high`."""
    curve = compute_kaplan_meier(event, time)
    survival = curve["survival"]
    events = curve["events"]
    at_risk = curve["at_risk"]
    has_band = (survival > 0) & (survival < 1)
    with np.errstate(all="ignore"):
        variance = np.cumsum(events / (at_risk * (at_risk - events)))
        exponent = np.exp(NORMAL_QUANTILE * np.sqrt(variance) / -np.log(survival))
        low = np.where(has_band, survival**exponent, survival)
        high = np.where(has_band, survival ** (1 / exponent), survival)
    return {
        "time": curve["time"],
        "survival": survival,
        "low": low,
        "high": high,
        "at_risk": at_risk,
        "events": events,
        "censored": curve["censored"],
    }


def estimate_survival(event: BoolArray, time: FloatArray, horizon: float) -> Interval:
    """Return the Kaplan-Meier estimate at `horizon`, or NaN if the follow-up ends earlier."""
    curve = compute_kaplan_meier_band(event, time)
    if horizon > time.max() and curve["survival"][-1] > 0:
        return Interval(np.nan, np.nan, np.nan)
    row = np.searchsorted(curve["time"], horizon, side="right") - 1
    return Interval(*(float(curve[name][row]) for name in ("survival", "low", "high")))


def compute_median_follow_up(event: BoolArray, time: FloatArray) -> float:
    """Return the median of the reverse Kaplan-Meier curve, or NaN if it stays above 0.5."""
    curve = compute_kaplan_meier(~event, time)
    times_past_median = curve["time"][curve["survival"] <= 0.5 + 1e-12]
    return float(times_past_median[0]) if len(times_past_median) else np.nan


def compute_log_rank_statistic(event: BoolArray, time: FloatArray, in_group: BoolArray) -> float:
    """Return the chi-squared statistic that compares `in_group` with the rest; NaN if no events."""
    samples = [
        CensoredData.right_censored(time[mask], ~event[mask]) for mask in (~in_group, in_group)
    ]
    with np.errstate(all="ignore"):
        return float(logrank(*samples).statistic) ** 2


def compute_survival_calibration(
    event: BoolArray, time: FloatArray, probabilities: FloatArray, horizon: float
) -> ColumnTable:
    """Compare predicted survival `probabilities` at `horizon` with Kaplan-Meier estimates.

    Returns:
        The columns `predicted`, `observed`, `low`, `high` and `examples`, one row per bin.
    """
    event_count = int(np.sum(event & (time <= horizon)))
    bins = assign_quantile_bins(probabilities, _EXAMPLES_PER_EVENT * event_count)
    masks = [bins == index for index in np.unique(bins)]
    estimates = [estimate_survival(event[mask], time[mask], horizon) for mask in masks]
    observed, low, high = np.array(estimates).T
    return {
        "predicted": np.array([probabilities[mask].mean() for mask in masks]),
        "observed": observed,
        "low": low,
        "high": high,
        "examples": np.array([mask.sum() for mask in masks]),
    }


def compute_censoring_weights(
    event: BoolArray, time: FloatArray, query_times: FloatArray, *, before: bool = False
) -> FloatArray:
    """Return the inverse probability of being uncensored after each of `query_times`.

    With `before`, censoring at a query time itself does not count. The weight is 0 where the
    probability is 0.
    """
    curve = compute_kaplan_meier(event, time)
    # At tied times, events precede censoring.
    at_risk_of_censoring = np.maximum(curve["at_risk"] - curve["events"], 1)
    uncensored_curve = np.cumprod(1 - curve["censored"] / at_risk_of_censoring)
    step_counts = np.searchsorted(curve["time"], query_times, side="left" if before else "right")
    probabilities = np.r_[1.0, uncensored_curve][step_counts]
    return np.asarray(1 / np.where(probabilities > 0, probabilities, np.inf))


def make_uno_concordance_metric(
    event: BoolArray, time: FloatArray, risks: FloatArray, folds: IntArray | None, horizon: float
) -> MetricFunction:
    """Return a function from sample weights to Uno's `concordance`, for events before `horizon`."""
    is_early_event = event & (time < horizon)
    event_weights = is_early_event * compute_censoring_weights(event, time, time) ** 2

    def count_pairs(
        event: BoolArray,
        time: FloatArray,
        risks: FloatArray,
        event_weights: FloatArray,
        weights: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        return count_concordant_pairs(event, time, risks, weights, event_weights)

    def compute_metric(weights: FloatArray) -> dict[str, FloatArray]:
        columns = (event, time, risks, event_weights)
        return {"concordance": compute_ratio_within_folds(count_pairs, folds, weights, *columns)}

    return compute_metric
