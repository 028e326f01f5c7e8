"""Metrics and baseline targets for classes without an order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from milcore.core import BaselineTargets, LabeledPredictions, Predictions, TargetMetrics
from milcore.linalg import AnyArray, BoolArray, FloatArray
from milcore.metrics import (
    EffectiveTrials,
    MetricValue,
    average_defined_values,
    compute_auc,
    compute_average_precision,
    compute_brier_score,
    compute_sensitivity,
    compute_specificity,
    compute_weighted_mean,
)
from milcore.targets.categorical import CategoricalMetrics, CategoricalTarget


class ClassCountMixin(TargetMetrics):
    """Counts the positives and negatives of each class column, for confidence intervals."""

    def get_class_masks(
        self, labeled_predictions: LabeledPredictions
    ) -> dict[int, tuple[BoolArray, BoolArray]]:
        import pandas as pd

        is_positive = labeled_predictions.indicators[0]
        binary_outputs = labeled_predictions.found.binary_outputs
        if binary_outputs:
            # An indicator marks an output's second class, but its first may be the positive one.
            is_positive = is_positive == [positive_index for _, positive_index in binary_outputs]
        is_labeled = ~pd.isna(labeled_predictions.truth).reshape(len(labeled_predictions.truth), -1)
        positives = is_positive & is_labeled
        negatives = ~is_positive & is_labeled
        return {
            column: (positives[:, column], negatives[:, column])
            for column in labeled_predictions.evaluated_columns
        }

    def get_effective_trials(
        self, labeled_predictions: LabeledPredictions
    ) -> dict[str, EffectiveTrials]:
        class_masks = self.get_class_masks(labeled_predictions)
        # An averaged metric covers only the columns that have a positive.
        averaged_masks = [masks for masks in class_masks.values() if masks[0].any()]
        trials = _count_effective_trials(averaged_masks or list(class_masks.values()))
        classes = labeled_predictions.found.get_classes()
        for column, masks in class_masks.items():
            for name, column_trials in _count_effective_trials([masks]).items():
                trials[f"{name}:{classes[column]}"] = column_trials
        return trials


class NominalMetrics(ClassCountMixin, CategoricalMetrics):
    """Metrics of the positive class, or macro averages if there is no positive class."""

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        y_true, y_pred = labeled_predictions.indicators
        columns = labeled_predictions.evaluated_columns
        scores = labeled_predictions.found.ranking_scores
        auc = average_defined_values(
            [
                compute_auc(y_true[:, j], scores[:, j], weights, labeled_predictions.fold)
                for j in columns
            ]
        )
        average_precision = average_defined_values(
            [
                compute_average_precision(
                    y_true[:, j], scores[:, j], weights, labeled_predictions.fold
                )
                for j in columns
            ]
        )
        sensitivity = average_defined_values(
            [compute_sensitivity(y_true[:, j], y_pred[:, j], weights) for j in columns]
        )
        specificity = average_defined_values(
            [compute_specificity(y_true[:, j], y_pred[:, j], weights) for j in columns]
        )
        # In multiclass, one class's false positives are the false negatives of the others.
        is_multiclass = (
            labeled_predictions.truth.ndim == 1 and labeled_predictions.found.positive_index is None
        )
        metrics = {
            "auc": auc,
            "average_precision": average_precision,
            "accuracy": compute_weighted_mean((y_true == y_pred).all(axis=1), weights),
            "balanced_accuracy": sensitivity if is_multiclass else (sensitivity + specificity) / 2,
            "sensitivity": sensitivity,
            "specificity": specificity,
        }
        if labeled_predictions.probabilities is not None:
            probabilities = labeled_predictions.probabilities[:, columns]
            brier_sum = compute_brier_score(y_true[:, columns], probabilities, weights)
            metrics["brier"] = brier_sum if is_multiclass else brier_sum / len(columns)
        return metrics

    def compute_fold_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, float]:
        y_true, y_pred = labeled_predictions.indicators
        if labeled_predictions.truth.ndim == 2:
            label_accuracies = (y_true == y_pred).mean(axis=1)
            return {"accuracy_per_label": float(compute_weighted_mean(label_accuracies, weights))}
        has_all_classes = y_true.any(axis=0).all()
        if labeled_predictions.found.positive_index is None or not has_all_classes:
            return {}
        return {"auc": float(compute_auc(y_true[:, 1], labeled_predictions.found.scores, weights))}

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        """A wrong prediction's error grows with its margin."""
        is_wrong = np.not_equal(*labeled_predictions.indicators)
        return np.asarray(
            np.where(is_wrong, 1 + np.abs(labeled_predictions.found.margins), 0).sum(axis=1)
        )


class IndicatorBaselineTargets(BaselineTargets):
    """Regresses on the indicator of each class, label or binary output."""

    def encode(self, y_true: AnyArray, template: Predictions) -> FloatArray:
        import pandas as pd

        indicators = template.binarize_labels(y_true)
        if template.binary_outputs:
            return np.where(pd.isna(y_true), np.nan, indicators)
        return indicators.astype(float)

    def decode(
        self,
        scores: FloatArray,
        train_scores: FloatArray,
        train_targets: FloatArray,
        template: Predictions,
    ) -> AnyArray:
        if template.binary_outputs:
            return template.decode_binary_outputs(scores > 0.5)
        return np.asarray(template.get_classes()[scores.argmax(axis=1)])


@dataclass(frozen=True, eq=False)
class NominalTarget(CategoricalTarget):
    """True classes without an order, one or several per example."""

    is_nominal: ClassVar[bool] = True
    has_signed_scores: ClassVar[bool] = True

    metrics: ClassVar[TargetMetrics] = NominalMetrics(weak_label_kind=CategoricalTarget)
    baseline_targets: ClassVar[BaselineTargets | None] = IndicatorBaselineTargets()


def _count_effective_trials(
    class_masks: Sequence[tuple[BoolArray, BoolArray]],
) -> dict[str, EffectiveTrials]:
    """Return the effective trials of each metric's mean over columns.

    Args:
        class_masks: The masks of the positives and of the negatives of each column.
    """
    positives, negatives = zip(*class_masks, strict=True)
    # The factors match the variance of each metric for scores without signal.
    single_column_trials = {
        "auc": EffectiveTrials(3.0, positives + negatives),
        "balanced_accuracy": EffectiveTrials(4.0, positives + negatives),
        "average_precision": EffectiveTrials(1.5, positives),
        "sensitivity": EffectiveTrials(1.0, positives),
        "specificity": EffectiveTrials(1.0, negatives),
    }
    trials = {}
    for name, (factor, masks) in single_column_trials.items():
        # Columns may be correlated, so the number of trials is capped at the number of examples.
        max_factor = sum(len(mask) / max(1, mask.sum()) for mask in masks)
        trials[name] = EffectiveTrials(min(factor * len(class_masks) ** 2, max_factor), masks)
    return trials
