"""95% confidence intervals, from a jackknife that deletes entire groups."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import stdtr, stdtrit

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.metrics.averaging import MetricValue

# Maps weights of shape (n,) or (resamples, n) to metric values by name.
MetricFunction: TypeAlias = Callable[[FloatArray], Mapping[str, MetricValue]]

NORMAL_QUANTILE = 1.959963984540054  # The 97.5th percentile of the standard normal distribution.

_CHANCE_LEVELS = {
    "auc": 0.5,
    "concordance": 0.5,
    "r2": 0.0,
    "quadratic_kappa": 0.0,
    "spearman": 0.0,
}
# A metric's range determines the form of its interval: [0, 1], [-1, 1] or [0, inf).
_PROPORTION_METRICS = {
    "accuracy",
    "auc",
    "average_precision",
    "balanced_accuracy",
    "concordance",
    "instance_auc",
    "npv",
    "ppv",
    "sensitivity",
    "specificity",
}
_CORRELATION_METRICS = {"spearman", "quadratic_kappa"}
_ERROR_METRICS = {"rmse", "brier"}

# A result within this many standard errors of chance may be pure noise.
_SIGNAL_Z_SCORE = 3.0
# With more groups than blocks, several groups are deleted at a time.
_MIN_BLOCK_COUNT = 50
_MAX_BLOCK_COUNT = 300
# The number of weights in all resamples, which sets the block count between those limits.
_MAX_TOTAL_WEIGHTS = 2**23
# The number of weights in one call of a metric. The resamples of a batch share one sort.
_MAX_BATCH_WEIGHTS = 2**20
# A smaller variance is rounding error.
_MIN_VARIANCE = 1e-20
# Keeps `exp` finite for intervals that are symmetric on a log scale.
_MAX_LOG_RATIO = 50


class Interval(NamedTuple):
    """A metric's value and its 95% confidence interval. Undefined entries are NaN."""

    value: float
    low: float
    high: float


class EffectiveTrials(NamedTuple):
    """The number of Bernoulli trials that would be as uncertain as a proportion metric.

    It is `factor / sum(1 / count)`, with one count of examples for each of `masks`.
    """

    factor: float
    masks: tuple[BoolArray, ...]


def get_base_metric_name(name: str) -> str:
    """Strip the scale and the output from a name: "r2_log10" is "r2", and "auc:TP53" is "auc"."""
    return name.partition(":")[0].removesuffix("_log10")


def get_chance_level(name: str | None) -> float | None:
    """Return a metric's value for random predictions, or None if it has no fixed one."""
    if name is None:
        return None
    return _CHANCE_LEVELS.get(get_base_metric_name(name))


def compute_variance_inflation(z_score: float) -> float:
    """Return the factor by which cross-validation multiplies the variance of a metric.

    Each example is tested once and also trains the models of the other folds. Without signal, a
    pair of examples therefore counts twice, which doubles the variance. That term does not grow
    with the signal, so its relative size falls as 1 / z².

    Args:
        z_score: The metric's distance from chance, in standard errors.
    """
    if z_score > _SIGNAL_Z_SCORE:
        return 1 + (_SIGNAL_Z_SCORE / z_score) ** 2
    return 2.0


def compute_wilson_interval(
    proportion: FloatArray | float,
    trial_count: FloatArray | IntArray | float,
    quantile: float = NORMAL_QUANTILE,
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds of Wilson's score interval, elementwise."""
    shrinkage = quantile**2 / trial_count
    center = proportion + shrinkage / 2
    half_width = np.sqrt(
        np.maximum(shrinkage * proportion * (1 - proportion), 0) + shrinkage**2 / 4
    )
    low = (center - half_width) / (1 + shrinkage)
    high = (center + half_width) / (1 + shrinkage)
    return np.clip(low, 0, proportion), np.clip(high, proportion, 1)


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Computes confidence intervals for metrics of n weighted predictions.

    Attributes:
        groups: The group of each prediction, shape (n,). Groups are mutually independent.
        example_indices: The example of each prediction, shape (n,). Repeated cross-validation
            predicts an example several times.
        weights: The weight of each prediction, shape (n,).
        column_count: The number of score columns that a metric processes, which sets its cost.
        patients: If the groups are sites, the patient of each prediction, shape (n,).
    """

    groups: IntArray
    example_indices: IntArray
    weights: FloatArray
    column_count: int = 1
    patients: IntArray | None = None

    def compute_intervals(
        self,
        metric_function: MetricFunction,
        trials: Mapping[str, EffectiveTrials] | None = None,
        factor: float = 1.0,
    ) -> dict[str, Interval]:
        """Return each metric's interval by name. See `make_intervals` for the arguments."""
        return self.make_intervals(self.compute_variances(metric_function), trials, factor)

    def compute_variances(self, metric_function: MetricFunction) -> dict[str, tuple[float, float]]:
        """Return each metric's value and variance by name. An undefined variance is NaN."""
        values = {name: float(value) for name, value in metric_function(self.weights).items()}
        estimates = {name: (value, np.nan) for name, value in values.items()}
        block_count = int(self._blocks.max()) + 1
        if block_count < 2:
            return estimates
        batch_count = min(block_count, 1 + block_count * len(self.groups) // _MAX_BATCH_WEIGHTS)
        batches = [
            metric_function((self._blocks != deleted_blocks[:, None]) * self.weights)
            for deleted_blocks in np.array_split(np.arange(block_count), batch_count)
        ]
        for name, value in values.items():
            replicates = np.concatenate([batch[name] for batch in batches])
            # Deleting a group may leave a single class, for which the metric is undefined.
            replicates = replicates[np.isfinite(replicates)]
            if len(replicates) > 1:
                estimates[name] = (value, float((len(replicates) - 1) * replicates.var()))
        return estimates

    def make_intervals(
        self,
        variances: Mapping[str, tuple[float, float]],
        trials: Mapping[str, EffectiveTrials] | None = None,
        factor: float = 1.0,
    ) -> dict[str, Interval]:
        """Convert values and variances to intervals, each within the range of its metric.

        Args:
            variances: From `compute_variances`.
            trials: Bounds the interval width of a proportion metric from below. By default,
                each example is one trial.
            factor: Multiplies the variances; see `compute_variance_inflation`.
        """
        default_trials = EffectiveTrials(1.0, (np.ones(len(self.groups), dtype=bool),))
        trials = trials or {}
        return {
            name: self._make_interval(
                name, value, variance, trials.get(name, default_trials), factor
            )
            for name, (value, variance) in variances.items()
        }

    def compute_difference_intervals(
        self, first: MetricFunction, second: MetricFunction, cross_validated: bool
    ) -> dict[str, Interval]:
        """Return paired intervals for `first` minus `second`, for the metrics that both have."""

        def compute_differences(weights: FloatArray) -> dict[str, MetricValue]:
            first_metrics = first(weights)
            second_metrics = second(weights)
            return {
                name: value - second_metrics[name]
                for name, value in first_metrics.items()
                if name in second_metrics
            }

        first_values = first(self.weights)
        intervals = {}
        for name, (difference, variance) in self.compute_variances(compute_differences).items():
            factor = 1.0
            if cross_validated:
                factor = compute_variance_inflation(abs(difference) / np.sqrt(variance + 1e-300))
            half_width = float(self._t_quantile * np.sqrt(variance * factor))
            is_proportion = get_base_metric_name(name) in _PROPORTION_METRICS
            if is_proportion and variance < _MIN_VARIANCE and first_values[name] > 1 - 1e-12:
                # A perfect result has no variance in this sample, but might in a larger one.
                subject_count = len(np.unique(self._subjects))
                half_width = float(compute_wilson_interval(0.0, subject_count)[1])
            intervals[name] = Interval(difference, difference - half_width, difference + half_width)
        return intervals

    def compute_t_statistic(self, interval: Interval, null_value: float) -> float:
        """Return the distance of a result from `null_value`, in the interval's standard errors."""
        bound = interval.low if interval.value > null_value else interval.high
        standard_error = np.maximum(abs(interval.value - bound) / self._t_quantile, 1e-12)
        return float((interval.value - null_value) / standard_error)

    def compute_p_value(self, t_statistic: float) -> float:
        """Return the two-sided p-value, which is 0.05 where an interval ends at the null value."""
        return float(2 * stdtr(self._degrees_of_freedom, -abs(t_statistic)))

    def _make_interval(
        self, name: str, value: float, variance: float, trials: EffectiveTrials, factor: float
    ) -> Interval:
        if np.isnan(value) or self._blocks.max() < 1:
            return Interval(value, np.nan, np.nan)
        base_name = get_base_metric_name(name)
        half_width = self._t_quantile * np.sqrt(variance * factor)
        if base_name in _PROPORTION_METRICS:
            low, high = self._compute_proportion_bounds(value, variance, trials, factor)
        elif base_name in _CORRELATION_METRICS:
            proportion = (value + 1) / 2
            low, high = self._compute_proportion_bounds(proportion, variance / 4, trials, factor)
            low = 2 * low - 1
            high = 2 * high - 1
        elif base_name in _ERROR_METRICS and value > 0:
            log_ratio = np.minimum(half_width / value, _MAX_LOG_RATIO)
            low = value * np.exp(-log_ratio)
            high = value * np.exp(log_ratio)
        elif base_name == "r2" and value < 1:
            # 1 - R² is an error, so its interval is symmetric on a log scale.
            ratio = np.exp(np.minimum(half_width / (1 - value), _MAX_LOG_RATIO))
            low = 1 - (1 - value) * ratio
            high = 1 - (1 - value) / ratio
        else:
            low = value - half_width
            high = value + half_width
        return Interval(value, float(low), float(high))

    def _compute_proportion_bounds(
        self, value: float, variance: float, trials: EffectiveTrials, factor: float
    ) -> tuple[float, float]:
        """Return Wilson's interval at the jackknife variance, no narrower than `trials` allows."""
        value = float(np.clip(value, 0, 1))
        has_variance = variance > _MIN_VARIANCE and 0 < value < 1
        # With no variance, a subject's examples may be near duplicates, so subjects are counted.
        units = self.example_indices if has_variance else self._subjects
        counts = [max(1, len(np.unique(units[mask & (self.weights > 0)]))) for mask in trials.masks]
        trial_count = trials.factor / sum(1 / count for count in counts) / factor
        low, high = map(float, compute_wilson_interval(value, trial_count))
        if not has_variance:
            return low, high
        implied_trial_count = value * (1 - value) / (variance * factor)
        bounds = compute_wilson_interval(value, implied_trial_count, self._t_quantile)
        return min(low, float(bounds[0])), max(high, float(bounds[1]))

    @property
    def _subjects(self) -> IntArray:
        """The patient of each prediction if the groups are sites, and otherwise its group."""
        return self.groups if self.patients is None else self.patients

    @cached_property
    def _blocks(self) -> IntArray:
        """The block with which each prediction is deleted; -1 if its weight is 0."""
        has_weight = self.weights > 0
        distinct_groups, group_indices = np.unique(self.groups[has_weight], return_inverse=True)
        affordable_count = _MAX_TOTAL_WEIGHTS // (len(has_weight) * self.column_count)
        block_count = int(np.clip(affordable_count, _MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT))
        group_blocks = np.random.default_rng(0).permutation(len(distinct_groups)) % block_count
        blocks = np.full(len(has_weight), -1)
        blocks[has_weight] = group_blocks[group_indices]
        return blocks

    @cached_property
    def _t_quantile(self) -> float:
        return float(stdtrit(self._degrees_of_freedom, 0.975))

    @cached_property
    def _degrees_of_freedom(self) -> float:
        """Student's degrees of freedom, from Kish's effective number of blocks."""
        block_weights = np.bincount(self._blocks + 1, self.weights)
        effective_count = block_weights.sum() ** 2 / max(block_weights @ block_weights, 1e-300)
        return float(max(effective_count - 1, 1))
