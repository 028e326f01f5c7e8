"""Platt scaling."""

import numpy as np
from scipy import sparse

from milcore.calibration.calibrator import Calibrator
from milcore.calibration.score_loss import ScoreLoss
from milcore.core import LOGISTIC
from milcore.linalg import BoolArray, FloatArray
from milcore.optimize import PooledLoss

MIN_RELATIVE_STD = 1e-6  # Scores that vary less are constant up to rounding error.


def fit_platt_scaling(
    scores: FloatArray, y_true: BoolArray, sample_weights: FloatArray | float
) -> FloatArray:
    """Fit the slope a >= 0 and intercept b for which sigmoid(a * score + b) is a probability.

    Platt's smoothed targets keep a finite when the classes are separable. The slope is then shrunk
    by 1 - 1 / z^2, where z is the score test statistic for a > 0, so that uninformative scores give
    the base rate.

    Args:
        scores: Shape (n_samples, n_outputs).
        y_true: Whether each example is positive. Broadcasts to the shape of `scores`.
        sample_weights: Broadcasts to the shape of `scores`.

    Returns:
        Array of shape (2, n_outputs). The slopes and the intercepts.
    """
    scores, is_positive, weights = np.broadcast_arrays(scores, y_true, sample_weights)
    weights = weights * np.count_nonzero(weights, axis=0) / weights.sum(axis=0)
    positive_count = np.sum(weights * is_positive, axis=0)
    negative_count = np.sum(weights * ~is_positive, axis=0)
    targets = np.where(
        is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2)
    )

    mean = np.average(scores, axis=0, weights=weights)
    std = np.sqrt(np.average((scores - mean) ** 2, axis=0, weights=weights))
    std[std <= MIN_RELATIVE_STD * np.maximum(1, np.abs(mean))] = np.inf
    standardized_scores = np.where(weights > 0, scores - mean, 0) / std

    base_rate = np.average(targets, axis=0, weights=weights)
    weighted_scores = weights * standardized_scores
    null_variance = np.sum(weighted_scores**2, axis=0) * base_rate * (1 - base_rate)
    z_score = np.sum(weighted_scores * targets, axis=0) / np.sqrt(null_variance + 1e-9)
    shrinkage = 1 - 1 / np.maximum(z_score, 1) ** 2

    # Each example appears as a positive with weight `target`, and as a negative with the rest.
    doubled_scores = np.vstack([standardized_scores, standardized_scores])[:, None]
    doubled_weights = np.vstack([weights * targets, weights * (1 - targets)])
    loss = _make_logistic_loss(np.repeat([1.0, -1.0], len(scores)))
    calibrator = Calibrator(loss, np.ones(len(doubled_scores)), auxiliary_penalties=0.0)
    slopes = calibrator.fit(doubled_scores, train_weights=doubled_weights).slopes[0] * shrinkage
    refit = calibrator.fit(slopes * doubled_scores, fit_slopes=False, train_weights=doubled_weights)
    return np.array([slopes / std, refit.auxiliary_weights[0] - slopes * mean / std])


def _make_logistic_loss(signs: FloatArray) -> ScoreLoss:
    """Return the logistic loss of the margins `signs * (score + intercept)`."""
    design = sparse.hstack([sparse.diags_array(signs), signs[:, None]], format="csr")
    pooled_loss = PooledLoss(((LOGISTIC, slice(None)),), design, np.zeros((1, 1)), np.ones((1, 1)))
    return ScoreLoss(pooled_loss, sparse.eye_array(len(signs), format="csr"))
