"""Kernel ridge regression with the exact kernel: its penalty and its out-of-fold scores."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from milcore.linalg import BoolArray, FloatArray, IntArray
from milcore.preprocessing.bag_regression import RegressionTask
from milcore.utils import SolverError
from milcore_estimators.gaussian_process._kernels import Kernel

# Added to every kernel value, which is at most about 1, as an almost unpenalized intercept.
# Without it, a held-out bag could be inferred from the sum of the other centered rows.
KERNEL_OFFSET = 10.0
PENALTY_GRID = np.logspace(-3.5, 2, 23)


class OutputGroup(NamedTuple):
    """Outputs that are observed for the same bags, and so share a penalty and a factorization.

    Attributes:
        columns: Shape (n_outputs,). Their indices among all outputs.
        targets: Shape (n_bags, n_outputs).
        sqrt_weights: Shape (n_bags,).
    """

    columns: IntArray
    targets: FloatArray
    sqrt_weights: FloatArray
    penalty: float


class PenaltySelection(NamedTuple):
    """A noise-to-signal ratio, and its negative log marginal likelihood."""

    penalty: float
    negative_log_likelihood: float


def select_penalty(
    kernel: Kernel, targets: FloatArray, sqrt_weights: FloatArray, indices: IntArray
) -> PenaltySelection:
    """Return the noise-to-signal ratio of highest marginal likelihood for the bags at `indices`."""
    if len(indices) < 2:
        return PenaltySelection(1.0, np.inf)
    sqrt_weights = sqrt_weights[indices]
    gram = (kernel.compute_gram(indices) + KERNEL_OFFSET) * np.outer(sqrt_weights, sqrt_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    projections = eigenvectors.T @ (sqrt_weights[:, None] * targets[indices])
    squared_projections = np.sum(projections**2, axis=1)
    penalties = PENALTY_GRID * np.mean(sqrt_weights**2)
    variances = eigenvalues.clip(min=0) + penalties[:, None]
    # The signal variance is profiled out of the likelihood.
    data_term = np.log(np.sum(squared_projections / variances, axis=1) + 1e-300)
    negative_log_likelihoods = ((len(indices) - 1) * data_term + np.log(variances).sum(axis=1)) / 2
    best_penalty = penalties[np.argmin(negative_log_likelihoods)]
    return PenaltySelection(float(best_penalty), float(negative_log_likelihoods.min()))


def factorize_gram(gram: FloatArray, sqrt_weights: FloatArray, penalty: float) -> FloatArray:
    """Return the lower Cholesky factor of the weighted, penalized `gram`, which is overwritten.

    Args:
        sqrt_weights: Shape (n_bags, 1).
    """
    gram += KERNEL_OFFSET
    gram *= sqrt_weights
    gram *= sqrt_weights.T
    gram[np.diag_indices_from(gram)] += penalty
    cholesky, info = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
    if info != 0:
        raise SolverError(
            f"the kernel matrix of {len(gram)} bags is not positive definite with "
            f"penalty={penalty:.3g}"
        )
    return np.asarray(cholesky)


class LocalModel:
    """A weighted kernel ridge regression on the bags at `train_indices`.

    Let P be the inverse of the penalized kernel matrix, and a = P y. Excluding the bags I changes
    a by -P[:, I] c, where c solves P[I, I] c = a[I]. Their out-of-fold scores are then y[I] - c.
    """

    def __init__(self, kernel: Kernel, train_indices: IntArray, outputs: OutputGroup) -> None:
        self._kernel = kernel
        self._train_indices = train_indices
        self._sqrt_weights = outputs.sqrt_weights
        # The fit to an additional column of ones is the response to a shift of the targets.
        self._targets = np.column_stack([outputs.targets, np.ones(len(outputs.targets))])

        train_sqrt_weights = outputs.sqrt_weights[train_indices, None]
        gram = kernel.compute_gram(train_indices)
        cholesky = factorize_gram(gram, train_sqrt_weights, outputs.penalty)
        weighted_targets = train_sqrt_weights * self._targets[train_indices]
        self._solution = cho_solve((cholesky, True), weighted_targets, check_finite=False)
        # P = R^T R. Only small blocks of P are needed, so it is never formed.
        self._inverse_factor = lapack.dtrtri(cholesky, lower=True, overwrite_c=True)[0]

    def predict_out_of_fold(self, task: RegressionTask, is_assigned: BoolArray) -> FloatArray:
        """Return (n_bags, n_scores) out-of-fold scores, which are 0 unless `is_assigned`."""
        scores = np.zeros_like(self._targets)
        weights = self._sqrt_weights**2
        total_weight = self._sqrt_weights @ self._sqrt_weights
        for bag_indices, test_weights in task.holdout_sets:
            is_needed = is_assigned[bag_indices].any(axis=1)
            sets = bag_indices[is_needed]
            set_test_weights = (test_weights * is_assigned[bag_indices])[is_needed]
            predictions = self._predict_excluded(sets, set_test_weights)
            # Without a set, the remaining residuals no longer sum to 0. Their mean is
            # anticorrelated with the set's labels, so the response to it is subtracted.
            remaining_weight = np.maximum(total_weight - weights[sets].sum(axis=1), 1e-9)
            excluded_sum = np.einsum("ms,msk->mk", weights[sets], self._targets[sets])
            remaining_mean = -excluded_sum / remaining_weight[:, None]
            centered_predictions = predictions - predictions[..., -1:] * remaining_mean[:, None]
            scores[sets] += set_test_weights[..., None] * centered_predictions
        return scores[:, :-1]

    def _predict_excluded(self, sets: IntArray, test_weights: FloatArray) -> FloatArray:
        """Predict each set from the model without it; shape (n_sets, set_size, n_scores + 1)."""
        local_indices = np.full(len(self._targets), -1)
        local_indices[self._train_indices] = np.arange(len(self._train_indices))
        set_indices = local_indices[sets]
        is_member = set_indices >= 0
        factors = self._inverse_factor.T[set_indices] * is_member[..., None]
        # A bag outside this model needs no exclusion. An identity row makes its entry of c zero.
        blocks = factors @ factors.swapaxes(1, 2) + np.eye(sets.shape[1]) * ~is_member[..., None]
        corrections = np.linalg.solve(blocks, self._solution[set_indices] * is_member[..., None])
        is_fitted = is_member & (self._sqrt_weights[sets] > 0)
        divisors = np.where(is_fitted, self._sqrt_weights[sets], 1)[..., None]
        predictions: FloatArray = self._targets[sets] - corrections / divisors

        # Other bags are predicted from their kernel values and the corrected solution.
        is_unseen = ~is_fitted & (test_weights > 0)
        if is_unseen.any():
            unseen_sets = np.nonzero(is_unseen)[0]
            values = self._kernel.compute_block(sets[is_unseen], self._train_indices)
            values = (values + KERNEL_OFFSET) * self._sqrt_weights[self._train_indices]
            projected_values = values @ self._inverse_factor.T
            sensitivities = np.array(
                [factors[i] @ row for i, row in zip(unseen_sets, projected_values, strict=True)]
            )
            shifts = np.einsum("ms,msk->mk", sensitivities, corrections[unseen_sets])
            predictions[is_unseen] = values @ self._solution - shifts
        return predictions
