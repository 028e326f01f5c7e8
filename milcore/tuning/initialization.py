"""Initial weights for the nonconvex fits, and the priorities by which instances are subsampled."""

import numpy as np

from milcore.linalg import (
    FloatArray,
    IntArray,
    Matrix,
    SparseMatrix,
    is_sparse,
    make_csr,
    rank_within_segments,
    spread,
    to_dense,
)
from milcore.preprocessing.bag_statistics import make_averaging_matrix
from milcore.preprocessing.feature_transforms import Transforms, apply_transform_chain
from milcore.preprocessing.scaling import compute_squared_row_norms
from milcore.tuning.config import SearchConfig
from milcore.tuning.ensemble import EnsembleMember
from milcore.tuning.scoring import PooledScorer

STD_SAMPLE_ROWS = 2000  # Sufficient to estimate the std of the scores.
WITNESS_ROWS_PER_BAG = 4  # The mean number of top rows per bag from which a split is computed.
POWER_ITERATION_COUNT = 20


def compute_outlier_priority(chain: Transforms, rows: Matrix, offsets: IntArray) -> FloatArray:
    """Return each row's squared deviation from its bag, in the output space of `chain`."""
    return _compute_squared_deviations(apply_transform_chain(chain, rows), offsets)


def compute_score_priority(
    chain: Transforms, member: EnsembleMember, rows: Matrix, offsets: IntArray
) -> FloatArray:
    """Return each row's highest within-bag z-score, over the scores of `member`.

    `chain` produces the features of `member`.
    """
    scores = member.average_folds().score_rows(apply_transform_chain(chain, rows))
    scores = scores.reshape(-1, rows.shape[0]).T
    averaging = make_averaging_matrix(offsets)
    centered_scores = scores - spread(averaging @ scores, offsets)
    stds = np.sqrt(averaging @ centered_scores**2) + 1e-30
    return np.asarray((centered_scores / spread(stds, offsets)).max(axis=1))


def make_outlier_contrasts(scorer: PooledScorer, features: Matrix) -> SparseMatrix:
    """Return the (n_bags, n_rows) map to each bag's mean of its outliers minus its overall mean."""
    averaging = scorer.subsample.averaging
    offsets = averaging.indptr
    max_count = scorer.config.max_outlier_count
    outlier_counts = spread((np.diff(offsets) // max_count).clip(1, max_count), offsets)
    deviations = _compute_squared_deviations(features[averaging.indices], offsets)
    is_outlier = rank_within_segments(deviations, offsets) < outlier_counts
    values = is_outlier / outlier_counts - averaging.data
    return make_csr(values, averaging.indices, offsets, averaging.shape[1])


def initialize_from_contrasts(
    scorer: PooledScorer, contrasts: SparseMatrix, features: Matrix
) -> FloatArray:
    """Return the direction in which the bags' contrasts covary with the label residuals.

    Returns:
        Array of shape (n_folds, n_scores, n_features).
    """
    residuals = _compute_fold_residuals(scorer)
    bag_count, fold_count, score_count = residuals.shape
    row_coefs = contrasts.T @ residuals.reshape(bag_count, -1)
    row_coefs = row_coefs.reshape(-1, fold_count, score_count)
    row_coefs = row_coefs * scorer.folds.make_row_train_mask()[:, :, None]
    row_coefs = row_coefs.reshape(len(row_coefs), -1).astype(np.float32)
    weights = (features.T @ row_coefs).T.reshape(fold_count, score_count, -1)
    return scale_initial_weights(features, weights, scorer.config)


def scale_initial_weights(
    features: Matrix, weights: FloatArray, config: SearchConfig
) -> FloatArray:
    """Scale each weight vector (last axis) so that its scores have `config.initial_score_std`."""
    sampled_rows = features[:: max(1, features.shape[0] // STD_SAMPLE_ROWS)]
    scores = sampled_rows @ weights.reshape(-1, weights.shape[-1]).T
    stds = scores.std(axis=0).reshape(*weights.shape[:-1], 1)
    return np.asarray(weights * config.initial_score_std / np.where(stds > 0, stds, np.inf))


def initialize_two_witness_types(
    scorer: PooledScorer, features: Matrix, member: EnsembleMember
) -> FloatArray:
    """Split a single-score member along the first principal axis of its witnesses.

    Returns:
        Array of shape (2, n_folds, 1, n_features).
    """
    fold_row_scores = member.score_rows(features)[0, :, 0]
    averaging = scorer.subsample.averaging
    residuals = _compute_fold_residuals(scorer)[:, :, 0]
    train_mask = scorer.folds.make_row_train_mask()
    displacements = np.zeros(member.weights.shape[1:])
    for fold, row_scores in enumerate(fold_row_scores):
        # A row's weight is its softmax weight within its bag, times the bag's residual.
        exponentials = np.exp((row_scores - row_scores.max()).clip(min=-60)) * train_mask[:, fold]
        bag_factors = residuals[:, fold] / (averaging @ exponentials + 1e-30)
        row_weights = (exponentials * (averaging.T @ bag_factors)).clip(min=1e-30)
        witnesses = np.argsort(-row_weights)[: WITNESS_ROWS_PER_BAG * len(residuals)]
        axis = _compute_principal_axis(to_dense(features[witnesses]), row_weights[witnesses])
        axis *= np.copysign(1, axis @ displacements[0, 0])  # Same order of types in every fold.
        norm = np.linalg.norm(member.weights[0, fold, 0])
        displacements[fold, 0] = scorer.config.two_witness_split_distance * norm * axis
    return np.asarray(member.weights + np.array([displacements, -displacements]))


def _compute_principal_axis(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the first weighted principal axis, by power iteration. Centers `rows` in place."""
    weights = (weights / weights.sum()).astype(rows.dtype)  # float64 would copy the rows.
    rows -= weights @ rows
    axis: FloatArray = rows[0]
    for _ in range(POWER_ITERATION_COUNT):
        axis = (weights * (rows @ axis)) @ rows
        axis /= np.linalg.norm(axis) or 1
    return axis


def _compute_squared_deviations(features: Matrix, offsets: IntArray) -> FloatArray:
    """Return each row's squared distance from its bag's mean; from the origin if it is sparse."""
    if is_sparse(features):
        return compute_squared_row_norms(features)
    bag_means = make_averaging_matrix(offsets).astype(features.dtype) @ features
    return compute_squared_row_norms(features - spread(bag_means, offsets))


def _compute_fold_residuals(scorer: PooledScorer) -> FloatArray:
    """Return the weighted residuals in each training set; shape (n_bags, n_folds, n_scores)."""
    residuals = scorer.calibrator.residuals
    weighted_residuals = residuals.values * residuals.weights
    return np.asarray(weighted_residuals[:, None] * scorer.folds.train_weights[:, :, None])
