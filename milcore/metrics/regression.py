"""Metrics for continuous targets, with or without censoring.

Inputs have shape (n,), and `weights` has shape (n,) or (resamples, n).
"""

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray
from milcore.metrics.averaging import (
    MetricValue,
    compute_covariance,
    compute_squared_error,
    divide_or_nan,
    resolve_weights,
)
from milcore.metrics.censoring import clip_to_censoring_bounds, parse_censoring_signs

# The ratio of the 95th percentile to the 5th above which a log scale is considered.
MIN_LOG_SCALE_RATIO = 30.0
# Each step halves the interval, so the best constant is located to 1e-9 of the range of y.
_BISECTION_STEPS = 30


def compute_rmse(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return the root mean squared error."""
    return np.sqrt(compute_squared_error(y_true, y_pred, weights))


def compute_r2(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    censoring_signs: IntArray | None = None,
    force_finite: bool = False,
) -> MetricValue:
    """Return R²: 1 minus the squared error relative to that of the best constant prediction.

    Args:
        censoring_signs: From `parse_censoring_signs`. A prediction that satisfies a censoring
            bound has no error, and the same holds for the constant.
        force_finite: If the constant has no error, R² is NaN. With True it is instead 1 for a
            perfect prediction and 0 otherwise, as in scikit-learn.
    """
    y_true = np.asarray(y_true, dtype=float)
    weights = resolve_weights(weights, y_true)
    if censoring_signs is not None and censoring_signs.any():
        error = _sum_censored_errors(y_true, np.asarray(y_pred), weights, censoring_signs)
        constant = _fit_censored_constant(y_true, weights, censoring_signs)
        baseline_error = _sum_censored_errors(y_true, constant, weights, censoring_signs)
        # Bisection leaves a small error where the exact minimum is 0.
        tolerance = 1e-12 * np.ptp(y_true) ** 2 * weights.sum(axis=-1)
        baseline_error = np.where(baseline_error > tolerance, baseline_error, 0.0)
    else:
        error = compute_squared_error(y_true, y_pred, weights)
        baseline_error = compute_covariance(y_true, y_true, weights)
    r2 = 1 - divide_or_nan(error, baseline_error)
    if force_finite:
        return np.where(baseline_error <= 0, 1.0 * (error == 0), r2)
    return r2


def compute_spearman(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return Spearman's rank correlation. Tied values get their mean rank."""
    weights = resolve_weights(weights, y_true)
    true_ranks = _compute_mean_ranks(y_true, weights)
    predicted_ranks = _compute_mean_ranks(y_pred, weights)
    covariance = compute_covariance(true_ranks, predicted_ranks, weights)
    true_variance = compute_covariance(true_ranks, true_ranks, weights)
    predicted_variance = compute_covariance(predicted_ranks, predicted_ranks, weights)
    return divide_or_nan(covariance, np.sqrt(true_variance * predicted_variance))


def compute_regression_metrics(
    y_true: FloatArray,
    y_pred: FloatArray,
    weights: FloatArray,
    relation: ArrayLike | None,
    *,
    allow_log_scale: bool = True,
) -> dict[str, MetricValue]:
    """Return "r2", "rmse" and "spearman" by name, the main metric first.

    Args:
        relation: "<", "=" or ">" for each value. A prediction that satisfies a censoring bound
            has no error. A bound has no rank, so Spearman's correlation excludes it.
        allow_log_scale: If True and `y_true` spans orders of magnitude, "r2_log10" and
            "rmse_log10" come first, because the few largest values would determine R².
    """
    signs = parse_censoring_signs(relation, y_true)
    is_censored = bool(signs.any())
    metrics = {
        "r2": compute_r2(y_true, y_pred, weights, censoring_signs=signs, force_finite=is_censored),
        "rmse": compute_rmse(clip_to_censoring_bounds(y_true, y_pred, relation), y_pred, weights),
        "spearman": compute_spearman(y_true, y_pred, weights * (signs == 0)),
    }
    if not (allow_log_scale and is_log_scaled(y_true, signs)):
        return metrics
    log_pred = np.log10(np.where(y_pred > 0, y_pred, y_true.min()))
    log_metrics = compute_regression_metrics(
        np.log10(y_true), log_pred, weights, relation, allow_log_scale=False
    )
    return {"r2_log10": log_metrics["r2"], "rmse_log10": log_metrics["rmse"], **metrics}


def is_log_scaled(y: FloatArray, censoring_signs: IntArray) -> bool:
    """Return True if `y` is positive, has a wide range, and is far less skewed on a log scale."""
    low, median, high = np.quantile(y, [0.05, 0.5, 0.95])
    if y.min() <= 0:
        return False
    if np.mean(censoring_signs > 0) > 0.05:
        # Censoring hides the upper tail, so the range is extrapolated from the lower half.
        return bool(max(high / low, (median / low) ** 2) > MIN_LOG_SCALE_RATIO)
    if high <= MIN_LOG_SCALE_RATIO * low:
        return False
    return abs(_compute_skewness(np.log(y))) < _compute_skewness(y / y.max()) / 2


def _compute_skewness(values: FloatArray) -> float:
    return float(np.mean((values - values.mean()) ** 3) / values.std() ** 3)


def _mask_satisfied_bounds(
    y_true: FloatArray, y_pred: FloatArray, weights: FloatArray, signs: IntArray
) -> FloatArray:
    """Return `weights`, with 0 where the prediction satisfies a censoring bound."""
    return weights * (signs * (y_pred - y_true) <= 0)


def _sum_censored_errors(
    y_true: FloatArray, y_pred: FloatArray, weights: FloatArray, signs: IntArray
) -> MetricValue:
    active_weights = _mask_satisfied_bounds(y_true, y_pred, weights, signs)
    total: MetricValue = np.sum(active_weights * (y_pred - y_true) ** 2, axis=-1)
    return total


def _fit_censored_constant(y_true: FloatArray, weights: FloatArray, signs: IntArray) -> FloatArray:
    """Return the constant with the least censored squared error, shape (1,) or (resamples, 1)."""
    shape = (*weights.shape[:-1], 1)
    low = np.full(shape, y_true.min())
    high = np.full(shape, y_true.max())
    # The error is convex in the constant, so bisect on the sign of its derivative.
    for _ in range(_BISECTION_STEPS):
        constant: FloatArray = (low + high) / 2
        active_weights = _mask_satisfied_bounds(y_true, constant, weights, signs)
        is_increasing = np.sum(active_weights * (constant - y_true), axis=-1, keepdims=True) > 0
        low = np.where(is_increasing, low, constant)
        high = np.where(is_increasing, constant, high)
    return constant


def _compute_mean_ranks(values: ArrayLike, weights: FloatArray) -> FloatArray:
    """Return the weight of all smaller values plus half that of the equal ones."""
    levels = np.unique(np.asarray(values), return_inverse=True)[1]
    order = np.argsort(levels, kind="stable")
    level_starts = np.flatnonzero(np.diff(levels[order], prepend=-1))
    level_weights = np.add.reduceat(weights[..., order], level_starts, -1)
    level_ranks: FloatArray = level_weights.cumsum(axis=-1) - level_weights / 2
    return level_ranks[..., levels]
