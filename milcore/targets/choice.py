"""Choice targets: the index of the item that was chosen from each set."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from milcore.core import (
    SOFTMAX,
    LabeledPredictions,
    LabelKind,
    OutputDecoder,
    Predictions,
    RawTargets,
    ReductionProtocol,
    Sample,
    Target,
    TargetFormatter,
    TargetMetrics,
)
from milcore.linalg import AnyArray, FloatArray, IntArray, segment_argmax
from milcore.metrics import MetricValue, compute_weighted_mean
from milcore.targets.validation import validate_vector
from milcore.utils import InputError


class ChoiceDecoder(OutputDecoder["ChoiceTarget"]):
    """Predicts each set's highest-scoring item. Scores have shape (rows, 1)."""

    @staticmethod
    def predict_from_scores(sample: Sample, scores: FloatArray) -> IntArray:
        return segment_argmax(scores[:, 0], sample.offsets) - sample.offsets[:-1]

    @staticmethod
    def compute_probabilities(sample: Sample, scores: FloatArray) -> FloatArray:
        return SOFTMAX.shares(scores[:, 0], sample.offsets)

    def decode_probabilities(self, probabilities: FloatArray, sample: Sample) -> list[FloatArray]:
        return np.split(probabilities, sample.offsets[1:-1])

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        """Keep only the score and the probability of each set's predicted item."""
        predicted_rows = offsets[:-1] + labels
        if probabilities is not None:
            probabilities = np.hstack(probabilities)[predicted_rows]
        top_scores = np.hstack(scores)[predicted_rows]
        return Predictions(labels, top_scores, probabilities, kind=type(self.encoding))


class ChoiceMetrics(TargetMetrics):
    """Top-1 accuracy."""

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        return {
            "accuracy": compute_weighted_mean(
                labeled_predictions.truth == labeled_predictions.found.labels, weights
            )
        }

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        return np.asarray(
            labeled_predictions.truth != labeled_predictions.found.labels, dtype=float
        )


class ChoiceFormatter(TargetFormatter):
    """Adds the probability of the predicted item."""

    def make_prediction_columns(self, predictions: Predictions) -> dict[str, AnyArray]:
        columns = super().make_prediction_columns(predictions)
        if predictions.probabilities is not None:
            columns["probability"] = predictions.probabilities
        return columns


@dataclass(frozen=True, eq=False)
class ChoiceTarget(LabelKind):
    """An index into each example's rows."""

    name: ClassVar[str] = Target.POSITION
    pooled: ClassVar[bool] = False
    is_choice: ClassVar[bool] = True

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = ChoiceDecoder
    metrics: ClassVar[TargetMetrics] = ChoiceMetrics(weak_label_kind=LabelKind)
    formatter: ClassVar[TargetFormatter] = ChoiceFormatter("the item that was chosen", "preference")

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        y = validate_vector(targets.y)
        if y.dtype.kind not in "iuf":
            raise InputError(
                f"a winner must be an index into its set, but y has the dtype {y.dtype}"
            )
        is_valid = (y >= 0) & (y < targets.bag_sizes) & (y == np.round(y))
        if not is_valid.all():
            index = int(is_valid.argmin())
            raise InputError(
                f"the winner of {targets.name(index)} is {y[index]}, but it has items 0 to "
                f"{targets.bag_sizes[index] - 1}"
            )
        return y.astype(np.int64), targets.weights
