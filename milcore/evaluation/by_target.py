"""With several targets, the tests of each one against chance and against the baselines."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from milcore.evaluation.baselines import Baseline, select_target_metrics
from milcore.evaluation.intervals import PooledMetrics
from milcore.linalg import FloatArray
from milcore.metrics import Interval, compute_variance_inflation, get_chance_level


class TargetBaseline(NamedTuple):
    """A baseline's main metric for one target, the model's gain, and its adjusted p-value."""

    title: str
    value: Interval
    gain: Interval
    p: float


class TargetResult(NamedTuple):
    """The main metric of one target. The p-values are two-sided and Holm-adjusted over the targets.

    Attributes:
        p: The p-value of the difference between `value` and the chance level.
        baselines: The baselines to beat, by name.
    """

    value: Interval
    p: float
    baselines: dict[str, TargetBaseline]


def compute_target_results(
    pooled: PooledMetrics, baselines: Mapping[str, Baseline], is_cross_validated: bool
) -> dict[str, TargetResult]:
    """Return the result of each target by name, or nothing for a single target."""
    chance_level = get_chance_level(pooled.main)
    if pooled.main is None or chance_level is None:
        return {}
    values = select_target_metrics(pooled.metrics, pooled.main)
    jackknife = pooled.estimator.jackknife

    def compute_chance_p_value(interval: Interval) -> float:
        # The pooled inflation follows the mean of the targets, and is too small for a weak one.
        statistic = jackknife.compute_t_statistic(interval, chance_level)
        statistic *= np.sqrt(pooled.estimator.variance_inflation)
        if is_cross_validated:
            statistic /= np.sqrt(compute_variance_inflation(statistic))
        return jackknife.compute_p_value(statistic)

    p_values = adjust_p_values(np.array(list(map(compute_chance_p_value, values.values()))))
    results = {
        target: TargetResult(value, float(p), {})
        for (target, value), p in zip(values.items(), p_values, strict=True)
    }
    for name, baseline in baselines.items():
        statistics = [
            jackknife.compute_t_statistic(gain, 0.0) for _, gain in baseline.by_target.values()
        ]
        p_values = adjust_p_values(np.array(list(map(jackknife.compute_p_value, statistics))))
        for (target, (value, gain)), p in zip(baseline.by_target.items(), p_values, strict=True):
            results[target].baselines[name] = TargetBaseline(baseline.title, value, gain, float(p))
    return results


def adjust_p_values(p_values: FloatArray) -> FloatArray:
    """Apply Holm's step-down adjustment. NaN stays NaN, and does not count as a test."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:test_count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(test_count, 0, -1))
    return np.asarray(np.minimum(adjusted, 1))
