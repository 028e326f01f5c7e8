"""Several binary outputs per example, such as biomarkers, with missing values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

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
from milcore.core.predictions import split_pos_label
from milcore.linalg import AnyArray, BoolArray, FloatArray, IntArray
from milcore.metrics import compute_weighted_mean
from milcore.targets.class_labels import (
    FLIP_Z_SCORE_CONVENTIONAL_CLASSES,
    FLIP_Z_SCORE_INFERRED_CLASSES,
)
from milcore.targets.multiclass import ClassTarget
from milcore.targets.multioutput import MultioutputDecoder, MultioutputMetrics, MultioutputTarget
from milcore.targets.nominal import ClassCountMixin, IndicatorBaselineTargets
from milcore.utils import InputError


class MultioutputBinaryDecoder(MultioutputDecoder[ClassTarget]):
    """Scores and probabilities refer to each output's second class in sorted order."""

    @staticmethod
    def predict_from_scores(sample: Sample, scores: FloatArray) -> IntArray:
        return (scores > 0).astype(int)

    @staticmethod
    def compute_probabilities(sample: Sample, scores: FloatArray) -> FloatArray:
        return np.asarray(expit(scores))

    def decode_probabilities(self, probabilities: FloatArray, sample: Sample) -> FloatArray:
        outputs = self.encoding.output_encodings
        has_second_witnesses = [output.negative_index == 0 for output in outputs]
        return np.where(has_second_witnesses, probabilities, 1 - probabilities)

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        predictions = super().make_predictions(labels, scores, probabilities, offsets)
        binary_outputs = []
        for output in self.encoding.output_encodings:
            assert output.positive_index is not None  # `learn_output` requires two classes.
            binary_outputs.append((output.classes, output.positive_index))
        return replace(predictions, binary_outputs=binary_outputs)


class MultioutputBinaryMetrics(ClassCountMixin, MultioutputMetrics):
    """Binary classification metrics of each output."""

    output_kind = ClassTarget
    averaged_metrics = (
        "auc",
        "average_precision",
        "accuracy",
        "balanced_accuracy",
        "sensitivity",
        "specificity",
        "brier",
    )
    per_output_metrics = ("auc", "sensitivity", "specificity")

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        """Return the accuracy over all labeled cells."""
        cell_weights = sample.weights[:, None] * ~np.isnan(sample.y)
        is_correct = sample.y == encoded_predictions
        return float(compute_weighted_mean(is_correct.ravel(), cell_weights.ravel()))

    def select_output(self, predictions: Predictions, rows: BoolArray, column: int) -> Predictions:
        classes, positive_index = predictions.binary_outputs[column]
        probabilities = None
        if predictions.probabilities is not None:
            second_class = predictions.probabilities[rows, column]
            probabilities = np.column_stack([1 - second_class, second_class])
        return replace(
            super().select_output(predictions, rows, column),
            probabilities=probabilities,
            classes=classes,
            positive_index=positive_index,
        )


class MultioutputBinaryFormatter(TargetFormatter):
    """Writes the score and the probability of each output's positive class."""

    def make_prediction_columns(self, predictions: Predictions) -> dict[str, AnyArray]:
        is_second_positive = np.array([index == 1 for _, index in predictions.binary_outputs])
        matrices = {
            "label": predictions.labels,
            "score": np.where(is_second_positive, predictions.scores, -predictions.scores),
        }
        probabilities = predictions.probabilities
        if probabilities is not None:
            matrices["probability"] = np.where(is_second_positive, probabilities, 1 - probabilities)
        return predictions.make_class_columns(matrices)


@dataclass(frozen=True, eq=False)
class MultioutputBinaryTarget(MultioutputTarget[ClassTarget]):
    """Several binary outputs. In each, the class with witnesses has the code 1."""

    name: ClassVar[str] = "class_columns"
    estimator_type: ClassVar[str | None] = "classifier"
    is_nominal: ClassVar[bool] = True
    has_signed_scores: ClassVar[bool] = True
    output_kind: ClassVar[type[LabelKind]] = ClassTarget

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = MultioutputBinaryDecoder
    metrics: ClassVar[TargetMetrics] = MultioutputBinaryMetrics()
    baseline_targets: ClassVar[BaselineTargets | None] = IndicatorBaselineTargets()
    formatter: ClassVar[TargetFormatter] = MultioutputBinaryFormatter()

    @classmethod
    def split_settings(
        cls, reduction: ReductionProtocol, settings: LabelSettings, names: Sequence[object]
    ) -> list[LabelSettings]:
        settings.allow(reduction, "pos_label", "class_weight")
        pos_labels = split_pos_label(settings.pos_label, names)
        return [replace(settings, pos_label=pos_label) for pos_label in pos_labels]

    @classmethod
    def learn_output(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> ClassTarget:
        if targets.y.dtype.kind == "f" and set(targets.y.tolist()) == {0, 1}:
            # The matrix has a float dtype only in order to contain NaN.
            targets = replace(targets, y=targets.y.astype(int))
        encoding = ClassTarget.learn(targets, reduction, settings)
        if len(encoding.classes) > 2:
            codes, _ = encoding.encode(targets, reduction)
            rare_example = int(np.bincount(codes)[codes].argmin())
            raise InputError(
                "each of several outcomes needs two classes, and this has "
                f"{len(encoding.classes)}; {targets.name(rare_example)} has "
                f"{targets.y.tolist()[rare_example]!r}"
            )
        return encoding

    def flip_outputs(self, z_scores: FloatArray) -> Self:
        """Without enough evidence, the positive class, or else the rarer, keeps the witnesses."""
        encodings = []
        for output, z_score in zip(self.output_encodings, z_scores, strict=True):
            if output.is_inferred:
                threshold = FLIP_Z_SCORE_INFERRED_CLASSES
            else:
                threshold = FLIP_Z_SCORE_CONVENTIONAL_CLASSES
            if z_score > threshold:
                encodings.append(output.with_negative_class(int(output.class_indices[1])))
            else:
                encodings.append(output)
        return replace(self, output_encodings=encodings)

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        outputs = self.output_encodings
        return {
            "classes_": np.arange(self.output_count),
            "multilabel_": True,
            "outcome_classes_": [output.classes for output in outputs],
            "pos_labels_": [output.fitted_attributes["pos_label_"] for output in outputs],
            "witness_labels_": [output.fitted_attributes["witness_label_"] for output in outputs],
            "pos_label_": None,
            "pos_label_inferred_": False,
            "background_": None,
        }
