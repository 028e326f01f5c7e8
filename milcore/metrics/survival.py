"""Concordance and the Kaplan-Meier estimator, for right-censored event times.

`event`, `time` and `risk` have shape (n,), and `weights` has shape (n,) or (resamples, n).
"""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray
from milcore.metrics.averaging import MetricValue, compute_ratio_within_folds, divide_or_nan


class KaplanMeierCurve(TypedDict):
    """A survival curve and its risk table, at time 0 and at each distinct observed time."""

    time: FloatArray
    survival: FloatArray
    at_risk: IntArray
    events: IntArray
    censored: IntArray


def compute_concordance(
    event: ArrayLike,
    time: ArrayLike,
    risk: ArrayLike,
    weights: ArrayLike | None = None,
    fold: IntArray | None = None,
) -> MetricValue:
    """Return Harrell's C: the fraction of pairs in which the earlier event has the higher risk.

    Only pairs within a `fold` are compared. Equal risks count as one half. A subject censored at
    the time of an event is taken to have outlived it, and two events at the same time are not
    compared. With no comparable pair, the result is NaN.
    """
    return compute_ratio_within_folds(count_concordant_pairs, fold, weights, event, time, risk)


def count_concordant_pairs(
    event: ArrayLike,
    time: ArrayLike,
    risk: ArrayLike,
    weights: FloatArray,
    event_weights: FloatArray | float = 1.0,
) -> tuple[MetricValue, MetricValue]:
    """Return the total weight of the concordant pairs, and of all comparable pairs.

    A pair's weight is the product of its subjects' `weights`, multiplied by the entry of
    `event_weights` for the subject with the earlier event.
    """
    event = np.asarray(event, dtype=bool)
    risk_ranks = np.unique(np.asarray(risk), return_inverse=True)[1]
    # At equal times, a censored subject ranks after an event.
    time_ranks = 2 * np.unique(np.asarray(time), return_inverse=True)[1] + ~event
    concordant = _sum_later_weights(risk_ranks, time_ranks, weights) / 2
    # A pair of unequal risk ranks is counted at the highest bit in which they differ.
    for bit in range(int(risk_ranks.max()).bit_length()):
        is_set = (risk_ranks >> bit) & 1
        prefixes = risk_ranks >> (bit + 1)
        concordant += is_set * _sum_later_weights(prefixes, time_ranks, weights * (1 - is_set))
    comparable = _sum_later_weights(np.zeros_like(risk_ranks), time_ranks, weights)
    event_factors = event * event_weights
    return (weights * concordant) @ event_factors, (weights * comparable) @ event_factors


def compute_kaplan_meier(event: ArrayLike, time: ArrayLike) -> KaplanMeierCurve:
    """Return the Kaplan-Meier estimate of the survival function."""
    event = np.asarray(event, dtype=bool)
    distinct_times, time_indices = np.unique(np.append(0.0, time), return_inverse=True)
    time_indices = time_indices[1:]
    event_counts = np.bincount(time_indices[event], minlength=len(distinct_times))
    censored_counts = np.bincount(time_indices[~event], minlength=len(distinct_times))
    at_risk_counts = (event_counts + censored_counts)[::-1].cumsum()[::-1]
    return {
        "time": distinct_times,
        "survival": np.cumprod(1 - divide_or_nan(event_counts, at_risk_counts)),
        "at_risk": at_risk_counts,
        "events": event_counts,
        "censored": censored_counts,
    }


def _sum_later_weights(keys: IntArray, time_ranks: IntArray, weights: FloatArray) -> FloatArray:
    """Return, for each subject, the weight of those with the same key and a higher time rank."""
    rank_count = time_ranks.max() + 1
    sort_keys = keys * rank_count + time_ranks
    order = np.argsort(sort_keys)
    sorted_keys = sort_keys[order]
    cumulative_weights: FloatArray = weights[..., order].cumsum(axis=-1)
    last_tied = np.searchsorted(sorted_keys, sort_keys, side="right") - 1
    last_with_key = np.searchsorted(sorted_keys, (keys + 1) * rank_count - 1, side="right") - 1
    return cumulative_weights[..., last_with_key] - cumulative_weights[..., last_tied]


def compute_martingale_residuals(event: ArrayLike, time: ArrayLike) -> FloatArray:
    """Return each event indicator minus the Nelson-Aalen cumulative hazard at its time."""
    curve = compute_kaplan_meier(event, time)
    cumulative_hazard = (curve["events"] / curve["at_risk"]).cumsum()
    time_indices = np.searchsorted(curve["time"], np.asarray(time))
    return np.asarray(np.asarray(event) - cumulative_hazard[time_indices])
