"""The results for time-to-event targets: risk groups, time-dependent metrics and the Cox table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from milcore.core import LabeledPredictions
from milcore.evaluation.cohorts import make_covariate_table
from milcore.evaluation.intervals import IntervalEstimator
from milcore.evaluation.training_record import get_training_record
from milcore.inference import (
    BAG_SCORE_COLUMN,
    BagModel,
    ExampleSet,
    ModelAdapter,
    get_survival_column_name,
)
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.metrics import EffectiveTrials, Interval, compute_auc, compute_weighted_mean
from milcore.metrics.cox import ChiSquaredTest, CoxTable, compute_cox_table
from milcore.metrics.survival_curves import (
    compute_censoring_weights,
    compute_kaplan_meier_band,
    compute_log_rank_statistic,
    compute_median_follow_up,
    compute_survival_calibration,
    estimate_survival,
    make_uno_concordance_metric,
)
from milcore.utils import ColumnTable, InputError, Option


class HorizonMetrics(NamedTuple):
    """How well the model predicts who has had the event by one time.

    Attributes:
        predicted: The mean predicted survival probability.
        observed: The Kaplan-Meier estimate of the survival probability.
        calibration: `predicted`, `observed`, `low`, `high` and `examples`, for quantile bins.
    """

    auc: Interval
    brier: Interval
    predicted: float
    observed: Interval
    calibration: ColumnTable


class SurvivalResults(NamedTuple):
    """Survival statistics. Curves, tests and the Cox table count each patient once, unweighted.

    Attributes:
        cutoff: The risk score that separates the risk groups, or NaN if there is none.
        high_risk_count: The number of patients above `cutoff`.
        curves: The Kaplan-Meier curves of "low risk" and "high risk", or of "all" if one of the
            groups is empty.
        uno: Uno's concordance, up to the last requested time if there is one.
        at: The metrics at each requested time.
    """

    events: int
    median_follow_up: float
    cutoff: float
    high_risk_count: int
    curves: dict[str, ColumnTable]
    log_rank: ChiSquaredTest | None
    uno: Interval
    at: dict[float, HorizonMetrics]
    cox: CoxTable | None


@dataclass(frozen=True, eq=False)
class _Subjects:
    """The patients of the test examples.

    Attributes:
        codes: The subject of each example, or -1 for an example of weight 0.
        first_indices: The first example of each subject.
    """

    codes: IntArray
    first_indices: IntArray

    @classmethod
    def from_examples(cls, examples: ExampleSet, groups: IntArray) -> "_Subjects":
        """Without patients, `groups` replace them if the examples of each share one label."""
        has_patients = examples.patients is not None
        units = examples.patient_codes if has_patients else groups
        keys = pd.DataFrame(examples.y_true).assign(unit=units)
        codes = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        if not has_patients and codes.max() > units.max():
            codes = np.arange(len(examples))
        codes = np.where(examples.weights > 0, codes, -1)
        unique_codes, first_indices = np.unique(codes, return_index=True)
        return cls(codes, first_indices[unique_codes >= 0])

    def average_first_repeat(self, values: FloatArray) -> FloatArray:
        """Reduce one value per prediction to the mean of each subject in the first repeat."""
        means = pd.Series(values[: len(self.codes)]).groupby(self.codes).mean()
        return np.asarray(means.loc[0:])


def validate_times(
    model: BagModel,
    at: ArrayLike | None,
    y_true: AnyArray | None = None,
    target_type: str | None = None,
) -> tuple[float, ...]:
    """Return the sorted times `at`, if they lie within the follow-up of `model` and `y_true`."""
    times = np.unique(np.asarray(() if at is None else at, dtype=float))
    if not len(times):
        return ()
    adapter = ModelAdapter(model, target_type)
    if not adapter.declared_label_kind.is_time_to_event:
        raise InputError(Option("at"), " applies only to time-to-event targets")
    if not adapter.is_probabilistic and not adapter.has_reduction:
        raise InputError(
            Option("at"),
            f" needs survival curves, but {adapter.estimator_name} has no method "
            "predict_survival_function; omit it",
        )
    if not adapter.is_probabilistic:
        raise InputError(Option("at"), " needs survival curves; set ", Option("loss", "logistic"))
    max_time = np.inf if y_true is None else y_true["time"].max()
    if adapter.last_survival_time is not None:
        cohort = get_training_record(model).cohort
        training_max_time = adapter.last_survival_time
        if cohort is not None:
            training_max_time = cohort.get("longest_follow_up", training_max_time)
        max_time = min(max_time, training_max_time)
    invalid_times = times[~((times > 0) & (times <= max_time))]
    if len(invalid_times):
        raise InputError(
            Option("at", float(invalid_times[0])),
            f" is outside the follow-up, which runs from 0 to {max_time:g}; use the same unit",
        )
    return tuple(times.tolist())


def compute_survival_results(
    labeled_predictions: LabeledPredictions,
    examples: ExampleSet,
    groups: IntArray,
    estimator: IntervalEstimator,
    *,
    survival_columns: Mapping[str, FloatArray],
    times: Sequence[float],
    cutoff: float,
    is_cross_validated: bool,
) -> SurvivalResults:
    """Compute the survival statistics of held-out risk scores.

    Args:
        labeled_predictions: The first `len(examples)` are in the order of `examples`.
        groups: The group of each of `examples`.
        survival_columns: The result of `predict_survival_columns`, with one row per prediction.
        cutoff: The risk score that separates the risk groups, or NaN.
    """
    subjects = _Subjects.from_examples(examples, groups)
    event = labeled_predictions.truth["event"][subjects.first_indices]
    time = labeled_predictions.truth["time"][subjects.first_indices]

    is_high_risk = subjects.average_first_repeat(labeled_predictions.found.scores) > cutoff
    risk_groups: dict[str, BoolArray] = {"all": np.ones_like(is_high_risk)}
    log_rank = None
    if is_high_risk.any() and not is_high_risk.all():
        risk_groups = {"low risk": ~is_high_risk, "high risk": is_high_risk}
        statistic = compute_log_rank_statistic(event, time, is_high_risk)
        log_rank = ChiSquaredTest.from_statistic(statistic, is_cross_validated)

    horizon_metrics = {}
    for horizon in times:
        probabilities = survival_columns[get_survival_column_name(horizon)]
        metrics = _compute_horizon_intervals(labeled_predictions, probabilities, horizon, estimator)
        subject_probabilities = subjects.average_first_repeat(probabilities)
        horizon_metrics[horizon] = HorizonMetrics(
            auc=metrics["auc"],
            brier=metrics["brier"],
            predicted=float(subject_probabilities.mean()),
            observed=estimate_survival(event, time, horizon),
            calibration=compute_survival_calibration(event, time, subject_probabilities, horizon),
        )

    cox = None
    if event.any():
        bag_scores = survival_columns.get(BAG_SCORE_COLUMN, labeled_predictions.found.scores)
        cox = compute_cox_table(
            scores=subjects.average_first_repeat(bag_scores),
            covariates=make_covariate_table(examples).iloc[subjects.first_indices],
            event=event,
            time=time,
            folds=np.asarray(labeled_predictions.fold)[subjects.first_indices],
            is_cross_validated=is_cross_validated,
        )

    uno_metric = make_uno_concordance_metric(
        labeled_predictions.truth["event"],
        labeled_predictions.truth["time"],
        labeled_predictions.found.scores,
        labeled_predictions.fold,
        horizon=max(times, default=np.inf),
    )
    return SurvivalResults(
        events=int(event.sum()),
        median_follow_up=compute_median_follow_up(event, time),
        cutoff=cutoff,
        high_risk_count=int(is_high_risk.sum()),
        curves={
            name: compute_kaplan_meier_band(event[mask], time[mask])
            for name, mask in risk_groups.items()
        },
        log_rank=log_rank,
        uno=estimator.compute_intervals(uno_metric)["concordance"],
        at=horizon_metrics,
        cox=cox,
    )


def _compute_horizon_intervals(
    labeled_predictions: LabeledPredictions,
    probabilities: FloatArray,
    horizon: float,
    estimator: IntervalEstimator,
) -> dict[str, Interval]:
    """Return `auc` and `brier` at `horizon`, with inverse probability of censoring weights."""
    event = labeled_predictions.truth["event"]
    time = labeled_predictions.truth["time"]
    had_event = event & (time <= horizon)
    # Events precede censoring at tied times, so a subject censored at `horizon` has survived it.
    survived = ~had_event & (time >= horizon)
    if not survived.any():
        raise InputError(
            Option("at", horizon),
            " is at or past the end of the follow-up: no test example is known to survive it; "
            f"use a time below {time.max():g}",
        )
    query_times = np.minimum(time, horizon)
    censoring_weights = compute_censoring_weights(event, time, query_times, before=True)
    censoring_weights = censoring_weights * (had_event | survived)
    squared_errors = censoring_weights * (survived - probabilities) ** 2
    risks = labeled_predictions.found.scores

    def compute_metrics(weights: FloatArray) -> dict[str, FloatArray]:
        return {
            "auc": compute_auc(
                had_event, risks, weights * censoring_weights, labeled_predictions.fold
            ),
            "brier": compute_weighted_mean(squared_errors, weights),
        }

    # Without signal, the AUC has the variance of a proportion with the factor 3.
    trials = {"auc": EffectiveTrials(3.0, (had_event, survived))}
    return estimator.compute_intervals(compute_metrics, trials)
