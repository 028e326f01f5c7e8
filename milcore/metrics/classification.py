"""Metrics for binary and ordinal classification.

Inputs have shape (n,) unless stated otherwise, and `weights` has shape (n,) or (resamples, n).
"""

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray
from milcore.metrics.averaging import (
    MetricValue,
    compute_covariance,
    compute_ratio_within_folds,
    compute_squared_error,
    compute_weighted_mean,
    divide_or_nan,
    resolve_weights,
)


def compute_sensitivity(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return the true positive rate of boolean predictions."""
    weights = resolve_weights(weights, y_true)
    positives = np.asarray(y_true, dtype=float)
    return divide_or_nan(weights @ (positives * np.asarray(y_pred)), weights @ positives)


def compute_specificity(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return the true negative rate of boolean predictions."""
    return compute_sensitivity(np.logical_not(y_true), np.logical_not(y_pred), weights)


def compute_brier_score(
    y_true: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return the mean squared error of probabilities; for shape (n, k), summed over the classes."""
    return compute_squared_error(y_true, probabilities, weights)


def compute_auc(
    y_true: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    fold: IntArray | None = None,
) -> MetricValue:
    """Return the probability that a positive outscores a negative of the same `fold`.

    A tie counts as one half.
    """
    return compute_ratio_within_folds(_count_ordered_pairs, fold, weights, y_true, scores)


def compute_average_precision(
    y_true: ArrayLike,
    scores: ArrayLike,
    weights: ArrayLike | None = None,
    fold: IntArray | None = None,
) -> MetricValue:
    """Return the mean, over the positives, of the precision at their score within their `fold`."""
    return compute_ratio_within_folds(_sum_precisions, fold, weights, y_true, scores)


def compute_roc_curve(
    y_true: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the false and the true positive rates at decreasing thresholds, starting from 0.

    `weights` must have shape (n,).
    """
    positives, negatives = sum_weights_by_score(y_true, scores, weights)
    false_positive_rates = divide_or_nan(np.r_[0, negatives.cumsum()], negatives.sum())
    true_positive_rates = divide_or_nan(np.r_[0, positives.cumsum()], positives.sum())
    return false_positive_rates, true_positive_rates


def compute_quadratic_kappa(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return Cohen's kappa with quadratic weights, for ordinal classes encoded by their rank."""
    weights = resolve_weights(weights, y_true)
    mean_shift = compute_weighted_mean(y_true, weights) - compute_weighted_mean(y_pred, weights)
    true_variance = compute_covariance(y_true, y_true, weights)
    predicted_variance = compute_covariance(y_pred, y_pred, weights)
    chance_error = true_variance + predicted_variance + mean_shift**2
    return 1 - divide_or_nan(compute_squared_error(y_true, y_pred, weights), chance_error)


def sum_weights_by_score(
    y_true: ArrayLike, scores: ArrayLike, weights: ArrayLike | None
) -> tuple[FloatArray, FloatArray]:
    """Return the total weight of the positives and of the negatives at each distinct score.

    The last axis of both arrays runs from the highest score to the lowest.
    """
    negated_scores = -np.asarray(scores, dtype=float)
    order = np.argsort(negated_scores)
    sorted_weights = resolve_weights(weights, scores).take(order, axis=-1)
    positives = sorted_weights * np.asarray(y_true, dtype=bool)[order]
    negatives = sorted_weights - positives
    tie_starts = np.flatnonzero(np.r_[True, np.diff(negated_scores[order]) != 0])
    if len(tie_starts) == len(order):
        return positives, negatives
    return np.add.reduceat(positives, tie_starts, -1), np.add.reduceat(negatives, tie_starts, -1)


def _count_ordered_pairs(
    y_true: ArrayLike, scores: ArrayLike, weights: FloatArray
) -> tuple[MetricValue, MetricValue]:
    """Return the weight of the correctly ordered (positive, negative) pairs, and of all pairs."""
    positives, negatives = sum_weights_by_score(y_true, scores, weights)
    positives_above = positives.cumsum(axis=-1) - positives / 2
    ordered_weight = (negatives * positives_above).sum(axis=-1)
    return ordered_weight, positives.sum(axis=-1) * negatives.sum(axis=-1)


def _sum_precisions(
    y_true: ArrayLike, scores: ArrayLike, weights: FloatArray
) -> tuple[MetricValue, MetricValue]:
    """Return the weighted sum of the precision at each positive, and the positives' weight."""
    positives, negatives = sum_weights_by_score(y_true, scores, weights)
    predicted_positives = np.maximum((positives + negatives).cumsum(axis=-1), 1e-300)
    precisions = positives.cumsum(axis=-1) / predicted_positives
    # Without a negative every order is perfect, so such a fold is excluded.
    has_negatives = negatives.sum(axis=-1) > 0
    precision_sum = (positives * precisions).sum(axis=-1)
    return has_negatives * precision_sum, has_negatives * positives.sum(axis=-1)
