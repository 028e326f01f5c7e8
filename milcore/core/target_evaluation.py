"""The objects through which a `LabelKind` provides metrics, baseline targets and table columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from milcore.core.predictions import LabeledPredictions, Predictions
from milcore.core.sample import Sample
from milcore.linalg import AnyArray, BoolArray, FloatArray
from milcore.metrics import EffectiveTrials, MetricValue, compute_r2
from milcore.utils import InputError

if TYPE_CHECKING:
    from milcore.core.label_kind import LabelKind


@dataclass(frozen=True, eq=False)
class TargetMetrics:
    """Computes the metrics of a target type. This base class has a score and no other metric.

    Attributes:
        weak_label_kind: The target type to evaluate as, if a reduction has an extra that can
            change what a label means, such as "is this label true?". None keeps the type.
    """

    weak_label_kind: "type[LabelKind] | None" = None

    def compute_score(self, sample: Sample, encoded_predictions: AnyArray) -> float:
        """Return the accuracy of integer predictions, and R² otherwise."""
        if encoded_predictions.dtype.kind != "f" or not (encoded_predictions % 1).any():
            return compute_exact_match_accuracy(sample, encoded_predictions)
        if sample.y.dtype.kind not in "fiub" or max(sample.y.ndim, encoded_predictions.ndim) > 1:
            raise InputError(
                "the reduction or its LabelKind must define accuracy for y of dtype "
                f"{sample.y.dtype} and shape {sample.y.shape}"
            )
        return float(compute_r2(sample.y, encoded_predictions, sample.weights, force_finite=True))

    def compute_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, MetricValue]:
        """Return the metrics by name, the main one first. `weights` is (n,) or (resamples, n)."""
        return {}

    def compute_fold_metrics(
        self, labeled_predictions: LabeledPredictions, weights: FloatArray
    ) -> dict[str, float]:
        """Return the metrics to report for each fold, in addition to the estimator's `score`."""
        return {}

    def compute_errors(self, labeled_predictions: LabeledPredictions) -> FloatArray:
        """Return each prediction's error, shape (n,); 0 or less if it is correct."""
        return np.zeros(len(labeled_predictions.truth))

    def get_class_masks(
        self, labeled_predictions: LabeledPredictions
    ) -> dict[int, tuple[BoolArray, BoolArray]]:
        """Return the masks of the positive and the negative examples of each evaluated column."""
        return {}

    def get_effective_trials(
        self, labeled_predictions: LabeledPredictions
    ) -> dict[str, EffectiveTrials]:
        """Return the effective sample size of each proportion metric, for its interval."""
        return {}

    def split_outputs(
        self, labeled_predictions: LabeledPredictions
    ) -> Iterator[tuple[str | int, BoolArray, LabeledPredictions]]:
        """Yield each output's name, its mask of labeled examples, and their predictions.

        A target that is not multioutput yields nothing.
        """
        return iter(())

    def select_kind(
        self, kind: "type[LabelKind]", y_true: AnyArray, predictions: Predictions
    ) -> "type[LabelKind]":
        """Return the target type whose metrics suit these labels and predictions of `kind`."""
        return kind


class BaselineTargets:
    """Converts labels to and from the real-valued targets of a least-squares baseline.

    This base class is for numeric labels. In both methods, `template` is the predictions of the
    model under evaluation, and provides the classes and the shape of the labels.
    """

    def encode(self, y_true: AnyArray, template: Predictions) -> FloatArray:
        """Return the regression targets, shape (n, k), with NaN for missing labels."""
        return np.asarray(y_true, dtype=float).reshape(len(y_true), -1)

    def decode(
        self,
        scores: FloatArray,
        train_scores: FloatArray,
        train_targets: FloatArray,
        template: Predictions,
    ) -> AnyArray:
        """Return the predicted labels.

        Args:
            scores: The baseline's outputs for the test examples, shape (n_test, k).
            train_scores: Its outputs for the training examples, shape (n_train, k).
            train_targets: The result of `encode` for the training examples.
        """
        return scores if template.labels.ndim == 2 else scores[:, 0]


@dataclass(frozen=True, eq=False)
class TargetFormatter:
    """Converts labels and predictions to table columns, and describes them for reports.

    Attributes:
        label_description: A noun phrase for one label, such as "a grade".
        score_description: What a higher score means more of, such as "risk".
    """

    label_description: str | None = None
    score_description: str = "score"

    def make_prediction_columns(self, predictions: Predictions) -> dict[str, AnyArray]:
        """Return the columns that `milcore predict` writes after the id."""
        scores = predictions.scores
        if predictions.labels.ndim == 2:
            return predictions.make_class_columns({"label": predictions.labels, "score": scores})
        top_scores = scores if scores.ndim == 1 else scores.max(axis=1)
        return {"label": predictions.labels, "score": top_scores}

    def make_target_columns(self, labeled_predictions: LabeledPredictions) -> dict[str, AnyArray]:
        """Return the true labels as table columns."""
        y_true = labeled_predictions.truth
        if y_true.ndim == 1:
            return {"truth": y_true}
        classes = labeled_predictions.found.classes
        default_names = range(y_true.shape[1]) if classes is None else classes
        names = labeled_predictions.kind.column_names or default_names
        return {f"truth:{name}": column for name, column in zip(names, y_true.T, strict=True)}


def compute_exact_match_accuracy(sample: Sample, encoded_predictions: AnyArray) -> float:
    """Return the weighted fraction of examples whose prediction is correct in every column."""
    if sample.y.ndim > encoded_predictions.ndim:
        # One class is predicted, and it is correct if it is among the example's labels.
        is_correct = sample.y[np.arange(len(sample)), encoded_predictions] == 1
    else:
        is_correct = (sample.y == encoded_predictions).reshape(len(sample), -1).all(axis=1)
    return float(np.average(is_correct, weights=sample.weights))
