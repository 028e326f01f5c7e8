"""Regression targets: one real number, or one proportion of positive instances, per example."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from milcore.core import (
    BaselineTargets,
    LabeledPredictions,
    LabelKind,
    LabelSettings,
    OutputDecoder,
    RawTargets,
    ReductionProtocol,
    Sample,
    Target,
    TargetFormatter,
    TargetMetrics,
)
from milcore.linalg import AnyArray, FloatArray
from milcore.metrics import (
    MetricValue,
    clip_to_censoring_bounds,
    compute_r2,
    compute_regression_metrics,
    is_log_scaled,
    parse_censoring_signs,
)
from milcore.targets.validation import encode_missing_patterns, validate_numbers, validate_vector
from milcore.utils import InputError

# Folds are stratified by quantile bins of this many examples, a few for each fold.
EXAMPLES_PER_STRATUM = 20


@dataclass(frozen=True, eq=False)
class RegressionMetrics(TargetMetrics):
    """R², RMSE and Spearman's correlation. Satisfying a censoring bound is no error.

    Attributes:
        allow_log_scale: Whether to add metrics on a log scale if y spans orders of magnitude.
    """

    allow_log_scale: bool = False

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        signs = parse_censoring_signs(sample.extras.get("relation"), sample.y, sample.unit)
        r2 = compute_r2(
            sample.y, encoded_predictions, sample.weights, censoring_signs=signs, force_finite=True
        )
        return float(r2)

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        y_true = np.asarray(labeled_predictions.truth, dtype=float)
        y_pred = labeled_predictions.found.labels
        return compute_regression_metrics(
            y_true,
            y_pred,
            weights,
            labeled_predictions.relation,
            allow_log_scale=self.allow_log_scale,
        )

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        y_true = np.asarray(labeled_predictions.truth, dtype=float)
        y_pred = labeled_predictions.found.labels
        nearest_allowed = clip_to_censoring_bounds(y_true, y_pred, labeled_predictions.relation)
        return np.asarray(np.abs(nearest_allowed - y_pred))


class ContinuousDecoder(OutputDecoder["ContinuousTarget"]):
    """Undoes the standardization of y in the weights."""

    def decode_weights(self, h: FloatArray) -> FloatArray:
        coefficients = self.encoding.unit * h[:, :-1]
        intercepts = self.encoding.center + self.encoding.unit * h[:, -1]
        return np.column_stack([coefficients, intercepts])


@dataclass(frozen=True, eq=False)
class RegressionTarget(LabelKind):
    """The common base of continuous values and proportions."""

    score_name: ClassVar[str] = "r2"
    estimator_type: ClassVar[str | None] = "regressor"
    discrete: ClassVar[bool] = False
    is_continuous: ClassVar[bool] = True

    metrics: ClassVar[TargetMetrics] = RegressionMetrics()
    baseline_targets: ClassVar[BaselineTargets | None] = BaselineTargets()

    @classmethod
    def strata(cls, y: AnyArray) -> AnyArray | None:
        if y.size > len(y):
            return encode_missing_patterns(y)
        ranks = np.argsort(np.argsort(y.ravel(), kind="stable"))
        stratum_count = max(1, len(y) // EXAMPLES_PER_STRATUM)
        return ranks * stratum_count // len(y)


@dataclass(frozen=True, eq=False)
class ContinuousTarget(RegressionTarget):
    """Real numbers, standardized so that neither their offset nor their unit affects a model.

    Attributes:
        center: The weighted mean of the training values.
        unit: Their weighted standard deviation; negated if the target is flipped.
        logarithmic: Whether `center` and `unit` apply to log10(y).
    """

    name: ClassVar[str] = Target.NUMBER
    reversible: ClassVar[bool] = True
    has_fitted_scale: ClassVar[bool] = True

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = ContinuousDecoder
    metrics: ClassVar[TargetMetrics] = RegressionMetrics(allow_log_scale=True)
    formatter: ClassVar[TargetFormatter] = TargetFormatter("a measurement", "value")

    center: float
    unit: float
    logarithmic: bool = False

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> "ContinuousTarget":
        settings.allow(reduction)
        y = validate_numbers(validate_vector(targets.y), targets.name, "target value")
        has_weight = targets.weights > 0
        if np.ptp(y[has_weight]) == 0:
            raise InputError(f"y is the constant {y[has_weight][0]:g}: there is nothing to learn")
        signs = parse_censoring_signs(targets.relation, y)
        logarithmic = settings.allow_log_transform and is_log_scaled(
            y[has_weight], signs[has_weight]
        )
        if logarithmic:
            y = np.log10(np.where(has_weight, y, 1))
        center = np.average(y, weights=targets.weights)
        variance = np.average((y - center) ** 2, weights=targets.weights)
        return cls(float(center), float(np.sqrt(variance)), logarithmic)

    @property
    def sample_fields(self) -> dict[str, Any]:
        return {"n_classes": 0, "unit": self.unit}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        return {"log_scale_": self.logarithmic}

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        y = validate_numbers(validate_vector(targets.y), targets.name, "target value")
        if self.logarithmic:
            invalid_indices = np.flatnonzero((y <= 0) & (targets.weights > 0))
            if len(invalid_indices) > 0:
                index = invalid_indices[0]
                raise InputError(
                    f"{targets.name(index)} has the target value {y[index]:g}, but the model was "
                    "fitted to logarithms, so y must be positive"
                )
            y = np.log10(np.where(y > 0, y, 1))
        return (y - self.center) / self.unit, targets.weights

    def decode(self, codes: AnyArray) -> AnyArray:
        values = self.center + self.unit * codes
        return np.asarray(10**values) if self.logarithmic else values

    def evidence(self, scores: FloatArray) -> FloatArray:
        return self.decode(super().evidence(scores))

    def is_valid_state(self, score_count: int | None) -> bool:
        return all(
            isinstance(value, Real) and np.isfinite(value) for value in (self.center, self.unit)
        )


@dataclass(frozen=True, eq=False)
class ProportionTarget(RegressionTarget):
    """The fraction of each bag's instances that are positive."""

    name: ClassVar[str] = Target.SHARE
    is_proportion: ClassVar[bool] = True
    has_signed_scores: ClassVar[bool] = True

    formatter: ClassVar[TargetFormatter] = TargetFormatter("the share of positive instances")

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> "ProportionTarget":
        settings.allow(reduction)
        encoding = cls()
        proportions, weights = encoding.encode(targets, reduction)
        proportions = proportions[weights > 0]
        if proportions.max() == 0 or proportions.min() == 1:
            raise InputError(
                f"every proportion is {proportions[0]:g}, so all instances are of one class"
            )
        return encoding

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        proportions = validate_numbers(validate_vector(targets.y), targets.name, "proportion")
        invalid_indices = np.flatnonzero((proportions < 0) | (proportions > 1))
        if len(invalid_indices) > 0:
            index = invalid_indices[0]
            raise InputError(
                f"{targets.name(index)} has the proportion {proportions[index]:g}, which must be "
                "from 0 to 1; divide a percentage by 100, and a count by the bag's size"
            )
        return proportions, targets.weights
