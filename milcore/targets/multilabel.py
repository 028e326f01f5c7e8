"""Multilabel targets: an indicator matrix with one column per label."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from milcore.core import (
    LabeledPredictions,
    LabelKind,
    LabelSettings,
    OutputDecoder,
    Predictions,
    RawTargets,
    ReductionProtocol,
    Sample,
    Target,
    TargetMetrics,
    compute_class_probabilities,
)
from milcore.core.output_decoder import find_top_instances
from milcore.linalg import AnyArray, FloatArray, IntArray
from milcore.metrics import MetricValue, compute_auc
from milcore.targets.categorical import CategoricalDecoder, CategoricalTarget
from milcore.targets.multiclass import ClassTarget
from milcore.targets.multioutput_binary import MultioutputBinaryTarget
from milcore.targets.nominal import NominalMetrics, NominalTarget
from milcore.targets.validation import UNLABELED, has_event_time_pairs
from milcore.utils import InputError


class MultilabelDecoder(CategoricalDecoder["MultilabelTarget"]):
    """Predicts each label whose score is positive."""

    @staticmethod
    def predict_from_scores(sample: Sample, scores: FloatArray) -> IntArray:
        return (scores > 0).astype(int)

    @staticmethod
    def compute_probabilities(sample: Sample, scores: FloatArray) -> FloatArray:
        if sample.exclusive:
            return compute_class_probabilities(scores, sample.background, against_rest=True)
        return np.asarray(expit(scores))

    def find_witnesses(
        self, scores: FloatArray, offsets: IntArray, compute_decision: Callable[[], FloatArray]
    ) -> IntArray:
        return find_top_instances(scores, offsets)

    def make_predictions(
        self, labels: AnyArray, scores: Any, probabilities: Any, offsets: IntArray
    ) -> Predictions:
        predictions = super().make_predictions(labels, scores, probabilities, offsets)
        if labels.ndim != 2:
            return predictions
        binary_outputs = [(self.encoding.values, 1)] * self.encoding.n_labels
        return replace(predictions, binary_outputs=binary_outputs)


class MultilabelMetrics(NominalMetrics):
    """Macro averages over the labels, followed by each label's AUC."""

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        if encoded_predictions.ndim == 2:  # Any prediction matches a missing label.
            encoded_predictions = np.where(sample.y == UNLABELED, UNLABELED, encoded_predictions)
        return super().compute_score(sample, encoded_predictions)

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        metrics = super().compute_metrics(labeled_predictions, weights)
        y_true = labeled_predictions.indicators[0]
        scores = labeled_predictions.found.scores
        for j, label in enumerate(labeled_predictions.found.get_classes()):
            metrics[f"auc:{label}"] = compute_auc(
                y_true[:, j], scores[:, j], weights, labeled_predictions.fold
            )
        return metrics

    def select_kind(
        self, kind: type[LabelKind], y_true: AnyArray, predictions: Predictions
    ) -> type[LabelKind]:
        import pandas as pd

        if predictions.labels.ndim == 1:
            # One label is predicted, so `y_true` is either its true class or a candidate set.
            return ClassTarget if y_true.ndim == 1 else CategoricalTarget
        if pd.isna(y_true).any():
            return MultioutputBinaryTarget
        return kind


@dataclass(frozen=True, eq=False)
class MultilabelTarget(NominalTarget):
    """A matrix with one column per label, encoded as 0 and 1.

    Attributes:
        n_labels: The number of columns.
        values: The user's values for absent and present: 0 and 1, -1 and +1, or booleans.
    """

    name: ClassVar[str] = Target.LABELS
    is_multilabel: ClassVar[bool] = True

    decoder_type: ClassVar[type[OutputDecoder[Any]]] = MultilabelDecoder
    metrics: ClassVar[TargetMetrics] = MultilabelMetrics(weak_label_kind=CategoricalTarget)

    n_labels: int
    values: AnyArray

    @classmethod
    def learn(
        cls, targets: RawTargets, reduction: ReductionProtocol, settings: LabelSettings
    ) -> LabelKind:
        """A 1-D y is encoded as a `ClassTarget`, and its classes are fitted one-vs-rest."""
        y = targets.y
        is_class_column = y.shape[1:] == (1,) and not np.all((y == 0) | (y == 1))
        if y.ndim == 1 or is_class_column or has_event_time_pairs(y):
            return ClassTarget.learn(targets, reduction, settings)
        settings.allow(reduction, "class_weight", "classes")
        label_count = y.shape[1]
        if settings.classes is not None and np.size(settings.classes) != label_count:
            raise InputError(
                f"there are {np.size(settings.classes)} classes for {label_count} labels; list "
                "one class per column of y"
            )
        if y.dtype == bool:
            return cls(label_count, np.array([False, True]))
        _, absent_value = _validate_indicator_matrix(targets)
        return cls(label_count, np.array([absent_value, 1]))

    @property
    def sample_fields(self) -> dict[str, Any]:
        return {"n_classes": self.n_labels}

    @property
    def fitted_attributes(self) -> dict[str, Any]:
        return {
            "classes_": np.arange(self.n_labels),
            "multilabel_": True,
            "pos_label_": None,
            "pos_label_inferred_": False,
            "background_": None,
        }

    def encode(
        self, targets: RawTargets, reduction: ReductionProtocol
    ) -> tuple[AnyArray, FloatArray]:
        if targets.y.ndim == 1:  # True classes, for a reduction that predicts one of the labels.
            return ClassTarget(np.arange(self.n_labels), one_hot=True).encode(targets, reduction)
        indicators, _ = _validate_indicator_matrix(targets, allow_missing=True)
        if indicators.shape[1] != self.n_labels:
            raise InputError(f"y has {indicators.shape[1]} labels; the model has {self.n_labels}")
        return indicators, targets.weights

    def decode(self, codes: AnyArray) -> AnyArray:
        """A reduction that predicts one label returns its column index, which is not decoded."""
        return np.asarray(self.values[codes]) if codes.ndim == 2 else codes

    def evidence(self, scores: FloatArray) -> FloatArray:
        return scores.copy()

    def is_valid_state(self, score_count: int | None) -> bool:
        return score_count in (None, self.n_labels) and np.shape(self.values) == (2,)


def _validate_indicator_matrix(
    targets: RawTargets, allow_missing: bool = False
) -> tuple[IntArray, int]:
    """Return y as 0, 1 and `UNLABELED`, and the value that y uses for an absent label.

    Missing labels are allowed for scoring, but not for fitting.
    """
    import pandas as pd

    y = targets.y
    if y.ndim != 2 or y.shape[1] == 0:
        raise InputError(
            f"y must be a 0/1 matrix with one column per label, but it has the shape {y.shape}"
        )
    is_missing = pd.isna(y)
    if y.dtype == object:
        y = np.where(is_missing, np.nan, y)
    absent_value = -1 if np.any(y == -1) and not np.any(y == 0) else 0
    is_valid = (y == 1) | (y == absent_value) | (is_missing & allow_missing)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        hint = "; for (event, time) pairs, use MILSurvival" if y.shape[1] == 2 else ""
        raise InputError(
            f"labels must be 0 or 1, but {targets.name(row)} has {y[row, column]} in column "
            f"{column}{hint}"
        )
    return np.where(is_missing, UNLABELED, y == 1), absent_value
