"""Keeps the tuner from learning the bag size, which reflects how a specimen was sampled.

Maxima, kernels and the variance of a mean all depend on the size, so no choice of features hides
it. The training set is changed instead, until size and target are uncorrelated.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from scipy.stats import rankdata

from milcore.core import LabelKind, Sample
from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.tuning.bag_padding import pad_negative_bags
from milcore.tuning.inputs import TuningInputs
from milcore.utils import InputError, Option

# A target column depends on the size if it exceeds all three limits.
MIN_CORRELATION = 0.3  # About an AUC of 0.68 for two classes of equal frequency.
MIN_Z_SCORE = 3.5  # Of that correlation. Chance exceeds it in about 1 of 500 training sets.
MIN_SIZE_RATIO = 1.25  # A smaller difference, such as one added witness, barely changes a score.
MIN_BAG_COUNT = 20  # With fewer, the z-score is unreliable.
MIN_COVARIATE_CORRELATION = 0.99  # A covariate with this rank correlation is the size.
# Limits on the effective number of bags after weighting, as a fraction of that before.
PADDING_EFFECTIVE_FRACTION = 0.5  # Below this, padding is preferred, since it keeps every bag.
MIN_EFFECTIVE_FRACTION = 0.3  # Below this, the sizes overlap too little to fit a model.
_MIN_RETAINED_FRACTION = 0.5  # Of a class's weight. With less, balancing has removed the class.
# The first only keeps the weights finite if no weights can balance the sizes.
_MULTIPLIER_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_RANK_TOLERANCE = 1e-6  # A smaller relative singular value is rounding error.


@dataclass(frozen=True, eq=False)
class SizeWeights:
    """Weights under which bag size and target are as uncorrelated as the data permit.

    Attributes:
        factors: The factor of each bag's sample weight, shape (n_bags,).
        correlation: The largest correlation of a target column with the size, before weighting.
        effective_fraction: The effective number of bags after balancing the most dependent column,
            relative to that before; 0 if no weights balance it.
    """

    factors: FloatArray
    correlation: float
    effective_fraction: float


def balance_bag_sizes(inputs: TuningInputs) -> tuple[TuningInputs, str]:
    """Return inputs whose target is independent of the bag size, and a sentence for `summary_`.

    If the target is already independent, or the size is a covariate, the sentence is empty.

    Raises:
        InputError: If the size cannot be separated from the target.
    """
    size_weights = _compute_input_weights(inputs)
    if size_weights is None:
        return inputs, ""
    correlation = size_weights.correlation
    method = "weighted"
    if size_weights.effective_fraction < PADDING_EFFECTIVE_FRACTION:
        padded_inputs = pad_negative_bags(inputs)
        if padded_inputs is not None:
            inputs = padded_inputs
            size_weights = _compute_input_weights(inputs)
            method = "padded"
    if size_weights is not None:
        if size_weights.effective_fraction < MIN_EFFECTIVE_FRACTION:
            raise _make_inseparable_error(inputs.bags.sizes, correlation)
        inputs = _apply_weight_factors(inputs, size_weights.factors)
    return inputs, (
        f" Bag size correlates with the target (r = {correlation:.2f}), so the training bags were "
        f"{method} to remove that; to use the size, pass it as a covariate."
    )


def compute_size_weights(
    sizes: IntArray, targets: FloatArray, weights: FloatArray
) -> SizeWeights | None:
    """Balance the sizes by entropy; return None if no target column depends on the size.

    The new weights are the closest to `weights`, in Kullback-Leibler divergence, under which each
    target column keeps its mean, and no column correlates with the rank of the size or its square.

    Args:
        sizes: Shape (n_bags,).
        targets: Shape (n_bags, n_columns), with NaN for a missing value.
        weights: Positive, of shape (n_bags,).
    """
    weights = weights / weights.sum()
    targets = _standardize_columns(targets, weights)
    ranks = _standardize_columns(rankdata(sizes)[:, None], weights)
    basis = _make_orthonormal_basis(np.hstack([ranks, ranks**2]), weights)
    correlations = _compute_correlations(basis, targets, weights)
    effective_count = 1 / (weights @ weights)
    min_correlation = max(MIN_CORRELATION, MIN_Z_SCORE / np.sqrt(effective_count))
    is_dependent = correlations > min_correlation
    if is_dependent.any():
        is_dependent &= _has_large_size_ratio(sizes, targets)
    if not is_dependent.any():
        return None

    dependent_columns = targets[:, is_dependent]
    separable_fraction = min(
        _compute_separable_fraction(basis, column[:, None], weights)
        for column in dependent_columns.T
    )
    moments = np.hstack([targets, _multiply_columns(dependent_columns, basis)])
    # If balancing all columns at once leaves too few bags, a larger penalty balances them partly.
    for penalty in _MULTIPLIER_PENALTIES:
        factors = _minimize_divergence(moments, weights, penalty) / weights
        if 1 / (weights @ factors**2) >= MIN_EFFECTIVE_FRACTION:
            break
    return SizeWeights(factors, float(correlations[is_dependent].max()), separable_fraction)


def _compute_separable_fraction(
    basis: FloatArray, column: FloatArray, weights: FloatArray
) -> float:
    """Return the effective fraction of bags after balancing one column; 0 if that fails."""
    moments = np.hstack([column, _multiply_columns(column, basis)])
    balanced_weights = _minimize_divergence(moments, weights, _MULTIPLIER_PENALTIES[0])
    (correlation,) = _compute_correlations(
        _make_orthonormal_basis(basis, balanced_weights),
        _standardize_columns(column, balanced_weights),
        balanced_weights,
    )
    sign_masks = np.hstack([column > 0, column < 0])
    retained_fractions = balanced_weights @ sign_masks / (weights @ sign_masks)
    if correlation > MIN_CORRELATION or retained_fractions.min() < _MIN_RETAINED_FRACTION:
        return 0.0
    return float(1 / (balanced_weights**2 / weights).sum())


def _multiply_columns(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the product of each column of `left` with each column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def make_target_columns(target: LabelKind, sample: Sample) -> FloatArray | None:
    """Return the labels as numbers of shape (n_bags, n_columns); None for an unknown type."""
    if target.is_time_to_event:
        return _compute_martingale_residuals(sample.y[:, 0], sample.y[:, 1])[:, None]
    if target.is_continuous or target.is_ordinal or target.is_multioutput or target.is_multilabel:
        columns = np.asarray(sample.y, dtype=float).reshape(len(sample), -1)
        return np.asarray(rankdata(columns, axis=0, nan_policy="omit"), dtype=float)
    class_codes = target.get_class_codes(sample.y)
    if class_codes is None:
        return None
    return np.asarray(class_codes[:, None] == np.unique(class_codes), dtype=float)


def _compute_input_weights(inputs: TuningInputs) -> SizeWeights | None:
    training = inputs.training
    sizes = training.bags.sizes[inputs.bag_indices]
    if not training.target.pooled or len(sizes) < MIN_BAG_COUNT or np.ptp(sizes) == 0:
        return None
    sample = training.encoded_sample
    if sample.covariates is not None and _contains_size(
        sample.covariates[inputs.bag_indices], sizes
    ):
        return None
    targets = make_target_columns(training.target, sample)
    if targets is None:
        return None
    weights = training.raw_targets.weights[inputs.bag_indices]
    return compute_size_weights(sizes, targets[inputs.bag_indices], weights)


def _contains_size(covariates: FloatArray, sizes: IntArray) -> bool:
    """Return True if a column of `covariates` is a monotonic function of `sizes`."""
    weights = np.full(len(sizes), 1 / len(sizes))
    ranks = _standardize_columns(rankdata(np.column_stack([sizes, covariates]), axis=0), weights)
    correlations = _compute_correlations(ranks[:, :1], ranks[:, 1:], weights)
    return bool(np.any(correlations > MIN_COVARIATE_CORRELATION))


def _has_large_size_ratio(sizes: IntArray, targets: FloatArray) -> BoolArray:
    """Return for each centered column whether a size quartile differs between its two signs."""
    log_sizes = np.log(sizes)
    quartiles = [0.25, 0.5, 0.75]
    is_large = np.zeros(targets.shape[1], dtype=bool)
    for index, column in enumerate(targets.T):
        if column.any():
            upper_sizes = np.quantile(log_sizes[column > 0], quartiles)
            lower_sizes = np.quantile(log_sizes[column < 0], quartiles)
            is_large[index] = np.abs(upper_sizes - lower_sizes).max() > np.log(MIN_SIZE_RATIO)
    return is_large


def _minimize_divergence(moments: FloatArray, weights: FloatArray, penalty: float) -> FloatArray:
    """Return the weights closest to `weights` under which each column of `moments` has mean 0.

    They are proportional to `weights * exp(moments @ m)`, where m minimizes the dual objective.
    """
    log_weights = np.log(weights)

    def compute_dual(multipliers: FloatArray) -> tuple[float, FloatArray]:
        logits = log_weights + moments @ multipliers
        value = logsumexp(logits) + penalty / 2 * multipliers @ multipliers
        return float(value), softmax(logits) @ moments + penalty * multipliers

    result = minimize(compute_dual, np.zeros(moments.shape[1]), jac=True, method="L-BFGS-B")
    return np.asarray(softmax(log_weights + moments @ result.x))


def _standardize_columns(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return columns of weighted mean 0 and variance 1. NaN and constant columns become 0."""
    is_observed = ~np.isnan(values)
    filled_values = np.where(is_observed, values, 0)
    means = weights @ filled_values / np.maximum(weights @ is_observed, np.finfo(float).tiny)
    centered = np.where(is_observed, filled_values - means, 0)
    stds = np.sqrt(weights @ centered**2)
    return np.asarray(centered / np.where(stds > _RANK_TOLERANCE * np.abs(means), stds, np.inf))


def _make_orthonormal_basis(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return standardized, uncorrelated columns that span the centered `values`."""
    centered = values - weights @ values
    _, singular_values, directions = np.linalg.svd(
        np.sqrt(weights)[:, None] * centered, full_matrices=False
    )
    is_kept = singular_values > _RANK_TOLERANCE * singular_values[0]
    return np.asarray(centered @ directions[is_kept].T / singular_values[is_kept])


def _compute_correlations(
    basis: FloatArray, targets: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the multiple correlation of each standardized target with an orthonormal `basis`."""
    return np.asarray(np.linalg.norm((basis.T * weights) @ targets, axis=0))


def _compute_martingale_residuals(events: FloatArray, times: FloatArray) -> FloatArray:
    """Return each event indicator minus the Nelson-Aalen cumulative hazard at its time."""
    _, time_indices, counts = np.unique(times, return_inverse=True, return_counts=True)
    at_risk_counts = np.cumsum(counts[::-1])[::-1]
    cumulative_hazards = np.cumsum(np.bincount(time_indices, events) / at_risk_counts)
    return np.asarray(events - cumulative_hazards[time_indices])


def _apply_weight_factors(inputs: TuningInputs, factors: FloatArray) -> TuningInputs:
    training = inputs.training
    weights = training.raw_targets.weights.copy()
    weights[inputs.bag_indices] *= factors
    weighted_training = replace(
        training, raw_targets=replace(training.raw_targets, weights=weights)
    )
    vars(weighted_training)["points"] = training.points  # Reuse the cached bag means.
    return replace(inputs, training=weighted_training)


def _make_inseparable_error(sizes: IntArray, correlation: float) -> InputError:
    return InputError(
        f"the bag size ({sizes.min():,} to {sizes.max():,} instances) nearly determines the "
        f"target (r = {correlation:.2f}), and too few bags of similar size differ in their target "
        "to separate the two, so the model would fail on bags of other sizes. Sample the same "
        "number of instances from every bag; or, if the size is valid evidence, pass each bag's "
        "instance count as a ",
        Option("covariate"),
    )
