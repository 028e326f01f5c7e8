"""Survival targets: each example's event time, or the time at which it was censored."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from milcore.core import (
    BaselineTargets,
    LabeledPredictions,
    LabelKind,
    LabelSettings,
    Predictions,
    RawTargets,
    ReductionProtocol,
    Sample,
    Target,
    TargetFormatter,
    TargetMetrics,
)
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.metrics import (
    EffectiveTrials,
    MetricValue,
    compute_concordance,
    compute_kaplan_meier,
    compute_martingale_residuals,
)
from milcore.targets.validation import validate_numbers
from milcore.utils import InputError

# More intervals add cost, and do not improve the ranking of risks.
MAX_DEFAULT_INTERVAL_COUNT = 12


class SurvivalMetrics(TargetMetrics):
    """Harrell's concordance index."""

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        """With no comparable pair, the score is the chance level of 0.5."""
        event, time = sample.y.T
        concordance = float(compute_concordance(event, time, encoded_predictions, sample.weights))
        return 0.5 if np.isnan(concordance) else concordance

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        y_true = labeled_predictions.truth
        concordance = compute_concordance(
            y_true["event"],
            y_true["time"],
            labeled_predictions.found.scores,
            weights,
            labeled_predictions.fold,
        )
        return {"concordance": concordance}

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        """For perfect risks, the fraction with a lower risk is the fraction that lives longer."""
        event = labeled_predictions.truth["event"]
        time = labeled_predictions.truth["time"]
        risk = labeled_predictions.found.scores
        curve = compute_kaplan_meier(event, time)
        risk_quantiles = np.searchsorted(np.sort(risk), risk, side="right") / len(risk)
        excess_risk = risk_quantiles - curve["survival"][np.searchsorted(curve["time"], time)]
        # A censored subject may have lived longer, so only too high a risk is an error.
        return np.where(event, np.abs(excess_risk), excess_risk)

    def get_effective_trials(
        self, labeled_predictions: LabeledPredictions
    ) -> dict[str, EffectiveTrials]:
        # Without signal, the variance of the concordance is that of three trials per event.
        return {"concordance": EffectiveTrials(3.0, (labeled_predictions.truth["event"],))}


class MartingaleBaselineTargets(BaselineTargets):
    """Regresses on martingale residuals, which is the first step of fitting a Cox model."""

    def encode(self, y_true: AnyArray, template: Predictions) -> FloatArray:
        return compute_martingale_residuals(y_true["event"], y_true["time"])[:, None]


class SurvivalFormatter(TargetFormatter):
    """Writes the time as the column "truth", followed by the event indicator."""

    def make_target_columns(self, labeled_predictions: LabeledPredictions) -> dict[str, AnyArray]:
        return {
            "truth": labeled_predictions.truth["time"],
            "event": labeled_predictions.truth["event"].astype(int),
        }


@dataclass(frozen=True, eq=False)
class SurvivalTarget(LabelKind):
    """(event, time) pairs, with time encoded on a scale on which interval j is (j, j + 1].

    Attributes:
        interval_ends: The end time of each interval: quantiles of the observed event times.
    """

    name: ClassVar[str] = Target.SURVIVAL
    column_names: ClassVar[tuple[str, ...]] = ("event", "time")
    score_name: ClassVar[str] = "concordance"
    discrete: ClassVar[bool] = False
    reversible: ClassVar[bool] = True
    is_time_to_event: ClassVar[bool] = True
    has_relative_scores: ClassVar[bool] = True
    has_fitted_scale: ClassVar[bool] = True

    metrics: ClassVar[TargetMetrics] = SurvivalMetrics()
    baseline_targets: ClassVar[BaselineTargets | None] = MartingaleBaselineTargets()
    formatter: ClassVar[TargetFormatter] = SurvivalFormatter("the time to an event", "risk")

    interval_ends: FloatArray

    @classmethod
    def checked(cls, targets: RawTargets) -> AnyArray:
        return make_survival_labels(*_validate_events_and_times(targets))

    @classmethod
    def strata(cls, y: AnyArray) -> IntArray:
        return np.asarray(y["event"] if y.dtype.names else y[:, 0], dtype=int)

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> "SurvivalTarget":
        settings.allow(reduction, "n_intervals")
        event, time = _validate_events_and_times(targets)
        is_observed = event & (targets.weights > 0)
        if not is_observed.any():
            raise InputError("y has no event: every time is censored, so no risk can be learned")
        interval_count = settings.n_intervals
        if interval_count is None:
            interval_count = int(np.ceil(np.sqrt(is_observed.sum())))
            interval_count = min(interval_count, MAX_DEFAULT_INTERVAL_COUNT)
        elif not (isinstance(interval_count, Integral) and interval_count > 0):
            raise InputError(f"n_intervals must be a positive integer, not {interval_count!r}")
        quantiles = np.quantile(
            time[is_observed],
            np.linspace(0, 1, interval_count + 1)[1:],
            method="inverted_cdf",
            weights=targets.weights[is_observed],
        )
        return cls(np.unique(quantiles))

    @property
    def sample_fields(self) -> dict[str, Any]:
        return {"n_classes": len(self.interval_ends)}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        return {"times_": self.interval_ends}

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        event, time = _validate_events_and_times(targets)
        return np.column_stack([event, self._encode_times(time)]), targets.weights

    def interpolate_survival(
        self, survival: FloatArray, times: ArrayLike | None = None
    ) -> FloatArray:
        """Return the survival probabilities at `times`, shape (n, len(times)).

        The hazard is constant within an interval, and 0 after the last event.

        Args:
            survival: The probabilities at `interval_ends`, shape (n, len(interval_ends)).
            times: None returns `survival` unchanged.
        """
        if times is None:
            return survival
        times = validate_numbers(np.atleast_1d(times), "entry {} of times".format, "time")
        interval_count = len(self.interval_ends)
        encoded_times = np.clip(self._encode_times(times), 0, interval_count)
        intervals = np.minimum(encoded_times.astype(int), interval_count - 1)
        elapsed_fractions = encoded_times - intervals
        at_start = np.pad(survival, ((0, 0), (1, 0)), constant_values=1)[:, intervals]
        at_end = survival[:, intervals]
        return np.asarray(at_start ** (1 - elapsed_fractions) * at_end**elapsed_fractions)

    def is_valid_state(self, score_count: int | None) -> bool:
        ends = self.interval_ends
        return isinstance(ends, np.ndarray) and ends.ndim == 1 and bool(np.all(np.diff(ends) > 0))

    def _encode_times(self, time: FloatArray) -> FloatArray:
        """Map times piecewise linearly, so that the end of interval j is j + 1."""
        last_end = self.interval_ends[-1]
        time_scale = last_end or 1.0
        # The first knot is just below 0, so that the time 0 is inside the first interval.
        knots = np.r_[-1e-12 * time_scale, self.interval_ends]
        extrapolation = np.maximum(time - last_end, 0) / time_scale
        return np.asarray(np.interp(time, knots, np.arange(len(knots))) + extrapolation)


def make_survival_labels(event: ArrayLike, time: ArrayLike) -> AnyArray:
    """Return a structured array of shape (n,), with the fields "event" and "time"."""
    records = list(zip(np.asarray(event), np.asarray(time), strict=True))
    return np.array(records, dtype=[("event", bool), ("time", float)])


def _validate_events_and_times(targets: RawTargets) -> tuple[BoolArray, FloatArray]:
    """Return the two columns of a structured array, a table, or a list of pairs."""
    y = targets.y
    if y.ndim == 1 and y.dtype == object and isinstance(y[0], tuple | list):
        y = np.array(y.tolist(), dtype=object)
    columns = [y[field] for field in y.dtype.names] if y.dtype.names else list(np.atleast_2d(y.T))
    if len(columns) != 2 or columns[0].ndim != 1:
        raise InputError(
            f"y needs a pair (event, time) for each bag, but it has the shape {y.shape}; pass a "
            "structured array as in scikit-survival, or two columns"
        )
    if _is_boolean_column(columns[1]) and not _is_boolean_column(columns[0]):
        columns.reverse()
    event = validate_numbers(columns[0], targets.name, "event")
    time = validate_numbers(columns[1], targets.name, "time")
    invalid_events = np.flatnonzero((event != 0) & (event != 1))
    if len(invalid_events) > 0:
        index = invalid_events[0]
        raise InputError(
            f"{targets.name(index)} has the event {event[index]:g}; the event comes before the "
            "time, and is true or 1 if it was observed, false or 0 if the time is censored"
        )
    negative_times = np.flatnonzero(time < 0)
    if len(negative_times) > 0:
        index = negative_times[0]
        raise InputError(f"{targets.name(index)} has the negative time {time[index]:g}")
    return event == 1, time


def _is_boolean_column(column: AnyArray) -> bool:
    return all(isinstance(value, bool | np.bool_) for value in column.tolist())
