"""The stored form of a Gaussian process: weights of explicit features, and no training row.

The approximate kernel is a weighted sum of the first-order term and the random term of a
`KernelFeatureMap`. The two factors minimize the error against the exact kernel. If the random term
is mostly noise, as for many weakly correlated features, its factor is small.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import nnls

from milcore.linalg import FloatArray, IntArray, is_sparse, to_dense
from milcore.preprocessing.random_features import KernelFeatureMap
from milcore_estimators.gaussian_process._kernels import Kernel
from milcore_estimators.gaussian_process._ridge import KERNEL_OFFSET, OutputGroup, factorize_gram

MAX_MATCHED_BAG_COUNT = 160  # Their pairs are sufficient to estimate two factors.


class FeatureWeights(NamedTuple):
    """One model's fields of `RandomFeatureRegression`. The last axis of each is n_scores."""

    input_weights: FloatArray
    envelope_weights: FloatArray
    random_weights: FloatArray
    intercepts: FloatArray


class ApproximateModel:
    """Kernel ridge regression on the bags at `train_indices`, under the approximate kernel."""

    def __init__(
        self, kernel: Kernel, feature_map: KernelFeatureMap, train_indices: IntArray
    ) -> None:
        self._train_indices = train_indices
        self._origin = feature_map.origin
        self._features = feature_map(kernel.features[train_indices])
        is_linear = feature_map.frequency_count == 0
        # The first-order term is g(x) g(y) (constant + input_factor <x - origin, y - origin>).
        self._constant = 0.0 if is_linear else 1.0
        self._input_factor = kernel.gamma if is_linear else 2 * kernel.gamma
        self._gram = self._compute_first_order_gram()
        self._factors = np.ones(2)
        if not is_linear:
            self._add_random_term(kernel)

    def fit(self, output_groups: Sequence[OutputGroup]) -> FeatureWeights:
        """Return the weights of all outputs."""
        score_count = sum(len(outputs.columns) for outputs in output_groups)
        duals = np.zeros((len(self._train_indices), score_count))
        for outputs in output_groups:
            sqrt_weights = outputs.sqrt_weights[self._train_indices, None]
            cholesky = factorize_gram(self._gram.copy(), sqrt_weights, outputs.penalty)
            weighted_targets = sqrt_weights * outputs.targets[self._train_indices]
            solution = cho_solve((cholesky, True), weighted_targets, check_finite=False)
            duals[:, outputs.columns] = sqrt_weights * solution

        envelope, inputs, random_features = self._features
        first_order_factor, random_factor = self._factors
        first_order_duals = first_order_factor * envelope[:, None] * duals
        dual_sums = first_order_duals.sum(axis=0)
        input_sums = inputs.T @ first_order_duals - np.outer(self._origin, dual_sums)
        input_weights = (self._input_factor * input_sums).astype(np.float32)
        return FeatureWeights(
            input_weights,
            self._constant * dual_sums - self._origin @ input_weights,
            random_features.T @ (random_factor * duals).astype(np.float32),
            KERNEL_OFFSET * duals.sum(axis=0),
        )

    def _compute_first_order_gram(self) -> FloatArray:
        envelope, inputs, _ = self._features
        if is_sparse(inputs):
            projections = inputs @ self._origin - self._origin @ self._origin / 2
            gram = to_dense(inputs @ inputs.T) - projections - projections[:, None]
        else:
            centered_inputs = inputs - self._origin
            gram = centered_inputs @ centered_inputs.T
        gram *= self._input_factor
        gram += self._constant
        gram *= envelope
        gram *= envelope[:, None]
        return np.asarray(gram)

    def _add_random_term(self, kernel: Kernel) -> None:
        """Fit the factors on pairs of distinct bags, and complete the Gram matrix."""
        random_gram = self._features.random_features @ self._features.random_features.T
        stride = -(-len(random_gram) // MAX_MATCHED_BAG_COUNT)
        terms = np.array([self._gram[::stride, ::stride], random_gram[::stride, ::stride]])
        is_distinct = ~np.eye(terms.shape[1], dtype=bool)
        term_values = terms[:, is_distinct].T
        exact_values = kernel.compute_gram(self._train_indices[::stride])[is_distinct]
        # The regression has an intercept, since KERNEL_OFFSET absorbs any constant.
        centered_values = term_values - term_values.mean(axis=0)
        self._factors = nnls(centered_values, exact_values - exact_values.mean())[0]
        intercept = np.mean(exact_values - term_values @ self._factors)

        self._gram *= self._factors[0]
        self._gram += self._factors[1] * random_gram
        # The exact diagonal is 1. The variance that the approximation lacks acts as noise.
        noise_variance = max(0.0, 1 - intercept - self._gram.diagonal().mean())
        self._gram[np.diag_indices_from(self._gram)] += noise_variance
