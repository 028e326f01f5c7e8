"""ROC, precision-recall, calibration and decision curves of a binary target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.metrics import compute_roc_curve, sum_weights_by_score
from milcore.metrics.confidence_intervals import compute_wilson_interval
from milcore.utils import ColumnTable

# The false positive rates and recalls at which the curves of the folds are averaged.
_RATE_GRID = np.linspace(0, 1, 201)
_RISK_THRESHOLDS = np.arange(1, 100) / 100
_MIN_BIN_COUNT = 2
_MAX_BIN_COUNT = 10
# With fewer examples, the observed frequency of a calibration bin is mostly noise.
_EXAMPLES_PER_BIN = 15
# About a dozen steps are usual.
_MAX_NEWTON_STEPS = 50
# Probabilities are clipped this far from 0 and 1, so that their log-odds are finite.
_PROBABILITY_EPSILON = 1e-12


class FoldScores(NamedTuple):
    """The test examples of one fold, with both classes. Arrays have shape (n_examples,)."""

    y_true: BoolArray
    scores: FloatArray
    weights: FloatArray


def compute_mean_roc_curve(
    folds: Sequence[FoldScores], trials_per_prediction: float
) -> ColumnTable:
    """Return the columns `false_positive_rate`, `sensitivity`, and a 95% band `low` to `high`.

    Each fold is weighted by its positive-negative pairs, so the area under the curve is the AUC.

    Args:
        trials_per_prediction: The number of independent observations that one prediction is worth.
    """
    curves = [np.interp(_RATE_GRID, *compute_roc_curve(*fold)) for fold in folds]
    pair_weights = [(fold.weights @ fold.y_true) * (fold.weights @ ~fold.y_true) for fold in folds]
    sensitivity = np.clip(np.average(curves, axis=0, weights=pair_weights), 0, 1)
    y_true = np.concatenate([fold.y_true for fold in folds])
    low, high = compute_wilson_interval(sensitivity, y_true.sum() * trials_per_prediction)
    # The false positive rate is also uncertain, which shifts the curve horizontally.
    low_rate, high_rate = compute_wilson_interval(
        _RATE_GRID, np.sum(~y_true) * trials_per_prediction
    )
    at_low_rate = np.interp(low_rate, _RATE_GRID, sensitivity)
    at_high_rate = np.interp(high_rate, _RATE_GRID, sensitivity)
    lower_margin = np.hypot(sensitivity - low, sensitivity - at_low_rate)
    upper_margin = np.hypot(high - sensitivity, at_high_rate - sensitivity)
    columns = {
        "false_positive_rate": _RATE_GRID,
        "sensitivity": sensitivity,
        "low": np.maximum(sensitivity - lower_margin, 0),
        "high": np.minimum(sensitivity + upper_margin, 1),
    }
    return {name: np.r_[0.0, column] for name, column in columns.items()}


def compute_mean_precision_recall_curve(folds: Sequence[FoldScores]) -> ColumnTable:
    """Return the columns `recall` and `precision`. Each fold is weighted by its positives."""
    curves = []
    positive_weights = []
    for fold in folds:
        positives, negatives = sum_weights_by_score(*fold)
        true_positives = positives.cumsum()
        false_positives = negatives.cumsum()
        recall = true_positives / true_positives[-1]
        precision = true_positives / (true_positives + false_positives)
        curves.append(precision[np.searchsorted(recall, np.maximum(_RATE_GRID, 1e-9) - 1e-12)])
        positive_weights.append(true_positives[-1])
    mean_precision = np.average(curves, axis=0, weights=positive_weights)
    return {"recall": _RATE_GRID, "precision": mean_precision}


def assign_quantile_bins(values: FloatArray, example_count: int) -> IntArray:
    """Return the bin of each value, among as many quantile bins as `example_count` can fill."""
    bin_count = int(np.clip(example_count // _EXAMPLES_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    edges = np.quantile(values, np.linspace(0, 1, bin_count + 1)[1:-1])
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def compute_calibration_curve(
    y_true: BoolArray,
    probabilities: FloatArray,
    weights: FloatArray,
    example_indices: IntArray,
    trials_per_prediction: float,
) -> ColumnTable:
    """Return the columns `predicted`, `observed`, `low`, `high` and `examples`, one row per bin.

    Arrays have shape (n_predictions,). With repeated cross-validation, `example_indices` repeat.
    """
    has_weight = weights > 0
    y_true = y_true[has_weight]
    probabilities = probabilities[has_weight]
    weights = weights[has_weight]
    example_count = len(np.unique(example_indices[has_weight]))
    bins = assign_quantile_bins(probabilities, example_count)
    bin_weights = np.bincount(bins, weights)
    bin_sizes = np.bincount(bins)
    observed = np.minimum(np.bincount(bins, weights * y_true) / bin_weights, 1)
    low, high = compute_wilson_interval(observed, bin_sizes * trials_per_prediction)
    return {
        "predicted": np.bincount(bins, weights * probabilities) / bin_weights,
        "observed": observed,
        "low": low,
        "high": high,
        "examples": np.round(bin_sizes * example_count / len(y_true)).astype(int),
    }


def compute_calibration_line(
    y_true: BoolArray, probabilities: FloatArray, weights: FloatArray
) -> dict[str, FloatArray]:
    """Regress `y_true` on the predicted log-odds.

    Args:
        weights: Shape (n_predictions,) or (n_resamples, n_predictions).

    Returns:
        `calibration_slope`, and `calibration_intercept`, which is fitted with the slope fixed at
        1. Each has one value per row of `weights`, and is NaN where it has no finite estimate.
    """
    clipped = np.clip(probabilities.astype(float), _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON)
    log_odds = logit(clipped)
    weights = weights * len(log_odds) / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    ones = np.ones((len(log_odds), 1))
    scale = log_odds.std() or 1
    design_matrix = np.c_[(log_odds - log_odds.mean()) / scale, ones]
    slope = _fit_logistic_regression(design_matrix, 0, y_true, weights)[..., 0] / scale
    intercept = _fit_logistic_regression(ones, log_odds, y_true, weights)[..., 0]

    # If the classes are separable, the likelihood has no maximum.
    class_log_odds = [
        np.where((weights > 0) & class_mask, log_odds, np.nan) for class_mask in (y_true, ~y_true)
    ]
    class_minima = np.fmin.reduce(class_log_odds, axis=-1)
    class_maxima = np.fmax.reduce(class_log_odds, axis=-1)
    classes_overlap = (class_minima < class_maxima[::-1]).all(axis=0)
    has_both_classes = np.isfinite(class_minima).all(axis=0)
    return {
        "calibration_slope": np.where(classes_overlap, slope, np.nan),
        "calibration_intercept": np.where(has_both_classes, intercept, np.nan),
    }


def compute_net_benefit(
    y_true: BoolArray, probabilities: FloatArray, weights: FloatArray
) -> ColumnTable:
    """Return Vickers and Elkin's decision curve: `threshold`, `model` and `treat_all`.

    The net benefit is the fraction of true positives, minus the fraction of false positives times
    the odds of the threshold.
    """
    odds = _RISK_THRESHOLDS / (1 - _RISK_THRESHOLDS)
    weights = weights / weights.sum()
    is_treated = probabilities >= _RISK_THRESHOLDS[:, None]
    return {
        "threshold": _RISK_THRESHOLDS,
        "model": is_treated @ (weights * y_true) - odds * (is_treated @ (weights * ~y_true)),
        "treat_all": weights @ y_true - odds * (weights @ ~y_true),
    }


def _fit_logistic_regression(
    X: FloatArray, offset: FloatArray | float, y_true: BoolArray, weights: FloatArray
) -> FloatArray:
    """Return unpenalized coefficients for each row of `weights`, by Newton's method."""
    beta = np.zeros((*weights.shape[:-1], X.shape[1]))
    damping = 1e-3 * np.eye(X.shape[1])
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = expit(beta @ X.T + offset)
        curvatures = weights * probabilities * (1 - probabilities)
        hessian = X.T * curvatures[..., None, :] @ X + damping
        gradient = (weights * (y_true - probabilities)) @ X
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        step_size = np.abs(step).max(axis=-1, keepdims=True)
        # A long step can overshoot, so its largest component is limited to 2.
        beta += step / np.maximum(1, step_size / 2)
        if step_size.max() < 1e-8:
            break
    return beta
