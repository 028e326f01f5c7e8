"""The common base of multiclass, ordinal and multilabel targets: one column per class."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from milcore.core import (
    LabelKind,
    OutputDecoder,
    Predictions,
    Sample,
    TargetFormatter,
    TargetMetrics,
)
from milcore.core.output_decoder import EncodingT
from milcore.core.target_evaluation import compute_exact_match_accuracy
from milcore.linalg import AnyArray, FloatArray, IntArray


class CategoricalDecoder(OutputDecoder[EncodingT]):
    """Predicts the class with the highest score."""

    @staticmethod
    def predict_from_scores(sample: Sample, scores: FloatArray) -> AnyArray:
        if scores.shape[1] == 1:
            return (scores[:, 0] > 0).astype(int)
        return np.asarray(scores.argmax(axis=1))

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        classes = self.encoding.fitted_attributes["classes_"]
        return Predictions(labels, scores, probabilities, classes, kind=type(self.encoding))


class CategoricalMetrics(TargetMetrics):
    """Scores by accuracy."""

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        return compute_exact_match_accuracy(sample, encoded_predictions)


class CategoricalFormatter(TargetFormatter):
    """Adds probability columns, and writes a binary score for the positive class."""

    def make_prediction_columns(self, predictions: Predictions) -> dict[str, AnyArray]:
        columns = super().make_prediction_columns(predictions)
        if predictions.positive_index is not None:
            # Adding 0 turns -0 into 0.
            columns["score"] = predictions.margins[:, predictions.positive_index] + 0.0
        probabilities = predictions.probabilities
        if probabilities is None:
            return columns
        if predictions.labels.ndim == 1:
            columns["probability"] = probabilities[predictions.binarize_labels(predictions.labels)]
        return columns | predictions.make_class_columns({"probability": probabilities})


@dataclass(frozen=True, eq=False)
class CategoricalTarget(LabelKind):
    """Labels that refer to classes.

    Used directly, it evaluates weak labels, such as complementary or candidate labels. Those are
    not the true classes, so it has no metric except the score.
    """

    estimator_type: ClassVar[str | None] = "classifier"

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = CategoricalDecoder
    metrics: ClassVar[TargetMetrics] = CategoricalMetrics()
    formatter: ClassVar[TargetFormatter] = CategoricalFormatter()

    @classmethod
    def strata(cls, y: AnyArray) -> AnyArray | None:
        if y.ndim == 1:
            return y
        is_one_hot = np.all(np.sum(y == 1, axis=1) == 1)
        return np.asarray(y.argmax(axis=1)) if is_one_hot else None
