"""Confidence intervals for the held-out predictions of one evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from milcore.core import LabeledPredictions
from milcore.linalg import AnyArray, IntArray
from milcore.metrics import (
    NORMAL_QUANTILE,
    EffectiveTrials,
    Interval,
    Jackknife,
    MetricFunction,
    compute_variance_inflation,
    get_chance_level,
)
from milcore.utils import natural_sort_key

Trials = Mapping[str, EffectiveTrials]


class SubsetMetrics(NamedTuple):
    """The metrics of one fold, site or subgroup."""

    example_count: int
    metrics: dict[str, Interval]


@dataclass(frozen=True, eq=False)
class IntervalEstimator:
    """Computes intervals for any metric of one set of predictions.

    Attributes:
        trials: The effective numbers of trials of the proportions among the standard metrics.
        variance_inflation: The factor by which overlapping training sets increase variances.
    """

    jackknife: Jackknife
    trials: Trials
    variance_inflation: float = 1.0

    def compute_intervals(
        self, metric: MetricFunction, trials: Trials | None = None
    ) -> dict[str, Interval]:
        """Return each value of `metric` with its interval. `trials` overrides the default."""
        return self.jackknife.compute_intervals(
            metric, trials or self.trials, self.variance_inflation
        )


class PooledMetrics(NamedTuple):
    """The metrics of all predictions, the name of the main one, and their interval estimator."""

    metrics: dict[str, Interval]
    main: str | None
    estimator: IntervalEstimator


def get_trials(labeled_predictions: LabeledPredictions) -> Trials:
    """Return the effective numbers of trials for the metrics of `labeled_predictions`."""
    return labeled_predictions.kind.metrics.get_effective_trials(labeled_predictions)


def compute_pooled_metrics(
    labeled_predictions: LabeledPredictions, jackknife: Jackknife, is_cross_validated: bool
) -> PooledMetrics:
    """Compute the metrics of all predictions, with intervals."""
    variances = jackknife.compute_variances(labeled_predictions.compute_metrics)
    trials = get_trials(labeled_predictions)
    main = _select_main_metric(variances)
    inflation = 1.0
    if is_cross_validated:
        z_score = 0.0
        chance_level = get_chance_level(main)
        if main is not None and chance_level is not None:
            value, low, _ = jackknife.make_intervals(variances, trials)[main]
            standard_error = max((value - low) / NORMAL_QUANTILE, 1e-12)
            z_score = (value - chance_level) / standard_error
        inflation = compute_variance_inflation(z_score)
    metrics = jackknife.make_intervals(variances, trials, inflation)
    return PooledMetrics(metrics, main, IntervalEstimator(jackknife, trials, inflation))


def compute_subset_metrics(
    labeled_predictions: LabeledPredictions,
    values: AnyArray,
    groups: IntArray,
    jackknife: Jackknife,
    variance_inflation: float,
) -> dict[str, SubsetMetrics]:
    """Compute the metrics of each distinct value of `values`, in natural order.

    Args:
        values: The fold, site or subgroup of each prediction.
        groups: The group of each prediction, which is the resampling unit within a subset.
        jackknife: The jackknife of all predictions.
    """
    names = np.where(pd.isna(values), "missing", values.astype(str))
    subsets = {}
    for name in sorted(np.unique(names).tolist(), key=natural_sort_key):
        indices = np.flatnonzero(names == name)
        subset = labeled_predictions[indices]
        example_indices = jackknife.example_indices[indices]
        subset_jackknife = replace(
            jackknife,
            groups=groups[indices],
            example_indices=example_indices,
            weights=jackknife.weights[indices],
            patients=None,
        )
        metrics = subset_jackknife.compute_intervals(
            subset.compute_metrics, get_trials(subset), variance_inflation
        )
        subsets[name] = SubsetMetrics(len(np.unique(example_indices)), metrics)
    return subsets


def _select_main_metric(variances: Mapping[str, tuple[float, float]]) -> str | None:
    if not variances:
        return None
    first_name = next(iter(variances))
    first_value, _ = variances[first_name]
    # A ranking metric is undefined if every fold has a single class.
    if np.isnan(first_value) and "accuracy" in variances:
        return "accuracy"
    return first_name
