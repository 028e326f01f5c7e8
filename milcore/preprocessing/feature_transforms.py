"""Fitted feature transforms. Model files store them, so their behavior must never change.

Transforms form a tree. They are stored in a dict by name, and each one reads the output of the
transform that its `parent` names. `RAW_INPUT` names the user's rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from milcore.linalg import FloatArray, IntArray, Matrix, SparseMatrix, is_sparse, to_dense
from milcore.persistence import stored_as
from milcore.preprocessing.bag_statistics import compute_bag_extremes
from milcore.preprocessing.clustering import find_nearest_centers
from milcore.preprocessing.scaling import apply_scaling, compute_squared_row_norms

RAW_INPUT = ""
KERNEL_CHUNK_ROWS = 1024  # Bounds the memory of the kernel matrix at prediction time.


@dataclass(frozen=True, eq=False)
class FeatureTransform:
    """A fitted map that is applied to the output of the transform named `parent`."""

    parent: str

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> Matrix:
        """Transform `rows`.

        Args:
            rows: Matrix of shape (n_rows, n_features).
            averaging: Sparse matrix of shape (n_bags, n_rows). From `make_averaging_matrix`.
                Required by transforms that aggregate bags.

        Returns:
            Matrix of shape (n_rows, n_outputs), or (n_bags, n_outputs) for an aggregation.
        """
        raise NotImplementedError

    def compose_weights(self, W: FloatArray) -> tuple[FloatArray, FloatArray] | None:
        """Return (V, b) such that `self(x) @ W == x @ V + b`, or None if it is not affine."""
        return None


@stored_as("Columns")
@dataclass(frozen=True, eq=False)
class ColumnSelection(FeatureTransform):
    """Converts the user's rows to the columns, dtype and storage format of training."""

    column_indices: IntArray | None = None
    keep_sparse: bool = False

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> Matrix:
        dtype = np.float32 if rows.dtype in (np.float16, np.float32) else float
        rows = rows.astype(dtype, copy=False)
        if self.column_indices is not None:
            rows = rows[:, self.column_indices]
        return sparse.csr_array(rows) if self.keep_sparse else to_dense(rows)


@stored_as("Bounded")
@dataclass(frozen=True, eq=False)
class RangeClipping(FeatureTransform):
    """Clips dense rows to [low, high], and multiplies by `factor` to fit the range of float32."""

    low: FloatArray
    high: FloatArray
    factor: float

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        clipped_rows: FloatArray = to_dense(rows).clip(self.low, self.high)
        return np.asarray(clipped_rows * self.factor, rows.dtype)


@stored_as("Linear")
@dataclass(frozen=True, eq=False)
class AffineTransform(FeatureTransform):
    """x @ matrix + offset."""

    matrix: FloatArray
    offset: FloatArray

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        output: FloatArray = rows @ self.matrix.astype(rows.dtype, copy=False)
        output += self.offset.astype(rows.dtype)
        return output

    def compose_weights(self, W: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.matrix @ W, self.offset @ W


@stored_as("Scaled")
@dataclass(frozen=True, eq=False)
class ColumnScaling(FeatureTransform):
    """(x - center) * factors, clipped to [-limit, limit]. `center` is None for sparse rows."""

    center: FloatArray | None
    factors: FloatArray
    limit: float | None = None

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> Matrix:
        return apply_scaling(rows, self.center, self.factors, self.limit)

    def compose_weights(self, W: FloatArray) -> tuple[FloatArray, FloatArray] | None:
        if self.limit is not None:
            return None
        V = self.factors[:, None] * W
        if self.center is None:
            return V, np.zeros(W.shape[1])
        return V, -self.center @ V


@stored_as("Unit")
@dataclass(frozen=True, eq=False)
class RowNormalization(FeatureTransform):
    """x / |x|. If `median_norm` is set, appends norm_weight * log(1 + |x| / median_norm)."""

    median_norm: float | None = None
    norm_weight: float = 1.0

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> Matrix:
        norms = np.sqrt(compute_squared_row_norms(rows))[:, None]
        output: Matrix = rows * (1 / np.where(norms > 0, norms, 1))
        if is_sparse(output):
            output = output.tocsr()
        if self.median_norm is None:
            return output
        log_norms = self.norm_weight * np.log1p(norms / self.median_norm)
        if not is_sparse(output):
            return np.hstack([output, log_norms])
        stacked: SparseMatrix = sparse.hstack([output, sparse.csr_array(log_norms)], format="csr")
        return stacked


@stored_as("Radial")
@dataclass(frozen=True, eq=False)
class RBFKernelMap(FeatureTransform):
    """exp(-gamma |x - landmark|^2) for each landmark. `normalize` scales each row to norm 1."""

    landmarks: Matrix
    gamma: float
    normalize: bool = False

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        landmarks = self.landmarks.astype(rows.dtype, copy=False)
        output = to_dense(rows @ (2 * self.gamma * landmarks).T)
        output -= self.gamma * compute_squared_row_norms(landmarks)
        if self.normalize:
            # Normalization cancels any term per row. Subtracting the maximum avoids underflow.
            output -= output.max(axis=1)[:, None]
        else:
            output -= (self.gamma * compute_squared_row_norms(rows))[:, None]
        np.exp(output, out=output)
        if self.normalize:
            output /= np.sqrt(compute_squared_row_norms(output))[:, None]
        return output


@stored_as("Laplacian")
@dataclass(frozen=True, eq=False)
class LaplacianKernelMap(RBFKernelMap):
    """exp(-gamma |x - landmark|_1) for dense rows. Only files of formats 2 and 3 have it."""

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        distances: FloatArray = cdist(rows, self.landmarks, "cityblock")
        return np.asarray(np.exp(-self.gamma * distances), rows.dtype)


@stored_as("Dot")
@dataclass(frozen=True, eq=False)
class LinearKernelMap(RBFKernelMap):
    """gamma <x, landmark> for each landmark. Only files of formats 2 and 3 have it."""

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        return self.gamma * to_dense(rows @ self.landmarks.astype(rows.dtype, copy=False).T)


@stored_as("Mean")
@dataclass(frozen=True, eq=False)
class BagMean(FeatureTransform):
    """Aggregates each bag to the mean of its rows."""

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> Matrix:
        assert averaging is not None
        return averaging.astype(rows.dtype) @ rows


@stored_as("Extremes")
@dataclass(frozen=True, eq=False)
class BagExtremes(FeatureTransform):
    """Aggregates each bag to its column minima followed by its column maxima."""

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> Matrix:
        assert averaging is not None
        return compute_bag_extremes(rows[averaging.indices], averaging.indptr)


@stored_as("Profile")
@dataclass(frozen=True, eq=False)
class BagMeanAndExtremes(FeatureTransform):
    """Aggregates each bag to its column means, minima and maxima. Requires dense rows."""

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        means = BagMean(self.parent)(rows, averaging)
        extremes = BagExtremes(self.parent)(rows, averaging)
        return np.hstack([to_dense(means), to_dense(extremes)])


@stored_as("Experts")
@dataclass(frozen=True, eq=False)
class LocalKernelRegression(FeatureTransform):
    """Local kernel regressions. Each row is scored by the one whose center is nearest.

    Only files of formats 2 and 3 have it. Its landmarks are statistics of the training bags.

    Attributes:
        centers: Shape (n_models, n_features).
        landmark_indices: Shape (n_models, n_landmarks). The rows of `kernel.landmarks` that each
            model was fitted to.
        dual_coefs: Shape (n_models, n_landmarks, n_scores).
        intercepts: Shape (n_models, n_scores).
    """

    kernel: RBFKernelMap
    centers: FloatArray
    landmark_indices: IntArray
    dual_coefs: FloatArray
    intercepts: FloatArray

    def __call__(self, rows: Matrix, averaging: SparseMatrix | None = None) -> FloatArray:
        assignments = find_nearest_centers(rows, self.centers)
        scores = np.zeros((rows.shape[0], self.dual_coefs.shape[2]))
        for model_index in np.unique(assignments):
            landmarks = self.kernel.landmarks[self.landmark_indices[model_index]]
            kernel = replace(self.kernel, landmarks=landmarks)
            row_indices = np.flatnonzero(assignments == model_index)
            for chunk in np.array_split(row_indices, 1 + len(row_indices) // KERNEL_CHUNK_ROWS):
                scores[chunk] = kernel(rows[chunk].astype(float)) @ self.dual_coefs[model_index]
        return np.asarray(scores + self.intercepts[assignments])


Transforms = Mapping[str, FeatureTransform]


class TransformOutputs(dict[str, Matrix]):
    """The outputs of `transforms` for `rows`, by name. Each is computed on first access."""

    def __init__(
        self, transforms: Transforms, rows: Matrix, averaging: SparseMatrix | None = None
    ) -> None:
        super().__init__({RAW_INPUT: rows})
        self.transforms = transforms
        self.averaging = averaging

    def __missing__(self, name: str) -> Matrix:
        transform = self.transforms[name]
        self[name] = transform(self[transform.parent], self.averaging)
        return self[name]


def get_transform_chain(transforms: Transforms, name: str) -> dict[str, FeatureTransform]:
    """Return the transform `name` and its ancestors, in the order in which they are applied."""
    if name == RAW_INPUT:
        return {}
    transform = transforms[name]
    return get_transform_chain(transforms, transform.parent) | {name: transform}


def apply_transform_chain(chain: Transforms, rows: Matrix) -> Matrix:
    """Return the output of the last transform of `chain`, which must not aggregate bags."""
    return TransformOutputs(chain, rows)[list(chain)[-1]]
