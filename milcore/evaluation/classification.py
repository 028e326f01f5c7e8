"""The curves and the decision statistics of a classifier's held-out predictions."""

from typing import NamedTuple

import numpy as np

from milcore.core import LabeledPredictions
from milcore.evaluation.intervals import IntervalEstimator
from milcore.linalg import FloatArray
from milcore.metrics import EffectiveTrials, Interval, compute_sensitivity, compute_specificity
from milcore.metrics.curves import (
    FoldScores,
    compute_calibration_curve,
    compute_calibration_line,
    compute_mean_precision_recall_curve,
    compute_mean_roc_curve,
    compute_net_benefit,
)
from milcore.utils import ColumnTable

_CONFUSION_CELLS = ("true_positives", "false_positives", "false_negatives", "true_negatives")


class Curves(NamedTuple):
    """The one-vs-rest curves of one class. The first two are means over the folds.

    Attributes:
        roc: `false_positive_rate`, `sensitivity`, and a pointwise band `low` to `high`.
        precision_recall: `recall` and `precision`.
        calibration: `predicted`, `observed`, `low`, `high` and `examples`, for quantile bins; None
            without probabilities.
    """

    roc: ColumnTable
    precision_recall: ColumnTable
    calibration: ColumnTable | None


class Decisions(NamedTuple):
    """The performance of a binary classifier at its own threshold, and its calibration.

    Attributes:
        counts: `true_positives`, `false_positives`, `false_negatives` and `true_negatives`, in the
            first repeat.
        metrics: `ppv` and `npv`. If the model predicts probabilities, also `calibration_slope`
            (ideally 1) and `calibration_intercept` (ideally 0).
        net_benefit: The decision curve: `threshold`, `model` and `treat_all`; None without
            probabilities.
    """

    counts: dict[str, int]
    metrics: dict[str, Interval]
    net_benefit: ColumnTable | None
    prevalence: float


def get_positive_class(labeled_predictions: LabeledPredictions) -> object:
    """Return the positive class of a binary nominal target, and None for any other target."""
    predictions = labeled_predictions.found
    is_single_output = (
        labeled_predictions.kind.is_nominal and not labeled_predictions.kind.is_multioutput
    )
    if predictions.positive_index is None or not is_single_output:
        return None
    return predictions.get_classes().tolist()[predictions.positive_index]


def compute_class_curves(
    labeled_predictions: LabeledPredictions, estimator: IntervalEstimator, group_count: int
) -> dict[str, Curves]:
    """Return the curves of each evaluated class that has positives and negatives in some fold."""
    predictions = labeled_predictions.found
    example_indices = estimator.jackknife.example_indices
    fold_indices = np.asarray(labeled_predictions.fold)
    # A patient is one trial, regardless of the number of bags and repeats.
    trials_per_prediction = group_count / len(example_indices)
    curves = {}
    class_masks = labeled_predictions.kind.metrics.get_class_masks(labeled_predictions)
    for column, (is_positive, is_negative) in class_masks.items():
        weights = estimator.jackknife.weights * (is_positive | is_negative)
        scores, probabilities = _get_positive_scores(labeled_predictions, column)
        folds = []
        for fold in np.unique(fold_indices):
            mask = (fold_indices == fold) & (weights > 0)
            if 0 < is_positive[mask].sum() < mask.sum():
                folds.append(FoldScores(is_positive[mask], scores[mask], weights[mask]))
        if not folds:
            continue
        calibration = None
        if probabilities is not None:
            calibration = compute_calibration_curve(
                is_positive, probabilities, weights, example_indices, trials_per_prediction
            )
        curves[str(predictions.get_classes()[column])] = Curves(
            roc=compute_mean_roc_curve(folds, trials_per_prediction / estimator.variance_inflation),
            precision_recall=compute_mean_precision_recall_curve(folds),
            calibration=calibration,
        )
    return curves


def compute_decisions(
    labeled_predictions: LabeledPredictions, estimator: IntervalEstimator, example_count: int
) -> Decisions:
    """Return the decision statistics. The first `example_count` predictions are one repeat."""
    column = labeled_predictions.found.positive_index
    y_true, y_pred = (indicators[:, column] for indicators in labeled_predictions.indicators)
    # `labeled_predictions.probabilities` may be cross-calibrated, and so not the model's.
    model_probabilities = labeled_predictions.found.probabilities

    def compute_metrics(weights: FloatArray) -> dict[str, FloatArray]:
        # Predictive values are sensitivity and specificity with the arguments swapped.
        values = {
            "ppv": compute_sensitivity(y_pred, y_true, weights),
            "npv": compute_specificity(y_pred, y_true, weights),
        }
        if model_probabilities is not None:
            values |= compute_calibration_line(y_true, model_probabilities[:, column], weights)
        return values

    weights = estimator.jackknife.weights
    trials = {"ppv": EffectiveTrials(1.0, (y_pred,)), "npv": EffectiveTrials(1.0, (~y_pred,))}
    cell_indices = 2 * ~y_pred + ~y_true
    counts = np.bincount(cell_indices[:example_count], minlength=len(_CONFUSION_CELLS))
    net_benefit = None
    if labeled_predictions.probabilities is not None:
        net_benefit = compute_net_benefit(
            y_true, labeled_predictions.probabilities[:, column], weights
        )
    return Decisions(
        counts=dict(zip(_CONFUSION_CELLS, counts.tolist(), strict=True)),
        metrics=estimator.compute_intervals(compute_metrics, trials),
        net_benefit=net_benefit,
        prevalence=float(np.average(y_true, weights=weights)),
    )


def _get_positive_scores(
    labeled_predictions: LabeledPredictions, column: int
) -> tuple[FloatArray, FloatArray | None]:
    """Return the scores and any probabilities of the positive class of `column`."""
    scores = labeled_predictions.found.ranking_scores[:, column]
    probabilities = labeled_predictions.probabilities
    if probabilities is not None:
        probabilities = probabilities[:, column]
    if labeled_predictions.found.binary_outputs:
        _, positive_index = labeled_predictions.found.binary_outputs[column]
        # The scores of a binary output refer to its second class.
        if positive_index == 0:
            return -scores, None if probabilities is None else 1 - probabilities
    return scores, probabilities
