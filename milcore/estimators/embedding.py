"""The embedding of training bags in which a solver works, and its inverse for the weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milcore.core import Sample
from milcore.data import Bags, is_dask, make_points, select_rows
from milcore.estimators.feature_space import FeatureSpace, select_columns
from milcore.kernels import (
    check_positive_semidefinite,
    compute_bag_normalizers,
    compute_nystroem_features,
    resolve_gamma,
)
from milcore.linalg import (
    ArrayPoints,
    FloatArray,
    IntArray,
    Kernel,
    KernelPoints,
    Matrix,
    Points,
    is_sparse,
    make_segment_sum_matrix,
    spread,
)
from milcore.utils import InputError, Option

# From this many empty sparse columns on, dropping them costs less than storing their weights.
_MIN_EMPTY_COLUMNS = 2**18
# A dual coefficient below this fraction of the largest one is rounding error.
_SUPPORT_TOLERANCE = 1e-13


class Embedding(NamedTuple):
    """Training bags in the coordinates that the solver uses.

    Attributes:
        export_weights: Maps weights on `points`, shape (n_blocks, points.shape[1]), to a fitted
            feature space and the equivalent weights in it.
    """

    points: Points
    offsets: IntArray
    export_weights: Callable[[FloatArray], tuple[FeatureSpace, Matrix]]

    def embed_sample(self, sample: Sample, intercept_feature_value: float) -> Sample:
        """Return `sample` over the embedded points."""
        points = self.points.with_constant(intercept_feature_value)
        return replace(sample, points=points, offsets=self.offsets)

    def export_model(
        self, h: FloatArray, intercept_feature_value: float
    ) -> tuple[FeatureSpace, Matrix]:
        """Return the fitted feature space, and `h` with the intercept in its last column."""
        dimension = self.points.shape[1]
        space, feature_weights = self.export_weights(h[:, :dimension])
        other_weights = np.column_stack([h[:, dimension:-1], intercept_feature_value * h[:, -1]])
        if is_sparse(feature_weights):
            blocks = [feature_weights, sparse.csr_array(other_weights)]
            return space, sparse.hstack(blocks, format="csr")
        return space, np.hstack([feature_weights, other_weights])


def embed_training_bags(
    bags: Bags,
    points: Points,
    active_rows: IntArray,
    space: FeatureSpace,
    gamma: str | float,
    n_components: int | None,
    seed: int,
) -> Embedding:
    """Embed the training bags in `space`.

    Args:
        points: The instances of `bags`.
        active_rows: The instances with a positive weight, which determine `gamma` and the Nyström
            landmarks.
        space: The unfitted feature space.
        n_components: The number of Nyström features; None for the exact kernel.
    """
    if space.kernel is None:
        embedding = _embed_linear(bags, points, space)
    else:
        active_points = points
        if len(active_rows) < points.shape[0]:
            active_points = make_points(select_rows(bags.X, active_rows))
        space = replace(space, gamma=resolve_gamma(gamma, active_points))
        embedding = _embed_kernel(bags, points, active_rows, space, n_components, seed)
    if space.normalize_bags:
        return _embed_normalized_means(embedding, bags, space.kernel)
    return embedding


def _embed_linear(bags: Bags, points: Points, space: FeatureSpace) -> Embedding:
    """Use the original features, without the empty columns if there are very many."""
    identity = Embedding(points, bags.offsets, lambda weights: (space, weights))
    X = bags.X
    if not is_sparse(X) or bags.n_features <= _MIN_EMPTY_COLUMNS:
        return identity
    nonempty_columns = np.union1d(X.indices, [0])
    n_features = bags.n_features
    if n_features - len(nonempty_columns) < _MIN_EMPTY_COLUMNS:
        return identity

    def export_weights(weights: FloatArray) -> tuple[FeatureSpace, Matrix]:
        compact = sparse.csr_array(weights)
        entries = (compact.data, nonempty_columns[compact.indices], compact.indptr)
        return space, sparse.csr_array(entries, (len(weights), n_features))

    return Embedding(ArrayPoints(select_columns(X, nonempty_columns)), bags.offsets, export_weights)


def _embed_kernel(
    bags: Bags,
    points: Points,
    active_rows: IntArray,
    space: FeatureSpace,
    n_components: int | None,
    seed: int,
) -> Embedding:
    """Use Nyström features, or the exact kernel if `n_components` is None."""
    kernel = space.kernel
    assert kernel is not None
    if space.kernel_spec not in ("rbf", "poly"):
        check_positive_semidefinite(kernel, points)
    if n_components is not None:
        features, landmarks, to_dual = compute_nystroem_features(
            bags.X, kernel, n_components, seed, active_rows
        )
        fitted_space = replace(space, support_vectors=landmarks.copy())
        return Embedding(features, bags.offsets, lambda weights: (fitted_space, weights @ to_dual))
    if is_dask(bags.X):
        raise InputError(
            "an exact kernel needs all instances in one process; for a Dask array, set ",
            Option("n_components"),
        )

    def export_weights(dual_coef: FloatArray) -> tuple[FeatureSpace, Matrix]:
        is_support = np.abs(dual_coef).max(axis=0) > _SUPPORT_TOLERANCE * np.abs(dual_coef).max()
        indices = np.flatnonzero(is_support) if is_support.any() else np.zeros(1, dtype=int)
        support_vectors = points.get_rows(indices).copy()
        fitted_space = replace(space, support_vectors=support_vectors, support_indices=indices)
        return fitted_space, dual_coef[:, indices]

    kernel_points = KernelPoints(points.get_rows(np.arange(points.shape[0])), kernel)
    return Embedding(kernel_points, bags.offsets, export_weights)


def _embed_normalized_means(embedding: Embedding, bags: Bags, kernel: Kernel | None) -> Embedding:
    """Replace each bag of `embedding` with one instance: its mean, scaled to unit norm."""
    row_weights = spread(compute_bag_normalizers(bags, kernel) / bags.sizes, bags.offsets)
    sum_matrix = make_segment_sum_matrix(row_weights, bags.offsets)
    means = embedding.points.make_linear_combinations(sum_matrix)

    def export_weights(weights: FloatArray) -> tuple[FeatureSpace, Matrix]:
        with_zero_intercept = np.pad(weights, ((0, 0), (0, 1)))
        return embedding.export_weights(means.lift_weights(with_zero_intercept)[:, :-1])

    return Embedding(means, np.arange(len(bags) + 1), export_weights)
