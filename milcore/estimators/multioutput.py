"""Preparation of a multi-output fit: each output's direction, and its shared-factor loading."""

from dataclasses import replace

import numpy as np

from milcore.core import Sample
from milcore.estimators.direction import compute_direction_z_scores, is_symmetric
from milcore.estimators.training_data import TrainingData
from milcore.linalg import FloatArray
from milcore.targets import SupportsOutputFlipping
from milcore.utils import InputError, Option

_SIGNIFICANCE_Z_SCORE = 2.0  # A correlation with a smaller Fisher z-score is treated as 0.
_MAX_CORRELATION = 0.999  # Keeps the Fisher transform finite.
_MAX_LOADING = 0.95  # Below 1, so that every output keeps some output-specific weights.
_FACTORING_ITERATIONS = 20  # Enough for loadings that are rounded to three decimals.


def resolve_output_directions(training: TrainingData, direction: str | None) -> TrainingData:
    """Re-encode a multi-output target so that the highest instance scores set each output.

    Any other target is returned unchanged.
    """
    target = training.target
    if not (target.is_multioutput and isinstance(target, SupportsOutputFlipping)):
        return training
    if direction is not None and target.is_continuous:
        z_scores = np.full(target.output_count, np.inf if direction == "lowest" else -np.inf)
    elif direction == "lowest":
        raise InputError(Option("direction", direction), " does not apply to classes")
    elif is_symmetric(training.reduction, training.bags.sizes):
        return training
    elif training.bags.marks is not None and np.any(training.bags.marks == 1):
        return training  # The marks identify the witnesses of the positive classes.
    else:
        sample = training.get_sample(target)
        weights = sample.weights[:, None] * ~np.isnan(sample.y)
        z_scores = compute_direction_z_scores(
            training.points, sample.offsets, np.nan_to_num(sample.y), weights
        )
        # An output with few labeled bags takes its direction from correlated outputs.
        z_scores += _compute_significant_correlations(sample) @ z_scores
    encoding = replace(training.encoding, target=target.flip_outputs(z_scores))
    return replace(training, encoding=encoding)


def compute_factor_loadings(sample: Sample) -> FloatArray:
    """Fit a one-factor model to the correlations of the outputs, by principal axis factoring.

    Returns:
        The loadings, shape (n_outputs,). An output with no significant correlation has 0.
    """
    correlations = _compute_significant_correlations(sample)
    loadings = np.sqrt(np.abs(correlations).max(axis=1))
    for _ in range(_FACTORING_ITERATIONS):
        eigenvalues, eigenvectors = np.linalg.eigh(correlations + np.diag(loadings**2))
        loadings = eigenvectors[:, -1] * np.sqrt(max(eigenvalues[-1], 0))
        loadings = loadings.clip(-_MAX_LOADING, _MAX_LOADING)
    return np.asarray(loadings.round(3))


def _compute_significant_correlations(sample: Sample) -> FloatArray:
    """Return the pairwise correlations of the outputs, shape (n_outputs, n_outputs).

    The diagonal and the insignificant entries are 0.
    """
    import pandas as pd

    y = sample.y[sample.weights > 0]
    is_observed = (~np.isnan(y)).astype(float)
    pair_counts = is_observed.T @ is_observed
    correlations = np.nan_to_num(pd.DataFrame(y).corr().to_numpy())
    correlations = correlations.clip(-_MAX_CORRELATION, _MAX_CORRELATION)
    z_scores = np.abs(np.arctanh(correlations)) * np.sqrt(np.maximum(pair_counts - 3, 0))
    is_off_diagonal = ~np.eye(len(correlations), dtype=bool)
    return np.where((z_scores > _SIGNIFICANCE_Z_SCORE) & is_off_diagonal, correlations, 0)
