"""Several continuous outputs per example, with missing values."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from milcore.core import (
    BaselineTargets,
    LabelKind,
    LabelSettings,
    OutputDecoder,
    Predictions,
    RawTargets,
    ReductionProtocol,
    Sample,
    TargetFormatter,
    TargetMetrics,
)
from milcore.linalg import AnyArray, FloatArray
from milcore.metrics import compute_r2, parse_censoring_signs
from milcore.targets.class_labels import FLIP_Z_SCORE_CONTINUOUS
from milcore.targets.continuous import ContinuousTarget
from milcore.targets.multioutput import MultioutputDecoder, MultioutputMetrics, MultioutputTarget


class MultioutputContinuousDecoder(MultioutputDecoder[ContinuousTarget]):
    """Predicts a matrix, even for a single output."""

    @staticmethod
    def predict_from_scores(sample: Sample, scores: FloatArray) -> FloatArray:
        return scores


class MultioutputContinuousMetrics(MultioutputMetrics):
    """Regression metrics of each output."""

    output_kind = ContinuousTarget
    averaged_metrics = ("r2_log10", "r2", "spearman")
    per_output_metrics = ("r2_log10", "r2", "rmse")

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        """Return the mean R² of the outputs."""
        is_labeled = ~np.isnan(sample.y) & (sample.weights[:, None] > 0)
        signs = parse_censoring_signs(sample.extras.get("relation"), sample.y, sample.unit)
        r2_values = [
            compute_r2(
                sample.y[rows, column],
                encoded_predictions[rows, column],
                sample.weights[rows],
                censoring_signs=signs[rows, column],
                force_finite=True,
            )
            for column, rows in enumerate(is_labeled.T)
            if rows.any()
        ]
        return float(np.mean(r2_values))


class MultioutputContinuousFormatter(TargetFormatter):
    """Omits the score columns, which equal the predictions."""

    def make_prediction_columns(self, predictions: Predictions) -> dict[str, AnyArray]:
        return predictions.make_class_columns({"label": predictions.labels})


@dataclass(frozen=True, eq=False)
class MultioutputContinuousTarget(MultioutputTarget[ContinuousTarget]):
    """Several continuous outputs. One that the lowest instances determine has a negative unit."""

    name: ClassVar[str] = "number_columns"
    score_name: ClassVar[str] = "r2"
    estimator_type: ClassVar[str | None] = "regressor"
    discrete: ClassVar[bool] = False
    is_continuous: ClassVar[bool] = True
    output_kind: ClassVar[type[LabelKind]] = ContinuousTarget

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = MultioutputContinuousDecoder
    metrics: ClassVar[TargetMetrics] = MultioutputContinuousMetrics()
    baseline_targets: ClassVar[BaselineTargets | None] = BaselineTargets()
    formatter: ClassVar[TargetFormatter] = MultioutputContinuousFormatter(score_description="value")

    @classmethod
    def learn_output(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> ContinuousTarget:
        return ContinuousTarget.learn(targets, reduction, settings)

    def flip_outputs(self, z_scores: FloatArray) -> Self:
        encodings = [
            replace(output, unit=-output.unit) if z_score > FLIP_Z_SCORE_CONTINUOUS else output
            for output, z_score in zip(self.output_encodings, z_scores, strict=True)
        ]
        return replace(self, output_encodings=encodings)

    @property
    def sample_fields(self) -> dict[str, Any]:
        units = np.array([output.unit for output in self.output_encodings])
        return super().sample_fields | {"unit": units}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        outputs = self.output_encodings
        return {
            "log_scales_": [output.logarithmic for output in outputs],
            "directions_": ["lowest" if output.unit < 0 else "highest" for output in outputs],
        }
