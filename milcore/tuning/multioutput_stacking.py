"""Lets each of several outputs use the scores of the others, where that significantly helps."""

from typing import NamedTuple

import numpy as np

from milcore.calibration.calibrator import Residuals
from milcore.linalg import FloatArray
from milcore.tuning.config import SearchConfig


class _LinearFit(NamedTuple):
    columns: list[int]
    coefs: FloatArray
    squared_error: float


def fit_stacking_matrix(
    scores: FloatArray, residuals: Residuals, config: SearchConfig
) -> FloatArray:
    """Return the (n_outputs, n_outputs) matrix M for which `scores @ M.T` predicts best.

    Each output starts from its score, and adds those of other outputs by forward selection.
    """
    matrix = np.eye(scores.shape[1])
    for output, is_observed in enumerate(residuals.weights.T > 0):
        targets = residuals.values[is_observed, output]
        weights = residuals.weights[is_observed, output]
        fit = _select_forward(scores[is_observed], targets, weights, output, config)
        if len(fit.columns) > 1:
            matrix[output, fit.columns] = fit.coefs
        # Uninformative out-of-fold scores are anticorrelated with the labels, unlike new scores.
        matrix[output, output] = max(matrix[output, output], 0)
    return matrix


def _select_forward(
    scores: FloatArray,
    targets: FloatArray,
    weights: FloatArray,
    first_column: int,
    config: SearchConfig,
) -> _LinearFit:
    """Add the best remaining column of `scores` while its F statistic is significant."""
    fit = _fit_least_squares(scores, targets, weights, [first_column])
    while len(fit.columns) < scores.shape[1]:
        degrees_of_freedom = len(targets) - len(fit.columns) - 2
        if degrees_of_freedom < config.stacking_min_degrees_of_freedom:
            break
        extended_fits = [
            _fit_least_squares(scores, targets, weights, [*fit.columns, column])
            for column in range(scores.shape[1])
            if column not in fit.columns
        ]
        best = min(extended_fits, key=lambda extended: extended.squared_error)
        reduction = fit.squared_error - best.squared_error
        if reduction * degrees_of_freedom <= config.stacking_f_threshold * best.squared_error:
            break
        fit = best
    return fit


def _fit_least_squares(
    scores: FloatArray, targets: FloatArray, weights: FloatArray, columns: list[int]
) -> _LinearFit:
    """Regress `targets` on `columns` of `scores` and an intercept, which is not returned."""
    sqrt_weights = np.sqrt(weights)
    design = np.column_stack([scores[:, columns], np.ones(len(targets))]) * sqrt_weights[:, None]
    weighted_targets = targets * sqrt_weights
    coefs = np.linalg.lstsq(design, weighted_targets)[0]
    squared_error = float(np.sum((design @ coefs - weighted_targets) ** 2))
    return _LinearFit(columns, coefs[:-1], squared_error)
