"""Weighted means, covariances and ratios, vectorized over resamples."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from milcore.linalg import FloatArray, IntArray

# A NumPy scalar for weights of shape (n,), or shape (resamples,) for weights (resamples, n).
MetricValue: TypeAlias = FloatArray


def resolve_weights(weights: ArrayLike | None, values: ArrayLike) -> FloatArray:
    """Return `weights` as floats, or a weight of 1 for each row of `values` if it is None."""
    if weights is None:
        return np.ones(np.shape(values)[0])
    return np.asarray(weights, dtype=float)


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> FloatArray:
    """Return the elementwise ratio, with NaN wherever `denominator` is not positive."""
    ratio: FloatArray = np.divide(
        numerator, np.where(np.greater(denominator, 0), denominator, np.nan)
    )
    return ratio


def compute_weighted_mean(values: ArrayLike, weights: ArrayLike | None = None) -> MetricValue:
    """Return the weighted mean of `values`, shape (n,). For booleans it is a proportion."""
    weights = resolve_weights(weights, values)
    return divide_or_nan(weights @ np.asarray(values, dtype=float), weights.sum(axis=-1))


def compute_squared_error(
    y_true: ArrayLike, y_pred: ArrayLike, weights: ArrayLike | None = None
) -> MetricValue:
    """Return the mean squared error. For inputs of shape (n, k) it is summed over the columns."""
    squared_errors = (np.asarray(y_true, dtype=float) - np.asarray(y_pred)) ** 2
    row_errors = squared_errors.reshape(len(squared_errors), -1).sum(axis=1)
    return compute_weighted_mean(row_errors, weights)


def compute_covariance(first: ArrayLike, second: ArrayLike, weights: FloatArray) -> MetricValue:
    """Return the weighted covariance of two arrays that broadcast to the shape of `weights`."""
    products = weights * _center_values(first, weights) * _center_values(second, weights)
    return divide_or_nan(products.sum(axis=-1), weights.sum(axis=-1))


def average_defined_values(values: Sequence[MetricValue]) -> MetricValue:
    """Return the mean of several metric values, ignoring NaN. It is NaN if all of them are."""
    # The trailing axis keeps the mean a masked array when the values are scalars.
    masked_values = np.ma.masked_invalid(np.array(values)[..., None])
    mean: MetricValue = masked_values.mean(axis=0).filled(np.nan)[..., 0]
    return mean


def compute_ratio_within_folds(
    compute_terms: Callable[..., tuple[MetricValue, MetricValue]],
    fold: IntArray | None,
    weights: ArrayLike | None,
    *columns: ArrayLike,
) -> MetricValue:
    """Sum a numerator and a denominator over the folds, and return their ratio.

    Each fold's model has a different offset and slope, so scores from two folds are not comparable.

    Args:
        compute_terms: Called with one fold's part of each of `columns` and then of `weights`.
            Returns the numerator and the denominator.
        fold: The fold of each example, shape (n,). None puts all examples in one fold.
        weights: Shape (n,) or (resamples, n).
        columns: Arrays of shape (n,).
    """
    weights = resolve_weights(weights, columns[0])
    arrays = [np.asarray(column) for column in columns]
    if fold is None:
        return divide_or_nan(*compute_terms(*arrays, weights))
    fold_terms = []
    for fold_index in np.unique(fold):
        indices = np.flatnonzero(fold == fold_index)
        fold_arrays = [array[indices] for array in arrays]
        fold_terms.append(compute_terms(*fold_arrays, weights[..., indices]))
    numerator, denominator = np.sum(fold_terms, axis=0)
    return divide_or_nan(numerator, denominator)


def _center_values(values: ArrayLike, weights: FloatArray) -> FloatArray:
    """Subtract the weighted mean. The result has the shape of `weights`."""
    broadcast_values = np.broadcast_to(np.asarray(values, dtype=float), weights.shape)
    # Shifting by a value of positive weight first gives a constant a variance of exactly 0.
    reference = np.take_along_axis(broadcast_values, weights.argmax(axis=-1, keepdims=True), -1)
    shifted: FloatArray = broadcast_values - reference
    weighted_sum = (weights * shifted).sum(axis=-1, keepdims=True)
    return shifted - divide_or_nan(weighted_sum, weights.sum(axis=-1, keepdims=True))
