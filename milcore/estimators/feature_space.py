"""The feature space of a model's weights: the original features, or a kernel expansion.

A weight matrix has one row per block. Its columns are the coordinates of the feature space, then
the auxiliary columns (covariates and thresholds), then the intercept.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milcore.core import MEAN, Reduction, Sample
from milcore.data import Bags, make_points
from milcore.estimators.parameters import check_parameters
from milcore.estimators.validation import check_finite
from milcore.kernels import KernelFunction, ScaledPoints, compute_bag_normalizers, make_kernel_rows
from milcore.linalg import FloatArray, IntArray, Kernel, Matrix, Points, is_sparse, spread, to_dense
from milcore.persistence import stored_as
from milcore.persistence.validation import check_attribute, is_finite_array, is_number


@stored_as("Space")
@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """The map from instances to the coordinates that the weights apply to.

    Attributes:
        kernel_spec: "linear", the name of a kernel, or a kernel function.
        normalize_bags: Whether each bag is scaled so that its mean has unit norm.
        support_vectors: The instances of a fitted kernel expansion, shape (n_support, n_features).
        support_indices: Their indices among the training instances; None for Nyström landmarks.
    """

    n_features: int
    kernel_spec: str | Kernel = "linear"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    normalize_bags: bool = False
    support_vectors: Matrix | None = None
    support_indices: IntArray | None = None

    @property
    def kernel(self) -> Kernel | None:
        """The kernel function; None for a linear model."""
        if self.kernel_spec == "linear":
            return None
        return KernelFunction(self.kernel_spec, self.gamma, self.degree, self.coef0)

    @property
    def dimension(self) -> int:
        """The number of coordinates: n_features, or n_support for a kernel expansion."""
        if self.support_vectors is None:
            return self.n_features
        return int(self.support_vectors.shape[0])

    def transform_bags(self, bags: Bags, weights: Matrix) -> tuple[Points, FloatArray]:
        """Return the instances of `bags` in this space, and the dense weights that score them.

        If `weights` is sparse, both are restricted to the features that have a nonzero weight.
        """
        X = bags.X
        if is_sparse(weights):
            # Column 0 is always included, so that at least one feature remains.
            columns = np.union1d(weights.indices[weights.indices < self.dimension], [0])
            X = select_columns(X, columns)
            weights = select_columns(weights, np.r_[columns, self.dimension : weights.shape[1]])
        kernel = self.kernel
        if kernel is None or self.support_vectors is None:
            points = make_points(X)
        else:
            points = make_kernel_rows(X, self.support_vectors, kernel)
        if self.normalize_bags:
            points = ScaledPoints(
                points, spread(compute_bag_normalizers(bags, kernel), bags.offsets)
            )
        return points.with_constant(1.0), to_dense(weights)

    def check_state(self) -> None:
        """Raise `InputError` if the fields loaded from a model file are inconsistent."""
        check_attribute("kernel", (self.kernel is None) == (self.support_vectors is None))
        if self.kernel is None:
            return
        check_parameters({"kernel": self.kernel_spec, "degree": self.degree, "coef0": self.coef0})
        check_attribute(
            "support_vectors_", is_finite_array(self.support_vectors, None, self.n_features)
        )
        check_attribute("gamma_", is_number(self.gamma) and 0 < self.gamma < np.inf)


class FeatureSpacePredictor(NamedTuple):
    """The `Predictor` of a `PlainEstimator`: one weight matrix in one feature space."""

    space: FeatureSpace
    weights: Matrix
    takes_bags: bool
    direction: int = 1

    def transform_sample(self, bags: Bags, sample: Sample) -> tuple[Sample, FloatArray]:
        points, h = self.space.transform_bags(bags, self.weights)
        # A linear bag model needs the instance scores anyway. They propagate NaN, so the
        # finiteness check needs no separate pass.
        mean_scores = None
        if self.takes_bags and self.space.kernel is None and h[:, : points.shape[1]].any():
            with np.errstate(all="ignore"):
                mean_scores = points.compute_pooled_scores(h, bags.offsets, MEAN)
        check_finite(bags, flat=not self.takes_bags, sums=mean_scores)
        return replace(sample, points=points), h

    def instance_scores(self, reduction: Reduction, bags: Bags, sample: Sample) -> FloatArray:
        return reduction.instance_scores(*self.transform_sample(bags, sample))


def select_columns(X: Matrix, columns: IntArray) -> Matrix:
    """Return `X[:, columns]` for sorted `columns`.

    SciPy's column indexing would allocate an array of length n_features.
    """
    if not is_sparse(X):
        return make_points(X).get_rows(np.arange(X.shape[0]))[:, columns]
    new_indices = np.minimum(np.searchsorted(columns, X.indices), len(columns) - 1)
    keep_mask = columns[new_indices] == X.indices
    indptr = np.r_[0, np.cumsum(keep_mask)][X.indptr]
    selection: Matrix = sparse.csr_array(
        (X.data[keep_mask], new_indices[keep_mask], indptr), (X.shape[0], len(columns))
    )
    return selection
